//! How objects are written, and what the release records.

use fleet_e2e::*;

use super::*;

#[test]
fn a_release_is_installed_upgraded_pruned_and_readable_by_helm() {
    let app = world().app("apply-cycle");
    let templates = files! {"a.yaml" => config_map("a", "{{ .Values.word }}-{{ .Release.Revision }}"), "b.yaml" => config_map("b", "1")};
    app.deploy(
        chart("", "word: base\n", templates) + files! {"fleet.yaml" => "helm: {values: {word: one}}"},
        json!({}),
    );
    app.until_ready();
    assert_eq!(app.one.value("a"), "one-1");

    app.repo.remove(&["templates/b.yaml"]);
    app.until_ready();
    assert!(!app.one.exists("ConfigMap", "b"));
    app.commit(files! {"fleet.yaml" => "helm: {values: {word: two}}"});
    app.until_ready();
    assert_eq!(app.one.value("a"), "two-3");

    let helm = |arguments: &[&str]| app.one.helm(&[arguments, &[&app.name]].concat()).ok();
    let history: Value = serde_json::from_str(&helm(&["history", "-o", "json"])).unwrap();
    let states: Vec<_> =
        history.as_array().unwrap().iter().map(|each| json!([each["revision"], each["status"]])).collect();
    assert_eq!(states, [json!([2, "superseded"]), json!([3, "deployed"])]);
    assert!(helm(&["get", "values"]).contains("word: two"));
    assert!(helm(&["get", "all"]).contains("two-3"));
}

#[test]
fn a_commit_wins_over_a_hand_edit_and_says_whose() {
    let app = world().app("apply-edit");
    app.deploy(files! {"web.yaml" => deployment("web", "web:1")}, json!({}));
    app.until_ready();
    app.one.kubectl(&["set", "image", "deployment/web", "main=web:hotfix"]).ok();
    app.commit(files! {"web.yaml" => deployment("web", "web:2")});
    app.until_ready();
    assert_eq!(app.one.get("Deployment", "web")["spec"]["template"]["spec"]["containers"][0]["image"], "web:2");
    let is_ours = |event: &Value| event["reason"] == "EditOverwritten";
    let event = until_some("the Event", || app.one.list("Event", "").into_iter().find(is_ours));
    assert!(event["message"].as_str().unwrap().contains("kubectl-set"), "{event}");
}

#[test]
fn an_immutable_field_changes_nothing_until_the_object_may_be_recreated() {
    let app = world().app("apply-immutable");
    app.deploy(files! {"a.yaml" => config_map("a", "1"), "seed.yaml" => job("seed", "task:1")}, json!({}));
    app.until_ready();
    let first = app.one.uid("Job", "seed");

    app.commit(files! {"a.yaml" => config_map("a", "2"), "seed.yaml" => job("seed", "task:2")});
    app.until_says(&["seed", "spec.template is immutable", "recreate-on-immutable-change"]);
    assert_eq!((app.one.value("a"), app.one.uid("Job", "seed")), ("1".to_owned(), first.clone()));

    let consent = json!({"fleet.cattle.io/recreate-on-immutable-change": "true"});
    app.commit(files! {"seed.yaml" => annotated(job("seed", ""), consent.clone())});
    app.until_says(&["seed", "image: Required value"]);
    assert_eq!(app.one.uid("Job", "seed"), first);

    app.commit(files! {"seed.yaml" => annotated(job("seed", "task:2"), consent)});
    app.until_ready();
    assert_eq!(app.one.value("a"), "2");
    assert_ne!(app.one.uid("Job", "seed"), first);
}

#[test]
fn a_recreated_stateful_set_keeps_its_pods() {
    let app = world().app("apply-orphan");
    let database = |service: &str| {
        let changes = json!({"kind": "StatefulSet", "spec": {"serviceName": service}});
        annotated(
            with(deployment("db", "db:1"), changes),
            json!({"fleet.cattle.io/recreate-on-immutable-change": "true"}),
        )
    };
    app.deploy(files! {"db.yaml" => database("old")}, json!({}));
    app.until_ready();
    let (set, pod) = (app.one.uid("StatefulSet", "db"), app.one.uid("Pod", "db-0"));
    app.commit(files! {"db.yaml" => database("new")});
    app.until_ready();
    assert_ne!(app.one.uid("StatefulSet", "db"), set);
    assert_eq!(app.one.uid("Pod", "db-0"), pod);
}

