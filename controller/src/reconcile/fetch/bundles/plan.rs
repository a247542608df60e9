//! What a source's Bundle should be, given what is stored.

use fleet_bundle::content::{self, Split};
use fleet_crds::condition::reason::WRITE_FAILED;
use fleet_crds::labels::annotation::{ACTION, DECISIONS, FORCE_SYNC, INPUTS, PAUSED_BY, PRUNED, SIGNATURES, VERSIONS};
use fleet_crds::names::sha256;
use fleet_crds::{Bundle, RolloutStrategy, StringMap, labels};
use kube::ResourceExt;
use serde_json::json;

use crate::compat;
use crate::index::source_key::{SourceKey, SourceKind};
use crate::reconcile::fetch::progress::SyncError;

/// The digest of the spec and labels as they were written, by which an edit by hand is noticed.
pub const WRITTEN: &str = "fleet.cattle.io/written";

/// What a source imposes on all its Bundles, also on those that it cannot read at present.
#[derive(Clone)]
pub struct SourceSettings {
    pub source: SourceKey,
    /// The source's own labels, which no commit can change.
    pub labels: StringMap,
    pub paused: bool,
    pub keep_resources: bool,
    pub rollout_strategy: Option<RolloutStrategy>,
}

impl SourceSettings {
    pub fn owns(&self, bundle: &Bundle) -> bool {
        SourceKey::of(bundle, &self.source.key.namespace).as_ref() == Some(&self.source)
    }

    /// The Bundle to store for a fresh read, in which `paused` is what its own options say.
    pub fn updated(&self, read: &Bundle, stored: Option<&Bundle>) -> Result<Bundle, SyncError> {
        if let Some(stored) = stored {
            self.check_writable(stored)?;
        }
        let mut bundle = read.clone();
        self.claim(&mut bundle);
        // A commit that was retained before these were refused may still have them.
        self.drop_forged_labels(&mut bundle);
        bundle.annotations_mut().retain(|key, _| key == INPUTS || key == SIGNATURES || !labels::is_reserved(key));
        bundle.spec.target_customization_mode.get_or_insert_default();
        bundle.metadata.finalizers = Some(vec![labels::finalizer::BUNDLE.into()]);
        let fleets = stored.filter(|stored| is_fleets(stored));
        if let Some(fleets) = fleets {
            compat::bundles::keep_files(&mut bundle, fleets);
        }
        if let Some(stored) = stored {
            fleet_bundle::keep_stored_encoding(&mut bundle, stored);
            let lasting = stored.annotations().iter().filter(|(key, _)| outlasts_a_read(key));
            bundle.annotations_mut().extend(lasting.map(|(key, value)| (key.clone(), value.clone())));
            keep_commit_if_same(&mut bundle, stored);
            let labels = bundle.metadata.labels;
            let annotations = bundle.metadata.annotations;
            bundle.metadata = kube::api::ObjectMeta { labels, annotations, ..stored.metadata.clone() };
            bundle.status = stored.status.clone();
        }
        let inherits_pause =
            !self.paused && fleets.is_some_and(|fleets| compat::bundles::was_paused_by_hand(read, fleets));
        self.pause(&mut bundle, read.spec.paused, inherits_pause || stored.is_some_and(is_paused_by_hand));
        mark_as_written(&mut bundle);
        Ok(bundle)
    }

