//! What is not known counts against deleting, and is deleted once it is known.

use fleet_e2e::*;

use super::*;

#[test]
fn a_namespace_in_which_another_git_repo_lives_outlasts_a_restart() {
    let world = World::private(1);
    let [infra, team] = ["infra", "team"].map(|name| world.app(name));
    let spec = json!({"targetNamespace": null, "deletionBrake": {"disabled": true}});
    infra.deploy(options(&infra, "") + files! {"ns.yaml" => object("v1", "Namespace", "shop", json!({}))}, spec);
    infra.until_ready();
    // The large object makes its release slower to read than the removal is to start.
    let data = with(config_map("data", "1"), json!({"metadata": {"namespace": "shop"}}));
    let ballast = config_map("ballast", &"x".repeat(900_000));
    team.deploy(options(&team, "") + files! {"all.yaml" => data + &ballast}, unconfined());
    team.until_ready();

    let agent = world.agent("one");
    agent.kill();
    infra.delete();
    infra.until_gone();
    agent.start().unwrap();
    until("the order is done", || order(&infra, "infra").is_null());
    assert_eq!(infra.one.get("Namespace", "shop")["status"]["phase"], "Active");
}

#[test]
fn an_object_waits_for_a_dependant_that_cannot_render() {
    let app = world().app("unsure-typo");
    let second = |templates: String| {
        chart("b", "", files! {"all.yaml" => templates})
            + files! {"b/fleet.yaml" => "dependsOn: [{name: unsure-typo-a}]"}
    };
    app.deploy(
        folder("a", "", config_map("a", "1") + &config_map("mover", "1")) + second(config_map("b", "1")),
        json!({}),
    );
    app.until_ready();

    let broken = config_map("b", "{{ .Values.no.such }}") + &config_map("mover", "1");
    app.commit(folder("a", "", config_map("a", "1")) + second(broken));
    until_agent_says(&app, "unsure-typo-b", "nil pointer");
    until_agent_says(&app, "unsure-typo-a", "until the bundle unsure-typo-b renders");
    assert!(app.one.exists("ConfigMap", "mover"));

    app.commit(second(config_map("b", "2")));
    app.until_ready();
    assert!(!app.one.exists("ConfigMap", "mover"));
}

#[test]
fn an_object_that_moves_to_a_waiting_bundle_and_is_then_dropped_is_deleted() {
    let app = world().app("unsure-dropped");
    let [a, b, mover] = ["a", "b", "mover"].map(|name| config_map(name, "1"));
    app.deploy(folder("a", "", a.clone() + &mover) + folder("b", "", b.clone()), json!({}));
    app.until_ready();
    app.commit(folder("a", "", a) + folder("b", "dependsOn: [{name: absent}]", b.clone() + &mover));
    until_eq("the first bundle is upgraded", || app.one.revision("unsure-dropped-a"), deployed(2));
    assert!(app.one.exists("ConfigMap", "mover"));
    app.commit(folder("b", "", b));
    until("it is deleted", || !app.one.exists("ConfigMap", "mover"));
}

#[test]
fn a_commit_is_not_ready_while_a_finalizer_holds_what_it_dropped() {
    let app = world().app("unsure-finalizer");
    let stuck = with(config_map("stuck", "1"), json!({"metadata": {"finalizers": ["example.test/slow"]}}));
    app.deploy(files! {"a.yaml" => config_map("a", "1"), "stuck.yaml" => stuck}, json!({}));
    app.until_ready();
    app.repo.remove(&["stuck.yaml"]);
    app.until_says(&["stuck to be deleted", "example.test/slow"]);
    assert!(!app.is_ready());
    app.one.patch("ConfigMap", "stuck", json!({"metadata": {"finalizers": null}}));
    app.until_ready();
}

#[test]
fn failed_attempts_leave_few_records_and_in_the_end_no_objects() {
    let app = world().app("unsure-records");
    app.deploy(
        files! {"fleet.yaml" => "", "a.yaml" => config_map("a", "0"), "b.yaml" => config_map("attempt-0", "1")},
        json!({}),
    );
    app.until_ready();
    for attempt in 1..=5 {
        let name = format!("attempt-{attempt}");
        // No attempt can finish, since nothing is pruned while a sibling cannot render.
        app.commit(files! {"b.yaml" => config_map(&name, "1"), "broken/fleet.yaml" => "", "broken/a.yaml" => "a: ["});
        until("it is applied", || app.one.exists("ConfigMap", &name));
    }
    assert_eq!(app.one.list("Secret", "owner=helm").len(), 3);
    assert!(app.one.exists("ConfigMap", "attempt-1"));

    app.repo.remove(&["b.yaml", "broken"]);
    app.until_ready();
    assert!((0..=5).all(|attempt| !app.one.exists("ConfigMap", &format!("attempt-{attempt}"))));
}
