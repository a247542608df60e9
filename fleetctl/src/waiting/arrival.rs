//! Whether one version of a bundle is healthy in a partition or on a cluster. Pure.

use fleet_bundle::rollout::Behind;
use fleet_crds::condition::reason;
use fleet_crds::{BundleState, BundleVersion, Hold, Key};
use fleet_explain::releases::VersionedBundle;
use fleet_explain::words::counted;

use super::progress::Progress;

pub fn ready_everywhere(bundle: &VersionedBundle<'_>, version: &BundleVersion) -> Progress {
    let stages = bundle.stages();
    let partitions = (0..stages.count()).map(|position| stages.name(position));
    let mut parts: Vec<_> = partitions.map(|partition| ready_in_partition(bundle, version, &partition)).collect();
    // A cluster may be in no partition.
    let summary = &bundle.bundle.status.summary;
    if bundle.is_newest(version) && summary.ready < summary.desired_ready {
        parts.push(held_progress(bundle, format!("{}/{} are Ready", summary.ready, summary.desired_ready), |_| true));
    }
    Progress::worst(parts)
}

/// As [`in_partition`], and for the newest version also without drift or any change on its way.
pub fn ready_in_partition(bundle: &VersionedBundle<'_>, version: &BundleVersion, partition: &str) -> Progress {
    let progress = in_partition(bundle, version, partition);
    let summary = bundle.summary_of(partition).cloned().unwrap_or_default();
    if progress != Progress::Reached || !bundle.is_newest(version) || summary.ready == summary.desired_ready {
        return progress;
    }
    let words = format!("{}/{} of {partition} are Ready", summary.ready, summary.desired_ready);
    if summary.modified > 0 {
        Progress::Stuck(format!("{words}, and some have drifted"))
    } else {
        Progress::Moving(words)
    }
}

pub fn in_partition(bundle: &VersionedBundle<'_>, version: &BundleVersion, partition: &str) -> Progress {
    let Some(summary) = bundle.summary_of(partition) else {
        return Progress::Missed(format!("it has no partition {partition:?}"));
    };
    let size = bundle.size_of(partition);
    let having = version.in_partition(partition).map_or(0, |there| there.clusters);
    let gate = bundle.stages().position(partition).and_then(|position| bundle.stages().gate(position));
    // That holds too where the newest version would change nothing behind a gate, and so needs no promotion.
    let is_ready = bundle.is_newest(version) && summary.ready == summary.desired_ready;
    if summary.offline > 0 {
        return Progress::Stuck(format!("{} offline in {partition}", counted(summary.offline as usize, "cluster")));
    }
    if size == 0 || is_ready {
        return Progress::Reached;
    }
    if having >= size {
        return proof_in(bundle, version, partition);
    }
    if let Some(rollback) = bundle.decisions.rollbacks_of(&version.id).find(|rollback| rollback.clusters.is_empty()) {
        return Progress::Missed(format!("version {} is rolled back, since {}", version.id, rollback.reason));
    }
    let offered = bundle.versions(&bundle.decisions).offered(gate);
    if let Some(newer) = offered.filter(|offered| bundle.is_newer(offered, &version.id)) {
        return Progress::Missed(format!("version {newer} has replaced {} in {partition}", version.id));
    }
    let words = format!("{having}/{size} of {partition} have version {}", version.id);
    if let Some(gate) = gate.filter(|_| offered != Some(&version.id)) {
        return Progress::Moving(format!("{words}, which awaits promotion to {gate}"));
    }
    match health_in(bundle, version, partition) {
        stuck @ Progress::Stuck(_) => stuck,
        _ => held_progress(bundle, words, |hold| hold.reason != reason::AWAITING_PROMOTION),
    }
}

/// As [`health_in`], and the hub has recorded the partition as healthy with it, which a promotion needs.
fn proof_in(bundle: &VersionedBundle<'_>, version: &BundleVersion, partition: &str) -> Progress {
    let there = version.in_partition(partition).cloned().unwrap_or_default();
    let offline = bundle.summary_of(partition).map_or(0, |summary| summary.offline);
    let is_proven = there.healthy_at.is_some() || there.clusters <= offline;
    match health_in(bundle, version, partition) {
        Progress::Reached if !is_proven => yet_to_apply(version, partition),
        progress => progress,
    }
}

