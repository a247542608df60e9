//! From an ApplicationSet to its Applications.

use std::collections::BTreeSet;

use fleet_bundle::path;
use fleet_gocompat::yaml;
use globset::GlobBuilder;
use serde_json::{Value, json};

use super::Reader;
use super::application::Generated;
use super::template::Parameters;
use crate::json;
use crate::placeholder::{self, Placeholder};
use crate::report::{Effect, Patterns, Watched};
use crate::resource::{LeftOut, Resource};
use crate::workload::Target;

/// What one Application is made from.
#[derive(Clone, Default)]
struct Element {
    values: Value,
    clusters: Option<Target>,
    /// A generator's own template, which wins over the set's.
    template: Value,
}

impl Element {
    fn parameters(&self, set: &Resource) -> Parameters<'_> {
        Parameters {
            values: &self.values,
            is_go_template: set.flag("/spec/goTemplate"),
            has_cluster: self.clusters.is_some(),
        }
    }

    fn fill(&self, set: &Resource, pointer: &str, template: &Value) -> Result<Value, LeftOut> {
        self.parameters(set).fill(template).map_err(|error| {
            set.leave_out(
                pointer,
                &format!("cannot be filled in without Argo CD ({error}); import what `argocd appset generate` prints"),
            )
        })
    }
}

