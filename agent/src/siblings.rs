//! Holds a deletion back until the other bundles of the same source have said what they want. An object that
//! leaves one bundle may be arriving in another, and must then be handed over, not deleted.

use std::time::Duration;

use fleet_crds::{BundleDeployment, labels};
use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use tokio::time::Instant;

use crate::agent::Agent;
use crate::deployment::Deployment;
use crate::halt::{Halt, Result, Severity, Topic};
use crate::pass::Pass;

/// The hub writes the deployments of one commit one after the other, with nothing to mark the last.
const QUIET: Duration = Duration::from_secs(1);
const QUIET_LIMIT: Duration = Duration::from_secs(15);
/// Generous, because it compares the clocks of two clusters.
const SAME_CHANGE: SignedDuration = SignedDuration::from_mins(5);

/// A GitRepo or HelmOp; Bundles that have neither count as one source per namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source([String; 3]);

impl Source {
    pub fn of(metadata: &ObjectMeta) -> Self {
        Self(
            [labels::BUNDLE_NAMESPACE, labels::REPO_NAME, labels::HELM_OP_NAME]
                .map(|key| label(metadata, key).to_owned()),
        )
    }
}

/// `since` is when the change that calls for the deletion arrived.
pub async fn until_rendered(pass: &Pass<'_>, metadata: &ObjectMeta, since: Timestamp) -> Result {
    let source = Source::of(metadata);
    until_quiet(pass.agent, &source).await;
    let (name, commit) = (pass.name.to_owned(), label(metadata, labels::COMMIT).to_owned());
    Halt::unless_clear(pass.agent, move |agent| {
        let mut others = agent.deployments();
        others.retain(|other| other.name() != name && Source::of(&other.metadata) == source);
        others.retain(|other| !agent.claims.lock().has_announced(other.name(), &other.spec.deployment_id));
        let Some(other) = others.iter().find(|other| holds_back(agent, other, &commit, since)) else {
            return Ok(());
        };
        let message =
            format!("nothing is deleted until the bundle {} renders, as objects may be moving there", other.name());
        Err(Halt::waiting(Topic::Deletion, message))
    })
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
    let is_sibling =
        |metadata: &ObjectMeta| metadata.name != deployment.metadata.name && Source::of(metadata) == source;
    agent.deployments().iter().any(|other| is_sibling(&other.metadata) && !other.status.release.is_empty())
        || agent.orders().iter().any(|order| is_sibling(&order.metadata))
}

/// Whether to wait for a bundle whose present objects are unknown.
fn holds_back(agent: &Agent, other: &BundleDeployment, commit: &str, since: Timestamp) -> bool {
    if other.is_frozen() || other.spec.deployment_id.is_empty() {
        return false;
    }
    match agent.outcome(other) {
        None => true,
        Some(Ok(_)) => false,
        // It may depend on the very bundle that asks.
        Some(Err(halt)) if halt.topic == Topic::Dependency => false,
        Some(Err(halt)) if halt.severity == Severity::Interrupted => true,
        // Fleet's hub puts each commit on every deployment, changed or not.
        Some(Err(_)) => is_related(other, Some(commit).filter(|_| agent.takes_orders()), since),
    }
}

/// A bundle that was broken long before is no destination of a move, and must not hold up its neighbours.
fn is_related(other: &BundleDeployment, commit: Option<&str>, since: Timestamp) -> bool {
    let is_recent =
        other.metadata.creation_timestamp.as_ref().is_some_and(|created| since.duration_since(created.0) < SAME_CHANGE);
    let is_new = is_recent && other.status.release.is_empty();
    !other.commit().is_empty() && (is_new || Some(other.commit()) == commit)
}

fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> &'a str {
    metadata.labels.as_ref().and_then(|labels| labels.get(key)).map_or("", String::as_str)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case::broken_by_this_commit("this", "00:00", "shop/web:1", true)]
    #[case::a_renamed_folder_whose_fix_fails_too("later", "11:59", "", true)]
    #[case::broken_by_an_earlier_commit("earlier", "11:59", "shop/web:1", false)]
    #[case::has_never_worked_here("earlier", "00:00", "", false)]
    #[case::not_from_git("", "11:59", "", false)]
    fn which_broken_bundle_holds_a_deletion_back(
        #[case] commit: &str,
        #[case] created: &str,
        #[case] release: &str,
        #[case] expected: bool,
    ) {
        let metadata =
            json!({"labels": {labels::COMMIT: commit}, "creationTimestamp": format!("2030-01-01T{created}:00Z")});
        let other = serde_json::from_value(json!({"metadata": metadata, "status": {"release": release}})).unwrap();
        assert_eq!(is_related(&other, Some("this"), "2030-01-01T12:00:00Z".parse().unwrap()), expected);
    }
}
