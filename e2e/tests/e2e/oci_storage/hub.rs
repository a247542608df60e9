//! With simulated clusters, in namespaces of their own.

use fleet_crds::labels::{self, secret_type::OCI_STORAGE};
use fleet_e2e::*;

use super::registry::{Registry, WRITE_PASSWORD};
use super::{artifact_of, data_of, folder};

fn workspace_with(name: &str, registry: &Registry) -> (Workspace, SimulatedCluster) {
    let workspace = world().workspace(name);
    workspace.hub.create("Secret", "ocistorage", registry.secret());
    let cluster = workspace.cluster("shop", json!({}));
    cluster.answer(true);
    (workspace, cluster)
}

#[test]
fn a_secret_that_cannot_be_used_says_why_and_stores_nothing() {
    let app = world().workspace("storage-refused").app("app");
    app.deploy(folder("refused", "1"), json!({"ociRegistrySecret": "storage"}));
    app.until_says(&["\"storage\" for OCI storage does not exist"]);
    app.hub.create("Secret", "storage", json!({}));
    app.until_says(&["its type must be"]);
    app.hub.delete("Secret", "storage");

    let unused = Port::reserve().unwrap();
    let data = json!({"reference": unused.to_string(), "username": "me", "password": "hunter2", "agentUsername": "a"});
    app.hub.create("Secret", "storage", json!({"type": OCI_STORAGE, "stringData": data}));
    app.until_says(&["agentUsername but not the key agentPassword"]);
    app.hub.create("Policy", "limits", json!({"gitRepo": {"allowedRepoPatterns": ["http.*"]}}));
    app.hub.patch("Secret", "storage", json!({"stringData": {"agentUsername": ""}}));
    app.until_says(&["disallowed OCI storage", &unused.to_string()]);
    app.hub.delete("Policy", "limits");
    app.until_says(&["cannot reach"]);
    let status = app.gitrepo()["status"].take();
    assert!(status["warnings"].to_string().contains("clusters get the password that may write"), "{status}");
    assert!(!status.to_string().contains("hunter2") && app.hub.list("Bundle", "").is_empty());
    assert_eq!(condition(&app.gitrepo(), "Ready")["reason"], "StorageFailed");
}

#[test]
#[ignore = "needs Debian's docker-registry on PATH"]
fn docker_registry_that_is_down_deletes_nothing_and_holds_no_other_up() {
    let registry = Registry::start(true);
    let (workspace, cluster) = workspace_with("storage-outage", &registry);
    let app = workspace.app("app");
    app.deploy(folder("stays", "outage") + folder("leaves", "outage"), json!({"autoRollback": {"enabled": true}}));
    app.until_counts(2, 2);
    let before = cluster.deployment("app-stays")["spec"].take();

    registry.process.suspend();
    app.repo.git(&["rm", "-rq", "leaves"]);
    app.commit(folder("stays", "after the outage"));
    app.until_says(&["waiting for the OCI storage", &registry.reference()]);
    let other = world().workspace("storage-bystander").app("app");
    other.deploy(folder("bystander", "1"), json!({}));
    other.until_ready();
    registry.process.kill();
    app.until_says(&["stays: the OCI storage", "cannot reach"]);
    assert!(app.fleetctl(&["why", "app"]).stdout.contains("Its OCI storage cannot be used"));
    assert_eq!(cluster.deployment("app-stays")["spec"], before);
    assert_eq!(cluster.deployments().len(), 2);

    registry.process.start().unwrap();
    app.until_counts(1, 1);
    app.until_ready();
    assert!(app.gitrepo()["status"]["rollback"].is_null());

    let id = artifact_of(&app, "app-stays");
    registry.lose(&id);
    app.fleetctl(&["force-update", "app"]).ok();
    until("a forced update stores it again", || registry.has(&id));
    app.hub.delete("Secret", &id);
    until("its Secret is back", || app.hub.exists("Secret", &id));
}

#[test]
#[ignore = "needs Debian's docker-registry on PATH"]
fn docker_registry_credentials_follow_their_secret_and_reach_only_agents_that_can_use_them() {
    let registry = Registry::start(false);
    let (workspace, cluster) = workspace_with("storage-credentials", &registry);
    let [older, fleets] = [("older", json!("0.0.1")), ("fleets", Value::Null)].map(|(name, version)| {
        let cluster = workspace.cluster(name, json!({}));
        workspace.hub.patch_status("Cluster", name, json!({"agent": {"version": version, "capabilities": null}}));
        until("the hub knows", || condition(&workspace.hub.get("Cluster", name), "AgentCurrent")["status"] == "False");
        cluster
    });
    let app = workspace.app("app");
    app.deploy(folder("rotated", "1"), json!({}));
    let id = artifact_of(&app, "app-rotated");
    app.until_says(&["OCI storage, which this cluster's agent cannot read"]);
    until("Fleet's agent gets it", || fleets.deployment("app-rotated")["spec"]["ociContents"] == true);
    until("ours gets it", || cluster.deployment("app-rotated")["spec"]["ociContents"] == true);
    assert!(older.deployments().is_empty() && !older.hub.exists("Secret", &id));

    let generation = || cluster.deployment("app-rotated")["metadata"]["generation"].take();
    let before = generation();
    let rotated = json!({"stringData": {"agentUsername": "next", "agentPassword": "next-password"}});
    app.hub.patch("Secret", "ocistorage", rotated);
    let is_rotated = || data_of(&cluster.hub.get("Secret", &id)).contains("password=next-password");
    until("the cluster has the new password", is_rotated);
    cluster.hub.delete("Secret", &id);
    until("a lost copy is made again", is_rotated);
    assert_eq!(generation(), before);

    // A committer who has the same files must not get this Secret sent to their clusters, or theirs to these.
    app.hub.create("Secret", "second", registry.secret());
    let second = workspace.app("second");
    second.deploy(folder("rotated", "1"), json!({"ociRegistrySecret": "second", "targets": [{"clusterName": "shop"}]}));
    until("it says where its files are", || {
        second.gitrepo()["status"]["warnings"].to_string().contains("stay in the hub")
    });
    assert!(second.bundle("second-rotated")["spec"]["contentsId"].is_null() && is_rotated());
    second.delete();

    app.commit(files! {"rotated/fleet.yaml" => "downstreamResources: [{kind: Secret, name: ocistorage}]"});
    until("the copy is refused", || app.bundle("app-rotated")["status"].to_string().contains("lacks the label"));
    assert!(cluster.hub.list("Secret", "").iter().all(|secret| !data_of(secret).contains(WRITE_PASSWORD)));

    app.delete();
    until_within(120, "a refused deletion is reported", || {
        app.hub.list("Event", "").iter().any(|event| event["reason"] == "FailedToDeleteOCIArtifact")
    });
}

