//! The index's entry for each Bundle, source and Cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_crds::{BundleDeployment, BundleVersion, HeldRemoval, Key, Problem};

use super::counts::{Breakdown, Sign, StateCounts, count_key};
use super::status_key::{StatusKey, Urgency, mark_status_outdated};
use super::version_counts::CountsByVersion;
use super::{Placement, RolledBack, WaitReason};
use crate::index::source_key::SourceKey;

/// What the latest reconcile of a Bundle found, apart from each cluster's desired state.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Targeting {
    /// The `DeploymentIndex::targeting_version` at which the reconcile began.
    pub version: u64,
    pub uid: String,
    pub generation: i64,
    pub source: Option<SourceKey>,
    /// Every write that is due has been made.
    pub settled: bool,
    /// Keeps the Bundle as a whole from being targeted.
    pub problem: Option<Problem>,
    pub warnings: Vec<String>,
    /// Empty if its files are in OCI storage, and `oci_reference` otherwise.
    pub content_digest: String,
    pub oci_reference: String,
    /// Newest first, without their health. Empty if the Bundle has a problem.
    pub versions: Arc<[BundleVersion]>,
    pub rollout: Rollout,
    /// The clusters that are no longer targeted, and whose removal the deletion brake must review.
    pub leaving: BTreeSet<Key>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollout {
    pub max_unavailable: usize,
    pub max_unavailable_partitions: usize,
    /// Each partition's name and limit.
    pub partitions: Vec<(String, usize)>,
    pub newly_created: usize,
    /// The clusters that the held ones wait for.
    pub blockers: Vec<Key>,
}

#[derive(Debug, Default, PartialEq)]
pub struct BundleEntry {
    pub counts: StateCounts,
    pub partitions: BTreeMap<usize, StateCounts>,
    pub versions: CountsByVersion,
    /// The clusters on which a change is withheld, by the reason.
    pub waiting_clusters: BTreeMap<WaitReason, BTreeSet<Key>>,
    pub placements: BTreeMap<Key, Arc<Placement>>,
    /// What agents warn of, with how many do.
    pub warnings: BTreeMap<String, i64>,
    /// What agents hold back from deletion, by cluster.
    pub held_objects: BTreeMap<Key, Vec<HeldRemoval>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct SourceEntry {
    pub counts: StateCounts,
    pub clusters: Breakdown<Key>,
    pub bundles: BTreeMap<Key, i64>,
    /// How many objects the agents list, over all deployments.
    pub listed_resources: i64,
    /// The deployments whose agents hold a deletion back.
    pub with_held_deletions: BTreeMap<Key, Arc<BundleDeployment>>,
    /// From how many deployments a newer version is withheld.
    pub withheld: i64,
    /// The rollbacks that keep a version from some cluster, with their Bundles.
    pub rollbacks: BTreeMap<(Key, RolledBack), i64>,
    /// How many deployments are on their way back.
    pub returning: i64,
}

#[derive(Debug, Default, PartialEq)]
pub struct ClusterEntry {
    pub counts: StateCounts,
    pub sources: Breakdown<SourceKey>,
}

/// An entry keeps totals over the placements that belong to it.
pub trait Entry: Default {
    type Key: Clone + Ord;

    /// The entry of this kind that the placement belongs to.
    fn key_of(placement: &Placement) -> Option<&Self::Key>;
    fn status_key(key: Self::Key) -> StatusKey;
    fn count(&mut self, placement: &Arc<Placement>, sign: Sign);
    fn counts(&self) -> &StateCounts;
}

impl Entry for BundleEntry {
    type Key = Key;

    fn key_of(placement: &Placement) -> Option<&Key> {
        Some(&placement.bundle)
    }

    fn status_key(key: Key) -> StatusKey {
        StatusKey::Bundle(key)
    }

    fn count(&mut self, placement: &Arc<Placement>, sign: Sign) {
        let state = placement.state_in_bundle();
        let cluster = &placement.cluster;
        self.counts.count(placement, state, sign);
        self.versions.count(placement, sign);
        for index in placement.desired.iter().flat_map(|desired| desired.partitions()) {
            self.partitions.entry(*index).or_default().count(placement, state, sign);
            if self.partitions.get(index).is_some_and(StateCounts::is_empty) {
                self.partitions.remove(index);
            }
        }
        for warning in placement.deployment.iter().flat_map(|deployment| &deployment.status.warnings) {
            count_key(&mut self.warnings, warning, sign);
        }
        match sign {
            Sign::Plus => self.placements.insert(cluster.clone(), placement.clone()),
            Sign::Minus => self.placements.remove(cluster),
        };
        if let Some(deployment) = placement.deployment.as_ref().filter(|each| !each.status.held_removals.is_empty()) {
            match sign {
                Sign::Plus => self.held_objects.insert(cluster.clone(), deployment.status.held_removals.clone()),
                Sign::Minus => self.held_objects.remove(cluster),
            };
        }
        if let Some(wait_reason) = placement.wait_reason() {
            let waiting = self.waiting_clusters.entry(wait_reason.clone()).or_default();
            if sign == Sign::Plus {
                waiting.insert(cluster.clone());
            } else if waiting.remove(cluster) && waiting.is_empty() {
                self.waiting_clusters.remove(wait_reason);
            }
        }
    }

