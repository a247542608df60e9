//! The `ignore.conditions` of `fleet.yaml`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use fleet_crds::BundleDeploymentOptions;
use serde_json::{Value, json};

#[derive(Debug, Default)]
pub(super) struct IgnoredConditions {
    patterns: Vec<BTreeMap<String, String>>,
}

impl IgnoredConditions {
    pub(super) fn new(options: &BundleDeploymentOptions) -> Self {
        Self { patterns: options.ignore.iter().flat_map(|ignore| ignore.conditions.clone()).collect() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Whether a condition of this type is ignored whatever it says.
    pub(super) fn covers_type(&self, name: &str) -> bool {
        self.covers(&json!({"type": name}))
    }

    pub(super) fn remove_from<'a>(&self, object: &'a Value) -> Cow<'a, Value> {
        self.edit(object, &|conditions| conditions.retain(|condition| !self.covers(condition)))
    }

    /// The object as it would be if each ignored condition were True.
    pub(super) fn satisfy_in<'a>(&self, object: &'a Value) -> Cow<'a, Value> {
        self.edit(object, &|conditions| {
            for condition in conditions.iter_mut().filter(|condition| self.covers(condition)) {
                *condition = json!({"type": condition["type"], "status": "True"});
            }
        })
    }

    fn covers(&self, condition: &Value) -> bool {
        let has_field = |(key, value): (&String, &String)| condition.get(key).is_some_and(|found| found == value);
        self.patterns.iter().any(|pattern| pattern.iter().all(has_field))
    }

    fn edit<'a>(&self, object: &'a Value, change: &dyn Fn(&mut Vec<Value>)) -> Cow<'a, Value> {
        if self.is_empty() || object.get("status").is_none() {
            return Cow::Borrowed(object);
        }
        let mut object = object.clone();
        edit_condition_lists(&mut object["status"], change);
        Cow::Owned(object)
    }
}

/// Reaches nested lists too, such as the conditions of each listener of a Gateway.
fn edit_condition_lists(value: &mut Value, change: &dyn Fn(&mut Vec<Value>)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| edit_condition_lists(item, change)),
        Value::Object(fields) => {
            for (key, field) in fields {
                match field {
                    Value::Array(conditions) if key == "conditions" => change(conditions),
                    other => edit_condition_lists(other, change),
                }
            }
        }
        _ => {}
    }
}
