//! Ready means healthy at this commit: never sooner, and never later.

use fleet_e2e::*;
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, WatchEvent, WatchParams};

#[test]
fn an_upgrade_to_the_version_already_running_finishes() {
    let app = world().app("same-version");
    let options = "helm: {timeoutSeconds: 600, waitForJobs: true}";
    app.deploy(files! {"fleet.yaml" => options, "web.yaml" => deployment("web", "web:1")}, json!({}));
    app.until_ready();

    app.edit(json!({"forceSyncGeneration": 1}));
    until_eq("the release", || app.one.revision(&app.name), (2, "deployed".to_owned()));
    app.until_ready();
    assert_eq!(app.one.get("Deployment", "web")["metadata"]["generation"], 1);
}

#[test]
fn readiness_does_not_wait_on_healthy_things() {
    let app = world().app("healthy-things");
    let web = |image| with(deployment("web", image), json!({"spec": {"strategy": {"type": "Recreate"}}}));
    let nowhere = json!({"kind": "DaemonSet", "spec": {"template": {"spec": {"nodeSelector": {"no-such": "node"}}}}});
    let external = json!({"spec": {"type": "ExternalName", "externalName": "db.example.test"}});
    let rest = object("v1", "Service", "db", external)
        + &job("once", "task:1")
        + &with(job("later", "task:1"), json!({"spec": {"suspend": true}}))
        + &with(deployment("off", "web:1"), json!({"spec": {"replicas": 0}}))
        + &with(deployment("logs", "logs:1"), nowhere);
    app.deploy(files! {"web.yaml" => web("web:1"), "rest.yaml" => rest}, json!({}));
    app.until_ready();

    app.commit(files! {"web.yaml" => web("web:2")});
    app.until_ready();
    assert_eq!(app.one.list("ReplicaSet", "app=web").len(), 2, "the old ReplicaSet is still there");
    assert_eq!(app.one.list("Pod", "app=once")[0]["status"]["phase"], "Succeeded");
    assert_eq!(app.bundle_deployment("one", &app.name)["status"]["resourceCounts"]["ready"], 6);
}

#[test]
fn a_claim_that_waits_for_its_first_consumer_is_ready() {
    let app = world().app("late-claim");
    let class = json!({"provisioner": "example.test/disk", "volumeBindingMode": "WaitForFirstConsumer"});
    app.one.create("StorageClass", "late-claim", class);
    app.deploy(files! {"claim.yaml" => claim("data", "late-claim")}, json!({}));
    app.until_ready();
    let resources = &app.bundle_deployment("one", &app.name)["status"]["resources"];
    assert_eq!(resources[0]["note"], "PVC is bound once a pod uses it");
}

#[test]
fn a_change_of_status_alone_reaches_the_gitrepo() {
    let app = world().app("status-alone");
    app.deploy(files! {"web.yaml" => deployment("web", "web-held:1")}, json!({}));
    app.until_says(&["ContainerCreating"]);

    app.one.set_pods("app=web", Behaviour::Healthy);
    app.until_ready();
    app.one.set_pods("app=web", Behaviour::Crashing);
    app.until_says(&["CrashLoopBackOff"]);
    assert!(!app.is_ready());
    assert_eq!(app.one.revision(&app.name).0, 1);
}

#[test]
fn no_version_of_the_gitrepo_is_ready_too_soon() {
    let app = world().app("too-soon");
    let changes = watch(&app);
    let healthy = app.deploy(files! {"web.yaml" => deployment("web", "web:1")}, json!({}));
    app.until_ready();
    for image in ["web-absent:2", "web-absent:3"] {
        app.commit(files! {"web.yaml" => deployment("web", image)});
        app.until_says(&["ImagePullBackOff", image]);
    }

    let versions = versions_so_far(&app, changes);
    let ready: Vec<_> = versions.iter().filter(|version| condition(version, "Ready")["status"] == "True").collect();
    assert!(!ready.is_empty());
    for version in ready {
        let status = &version["status"];
        assert!(status["commit"] == healthy && status["summary"]["ready"] == 1, "Ready too soon: {status:#}");
    }
}

