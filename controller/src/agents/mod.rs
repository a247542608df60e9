//! The agents' own life: installing them, and keeping them current.

use std::sync::Arc;

use fleet_crds::{Bundle, Cluster, Key, labels, names};

use crate::hub::Hub;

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
