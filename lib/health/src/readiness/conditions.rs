//! The conditions that mean the same in every API group, as kstatus reads them: `Ready`, `Reconciling` and `Stalled`.

use serde_json::Value;

use super::{Health, Verdict};
use crate::json::Fields;

pub(super) fn assess(object: &Value) -> Health {
    let conditions = object.list("/status/conditions").iter();
    conditions.filter_map(|condition| judge(object, condition)).fold(Health::ready(), Health::and)
}

/// What one condition holds against the object, if anything.
pub(super) fn judge(object: &Value, condition: &Value) -> Option<Health> {
    let verdict = match (condition.text("/type"), condition.text("/status")) {
        ("Stalled", "True") => Verdict::Failed,
        ("Reconciling", "True") | ("Ready", "False" | "Unknown") => Verdict::Progressing,
        ("Ready", _) if stale_generation(object, condition).is_some() => Verdict::Progressing,
        _ => return None,
    };
    Some(held_against(object, condition, verdict))
}

/// A failure of an earlier spec is none of this one.
pub(super) fn held_against(object: &Value, condition: &Value, verdict: Verdict) -> Health {
    let is_stale = stale_generation(object, condition).is_some();
    Health::new(if is_stale { Verdict::Progressing } else { verdict }).saying(describe(object, condition))
}

/// The controller's own words, if it gave any for the present spec.
pub(super) fn describe(object: &Value, condition: &Value) -> String {
    let name = condition.text("/type");
    if let Some(observed) = stale_generation(object, condition) {
        return format!("{name} was last judged at generation {observed} of {}", object.count("/metadata/generation"));
    }
    let status = condition.text("/status");
    match (condition.text("/message"), condition.text("/reason")) {
        ("", "") => format!("{name} is {status}"),
        ("", reason) => format!("{name} is {status}: {reason}"),
        (message, _) => message.to_owned(),
    }
}

fn stale_generation(object: &Value, condition: &Value) -> Option<i64> {
    let earlier = 1..object.count("/metadata/generation");
    condition.number("/observedGeneration").filter(|observed| earlier.contains(observed))
}
