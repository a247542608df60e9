//! What keeps an object from being ready is named on the GitRepo.

use fleet_e2e::*;

use crate::readiness::claim;

/// Waits for the words on the GitRepo, and for the reason in the BundleDeployment.
#[track_caller]
fn until_cause(app: &App, reason: &str, words: &[&str]) {
    app.until_says(words);
    let cause = || app.bundle_deployment("one", &app.name)["status"]["nonReadyStatus"][0]["cause"]["reason"].clone();
    until_eq("the cause's reason", cause, reason);
}

fn web_with(pod: Value) -> Files {
    files! {"web.yaml" => with(deployment("web", "web:1"), json!({"spec": {"template": {"spec": pod}}}))}
}

#[test]
fn a_wait_that_times_out_names_the_pending_pod_or_the_load_balancer() {
    let [pending, unreachable] = ["timeout-pending", "timeout-balancer"].map(|name| world().app(name));
    let options = "helm: {timeoutSeconds: 2}";
    let balancer = with(service("web"), json!({"spec": {"type": "LoadBalancer"}}));
    pending.deploy(files! {"fleet.yaml" => options, "web.yaml" => deployment("web", "web-huge:1")}, json!({}));
    unreachable.deploy(files! {"fleet.yaml" => options, "web.yaml" => balancer}, json!({}));
    pending.until_says(&["timed out", "cannot be scheduled", "Insufficient cpu"]);
    unreachable.until_says(&["timed out", "no load balancer controller"]);
}

#[test]
fn each_commit_shows_the_fault_of_its_own_pods() {
    let app = world().app("pod-faults");
    let web = |image| files! {"web.yaml" => deployment("web", image)};
    app.deploy(web("web-absent:1"), json!({}));
    until_cause(&app, "ImagePull", &["ImagePullBackOff", "web-absent:1"]);
    for (image, reason, words) in [
        ("web-crashing:1", "CrashLoop", "CrashLoopBackOff: exit code 1"),
        ("web-hungry:1", "OutOfMemory", "exit code 137 (OOMKilled)"),
        ("web-unready:1", "Probe", "Readiness probe failed"),
    ] {
        app.commit(web(image));
        until_cause(&app, reason, &[words]);
    }
    app.commit(web("web:2"));
    app.until_ready();
}

#[test]
fn a_missing_secret_is_named_until_it_exists() {
    let app = world().app("missing-secret");
    let container = json!({"name": "main", "image": "web:1", "envFrom": [{"secretRef": {"name": "login"}}]});
    app.deploy(web_with(json!({"containers": [container]})), json!({}));
    until_cause(&app, "MissingConfiguration", &["secret \"login\" not found"]);

    let container = json!({"name": "main", "image": "web:1", "volumeMounts": [{"name": "keys", "mountPath": "/keys"}]});
    app.commit(web_with(
        json!({"containers": [container], "volumes": [{"name": "keys", "secret": {"secretName": "keys"}}]}),
    ));
    until_cause(&app, "MissingConfiguration", &["FailedMount", "secret \"keys\" not found"]);
    app.one.apply(secret("keys", "1"));
    app.until_ready();
}

#[test]
fn an_exhausted_quota_is_named() {
    let app = world().app("exhausted-quota");
    app.one.create("ResourceQuota", "none", json!({"spec": {"hard": {"pods": "0"}}}));
    until("the quota is in force", || app.one.get("ResourceQuota", "none")["status"]["used"].is_object());
    app.deploy(files! {"web.yaml" => deployment("web", "web:1")}, json!({}));
    until_cause(&app, "Quota", &["deployment.apps", "exceeded quota: none"]);

    // A StatefulSet has no condition for it, only an event.
    app.commit(files! {"web.yaml" => with(deployment("web", "web:1"), json!({"kind": "StatefulSet"}))});
    until_cause(&app, "Quota", &["statefulset.apps", "exceeded quota: none"]);
}

#[test]
fn a_claim_names_the_storage_class_that_is_missing() {
    let app = world().app("pending-claim");
    app.deploy(files! {"claim.yaml" => claim("data", "no-such-class")}, json!({}));
    until_cause(&app, "PendingClaim", &["\"no-such-class\" not found"]);
}
