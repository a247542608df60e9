//! What Approve deletes, and what becomes of an approval.

use fleet_e2e::*;

use super::agreement::until_views_agree;
use super::{dev_and_prod, folder, open, until_prints};

#[test]
fn all_that_approve_deletes_is_listed_by_cluster() {
    let workspace = world().workspace("page-objects");
    let clusters = dev_and_prod(&workspace);
    let app = workspace.app("shop");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    for (cluster, count) in clusters.iter().zip([18, 19]) {
        hold_namespaces(cluster, count);
    }

    let (_dashboard, browser) = open("page-objects", &workspace.hub, "/");
    browser.until_shows(".finding", "The deletion of 37 objects awaits approval");
    for (cluster, count) in [("dev", 18), ("prod", 19)] {
        let listed = format!("On {cluster}, from the bundle shop:\n  {}", namespaces(count).join("\n  "));
        browser.until_shows(".finding .evidence", &listed);
    }
    until_prints(&app.hub, &["why", "shop"], &["On dev,", "On prod,", "team-19"]);
}

#[test]
fn a_deployment_that_would_lose_objects_is_not_green_on_any_page() {
    let workspace = world().workspace("page-losing");
    let [dev, _prod] = dev_and_prod(&workspace);
    let app = workspace.app("shop");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    hold_namespaces(&dev, 2);

    let (dashboard, browser) = open("page-losing", &workspace.hub, "/map");
    until_eq("the cells", || browser.texts(".map td a"), ["Waiting", "Ready"]);
    for path in ["/bundle/page-losing/shop", "/cluster/page-losing/dev", "/deployment/page-losing/shop/page-losing/dev"]
    {
        browser.open(&dashboard.link_to(path));
        assert_eq!(browser.texts(".heading .badge"), ["Waiting"], "{path}");
        browser.until_shows(".finding .evidence", "Namespace team-02");
        browser.until_shows(".finding .approve", "Approve");
    }
    until_views_agree(&workspace.hub, &dashboard);
    assert_eq!(app.hub.fleetctl(&["why", "bundle/shop", "--cluster=dev"]).code, 3);
    assert_eq!(app.hub.fleetctl(&["why", "bundle/shop", "--cluster=prod"]).code, 0);
}

#[test]
fn an_approval_lasts_while_a_paused_cluster_runs_the_bundle_whatever_else_is_wrong() {
    let workspace = world().workspace("page-lasting");
    let [dev, prod] = dev_and_prod(&workspace);
    let app = workspace.app("shop");
    app.deploy(folder("web", "1") + folder("cart", "1"), json!({"paths": ["web", "cart"]}));
    app.until_ready();
    app.hub.patch("Cluster", "prod", json!({"spec": {"paused": true}}));
    app.repo.remove(&["cart"]);

    let (dashboard, browser) = open("page-lasting", &workspace.hub, "/gitrepo/page-lasting/shop");
    browser.click("Approve");
    browser.confirm();
    until("the bundle leaves dev", || dev.deployment("shop-cart").is_null() && app.bundle("shop-cart").is_null());
    browser.until_shows("#notices .open", "That removal waits for the paused cluster prod");
    browser.until_shows(".finding.paused", "shop-cart");

    let pages = [
        "/cluster/page-lasting/prod",
        "/bundle/page-lasting/shop-cart",
        "/deployment/page-lasting/shop-cart/page-lasting/prod",
    ];
    for path in pages {
        browser.open(&dashboard.link_to(path));
        browser.until_shows(".finding.paused", "A removal waits for the paused cluster prod");
        browser.until_shows(".finding.paused", "shop-cart");
    }
    until_views_agree(&workspace.hub, &dashboard);

    browser.open(&dashboard.link_to("/gitrepo/page-lasting/shop"));
    browser.until_shows("#notices .open", "That removal waits");
    app.hub.fleetctl(&["resume", "cluster/prod"]).ok();
    browser.until_shows("#notices", "That removal ended");
    assert!(prod.deployment("shop-cart").is_null());
}

fn namespaces(count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("Namespace team-{number:02}")).collect()
}

