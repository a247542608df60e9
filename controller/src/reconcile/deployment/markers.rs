//! Tells each cluster when it has all of a source's change, so that its agent may delete. See `fleet_crds::change`.
//!
//! A sync marker is an annotation with a rising sequence number and a state, complete or not. It rides on writes that
//! are made anyway, so no deploy waits for it. An agent that has something to delete and finds the newest marker
//! incomplete requests a new one in its status, which costs one more write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result};
use fleet_crds::change::{SyncMarker, SyncState};
use fleet_crds::labels::annotation::{self, REMOVAL_DUE};
use fleet_crds::{BundleDeployment, Key};
use fleet_runtime::Queue;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;

use super::DeploymentReconciler;
use crate::index::deployments::{DesiredState, StatusKey};
use crate::index::source_key::{SourceKey, SourceKind};
use crate::removal::restores;
use crate::removal::siblings::{self, PendingWrite, Prerequisite};

pub struct SyncMarkers {
    /// The clusters whose agents may need a new marker.
    pub queue: Queue<Key>,
    highest_sequence: AtomicU64,
    /// The clusters with an open request or BundleRemoval, and the sequence number at which that was noticed.
    requested_at: Mutex<BTreeMap<Key, u64>>,
    /// By what is awaited, and on which cluster.
    waiters: Mutex<BTreeMap<StatusKey, BTreeMap<Key, BTreeSet<Waiter>>>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Waiter {
    MarkerRequest,
    RemovalOf(Key),
}

impl SyncMarkers {
    pub fn new() -> Self {
        Self {
            queue: Queue::new("cluster's question"),
            highest_sequence: AtomicU64::default(),
            requested_at: Mutex::default(),
            waiters: Mutex::default(),
        }
    }

    /// Keeps the sequence numbers growing under a leader whose clock is behind its predecessor's.
    pub fn observe(&self, marker: Option<SyncMarker>) {
        self.highest_sequence.fetch_max(marker.map_or(0, |marker| marker.sequence), Ordering::SeqCst);
    }

    pub fn on_deployment(&self, cluster_key: &Key, deployment: Option<&BundleDeployment>) {
        // While a request is open, any change on its cluster may bear on it.
        let has_open_request = self.requested_at.lock().contains_key(cluster_key);
        if has_open_request || deployment.is_some_and(BundleDeployment::requests_sync_marker) {
            self.queue.add(cluster_key.clone());
        }
    }

    /// Taken before the facts are read, so that whatever is written after those has a higher one.
    fn next_sequence(&self) -> u64 {
        let now = u64::try_from(jiff::Timestamp::now().as_microsecond()).unwrap_or_default();
        self.highest_sequence.fetch_max(now, Ordering::SeqCst);
        self.highest_sequence.fetch_add(1, Ordering::SeqCst).wrapping_add(1)
    }
}

impl DeploymentReconciler {
    /// For the write that gives the cluster this deployment ID.
    pub(super) fn marker_for_release(&self, bundle: &Key, cluster_key: &Key, deployment: &BundleDeployment) -> String {
        let sequence = self.markers.next_sequence();
        let state = match SourceKey::of_deployment(deployment) {
            Some(source) if self.source_prerequisite(&source, cluster_key, PendingWrite::Release(bundle)).is_some() => {
                SyncState::Incomplete
            }
            Some(_) => SyncState::Complete,
            None => SyncState::Unknown,
        };
        SyncMarker { sequence, state, digest: &SyncMarker::digest_of(&deployment.spec.deployment_id), awaited: "" }
            .to_string()
    }

    /// What the deployment's removal waits for, or else the marker for its BundleRemoval. The end of a wait wakes the
    /// Bundle.
    pub(super) fn marker_for_removal(
        &self,
        bundle: &Key,
        cluster_key: &Key,
        deployment: &BundleDeployment,
    ) -> Result<String, Prerequisite> {
        let sequence = self.markers.next_sequence();
        let source = SourceKey::of_deployment(deployment);
        let prerequisite =
            self.register_if_waiting(source.as_ref(), cluster_key, Waiter::RemovalOf(bundle.clone()), || {
                let sibling = source
                    .as_ref()
                    .and_then(|source| self.source_prerequisite(source, cluster_key, PendingWrite::Removal(bundle)));
                sibling.or_else(|| siblings::leaving_dependant(deployment, &self.leaving_beside(deployment)))
            });
        if let Some(prerequisite) = prerequisite {
            return Err(prerequisite);
        }
        let state = if source.is_some() { SyncState::Complete } else { SyncState::Unknown };
        let digest = &SyncMarker::digest_of(&deployment.spec.deployment_id);
        Ok(SyncMarker { sequence, state, digest, awaited: "" }.to_string())
    }

