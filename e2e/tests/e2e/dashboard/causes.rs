//! What a page says is wrong, and which commit it blames.

use fleet_e2e::*;

use super::{dev_and_prod, folder, open, until_prints};

#[test]
fn drift_names_each_field_with_both_values_and_a_failing_pod_is_in_the_tree() {
    let app = world().app("page-drift");
    let variables: Vec<_> = (0..30).map(|number| json!({"name": format!("SETTING_{number}"), "value": "on"})).collect();
    let container = json!({"name": "main", "image": "web:1", "env": variables});
    let web = with(deployment("web", "web:1"), json!({"spec": {"template": {"spec": {"containers": [container]}}}}));
    let long = |middle: &str| format!("{0}{middle}{0}", "lorem ".repeat(300));
    let keys = |value: &str| Value::from_iter((10..22).map(|number| (format!("key-{number}"), value)));
    let secret = object("v1", "Secret", "keys", json!({"stringData": keys("first-secret")}));
    app.deploy(
        files! {"web.yaml" => web, "a.yaml" => config_map("a", &long("from-git")), "s.yaml" => secret},
        json!({}),
    );
    app.until_ready();

    app.one.kubectl(&["set", "image", "deployment/web", "main=web-absent:2"]).ok();
    app.one.kubectl(&["set", "env", "deployment/web", "SETTING_17-"]).ok();
    app.one.patch("ConfigMap", "a", json!({"data": {"value": long("by-hand")}}));
    app.one.patch("Secret", "keys", json!({"stringData": keys("second-secret")}));
    let (_dashboard, browser) =
        open(&app.name, &app.hub, &format!("/deployment/{WORKSPACE}/page-drift/{WORKSPACE}/one"));
    for words in
        ["containers[name=main].image", "\"web:1\"", "\"web-absent:2\"", "from-git", "by-hand", "4 more fields"]
    {
        browser.until_shows("#drift", words);
    }
    browser.until_shows("#drift", "containers[name=main].env[name=SETTING_17]");
    until_prints(
        &app.hub,
        &["why", &app.name, "-o", "wide"],
        &[r#"is "web-absent:2", and should be "web:1""#, "4 more fields"],
    );
    let stored = app.bundle_deployment("one", &app.name).to_string();
    // The second is how both values end in base64.
    assert!(!stored.contains("-secret") && !stored.contains("c2VjcmV0") && !stored.contains("Vjb25kLXNl"), "{stored}");

    browser.until_shows("#resources .owner", "ReplicaSet web-");
    browser.until_shows("#resources .pod", "web-absent:2");
    let pods = app.one.list("Pod", "app=web");
    let pod = pods.iter().find(|pod| pod["spec"]["containers"][0]["image"] == "web-absent:2").unwrap();
    let about =
        json!({"kind": "Pod", "namespace": app.name, "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]});
    let event = json!({"type": "Warning", "reason": "Mirror", "message": "<b>no answer</b>", "involvedObject": about});
    app.one.create("Event", "mirror", event);
    browser.until_shows("#resources .pod .events", "Mirror <b>no answer</b>");
    until_prints(&app.hub, &["why", &app.name, "-o", "wide"], &["Mirror: <b>no answer</b>"]);
}

#[test]
fn different_images_and_different_edits_are_different_causes() {
    let workspace = world().workspace("page-causes");
    let clusters = ["dev", "prod"].map(|name| workspace.cluster(name, json!({})));
    let app = workspace.app("shop");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    for (cluster, number) in clusters.iter().zip(1..) {
        let cause = json!({"reason": "ImagePull", "message": format!("cannot pull \"web:v{number}\"")});
        let unhealthy = json!({"kind": "Deployment", "name": "web", "cause": cause});
        let edited = json!({"kind": "ConfigMap", "name": "a", "patch": "{}", "live": "{}", "fields": [format!("data.key{number}")]});
        let report =
            json!({"ready": false, "nonModified": false, "nonReadyStatus": [unhealthy], "modifiedStatus": [edited]});
        cluster.report("shop", report);
    }
    let (_dashboard, browser) = open("page-causes", &workspace.hub, "/");
    let expected =
        ["cannot pull \"web:v1\"", "cannot pull \"web:v2\"", "data.key1 was changed", "data.key2 was changed"];
    until_eq("the causes", || browser.texts(".finding .evidence"), expected);
    until_prints(&app.hub, &["why", "shop"], &expected);
}

#[test]
fn a_bundle_and_a_cluster_show_their_own_commit() {
    let workspace = world().workspace("page-commits");
    let [dev, _prod] = dev_and_prod(&workspace);
    let app = workspace.app("shop");
    let commit = |files, subject: &str| {
        app.repo.write(files);
        app.repo.git(&["add", "--all"]);
        app.repo.git(&["commit", "--message", subject]);
        app.repo.head()
    };
    let first = commit(folder("web", "1") + folder("cart", "1"), "Open the shop");
    app.create(json!({}));
    app.until_ready();
    commit(folder("cart", "2"), "Enlarge the cart");
    app.until_ready();

    let (dashboard, browser) = open("page-commits", &workspace.hub, "/bundle/page-commits/shop-web");
    browser.until_shows("#commit", &format!("{first:.7} Open the shop"));
    until_prints(&app.hub, &["why", "bundle/shop-web"], &["Open the shop"]);

    app.hub.patch("Cluster", "prod", json!({"spec": {"paused": true}}));
    let fix = commit(folder("web", "2"), "Fix the web");
    until("dev has the fix", || dev.deployment("shop-web")["metadata"]["labels"]["fleet.cattle.io/commit"] == fix);
    browser.open(&dashboard.link_to("/deployment/page-commits/shop-web/page-commits/prod"));
    browser.until_shows("#commit", "Fix the web");
    browser.until_shows("#running", "Open the shop");
    until_prints(&app.hub, &["why", "bundle/shop-web", "--cluster=prod"], &[&format!("Runs     {first:.7}")]);

    browser.open(&dashboard.link_to("/gitrepo/page-commits/shop"));
    browser.until_shows("#history tbody tr", "Held");
    assert!(!browser.text("#history tbody tr").contains("deployed"));
}
