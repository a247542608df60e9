//! `postBuild`: variables are filled into Flux's own objects now, and into manifests by `substitute`.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::LazyLock;

use fleet_gocompat::envsubst::{self, Piece};
use fleet_gocompat::yaml;
use regex::Regex;
use serde_json::Value;

use super::cluster::{Cluster, referred};
use crate::json;
use crate::placeholder::{self, Placeholder};
use crate::report::Effect;
use crate::resource::Resource;
use crate::workload::Workload;

/// An escaped `$`, or a variable: a `#` for its length, its name, and what follows unless that is a function.
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\$|\$\{(#?)(\w+)(:[-=?+]|=|\})?").expect("the pattern is valid"));

#[derive(Default)]
pub struct Variables {
    known: BTreeMap<String, String>,
    /// The keys of Secrets, whose values are never copied.
    secret: BTreeSet<String>,
    /// Some come from an object that is not in git, so any name may have a value.
    is_open: bool,
}

impl Cluster<'_> {
    pub(super) fn variables(&self, kustomization: &Resource) -> Option<Variables> {
        let sources = kustomization.each("/spec/postBuild/substituteFrom");
        let inline = kustomization.take("/spec/postBuild/substitute");
        let is_forced = kustomization.text("/spec/postBuild/substituteStrategy") == "Always";
        if sources.is_empty() && json::is_empty(inline) && !is_forced {
            return None;
        }
        let mut variables = Variables::default();
        for at in sources {
            kustomization.without_effect(&at, "optional");
            let Some(known) = self.objects.get(&referred(kustomization, &at, "")) else {
                variables.is_open = true;
                continue;
            };
            let object = &known.resource;
            for (name, value) in json::entries(&object.value["data"]).chain(json::entries(&object.value["stringData"]))
            {
                if object.kind() == "Secret" || object.is_encrypted() {
                    variables.known.remove(name);
                    variables.secret.insert(name.clone());
                } else {
                    variables.known.insert(name.clone(), json::printed(value).replace('\n', ""));
                }
            }
        }
        variables
            .known
            .extend(json::entries(inline).map(|(name, value)| (name.clone(), json::printed(value).replace('\n', ""))));
        Some(variables)
    }
}

impl Variables {
    fn is_hidden(&self, name: &str) -> bool {
        !self.known.contains_key(name) && (self.is_open || self.secret.contains(name))
    }

    /// Flux takes an unset variable for empty.
    fn value(&self, name: &str) -> String {
        if self.is_hidden(name) {
            return Placeholder::Value(name.to_owned()).text();
        }
        self.known.get(name).cloned().unwrap_or_default()
    }

    /// An error goes on from the object's name.
    fn fill(&self, text: &str) -> Result<String, String> {
        for found in VARIABLE.captures_iter(text) {
            let Some(name) = found.get(2).map(|name| name.as_str()) else { continue };
            let has_function = !found[1].is_empty() || found.get(3).is_none();
            if has_function && placeholder::is_in(&self.value(name)) {
                return Err(format!("applies a function to {name}, which is not in git; write the result out"));
            }
        }
        let pieces = envsubst::expand(text, &mut |name| Some(self.value(name)))
            .map_err(|_| "has a `${` that begins no variable; correct it, or write `$${`")?;
        Ok(pieces.iter().map(Piece::as_str).collect())
    }

    pub fn substitute(&self, resource: &mut Resource) {
        if is_exempt(&resource.value) {
            return;
        }
        let mut problems = BTreeSet::new();
        let mut fill = |text: &str| {
            self.fill(text).unwrap_or_else(|problem| {
                problems.insert(problem);
                text.to_owned()
            })
        };
        let Ok(()) = json::map_strings::<Infallible>(&mut resource.value, &mut |written| {
            let filled = fill(written);
            // Flux substitutes in YAML text, where kustomize has left a lone variable without quotes.
            let is_lone = written.starts_with("${")
                && filled != written
                && !written.contains('\n')
                && !placeholder::is_in(&filled);
            Ok(if is_lone { yaml::parse(&filled).unwrap_or_else(|_| filled.into()) } else { filled.into() })
        });
        fill_keys(&mut resource.value, &mut fill);
        for problem in problems {
            resource.note(Effect::Paused, "", &problem);
        }
    }

    /// Gives the workload the variables that these objects use.
    pub fn carry_over(
        &self,
        kustomization: &Resource,
        objects: &[&Value],
        has_unknown_objects: bool,
        workload: &mut Workload,
    ) {
        let text: String = objects.iter().filter(|object| !is_exempt(object)).map(ToString::to_string).collect();
        workload.set("/substitute/enabled", has_unknown_objects || VARIABLE.is_match(&text));
        let mut used: BTreeSet<_> = envsubst::names(&text).filter(|name| envsubst::is_name(name)).collect();
        if has_unknown_objects {
            used.extend(self.known.keys().map(String::as_str));
        }
        let mut hidden = BTreeSet::new();
        for name in used {
            let value = self.value(name);
            if placeholder::is_in(&value) {
                hidden.insert(name.to_owned());
                continue;
            }
            let stands_alone = text.contains(&format!("\"${{{name}}}\"")) || text.contains(&format!("\"${{{name}:="));
            if stands_alone && is_more_than_text(&value) {
                let message = format!("gives {name} a value that Flux reads as YAML, and here it is text; use a patch");
                kustomization.note(Effect::Paused, "/spec/postBuild", &message);
            }
            // Even if it is empty, or else a label of the cluster would take the place of its default.
            workload.options["substitute"]["variables"][name] = value.into();
        }
        if !hidden.is_empty() {
            kustomization.note(Effect::Differs, "/spec/postBuild", &from_the_cluster(&hidden));
        }
    }
}

/// Says which of a release's values must come from the Cluster's `templateValues`.
pub fn name_hidden_ones(release: &Resource, values: &Value) {
    let text = values.to_string();
    let name = |placeholder| match placeholder {
        Placeholder::Value(name) => Some(name),
        _ => None,
    };
    let hidden: BTreeSet<_> = Placeholder::all_in(&text).filter_map(name).collect();
    if !hidden.is_empty() {
        release.note(Effect::Differs, "/spec/values", &from_the_cluster(&hidden));
    }
}

fn fill_keys(value: &mut Value, fill: &mut impl FnMut(&str) -> String) {
    match value {
        Value::Object(fields) => {
            *fields = std::mem::take(fields).into_iter().map(|(key, field)| (fill(&key), field)).collect();
            fields.values_mut().for_each(|field| fill_keys(field, fill));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| fill_keys(item, fill)),
        _ => {}
    }
}

/// Whether YAML reads it as a list or a map, or takes quotes off it.
fn is_more_than_text(value: &str) -> bool {
    match yaml::parse(value) {
        Ok(Value::Array(_) | Value::Object(_)) => true,
        Ok(Value::String(text)) => text != value,
        _ => false,
    }
}

fn is_exempt(object: &Value) -> bool {
    ["labels", "annotations"]
        .iter()
        .any(|map| object["metadata"][map]["kustomize.toolkit.fluxcd.io/substitute"] == "disabled")
}

fn listed(names: &BTreeSet<String>) -> String {
    names.iter().map(String::as_str).collect::<Vec<_>>().join(", ")
}

fn from_the_cluster(names: &BTreeSet<String>) -> String {
    format!(
        "needs {} from a Secret or from outside git; set each in the Cluster's templateValues, or move what is secret \
         to an encrypted file",
        listed(names)
    )
}
