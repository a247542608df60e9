//! Findings about a removal that needs no further approval, and waits for a cluster.

use std::collections::BTreeSet;

use fleet_crds::condition::READY;
use fleet_crds::{HeldRemoval, Key, labels};

use crate::leftovers::Leftover;
use crate::words::command;
use crate::{Finding, Kind, Snapshot, Source, Subject, Targeting, Verdict, compat, removal};

pub(crate) fn of_source(snapshot: &Snapshot, subject: &Subject, source: Source<'_>) -> Option<Finding> {
    let ready = source.status().conditions.get(READY).filter(|ready| !ready.is_true())?;
    if !snapshot.clusters.values().any(|cluster| cluster.spec.paused) {
        return None;
    }
    let is_paused = |key: &Key| snapshot.clusters.get(key).is_some_and(|cluster| cluster.spec.paused);
    let mut leftovers = snapshot.leftovers();
    leftovers.retain(|leftover| leftover.source.as_ref() == Some(subject) && is_paused(&leftover.cluster));
    let mut clusters: BTreeSet<_> = leftovers.iter().map(|leftover| leftover.cluster.clone()).collect();
    let awaits_approval = source.status().held_removals.iter().any(|held| held.kind == HeldRemoval::OBJECTS);
    if !awaits_approval {
        clusters.extend(with_approved_deletions(snapshot, subject, compat::is_removing(&ready.message)));
    }
    clusters.retain(is_paused);

    let finding = waits_for_resume(Vec::from_iter(clusters))?.about(subject);
    Some(with_bundles(finding, &leftovers))
}

/// The leftovers are all on that cluster.
pub(crate) fn of_cluster(snapshot: &Snapshot, cluster: &Key, leftovers: &[Leftover]) -> Option<Finding> {
    if leftovers.is_empty() {
        return None;
    }
    let finding = if snapshot.clusters.get(cluster)?.spec.paused {
        waits_for_resume(vec![cluster.clone()])?
    } else {
        let title = "A removal waits for the cluster's Schedule";
        Finding::new(Verdict::Waiting, title, "It goes ahead when the next window opens.").with_command(command(&[
            "fleetctl",
            "get",
            "schedules",
            "-n",
            &cluster.namespace,
        ]))
    };
    let finding = Finding { clusters: Vec::new(), ..finding }.about(&Subject::new(Kind::Cluster, cluster));
    Some(with_bundles(finding, leftovers))
}

fn waits_for_resume(clusters: Vec<Key>) -> Option<Finding> {
    let first = Subject::new(Kind::Cluster, clusters.first()?);
    let title = match clusters.len() {
        1 => format!("A removal waits for the paused cluster {}", first.key.name),
        _ => "A removal waits for paused clusters".to_owned(),
    };
    let finding = Finding::new(Verdict::Paused, title, "It goes ahead on each cluster when that is resumed.");
    Some(Finding { clusters, ..finding.with_command(first.command("resume")) })
}

fn with_bundles(finding: Finding, leftovers: &[Leftover]) -> Finding {
    let bundles: BTreeSet<_> = leftovers.iter().map(|leftover| leftover.bundle.clone()).collect();
    let since = leftovers.iter().filter_map(|leftover| leftover.since).min();
    Finding { bundles: Vec::from_iter(bundles), since, ..finding }
}

/// If the hub says that it is removing something, a deployment that was not read may be the one.
fn with_approved_deletions(snapshot: &Snapshot, subject: &Subject, hub_is_removing: bool) -> BTreeSet<Key> {
    let removals = snapshot.removals.values().filter(|open| removal::concerns(open, subject));
    let mut clusters: BTreeSet<_> = removals
        .filter(|open| !open.status.held_removals.is_empty())
        .filter_map(|open| labels::key(&**open, labels::CLUSTER_NAMESPACE, labels::CLUSTER))
        .collect();

    let bundles = snapshot.bundles_of(subject);
    let targeting = Targeting::new(snapshot);
    for (cluster, _) in snapshot.clusters.iter().filter(|(_, cluster)| cluster.spec.paused) {
        let has_deletion = bundles.iter().any(|(key, bundle)| match snapshot.deployment(key, cluster) {
            Some(deployment) => !deployment.status.held_removals.is_empty(),
            None => hub_is_removing && targeting.placement(key, bundle, cluster).is_ok(),
        });
        if has_deletion {
            clusters.insert(cluster.clone());
        }
    }
    clusters
}
