//! With real agents.

use fleet_e2e::*;

use super::registry::{Registry, WRITE_PASSWORD};
use super::{artifact_of, data_of, folder};
use crate::large_bundles::large_files;

fn stored_in(app: &App, registry: &Registry) -> Value {
    let name = format!("{}-storage", app.name);
    app.hub.create("Secret", &name, registry.secret());
    json!({"ociRegistrySecret": name})
}

fn cluster_namespace(app: &App, bundle: &str) -> Kube {
    app.hub.within(app.bundle_deployment("one", bundle)["metadata"]["namespace"].as_str().unwrap())
}

#[test]
#[ignore = "needs Debian's docker-registry on PATH"]
fn docker_registry_holds_a_bundle_from_its_first_commit_to_its_deletion() {
    let registry = Registry::start(true);
    let app = world().app("stored");
    let first_commit = app.deploy(folder("kept", "1"), stored_in(&app, &registry));
    app.until_retained(&first_commit);
    assert_eq!(app.one.value("kept"), "1");
    let first = artifact_of(&app, "stored-kept");
    let bundle = app.bundle("stored-kept");
    assert!(bundle["spec"]["resources"].is_null() && !app.hub.exists("Content", &first) && registry.has(&first));
    assert_eq!(bundle["status"]["ociReference"], format!("oci://{}/{first}:latest", registry.reference()));
    let copies = cluster_namespace(&app, "stored-kept");
    let copy = data_of(&copies.get("Secret", &first));
    assert!(copy.contains("password=agent-password") && !copy.contains(WRITE_PASSWORD), "{copy}");

    app.repo.write(folder("kept", "2"));
    let plan = app.fleetctl(&["plan", app.repo.folder.to_str().unwrap(), "--name", &app.name]);
    assert!(plan.stdout.contains("change ConfigMap"), "{plan:?}");
    let second_commit = app.commit(folder("kept", "2"));
    app.until_retained(&second_commit);
    let second = artifact_of(&app, "stored-kept");
    assert!(copies.exists("Secret", &second) && !copies.exists("Secret", &first));

    app.repo.set_down(true);
    let rollback = json!({"fleet.cattle.io/rollback": format!("{second_commit}..{first_commit}")});
    app.hub.patch("GitRepo", &app.name, json!({"metadata": {"annotations": rollback}}));
    until_eq("the retained commit is back", || app.one.value("kept"), "1");
    assert_eq!(artifact_of(&app, "stored-kept"), first);

    app.delete();
    app.until_gone();
    for id in [first, second] {
        until("the artifact and its Secret are deleted", || !registry.has(&id) && !app.hub.exists("Secret", &id));
    }
    assert!(!world().controller().log().contains(WRITE_PASSWORD));
}

#[test]
#[ignore = "needs Debian's docker-registry on PATH"]
fn docker_registry_is_switched_on_changed_and_left_without_a_redeploy() {
    let [registry, next] = [Registry::start(true), Registry::start(true)];
    let app = world().app("switched");
    let large: Files = large_files(300).map(|(name, text)| files! {name => text}).sum();
    app.deploy(folder("small", "1") + large.under("large"), json!({"paths": ["small", "large"]}));
    let bundles = ["switched-small", "switched-large"];
    let until_ready_in_registry = |expected: bool| {
        until_within(600, "the deployments follow", || {
            let follows =
                |bundle: &&str| (app.bundle_deployment("one", bundle)["spec"]["ociContents"] == true) == expected;
            bundles.iter().all(follows) && app.is_ready()
        });
    };
    let identity = || {
        bundles.map(|bundle| {
            let versions = app.bundle(bundle)["metadata"]["annotations"]["fleet.cattle.io/versions"].take();
            (app.one.revision(bundle), app.bundle_deployment("one", bundle)["spec"]["deploymentID"].take(), versions)
        })
    };
    until_ready_in_registry(false);
    let before = identity();

    app.edit(stored_in(&app, &registry));
    until_ready_in_registry(true);
    let ids = bundles.map(|bundle| artifact_of(&app, bundle));
    for id in &ids {
        until("the files have left etcd", || !app.hub.exists("Content", id));
    }
    assert_eq!(identity(), before);

    // The first registry is of no help in leaving it.
    registry.process.kill();
    app.hub.patch("Secret", "switched-storage", next.secret());
    let copies = cluster_namespace(&app, bundles[0]);
    for id in &ids {
        until_within(600, "the cluster knows", || data_of(&copies.get("Secret", id)).contains(&next.reference()));
        assert!(next.has(id));
    }

    app.edit(json!({"ociRegistrySecret": null}));
    until_ready_in_registry(false);
    for id in &ids {
        until("the artifact is deleted", || !next.has(id));
        assert!(app.hub.exists("Content", id) && !copies.exists("Secret", id));
    }
    assert_eq!(identity(), before);
}

#[test]
#[ignore = "needs Debian's docker-registry on PATH"]
fn docker_registry_keeps_what_awaits_promotion_and_cannot_alter_it() {
    let registry = Registry::start(true);
    let app = world().app("stored-gated");
    let partitions =
        json!([{"name": "dev", "clusterName": "one"}, {"name": "prod", "clusterName": "two", "requireApproval": true}]);
    let spec = merged(
        merged(stored_in(&app, &registry), &everywhere()),
        &json!({"rolloutStrategy": {"partitions": partitions}}),
    );
    let release = |value: &str| {
        let commit = app.commit(folder("gated", value));
        app.fleetctl(&["wait", &app.name, "--partition=dev", "--commit", &commit]).ok();
        (commit, artifact_of(&app, "stored-gated-gated"))
    };
    let promote = |commit: &str| app.fleetctl(&["promote", &app.name, "--to=prod", "--version", commit, "--yes"]).ok();
    app.deploy(folder("gated", "first"), spec);
    promote(&release("second").0);
    until_eq("prod has it", || app.two.value("gated"), "second");
    let (commit, _) = release("third");
    let (newest_commit, newest) = release("fourth");

    let shown = app.fleetctl(&["promote", &app.name, "--to=prod", "--version", &commit, "--dry-run"]).ok();
    assert!(shown.contains("second") && shown.contains("third"), "{shown}");
    promote(&commit);
    until_eq("prod has it", || app.two.value("gated"), "third");

    // The hub has no reason to read the newest version again, so it is the agent that notices.
    registry.alter(&newest, "fourth", "forged");
    promote(&newest_commit);
    app.until_says(&["cannot download its files", "holds other files than its name stands for"]);
    assert_eq!(app.two.value("gated"), "third");
    registry.alter(&newest, "forged", "fourth");
    until_eq("prod has it", || app.two.value("gated"), "fourth");
}