    /// Wakes whatever waits for a source or Bundle, on one cluster or on all.
    pub(super) fn wake_waiters(&self, status_key: &StatusKey, cluster_key: Option<&Key>) {
        let mut all = self.markers.waiters.lock();
        let Some(by_cluster) = all.get_mut(status_key) else { return };
        let woken = match cluster_key {
            Some(cluster_key) => by_cluster.remove_entry(cluster_key).into_iter().collect(),
            None => std::mem::take(by_cluster),
        };
        if by_cluster.is_empty() {
            all.remove(status_key);
        }
        for (cluster_key, waiters) in woken {
            for waiter in waiters {
                match waiter {
                    Waiter::MarkerRequest => self.markers.queue.add(cluster_key.clone()),
                    Waiter::RemovalOf(bundle) => self.queue.add(bundle),
                }
            }
        }
    }

    /// Writes the markers that a cluster's agent has requested. An open BundleRemoval counts as a request, since a
    /// later change may have overtaken its marker.
    pub(super) async fn refresh_markers(self: Arc<Self>, cluster_key: Key) -> Result<Option<Duration>> {
        let Some(cluster) = self.context.cluster_index.get(&cluster_key) else {
            self.markers.requested_at.lock().remove(&cluster_key);
            return Ok(None);
        };
        let requested_at = *self
            .markers
            .requested_at
            .lock()
            .entry(cluster_key.clone())
            .or_insert_with(|| self.markers.next_sequence());
        let removals = self.removals.in_namespace(&cluster.hub_namespace);
        let removal_count = removals.len();
        let mut oldest_removals = BTreeMap::new();
        for removal in removals {
            if restores::is_restored(&*removal, &cluster) {
                tracing::info!(order = %Key::of(&*removal), "withdrawing a removal order that came out of a backup");
                self.withdraw_removal(&removal).await?;
            } else if let Some((source, marker)) =
                SourceKey::of_deployment(&*removal).zip(SyncMarker::of(&removal.metadata))
            {
                let oldest = oldest_removals.entry(source).or_insert(marker.sequence);
                *oldest = marker.sequence.min(*oldest);
            }
        }
        let mut deployments = self.deployments.in_namespace(&cluster.hub_namespace);
        self.markers.queue.note_round(cluster_key.clone(), removal_count + deployments.len());
        deployments.retain(|each| {
            each.common.metadata.deletion_timestamp.is_none() && self.context.is_of_this_shard(&*each.common)
        });
        let mut requesters = BTreeMap::new();
        for requester in deployments.iter().filter(|each| each.common.requests_sync_marker()) {
            requesters.extend(SourceKey::of_deployment(&*requester.common).map(|source| (source, requester)));
        }
        if requesters.is_empty() && oldest_removals.is_empty() {
            self.markers.requested_at.lock().remove(&cluster_key);
        }

        for source in requesters.keys().chain(oldest_removals.keys()).collect::<BTreeSet<_>>() {
            let of_source = deployments.iter().filter(|each| source.owns_deployment(&*each.common));
            let with_markers = of_source.filter_map(|each| Some((each.marker()?, each)));
            let newest = with_markers.max_by_key(|(marker, _)| marker.sequence);
            let overtakes_a_removal = |(marker, _): &(SyncMarker, _)| {
                marker.state != SyncState::Complete
                    && oldest_removals.get(source).is_some_and(|oldest| *oldest < marker.sequence)
            };
            let Some(carrier) =
                requesters.get(source).copied().or(newest.filter(overtakes_a_removal).map(|(_, each)| each))
            else {
                continue;
            };
            let sequence = self.markers.next_sequence();
            let prerequisite = self.register_if_waiting(Some(source), &cluster_key, Waiter::MarkerRequest, || {
                self.source_prerequisite(source, &cluster_key, PendingWrite::MarkerRefresh)
            });
            if siblings::needs_new_marker(newest.map(|(marker, _)| marker), prerequisite.as_ref(), requested_at) {
                self.write_marker(&carrier.to_deployment(), sequence, prerequisite).await?;
            }
        }
        Ok(None)
    }

    async fn write_marker(
        &self,
        carrier: &BundleDeployment,
        sequence: u64,
        prerequisite: Option<Prerequisite>,
    ) -> Result<()> {
        let state = prerequisite.as_ref().map_or(SyncState::Complete, Prerequisite::state);
        let awaited = prerequisite.as_ref().map(Prerequisite::awaited).unwrap_or_default();
        let marker = SyncMarker {
            sequence,
            state,
            digest: &SyncMarker::digest_of(&carrier.spec.deployment_id),
            awaited: &awaited,
        };
        let mut annotations = carrier.annotations().clone();
        annotations.insert(annotation::CHANGE.into(), marker.to_string());
        // It must not replace the marker of a release that came in between.
        let patch = serde_json::from_value(json!([
            {"op": "test", "path": "/metadata/annotations", "value": carrier.metadata.annotations},
            {"op": "add", "path": "/metadata/annotations", "value": annotations},
        ]))?;
        let api = Api::namespaced(self.context.client.clone(), &carrier.namespace().unwrap_or_default());
        let written = api.patch(&carrier.name_any(), &PatchParams::default(), &Patch::<()>::Json(patch)).await;
        self.deployments.remember(written.context("failed to tell the agent how far the change has come")?);
        Ok(())
    }

