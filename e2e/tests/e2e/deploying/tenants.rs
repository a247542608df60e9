//! A bundle with a `serviceAccount` has that account's rights and no others.

use fleet_e2e::*;

use super::*;

const AGENT_NAMESPACE: &str = "cattle-fleet-system";

/// Makes the account named like the app master of the app's namespace.
fn admit(app: &App) {
    make_namespace(app);
    app.one.create("Role", "tenant", json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]}));
    let subjects = [json!({"kind": "ServiceAccount", "name": app.name, "namespace": AGENT_NAMESPACE})];
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "tenant"});
    app.one.create("RoleBinding", "tenant", json!({"subjects": subjects, "roleRef": role}));
    app.one.within(AGENT_NAMESPACE).create("ServiceAccount", &app.name, json!({}));
}

#[test]
fn a_tenant_can_neither_write_nor_read_outside_its_namespace() {
    let app = world().app("tenant-bounds");
    let outside = app.one.within("default");
    outside.create("Secret", "tenant-private", json!({"stringData": {"values.yaml": "word: private"}}));
    let template = |text: String| chart("", "", files! {"all.yaml" => text});
    app.deploy(
        options(&app, "") + template(config_map("a", "1")),
        json!({"targetNamespace": null, "serviceAccount": app.name}),
    );
    app.until_says(&["service account tenant-bounds does not exist"]);
    admit(&app);
    app.until_ready();

    let elsewhere = with(config_map("tenant-stray", "1"), json!({"metadata": {"namespace": "default"}}));
    app.commit(template(elsewhere.clone()));
    app.until_says(&["forbidden", "tenant-stray", "system:serviceaccount:cattle-fleet-system:tenant-bounds"]);
    app.commit(template(config_map("a", "1") + &hook(elsewhere, "pre-upgrade")));
    until_eq("the hook is refused", || app.one.revision(&app.name), (2, "failed".to_owned()));
    assert!(!outside.exists("ConfigMap", "tenant-stray"));

    app.commit(template(config_map("a", "{{ lookup `v1` `Secret` `default` `tenant-private` | toJson | b64enc }}")));
    app.until_says(&["lookup", "forbidden"]);
    let values_from = "helm: {valuesFrom: [{secretKeyRef: {name: tenant-private, namespace: default}}]}";
    app.commit(options(&app, values_from) + template(config_map("a", "{{ .Values.word }}")));
    app.until_says(&["failed to read secret.v1 default/tenant-private", "forbidden"]);
    assert_eq!(app.one.value("a"), "1");
}

#[test]
fn an_uninstall_has_only_the_tenants_rights() {
    let app = world().app("tenant-removal");
    admit(&app);
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({"serviceAccount": app.name}));
    app.until_ready();
    let allow = |verbs: &[&str]| {
        app.one.patch("Role", "tenant", json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]}))
    };
    allow(&["get", "list", "update"]);
    app.delete();
    until_order_says(&app, &app.name, "forbidden");
    assert_eq!(app.one.value("a"), "1");
    allow(&["*"]);
    until("it is uninstalled", || !app.one.exists("ConfigMap", "a"));
}

#[test]
fn an_upgrade_lists_secrets_only_for_a_long_history() {
    let app = world().app("tenant-history");
    admit(&app);
    let allow = |verbs: &[&str]| {
        app.one.patch("Role", "tenant", json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]}))
    };
    let version = |number: u64| {
        options(&app, "helm: {maxHistory: 10}") + files! {"a.yaml" => config_map("a", &number.to_string())}
    };
    allow(&["get", "create", "update", "patch", "delete"]);
    app.deploy(version(1), json!({"serviceAccount": app.name}));
    app.until_ready();
    for number in 2..=11 {
        if number == 5 {
            allow(&["*"]);
        }
        app.commit(version(number));
        until_eq("the value", || app.one.value("a"), number.to_string());
        app.until_ready();
    }
    assert_eq!(app.one.revision(&app.name), deployed(11));
    until_eq("the number of records", || app.one.list("Secret", "owner=helm").len(), 10);
}

#[test]
fn a_restriction_admits_only_namespaces_with_its_labels() {
    let app = world().app("tenant-selector");
    let resources = [json!({"name": "a.yaml", "content": config_map("a", "1")})];
    let selector = json!({"matchLabels": {"tenant": "shop"}});
    let spec = json!({"namespace": app.name, "allowedTargetNamespaceSelector": selector, "resources": resources, "targets": [{"clusterName": "one"}]});
    app.hub.create("Bundle", &app.name, json!({"spec": spec}));
    until_agent_says(&app, &app.name, "does not exist, and must already match");
    make_namespace(&app);
    until_agent_says(&app, &app.name, "its labels do not match");
    app.one.patch("Namespace", &app.name, json!({"metadata": {"labels": {"tenant": "shop"}}}));
    until_eq("it deploys", || app.one.value("a"), "1");
    app.hub.delete("Bundle", &app.name);
}
