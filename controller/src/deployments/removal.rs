//! Whether a deployment that is no longer wanted may be removed now. Pure.

use std::sync::Arc;

use fleet_bundle::targeting;
use fleet_crds::condition::reason;
use fleet_crds::{BundleDeployment, BundleRemoval, BundleRemovalSpec, BundleSpec, ClusterGroup, Key};
use kube::ResourceExt;
use kube::api::ObjectMeta;

use crate::ledger::{Hold, Ledger};
use crate::roster::Member;

/// On a deployment whose Bundle went while its cluster was frozen: the reason for the order still to be issued.
pub const REMOVAL_DUE: &str = "fleet.cattle.io/removal-due";

/// What the hub leaves for the agent before it deletes a deployment.
pub fn order(deployment: &BundleDeployment, reason: &str) -> BundleRemoval {
    let ObjectMeta { name, namespace, labels, uid, .. } = deployment.metadata.clone();
    let (options, depends_on) = (deployment.spec.options.clone(), deployment.spec.depends_on.clone());
    BundleRemoval {
        metadata: ObjectMeta { name, namespace, labels, ..ObjectMeta::default() },
        spec: BundleRemovalSpec { reason: reason.into(), deployment_uid: uid.unwrap_or_default(), options, depends_on },
        ..BundleRemoval::default()
    }
}

pub fn reason_for(spec: &BundleSpec, member: &Member) -> String {
    match targeting::exclusion(spec, &member.facts) {
        Some(exclusion) if !member.uninstalling => format!("the cluster is no longer targeted: {exclusion}"),
        _ => "the cluster is being uninstalled".into(),
    }
}

pub fn held(pause: Hold) -> Hold {
    Hold::new(pause.reason, format!("its removal is held: {}", pause.message))
}

/// A group that is missing or broken matches nobody, which is no wish to remove anything.
pub fn doubt_about_groups(spec: &BundleSpec, groups: &[Arc<ClusterGroup>]) -> Option<String> {
    let is_broken =
        |group: &ClusterGroup| group.spec.selector.as_ref().is_some_and(|selector| selector.validate().is_err());
    let broken = |group: &Arc<ClusterGroup>| {
        is_broken(group).then(|| format!("the ClusterGroup {:?} has an invalid selector", group.name_any()))
    };
    let mut matchers = spec.targets.iter().skip(targeting::customization_count(spec)).map(|target| &target.matcher);
    matchers.find_map(|matcher| match matcher.cluster_group.as_str() {
        "" => groups.iter().filter(|_| matcher.cluster_group_selector.is_some()).find_map(broken),
        name => match groups.iter().find(|group| group.name_any() == name) {
            Some(group) => broken(group),
            None => Some(format!("the ClusterGroup {name:?} does not exist")),
        },
    })
}

/// The hub creates before it removes: objects may be moving to a sibling, which must reach the cluster first.
pub fn awaited_sibling<'a>(ledger: &Ledger, siblings: &'a [Key], cluster: &Key) -> Option<&'a Key> {
    siblings.iter().find(|sibling| {
        let on_its_way = ledger.placement(sibling, cluster).is_some_and(|placement| {
            let never =
                placement.hold().is_some_and(|hold| [reason::PAUSED, reason::NO_PARTITION].contains(&hold.reason));
            placement.is_outdated() && placement.desire.as_ref().is_some_and(|desire| !desire.is_removal()) && !never
        });
        let waits_for_values = |targeting: &crate::ledger::Targeting| {
            targeting.problem.as_ref().is_some_and(|problem| problem.reason == reason::PROGRESSING)
        };
        on_its_way || ledger.is_stale(sibling) || ledger.targeting(sibling).is_some_and(waits_for_values)
    })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    #[rstest]
    #[case::present(json!({"clusterGroup": "shops"}), None)]
    #[case::no_group_involved(json!({"clusterSelector": {}}), None)]
    #[case::mistyped(json!({"clusterGroup": "shpos"}), Some("the ClusterGroup \"shpos\" does not exist"))]
    #[case::broken(json!({"clusterGroup": "broken"}), Some("the ClusterGroup \"broken\" has an invalid selector"))]
    #[case::perhaps_broken(json!({"clusterGroupSelector": {}}), Some("the ClusterGroup \"broken\" has an invalid selector"))]
    fn a_missing_or_broken_group_holds_removals(#[case] target: Value, #[case] doubt: Option<&str>) {
        let group = |name, operator| {
            let selector = json!({"matchExpressions": [{"key": "env", "operator": operator}]});
            Arc::new(
                serde_json::from_value(json!({"metadata": {"name": name}, "spec": {"selector": selector}})).unwrap(),
            )
        };
        let spec = serde_json::from_value(json!({"targets": [target]})).unwrap();
        assert_eq!(doubt_about_groups(&spec, &[group("shops", "Exists"), group("broken", "exists")]).as_deref(), doubt);
    }
}
