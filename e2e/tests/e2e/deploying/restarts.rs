//! An agent that is stopped, or killed, at an awkward moment.

use base64::prelude::*;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use fleet_e2e::*;

use super::*;

/// One test, because a world of its own takes longer to start than all of these steps.
#[test]
fn the_next_agent_carries_on() {
    let world = World::private(1);
    let agent = world.agent("one");
    let [steady, hooked, removed, orphaned] = ["steady", "hooked", "removed", "orphaned"].map(|name| world.app(name));
    for app in [&steady, &hooked, &removed, &orphaned] {
        app.deploy(files! {"all.yaml" => config_map("a", "1") + &deployment("web", "web:1")}, json!({}));
    }
    [&steady, &hooked, &removed, &orphaned].into_iter().for_each(App::until_ready);
    let versions = || {
        let objects = [
            steady.bundle_deployment("one", "steady"),
            steady.one.get("ConfigMap", "a"),
            steady.one.get("Secret", "sh.helm.release.v1.steady.v1"),
        ];
        objects.map(|mut object| object["metadata"]["resourceVersion"].take())
    };
    let before = versions();

    let weighted = |name, image, weight: &str| {
        annotated(hook(job(name, image), "pre-upgrade"), json!({"helm.sh/hook-weight": weight}))
    };
    let hooks = weighted("first", "task:1", "1") + &weighted("second", "task-endless:1", "2");
    hooked.commit(files! {"all.yaml" => config_map("a", "2") + &hooks});
    hooked.until_says(&["hook", "second"]);
    let jobs = || ["first", "second"].map(|name| hooked.one.uid("Job", name));
    let started = jobs();
    agent.kill();

    removed.delete();
    orphaned.delete();
    [&removed, &orphaned].into_iter().for_each(App::until_gone);
    // As after a restore of the hub that lacks both the deployment and its order.
    let lost = order(&orphaned, "orphaned");
    orphaned.hub.within(lost["metadata"]["namespace"].as_str().unwrap()).delete("BundleRemoval", "orphaned");
    hooked.one.set_pods("app=second", Behaviour::Healthy);
    agent.start().unwrap();

    hooked.until_ready();
    assert_eq!((jobs(), hooked.one.revision("hooked")), (started, deployed(2)));
    assert!(!hooked.one.exists("Deployment", "web"));
    until("the order is carried out", || !removed.one.exists("ConfigMap", "a"));
    let unclaimed = || world.hub().get("Cluster", "one")["status"]["agent"]["unclaimedReleases"].take();
    until_eq("the orphan is reported", unclaimed, json!(["orphaned/orphaned"]));
    assert_eq!(orphaned.one.value("a"), "1");
    assert_eq!(versions(), before);

    steady.one.set_pods("app=web", Behaviour::Crashing);
    steady.until_says(&["CrashLoopBackOff"]);
    assert!(agent.terminate().success());
}

#[test]
fn the_hub_is_restored_and_then_replaced() {
    let world = World::private_with(1, |settings| settings.agent_values = json!({"agentCheckinInterval": "5s"}));
    backups::nothing_is_lost_to_a_restore(&world);
    under_a_hub_without_orders_absence_means_uninstall(&world);
}

