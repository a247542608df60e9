//! Tells each cluster when it has all of a source's change, so that its agent may delete: see `fleet_crds::change`.
//!
//! No deploy waits for this. A mark rides on a write that is made anyway, and only an agent that has something to
//! delete, and was given its part before the rest, costs one more.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use fleet_crds::change::{Mark, State};
use fleet_crds::labels::annotation;
use fleet_crds::{BundleDeployment, Key};
use fleet_runtime::Queue;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;

use super::removal::REMOVAL_DUE;
use super::siblings::{self, Occasion, Wait};
use super::{Deployer, restores};
use crate::ledger::{Desire, Subject};
use crate::sync_report::{SourceKey, SourceKind};

pub struct Marks {
    /// The clusters whose questions are to be looked at.
    pub queue: Queue<Key>,
    highest_stamp: AtomicU64,
    /// The clusters with an open question or order, and the stamp at which that was noticed.
    asking: Mutex<BTreeMap<Key, u64>>,
    /// By what is awaited, and on which cluster.
    waiters: Mutex<BTreeMap<Subject, BTreeMap<Key, BTreeSet<Waiter>>>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Waiter {
    Question,
    RemovalOf(Key),
}

impl Marks {
    pub fn new() -> Self {
        let (highest_stamp, asking, waiters) = Default::default();
        Self { queue: Queue::new("cluster's question"), highest_stamp, asking, waiters }
    }

    /// Keeps the stamps growing under a leader whose clock is behind its predecessor's.
    pub fn witness(&self, mark: Option<Mark>) {
        self.highest_stamp.fetch_max(mark.map_or(0, |mark| mark.stamp), Ordering::SeqCst);
    }

    pub fn on_deployment(&self, cluster: &Key, deployment: Option<&BundleDeployment>) {
        if deployment.is_some_and(BundleDeployment::asks_for_a_mark) || self.asking.lock().contains_key(cluster) {
            self.queue.add(cluster.clone());
        }
    }

    /// Taken before the facts are read, so that whatever is written after those has a higher one.
    fn stamp(&self) -> u64 {
        let now = u64::try_from(jiff::Timestamp::now().as_microsecond()).unwrap_or_default();
        self.highest_stamp.fetch_max(now, Ordering::SeqCst);
        self.highest_stamp.fetch_add(1, Ordering::SeqCst).wrapping_add(1)
    }
}

impl Deployer {
    /// For the write that gives the cluster this deployment ID.
    pub(super) fn mark_of_a_release(&self, bundle: &Key, cluster: &Key, deployment: &BundleDeployment) -> String {
        let stamp = self.marks.stamp();
        let state = match SourceKey::behind(deployment) {
            Some(source) if self.awaited(&source, cluster, Occasion::Release(bundle)).is_some() => State::Incomplete,
            Some(_) => State::Complete,
            None => State::Unknown,
        };
        Mark { stamp, state, digest: &Mark::digest_of(&deployment.spec.deployment_id), awaited: "" }.to_string()
    }

    /// What the deployment's removal waits for, or else the mark for its order. The end of a wait wakes the Bundle.
    pub(super) fn mark_of_a_removal(
        &self,
        bundle: &Key,
        cluster: &Key,
        deployment: &BundleDeployment,
    ) -> Result<String, Wait> {
        let (stamp, source) = (self.marks.stamp(), SourceKey::behind(deployment));
        let wait = self.watch(source.as_ref(), cluster, Waiter::RemovalOf(bundle.clone()), || {
            let sibling = source.as_ref().and_then(|source| self.awaited(source, cluster, Occasion::Removal(bundle)));
            sibling.or_else(|| siblings::leaving_dependant(deployment, &self.leaving_beside(deployment)))
        });
        let state = if source.is_some() { State::Complete } else { State::Unknown };
        let digest = &Mark::digest_of(&deployment.spec.deployment_id);
        wait.map_or_else(|| Ok(Mark { stamp, state, digest, awaited: "" }.to_string()), Err)
    }

