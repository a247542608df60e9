//! Which clusters get a Bundle, what rolls up from them, and what the hub does when they stop matching.

use fleet_e2e::*;

fn bundle_spec(rest: Value) -> Value {
    let spec = json!({"resources": [{"name": "a.yaml", "content": config_map("a", "1")}], "targets": [{"clusterSelector": {}}]});
    json!({"spec": merged(spec, &rest)})
}

fn ready(hub: &Kube, kind: &str, name: &str) -> Value {
    condition(&hub.get(kind, name), "Ready")
}

#[test]
fn status_rolls_up_to_every_kind_and_kubectl_can_wait_on_it() {
    let workspace = world().workspace("roll-up");
    let hub = &workspace.hub;
    let app = workspace.app("app");
    let [north, south] = ["north", "south"].map(|name| workspace.cluster(name, json!({"env": "shop"})));
    hub.create("ClusterGroup", "shops", json!({"spec": {"selector": {"matchLabels": {"env": "shop"}}}}));
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({"targets": [{"clusterGroup": "shops"}]}));
    north.report_ready("app");
    let refusal = json!([{"type": "Deployed", "status": "False", "message": "quota exceeded"}]);
    south.report("app", json!({"appliedDeploymentID": null, "conditions": refusal}));

    let display = |kind, name| hub.get(kind, name)["status"]["display"].take();
    until_eq("the Bundle", || display("Bundle", "app"), json!({"readyClusters": "1/2", "state": "ErrApplied"}));
    until_eq("the Cluster", || display("Cluster", "south"), json!({"readyBundles": "0/1", "state": "ErrApplied"}));
    until_eq(
        "the group",
        || display("ClusterGroup", "shops"),
        json!({"readyBundles": "1/2", "readyClusters": "1/2 (south)", "state": "ErrApplied"}),
    );
    until_eq(
        "the GitRepo",
        || display("GitRepo", "app"),
        json!({"readyBundleDeployments": "1/2", "state": "ErrApplied", "message": "quota exceeded", "error": true}),
    );
    assert_eq!(ready(hub, "GitRepo", "app")["message"], "ErrApplied(1) [Cluster roll-up/south: quota exceeded]");
    assert_eq!(ready(hub, "Cluster", "south")["message"], "ErrApplied(1) [Bundle app: quota exceeded]");

    south.report_ready("app");
    let all = ["gitrepo/app", "bundle/app", "clusters.fleet.cattle.io/south", "clustergroup/shops"];
    hub.kubectl(&[&["wait", "--for=condition=Ready", "--timeout=60s"], &all[..]].concat()).ok();
    until_eq("its GitRepos", || hub.get("Cluster", "south")["status"]["readyGitRepos"].take(), 1);
    assert_eq!(condition(&app.gitrepo(), "Reconciling")["status"], "False");
    until("the changes are Events", || {
        let reasons: Vec<_> = hub.list("Event", "").into_iter().map(|mut event| event["reason"].take()).collect();
        ["NewCommit", "ErrApplied", "Ready"].iter().all(|reason| reasons.contains(&json!(reason)))
    });
    let commit = app.commit(files! {"a.yaml" => config_map("a", "2")});
    until("the next commit has an Event of its own", || {
        hub.list("Event", "").iter().any(|event| event["message"] == commit)
    });
}

#[test]
fn a_missing_group_removes_nothing_and_a_relabeling_leaves_an_order() {
    let workspace = world().workspace("orders");
    let hub = &workspace.hub;
    let shop = workspace.cluster("shop", json!({"env": "shop"}));
    let group = json!({"spec": {"selector": {"matchLabels": {"env": "shop"}}}});
    hub.create("ClusterGroup", "shops", group.clone());
    hub.create("Bundle", "app", bundle_spec(json!({"targets": [{"clusterGroup": "shops"}]})));
    shop.report_ready("app");
    let uid = shop.hub.uid("BundleDeployment", "app");

    hub.delete("ClusterGroup", "shops");
    until_eq("the reason", || ready(hub, "Bundle", "app")["reason"].take(), "RemovalHeld");
    hub.create("ClusterGroup", "shops", group);
    until_eq("Ready", || ready(hub, "Bundle", "app")["status"].take(), "True");
    assert_eq!(shop.hub.uid("BundleDeployment", "app"), uid);

    hub.patch("Cluster", "shop", json!({"metadata": {"labels": {"env": "closed"}}}));
    until("the deployment goes", || shop.deployments().is_empty());
    let removal = shop.hub.get("BundleRemoval", "app")["spec"].take();
    assert_eq!(removal["deploymentUID"], uid);
    assert!(removal["reason"].as_str().unwrap().contains("not in the ClusterGroup \"shops\""), "{removal}");

    hub.patch("Cluster", "shop", json!({"metadata": {"labels": {"env": "shop"}}}));
    until("a new deployment cancels the BundleRemoval", || {
        shop.deployments().len() == 1 && !shop.hub.exists("BundleRemoval", "app")
    });
}

