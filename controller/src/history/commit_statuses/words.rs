//! The descriptions of commit statuses.
//!
//! Whoever can read the repository sees them, and that may be anybody. The GitRepo's messages name clusters, objects
//! and addresses, and may quote values. So these are fixed phrases, chosen by a reason, with counts and the name of
//! a partition.

use fleet_crds::condition::reason;
use fleet_crds::{BundleState, DeploymentCause, NonReadyResource, SourceStatus, cause};

pub const DEPLOYING: &str = "Deploying";
/// It keeps every description within GitHub's 140 characters.
const PARTITION_CHARACTERS: usize = 40;

pub fn clusters(count: i64) -> String {
    format!("{count} {}", if count == 1 { "cluster" } else { "clusters" })
}

/// What a commit that has not failed waits for.
pub fn wait(status: &SourceStatus, ready_reason: &str) -> String {
    let awaited = match ready_reason {
        reason::AWAITING_PROMOTION => return promotion(status),
        reason::PAUSED | reason::CLUSTER_PAUSED => "a pause to end",
        reason::OFF_SCHEDULE => "a deployment window",
        reason::AWAITING_APPROVAL => "the approval of a removal",
        reason::REMOVAL_HELD | reason::REMOVING | reason::REMOVAL_FAILED => "a removal",
        reason::OFFLINE | reason::WAIT_CHECK_IN => "a cluster that is offline",
        reason::NO_PARTITION => "a cluster that is in no partition",
        reason::GROUP_MISSING => "a ClusterGroup that is missing",
        reason::AGENT_OUTDATED => "the upgrade of an agent",
        reason::FETCH_FAILED => "a download that fails",
        reason::STORAGE_FAILED => "the OCI storage",
        _ => match status.summary.non_ready_resources.first() {
            Some(worst) if worst.bundle_state == BundleState::Modified => "drift to be corrected",
            Some(worst) if worst.cause == Some(DeploymentCause::WaitingForDependency) => "a dependency",
            Some(worst) if worst.cause == Some(DeploymentCause::WaitingForHook) => "a hook",
            _ => return DEPLOYING.into(),
        },
    };
    format!("Waits for {awaited}")
}

fn promotion(status: &SourceStatus) -> String {
    let Some(pending) = status.pending_promotions.first() else { return "Waits for promotion".into() };
    // GitHub refuses characters of four bytes.
    let shown = pending.partition.chars().filter(|character| character.len_utf8() < 4 && !character.is_control());
    format!("Waits for promotion to {}", shown.take(PARTITION_CHARACTERS).collect::<String>())
}

pub fn failure(status: &SourceStatus, ready_reason: &str) -> &'static str {
    let mut reasons = status.problems.iter().map(|problem| problem.reason.as_str()).chain([ready_reason]);
    let on_a_cluster = || status.summary.non_ready_resources.iter().find_map(deployment_failure);
    reasons.find_map(source_failure).or_else(on_a_cluster).unwrap_or("it does not become healthy")
}

fn source_failure(reason: &str) -> Option<&'static str> {
    Some(match reason {
        reason::READ_FAILED => "a folder or its chart cannot be read",
        reason::PATH_MISSING => "a path of the GitRepo is not in this commit",
        reason::TEMPLATE_ERROR => "a template fails for a cluster",
        reason::UNVERIFIED => "a chart lacks a trusted signature",
        reason::DISALLOWED => "a policy forbids it",
        reason::INVALID_SPEC | reason::UNSUPPORTED => "a setting is invalid or unsupported",
        reason::WRITE_FAILED => "the hub cannot store it",
        reason::REMOVAL_FAILED => "a removal fails",
        _ => return None,
    })
}

fn deployment_failure(deployment: &NonReadyResource) -> Option<&'static str> {
    if deployment.bundle_state == BundleState::ErrApplied {
        return Some(match deployment.cause {
            Some(DeploymentCause::HookFailed) => "a hook fails",
            Some(DeploymentCause::DependencyCycle) => "bundles depend on each other",
            _ => "it cannot be applied",
        });
    }
    let object = deployment.non_ready_status.iter().find(|object| object.has_failed())?;
    Some(match object.cause.as_ref()?.reason.as_str() {
        cause::IMAGE_PULL => "an image cannot be pulled",
        cause::CRASH_LOOP => "a container keeps crashing",
        cause::OUT_OF_MEMORY => "a container runs out of memory",
        cause::QUOTA | cause::CREATE_REFUSED => "a cluster refuses its pods",
        cause::MISSING_CONFIGURATION => "a pod lacks its configuration",
        _ => return None,
    })
}
