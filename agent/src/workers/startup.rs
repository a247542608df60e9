//! Fills the caches and wires the agent's parts together.

use std::collections::HashSet;
use std::sync::Arc;

use fleet_crds::Key;
use fleet_runtime::process::Process;
use fleet_runtime::{Cache, Queue, Slots, backoff};
use kube::ResourceExt;
use kube::runtime::watcher::Config;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::{LONGEST_RETRY, RECONCILE_SLOTS, Workers};
use crate::cluster::age_keys::AgeKeyCache;
use crate::cluster::api::Api;
use crate::cluster::watches::Watches;
use crate::compat::HubKind;
use crate::context::markers::NewestMarkers;
use crate::context::siblings::Source;
use crate::context::{Agent, Caches, Signals};
use crate::error::Result;
use crate::hub::{HubClient, HubConnection};
use crate::monitor::Monitor;
use crate::release::Store;
use crate::status::Reporter;

impl Workers {
    pub async fn start(process: &Process, connection: &HubConnection, scope: &str) -> Self {
        let client = process.client.clone();
        let api = Api::new(client.clone());
        let hub = HubClient::new(connection);
        let open_releases = retry_until_ok(|| Store::open(&client, api.clone(), &process.namespace));
        let (caches, releases) = tokio::join!(start_caches(process, &hub), open_releases);

        let source_of = source_finder(&caches, &hub);
        let reconciles = Queue::with_groups("deployment", RECONCILE_SLOTS, move |name: &String| source_of(name));
        let reports = Queue::new("report");
        let signals = Arc::<Signals>::default();
        let health_changes = Arc::<Mutex<HashSet<String>>>::default();

        let monitor = Monitor::new(client.clone(), {
            let reports = reports.clone();
            let signals = signals.clone();
            let health_changes = health_changes.clone();
            move |name| {
                health_changes.lock().insert(name.to_owned());
                reports.add(name.to_owned());
                signals.recheck.notify_one();
            }
        });
        let watches = Watches::new(client.clone(), api.discovery().clone(), {
            let reconciles = reconciles.clone();
            move |name| reconciles.add(name.to_owned())
        });
        let agent = Agent {
            namespace: process.namespace.clone(),
            scope: scope.to_owned(),
            config: process.config.clone(),
            client,
            api,
            hub,
            present_at_start: caches.deployments.list().iter().map(|deployment| deployment.name_any()).collect(),
            caches,
            releases,
            monitor,
            watches,
            claims: Mutex::default(),
            last_reconciles: Mutex::default(),
            newest_markers: NewestMarkers::default(),
            signals,
        };
        Self {
            agent: Arc::new(agent),
            reconciles,
            reconcile_slots: Slots::new(RECONCILE_SLOTS),
            reconcile_caches: Mutex::default(),
            reports,
            reporter: Reporter::default(),
            health_changes,
        }
    }
}

async fn start_caches(process: &Process, hub: &HubClient) -> Caches {
    let deployments = Cache::start(&hub.client, Some(&hub.namespace), Config::default());
    let accounts = Cache::start_with_view(&process.client, Some(&process.namespace), Config::default(), drop);
    let (age_keys, (), ()) =
        tokio::join!(AgeKeyCache::start(&process.client, &process.namespace), deployments.ready(), accounts.ready());
    let removals = match retry_until_ok(|| hub.kind_detector.probe()).await {
        HubKind::FleetRs => {
            let removals = Cache::start(&hub.client, Some(&hub.namespace), Config::default());
            removals.ready().await;
            Some(removals)
        }
        HubKind::Fleet => {
            info!("the hub writes no BundleRemovals, so a deleted BundleDeployment is uninstalled");
            None
        }
    };
    Caches { deployments, removals, accounts, age_keys }
}

/// A function that names the GitRepo or HelmOp of a deployment or a BundleRemoval, so that sources can take turns.
fn source_finder(caches: &Caches, hub: &HubClient) -> impl Fn(&str) -> String + use<> {
    let deployments = caches.deployments.clone();
    let removals = caches.removals.clone();
    let namespace = hub.namespace.clone();
    move |name| {
        let key = Key::new(&namespace, name);
        let source = match deployments.get(&key) {
            Some(deployment) => Some(Source::of(&deployment.metadata)),
            None => removals.as_ref().and_then(|cache| cache.get(&key)).map(|removal| Source::of(&removal.metadata)),
        };
        format!("{source:?}")
    }
}

pub async fn retry_until_ok<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> T {
    let mut failures = 0;
    loop {
        match attempt().await {
            Ok(answer) => return answer,
            Err(error) => warn!("{}", error.message),
        }
        failures += 1;
        tokio::time::sleep(backoff(failures, LONGEST_RETRY)).await;
    }
}
