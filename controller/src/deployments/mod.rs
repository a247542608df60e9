//! Keeps one BundleDeployment for each cluster that a Bundle targets, and orders the removal of the others.
//!
//! `pass` is the reconciler, and `news` says which clusters it must look at. `targets`, `seating`, `plan`, `removal`,
//! `siblings` and `restores` decide; `writes` and its helpers act. `marks` tells agents when they may delete.

mod contents;
mod copies;
mod failures;
mod marks;
mod news;
mod owners;
mod pass;
mod plan;
mod prepare;
mod random_values;
mod reach;
mod removal;
mod restores;
mod seating;
pub mod siblings;
mod targets;
mod triggers;
mod values;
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

pub use self::contents::Contents;
pub use self::failures::in_words;
use self::marks::Marks;
use self::news::News;
use self::pass::{Memory, Pass};
use self::reach::Reach;
pub use self::writes::unless_gone;
use crate::compact::{self, Deployments};
use crate::hub::{Hub, shard_config};
use crate::roster::Roster;
use crate::schedules::Schedules;
use crate::status::RollUp;
use crate::sync_report::SourceKey;

const WORKERS: usize = 16;
/// So a small source finds a worker free while large ones fan out.
const WORKERS_PER_SOURCE: usize = 4;
const WRITES_IN_FLIGHT: usize = 16;

pub struct Deployer {
    hub: Arc<Hub>,
    roster: Arc<Roster>,
    roll_up: Arc<RollUp>,
    reach: Reach,
    pub contents: Arc<Contents>,
    pub deployments: Deployments,
    pub orders: Cache<PartialObjectMeta<BundleRemoval>>,
    config_maps: Cache<PartialObjectMeta<ConfigMap>>,
    queue: Queue<Key>,
    news: News,
    marks: Marks,
    /// Handed out in turn, so that a small Bundle's writes do not queue behind all of a large one's.
    write_turns: Semaphore,
    memories: Mutex<BTreeMap<Key, Memory>>,
    waiting_for_health: Mutex<BTreeSet<Key>>,
    /// Deleted Bundles whose removal still waits for a frozen cluster or a held sibling.
    orphans: Mutex<BTreeSet<Key>>,
}

impl Deployer {
    /// Returns once the ledger knows every cluster, Bundle and deployment.
    pub async fn start(
        hub: Arc<Hub>,
        roster: Arc<Roster>,
        roll_up: Arc<RollUp>,
        schedules: Arc<Schedules>,
    ) -> Arc<Self> {
        let client = &hub.client;
        // The default instance sums up whole clusters and collects Content, so it must see every shard's deployments.
        let visible = if hub.is_default_shard() { watcher::Config::default() } else { shard_config(&hub.shard) };
        let bundles = hub.bundles.clone();
        let source_of = move |key: &Key| {
            let source = bundles.get(key).and_then(|bundle| SourceKey::of(&*bundle, &key.namespace));
            source.map_or_else(|| key.namespace.to_string(), |source| source.to_string())
        };
        let deployer = Arc::new(Self {
            contents: Contents::start(client),
            deployments: compact::watch(client, visible),
            orders: Cache::start(client, None, shard_config(&hub.shard)),
            config_maps: Cache::start(client, None, watcher::Config::default()),
            reach: Reach::start(client).await,
            queue: Queue::with_groups("bundle", WORKERS_PER_SOURCE, source_of),
            news: News::default(),
            marks: Marks::new(),
            write_turns: Semaphore::new(WRITES_IN_FLIGHT),
            memories: Mutex::default(),
            waiting_for_health: Mutex::default(),
            orphans: Mutex::default(),
            hub,
            roster,
            roll_up,
        });
        tokio::join!(
            deployer.contents.cache.ready(),
            deployer.deployments.ready(),
            deployer.orders.ready(),
            deployer.config_maps.ready()
        );
        deployer.subscribe(schedules);
        deployer
    }

    pub async fn run(self: Arc<Self>) -> Result<()> {
        tokio::select! {
            never = self.queue.run(WORKERS, |key| self.clone().reconcile(key)) => never,
            never = self.marks.queue.run(WORKERS, |cluster| self.clone().answer(cluster)) => never,
            outcome = self.contents.clone().collect(&self.hub), if self.hub.is_default_shard() => outcome,
        }
    }

    async fn reconcile(self: Arc<Self>, key: Key) -> Result<Option<Duration>> {
        let mut memory = self.memories.lock().remove(&key).unwrap_or_default();
        let outcome = Pass::run(&self, &mut memory, &key).await;
        if self.hub.bundles.get(&key).is_some() || !matches!(outcome, Ok(None)) {
            self.memories.lock().insert(key, memory);
        }
        outcome
    }

    fn wake_on_health(&self, bundle: &Key, wanted: bool) {
        set_membership(&self.waiting_for_health, bundle, wanted);
    }

    fn note_orphans(&self, bundle: &Key, has_some: bool) {
        set_membership(&self.orphans, bundle, has_some);
    }
}

fn set_membership(set: &Mutex<BTreeSet<Key>>, key: &Key, is_member: bool) {
    if is_member {
        set.lock().insert(key.clone());
    } else {
        set.lock().remove(key);
    }
}
