//! One bundle on one cluster.

use std::collections::BTreeSet;

use fleet_crds::condition::{READY, reason};
use fleet_crds::{
    Bundle, BundleDeployment, BundleState, Cluster, Hold, Key, ModifiedStatus, NonReadyResource, NonReadyStatus,
};
use jiff::Timestamp;

use crate::{Snapshot, Verdict};

/// What is known of one bundle on one cluster, from its BundleDeployment and from the hub's summaries.
#[derive(Clone, Debug)]
pub struct Placement<'a> {
    pub bundle_key: &'a Key,
    pub cluster_key: Key,
    pub bundle: &'a Bundle,
    pub cluster: Option<&'a Cluster>,
    pub deployment: Option<&'a BundleDeployment>,
    pub state: BundleState,
    pub verdict: Verdict,
    /// Its entry among the worst ten of its bundle or cluster.
    pub(crate) listed: Option<&'a NonReadyResource>,
    pub(crate) hold: Option<&'a Hold>,
}

impl<'a> Placement<'a> {
    pub fn unhealthy(&self) -> &'a [NonReadyStatus] {
        let reported = self.deployment.map(|deployment| &deployment.status.non_ready_status);
        reported.or(self.listed.map(|listed| &listed.non_ready_status)).map_or(&[], Vec::as_slice)
    }

    pub fn drift(&self) -> &'a [ModifiedStatus] {
        let reported = self.deployment.map(|deployment| &deployment.status.modified_status);
        reported.or(self.listed.map(|listed| &listed.modified_status)).map_or(&[], Vec::as_slice)
    }

    /// When its agent last checked in.
    pub fn heard(&self) -> Option<Timestamp> {
        Some(self.cluster?.status.agent.last_seen.as_ref()?.0)
    }

    /// Since when it has not been Ready.
    pub(crate) fn since(&self) -> Option<Timestamp> {
        let ready = self.deployment.and_then(|deployment| deployment.status.conditions.get(READY));
        let reported = ready.filter(|ready| !ready.is_true()).and_then(|ready| ready.since());
        reported.or_else(|| Some(self.listed?.since.as_ref()?.0))
    }

    /// Whether a newer version waits for its turn.
    pub(crate) fn is_staged(&self) -> bool {
        self.deployment.is_some_and(|deployment| deployment.spec.deployment_id != deployment.spec.staged_deployment_id)
    }

    /// Whether the bundle has health rules that this cluster's agent does not know how to check.
    pub(crate) fn lacks_health_rules(&self) -> bool {
        let options = self.deployment.map_or(&self.bundle.spec.options, |deployment| &deployment.spec.options);
        let agent = self.cluster.map(|cluster| &cluster.status.agent);
        !options.health.is_empty()
            && agent
                .is_some_and(|agent| agent.capabilities.iter().all(|name| name != fleet_crds::capability::HEALTH_RULES))
    }

    fn reckon_state(&self) -> BundleState {
        if self.cluster.is_some_and(|cluster| cluster.status.is_offline()) {
            return BundleState::Offline;
        }
        // The hub knows what no BundleDeployment shows, such as a template that fails for this cluster.
        let held = self.hold.map(|hold| match hold.reason.as_str() {
            reason::TEMPLATE_ERROR | reason::WRITE_FAILED => BundleState::ErrApplied,
            _ => BundleState::WaitApplied,
        });
        let listed = self.listed.map(|listed| listed.bundle_state);
        let reported = self.deployment.map(BundleDeployment::state).filter(|state| *state != BundleState::Ready);
        let unchecked = self.lacks_health_rules().then_some(BundleState::NotReady);
        listed.or(held).or(reported).or(unchecked).unwrap_or(BundleState::Ready)
    }
}

