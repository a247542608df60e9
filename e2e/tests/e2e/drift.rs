//! A real edit is always drift, what Kubernetes and controllers do never is, and `correctDrift` undoes only the former.

use fleet_e2e::*;

fn corrected() -> Value {
    json!({"correctDrift": {"enabled": true}})
}

fn modified(app: &App) -> Value {
    app.bundle_deployment("one", &app.name)["status"]["modifiedStatus"].take()
}

/// Shows that nothing else counts as drift: waits until an edit of the ConfigMap `canary` is all that is reported.
#[track_caller]
fn assert_only_a_real_edit_shows(app: &App) {
    app.one.patch("ConfigMap", "canary", json!({"data": {"value": "edited"}}));
    let names =
        || modified(app).as_array().into_iter().flatten().map(|entry| entry["name"].clone()).collect::<Vec<_>>();
    until_eq("what has drifted", names, ["canary"]);
    app.one.patch("ConfigMap", "canary", json!({"data": {"value": "1"}}));
    app.until_ready();
}

/// A Deployment that the API server stores in other words than these.
fn respelt(name: &str) -> String {
    let container = json!({
        "name": "main", "image": "web:1", "args": [], "env": [{"name": "EMPTY", "value": ""}],
        "resources": {"requests": {"cpu": 0.5, "memory": "1024Mi"}},
    });
    let spec = json!({"replicas": 1, "template": {"spec": {"hostNetwork": false, "containers": [container]}}});
    with(deployment(name, "web:1"), json!({"spec": spec}))
}

