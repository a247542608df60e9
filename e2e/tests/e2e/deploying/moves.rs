//! Objects and releases that change hands.

use fleet_e2e::*;

use super::*;

#[test]
fn an_install_adopts_only_with_consent() {
    let app = world().app("move-adopt");
    make_namespace(&app);
    let uid = app.one.create("ConfigMap", "a", json!({"data": {"value": "by hand"}}))["metadata"]["uid"].take();
    app.deploy(files! {"all.yaml" => config_map("a", "git") + &config_map("b", "git")}, json!({}));
    app.until_says(&["configmap.v1 move-adopt/a exists already", "takeOwnership"]);
    assert_eq!((app.one.value("a"), app.one.value("b")), ("by hand".to_owned(), String::new()));
    app.commit(files! {"fleet.yaml" => "helm: {takeOwnership: true}"});
    app.until_ready();
    assert_eq!((app.one.value("a"), json!(app.one.uid("ConfigMap", "a"))), ("git".to_owned(), uid));
}

#[test]
fn a_release_of_the_helm_command_is_taken_over_with_its_fields() {
    let app = world().app("move-helm");
    let wide = with(config_map("a", "1"), json!({"data": {"old": "1"}}));
    app.commit(chart("", "", files! {"all.yaml" => wide + &config_map("b", "1")}));
    let source = app.repo.folder.to_str().unwrap();
    app.one.helm(&["install", &app.name, source, "--create-namespace", "--server-side=false"]).ok();

    app.deploy(files! {"templates/all.yaml" => config_map("a", "2")}, json!({}));
    app.until_says(&["installed with the helm command", "takeOwnership"]);
    app.commit(files! {"fleet.yaml" => "helm: {takeOwnership: true}"});
    app.until_ready();
    assert_eq!(app.one.get("ConfigMap", "a")["data"], json!({"value": "2"}));
    assert_eq!((app.one.exists("ConfigMap", "b"), app.one.revision(&app.name)), (false, deployed(2)));
}

#[test]
fn objects_swap_bundles_in_one_commit() {
    let app = world().app("move-swap");
    app.deploy(folder("left", "", config_map("a", "1")) + folder("right", "", config_map("b", "1")), json!({}));
    app.until_ready();
    let uids = || ["a", "b"].map(|name| app.one.uid("ConfigMap", name));
    let before = uids();
    app.commit(folder("left", "", config_map("b", "2")) + folder("right", "", config_map("a", "2")));
    app.until_ready();
    assert_eq!((uids(), app.one.value("a")), (before, "2".to_owned()));
}

#[test]
fn a_renamed_folder_keeps_its_objects_and_runs_no_delete_hook() {
    let app = world().app("move-rename");
    let manifests = config_map("a", "1") + &hook(config_map("wiped", "1"), "pre-delete");
    let pinned = folder("pinned", "helm: {releaseName: pinned}", config_map("b", "1"));
    app.deploy(folder("old", "", manifests) + pinned, json!({}));
    app.until_ready();
    let uids = || ["a", "b"].map(|name| app.one.uid("ConfigMap", name));
    let before = uids();
    app.repo.git(&["mv", "old", "new"]);
    app.repo.git(&["mv", "pinned", "repinned"]);
    app.commit(files! {});
    app.until_ready();
    until("the old bundles are gone", || {
        ["old", "pinned"].iter().all(|old| order(&app, &format!("move-rename-{old}")).is_null())
    });
    assert_eq!((uids(), app.one.exists("ConfigMap", "wiped")), (before, false));
    assert_eq!((app.one.revision("move-rename-old").0, app.one.revision("pinned")), (0, deployed(2)));
}

#[test]
fn a_move_into_a_broken_bundle_deletes_nothing() {
    let app = world().app("move-broken");
    app.deploy(folder("left", "", config_map("a", "1") + &config_map("b", "1")), json!({}));
    app.until_ready();
    let uid = app.one.uid("ConfigMap", "b");
    app.commit(folder("left", "", config_map("a", "1")) + folder("right", "", config_map("b", "1") + "  oops: [\n"));
    until_agent_says(&app, "move-broken-left", "until the bundle move-broken-right renders");
    app.commit(folder("right", "", config_map("b", "1")));
    app.until_ready();
    assert_eq!(app.one.uid("ConfigMap", "b"), uid);
}

