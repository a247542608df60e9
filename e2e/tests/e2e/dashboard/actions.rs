//! The buttons, and the notices that follow them.

use fleet_e2e::*;

use super::{as_reader, dev_and_prod, folder, open};

#[test]
fn a_notice_is_dated_and_follows_its_action_to_the_end() {
    let workspace = world().workspace("page-notices");
    let _clusters = dev_and_prod(&workspace);
    let app = workspace.app("shop");
    let brake = json!({"deletionBrake": {"maxDeployments": 0, "maxPercent": 0}});
    app.deploy(folder("web", "1") + folder("cart", "1") + folder("till", "1"), brake);
    app.until_ready();
    let (_dashboard, browser) = open("page-notices", &workspace.hub, "/gitrepo/page-notices/shop");

    browser.click("Pause");
    browser.until_shows("#notices .open", "paused");
    assert_eq!(browser.texts("#notices .open time").len(), 1);
    browser.click("Resume");
    browser.confirm();
    browser.until_shows("#notices", "The pause ended");

    app.repo.remove(&["cart"]);
    browser.click("Approve");
    browser.confirm();
    browser.until_shows("#notices", "That removal ended");
    app.repo.remove(&["till"]);
    browser.until_shows(".finding", "bundle shop-till");
    browser.until_shows("#notices", "It does not cover the removal that awaits approval now");
}

#[test]
fn a_forced_update_names_its_pause_and_ends_although_something_else_is_wrong() {
    let workspace = world().workspace("page-forced");
    let _clusters = dev_and_prod(&workspace);
    let app = workspace.app("shop");
    app.deploy(folder("web", "1") + folder("cart", "1"), json!({}));
    app.until_ready();
    app.commit(files! {"cart/fleet.yaml" => "helm: [\n"});
    app.hub.patch("Cluster", "prod", json!({"spec": {"paused": true}}));

    let (dashboard, browser) = open("page-forced", &workspace.hub, "/cluster/page-forced/prod");
    browser.click("Force update");
    browser.confirm();
    browser.until_shows("#notices", "The update waits until the pause ends");
    browser.open(&dashboard.link_to("/gitrepo/page-forced/shop"));
    browser.until_shows(".finding", "Folder cart cannot be read");
    browser.click("Force update");
    browser.confirm();
    browser.until_shows("#notices .open", "The update waits for the paused cluster prod");

    app.hub.fleetctl(&["resume", "cluster/prod"]).ok();
    browser.until_shows("#notices", "The update ended");
    browser.until_shows(".heading", "Failed");
}

#[test]
fn no_button_is_offered_that_would_be_refused() {
    let workspace = world().workspace("page-refused");
    let _clusters = dev_and_prod(&workspace);
    let app = workspace.app("shop");
    app.deploy(folder("web", "1") + files! {"web/fleet.yaml" => "paused: true\n"}, json!({}));
    let path = "/bundle/page-refused/shop-web";
    let (_dashboard, browser) = open("page-refused", &workspace.hub, path);
    browser.until_shows(".heading", "Paused");
    assert_eq!(browser.texts("main button"), ["Force update"]);

    let readers = Dashboard::start(world(), "page-refused-reader", &as_reader(&workspace.hub), &[]);
    browser.open(&readers.link_to(path));
    browser.until_shows(".heading", "Paused");
    assert_eq!(browser.texts("main button"), [""; 0]);
}
