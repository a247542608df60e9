//! The things that can be wrong with a placement. They borrow from the snapshot, so that 20,000 are cheap to compare.

use fleet_crds::condition::{DEPLOYED, INSTALLED, MONITORED, READY, reason};
use fleet_crds::{BundleState, ClusterStatus, ModifiedStatus, NonReadyStatus, ObjectReference, cause};
use jiff::Timestamp;

use crate::{FieldChange, Placement, Verdict};

/// How the agent's message begins while it waits for another bundle of its source, which may never come.
pub(crate) const AWAITS_SIBLING: &str = "nothing is deleted until";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Symptom<'a> {
    Offline,
    NeverSeen,
    /// The hub does not pass the change on.
    Held {
        reason: &'a str,
        message: &'a str,
    },
    /// The agent could not apply it.
    Refused {
        reason: &'a str,
        message: &'a str,
    },
    /// The agent has the change, and waits before it goes on.
    Waiting {
        reason: &'a str,
        message: &'a str,
    },
    /// The agent has said nothing about the change yet.
    Unanswered,
    Unhealthy(&'a NonReadyStatus),
    Drift(&'a ModifiedStatus),
    /// Not Ready, with no more to go by than this.
    Other {
        state: BundleState,
        message: &'a str,
    },
}

/// Equal for symptoms that read the same, whichever cluster and pod they come from.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Likeness<'a> {
    kind: std::mem::Discriminant<Symptom<'a>>,
    verdict: Verdict,
    object: Option<&'a ObjectReference>,
    reason: &'a str,
    message: &'a str,
}

impl<'a> Symptom<'a> {
    pub(crate) fn verdict(self) -> Verdict {
        match self {
            Self::Offline => Verdict::Offline,
            Self::NeverSeen => Verdict::Waiting,
            Self::Held { reason: reason::PAUSED | reason::CLUSTER_PAUSED, .. } => Verdict::Paused,
            Self::Held { reason: reason::PROGRESSING, .. } => Verdict::Progressing,
            Self::Held { reason: reason::ROLLOUT_HELD | reason::OFF_SCHEDULE | reason::REMOVAL_HELD, .. }
            | Self::Held { reason: reason::NO_PARTITION | reason::AGENT_OUTDATED | reason::WAIT_CHECK_IN, .. } => {
                Verdict::Waiting
            }
            Self::Held { reason: reason::AWAITING_APPROVAL | reason::GROUP_MISSING, .. } => Verdict::Waiting,
            Self::Held { reason: reason::OFFLINE, .. } => Verdict::Offline,
            Self::Held { .. } | Self::Refused { .. } => Verdict::Failed,
            Self::Waiting { reason: reason::PAUSED | reason::CLUSTER_PAUSED, .. } => Verdict::Paused,
            Self::Waiting { message, .. } if message.starts_with(AWAITS_SIBLING) => Verdict::Waiting,
            Self::Waiting {
                reason: reason::PROGRESSING | reason::WAITING_FOR_READINESS | reason::WAITING_FOR_HUB,
                ..
            } => Verdict::Progressing,
            Self::Waiting { .. } => Verdict::Waiting,
            Self::Unanswered => Verdict::Progressing,
            Self::Unhealthy(status) if status.has_failed() => Verdict::Failed,
            Self::Unhealthy(status) => match status.cause.as_ref().map_or(cause::STARTING, |found| &found.reason) {
                cause::STARTING => Verdict::Progressing,
                _ => Verdict::Waiting,
            },
            Self::Drift(_) => Verdict::Drifted,
            Self::Other { state, .. } => Verdict::of_state(state).max(Verdict::Progressing),
        }
    }

