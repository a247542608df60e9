//! Holds a revision's next step back until the objects that it has applied are ready.
//!
//! Running out of time is not final: the revision still succeeds if its objects become ready.

use std::time::Duration;

use fleet_crds::BundleDeployment;
use jiff::Timestamp;

use super::retries::time_left;
use crate::context::ReconcileContext;
use crate::deployment::{self, DeploymentExt};
use crate::error::{Reason, ReconcileError, Result, Retry, Wait};
use crate::release::{Action, Release};

/// How long `atomic` waits when `timeoutSeconds` does not say. It is Helm's default.
const ATOMIC_TIMEOUT: Duration = Duration::from_secs(300);
/// After this, a wait that has no timeout is reported as a failure. It is a Deployment's default deadline for progress.
const PROGRESS_DEADLINE: Duration = Duration::from_secs(600);

/// Helm's `--wait`.
pub fn require_ready(context: &ReconcileContext<'_>, deployment: &BundleDeployment, release: &mut Release) -> Result {
    let Some(timeout) = timeout(deployment) else { return Ok(()) };
    let timeout_seconds = timeout.as_secs();
    let since = *release.progress.waiting_since.get_or_insert_with(Timestamp::now);
    let remaining = time_left(since, timeout);
    let name = context.name.to_owned();
    let wait_for_jobs = deployment.helm().wait_for_jobs;
    context.agent.require(move |agent| {
        let Some(health) = agent.monitor.health(&name) else {
            return Err(ReconcileError::waiting(Wait::FirstHealthCheck));
        };
        if health.ready || (health.only_jobs_unready && !wait_for_jobs) {
            return Ok(());
        }
        let cause = health.message;
        let Some(remaining) = remaining else {
            return Err(failure(format!("timed out after {timeout_seconds}s waiting for {cause}")));
        };
        Err(ReconcileError::waiting(Wait::Readiness { timeout_seconds, cause }).retry(Retry::After(remaining)))
    })
}

/// The wait before a sync wave, `PostSync` hooks or tests, which includes Jobs. `waiter` says what waits for what.
///
/// The hub takes a waiting agent to be at work. So without a timeout, an object that has failed fails the wait at once.
pub fn require_healthy(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    release: &mut Release,
    waiter: String,
) -> Result {
    let timeout = timeout(deployment);
    let limit = timeout.unwrap_or(PROGRESS_DEADLINE);
    let since = *release.progress.awaiting_health_since.get_or_insert_with(Timestamp::now);
    let remaining = time_left(since, limit);
    let name = context.name.to_owned();
    context.agent.require(move |agent| {
        let Some(health) = agent.monitor.health(&name) else {
            return Err(ReconcileError::waiting(Wait::FirstHealthCheck));
        };
        if health.ready {
            return Ok(());
        }
        let has_failed = timeout.is_none() && health.has_failed_object();
        let wait = Wait::Health { waiter: waiter.clone(), cause: health.message };
        match remaining {
            None => Err(failure(format!("timed out after {}s: {wait}", limit.as_secs()))),
            Some(_) if has_failed => Err(failure(wait.to_string())),
            Some(remaining) => Err(ReconcileError::waiting(wait).retry(Retry::After(remaining))),
        }
    })?;
    release.progress.awaiting_health_since = None;
    Ok(())
}

/// The wait before further objects are written or pruned.
///
/// A rollback goes on once its time is up, since it would otherwise leave objects as the failed revision had them.
pub fn require_healthy_to_go_on(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    release: &mut Release,
    waiter: String,
) -> Result {
    match require_healthy(context, deployment, release, waiter) {
        Err(error) if release.progress.action == Action::Rollback && error.is_failure_of(Reason::Readiness) => Ok(()),
        outcome => outcome,
    }
}

fn timeout(deployment: &BundleDeployment) -> Option<Duration> {
    deployment::timeout(&deployment.spec.options).or(deployment.helm().atomic.then_some(ATOMIC_TIMEOUT))
}

fn failure(message: String) -> ReconcileError {
    ReconcileError::failed(Reason::Readiness, message).retry(Retry::OnChange)
}
