//! All that the monitor knows. It does no I/O and reads no clock: `advance` says what to do next.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use fleet_crds::BundleDeploymentOptions;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::deployment::MonitoredDeployment;
use super::drift_check::{CheckId, CheckRequest, Finding};
use super::object::MonitoredObject;
use super::store::Store;
use super::target::{Key, Snapshot, WatchTarget};
use super::watch::Update;
use super::{HealthReport, Repair, TrackedObject};

#[derive(Default)]
pub struct State {
    deployments: BTreeMap<String, MonitoredDeployment>,
    /// The deployments that have an object of this namespace and name, each with the object's index.
    by_object: HashMap<Key, BTreeSet<(String, usize)>>,
    /// The deployments that may be stale. With `deadlines`, it spares each event a look at all the others.
    touched: BTreeSet<String>,
    deadlines: BTreeSet<(Instant, String)>,
    stores: Stores,
    /// How many deployments need each watch.
    needed: NeededTargets,
    watches: HashMap<WatchTarget, Watch>,
    last_epoch: u64,
    /// Deployments that were refreshed since the last `advance`, with whether their health is to be reported.
    refreshed: BTreeMap<String, bool>,
    have_targets_changed: bool,
}

struct Watch {
    _stop: DropGuard,
    /// Set while no deployment needs it.
    ends: Option<Instant>,
}

/// What the state wants done.
#[derive(Default)]
pub struct Work {
    pub changed: BTreeSet<String>,
    /// Watches to run until their token is cancelled.
    pub watches: Vec<(WatchTarget, CancellationToken)>,
    pub checks: Vec<CheckRequest>,
    pub next_deadline: Option<Instant>,
}

#[derive(Default)]
pub struct Stores {
    by_target: HashMap<WatchTarget, Store>,
    unlisted: Store,
}

impl Stores {
    pub fn get(&self, target: &WatchTarget) -> &Store {
        self.by_target.get(target).unwrap_or(&self.unlisted)
    }

    fn get_mut(&mut self, target: &WatchTarget) -> &mut Store {
        self.by_target.entry(target.clone()).or_default()
    }
}

#[derive(Default)]
struct NeededTargets(HashMap<WatchTarget, usize>);

impl NeededTargets {
    fn add(&mut self, targets: &HashSet<WatchTarget>) {
        for target in targets {
            *self.0.entry(target.clone()).or_default() += 1;
        }
    }

    fn subtract(&mut self, targets: &HashSet<WatchTarget>) {
        for target in targets {
            match self.0.get_mut(target) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.0.remove(target)),
            }
        }
    }
}

impl State {
    pub fn track(&mut self, name: &str, mut deployment: MonitoredDeployment, responses: Vec<(WatchTarget, Snapshot)>) {
        for (target, snapshot) in responses {
            self.stores.get_mut(&target).record_response(snapshot);
        }
        self.last_epoch += 1;
        deployment.epoch = self.last_epoch;
        self.take(name);
        self.put(name, deployment);
    }

    pub fn expect_gone(&mut self, name: &str, objects: &[TrackedObject]) {
        if let Some(mut deployment) = self.take(name) {
            deployment.objects.extend(objects.iter().map(MonitoredObject::pruned));
            deployment.is_stale = true;
            self.put(name, deployment);
        }
    }

    pub fn is_tracking(&self, name: &str) -> bool {
        self.deployments.contains_key(name)
    }

    pub fn configure(&mut self, name: &str, options: &BundleDeploymentOptions) {
        if let Some(deployment) = self.deployments.get_mut(name)
            && deployment.configure(options)
        {
            self.last_epoch += 1;
            deployment.epoch = self.last_epoch;
        }
        self.touched.insert(name.into());
    }

    pub fn forget(&mut self, name: &str) {
        if self.take(name).is_some() {
            self.have_targets_changed = true;
        }
    }

    pub fn health(&mut self, name: &str, now: Instant) -> Option<HealthReport> {
        self.current(name, now)?.health.clone()
    }

    pub fn take_repair(&mut self, name: &str, now: Instant) -> Option<Repair> {
        self.touched.insert(name.into());
        self.current(name, now)?.take_repair(now)
    }

    pub fn repaired(&mut self, name: &str, outcome: Result<(), String>, now: Instant) {
        if let Some(deployment) = self.deployments.get_mut(name) {
            deployment.repaired(&outcome, now);
            self.touched.insert(name.into());
        }
    }

    pub fn record_update(&mut self, target: &WatchTarget, update: Update) {
        let store = self.stores.get_mut(target);
        match update {
            Update::Changed(snapshot) => return self.record_event(target, snapshot, true),
            Update::Deleted(snapshot) => return self.record_event(target, snapshot, false),
            Update::Listed { version, snapshots } => store.listed(version, snapshots),
            Update::Failed(failure) => store.failure = Some(failure),
        }
        for (name, deployment) in self.deployments.iter_mut().filter(|(_, each)| each.targets.contains(target)) {
            deployment.is_stale = true;
            self.touched.insert(name.clone());
        }
    }