    pub(crate) fn likeness(self) -> Likeness<'a> {
        let (object, reason, message) = match self {
            Self::Offline | Self::NeverSeen | Self::Unanswered => (None, "", ""),
            Self::Held { reason, message } | Self::Refused { reason, message } | Self::Waiting { reason, message } => {
                (None, reason, message)
            }
            Self::Unhealthy(NonReadyStatus { object, cause: Some(cause), .. }) => {
                (Some(object), cause.reason.as_str(), cause.message.as_str())
            }
            Self::Unhealthy(status) => {
                (Some(&status.object), "", status.summary.message.first().map_or("", String::as_str))
            }
            Self::Drift(status) => (
                Some(&status.object),
                if status.live.is_empty() { drift_word(status) } else { &status.live },
                status.patch.as_str(),
            ),
            Self::Other { message, .. } => (None, "", message),
        };
        Likeness { kind: std::mem::discriminant(&self), verdict: self.verdict(), object, reason, message }
    }

    /// What the hub or the agent said, a line for each statement.
    pub(crate) fn evidence(self) -> Vec<String> {
        let lines = |text: &str| text.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect();
        match self {
            Self::Offline | Self::NeverSeen | Self::Unanswered => Vec::new(),
            // The title says as much, and says it of the right object.
            Self::Held { reason: reason::PAUSED | reason::CLUSTER_PAUSED, .. } => Vec::new(),
            Self::Held { message, .. } | Self::Refused { message, .. } => lines(message),
            Self::Waiting { message, .. } | Self::Other { message, .. } => lines(message),
            Self::Unhealthy(NonReadyStatus { cause: Some(cause), .. }) => lines(&cause.message),
            Self::Unhealthy(status) => lines(&status.summary.message.join("\n")),
            Self::Drift(status) => {
                let changes: Vec<_> = FieldChange::all(status).iter().map(FieldChange::to_string).collect();
                let mut evidence = if changes.is_empty() { lines(&status.patch) } else { changes };
                evidence.extend(
                    (!status.managers.is_empty()).then(|| format!("changed by {}", status.managers.join(", "))),
                );
                evidence.extend(lines(&status.note));
                evidence
            }
        }
    }

    pub(crate) fn since(self, placement: &Placement<'_>) -> Option<Timestamp> {
        let own = match self {
            Self::Offline => placement.heard(),
            Self::NeverSeen => {
                placement.cluster.and_then(|cluster| Some(cluster.metadata.creation_timestamp.as_ref()?.0))
            }
            Self::Held { .. } => placement.any_hold().and_then(|hold| Some(hold.since.as_ref()?.0)),
            Self::Refused { .. } | Self::Waiting { .. } => {
                let deployed = placement.deployment.and_then(|deployment| deployment.status.conditions.get(DEPLOYED));
                deployed.filter(|deployed| !deployed.is_true()).and_then(|deployed| deployed.since())
            }
            Self::Unhealthy(status) => status.cause.as_ref().and_then(|cause| Some(cause.since.as_ref()?.0)),
            Self::Unanswered | Self::Drift(_) | Self::Other { .. } => None,
        };
        own.or_else(|| placement.since())
    }
}

/// The hub's summaries carry the message of a wait but not its reason.
fn waiting_by_its_words(message: &str) -> Symptom<'_> {
    let reason = match message {
        _ if message.is_empty() || message.starts_with("waiting for the agent") => return Symptom::Unanswered,
        _ if message.contains(" dependsOn")
            || message.starts_with("dependent bundle")
            || message.contains("no bundles matching") =>
        {
            reason::WAITING_FOR_DEPENDENCY
        }
        _ if message.contains(" hook ") => reason::WAITING_FOR_HOOK,
        _ => reason::PROGRESSING,
    };
    Symptom::Waiting { reason, message }
}

pub(crate) fn drift_word(status: &ModifiedStatus) -> &'static str {
    match (status.missing, status.exist, status.delete) {
        (true, true, _) => "belongs to something else",
        (true, false, _) => "is missing from the cluster",
        (false, _, true) => "is no longer in the bundle, but still in the cluster",
        (false, _, false) => "was changed in the cluster",
    }
}

