//! The kinds of Rancher's API groups, whose controllers share conventions for their status.

use serde_json::Value;

use super::{Health, Verdict, conditions};
use crate::json::Fields;

/// Conditions that become True when all is well, and are False or Unknown on the way.
const GOALS: &[&str] = &["Ready", "Available", "Completed", "BootstrapReady", "InfrastructureReady", "NodeHealthy"];

/// Conditions that are Unknown while a step runs and False when it has failed.
#[rustfmt::skip]
const STEPS: &[&str] = &[
    "AbleToScale", "Active", "AddonDeploy", "AgentDeployed", "BackingNamespaceCreated", "Built", "CertsGenerated",
    "ConfigOK", "Created", "CreatorMadeOwner", "DefaultNamespaceAssigned", "DefaultNetworkPolicyCreated",
    "DefaultProjectCreated", "Deployed", "DockerProvisioned", "Downloaded", "Drained", "etcd", "Inactive",
    "Initialized", "InitialRolesPopulated", "Installed", "NodesCreated", "Pending", "PodScheduled", "Processed",
    "Provisioned", "Reconciled", "Refreshed", "Registered", "Removed", "RunCompleted", "Saved", "ScalingActive",
    "Updated", "Updating", "Upgraded", "Waiting",
];

pub(super) fn owns(group: &str) -> bool {
    group.ends_with(".cattle.io")
}

pub(super) fn assess(object: &Value) -> Health {
    let summary = ["/status/display", "/status/summary"].into_iter().find_map(|p| object.pointer(p)?.as_object());
    let summary = Value::Object(summary.cloned().unwrap_or_default());
    // An object that sums up its own state knows best whether it is still working.
    let is_settled =
        !summary.text("/state").is_empty() || matches!(object.text("/status/phase"), "Succeeded" | "Bound");
    let conditions = object.list("/status/conditions").iter().filter_map(|condition| judge(object, condition));
    conditions
        .filter(|health| health.verdict == Verdict::Failed || !is_settled)
        .fold(own_summary(&summary), Health::and)
}

fn own_summary(summary: &Value) -> Health {
    let is_set = |flag| summary.get(flag) == Some(&Value::Bool(true));
    let health = match (is_set("error"), is_set("transitioning")) {
        (true, _) => Health::failed(summary.text("/message")),
        (_, true) => Health::progressing(summary.text("/message")),
        _ => return Health::ready(),
    };
    match summary.text("/state") {
        "" => health,
        state => health.in_state(state),
    }
}

/// What one condition holds against the object, if anything.
fn judge(object: &Value, condition: &Value) -> Option<Health> {
    let name = condition.text("/type");
    let verdict = match (name, condition.text("/status")) {
        _ if condition.text("/reason") == "Error" => Verdict::Failed,
        ("Failed", "True") => Verdict::Failed,
        (_, "False") if STEPS.contains(&name) => Verdict::Failed,
        (_, "Unknown") if STEPS.contains(&name) => Verdict::Progressing,
        (_, "False" | "Unknown") if GOALS.contains(&name) => Verdict::Progressing,
        _ => return conditions::judge(object, condition),
    };
    Some(conditions::held_against(object, condition, verdict))
}
