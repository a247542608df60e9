//! The main job: a commit becomes Ready workloads, and they follow git from then on.

use fleet_e2e::*;

const FOR_TWO: &str = "targetCustomizations:\n- name: two\n  clusterSelector: {matchLabels: {env: two}}\n  ";

#[test]
fn deploys_updates_prunes_and_removes() {
    let app = world().app("life-cycle");
    let files = files! {
        "web.yaml" => deployment("web", "web:1"), "a.yaml" => config_map("a", "1"), "b.yaml" => config_map("b", "1"),
    };
    app.deploy(files, json!({}));
    app.until_ready();
    assert_eq!(app.one.get("Deployment", "web")["status"]["availableReplicas"], 1);
    assert_eq!(app.one.revision(&app.name), (1, "deployed".into()));
    assert_eq!(app.two.value("a"), "", "a cluster that is no target got it");
    until_eq("the ready resources", || app.gitrepo()["status"]["resourceCounts"]["ready"].take(), 3);
    until_eq("the Bundle's count", || app.bundle(&app.name)["status"]["display"]["readyClusters"].take(), "1/1");
    let web = app.one.uid("Deployment", "web");

    app.repo.git(&["rm", "b.yaml"]);
    app.commit(files! {"a.yaml" => config_map("a", "2")});
    app.until_ready();
    assert_eq!([app.one.value("a"), app.one.value("b")], ["2", ""]);
    assert_eq!(app.one.uid("Deployment", "web"), web);
    assert_eq!(app.one.revision(&app.name), (2, "deployed".into()));

    app.delete();
    app.until_gone();
    until("the release is gone", || app.one.revision(&app.name).0 == 0);
    assert!(!app.one.exists("ConfigMap", "a") && !app.one.exists("Deployment", "web"));
    assert!(app.bundle(&app.name).is_null() && app.bundle_deployment("one", &app.name).is_null());
}

#[test]
fn kubectl_and_helm_show_the_deployment() {
    let app = world().app("familiar-tools");
    let commit = app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();

    let table = app.hub.kubectl(&["get", "gitrepo", &app.name]).ok();
    let words: Vec<&str> = table.split_whitespace().collect();
    let heading = ["NAME", "REPO", "COMMIT", "BUNDLEDEPLOYMENTS-READY", "STATUS"];
    assert_eq!(words, [&heading[..], &[&app.name, &app.repo.url, &commit, "1/1"]].concat());
    let releases: Value = serde_json::from_str(&app.one.helm(&["list", "--output=json"]).ok()).unwrap();
    assert_eq!([&releases[0]["name"], &releases[0]["status"]], [&app.name, "deployed"]);
    assert!(app.one.helm(&["get", "manifest", &app.name]).ok().contains("kind: ConfigMap"));
}

#[test]
fn each_style_is_customised_for_one_cluster() {
    let app = world().app("three-styles");
    let files = files! {
        "raw/fleet.yaml" => format!("{FOR_TWO}yaml: {{overlays: [two]}}\n"),
        "raw/map.yaml" => config_map("raw", "plain"),
        "raw/overlays/two/map_patch.yaml" => "data: {value: custom}\n",
        "helm/fleet.yaml" => format!("{FOR_TWO}helm: {{values: {{word: custom}}}}\n"),
        "kustomize/fleet.yaml" => format!("kustomize: {{dir: base}}\n{FOR_TWO}kustomize: {{dir: two}}\n"),
        "kustomize/base/kustomization.yaml" => "resources: [map.yaml]\n",
        "kustomize/base/map.yaml" => config_map("kustomize", "plain"),
        "kustomize/two/kustomization.yaml" => "resources: [../base]\npatches: [{path: map.yaml}]\n",
        "kustomize/two/map.yaml" => config_map("kustomize", "custom"),
    };
    let chart = chart("helm", "word: plain\n", files! {"map.yaml" => config_map("helm", "{{ .Values.word }}")});
    app.deploy(files + chart, everywhere());
    app.until_ready();
    app.until_counts(6, 6);
    let values = |cluster: &Kube| ["raw", "helm", "kustomize"].map(|name| cluster.value(name));
    assert_eq!([values(&app.one), values(&app.two)], [["plain"; 3], ["custom"; 3]]);
}

