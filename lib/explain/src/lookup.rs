//! Finds the placements of a bundle in a snapshot.

use std::collections::BTreeSet;

use fleet_bundle::rollout::Stages;
use fleet_bundle::targeting;
use fleet_crds::condition::reason;
use fleet_crds::{
    Bundle, BundleDeployment, BundleState, BundleSummary, Cluster, HeldRemoval, Hold, Key, NonReadyResource,
};

use crate::bundle_fault::BundleFault;
use crate::held::{self, Deletion, Uninstall};
use crate::symptom::symptoms_of;
use crate::words::parse_key;
use crate::{Placement, Snapshot, Verdict};

/// Finds once what concerns a whole bundle, and then builds its placement on any cluster.
#[derive(Clone, Copy)]
pub(crate) struct PlacementLookup<'a> {
    snapshot: &'a Snapshot,
    pub bundle_key: &'a Key,
    pub bundle: &'a Bundle,
    pub fault: Option<BundleFault<'a>>,
    uninstall: Option<Uninstall<'a>>,
    deletion: Option<Deletion<'a>>,
}

impl<'a> PlacementLookup<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot, bundle_key: &'a Key, bundle: &'a Bundle) -> Self {
        let source = snapshot.source_of(bundle_key).and_then(|source| snapshot.source(&source));
        let fault = BundleFault::of(bundle, source);
        let uninstall = source.and_then(|source| Uninstall::of(source, bundle_key, bundle));
        let deletion = source.and_then(|source| Deletion::of(source, bundle_key));
        Self { snapshot, bundle_key, bundle, fault, uninstall, deletion }
    }

    /// Whether something keeps it from being Ready that neither its deployments nor its clusters' summaries show.
    pub(crate) fn has_hidden_cause(&self) -> bool {
        let awaits_approval = self.uninstall.is_some() || self.deletion.is_some();
        self.fault.is_some() || awaits_approval || !self.bundle.status.holds.is_empty()
    }

    /// Whether the statuses leave the verdict of some deployment open, so that only reading it can tell.
    pub(crate) fn needs_deployments(&self) -> bool {
        if self.deletion.is_some_and(|deletion| !deletion.names_all_clusters()) {
            return true;
        }
        let summary = &self.bundle.status.summary;
        if names_all_unready(summary) {
            return false;
        }
        let known = self.unready();
        let known_in = |state| known.iter().filter(|placement| placement.state == state).count() as i64;
        let unknown_in = |state| summary.count(state).saturating_sub(known_in(state)).max(0);
        let known_count = known.len() as i64 - known_in(BundleState::Ready);
        // Each of these states has only one verdict.
        let plain = [BundleState::ErrApplied, BundleState::Offline, BundleState::Modified].map(unknown_in);
        let told = plain.into_iter().fold(known_count, i64::saturating_add);
        unknown_in(BundleState::NotReady) > 0 || told < summary.desired_ready.saturating_sub(summary.ready)
    }

    /// Every placement that an object on the hub mentions.
    pub(crate) fn recorded(&self) -> Vec<Placement<'a>> {
        self.recorded_where(|_| true)
    }

    /// The placements that are known not to be Ready.
    pub(crate) fn unready(&self) -> Vec<Placement<'a>> {
        let summary = &self.bundle.status.summary;
        let hub_says_ready = summary.ready == summary.desired_ready
            && summary.non_ready_resources.is_empty()
            && !self.has_hidden_cause()
            && self.snapshot.overdue_clusters.is_empty();
        // If the hub counts all deployments as Ready, only a newer report can say otherwise. Skipping the rest saves
        // most of the work in a large fleet.
        let mut placements =
            self.recorded_where(|deployment| !hub_says_ready || deployment.state() != BundleState::Ready);
        placements.retain(|placement| placement.verdict != Verdict::Ready);
        placements
    }

    /// The placement on one cluster. If nothing mentions it, its verdict is Ready.
    pub(crate) fn on(&self, cluster: &Key) -> Placement<'a> {
        self.build(cluster, self.snapshot.deployment(self.bundle_key, cluster))
    }

    fn recorded_where(&self, is_wanted: impl Fn(&BundleDeployment) -> bool) -> Vec<Placement<'a>> {
        let mut without_deployment = self.named_clusters();
        let mut placements = Vec::new();
        if let Some(deployments) = self.snapshot.deployments.get(self.bundle_key) {
            without_deployment.retain(|cluster| !deployments.contains_key(cluster));
            for (cluster, deployment) in deployments {
                if is_wanted(deployment) {
                    placements.push(self.build(cluster, Some(deployment)));
                }
            }
        } else {
            without_deployment.extend(self.clusters_left_out_of_status());
        }
        placements.extend(without_deployment.iter().map(|cluster| self.build(cluster, None)));
        placements
    }

    /// The clusters that the statuses of the Bundle and its source name.
    fn named_clusters(&self) -> BTreeSet<Key> {
        let status = &self.bundle.status;
        let in_summary = status.summary.non_ready_resources.iter().map(|entry| &entry.name);
        let held = status.holds.iter().flat_map(|hold| &hold.clusters);
        let leaving = self.uninstall.iter().flat_map(|uninstall| &uninstall.group.clusters);
        let mut named: BTreeSet<_> = in_summary.chain(held).chain(leaving).filter_map(|name| parse_key(name)).collect();
        let losing_objects = self.deletion.into_iter().flat_map(Deletion::clusters).filter_map(|name| parse_key(name));
        named.extend(losing_objects.filter(|cluster| self.may_have_unread_deployment(cluster)));
        named
    }

    /// A Bundle's status names only some clusters. Others name the bundle in their own summary, or are known to be held.
    fn clusters_left_out_of_status(&self) -> Vec<Key> {
        if names_all_unready(&self.bundle.status.summary) {
            return Vec::new();
        }
        let is_unready = |key: &Key, cluster: &Cluster| {
            self.entry_in_cluster_summary(key, cluster).is_some() || self.hold_on(key, Some(cluster), None).is_some()
        };
        let clusters = self.snapshot.clusters.iter();
        clusters.filter(|(key, cluster)| is_unready(key, cluster)).map(|(key, _)| key.clone()).collect()
    }

    fn build(&self, cluster_key: &Key, deployment: Option<&'a BundleDeployment>) -> Placement<'a> {
        let cluster = self.snapshot.clusters.get(cluster_key).map(|cluster| &**cluster);
        let entries = &self.bundle.status.summary.non_ready_resources;
        let mut summary_entry = entries.iter().find(|entry| is_named(cluster_key, &entry.name));
        if summary_entry.is_none() && deployment.is_none() {
            summary_entry = cluster.and_then(|cluster| self.entry_in_cluster_summary(cluster_key, cluster));
        }
        let mut placement = Placement {
            bundle_key: self.bundle_key,
            cluster_key: cluster_key.clone(),
            bundle: self.bundle,
            cluster,
            deployment,
            state: BundleState::Ready,
            verdict: Verdict::Ready,
            summary_entry,
            hold: self.hold_on(cluster_key, cluster, deployment),
            bundle_fault: self.fault,
            held_removal: self.held_removal_on(cluster_key, deployment),
            held_deletion: self.held_deletion_on(cluster_key, deployment),
        };
        // Without this check, an offline cluster would count against bundles that do not target it.
        if placement.is_recorded() {
            placement.state = placement.derive_state();
            let symptoms = symptoms_of(&placement);
            placement.verdict = symptoms.iter().map(|symptom| symptom.verdict()).max().unwrap_or_default();
        }
        placement
    }

    fn held_removal_on(&self, cluster: &Key, deployment: Option<&BundleDeployment>) -> Option<&'a HeldRemoval> {
        let Uninstall { held, group, is_everywhere } = self.uninstall?;
        let is_leaving =
            (is_everywhere && deployment.is_some()) || group.clusters.iter().any(|name| is_named(cluster, name));
        is_leaving.then_some(held)
    }

    fn held_deletion_on(&self, cluster: &Key, deployment: Option<&BundleDeployment>) -> Option<&'a HeldRemoval> {
        let deletion = self.deletion?;
        let is_held = match deployment {
            Some(found) => held::unapproved(&found.metadata, &found.status.held_removals).next().is_some(),
            None => deletion.clusters().any(|name| is_named(cluster, name)) && self.may_have_unread_deployment(cluster),
        };
        is_held.then_some(deletion.held)
    }

    /// A held deletion also names the clusters from which the bundle is being uninstalled, and they have no deployment.
    fn may_have_unread_deployment(&self, cluster: &Key) -> bool {
        if self.snapshot.deployments.contains_key(self.bundle_key) || self.bundle.status.summary.desired_ready == 0 {
            return false;
        }
        let is_targeted =
            |cluster| targeting::select(&self.bundle.spec, &self.snapshot.attributes_of(cluster)).is_some();
        self.snapshot.clusters.get(cluster).map(|cluster| &**cluster).is_none_or(is_targeted)
    }

    /// A hold names only its first twenty clusters. It gives the others by their partitions and versions.
    fn hold_on(&self, key: &Key, cluster: Option<&Cluster>, deployment: Option<&BundleDeployment>) -> Option<&'a Hold> {
        let holds = &self.bundle.status.holds;
        if let Some(hold) = holds.iter().find(|hold| hold.clusters.iter().any(|name| is_named(key, name))) {
            return Some(hold);
        }
        let cluster = cluster?;
        let is_version_known = deployment.is_some() || self.snapshot.deployments.contains_key(self.bundle_key);
        let version = deployment.and_then(BundleDeployment::version).unwrap_or_default();
        let may_have_version = |hold: &Hold| hold.versions.iter().any(|held| !is_version_known || held == version);
        let mut candidates =
            holds.iter().filter(|hold| may_have_version(hold) && may_apply_to(hold, cluster)).peekable();
        candidates.peek()?;

        let attributes = self.snapshot.attributes_of(cluster);
        let is_targeted = targeting::select(&self.bundle.spec, &attributes).is_some();
        if deployment.is_none() && !(is_targeted && key.namespace == self.bundle_key.namespace) {
            return None;
        }
        let stages = Stages::of(&self.bundle.spec);
        match stages.position_of(&attributes) {
            Some(position) if is_targeted => {
                let partition = stages.name(position);
                candidates.find(|hold| {
                    hold.partitions.contains(&partition) && (is_version_known || self.holds_all_of(hold, &partition))
                })
            }
            _ if !is_version_known => None,
            // A cluster that the bundle is leaving is in no partition either.
            _ => candidates.find(|hold| hold.partitions.is_empty() || hold.reason == reason::CLUSTER_PAUSED),
        }
    }

    /// Whether the hold covers every version that runs in the partition, and so a cluster whose version was not read.
    fn holds_all_of(&self, hold: &Hold, partition: &str) -> bool {
        let history = self.bundle.status.history.iter();
        let mut running = history.filter(|version| version.in_partition(partition).is_some_and(|it| it.clusters > 0));
        running.all(|version| hold.versions.contains(&version.id))
    }

    fn entry_in_cluster_summary(&self, cluster_key: &Key, cluster: &'a Cluster) -> Option<&'a NonReadyResource> {
        // A Cluster's summary names bundles without their namespace.
        if cluster_key.namespace != self.bundle_key.namespace {
            return None;
        }
        cluster.status.summary.non_ready_resources.iter().find(|entry| *entry.name == *self.bundle_key.name)
    }
}

/// Clusters of one partition and version can still differ in their pauses and Schedules.
fn may_apply_to(hold: &Hold, cluster: &Cluster) -> bool {
    match hold.reason.as_str() {
        reason::CLUSTER_PAUSED => cluster.spec.paused,
        reason::OFF_SCHEDULE => cluster.status.scheduled && !cluster.status.active_schedule,
        _ => true,
    }
}

/// Whether the text is the key as `namespace/name`.
fn is_named(key: &Key, text: &str) -> bool {
    text.split_once('/') == Some((&key.namespace, &key.name))
}

pub(crate) fn names_all_unready(summary: &BundleSummary) -> bool {
    let unready = summary.desired_ready.saturating_sub(summary.ready);
    !is_fewer(summary.non_ready_resources.len(), unready)
}

/// Compares the length of a list with a count from a status.
pub(crate) fn is_fewer(length: usize, count: i64) -> bool {
    i64::try_from(length).is_ok_and(|length| length < count)
}
