//! Stores Bundles' files as Content objects, and deletes each once no deployment, retained commit or Bundle refers to
//! it.
//!
//! Files that are too large for one object are split into parts, which a head Content lists.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use fleet_bundle::content::Split;
use fleet_crds::{Bundle, BundleDeployment, BundleResource, Content, Key, labels, names};
use fleet_runtime::{Cache, Change, Queue};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::PartialObjectMeta;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use serde_json::json;

use crate::api::ignore_not_found;
use crate::context::Context;

const COUNT_DELAY: Duration = Duration::from_secs(3);
/// Counts change in bursts and are only informative, so one is written when it has stood for this long.
const COUNT_AT_REST: Duration = Duration::from_secs(10);
/// With this many changes of counts within [`COUNT_AT_REST`], a rollout has better use for the API server.
const CHANGES_OF_A_BUSY_HUB: usize = 100;
/// A Content is created before its first deployment, perhaps by another shard.
const UNUSED_FOR: Duration = Duration::from_secs(20);
/// Parts without a head are left by a crash if no further one has come for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(30);

pub struct ContentStore {
    api: Api<Content>,
    pub cache: Cache<Content, ContentSummary>,
    usage: Mutex<BTreeMap<String, Usage>>,
    /// How many retained commits name each. These are counted apart, or every good commit would
    /// rewrite every count.
    retentions: Mutex<BTreeMap<String, i64>>,
    /// When counts last changed, oldest first.
    latest_changes: Mutex<VecDeque<Instant>>,
    queue: Queue<String>,
}

/// A Content without its data.
pub struct ContentSummary {
    uid: String,
    reference_count: i64,
    parts: Vec<String>,
    /// Of a part: the name of its head.
    head_name: Option<String>,
    seen: Instant,
}

enum Usage {
    Used { references: i64, changed: Instant },
    UnusedSince(Instant),
}

impl ContentStore {
    pub fn start(client: &Client) -> Arc<Self> {
        let view = |content: Content| ContentSummary {
            uid: content.uid().unwrap_or_default(),
            reference_count: content.status.reference_count,
            head_name: names::whole_of(&content.name_any()).map(str::to_owned),
            parts: content.parts,
            seen: Instant::now(),
        };
        let cache = Cache::start_with_view(client, None, watcher::Config::default().page_size(20), view);
        let api = Api::all(client.clone());
        let queue = Queue::new("content");
        Arc::new(Self {
            api,
            cache,
            usage: Mutex::default(),
            retentions: Mutex::default(),
            latest_changes: Mutex::default(),
            queue,
        })
    }

    pub async fn ensure(&self, name: &str, resources: &[BundleResource]) -> kube::Result<()> {
        self.restart_grace_period(name);
        if self.get(name).is_some() {
            return Ok(());
        }
        let content = tokio::task::block_in_place(|| fleet_bundle::content::encode(resources));
        // The resources of a split Bundle are only a reference. Its source writes that Content.
        if content.name_any() == name { self.create(&content).await.map(drop) } else { Ok(()) }
    }

    pub async fn ensure_split(&self, Split { parts, head }: &Split) -> kube::Result<()> {
        let name = head.name_any();
        self.restart_grace_period(&name);
        if self.is_complete(&name) {
            return Ok(());
        }
        for part in parts {
            if self.get(&part.name_any()).is_none() {
                self.create(part).await?;
            }
        }
        if !self.create(head).await? {
            // The head that is there may list parts that were compressed differently, and are lost.
            let patch = Patch::Merge(json!({"parts": head.parts, "content": null}));
            self.cache.remember(self.api.patch(&name, &PatchParams::default(), &patch).await?);
        }
        Ok(())
    }

    pub async fn read(&self, name: &str) -> Result<Vec<BundleResource>> {
        let mut content = self.api.get(name).await?;
        for part in std::mem::take(&mut content.parts) {
            content.join(&self.api.get(&part).await?)?;
        }
        Ok(tokio::task::block_in_place(|| content.resources())?)
    }

    pub fn is_complete(&self, name: &str) -> bool {
        self.get(name).is_some_and(|head| head.parts.iter().all(|part| self.get(part).is_some()))
    }

    /// Whether its files are stored, in it or beside it.
    pub fn has_files_of(&self, bundle: &Bundle) -> bool {
        referred_to(bundle).is_none_or(|name| self.is_complete(&name))
    }

