//! Replaces `${name}` in the objects of a bundle that sets `substitute`.
//!
//! Flux replaces in an object's YAML and parses that again. Here each string is replaced on its own, so that no value
//! can change the object's structure.

mod typing;

use fleet_crds::{SubstituteOptions, Values};
use fleet_gocompat::envsubst::{self, Fault, Piece};
use serde_json::{Map, Value, json};

use crate::job::Job;
use crate::{Error, Object, PackedObject};
use typing::Place;

/// As a label or an annotation, with the value `disabled`, it keeps an object as it is.
const OPT_OUT: &str = "kustomize.toolkit.fluxcd.io/substitute";
const MAX_INSERTED_MIB: usize = 64;

pub(crate) fn substitute(job: &Job, mut objects: Vec<PackedObject>) -> Result<Vec<PackedObject>, Error> {
    let options = &job.request.options;
    let Some(options) = options.substitute.as_ref().filter(|_| options.substitutes()) else { return Ok(objects) };
    let cluster = match job.request.cluster_name.as_str() {
        "" => "this cluster".to_owned(),
        name => format!("the cluster {name}"),
    };
    let mut replacer =
        Replacer { options, cluster, template_values: &job.template_values, used: Map::new(), inserted: 0 };
    for packed in objects.iter_mut().filter(|packed| !has_opted_out(&packed.head())) {
        let mut object = packed.unpack();
        let title = format!("{} {}", object.kind(), object.name());
        let outcome = replacer.replace_in(&mut object.value, &mut Vec::new());
        outcome.map_err(|complaint| object.error(format!("{title}: {complaint}")))?;
        *packed = object.into();
    }
    job.consume("variables".into(), json!(replacer.used).to_string());
    Ok(objects)
}

fn has_opted_out(object: &Object) -> bool {
    ["labels", "annotations"].iter().any(|field| object.value["metadata"][field][OPT_OUT] == "disabled")
}

struct Replacer<'a> {
    options: &'a SubstituteOptions,
    /// As messages call it.
    cluster: String,
    template_values: &'a Values,
    /// Each variable that was looked up, with its value or null.
    used: Map<String, Value>,
    inserted: usize,
}

impl Replacer<'_> {
    /// `keys` lead to `value`, as they are written. A complaint holds no value.
    fn replace_in(&mut self, value: &mut Value, keys: &mut Vec<String>) -> Result<(), String> {
        match value {
            Value::String(text) if text.contains('$') => {
                let pieces = self.expand(text, keys)?;
                *value = typing::value_of(text, &pieces, Place(keys));
            }
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.replace_in(item, keys))?,
            Value::Object(entries) => {
                for (written, mut entry) in std::mem::take(entries) {
                    keys.push(written.clone());
                    self.replace_in(&mut entry, keys)?;
                    let key =
                        if written.contains('$') { typing::joined(&self.expand(&written, keys)?) } else { written };
                    if entries.insert(key, entry).is_some() {
                        return Err(format!("{} and another key become the same", keys.join(".")));
                    }
                    keys.pop();
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn expand(&mut self, text: &str, keys: &[String]) -> Result<Vec<Piece>, String> {
        let mut refusal = None;
        let expanded = envsubst::expand(text, &mut |name| {
            self.look_up(name).unwrap_or_else(|cause| {
                refusal.get_or_insert(format!("the variable {name} {cause}"));
                None
            })
        });
        let complaint = match (expanded, refusal) {
            (Err(Fault::Syntax), _) => "a `${` begins no variable; write `$${` to keep it".to_owned(),
            (_, Some(refusal)) => refusal,
            (Err(Fault::Unset(name)), _) => format!(
                "the variable {name} is not set for {}; give the Cluster a label or template value of that name, or \
                 set it in substitute.variables",
                self.cluster
            ),
            (Err(Fault::TooLarge), _) => "the variables are nested too deeply, or their result is too large".into(),
            (Ok(pieces), None) => {
                self.inserted += pieces.iter().map(|piece| piece.as_str().len()).sum::<usize>();
                if self.inserted <= MAX_INSERTED_MIB << 20 {
                    return Ok(pieces);
                }
                format!("the texts with variables come to more than {MAX_INSERTED_MIB} MiB")
            }
        };
        Err(format!("in {}, {complaint}", keys.join(".")))
    }

    fn look_up(&mut self, name: &str) -> Result<Option<String>, &'static str> {
        let value = match (self.options.variables.get(name), self.template_values.get(name)) {
            (Some(text), _) | (None, Some(Value::String(text))) => Some(text.clone()),
            (None, Some(_)) => return Err("is a list or a map in this cluster's templateValues, where text is needed"),
            (None, None) if self.options.mentioned.iter().any(|mentioned| mentioned == name) => None,
            // The cluster may well have it, so its default would be wrong.
            (None, None) => {
                return Err("stands only in encrypted or generated text, where the hub cannot see it; name it in a \
                            comment of a plain file too, with its `${}`");
            }
        };
        self.used.insert(name.to_owned(), json!(value));
        Ok(value)
    }
}
