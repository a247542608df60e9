//! What all reconciles share: the clients, the caches, and each deployment's claims and last result.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fleet_crds::{BundleDeployment, BundleRemoval, Key, names};
use fleet_runtime::Cache;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::core::PartialObjectMeta;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::DeployedRevision;
use super::claims::{Claims, Peers};
use super::markers::NewestMarkers;
use super::siblings::Source;
use crate::cluster::age_keys::AgeKeyCache;
use crate::cluster::api::Api;
use crate::cluster::watches::Watches;
use crate::compat::HubKind;
use crate::deployment::{DeploymentExt, SpecVersion};
use crate::error::{Reason, ReconcileError, Result, StillBlocked};
use crate::hub::HubClient;
use crate::monitor::Monitor;
use crate::release::manifest::ManifestObject;
use crate::release::{ReleaseKey, Store};

pub struct Agent {
    /// Where the agent runs, and where the bundles' service accounts are.
    pub namespace: String,
    /// Sets this agent's objects apart from those of another agent in the same cluster.
    pub scope: String,
    pub config: kube::Config,
    pub client: kube::Client,
    /// This cluster, with the agent's own rights.
    pub api: Api,
    pub hub: HubClient,
    pub caches: Caches,
    pub releases: Store,
    pub monitor: Monitor,
    pub watches: Watches,
    pub claims: Mutex<Claims>,
    /// The names of the BundleDeployments that an earlier process may have known more about.
    pub present_at_start: HashSet<String>,
    /// By the name of the BundleDeployment.
    pub last_reconciles: Mutex<HashMap<String, LastReconcile>>,
    pub newest_markers: NewestMarkers,
    pub signals: Arc<Signals>,
}

pub struct Caches {
    pub deployments: Cache<BundleDeployment>,
    /// Fleet's hub has no BundleRemovals.
    pub removals: Option<Cache<BundleRemoval>>,
    pub accounts: Cache<PartialObjectMeta<ServiceAccount>, ()>,
    pub age_keys: AgeKeyCache,
}

/// Written by the caches' callbacks, which must not hold the agent itself.
#[derive(Default)]
pub struct Signals {
    /// Something has changed that a blocked deployment may be waiting for.
    pub recheck: Notify,
    /// The hub is of another kind than was assumed, so the caches must be made anew.
    pub restart: Notify,
    /// When the hub last changed a deployment or a BundleRemoval of each source.
    pub last_changes: watch::Sender<HashMap<Source, Instant>>,
}

/// How the last reconcile of a name ended.
#[derive(Clone)]
pub struct LastReconcile {
    /// The spec that it acted on, or `None` if there was no BundleDeployment.
    pub spec_version: Option<SpecVersion>,
    /// `Ok(None)` if it left nothing to report: the bundle is uninstalled, or has only been staged.
    pub result: Result<Option<DeployedRevision>>,
    /// Another reconcile is due once the objects are ready.
    pub reconcile_when_ready: bool,
    /// Another reconcile is due once one of these is false.
    pub blockers: Vec<StillBlocked>,
    pub finished_at: Instant,
}

impl Agent {
    /// The cached BundleDeployment, unless it is being deleted.
    pub fn deployment(&self, name: &str) -> Option<Arc<BundleDeployment>> {
        self.caches.deployments.get(&self.key(name)).filter(|deployment| is_live(deployment))
    }

    pub fn deployments(&self) -> Vec<Arc<BundleDeployment>> {
        self.caches.deployments.list().into_iter().filter(|deployment| is_live(deployment)).collect()
    }

    pub fn removal(&self, name: &str) -> Option<Arc<BundleRemoval>> {
        self.caches.removals.as_ref()?.get(&self.key(name))
    }

    pub fn removals(&self) -> Vec<Arc<BundleRemoval>> {
        self.caches.removals.as_ref().map(Cache::list).unwrap_or_default()
    }

    /// The kind that the hub was of when the caches were started.
    pub fn hub_kind(&self) -> HubKind {
        if self.caches.removals.is_some() { HubKind::FleetRs } else { HubKind::Fleet }
    }

    /// Like [`Self::hub_kind`], but a hub that seemed to be Fleet's is asked again: ours may have replaced it.
    pub async fn confirm_hub_kind(&self) -> Result<HubKind> {
        let assumed = self.hub_kind();
        if assumed == HubKind::Fleet && self.hub.kind_detector.probe().await? == HubKind::FleetRs {
            self.signals.restart.notify_one();
            return Err(ReconcileError::interrupted(Reason::Hub, "the hub has begun to write BundleRemovals"));
        }
        Ok(assumed)
    }

