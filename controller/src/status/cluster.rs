//! The status of a Cluster and of a ClusterGroup.

use std::cmp::Reverse;

use fleet_crds::condition::{IMPORTED, PROCESSED, READY, RECONCILED, REMOVALS_HELD, reason};
use fleet_crds::{
    BundleState, Cluster, ClusterDisplay, ClusterGroup, ClusterGroupDisplay, ClusterGroupStatus, ClusterStatus,
    Condition, Key,
};
use jiff::Timestamp;
use kube::ResourceExt;

use super::summary::{self, Naming};
use super::{removals, size};
use crate::agent_standing;
use crate::ledger::{ClusterBook, Ledger};
use crate::sync_report::{SourceKey, SourceKind};

/// False when the agent's version or capabilities differ from the controller's.
const AGENT_CURRENT: &str = "AgentCurrent";
const LISTED_MEMBERS: usize = 10;

/// The fields of a Cluster's status that the roll-up writes. The agent and registration write the others.
pub const OWN_FIELDS: &[&str] = &[
    "conditions",
    "observedGeneration",
    "summary",
    "resourceCounts",
    "display",
    "scheduled",
    "activeSchedule",
    "desiredReadyGitRepos",
    "readyGitRepos",
    "desiredReadyHelmOps",
    "readyHelmOps",
];

/// What other parts of the controller know of a cluster.
pub struct Circumstances<'a> {
    pub offline: bool,
    /// Whether its window is open, if a Schedule covers it.
    pub window_open: Option<bool>,
    pub conditions: &'a [Condition],
}

