//! What a hub that may be half restored must not conclude. Pure.
//!
//! A restore of single objects gives each a new UID. So a deployment or an order that names another UID than its
//! Cluster's came out of a backup, and what was to go with it, such as a ClusterGroup, may not be back yet.

use fleet_bundle::targeting;
use fleet_crds::labels::annotation::{CLUSTER_UID, DOUBT};
use fleet_crds::{BundleDeployment, BundleSpec};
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

/// Notes on a deployment that is targeted what a restore needs. Of an ordinary one, it changes none that is settled.
///
/// The hub cannot tell a new deployment from one that it has lost, nor a ClusterGroup that is still to be restored
/// from one that never existed. The agent knows whether it has a release to lose, so it is told of the missing group.
pub fn annotate(
    wanted: &mut BundleDeployment,
    existing: Option<&BundleDeployment>,
    spec: &BundleSpec,
    member: &Member,
) {
    let missing_group =
        || spec.targets.iter().find_map(|target| targeting::fault_of_groups(&target.matcher, &member.groups));
    let doubt = match existing.filter(|existing| !is_restored(*existing, member)) {
        None => missing_group(),
        Some(existing) if !existing.annotations().contains_key(DOUBT) => None,
        Some(existing) if existing.is_applied() && existing.spec.deployment_id != wanted.spec.deployment_id => None,
        Some(existing) if existing.is_applied() => existing.annotations().get(DOUBT).cloned(),
        Some(_) => missing_group(),
    };
    let annotations = wanted.annotations_mut();
    match doubt {
        Some(doubt) => annotations.insert(DOUBT.into(), doubt),
        None => annotations.remove(DOUBT),
    };
    annotations.entry(CLUSTER_UID.into()).and_modify(|uid| uid.clone_from(&member.uid));
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    const MISSING: &str = "the ClusterGroup \"shops\" does not exist";

    fn stored(annotations: Value, applied: &str) -> Option<BundleDeployment> {
        let (spec, status) = (json!({"deploymentID": "a"}), json!({"appliedDeploymentID": applied}));
        serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": spec, "status": status})).ok()
    }

    #[rstest]
    #[case::new(None, "a", false, json!({DOUBT: MISSING}))]
    #[case::new_with_its_group(None, "a", true, json!({}))]
    #[case::fleets(stored(json!({}), ""), "b", false, json!({}))]
    #[case::restored(stored(json!({CLUSTER_UID: "old"}), "a"), "b", false, json!({CLUSTER_UID: "now", DOUBT: MISSING}))]
    #[case::still_in_doubt(stored(json!({DOUBT: MISSING}), ""), "b", false, json!({DOUBT: MISSING}))]
    #[case::the_group_is_back(stored(json!({DOUBT: MISSING}), ""), "a", true, json!({}))]
    #[case::settled(stored(json!({DOUBT: MISSING}), "a"), "a", true, json!({DOUBT: MISSING}))]
    #[case::the_group_never_existed(stored(json!({DOUBT: MISSING}), "a"), "b", false, json!({}))]
    fn what_is_noted(
        #[case] existing: Option<BundleDeployment>,
        #[case] deployment_id: &str,
        #[case] has_group: bool,
        #[case] expected: Value,
    ) {
        let group = targeting::KnownGroup { name: "shops".into(), labels: Default::default(), is_broken: false };
        let member =
            Member { uid: "now".into(), groups: Vec::from_iter(has_group.then_some(group)), ..Member::default() };
        let spec = serde_json::from_value(json!({"targets": [{"clusterGroup": "shops"}]})).unwrap();
        let mut wanted = existing.clone().unwrap_or_default();
        wanted.spec.deployment_id = deployment_id.into();
        annotate(&mut wanted, existing.as_ref(), &spec, &member);
        assert_eq!(json!(wanted.annotations()), expected);
    }
}
