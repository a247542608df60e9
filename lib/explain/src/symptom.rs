//! The things that can be wrong with a placement. They borrow from the snapshot, so that 20,000 are cheap to compare.

use fleet_crds::condition::{DEPLOYED, INSTALLED, MONITORED, READY};
use fleet_crds::{
    BundleDeployment, BundleState, Condition, DeploymentCause, HeldRemoval, Hold, ModifiedStatus, NonReadyStatus, cause,
};
use jiff::Timestamp;

use crate::bundle_fault::BundleFault;
use crate::reason::{AgentContact, AgentWait, HoldReason};
use crate::{FieldChange, Placement, Verdict, compat, drift};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Symptom<'a> {
    Offline,
    NeverSeen,
    /// The hub does not pass the change on.
    Held {
        reason: HoldReason,
        message: &'a str,
    },
    /// The agent has not reported on the change yet.
    NotReported,
    /// The agent has the change, and waits before it goes on.
    Waiting {
        reason: AgentWait,
        message: &'a str,
    },
    ApplyFailed {
        cause: Option<DeploymentCause>,
        message: &'a str,
    },
    Unhealthy(&'a NonReadyStatus),
    Drift(&'a ModifiedStatus),
    OfBundle(BundleFault<'a>),
    /// It is uninstalled, or loses objects, once this is approved.
    ToBeRemoved(&'a HeldRemoval),
    /// It is not Ready, and nothing more is known.
    Other {
        state: BundleState,
        message: &'a str,
    },
}

/// The list is empty exactly when the placement is Ready.
pub(crate) fn symptoms_of<'a>(placement: &Placement<'a>) -> Vec<Symptom<'a>> {
    let mut symptoms = symptoms_of_deployment(placement);
    symptoms.extend(placement.bundle_fault.map(Symptom::OfBundle));
    symptoms.extend(placement.held_removal.map(Symptom::ToBeRemoved));
    symptoms.extend(placement.held_deletion.map(Symptom::ToBeRemoved));
    symptoms
}

fn symptoms_of_deployment<'a>(placement: &Placement<'a>) -> Vec<Symptom<'a>> {
    if placement.state == BundleState::Ready {
        return Vec::new();
    }
    // The last report of a silent agent may be out of date, so it is not used.
    if placement.cluster.map(AgentContact::of) == Some(AgentContact::NeverSeen) {
        return vec![Symptom::NeverSeen];
    }
    if placement.state == BundleState::Offline {
        return vec![Symptom::Offline];
    }

    let on_hub = hub_symptom(placement);
    if placement.is_offline() {
        return on_hub.into_iter().chain([Symptom::Offline]).collect();
    }
    let on_agent = match placement.deployment {
        Some(deployment) => agent_symptom(deployment, on_hub.is_some()),
        None if on_hub.is_some() => None,
        None => agent_symptom_from_summary(placement),
    };
    let mut symptoms: Vec<_> = [on_hub, on_agent].into_iter().flatten().collect();

    // Until the agent has applied the change, its lists of objects describe the previous version.
    if !matches!(on_agent, Some(Symptom::NotReported | Symptom::ApplyFailed { .. })) {
        symptoms.extend(placement.unhealthy().iter().map(Symptom::Unhealthy));
        symptoms.extend(placement.drift().iter().map(Symptom::Drift));
    }
    if symptoms.is_empty() {
        symptoms.push(fallback_symptom(placement));
    }
    symptoms
}

fn hub_symptom<'a>(placement: &Placement<'a>) -> Option<Symptom<'a>> {
    match hold_of(placement) {
        Some(hold) => Some(Symptom::Held { reason: HoldReason::parse(&hold.reason), message: &hold.message }),
        None => infer_hold_reason(placement).map(|reason| Symptom::Held { reason, message: "" }),
    }
}

