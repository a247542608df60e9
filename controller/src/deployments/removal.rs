//! Whether a deployment that is no longer wanted may be removed now. Pure.

use fleet_bundle::targeting;
use fleet_crds::{BundleDeployment, BundleRemoval, BundleRemovalSpec, BundleSpec, ClusterMatcher, StringMap};
use kube::api::ObjectMeta;

use crate::ledger::Hold;
use crate::roster::{KnownGroup, Member};

pub use fleet_crds::labels::annotation::REMOVAL_DUE;

/// What the hub leaves for the agent before it deletes a deployment.
pub fn order(deployment: &BundleDeployment, reason: &str, protect_objects: bool) -> BundleRemoval {
    let ObjectMeta { name, namespace, labels, uid, .. } = deployment.metadata.clone();
    let (options, depends_on) = (deployment.spec.options.clone(), deployment.spec.depends_on.clone());
    BundleRemoval {
        metadata: ObjectMeta { name, namespace, labels, ..ObjectMeta::default() },
        spec: BundleRemovalSpec {
            reason: reason.into(),
            deployment_uid: uid.unwrap_or_default(),
            options,
            depends_on,
            protect_objects,
        },
        ..BundleRemoval::default()
    }
}

pub fn reason_for(spec: &BundleSpec, member: &Member) -> String {
    match targeting::exclusion(spec, &member.facts) {
        _ if member.uninstalling => "the cluster is being uninstalled".into(),
        Some(exclusion) => format!("the cluster is no longer targeted: {exclusion}"),
        None => "no BundleNamespaceMapping leads to the cluster's namespace any more".into(),
    }
}

pub fn held(pause: Hold) -> Hold {
    Hold::new(pause.reason, format!("its removal is held: {}", pause.message))
}

/// A group that is missing or broken matches nobody, which is no wish to remove anything.
pub fn doubt_about_groups(spec: &BundleSpec, groups: &[KnownGroup]) -> Option<String> {
    let mut targets = spec.targets.iter().skip(targeting::customization_count(spec));
    targets.find_map(|target| fault_of_groups(&target.matcher, groups))
}

pub fn fault_of_groups(matcher: &ClusterMatcher, groups: &[KnownGroup]) -> Option<String> {
    let (meant, absence): (Vec<_>, _) = match (matcher.cluster_group.as_str(), &matcher.cluster_group_selector) {
        ("", None) => return None,
        ("", Some(selector)) => (
            groups.iter().filter(|group| selector.matches(&group.labels)).collect(),
            // Such a selector also matches the clusters that are in no group.
            (!selector.matches(&StringMap::new())).then(|| format!("no ClusterGroup has the labels {selector}")),
        ),
        (name, _) => (
            groups.iter().filter(|group| group.name == name).collect(),
            Some(format!("the ClusterGroup {name:?} does not exist")),
        ),
    };
    match meant.iter().find(|group| group.is_broken) {
        Some(broken) => Some(format!("the ClusterGroup {:?} has an invalid selector", broken.name)),
        None => absence.filter(|_| meant.is_empty()),
    }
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
    #[case::none_selected(json!({"clusterGroupSelector": {"matchLabels": {"a": "b"}}}), Some("no ClusterGroup has the labels a=b"))]
    fn a_missing_or_broken_group_holds_removals(#[case] target: Value, #[case] doubt: Option<&str>) {
        let group = |name, operator| {
            let selector = json!({"matchExpressions": [{"key": "env", "operator": operator}]});
            let group = json!({"metadata": {"name": name}, "spec": {"selector": selector}});
            KnownGroup::of(&serde_json::from_value(group).unwrap())
        };
        let spec = serde_json::from_value(json!({"targets": [target]})).unwrap();
        assert_eq!(doubt_about_groups(&spec, &[group("shops", "Exists"), group("broken", "exists")]).as_deref(), doubt);
    }
}
