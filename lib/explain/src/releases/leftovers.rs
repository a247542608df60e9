//! Bundles that are deleted while clusters still run them, as after a folder is renamed behind a gate.

use std::collections::BTreeMap;

use fleet_crds::{Bundle, BundleDeployment, Key, labels};

use crate::{Kind, Snapshot, Subject};

/// A stand-in for each, with its source and the partitions that the source imposes.
pub fn bundles(snapshot: &Snapshot) -> BTreeMap<Key, Bundle> {
    if snapshot.forbidden_kinds.contains("Bundle") {
        return BTreeMap::new();
    }
    let without_bundle = snapshot.deployments.iter().filter(|(key, _)| !snapshot.bundles.contains_key(key));
    without_bundle
        .filter_map(|(key, by_cluster)| Some((key.clone(), stand_in(snapshot, key, by_cluster.values().next()?))))
        .collect()
}

pub fn belongs_to(key: &Key, bundle: &Bundle, subject: &Subject) -> bool {
    match subject.kind.bundle_label() {
        Some(label) => key.namespace == subject.key.namespace && labels::get(bundle, label) == Some(&subject.key.name),
        None => subject.kind == Kind::Cluster,
    }
}

fn stand_in(snapshot: &Snapshot, key: &Key, deployment: &BundleDeployment) -> Bundle {
    let git_repo = labels::get(deployment, labels::REPO_NAME);
    let git_repo = git_repo.and_then(|name| snapshot.git_repos.get(&Key::new(&key.namespace, name)));
    let mut bundle = Bundle::default();
    bundle.metadata.labels.clone_from(&deployment.metadata.labels);
    bundle.spec.rollout_strategy = git_repo.and_then(|git_repo| git_repo.spec.rollout_strategy.clone());
    bundle
}