/// A cluster that no hold is known to cover is matched to one by the inferred reason.
fn hold_of<'a>(placement: &Placement<'a>) -> Option<&'a Hold> {
    if placement.hold.is_some() {
        return placement.hold;
    }
    let reason = infer_hold_reason(placement)?;
    placement.bundle.status.holds.iter().find(|hold| HoldReason::parse(&hold.reason) == reason)
}

/// Why a cluster does not have the newest version, judging by the Bundle and the Cluster. `None` if it has.
fn infer_hold_reason(placement: &Placement<'_>) -> Option<HoldReason> {
    let is_behind = match placement.deployment {
        Some(deployment) => {
            let spec = &deployment.spec;
            let has_staged_change = spec.deployment_id != spec.staged_deployment_id;
            has_staged_change || (!deployment.is_applied() && (spec.paused || spec.off_schedule))
        }
        None => placement.state == BundleState::OutOfSync,
    };
    if !is_behind {
        return None;
    }
    if placement.bundle.spec.paused {
        return Some(HoldReason::Paused);
    }
    Some(match placement.cluster {
        Some(cluster) if cluster.spec.paused => HoldReason::ClusterPaused,
        Some(cluster) if cluster.status.scheduled && !cluster.status.active_schedule => HoldReason::OffSchedule,
        _ => HoldReason::RolloutHeld,
    })
}

/// How far the agent has come with the version that it was given.
fn agent_symptom(deployment: &BundleDeployment, is_held_by_hub: bool) -> Option<Symptom<'_>> {
    let unmet = first_unmet_condition(deployment);
    if let Some(condition) = unmet
        && condition.is_false()
    {
        return Some(Symptom::ApplyFailed { cause: deployment.cause(), message: &condition.message });
    }
    // If the hub has told the agent to do nothing, the hub's symptom already explains the wait.
    let spec = &deployment.spec;
    if is_held_by_hub && (spec.paused || spec.off_schedule || spec.deployment_id.is_empty()) {
        return None;
    }
    match unmet {
        Some(condition) => {
            let reason =
                deployment.cause().and_then(AgentWait::of).unwrap_or_else(|| compat::wait_in_condition(condition));
            Some(Symptom::Waiting { reason, message: &condition.message })
        }
        None if deployment.is_applied() => None,
        None => Some(Symptom::NotReported),
    }
}

fn first_unmet_condition(deployment: &BundleDeployment) -> Option<&Condition> {
    if !deployment.report_is_current() {
        return None;
    }
    [DEPLOYED, INSTALLED, MONITORED]
        .into_iter()
        .filter_map(|name| deployment.status.conditions.get(name))
        .find(|condition| !condition.is_true())
}

/// As [`agent_symptom`], when the BundleDeployment was not read.
fn agent_symptom_from_summary<'a>(placement: &Placement<'a>) -> Option<Symptom<'a>> {
    let entry = placement.summary_entry?;
    let message = entry.message.as_str();
    match placement.state {
        BundleState::ErrApplied => Some(Symptom::ApplyFailed { cause: entry.cause, message }),
        BundleState::WaitApplied if entry.cause == Some(DeploymentCause::NotReported) => Some(Symptom::NotReported),
        BundleState::WaitApplied => Some(match entry.cause.and_then(AgentWait::of) {
            Some(reason) => Symptom::Waiting { reason, message },
            None if compat::summary_lacks_report(message) => Symptom::NotReported,
            None => Symptom::Waiting { reason: compat::wait_in_summary(message), message },
        }),
        _ => None,
    }
}

/// The symptom of a placement that is not Ready although neither the hub nor the agent names a cause.
fn fallback_symptom<'a>(placement: &Placement<'a>) -> Symptom<'a> {
    if placement.state == BundleState::NotReady
        && let Some(message) = placement.omitted_check()
    {
        return Symptom::Held { reason: HoldReason::AgentOutdated, message };
    }
    let message = match (placement.summary_entry, placement.deployment) {
        (Some(entry), _) if !entry.message.is_empty() => &entry.message,
        (_, Some(deployment)) => deployment.status.conditions.message(READY),
        _ => "",
    };
    Symptom::Other { state: placement.state, message }
}

