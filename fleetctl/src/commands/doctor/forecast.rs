//! Works out each deployment ID as our controller would, and compares it with the one that Fleet stored.

use std::collections::{BTreeMap, BTreeSet};

use fleet_bundle::options;
use fleet_bundle::targeting::{self, ClusterFacts};
use fleet_crds::{Bundle, BundleDeployment, Cluster, ClusterGroup, Key, LabelSelector, names};

use super::finding::{Check, problem, warning};

#[derive(Default)]
pub struct Forecast {
    groups: Vec<ClusterGroup>,
    clusters: BTreeMap<Key, ClusterFacts>,
    /// By Bundle.
    deployments: BTreeMap<Key, Vec<Staged>>,
}

struct Staged {
    cluster: Key,
    id: String,
    /// These two come from the namespace's policies, and are taken as Fleet set them.
    create_namespace: Option<bool>,
    allowed_namespaces: Option<LabelSelector>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    TemplateFails(String),
    Removed,
    Redeployed,
}

impl Forecast {
    pub fn add_group(&mut self, group: ClusterGroup) {
        self.groups.push(group);
    }

    /// Its groups must have been added.
    pub fn add_cluster(&mut self, cluster: &Cluster) {
        self.clusters.insert(Key::of(cluster), ClusterFacts::new(cluster, &self.groups));
    }

    pub fn add_deployment(&mut self, deployment: &BundleDeployment) {
        let (id, options) = (&deployment.spec.staged_deployment_id, &deployment.spec.staged_options);
        if let Some((bundle, cluster)) = deployment.bundle().zip(deployment.cluster()).filter(|_| !id.is_empty()) {
            self.deployments.entry(bundle).or_default().push(Staged {
                cluster,
                id: id.clone(),
                create_namespace: options.create_namespace,
                allowed_namespaces: options.allowed_target_namespace_selector.clone(),
            });
        }
    }

    /// The Bundle's values must have been restored.
    pub fn of(&self, bundle: &Bundle) -> Vec<Check> {
        let deployments = self.deployments.get(&Key::of(bundle)).into_iter().flatten();
        let changes: BTreeSet<_> = deployments.filter_map(|staged| self.change(bundle, staged)).collect();
        let describe = |change| match change {
            Change::TemplateFails(message) => {
                problem(message, "Mend the template. What is deployed would be left running.")
            }
            Change::Removed => problem(
                "deployed to a cluster that its targets do not match, where it would be uninstalled",
                "Fleet does not notice every change to a ClusterGroup. Mend the targets or the group.",
            ),
            Change::Redeployed => warning(
                "would be upgraded once, because its options come out differently",
                "Usual causes: a rollout under way, a random value in a template, a template on a Cluster without labels.",
            ),
        };
        changes.into_iter().map(describe).collect()
    }

    fn change(&self, bundle: &Bundle, staged: &Staged) -> Option<Change> {
        let cluster = self.clusters.get(&staged.cluster)?;
        let Some(selection) = targeting::select(&bundle.spec, cluster) else { return Some(Change::Removed) };
        let mut merged = options::merged(&bundle.spec, &selection);
        merged.create_namespace = staged.create_namespace;
        merged.allowed_target_namespace_selector.clone_from(&staged.allowed_namespaces);
        match options::resolve(&bundle.spec, names::content_of(&staged.id), merged, cluster) {
            Ok(resolved) => (resolved.deployment_id != staged.id).then_some(Change::Redeployed),
            Err(error) => Some(Change::TemplateFails(error.to_string())),
        }
    }
}

#[cfg(test)]
mod tests {
    use fleet_crds::labels;
    use rstest::rstest;
    use serde_json::{from_value, json};

    use super::*;

    #[rstest]
    #[case::same("${ .ClusterName }", "prod", None)]
    #[case::random("${ randAlphaNum 9 }", "prod", Some("would be upgraded"))]
    #[case::function_that_we_lack("${ bcrypt .ClusterName }", "prod", Some("bcrypt"))]
    #[case::left_its_group("${ .ClusterName }", "test", Some("would be uninstalled"))]
    fn what_a_takeover_would_change(#[case] template: &str, #[case] env: &str, #[case] expected: Option<&str>) {
        let mut forecast = Forecast::default();
        let group = json!({"metadata": {"name": "all", "namespace": "shops"}, "spec": {"selector": {"matchLabels": {"env": "prod"}}}});
        forecast.add_group(from_value(group).unwrap());
        let cluster = json!({"metadata": {"name": "a", "namespace": "shops", "labels": {"env": env}}});
        forecast.add_cluster(&from_value(cluster).unwrap());
        let labels = json!({
            labels::BUNDLE_NAME: "app", labels::BUNDLE_NAMESPACE: "shops",
            labels::CLUSTER: "a", labels::CLUSTER_NAMESPACE: "shops",
        });
        let id =
            format!("s-1:{}", names::sha256("{\"helm\":{\"values\":{\"word\":\"a\"}},\"createNamespace\":false}\n"));
        let spec = json!({"stagedDeploymentID": id, "stagedOptions": {"createNamespace": false}});
        forecast.add_deployment(&from_value(json!({"metadata": {"labels": labels}, "spec": spec})).unwrap());

        let spec = json!({"helm": {"values": {"word": template}}, "targets": [{"clusterGroup": "all"}]});
        let bundle = json!({"metadata": {"name": "app", "namespace": "shops"}, "spec": spec});
        let findings = forecast.of(&from_value(bundle).unwrap());
        assert_eq!(findings.len(), expected.iter().len(), "{findings:?}");
        assert!(expected.is_none_or(|words| findings[0].finding.contains(words)), "{findings:?}");
    }
}
