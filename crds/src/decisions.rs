//! The promotions and rollbacks that stand for one Bundle.
//!
//! This is a stored format, in the Bundle's annotation `decisions`, which only the hub writes. A backup has it.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::condition::shortened;
use crate::labels::annotation::DECISIONS;
use crate::{ActionKind, ActionRequest, Bundle, BundleVersion, Key};

const ROLLBACKS: usize = 20;
/// The versions of this many rollbacks are retained, so that later ones can be compared with them.
const COMPARED_ROLLBACKS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Decisions {
    /// By partition, newest first. The earlier ones say which versions a rollback may return to.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub promotions: BTreeMap<String, Vec<Promotion>>,
    /// Newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rollbacks: Vec<VersionRollback>,
    /// The versions whose rollback a person has cancelled, which `autoRollback` then leaves alone. Newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reinstated: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Promotion {
    pub version: String,
    /// The ID of its `ActionRecord`.
    pub action: String,
    /// It gives the version to no further cluster. Each keeps what it has until the next promotion.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
    /// Set if no person promoted it, but the rollback of this whole commit brought it back.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rolled_back_commit: String,
}

/// Keeps a version off some clusters, or off all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VersionRollback {
    pub version: String,
    /// The ID of its `ActionRecord`.
    pub action: String,
    /// Words that follow "since".
    pub reason: String,
    /// As in `ActionRequest`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub to: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub automatic: bool,
    /// The newer versions that there were at the time. They too stay away where they give a cluster the very same.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub later_versions: Vec<String>,
}

impl Decisions {
    /// An error must stop the Bundle, since the annotation may be all that keeps a bad version away.
    pub fn of(bundle: &Bundle) -> Result<Self, serde_json::Error> {
        bundle.annotations().get(DECISIONS).map_or(Ok(Self::default()), |text| serde_json::from_str(text))
    }

    /// `None` if there is nothing to store.
    pub fn annotation_value(&self) -> Option<String> {
        (*self != Self::default()).then(|| serde_json::json!(self).to_string())
    }

    /// The version that the partition is to run.
    pub fn promoted_to(&self, partition: &str) -> Option<&Promotion> {
        self.promotions.get(partition)?.first().filter(|promotion| !promotion.withdrawn)
    }

    pub fn was_promoted_to(&self, partition: &str, version: &str) -> bool {
        self.promotions.get(partition).is_some_and(|all| all.iter().any(|promotion| promotion.version == version))
    }

    pub fn rollbacks_of<'a>(&'a self, version: &str) -> impl Iterator<Item = &'a VersionRollback> {
        self.rollbacks.iter().filter(move |rollback| rollback.version == version)
    }

    /// A person's rollback goes further than an automatic one, and so comes first.
    pub fn rollback_on(&self, version: &str, cluster: &Key) -> Option<&VersionRollback> {
        let covering = self.rollbacks_of(version).filter(|rollback| rollback.covers(cluster));
        covering.min_by_key(|rollback| rollback.automatic)
    }

    /// Takes in what a request says of one version. Doing so twice changes nothing more.
    pub fn apply(&mut self, action: &str, request: &ActionRequest, version: &str) {
        match request.action {
            ActionKind::Promote => self.promote(&request.partition, version, action),
            ActionKind::Rollback => self.roll_back(VersionRollback::new(action, request, version)),
            ActionKind::CancelRollback => {
                self.rollbacks.retain(|rollback| rollback.version != version);
                self.reinstated.retain(|earlier| earlier != version);
                self.reinstated.insert(0, version.into());
                self.reinstated.truncate(ROLLBACKS);
            }
            _ => {}
        }
    }

    pub fn promote(&mut self, partition: &str, version: &str, action: &str) {
        self.put_first(partition, Promotion { version: version.into(), action: action.into(), ..Promotion::default() });
    }

    /// The return of a whole GitRepo also reaches the partitions that were promoted past it, if they had that version.
    /// `listed` is the Bundle's list from before the return.
    pub fn follows_return(&self, partition: &str, restored: &BundleVersion, listed: &[BundleVersion]) -> bool {
        let Some(promoted) = self.promoted_to(partition) else { return false };
        let mut newer = listed.iter().take_while(|version| version.id != restored.id);
        let is_ahead = newer.any(|version| version.id == promoted.version);
        is_ahead && (self.was_promoted_to(partition, &restored.id) || !restored.needs_approval)
    }

    /// Gives a partition an earlier version again, for as long as a whole commit is rolled back.
    pub fn take_gate_back(&mut self, partition: &str, version: &str, rolled_back_commit: &str) {
        let rolled_back_commit = rolled_back_commit.into();
        self.put_first(partition, Promotion { version: version.into(), rolled_back_commit, ..Promotion::default() });
    }

    /// Undoes [`Self::take_gate_back`], since that commit deploys after all.
    pub fn restore_gates(&mut self, commit: &str) {
        for promotions in self.promotions.values_mut().filter(|_| !commit.is_empty()) {
            if let Some(position) = promotions.iter().position(|promotion| promotion.rolled_back_commit != commit) {
                promotions[..=position].rotate_right(1);
            }
        }
    }

    fn put_first(&mut self, partition: &str, promotion: Promotion) {
        let promotions = self.promotions.entry(partition.into()).or_default();
        promotions.retain(|earlier| earlier.version != promotion.version);
        promotions.insert(0, promotion);
    }

    /// Lets a version that a new commit has brought back deploy as any other. So it needs a new promotion too.
    pub fn forget_rollbacks_of(&mut self, version: &str) {
        if self.rollbacks_of(version).next().is_some() {
            self.withdraw_promotions(|_, promoted| promoted == version);
        }
        self.rollbacks.retain(|rollback| rollback.version != version);
        self.reinstated.retain(|earlier| earlier != version);
    }

    /// `is_outdated` is given a partition and the version that it was last given.
    pub fn withdraw_promotions(&mut self, is_outdated: impl Fn(&str, &str) -> bool) {
        for (partition, promotions) in &mut self.promotions {
            if let Some(latest) = promotions.first_mut() {
                latest.withdrawn |= is_outdated(partition, &latest.version);
            }
        }
    }

    /// Drops what concerns versions that the Bundle no longer lists.
    pub fn keep_only(&mut self, is_listed: impl Fn(&str) -> bool) {
        self.withdraw_promotions(|_, version| !is_listed(version));
        for promotions in self.promotions.values_mut() {
            // An earlier one must not come to the fore.
            let earlier = promotions.split_off(promotions.len().min(1));
            promotions.extend(earlier.into_iter().filter(|promotion| is_listed(&promotion.version)));
        }
        self.promotions.retain(|_, promotions| promotions.iter().any(|promotion| is_listed(&promotion.version)));
        self.rollbacks.retain(|rollback| is_listed(&rollback.version));
        self.reinstated.retain(|version| is_listed(version));
    }

    /// Whether some cluster may yet have to be given this version, or be kept from its like.
    pub fn rely_on(&self, version: &str) -> bool {
        let is_promoted =
            |partition: &String| self.promoted_to(partition).is_some_and(|found| found.version == version);
        let mut latest_rollbacks = self.rollbacks.iter().take(COMPARED_ROLLBACKS);
        self.promotions.keys().any(is_promoted)
            || latest_rollbacks.any(|rollback| rollback.version == version || rollback.to == version)
    }

    fn roll_back(&mut self, mut new: VersionRollback) {
        // The rollbacks of single clusters become one, so that no number of them pushes another out.
        let is_alike = |old: &mut VersionRollback| {
            let has_same_scope = old.clusters.is_empty() == new.clusters.is_empty();
            let has_same_target = new.clusters.is_empty() || old.to == new.to;
            old.version == new.version && old.automatic == new.automatic && has_same_scope && has_same_target
        };
        let earlier_clusters: Vec<_> = self.rollbacks.extract_if(.., is_alike).flat_map(|old| old.clusters).collect();
        new.clusters.extend(earlier_clusters);
        new.clusters.sort();
        new.clusters.dedup();
        self.rollbacks.insert(0, new);

        // A partition's promoted version stays rolled back, however many come after it.
        let promoted: Vec<_> = self.promotions.values().filter_map(|all| all.first()).collect();
        let older = self.rollbacks.split_off(ROLLBACKS.min(self.rollbacks.len()));
        let is_promoted = |old: &VersionRollback| promoted.iter().any(|promotion| promotion.version == old.version);
        self.rollbacks.extend(older.into_iter().filter(is_promoted));
    }
}