fn hold_namespaces(cluster: &SimulatedCluster, count: usize) {
    let held = json!({"id": "abc", "kind": "Objects", "count": count, "items": namespaces(count)});
    cluster.hub.patch_status("BundleDeployment", "shop", json!({"heldRemovals": [held]}));
}

#[test]
fn an_approved_deletion_names_the_paused_cluster_that_it_waits_for() {
    let workspace = world().workspace("page-postponed");
    let [dev, prod] = dev_and_prod(&workspace);
    let app = workspace.app("shop");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    app.hub.patch("Cluster", "prod", json!({"spec": {"paused": true}}));
    hold_namespaces(&dev, 1);
    hold_namespaces(&prod, 1);

    let (_dashboard, browser) = open("page-postponed", &workspace.hub, "/gitrepo/page-postponed/shop");
    browser.until_shows(".finding", "The deletion of 2 objects");
    browser.click("Approve");
    browser.confirm();
    until("dev has the approval", || dev.deployment("shop")["metadata"]["annotations"].to_string().contains("\"abc\""));
    dev.hub.patch_status("BundleDeployment", "shop", json!({"heldRemovals": null}));
    browser.until_shows(".finding", "fleetctl resume cluster/prod");
    browser.until_shows("#notices .open", "That removal waits for the paused cluster prod");
    assert!(!browser.text("main").contains("This takes seconds"));
    for command in ["why", "status"] {
        until_prints(&app.hub, &[command, "shop"], &["waits for the paused cluster prod"]);
    }
}

#[test]
fn a_missing_path_has_one_account_and_its_bundle_is_marked_everywhere() {
    let workspace = world().workspace("page-path");
    let _clusters = dev_and_prod(&workspace);
    let app = workspace.app("shop");
    app.deploy(folder("web", "1") + folder("cart", "1"), json!({"paths": ["web", "cart"]}));
    app.until_ready();
    app.repo.remove(&["cart"]);

    let (dashboard, browser) = open("page-path", &workspace.hub, "/gitrepo/page-path/shop");
    browser.until_shows(".finding .approve", "Approve");
    let page = browser.text("#why-it-is-not-ready") + &app.fleetctl(&["why", "shop"]).stdout;
    for promise in ["nothing is removed", "Nothing is deleted", "not removed until"] {
        assert!(!page.contains(promise), "{page}");
    }
    assert!(page.contains("only if you approve") && page.contains("On dev, prod:\n  bundle shop-cart"), "{page}");

    let marks_by_page = [
        ("/bundles", 1),
        ("/map", 1),
        // Its heading, and the row of each cluster.
        ("/bundle/page-path/shop-cart", 3),
        ("/cluster/page-path/prod", 1),
        ("/deployment/page-path/shop-cart/page-path/dev", 1),
        ("/bundle/page-path/shop-web", 0),
    ];
    for (path, marks) in marks_by_page {
        browser.open(&dashboard.link_to(path));
        assert_eq!(browser.texts(".removal"), vec!["To be removed"; marks], "{path}");
    }
    until_prints(&app.hub, &["status"], &["ToBeRemoved"]);
}

#[test]
fn an_approved_removal_names_the_paused_cluster_that_it_waits_for() {
    let workspace = world().workspace("page-paused");
    let [dev, _prod] = dev_and_prod(&workspace);
    let app = workspace.app("shop");
    let brake = json!({"deletionBrake": {"maxDeployments": 0, "maxPercent": 0}});
    app.deploy(folder("web", "1") + folder("cart", "1"), brake);
    app.until_ready();
    app.hub.patch("Cluster", "prod", json!({"spec": {"paused": true}}));
    app.repo.remove(&["cart"]);

    let (_dashboard, browser) = open("page-paused", &workspace.hub, "/gitrepo/page-paused/shop");
    browser.until_shows("main", "On prod, it then waits until the pause ends");
    browser.click("Approve");
    browser.confirm();
    until("the bundle leaves dev", || dev.deployment("shop-cart").is_null() && app.bundle("shop-cart").is_null());
    browser.until_shows(".finding.paused", "fleetctl resume cluster/prod");
    until("nothing promises haste", || !browser.text("main").contains("This takes seconds"));
    until_prints(&app.hub, &["why", "shop"], &["fleetctl resume cluster/prod"]);
    until_prints(&app.hub, &["status", "shop"], &["prod"]);
}