/// What a bundle's status says about single clusters, read once for all of them.
pub(crate) struct Placer<'a> {
    snapshot: &'a Snapshot,
    key: &'a Key,
    bundle: &'a Bundle,
    listed: Vec<(Key, &'a NonReadyResource)>,
    held: Vec<(Key, &'a Hold)>,
}

impl<'a> Placer<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot, key: &'a Key, bundle: &'a Bundle) -> Self {
        let listed = bundle.status.summary.non_ready_resources.iter();
        let listed = listed.filter_map(|listed| Some((parse_key(&listed.name)?, listed))).collect();
        let holds = bundle.status.holds.iter().filter(|hold| hold.reason != reason::REMOVAL_HELD);
        let held = holds.flat_map(|hold| hold.clusters.iter().filter_map(move |name| Some((parse_key(name)?, hold))));
        Self { snapshot, key, bundle, listed, held: held.collect() }
    }

    /// Every placement of which there is a record.
    pub(crate) fn recorded(&self) -> Vec<Placement<'a>> {
        self.recorded_if(|_| true)
    }

    fn recorded_if(&self, wanted: impl Fn(&BundleDeployment) -> bool) -> Vec<Placement<'a>> {
        let deployments = self.snapshot.deployments.get(self.key);
        let named = self.listed.iter().map(|(key, _)| key).chain(self.held.iter().map(|(key, _)| key));
        let others: BTreeSet<&Key> =
            named.filter(|key| deployments.is_none_or(|all| !all.contains_key(*key))).collect();
        let deployed = deployments
            .into_iter()
            .flatten()
            .filter(|(_, deployment)| wanted(deployment))
            .map(|(key, deployment)| self.place(key, Some(deployment)));
        deployed.chain(others.into_iter().map(|key| self.place(key, None))).collect()
    }

    /// The placement on a cluster. Without a record of it, it is Ready as far as this can tell.
    pub(crate) fn on(&self, cluster: &Key) -> Placement<'a> {
        self.place(cluster, self.snapshot.deployment(self.key, cluster))
    }

    fn place(&self, cluster_key: &Key, deployment: Option<&'a BundleDeployment>) -> Placement<'a> {
        let cluster = self.snapshot.clusters.get(cluster_key).map(|cluster| &**cluster);
        let by_bundle = self.listed.iter().find(|(key, _)| key == cluster_key).map(|(_, listed)| *listed);
        let by_cluster = || {
            let cluster = cluster.filter(|_| deployment.is_none() && cluster_key.namespace == self.key.namespace)?;
            cluster.status.summary.non_ready_resources.iter().find(|listed| *listed.name == *self.key.name)
        };
        let mut placement = Placement {
            bundle_key: self.key,
            cluster_key: cluster_key.clone(),
            bundle: self.bundle,
            cluster,
            deployment,
            state: BundleState::Ready,
            verdict: Verdict::Ready,
            listed: by_bundle.or_else(by_cluster),
            hold: self.held.iter().find(|(key, _)| key == cluster_key).map(|(_, hold)| *hold),
        };
        // An offline cluster says nothing about a bundle that it does not get.
        if placement.is_recorded() {
            placement.state = placement.reckon_state();
            placement.verdict = placement.symptoms().iter().map(|symptom| symptom.verdict()).max().unwrap_or_default();
        }
        placement
    }
}

impl Placement<'_> {
    pub(crate) fn is_recorded(&self) -> bool {
        self.deployment.is_some() || self.listed.is_some() || self.hold.is_some()
    }
}

/// Reads `namespace/name`.
pub(crate) fn parse_key(text: &str) -> Option<Key> {
    text.split_once('/').map(|(namespace, name)| Key::new(namespace, name))
}

impl Snapshot {
    /// The placements of a bundle that are known not to be Ready.
    pub(crate) fn unready<'a>(&'a self, key: &'a Key, bundle: &'a Bundle) -> Vec<Placement<'a>> {
        // Where the hub counts all as Ready, only a newer report can say otherwise. That spares most of a large fleet.
        let all_ready = bundle.status.summary.ready == bundle.status.summary.desired_ready
            && bundle.status.holds.is_empty()
            && bundle.status.summary.non_ready_resources.is_empty();
        let mut placements = Placer::new(self, key, bundle)
            .recorded_if(|deployment| !all_ready || deployment.state() != BundleState::Ready);
        placements.retain(|placement| placement.verdict != Verdict::Ready);
        placements
    }
}
