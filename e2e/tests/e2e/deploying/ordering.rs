//! `dependsOn`.

use fleet_e2e::*;

use super::*;

#[test]
fn a_dependant_is_deployed_after_its_dependency_and_removed_before() {
    let app = world().app("order-chain");
    let held = with(config_map("web", "1"), json!({"metadata": {"finalizers": ["example.test/drain"]}}));
    app.deploy(
        folder("db", "", deployment("db", "db-held:1")) + folder("web", "dependsOn: [{name: order-chain-db}]", held),
        json!({}),
    );
    until_agent_says(&app, "order-chain-web", "dependent bundle(s) are not ready: [order-chain-db]");
    assert_eq!(app.bundle_deployment("one", "order-chain-web")["status"]["display"]["state"], "WaitApplied");
    assert!(!app.one.exists("ConfigMap", "web"));
    app.one.set_pods("app=db", Behaviour::Healthy);
    app.until_ready();

    app.delete();
    until_order_says(&app, "order-chain-db", "order-chain-web, which depends on it");
    until_order_says(&app, "order-chain-web", "example.test/drain");
    assert!(app.one.exists("Deployment", "db"));
    app.one.patch("ConfigMap", "web", json!({"metadata": {"finalizers": null}}));
    until("the dependency goes", || !app.one.exists("Deployment", "db"));
}

#[test]
fn cycles_and_missing_bundles_are_named() {
    let app = world().app("order-cycle");
    let bundle =
        |name, needs| folder(name, &format!("dependsOn: [{{name: order-cycle-{needs}}}]"), config_map(name, "1"));
    app.deploy(bundle("a", "b") + bundle("b", "a") + bundle("c", "typo"), json!({}));
    until_agent_says(&app, "order-cycle-a", "cycle: order-cycle-a -> order-cycle-b -> order-cycle-a");
    until_agent_says(&app, "order-cycle-c", "the bundle order-cycle-typo of dependsOn");
    app.commit(folder("b", "", config_map("b", "1")) + bundle("c", "a"));
    app.until_ready();
}

#[test]
fn an_object_moves_to_a_dependant_without_a_deadlock() {
    let app = world().app("order-move");
    let after_db = "dependsOn: [{name: order-move-db}]";
    app.deploy(
        folder("db", "", config_map("db", "1") + &config_map("moves", "1"))
            + folder("web", after_db, config_map("web", "1")),
        json!({}),
    );
    app.until_ready();
    let uid = app.one.uid("ConfigMap", "moves");
    app.commit(
        folder("db", "", config_map("db", "1"))
            + folder("web", after_db, config_map("web", "1") + &config_map("moves", "1")),
    );
    app.until_ready();
    assert_eq!(app.one.uid("ConfigMap", "moves"), uid);

    // A dependant that stays is not waited for.
    app.repo.remove(&["db"]);
    until("the dependency goes", || {
        assert!(!order(&app, "order-move-db")["status"].to_string().contains("depends on it"));
        !app.one.exists("ConfigMap", "db")
    });
}
