//! The map, the filters and the search.

use fleet_e2e::*;

use super::{READ, as_reader, dev_and_prod, folder, open};

#[test]
fn the_map_says_what_the_other_pages_say() {
    let workspace = world().workspace("page-map");
    let [dev, _prod] = dev_and_prod(&workspace);
    let _new = workspace.silent_cluster("new", json!({"tier": "spare"}));
    let app = workspace.app("shop");
    let targets = json!({"targets": [{"clusterSelector": {"matchLabels": {"tier": "web"}}}]});
    app.deploy(folder("web", "1") + folder("cart", "1"), targets);
    app.until_ready();
    let (dashboard, browser) = open("page-map", &workspace.hub, "/map?group=tier");
    browser.until_shows(".map", "tier=spare · 0 of 1 cluster ready");

    browser.run("document.querySelector('.map td a.absent').click()");
    browser.until_shows("#not-for-this-cluster", "tier");

    dev.answer(false);
    dev.report(
        "shop-web",
        json!({"nonModified": false, "modifiedStatus": [{"kind": "ConfigMap", "name": "web", "missing": true}]}),
    );
    dev.report("shop-cart", json!({"conditions": [{"type": "Deployed", "status": "False", "message": "no"}]}));
    browser.open(&dashboard.link_to("/map?state=drifted"));
    until_eq("the rows", || browser.texts(".map tbody th > a:first-child"), ["dev"]);

    app.commit(files! {"web/fleet.yaml" => "helm: [\n"});
    browser.open(&dashboard.link_to("/map?q=prod"));
    until_eq("the cells", || browser.texts(".map td a"), ["Ready", "Failed"]);
    browser.click("Failed");
    browser.until_shows(".heading .badge", "Failed");
    browser.until_shows(".finding", "Folder web cannot be read");
    browser.open(&dashboard.link_to("/clusters?q=prod"));
    browser.until_shows(".list", "Failed");
}

#[test]
fn filters_find_pauses_selectors_and_earlier_commits() {
    let workspace = world().workspace("page-filters");
    let _clusters = dev_and_prod(&workspace);
    let app = workspace.app("shop");
    let first = app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    app.commit(files! {"a.yaml" => config_map("a", "2")});
    app.until_ready();
    app.edit(json!({"paused": true}));
    app.until_ready();

    let (dashboard, browser) = open("page-filters", &workspace.hub, "/");
    let search = format!("/sources?q={first:.7}");
    let cases = [
        ("/sources?state=paused", &["shop"][..]),
        ("/sources?state=Paused", &["shop"]),
        (&search, &["shop"]),
        ("/clusters?q=env=prod,tier=web", &["prod"]),
        ("/clusters?q=env!=prod", &["dev"]),
        ("/clusters?q=env in (dev, qa)", &["dev"]),
    ];
    for (path, expected) in cases {
        browser.open(&dashboard.link_to(path));
        assert_eq!(browser.texts(".list td:first-child a"), expected, "{path}");
    }
}

#[test]
fn clusters_of_one_name_are_told_apart() {
    let workspaces = ["page-east", "page-west"].map(|name| world().workspace(name));
    let _clusters = workspaces.each_ref().map(|workspace| workspace.silent_cluster("twin", json!({})));
    let dashboard = Dashboard::start(world(), "page-twins", &workspaces[0].hub, &["-A"]);
    let browser = Browser::start(world());
    browser.open(&dashboard.link_to("/clusters?q=twin"));
    until_eq("the clusters", || browser.texts(".list td:first-child a"), ["page-east/twin", "page-west/twin"]);
    browser.open(&dashboard.link_to("/cluster/page-west/twin"));
    browser.until_shows(".finding", "page-west/twin");
}

#[test]
fn who_may_not_list_clusters_is_told_so_and_not_that_there_are_none() {
    let workspace = world().workspace("page-tenant");
    let _clusters = dev_and_prod(&workspace);
    let app = workspace.app("shop");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    let tenant = as_reader(&workspace.hub);
    let rules = json!([{"apiGroups": ["fleet.cattle.io"], "resources": ["gitrepos", "bundles"], "verbs": READ}]);
    workspace.hub.patch("Role", "reader", json!({"rules": rules}));

    let (dashboard, browser) = open("page-tenant", &tenant, "/");
    browser.until_shows("h1", "2 of 2");
    assert!(!browser.text(".totals").contains("Clusters"));
    for path in ["/map", "/deployment/page-tenant/shop/page-tenant/dev"] {
        browser.open(&dashboard.link_to(path));
        browser.until_shows("main", "You may not list Clusters");
    }
}