impl Reader<'_> {
    pub(super) fn application_set(&mut self, set: &Resource) {
        set.without_effect(
            "/spec",
            "goTemplate goTemplateOptions preservedFields ignoreApplicationDifferences template templatePatch",
        );
        set.note_if_set(
            Effect::Differs,
            "/spec/strategy",
            "is not carried over; order the clusters with rolloutStrategy",
        );
        let message = "has no counterpart: a bundle follows git; set keepResources or paused where that is too much";
        set.note_if_set(Effect::Differs, "/spec/syncPolicy/applicationsSync", message);
        let keeps_resources = set.flag("/spec/syncPolicy/preserveResourcesOnDeletion");

        let mut applications = Vec::new();
        for at in set.each("/spec/generators") {
            for element in self.generate(set, &at, &Element::default()).unwrap_or_default() {
                if let Ok(application) = application_of(set, &element) {
                    applications.extend(self.for_each_folder(application, element.clusters));
                }
            }
        }
        if applications.is_empty() && set.effect() != Some(Effect::LeftOut) {
            set.leave_out("/spec/generators", "give no Application in this checkout, so nothing is written");
        }
        let has_unknown_fields = set.effect() == Some(Effect::Paused);
        set.finish(Vec::new(), &mut self.report);
        for (application, clusters) in applications {
            let application = set.generated(application, "/spec/template");
            if has_unknown_fields {
                application.note(Effect::Paused, "", "comes from a set with a field that is not carried over");
            }
            self.application(
                &application,
                Some(&Generated { clusters, set_name: set.name().to_owned(), keeps_resources }),
            );
        }
    }

    /// `outer` is an element of a matrix's first generator, whose parameters the second may use.
    fn generate(&mut self, set: &Resource, at: &str, outer: &Element) -> Result<Vec<Element>, LeftOut> {
        let kinds = json::entries(set.peek(at)).map(|(key, _)| key.as_str());
        let kind = kinds.into_iter().find(|key| *key != "selector").unwrap_or_default();
        let own = format!("{at}/{kind}");
        let setting = |key: &str| {
            let pointer = format!("{own}/{key}");
            let written = set.take(&pointer);
            if outer.values.is_null() { Ok(written.clone()) } else { outer.fill(set, &pointer, written) }
        };
        let mut elements = match kind {
            "list" => {
                let from_text = yaml::parse(&json::printed(&setting("elementsYaml")?)).unwrap_or_default();
                list(json::items(&setting("elements")?).iter().chain(json::items(&from_text)))
            }
            "clusters" => {
                let mut selector = setting("selector")?;
                if let Some(Value::Object(labels)) = selector.get_mut("matchLabels")
                    && labels.len() > 1
                {
                    // It leaves out Argo CD's own cluster, which has no labels. Any other label does that too.
                    labels.remove("argocd.argoproj.io/secret-type");
                }
                if json::entries(&selector).all(|(_, terms)| json::is_empty(terms)) {
                    selector = json!({});
                }
                vec![Element {
                    values: json!({}),
                    clusters: Some(Target { cluster_name: None, selector }),
                    ..Element::default()
                }]
            }
            "git" => self.git(set, &own, &setting("directories")?, &setting("files")?)?,
            "matrix" => {
                let [first, second] = &set.each(&format!("{own}/generators"))[..] else {
                    return Err(set.leave_out(&own, "must have two generators; correct it"));
                };
                let mut pairs = Vec::new();
                for left in self.generate(set, first, outer)? {
                    for mut pair in self.generate(set, second, &left)? {
                        json::merge(&mut pair.values, &left.values);
                        pair.clusters = pair.clusters.or_else(|| left.clusters.clone());
                        pairs.push(pair);
                    }
                }
                pairs
            }
            _ => return Err(set.leave_out(&own, "is not supported; import what `argocd appset generate` prints")),
        };
        let values_at = format!("{own}/values");
        for element in &mut elements {
            let mut known = element.clone();
            json::merge(&mut known.values, &outer.values);
            known.clusters = known.clusters.or_else(|| outer.clusters.clone());
            let values = known.fill(set, &values_at, set.take(&values_at))?;
            json::set(&mut element.values, "/values", values);
            json::merge(&mut element.template, set.take(&format!("{own}/template")));
        }
        if kind != "clusters" && elements.iter().all(|element| element.clusters.is_none()) {
            let wanted = set.take(&format!("{at}/selector/matchLabels"));
            let has = |element: &Element, key: &str, value| {
                element.values.get(key).or(element.values.pointer(&format!("/{}", key.replace('.', "/"))))
                    == Some(value)
            };
            elements.retain(|element| json::entries(wanted).all(|(key, value)| has(element, key, value)));
        }
        Ok(elements)
    }

    fn git(&mut self, set: &Resource, at: &str, directories: &Value, files: &Value) -> Result<Vec<Element>, LeftOut> {
        set.without_effect(at, "revision requeueAfterSeconds");
        if !self.is_own(&set.url(&format!("{at}/repoURL"))) {
            return Err(set.leave_out(
                &format!("{at}/repoURL"),
                "is another repository; import this set in a checkout of that one",
            ));
        }
        let is_for_folders = !json::is_empty(directories);
        let mut patterns = Patterns::default();
        for entry in json::items(if is_for_folders { directories } else { files }) {
            let written = json::text(entry, "/path");
            // For folders, `**` is no more than `*`. For files, any `*` crosses folders.
            let pattern = if is_for_folders { written.replace("**", "*") } else { written.to_owned() };
            let glob = GlobBuilder::new(pattern.trim_start_matches("./")).literal_separator(is_for_folders).build();
            let Some(glob) = glob.ok().filter(|_| !placeholder::is_in(written)) else {
                return Err(set.leave_out(at, "has a path that is not valid or depends on the cluster; import what `argocd appset generate` prints"));
            };
            let list = if entry["exclude"] == true { &mut patterns.excluded } else { &mut patterns.included };
            list.push(glob.compile_matcher());
        }
        let prefix = set.text(&format!("{at}/pathParamPrefix"));
        let element = |mut values: Value, folder: &str, file_name: &str| {
            let own = path_parameters(folder, file_name, set.flag("/spec/goTemplate"), &prefix);
            json::merge(&mut values, &own);
            Element { values, ..Element::default() }
        };
        let repository = self.probe.repository;
        let mut elements = Vec::new();
        if is_for_folders {
            let folders = repository.folders().into_iter().filter(|folder| patterns.choose_folder(folder));
            elements.extend(folders.map(|folder| element(json!({}), folder, "")));
            self.report.watched.push((Watched::Folders(patterns), set.place(at)));
        } else {
            for (name, file) in repository.files_below("").filter(|(name, _)| patterns.choose(name)) {
                if file.error.is_some() || file.text.contains(fleet_gocompat::sops::VALUE_PREFIX) {
                    return Err(
                        set.leave_out(at, &format!("reads {name}, which is encrypted or not valid; correct it"))
                    );
                }
                let (folder, file_name) = path::split(name);
                let content = file.values();
                let entries = content.as_array().cloned().unwrap_or_else(|| vec![content]);
                elements.extend(entries.into_iter().map(|values| element(values, folder, file_name)));
            }
            self.report.watched.push((Watched::Files(patterns), set.place(at)));
        }
        Ok(elements)
    }

    /// Where a path holds a cluster's name or label, the repository shows which there are: each gets its Application.
    fn for_each_folder(&self, application: Value, clusters: Option<Target>) -> Vec<(Value, Option<Target>)> {
        let spec = &application["spec"];
        let sources = json::items(&spec["sources"]).iter().chain([&spec["source"]]);
        let paths = sources.flat_map(|source| {
            let folder = json::text(source, "/path");
            let files = json::items(&source["helm"]["valueFiles"]).iter().map(json::printed);
            let files = files.map(move |file| match file.strip_prefix('$').and_then(|rest| rest.split_once('/')) {
                Some((_, from_root)) => from_root.to_owned(),
                None if file.starts_with('/') => file,
                None => path::join(folder, &file),
            });
            std::iter::once(folder.to_owned()).chain(files)
        });
        let pattern =
            paths.filter_map(|written| path::resolve("", &written)).find(|written| placeholder::is_in(written));
        let unknown = pattern.as_deref().and_then(Placeholder::first_in);
        let (Some(pattern), Some(unknown @ (Placeholder::Name | Placeholder::Label(_))), Some(target)) =
            (&pattern, unknown, &clusters)
        else {
            return vec![(application, clusters)];
        };
        let (before, after) = pattern.split_once(&unknown.text()).unwrap_or_default();
        let repository = self.probe.repository;
        let names = repository.folders().into_iter().chain(repository.files_below("").map(|(name, _)| name));
        let words = names.filter_map(|name| name.strip_prefix(before)?.strip_suffix(after));
        let words: BTreeSet<_> = words.filter(|word| fleet_bundle::is_label("key", word) && !word.is_empty()).collect();
        let mut all = Vec::new();
        for word in words {
            let mut narrowed = target.clone();
            match &unknown {
                Placeholder::Label(key)
                    if narrowed.selector["matchLabels"].get(key).is_some_and(|wanted| wanted != word) =>
                {
                    continue;
                }
                Placeholder::Label(key) => narrowed.selector["matchLabels"][key] = word.into(),
                _ => narrowed.cluster_name = Some(word.to_owned()),
            }
            let mut filled = application.clone();
            let Ok(()) = json::map_strings::<std::convert::Infallible>(&mut filled, &mut |text| {
                Ok(text.replace(&unknown.text(), word).into())
            });
            for key in ["name", "server"] {
                filled["spec"]["destination"][key] = spec["destination"][key].clone();
            }
            all.extend(self.for_each_folder(filled, Some(narrowed)));
        }
        if all.is_empty() { vec![(application, clusters)] } else { all }
    }
}