    /// All BundleDeployments but the one of this name.
    pub fn peers<'a>(&'a self, name: &'a str) -> impl Peers {
        CachedPeers { agent: self, own_name: name }
    }

    /// The value of the annotation that says which bundle applied an object.
    pub fn set_id(&self, name: &str) -> String {
        names::set_id(name, &self.scope)
    }

    /// Records which objects a bundle wants, so that no other bundle deletes them.
    pub fn register_desired_objects(
        &self,
        name: &str,
        deployment_id: &str,
        release: &ReleaseKey,
        objects: &[ManifestObject],
    ) {
        let references = objects.iter().map(|object| &object.reference);
        self.claims.lock().register_desired_objects(name, deployment_id, &release.namespace, references);
        self.signals.recheck.notify_one();
    }

    /// Whether the objects that this very version of the deployment wants are known.
    pub fn knows_desired_objects(&self, deployment: &BundleDeployment) -> bool {
        self.claims.lock().has_registered(deployment.name(), &deployment.spec.deployment_id)
    }

    /// The result of the last reconcile, if that acted on this very spec and has something to report.
    pub fn last_result(&self, deployment: &BundleDeployment) -> Option<Result<DeployedRevision>> {
        let last_reconciles = self.last_reconciles.lock();
        let last = last_reconciles.get(deployment.name())?;
        if last.spec_version != Some(deployment.spec_version()) {
            return None;
        }
        last.result.clone().transpose()
    }

    /// Whether the monitor has found all of the deployment's objects ready.
    pub fn is_healthy(&self, name: &str) -> bool {
        self.monitor.health(name).is_some_and(|health| health.ready)
    }

    /// Whether it is deployed and healthy, and waits only to delete something.
    pub fn is_only_pruning(&self, deployment: &BundleDeployment) -> bool {
        matches!(self.last_result(deployment), Some(Err(error)) if error.only_pruning_left)
            && deployment.spec.deployment_id == deployment.spec.staged_deployment_id
            && self.is_healthy(deployment.name())
    }

    pub fn has_account(&self, name: &str) -> bool {
        self.caches.accounts.get(&Key::new(&self.namespace, name)).is_some()
    }

    /// When the hub last changed a deployment or a BundleRemoval of this source.
    pub fn last_change(&self, source: &Source) -> Option<Instant> {
        self.signals.last_changes.borrow().get(source).copied()
    }

    /// Returns once the hub wants something else under this deployment's name.
    pub async fn until_replaced(&self, deployment: &BundleDeployment) {
        let mut changes = self.signals.last_changes.subscribe();
        let is_same = |cached: Arc<BundleDeployment>| cached.spec.deployment_id == deployment.spec.deployment_id;
        while self.deployment(deployment.name()).is_some_and(is_same) {
            // The sender is ours, so the channel cannot close.
            let _ = changes.changed().await;
        }
    }

    /// Runs a check that makes no request. If it fails, it is run again whenever the agent's state changes, and the
    /// deployment is reconciled as soon as it passes or has something else to report.
    pub fn require(self: &Arc<Self>, check: impl Fn(&Self) -> Result + Send + Sync + 'static) -> Result {
        let Err(mut error) = check(self) else { return Ok(()) };
        let reported = error.message.clone();
        let is_unchanged = move |agent: &Self| check(agent).is_err_and(|current| current.message == reported);
        error.still_blocked = Some(self.blocked_while(is_unchanged));
        Err(error)
    }

    /// Binds a condition to this agent. It does so weakly, because the agent stores the result.
    pub fn blocked_while(self: &Arc<Self>, condition: impl Fn(&Self) -> bool + Send + Sync + 'static) -> StillBlocked {
        let agent = Arc::downgrade(self);
        Arc::new(move || agent.upgrade().is_some_and(|agent| condition(&agent)))
    }

    /// The key of a BundleDeployment or a BundleRemoval in its cache.
    pub fn key(&self, name: &str) -> Key {
        Key::new(&self.hub.namespace, name)
    }
}

struct CachedPeers<'a> {
    agent: &'a Agent,
    own_name: &'a str,
}

impl Peers for CachedPeers<'_> {
    fn set_id_of(&self, name: &str) -> Option<String> {
        let is_peer = name != self.own_name && self.agent.deployment(name).is_some();
        is_peer.then(|| self.agent.set_id(name))
    }

    fn with_set_id(&self, set_id: &str) -> Option<String> {
        let deployments = self.agent.deployments();
        let mut others = deployments.iter().map(|other| other.name()).filter(|name| *name != self.own_name);
        others.find(|name| self.agent.set_id(name) == set_id).map(str::to_owned)
    }
}

fn is_live(deployment: &BundleDeployment) -> bool {
    deployment.metadata.deletion_timestamp.is_none()
}
