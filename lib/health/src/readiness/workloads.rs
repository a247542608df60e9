//! The built-in kinds that run pods. Their `observedGeneration` has been checked already.

use serde_json::Value;

use super::Health;
use crate::json::Fields;

pub(super) fn deployment(object: &Value) -> Health {
    let wanted = replicas(object);
    let counts = short(object, "Replicas", "/status/replicas", wanted)
        .or_else(|| short(object, "Updated", "/status/updatedReplicas", wanted))
        .or_else(|| surplus(object, wanted))
        .or_else(|| short(object, "Available", "/status/availableReplicas", wanted))
        .or_else(|| short(object, "Ready", "/status/readyReplicas", wanted));
    // With every pod updated and available, no condition can make it less ready.
    let Some(counts) = counts else { return Health::ready() };

    if let Some(stuck) = object.condition("Progressing", "False") {
        let health = Health::failed(stuck.text("/message"));
        let is_late = stuck.text("/reason") == "ProgressDeadlineExceeded";
        return health.saying(if is_late { "Progress deadline exceeded" } else { &counts });
    }
    let health = replica_failure(object).unwrap_or_else(|| {
        let unavailable = object.condition("Available", "False").map_or("", |condition| condition.text("/message"));
        Health::progressing(unavailable).in_state("updating")
    });
    let is_paused = object.pointer("/spec/paused") == Some(&Value::Bool(true));
    health.saying(if is_paused { "Deployment is paused" } else { "" }).saying(counts)
}

pub(super) fn stateful_set(object: &Value) -> Health {
    let wanted = replicas(object);
    let partition = object.count("/spec/updateStrategy/rollingUpdate/partition");
    let rollout = || {
        if updates_on_delete(object) {
            return None;
        }
        short(object, "updated", "/status/updatedReplicas", wanted.saturating_sub(partition))
    };
    let waiting = short(object, "Replicas", "/status/replicas", wanted)
        .or_else(|| short(object, "Ready", "/status/readyReplicas", wanted))
        .or_else(|| surplus(object, wanted))
        .or_else(rollout);
    waiting.map_or_else(Health::ready, Health::progressing)
}

pub(super) fn daemon_set(object: &Value) -> Health {
    let wanted = object.count("/status/desiredNumberScheduled");
    let to_update = if updates_on_delete(object) { 0 } else { wanted };
    let waiting = short(object, "Current", "/status/currentNumberScheduled", wanted)
        .or_else(|| short(object, "Updated", "/status/updatedNumberScheduled", to_update))
        .or_else(|| short(object, "Available", "/status/numberAvailable", wanted))
        .or_else(|| short(object, "Ready", "/status/numberReady", wanted));
    waiting.map_or_else(Health::ready, Health::progressing)
}

pub(super) fn replica_set(object: &Value) -> Health {
    let wanted = replicas(object);
    let counts = short(object, "Available", "/status/availableReplicas", wanted)
        .or_else(|| short(object, "Ready", "/status/readyReplicas", wanted))
        .or_else(|| surplus(object, wanted));
    let Some(counts) = counts else { return Health::ready() };
    replica_failure(object).unwrap_or_else(|| Health::progressing("")).saying(counts)
}

pub(super) fn job(object: &Value) -> Health {
    let completions = object.number("/spec/completions").or(object.number("/spec/parallelism")).unwrap_or(1);
    let [succeeded, active, failed] =
        ["/status/succeeded", "/status/active", "/status/failed"].map(|p| object.count(p));
    if super::is_complete_job(object) {
        Health::ready()
    } else if let Some(failure) = object.condition("Failed", "True") {
        Health::failed(failure.text("/message")).saying(format!("Job Failed. failed: {failed}/{completions}"))
    } else if object.pointer("/spec/suspend") == Some(&Value::Bool(true)) {
        Health::ready().saying("Job is suspended")
    } else if object.text("/status/startTime").is_empty() {
        Health::progressing("Job not started")
    } else {
        Health::progressing(format!("Job in progress. success:{succeeded}, active: {active}, failed: {failed}"))
    }
}

pub(super) fn pod(object: &Value) -> Health {
    let containers =
        object.list("/status/initContainerStatuses").iter().chain(object.list("/status/containerStatuses"));
    let crashing: Vec<&str> = containers
        .filter(|container| container.text("/state/waiting/reason") == "CrashLoopBackOff")
        .map(|container| container.text("/name"))
        .collect();
    match object.text("/status/phase") {
        "Succeeded" => Health::ready(),
        "Failed" => Health::failed("Pod has completed, but not successfully"),
        _ if !crashing.is_empty() => Health::failed(format!("Containers in CrashLoop state: {}", crashing.join(","))),
        "Running" if object.condition("Ready", "True").is_some() => Health::ready(),
        "Running" => Health::progressing("Pod is running but is not Ready"),
        _ if object.condition("PodScheduled", "False").is_some() => Health::progressing("Pod could not be scheduled"),
        "" => Health::progressing("Pod is in the Pending phase"),
        phase => Health::progressing(format!("Pod is in the {phase} phase")),
    }
}

fn replicas(object: &Value) -> i64 {
    object.number("/spec/replicas").unwrap_or(1)
}

fn updates_on_delete(object: &Value) -> bool {
    object.text("/spec/updateStrategy/type") == "OnDelete"
}

fn replica_failure(object: &Value) -> Option<Health> {
    object.condition("ReplicaFailure", "True").map(|failure| Health::failed(failure.text("/message")))
}

fn short(object: &Value, label: &str, pointer: &str, wanted: i64) -> Option<String> {
    let count = object.count(pointer);
    (count < wanted).then(|| format!("{label}: {count}/{wanted}"))
}

fn surplus(object: &Value, wanted: i64) -> Option<String> {
    let surplus = object.count("/status/replicas").saturating_sub(wanted);
    (surplus > 0).then(|| format!("Pending termination: {surplus}"))
}
