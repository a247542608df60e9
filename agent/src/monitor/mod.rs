//! Watches what the agent deployed and judges it: readiness, root causes, drift, and when a repair is due.
//!
//! ```text
//! apply responses ─┐
//! feed (per kind) ─┼─► store ─► deployment ─► observation ─► on_change
//! inspection ──────┘               │
//!     ▲  (GET and dry run, only on suspicion)
//!     └────────────────────────────┘
//! ```
//! Feeds and inspections only record what they learn. One task, `drive`, draws the conclusions, so a burst of events
//! costs one judgement. Nothing here writes to the cluster.

mod definitions;
mod deployment;
mod feed;
mod inspection;
mod member;
mod observation;
mod packed;
mod repair;
mod source;
mod state;
mod store;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use fleet_crds::BundleDeploymentOptions;
use fleet_runtime::Slots;
use kube::api::ApiResource;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::api::Api;
pub use inspection::cause;
pub use observation::Observation;
use state::State;

const CONCURRENT_INSPECTIONS: usize = 4;

/// What one BundleDeployment has applied.
pub struct Tracked<'a> {
    /// The value of the label that marks its objects.
    pub set_hash: String,
    pub options: &'a BundleDeploymentOptions,
    /// In install order, without hooks.
    pub objects: Vec<TrackedObject>,
    /// `status.completedJobs` of this same deployment.
    pub completed_jobs: Vec<String>,
    /// Some values came from a Secret or an encrypted file, so that drift is shown without values.
    pub confidential: bool,
}

pub struct TrackedObject {
    pub resource: ApiResource,
    /// Exactly the body that is applied.
    pub desired: Value,
    /// The API server's answer, if the object has just been applied.
    pub response: Option<Value>,
}

/// The writes that undo drift.
#[derive(Debug, Default, PartialEq)]
pub struct Repair {
    /// Bodies to apply, in install order. Fields that are exempt from drift hold their live values.
    pub apply: Vec<Value>,
    pub remove: Vec<Value>,
}

/// No method waits or does I/O. All watches end when the last clone is dropped.
#[derive(Clone)]
pub struct Monitor {
    shared: Arc<Shared>,
    _stop: Arc<DropGuard>,
}

struct Shared {
    client: kube::Client,
    api: Api,
    state: Mutex<State>,
    wake: Notify,
    inspections: Slots,
    definition_reads: tokio::sync::Mutex<()>,
    stop: CancellationToken,
}

impl Monitor {
    /// `on_change` is called with a deployment's name when its observation has changed or a repair is due.
    pub fn new(client: kube::Client, on_change: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let shared = Arc::new(Shared {
            api: Api::new(client.clone()),
            client,
            state: Mutex::default(),
            wake: Notify::new(),
            inspections: Slots::new(CONCURRENT_INSPECTIONS),
            definition_reads: tokio::sync::Mutex::default(),
            stop: CancellationToken::new(),
        });
        tokio::spawn(shared.stop.clone().run_until_cancelled_owned(drive(shared.clone(), on_change)));
        Self { _stop: Arc::new(shared.stop.clone().drop_guard()), shared }
    }

    /// Replaces what was tracked under this name. From here on, no observation is older than the responses.
    pub fn track(&self, name: &str, tracked: Tracked) {
        let (deployment, responses) = deployment::Deployment::new(tracked);
        self.shared.update(|state| state.track(name, deployment, responses));
    }

    /// Adds objects that the tracked revision has pruned. One that comes back with its label is extra.
    pub fn expect_gone(&self, name: &str, objects: &[TrackedObject]) {
        self.shared.update(|state| state.expect_gone(name, objects));
    }

    pub fn is_tracking(&self, name: &str) -> bool {
        self.shared.state.lock().is_tracking(name)
    }

    /// Takes up the options that can change without a new deploy.
    pub fn configure(&self, name: &str, options: &BundleDeploymentOptions) {
        self.shared.update(|state| state.configure(name, options));
    }

    pub fn forget(&self, name: &str) {
        self.shared.update(|state| state.forget(name));
    }

    /// `None` while some object has yet to be read; `on_change` follows.
    pub fn observation(&self, name: &str) -> Option<Observation> {
        self.shared.state.lock().observation(name, Instant::now())
    }

    /// The repair that is due now, if `correctDrift` is on. Report its outcome with [`Self::repaired`].
    pub fn take_repair(&self, name: &str) -> Option<Repair> {
        self.shared.update(|state| state.take_repair(name, Instant::now()))
    }

    pub fn repaired(&self, name: &str, outcome: Result<(), String>) {
        self.shared.update(|state| state.repaired(name, outcome, Instant::now()));
    }
}

impl Shared {
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.wake.notify_one();
        result
    }
}

async fn drive(shared: Arc<Shared>, on_change: impl Fn(&str)) {
    loop {
        let work = shared.state.lock().advance(Instant::now(), &shared.stop);
        work.changed.iter().for_each(|name| on_change(name));
        for (source, stop) in work.feeds {
            tokio::spawn(stop.clone().run_until_cancelled_owned(feed::run(shared.clone(), source, stop)));
        }
        for request in work.inspections {
            tokio::spawn(shared.stop.clone().run_until_cancelled_owned(inspection::run(shared.clone(), request)));
        }
        match work.next_deadline {
            Some(deadline) => drop(tokio::time::timeout_at(deadline, shared.wake.notified()).await),
            None => shared.wake.notified().await,
        }
    }
}