    fn record_event(&mut self, target: &WatchTarget, mut snapshot: Snapshot, exists: bool) {
        let store = self.stores.get_mut(target);
        if store.is_ahead_of(&snapshot) {
            return;
        }
        if matches!(target, WatchTarget::Deployed(_)) {
            for (name, index) in self.by_object.get(&snapshot.key).into_iter().flatten() {
                if let Some(deployment) = self.deployments.get_mut(name) {
                    deployment.on_object_event(*index, target, &snapshot);
                    self.touched.insert(name.clone());
                }
            }
        } else {
            for (name, deployment) in self.deployments.iter_mut().filter(|(_, each)| each.targets.contains(target)) {
                deployment.on_related_event(&snapshot, store.get(&snapshot.key));
                self.touched.insert(name.clone());
            }
        }
        if !exists {
            snapshot.item = None;
        }
        store.record_event(snapshot);
    }

    pub fn record_check(&mut self, id: &CheckId, finding: Result<Finding, String>, now: Instant) {
        if let Some(deployment) = self.deployments.get_mut(&id.deployment)
            && deployment.epoch == id.epoch
            && let Some(object) = deployment.objects.get_mut(id.index)
        {
            let store = self.stores.get_mut(&object.target);
            object.record_check(finding, store, id.stored_version, now);
            deployment.is_stale = true;
            self.touched.insert(id.deployment.clone());
        }
    }

    pub fn advance(&mut self, now: Instant, stop: &CancellationToken) -> Work {
        let overdue = self.deadlines.iter().take_while(|(deadline, _)| *deadline <= now);
        self.touched.extend(overdue.map(|(_, name)| name.clone()));
        for name in std::mem::take(&mut self.touched) {
            self.current(&name, now);
        }
        let mut work = Work::default();
        for (name, has_changed) in std::mem::take(&mut self.refreshed) {
            let Some(deployment) = self.deployments.get_mut(&name) else { continue };
            work.checks.extend(deployment.take_drift_checks(&name, &self.stores, now));
            if has_changed || deployment.is_repair_due(now) {
                work.changed.insert(name);
            }
        }
        if std::mem::take(&mut self.have_targets_changed) {
            work.watches = self.start_and_stop_watches(now, stop);
        }
        for (target, _) in self.watches.extract_if(|_, watch| watch.ends.is_some_and(|end| end <= now)) {
            self.stores.by_target.remove(&target);
        }
        let first_deadline = self.deadlines.first().map(|(deadline, _)| *deadline);
        work.next_deadline = self.watches.values().filter_map(|watch| watch.ends).chain(first_deadline).min();
        work
    }

    fn put(&mut self, name: &str, deployment: MonitoredDeployment) {
        for (index, object) in deployment.objects.iter().enumerate() {
            self.by_object.entry(object.key.clone()).or_default().insert((name.into(), index));
        }
        self.deadlines.extend(deployment.deadline.map(|deadline| (deadline, name.into())));
        self.needed.add(&deployment.targets);
        self.touched.insert(name.into());
        self.deployments.insert(name.into(), deployment);
    }

    fn take(&mut self, name: &str) -> Option<MonitoredDeployment> {
        let deployment = self.deployments.remove(name)?;
        self.needed.subtract(&deployment.targets);
        for object in &deployment.objects {
            if let Some(holders) = self.by_object.get_mut(&object.key) {
                holders.retain(|(holder, _)| holder != name);
                if holders.is_empty() {
                    self.by_object.remove(&object.key);
                }
            }
        }
        if let Some(deadline) = deployment.deadline {
            self.deadlines.remove(&(deadline, name.into()));
        }
        Some(deployment)
    }

    /// The deployment, having caught up with all that is known.
    fn current(&mut self, name: &str, now: Instant) -> Option<&mut MonitoredDeployment> {
        let deployment = self.deployments.get_mut(name)?;
        if is_outdated(deployment, now) {
            let targets = std::mem::take(&mut deployment.targets);
            if let Some(deadline) = deployment.deadline {
                self.deadlines.remove(&(deadline, name.into()));
            }
            let has_changed = deployment.refresh(&self.stores, now);
            self.deadlines.extend(deployment.deadline.map(|deadline| (deadline, name.into())));
            *self.refreshed.entry(name.into()).or_default() |= has_changed;
            // A deployment that is new to the monitor may have replaced one that needed other watches.
            if deployment.targets != targets || targets.is_empty() {
                self.needed.subtract(&targets);
                self.needed.add(&deployment.targets);
                self.have_targets_changed = true;
            }
        }
        Some(deployment)
    }

    /// Lets the watches that nobody needs run out, and returns those to start.
    fn start_and_stop_watches(
        &mut self,
        now: Instant,
        stop: &CancellationToken,
    ) -> Vec<(WatchTarget, CancellationToken)> {
        let needed = &self.needed.0;
        for (target, watch) in &mut self.watches {
            watch.ends = (!needed.contains_key(target)).then(|| watch.ends.unwrap_or(now + target.linger()));
        }
        let missing = needed.keys().filter(|target| !self.watches.contains_key(target));
        let started: Vec<_> = missing.map(|target| (target.clone(), stop.child_token())).collect();
        for (target, stop) in &started {
            self.watches.insert(target.clone(), Watch { _stop: stop.clone().drop_guard(), ends: None });
        }
        self.stores.by_target.retain(|target, _| self.watches.contains_key(target));
        started
    }
}

fn is_outdated(deployment: &MonitoredDeployment, now: Instant) -> bool {
    deployment.is_stale || deployment.deadline.is_some_and(|deadline| deadline <= now)
}
