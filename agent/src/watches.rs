//! Watches of single objects that a deployment waits for or reads from: hooks, value sources, objects on their
//! way out. A watch lives as long as some deployment follows it, and wakes those that do.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use fleet_runtime::backoff;
use futures::StreamExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::api::Error;
use crate::kinds::{Kind, Kinds};
use crate::object::ObjectRef;

const START_LIMIT: Duration = Duration::from_secs(30);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

type Wake = Arc<dyn Fn(&str) + Send + Sync>;

pub struct Watches {
    client: kube::Client,
    kinds: Kinds,
    wake: Wake,
    running: Mutex<HashMap<ObjectRef, Weak<Watch>>>,
}

struct Watch {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    followers: Mutex<HashSet<String>>,
    /// `None` until the first list has succeeded or failed.
    started: watch::Sender<Option<Result<(), String>>>,
    last_words: Mutex<Option<LastWords>>,
}

/// A Job or Pod as last seen. One with a short time to live may be gone before anyone has read its result.
#[derive(Clone)]
pub struct LastWords {
    pub object: Value,
    /// The watch has caught up with its deletion, so no later state is on its way.
    pub are_final: bool,
}

/// One deployment's interest in one object; it ends when this is dropped.
pub struct Following {
    watch: Arc<Watch>,
    follower: String,
}

impl Watches {
    pub fn new(client: kube::Client, kinds: Kinds, wake: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { client, kinds, wake: Arc::new(wake), running: Mutex::default() }
    }

    /// Once this returns, no change to the object is missed: follow first, then read.
    pub async fn follow(&self, follower: &str, reference: &ObjectRef) -> Result<Following, Error> {
        let kind = self.kinds.resolve(&reference.api_version, &reference.kind).await?;
        let following = Following { watch: self.find_or_start(&kind, reference), follower: follower.to_owned() };
        following.watch.shared.followers.lock().insert(follower.to_owned());
        let mut started = following.watch.shared.started.subscribe();
        let outcome = tokio::time::timeout(START_LIMIT, started.wait_for(Option::is_some)).await;
        match outcome.ok().and_then(Result::ok).and_then(|started| started.clone()) {
            Some(Ok(())) => Ok(following),
            Some(Err(cause)) => Err(Error::Unreachable(cause)),
            None => Err(Error::Unreachable("the API server did not answer in time".into())),
        }
    }

    fn find_or_start(&self, kind: &Kind, reference: &ObjectRef) -> Arc<Watch> {
        let mut running = self.running.lock();
        if let Some(watch) = running.get(reference).and_then(Weak::upgrade) {
            return watch;
        }
        let api = match kind.namespaced {
            true => kube::Api::namespaced_with(self.client.clone(), &reference.namespace, &kind.resource),
            false => kube::Api::all_with(self.client.clone(), &kind.resource),
        };
        let shared = Arc::new(Shared {
            followers: Mutex::default(),
            started: watch::Sender::new(None),
            last_words: Mutex::default(),
        });
        let task = tokio::spawn(run(api, reference.clone(), shared.clone(), self.wake.clone()));
        let watch = Arc::new(Watch { shared, _task: AbortOnDropHandle::new(task) });
        running.retain(|_, watch| watch.strong_count() > 0);
        running.insert(reference.clone(), Arc::downgrade(&watch));
        watch
    }
}

impl Following {
    pub fn last_words(&self) -> Option<LastWords> {
        self.watch.shared.last_words.lock().clone()
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.watch.shared.followers.lock().remove(&self.follower);
    }
}

async fn run(api: kube::Api<DynamicObject>, reference: ObjectRef, shared: Arc<Shared>, wake: Wake) {
    let runs = reference.is("batch", "Job") || reference.is("", "Pod");
    let only_this = watcher::Config::default().fields(&format!("metadata.name={}", reference.name));
    let start = || watcher::watcher(api.clone(), only_this.clone()).boxed();
    let mut events = start();
    let mut failures = 0;
    while let Some(event) = events.next().await {
        let has_failed = event.is_err();
        if let (true, Ok(Event::InitApply(object) | Event::Apply(object) | Event::Delete(object))) = (runs, &event) {
            let are_final = matches!(&event, Ok(Event::Delete(_)));
            *shared.last_words.lock() = serde_json::to_value(object).ok().map(|object| LastWords { object, are_final });
        } else if matches!(&event, Ok(Event::Init)) {
            // A new list tells of no deletions; it brings the object back only if that still exists.
            shared.last_words.lock().iter_mut().for_each(|last| last.are_final = true);
        }
        let has_started = matches!(*shared.started.borrow(), Some(Ok(())));
        match event {
            Ok(Event::Init | Event::InitApply(_)) => {}
            Ok(Event::InitDone) if !has_started => drop(shared.started.send_replace(Some(Ok(())))),
            Ok(_) => {
                let followers: Vec<String> = shared.followers.lock().iter().cloned().collect();
                followers.iter().for_each(|follower| wake(follower));
            }
            Err(error) if !has_started => drop(shared.started.send_replace(Some(Err(error.to_string())))),
            Err(error) => tracing::debug!(object = %reference, "a watch was interrupted: {error}"),
        }
        if has_failed {
            failures += 1;
            tokio::time::sleep(backoff(failures, LONGEST_RETRY)).await;
            // After an outage etcd may have been restored, so the watch's version is no place to go on from.
            events = start();
        }
    }
}