    /// A Bundle that stays as it is but for the safeguards, which must not wait for a repository or a repaired folder.
    /// `None` if it has them already.
    pub fn with_safeguards(&self, stored: &Bundle) -> Option<Bundle> {
        // Who paused a Bundle that Fleet wrote is known only once it has been read.
        let unknown = stored.spec.paused && is_fleets(stored);
        let paused_by = stored.annotations().get(PAUSED_BY).map(String::as_str);
        let by_options = paused_by == Some("options") || unknown;
        let paused = self.paused || by_options || is_paused_by_hand(stored);
        let is_stale = stored.spec.paused != paused || (!paused && paused_by.is_some());
        let lacks_keep = self.keep_resources && !stored.spec.options.keep_resources;
        let has_forged_label = stored.labels().iter().any(|(key, value)| self.is_forged(key, value));
        let lacks_strategy = self.rollout_strategy.is_some() && self.rollout_strategy != stored.spec.rollout_strategy;
        let needs_change = is_stale || lacks_keep || lacks_strategy || has_forged_label;
        if !needs_change || stored.metadata.deletion_timestamp.is_some() {
            return None;
        }
        let mut bundle = stored.clone();
        self.drop_forged_labels(&mut bundle);
        bundle.spec.options.keep_resources |= self.keep_resources;
        if lacks_strategy {
            bundle.spec.rollout_strategy.clone_from(&self.rollout_strategy);
        }
        self.pause(&mut bundle, by_options, is_paused_by_hand(stored));
        Some(bundle)
    }

    pub fn check_writable(&self, stored: &Bundle) -> Result<(), SyncError> {
        let obstacle = match SourceKey::of(stored, &self.source.key.namespace) {
            _ if stored.metadata.deletion_timestamp.is_some() => "is being deleted, and is made anew afterwards".into(),
            Some(owner) if owner == self.source => return Ok(()),
            Some(owner) => format!("belongs to {owner}; give one of the two another name"),
            None => "exists and was not made from this source; delete it or choose another name".into(),
        };
        Err(SyncError::new(WRITE_FAILED, format!("the Bundle {} {obstacle}", stored.name_any())).transient())
    }

    /// Sets the labels that decide whose Bundle it is, whatever the source's own labels say.
    fn claim(&self, bundle: &mut Bundle) {
        let owner_label = self.source.kind.label();
        let all = bundle.labels_mut();
        all.retain(|label, _| ![labels::REPO_NAME, labels::HELM_OP_NAME, labels::SHARD].contains(&label.as_str()));
        all.insert(owner_label.into(), self.source.key.name.to_string());
        if let Some(shard) = self.labels.get(labels::SHARD) {
            all.insert(labels::SHARD.into(), shard.clone());
        }
    }

    fn drop_forged_labels(&self, bundle: &mut Bundle) {
        bundle.labels_mut().retain(|key, value| !self.is_forged(key, value));
    }

    /// A reserved label that is neither the hub's nor the GitRepo's can only have come from git.
    fn is_forged(&self, key: &str, value: &str) -> bool {
        let is_the_hubs = [labels::REPO_NAME, labels::COMMIT, labels::SHARD].contains(&key);
        let is_the_sources = self.labels.get(key).is_some_and(|own| own == value);
        self.source.kind == SourceKind::GitRepo && labels::is_reserved(key) && !is_the_hubs && !is_the_sources
    }

    fn pause(&self, bundle: &mut Bundle, by_options: bool, by_hand: bool) {
        bundle.spec.paused = self.paused || by_options || by_hand;
        bundle.annotations_mut().remove(PAUSED_BY);
        if bundle.spec.paused && !by_hand {
            bundle.annotations_mut().insert(PAUSED_BY.into(), if by_options { "options" } else { "source" }.into());
        }
    }
}

/// A Bundle without its files, and those, if it is too large. Files that are stored within it already stay there, as
/// on a hub whose etcd takes larger objects.
pub fn split(read: &Bundle, stored: Option<&Bundle>) -> Option<(Bundle, Split)> {
    let mut bundle = content::is_too_large(read).then(|| read.clone())?;
    if let Some(stored) = stored {
        fleet_bundle::keep_stored_encoding(&mut bundle, stored);
        if bundle.spec.resources == stored.spec.resources {
            return None;
        }
    }
    let split = content::split(&mut bundle);
    Some((bundle, split))
}