#[test]
fn a_group_that_comes_back_removes_nothing() {
    let workspace = world().workspace("returning-group");
    let hub = &workspace.hub;
    let group = json!({"spec": {"selector": {}}});
    let clusters: Vec<_> =
        (0..20).map(|number| workspace.silent_cluster(&format!("shop-{number}"), json!({}))).collect();
    let uids = || clusters.iter().map(|cluster| cluster.hub.uid("BundleDeployment", "app")).collect::<Vec<_>>();
    let warnings = || hub.get("Bundle", "app")["status"]["warnings"].take();
    hub.create("ClusterGroup", "shops", group.clone());
    hub.create("Bundle", "app", bundle_spec(json!({"targets": [{"clusterGroup": "shops"}]})));
    until_eq("the deployments", || hub.get("Bundle", "app")["status"]["summary"]["waitApplied"].take(), 20);
    let before = uids();
    for _ in 0..3 {
        hub.delete("ClusterGroup", "shops");
        until("the group is missed", || warnings().to_string().contains("does not exist"));
        hub.create("ClusterGroup", "shops", group.clone());
        until("the group is back", || warnings().is_null());
    }
    assert_eq!(uids(), before);
}

#[test]
fn a_deployment_or_content_deleted_by_hand_comes_back_and_unused_content_goes() {
    let workspace = world().workspace("contents");
    let hub = &workspace.hub;
    let shop = workspace.cluster("shop", json!({}));
    hub.create(
        "Bundle",
        "app",
        bundle_spec(json!({"resources": [{"name": "a.yaml", "content": config_map("only-here", "1")}]})),
    );
    shop.report_ready("app");
    let content =
        shop.deployment("app")["metadata"]["labels"]["fleet.cattle.io/content-name"].as_str().unwrap().to_owned();
    until_eq("its count", || hub.get("Content", &content)["status"]["referenceCount"].take(), 1);

    hub.delete("Content", &content);
    until("the Content is back", || hub.exists("Content", &content));
    shop.hub.delete("BundleDeployment", "app");
    until("the deployment is back", || shop.deployments().len() == 1);
    assert!(!shop.hub.exists("BundleRemoval", "app"));
    hub.delete("Bundle", "app");
    until("the Content goes", || !hub.exists("Content", &content));
}

#[test]
fn a_mapping_reaches_other_namespaces_and_never_overwrites_their_bundles() {
    let team = world().workspace("mapping-team");
    let shops = world().workspace("mapping-shops");
    let shop = shops.cluster("shop", json!({}));
    shops.hub.create("Bundle", "taken", bundle_spec(json!({})));
    shop.report_ready("taken");
    for name in ["app", "taken"] {
        team.hub.create("Bundle", name, bundle_spec(json!({})));
        until_eq("the reason", || ready(&team.hub, "Bundle", name)["reason"].take(), "NoTargets");
    }
    let namespaces = json!({"matchLabels": {"kubernetes.io/metadata.name": "mapping-shops"}});
    team.hub.create("BundleNamespaceMapping", "shops", json!({"bundleSelector": {}, "namespaceSelector": namespaces}));
    shop.report_ready("app");
    until_eq("the count", || team.hub.get("Bundle", "app")["status"]["display"]["readyClusters"].take(), "1/1");
    until("the clash is named", || {
        ready(&team.hub, "Bundle", "taken")["message"].to_string().contains("mapping-shops/taken has the same name")
    });

    team.hub.delete("BundleNamespaceMapping", "shops");
    until("its deployment goes", || !shop.hub.exists("BundleDeployment", "app"));
    assert_eq!(shop.deployment("taken")["metadata"]["labels"]["fleet.cattle.io/bundle-namespace"], "mapping-shops");
}

