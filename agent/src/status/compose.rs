//! Decides a status, and so whether a deployment is Ready, from its last reconcile and its health. It does no I/O.
//!
//! A deployment is Ready if its last reconcile succeeded, and the monitor finds its objects ready and without drift.

use fleet_crds::condition::{DEPLOYED, INSTALLED, MONITORED, READY, STALLED, reason};
use fleet_crds::{BundleDeployment, BundleDeploymentStatus, BundleRemoval, BundleRemovalStatus, Condition};
use jiff::Timestamp;

use crate::context::DeployedRevision;
use crate::error::{ErrorKind, ReconcileError, Result, Wait};
use crate::monitor::HealthReport;

/// What the monitor can say of a deployment.
pub enum Health {
    Known(Box<HealthReport>),
    /// It will know in a moment.
    Pending,
    /// Nothing is watched, because nothing was applied, or only a part.
    Unmonitored,
}

/// The same facts give the same status, times included, so that only a difference is ever written.
pub fn deployment_status(
    deployment: &BundleDeployment,
    result: &Result<DeployedRevision>,
    health: &Health,
    now: Timestamp,
) -> BundleDeploymentStatus {
    let mut status = deployment.status.clone();
    status.observed_generation = deployment.metadata.generation.unwrap_or_default();

    status.cause = result.as_ref().err().and_then(|error| error.cause);

    let ready_by_health = record_health(&mut status, result, health, now);
    match result {
        Ok(deployed) => {
            record_revision(&mut status, deployment, deployed);
            status.conditions.set(Condition::new(DEPLOYED, true), now);
            status.conditions.set(Condition::new(INSTALLED, true), now);
            if let Some(ready) = ready_by_health {
                status.conditions.set(ready, now);
            }
            status.conditions.remove(STALLED);
        }
        Err(error) => record_error(&mut status, error, now),
    }

    let mut reported = BundleDeployment {
        metadata: deployment.metadata.clone(),
        spec: deployment.spec.clone(),
        status,
        ..Default::default()
    };
    reported.status.display = reported.display();
    reported.status
}

/// The status of a BundleRemoval whose uninstall has not finished.
pub fn removal_status(removal: &BundleRemoval, error: &ReconcileError, now: Timestamp) -> BundleRemovalStatus {
    let mut status = removal.status.clone();
    // Neither of these says that an approval is no longer needed, and a person may be about to give it.
    let is_inconclusive = error.is_interruption() || matches!(error.wait(), Some(Wait::OtherBundleRender { .. }));
    if !is_inconclusive {
        status.held_removals = match &error.awaiting_approval {
            Some(held) => vec![held.as_ref().clone()],
            None => Vec::new(),
        };
    }
    status.conditions.set(Condition::new(READY, false).because(condition_reason(error), &error.message), now);
    status
}

/// Whether a status says no more than that a new revision is applied, and its objects are on their way.
pub fn is_just_starting(stored: &BundleDeploymentStatus, new: &BundleDeploymentStatus) -> bool {
    stored.applied_deployment_id != new.applied_deployment_id
        && !new.ready
        && new.non_ready_status.iter().all(|object| !object.has_failed())
}

/// Returns the Ready condition that follows from the health, or `None` if the last one stands.
fn record_health(
    status: &mut BundleDeploymentStatus,
    result: &Result<DeployedRevision>,
    health: &Health,
    now: Timestamp,
) -> Option<Condition> {
    let is_new_revision = match result {
        Ok(deployed) => deployed.revision_name != status.release,
        // The hub's rollouts trust `ready` in this wait, so it must not be the previous revision's.
        Err(error) => matches!(error.wait(), Some(Wait::OtherBundleRollout { .. })),
    };
    match health {
        Health::Known(report) => {
            report.write_to(status);
            let monitored = match &report.error {
                Some(error) => Condition::failed(MONITORED, error),
                None => Condition::new(MONITORED, true),
            };
            status.conditions.set(monitored, now);
            if status.ready && status.non_modified {
                Some(Condition::new(READY, true))
            } else {
                Some(Condition::failed(READY, &report.message))
            }
        }
        Health::Pending if !is_new_revision && status.conditions.is_true(DEPLOYED) => None,
        Health::Pending | Health::Unmonitored => {
            status.ready = false;
            Some(Condition::failed(READY, "its objects have not been inspected yet"))
        }
    }
}

fn record_revision(status: &mut BundleDeploymentStatus, deployment: &BundleDeployment, deployed: &DeployedRevision) {
    status.applied_deployment_id.clone_from(&deployed.deployment_id);
    status.release.clone_from(&deployed.revision_name);
    if status.ready {
        status.last_ready_deployment_id.clone_from(&deployed.deployment_id);
    }
    status.chart.clone_from(&deployed.chart);
    status.warnings.clone_from(&deployed.warnings);
    status.held_removals.clone_from(&deployed.awaiting_approval);
    status.sync_generation = Some(deployment.spec.options.force_sync_generation);
    status.downstream_resources_generation = deployment.spec.downstream_resources_generation;
}

