//! The versions table, and promotion and rollback from it.

use fleet_e2e::*;

use super::{as_reader, folder, open, until_prints};
use crate::versions::{answering_cluster, commit_on, stages, until_healthy_in};

const PROMOTE: &str = "Promote to prod…";

#[test]
fn a_promotion_names_the_version_whose_diff_was_shown() {
    let workspace = world().workspace("page-promote");
    let dev = workspace.cluster("dev", json!({"stage": "dev"}));
    let prod = answering_cluster(&workspace, "prod", "prod");
    let app = workspace.app("shop");
    let shown_commit = app.deploy(folder("web", "<i>shown</i>"), stages(true));
    let (_dashboard, browser) = open("page-promote", &workspace.hub, "/versions");
    browser.until_shows("#versions .obstacle", "Not fit for prod");
    assert_eq!(browser.texts("main .button"), [""; 0]);

    dev.answer(true);
    let shown = until_healthy_in(&app, "shop-web", &shown_commit, "dev");
    browser.until_shows("#versions", "Awaits promotion");
    browser.click(PROMOTE);
    browser.until_shows("#diff", "<i>shown</i>");

    let later_commit = app.commit(folder("web", "later"));
    until_healthy_in(&app, "shop-web", &later_commit, "dev");
    browser.type_into("Reason", "<b>CHG-1</b>");
    browser.click(&format!("Promote shop-web@{shown} to prod"));
    browser.until_shows("#who-did-what", "<b>CHG-1</b>");
    browser.until_shows("#who-did-what", &format!("shop-web@{shown}"));
    until_eq("what prod has", || commit_on(&prod, "shop-web"), json!(shown_commit));
    browser.until_shows("#versions", PROMOTE);

    let reader = Dashboard::start(world(), "page-promote-reader", &as_reader(&workspace.hub), &[]);
    let read_only = Dashboard::start(world(), "page-promote-read-only", &workspace.hub, &["--read-only"]);
    for dashboard in [reader, read_only] {
        browser.open(&dashboard.link_to("/versions"));
        browser.until_shows("#versions", &shown);
        assert_eq!(browser.texts("main .button"), [""; 0]);
        browser.open(&dashboard.link_to("/promote/bundle/page-promote/shop-web?to=prod"));
        browser.until_shows("#obstacle", "cannot be done");
        assert_eq!(browser.texts("main button"), [""; 0]);
    }
}

#[test]
fn a_rollback_is_made_beside_its_diff() {
    let workspace = world().workspace("page-roll-back");
    let dev = answering_cluster(&workspace, "dev", "dev");
    let app = workspace.app("shop");
    let good_commit = app.deploy(folder("web", "good"), stages(false));
    until_healthy_in(&app, "shop-web", &good_commit, "dev");
    let bad_commit = app.commit(folder("web", "bad"));
    let bad = until_healthy_in(&app, "shop-web", &bad_commit, "dev");

    let (_dashboard, browser) = open("page-roll-back", &workspace.hub, "/versions");
    browser.click("Roll back…");
    browser.until_shows("#diff del", "bad");
    browser.until_shows("#diff ins", "good");
    browser.click(&format!("Roll back shop-web@{bad}"));
    browser.until_shows("#versions", "Rolled back");
    browser.until_shows("#who-did-what", "rollback shop");
    until_eq("what dev has", || commit_on(&dev, "shop-web"), json!(good_commit));
    until("no second rollback is offered", || browser.texts("main .button").is_empty());
}

#[test]
fn a_rollback_is_noted_only_where_it_applies() {
    let workspace = world().workspace("page-noted");
    let _clusters = ["east", "west"].map(|name| answering_cluster(&workspace, name, "dev"));
    let app = workspace.app("shop");
    app.deploy(folder("web", "good") + folder("cart", "1"), stages(false));
    app.until_ready();
    let bad_commit = app.commit(folder("web", "bad"));
    let bad = until_healthy_in(&app, "shop-web", &bad_commit, "dev");
    app.hub.fleetctl(&["rollback", "bundle/shop-web", "--cluster=east", "--wait"]).ok();

    let words = format!("rolled back version {bad} of shop-web on page-noted/east");
    let (dashboard, browser) = open("page-noted", &workspace.hub, "/versions");
    until_eq("the clusters of each row", || browser.texts("#versions td.named").concat().matches("east").count(), 2);
    let is_noted_by_page = [
        ("/gitrepo/page-noted/shop", true),
        ("/bundle/page-noted/shop-web", true),
        ("/deployment/page-noted/shop-web/page-noted/east", true),
        ("/deployment/page-noted/shop-web/page-noted/west", false),
        ("/bundle/page-noted/shop-cart", false),
    ];
    for (path, is_noted) in is_noted_by_page {
        browser.open(&dashboard.link_to(path));
        let notices = browser.text("#notices");
        assert!(if is_noted { notices.contains(&words) } else { notices.is_empty() }, "{path}: {notices}");
    }
    until_prints(&app.hub, &["why", "bundle/shop-web"], &[&words]);
    assert!(!app.hub.fleetctl(&["why", "bundle/shop-cart"]).ok().contains("rolled back"));
}