    /// Has `waiter` woken when what it waits for changes. This shares a lock with `wake_waiters`,
    /// so that no change falls between the check and the registration.
    fn register_if_waiting(
        &self,
        source: Option<&SourceKey>,
        cluster_key: &Key,
        waiter: Waiter,
        find_prerequisite: impl FnOnce() -> Option<Prerequisite>,
    ) -> Option<Prerequisite> {
        let mut waiters = self.markers.waiters.lock();
        let prerequisite = find_prerequisite()?;
        let bundle = match &prerequisite {
            Prerequisite::Sibling(bundle, _) | Prerequisite::Dependant(bundle) => {
                Some(StatusKey::Bundle(bundle.clone()))
            }
            Prerequisite::SourceUnread | Prerequisite::SourceHasErrors | Prerequisite::SourceMissing => None,
        };
        for status_key in bundle.into_iter().chain(source.cloned().map(StatusKey::Source)) {
            waiters.entry(status_key).or_default().entry(cluster_key.clone()).or_default().insert(waiter.clone());
        }
        Some(prerequisite)
    }

    /// The source is asked first: once it is done, the index has heard of every Bundle that it wrote.
    fn source_prerequisite(
        &self,
        source: &SourceKey,
        cluster_key: &Key,
        pending_write: PendingWrite,
    ) -> Option<Prerequisite> {
        // A HelmOp has one Bundle.
        if source.kind == SourceKind::HelmOp || self.is_being_deleted(source) {
            return None;
        }
        // Whoever deletes a Bundle or uninstalls a cluster has decided, whatever a broken folder may hold.
        let is_deliberate = matches!(pending_write, PendingWrite::Removal(bundle)
            if self.is_deleted(bundle) || self.context.cluster_index.get(cluster_key).is_some_and(|cluster| cluster.uninstalling));
        let Some(git_repo) = self.context.git_repos.get(&source.key) else {
            return (!is_deliberate).then_some(Prerequisite::SourceMissing);
        };
        let written = self
            .context
            .write_progress
            .get(source)
            .filter(|written| Some(&written.uid) == git_repo.metadata.uid.as_ref());
        let bundles = match siblings::written_in_full(written.as_deref(), is_deliberate) {
            Ok(bundles) => bundles,
            Err(prerequisite) => return Some(prerequisite),
        };
        let exists = |bundle: &Key| self.context.bundles.get(bundle).is_some();
        self.context.read_index(|index| siblings::awaited_sibling(index, bundles, exists, cluster_key, pending_write))
    }

    /// The deployments of the same cluster that depend on any, and are to be removed.
    fn leaving_beside(&self, deployment: &BundleDeployment) -> Vec<Arc<BundleDeployment>> {
        let beside = self.deployments.in_namespace(&deployment.namespace().unwrap_or_default());
        let dependants = beside.iter().filter(|other| !other.common.spec.depends_on.is_empty());
        let mut others: Vec<_> = dependants.map(|other| Arc::new(other.to_deployment())).collect();
        others.retain(|other| {
            other.metadata.deletion_timestamp.is_none()
                && self.context.is_of_this_shard(&**other)
                && self.is_leaving(other)
        });
        others
    }

    fn is_leaving(&self, deployment: &BundleDeployment) -> bool {
        let Some(bundle) = deployment.bundle() else { return false };
        let Some(cluster_key) = deployment.cluster() else { return false };
        if self.context.bundles.get(&bundle).is_none() {
            return deployment.annotations().contains_key(REMOVAL_DUE);
        }
        if self.is_deleted(&bundle)
            || SourceKey::of_deployment(deployment).is_some_and(|source| self.is_being_deleted(&source))
        {
            return true;
        }
        self.context.read_index(|index| {
            let desired = index.placement(&bundle, &cluster_key).and_then(|placement| placement.desired.as_ref());
            desired.is_some_and(DesiredState::is_removal)
        })
    }

    fn is_deleted(&self, bundle: &Key) -> bool {
        self.context.bundles.get(bundle).is_none_or(|bundle| bundle.metadata.deletion_timestamp.is_some())
    }

    fn is_being_deleted(&self, source: &SourceKey) -> bool {
        if source.kind != SourceKind::GitRepo {
            return false;
        }
        let git_repo = self.context.git_repos.get(&source.key);
        git_repo.is_some_and(|git_repo| git_repo.metadata.deletion_timestamp.is_some())
    }
}
