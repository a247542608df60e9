//! What stays of a Bundle that Fleet wrote, when the commit that Fleet read is read once more.

use fleet_bundle::targeting::customization_count;
use fleet_crds::{Bundle, BundleSpec, labels};

use super::agents::would_miss_files;

/// Gives `read` the files and values that Fleet stored. Reading them again could differ without any change in git: a
/// version range may have a newer chart by now, our compression has other bytes, and Fleet passes some files over.
pub fn keep_files(read: &mut Bundle, fleets: &Bundle) {
    if !is_same_request(read, fleets) {
        return;
    }
    keep_values(&mut read.spec, &fleets.spec);
    fleet_bundle::mark_as_inherited(read);
    read.spec.resources.clone_from(&fleets.spec.resources);
    read.spec.contents_id.clone_from(&fleets.spec.contents_id);
    read.spec.options.overwrites.clone_from(&fleets.spec.options.overwrites);
}

/// Whether Fleet made its Bundle from all that `read` was made from.
pub fn is_same_request(read: &Bundle, fleets: &Bundle) -> bool {
    is_same_commit(read, fleets)
        && read.spec.options.force_sync_generation == fleets.spec.options.force_sync_generation
        && charts(&read.spec) == charts(&fleets.spec)
        && !would_miss_files(&read.spec.resources)
}

/// The `helm` blocks count too, since the reader clears `valuesFiles` only where it finds values.
fn keep_values(read: &mut BundleSpec, fleets: &BundleSpec) {
    let customizations = customization_count(read);
    if read.values_hash == fleets.values_hash || customizations != customization_count(fleets) {
        return;
    }
    read.values_hash.clone_from(&fleets.values_hash);
    read.options.helm.clone_from(&fleets.options.helm);
    for (own, stored) in read.targets.iter_mut().zip(&fleets.targets).take(customizations) {
        own.options.helm.clone_from(&stored.options.helm);
    }
}

/// Whether a person paused the Bundle after Fleet had written it, perhaps to halt a rollout.
pub fn was_paused_by_hand(read: &Bundle, fleets: &Bundle) -> bool {
    fleets.spec.paused && !read.spec.paused && is_same_commit(read, fleets)
}

fn is_same_commit(read: &Bundle, fleets: &Bundle) -> bool {
    labels::get(read, labels::COMMIT).is_some_and(|commit| labels::get(fleets, labels::COMMIT) == Some(commit))
}

fn charts(spec: &BundleSpec) -> Vec<[&str; 3]> {
    let options = spec.all_options();
    let named =
        options.filter_map(|options| options.helm.as_ref()).map(|helm| [&*helm.repo, &helm.chart, &helm.version]);
    named.filter(|chart| *chart != [""; 3]).collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    fn bundle(chart: &str, patch: &Value) -> Bundle {
        let mut bundle = json!({
            "metadata": {"labels": {labels::COMMIT: "first"}},
            "spec": {
                "helm": {"repo": "https://charts.example.com", "chart": "shop", "version": "^1"},
                "resources": [{"name": ".chart/1/shop/Chart.yaml", "content": chart}],
            },
        });
        json_patch::merge(&mut bundle, patch);
        serde_json::from_value(bundle).unwrap()
    }

    #[rstest]
    #[case::nothing_changed_in_git(json!({}), true)]
    #[case::new_targets(json!({"spec": {"targets": [{"clusterName": "a"}]}}), true)]
    #[case::new_commit(json!({"metadata": {"labels": {labels::COMMIT: "second"}}}), false)]
    #[case::forced(json!({"spec": {"forceSyncGeneration": 1}}), false)]
    #[case::other_options_file(json!({"spec": {"helm": {"version": "^2"}}}), false)]
    #[case::base_that_fleet_missed(json!({"spec": {"resources": [{"name": ".repository/base/a.yaml"}]}}), false)]
    fn a_newer_chart_waits_for_a_change(#[case] change: Value, #[case] is_kept: bool) {
        let mut read = bundle("version: 1.1.0", &change);
        let fleets = bundle("version: 1.0.0", &json!({}));
        keep_files(&mut read, &fleets);
        assert_eq!(read.spec.resources == fleets.spec.resources, is_kept);
    }

    #[rstest]
    #[case::same_commit("first", "")]
    #[case::next_commit("second", "digest")]
    fn a_values_file_that_fleet_passed_over_waits_for_a_change(#[case] commit: &str, #[case] values_hash: &str) {
        let fleets = bundle("", &json!({"spec": {"helm": {"valuesFiles": ["mine.yaml"]}}}));
        let change = json!({"metadata": {"labels": {labels::COMMIT: commit}}, "spec": {"valuesHash": "digest"}});
        let mut read = bundle("", &change);
        keep_files(&mut read, &fleets);
        assert_eq!(read.spec.values_hash, values_hash);
        assert_eq!(read.spec.options == fleets.spec.options, values_hash.is_empty());
    }
}
