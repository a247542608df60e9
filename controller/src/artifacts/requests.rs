//! Makes the requests to registries in the background, so that one that hangs keeps no worker from other bundles.
//!
//! A caller waits only while the registry goes on answering. If it gives up, its next try finds the result.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fleet_crds::BundleResource;
use fleet_http::Http;
use fleet_storage::{Error, Storage};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, timeout_at};

/// Each takes a thread, of which a registry that never answers must not get more.
const REQUESTS_PER_REGISTRY: usize = 8;
const PATIENCE: Duration = Duration::from_secs(5);
/// Longer than the longest wait of a queue before it tries again.
const RESULT_LIFETIME: Duration = Duration::from_secs(90);
/// Long enough for the requests that queued behind a failed one to fail with it.
const PAUSE_AFTER_OUTAGE: Duration = Duration::from_secs(1);

pub type Files = Arc<Vec<BundleResource>>;
/// Only a pull has files.
type Outcome = Result<Files, Error>;
type Job = watch::Receiver<Option<Outcome>>;

pub enum Request {
    Pull,
    /// With the JSON of the files.
    Push(Vec<u8>),
    Delete,
}

/// The kind of request, and the ID of its artifact.
type JobKey = (std::mem::Discriminant<Request>, String);

#[derive(Default)]
pub struct Requests {
    http: Http,
    /// By address and credential, so that one tenant's rate limit holds up no other.
    registries: Mutex<HashMap<Storage, Weak<Registry>>>,
}

struct Registry {
    slots: Semaphore,
    state: Mutex<State>,
}

struct State {
    jobs: HashMap<JobKey, Job>,
    running: usize,
    /// Its latest answer, or the first request since it was idle.
    silent_since: Instant,
    /// Why the latest request failed, and until when no other is made.
    outage: Option<(Error, Instant)>,
}

impl Requests {
    /// `None` if it is still under way.
    pub async fn send(&self, storage: &Storage, id: &str, request: Request) -> Option<Outcome> {
        let is_pull = matches!(request, Request::Pull);
        let key = (std::mem::discriminant(&request), id.to_owned());
        let (registry, mut job) = self.start(storage, id, request);
        loop {
            let deadline = registry.state.lock().silent_since + PATIENCE;
            let has_ended = timeout_at(deadline, job.wait_for(Option::is_some)).await.is_ok();
            if has_ended {
                break;
            }
            if registry.state.lock().silent_since + PATIENCE <= Instant::now() {
                return registry.outage();
            }
        }
        let outcome = job.borrow().clone();
        // Files never change, so only they are worth keeping once they are seen.
        if !(is_pull && matches!(outcome, Some(Ok(_)))) {
            registry.forget(&key, &job);
        }
        outcome
    }

    /// Begins a pull if there is none, and does not wait for it.
    pub fn peek(&self, storage: &Storage, id: &str) -> Option<Outcome> {
        let (registry, job) = self.start(storage, id, Request::Pull);
        let outcome = job.borrow().clone();
        outcome.or_else(|| registry.outage())
    }

    fn start(&self, storage: &Storage, id: &str, request: Request) -> (Arc<Registry>, Job) {
        let registry = self.registry(storage);
        let key = (std::mem::discriminant(&request), id.to_owned());
        let mut state = registry.state.lock();
        if let Some(job) = state.jobs.get(&key) {
            return (registry.clone(), job.clone());
        }
        if state.running == 0 {
            state.silent_since = Instant::now();
        }
        state.running += 1;
        let (sender, job) = watch::channel(None);
        state.jobs.insert(key.clone(), job.clone());
        drop(state);

        let http = self.http.clone();
        let storage = storage.clone();
        let id = id.to_owned();
        let work = move || match request {
            Request::Pull => storage.pull(&http, &id).map(Files::new),
            Request::Push(json) => storage.push(&http, &json).map(|()| Files::default()),
            Request::Delete => storage.delete(&http, &id).map(|()| Files::default()),
        };
        let shared = registry.clone();
        tokio::spawn(async move {
            let outcome = shared.run(work).await;
            shared.state.lock().running -= 1;
            sender.send_replace(Some(outcome));
            sleep(RESULT_LIFETIME).await;
            shared.forget(&key, &sender.subscribe());
        });
        (registry, job)
    }

    fn registry(&self, storage: &Storage) -> Arc<Registry> {
        let mut registries = self.registries.lock();
        if let Some(registry) = registries.get(storage).and_then(Weak::upgrade) {
            return registry;
        }
        let state = State { jobs: HashMap::new(), running: 0, silent_since: Instant::now(), outage: None };
        let registry = Arc::new(Registry { slots: Semaphore::new(REQUESTS_PER_REGISTRY), state: Mutex::new(state) });
        registries.retain(|_, registry| registry.strong_count() > 0);
        registries.insert(storage.clone(), Arc::downgrade(&registry));
        registry
    }
}

impl Registry {
    async fn run(&self, work: impl FnOnce() -> Outcome + Send + 'static) -> Outcome {
        let _slot = self.slots.acquire().await;
        let outage = self.state.lock().outage.clone();
        if let Some((error, until)) = outage
            && Instant::now() < until
        {
            return Err(error);
        }
        let crashed = |_| Err(fleet_http::Error::Setup("an internal error, which the log shows".into()).into());
        let outcome = tokio::task::spawn_blocking(work).await.unwrap_or_else(crashed);
        let mut state = self.state.lock();
        match &outcome {
            Err(error) if error.is_outage() => {
                let until = Instant::now() + error.retry_after().unwrap_or(PAUSE_AFTER_OUTAGE);
                state.outage = Some((error.clone(), until));
            }
            _ => {
                // An answer to an earlier request does not end a wait that the registry has asked for.
                state.outage.take_if(|(_, until)| *until <= Instant::now());
                state.silent_since = Instant::now();
            }
        }
        outcome
    }

    /// While a registry that has failed is tried again, that failure is what is known.
    fn outage(&self) -> Option<Outcome> {
        self.state.lock().outage.as_ref().map(|(error, _)| Err(error.clone()))
    }

    fn forget(&self, key: &JobKey, job: &Job) {
        let mut state = self.state.lock();
        if state.jobs.get(key).is_some_and(|current| current.same_channel(job)) {
            state.jobs.remove(key);
        }
    }
}
