//! Keeps each Content in existence exactly while deployments refer to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fleet_crds::{BundleDeployment, BundleResource, Content, Key, names};
use fleet_runtime::{Cache, Queue};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;

/// Counts change in bursts, and are only informative.
const COUNT_DELAY: Duration = Duration::from_secs(3);
/// A Content is created before its first deployment, perhaps by another shard.
const UNUSED_FOR: Duration = Duration::from_secs(20);

pub struct Contents {
    api: Api<Content>,
    pub cache: Cache<Content, Stored>,
    uses: Mutex<BTreeMap<String, Use>>,
    queue: Queue<String>,
}

/// A Content without its data.
pub struct Stored {
    uid: String,
    reference_count: i64,
}

enum Use {
    By(i64),
    NoneSince(Instant),
}

impl Contents {
    pub fn start(client: &Client) -> Arc<Self> {
        let view = |content: Content| Stored {
            uid: content.uid().unwrap_or_default(),
            reference_count: content.status.reference_count,
        };
        let cache = Cache::start_with_view(client, None, watcher::Config::default().page_size(20), view);
        Arc::new(Self { api: Api::all(client.clone()), cache, uses: Mutex::default(), queue: Queue::new("content") })
    }

    pub async fn ensure(&self, name: &str, resources: &[BundleResource]) -> kube::Result<()> {
        if let Some(Use::NoneSince(since)) = self.uses.lock().get_mut(name) {
            *since = Instant::now();
        }
        if self.cache.get(&Key::new("", name)).is_some() {
            return Ok(());
        }
        let content = tokio::task::block_in_place(|| fleet_bundle::content::encode(resources));
        match self.api.create(&PostParams::default(), &content).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            outcome => outcome.map(|created| self.cache.remember(created)),
        }
    }

    pub fn is_used(&self, name: &str) -> bool {
        matches!(self.uses.lock().get(name), Some(Use::By(_)))
    }

    /// A held deployment keeps both the Content that it runs and the one that it waits for.
    pub fn recount(&self, old: Option<&BundleDeployment>, new: Option<&BundleDeployment>) {
        let [old, new] = [old, new].map(|deployment| {
            let ids =
                deployment.into_iter().flat_map(|each| [&each.spec.deployment_id, &each.spec.staged_deployment_id]);
            ids.map(|id| names::content_of(id)).filter(|name| !name.is_empty()).collect::<BTreeSet<_>>()
        });
        for name in old.symmetric_difference(&new) {
            let mut uses = self.uses.lock();
            let before = if let Some(Use::By(count)) = uses.get(*name) { *count } else { 0 };
            match before + if new.contains(name) { 1 } else { -1 } {
                0 => uses.remove(*name),
                count => uses.insert((*name).into(), Use::By(count)),
            };
            self.queue.add_after((*name).into(), COUNT_DELAY);
        }
    }

    /// Only for an instance that has counted every deployment of every shard.
    pub async fn collect(self: Arc<Self>) -> Result<()> {
        let queue = self.queue.clone();
        self.cache.subscribe(move |change| queue.add_after(change.key.name.to_string(), COUNT_DELAY));
        self.queue.run(2, |name| self.clone().reconcile(name)).await
    }

    async fn reconcile(self: Arc<Self>, name: String) -> Result<Option<Duration>> {
        let key = Key::new("", &name);
        let Some(stored) = self.cache.get(&key) else {
            let mut uses = self.uses.lock();
            if let Some(Use::NoneSince(_)) = uses.get(&name) {
                uses.remove(&name);
            }
            return Ok(None);
        };
        let count = match self.uses.lock().entry(name.clone()).or_insert(Use::NoneSince(Instant::now())) {
            Use::NoneSince(since) if since.elapsed() < UNUSED_FOR => {
                return Ok(Some(UNUSED_FOR.saturating_sub(since.elapsed())));
            }
            Use::NoneSince(_) => 0,
            Use::By(count) => *count,
        };
        if count == 0 {
            let preconditions = Preconditions { uid: Some(stored.uid.clone()), resource_version: None };
            let deleted = self.api.delete(&name, &DeleteParams::default().preconditions(preconditions)).await;
            super::writes::unless_gone(deleted).context("failed to delete it")?;
            self.cache.forget(&key, &stored.uid);
        } else if count != stored.reference_count {
            let patch = Patch::Merge(json!({"status": {"referenceCount": count}}));
            self.cache.remember(
                self.api
                    .patch_status(&name, &PatchParams::default(), &patch)
                    .await
                    .context("failed to write its count")?,
            );
        }
        Ok(None)
    }
}
