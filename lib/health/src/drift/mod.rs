//! Whether a live object differs from what was deployed, in which fields, and by whose hand.
//!
//! Only the API server knows its defaults, spellings and list keys, so the comparison is between the live object and
//! the server's answer to a dry run of the apply. `is_surely_unchanged` and `digest` spare most of those dry runs.

mod difference;
mod exempt_fields;
mod exemptions;
mod fields;
mod managers;

use std::hash::{DefaultHasher, Hash, Hasher};

use fleet_crds::ModifiedStatus;
use serde_json::Value;

use crate::json::Fields;
pub use exempt_fields::{ExemptedUpdate, Update, replicas_differ};
pub use exemptions::{Exemptions, check_compare_patch};

/// Metadata that a manifest sets. The rest changes with no edit.
const DESIRED_METADATA: [&str; 4] = ["labels", "annotations", "finalizers", "ownerReferences"];

/// Changes whenever a field that could drift does. It is stable only within one process.
pub fn digest(live: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    for (key, value) in live.as_object().into_iter().flatten() {
        match key.as_str() {
            // Items of a list lack the type.
            "apiVersion" | "kind" | "status" => {}
            "metadata" => {
                for field in DESIRED_METADATA {
                    match value.get(field) {
                        // It changes right after each deploy, which would cost a dry run every time.
                        Some(Value::Object(entries)) => (entries.iter())
                            .filter(|(key, _)| *key != "deployment.kubernetes.io/revision")
                            .for_each(|entry| (field, entry).hash(&mut hasher)),
                        Some(other) => (field, other).hash(&mut hasher),
                        None => {}
                    }
                }
            }
            _ => (key, value).hash(&mut hasher),
        }
    }
    hasher.finish()
}

/// Whether a manager other than `ours` has set anything but metadata and status.
pub fn is_shared(live: &Value, ours: &str) -> bool {
    let others = live.list("/metadata/managedFields").iter().filter(|entry| entry.text("/manager") != ours);
    let mut fields = others.filter_map(|entry| entry.get("fieldsV1")?.as_object()).flat_map(|fields| fields.keys());
    fields.any(|field| !matches!(field.as_str(), "f:metadata" | "f:status"))
}

/// Whether the live object holds every desired value as it is spelt. That proves the absence of drift unless the
/// object `is_shared`: another manager may have added to a map or list that applying replaces as a whole.
pub fn is_surely_unchanged(desired: &Value, live: &Value) -> bool {
    let desired = difference::comparable(desired);
    difference::merged(live, &desired) == *live
}

/// One object's live state, beside what applying it again would give.
pub struct Comparison<'a> {
    /// What would be applied: see `Exemptions::keep_exempt_fields`.
    pub desired: &'a Value,
    /// With its `managedFields`.
    pub live: &'a Value,
    /// The answer to a dry run of `desired`. Without one, the desired values are compared as they are spelt.
    pub predicted: Option<&'a Value>,
    pub exemptions: &'a Exemptions,
    /// Our own field manager, which is never the culprit.
    pub manager: &'a str,
    /// Shows no values. For a Secret none are shown in any case.
    pub confidential: bool,
}

