//! An object of the old tool. It notes which fields were asked for, so that none is dropped in silence.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use fleet_gocompat::yaml::Document;
use serde_json::Value;

use crate::placeholder::Placeholder;
use crate::report::{Effect, Finding, Place, Report};
use crate::repository::Repository;
use crate::workload::{Content, Workload, without_user};
use crate::{json, placeholder};

pub struct Resource {
    pub value: Value,
    /// Where it is written, and patched.
    written: Vec<Written>,
    /// Stands in for an object that is written nowhere, as one from a chart.
    fallback: Place,
    asked: RefCell<BTreeSet<String>>,
    findings: RefCell<Vec<Finding>>,
}

#[derive(Clone)]
struct Written {
    file: String,
    document: Rc<Document>,
    /// Where the object starts in the document.
    prefix: &'static str,
}

/// A finding has said why nothing is written for the object.
pub struct LeftOut;

impl Resource {
    /// An object that was built from these files.
    pub fn new(value: Value, repository: &Repository, files: &BTreeSet<String>, fallback: Place) -> Self {
        let documents = files.iter().filter_map(|name| Some((name, repository.file(name)?)));
        let documents = documents.flat_map(|(name, file)| file.documents.iter().map(move |document| (name, document)));
        let mut written: Vec<_> = documents
            .filter(|(_, each)| json::kind(&each.value) == json::kind(&value))
            .filter(|(_, each)| json::group(&each.value) == json::group(&value))
            .map(|(file, document)| Written { file: file.clone(), document: document.clone(), prefix: "" })
            .collect();
        // kustomize may have added a prefix or a suffix.
        let is_exact = |each: &Written| json::name(&each.document.value) == json::name(&value);
        let has_exact = written.iter().any(is_exact);
        written.retain(|each| {
            is_exact(each) || (!has_exact && json::name(&value).contains(json::name(&each.document.value)))
        });
        // What a patch is laid over says more than the patch.
        written.sort_by_key(|each| {
            let spec = &each.document.value["spec"];
            std::cmp::Reverse((*spec == value["spec"], json::entries(spec).count()))
        });
        Self { value, written, fallback, asked: RefCell::default(), findings: RefCell::default() }
    }

    /// An object that this one gives by the template at `prefix`.
    pub fn generated(&self, value: Value, prefix: &'static str) -> Self {
        let written = self.written.iter().map(|each| Written { prefix, ..each.clone() }).collect();
        Self { value, written, fallback: self.place(""), asked: RefCell::default(), findings: RefCell::default() }
    }

    pub fn kind(&self) -> &str {
        json::kind(&self.value)
    }

    pub fn name(&self) -> &str {
        json::name(&self.value)
    }