    /// Wakes whatever waits for a source or Bundle, on one cluster or on all.
    pub(super) fn wake_waiters(&self, subject: &Subject, cluster: Option<&Key>) {
        let mut all = self.marks.waiters.lock();
        let Some(by_cluster) = all.get_mut(subject) else { return };
        let woken = match cluster {
            Some(cluster) => by_cluster.remove_entry(cluster).into_iter().collect(),
            None => std::mem::take(by_cluster),
        };
        if by_cluster.is_empty() {
            all.remove(subject);
        }
        for (cluster, waiters) in woken {
            for waiter in waiters {
                match waiter {
                    Waiter::Question => self.marks.queue.add(cluster.clone()),
                    Waiter::RemovalOf(bundle) => self.queue.add(bundle),
                }
            }
        }
    }

    /// Answers a cluster's questions. An open order is one too, since a later change may have overtaken its mark.
    pub(super) async fn answer(self: Arc<Self>, cluster: Key) -> Result<Option<Duration>> {
        let Some(member) = self.roster.get(&cluster) else {
            self.marks.asking.lock().remove(&cluster);
            return Ok(None);
        };
        let asked_at = *self.marks.asking.lock().entry(cluster.clone()).or_insert_with(|| self.marks.stamp());
        let mut ordered = BTreeMap::new();
        for order in self.orders.in_namespace(&member.hub_namespace) {
            if restores::is_restored(&*order, &member) {
                tracing::info!(order = %Key::of(&*order), "withdrawing a removal order that came out of a backup");
                self.cancel_order(&order).await?;
            } else if let Some((source, mark)) = SourceKey::behind(&*order).zip(Mark::of(&order.metadata)) {
                let oldest = ordered.entry(source).or_insert(mark.stamp);
                *oldest = mark.stamp.min(*oldest);
            }
        }
        let beside = self.deployments.in_namespace(&member.hub_namespace);
        if ordered.is_empty() && !beside.iter().any(|each| each.common.asks_for_a_mark()) {
            self.marks.asking.lock().remove(&cluster);
            return Ok(None);
        }
        let mut deployments: Vec<_> = beside.iter().map(|each| Arc::new(each.whole())).collect();
        deployments.retain(|each| each.metadata.deletion_timestamp.is_none() && self.hub.is_of_this_shard(&**each));
        let askers: BTreeMap<_, _> = (deployments.iter().filter(|each| each.asks_for_a_mark()))
            .filter_map(|each| Some((SourceKey::behind(&**each)?, each)))
            .collect();
        if askers.is_empty() && ordered.is_empty() {
            self.marks.asking.lock().remove(&cluster);
        }

        for source in askers.keys().chain(ordered.keys()).collect::<BTreeSet<_>>() {
            let of_source = deployments.iter().filter(|each| SourceKey::behind(&***each).as_ref() == Some(source));
            let marked = of_source.filter_map(|each| Some((Mark::of(&each.metadata)?, each)));
            let newest = marked.max_by_key(|(mark, _)| mark.stamp);
            let overtakes_an_order = |(mark, _): &(Mark, _)| {
                mark.state != State::Complete && ordered.get(source).is_some_and(|oldest| *oldest < mark.stamp)
            };
            let Some(carrier) = askers.get(source).copied().or(newest.filter(overtakes_an_order).map(|(_, each)| each))
            else {
                continue;
            };
            let stamp = self.marks.stamp();
            let wait = self
                .watch(Some(source), &cluster, Waiter::Question, || self.awaited(source, &cluster, Occasion::Answer));
            if siblings::needs_an_answer(newest.map(|(mark, _)| mark), wait.as_ref(), asked_at) {
                self.write_mark(carrier, stamp, wait).await?;
            }
        }
        Ok(None)
    }

    async fn write_mark(&self, carrier: &BundleDeployment, stamp: u64, wait: Option<Wait>) -> Result<()> {
        let (state, awaited) = wait.map_or((State::Complete, String::new()), |wait| (wait.state(), wait.awaited()));
        let mark = Mark { stamp, state, digest: &Mark::digest_of(&carrier.spec.deployment_id), awaited: &awaited };
        let mut annotations = carrier.annotations().clone();
        annotations.insert(annotation::CHANGE.into(), mark.to_string());
        // It must not replace the mark of a release that came in between.
        let patch = serde_json::from_value(json!([
            {"op": "test", "path": "/metadata/annotations", "value": carrier.metadata.annotations},
            {"op": "add", "path": "/metadata/annotations", "value": annotations},
        ]))?;
        let api = Api::namespaced(self.hub.client.clone(), &carrier.namespace().unwrap_or_default());
        let written = api.patch(&carrier.name_any(), &PatchParams::default(), &Patch::<()>::Json(patch)).await;
        self.deployments.remember(written.context("failed to tell the agent how far the change has come")?);
        Ok(())
    }

