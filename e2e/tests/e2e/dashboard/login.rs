//! The shared dashboard behind a login proxy, acting as each user.

use fleet_e2e::*;

use super::{READ, folder, grant};
use crate::versions::{answering_cluster, commit_on, stages, until_healthy_in};

const SECRET: &str = "a-secret-that-only-the-proxy-of-this-test-has";

/// A dashboard with no more rights than the chart gives it.
fn start(name: &str, hub: &Kube) -> Dashboard {
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/fleet");
    let values = r#"dashboard={"enabled": true, "hosts": ["fleet.test"], "login": {"proxySecretName": "proxy"}}"#;
    let rendered = hub.helm(&["template", chart, "-s", "templates/dashboard.yaml", "--set-json", values]).ok();
    let is_rbac = |document: &&str| document.contains("\nkind: ClusterRole");
    let rbac = rendered.split("\n---").filter(is_rbac).collect::<Vec<_>>().join("\n---");
    // All tests share the hub, and so its ClusterRoleBindings.
    let account = format!("{name}-dashboard");
    hub.apply(rbac.replace("fleet-dashboard", &account));
    let by_default = ["template", chart, "--set=dashboard.enabled=true", "--set=dashboard.hosts={fleet.test}"];
    assert!(!hub.helm(&by_default).ok().contains("impersonate"));

    let file = world().scratch().join("secret");
    std::fs::write(&file, format!("{SECRET}\n")).unwrap();
    let secret = format!("--proxy-secret-file={}", file.display());
    let arguments = ["-A", "--behind-proxy", "--host=fleet.test", &secret];
    Dashboard::start(world(), name, &hub.as_account(&account), &arguments)
}

#[test]
fn each_user_sees_and_changes_what_rbac_allows_them() {
    let [red, blue] = ["login-red", "login-blue"].map(|name| world().workspace(name));
    let apps = [red.app("red-shop"), blue.app("blue-shop")];
    for app in &apps {
        app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    }
    grant(&red.hub, "team", json!({"kind": "Group", "name": "red"}), &["get", "list", "watch", "patch"]);
    grant(&blue.hub, "ben", json!({"kind": "User", "name": "ben"}), READ);
    let dashboard = start("login", &red.hub);
    let browser = Browser::start(world());

    let as_ana = dashboard.behind_login_proxy(SECRET, "ana", "staff,red");
    browser.open(&format!("{as_ana}/sources"));
    browser.until_shows(".pulse", "ana");
    assert_eq!(browser.texts(".list td:first-child a"), ["red-shop"]);
    browser.click("red-shop");
    browser.click("Pause");
    browser.until_shows("#notices", "ana");
    assert_eq!(apps[0].gitrepo()["spec"]["paused"], true);

    let as_ben = dashboard.behind_login_proxy(SECRET, "ben", "system:masters");
    browser.open(&format!("{as_ben}/sources"));
    browser.until_shows(".pulse", "ben");
    assert_eq!(browser.texts(".list td:first-child a"), ["blue-shop"]);
    browser.open(&format!("{as_ben}/gitrepo/login-red/red-shop"));
    browser.until_shows("h1", "Nothing is here");
    browser.open(&format!("{as_ben}/gitrepo/login-blue/blue-shop"));
    browser.until_shows("h1", "blue-shop");
    assert_eq!(browser.texts("main button"), [""; 0]);

    let status = |method, path, headers: &[(&str, &str)]| dashboard.request(method, path, headers).0;
    let secret = ("x-fleet-proxy-secret", SECRET);
    let user = |name| ("x-forwarded-user", name);
    let red_group = ("x-forwarded-groups", "red");
    let own_page = ("origin", dashboard.address.as_str());
    let resume = "/gitrepo/login-red/red-shop/resume";
    assert_eq!(status("GET", "/", &[user("ana"), red_group]), 403, "it did not come through the proxy");
    assert_eq!(status("GET", "/events", &[secret]), 403, "it names nobody");
    assert_eq!(status("GET", "/", &[secret, user("ana")]), 403, "without her group she may see nothing");
    assert_eq!(status("GET", "/", &[secret, user("system:admin")]), 403);
    assert_eq!(status("POST", resume, &[secret, user("ana"), red_group, ("origin", "https://other.test")]), 403);
    assert_eq!(status("POST", resume, &[secret, user("ben"), own_page]), 404);
    assert_eq!(status("POST", "/gitrepo/login-blue/blue-shop/pause", &[secret, user("ben"), own_page]), 403);
    assert_eq!(apps.each_ref().map(|app| app.gitrepo()["spec"]["paused"] == true), [true, false]);

    // The open page loses what its user may no longer see.
    blue.hub.delete("RoleBinding", "ben");
    until("the page is emptied", || !browser.text("body").contains("blue-shop"));
}

#[test]
fn a_promotion_is_made_and_recorded_as_the_user_whatever_letters_their_name_has() {
    let workspace = world().workspace("login-promote");
    let _dev = answering_cluster(&workspace, "dev", "dev");
    let prod = answering_cluster(&workspace, "prod", "prod");
    let app = workspace.app("shop");
    let commit = app.deploy(folder("web", "1"), stages(true));
    let version = until_healthy_in(&app, "shop-web", &commit, "dev");
    grant(&workspace.hub, "team", json!({"kind": "Group", "name": "équipe"}), &["get", "list", "watch", "patch"]);
    grant(&workspace.hub, "cleo", json!({"kind": "User", "name": "cleo"}), READ);
    let dashboard = start("login-promote", &workspace.hub);
    let browser = Browser::start(world());

    let as_cleo = dashboard.behind_login_proxy(SECRET, "cleo", "");
    browser.open(&format!("{as_cleo}/promote/bundle/login-promote/shop-web?to=prod"));
    browser.until_shows("#obstacle", "you may not change");

    let as_zoe = dashboard.behind_login_proxy(SECRET, "Zoë", "équipe");
    browser.open(&format!("{as_zoe}/versions"));
    browser.click("Promote to prod…");
    browser.click(&format!("Promote shop-web@{version} to prod"));
    browser.until_shows("#who-did-what", "Zoë");
    until_eq("what prod has", || commit_on(&prod, "shop-web"), json!(commit));
    let actions = app.gitrepo()["status"]["actions"].take();
    assert_eq!((actions.as_array().unwrap().len(), &actions[0]["user"]), (1, &json!("Zoë")));
}
