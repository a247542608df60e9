//! Watches what the agent has deployed: readiness, root causes, drift, and when a repair is due.
//!
//! ```text
//! responses to applies ─┐
//! watch (one per kind) ─┼─► store ─► object ─► deployment ─► health ─► on_change
//! drift_check ──────────┘              │
//!     ▲  (GET and dry run, only on suspicion)
//!     └────────────────────────────────┘
//! ```
//! `object.rs` assesses one object, by the rules of the crate `fleet-health`, and `health.rs` sums a deployment up.
//!
//! Watches and drift checks only record what they learn. One task, `drive`, draws the conclusions, so a burst of events
//! costs one assessment. Nothing here writes to the cluster.

mod crds;
mod deployment;
mod drift_check;
mod health;
mod images;
mod object;
mod repair;
mod root_cause;
mod state;
mod store;
mod target;
#[cfg(test)]
mod tests;
mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_crds::BundleDeploymentOptions;
use fleet_render::Packed;
use fleet_runtime::Slots;
use kube::api::ApiResource;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::cluster::api::Api;
pub use health::HealthReport;
pub use root_cause::root_cause;
use state::State;

const CONCURRENT_DRIFT_CHECKS: usize = 4;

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
    /// The only images that are shown if it is confidential.
    pub public_images: BTreeSet<String>,
}

pub struct TrackedObject {
    pub resource: ApiResource,
    /// Exactly the body that is applied.
    pub desired: Packed,
    /// The API server's answer, if the object has just been applied.
    pub response: Option<Packed>,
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
    checks: Slots,
    crd_reads: tokio::sync::Mutex<()>,
    stop: CancellationToken,
}

impl Monitor {
    /// `on_change` is called with a deployment's name when its health has changed or a repair is due.
    pub fn new(client: kube::Client, on_change: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let shared = Arc::new(Shared {
            api: Api::new(client.clone()),
            client,
            state: Mutex::default(),
            wake: Notify::new(),
            checks: Slots::new(CONCURRENT_DRIFT_CHECKS),
            crd_reads: tokio::sync::Mutex::default(),
            stop: CancellationToken::new(),
        });
        tokio::spawn(shared.stop.clone().run_until_cancelled_owned(drive(shared.clone(), on_change)));
        Self { _stop: Arc::new(shared.stop.clone().drop_guard()), shared }
    }

    /// Replaces what was tracked under this name. From here on, no health report is older than the responses.
    pub fn track(&self, name: &str, tracked: Tracked) {
        let (deployment, responses) = deployment::MonitoredDeployment::new(tracked);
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
    pub fn health(&self, name: &str) -> Option<HealthReport> {
        self.shared.state.lock().health(name, Instant::now())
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
        for name in &work.changed {
            on_change(name);
        }
        for (target, stop) in work.watches {
            tokio::spawn(stop.clone().run_until_cancelled_owned(watch::run(shared.clone(), target, stop)));
        }
        for request in work.checks {
            tokio::spawn(shared.stop.clone().run_until_cancelled_owned(drift_check::run(shared.clone(), request)));
        }
        match work.next_deadline {
            Some(deadline) => {
                // Whether it was woken or the time ran out, the next round finds what is due.
                let _ = tokio::time::timeout_at(deadline, shared.wake.notified()).await;
            }
            None => shared.wake.notified().await,
        }
    }
}