    /// Under one lock with `wake_waiters`, so that no change falls between the look and the wait.
    fn watch(
        &self,
        source: Option<&SourceKey>,
        cluster: &Key,
        waiter: Waiter,
        look: impl FnOnce() -> Option<Wait>,
    ) -> Option<Wait> {
        let mut waiters = self.marks.waiters.lock();
        let wait = look()?;
        let bundle = match &wait {
            Wait::Sibling(bundle, _) | Wait::Dependant(bundle) => Some(Subject::Bundle(bundle.clone())),
            Wait::SourceUnread | Wait::SourceFaulty | Wait::SourceMissing => None,
        };
        for subject in bundle.into_iter().chain(source.cloned().map(Subject::Source)) {
            waiters.entry(subject).or_default().entry(cluster.clone()).or_default().insert(waiter.clone());
        }
        Some(wait)
    }

    /// The source is asked first: once it is done, the ledger has heard of every Bundle that it wrote.
    fn awaited(&self, source: &SourceKey, cluster: &Key, occasion: Occasion) -> Option<Wait> {
        // A HelmOp has one Bundle.
        if source.kind == SourceKind::HelmOp || self.is_being_deleted(source) {
            return None;
        }
        // Whoever deletes a Bundle or uninstalls a cluster has decided, whatever a broken folder may hold.
        let is_deliberate = matches!(occasion, Occasion::Removal(bundle)
            if self.is_deleted(bundle) || self.roster.get(cluster).is_some_and(|member| member.uninstalling));
        let Some(git_repo) = self.hub.git_repos.get(&source.key) else {
            return (!is_deliberate).then_some(Wait::SourceMissing);
        };
        let written =
            self.hub.written.get(source).filter(|written| Some(&written.uid) == git_repo.metadata.uid.as_ref());
        let bundles = match siblings::written_in_full(written.as_deref(), is_deliberate) {
            Ok(bundles) => bundles,
            Err(wait) => return Some(wait),
        };
        let exists = |bundle: &Key| self.hub.bundles.get(bundle).is_some();
        self.roll_up.ledger(|ledger| siblings::awaited_sibling(ledger, bundles, exists, cluster, occasion))
    }

    /// The deployments of the same cluster that depend on any, and are to be removed.
    fn leaving_beside(&self, deployment: &BundleDeployment) -> Vec<Arc<BundleDeployment>> {
        let is_leaving = |other: &BundleDeployment| {
            let (bundle, cluster) = other.bundle().zip(other.cluster())?;
            let is_unwanted = |ledger: &mut crate::ledger::Ledger| {
                ledger
                    .placement(&bundle, &cluster)
                    .and_then(|each| each.desire.as_ref())
                    .is_some_and(Desire::is_removal)
            };
            Some(match self.hub.bundles.get(&bundle) {
                None => other.annotations().contains_key(REMOVAL_DUE),
                Some(_) if self.is_deleted(&bundle) => true,
                Some(_) => {
                    SourceKey::behind(other).is_some_and(|source| self.is_being_deleted(&source))
                        || self.roll_up.ledger(is_unwanted)
                }
            })
        };
        let beside = self.deployments.in_namespace(&deployment.namespace().unwrap_or_default());
        let dependants = beside.iter().filter(|other| !other.common.spec.depends_on.is_empty());
        let mut others: Vec<_> = dependants.map(|other| Arc::new(other.whole())).collect();
        others.retain(|other| {
            other.metadata.deletion_timestamp.is_none()
                && self.hub.is_of_this_shard(&**other)
                && is_leaving(other) == Some(true)
        });
        others
    }

    fn is_deleted(&self, bundle: &Key) -> bool {
        self.hub.bundles.get(bundle).is_none_or(|bundle| bundle.metadata.deletion_timestamp.is_some())
    }

    fn is_being_deleted(&self, source: &SourceKey) -> bool {
        let git_repo = self.hub.git_repos.get(&source.key).filter(|_| source.kind == SourceKind::GitRepo);
        git_repo.is_some_and(|git_repo| git_repo.metadata.deletion_timestamp.is_some())
    }
}