#[test]
#[ignore = "needs Debian's docker-registry on PATH"]
fn docker_registry_keeps_an_artifact_while_another_namespace_needs_it() {
    let registry = Registry::start(true);
    let (first, cluster) = workspace_with("storage-first", &registry);
    let second = world().workspace("storage-second");
    let own_login = json!({"stringData": {"agentUsername": "next", "agentPassword": "next-password"}});
    second.hub.create("Secret", "ocistorage", merged(registry.secret(), &own_login));
    let selectors = json!({"bundleSelector": {}, "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "storage-first"}}});
    second.hub.create("BundleNamespaceMapping", "shared", selectors);
    let apps = [first.app("first"), second.app("second")];
    for app in &apps {
        app.deploy(folder("shared", "1"), json!({}));
        app.until_counts(1, 1);
    }
    let id = artifact_of(&apps[0], "first-shared");
    assert!(data_of(&cluster.hub.get("Secret", &id)).contains("password=agent-password"));
    assert!(data_of(&cluster.hub.get("Secret", &format!("{id}.storage-second"))).contains("password=next-password"));

    apps[0].delete();
    until("the first has let go", || !first.hub.exists("Secret", &id));
    assert!(registry.has(&id));
    apps[1].delete();
    until("the artifact is deleted", || !registry.has(&id));
}

#[test]
#[ignore = "needs Debian's docker-registry on PATH"]
fn docker_registry_lets_the_brake_tell_a_move_from_a_removal() {
    let registry = Registry::start(true);
    let (workspace, cluster) = workspace_with("storage-brake", &registry);
    let app = workspace.app("app");
    let many: Files = (0..4).map(|number| folder(&format!("part{number}"), "braked")).sum();
    app.deploy(many.under("old") + folder("stays", "braked"), json!({"deletionBrake": {"maxDeployments": 1}}));
    app.until_counts(5, 5);

    app.repo.git(&["mv", "old", "new"]);
    app.commit(files! {});
    until("the old names are gone", || cluster.deployments().len() == 5 && app.bundle("app-old-part0").is_null());
    app.repo.remove(&["new"]);
    app.until_says(&["4 deployments of 5 would be removed"]);
}

#[test]
#[ignore = "needs Debian's docker-registry on PATH"]
fn docker_registry_artifact_in_fleets_encoding_is_taken_over() {
    let registry = Registry::start(true);
    let (workspace, cluster) = workspace_with("storage-takeover", &registry);
    let app = workspace.app("app");
    let text = config_map("inherited", "1");
    let commit = app.commit(files! {"a.yaml" => text.clone()});

    // Fleet's compression has other bytes than ours, for which another encoding stands here.
    let content = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, text);
    let files = format!(r#"{{"resources":[{{"name":"a.yaml","content":"{content}","encoding":"base64"}}]}}"#) + "\n";
    let id = fleet_crds::names::content_name(&fleet_crds::names::sha256(&files));
    let secret = app.hub.get("Secret", "ocistorage");
    let storage = fleet_storage::Storage::from_secret(&serde_json::from_value(secret).unwrap()).unwrap();
    storage.push(&Default::default(), files.as_bytes()).unwrap();
    let metadata = json!({"labels": {labels::REPO_NAME: "app", labels::COMMIT: commit}});
    let spec = json!({"contentsId": id, "targets": [{"clusterSelector": {}}]});
    let bundle = app.hub.create("Bundle", "app", json!({"metadata": metadata, "spec": spec}));
    let owner =
        json!({"apiVersion": bundle["apiVersion"], "kind": "Bundle", "name": "app", "uid": bundle["metadata"]["uid"]});
    let metadata = json!({"labels": {labels::INTERNAL_SECRET: "true"}, "ownerReferences": [owner]});
    app.hub.create("Secret", &id, merged(registry.secret(), &json!({"metadata": metadata})));
    until("it is deployed", || cluster.deployment("app")["spec"]["ociContents"] == true);

    app.create(json!({}));
    app.until_retained(&commit);
    let deployment_id = cluster.deployment("app")["spec"]["deploymentID"].take();
    assert_eq!(fleet_crds::names::content_of(deployment_id.as_str().unwrap()), id);
    let next = app.commit(files! {".hidden" => "is no part of a bundle"});
    app.until_retained(&next);
    assert_eq!(artifact_of(&app, "app"), id);
    app.hub.delete("Secret", "ocistorage");
    until("its files are in the hub", || app.hub.exists("Content", &id));
    app.until_ready();
    assert_eq!(cluster.deployment("app")["spec"]["deploymentID"], deployment_id);
}
