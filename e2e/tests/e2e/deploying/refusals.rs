//! What the API server's schemas and policies let through, and what a refusal leaves unwritten.

use fleet_e2e::*;

use super::*;

/// The definition of `Widget`, whose spec has these properties and obeys these rules.
fn widgets(group: &str, properties: Value, rules: Value) -> String {
    let spec = json!({"type": "object", "properties": properties, "x-kubernetes-validations": rules});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
    with(definition("Widget", group), json!({"spec": {"versions": versions}}))
}

/// In YAML, since a merge patch cannot hold a null.
fn widget(group: &str, spec: &str) -> String {
    format!("---\napiVersion: {group}/v1\nkind: Widget\nmetadata: {{name: a}}\nspec: {spec}\n")
}

#[test]
fn a_custom_resource_may_have_nulls_and_change_its_strategy() {
    let app = world().app("refuse-nulls");
    let group = "nulls.example.test";
    let properties = json!({
        "tags": {"type": "array", "items": {"type": "string"}},
        "values": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        "mode": {"type": "string"},
        "steps": {"type": "integer"},
        "owner": {"type": "string"},
    });
    let rules = json!([{"rule": "self.mode == 'Slow' || !has(self.steps)"}]);
    let manifests = |spec: &str| files! {"widget.yaml" => widget(group, spec)};
    let defined = options(&app, "") + files! {"definition.yaml" => widgets(group, properties, rules)};
    app.deploy(defined + manifests("{mode: Slow, tags: null, values: {unset: null}}"), unconfined());
    app.until_ready();
    let kind = format!("Widget.{group}");
    assert_eq!(app.one.get(&kind, "a")["spec"], json!({"mode": "Slow", "values": {"unset": null}}));

    app.one.patch(&kind, "a", json!({"spec": {"steps": 3, "owner": "operator"}}));
    app.commit(manifests("{mode: Fast, tags: null}"));
    app.until_ready();
    assert_eq!(app.one.get(&kind, "a")["spec"], json!({"mode": "Fast", "owner": "operator"}));

    for values in ["{a: 1}", "{}"] {
        app.commit(manifests(&format!("{{mode: Fast, values: {values}}}")));
        app.until_ready();
    }
    assert_eq!(app.one.get(&kind, "a")["spec"]["values"], json!({}));
}

#[test]
fn only_the_unknown_fields_that_a_release_came_with_are_let_through() {
    let app = world().app("refuse-unknown");
    let web = |image, spec: Value| {
        let misplaced = merged(json!({"replicas": 0, "securityContext": {"runAsNonRoot": true}}), &spec);
        chart("", "", files! {"web.yaml" => with(deployment("web", image), json!({"spec": misplaced}))})
    };
    app.commit(web("web:1", json!({})) + files! {"fleet.yaml" => "helm: {takeOwnership: true}"});
    make_namespace(&app);
    helm_install(&app, &app.name, web("web:1", json!({})), &["--server-side=false"]);
    app.create(json!({}));
    app.until_ready();
    app.commit(web("web:2", json!({})));
    app.until_ready();
    let warnings = app.bundle_deployment("one", &app.name)["status"]["warnings"].to_string();
    assert!(warnings.contains("unknown field spec.securityContext"), "{warnings}");

    app.one.kubectl(&["set", "image", "deployment/web", "main=web:hotfix"]).ok();
    app.until_says(&["modified", "image"]);
    app.commit(web("web:3", json!({"replcas": 3})));
    app.until_says(&["unknown field spec.replcas:"]);
}

#[test]
fn an_invalid_object_keeps_a_first_install_and_an_upgrade_from_writing_any() {
    let app = world().app("refuse-new");
    let refused = with(service("web"), json!({"spec": {"ports": [{"port": 99999}]}}));
    app.deploy(files! {"all.yaml" => config_map("a", "1") + &refused}, json!({}));
    app.until_says(&["service.v1", "99999"]);
    assert!(!app.one.exists("ConfigMap", "a"));

    app.commit(files! {"all.yaml" => config_map("a", "1")});
    app.until_ready();
    app.commit(files! {"all.yaml" => config_map("a", "2") + &refused});
    app.until_says(&["service.v1", "99999"]);
    assert_eq!(app.one.value("a"), "1");

    let misspelt = with(service("web"), json!({"spec": {"prots": []}}));
    app.commit(files! {"all.yaml" => misspelt + &hook(config_map("migration", "1"), "pre-upgrade")});
    app.until_says(&["unknown field spec.prots"]);
    assert!(!app.one.exists("ConfigMap", "migration"));
}

