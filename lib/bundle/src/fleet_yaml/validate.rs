//! What makes a well-formed `fleet.yaml` unusable. Each of these would otherwise fail later, far from its line.

use fleet_crds::labels;
use fleet_gocompat::envsubst;

use super::{FleetYaml, KeyLines, normalize::escape};
use crate::{
    Problem,
    syntax::{LABEL_RULE, is_label, is_name, name_rule},
    targeting::validate_matcher,
};

const STATES: [&str; 7] = ["Ready", "NotReady", "Pending", "OutOfSync", "Modified", "WaitApplied", "ErrApplied"];

pub(super) fn check(fleet_yaml: &FleetYaml, key_lines: &KeyLines) -> Result<(), Problem> {
    let fail = |pointer: &str, message: String| Err(key_lines.problem(pointer, message));
    // The name is also the value of a label.
    if !is_name(&fleet_yaml.name, 63) {
        return fail("/name", format!("name must be {}", name_rule(63)));
    }
    for (key, value) in &fleet_yaml.labels {
        if !is_label(key, value) {
            return fail(
                &format!("/labels/{}", escape(key)),
                format!("the label {key:?} and its value must each be {LABEL_RULE}"),
            );
        }
    }
    for (what, all) in [("label", &fleet_yaml.labels), ("annotation", &fleet_yaml.annotations)] {
        if let Some(key) = all.keys().find(|key| labels::is_reserved(key)) {
            return fail(
                &format!("/{what}s/{}", escape(key)),
                format!("the {what} {key} is reserved, and cannot be set from git; remove it"),
            );
        }
    }
    for (at, options) in fleet_yaml.all_options() {
        if options.helm.as_ref().is_some_and(|helm| !is_name(&helm.release_name, 53)) {
            return fail(&format!("{at}/helm/releaseName"), format!("helm.releaseName must be {}", name_rule(53)));
        }
        if options.has_verified_digest() {
            return fail(&format!("{at}/helm/verifiedDigest"), crate::options::DIGEST_IS_INTERNAL.into());
        }
        let Some(substitute) = &options.substitute else { continue };
        if let Some(name) = substitute.variables.keys().find(|name| !envsubst::is_name(name)) {
            let message = format!("the variable {name:?} must be letters, digits and `_`, and not start with a digit");
            return fail(&format!("{at}/substitute/variables/{}", escape(name)), message);
        }
        if !substitute.mentioned.is_empty() {
            let message = "substitute.mentioned is set by the controller; remove it".into();
            return fail(&format!("{at}/substitute/mentioned"), message);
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
    if let Some(strategy) = &fleet_yaml.rollout_strategy {
        if let Err((index, fault)) = crate::rollout::check_names(strategy) {
            return fail(&format!("/rolloutStrategy/partitions/{index}"), fault);
        }
        let own =
            strategy.partitions.iter().zip(0..).map(|(each, index)| (format!("/partitions/{index}"), &each.soak_time));
        for (at, soak_time) in own.chain([(String::new(), &strategy.soak_time)]) {
            if let Err(fault) = fleet_crds::duration::parse(soak_time) {
                return fail(&format!("/rolloutStrategy{at}/soakTime"), format!("soakTime {fault}"));
            }
        }
    }
    let overrides = fleet_yaml.override_targets.iter().flatten().zip(0..);
    let overrides = overrides.map(|(target, index)| (format!("/overrideTargets/{index}"), target));
    for (at, matcher) in fleet_yaml.customizations().map(|(at, target)| (at, &target.matcher)).chain(overrides) {
        validate_matcher(matcher).or_else(|fault| fail(&at, fault))?;
    }
    Ok(())
}
