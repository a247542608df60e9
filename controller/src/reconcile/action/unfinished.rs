//! What the index knows of the work that an action has set going.

use fleet_crds::BundleState;
use fleet_crds::condition::reason;

use crate::history::actions::Unfinished;
use crate::index::deployments::{DeploymentIndex, DesiredState, Placement, RemovalState, StatusKey};

pub fn of(index: &DeploymentIndex, subject: &StatusKey) -> Unfinished {
    let mut held_removals = false;
    let counts = match subject {
        StatusKey::Source(key) => {
            let entry = index.sources.get(key);
            held_removals = entry.is_some_and(|entry| !entry.with_held_deletions.is_empty());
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
    Unfinished { deploys: unready().any(is_deploying), removals, held_removals }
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