    /// Calls `changed` with each split Bundle of which the Content, or a part of it, has come or gone.
    pub fn follow_split(&self, bundles: Cache<Bundle>, changed: impl Fn(&Bundle) + Send + Sync + 'static) {
        self.cache.subscribe(move |change| {
            let old = change.old.as_ref().map(|stored| &stored.parts);
            let new = change.new.as_ref().map(|stored| &stored.parts);
            let is_head = [old, new].into_iter().flatten().any(|parts| !parts.is_empty());
            let head_name = names::whole_of(&change.key.name).or(is_head.then_some(&change.key.name));
            if head_name.is_some() && old != new {
                let all = bundles.list();
                for bundle in all.iter().filter(|bundle| referred_to(bundle).as_deref() == head_name) {
                    changed(bundle);
                }
            }
        });
    }

    pub fn is_used(&self, name: &str) -> bool {
        matches!(self.usage.lock().get(name), Some(Usage::Used { .. }))
    }

    /// A held deployment keeps both the Content that it runs and the one that it waits for.
    pub fn recount(&self, old: Option<&BundleDeployment>, new: Option<&BundleDeployment>) {
        let old = old.map(used_by).unwrap_or_default();
        let new = new.map(used_by).unwrap_or_default();
        for name in old.difference(&new) {
            self.count(name, -1);
        }
        for name in new.difference(&old) {
            self.count(name, 1);
        }
    }

    /// Only for the default shard, which has counted every deployment of every shard.
    pub async fn collect_garbage(self: Arc<Self>, context: &Context) -> Result<()> {
        let of_other_shards = watcher::Config::default().labels(labels::SHARD).page_size(50);
        let others =
            Cache::start_with_view(&context.client, None, of_other_shards, |bundle: Bundle| referred_to(&bundle));
        others.ready().await;
        others.subscribe(self.counter(Option::clone, Self::count));
        context.bundles.subscribe(self.counter(referred_to, Self::count));
        context.secrets.subscribe(self.counter(retained_by, Self::count_retention));
        let queue = self.queue.clone();
        self.cache.subscribe(move |change| {
            if let Some(old) = &change.old {
                for part in &old.parts {
                    queue.add_after(part.clone(), COUNT_DELAY);
                }
            }
            queue.add_after(change.key.name.to_string(), COUNT_DELAY);
        });
        self.queue.run(2, |name| self.clone().reconcile(name)).await
    }

    /// Returns a subscriber that counts the Contents to which an object starts or stops referring.
    fn counter<V, R>(
        self: &Arc<Self>,
        references: fn(&V) -> R,
        count: fn(&Self, &str, i64),
    ) -> impl Fn(&Change<V>) + use<V, R>
    where
        R: IntoIterator<Item = String>,
    {
        let this = self.clone();
        move |change| {
            let names = |object: &V| references(object).into_iter().collect::<BTreeSet<_>>();
            let old = change.old.as_deref().map(names).unwrap_or_default();
            let new = change.new.as_deref().map(names).unwrap_or_default();
            for name in old.difference(&new) {
                count(&this, name, -1);
            }
            for name in new.difference(&old) {
                count(&this, name, 1);
            }
        }
    }

    fn count(&self, name: &str, difference: i64) {
        let mut usage = self.usage.lock();
        let before = if let Some(Usage::Used { references, .. }) = usage.get(name) { *references } else { 0 };
        match before + difference {
            0 => usage.remove(name),
            references => usage.insert(name.into(), Usage::Used { references, changed: Instant::now() }),
        };
        let mut latest_changes = self.latest_changes.lock();
        if latest_changes.len() == CHANGES_OF_A_BUSY_HUB {
            latest_changes.pop_front();
        }
        latest_changes.push_back(Instant::now());
        self.queue.add_after(name.into(), COUNT_DELAY);
    }

    fn is_busy(&self) -> bool {
        let latest_changes = self.latest_changes.lock();
        latest_changes.len() == CHANGES_OF_A_BUSY_HUB && latest_changes[0].elapsed() < COUNT_AT_REST
    }

    fn count_retention(&self, name: &str, difference: i64) {
        let mut retentions = self.retentions.lock();
        match retentions.get(name).unwrap_or(&0) + difference {
            0 => retentions.remove(name),
            count => retentions.insert(name.into(), count),
        };
        self.queue.add_after(name.into(), COUNT_DELAY);
    }