fn record_error(status: &mut BundleDeploymentStatus, error: &ReconcileError, now: Timestamp) {
    if let Some(held) = &error.awaiting_approval {
        status.held_removals = vec![held.as_ref().clone()];
    }
    let reason = condition_reason(error);
    let deployed = match error.kind {
        ErrorKind::Waiting(_) => Condition::waiting(DEPLOYED, reason, &error.message),
        _ => Condition::new(DEPLOYED, false).because(reason, &error.message),
    };
    status.conditions.set(deployed, now);
    status.conditions.set(Condition::new(READY, false).because(reason, &error.message), now);
    match error.kind {
        ErrorKind::Stalled => status.conditions.set(Condition::new(STALLED, true).because(reason, &error.message), now),
        _ => status.conditions.remove(STALLED),
    }
}

fn condition_reason(error: &ReconcileError) -> &'static str {
    match &error.kind {
        ErrorKind::Waiting(wait) => wait.condition_reason(),
        ErrorKind::Interrupted(_) => reason::INTERRUPTED,
        ErrorKind::Failed(_) | ErrorKind::Stalled => reason::ERROR,
    }
}

#[cfg(test)]
mod tests {
    use fleet_crds::{BundleState, DeploymentCause};
    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use crate::context::RecordedInputs;
    use crate::error::Reason;

    fn ready_at_revision_1() -> BundleDeployment {
        let conditions = [DEPLOYED, INSTALLED, READY].map(|kind| json!({"type": kind, "status": "True"}));
        let status = json!({
            "observedGeneration": 1, "appliedDeploymentID": "a", "lastReadyDeploymentID": "a",
            "release": "shop/web:1", "syncGeneration": 0,
            "ready": true, "nonModified": true, "conditions": conditions, "display": {"deployed": "True", "state": "Ready"},
        });
        let spec = json!({"deploymentID": "a", "stagedDeploymentID": "a"});
        serde_json::from_value(json!({"metadata": {"generation": 1}, "spec": spec, "status": status})).unwrap()
    }

    fn deployed(revision: u32) -> Result<DeployedRevision> {
        Ok(DeployedRevision {
            deployment_id: "a".into(),
            revision_name: format!("shop/web:{revision}"),
            chart: String::new(),
            inputs: RecordedInputs::Digest(String::new()),
            warnings: Vec::new(),
            pending_prunes: Vec::new(),
            awaiting_approval: Vec::new(),
        })
    }

    #[test]
    fn a_cause_is_reported_for_as_long_as_it_holds() {
        let mut deployment = ready_at_revision_1();
        let waiting = Err(ReconcileError::waiting(Wait::OtherBundleRender { bundle: "db".into() }));
        deployment.status = deployment_status(&deployment, &waiting, &Health::Pending, Timestamp::UNIX_EPOCH);
        assert_eq!(deployment.cause(), Some(DeploymentCause::WaitingForOtherBundle));
        assert_eq!(deployment.status.conditions.get(DEPLOYED).unwrap().reason, reason::PROGRESSING);

        let finished = deployment_status(&deployment, &deployed(1), &Health::Pending, Timestamp::UNIX_EPOCH);
        assert_eq!(finished.cause, None);
    }

    #[rstest]
    #[case(true, "b")]
    #[case(false, "a")]
    fn the_last_ready_id_outlasts_an_unready_one(#[case] ready: bool, #[case] expected: &str) {
        let result = deployed(2).map(|revision| DeployedRevision { deployment_id: "b".into(), ..revision });
        let mut report = HealthReport::default();
        report.ready = ready;
        let health = Health::Known(Box::new(report));
        let status = deployment_status(&ready_at_revision_1(), &result, &health, Timestamp::UNIX_EPOCH);
        assert_eq!(status.last_ready_deployment_id, expected);
    }

    #[test]
    fn a_restart_changes_nothing() {
        let deployment = ready_at_revision_1();
        assert_eq!(
            deployment_status(&deployment, &deployed(1), &Health::Pending, Timestamp::UNIX_EPOCH),
            deployment.status
        );
    }

    #[rstest]
    #[case::a_new_revision_does_not_inherit_readiness(deployed(2), BundleState::NotReady)]
    #[case::waiting(Err(ReconcileError::waiting(Wait::FirstHealthCheck)), BundleState::WaitApplied)]
    #[case::failing_under_the_same_id(Err(ReconcileError::failed(Reason::Values, "why")), BundleState::ErrApplied)]
    fn the_outcome_decides_the_state(#[case] outcome: Result<DeployedRevision>, #[case] expected: BundleState) {
        let status = deployment_status(&ready_at_revision_1(), &outcome, &Health::Pending, Timestamp::UNIX_EPOCH);
        assert_eq!(status.display.state, expected.to_string());
        assert!(status.conditions.is_false(READY));
    }
}
