//! The objects of one kind, kept in memory by a watch.

mod entries;
mod follow;
mod guard;
mod page;

use std::fmt::Debug;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use fleet_crds::Key;
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::warn;

pub use self::entries::Change;
use self::entries::{Entries, Entry};
use self::follow::Follower;
use self::guard::Guard;

type Subscriber<V> = Box<dyn Fn(&Change<V>) + Send + Sync>;

/// Holds each object, or the view `V` of it, without `managedFields`. The watch ends with the last clone.
///
/// Until `ready` it looks empty. An object that cannot be parsed affects only itself: see `unreadable`.
pub struct Cache<K, V = K> {
    shared: Arc<Shared<K, V>>,
    _watch: Arc<DropGuard>,
}

struct Shared<K, V> {
    view: Box<dyn Fn(K) -> V + Send + Sync>,
    entries: RwLock<Entries<V>>,
    /// Held across a change and its notifications, so that subscribers hear changes in order.
    subscribers: Mutex<Vec<Subscriber<V>>>,
    phase: watch::Sender<Phase>,
    last_failure: Mutex<Option<Instant>>,
    restored: OnceLock<CancellationToken>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Starting,
    Refused,
    Listed,
}

impl<K, V> Clone for Cache<K, V> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), _watch: self._watch.clone() }
    }
}

impl<K> Cache<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    /// Watches one namespace, or all. `K` may be a `PartialObjectMeta`.
    pub fn start(client: &Client, namespace: Option<&str>, config: watcher::Config) -> Self {
        Self::start_with_view(client, namespace, config, |object| object)
    }
}

impl<K, V> Cache<K, V>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// Keeps only what `view` makes of each object.
    pub fn start_with_view(
        client: &Client,
        namespace: Option<&str>,
        config: watcher::Config,
        view: impl Fn(K) -> V + Send + Sync + 'static,
    ) -> Self {
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &()),
            None => Api::all(client.clone()),
        };
        let shared = Arc::new(Shared {
            view: Box::new(view),
            entries: RwLock::default(),
            subscribers: Mutex::default(),
            phase: watch::Sender::new(Phase::Starting),
            last_failure: Mutex::default(),
            restored: OnceLock::new(),
        });
        let stop = CancellationToken::new();
        tokio::spawn(stop.clone().run_until_cancelled_owned(Follower::new(shared.clone(), api, config).run()));
        Self { shared, _watch: Arc::new(stop.drop_guard()) }
    }

    /// Waits for the first complete list.
    pub async fn ready(&self) {
        let _ = self.shared.phase.subscribe().wait_for(|phase| *phase == Phase::Listed).await;
    }

    /// Like `ready`, but gives false if the server lacks the kind or forbids listing it. The watch keeps trying.
    pub async fn served(&self) -> bool {
        let _ = self.shared.phase.subscribe().wait_for(|phase| *phase != Phase::Starting).await;
        self.is_ready()
    }

    pub fn is_ready(&self) -> bool {
        *self.shared.phase.borrow() == Phase::Listed
    }

    /// When the watch last failed. Changes since then may not have arrived.
    pub fn last_failure(&self) -> Option<Instant> {
        *self.shared.last_failure.lock()
    }

    /// Has the cache cancel `restored` and stand still, if it finds that the server has gone back in time. That is for
    /// an owner who remembers more than the cache holds, and has to start over. Otherwise it shows what is there now.
    pub fn stop_at_restore(&self, restored: &CancellationToken) {
        self.shared.restored.get_or_init(|| restored.clone());
    }

    pub fn get(&self, key: &Key) -> Option<Arc<V>> {
        self.shared.entries.read().get(key)
    }

    /// Why the stored object cannot be parsed. `get` then gives its last readable version, if there was one.
    pub fn unreadable(&self, key: &Key) -> Option<String> {
        self.shared.entries.read().unreadable(key)
    }

    pub fn all_unreadable(&self) -> Vec<(Key, String)> {
        self.shared.entries.read().all_unreadable()
    }

    /// Ordered by namespace and name.
    pub fn list(&self) -> Vec<Arc<V>> {
        self.shared.entries.read().starting_at(&Key::default()).map(|(_, value)| value.clone()).collect()
    }

    /// Ordered by name.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<V>> {
        self.with_prefix(namespace, "")
    }

    /// Those of a namespace whose names start with `prefix`, in order.
    pub fn with_prefix(&self, namespace: &str, prefix: &str) -> Vec<Arc<V>> {
        let entries = self.shared.entries.read();
        let matches = |key: &Key| &*key.namespace == namespace && key.name.starts_with(prefix);
        let inside = entries.starting_at(&Key::new(namespace, prefix)).take_while(|(key, _)| matches(key));
        inside.map(|(_, value)| value.clone()).collect()
    }

    /// Calls `subscriber` for each object that is there, and then for each change, our own writes included.
    /// It must be quick. It may read caches, but not call `remember` or `forget`.
    pub fn subscribe(&self, subscriber: impl Fn(&Change<V>) + Send + Sync + 'static) {
        let mut subscribers = self.shared.subscribers.lock();
        let existing = self.shared.entries.read().as_additions();
        existing.iter().for_each(&subscriber);
        subscribers.push(Box::new(subscriber));
    }

    /// Lays the response to a write over the cache until the watch catches up.
    pub fn remember(&self, response: K) {
        let finalized = response.meta().deletion_timestamp.is_some() && response.finalizers().is_empty();
        if finalized {
            self.forget(&Key::of(&response), &response.uid().unwrap_or_default());
            return;
        }
        let (key, entry) = self.shared.entry(Guard::Parsed(response));
        self.shared.change(|entries| entries.written(key, entry));
    }

    /// Hides an object that we know to be gone until the watch catches up.
    pub fn forget(&self, key: &Key, uid: &str) {
        self.shared.change(|entries| entries.deleted_by_us(key, uid));
    }
}

impl<K, V> Shared<K, V>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    fn entry(&self, mut object: Guard<K>) -> (Key, Entry<V>) {
        object.meta_mut().managed_fields = None;
        let key = Key::of(&object);
        let uid = object.uid().unwrap_or_default();
        let version = version_of(&object);
        let generation = object.meta().generation;
        let value = match object {
            Guard::Parsed(object) => Ok(Arc::new((self.view)(object))),
            Guard::Unreadable { error, .. } => {
                warn!(kind = %K::kind(&()), object = %key, "cannot read the stored object: {error}");
                Err(error)
            }
        };
        (key, Entry::new(uid, version, value).of_generation(generation))
    }

    fn change<C: IntoIterator<Item = Change<V>>>(&self, edit: impl FnOnce(&mut Entries<V>) -> C) {
        let subscribers = self.subscribers.lock();
        let changes = edit(&mut self.entries.write());
        for change in changes {
            for subscriber in subscribers.iter() {
                subscriber(&change);
            }
        }
    }
}

/// Resource versions of one kind are increasing integers on every conformant API server.
fn version_of(object: &impl Resource) -> u64 {
    object.meta().resource_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or_default()
}
