//! One bundle on one cluster: what the hub wants there, what the agent reports, and the state that follows.

use std::sync::Arc;

use fleet_crds::condition::{self, reason};
use fleet_crds::{BundleDeployment, BundleState, Key, ResourceCounts};
use jiff::Timestamp;

use crate::agent_standing::{Standing, why_offline};
use crate::sync_report::SourceKey;

/// Why the hub does not pass something on to a cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hold {
    pub reason: &'static str,
    pub message: Arc<str>,
}

/// What targeting wants for one cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Desire {
    /// None if the bundle is to be removed, or if no ID could be computed.
    pub deployment_id: Option<Arc<str>>,
    pub hold: Option<Hold>,
    /// Indexes into the rollout's partitions.
    pub partitions: Vec<usize>,
}

#[derive(Debug, PartialEq)]
pub struct Placement {
    pub bundle: Key,
    pub cluster: Key,
    pub source: Option<SourceKey>,
    /// None for another shard's bundle, or one that cannot be targeted: the deployment then speaks for itself.
    pub desire: Option<Desire>,
    /// Only what it has in common with those on other clusters.
    pub deployment: Option<Arc<BundleDeployment>>,
    pub standing: Arc<Standing>,
}

impl Hold {
    pub fn new(reason: &'static str, message: impl Into<Arc<str>>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn is_error(&self) -> bool {
        matches!(self.reason, reason::TEMPLATE_ERROR | reason::WRITE_FAILED)
    }
}

impl Desire {
    /// The deployment is to go, now or once the hold ends.
    pub fn removal(hold: Option<Hold>) -> Self {
        Self { hold, ..Self::default() }
    }

    pub fn is_removal(&self) -> bool {
        let is_unable = |hold: &Hold| {
            matches!(hold.reason, reason::TEMPLATE_ERROR | reason::AGENT_OUTDATED | reason::GROUP_MISSING)
        };
        self.deployment_id.is_none() && !self.hold.as_ref().is_some_and(is_unable)
    }
}

impl Placement {
    pub fn state(&self) -> BundleState {
        use BundleState::*;
        if self.hold().is_some_and(Hold::is_error) {
            return ErrApplied;
        }
        if self.standing.silent_since.is_some() {
            return Offline;
        }
        match (self.released().map(BundleDeployment::state), self.is_outdated()) {
            (None, _) => Pending,
            (Some(_), true) if self.hold().is_none() => WaitApplied,
            (Some(Ready | Modified), true) => OutOfSync,
            (Some(Ready), false) if self.lacks_health_rules() => NotReady,
            (Some(state), _) => state,
        }
    }

    /// A Bundle measures against what it wants, so there a healthy but older deployment is still to be applied.
    pub fn state_in_bundle(&self) -> BundleState {
        match self.state() {
            BundleState::OutOfSync => BundleState::WaitApplied,
            state => state,
        }
    }

    pub fn has_failed(&self) -> bool {
        let mut objects = self.report().into_iter().flat_map(|report| &report.status.non_ready_status);
        match self.state() {
            BundleState::ErrApplied => true,
            BundleState::NotReady => objects.any(|object| object.has_failed()),
            _ => false,
        }
    }

    /// The hub cannot write it, or the agent cannot reach an API server to apply or watch it. Its state then says
    /// nothing about the bundle.
    pub fn is_interrupted(&self) -> bool {
        let is_reported = self.report().filter(|report| report.report_is_current()).is_some_and(|report| {
            let conditions = &report.status.conditions;
            match conditions.get(condition::DEPLOYED).filter(|deployed| deployed.is_false()) {
                Some(deployed) => deployed.reason == reason::INTERRUPTED,
                None => conditions.is_false(condition::MONITORED),
            }
        });
        is_reported || self.hold().is_some_and(|hold| hold.reason == reason::WRITE_FAILED)
    }

    /// The cluster has not been given what the hub wants.
    pub fn is_outdated(&self) -> bool {
        let given = self.released().map(|deployment| deployment.spec.deployment_id.as_str());
        self.desire.as_ref().is_some_and(|desire| desire.deployment_id.as_deref() != given)
    }

    /// Its state is that of an earlier version, and the present one is held back.
    pub fn awaits_its_turn(&self) -> bool {
        self.is_outdated() && self.hold().is_some_and(|hold| !hold.is_error())
    }