#[test]
fn a_cluster_that_leaves_the_group_loses_the_workload() {
    let app = world().app("group");
    let members = |names: &[&str]| json!({"spec": {"selector": {"matchExpressions": [{"key": "env", "operator": "In", "values": names}]}}});
    app.hub.create("ClusterGroup", &app.name, members(&["one", "two"]));
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({"targets": [{"clusterGroup": app.name}]}));
    app.until_counts(2, 2);
    let kept = app.one.uid("ConfigMap", "a");

    app.hub.patch("ClusterGroup", &app.name, members(&["one"]));
    until("two loses it", || !app.two.exists("ConfigMap", "a"));
    app.until_counts(1, 1);
    assert_eq!(app.one.uid("ConfigMap", "a"), kept);
    until_eq("the group's size", || app.hub.get("ClusterGroup", &app.name)["status"]["clusterCount"].take(), 1);
}

#[test]
fn a_commit_to_one_folder_leaves_the_other_alone() {
    let app = world().app("two-folders");
    let folder = |name, value| files! {"fleet.yaml" => "", "map.yaml" => config_map(name, value)}.under(name);
    app.deploy(folder("a", "1") + folder("b", "1"), json!({}));
    app.until_ready();
    let untouched = || app.bundle_deployment("one", "two-folders-b")["metadata"]["generation"].take();
    let before = untouched();

    app.commit(folder("a", "2"));
    app.until_ready();
    assert_eq!([app.one.revision("two-folders-a").0, app.one.revision("two-folders-b").0], [2, 1]);
    assert_eq!(untouched(), before);

    app.repo.remove(&["a"]);
    until("the removed folder's object goes", || !app.one.exists("ConfigMap", "a"));
    app.until_ready();
    assert_eq!(app.one.value("b"), "1");
}

#[test]
fn readiness_follows_the_pods() {
    let app = world().app("follows-pods");
    app.deploy(files! {"web.yaml" => deployment("web", "web-held:1")}, json!({}));
    app.until_says(&["follows-pods/web"]);
    assert!(!app.is_ready());
    app.one.set_pods("app=web", Behaviour::Healthy);
    app.until_ready();
    app.one.set_pods("app=web", Behaviour::Crashing);
    app.until_counts(0, 1);
}

#[test]
fn a_forced_update_fetches_and_redeploys_exactly_once() {
    let app = world().app("forced");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({"pollingInterval": "1h"}));
    app.until_ready();

    app.fleetctl(&["force-update", &app.name, "--wait"]).ok();
    assert_eq!(app.one.revision(&app.name), (2, "deployed".into()));

    app.commit(files! {"a.yaml" => config_map("a", "2")});
    app.fleetctl(&["force-update", &app.name, "--wait"]).ok();
    assert_eq!(app.one.value("a"), "2");
    assert_eq!(app.one.revision(&app.name), (3, "deployed".into()));

    app.commit(files! {"a.yaml" => "kind: [\n"});
    let failed = app.fleetctl(&["force-update", &app.name, "--wait", "--give-up-after=1s"]);
    assert!(failed.code != 0 && (failed.stdout + &failed.stderr).contains("a.yaml"));
}

#[test]
fn the_programs_stop_cleanly_on_sigterm_and_carry_on_afterwards() {
    let world = World::private(1);
    let app = world.app("sigterm");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    let uid = app.one.uid("ConfigMap", "a");

    for process in [world.controller(), world.agent("one")] {
        assert_eq!(process.terminate().code(), Some(0), "{}", process.log_tail(10));
    }
    app.commit(files! {"a.yaml" => config_map("a", "2")});
    for process in [world.controller(), world.agent("one")] {
        process.start().unwrap();
    }
    app.until_ready();
    assert_eq!((app.one.value("a"), app.one.uid("ConfigMap", "a")), ("2".into(), uid));
    assert_eq!(app.one.revision(&app.name), (2, "deployed".into()));
    crate::brake::holds_and_the_window_survive_a_restart(&world);
}
