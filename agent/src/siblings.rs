//! Holds a deletion back until the other bundles of the same source have said what they want. An object that
//! leaves one bundle may be arriving in another, and must then be handed over, not deleted.

use std::time::Duration;

use fleet_crds::{BundleDeployment, labels};
use kube::api::ObjectMeta;
use tokio::time::Instant;

use crate::agent::Agent;
use crate::deployment::Deployment;
use crate::halt::{Halt, Result, Severity, Topic};
use crate::pass::Pass;

/// The hub writes the deployments of one commit one after the other, with nothing to mark the last.
const QUIET: Duration = Duration::from_secs(1);
const QUIET_LIMIT: Duration = Duration::from_secs(15);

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

/// How far another bundle is with its present deployment ID, while its objects are unknown.
#[derive(Clone, Copy, Debug)]
enum Standing {
    Working,
    /// Paused, or waiting for a dependency, which may be the very bundle that asks.
    Parked,
    Stuck {
        same_commit: bool,
        ever_deployed: bool,
    },
}

pub async fn until_rendered(pass: &Pass<'_>, metadata: &ObjectMeta) -> Result {
    let source = Source::of(metadata);
    until_quiet(pass.agent, &source).await;
    let (name, commit) = (pass.name.to_owned(), label(metadata, labels::COMMIT).to_owned());
    Halt::unless_clear(pass.agent, move |agent| {
        let mut others = agent.deployments();
        others.retain(|other| other.name() != name && Source::of(&other.metadata) == source);
        others.retain(|other| !agent.claims.lock().has_announced(other.name(), &other.spec.deployment_id));
        let Some(other) = others.iter().find(|other| holds_back(standing(agent, other, &commit))) else {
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

fn standing(agent: &Agent, other: &BundleDeployment, commit: &str) -> Standing {
    if other.is_frozen() || other.spec.deployment_id.is_empty() {
        return Standing::Parked;
    }
    match agent.outcome(other) {
        None => Standing::Working,
        Some(Err(halt)) if halt.topic == Topic::Values && halt.severity == Severity::Waiting => Standing::Working,
        Some(Err(halt)) if halt.topic != Topic::Dependency => {
            Standing::Stuck { same_commit: other.commit() == commit, ever_deployed: !other.status.release.is_empty() }
        }
        Some(_) => Standing::Parked,
    }
}

/// A bundle that has been broken since an earlier commit must not hold up its neighbours for ever.
fn holds_back(standing: Standing) -> bool {
    match standing {
        Standing::Working => true,
        Standing::Parked => false,
        Standing::Stuck { same_commit, ever_deployed } => same_commit || !ever_deployed,
    }
}

fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> &'a str {
    metadata.labels.as_ref().and_then(|labels| labels.get(key)).map_or("", String::as_str)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::still_rendering(Standing::Working, true)]
    #[case::depends_on_the_asker(Standing::Parked, false)]
    #[case::broken_by_this_commit(Standing::Stuck { same_commit: true, ever_deployed: true }, true)]
    #[case::a_renamed_folder_that_fails(Standing::Stuck { same_commit: false, ever_deployed: false }, true)]
    #[case::broken_long_ago(Standing::Stuck { same_commit: false, ever_deployed: true }, false)]
    fn who_holds_a_deletion_back(#[case] standing: Standing, #[case] expected: bool) {
        assert_eq!(holds_back(standing), expected);
    }
}
