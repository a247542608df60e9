//! The sandbox itself: the pretended kubelet, and pods that run as local processes.

use std::sync::LazyLock;

use fleet_e2e::*;
use fleet_sandbox::{Cluster, Sandbox};
use rstest::rstest;

/// These tests need no hub.
static CLUSTER: LazyLock<(Cluster, Sandbox)> = LazyLock::new(|| {
    let sandbox = Sandbox::start(None).unwrap();
    (block_on(sandbox.cluster("plain", "")).unwrap(), sandbox)
});

fn namespace(name: &str) -> Kube {
    Kube::new(&CLUSTER.0, name)
}

fn pod_status(kube: &Kube) -> String {
    kube.list("Pod", "").first().map(|pod| pod["status"].to_string()).unwrap_or_default()
}

fn until_available(kube: &Kube, count: Value) {
    until_eq("the available pods", || kube.get("Deployment", "web")["status"]["availableReplicas"].take(), count);
}

#[test]
fn pods_become_ready_fail_on_request_and_go() {
    let kube = namespace("healthy");
    kube.apply(deployment("web", "web:1"));
    until_available(&kube, json!(1));
    kube.set_pods("app=web", Behaviour::Crashing);
    until_available(&kube, Value::Null);
    kube.set_pods("app=web", Behaviour::Healthy);
    until_available(&kube, json!(1));
    kube.delete("Deployment", "web");
    until("the pod is gone", || kube.list("Pod", "").is_empty());
}

#[rstest]
#[case("absent", "ImagePullBackOff", "Failed")]
#[case("crashing", "CrashLoopBackOff", "BackOff")]
#[case("hungry", "OOMKilled", "BackOff")]
#[case("huge", "Insufficient cpu", "FailedScheduling")]
#[case("unready", "ContainersNotReady", "Unhealthy")]
fn a_word_in_the_image_breaks_the_pod(#[case] word: &str, #[case] status: &str, #[case] event: &str) {
    let kube = namespace(word);
    kube.apply(deployment("web", &format!("web-{word}:1")));
    until(status, || pod_status(&kube).contains(status));
    until(event, || kube.list("Event", "").iter().any(|seen| seen["reason"] == event));
}

#[test]
fn jobs_complete_or_fail() {
    let kube = namespace("jobs");
    kube.apply(job("good", "task-slow:1") + &job("bad", "task-failing:1"));
    until("one completes", || condition(&kube.get("Job", "good"), "Complete")["status"] == "True");
    until("one fails", || condition(&kube.get("Job", "bad"), "Failed")["status"] == "True");
}

#[test]
fn a_pod_waits_for_its_secret() {
    let kube = namespace("secret");
    let container = json!({"name": "main", "image": "web:1", "envFrom": [{"secretRef": {"name": "login"}}]});
    kube.apply(with(deployment("web", ""), json!({"spec": {"template": {"spec": {"containers": [container]}}}})));
    until("the pod names the Secret", || pod_status(&kube).contains(r#"secret \"login\" not found"#));
    kube.apply(secret("login", "1"));
    until_available(&kube, json!(1));
}

#[test]
fn a_local_pod_has_its_arguments_environment_and_account() {
    let kube = namespace("local");
    let notes = CLUSTER.1.folder().join("notes");
    CLUSTER.0.run_locally("local-shell", LocalProgram::new("/bin/sh"));
    let script = r#"trap 'echo stopped >>"$0"; exit' TERM; echo "$(PLACE) $KUBECONFIG" >"$0"; sleep 600 & wait"#;
    let container = json!({
        "name": "main",
        "image": "local-shell:1",
        "args": ["-c", script, notes],
        "env": [{"name": "PLACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}}],
    });
    kube.apply(with(deployment("web", ""), json!({"spec": {"template": {"spec": {"containers": [container]}}}})));

    let read = || std::fs::read_to_string(&notes).unwrap_or_default();
    let kubeconfig = until_some("the notes", || Some(read().strip_prefix("local ")?.trim().to_owned()));
    let account = kube.with_kubeconfig(std::fs::read(kubeconfig).unwrap());
    let refusal = account.try_request("GET", "/api/v1/secrets", Value::Null).unwrap_err();
    assert!(refusal.message.contains("system:serviceaccount:local:default"), "{refusal:?}");

    until_available(&kube, json!(1));
    kube.delete("Deployment", "web");
    until("the pod is gone", || kube.list("Pod", "").is_empty());
    assert!(read().ends_with("stopped\n"));
}