#[test]
fn what_cannot_be_honoured_is_said_in_status() {
    let workspace = world().workspace("unsupported");
    let hub = &workspace.hub;
    let shop = workspace.cluster("shop", json!({}));
    hub.create("ImageScan", "scan", json!({"spec": {"image": "Not an image", "interval": "1m"}}));
    hub.create("Bundle", "stored", bundle_spec(json!({"contentsId": "s-1"})));
    hub.create("Bundle", "limit", bundle_spec(json!({"rolloutStrategy": {"maxUnavailable": "half"}})));
    hub.create("Bundle", "copy", bundle_spec(json!({"downstreamResources": [{"kind": "Secret", "name": "login"}]})));
    let expected = [
        ("ImageScan", "scan", "InvalidSpec"),
        ("Bundle", "stored", "InvalidSpec"),
        ("Bundle", "limit", "InvalidSpec"),
        ("Bundle", "copy", "WriteFailed"),
    ];
    for (kind, name, reason) in expected {
        until_eq(name, || ready(hub, kind, name)["reason"].take(), reason);
    }
    assert!(shop.deployments().is_empty());
    hub.create("Secret", "login", json!({"stringData": {"password": "first"}}));
    until_eq("the refusal", || ready(hub, "Bundle", "copy")["reason"].take(), "Disallowed");
    hub.patch("Secret", "login", json!({"metadata": {"labels": {fleet_crds::labels::OFFERED: "true"}}}));
    until("the copy is made", || shop.hub.exists("Secret", "login") && shop.hub.exists("BundleDeployment", "copy"));
}

#[test]
fn metrics_have_fleets_names() {
    let workspace = world().workspace("metrics");
    let app = workspace.app("measured");
    let shop = workspace.cluster("shop", json!({}));
    shop.answer(true);
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    let scrape = || block_on(async { reqwest::get(world().metrics_url()).await?.text().await }).unwrap();
    let expected = [
        "fleet_gitrepo_ready_clusters",
        "fleet_gitrepo_resources_ready",
        "fleet_bundle_ready",
        "fleet_cluster_ready_git_repos",
        "fleet_cluster_resources_count_ready",
        "fleet_gitjobs_created_success_total",
        "fleet_gitrepo_fetch_latest_commit_success_total",
    ];
    for name in expected {
        let is_counted = |line: &str| {
            line.starts_with(&format!("{name}{{")) && line.contains("namespace=\"metrics\"") && !line.ends_with(" 0")
        };
        until(name, || scrape().lines().any(is_counted));
    }
}

#[test]
fn a_restart_writes_nothing_and_a_shard_handles_only_its_own() {
    let world = World::private(0);
    let workspace = world.workspace("shards");
    let hub = &workspace.hub;
    let app = workspace.app("app");
    let shop = workspace.cluster("shop", json!({}));
    shop.answer(true);
    let random = "helm: {values: {password: '${ randAlphaNum 16 }'}}";
    app.deploy(files! {"a.yaml" => config_map("a", "1"), "fleet.yaml" => random}, json!({}));
    app.until_ready();
    until_eq("the Bundle", || ready(hub, "Bundle", "app")["status"].take(), "True");
    app.until_retained(&app.repo.head());
    let versions = || {
        [app.gitrepo(), app.bundle("app"), shop.deployment("app"), shop.hub.get("Secret", "app")]
            .map(|mut each| each["metadata"]["resourceVersion"].take())
    };
    let before = versions();

    world.controller().kill();
    let label = json!({"metadata": {"labels": {"fleet.cattle.io/shard-ref": "west"}}});
    hub.create("Bundle", "sharded", merged(bundle_spec(json!({})), &label));
    let polls = app.repo.requests();
    world.controller().start().unwrap();
    until("it has polled again and again", || app.repo.requests() > polls + 6);
    assert_eq!(versions(), before);
    assert!(!shop.hub.exists("BundleDeployment", "sharded"));

    let _shard = world.another_controller("west", &["--shard-id=west"]);
    until_eq("the shard's Bundle", || ready(hub, "Bundle", "sharded")["status"].take(), "True");
    until_eq("the Cluster", || hub.get("Cluster", "shop")["status"]["display"]["readyBundles"].take(), "2/2");
    assert_eq!(shop.deployment("sharded")["metadata"]["labels"]["fleet.cattle.io/shard-ref"], "west");
    assert_eq!(versions(), before);

    let uid = shop.hub.uid("BundleDeployment", "app");
    hub.patch("GitRepo", "app", label);
    app.commit(files! {"a.yaml" => config_map("a", "2")});
    app.until_ready();
    let moved = shop.deployment("app")["metadata"].take();
    assert_eq!((&moved["labels"]["fleet.cattle.io/shard-ref"], &moved["uid"]), (&json!("west"), &json!(uid)));
}