/// Of the online clusters of a partition that have the version. They may be only some of the partition's.
pub fn health_in(bundle: &VersionedBundle<'_>, version: &BundleVersion, partition: &str) -> Progress {
    let there = version.in_partition(partition).cloned().unwrap_or_default();
    let summary = bundle.summary_of(partition).cloned().unwrap_or_default();
    if there.unhealthy > 0 {
        let words =
            format!("version {} is not healthy on {}/{} of {partition}", version.id, there.unhealthy, there.clusters);
        // Only the Bundle's own summary lists deployments.
        let listed = bundle.bundle.status.summary.non_ready_resources.iter();
        let listed_here = listed.filter(|entry| bundle.may_be_in_partition(&entry.name, partition));
        let mut unhealthy_objects = listed_here.flat_map(|entry| &entry.non_ready_status);
        let has_failed = summary.err_applied > 0 || unhealthy_objects.any(|object| object.has_failed());
        return if has_failed { Progress::Stuck(words) } else { Progress::Moving(words) };
    }
    if there.applying > 0 { yet_to_apply(version, partition) } else { Progress::Reached }
}

fn yet_to_apply(version: &BundleVersion, partition: &str) -> Progress {
    Progress::Moving(format!("the agents of {partition} have yet to apply version {}", version.id))
}

pub fn on_cluster(bundle: &VersionedBundle<'_>, version: &BundleVersion, cluster: &Key) -> Progress {
    let Some(location) = bundle.on(cluster) else { return Progress::NoCluster };
    let name = cluster.to_string();
    let partition = location.position.map(|position| bundle.stages().name(position)).unwrap_or_default();
    let may_cover = |hold: &Hold| {
        let is_cut_short = hold.count > hold.clusters.len() as i64;
        hold.clusters.contains(&name)
            || (is_cut_short && (hold.partitions.is_empty() || hold.partitions.contains(&partition)))
    };
    if bundle.is_offline(cluster) {
        return Progress::Stuck("the cluster is offline".into());
    }
    let choice = bundle.choice(&bundle.decisions, &location);
    let is_gated = choice.as_ref().is_some_and(|it| matches!(it.behind, Some(Behind::AwaitingPromotion { .. })));
    // A version that would change nothing behind a gate needs no promotion, and the hub holds nothing back.
    let needs_no_promotion = is_gated
        && bundle.is_newest(version)
        && choice.as_ref().is_some_and(|choice| choice.version == location.version)
        && !bundle.bundle.status.holds.iter().any(may_cover);
    let has_version = location.version == Some(&version.id) || needs_no_promotion;
    if let Some(deployment) = location.deployment.filter(|_| has_version) {
        let state = deployment.state();
        let words = format!("{state} {}", deployment.message()).trim_end().to_owned();
        let has_failed = deployment.status.non_ready_status.iter().any(|object| object.has_failed());
        return match state {
            BundleState::Ready => Progress::Reached,
            // What is staged is a later version.
            BundleState::OutOfSync if !bundle.is_newest(version) => Progress::Reached,
            BundleState::ErrApplied | BundleState::Modified => Progress::Stuck(words),
            BundleState::NotReady if has_failed => Progress::Stuck(words),
            _ => Progress::Moving(words),
        };
    }
    if let Some(rollback) = bundle.decisions.rollback_on(&version.id, cluster) {
        return Progress::Missed(format!("version {} is rolled back, since {}", version.id, rollback.reason));
    }
    if let Some(newer) = location.version.filter(|running| bundle.is_newer(running, &version.id)) {
        return Progress::Missed(format!("version {newer} has replaced {}", version.id));
    }
    held_progress(bundle, format!("the cluster lacks version {}", version.id), may_cover)
}

/// Adds what the hub says it holds back.
pub fn held_progress(bundle: &VersionedBundle<'_>, words: String, is_relevant: impl Fn(&Hold) -> bool) -> Progress {
    let mut holds = bundle.bundle.status.holds.iter();
    let Some(hold) = holds.find(|hold| hold.reason != reason::ROLLED_BACK && is_relevant(hold)) else {
        return Progress::Moving(words);
    };
    let words = format!("{words}: {}", hold.message);
    let is_paused = [reason::PAUSED, reason::CLUSTER_PAUSED].contains(&hold.reason.as_str());
    if is_paused || reason::is_hub_error(&hold.reason) { Progress::Stuck(words) } else { Progress::Moving(words) }
}