/// Undoes what `SourceSettings::updated` adds, and leaves out the files unless they are only a reference.
pub fn as_read(stored: &Bundle) -> Bundle {
    let kube::api::ObjectMeta { name, namespace, labels, mut annotations, .. } = stored.metadata.clone();
    let mut spec = stored.spec.clone();
    spec.paused = stored.annotations().get(PAUSED_BY).is_some_and(|by| by == "options");
    if spec.split_content().is_none() {
        spec.resources = Vec::new();
    }
    annotations
        .get_or_insert_default()
        .retain(|key, _| ![WRITTEN, PAUSED_BY, PRUNED].contains(&key.as_str()) && !outlasts_a_read(key));
    let metadata = kube::api::ObjectMeta { name, namespace, labels, annotations, ..Default::default() };
    Bundle { metadata, spec, ..Bundle::default() }
}

/// These do not come from the source. Dropping the count of forced updates, for one, would deploy once more.
fn outlasts_a_read(annotation: &str) -> bool {
    [FORCE_SYNC, VERSIONS, DECISIONS].contains(&annotation) || annotation.starts_with(ACTION)
}

pub fn mark_as_written(bundle: &mut Bundle) {
    let digest = digest(bundle);
    bundle.annotations_mut().insert(WRITTEN.into(), digest);
}

pub fn is_fleets(stored: &Bundle) -> bool {
    !stored.annotations().contains_key(WRITTEN)
}

/// Whether spec and labels are as we wrote them.
pub fn is_intact(stored: &Bundle) -> bool {
    stored.metadata.deletion_timestamp.is_none() && stored.annotations().get(WRITTEN) == Some(&digest(stored))
}

pub fn is_same(a: &Bundle, b: &Bundle) -> bool {
    (&a.spec, a.labels(), a.annotations()) == (&b.spec, b.labels(), b.annotations())
}

fn is_paused_by_hand(stored: &Bundle) -> bool {
    stored.spec.paused && stored.annotations().contains_key(WRITTEN) && !stored.annotations().contains_key(PAUSED_BY)
}

/// The label names the commit that last changed the Bundle, which a commit to an ignored file does not.
fn keep_commit_if_same(bundle: &mut Bundle, stored: &Bundle) {
    let Some(commit) = labels::get(stored, labels::COMMIT) else { return };
    let mut candidate = bundle.clone();
    candidate.labels_mut().insert(labels::COMMIT.into(), commit.into());
    if digest(&candidate) == digest(stored) {
        *bundle = candidate;
    }
}

/// Leaves out the pause, which comes and goes without a read.
fn digest(bundle: &Bundle) -> String {
    let mut spec = json!(bundle.spec);
    if let Some(spec) = spec.as_object_mut() {
        spec.remove("paused");
    }
    sha256(json!([spec, bundle.labels()]).to_string())
}

#[cfg(test)]
mod tests {
    use fleet_crds::Key;
    use rstest::rstest;

    use super::*;

    fn settings(paused: bool) -> SourceSettings {
        let source = SourceKey { kind: SourceKind::GitRepo, key: Key::new("team", "app") };
        SourceSettings { source, labels: StringMap::new(), paused, keep_resources: false, rollout_strategy: None }
    }

