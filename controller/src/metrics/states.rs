//! The gauges to alert on. A state is the verdict that `fleetctl status` shows, from the same code.
//!
//! An object has one sample in each family, and no label names a commit, so the series grow only with the fleet.

use std::collections::BTreeSet;

use fleet_crds::condition::{READY, REMOVALS_HELD, reason};
use fleet_crds::{Conditions, Key};
use fleet_explain::{Kind, Objects, Snapshot, Source, Subject, SubjectStatus};
use fleet_runtime::Cache;

use super::labels::{Labels, named};
use crate::api;
use crate::context::Context;
use crate::index::compact::Deployments;

pub struct Family {
    pub name: &'static str,
    pub help: &'static str,
    pub samples: Vec<(Labels, i64)>,
}

/// All that the gauges say of one source or cluster.
struct ObjectState {
    identity: Labels,
    status: SubjectStatus,
    /// The reason of its Ready condition. That names only one cause, so those that need a person have a flag each.
    reason: String,
    is_rolled_back: bool,
    awaits_approval: bool,
    awaits_promotion: bool,
}

/// What the dashboard would read, as far as this shard holds it.
pub fn snapshot(context: &Context, deployments: &Deployments) -> Snapshot {
    let mut snapshot = Snapshot {
        git_repos: objects(&context.git_repos),
        helm_ops: objects(&context.helm_ops),
        bundles: objects(&context.bundles),
        clusters: objects(&context.clusters),
        groups: objects(&context.cluster_groups),
        removals: objects(&context.removals),
        ..Snapshot::default()
    };
    for compact in deployments.list() {
        if context.is_of_this_shard(&*compact.common)
            && let Some((bundle, cluster)) = compact.bundle_and_cluster()
        {
            snapshot.deployments.entry(bundle).or_default().insert(cluster, compact.common.clone());
        }
    }
    // A Cluster's summary says what is wrong with another shard's bundle too, but is read only for a known Bundle.
    for (key, cluster) in &snapshot.clusters {
        for entry in &cluster.status.summary.non_ready_resources {
            let bundle = Key::new(&key.namespace, &entry.name);
            if !snapshot.deployments.contains_key(&bundle) {
                snapshot.bundles.entry(bundle).or_default();
            }
        }
    }
    snapshot
}

fn objects<K: api::Kind>(cache: &Cache<K>) -> Objects<K> {
    cache.list().into_iter().map(|object| (Key::of(&*object), object)).collect()
}

pub fn of_sources(snapshot: &Snapshot) -> Vec<Family> {
    let holds = holds_by_source(snapshot);
    let mut states = Vec::new();
    for status in [Kind::GitRepo, Kind::HelmOp].into_iter().flat_map(|kind| snapshot.statuses(kind)) {
        if let Some(source) = snapshot.source(&status.subject) {
            states.push(ObjectState::of_source(source, status, &holds));
        }
    }
    vec![
        status_family("source_status", "Always 1, with the state and reason of a GitRepo or HelmOp.", &states),
        flag_family("source_paused", "1 while it is paused.", &states, |state| state.status.paused),
        flag_family("source_rolled_back", "1 while an earlier version runs in place of git's.", &states, |state| {
            state.is_rolled_back
        }),
        flag_family("source_awaiting_approval", "1 while a removal awaits approval.", &states, |state| {
            state.awaits_approval
        }),
        flag_family("source_awaiting_promotion", "1 while a version awaits promotion.", &states, |state| {
            state.awaits_promotion
        }),
    ]
}

pub fn of_clusters(snapshot: &Snapshot) -> Vec<Family> {
    let mut states = Vec::new();
    for status in snapshot.statuses(Kind::Cluster) {
        if let Some(cluster) = snapshot.clusters.get(&status.subject.key) {
            states.push(ObjectState::of_cluster(&cluster.status.conditions, status));
        }
    }
    vec![
        status_family("cluster_status", "Always 1, with the state and reason of a Cluster.", &states),
        flag_family("cluster_paused", "1 while it is paused.", &states, |state| state.status.paused),
        flag_family("cluster_awaiting_approval", "1 while an uninstall there awaits approval.", &states, |state| {
            state.awaits_approval
        }),
    ]
}

/// Each source with each reason for which one of its Bundles holds a change back.
fn holds_by_source(snapshot: &Snapshot) -> BTreeSet<(Subject, &str)> {
    let mut holds = BTreeSet::new();
    for (key, bundle) in &snapshot.bundles {
        let Some(source) = snapshot.source_of(key) else { continue };
        holds.extend(bundle.status.holds.iter().map(|hold| (source.clone(), hold.reason.as_str())));
    }
    holds
}

impl ObjectState {
    fn of_source(source: Source<'_>, status: SubjectStatus, holds: &BTreeSet<(Subject, &str)>) -> Self {
        let subject = &status.subject;
        let ready_reason = ready_reason(&source.status().conditions);
        let has_cause = |cause: &str| ready_reason == cause || holds.contains(&(subject.clone(), cause));
        let mut identity = named(&subject.key);
        identity.push(("kind", subject.kind.to_string()));
        Self {
            identity,
            is_rolled_back: source.rollback().is_some() || has_cause(reason::ROLLED_BACK),
            awaits_approval: !source.status().held_removals.is_empty() || has_cause(reason::AWAITING_APPROVAL),
            awaits_promotion: has_cause(reason::AWAITING_PROMOTION),
            reason: ready_reason,
            status,
        }
    }

