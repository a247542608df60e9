//! What Fleet accepts in `fleet.yaml` without a word, but is surely a slip. It deploys as on Fleet, with a warning.

use std::collections::BTreeMap;

use fleet_crds::TargetCustomizationMode;

use super::{FleetYaml, Places, shape::escape};
use crate::{
    Problem,
    syntax::is_name,
    targeting::{covers, impossibility},
};

/// Options that a customization can hold but not change.
const TOP_LEVEL_ONLY: [&str; 7] = [
    "createNamespace",
    "deleteNamespace",
    "deleteCRDResources",
    "ignore",
    "helm/maxHistory",
    "helm/skipSchemaValidation",
    "helm/disableDependencyUpdate",
];

/// Comparing all with all would be slow for a generated file with one for each cluster.
const COMPARED_CUSTOMIZATIONS: usize = 100;

struct Advice<'a> {
    fleet_yaml: &'a FleetYaml,
    places: &'a Places,
    warnings: Vec<Problem>,
}

pub(super) fn on(fleet_yaml: &FleetYaml, places: &Places) -> Vec<Problem> {
    let mut advice = Advice { fleet_yaml, places, warnings: Vec::new() };
    advice.top_level();
    advice.unusable_names();
    advice.customized_options();
    advice.namespace_metadata();
    advice.unreachable_customizations();
    advice.warnings
}

impl Advice<'_> {
    fn warn(&mut self, pointer: &str, message: impl Into<String>) {
        self.warnings.push(self.places.problem(pointer, message));
    }

    fn top_level(&mut self) {
        let FleetYaml { options, image_scans, override_targets, .. } = self.fleet_yaml;
        if !image_scans.is_empty() {
            self.warn("/imageScans", "imageScans is unsupported: no image is scanned, and no tag is updated");
        }
        if options.force_sync_generation != 0 {
            self.warn("/forceSyncGeneration", "forceSyncGeneration has no effect here; set it on the GitRepo");
        }
        if !options.namespace.is_empty()
            && !["", options.namespace.as_str()].contains(&options.default_namespace.as_str())
        {
            self.warn("/defaultNamespace", "defaultNamespace has no effect, since namespace is set");
        }
        if options
            .helm
            .as_ref()
            .is_some_and(|helm| !helm.values_files.is_empty() && helm.chart.is_empty() && helm.repo.is_empty())
        {
            self.warn(
                "/helm/valuesFiles",
                "helm.valuesFiles has no effect without helm.chart; for a chart in this folder, set `chart: .`",
            );
        }
        for (index, target) in override_targets.iter().flatten().enumerate() {
            if let Some(reason) = impossibility(target) {
                self.warn(&format!("/overrideTargets/{index}"), format!("this target can never match: {reason}"));
            }
        }
    }

    fn unusable_names(&mut self) {
        for (at, options) in self.fleet_yaml.all_options() {
            let namespaces = [("namespace", &options.namespace), ("defaultNamespace", &options.default_namespace)];
            for (key, name) in namespaces.into_iter().chain([("serviceAccount", &options.service_account)]) {
                let pointer = format!("{at}/{key}");
                if name.contains("${") {
                    self.warn(&pointer, "`${ }` has no effect here: only Helm values are templates");
                } else if key != "serviceAccount" && (!is_name(name, 63) || name.contains('.')) {
                    self.warn(
                        &pointer,
                        format!("no namespace can be named {name:?}; use lower-case letters, digits and `-`"),
                    );
                }
            }
        }
    }

    fn customized_options(&mut self) {
        let root = &self.fleet_yaml.options;
        for (at, customization) in self.fleet_yaml.customizations() {
            for key in TOP_LEVEL_ONLY {
                let pointer = format!("{at}/{key}");
                if self.places.has(&pointer) {
                    self.warn(
                        &pointer,
                        format!(
                            "{} has no effect in a customization; it belongs at the top level",
                            key.replace('/', ".")
                        ),
                    );
                }
            }
            let own = &customization.options;
            if !own.default_namespace.is_empty() && own.namespace.is_empty() && !root.namespace.is_empty() {
                self.warn(
                    &format!("{at}/defaultNamespace"),
                    "defaultNamespace has no effect, since the top level sets namespace",
                );
            }
            let mut switches = vec![("keepResources", root.keep_resources, own.keep_resources)];
            if let (Some(root), Some(own)) = (&root.helm, &own.helm) {
                switches.extend([
                    ("helm/force", root.force, own.force),
                    ("helm/atomic", root.atomic, own.atomic),
                    ("helm/takeOwnership", root.take_ownership, own.take_ownership),
                    ("helm/waitForJobs", root.wait_for_jobs, own.wait_for_jobs),
                    ("helm/disablePreProcess", root.disable_pre_process, own.disable_pre_process),
                    ("helm/disableDNS", root.disable_dns, own.disable_dns),
                ]);
            }
            for (key, at_top, here) in switches {
                let pointer = format!("{at}/{key}");
                if at_top && !here && self.places.has(&pointer) {
                    self.warn(
                        &pointer,
                        "false has no effect: a customization cannot turn off what the top level turns on",
                    );
                }
            }
        }
    }

    /// Every cluster gets the namespace metadata of all customizations, so they cannot disagree.
    fn namespace_metadata(&mut self) {
        let mut earlier = BTreeMap::new();
        for (at, options) in self.fleet_yaml.all_options() {
            for (map, entries) in [
                ("namespaceLabels", &options.namespace_labels),
                ("namespaceAnnotations", &options.namespace_annotations),
            ] {
                for (key, value) in entries {
                    if earlier.insert((map, key), value).is_some_and(|before| before != value) {
                        let message = format!(
                            "{key:?} gets this value on every cluster: {map} of customizations apply whether or not they match"
                        );
                        self.warn(&format!("{at}/{map}/{}", escape(key)), message);
                    }
                }
            }
        }
    }

    fn unreachable_customizations(&mut self) {
        let all: Vec<_> = self.fleet_yaml.customizations().collect();
        let first_only = self.fleet_yaml.target_customization_mode != Some(TargetCustomizationMode::AllMatches);
        for (index, (at, customization)) in all.iter().enumerate() {
            let shadow = all
                .iter()
                .take(index.min(COMPARED_CUSTOMIZATIONS))
                .find(|(_, earlier)| first_only && covers(&earlier.matcher, &customization.matcher));
            if let Some(reason) = impossibility(&customization.matcher) {
                self.warn(at, format!("this customization can never match: {reason}"));
            } else if let Some((earlier, _)) = shadow {
                let line = self.places.problem(earlier, "").line.unwrap_or_default();
                let remedy = "move it up, or set `targetCustomizationMode: AllMatches`";
                self.warn(at, format!("this customization can never match: the one at line {line} takes all its clusters first; {remedy}"));
            }
        }
    }
}