    fn read(commit: &str, namespace: &str) -> Bundle {
        let metadata = json!({"name": "app", "labels": {labels::COMMIT: commit, labels::HELM_OP_NAME: "forged"}});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"namespace": namespace}})).unwrap()
    }

    fn stored() -> Bundle {
        settings(false).updated(&read("first", "a"), None).unwrap()
    }

    #[test]
    fn a_settled_bundle_needs_no_write() {
        let stored = stored();
        assert!(
            settings(false).owns(&stored) && is_intact(&stored) && settings(false).with_safeguards(&stored).is_none()
        );
        assert_eq!(labels::get(&stored, labels::HELM_OP_NAME), None);
        assert!(is_same(&settings(false).updated(&read("second", "a"), Some(&stored)).unwrap(), &stored));
    }

    #[test]
    fn a_reserved_label_stays_only_if_the_git_repo_has_it() {
        let mut forged = stored();
        forged.labels_mut().insert(labels::PROTECT_OBJECTS.into(), "false".into());
        assert_eq!(settings(false).with_safeguards(&forged).unwrap().labels(), stored().labels());
        forged.annotations_mut().insert(labels::annotation::APPROVE_REMOVAL.into(), "abc".into());
        assert!(is_same(&settings(false).updated(&forged, None).unwrap(), &stored()));

        let labelled = SourceSettings { labels: forged.labels().clone(), ..settings(false) };
        assert!(labelled.with_safeguards(&forged).is_none());
        assert_eq!(labelled.updated(&forged, None).unwrap().labels(), forged.labels());
    }

    #[test]
    fn bundles_in_the_released_format_count_as_unedited() {
        for bundle in crate::released_format::fixtures::all::<Bundle>("Bundle") {
            assert!(is_intact(&bundle), "{}", bundle.name_any());
            assert!(!is_paused_by_hand(&bundle), "{}", bundle.name_any());
        }
    }

    #[test]
    fn a_change_takes_the_new_commit_and_keeps_a_forced_update() {
        let mut stored = stored();
        stored.annotations_mut().insert(FORCE_SYNC.into(), "3".into());
        let updated = settings(false).updated(&read("second", "b"), Some(&stored)).unwrap();
        assert_eq!(
            (labels::get(&updated, labels::COMMIT), updated.annotations()[FORCE_SYNC].as_str()),
            (Some("second"), "3")
        );
    }

    #[rstest]
    #[case::spec(|bundle: &mut Bundle| bundle.spec.options.namespace.push('x'))]
    #[case::label(|bundle: &mut Bundle| drop(bundle.labels_mut().insert("a".into(), "b".into())))]
    fn an_edit_by_hand_is_noticed_and_undone(#[case] edit: fn(&mut Bundle)) {
        let mut edited = stored();
        edit(&mut edited);
        assert!(!is_intact(&edited));
        assert!(is_same(&settings(false).updated(&read("first", "a"), Some(&edited)).unwrap(), &stored()));
    }

    #[rstest]
    #[case(json!({labels::REPO_NAME: "other"}), "belongs to GitRepo team/other")]
    #[case(json!({labels::HELM_OP_NAME: "app"}), "belongs to HelmOp team/app")]
    #[case(json!({}), "was not made from this source")]
    fn the_bundle_of_another_is_not_overwritten(#[case] labels: serde_json::Value, #[case] expected: &str) {
        let theirs = serde_json::from_value(json!({"metadata": {"name": "app", "labels": labels}})).unwrap();
        let message = settings(false).updated(&read("first", "a"), Some(&theirs)).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }

    #[test]
    fn only_files_that_are_too_large_and_not_stored_within_are_split_off() {
        assert!(split(&read("first", "a"), None).is_none());
        let mut large = read("first", "a");
        large.spec.resources = vec![fleet_crds::BundleResource { content: "a".repeat(1_600_000), ..<_>::default() }];
        let (light, parts) = split(&large, Some(&stored())).unwrap();
        assert_eq!(light.spec.split_content(), Some(parts.head.sha256sum.as_str()));
        assert!(split(&large, Some(&large)).is_none());
    }

    #[test]
    fn the_sources_pause_comes_and_goes_without_a_read() {
        let paused = settings(true).with_safeguards(&stored()).unwrap();
        assert!(paused.spec.paused && is_intact(&paused) && settings(true).with_safeguards(&paused).is_none());
        assert!(is_same(&settings(false).with_safeguards(&paused).unwrap(), &stored()));
    }

    #[test]
    fn a_pause_set_by_hand_outlasts_commits_and_the_sources_own() {
        let mut paused = stored();
        paused.spec.paused = true;
        let during = settings(true).updated(&read("second", "b"), Some(&paused)).unwrap();
        assert!(settings(false).with_safeguards(&during).is_none());
        assert!(settings(false).updated(&read("third", "c"), Some(&during)).unwrap().spec.paused);
    }

    #[test]
    fn keep_resources_reaches_a_bundle_that_cannot_be_read() {
        let with_safeguards =
            SourceSettings { keep_resources: true, ..settings(false) }.with_safeguards(&stored()).unwrap();
        assert!(with_safeguards.spec.options.keep_resources && !is_intact(&with_safeguards));
    }
}