#[test]
fn objects_wait_for_a_bundle_that_is_paused_or_cannot_be_read() {
    let app = world().app("move-held");
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| config_map(name, "1"));
    app.deploy(
        folder("left", "", a.clone() + &b) + folder("right", "", c.clone()) + folder("gone", "", d.clone()),
        json!({}),
    );
    app.until_ready();
    let uids = || ["a", "b", "c", "d"].map(|name| app.one.uid("ConfigMap", name));
    let before = uids();

    app.repo.git(&["rm", "-r", "gone"]);
    app.commit(folder("left", "", a.clone()) + folder("right", "paused: true", b.clone() + &c + &d));
    let awaited = "until the bundle move-held-right has reached the cluster (the bundle is paused)";
    until_agent_says(&app, "move-held-left", &format!("nothing is deleted {awaited}"));
    app.until_says(&[&format!("it is not removed {awaited}")]);

    app.repo.git(&["revert", "--no-commit", "HEAD"]);
    app.commit(files! {});
    app.until_ready();
    assert_eq!((uids(), app.one.revision("move-held-gone")), (before.clone(), deployed(1)));
    app.repo.git(&["rm", "-r", "gone"]);

    app.commit(folder("left", "", a) + folder("right", "paused: [", b.clone() + &c + &d));
    until_agent_says(&app, "move-held-left", "until the GitRepo can be read without a problem");
    app.commit(files! {"right/fleet.yaml" => ""});
    app.until_ready();
    until_eq("the old bundle is uninstalled", || app.one.revision("move-held-gone").0, 0);
    assert_eq!(uids(), before);

    // What goes nowhere is deleted, also when another bundle changes with it.
    app.commit(folder("left", "", config_map("a", "2")) + folder("right", "", b + &c));
    app.until_ready();
    assert_eq!((app.one.value("a"), app.one.value("d")), ("2".to_owned(), String::new()));
}

/// Each rollout begins at another cluster, and there waits for the other.
#[test]
fn two_rollouts_that_wait_for_each_other_both_go_on() {
    let workspace = world().workspace("move-rollouts");
    let [east, west] = ["east", "west"].map(|name| workspace.cluster(name, json!({})));
    let app = workspace.app("app");
    let version = |value| {
        let starting_at = |name, first| {
            let partitions = format!(
                "[{{name: first, clusterName: {first}, maxUnavailable: 0}}, {{name: all, clusterSelector: {{}}}}]"
            );
            folder(name, &format!("rolloutStrategy: {{partitions: {partitions}}}"), config_map(name, value))
        };
        starting_at("left", "east") + starting_at("right", "west")
    };
    app.deploy(version("1"), json!({}));
    [&east, &west].into_iter().for_each(|cluster| cluster.answer(true));
    app.until_counts(4, 4);
    app.until_ready();
    [&east, &west].into_iter().for_each(|cluster| cluster.answer(false));

    let left = |cluster: &SimulatedCluster| cluster.deployment("app-left");
    let mark = || left(&east)["metadata"]["annotations"]["fleet.cattle.io/change"].to_string();
    let old = left(&east)["spec"]["deploymentID"].take();
    app.commit(version("2"));
    until("east is given the change", || left(&east)["spec"]["deploymentID"] != old);
    assert!(mark().contains(" incomplete "), "{}", mark());
    let waiting = |reason| json!({"appliedDeploymentID": old, "conditions": [{"type": "Deployed", "status": "Unknown", "reason": reason}]});
    east.report("app-left", waiting("WaitingForHub"));
    until("the hub names the other rollout", || mark().contains(" rollout ") && mark().contains("app-right"));
    assert_eq!(left(&west)["spec"]["deploymentID"], old);

    east.report("app-left", waiting("WaitingForRollout"));
    until("west is given the change", || left(&west)["spec"]["deploymentID"] != old);
    west.report_ready("app-right");
    let is_complete = |deployment: &Value| {
        let mark = deployment["metadata"]["annotations"]["fleet.cattle.io/change"].to_string();
        deployment["spec"]["deploymentID"] != deployment["status"]["appliedDeploymentID"] && mark.contains(" complete ")
    };
    until("east hears that it has all", || east.deployments().iter().any(is_complete));
}

