//! Writes the Bundles `fleet-agent-<cluster>`, through which each agent replaces itself.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use fleet_crds::{API_VERSION, Bundle, Cluster, Condition, Key, condition::reason};
use fleet_install::{
    AGENT_MANAGED, AgentDeployment, Settings,
    objects::{apply, delete},
};
use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tracing::info;

use super::{
    REVISION, bundle_key, bundle_of,
    plan::{self, Change, Subject},
};
use crate::registration::{MANAGER, Registry};

pub(super) async fn reconcile(registry: Arc<Registry>) -> Result<Option<Duration>> {
    let (hub, settings) = (&registry.hub, registry.settings());
    let clusters = hub.clusters.list();
    let bundles: Vec<_> = clusters.iter().map(|cluster| bundle_of(hub, &Key::of(&**cluster))).collect();
    let subjects: Vec<_> =
        clusters.iter().zip(&bundles).map(|(cluster, bundle)| Subject { cluster, bundle: bundle.as_deref() }).collect();
    let steps = plan::plan(&subjects, &settings, &hub.namespace, Timestamp::now());

    let (mut failures, mut some_wait) = (0, false);
    for (subject, mut step) in subjects.iter().zip(steps) {
        if let Some(change) = step.change
            && let Err(error) = act(&registry, &settings, subject, change).await
        {
            failures += 1;
            step.condition = Some(Condition::failed(AGENT_MANAGED, format!("{error:#}")));
        }
        if let Some(condition) = step.condition {
            some_wait |= condition.reason == reason::ROLLOUT_HELD;
            hub.set_cluster_condition(&Key::of(subject.cluster), condition);
        }
    }
    if failures > 0 {
        bail!("cannot write the agent Bundles of {failures} Clusters; their condition {AGENT_MANAGED} says why");
    }
    Ok(some_wait.then_some(plan::OVERDUE / 2))
}

async fn act(registry: &Registry, settings: &Settings, subject: &Subject<'_>, change: Change) -> Result<()> {
    let cluster = subject.cluster;
    let key = bundle_key(&Key::of(cluster));
    let Change::Write { agent_namespace } = change else {
        return delete(&registry.api::<Bundle>(&key.namespace), &key.name, subject.bundle.and_then(Bundle::uid)).await;
    };
    let agent = AgentDeployment { hub: settings, cluster: &cluster.spec, namespace: &agent_namespace };
    let written = apply(&registry.hub.client, MANAGER, &bundle(&key, cluster, agent)?).await?;
    registry.hub.bundles.remember(written.try_parse()?);
    info!(cluster = %Key::of(cluster), image = settings.agent_image, "wrote the agent's Bundle");
    Ok(())
}

fn bundle(key: &Key, cluster: &Cluster, agent: AgentDeployment) -> Result<Value> {
    let documents: Vec<_> = agent.objects()?.iter().map(fleet_gocompat::yaml::to_string).collect();
    Ok(json!({
        "apiVersion": API_VERSION,
        "kind": "Bundle",
        "metadata": {
            "name": *key.name,
            "namespace": *key.namespace,
            "annotations": {REVISION: agent.revision().to_string(), plan::STARTED: format!("{:.0}", Timestamp::now())},
            "ownerReferences": [cluster.owner_ref(&())],
        },
        "spec": {
            "defaultNamespace": agent.namespace,
            // The objects are there already, from the chart or from the installation.
            "helm": {"takeOwnership": true},
            "resources": [{"name": "agent.yaml", "content": documents.join("---\n")}],
            "targets": [{"clusterName": cluster.name_any()}],
        },
    }))
}