    /// A pause holds nothing back where all is applied already.
    pub fn hold(&self) -> Option<&Hold> {
        let hold = self.desire.as_ref()?.hold.as_ref()?;
        let settled = !self.is_outdated() && self.released().is_some_and(BundleDeployment::is_applied);
        (hold.is_error() || !settled).then_some(hold)
    }

    /// The agent's report, unless it is about a spec that is being replaced.
    pub fn report(&self) -> Option<&BundleDeployment> {
        self.released().filter(|_| !self.is_outdated() || self.hold().is_some())
    }

    /// The word for a Ready condition that this placement keeps False.
    pub fn reason(&self) -> String {
        match (self.state(), self.hold()) {
            (BundleState::Offline, _) => reason::OFFLINE.into(),
            (BundleState::ErrApplied | BundleState::NotReady, Some(hold)) if !hold.is_error() => {
                self.state().to_string()
            }
            (_, Some(hold)) => hold.reason.into(),
            (BundleState::NotReady, None) if self.lacks_health_rules() => reason::AGENT_OUTDATED.into(),
            (state, None) => state.to_string(),
        }
    }

    /// What it waits for. Unready and modified objects are listed apart from this.
    pub fn message(&self) -> String {
        let state = self.state();
        let mut parts = Vec::new();
        if let Some(since) = &self.standing.silent_since {
            parts.push(format!("the cluster is offline: {}", why_offline(*since, self.standing.has_lost_api_server)));
        }
        parts.extend(self.hold().map(|hold| hold.message.to_string()));
        parts.extend(self.report().map(BundleDeployment::message).filter(|text| !text.is_empty()).map(String::from));
        if parts.is_empty() {
            parts.extend(self.unspoken_cause(state));
        }
        parts.extend(self.standing.skew.as_ref().filter(|_| state != BundleState::Offline).map(ToString::to_string));
        parts.join(", and ")
    }

    /// When it stopped being Ready, if the agent or its silence tells.
    pub fn since(&self) -> Option<Timestamp> {
        if self.standing.silent_since.is_some() || self.hold().is_some() {
            return self.standing.silent_since;
        }
        let conditions = &self.report().filter(|report| report.report_is_current())?.status.conditions;
        let mut telling =
            [condition::DEPLOYED, condition::READY].into_iter().filter_map(|r#type| conditions.get(r#type));
        telling.find(|condition| !condition.is_true())?.since()
    }

    /// What the agent called ready is not ready at a change that it has yet to apply, nor known while it is silent.
    pub fn resource_counts(&self) -> ResourceCounts {
        let mut counts =
            self.deployment.as_ref().map(|deployment| deployment.status.resource_counts).unwrap_or_default();
        let moved_to = match self.state() {
            BundleState::Offline => &mut counts.unknown,
            BundleState::WaitApplied | BundleState::ErrApplied | BundleState::OutOfSync => &mut counts.wait_applied,
            _ => return counts,
        };
        *moved_to = moved_to.wrapping_add(std::mem::take(&mut counts.ready));
        counts
    }

    /// The deployment, once it has been given anything at all to apply.
    fn released(&self) -> Option<&BundleDeployment> {
        self.deployment.as_deref().filter(|deployment| !deployment.spec.deployment_id.is_empty())
    }

    fn lacks_health_rules(&self) -> bool {
        self.standing.lacks_health_rules
            && self.released().is_some_and(|released| !released.spec.options.health.is_empty())
    }

    fn unspoken_cause(&self, state: BundleState) -> Option<String> {
        let status = self.report().map(|report| &report.status);
        let text = match state {
            _ if self.desire.as_ref().is_some_and(Desire::is_removal) => "the hub is removing it",
            BundleState::Pending => "waiting for the hub to create the deployment",
            BundleState::WaitApplied if !self.standing.checked_in => "waiting for the cluster's agent to check in",
            BundleState::WaitApplied => "waiting for the agent to apply the change",
            BundleState::NotReady if self.lacks_health_rules() => "its health rules are not checked",
            BundleState::NotReady if status?.non_ready_status.is_empty() => {
                match status?.conditions.message(condition::READY) {
                    "" => "the agent has not reported it healthy",
                    message => message,
                }
            }
            _ => return None,
        };
        Some(text.into())
    }
}