#[test]
fn a_revert_after_a_half_applied_commit_undoes_it() {
    let app = world().app("apply-revert");
    app.deploy(files! {"all.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    // Each fits the quota by itself, so no dry run can tell that the second will not.
    app.one.create("ResourceQuota", "services", json!({"spec": {"hard": {"services": 1}}}));
    until("the quota holds", || app.one.get("ResourceQuota", "services")["status"]["used"].is_object());
    app.commit(files! {"all.yaml" => config_map("a", "2") + &config_map("b", "2") + &service("web") + &service("db")});
    app.until_says(&["service.v1", "exceeded quota"]);
    assert_eq!(app.one.value("a"), "2");
    until_eq("the release", || app.one.revision(&app.name), (2, "failed".to_owned()));

    app.commit(files! {"all.yaml" => config_map("a", "1")});
    app.until_ready();
    assert_eq!((app.one.value("a"), app.one.exists("ConfigMap", "b")), ("1".to_owned(), false));
}

#[test]
fn what_server_side_apply_refuses_but_helm_accepts_deploys() {
    let app = world().app("apply-fallback");
    let repeated = |value: &str| {
        let variables = [json!({"name": "MODE", "value": "first"}), json!({"name": "MODE", "value": value})];
        let container = json!({"name": "main", "image": "web:1", "env": variables});
        with(deployment("twice", "web:1"), json!({"spec": {"template": {"spec": {"containers": [container]}}}}))
    };
    app.deploy(files! {"web.yaml" => deployment("web", "web:1"), "twice.yaml" => repeated("1")}, json!({}));
    app.until_ready();
    let recreate = with(deployment("web", "web:2"), json!({"spec": {"strategy": {"type": "Recreate"}}}));
    app.commit(files! {"web.yaml" => recreate, "twice.yaml" => repeated("2")});
    app.until_ready();
    assert_eq!(app.one.get("Deployment", "web")["spec"]["strategy"], json!({"type": "Recreate"}));
    assert_eq!(app.one.get("Deployment", "twice")["spec"]["template"]["spec"]["containers"][0]["env"][1]["value"], "2");
}

#[test]
fn an_autoscalers_count_and_removed_secret_keys_are_respected() {
    let app = world().app("apply-fields");
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let scaler = object(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        "web",
        json!({"spec": {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 5}}),
    );
    let web = |image| with(deployment("web", image), json!({"spec": {"replicas": 1}}));
    let two_keys = with(secret("login", "1"), json!({"stringData": {"old": "1"}}));
    app.deploy(files! {"web.yaml" => web("web:1"), "scaler.yaml" => scaler, "login.yaml" => two_keys}, json!({}));
    app.until_ready();
    app.one.kubectl(&["scale", "deployment/web", "--replicas=3"]).ok();
    app.commit(files! {"web.yaml" => web("web:2"), "login.yaml" => secret("login", "1")});
    app.until_ready();
    assert_eq!(app.one.get("Deployment", "web")["spec"]["replicas"], 3);
    assert_eq!(app.one.get("Secret", "login")["data"], json!({"value": "MQ=="}));
}

#[test]
fn a_refused_secret_is_not_quoted() {
    let app = world().app("apply-secret");
    app.deploy(
        files! {"login.yaml" => object("v1", "Secret", "login", json!({"stringData": {"pin": 918273}}))},
        json!({}),
    );
    app.until_says(&["secret.v1", "login", "refused"]);
    assert!(!format!("{}{}", app.gitrepo(), world().agent("one").log()).contains("918273"));
}

#[test]
fn force_also_removes_what_others_added() {
    let app = world().app("apply-force");
    app.deploy(
        files! {"fleet.yaml" => "helm: {force: true}", "all.yaml" => config_map("a", "1") + &job("seed", "task:1")},
        json!({}),
    );
    app.until_ready();
    app.one.patch("ConfigMap", "a", json!({"data": {"added": "by hand"}}));
    app.commit(files! {"all.yaml" => config_map("a", "2") + &job("seed", "task:1")});
    app.until_ready();
    assert_eq!(app.one.get("ConfigMap", "a")["data"], json!({"value": "2"}));
}

#[test]
fn definitions_come_before_their_resources_and_outlive_the_bundle() {
    let app = world().app("apply-definitions");
    let resource = |kind| object("apply.example.test/v1", kind, "ours", json!({}));
    let asks = config_map("asks", "{{ .Capabilities.APIVersions.Has `apply.example.test/v1/Gadget` }}");
    let templates = files! {"all.yaml" => resource("Gizmo") + &resource("Gadget") + &definition("Gizmo", "apply.example.test") + &asks};
    let files = chart("", "", templates) + files! {"crds/gadget.yaml" => definition("Gadget", "apply.example.test")};
    app.deploy(files + options(&app, ""), unconfined());
    app.until_ready();
    assert!(app.one.exists("Gizmo", "ours") && app.one.exists("Gadget", "ours"));
    assert_eq!((app.one.value("asks"), app.one.revision(&app.name)), ("true".to_owned(), deployed(1)));

    app.delete();
    until_eq("the release goes", || app.one.revision(&app.name).0, 0);
    assert!(!app.one.exists("Gizmo", "ours"));
    assert!(
        ["gizmos", "gadgets"]
            .iter()
            .all(|plural| app.one.exists("CustomResourceDefinition", &format!("{plural}.apply.example.test")))
    );
}

#[test]
fn an_unknown_kind_writes_nothing_and_deploys_once_it_is_served() {
    let app = world().app("apply-unknown");
    app.deploy(
        files! {"all.yaml" => config_map("a", "1") + &object("late.example.test/v1", "Latecomer", "ours", json!({}))},
        json!({}),
    );
    app.until_says(&["does not serve the kind Latecomer", "all.yaml"]);
    assert!(!app.one.exists("ConfigMap", "a"));
    app.one.apply(definition("Latecomer", "late.example.test"));
    app.until_ready();
}

#[test]
fn an_object_of_a_retired_api_version_is_still_pruned() {
    let app = world().app("apply-retired");
    app.one.apply(definition("Relic", "retired.example.test"));
    app.deploy(files! {"a.yaml" => config_map("a", "1"), "relic.yaml" => object("retired.example.test/v1", "Relic", "old", json!({}))}, json!({}));
    app.until_ready();
    let first = app.one.get("CustomResourceDefinition", "relics.retired.example.test")["spec"]["versions"][0].clone();
    let versions =
        [merged(first.clone(), &json!({"served": false, "storage": false})), merged(first, &json!({"name": "v2"}))];
    app.one.patch("CustomResourceDefinition", "relics.retired.example.test", json!({"spec": {"versions": versions}}));
    let exists_in = |version| {
        let path = format!("/apis/retired.example.test/{version}/namespaces/{}/relics/old", app.name);
        app.one.try_request("GET", &path, Value::Null).is_ok()
    };
    until("only v2 is served", || exists_in("v2") && !exists_in("v1"));
    app.repo.remove(&["relic.yaml"]);
    app.until_ready();
    assert!(!exists_in("v2"));
}

#[test]
fn only_our_own_namespace_labels_are_managed() {
    let app = world().app("apply-labels");
    app.one.create("Namespace", &app.name, json!({"metadata": {"labels": {"billing": "retail"}}}));
    let privileged = "pod-security.kubernetes.io/enforce";
    let fleet_yaml = format!("namespaceLabels: {{team: web, {privileged}: privileged}}");
    app.deploy(files! {"fleet.yaml" => fleet_yaml, "a.yaml" => config_map("a", "1")}, json!({}));
    app.until_says(&["namespaceLabels cannot set", privileged]);
    assert!(!app.one.exists("ConfigMap", "a"));
    app.one.patch("Namespace", &app.name, json!({"metadata": {"labels": {privileged: "privileged"}}}));
    app.until_ready();
    let labels = || {
        merged(
            app.one.get("Namespace", &app.name)["metadata"]["labels"].take(),
            &json!({"kubernetes.io/metadata.name": null, privileged: null}),
        )
    };
    assert_eq!(labels(), json!({"billing": "retail", "team": "web"}));
    app.one.patch("Namespace", &app.name, json!({"metadata": {"labels": {"team": "edited"}}}));
    app.commit(files! {"fleet.yaml" => ""});
    app.until_ready();
    assert_eq!(labels(), json!({"billing": "retail"}));
    assert_eq!(app.one.get("Namespace", &app.name)["metadata"]["labels"][privileged], "privileged");

    let warn = "pod-security.kubernetes.io/warn";
    app.commit(files! {"fleet.yaml" => format!("namespaceLabels: {{{warn}: baseline}}")});
    app.until_ready();
    assert_eq!(labels(), json!({"billing": "retail", warn: "baseline"}));
}
