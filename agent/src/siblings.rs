//! Holds a deletion back until the other bundles of the same source have said what they want. An object that
//! leaves one bundle may be arriving in another, and must then be handed over, not deleted.
//!
//! Our hub marks when the cluster has all of a change. Where it does not, as under Fleet's, only time can tell.

use std::sync::Arc;
use std::time::Duration;

use fleet_crds::change::{Mark, State};
use fleet_crds::{BundleDeployment, labels};
use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;
use tokio::time::Instant;

use crate::agent::Agent;
use crate::deployment::Deployment;
use crate::halt::{Halt, Result, Severity, Topic};
use crate::pass::Pass;

/// A hub without marks writes the deployments of one commit one after the other, with nothing to show the last.
const QUIET: Duration = Duration::from_secs(1);
const QUIET_LIMIT: Duration = Duration::from_secs(15);
/// Generous, because it compares the clocks of two clusters.
const SAME_CHANGE: SignedDuration = SignedDuration::from_mins(5);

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

/// `metadata` is of the deployment or order that calls for a deletion, and `since` is when that arrived.
pub async fn until_rendered(pass: &Pass<'_>, metadata: &ObjectMeta, since: Timestamp) -> Result {
    let (agent, source) = (pass.agent, Source::of(metadata));
    let live = agent.deployment(pass.name);
    let mark = live.as_ref().map_or(Mark::of(metadata), |live| live.mark());
    let is_marked = agent.takes_orders() && mark.is_some_and(|mark| mark.state != State::Unknown);
    if !is_marked {
        until_quiet(agent, &source).await;
    }
    let (name, asker) = (pass.name.to_owned(), metadata.clone());
    Halt::unless_clear(agent, move |agent| {
        let all = of_source(agent, &source);
        let (own, others): (Vec<_>, Vec<_>) = all.iter().partition(|each| each.name() == name);
        // The newer version may want the objects back, and has queued a pass of its own.
        if own.iter().any(|own| (&own.metadata.uid, own.metadata.generation) != (&asker.uid, asker.generation)) {
            return Err(Halt::waiting(Topic::Deletion, "overtaken by a newer change"));
        }
        if is_marked {
            check_complete(Mark::newest(all.iter().map(|each| &each.metadata).chain([&asker])))?;
        }
        let is_awaited = |other: &BundleDeployment| {
            let has_announced = agent.claims.lock().has_announced(other.name(), &other.spec.deployment_id);
            match is_marked {
                _ if has_announced => false,
                true => may_receive(other, agent.outcome(other).map(|outcome| outcome.map(drop))),
                false => holds_back(agent, other, label(&asker, labels::COMMIT), since),
            }
        };
        let Some(other) = others.into_iter().find(|other| is_awaited(other)) else { return Ok(()) };
        let message =
            format!("nothing is deleted until the bundle {} renders, as objects may be moving there", other.name());
        Err(Halt::waiting(Topic::Deletion, message))
    })
}

/// Gives the rest of the change that brought this deployment time to arrive, unless the hub says that it has.
pub async fn until_seen(agent: &Agent, deployment: &BundleDeployment) {
    let source = Source::of(&deployment.metadata);
    let is_complete = || {
        let all = of_source(agent, &source);
        deployment.mark().is_some() && check_complete(Mark::newest(all.iter().map(|each| &each.metadata))).is_ok()
    };
    if !is_complete() {
        until_quiet(agent, &source).await;
    }
}

fn check_complete(newest: Option<Mark>) -> Result {
    let Some(mark) = newest.filter(|mark| mark.state != State::Complete) else { return Ok(()) };
    let topic = if mark.state == State::Rollout { Topic::Rollout } else { Topic::Change };
    Err(Halt::waiting(
        topic,
        match mark.awaited {
            "" => "waiting for the hub to pass on the rest of the change, before anything is deleted".to_owned(),
            awaited => format!("nothing is deleted until {awaited}, as objects may be moving to another bundle"),
        },
    ))
}

/// Whether to wait for a bundle whose present objects are unknown, given how its last pass ended.
fn may_receive(other: &BundleDeployment, outcome: Option<Result>) -> bool {
    match outcome {
        _ if other.spec.deployment_id.is_empty() || other.spec.oci_contents => false,
        None => true,
        Some(Ok(())) => false,
        // It may be waiting for the very bundle that asks: to be ready, or to leave its release.
        Some(Err(halt)) => {
            !matches!((halt.topic, halt.severity), (Topic::Dependency, _) | (Topic::Deletion, Severity::Waiting))
        }
    }
}

/// Waits until the hub has stopped changing the source's deployments and orders.
async fn until_quiet(agent: &Agent, source: &Source) {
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

/// The same without marks, where a guess must do.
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
    #[case::not_looked_at_yet("a", None, true)]
    #[case::only_staged("", None, false)]
    #[case::broken_however_long("a", Some(Halt::failed(Topic::Render, "")), true)]
    #[case::paused_before_it_rendered("a", Some(Halt::waiting(Topic::Paused, "")), true)]
    #[case::cannot_render_without_its_dependency("a", Some(Halt::waiting(Topic::Dependency, "")), false)]
    #[case::waits_for_a_release_to_go("a", Some(Halt::waiting(Topic::Deletion, "")), false)]
    fn which_unrendered_bundle_is_awaited(#[case] id: &str, #[case] halt: Option<Halt>, #[case] expected: bool) {
        let other = serde_json::from_value(json!({"spec": {"deploymentID": id}})).unwrap();
        assert_eq!(may_receive(&other, halt.map(Err)), expected);
    }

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
