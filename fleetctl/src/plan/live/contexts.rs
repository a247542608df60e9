//! Which Cluster each kubeconfig context leads to.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use fleet_crds::Key;
use kube::Client;

use super::LiveClusters;
use crate::hub::suggestion;
use crate::plan::changes::BundleChanges;
use crate::plan::clusters::{PlannedCluster, is_named};
use crate::plan::live_cluster::LiveCluster;

pub struct ClusterContext {
    /// `NAME` or `NAMESPACE/NAME`.
    pub cluster: Option<String>,
    pub context: String,
    pub client: Client,
}

pub fn assign(
    contexts: &[ClusterContext],
    clusters: &[PlannedCluster],
    bundles: &[BundleChanges<'_>],
) -> Result<LiveClusters> {
    let all: Vec<_> = clusters.iter().map(|cluster| &cluster.key).collect();
    let targeted = bundles.iter().flat_map(|planned| &planned.targeted).map(|cluster| &cluster.key).collect();
    let mut live = LiveClusters::default();
    for ClusterContext { cluster, context, client } in contexts {
        let key = choose(cluster.as_deref(), context, &all, &targeted)?;
        let earlier = live.0.insert(key.clone(), LiveCluster::new(client.clone()).into());
        ensure!(earlier.is_none(), "--cluster-context is given twice for the cluster {key}");
    }
    Ok(live)
}

fn choose<'a>(cluster: Option<&str>, context: &str, all: &[&'a Key], targeted: &BTreeSet<&'a Key>) -> Result<&'a Key> {
    let name = cluster.unwrap_or(context);
    let namesakes: Vec<_> = all.iter().copied().filter(|key| is_named(key, name)).collect();
    match (&namesakes[..], cluster, targeted.first()) {
        ([only], ..) => Ok(only),
        ([], None, Some(only)) if targeted.len() == 1 => Ok(only),
        ([], None, _) => bail!("say which cluster the context {context:?} is: --cluster-context CLUSTER={context}"),
        ([], ..) => bail!("no Cluster is named {name:?}{}", suggestion(name, all.iter().map(|key| &*key.name))),
        _ => bail!("several namespaces have a Cluster named {name:?}; write it as NAMESPACE/NAME={context}"),
    }
}