#[test]
fn a_job_counts_once_complete_and_its_expiry_is_no_drift() {
    let app = world().app("expiring-job");
    let migration = with(job("migrate", "task-endless:1"), json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    app.deploy(files! {"job.yaml" => migration}, json!({"correctDrift": {"enabled": true}}));
    app.until_says(&["Job in progress"]);

    app.one.set_pods("app=migrate", Behaviour::Healthy);
    until("the Job has expired", || !app.one.exists("Job", "migrate"));
    let note = || app.bundle_deployment("one", &app.name)["status"]["resources"][0]["note"].clone();
    until_eq("the Job's note", note, "Job has completed and expired");
    app.until_ready();
    assert!(!app.one.exists("Job", "migrate"));
}

#[test]
fn health_rules_and_ignored_conditions_judge_custom_resources() {
    let app = world().app("health-rules");
    app.one.apply(definition("Database", "rules.example.test") + &definition("Cache", "rules.example.test"));
    let options = r#"
ignore: {conditions: [{type: Ready, reason: Cold}]}
health:
  - apiVersion: rules.example.test/v1
    kind: Database
    ready: status.members >= spec.size
    failed: has(status.fault)
    message: status.fault
"#;
    let objects = object("rules.example.test/v1", "Database", "main", json!({"spec": {"size": 3}}))
        + &object("rules.example.test/v1", "Cache", "front", json!({}));
    app.deploy(files! {"fleet.yaml" => options, "objects.yaml" => objects}, json!({}));
    app.until_says(&["waiting for `status.members >= spec.size`"]);

    let report = |kind: &str, name, status| {
        app.one.patch(&format!("{kind}.rules.example.test"), name, json!({"status": status}))
    };
    let unready = |reason| json!({"conditions": [{"type": "Ready", "status": "False", "reason": reason}]});
    report("Database", "main", json!({"fault": "the disk is full"}));
    app.until_says(&["[error] the disk is full"]);
    report("Cache", "front", unready("Evicted"));
    report("Database", "main", json!({"fault": null, "members": 3}));
    app.until_says(&["Ready is False: Evicted"]);
    report("Cache", "front", unready("Cold"));
    app.until_ready();
}

#[test]
fn a_printed_ready_condition_is_awaited_by_the_deploy() {
    let app = world().app("printed-ready");
    let objects = printing_ready("Queue", "printed.example.test")
        + &object("printed.example.test/v1", "Queue", "orders", json!({}));
    let options = format!("{{defaultNamespace: {}, helm: {{timeoutSeconds: 600}}}}", app.name);
    app.deploy(files! {"fleet.yaml" => options, "objects.yaml" => objects}, unconfined());
    app.until_says(&["waiting up to 600s", "waiting for its controller to report a Ready condition"]);

    let status = json!({"conditions": [{"type": "Ready", "status": "True"}, {"type": "Active", "status": "False"}]});
    app.one.patch("Queue.printed.example.test", "orders", json!({"status": status}));
    app.until_ready();
}

#[test]
fn readiness_follows_a_definition_that_changes() {
    let app = world().app("changed-definition");
    app.one.apply(definition("Topic", "changing.example.test"));
    app.deploy(files! {"topic.yaml" => object("changing.example.test/v1", "Topic", "news", json!({}))}, json!({}));
    app.until_ready();

    app.one.apply(printing_ready("Topic", "changing.example.test"));
    app.until_says(&["waiting for its controller to report a Ready condition"]);
    app.one.apply(definition("Topic", "changing.example.test"));
    app.until_ready();
    assert_eq!(app.one.revision(&app.name).0, 1);
}

#[test]
fn a_built_in_rule_judges_a_known_kind() {
    let app = world().app("built-in-rule");
    app.one.apply(printing_ready("ScaledObject", "keda.sh"));
    app.deploy(files! {"scaler.yaml" => object("keda.sh/v1", "ScaledObject", "web", json!({}))}, json!({}));
    app.until_says(&["waiting for its controller"]);

    let report =
        |conditions| app.one.patch("ScaledObject.keda.sh", "web", json!({"status": {"conditions": conditions}}));
    report(json!([{"type": "Ready", "status": "False", "message": "no such Deployment"}]));
    app.until_says(&["[error] no such Deployment"]);
    report(json!([{"type": "Ready", "status": "True"}, {"type": "Active", "status": "False"}]));
    app.until_ready();
}

/// A definition with a column for the Ready condition.
fn printing_ready(kind: &str, group: &str) -> String {
    let version = json!({
        "name": "v1",
        "served": true,
        "storage": true,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        "additionalPrinterColumns": [
            {"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].status"},
        ],
    });
    with(definition(kind, group), json!({"spec": {"versions": [version]}}))
}

pub fn claim(name: &str, class: &str) -> String {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
}

type Changes = BoxStream<'static, kube::Result<WatchEvent<DynamicObject>>>;

/// Opened beforehand, because a busy API server soon forgets earlier versions.
fn watch(app: &App) -> Changes {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("fleet.cattle.io", "v1alpha1", "GitRepo"));
    let gitrepos = Api::<DynamicObject>::namespaced_with(app.hub.client(), &app.hub.namespace, &resource);
    let parameters = WatchParams::default().fields(&format!("metadata.name={}", app.name));
    block_on(gitrepos.watch(&parameters, "0")).unwrap().boxed()
}

/// Every version of the GitRepo, up to the present one.
fn versions_so_far(app: &App, mut changes: Changes) -> Vec<Value> {
    let last = app.gitrepo()["metadata"]["resourceVersion"].take();
    let mut versions: Vec<Value> = Vec::new();
    while versions.last().is_none_or(|version| version["metadata"]["resourceVersion"] != last) {
        match block_on(changes.next()).unwrap().unwrap() {
            WatchEvent::Added(version) | WatchEvent::Modified(version) => versions.push(json!(version)),
            WatchEvent::Bookmark(_) => {}
            other => panic!("unexpected {other:?}"),
        }
    }
    versions
}
