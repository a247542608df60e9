//! What the index knows of the work that an action has set going.

use fleet_crds::BundleState;
use fleet_crds::condition::reason;

use crate::history::actions::Unfinished;
use crate::index::deployments::{DeploymentIndex, DesiredState, Placement, RemovalState, StatusKey};
use crate::index::sync_report::SyncReport;

/// `report` is that of the subject, if it is a source that this process has read.
pub fn of(index: &DeploymentIndex, subject: &StatusKey, report: Option<&SyncReport>) -> Unfinished {
    // Until such a Bundle is deleted, its deployments look wanted.
    let dropped = report.and_then(|report| report.dropped.as_ref());
    let mut held_removals = dropped.is_some_and(|dropped| !dropped.bundles.is_empty());
    let counts = match subject {
        StatusKey::Source(key) => {
            let entry = index.sources.get(key);
            held_removals |= entry.is_some_and(|entry| !entry.with_held_deletions.is_empty());
            entry.map(|entry| &entry.counts)
        }
        StatusKey::Bundle(key) => index.bundles.get(key).map(|entry| &entry.counts),
        StatusKey::Cluster(key) => index.clusters.get(key).map(|entry| &entry.counts),
        StatusKey::Group(_) => None,
    };
    let unready = || counts.into_iter().flat_map(|counts| counts.unready()).map(|(_, placement)| placement);
    let leaving = || unready().filter(|placement| placement.desired.as_ref().is_some_and(DesiredState::is_removal));
    held_removals |= leaving().any(is_held);
    let mut removals = !leaving().all(is_held);
    for removal in index.awaited_removals(subject) {
        match removal.state {
            RemovalState::AwaitsApproval => held_removals = true,
            RemovalState::UnderWay | RemovalState::Failed => removals = true,
        }
    }
    let deploys = unready().any(is_deploying);
    Unfinished { deploys, removals, held_removals, is_unplanned: is_unplanned(index, subject, report) }
}

fn is_unplanned(index: &DeploymentIndex, subject: &StatusKey, report: Option<&SyncReport>) -> bool {
    match subject {
        StatusKey::Source(source) => {
            let Some(report) = report.filter(|report| !report.in_progress) else { return true };
            let mut deployed = index.sources.get(source).into_iter().flat_map(|entry| entry.bundles.keys());
            deployed.any(|bundle| {
                let is_listed = report.bundles.contains_key(&*bundle.name);
                if is_listed { index.is_stale(bundle) } else { index.awaits_removal_planning(bundle) }
            })
        }
        StatusKey::Bundle(bundle) => index.is_stale(bundle),
        StatusKey::Cluster(cluster) => index.awaits_reconciles_in(&cluster.namespace),
        StatusKey::Group(_) => false,
    }
}

fn is_held(placement: &Placement) -> bool {
    let reasons = [reason::AWAITING_APPROVAL, reason::REMOVAL_HELD];
    placement.wait_reason().is_some_and(|wait_reason| reasons.contains(&wait_reason.reason))
}

/// It has yet to get, apply or start what the hub wants there, and has not failed at that.
fn is_deploying(placement: &Placement) -> bool {
    if placement.awaits_delivery() {
        return placement.state() != BundleState::ErrApplied || placement.is_held_back();
    }
    let is_unapplied = placement.given().is_some_and(|given| !given.is_applied());
    !placement.has_failed() && (is_unapplied || placement.state() == BundleState::NotReady)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use fleet_crds::Key;

    use super::*;
    use crate::index::agent_state::AgentState;
    use crate::index::compact::CompactDeployment;
    use crate::index::deployments::{Targeting, WaitReason};
    use crate::index::source_key::{SourceKey, SourceKind};
    use crate::index::sync_report::DroppedBundles;

    #[test]
    fn a_removal_is_unfinished_at_each_step_from_its_approval_to_a_paused_cluster() {
        let [bundle, cluster] = ["shop-cart", "prod"].map(|name| Key::new("team", name));
        let source = SourceKey { kind: SourceKind::GitRepo, key: Key::new("team", "shop") };
        let subject = StatusKey::Source(source.clone());
        let targeting = |version| Targeting { version, source: Some(source.clone()), ..Targeting::default() };
        let mut index = DeploymentIndex::default();
        index.set_agent_state(&cluster, Some(Arc::new(AgentState::default())));
        index.set_deployment(&bundle, &cluster, Some(CompactDeployment::unshared(Arc::default()).into()));
        index.set_targeting(&bundle, targeting(0), BTreeMap::new());

        assert!(of(&index, &subject, None).is_unplanned, "after a restart");

        let dropped = DroppedBundles { bundles: [("shop-cart".into(), "uid".into())].into(), has_missing_path: true };
        let before_deletion = SyncReport { dropped: Some(dropped), ..SyncReport::default() };
        assert!(of(&index, &subject, Some(&before_deletion)).held_removals, "before the Bundle is deleted");

        let after_deletion = SyncReport::default();
        index.mark_stale(&bundle);
        assert!(of(&index, &subject, Some(&after_deletion)).is_unplanned, "before its deletion is reconciled");

        let paused = DesiredState::Absent { blocked_by: Some(WaitReason::new(reason::CLUSTER_PAUSED, "")) };
        index.set_targeting(&bundle, targeting(1), [(cluster, paused)].into());
        let unfinished = of(&index, &subject, Some(&after_deletion));
        assert_eq!((unfinished.removals, unfinished.is_unplanned), (true, false));
    }
}
