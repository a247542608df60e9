//! A Bundle's status.

use std::collections::BTreeSet;

use fleet_bundle::rollout::Stages;
use fleet_crds::condition::{READY, reason, shortened};
use fleet_crds::{
    Bundle, BundleDeployment, BundleDisplay, BundleStatus, BundleSummary, Condition, Hold, Key, PartitionStatus,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::summary::{self, Naming};
use super::{removals, size, versions};
use crate::index::deployments::{BundleEntry, DeploymentIndex, StateCounts, Targeting};

const LISTED_HOLDS: usize = 10;
const LISTED_CLUSTERS: usize = 20;
const LISTED_NAMES: usize = 50;
const LISTED_WARNINGS: usize = 20;

/// `None` while targeting has yet to see this version of the Bundle: the reconcile that does queues it again.
pub fn status(bundle: &Bundle, index: &DeploymentIndex, now: Timestamp) -> Option<BundleStatus> {
    let key = Key::of(bundle);
    let stored = &bundle.status;
    let empty = BundleEntry::default();
    let targeting = index.targeting(&key).filter(|targeting| Some(&targeting.uid) == bundle.metadata.uid.as_ref())?;
    let entry = index.bundles.get(&key).unwrap_or(&empty);
    let summary = summary::summary(index, &entry.counts, Naming::Cluster, &stored.summary, now);

    let ready = ready(index, &key, targeting, entry, &summary)?;
    let mut conditions = stored.conditions.clone();
    conditions.set(ready, now);

    let rollout = &targeting.rollout;
    let partition = |(position, (name, limit)): (usize, &(String, usize))| {
        let summary =
            entry.partitions.get(&position).map(|counts: &StateCounts| counts.summary.clone()).unwrap_or_default();
        let count = summary.desired_ready;
        let available = summary.ready + summary.modified;
        PartitionStatus {
            name: name.clone(),
            count,
            max_unavailable: *limit as i64,
            unavailable: count - available,
            summary,
        }
    };
    let partitions: Vec<_> = rollout.partitions.iter().enumerate().map(partition).collect();
    let counts = &entry.counts.summary;
    let mut status = BundleStatus {
        conditions,
        newly_created: if counts.pending > 0 { rollout.newly_created as i64 } else { 0 },
        display: BundleDisplay { ready_clusters: summary::fraction(counts), state: summary::display_state(counts) },
        resources_sha256_sum: targeting.content_digest.clone(),
        holds: holds(index, bundle, entry, now),
        warnings: warnings(index, &key).collect(),
        unavailable: entry.counts.unavailable,
        unavailable_partitions: partitions.iter().filter(|each| each.unavailable > each.max_unavailable).count() as i64,
        max_unavailable: rollout.max_unavailable as i64,
        max_unavailable_partitions: rollout.max_unavailable_partitions as i64,
        observed_generation: targeting.generation,
        resource_key: Vec::new(),
        oci_reference: targeting.oci_reference.clone(),
        partitions,
        summary,
        history: stored.history.clone(),
        pending_promotions: stored.pending_promotions.clone(),
        actions: stored.actions.clone(),
    };
    // The partitions are counted by their position, which means something only in the spec that was targeted.
    if Some(targeting.generation) == bundle.metadata.generation && targeting.problem.is_none() {
        status.history = versions::history(bundle, targeting, entry, !index.is_stale(&key), now);
        status.pending_promotions = versions::pending_promotions(bundle, &status, entry);
    }
    size::fit(&mut status, shrink);
    Some(status)
}

/// Gives up detail, and returns whether there was any.
fn shrink(status: &mut BundleStatus, step: usize) -> bool {
    if step < 2 {
        summary::trim(&mut status.summary, 1 - step);
    } else if let Some(oldest) = status.history.iter_mut().skip(2).rfind(|version| version.partitions.len() > 1) {
        oldest.partitions.truncate(1);
    } else if !status.partitions.is_empty() {
        status.partitions.truncate(status.partitions.len() / 2);
    } else if let Some(version) = status.history.iter_mut().rfind(|version| !version.partitions.is_empty()) {
        version.partitions.truncate(version.partitions.len() / 2);
    } else {
        return false;
    }
    true
}

/// `None` if it looks Ready, but something that targeting reads has changed since.
fn ready(
    index: &DeploymentIndex,
    key: &Key,
    targeting: &Targeting,
    entry: &BundleEntry,
    summary: &BundleSummary,
) -> Option<Condition> {
    let not_ready = Condition::new(READY, false);
    if let Some(problem) = &targeting.problem {
        return Some(not_ready.because(&problem.reason, &problem.message));
    }
    if let Some(reason) = summary::reason(&entry.counts) {
        return Some(not_ready.because(&reason, summary::ready_message(summary, summary::on_cluster)));
    }
    if index.is_stale(key) {
        return None;
    }
    if !targeting.settled {
        return Some(not_ready.because(reason::PROGRESSING, "updating its deployments"));
    }
    // A Bundle with a source leaves its open removals to that source's status.
    if targeting.source.is_none()
        && let Some((reason, message)) = removals::of_applied_bundle(index, key)
    {
        return Some(not_ready.because(reason, message));
    }
    let ready = Condition::new(READY, true);
    Some(if entry.counts.is_empty() { ready.because(reason::NO_TARGETS, "") } else { ready })
}

/// What targeting and the agents warn of.
pub fn warnings<'a>(index: &'a DeploymentIndex, bundle: &Key) -> impl Iterator<Item = String> + use<'a> {
    let own = index.targeting(bundle).into_iter().flat_map(|targeting| &targeting.warnings);
    let reported = index.bundles.get(bundle).into_iter().flat_map(|entry| entry.warnings.keys());
    own.chain(reported).take(LISTED_WARNINGS).map(|warning| shortened(warning.clone(), 512))
}

fn holds(index: &DeploymentIndex, bundle: &Bundle, entry: &BundleEntry, now: Timestamp) -> Vec<Hold> {
    let stored = &bundle.status.holds;
    let stages = Stages::of(&bundle.spec);
    let listed = entry.waiting_clusters.iter().take(LISTED_HOLDS).map(|(wait_reason, clusters)| {
        let blockers = if wait_reason.reason == reason::ROLLOUT_HELD {
            summary::blockers(index, &Key::of(bundle))
        } else {
            String::new()
        };
        let earlier = stored.iter().find(|old| old.reason == wait_reason.reason).and_then(|old| old.since.clone());
        // A reader tells by these whether a cluster that is not listed is held.
        let mut positions = BTreeSet::new();
        let mut versions = BTreeSet::new();
        if clusters.len() > LISTED_CLUSTERS {
            for placement in clusters.iter().filter_map(|cluster| entry.placements.get(cluster)) {
                let partition = placement.desired.as_ref().and_then(|desired| desired.partitions().first());
                positions.extend(partition.map(|partition| stages.position_in_layout(*partition)));
                versions.insert(placement.given().and_then(BundleDeployment::version).unwrap_or_default());
            }
        }
        Hold {
            reason: wait_reason.reason.into(),
            message: shortened(wait_reason.message.to_string(), 1024) + &blockers,
            count: clusters.len() as i64,
            clusters: clusters.iter().take(LISTED_CLUSTERS).map(Key::to_string).collect(),
            since: Some(earlier.unwrap_or(Time(now))),
            partitions: positions.into_iter().take(LISTED_NAMES).map(|position| stages.name(position)).collect(),
            versions: versions.into_iter().take(LISTED_NAMES).map(str::to_owned).collect(),
        }
    });
    listed.collect()
}