/// Fleet's hub has no removal orders, and its releases record no deployment ID. The test plays that hub.
fn under_a_hub_without_orders_absence_means_uninstall(world: &World) {
    let agent = world.agent("one");
    let [ordered, inherited, handed] = ["ordered", "inherited", "handed"].map(|name| world.app(name));
    for app in [&ordered, &inherited, &handed] {
        app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    }
    // The second supplies the Content that the first is given later.
    let (braked, next) = (world.app("handed-space"), world.app("handed-next"));
    let space = files! {"space.yaml" => object("v1", "Namespace", "handed-spare", json!({}))};
    braked.deploy(options(&braked, "") + space, unconfined());
    next.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    [&ordered, &inherited, &handed, &braked, &next].into_iter().for_each(App::until_ready);
    let hub =
        world.hub().within(ordered.bundle_deployment("one", "ordered")["metadata"]["namespace"].as_str().unwrap());
    let delete = |name: &str| {
        hub.patch("BundleDeployment", name, json!({"metadata": {"finalizers": null}}));
        hub.delete("BundleDeployment", name);
    };
    let change = |name: &str, spec: Value| {
        let generation = hub.patch("BundleDeployment", name, json!({"spec": spec}))["metadata"]["generation"].take();
        let status = || hub.get("BundleDeployment", name)["status"].take();
        until_eq("the agent reports", || status()["observedGeneration"].take(), generation);
        condition(&hub.get("BundleDeployment", name), "Deployed")
    };
    let drop_from_status = |plural: &str, field: &str| {
        let path = format!("/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/{field}");
        let patch = json!([{"op": "remove", "path": path}]).to_string();
        hub.kubectl(&["patch", "crd", &format!("{plural}.fleet.cattle.io"), "--type=json", "--patch", &patch]).ok();
    };

    // A running agent notices that the hub has gone back to Fleet.
    world.controller().kill();
    hub.kubectl(&["delete", "crd", "bundleremovals.fleet.cattle.io"]).ok();
    drop_from_status("clusters", "agent/properties/version");
    until("the agent has noticed", || agent.log().contains("the hub has been replaced"));
    change("handed", json!({"stagedDeploymentID": "next"}));
    delete("handed");
    until("it is uninstalled", || handed.one.revision("handed").0 == 0);

    // That hub knows nothing of holds, so one is told as drift, and approved on the deployment.
    let next_id = hub.get("BundleDeployment", "handed-next")["spec"]["deploymentID"].take();
    change("handed-space", json!({"deploymentID": next_id, "stagedDeploymentID": next_id}));
    let approval = until_some("the hold", || {
        let ready = condition(&hub.get("BundleDeployment", "handed-space"), "Ready");
        Some(ready["message"].as_str()?.split_once("annotate the BundleDeployment with ")?.1.to_owned())
    });
    let is_active = || braked.one.get("Namespace", "handed-spare")["status"]["phase"] == "Active";
    assert!(is_active());
    hub.kubectl(&["annotate", "bundledeployment", "handed-space", &approval]).ok();
    until("the namespace goes", || !is_active());

    agent.kill();
    delete("ordered");
    strip_progress(&inherited);
    inherited.one.within(SYSTEM_NAMESPACE).delete("Secret", "fleet-agent-record-key");
    agent.start().unwrap();

    // What was deployed under orders is not given up merely because the hub seems to have none.
    until("the release is reported", || {
        agent.log().lines().any(|line| line.contains("left running") && line.contains("ordered/ordered"))
    });
    assert_eq!(ordered.one.value("a"), "1");

    let change = |spec| change("inherited", spec);
    assert_eq!(change(json!({"stagedDeploymentID": "next"}))["status"], "True");
    assert_eq!(change(json!({"paused": true, "deploymentID": "next"}))["reason"], "Paused");
    assert_eq!(change(json!({"paused": false, "offSchedule": true}))["reason"], "OffSchedule");
    let without_secret = change(json!({"offSchedule": false, "ociContents": true}));
    assert!(without_secret["message"].to_string().contains("has not provided the Secret"), "{without_secret}");
    assert_eq!(inherited.one.revision("inherited"), deployed(1));

    // That hub drops our fields from a report and rewords its `display`. Neither is a reason to send it again.
    let live = || hub.get("BundleDeployment", "inherited");
    drop_from_status("bundledeployments", "observedGeneration");
    until("the field is dropped", || live()["status"]["observedGeneration"].is_null());
    hub.patch("BundleDeployment", "inherited", json!({"spec": {"ociContents": false, "paused": true}}));
    until_eq("the agent reports", || condition(&live(), "Deployed")["reason"].take(), "Paused");
    hub.patch_status("BundleDeployment", "inherited", json!({"display": {"state": "Reworded"}}));
    throughout("the hub's words stand", 2, || live()["status"]["display"]["state"] == "Reworded");

    delete("inherited");
    until("it is uninstalled", || {
        !inherited.one.exists("ConfigMap", "a") && inherited.one.revision("inherited").0 == 0
    });
}

/// Makes the first revision look as Fleet would have written it.
fn strip_progress(app: &App) {
    let name = format!("sh.helm.release.v1.{}.v1", app.name);
    let data = app.one.get("Secret", &name)["data"]["release"].take();
    let packed = BASE64_STANDARD.decode(BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap();
    let record: Value = serde_json::from_reader(GzDecoder::new(packed.as_slice())).unwrap();
    let record = merged(record, &json!({"chart": {"metadata": {"annotations": {"fleet.cattle.io/progress": null}}}}));
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    serde_json::to_writer(&mut packed, &record).unwrap();
    let data = BASE64_STANDARD.encode(packed.finish().unwrap());
    app.one.patch("Secret", &name, json!({"metadata": {"annotations": null}, "stringData": {"release": data}}));
}
