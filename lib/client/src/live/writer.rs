//! The watches that fill a snapshot.

use std::sync::Arc;

use fleet_crds::{BundleDeployment, Cluster, Key};
use fleet_explain::{Objects, Snapshot};
use fleet_runtime::Cache;
use kube::Client;
use kube::api::ApiResource;
use kube::runtime::watcher::Config;
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::load::{Stored, unreadable};

/// The watch of one kind in one namespace, or in all.
pub struct KindWatch<K> {
    namespace: Option<String>,
    /// `None` if the kind is kept from this user.
    pub cache: Option<Cache<K>>,
}

/// A [`KindWatch`] of any kind.
pub trait Watch: Send + Sync {
    fn unreadable(&self) -> Vec<String>;
    /// What it lists. `None` if that was refused.
    fn listed(&self) -> Option<(ApiResource, Option<&str>)>;
}

impl<K: Stored> Watch for KindWatch<K> {
    fn unreadable(&self) -> Vec<String> {
        let all = self.cache.iter().flat_map(Cache::all_unreadable);
        all.map(|(key, error)| unreadable::<K>(&key, &error)).collect()
    }

    fn listed(&self) -> Option<(ApiResource, Option<&str>)> {
        self.cache.is_some().then(|| (ApiResource::erase::<K>(&()), self.namespace.as_deref()))
    }
}

/// Copies the changes of caches into a snapshot.
pub struct SnapshotWriter<'a> {
    pub snapshot: &'a Arc<RwLock<Snapshot>>,
    pub client: &'a Client,
    pub changed: &'a watch::Sender<()>,
}

impl SnapshotWriter<'_> {
    pub async fn objects<K: Stored>(
        &self,
        namespace: Option<&str>,
        config: Config,
        view: fn(K) -> K,
        part: fn(&mut Snapshot) -> &mut Objects<K>,
    ) -> KindWatch<K> {
        let store = move |snapshot: &mut Snapshot, old: Option<&Arc<K>>, new: Option<&Arc<K>>| match (old, new) {
            (_, Some(new)) => drop(part(snapshot).insert(Key::of(&**new), new.clone())),
            (Some(old), None) => drop(part(snapshot).remove(&Key::of(&**old))),
            (None, None) => {}
        };
        self.watch(namespace, config, view, store).await
    }

    pub async fn watch<K: Stored>(
        &self,
        namespace: Option<&str>,
        config: Config,
        view: fn(K) -> K,
        store: impl Fn(&mut Snapshot, Option<&Arc<K>>, Option<&Arc<K>>) + Send + Sync + 'static,
    ) -> KindWatch<K> {
        let cache = Cache::start_with_view(self.client, namespace, config, view);
        let namespace = namespace.map(str::to_owned);
        if !cache.served().await {
            self.snapshot.write().forbidden_kinds.insert(K::kind(&()).into_owned());
            return KindWatch { namespace, cache: None };
        }
        let snapshot = self.snapshot.clone();
        let changed = self.changed.clone();
        cache.subscribe(move |change| {
            store(&mut snapshot.write(), change.old.as_ref(), change.new.as_ref());
            changed.send_replace(());
        });
        KindWatch { namespace, cache: Some(cache) }
    }
}

pub fn store_cluster(snapshot: &mut Snapshot, old: Option<&Arc<Cluster>>, new: Option<&Arc<Cluster>>) {
    match (old, new) {
        (_, Some(new)) => snapshot.add_cluster(new.clone()),
        (Some(old), None) => snapshot.remove_cluster(&Key::of(&**old)),
        (None, None) => {}
    }
}

pub fn store_deployment(
    snapshot: &mut Snapshot,
    old: Option<&Arc<BundleDeployment>>,
    new: Option<&Arc<BundleDeployment>>,
) {
    if let Some((bundle, cluster)) = old.and_then(|old| old.bundle().zip(old.cluster()))
        && let Some(deployments) = snapshot.deployments.get_mut(&bundle)
    {
        deployments.remove(&cluster);
        if deployments.is_empty() {
            snapshot.deployments.remove(&bundle);
        }
    }
    if let Some(new) = new {
        snapshot.add_deployment(new.clone());
    }
}
