//! Which fields a deploy removes, and which it leaves to others.

use fleet_e2e::*;

use super::*;

fn web(container: Value, spec: Value) -> String {
    let container = merged(json!({"name": "main", "image": "web:1"}), &container);
    let spec = merged(json!({"template": {"spec": {"containers": [container]}}}), &spec);
    with(deployment("web", "web:1"), json!({"spec": spec}))
}

fn container(app: &App) -> Value {
    app.one.get("Deployment", "web")["spec"]["template"]["spec"]["containers"][0].take()
}

fn autoscaler() -> String {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 5});
    object("autoscaling/v2", "HorizontalPodAutoscaler", "web", json!({"spec": spec}))
}

#[test]
fn what_leaves_git_goes_whoever_owns_it_and_in_one_rollout() {
    let app = world().app("fields-leave");
    let variables = json!([{"name": "DEBUG", "value": "1"}, {"name": "TOKEN", "value": "old"}]);
    let account = json!({"replicas": 0, "template": {"spec": {"serviceAccountName": "default"}}});
    let first = web(json!({"env": variables, "livenessProbe": {"httpGet": {"port": 80}}}), account);
    make_namespace(&app);
    kubectl_with(&app, &["apply"], &first).ok();
    app.deploy(files! {"fleet.yaml" => "helm: {takeOwnership: true}", "web.yaml" => first}, json!({}));
    app.until_ready();
    app.one.kubectl(&["set", "env", "deployment/web", "TOKEN=new", "ADDED=1"]).ok();
    until_eq("the edit is rolled out", || app.one.list("ReplicaSet", "").len(), 2);

    let token = json!({"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "login", "key": "value"}}});
    let second = json!({"env": [token], "livenessProbe": {"tcpSocket": {"port": 80}}});
    app.commit(files! {"web.yaml" => web(second, json!({"replicas": 0, "strategy": {"type": "Recreate"}}))});
    app.until_ready();
    assert_eq!(container(&app)["env"], json!([token, {"name": "ADDED", "value": "1"}]));
    assert!(container(&app)["livenessProbe"]["httpGet"].is_null());
    assert!(app.one.get("Deployment", "web")["spec"]["template"]["spec"]["serviceAccountName"].is_null());
    assert_eq!(app.one.list("ReplicaSet", "").len(), 3);
}

#[test]
fn an_alternative_that_was_chosen_by_hand_gives_way_to_a_repair() {
    let app = world().app("fields-alternative");
    let manifest = web(json!({"livenessProbe": {"httpGet": {"port": 80}}}), json!({"replicas": 0}));
    app.deploy(files! {"web.yaml" => manifest}, json!({"correctDrift": {"enabled": true}}));
    app.until_ready();
    let probe = json!({"httpGet": null, "exec": {"command": ["true"]}, "timeoutSeconds": 7});
    let patch = json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "livenessProbe": probe}]}}}});
    app.one.kubectl(&["patch", "deployment/web", "-p", &patch.to_string()]).ok();
    until("the probe is git's again", || container(&app)["livenessProbe"]["httpGet"].is_object());
    assert_eq!(container(&app)["livenessProbe"]["timeoutSeconds"], 7);
}

#[test]
fn an_edited_field_goes_also_when_its_object_moves() {
    let app = world().app("fields-move");
    let two_keys = with(config_map("a", "1"), json!({"data": {"old": "1"}}));
    app.deploy(folder("first", "", two_keys), json!({}));
    app.until_ready();
    app.one.patch("ConfigMap", "a", json!({"data": {"old": "edited"}}));
    app.commit(folder("first", "", config_map("b", "1")) + folder("second", "", config_map("a", "1")));
    app.until_ready();
    assert_eq!(app.one.get("ConfigMap", "a")["data"], json!({"value": "1"}));
}

#[test]
fn what_drift_exempts_is_not_put_back_until_git_changes_it() {
    let app = world().app("fields-exempt");
    let client = json!({"service": {"namespace": app.name, "name": "web"}, "caBundle": "Cg=="});
    let webhook = json!({
        "name": "check.example.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": client,
    });
    let kind = "ValidatingWebhookConfiguration";
    let webhooks = object("admissionregistration.k8s.io/v1", kind, &app.name, json!({"webhooks": [webhook]}));
    let exempt = options(&app, "diff: {comparePatches: [{apiVersion: v1, kind: ConfigMap, jsonPointers: [/data]}]}");
    let maps = |value| files! {"maps.yaml" => config_map("tuned", "1") + &config_map("changed", value)};
    let scaled = files! {"web.yaml" => web(json!({}), json!({"replicas": 1}))};
    app.one.apply(autoscaler());
    app.deploy(exempt + maps("1") + scaled + files! {"hook.yaml" => webhooks}, unconfined());
    app.until_ready();

    let inject = r#"[{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "aW5qZWN0ZWQ="}]"#;
    app.one.kubectl(&["patch", kind, &app.name, "--type=json", "-p", inject]).ok();
    app.one.patch("Deployment", "web/scale", json!({"spec": {"replicas": 3}}));
    for name in ["tuned", "changed"] {
        app.one.patch("ConfigMap", name, json!({"data": {"value": "tuned"}}));
    }
    app.commit(maps("2") + files! {"web.yaml" => web(json!({}), json!({}))});
    app.until_ready();
    assert_eq!(app.one.get(kind, &app.name)["webhooks"][0]["clientConfig"]["caBundle"], "aW5qZWN0ZWQ=");
    assert_eq!(app.one.get("Deployment", "web")["spec"]["replicas"], 3);
    assert_eq!(["tuned", "changed"].map(|name| app.one.value(name)), ["tuned", "2"]);
}

#[test]
fn git_has_the_count_again_when_the_autoscaler_leaves() {
    let app = world().app("fields-scaler");
    let manifest = web(json!({}), json!({"replicas": 1}));
    app.deploy(files! {"web.yaml" => manifest, "scaler.yaml" => autoscaler()}, json!({}));
    app.until_ready();
    let scale = r#"{"spec": {"replicas": 2}}"#;
    app.one.kubectl(&["patch", "deployment/web", "--field-manager=kube-controller-manager", "-p", scale]).ok();
    app.repo.remove(&["scaler.yaml"]);
    app.until_ready();
    assert_eq!(app.one.get("Deployment", "web")["spec"]["replicas"], 1);
}