#[test]
fn an_edit_is_shown_with_its_field_and_manager() {
    let app = world().app("edited");
    app.deploy(files! {"web.yaml" => respelt("web") + &service("web")}, json!({}));
    app.until_ready();

    app.one.kubectl(&["set", "image", "deployment/web", "main=web:2"]).ok();
    app.until_says(&["deployment.apps edited/web modified", "containers[name=main].image", "by kubectl-set"]);
    assert_eq!(modified(&app)[0]["fields"], json!(["spec.template.spec.containers[name=main].image"]));
    app.one.kubectl(&["set", "image", "deployment/web", "main=web:1"]).ok();
    app.until_ready();

    app.one.patch("Service", "web", json!({"spec": {"selector": {"track": "canary"}}}));
    app.until_says(&["service.v1 edited/web modified", r#"{"spec":{"selector":{"track":null}}}"#]);
    app.one.patch("Service", "web", json!({"metadata": {"labels": null}}));
    app.until_says(&["service.v1 edited/web is not owned by us"]);
    app.one.delete("Deployment", "web");
    app.until_says(&["deployment.apps edited/web missing"]);
}

#[test]
fn what_kubernetes_and_controllers_do_is_no_drift() {
    let app = world().app("no-drift");
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    app.one.create(
        "HorizontalPodAutoscaler",
        "web",
        json!({"spec": {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 3}}),
    );
    let webhook = json!({
        "name": "check.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"service": {"namespace": "no-drift", "name": "web"}, "caBundle": "Cg=="},
    });
    let objects = respelt("web")
        + &service("web")
        + &secret("login", "1")
        + &config_map("canary", "1")
        + &object(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            "no-drift",
            json!({"webhooks": [webhook]}),
        );
    app.deploy(files! {"fleet.yaml" => "defaultNamespace: no-drift", "all.yaml" => objects}, unconfined());
    app.until_ready();

    app.one.patch("Deployment", "web/scale", json!({"spec": {"replicas": 2}}));
    let inject = r#"[{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "aW5qZWN0ZWQ="}]"#;
    app.one.kubectl(&["patch", "validatingwebhookconfiguration", "no-drift", "--type=json", "-p", inject]).ok();
    app.one.kubectl(&["rollout", "restart", "deployment/web"]).ok();
    app.one.patch(
        "Secret",
        "login",
        json!({"metadata": {"labels": {"backup": "daily"}}, "stringData": {"added": "1"}}),
    );
    assert_only_a_real_edit_shows(&app);
}

#[test]
fn secret_data_never_reaches_a_status() {
    let app = world().app("secret-drift");
    app.deploy(files! {"login.yaml" => secret("login", "old-password")}, json!({}));
    app.until_ready();
    let old = app.one.get("Secret", "login")["data"]["value"].take();
    let new =
        app.one.patch("Secret", "login", json!({"stringData": {"value": "new-password"}}))["data"]["value"].take();
    app.until_says(&["secret.v1 secret-drift/login modified", "data.value"]);

    let shown = [app.gitrepo(), app.bundle(&app.name), app.bundle_deployment("one", &app.name)];
    let shown = shown.map(|object| object["status"].to_string()).concat();
    for value in [old.as_str().unwrap(), new.as_str().unwrap(), "-password"] {
        assert!(!shown.contains(value), "{value} is in {shown}");
    }
}

#[test]
fn compare_patches_exempt_differences_without_a_redeploy() {
    let app = world().app("compare-patches");
    let objects = ["canary", "pointed-at", "operated-on", "optional-1"].map(|name| config_map(name, "1")).concat();
    app.deploy(files! {"all.yaml" => objects, "fleet.yaml" => "diff: {comparePatches: []}"}, json!({}));
    app.until_ready();
    for name in ["pointed-at", "operated-on"] {
        app.one.patch("ConfigMap", name, json!({"data": {"value": "2"}}));
    }
    app.one.delete("ConfigMap", "optional-1");
    until_eq("the drifted objects", || modified(&app).as_array().map_or(0, Vec::len), 3);

    let options = r#"
diff:
  comparePatches:
    - {apiVersion: v1, kind: "Config*", name: pointed-at, jsonPointers: [/data/value]}
    - {apiVersion: v1, kind: ConfigMap, namespace: compare-patches, name: operated-on, operations: [{op: remove, path: /data}]}
    - {apiVersion: v1, kind: ConfigMap, namespace: compare-patches, name: "^optional-", operations: [{op: ignore}]}
"#;
    app.commit(files! {"fleet.yaml" => options});
    app.until_ready();
    for name in ["pointed-at", "operated-on"] {
        app.one.patch("ConfigMap", name, json!({"data": {"value": "3"}}));
    }
    app.one.delete("ConfigMap", "optional-1");
    assert_only_a_real_edit_shows(&app);
}

#[test]
fn drift_is_corrected_in_place_and_exempt_fields_stay() {
    let app = world().app("corrected");
    app.one.apply(definition("Widget", "corrected.example.test"));
    let options =
        "diff: {comparePatches: [{apiVersion: corrected.example.test/v1, kind: Widget, jsonPointers: [/spec/tuned]}]}";
    let widget = object("corrected.example.test/v1", "Widget", "a", json!({"spec": {"size": 1, "tuned": 1}}));
    app.deploy(files! {"fleet.yaml" => options, "all.yaml" => widget + &config_map("a", "1")}, corrected());
    app.until_ready();

    let kind = "Widget.corrected.example.test";
    let uid = app.one.uid(kind, "a");
    app.one.patch(kind, "a", json!({"spec": {"size": 2, "tuned": 2}}));
    until_eq("the widget", || app.one.get(kind, "a")["spec"].take(), json!({"size": 1, "tuned": 2}));
    assert_eq!(app.one.uid(kind, "a"), uid);

    app.one.delete("ConfigMap", "a");
    until_eq("the ConfigMap", || app.one.value("a"), "1");
    app.until_ready();
    assert_eq!(app.one.revision(&app.name).0, 1);
}

#[test]
fn a_pruned_object_that_comes_back_is_extra() {
    let app = world().app("extra");
    app.deploy(files! {"all.yaml" => config_map("a", "1") + &config_map("b", "1")}, json!({}));
    app.until_ready();
    let backup = merged(app.one.get("ConfigMap", "b"), &json!({"metadata": {"resourceVersion": null, "uid": null}}));
    app.commit(files! {"all.yaml" => config_map("a", "1")});
    app.until_ready();

    app.one.create("ConfigMap", "b", backup);
    app.until_says(&["configmap.v1 extra/b extra"]);
    app.edit(corrected());
    until("it is pruned again", || !app.one.exists("ConfigMap", "b"));
    app.until_ready();
}

#[test]
fn a_fight_with_another_controller_is_named() {
    let app = world().app("fight");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, corrected());
    app.until_ready();
    until("the GitRepo names the opponent", || {
        if app.one.value("a") == "1" {
            let edit = r#"{"data": {"value": "theirs"}}"#;
            app.one.kubectl(&["patch", "configmap", "a", "--field-manager=tuner", "-p", edit]).ok();
        }
        app.says().contains("correctDrift is backing off, as tuner keeps undoing the correction")
    });
    // The message may be of the round before the last edit, and so may a Ready that follows it.
    until("the last edit is undone", || app.one.value("a") == "1" && app.is_ready());
}

#[test]
fn a_restarted_agent_sees_the_edits_that_it_missed_and_nothing_else() {
    let world = World::private(1);
    let app = world.app("restart");
    let expiring = with(job("migrate", "task:1"), json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    let objects = respelt("web") + &expiring + &secret("login", "1") + &config_map("a", "1") + &config_map("b", "1");
    app.deploy(files! {"all.yaml" => objects}, json!({}));
    app.until_ready();
    until("the Job has expired", || !app.one.exists("Job", "migrate"));

    world.agent("one").kill();
    app.one.patch("ConfigMap", "a", json!({"data": {"value": "edited"}}));
    app.one.delete("ConfigMap", "b");
    world.agent("one").start().unwrap();
    let found = until_some("drift", || modified(&app).as_array().cloned());
    let found: Vec<_> = found.iter().map(|entry| (entry["name"].as_str().unwrap(), entry["missing"] == true)).collect();
    assert_eq!(found, [("a", false), ("b", true)]);

    app.edit(corrected());
    app.until_ready();
    assert_eq!([app.one.value("a"), app.one.value("b")], ["1", "1"]);
    assert!(!app.one.exists("Job", "migrate"), "the Job ran again");
}
