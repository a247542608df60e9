//! Where two JSON objects differ, and how to show it.

use fleet_crds::ChangedValue;
use serde_json::{Map, Value};

use super::DESIRED_METADATA;
use crate::json::Fields;

/// A longer patch shows only its keys, and if that is still too long, nothing.
const PATCH_LIMIT: usize = 1024;
/// How many characters of a value are shown, and how many of them come before the first difference.
const EXCERPT_LENGTH: usize = 160;
const EXCERPT_LEAD: usize = 40;
const TOO_LONG: &str = "(too long to show)";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    Key(String),
    Index(usize),
}

impl Step {
    pub(super) fn take<'a>(&self, from: &'a Value) -> &'a Value {
        let child = match self {
            Step::Key(key) => from.get(key),
            Step::Index(index) => from.get(index),
        };
        child.unwrap_or(&Value::Null)
    }
}

/// The part of an object that can drift.
pub(super) fn comparable(object: &Value) -> Value {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.remove("status");
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.retain(|key, _| DESIRED_METADATA.contains(&key.as_str()));
    }
    Value::Object(fields)
}

/// An estimate of what applying gives, with no knowledge of the kind.
pub(super) fn merged(live: &Value, desired: &Value) -> Value {
    match (live, desired) {
        (_, Value::Null) => live.clone(),
        (Value::Null, _) if is_empty(desired) => Value::Null,
        (Value::Object(live), Value::Object(desired)) => {
            let mut fields = live.clone();
            for (key, value) in desired {
                let value = merged(live.get(key).unwrap_or(&Value::Null), value);
                if !value.is_null() {
                    fields.insert(key.clone(), value);
                }
            }
            Value::Object(fields)
        }
        (Value::Array(live), Value::Array(desired)) if live.len() == desired.len() => {
            live.iter().zip(desired).map(|(live, desired)| merged(live, desired)).collect()
        }
        _ => desired.clone(),
    }
}

/// The deepest paths at which `live` and `predicted` differ because of something that `desired` says.
pub(super) fn paths(desired: &Value, live: &Value, predicted: &Value) -> Vec<Vec<Step>> {
    let mut found = Vec::new();
    walk(Some(desired), live, predicted, &mut Vec::new(), &mut found);
    found
}

/// As [`paths`], for one item of a list.
pub(super) fn paths_within_item(live: &Value, predicted: &Value) -> Vec<Vec<Step>> {
    let mut found = Vec::new();
    walk(None, live, predicted, &mut Vec::new(), &mut found);
    found
}

/// `desired` is `None` inside a list, whose items may stand elsewhere in the manifest.
fn walk(desired: Option<&Value>, live: &Value, predicted: &Value, path: &mut Vec<Step>, found: &mut Vec<Vec<Step>>) {
    if live == predicted || (is_empty(live) && is_empty(predicted)) {
        return;
    }
    let steps: Vec<Step> = match (live, predicted) {
        (Value::Object(_) | Value::Null, Value::Object(_)) => {
            let keys = [live, predicted].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
            keys.collect::<std::collections::BTreeSet<_>>().into_iter().cloned().map(Step::Key).collect()
        }
        (Value::Array(live), Value::Array(predicted)) if are_aligned(live, predicted) => {
            (0..live.len()).map(Step::Index).collect()
        }
        _ => return found.push(path.clone()),
    };
    for step in steps {
        let live = step.take(live);
        let predicted = step.take(predicted);
        let desired = if matches!(step, Step::Key(_)) { desired } else { None };
        // What the manifest leaves out is another's, such as a timestamp that a webhook renews on each write, unless
        // applying would take it away. What the manifest sets to null is another's in any case.
        let is_others = desired.zip(Some(&step)).is_some_and(|(desired, step)| match step {
            Step::Key(key) => desired.get(key).map_or(!predicted.is_null(), Value::is_null),
            Step::Index(_) => false,
        });
        if !is_others {
            let desired = desired.map(|desired| step.take(desired));
            path.push(step);
            walk(desired, live, predicted, path, found);
            path.pop();
        }
    }
}

fn are_aligned(live: &[Value], predicted: &[Value]) -> bool {
    live.len() == predicted.len()
        && live
            .iter()
            .zip(predicted)
            .all(|(live, predicted)| live.is_object() && live.get("name") == predicted.get("name"))
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_empty),
        _ => false,
    }
}

/// Whether the value at `path` is one that the API server may leave out of what it stores.
pub(super) fn is_zero(object: &Value, path: &[Step]) -> bool {
    let value = value_at(object, path);
    value.is_null() || *value == "" || *value == false || *value == 0
}

pub(super) fn value_at<'a>(object: &'a Value, path: &[Step]) -> &'a Value {
    path.iter().fold(object, |value, step| step.take(value))
}

/// Both values of one field.
pub(super) fn values(desired: &Value, live: &Value, conceal: bool) -> ChangedValue {
    let text = |value: &Value| match value {
        Value::Null => String::new(),
        _ if conceal => ChangedValue::HIDDEN.to_owned(),
        value => value.to_string(),
    };
    let desired = text(desired);
    let live = text(live);
    let is_long = desired.chars().count().max(live.chars().count()) > EXCERPT_LENGTH;
    let common = desired.chars().zip(live.chars()).take_while(|(a, b)| a == b).count();
    let start = if is_long { common.saturating_sub(EXCERPT_LEAD) } else { 0 };
    ChangedValue { desired: excerpt(&desired, start), live: excerpt(&live, start) }
}

fn excerpt(text: &str, start: usize) -> String {
    let mut rest = text.chars().skip(start);
    let shown: String = rest.by_ref().take(EXCERPT_LENGTH).collect();
    let before = if start > 0 { "…" } else { "" };
    let after = if rest.next().is_some() { "…" } else { "" };
    format!("{before}{shown}{after}")
}

/// A path as a user would write it: `.spec.containers[name=web].image`.
pub(super) fn describe(object: &Value, path: &[Step]) -> String {
    let mut text = String::new();
    let mut value = object;
    for step in path {
        value = step.take(value);
        text += &match (step, value.text("/name")) {
            (Step::Key(key), _) if key.contains(['.', '/']) => format!("[{key:?}]"),
            (Step::Key(key), _) => format!(".{key}"),
            (Step::Index(index), "") => format!("[{index}]"),
            (Step::Index(_), name) => format!("[name={name}]"),
        };
    }
    text
}

/// The JSON merge patch that sets each path to its value in `source`.
pub(super) fn patch(source: &Value, paths: &[Vec<Step>], conceal: bool) -> String {
    let showing = |stand_in: Option<&str>| {
        let mut patch = Value::Object(Map::new());
        for path in paths {
            let mut from = source;
            let mut to = &mut patch;
            // A merge patch replaces a list as a whole.
            for step in path {
                let Step::Key(key) = step else { break };
                if !to.is_object() {
                    *to = Value::Object(Map::new());
                }
                from = step.take(from);
                to = &mut to[key];
            }
            *to = match stand_in {
                Some(stand_in) if !from.is_null() => Value::from(stand_in),
                _ => from.clone(),
            };
        }
        Some(patch.to_string()).filter(|text| text.len() <= PATCH_LIMIT)
    };
    let shown =
        if conceal { showing(Some(ChangedValue::HIDDEN)) } else { showing(None).or_else(|| showing(Some(TOO_LONG))) };
    shown.unwrap_or_else(|| "{}".into())
}