#[test]
fn the_second_bundle_names_the_first_and_takes_over_when_it_goes() {
    let (first, second) = (world().app("move-first"), world().app("move-second"));
    first.deploy(files! {"a.yaml" => config_map("a", "first")}, json!({}));
    first.until_ready();
    let uid = first.one.uid("ConfigMap", "a");
    second.deploy(
        files! {"fleet.yaml" => "helm: {takeOwnership: true}", "a.yaml" => config_map("a", "second")},
        json!({"targetNamespace": first.name}),
    );
    second.until_says(&["belongs to the bundle move-first"]);
    assert_eq!(first.one.value("a"), "first");

    first.delete();
    second.until_ready();
    until_eq("the first is uninstalled", || first.one.revision(&first.name).0, 0);
    assert_eq!((first.one.value("a"), first.one.uid("ConfigMap", "a")), ("second".to_owned(), uid));
}

#[test]
fn a_new_release_name_keeps_objects_and_a_new_namespace_waits_for_readiness() {
    let app = world().app("move-release");
    app.deploy(
        files! {"fleet.yaml" => "helm: {releaseName: old}", "web.yaml" => deployment("web", "web:1")},
        json!({}),
    );
    app.until_ready();
    let uid = app.one.uid("Deployment", "web");
    app.commit(files! {"fleet.yaml" => "helm: {releaseName: new}"});
    until_eq("the old release goes", || app.one.revision("old").0, 0);
    assert_eq!(app.one.uid("Deployment", "web"), uid);

    app.commit(files! {"web.yaml" => deployment("web", "web-held:1")});
    app.until_says(&["web"]);
    let elsewhere = app.one.within("move-release-elsewhere");
    app.edit(json!({"targetNamespace": elsewhere.namespace}));
    until_eq("the new copy is there", || elsewhere.revision("new"), deployed(1));
    assert_eq!(app.one.uid("Deployment", "web"), uid);
    elsewhere.set_pods("app=web", Behaviour::Healthy);
    until("the old copy goes", || !app.one.exists("Deployment", "web") && app.one.revision("new").0 == 0);
}

#[test]
fn what_a_renamed_folder_drops_before_its_first_apply_is_still_deleted() {
    let app = world().app("move-dropped");
    let both = config_map("stays", "1") + &config_map("goes", "1");
    app.deploy(folder("old", "", both.clone()), json!({}));
    app.until_ready();
    let uid = app.one.uid("ConfigMap", "stays");
    app.repo.git(&["mv", "old", "new"]);
    // Accounts are applied before ConfigMaps.
    app.commit(folder("new", "", both + &object("v1", "ServiceAccount", "BAD_", json!({}))));
    until_order_says(&app, "move-dropped-old", "waiting for the bundle move-dropped-new to take over");
    app.commit(folder("new", "", config_map("stays", "1")));
    until("the order is done", || order(&app, "move-dropped-old").is_null());
    assert_eq!((app.one.uid("ConfigMap", "stays"), app.one.exists("ConfigMap", "goes")), (uid, false));
}

#[test]
fn a_paused_bundle_that_has_left_git_holds_no_deletion_back() {
    let app = world().app("move-left");
    let first = folder("from", "", config_map("a", "1") + &config_map("moves", "1"));
    app.deploy(first + folder("to", "", config_map("b", "1")), json!({}));
    app.until_ready();
    app.commit(folder("from", "", config_map("a", "1")) + folder("to", "paused: true", config_map("moves", "1")));
    until_agent_says(&app, "move-left-from", "the bundle is paused");
    app.repo.remove(&["to"]);
    until("it is deleted", || !app.one.exists("ConfigMap", "moves"));
}