#[test]
fn an_unchanged_object_that_is_refused_holds_the_whole_commit_back() {
    let app = world().app("refuse-unchanged");
    app.deploy(files! {"a.yaml" => config_map("a", "1"), "web.yaml" => service("web")}, json!({}));
    app.until_ready();
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["services"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": app.name}});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": "false", "message": "services are frozen", "reason": "Forbidden"}],
    });
    let binding = json!({"policyName": app.name, "validationActions": ["Deny"]});
    app.one.create("ValidatingAdmissionPolicy", &app.name, json!({"spec": policy}));
    app.one.create("ValidatingAdmissionPolicyBinding", &app.name, json!({"spec": binding}));
    let path = format!("/api/v1/namespaces/{}/services/web?dryRun=All", app.name);
    until("the policy holds", || app.one.try_request("PUT", &path, app.one.get("Service", "web")).is_err());

    app.commit(files! {"a.yaml" => config_map("a", "2")});
    app.until_says(&["services are frozen"]);
    assert_eq!(app.one.value("a"), "1");
}

#[test]
fn a_terminating_object_is_made_again_after_the_others_are_written() {
    let app = world().app("refuse-terminating");
    app.deploy(files! {"all.yaml" => config_map("a", "1") + &config_map("b", "1")}, json!({}));
    app.until_ready();
    let first = app.one.uid("ConfigMap", "a");
    app.one.patch("ConfigMap", "a", json!({"metadata": {"finalizers": ["example.test/in-use"]}}));
    app.one.delete("ConfigMap", "a");

    app.commit(files! {"all.yaml" => config_map("a", "2") + &config_map("b", "2")});
    app.until_says(&["to be deleted", "example.test/in-use"]);
    assert_eq!(app.one.value("b"), "2");
    app.one.patch("ConfigMap", "a", json!({"metadata": {"finalizers": null}}));
    app.until_ready();
    assert_eq!(app.one.value("a"), "2");
    assert_ne!(app.one.uid("ConfigMap", "a"), first);
}

#[test]
fn an_upgrade_takes_from_another_helm_release_only_with_take_ownership() {
    let app = world().app("refuse-foreign");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    helm_install(&app, "theirs", chart("", "", files! {"shared.yaml" => config_map("shared", "theirs")}), &[]);
    app.commit(files! {"a.yaml" => config_map("a", "2") + &config_map("shared", "ours")});
    app.until_says(&["shared belongs to the Helm release refuse-foreign/theirs"]);
    assert_eq!(["a", "shared"].map(|name| app.one.value(name)), ["1", "theirs"]);

    app.commit(files! {"fleet.yaml" => "helm: {takeOwnership: true}"});
    app.until_ready();
    assert_eq!(app.one.value("shared"), "ours");
}

#[test]
fn a_chart_finds_its_own_definitions_and_leaves_those_of_others() {
    let app = world().app("refuse-crds");
    let group = "crds.example.test";
    app.one.apply(widgets(group, json!({"colour": {"type": "string"}}), json!([])));
    let theirs = || app.one.get("CustomResourceDefinition", &format!("widgets.{group}"))["spec"].take();
    let before = theirs();
    let asks = config_map("asks", "{{ len (lookup `crds.example.test/v1` `Gadget` .Release.Namespace `a`) }}");
    let crds = widgets(group, json!({"size": {"type": "string"}}), json!([])) + &definition("Gadget", group);
    app.deploy(chart("", "", files! {"asks.yaml" => asks}) + files! {"crds/all.yaml" => crds}, json!({}));
    app.until_ready();
    assert_eq!(app.one.value("asks"), "0");
    assert_eq!(theirs(), before);
}
