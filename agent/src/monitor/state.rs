//! All that the monitor knows. It does no I/O and reads no clock: `advance` says what to do next.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use fleet_crds::BundleDeploymentOptions;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::deployment::Deployment;
use super::feed::Update;
use super::inspection::{Finding, Request, Ticket};
use super::member::Member;
use super::source::{Sighting, Source};
use super::store::Store;
use super::{Observation, Repair, TrackedObject};

#[derive(Default)]
pub struct State {
    deployments: BTreeMap<String, Deployment>,
    stores: Stores,
    feeds: HashMap<Source, Feed>,
    last_epoch: u64,
    /// Deployments that were refreshed since the last `advance`, with whether they have news.
    refreshed: BTreeMap<String, bool>,
    have_sources_changed: bool,
}

struct Feed {
    _stop: DropGuard,
    /// Set while no deployment needs it.
    ends: Option<Instant>,
}

/// What the state wants done.
#[derive(Default)]
pub struct Work {
    pub changed: BTreeSet<String>,
    /// Feeds to run until their token is cancelled.
    pub feeds: Vec<(Source, CancellationToken)>,
    pub inspections: Vec<Request>,
    pub next_deadline: Option<Instant>,
}

#[derive(Default)]
pub struct Stores {
    by_source: HashMap<Source, Store>,
    unlisted: Store,
}

impl Stores {
    pub fn get(&self, source: &Source) -> &Store {
        self.by_source.get(source).unwrap_or(&self.unlisted)
    }

    fn get_mut(&mut self, source: &Source) -> &mut Store {
        self.by_source.entry(source.clone()).or_default()
    }
}

impl State {
    pub fn track(&mut self, name: &str, mut deployment: Deployment, responses: Vec<(Source, Sighting)>) {
        for (source, sighting) in responses {
            self.stores.get_mut(&source).answered(sighting);
        }
        self.last_epoch += 1;
        deployment.epoch = self.last_epoch;
        self.deployments.insert(name.into(), deployment);
    }

    pub fn expect_gone(&mut self, name: &str, objects: &[TrackedObject]) {
        if let Some(deployment) = self.deployments.get_mut(name) {
            deployment.members.extend(objects.iter().map(|object| Member::new(object, true)));
            deployment.is_stale = true;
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
    }

    pub fn forget(&mut self, name: &str) {
        self.have_sources_changed |= self.deployments.remove(name).is_some();
    }

    pub fn observation(&mut self, name: &str, now: Instant) -> Option<Observation> {
        self.current(name, now)?.observation.clone()
    }

    pub fn take_repair(&mut self, name: &str, now: Instant) -> Option<Repair> {
        self.current(name, now)?.take_repair(now)
    }

    pub fn repaired(&mut self, name: &str, outcome: Result<(), String>, now: Instant) {
        if let Some(deployment) = self.deployments.get_mut(name) {
            deployment.repaired(&outcome, now);
        }
    }

    pub fn fed(&mut self, source: &Source, update: Update) {
        let store = self.stores.get_mut(source);
        match update {
            Update::Changed(sighting) => return self.sighted(source, sighting, true),
            Update::Deleted(sighting) => return self.sighted(source, sighting, false),
            Update::Listed { version, sightings } => store.listed(version, sightings),
            Update::Failed(failure) => store.failure = Some(failure),
        }
        for deployment in self.deployments.values_mut() {
            deployment.is_stale |= deployment.sources.contains(source);
        }
    }

    fn sighted(&mut self, source: &Source, mut sighting: Sighting, exists: bool) {
        let store = self.stores.get_mut(source);
        if store.is_ahead_of(&sighting) {
            return;
        }
        for deployment in self.deployments.values_mut() {
            deployment.notice(source, &sighting, store.get(&sighting.key));
        }
        sighting.item.take_if(|_| !exists);
        store.watched(sighting);
    }

    pub fn inspected(&mut self, ticket: &Ticket, finding: Result<Finding, String>, now: Instant) {
        if let Some(deployment) = self.deployments.get_mut(&ticket.deployment).filter(|d| d.epoch == ticket.epoch)
            && let Some(member) = deployment.members.get_mut(ticket.index)
        {
            let store = self.stores.get_mut(&member.source);
            member.inspected(finding, store, ticket.held_version, now);
            deployment.is_stale = true;
        }
    }

    pub fn advance(&mut self, now: Instant, stop: &CancellationToken) -> Work {
        let outdated = self.deployments.iter().filter(|(_, deployment)| is_outdated(deployment, now));
        for name in outdated.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.current(&name, now);
        }
        let mut work = Work::default();
        for (name, has_news) in std::mem::take(&mut self.refreshed) {
            let Some(deployment) = self.deployments.get_mut(&name) else { continue };
            work.inspections.extend(deployment.take_inspections(&name, &self.stores, now));
            if has_news || deployment.is_repair_due(now) {
                work.changed.insert(name);
            }
        }
        if std::mem::take(&mut self.have_sources_changed) {
            work.feeds = self.match_feeds(now, stop);
        }
        for (source, _) in self.feeds.extract_if(|_, feed| feed.ends.is_some_and(|end| end <= now)) {
            self.stores.by_source.remove(&source);
        }
        let deadlines = self.deployments.values().map(|deployment| deployment.deadline);
        work.next_deadline = deadlines.chain(self.feeds.values().map(|feed| feed.ends)).flatten().min();
        work
    }

    /// The deployment, having caught up with all that is known.
    fn current(&mut self, name: &str, now: Instant) -> Option<&mut Deployment> {
        let deployment = self.deployments.get_mut(name)?;
        if is_outdated(deployment, now) {
            let sources = std::mem::take(&mut deployment.sources);
            *self.refreshed.entry(name.into()).or_default() |= deployment.refresh(&self.stores, now);
            self.have_sources_changed |= deployment.sources != sources || sources.is_empty();
        }
        Some(deployment)
    }

    /// Lets the feeds that nobody needs run out, and returns those to start.
    fn match_feeds(&mut self, now: Instant, stop: &CancellationToken) -> Vec<(Source, CancellationToken)> {
        let needed: HashSet<&Source> = self.deployments.values().flat_map(|deployment| &deployment.sources).collect();
        for (source, feed) in &mut self.feeds {
            feed.ends = (!needed.contains(source)).then(|| feed.ends.unwrap_or(now + source.linger()));
        }
        let missing = needed.into_iter().filter(|source| !self.feeds.contains_key(source));
        let started: Vec<_> = missing.map(|source| (source.clone(), stop.child_token())).collect();
        for (source, stop) in &started {
            self.feeds.insert(source.clone(), Feed { _stop: stop.clone().drop_guard(), ends: None });
        }
        self.stores.by_source.retain(|source, _| self.feeds.contains_key(source));
        started
    }
}

fn is_outdated(deployment: &Deployment, now: Instant) -> bool {
    deployment.is_stale || deployment.deadline.is_some_and(|deadline| deadline <= now)
}
