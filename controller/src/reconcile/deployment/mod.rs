//! Keeps one BundleDeployment for each cluster that a Bundle targets, and removes the others.
//!
//! | Step | Modules |
//! |---|---|
//! | Notice a change | `triggers`, `dirty_clusters` |
//! | Reconcile one Bundle | `bundle`, which calls the rest |
//! | Find what each cluster is to get | `prepare`, `mappings`, `targets`, `random_values` |
//! | Keep a version away until it is promoted, or once it is rolled back | `restrictions`, `earlier_versions` |
//! | Decide who gets it now | `rollout_state`, `plan`, `version_notes`; for removals, `crate::removal` |
//! | Write | `writes`, `values`, `copies`, `registry_access`, `owners`, `failures` |
//! | Tell agents when they may delete | `markers` |

mod bundle;
mod copies;
mod dirty_clusters;
mod earlier_versions;
mod failures;
mod mappings;
mod markers;
mod owners;
mod plan;
mod prepare;
mod random_values;
mod registry_access;
mod restrictions;
mod rollout_state;
#[cfg(test)]
mod simulation;
mod targets;
mod triggers;
mod values;
mod version_notes;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fleet_crds::{BundleRemoval, Key};
use fleet_runtime::{Cache, Queue};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::bundle::{BundleReconcile, ReconcileCache};
use self::dirty_clusters::DirtyClusters;
use self::mappings::NamespaceMappings;
use self::markers::SyncMarkers;
use crate::content_store::ContentStore;
use crate::context::{Context, shard_config};
use crate::index::compact::{self, Deployments};
use crate::index::source_key::SourceKey;

const WORKERS: usize = 16;
/// So a small source finds a worker free while large ones fan out.
const WORKERS_PER_SOURCE: usize = 4;
const WRITES_IN_FLIGHT: usize = 16;

pub struct DeploymentReconciler {
    context: Arc<Context>,

    mappings: NamespaceMappings,
    pub contents: Arc<ContentStore>,
    pub deployments: Deployments,
    pub removals: Cache<PartialObjectMeta<BundleRemoval>>,
    config_maps: Cache<PartialObjectMeta<ConfigMap>>,
    queue: Queue<Key>,
    dirty_clusters: DirtyClusters,
    markers: SyncMarkers,
    /// Handed out in turn, so that a small Bundle's writes do not queue behind all of a large one's.
    write_permits: Semaphore,
    caches: Mutex<BTreeMap<Key, ReconcileCache>>,
    waiting_for_health: Mutex<BTreeSet<Key>>,
    /// The Bundles that copy a Secret or ConfigMap of this name to clusters.
    bundles_by_original: Mutex<BTreeMap<Key, BTreeSet<Key>>>,
    /// Deleted Bundles whose removal still waits for a paused cluster or a held sibling.
    bundles_with_postponed_removals: Mutex<BTreeSet<Key>>,
}

impl DeploymentReconciler {
    /// Returns once the index knows every cluster, Bundle and deployment.
    ///
    /// `on_cluster_change` is called with the namespace of each cluster that changes in the cluster index.
    pub async fn start(context: Arc<Context>, on_cluster_change: impl Fn(&str) + Send + Sync + 'static) -> Arc<Self> {
        let client = &context.client;
        // The default shard sums up whole clusters and collects Content, so it must see every shard's deployments.
        let visible =
            if context.is_default_shard() { watcher::Config::default() } else { shard_config(&context.shard) };
        let bundles = context.bundles.clone();
        let source_of = move |key: &Key| {
            let source = bundles.get(key).and_then(|bundle| SourceKey::of(&*bundle, &key.namespace));
            source.map_or_else(|| key.namespace.to_string(), |source| source.to_string())
        };
        let reconciler = Arc::new(Self {
            contents: ContentStore::start(client),
            deployments: compact::watch(client, visible),
            removals: Cache::start(client, None, shard_config(&context.shard)),
            config_maps: Cache::start(client, None, watcher::Config::default()),
            mappings: NamespaceMappings::start(client).await,
            queue: Queue::with_groups("bundle", WORKERS_PER_SOURCE, source_of),
            dirty_clusters: DirtyClusters::default(),
            markers: SyncMarkers::new(),
            write_permits: Semaphore::new(WRITES_IN_FLIGHT),
            caches: Mutex::default(),
            waiting_for_health: Mutex::default(),
            bundles_by_original: Mutex::default(),
            bundles_with_postponed_removals: Mutex::default(),
            context,
        });
        tokio::join!(
            reconciler.contents.cache.ready(),
            reconciler.deployments.ready(),
            reconciler.removals.ready(),
            reconciler.config_maps.ready()
        );
        reconciler.subscribe(on_cluster_change);
        reconciler
    }

    pub async fn run(self: Arc<Self>) -> Result<()> {
        tokio::select! {
            never = self.queue.run(WORKERS, |key| self.clone().reconcile(key)) => never,
            never = self.markers.queue.run(WORKERS, |cluster| self.clone().refresh_markers(cluster)) => never,
            outcome = self.contents.clone().collect_garbage(&self.context), if self.context.is_default_shard() => outcome,
        }
    }

    async fn reconcile(self: Arc<Self>, key: Key) -> Result<Option<Duration>> {
        let mut cache = self.caches.lock().remove(&key).unwrap_or_default();
        let outcome = BundleReconcile::run(&self, &mut cache, &key).await;
        if self.context.bundles.get(&key).is_some() || !matches!(outcome, Ok(None)) {
            self.caches.lock().insert(key, cache);
        }
        outcome
    }

    fn wake_on_health(&self, bundle: &Key, wanted: bool) {
        set_membership(&self.waiting_for_health, bundle, wanted);
    }

    fn set_has_postponed_removals(&self, bundle: &Key, has_some: bool) {
        set_membership(&self.bundles_with_postponed_removals, bundle, has_some);
    }
}

fn set_membership(set: &Mutex<BTreeSet<Key>>, key: &Key, is_member: bool) {
    if is_member {
        set.lock().insert(key.clone());
    } else {
        set.lock().remove(key);
    }
}
