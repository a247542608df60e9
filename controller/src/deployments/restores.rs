//! What a hub that may be half restored must not conclude. Pure.
//!
//! A restore of single objects gives each a new UID. So a deployment or an order that names another UID than its
//! Cluster's came out of a backup, and what was to go with it, such as a ClusterGroup, may not be back yet.

use fleet_crds::BundleDeployment;
use fleet_crds::labels::annotation::CLUSTER_UID;
use kube::{Resource, ResourceExt};

use crate::roster::Member;

pub fn is_restored(object: &impl Resource, member: &Member) -> bool {
    object.annotations().get(CLUSTER_UID).is_some_and(|uid| *uid != member.uid)
}

/// A restored deployment that has not been targeted since may only be missing what targets it.
pub fn doubt_about_removal(deployment: &BundleDeployment, member: &Member) -> Option<String> {
    is_restored(deployment, member).then(|| {
        format!(
            "its BundleDeployment came out of a backup; once the restore is complete, remove its annotation {CLUSTER_UID}"
        )
    })
}

/// A restored deployment that is targeted again belongs to the present Cluster.
pub fn claim(wanted: &mut BundleDeployment, member: &Member) {
    wanted.annotations_mut().entry(CLUSTER_UID.into()).and_modify(|uid| uid.clone_from(&member.uid));
}