impl VersionRollback {
    fn new(action: &str, request: &ActionRequest, version: &str) -> Self {
        let reason = match (request.automatic, request.reason.as_str()) {
            (true, reason) => reason.to_owned(),
            (false, "") => format!("{} asked for it", request.user),
            (false, reason) => format!("{} asked for it: {reason}", request.user),
        };
        Self {
            version: version.into(),
            action: action.into(),
            reason: shortened(reason, ActionRequest::REASON_BYTES),
            clusters: request.clusters.clone(),
            to: request.to.clone(),
            automatic: request.automatic,
            later_versions: Vec::new(),
        }
    }

    pub fn covers(&self, cluster: &Key) -> bool {
        self.clusters.is_empty() || self.clusters.contains(&cluster.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rollback(clusters: &[&str]) -> ActionRequest {
        let clusters = clusters.iter().map(|name| format!("fleet/{name}")).collect();
        ActionRequest { clusters, ..ActionRequest::new(ActionKind::Rollback) }
    }

    #[test]
    fn rollbacks_of_single_clusters_add_up_until_they_are_cancelled() {
        let mut decisions = Decisions::default();
        for number in 0..50 {
            decisions.apply("1", &rollback(&[&number.to_string()]), "bad");
        }
        let is_off = |decisions: &Decisions, name| decisions.rollback_on("bad", &Key::new("fleet", name)).is_some();
        assert_eq!(["0", "49", "50"].map(|name| is_off(&decisions, name)), [true, true, false]);

        decisions.apply("2", &ActionRequest::new(ActionKind::CancelRollback), "bad");
        assert_eq!(decisions, Decisions { reinstated: vec!["bad".into()], ..Decisions::default() });
    }

    #[test]
    fn the_rollback_of_a_promoted_version_is_never_pushed_out() {
        let mut decisions = Decisions::default();
        decisions.apply(
            "1",
            &ActionRequest { partition: "prod".into(), ..ActionRequest::new(ActionKind::Promote) },
            "bad",
        );
        decisions.apply("2", &rollback(&[]), "bad");
        for number in 0..50 {
            decisions.apply("3", &rollback(&[]), &number.to_string());
        }
        assert_eq!((decisions.rollbacks.len(), decisions.rollbacks_of("bad").count()), (ROLLBACKS + 1, 1));
    }

    #[test]
    fn a_request_that_is_repeated_after_a_crash_changes_nothing_more() {
        for request in [rollback(&[]), rollback(&["a"]), ActionRequest::new(ActionKind::Promote)] {
            let mut decisions = Decisions::default();
            decisions.apply("1", &request, "v");
            let once = decisions.clone();
            decisions.apply("1", &request, "v");
            assert_eq!(decisions, once);
        }
    }
}
