//! Serving Fleet's agents, which know neither carried files, nor removal orders, nor all that our agent reports.

use std::sync::Arc;

use anyhow::{Context, Result};
use fleet_crds::{BundleDeployment, BundleRemoval, BundleResource, Cluster, Key, carried, names};
use fleet_install::objects::{delete, plain};
use fleet_runtime::{Cache, Queue};
use kube::api::{Patch, PatchParams};
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::agents::runs_fleets_agent;
use crate::compact::Deployments;
use crate::hub::Hub;

pub const WOULD_MISS_FILES: &str = "this cluster runs Fleet's agent, which neither decrypts SOPS files nor reads files \
                                    from outside the bundle's folder; the bundle needs the agent of fleet-rs";

type Orders = Cache<PartialObjectMeta<BundleRemoval>>;

pub fn would_miss_files(resources: &[BundleResource]) -> bool {
    let is_carried = |name: &str| name.starts_with(carried::REPOSITORY) || name.starts_with(carried::ENCRYPTED_VALUES);
    resources.iter().any(|resource| is_carried(&resource.name))
}

pub fn would_deploy_ciphertext(resources: &[BundleResource]) -> bool {
    fleet_bundle::encrypted_resources(resources).next().is_some()
}

pub async fn run(hub: Arc<Hub>, deployments: Deployments, orders: Orders) -> Result<()> {
    let queue = Queue::<Key>::new("check-in of Fleet's agent");
    let checked_in = queue.clone();
    hub.clusters.subscribe(move |change| {
        if change.old.as_deref().zip(change.new.as_deref()).is_some_and(|(old, new)| is_fleets_check_in(old, new)) {
            checked_in.add(change.key.clone());
        }
    });
    let tidy = |cluster: Key| {
        let (hub, deployments, orders) = (hub.clone(), deployments.clone(), orders.clone());
        async move {
            if hub.clusters.get(&cluster).is_some_and(|cluster| runs_fleets_agent(&cluster)) {
                let namespace = names::cluster_namespace(&cluster.namespace, &cluster.name);
                close_orders(&hub, &namespace, &deployments, &orders).await?;
                clear_reports(&hub, &namespace, &deployments).await?;
            }
            Ok(None)
        }
    };
    queue.run(2, tidy).await
}

/// A stored check-in proves nothing: Fleet's CRDs may have dropped the version from one of our agent's.
fn is_fleets_check_in(old: &Cluster, new: &Cluster) -> bool {
    runs_fleets_agent(new) && (old.status.agent.last_seen != new.status.agent.last_seen || !runs_fleets_agent(old))
}

/// Fleet's agent uninstalls whatever has no deployment, and would leave the order open for ever.
async fn close_orders(hub: &Hub, namespace: &str, deployments: &Deployments, orders: &Orders) -> Result<()> {
    let api = Api::<PartialObjectMeta<BundleRemoval>>::namespaced(hub.client.clone(), namespace);
    for order in orders.in_namespace(namespace).iter().filter(|order| deployments.get(&Key::of(&***order)).is_none()) {
        delete(&api, &order.name_any(), order.uid()).await?;
    }
    Ok(())
}

/// Fleet's agent merges its reports into our agent's last one, whose generation would make them all look outdated.
async fn clear_reports(hub: &Hub, namespace: &str, deployments: &Deployments) -> Result<()> {
    let api = Api::<BundleDeployment>::namespaced(hub.client.clone(), namespace);
    let patch = Patch::Merge(json!({"status": {"observedGeneration": null, "warnings": null, "completedJobs": null}}));
    for compact in deployments.in_namespace(namespace) {
        let deployment = &compact.common;
        let is_ours = hub.is_of_this_shard(&**deployment);
        if is_ours && deployment.status.observed_generation != 0 {
            let written = api.patch_status(&deployment.name_any(), &PatchParams::default(), &patch).await;
            deployments.remember(written.map_err(plain).context("cannot clear the earlier agent's report")?);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn cluster((minute, version): (u8, &str)) -> Cluster {
        let agent = json!({"lastSeen": format!("2026-01-01T00:{minute:02}:00Z"), "version": version});
        serde_json::from_value(json!({"status": {"agent": agent}})).unwrap()
    }

    #[rstest]
    #[case::fleets((1, ""), (16, ""), true)]
    #[case::went_back_to_fleets((1, "1"), (1, ""), true)]
    #[case::ours((1, ""), (2, "1"), false)]
    #[case::any_other_change((1, ""), (1, ""), false)]
    fn only_a_new_check_in_counts(#[case] old: (u8, &str), #[case] new: (u8, &str), #[case] expected: bool) {
        assert_eq!(is_fleets_check_in(&cluster(old), &cluster(new)), expected);
    }
}