    fn counts(&self) -> &StateCounts {
        &self.counts
    }
}

impl Entry for SourceEntry {
    type Key = SourceKey;

    fn key_of(placement: &Placement) -> Option<&SourceKey> {
        placement.source.as_ref()
    }

    fn status_key(key: SourceKey) -> StatusKey {
        StatusKey::Source(key)
    }

    fn count(&mut self, placement: &Arc<Placement>, sign: Sign) {
        self.counts.count(placement, placement.state(), sign);
        self.clusters.count(&placement.cluster, placement, sign);
        count_key(&mut self.bundles, &placement.bundle, sign);
        if let Some(withheld) = placement.withheld() {
            self.withheld += sign as i64;
            self.returning += sign as i64 * i64::from(placement.is_returning());
            if let Some(rollback) = &withheld.rollback {
                count_key(&mut self.rollbacks, &(placement.bundle.clone(), rollback.clone()), sign);
            }
        }
        if let Some(deployment) = &placement.deployment {
            self.listed_resources += sign as i64 * deployment.status.resources.len() as i64;
            if !deployment.status.held_removals.is_empty() {
                match sign {
                    Sign::Plus => self.with_held_deletions.insert(Key::of(&**deployment), deployment.clone()),
                    Sign::Minus => self.with_held_deletions.remove(&Key::of(&**deployment)),
                };
            }
        }
    }

    fn counts(&self) -> &StateCounts {
        &self.counts
    }
}

impl Entry for ClusterEntry {
    type Key = Key;

    fn key_of(placement: &Placement) -> Option<&Key> {
        Some(&placement.cluster)
    }

    fn status_key(key: Key) -> StatusKey {
        StatusKey::Cluster(key)
    }

    fn count(&mut self, placement: &Arc<Placement>, sign: Sign) {
        self.counts.count(placement, placement.state(), sign);
        if let Some(source) = &placement.source {
            self.sources.count(source, placement, sign);
        }
    }

    fn counts(&self) -> &StateCounts {
        &self.counts
    }
}

/// The part of an entry whose change must reach the status at once.
#[derive(PartialEq)]
struct Readiness {
    all_ready: bool,
    has_failures: bool,
}

impl Readiness {
    fn of(entry: Option<&impl Entry>) -> Self {
        match entry.map(Entry::counts) {
            Some(counts) => Self { all_ready: counts.all_ready(), has_failures: counts.failed > 0 },
            None => Self { all_ready: true, has_failures: false },
        }
    }
}

/// Swaps one placement for another in the entries of one kind. The two belong to different entries if the Bundle has
/// moved to another source.
pub fn recount<E: Entry>(
    entries: &mut BTreeMap<E::Key, E>,
    outdated_statuses: &mut BTreeMap<StatusKey, Urgency>,
    old: Option<&Arc<Placement>>,
    new: Option<&Arc<Placement>>,
) {
    let old_key = old.and_then(|placement| E::key_of(placement));
    let new_key = new.and_then(|placement| E::key_of(placement));
    let before = [old_key, new_key].map(|key| key.map(|key| (key, Readiness::of(entries.get(key)))));

    if let Some(placement) = old
        && let Some(key) = old_key
    {
        entries.entry(key.clone()).or_default().count(placement, Sign::Minus);
    }
    if let Some(placement) = new
        && let Some(key) = new_key
    {
        entries.entry(key.clone()).or_default().count(placement, Sign::Plus);
    }

    for (key, before) in before.into_iter().flatten() {
        let urgency = if before == Readiness::of(entries.get(key)) { Urgency::Paced } else { Urgency::Now };
        mark_status_outdated(outdated_statuses, E::status_key(key.clone()), urgency);
        if entries.get(key).is_some_and(|entry| entry.counts().is_empty()) {
            entries.remove(key);
        }
    }
}