/// A key that only other elements have is empty, so that `default` and `if` can ask for it.
fn list<'a>(elements: impl Iterator<Item = &'a Value> + Clone) -> Vec<Element> {
    let keys = elements.clone().flat_map(json::entries).map(|(key, _)| (key.clone(), Value::Null));
    let blank: Value = keys.collect();
    let element = |given: &Value| {
        let mut values = blank.clone();
        json::entries(given).for_each(|(key, value)| values[key] = value.clone());
        Element { values, ..Element::default() }
    };
    elements.map(element).collect()
}

fn path_parameters(folder: &str, file_name: &str, is_go_template: bool, prefix: &str) -> Value {
    let normalized =
        |name: &str| name.to_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-");
    let basename = path::split(folder).1;
    let mut parts = json!({"basename": basename, "basenameNormalized": normalized(basename)});
    json::set(&mut parts, "/filename", file_name);
    json::set(&mut parts, "/filenameNormalized", normalized(file_name));
    if is_go_template {
        parts["path"] = folder.into();
        parts["segments"] = folder.split('/').collect();
        return if prefix.is_empty() { json!({"path": parts}) } else { json!({prefix: {"path": parts}}) };
    }
    let name = if prefix.is_empty() { "path".to_owned() } else { format!("{prefix}.path") };
    let named = json::entries(&parts).map(|(key, value)| (format!("{name}.{key}"), value.clone()));
    let segments = folder.split('/').enumerate().map(|(index, step)| (format!("{name}[{index}]"), step.into()));
    named.chain(segments).chain([(name.clone(), folder.into())]).collect()
}

fn application_of(set: &Resource, element: &Element) -> Result<Value, LeftOut> {
    let mut template = set.peek("/spec/template").clone();
    json::merge(&mut template, &without_empty_fields(&element.template));
    let mut application = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"});
    json::merge(&mut application, &element.fill(set, "/spec/template", &template)?);
    let patch = element.fill(set, "/spec/templatePatch", set.peek("/spec/templatePatch"))?;
    let patch = yaml::parse(&json::printed(&patch))
        .map_err(|_| set.leave_out("/spec/templatePatch", "gives no valid YAML; correct it"))?;
    json::merge(&mut application, &without_empty_fields(&patch));
    let destination = &application["spec"]["destination"];
    if !application.is_object() || !destination.is_object() {
        return Err(set.leave_out("/spec/template", "gives no Application with a destination; correct it"));
    }
    Ok(application)
}

/// A generator's template must spell out fields that it does not mean to set.
fn without_empty_fields(value: &Value) -> Value {
    if !value.is_object() {
        return value.clone();
    }
    let given = json::entries(value).filter(|(_, field)| !field.is_null() && *field != "");
    given.map(|(key, field)| (key.clone(), without_empty_fields(field))).collect()
}
