//! The clusters, as targeting sees them. A heartbeat or a status report changes nothing here.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use fleet_bundle::targeting::{self, ClusterFacts, KnownGroup};
use fleet_crds::labels::{self, annotation};
use fleet_crds::{Cluster, ClusterGroup, ClusterMatcher, Key, names};
use kube::ResourceExt;
use parking_lot::Mutex;

use crate::agent_standing::Standing;
use crate::hub::Hub;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub key: Key,
    pub uid: String,
    pub facts: ClusterFacts,
    /// Every group of its namespace at the moment that `facts` were made, so that the two never disagree.
    pub groups: Vec<KnownGroup>,
    /// Where its deployments go. Derived, because an agent can write the one in its Cluster's status.
    pub hub_namespace: String,
    pub hub_namespace_exists: bool,
    pub paused: bool,
    /// Whether it may be changed now, if a Schedule covers it.
    pub window_open: Option<bool>,
    pub force_sync: i64,
    pub uninstalling: bool,
    pub standing: Arc<Standing>,
}

/// The present effect of one Schedule.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub clusters: Vec<ClusterMatcher>,
    pub open: bool,
}

type Listener = Box<dyn Fn(&Key, Option<&Member>) + Send + Sync>;

pub struct Roster {
    hub: Arc<Hub>,
    state: Mutex<State>,
    listener: OnceLock<Listener>,
}

#[derive(Default)]
struct State {
    members: BTreeMap<Key, Arc<Member>>,
    windows: BTreeMap<Key, Window>,
}

impl Roster {
    pub fn new(hub: Arc<Hub>) -> Arc<Self> {
        Arc::new(Self { hub, state: Mutex::default(), listener: OnceLock::new() })
    }

    /// Fills the roster and keeps it current. `listener` hears of each member that comes, changes or goes, in order.
    pub fn follow(self: &Arc<Self>, listener: impl Fn(&Key, Option<&Member>) + Send + Sync + 'static) {
        let _ = self.listener.set(Box::new(listener));
        let roster = self.clone();
        self.hub.cluster_groups.subscribe(move |change| {
            let [old, new] =
                [&change.old, &change.new].map(|group| group.as_ref().map(|each| (&each.spec, each.labels())));
            if old != new {
                roster.refresh_namespace(&change.key.namespace);
            }
        });
        let roster = self.clone();
        self.hub.clusters.subscribe(move |change| roster.refresh(&change.key));
    }

    pub fn get(&self, cluster: &Key) -> Option<Arc<Member>> {
        self.state.lock().members.get(cluster).cloned()
    }

    /// Ordered by name.
    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<Member>> {
        let state = self.state.lock();
        let inside = state.members.range(Key::new(namespace, "")..).take_while(|(key, _)| &*key.namespace == namespace);
        inside.map(|(_, member)| member.clone()).collect()
    }

    pub fn all(&self) -> Vec<Arc<Member>> {
        self.state.lock().members.values().cloned().collect()
    }

    pub fn set_window(&self, schedule: &Key, window: Option<Window>) {
        let old = match window.clone() {
            Some(window) => self.state.lock().windows.insert(schedule.clone(), window),
            None => self.state.lock().windows.remove(schedule),
        };
        if old != window {
            self.refresh_namespace(&schedule.namespace);
        }
    }

    fn refresh_namespace(&self, namespace: &str) {
        self.in_namespace(namespace).iter().for_each(|member| self.refresh(&member.key));
    }

    fn refresh(&self, key: &Key) {
        // The caches are read under the lock, so that of two refreshes the later one has the newer objects.
        let mut state = self.state.lock();
        let cluster = self.hub.clusters.get(key).filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
        let member = cluster.map(|cluster| {
            let windows = state.windows.iter().filter(|(schedule, _)| schedule.namespace == key.namespace);
            Member::new(&cluster, &self.hub.cluster_groups.in_namespace(&key.namespace), windows.map(|(_, each)| each))
        });
        if state.members.get(key).map(|old| &**old) == member.as_ref() {
            return;
        }
        match member.clone() {
            Some(member) => state.members.insert(key.clone(), Arc::new(member)),
            None => state.members.remove(key),
        };
        if let Some(listener) = self.listener.get() {
            listener(key, member.as_ref());
        }
    }
}

impl Member {
    fn new<'a>(cluster: &Cluster, groups: &[Arc<ClusterGroup>], windows: impl Iterator<Item = &'a Window>) -> Self {
        let key = Key::of(cluster);
        let facts = ClusterFacts::new(cluster, groups.iter().map(|group| &**group));
        Self {
            uid: cluster.uid().unwrap_or_default(),
            hub_namespace: names::cluster_namespace(&key.namespace, &key.name),
            hub_namespace_exists: !cluster.status.namespace.is_empty(),
            paused: cluster.spec.paused,
            window_open: windows.filter(|window| window.covers(&facts)).map(|window| window.open).max(),
            force_sync: labels::force_sync(cluster),
            uninstalling: cluster.annotations().get(annotation::UNINSTALL).is_some_and(|value| value == "true"),
            standing: Arc::new(Standing::of(&cluster.status)),
            groups: groups.iter().map(|group| KnownGroup::of(group)).collect(),
            facts,
            key,
        }
    }

    pub fn is_off_schedule(&self) -> bool {
        self.window_open == Some(false)
    }
}

impl Window {
    /// An invalid selector may have been meant for any cluster.
    pub fn covers(&self, cluster: &ClusterFacts) -> bool {
        self.clusters.iter().any(|matcher| matcher.validate().is_err() || targeting::matches(matcher, cluster))
    }
}
