//! What makes a well-formed `fleet.yaml` unusable. Each of these would otherwise fail later, far from its line.

use std::sync::LazyLock;

use regex::Regex;

use super::{FleetYaml, Places, shape::escape};
use crate::Problem;

const STATES: [&str; 7] = ["Ready", "NotReady", "Pending", "OutOfSync", "Modified", "WaitApplied", "ErrApplied"];

pub(super) fn check(fleet_yaml: &FleetYaml, places: &Places) -> Result<(), Problem> {
    let fail = |pointer: &str, message: String| Err(places.problem(pointer, message));
    // The name is also the value of a label.
    if !is_name(&fleet_yaml.name, 63) {
        return fail("/name", format!("name must be {}", name_rule(63)));
    }
    for (key, value) in &fleet_yaml.labels {
        if !is_label(key, value) {
            let rule = "at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";
            return fail(
                &format!("/labels/{}", escape(key)),
                format!("the label {key:?} and its value must each be {rule}"),
            );
        }
    }
    for (at, options) in fleet_yaml.all_options() {
        if options.helm.as_ref().is_some_and(|helm| !is_name(&helm.release_name, 53)) {
            return fail(&format!("{at}/helm/releaseName"), format!("helm.releaseName must be {}", name_rule(53)));
        }
    }
    for (index, dependency) in fleet_yaml.depends_on.iter().enumerate() {
        let at = format!("/dependsOn/{index}");
        if dependency.name.is_empty() && dependency.selector.is_none() {
            return fail(&at, format!("dependsOn[{index}] needs a name or a selector"));
        }
        if let Some(state) = dependency.accepted_states.iter().find(|state| !STATES.contains(&state.as_str())) {
            return fail(
                &format!("{at}/acceptedStates"),
                format!("{state:?} is not one of the states {}", STATES.join(", ")),
            );
        }
    }
    let overrides = fleet_yaml.override_targets.iter().flatten().zip(0..);
    let overrides = overrides.map(|(target, index)| (format!("/overrideTargets/{index}"), target));
    for (at, matcher) in fleet_yaml.customizations().map(|(at, target)| (at, &target.matcher)).chain(overrides) {
        matcher.validate().or_else(|fault| fail(&at, fault.to_string()))?;
    }
    Ok(())
}

fn name_rule(length: usize) -> String {
    format!("at most {length} lower-case letters, digits, `-` and `.`, with a letter or digit at each end")
}

fn is_name(name: &str, length: usize) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"));
    name.is_empty() || (name.len() <= length && name.split('.').all(|part| NAME.is_match(part)))
}

fn is_label(key: &str, value: &str) -> bool {
    static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$"));
    let (prefix, name) = key.split_once('/').unwrap_or(("", key));
    is_name(prefix, 253) && WORD.is_match(name) && (value.is_empty() || WORD.is_match(value))
}

fn pattern(source: &'static str) -> Regex {
    Regex::new(source).expect("the pattern is a valid constant")
}
