//! Merges a target's options into the Bundle's. An option that is not named here can be set only at the top level.

use fleet_crds::{BundleDeploymentOptions, HelmOptions, ValuesFrom};

use crate::values;

pub(crate) fn overlay(lower: &mut BundleDeploymentOptions, upper: &BundleDeploymentOptions) {
    replace_unless_empty(&mut lower.default_namespace, &upper.default_namespace);
    replace_unless_empty(&mut lower.namespace, &upper.namespace);
    replace_unless_empty(&mut lower.service_account, &upper.service_account);
    lower.keep_resources |= upper.keep_resources;
    if upper.force_sync_generation > 0 {
        lower.force_sync_generation = upper.force_sync_generation;
    }
    if upper.correct_drift.is_some() {
        lower.correct_drift.clone_from(&upper.correct_drift);
    }
    if let Some(upper) = &upper.helm {
        overlay_helm(lower.helm.get_or_insert_default(), upper);
    }
    if let Some(upper) = &upper.kustomize {
        replace_unless_empty(&mut lower.kustomize.get_or_insert_default().dir, &upper.dir);
    }
    if let Some(upper) = &upper.yaml {
        lower.yaml.get_or_insert_default().overlays.extend_from_slice(&upper.overlays);
    }
    if let Some(upper) = &upper.substitute {
        let lower = lower.substitute.get_or_insert_default();
        lower.enabled = upper.enabled.or(lower.enabled);
        lower.variables.extend(upper.variables.clone());
    }
    if let Some(upper) = &upper.diff {
        upsert(&mut lower.diff.get_or_insert_default().compare_patches, &upper.compare_patches, |patch| {
            Some([&patch.api_version, &patch.kind, &patch.namespace, &patch.name].map(String::clone))
        });
    }
    upsert(&mut lower.downstream_resources, &upper.downstream_resources, |each| {
        Some((each.kind.to_lowercase(), each.name.clone()))
    });
    upsert(&mut lower.health, &upper.health, |rule| Some((rule.api_version.clone(), rule.kind.clone())));
}

fn overlay_helm(lower: &mut HelmOptions, upper: &HelmOptions) {
    replace_unless_empty(&mut lower.repo, &upper.repo);
    replace_unless_empty(&mut lower.chart, &upper.chart);
    replace_unless_empty(&mut lower.version, &upper.version);
    replace_unless_empty(&mut lower.verified_digest, &upper.verified_digest);
    replace_unless_empty(&mut lower.release_name, &upper.release_name);
    if upper.timeout_seconds != 0 {
        lower.timeout_seconds = upper.timeout_seconds.max(0);
    }
    if let Some(upper) = &upper.values {
        values::merge(lower.values.get_or_insert_default(), upper);
    }
    lower.values_files.extend(upper.values_files.iter().filter(|file| values::is_encrypted_file(file)).cloned());
    lower.template_values.extend(upper.template_values.clone());
    upsert(&mut lower.values_from, &upper.values_from, values_from_identity);
    lower.force |= upper.force;
    lower.atomic |= upper.atomic;
    lower.take_ownership |= upper.take_ownership;
    lower.disable_pre_process |= upper.disable_pre_process;
    lower.wait_for_jobs |= upper.wait_for_jobs;
    lower.run_tests |= upper.run_tests;
    lower.disable_dns |= upper.disable_dns;
}

fn values_from_identity(entry: &ValuesFrom) -> Option<(bool, [String; 3])> {
    let reference = entry.config_map_key_ref.as_ref().or(entry.secret_key_ref.as_ref())?;
    Some((
        entry.config_map_key_ref.is_some(),
        [&reference.namespace, &reference.name, &reference.key].map(String::clone),
    ))
}

fn replace_unless_empty(lower: &mut String, upper: &str) {
    if !upper.is_empty() {
        upper.clone_into(lower);
    }
}

/// An entry replaces the one with the same identity, or else is appended. Of duplicates in `upper`, the first counts.
fn upsert<T: Clone, I: PartialEq>(lower: &mut Vec<T>, upper: &[T], identity: impl Fn(&T) -> Option<I>) {
    for (index, entry) in upper.iter().enumerate() {
        let own = identity(entry);
        let is_duplicate = |other: &T| own.is_some() && identity(other) == own;
        if upper.iter().take(index).any(is_duplicate) {
            continue;
        }
        match lower.iter_mut().rfind(|other| is_duplicate(other)) {
            Some(place) => *place = entry.clone(),
            None => lower.push(entry.clone()),
        }
    }
}
