//! Objects that a release has taken over from another bundle.
//!
//! A rollback takes back one bundle, while the bundle that such an object came from may stay at its new version. Then
//! neither has the object, although every commit does. So a rollback retains it, and the next change decides on it.

use std::collections::HashSet;

use fleet_crds::BundleDeployment;

use super::live_objects::LiveObjects;
use crate::deployment::DeploymentExt;
use crate::object::Identity;
use crate::release::manifest::{self, ManifestObject};
use crate::release::{Progress, Release, ownership};

/// What the `earlier` revisions took over, and what a new one with these objects is about to.
pub fn moved_in(earlier: &[Release], objects: &[ManifestObject], live: &LiveObjects, set_id: &str) -> Vec<Identity> {
    let mut moved = recorded(earlier);
    for (object, live) in objects.iter().zip(live) {
        let head = live.head();
        let owner = head.as_ref().map(ownership::set_id).unwrap_or_default();
        if !owner.is_empty() && owner != set_id {
            moved.insert(object.reference.identity());
        }
    }
    let mut moved = Vec::from_iter(moved);
    moved.sort();
    moved
}

/// The objects that must not be pruned for this deployment, even if its manifest lacks them.
pub fn to_retain(deployment: &BundleDeployment, earlier: &[Release]) -> HashSet<Identity> {
    if deployment.is_rolled_back() { recorded(earlier) } else { HashSet::new() }
}

/// After the pruning, forgets those that are no longer the release's. One that comes back later is a new object.
pub fn forget_departed(progress: &mut Progress, objects: &[ManifestObject]) {
    if progress.moved_in.is_empty() {
        return;
    }
    let mut own = manifest::identities(objects);
    own.extend(progress.outside_manifest().map(|object| object.reference().identity()));
    progress.moved_in.retain(|identity| own.contains(identity));
}

fn recorded(revisions: &[Release]) -> HashSet<Identity> {
    revisions.iter().flat_map(|revision| revision.progress.moved_in.iter().cloned()).collect()
}
