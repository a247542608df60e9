//! A custom resource for which its bundle has no rule: judged by a built-in rule if there is one, else as kstatus does.

use serde_json::Value;

use super::ignored::IgnoredConditions;
use super::projects::{self, BuiltInRule};
use super::{DeclaredStatus, Health, conditions, lagging, rancher};
use crate::json::Fields;

const AWAITS_READY_CONDITION: &str = "waiting for its controller to report a Ready condition";

pub(super) fn assess(object: &Value, ignored: &IgnoredConditions, declared: DeclaredStatus) -> Health {
    match projects::rule_for(object) {
        Some(rule) => by_rule(object, &rule, ignored, declared),
        None => by_convention(object, ignored, declared),
    }
}

/// The definition matters only until the object's controller has spoken.
pub(super) fn needs_definition(object: &Value, ignored: &IgnoredConditions) -> bool {
    match projects::rule_for(object) {
        Some(rule) => !has_status(object) && !rule.assess(object).is_ready(),
        None => lagging(object).is_none() && lacks_ready_condition(object, ignored),
    }
}

fn by_rule(object: &Value, rule: &BuiltInRule, ignored: &IgnoredConditions, declared: DeclaredStatus) -> Health {
    let mut health = rule.assess(&ignored.remove_from(object));
    // The rule may be waiting for the very condition that was removed.
    if !health.is_ready() && !ignored.is_empty() && rule.assess(&ignored.satisfy_in(object)).is_ready() {
        health = Health::ready();
    }
    if let Some(lag) = lagging(object)
        && !rule.outranks_lag(object, health.verdict)
    {
        return lag;
    }
    if !health.is_ready() && !has_status(object) {
        health = match declared {
            // This is not the project's own definition, but a stand-in that no controller serves.
            DeclaredStatus::Nothing => Health::ready(),
            DeclaredStatus::Fields => health,
            DeclaredStatus::ReadyCondition => Health::progressing(AWAITS_READY_CONDITION),
        };
    }
    if rule.is_paused(object) { health.saying("it is paused") } else { health }
}

fn by_convention(object: &Value, ignored: &IgnoredConditions, declared: DeclaredStatus) -> Health {
    if let Some(lag) = lagging(object) {
        return lag;
    }
    let heeded = ignored.remove_from(object);
    let (group, _) = object.group_and_kind();
    let health = if rancher::owns(group) { rancher::assess(&heeded) } else { conditions::assess(&heeded) };
    if declared == DeclaredStatus::ReadyCondition && lacks_ready_condition(object, ignored) {
        return health.and(Health::progressing(AWAITS_READY_CONDITION));
    }
    health
}

fn has_status(object: &Value) -> bool {
    object["status"].as_object().is_some_and(|fields| !fields.is_empty())
}

fn lacks_ready_condition(object: &Value, ignored: &IgnoredConditions) -> bool {
    let has_one = object.list("/status/conditions").iter().any(|condition| condition.text("/type") == "Ready");
    !has_one && !ignored.covers_type("Ready")
}
