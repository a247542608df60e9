//! A BundleDeployment's status, from the outcome of its last pass and what the monitor sees.

use fleet_crds::condition::{DEPLOYED, INSTALLED, MONITORED, READY, STALLED, reason};
use fleet_crds::{BundleDeployment, BundleDeploymentStatus, Condition};
use jiff::Timestamp;

use crate::halt::{Halt, Result, Severity, Topic};
use crate::monitor::Observation;
use crate::pass::Settled;

/// What the monitor can say of a deployment.
pub enum Health {
    Observed(Box<Observation>),
    /// It will know in a moment; until then, the last report stands.
    Pending,
    /// Nothing is watched: nothing was applied, or only a part.
    Unwatched,
}

/// The same facts give the same status, times included, so that only a difference is ever written.
pub fn compose(
    deployment: &BundleDeployment,
    outcome: &Result<Settled>,
    health: &Health,
    now: Timestamp,
) -> BundleDeploymentStatus {
    let (spec, mut status) = (&deployment.spec, deployment.status.clone());
    status.observed_generation = deployment.metadata.generation.unwrap_or_default();
    let is_new_revision = outcome.as_ref().is_ok_and(|settled| settled.revision_name != status.release);
    // The hub's rollouts trust `ready` in this wait, so it must not be the previous revision's.
    let is_new_revision = is_new_revision || outcome.as_ref().is_err_and(|halt| halt.topic == Topic::Rollout);
    let health_message = match health {
        Health::Observed(observation) => {
            observation.write_to(&mut status);
            let monitored = observation.error.as_ref().map(|error| Condition::failed(MONITORED, error));
            status.conditions.set(monitored.unwrap_or_else(|| Condition::new(MONITORED, true)), now);
            Some(observation.message.as_str())
        }
        Health::Pending if !is_new_revision && status.conditions.is_true(DEPLOYED) => None,
        Health::Pending | Health::Unwatched => {
            status.ready = false;
            Some("its objects have not been inspected yet")
        }
    };

    let mut conditions = Vec::new();
    match outcome {
        Ok(settled) => {
            status.applied_deployment_id.clone_from(&settled.deployment_id);
            status.release.clone_from(&settled.revision_name);
            status.warnings.clone_from(&settled.warnings);
            status.held_removals.clone_from(&settled.holds);
            status.sync_generation = Some(spec.options.force_sync_generation);
            status.downstream_resources_generation = spec.downstream_resources_generation;
            conditions.extend([Condition::new(DEPLOYED, true), Condition::new(INSTALLED, true)]);
            conditions.extend(health_message.map(|message| match status.ready && status.non_modified {
                true => Condition::new(READY, true),
                false => Condition::failed(READY, message),
            }));
        }
        Err(halt) => {
            if let Some(hold) = &halt.hold {
                status.held_removals = vec![(**hold).clone()];
            }
            let deployed = match halt.severity {
                Severity::Waiting => Condition::waiting(DEPLOYED, reason_of(halt), &halt.message),
                _ => Condition::new(DEPLOYED, false).because(reason_of(halt), &halt.message),
            };
            conditions.extend([deployed, Condition::new(READY, false).because(reason_of(halt), &halt.message)]);
        }
    }
    match outcome.as_ref().err().filter(|halt| halt.severity == Severity::Stalled) {
        Some(halt) => conditions.push(Condition::new(STALLED, true).because(reason::ERROR, &halt.message)),
        None => status.conditions.remove(STALLED),
    }
    conditions.into_iter().for_each(|condition| status.conditions.set(condition, now));

    let mut reported =
        BundleDeployment { metadata: deployment.metadata.clone(), spec: spec.clone(), status, ..Default::default() };
    reported.status.display = reported.display();
    reported.status
}

/// Whether a status says no more than that a new revision is applied, and its objects are on their way.
pub fn is_just_starting(stored: &BundleDeploymentStatus, new: &BundleDeploymentStatus) -> bool {
    stored.applied_deployment_id != new.applied_deployment_id
        && !new.ready
        && new.non_ready_status.iter().all(|object| !object.has_failed())
}

pub fn reason_of(halt: &Halt) -> &'static str {
    match (halt.severity, halt.topic) {
        (_, Topic::Unsupported) => reason::UNSUPPORTED,
        (Severity::Waiting, Topic::Dependency) => reason::WAITING_FOR_DEPENDENCY,
        (Severity::Waiting, Topic::Change) => reason::WAITING_FOR_HUB,
        (Severity::Waiting, Topic::Rollout) => reason::WAITING_FOR_ROLLOUT,
        (Severity::Waiting, Topic::Approval) => reason::AWAITING_APPROVAL,
        (Severity::Waiting, Topic::Hook) => reason::WAITING_FOR_HOOK,
        (Severity::Waiting, Topic::Readiness) => reason::WAITING_FOR_READINESS,
        (Severity::Waiting, Topic::Paused) => reason::PAUSED,
        (Severity::Waiting, Topic::OffSchedule) => reason::OFF_SCHEDULE,
        (Severity::Waiting, _) => reason::PROGRESSING,
        (Severity::Interrupted, _) => reason::INTERRUPTED,
        _ => reason::ERROR,
    }
}

#[cfg(test)]
mod tests {
    use fleet_crds::BundleState;
    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use crate::pass::MadeFrom;

    fn ready_at_revision_1() -> BundleDeployment {
        let conditions = [DEPLOYED, INSTALLED, READY].map(|kind| json!({"type": kind, "status": "True"}));
        let status = json!({
            "observedGeneration": 1, "appliedDeploymentID": "a", "release": "shop/web:1", "syncGeneration": 0,
            "ready": true, "nonModified": true, "conditions": conditions, "display": {"deployed": "True", "state": "Ready"},
        });
        let spec = json!({"deploymentID": "a", "stagedDeploymentID": "a"});
        serde_json::from_value(json!({"metadata": {"generation": 1}, "spec": spec, "status": status})).unwrap()
    }

    fn settled(revision: u32) -> Result<Settled> {
        let (made_from, revision_name) = (MadeFrom::Inputs(String::new()), format!("shop/web:{revision}"));
        Ok(Settled {
            deployment_id: "a".into(),
            revision_name,
            made_from,
            warnings: Vec::new(),
            held: Vec::new(),
            holds: Vec::new(),
        })
    }

    #[test]
    fn a_restart_changes_nothing() {
        let deployment = ready_at_revision_1();
        assert_eq!(compose(&deployment, &settled(1), &Health::Pending, Timestamp::UNIX_EPOCH), deployment.status);
    }

    #[rstest]
    #[case::a_new_revision_does_not_inherit_readiness(settled(2), BundleState::NotReady)]
    #[case::waiting(Err(Halt::waiting(Topic::Hook, "why")), BundleState::WaitApplied)]
    #[case::failing_under_the_same_id(Err(Halt::failed(Topic::Values, "why")), BundleState::ErrApplied)]
    fn the_outcome_decides_the_state(#[case] outcome: Result<Settled>, #[case] expected: BundleState) {
        let status = compose(&ready_at_revision_1(), &outcome, &Health::Pending, Timestamp::UNIX_EPOCH);
        assert_eq!(status.display.state, expected.to_string());
        assert!(status.conditions.is_false(READY));
    }
}
