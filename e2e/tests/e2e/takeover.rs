//! Objects as Fleet stores them, met by our controller, our agent and `fleetctl doctor`.

use std::io::Write;

use base64::prelude::*;
use flate2::Compression;
use flate2::write::GzEncoder;
use fleet_crds::{labels, names};
use fleet_e2e::*;

/// At a level that we never use, so that the bytes differ from ours, as Go's do.
fn packed(text: &str) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    BASE64_STANDARD.encode(encoder.finish().unwrap())
}

/// The JSON inside a Content, and the deployment ID of those files without options on a cluster that has labels.
fn manifest_and_id(files: &[(&str, &str)]) -> (String, String) {
    let resource = |(name, text): &(&str, &str)| {
        format!(r#"{{"name":"{name}","content":"{}","encoding":"base64+gz"}}"#, packed(text))
    };
    let manifest = format!("{{\"resources\":[{}]}}\n", files.iter().map(resource).collect::<Vec<_>>().join(","));
    let id = format!("{}:{}", names::content_name(&names::sha256(&manifest)), names::sha256("{\"helm\":{}}\n"));
    (manifest, id)
}

fn fleets_deployment(workspace: &str, bundle: &str, cluster: &str, id: &str) -> Value {
    let labels = json!({
        labels::BUNDLE_NAME: bundle, labels::BUNDLE_NAMESPACE: workspace,
        labels::CLUSTER: cluster, labels::CLUSTER_NAMESPACE: workspace,
        labels::MANAGED: "true",
    });
    json!({
        "metadata": {"labels": labels, "finalizers": [labels::finalizer::BUNDLE_DEPLOYMENT]},
        "spec": {"deploymentID": id, "stagedDeploymentID": id, "options": {"helm": {}}, "stagedOptions": {"helm": {}}},
    })
}

fn check_in_as_fleets_agent(workspace: &Workspace, cluster: &str, minute: u8) {
    let agent = json!({"lastSeen": format!("2026-01-01T00:{minute:02}:00Z"), "version": null, "capabilities": null});
    workspace.hub.patch_status("Cluster", cluster, json!({"agent": agent}));
}

#[test]
fn the_hub_keeps_what_fleet_made_and_serves_its_agent() {
    let workspace = world().workspace("inherited");
    let cluster = workspace.cluster("shop", json!({"env": "shop"}));
    let app = workspace.app("app");
    let settings = config_map("a", "1");
    let commit = app.commit(files! {"a.yaml" => settings.clone()});
    // Fleet downloaded something that a new read would not give.
    let (manifest, id) = manifest_and_id(&[("a.yaml", &settings), ("charts/db-1.0.0.tgz", "archive")]);
    let uid = cluster.hub.create("BundleDeployment", "app", fleets_deployment("inherited", "app", "shop", &id))["metadata"]
        ["uid"]
        .take();
    let targets = json!([{"clusterSelector": {}}]);
    let spec = json!({"paused": true, "targets": targets, "targetRestrictions": targets});
    let metadata = json!({"labels": {labels::REPO_NAME: "app", labels::COMMIT: commit}, "finalizers": [labels::finalizer::BUNDLE]});
    let spec = merged(spec, &serde_json::from_str(&manifest).unwrap());
    app.hub.create("Bundle", "app", json!({"metadata": metadata, "spec": spec}));

    app.create(unconfined());
    until("the folder has been read", || {
        app.bundle("app")["metadata"]["annotations"][labels::annotation::INPUTS].is_string()
    });
    assert_eq!(app.bundle("app")["spec"]["paused"], true, "a pause set by hand was lifted");
    app.hub.patch("Bundle", "app", json!({"spec": {"paused": false}}));
    cluster.answer(true);
    until("it is resumed", || app.is_ready() && cluster.deployment("app")["spec"]["paused"].is_null());
    let deployment = cluster.deployment("app");
    assert_eq!((&deployment["metadata"]["uid"], deployment["spec"]["deploymentID"].as_str()), (&uid, Some(&*id)));
    cluster.answer(false);

    // The cluster goes back to Fleet's agent, whose reports leave the generation of our agent's last one.
    check_in_as_fleets_agent(&workspace, "shop", 1);
    app.commit(files! {"a.yaml" => config_map("a", "2")});
    let next = until_some("the change", || {
        Some(cluster.deployment("app")["spec"]["deploymentID"].take()).filter(|next| *next != id)
    });
    cluster.hub.patch_status("BundleDeployment", "app", json!({"appliedDeploymentID": next, "observedGeneration": 1}));
    // The hub may hear of a check-in before the report that preceded it.
    let mut minutes = (2..60).cycle();
    let mut check_in = || check_in_as_fleets_agent(&workspace, "shop", minutes.next().unwrap());
    until("its report counts", || {
        check_in();
        app.is_ready()
    });

    // That agent would deploy something else, so it does not get a bundle with files from outside its folder.
    app.commit(
        files! {"far/fleet.yaml" => "helm: {chart: ../chart}"} + chart("chart", "", files! {"a.yaml" => settings}),
    );
    app.until_says(&["app-far", "Fleet's agent"]);
    assert!(cluster.deployment("app-far").is_null());

    // Fleet's finalizer holds nothing up, and the BundleRemoval ends although that agent never looks at it.
    app.delete();
    app.until_gone();
    until("the deployment is gone", || cluster.deployments().is_empty());
    until("the BundleRemoval is closed", || {
        check_in();
        !cluster.hub.exists("BundleRemoval", "app")
    });
}

#[test]
fn a_copy_that_fleet_made_changes_only_with_its_data() {
    let workspace = world().workspace("copied");
    let hub = &workspace.hub;
    let cluster = workspace.cluster("shop", json!({"env": "shop"}));
    let deployment = cluster.hub.create("BundleDeployment", "app", fleets_deployment("copied", "app", "shop", "s-1:2"));
    let uid = &deployment["metadata"]["uid"];
    let owner = json!({"apiVersion": fleet_crds::API_VERSION, "kind": "BundleDeployment", "name": "app", "uid": uid});
    cluster.hub.create("ConfigMap", "site", json!({"metadata": {"ownerReferences": [owner]}, "data": {"value": "1"}}));
    hub.create("ConfigMap", "site", json!({"data": {"value": "1"}}));
    let copies = json!([{"kind": "ConfigMap", "name": "site"}]);
    hub.create("Bundle", "app", json!({"spec": {"downstreamResources": copies, "targets": [{"clusterName": "shop"}]}}));
    let annotations = || cluster.hub.get("ConfigMap", "site")["metadata"]["annotations"].take();

    until_eq("the copies", || cluster.deployment("app")["spec"]["options"]["downstreamResources"].take(), copies);
    assert_eq!(annotations(), Value::Null);
    hub.patch("ConfigMap", "site", json!({"data": {"value": "2"}}));
    until_eq("the copy", || cluster.hub.value("site"), "2");
    assert_eq!(annotations()["fleet.cattle.io/copied-from"], "copied");
}

#[test]
fn the_agent_carries_on_a_release_that_fleet_applied_client_side() {
    let name = "fleets-release";
    let world = World::private(1);
    let hub = world.hub();
    let target = world.target("one").within(name);
    let hub = hub.within(hub.get("Cluster", "one")["status"]["namespace"].as_str().unwrap());
    let set_id = names::set_id(name, "");
    let marks = json!({"labels": {labels::SET_HASH: names::set_hash(&set_id)}, "annotations": {labels::annotation::SET_ID: set_id}});
    let stored = with(config_map("a", "1"), json!({"metadata": marks, "data": {"old": "1"}}));
    let annotations = json!({"fleet.cattle.io/bundle-id": name, "fleet.cattle.io/agent-namespace": SYSTEM_NAMESPACE});
    let record = json!({
        "name": name, "namespace": name, "version": 1, "manifest": stored, "apply_method": "csa",
        "info": {"status": "deployed"},
        "chart": {"metadata": {"name": name, "version": "v0.0.0", "annotations": annotations}},
    });
    let secret = json!({
        "metadata": {"labels": {"owner": "helm", "name": name, "version": "1", "status": "deployed"}},
        "type": "helm.sh/release.v1",
        "stringData": {"release": packed(&record.to_string())},
    });
    target.create("Secret", &format!("sh.helm.release.v1.{name}.v1"), secret);
    let helms_marks = json!({"metadata": {
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": name},
    }});
    let path = format!("/api/v1/namespaces/{name}/configmaps?fieldManager=fleetagent");
    let live = target.try_request("POST", &path, merged(serde_yaml::from_str(&stored).unwrap(), &helms_marks)).unwrap();

    // Our agent starts for the first time.
    world.agent("one").kill();
    target.within(SYSTEM_NAMESPACE).delete("Secret", "fleet-agent-record-key");
    world.agent("one").start().unwrap();

    // The agent leaves a deployment without an ID alone, so the status can be put there first.
    hub.create("BundleDeployment", name, json!({"spec": {"options": {"defaultNamespace": name}}}));
    let status = json!({"appliedDeploymentID": "s-gone:1", "release": format!("{name}/{name}:1")});
    hub.patch_status("BundleDeployment", name, status);
    let give = |id: &str| {
        hub.patch("BundleDeployment", name, json!({"spec": {"deploymentID": id, "stagedDeploymentID": id}}));
        until("the agent reports it Ready", || {
            let status = hub.get("BundleDeployment", name)["status"].take();
            status["appliedDeploymentID"] == id && status["display"]["state"] == "Ready"
        });
    };
    give("s-gone:1");
    assert_eq!((target.revision(name).0, target.get("ConfigMap", "a")), (1, live.clone()));

    let (manifest, id) = manifest_and_id(&[("a.yaml", &config_map("a", name))]);
    hub.patch("BundleDeployment", name, json!({"spec": {"stagedDeploymentID": id}}));
    hub.create("Content", names::content_of(&id), json!({"content": packed(&manifest)}));
    give(&id);
    let upgraded = target.get("ConfigMap", "a");
    assert_eq!((&upgraded["data"], &upgraded["metadata"]["uid"]), (&json!({"value": name}), &live["metadata"]["uid"]));
    assert_eq!(target.revision(name).0, 2);
}

#[test]
fn the_doctor_says_beforehand_what_either_way_would_meet() {
    let name = "examined";
    let workspace = world().workspace(name);
    let hub = &workspace.hub;
    let cluster = workspace.cluster("shop", json!({"env": "shop"}));
    let doctor = |flags: &[&str]| hub.fleetctl(&[&["doctor", "-n", name, "--system-namespace", name], flags].concat());
    let pod = json!({"containers": [{"name": "main", "image": "fleet:1", "command": ["fleetcontroller"]}]});
    hub.apply(with(deployment(CONTROLLER, ""), json!({"spec": {"template": {"spec": pod}}})));
    hub.create(
        "ConfigMap",
        CONTROLLER,
        json!({"data": {"config": r#"{"apiServerURL": "https://hub.test", "apiServerCA": "cGVt"}"#}}),
    );
    let report = doctor(&[]).ok();
    assert!(report.contains("fleet-rs can take over") && !report.contains("CRDs"), "{report}");
    assert!(doctor(&["--hand-back"]).ok().contains("Fleet can take the hub back"));

    let chart = format!("{}/../charts/fleet", env!("CARGO_MANIFEST_DIR"));
    let refusal = hub.helm(&["install", "fleet", &chart, "--dry-run=server"]).stderr;
    assert!(refusal.contains("delete deployment fleet-controller"), "{refusal}");

    // What is unsupported says so in its status too, and stays as it is.
    let deployment =
        merged(fleets_deployment(name, "stored", "shop", "s-1:2"), &json!({"spec": {"ociContents": true}}));
    let deployment = cluster.hub.create("BundleDeployment", "stored", deployment);
    hub.create("Bundle", "stored", json!({"spec": {"contentsId": "s-1", "targets": [{"clusterName": "shop"}]}}));
    hub.create("ImageScan", "tags", json!({"spec": {"image": "Not an image", "interval": "1m"}}));
    until_eq("the Bundle", || condition(&hub.get("Bundle", "stored"), "Ready")["reason"].take(), "InvalidSpec");
    assert_eq!(cluster.deployment("stored")["spec"], deployment["spec"]);
    let report = doctor(&[]);
    for words in
        ["1 ImageScan (tags): is not run", "1 Bundle (stored): its files were not checked", "would be upgraded once"]
    {
        assert!(report.code == 3 && report.stdout.contains(words), "{words}: {report:?}");
    }

    hub.create("Bundle", "far", json!({"spec": {"resources": [{"name": ".repository/base/a.yaml"}]}}));
    cluster.hub.create("BundleRemoval", "gone", json!({"metadata": {"labels": {labels::BUNDLE_NAMESPACE: name}}}));
    let report = doctor(&["--hand-back"]);
    for words in ["1 Bundle (far): uses a base", "1 BundleRemoval (gone): still open"] {
        assert!(report.code == 3 && report.stdout.contains(words), "{words}: {report:?}");
    }
    assert!(doctor(&[]).stdout.contains("would block a hand-back to Fleet: 1 Bundle (far)"));
}
