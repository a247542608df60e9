//! Finds the newest tags of images, and commits them to git.
//!
//! ```text
//! fetch ─► update ─► objects ─► ImageScan ─► scan ─► registries
//!            ▲  └──► commit ─► git             │
//!            └──────── results, in memory ─────┘
//! ```
//!
//! Only what this process has found is committed. A stored status may be months old, or come from a backup.
//! Both loops have queues of their own, so no deploy waits for a registry or a push.

mod commit;
mod credentials;
mod objects;
mod outcome;
mod permission;
mod registries;
mod scan;
mod update;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use fleet_bundle::images::ImageName;
use fleet_crds::{ImageScan, Key};
use fleet_runtime::{Cache, Change, Queue};
use kube::Resource;
use kube::runtime::watcher;
use parking_lot::Mutex;

use self::registries::Registries;
use self::scan::ScanResult;
use crate::context::Context;
use crate::settings;

const SCAN_WORKERS: usize = 32;
/// A registry that hangs holds up no other.
const SCAN_WORKERS_OF_A_REGISTRY: usize = 4;
const UPDATE_WORKERS: usize = 16;
const UPDATE_WORKERS_OF_A_NAMESPACE: usize = 4;

struct ImageUpdater {
    context: Arc<Context>,
    /// Of all shards, since a GitRepo that moves to this one takes its ImageScans along.
    scans: Cache<ImageScan>,
    scan_queue: Queue<Key>,
    /// Of GitRepos.
    update_queue: Queue<Key>,
    registries: Registries,
    results: Mutex<HashMap<Key, ScanResult>>,
    /// The scans whose GitRepo waits for an answer that the registry gives after this time.
    repeats: Mutex<HashMap<Key, Instant>>,
    /// By GitRepo, the refusal of a git server that has asked to be left alone, and until when.
    git_pauses: Mutex<HashMap<Key, (String, Instant)>>,
}

pub async fn run(context: Arc<Context>) -> Result<()> {
    let scans = Cache::<ImageScan>::start(&context.client, None, watcher::Config::default());
    scans.ready().await;
    let known = scans.clone();
    let registry_of = move |key: &Key| {
        let image = known.get(key).and_then(|scan| scan.spec.image.parse::<ImageName>().ok());
        image.map(|image| image.registry).unwrap_or_default()
    };
    let namespace_of = |key: &Key| key.namespace.to_string();
    let updater = Arc::new(ImageUpdater {
        scan_queue: Queue::with_groups("image scan", SCAN_WORKERS_OF_A_REGISTRY, registry_of),
        update_queue: Queue::with_groups("image update", UPDATE_WORKERS_OF_A_NAMESPACE, namespace_of),
        registries: Registries::default(),
        results: Mutex::default(),
        repeats: Mutex::default(),
        git_pauses: Mutex::default(),
        context,
        scans,
    });
    updater.subscribe();
    let wake_all = || updater.scans.list().iter().for_each(|scan| updater.scan_queue.add(Key::of(&**scan)));
    tokio::select! {
        never = updater.scan_queue.run(SCAN_WORKERS, |key| updater.clone().scan(key)) => never,
        never = updater.update_queue.run(UPDATE_WORKERS, |key| updater.clone().update(key)) => never,
        never = settings::on_change(updater.context.settings.clone(), wake_all) => never,
    }
}

impl ImageUpdater {
    fn subscribe(self: &Arc<Self>) {
        let context = &self.context;
        let queue = self.update_queue.clone();
        context.image_sources.on_change(move |source| queue.add(source.key.clone()));
        let queue = self.update_queue.clone();
        context.git_repos.subscribe(move |change| {
            if is_edit(change) {
                queue.add(change.key.clone());
            }
        });
        let this = self.clone();
        self.scans.subscribe(move |change| {
            if is_edit(change) {
                this.scan_queue.add(change.key.clone());
                change.old.iter().chain(&change.new).for_each(|scan| this.wake_git_repo_of(scan));
            }
        });

        let this = self.clone();
        context.secrets.subscribe(move |change| {
            let name = &*change.key.name;
            let names_it = |scan: &ImageScan| scan.spec.secret_ref.as_ref().is_some_and(|secret| secret.name == name);
            this.wake_scans(&change.key.namespace, names_it);
        });
        let this = self.clone();
        context.policies.subscribe(move |change| this.wake_scans(&change.key.namespace, |_| true));
        let this = self.clone();
        context.restrictions.subscribe(move |change| this.wake_scans(&change.key.namespace, |_| true));
    }

    fn wake_scans(&self, namespace: &str, is_concerned: impl Fn(&ImageScan) -> bool) {
        for scan in self.scans.in_namespace(namespace).iter().filter(|scan| is_concerned(scan)) {
            self.scan_queue.add(Key::of(&**scan));
        }
    }

    fn wake_git_repo_of(&self, scan: &ImageScan) {
        self.update_queue.add(Key::new(&Key::of(scan).namespace, &scan.spec.gitrepo_name));
    }
}

/// Whether the spec or the labels changed, or the object came or went.
fn is_edit<K: Resource>(change: &Change<K>) -> bool {
    let Some(old) = change.old.as_deref().map(K::meta) else { return true };
    let Some(new) = change.new.as_deref().map(K::meta) else { return true };
    old.uid != new.uid || old.generation != new.generation || old.labels != new.labels
}