    fn of_cluster(conditions: &Conditions, status: SubjectStatus) -> Self {
        Self {
            identity: named(&status.subject.key),
            is_rolled_back: false,
            awaits_approval: conditions.is_true(REMOVALS_HELD),
            awaits_promotion: false,
            reason: ready_reason(conditions),
            status,
        }
    }
}

fn ready_reason(conditions: &Conditions) -> String {
    conditions.get(READY).map(|ready| ready.reason.clone()).unwrap_or_default()
}

fn status_family(name: &'static str, help: &'static str, states: &[ObjectState]) -> Family {
    let sample = |state: &ObjectState| {
        let mut labels = state.identity.clone();
        labels.push(("state", state.status.verdict.to_string()));
        labels.push(("reason", state.reason.clone()));
        (labels, 1)
    };
    Family { name, help, samples: states.iter().map(sample).collect() }
}

fn flag_family(
    name: &'static str,
    help: &'static str,
    states: &[ObjectState],
    is_set: fn(&ObjectState) -> bool,
) -> Family {
    let samples = states.iter().map(|state| (state.identity.clone(), i64::from(is_set(state))));
    Family { name, help, samples: samples.collect() }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use fleet_crds::labels::REPO_NAME;
    use rstest::rstest;
    use serde_json::{Value, from_value, json};

    use super::*;

    /// A GitRepo with one Bundle, which holds a change back from one cluster if `hold` names a reason.
    fn hub(mut status: Value, ready_reason: &str, hold: &str) -> Snapshot {
        let key = Key::new("team", "shop");
        let metadata = json!({"namespace": "team", "name": "shop", "labels": {REPO_NAME: "shop"}});
        status["observedGeneration"] = json!(1);
        status["conditions"] = json!([{"type": "Ready", "status": "False", "reason": ready_reason}]);
        let git_repo = json!({"metadata": metadata, "status": status});
        let holds = if hold.is_empty() { json!([]) } else { json!([{"reason": hold, "clusters": ["team/prod"]}]) };
        let bundle = json!({"metadata": metadata, "status": {"observedGeneration": 1, "holds": holds}});
        Snapshot {
            git_repos: [(key.clone(), Arc::new(from_value(git_repo).unwrap()))].into(),
            bundles: [(key, Arc::new(from_value(bundle).unwrap()))].into(),
            ..Snapshot::default()
        }
    }

    #[test]
    #[ignore = "it measures time, so it needs a quiet machine"]
    fn a_scrape_of_twenty_thousand_held_deployments_takes_under_a_second() {
        let mut snapshot = hub(json!({}), "AwaitingPromotion", "AwaitingPromotion");
        let mut bundle = Arc::unwrap_or_clone(snapshot.bundles.pop_first().unwrap().1);
        bundle.spec = from_value(json!({"targets": [{"clusterSelector": {}}]})).unwrap();
        bundle.status.summary = from_value(json!({"desiredReady": 400, "outOfSync": 400})).unwrap();
        for index in 0..50 {
            snapshot.bundles.insert(Key::new("team", &format!("b{index}")), Arc::new(bundle.clone()));
        }
        let status =
            json!({"agent": {"lastSeen": "2026-01-01T00:00:00Z"}, "summary": {"desiredReady": 50, "outOfSync": 50}});
        for index in 0..400 {
            let name = format!("c{index}");
            let cluster = json!({"metadata": {"namespace": "team", "name": name}, "status": status});
            snapshot.clusters.insert(Key::new("team", &name), Arc::new(from_value(cluster).unwrap()));
        }
        let started = std::time::Instant::now();
        assert_eq!(of_sources(&snapshot)[0].samples.len() + of_clusters(&snapshot)[0].samples.len(), 401);
        println!("{:.1?}", started.elapsed());
        assert!(started.elapsed().as_secs() < 1);
    }

    #[rstest]
    #[case::promotion(json!({}), "AwaitingPromotion", "AwaitingPromotion", "awaiting_promotion")]
    #[case::promotion_behind_another_cause(json!({}), "ErrApplied", "AwaitingPromotion", "awaiting_promotion")]
    #[case::a_commit_is_rolled_back(json!({"rollback": {"from": "b", "to": "a"}}), "RolledBack", "", "rolled_back")]
    #[case::a_bundle_is_rolled_back(json!({}), "FetchFailed", "RolledBack", "rolled_back")]
    #[case::approval_behind_another_cause(json!({"heldRemovals": [{"id": "1"}]}), "FetchFailed", "", "awaiting_approval")]
    fn what_needs_a_person_sets_its_own_gauge(
        #[case] status: Value,
        #[case] ready_reason: &str,
        #[case] hold: &str,
        #[case] flag: &str,
    ) {
        let families = of_sources(&hub(status, ready_reason, hold));
        let set: Vec<_> = families.iter().filter(|family| family.samples[0].1 == 1).map(|family| family.name).collect();
        assert_eq!(set, ["source_status", &format!("source_{flag}")]);
        assert!(families[0].samples[0].0.contains(&("reason", ready_reason.to_owned())));
    }
}