    pub fn namespace(&self) -> &str {
        json::text(&self.value, "/metadata/namespace")
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.kind(), placeholder::as_template(self.name()))
    }

    /// Its values are then not the real ones.
    pub fn is_encrypted(&self) -> bool {
        self.written.iter().any(|each| each.document.value.get("sops").is_some())
    }

    pub fn place(&self, pointer: &str) -> Place {
        let has_it = |each: &&Written| each.document.value.pointer(pointer) == self.value.pointer(pointer);
        let found = if pointer.is_empty() { None } else { self.written.iter().find(has_it) };
        match found.or(self.written.first()) {
            Some(Written { file, document, prefix }) => {
                Place { file: file.clone(), line: document.line_of(&format!("{prefix}{pointer}")) }
            }
            None => self.fallback.clone(),
        }
    }

    /// Looks at a field without answering for it.
    pub fn peek(&self, pointer: &str) -> &Value {
        self.value.pointer(pointer).unwrap_or(&Value::Null)
    }

    pub fn has(&self, pointer: &str) -> bool {
        !json::is_empty(self.peek(pointer))
    }

    /// The caller answers for this field, and for all below it.
    pub fn take(&self, pointer: &str) -> &Value {
        self.asked.borrow_mut().insert(pointer.to_owned());
        self.peek(pointer)
    }

    pub fn text(&self, pointer: &str) -> String {
        json::printed(self.take(pointer))
    }

    pub fn text_or(&self, pointer: &str, default: &str) -> String {
        Some(self.text(pointer)).filter(|text| !text.is_empty()).unwrap_or_else(|| default.to_owned())
    }

    pub fn flag(&self, pointer: &str) -> bool {
        self.text(pointer) == "true"
    }

    /// An address, without the credentials that may be written into it.
    pub fn url(&self, pointer: &str) -> String {
        let url = self.text(pointer);
        let public = without_user(&url);
        if public != url {
            self.note(
                Effect::Differs,
                pointer,
                "holds credentials, which are not copied; give the GitRepo a Secret with them",
            );
        }
        public
    }

    /// The pointers of a list's items.
    pub fn each(&self, pointer: &str) -> Vec<String> {
        (0..json::items(self.peek(pointer)).len()).map(|index| format!("{pointer}/{index}")).collect()
    }

    /// These fields below `parent`, with spaces between them, have no effect here.
    pub fn without_effect(&self, parent: &str, fields: &str) {
        self.asked.borrow_mut().extend(fields.split_whitespace().map(|field| format!("{parent}/{field}")));
    }

    /// `message` goes on from the field's name.
    pub fn note(&self, effect: Effect, pointer: &str, message: &str) {
        if !pointer.is_empty() {
            self.take(pointer);
        }
        let Place { file, line } = self.place(pointer);
        let field = pointer.trim_start_matches('/').replace('/', ".").replace("~1", "/");
        let message = format!("{field} {message}").trim_start().to_owned();
        self.findings.borrow_mut().push(Finding { file, line, object: self.title(), effect, message });
    }

    pub fn note_if_set(&self, effect: Effect, pointer: &str, message: &str) {
        if self.take(pointer) != false && self.has(pointer) {
            self.note(effect, pointer, message);
        }
    }

    pub fn leave_out(&self, pointer: &str, message: &str) -> LeftOut {
        self.note(Effect::LeftOut, pointer, message);
        LeftOut
    }

    /// The gravest effect so far, with each field that nobody asked for as a finding.
    pub fn effect(&self) -> Option<Effect> {
        let gravest = || self.findings.borrow().iter().map(|finding| finding.effect).max();
        if gravest() != Some(Effect::LeftOut) {
            self.without_effect("", "apiVersion kind metadata status");
            for pointer in self.unasked("", &self.value) {
                self.note(Effect::Paused, &pointer, "is not carried over; see whether the bundle needs the like of it");
            }
        }
        gravest()
    }

    fn unasked(&self, pointer: &str, value: &Value) -> Vec<String> {
        let below = format!("{pointer}/");
        if json::is_empty(value) || self.asked.borrow().contains(pointer) {
            return Vec::new();
        }
        let is_entered = pointer == "/spec" || self.asked.borrow().iter().any(|asked| asked.starts_with(&below));
        let step = |key: &str| format!("{below}{}", key.replace('~', "~0").replace('/', "~1"));
        match value {
            Value::Object(fields) if is_entered => {
                fields.iter().flat_map(|(key, field)| self.unasked(&step(key), field)).collect()
            }
            Value::Array(items) if is_entered => {
                items.iter().zip(self.each(pointer)).flat_map(|(item, at)| self.unasked(&at, item)).collect()
            }
            _ => vec![pointer.to_owned()],
        }
    }

    /// Adds the object to the report, with the workloads that it gives unless it is left out.
    pub fn finish(&self, mut workloads: Vec<Workload>, report: &mut Report) {
        workloads.iter_mut().for_each(|workload| self.settle_templates(workload));
        let effect = self.effect();
        let place = self.place("");
        if effect != Some(Effect::LeftOut) {
            for mut workload in workloads {
                workload.set("/paused", effect == Some(Effect::Paused));
                workload.set("/helm/takeOwnership", true);
                workload.origin = format!("{} in {}", self.title(), place.file);
                report.workloads.push(workload);
            }
        }
        report.reached.extend(self.written.iter().map(|each| each.file.clone()));
        report.record(place, self.title(), self.findings.borrow().clone());
    }

    /// Only Helm values can hold templates, and there a `${` that is none must stay as it is.
    fn settle_templates(&self, workload: &mut Workload) {
        if let Some(values) = workload.options.pointer_mut("/helm/values") {
            let text = values.to_string();
            if text.contains(&Placeholder::Server.text()) {
                let message = "uses the cluster's address; set `server` in each Cluster's templateValues";
                self.note(Effect::Differs, "", message);
            }
            if placeholder::is_in(&text) {
                let Ok(()) = json::map_strings::<std::convert::Infallible>(values, &mut |text| {
                    Ok(placeholder::as_template(text).into())
                });
                if workload.options["helm"]["disablePreProcess"] == true {
                    self.leave_out(
                        "",
                        "has values that depend on the cluster, and a values file with `${`; move them apart",
                    );
                }
            } else if text.contains("${") {
                workload.set("/helm/disablePreProcess", true);
            }
        }
        let in_content = match &workload.content {
            Content::Overlay(overlay) => overlay.settings.to_string(),
            _ => String::new(),
        };
        if placeholder::is_in(&workload.options.to_string()) || placeholder::is_in(&in_content) {
            let message = "uses a cluster's data outside Helm values, where fleet.yaml has no templates; write its \
                           bundle with a targetCustomization for each case";
            self.leave_out("", message);
        }
    }
}