pub fn status(cluster: &Cluster, known: &Circumstances, ledger: &Ledger, now: Timestamp) -> ClusterStatus {
    let (stored, empty) = (&cluster.status, ClusterBook::default());
    let book = ledger.clusters.get(&Key::of(cluster)).unwrap_or(&empty);
    let mut status = stored.clone();
    status.observed_generation = cluster.metadata.generation.unwrap_or_default();
    status.summary = summary::summary(ledger, &book.tally, Naming::Bundle, &stored.summary, now);
    status.resource_counts = book.tally.resources;
    (status.scheduled, status.active_schedule) = (known.window_open.is_some(), known.window_open == Some(true));
    (status.ready_git_repos, status.desired_ready_git_repos) = sources(book, SourceKind::GitRepo);
    (status.ready_helm_ops, status.desired_ready_helm_ops) = sources(book, SourceKind::HelmOp);

    let mut others = vec![Condition::new(PROCESSED, true), Condition::new(RECONCILED, true)];
    others.retain(|usual| known.conditions.iter().all(|noted| noted.r#type != usual.r#type));
    others.extend(stored.agent.last_seen.as_ref().map(|_| match agent_standing::skew(&stored.agent) {
        Some(skew) => Condition::new(AGENT_CURRENT, false).because(reason::AGENT_OUTDATED, skew),
        None => Condition::new(AGENT_CURRENT, true),
    }));
    for condition in others.into_iter().chain(known.conditions.iter().cloned()) {
        status.conditions.set(condition, now);
    }
    match removals::held_on(ledger, &Key::of(cluster)) {
        Some(held) => status.conditions.set(held, now),
        None => status.conditions.remove(REMOVALS_HELD),
    }

    let not_ready = Condition::new(READY, false);
    let (state, ready) = match (&stored.agent.last_seen, summary::reason(&book.tally)) {
        (None, _) => {
            let message = match status.conditions.get(IMPORTED).filter(|imported| imported.is_false()) {
                Some(imported) => format!("its agent has never checked in: {}", imported.message),
                None => "its agent has never checked in".into(),
            };
            (ClusterStatus::WAIT_CHECK_IN.into(), not_ready.because(reason::WAIT_CHECK_IN, message))
        }
        (Some(last_seen), _) if known.offline => {
            let message =
                format!("offline: {}", agent_standing::why_offline(last_seen.0, stored.agent.has_lost_api_server()));
            (ClusterStatus::OFFLINE.into(), not_ready.because(reason::OFFLINE, message))
        }
        // Its deployments count as offline until this very status says otherwise.
        (Some(_), Some(_)) if stored.is_offline() => {
            (String::new(), not_ready.because(reason::PROGRESSING, "its agent is back"))
        }
        (Some(_), Some(reason)) => {
            let message = summary::ready_message(&status.summary, summary::of_bundle);
            (summary::display_state(&status.summary), not_ready.because(&reason, message))
        }
        (Some(_), None) => (String::new(), Condition::new(READY, true)),
    };
    status.conditions.set(ready, now);
    status.display = ClusterDisplay { ready_bundles: summary::fraction(&status.summary), state };
    size::fit(&mut status, |status, step| {
        summary::trim(&mut status.summary, 1usize.saturating_sub(step));
        step == 0
    });
    status
}

pub fn is_same_apart_from_bundles(left: &ClusterStatus, right: &ClusterStatus) -> bool {
    fn own(status: &ClusterStatus) -> impl PartialEq {
        let conditions: Vec<_> = status.conditions.0.iter().filter(|condition| condition.r#type != READY).collect();
        (conditions, status.is_offline(), status.observed_generation, status.scheduled, status.active_schedule)
    }
    own(left) == own(right)
}

/// A group is summed from its members' statuses, which come in order of their names.
pub fn group_status<'a>(
    group: &ClusterGroup,
    members: impl Iterator<Item = &'a Cluster>,
    now: Timestamp,
) -> ClusterGroupStatus {
    let mut status = ClusterGroupStatus {
        conditions: group.status.conditions.clone(),
        observed_generation: group.metadata.generation.unwrap_or_default(),
        ..ClusterGroupStatus::default()
    };
    let mut entries = Vec::new();
    let mut first_unready = None;
    for member in members {
        status.cluster_count += 1;
        status.resource_counts.add(&member.status.resource_counts, 1);
        for state in BundleState::WORST_FIRST {
            // An agent may write its Cluster's status, so these numbers are not ours alone.
            status.summary.add(state, member.status.summary.count(state).clamp(0, i32::MAX.into()));
        }
        entries.extend(&member.status.summary.non_ready_resources);
        if !member.status.conditions.is_true(READY) {
            status.non_ready_cluster_count += 1;
            status
                .non_ready_clusters
                .extend((status.non_ready_clusters.len() < LISTED_MEMBERS).then(|| member.name_any()));
            first_unready.get_or_insert(member);
        }
    }
    entries.sort_by_key(|entry| Reverse(entry.bundle_state));
    status.summary.non_ready_resources = entries.into_iter().take(LISTED_MEMBERS).cloned().collect();
    summary::trim(&mut status.summary, 1);

    let processed = match group.spec.selector.as_ref().map(|selector| selector.validate()) {
        Some(Err(fault)) => Condition::failed(PROCESSED, format!("spec.selector: {fault}")),
        _ => Condition::new(PROCESSED, true),
    };
    let not_ready = Condition::new(READY, false);
    let ready = match (first_unready, status.summary.worst()) {
        _ if processed.is_false() => not_ready.because(reason::INVALID_SPEC, &processed.message),
        (None, _) => Condition::new(READY, true),
        (Some(member), BundleState::Ready) => {
            let cause = member.status.conditions.get(READY).cloned().unwrap_or_default();
            not_ready.because(&cause.reason, format!("Cluster {}: {}", Key::of(member), cause.message))
        }
        (Some(_), worst) => not_ready
            .because(&worst.to_string(), summary::ready_message(&status.summary, summary::on_cluster_of_bundle)),
    };
    status.conditions.set(ready, now);
    status.conditions.set(processed, now);

    let mut ready_clusters =
        format!("{}/{}", status.cluster_count - status.non_ready_cluster_count, status.cluster_count);
    if !status.non_ready_clusters.is_empty() {
        ready_clusters += &format!(" ({})", status.non_ready_clusters.join(","));
    }
    let (ready_bundles, state) = (summary::fraction(&status.summary), summary::display_state(&status.summary));
    status.display = ClusterGroupDisplay { ready_clusters, ready_bundles, state };
    status
}

/// How many sources of a kind are Ready on the cluster, and how many there are.
fn sources(book: &ClusterBook, kind: SourceKind) -> (i64, i64) {
    let count = |keys: &mut dyn Iterator<Item = &SourceKey>| keys.filter(|source| source.kind == kind).count() as i64;
    let all = count(&mut book.sources.all.keys());
    (all - count(&mut book.sources.unready.iter()), all)
}