impl Comparison<'_> {
    /// The modification, if there is one. The caller fills in which object it concerns.
    pub fn modification(&self) -> Option<ModifiedStatus> {
        const LIST_LIMIT: usize = 8;
        let normal = |object: &Value| difference::comparable(&self.exemptions.normalize(object.clone()));
        let predicted = self.predicted.cloned().unwrap_or_else(|| difference::merged(self.live, self.desired));
        let live = normal(self.live);
        let predicted = normal(&predicted);
        let mut paths = difference::paths(&difference::comparable(self.desired), &live, &predicted);
        if self.predicted.is_none() {
            paths.retain(|path| !(difference::is_zero(&live, path) && difference::is_zero(&predicted, path)));
        }
        if paths.is_empty() {
            return None;
        }
        let mut managers: Vec<String> = paths.iter().flat_map(|path| managers::of(self.live, &live, path)).collect();
        managers.retain(|manager| manager != self.manager);
        managers.sort();
        managers.dedup();
        managers.truncate(LIST_LIMIT);
        let conceal = self.confidential || self.live.group_and_kind() == ("", "Secret");
        let changed = fields::changed(&predicted, &live, &paths, conceal);
        let more_fields = changed.len().saturating_sub(LIST_LIMIT) as i64;
        let (fields, values) = changed.into_iter().take(LIST_LIMIT).unzip();
        Some(ModifiedStatus {
            patch: difference::patch(&predicted, &paths, conceal),
            live: difference::patch(&live, &paths, conceal),
            fields,
            values,
            more_fields,
            managers,
            ..ModifiedStatus::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[test]
    fn drift_is_found_as_its_fixtures_say() {
        crate::check_fixture(include_str!("../../fixtures/drift.yaml"), |case| {
            let patches: Vec<_> = serde_json::from_value(json!(case.list("/comparePatches"))).unwrap();
            let exemptions = Exemptions::new(&patches);
            let live = &case["live"];
            let desired = &exemptions.keep_exempt_fields(case["desired"].clone(), live, case.list("/autoscalers"));
            let confidential = case.get("confidential").is_some();
            let predicted = case.get("predicted");
            let comparison =
                Comparison { desired, live, predicted, exemptions: &exemptions, manager: "us", confidential };
            json!(
                comparison.modification().map(|found| {
                    json!({ "fields": found.fields, "managers": found.managers, "patch": found.patch })
                })
            )
        });
    }

    #[rstest]
    #[case::status(json!({"status": {"ready": 1}}), true)]
    #[case::version(json!({"metadata": {"resourceVersion": "9", "managedFields": [{}]}}), true)]
    #[case::revision(json!({"metadata": {"annotations": {"deployment.kubernetes.io/revision": "2"}}}), true)]
    #[case::spec(json!({"spec": {"replicas": 2}}), false)]
    #[case::label(json!({"metadata": {"labels": {"a": "b"}}}), false)]
    fn the_digest_covers_only_what_can_drift(#[case] change: Value, #[case] is_same: bool) {
        let before = json!({"metadata": {"name": "web", "resourceVersion": "1"}, "spec": {"replicas": 1}});
        let mut after = before.clone();
        json_patch::merge(&mut after, &change);
        assert_eq!(digest(&before) == digest(&after), is_same);
    }

    #[rstest]
    #[case::defaults_added(json!({"ports": [{"port": 80}]}), json!({"ports": [{"port": 80, "protocol": "TCP"}]}), true)]
    #[case::null_and_empty(json!({"a": null, "b": {}, "c": []}), json!({"a": 1}), true)]
    #[case::other_spelling(json!({"cpu": "0.5"}), json!({"cpu": "500m"}), false)]
    #[case::removed(json!({"a": 1}), json!({}), false)]
    #[case::empty_text_removed(json!({"a": ""}), json!({}), false)]
    #[case::item_added(json!({"args": ["a"]}), json!({"args": ["a", "b"]}), false)]
    fn a_dry_run_is_spared_only_when_certain(#[case] desired: Value, #[case] live: Value, #[case] is_sure: bool) {
        assert_eq!(is_surely_unchanged(&json!({"spec": desired}), &json!({"spec": live})), is_sure);
    }

    #[rstest]
    #[case::ours("us", "f:spec", false)]
    #[case::status("controller", "f:status", false)]
    #[case::edited("kubectl-edit", "f:spec", true)]
    fn an_object_is_shared_once_another_manager_sets_its_spec(#[case] by: &str, #[case] field: &str, #[case] is: bool) {
        let live = json!({"metadata": {"managedFields": [{"manager": by, "fieldsV1": {field: {}}}]}});
        assert_eq!(is_shared(&live, "us"), is);
    }
}
