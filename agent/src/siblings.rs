//! The bundles of one source on this cluster, which a commit changes one after the other.
//!
//! Our hub marks when the cluster has all of a change. Where it does not, as under Fleet's, only time can tell.

use std::sync::Arc;
use std::time::Duration;

use fleet_crds::change::{Mark, State};
use fleet_crds::{BundleDeployment, labels};
use kube::api::ObjectMeta;
use tokio::time::Instant;

use crate::agent::Agent;
use crate::deployment::Deployment;
use crate::pass::Pass;

/// A hub without marks writes the deployments of one commit one after the other, with nothing to show the last.
const QUIET: Duration = Duration::from_secs(1);
const QUIET_LIMIT: Duration = Duration::from_secs(15);

/// A GitRepo or HelmOp; Bundles that have neither count as one source per namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source([String; 3]);

impl Source {
    const LABELS: [&str; 3] = [labels::BUNDLE_NAMESPACE, labels::REPO_NAME, labels::HELM_OP_NAME];

    pub fn of(metadata: &ObjectMeta) -> Self {
        Self(Self::LABELS.map(|key| label(metadata, key).to_owned()))
    }

    pub fn has(&self, metadata: &ObjectMeta) -> bool {
        Self::LABELS.iter().zip(&self.0).all(|(key, value)| label(metadata, key) == value)
    }
}

pub fn of_source(agent: &Agent, source: &Source) -> Vec<Arc<BundleDeployment>> {
    let mut deployments = agent.deployments();
    deployments.retain(|deployment| source.has(&deployment.metadata));
    deployments
}

/// `metadata` is of the deployment or order that calls for a deletion.
pub async fn until_quiet_unless_marked(pass: &Pass<'_>, metadata: &ObjectMeta) {
    let live = pass.agent.deployment(pass.name);
    let mark = live.as_ref().map_or(Mark::of(metadata), |live| live.mark());
    if !pass.agent.takes_orders() || mark.is_none_or(|mark| mark.state == State::Unknown) {
        until_quiet(pass.agent, &Source::of(metadata)).await;
    }
}

/// Gives the rest of the change that brought this deployment time to arrive, unless the hub says that it has.
pub async fn until_seen(agent: &Agent, deployment: &BundleDeployment) {
    let source = Source::of(&deployment.metadata);
    let is_complete = || {
        let all = of_source(agent, &source);
        let newest = Mark::newest(all.iter().map(|each| &each.metadata));
        deployment.mark().is_some() && newest.is_none_or(|mark| mark.state == State::Complete)
    };
    if !is_complete() {
        until_quiet(agent, &source).await;
    }
}

/// Waits until the hub has stopped changing the source's deployments and orders.
pub async fn until_quiet(agent: &Agent, source: &Source) {
    let limit = Instant::now() + QUIET_LIMIT;
    while let Some(end) =
        agent.last_change(source).map(|last| limit.min(last + QUIET)).filter(|end| *end > Instant::now())
    {
        tokio::time::sleep_until(end).await;
    }
}

/// Whether any other bundle could be waiting for this one's claims.
pub fn has_any(agent: &Agent, deployment: &BundleDeployment) -> bool {
    let source = Source::of(&deployment.metadata);
    let is_sibling = |metadata: &ObjectMeta| metadata.name != deployment.metadata.name && source.has(metadata);
    let has_a_release =
        |other: &BundleDeployment| !other.status.release.is_empty() || agent.releases.exists(&other.release_key());
    agent.deployments().iter().any(|other| is_sibling(&other.metadata) && has_a_release(other))
        || agent.orders().iter().any(|order| is_sibling(&order.metadata))
}

fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> &'a str {
    metadata.labels.as_ref().and_then(|labels| labels.get(key)).map_or("", String::as_str)
}
