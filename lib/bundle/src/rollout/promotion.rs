//! Whether a version is fit to be promoted to a partition, by the history in its Bundle's status.

use fleet_crds::{Bundle, BundleStatus, BundleVersion, Decisions, Key, duration};
use k8s_openapi::jiff::Timestamp;

use super::Stages;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("it is rolled back, since {0}")]
    RolledBack(String),
    #[error("the hub no longer retains it")]
    NotRetained,
    #[error("it lacks a signature that is now required")]
    Unverified,
    #[error("it has not been healthy in the partition {0}")]
    NeverHealthy(String),
    #[error("it is unhealthy on {unhealthy} of {clusters} clusters of the partition {partition}")]
    Unhealthy { partition: String, unhealthy: i64, clusters: i64 },
    #[error("it left the partition {0} before its soakTime ended")]
    LeftEarly(String),
}

impl Obstacle {
    /// Whether `--force` gets past it.
    pub fn can_be_forced(&self) -> bool {
        !matches!(self, Self::RolledBack(_) | Self::NotRetained | Self::Unverified)
    }
}

/// `Ok` has the end of the last `soakTime` in the partitions before, if they have any. `status` is the Bundle's own, or
/// the one that it is about to get.
pub fn check(
    bundle: &Bundle,
    status: &BundleStatus,
    decisions: &Decisions,
    version: &BundleVersion,
    partition: &str,
) -> Result<Option<Timestamp>, Obstacle> {
    if let Some(rollback) = decisions.rollbacks_of(&version.id).next() {
        return Err(Obstacle::RolledBack(rollback.reason.clone()));
    }
    if version.unverified {
        return Err(Obstacle::Unverified);
    }
    if !version.retained {
        return Err(Obstacle::NotRetained);
    }
    let stages = Stages::of(&bundle.spec);
    let mut soak_ends = None;
    for position in 0..stages.position(partition).unwrap_or_default() {
        let name = stages.name(position);
        let has_clusters =
            status.history.iter().any(|any| any.in_partition(&name).is_some_and(|there| there.clusters > 0));
        let there = version.in_partition(&name).cloned().unwrap_or_default();
        let Some(healthy_at) = &there.healthy_at else {
            if has_clusters || is_waiting_for_its_first_version(status, position) {
                return Err(Obstacle::NeverHealthy(name));
            }
            continue;
        };
        if there.unhealthy > 0 && there.unhealthy * 2 >= there.clusters {
            return Err(Obstacle::Unhealthy { partition: name, unhealthy: there.unhealthy, clusters: there.clusters });
        }
        let Some(soak) = soak_time(bundle, position) else { continue };
        let end = healthy_at.0.checked_add(soak).unwrap_or(Timestamp::MAX);
        if there.clusters == 0 && replaced_at(status, version, &name).is_some_and(|replaced| replaced < end) {
            return Err(Obstacle::LeftEarly(name));
        }
        soak_ends = soak_ends.max(Some(end));
    }
    Ok(soak_ends)
}

fn is_waiting_for_its_first_version(status: &BundleStatus, position: usize) -> bool {
    status.partitions.get(position).is_some_and(|partition| partition.summary.pending > 0)
}

fn soak_time(bundle: &Bundle, position: usize) -> Option<std::time::Duration> {
    let strategy = bundle.spec.rollout_strategy.as_ref()?;
    let own = &strategy.partitions.get(position)?.soak_time;
    duration::parse(if own.is_empty() { &strategy.soak_time } else { own }).ok()?
}

/// When the next version that came to the partition was healthy there, or else was made.
fn replaced_at(status: &BundleStatus, version: &BundleVersion, partition: &str) -> Option<Timestamp> {
    let mut newer = status.history.iter().take_while(|newer| newer.id != version.id).collect::<Vec<_>>();
    newer.retain(|newer| newer.in_partition(partition).is_some());
    let next = newer.last()?;
    let time = next.in_partition(partition)?.healthy_at.as_ref().or(next.created_at.as_ref())?;
    Some(time.0)
}

/// The command that promotes a Bundle's newest version.
pub fn command(bundle: &Key, partition: &str) -> String {
    let partition = shlex::try_quote(partition).unwrap_or_default();
    format!("fleetctl promote bundle/{} --to {partition} -n {}", bundle.name, bundle.namespace)
}