impl Symptom<'_> {
    pub(crate) fn verdict(self) -> Verdict {
        match self {
            Self::Offline => Verdict::Offline,
            Self::NeverSeen => Verdict::Waiting,
            Self::Held { reason, .. } => reason.verdict(),
            Self::NotReported => Verdict::Progressing,
            Self::Waiting { reason, .. } => reason.verdict(),
            Self::ApplyFailed { .. } => Verdict::Failed,
            Self::Unhealthy(status) if status.has_failed() => Verdict::Failed,
            Self::Unhealthy(status) => match &status.cause {
                Some(found) if found.reason != cause::STARTING => Verdict::Waiting,
                _ => Verdict::Progressing,
            },
            Self::Drift(_) => Verdict::Drifted,
            Self::OfBundle(fault) => fault.verdict(),
            Self::ToBeRemoved(_) => Verdict::Waiting,
            Self::Other { state, .. } => Verdict::of_state(state).max(Verdict::Progressing),
        }
    }

    /// What the hub or the agent reported, one statement to a line.
    pub(crate) fn evidence(self) -> Vec<String> {
        match self {
            Self::Offline | Self::NeverSeen | Self::NotReported => Vec::new(),
            // These are reported as findings of the bundle or its source.
            Self::OfBundle(_) | Self::ToBeRemoved(_) => Vec::new(),
            // The finding's title already says so, and names the object that is paused.
            Self::Held { reason: HoldReason::Paused | HoldReason::ClusterPaused, .. } => Vec::new(),
            Self::Held { message, .. }
            | Self::Waiting { message, .. }
            | Self::ApplyFailed { message, .. }
            | Self::Other { message, .. } => non_blank_lines(message),
            Self::Unhealthy(NonReadyStatus { cause: Some(cause), .. }) => non_blank_lines(&cause.message),
            Self::Unhealthy(status) => non_blank_lines(&status.summary.message.join("\n")),
            Self::Drift(status) => drift_evidence(status),
        }
    }

    /// When it began, or else when the placement stopped being Ready.
    pub(crate) fn since(self, placement: &Placement<'_>) -> Option<Timestamp> {
        let began = match self {
            Self::Offline => placement.last_seen(),
            Self::NeverSeen => {
                placement.cluster.and_then(|cluster| Some(cluster.metadata.creation_timestamp.as_ref()?.0))
            }
            Self::Held { .. } => hold_of(placement).and_then(|hold| Some(hold.since.as_ref()?.0)),
            Self::ApplyFailed { .. } | Self::Waiting { .. } => {
                let deployed = placement.deployment.and_then(|deployment| deployment.status.conditions.get(DEPLOYED));
                deployed.filter(|deployed| !deployed.is_true()).and_then(|deployed| deployed.since())
            }
            Self::Unhealthy(status) => status.cause.as_ref().and_then(|cause| Some(cause.since.as_ref()?.0)),
            Self::NotReported | Self::Drift(_) | Self::OfBundle(_) | Self::ToBeRemoved(_) | Self::Other { .. } => None,
        };
        began.or_else(|| placement.unready_since())
    }
}

fn drift_evidence(status: &ModifiedStatus) -> Vec<String> {
    let mut evidence: Vec<_> = FieldChange::all(status).iter().map(FieldChange::to_string).collect();
    if evidence.is_empty() {
        evidence = non_blank_lines(&status.patch);
    }
    evidence.extend(drift::more_fields(status));
    if !status.managers.is_empty() {
        evidence.push(format!("changed by {}", status.managers.join(", ")));
    }
    evidence.extend(non_blank_lines(&status.note));
    evidence
}

fn non_blank_lines(text: &str) -> Vec<String> {
    text.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect()
}
