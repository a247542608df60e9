//! Warnings about options that change nothing: the same is deployed with or without them.

use super::{FleetYaml, KeyLines};
use crate::Problem;

pub(super) fn warnings(fleet_yaml: &FleetYaml, key_lines: &KeyLines) -> Vec<Problem> {
    let options = &fleet_yaml.options;
    let mut warnings = Vec::new();
    let mut warn = |pointer: &str, message: &str| warnings.push(key_lines.problem(pointer, message));
    if options.force_sync_generation != 0 {
        warn("/forceSyncGeneration", "forceSyncGeneration has no effect here; set it on the GitRepo");
    }
    let has_two_namespaces = !options.namespace.is_empty() && !options.default_namespace.is_empty();
    if has_two_namespaces && options.namespace != options.default_namespace {
        warn("/defaultNamespace", "defaultNamespace has no effect, since namespace is set");
    }
    warnings
}
