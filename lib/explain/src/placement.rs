//! One bundle on one cluster.

use fleet_crds::condition::{READY, reason};
use fleet_crds::state::{Delivery, StateInputs};
use fleet_crds::{
    Bundle, BundleDeployment, BundleState, Cluster, HeldRemoval, Hold, Key, ModifiedStatus, NonReadyResource,
    NonReadyStatus, capability,
};
use jiff::Timestamp;

use crate::Verdict;
use crate::bundle_fault::BundleFault;

/// What is known of one bundle on one cluster, from its BundleDeployment and from the hub's summaries.
#[derive(Clone, Debug)]
pub struct Placement<'a> {
    pub bundle_key: &'a Key,
    pub cluster_key: Key,
    pub bundle: &'a Bundle,
    pub cluster: Option<&'a Cluster>,
    /// `None` if it does not exist or was not read.
    pub deployment: Option<&'a BundleDeployment>,
    pub state: BundleState,
    pub verdict: Verdict,
    /// Its entry in the summary of its Bundle or Cluster. A summary lists only the ten worst deployments.
    pub(crate) summary_entry: Option<&'a NonReadyResource>,
    /// The entry of the Bundle's `status.holds` that covers this cluster.
    pub(crate) hold: Option<&'a Hold>,
    pub(crate) bundle_fault: Option<BundleFault<'a>>,
    /// The removal that uninstalls it once that is approved.
    pub(crate) held_removal: Option<&'a HeldRemoval>,
    /// The removal that deletes some of its objects once that is approved.
    pub(crate) held_deletion: Option<&'a HeldRemoval>,
}

impl<'a> Placement<'a> {
    pub fn unhealthy(&self) -> &'a [NonReadyStatus] {
        match (self.deployment, self.summary_entry) {
            (Some(deployment), _) => &deployment.status.non_ready_status,
            (None, Some(entry)) => &entry.non_ready_status,
            (None, None) => &[],
        }
    }

    pub fn drift(&self) -> &'a [ModifiedStatus] {
        match (self.deployment, self.summary_entry) {
            (Some(deployment), _) => &deployment.status.modified_status,
            (None, Some(entry)) => &entry.modified_status,
            (None, None) => &[],
        }
    }

    /// Whether an approval would uninstall it.
    pub fn is_to_be_removed(&self) -> bool {
        self.held_removal.is_some()
    }

    /// When the cluster's agent last checked in.
    pub fn last_seen(&self) -> Option<Timestamp> {
        Some(self.cluster?.status.agent.last_seen.as_ref()?.0)
    }

    /// Whether any object on the hub mentions this bundle on this cluster.
    pub(crate) fn is_recorded(&self) -> bool {
        let awaits_approval = self.held_removal.is_some() || self.held_deletion.is_some();
        self.deployment.is_some() || self.summary_entry.is_some() || self.hold.is_some() || awaits_approval
    }

    pub(crate) fn unready_since(&self) -> Option<Timestamp> {
        let ready = self.deployment.and_then(|deployment| deployment.status.conditions.get(READY));
        let reported = ready.filter(|ready| !ready.is_true()).and_then(|ready| ready.since());
        reported.or_else(|| Some(self.summary_entry?.since.as_ref()?.0))
    }

    /// Says which check of the bundle this cluster's agent is too old to make.
    pub(crate) fn omitted_check(&self) -> Option<&'static str> {
        let options = self.deployment.map_or(&self.bundle.spec.options, |deployment| &deployment.spec.options);
        let capabilities = &self.cluster?.status.agent.capabilities;
        capability::omitted_check(options, |wanted| !capabilities.iter().any(|name| name == wanted))
    }

    pub(crate) fn is_offline(&self) -> bool {
        self.cluster.is_some_and(|cluster| cluster.status.is_offline())
    }

    /// The state in the hub's summary if there is one, since the hub knows what no BundleDeployment shows. Otherwise
    /// the hub's ranking is applied to what could be read.
    pub(crate) fn derive_state(&self) -> BundleState {
        // A summary may be older than the agent's silence.
        if let Some(entry) = self.summary_entry
            && !self.is_offline()
        {
            return entry.bundle_state;
        }
        let inputs = StateInputs {
            hub_failed: self.hold.is_some_and(|hold| reason::is_hub_error(&hold.reason)),
            is_offline: self.is_offline(),
            delivery: if self.hold.is_some() { Delivery::HeldBack } else { Delivery::Delivered },
            // The deployments of a Ready bundle are not read.
            reported: Some(self.deployment.map_or(BundleState::Ready, BundleDeployment::state)),
            omits_a_check: self.omitted_check().is_some(),
        };
        // A hold is an entry of the Bundle's status, so it is measured as the Bundle does.
        if self.hold.is_some() { inputs.state().in_bundle() } else { inputs.state() }
    }
}