impl<'a> Placement<'a> {
    /// Empty exactly when it is Ready.
    pub(crate) fn symptoms(&self) -> Vec<Symptom<'a>> {
        if self.state == BundleState::Ready {
            return Vec::new();
        }
        // What a silent agent last said may no longer hold.
        if self.cluster.is_some_and(|cluster| cluster.status.display.state == ClusterStatus::WAIT_CHECK_IN) {
            return vec![Symptom::NeverSeen];
        }
        if self.state == BundleState::Offline {
            return vec![Symptom::Offline];
        }
        let held = self.held();
        let progress = self.progress(held.is_some());
        let mut symptoms: Vec<_> = held.into_iter().chain(progress).collect();
        // Until the agent has answered, its lists are about the version before.
        if !matches!(progress, Some(Symptom::Unanswered | Symptom::Refused { .. })) {
            symptoms.extend(self.unhealthy().iter().map(Symptom::Unhealthy));
            symptoms.extend(self.drift().iter().map(Symptom::Drift));
        }
        if symptoms.is_empty() && self.state == BundleState::NotReady && self.lacks_health_rules() {
            symptoms.push(Symptom::Held {
                reason: reason::AGENT_OUTDATED,
                message: "it cannot check the bundle's health rules",
            });
        }
        if symptoms.is_empty() {
            let reported = self.deployment.map(|deployment| deployment.status.conditions.message(READY));
            let listed = self.listed.map(|listed| listed.message.as_str()).filter(|message| !message.is_empty());
            symptoms.push(Symptom::Other { state: self.state, message: listed.or(reported).unwrap_or_default() });
        }
        symptoms
    }

    /// A hold names only its first clusters. For the others, the objects tell which hold is theirs.
    fn any_hold(&self) -> Option<&'a fleet_crds::Hold> {
        self.hold.or_else(|| {
            let reason = self.evident_hold()?;
            self.bundle.status.holds.iter().find(|hold| hold.reason == reason)
        })
    }

    fn evident_hold(&self) -> Option<&'static str> {
        let frozen = |deployment: &fleet_crds::BundleDeployment| {
            !deployment.is_applied() && (deployment.spec.paused || deployment.spec.off_schedule)
        };
        let behind = self.is_staged() || self.deployment.map_or(self.state == BundleState::OutOfSync, frozen);
        let cluster = |test: fn(&fleet_crds::Cluster) -> bool| self.cluster.is_some_and(test);
        behind.then(|| {
            if self.bundle.spec.paused {
                reason::PAUSED
            } else if cluster(|cluster| cluster.spec.paused) {
                reason::CLUSTER_PAUSED
            } else if cluster(|cluster| cluster.status.scheduled && !cluster.status.active_schedule) {
                reason::OFF_SCHEDULE
            } else {
                reason::ROLLOUT_HELD
            }
        })
    }

    fn held(&self) -> Option<Symptom<'a>> {
        match self.any_hold() {
            Some(hold) => Some(Symptom::Held { reason: &hold.reason, message: &hold.message }),
            None => self.evident_hold().map(|reason| Symptom::Held { reason, message: "" }),
        }
    }

    /// How far the agent has come with the version that it was given.
    fn progress(&self, held: bool) -> Option<Symptom<'a>> {
        let Some(deployment) = self.deployment else {
            let message = self.listed.filter(|_| !held)?.message.as_str();
            return match self.state {
                BundleState::ErrApplied => Some(Symptom::Refused { reason: reason::ERROR, message }),
                BundleState::WaitApplied => Some(waiting_by_its_words(message)),
                _ => None,
            };
        };
        let spec = &deployment.spec;
        let frozen = held && (spec.paused || spec.off_schedule || spec.deployment_id.is_empty());
        let conditions = &deployment.status.conditions;
        let unmet = [DEPLOYED, INSTALLED, MONITORED].into_iter().filter_map(|name| conditions.get(name));
        let mut unmet = unmet.filter(|condition| deployment.report_is_current() && !condition.is_true());
        match unmet.next() {
            Some(unmet) if unmet.is_false() => {
                Some(Symptom::Refused { reason: &unmet.reason, message: &unmet.message })
            }
            _ if frozen => None,
            Some(unmet) => Some(Symptom::Waiting { reason: &unmet.reason, message: &unmet.message }),
            None => (!deployment.is_applied()).then_some(Symptom::Unanswered),
        }
    }
}
