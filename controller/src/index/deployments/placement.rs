//! A placement is one bundle on one cluster: what the hub wants there, and what the agent reports.

use std::sync::Arc;

use fleet_crds::condition::{self, reason};
use fleet_crds::labels::annotation;
use fleet_crds::{BundleDeployment, BundleState, DeploymentCause, Key, ResourceCounts};
use jiff::Timestamp;
use kube::ResourceExt;

use super::desired::{DesiredState, WaitReason, Withheld};
use crate::index::agent_state::{AgentState, why_offline};
use crate::index::source_key::SourceKey;

#[derive(Debug, PartialEq)]
pub struct Placement {
    pub bundle: Key,
    pub cluster: Key,
    pub source: Option<SourceKey>,
    /// `None` for another shard's bundle, or one that cannot be targeted: the deployment then speaks for itself.
    pub desired: Option<DesiredState>,
    /// Only what it has in common with those on other clusters.
    pub deployment: Option<Arc<BundleDeployment>>,
    pub agent_state: Arc<AgentState>,
}

impl Placement {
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
            match conditions.get(condition::DEPLOYED) {
                Some(deployed) if deployed.reason == reason::INTERRUPTED => true,
                Some(deployed) if deployed.is_false() => false,
                _ => conditions.is_false(condition::MONITORED),
            }
        });
        is_reported || self.wait_reason().is_some_and(|wait_reason| wait_reason.reason == reason::WRITE_FAILED)
    }

    /// The cluster has not been given what its source has.
    pub fn is_outdated(&self) -> bool {
        self.awaits_delivery() || self.withheld().is_some()
    }

    /// The cluster has not been given what the hub wants it to run now, which need not be the newest version.
    pub fn awaits_delivery(&self) -> bool {
        let given = self.given().map(|deployment| deployment.spec.deployment_id.as_str());
        self.desired.as_ref().is_some_and(|desired| desired.deployment_id() != given)
    }

    pub fn withheld(&self) -> Option<&Withheld> {
        self.desired.as_ref()?.withheld()
    }

    /// The version that it has. That is later than the one in its deployment if the two are the same for this cluster.
    pub fn version(&self) -> Option<&str> {
        match &self.desired {
            Some(DesiredState::Present { version, .. }) if !version.is_empty() && !self.awaits_delivery() => {
                Some(version)
            }
            _ => self.given()?.version(),
        }
    }

    /// A rollback concerns it, and is yet to end in a healthy deployment.
    pub fn is_returning(&self) -> bool {
        let is_rolled_back = self.withheld().is_some_and(|withheld| withheld.rollback.is_some());
        let is_under_way = |given: &BundleDeployment| {
            let was_taken_back = given.annotations().contains_key(annotation::ROLLED_BACK);
            self.awaits_delivery() || (was_taken_back && !given.is_healthy())
        };
        is_rolled_back && !self.agent_state.is_absent() && self.given().is_some_and(is_under_way)
    }

    /// The cluster is targeted, whether or not a deployment ID could be computed.
    pub fn is_wanted(&self) -> bool {
        self.desired.as_ref().is_some_and(|desired| !desired.is_removal())
    }

    /// Its state is that of an earlier version, and the present one is held back.
    pub fn is_held_back(&self) -> bool {
        self.awaits_delivery() && self.wait_reason().is_some_and(|wait_reason| !wait_reason.is_error())
    }

    /// A pause holds nothing back where all is applied already.
    pub fn wait_reason(&self) -> Option<&WaitReason> {
        let wait_reason = self.desired.as_ref()?.wait_reason();
        if let Some(withheld) = self.withheld()
            && !self.awaits_delivery()
            && !wait_reason.is_some_and(WaitReason::is_error)
        {
            return Some(&withheld.wait_reason);
        }
        let wait_reason = wait_reason?;
        let settled = !self.is_outdated() && self.given().is_some_and(BundleDeployment::is_applied);
        (wait_reason.is_error() || !settled).then_some(wait_reason)
    }

    /// The agent's report, unless it is about a spec that is being replaced.
    pub fn report(&self) -> Option<&BundleDeployment> {
        let is_being_replaced = self.is_outdated() && self.wait_reason().is_none();
        if is_being_replaced { None } else { self.given() }
    }

    /// What it waits for. Unready and modified objects are listed apart from this.
    pub fn message(&self) -> String {
        let state = self.state();
        let mut parts = Vec::new();
        if let Some(since) = &self.agent_state.silent_since {
            parts
                .push(format!("the cluster is offline: {}", why_offline(*since, self.agent_state.has_lost_api_server)));
        }
        if let Some(wait_reason) = self.wait_reason() {
            parts.push(wait_reason.message.to_string());
        }
        if let Some(report) = self.report()
            && !report.message().is_empty()
        {
            parts.push(report.message().to_owned());
        }
        if parts.is_empty()
            && let Some(message) = self.default_message(state)
        {
            parts.push(message);
        }
        if state != BundleState::Offline
            && let Some(skew) = &self.agent_state.skew
        {
            parts.push(skew.to_string());
        }
        parts.join(", and ")
    }

    /// Why its agent has not applied the change. The hub's own waits are in the Bundle's `status.holds`.
    pub fn cause(&self) -> Option<DeploymentCause> {
        let state = self.state();
        if self.wait_reason().is_some() || !matches!(state, BundleState::WaitApplied | BundleState::ErrApplied) {
            return None;
        }
        if let Some(report) = self.report()
            && !report.message().is_empty()
        {
            return report.cause();
        }
        let is_removal = self.desired.as_ref().is_some_and(DesiredState::is_removal);
        let awaits_report = state == BundleState::WaitApplied && self.agent_state.checked_in && !is_removal;
        awaits_report.then_some(DeploymentCause::NotReported)
    }

    /// When it stopped being Ready, if the agent or its silence tells.
    pub fn since(&self) -> Option<Timestamp> {
        if self.agent_state.silent_since.is_some() || self.wait_reason().is_some() {
            return self.agent_state.silent_since;
        }
        let conditions = &self.report().filter(|report| report.report_is_current())?.status.conditions;
        let mut relevant =
            [condition::DEPLOYED, condition::READY].into_iter().filter_map(|r#type| conditions.get(r#type));
        relevant.find(|condition| !condition.is_true())?.since()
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
    pub fn given(&self) -> Option<&BundleDeployment> {
        self.deployment.as_deref().filter(|deployment| !deployment.spec.deployment_id.is_empty())
    }

    pub(super) fn omitted_check(&self) -> Option<&'static str> {
        self.agent_state.omitted_check(&self.given()?.spec.options)
    }

    /// Explains a state for which neither the hub nor the agent has given a message.
    fn default_message(&self, state: BundleState) -> Option<String> {
        let status = self.report().map(|report| &report.status);
        let text = match state {
            _ if self.desired.as_ref().is_some_and(DesiredState::is_removal) => "the hub is removing it",
            BundleState::Pending => "waiting for the hub to create the deployment",
            BundleState::WaitApplied if !self.agent_state.checked_in => "waiting for the cluster's agent to check in",
            BundleState::WaitApplied => "waiting for the agent to apply the change",
            BundleState::NotReady if self.omitted_check().is_some() => self.omitted_check()?,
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
