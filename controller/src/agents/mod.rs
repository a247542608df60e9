//! The agents' own life: installing them through a `kubeConfigSecret`, and keeping them current through Bundles.

mod bootstrap;
mod import;
mod plan;
mod upgrade;

use std::{sync::Arc, time::Duration};

use fleet_crds::{Bundle, Cluster, Key, labels, names};
use fleet_install::{AGENT_CHOICE, Bootstrap, Settings};
use fleet_runtime::Queue;
use kube::ResourceExt;

use crate::{
    hub::Hub,
    registration::{Registry, is_managed_elsewhere, on_cluster_change, on_kubeconfig_change},
    settings,
};

/// A label of a Cluster whose agent somebody else upgrades.
const NOT_MANAGED: &str = "fleet.cattle.io/non-managed-agent";
/// An annotation of our agent Bundles. One that lacks it is Fleet's.
const REVISION: &str = "fleet.cattle.io/agent-revision";
/// The one key of the queues that decide for the whole hub.
const ALL: &str = "all";
/// An upgrade pass visits every Cluster, so changes are gathered first.
const GATHER: Duration = Duration::from_millis(200);

pub async fn run(registry: Arc<Registry>) -> ! {
    let hub = &registry.hub;
    let (imports, upgrades, bootstraps) = (Queue::new("import"), Queue::new("agent upgrades"), Queue::new("bootstrap"));

    let (import, upgrade) = (imports.clone(), upgrades.clone());
    on_cluster_change(hub, inputs, move |key| {
        import.add(key.clone());
        upgrade.add_after(ALL, GATHER);
    });
    let import = imports.clone();
    on_kubeconfig_change(hub, move |key| import.add(key.clone()));
    let import = imports.clone();
    registry.requests.subscribe(move |change| {
        change.old.iter().for_each(|request| import.add(Key::new(&change.key.namespace, &request.status.cluster_name)));
    });
    let upgrade = upgrades.clone();
    hub.bundles.subscribe(move |change| {
        let [old, new] =
            [&change.old, &change.new].map(|bundle| bundle.as_ref().map(|bundle| bundle.metadata.generation));
        if old != new && change.key.name.starts_with(names::AGENT_BUNDLE_PREFIX) {
            upgrade.add_after(ALL, GATHER);
        }
    });
    let bootstrap = bootstraps.clone();
    hub.secrets.subscribe(move |change| {
        if bootstrap::reads(&change.key) {
            bootstrap.add(ALL);
        }
    });
    bootstraps.add(ALL);
    let settings_changed = || {
        bootstraps.add(ALL);
        upgrades.add(ALL);
        hub.clusters.list().iter().for_each(|cluster| imports.add(Key::of(&**cluster)));
    };
    tokio::select! {
        never = imports.run(8, |key| import::reconcile(registry.clone(), key)) => never,
        never = upgrades.run(1, |_| upgrade::reconcile(registry.clone())) => never,
        never = bootstraps.run(1, |_| bootstrap::reconcile(registry.clone())) => never,
        never = settings::on_change(hub.settings.clone(), settings_changed) => never,
    }
}

/// All that importing and upgrading read of a Cluster.
fn inputs(cluster: &Cluster) -> impl PartialEq + use<> {
    let (metadata, status, agent) = (&cluster.metadata, &cluster.status, &cluster.status.agent);
    let texts = [&agent.version, &agent.revision, &agent.namespace, &status.namespace].map(String::clone);
    let switches = [agent.last_seen.is_some(), status.is_offline(), status.scheduled, status.active_schedule];
    (metadata.generation, metadata.labels.clone(), has_opted_in(cluster), texts, switches)
}

/// Who looks after a cluster's agent.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Keeper {
    /// The Cluster is on its way out, or is not ours to touch at all.
    Nobody,
    /// The agent, or its Bundle, is Fleet's, and the Cluster has not opted in to ours.
    Fleet,
    /// The hub may install the agent, but does not upgrade it.
    User,
    Hub,
}

impl Keeper {
    fn of(cluster: &Cluster, bundle: Option<&Bundle>, settings: &Settings) -> Self {
        let bootstrap = &settings.bootstrap;
        let is_local = Key::of(cluster) == Key::new(&bootstrap.namespace, Bootstrap::CLUSTER);
        if cluster.metadata.deletion_timestamp.is_some()
            || is_managed_elsewhere(cluster)
            || (is_local && bootstrap.local_agent_disabled)
        {
            return Self::Nobody;
        }
        let status = &cluster.status;
        let fleet_installed_it = status.agent_deployed_generation.is_some()
            && status.agent_install_hash.is_empty()
            && status.agent.version.is_empty();
        let bundle_is_fleets =
            bundle.is_some_and(|bundle| !bundle.annotations().contains_key(REVISION) && !comes_from_a_source(bundle));
        if (runs_fleets_agent(cluster) || fleet_installed_it || bundle_is_fleets) && !has_opted_in(cluster) {
            Self::Fleet
        } else if settings.manages_agents() && labels::get(cluster, NOT_MANAGED).is_none() {
            Self::Hub
        } else {
            Self::User
        }
    }
}

fn has_opted_in(cluster: &Cluster) -> bool {
    cluster.annotations().get(AGENT_CHOICE).is_some_and(|choice| choice == "fleet-rs")
}

fn how_to_opt_in() -> String {
    format!("Fleet's agent is left as it is until this Cluster has the annotation {AGENT_CHOICE}=fleet-rs")
}

/// Where the agent runs or is to run. Its releases record that namespace, so it cannot move.
fn agent_namespace<'a>(cluster: &'a Cluster, hub_namespace: &'a str) -> Result<&'a str, String> {
    match (cluster.spec.agent_namespace.as_str(), cluster.status.agent.namespace.as_str()) {
        ("", "") => Ok(hub_namespace),
        (only, "") | ("", only) => Ok(only),
        (wanted, actual) if wanted == actual => Ok(actual),
        (wanted, actual) => {
            Err(format!("moving an agent is not supported: agentNamespace is {wanted}, but it runs in {actual}"))
        }
    }
}

/// Fleet's agents report no version.
pub fn runs_fleets_agent(cluster: &Cluster) -> bool {
    cluster.status.agent.last_seen.is_some() && cluster.status.agent.version.is_empty()
}

/// The Bundle that has the name of this Cluster's agent Bundle.
pub fn bundle_of(hub: &Hub, cluster: &Key) -> Option<Arc<Bundle>> {
    hub.bundles.get(&bundle_key(cluster))
}

/// A user's Bundle can have that name by chance.
pub fn comes_from_a_source(bundle: &Bundle) -> bool {
    [labels::REPO_NAME, labels::HELM_OP_NAME].iter().any(|label| labels::get(bundle, label).is_some())
}

fn bundle_key(cluster: &Key) -> Key {
    Key::new(&cluster.namespace, &names::concat(&[names::AGENT_BUNDLE_PREFIX, &cluster.name]))
}