    async fn reconcile(self: Arc<Self>, name: String) -> Result<Option<Duration>> {
        if let Some(head_name) = names::whole_of(&name) {
            return self.collect_part(&name, head_name).await;
        }
        let Some(stored) = self.get(&name) else {
            let mut usage = self.usage.lock();
            if let Some(Usage::UnusedSince(_)) = usage.get(&name) {
                usage.remove(&name);
            }
            return Ok(None);
        };
        let count = match self.usage.lock().entry(name.clone()).or_insert(Usage::UnusedSince(Instant::now())) {
            Usage::UnusedSince(since) if since.elapsed() < UNUSED_FOR => {
                return Ok(Some(UNUSED_FOR.saturating_sub(since.elapsed())));
            }
            Usage::UnusedSince(_) => 0,
            Usage::Used { changed, .. } if changed.elapsed() < COUNT_AT_REST => {
                return Ok(Some(COUNT_AT_REST.saturating_sub(changed.elapsed())));
            }
            Usage::Used { references, .. } => *references,
        };
        if count == 0 && !self.retentions.lock().contains_key(&name) {
            self.delete(&name, &stored).await?;
        } else if count != stored.reference_count {
            if self.is_busy() {
                return Ok(Some(COUNT_AT_REST));
            }
            let patch = Patch::Merge(json!({"status": {"referenceCount": count}}));
            let written = self.api.patch_status(&name, &PatchParams::default(), &patch).await;
            self.cache.remember(written.context("failed to write its count")?);
        }
        Ok(None)
    }

    /// A part lives while its head lists it, or while the head may still be on its way.
    async fn collect_part(&self, name: &str, head_name: &str) -> Result<Option<Duration>> {
        let is_listed = self.get(head_name).is_some_and(|head| head.parts.iter().any(|part| part == name));
        if is_listed {
            return Ok(None);
        }
        let Some(stored) = self.get(name) else { return Ok(None) };
        let parts = self.cache.list().into_iter().filter(|other| other.head_name.as_deref() == Some(head_name));
        let quiet = parts.map(|part| part.seen.elapsed()).min().unwrap_or_default();
        if quiet < ABANDONED_AFTER {
            return Ok(Some(ABANDONED_AFTER - quiet));
        }
        self.delete(name, &stored).await.map(|()| None)
    }

    /// It is about to be used, so its time without a use begins again.
    fn restart_grace_period(&self, name: &str) {
        if let Some(Usage::UnusedSince(since)) = self.usage.lock().get_mut(name) {
            *since = Instant::now();
        }
    }

    fn get(&self, name: &str) -> Option<Arc<ContentSummary>> {
        self.cache.get(&Key::new("", name))
    }

    /// False if it exists already.
    async fn create(&self, content: &Content) -> kube::Result<bool> {
        match self.api.create(&PostParams::default(), content).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => return Ok(false),
            outcome => self.cache.remember(outcome?),
        }
        Ok(true)
    }

    async fn delete(&self, name: &str, stored: &ContentSummary) -> Result<()> {
        let preconditions = Preconditions { uid: Some(stored.uid.clone()), resource_version: None };
        let deleted = self.api.delete(name, &DeleteParams::default().preconditions(preconditions)).await;
        ignore_not_found(deleted).context("failed to delete it")?;
        self.cache.forget(&Key::new("", name), &stored.uid);
        Ok(())
    }
}

fn used_by(deployment: &BundleDeployment) -> BTreeSet<&str> {
    // Should it be waiting for files in the hub, their Content is made again when it is given them.
    if deployment.spec.oci_contents {
        return BTreeSet::new();
    }
    let ids = [&deployment.spec.deployment_id, &deployment.spec.staged_deployment_id];
    ids.into_iter().map(|id| names::content_of(id)).filter(|name| !name.is_empty()).collect()
}

/// The Content of a Bundle that is too large to hold its own files.
fn referred_to(bundle: &Bundle) -> Option<String> {
    bundle.spec.split_content().map(names::content_name)
}

fn retained_by(secret: &PartialObjectMeta<Secret>) -> Vec<String> {
    let listed = secret.annotations().get(labels::annotation::RETAINED_CONTENTS);
    listed.into_iter().flat_map(|listed| listed.split_terminator(',')).map(str::to_owned).collect()
}
