//! Who set a field, according to the object's `managedFields`.

use serde_json::{Map, Value};

use super::difference::Step;
use crate::json::{Fields, quote};

/// The managers that own `path` in `fields`, the comparable part of `live`. A removed field has none.
pub(super) fn of(live: &Value, fields: &Value, path: &[Step]) -> Vec<String> {
    let entries = live.list("/metadata/managedFields").iter();
    let owners = entries.filter(|entry| entry.get("fieldsV1").is_some_and(|set| owns(set, fields, path)));
    owners.map(|entry| quote(entry.text("/manager"))).collect()
}

fn owns(set: &Value, value: &Value, path: &[Step]) -> bool {
    let (Some((step, rest)), Some(members)) = (path.split_first(), set.as_object()) else { return true };
    let child = step.take(value);
    let member = match step {
        Step::Key(key) => members.get(&format!("f:{key}")),
        Step::Index(_) => members.iter().find_map(|(name, member)| is_key_of(name, child).then_some(member)),
    };
    // A member with none of its own stands for a value that is owned as a whole.
    member.is_some_and(|member| member.as_object().is_some_and(Map::is_empty) || owns(member, child, rest))
}

/// An item of a keyed list goes by a name like `k:{"containerPort":80,"protocol":"TCP"}`.
fn is_key_of(name: &str, item: &Value) -> bool {
    let key = name.strip_prefix("k:").and_then(|key| serde_json::from_str::<Map<String, Value>>(key).ok());
    key.is_some_and(|key| key.iter().all(|(field, value)| item.get(field) == Some(value)))
}
