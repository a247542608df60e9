//! The custom resources that a release stored open whole.

#[path = "../../fixtures/load.rs"]
pub mod fixtures;

use kube::ResourceExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::*;

fn reopened<K: DeserializeOwned + Serialize>(stored: &Value) -> Value {
    json!(serde_json::from_value::<K>(stored.clone()).unwrap())
}

#[test]
fn every_kind_keeps_every_field() {
    for definition in definitions::all() {
        let kind = definition["spec"]["names"]["kind"].as_str().unwrap();
        let reopen = match kind {
            "Bundle" => reopened::<Bundle>,
            "BundleDeployment" => reopened::<BundleDeployment>,
            "BundleNamespaceMapping" => reopened::<BundleNamespaceMapping>,
            "BundleRemoval" => reopened::<BundleRemoval>,
            "Cluster" => reopened::<Cluster>,
            "ClusterGroup" => reopened::<ClusterGroup>,
            "ClusterRegistration" => reopened::<ClusterRegistration>,
            "ClusterRegistrationToken" => reopened::<ClusterRegistrationToken>,
            "Content" => reopened::<Content>,
            "GitRepo" => reopened::<GitRepo>,
            "GitRepoRestriction" => reopened::<GitRepoRestriction>,
            "HelmOp" => reopened::<HelmOp>,
            "ImageScan" => reopened::<ImageScan>,
            "Policy" => reopened::<Policy>,
            "Schedule" => reopened::<Schedule>,
            _ => panic!("{kind} has no fixture"),
        };
        for stored in fixtures::all::<Value>(kind) {
            fixtures::assert_whole(&stored, &reopen(&stored), &format!("{kind} {}", stored["metadata"]["name"]));
        }
    }
}

#[test]
fn each_bundles_content_holds_its_files() {
    let contents = fixtures::all::<Content>("Content");
    let content = |name: &str| contents.iter().find(|content| content.name_any() == name).unwrap().clone();
    let files_of = |bundle: &str| {
        let deployments = fixtures::all::<BundleDeployment>("BundleDeployment");
        let deployment = deployments.iter().find(|deployment| deployment.name_any() == bundle).unwrap();
        let mut head = content(names::content_of(&deployment.spec.deployment_id));
        for part in head.parts.clone() {
            head.join(&content(&part)).unwrap();
        }
        head.files().unwrap().into_keys().collect::<Vec<_>>()
    };
    assert_eq!(files_of("app-large").len(), 403);
    assert_eq!(files_of("app-helm")[0], format!("{}helm/sealed.yaml", carried::ENCRYPTED_VALUES));
    let carried_base = format!("{}base/c.yaml", carried::REPOSITORY);
    assert_eq!(files_of("app-overlay")[..2], [carried::REPOSITORY_PATH, &carried_base]);
    let bundles = fixtures::all::<Bundle>("Bundle");
    assert_eq!(bundles.iter().filter(|bundle| bundle.spec.split_content().is_some()).count(), 1);
}

#[test]
fn markers_and_rollback_orders_are_understood() {
    for deployment in fixtures::all::<BundleDeployment>("BundleDeployment") {
        let stored = &deployment.annotations()[labels::annotation::CHANGE];
        assert_eq!(deployment.sync_marker().unwrap().to_string(), *stored);
    }
    let git_repos = fixtures::all::<GitRepo>("GitRepo");
    let rolled_back = git_repos.iter().find(|git_repo| git_repo.name_any() == "back").unwrap();
    let rollback = rolled_back.status.rollback.as_ref().unwrap();
    assert_eq!(rolled_back.rollback_at(&rollback.from).unwrap().to, rollback.to);
}
