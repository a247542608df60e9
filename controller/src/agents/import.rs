//! Installs the agent of a Cluster that has a `kubeConfigSecret`.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use fleet_crds::{
    Cluster, ClusterRegistrationToken, Condition, Key,
    condition::{IMPORTED, reason},
};
use fleet_install::{
    AgentDeployment, Credential, Installation, Invitation, Revision, digest, objects::plain, random_id,
};
use kube::{
    Client, Config, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::time::timeout;
use tracing::info;

use super::{Keeper, agent_namespace, bundle_of, how_to_opt_in, runs_fleets_agent};
use crate::registration::{Registry, Route};

/// So that clusters which do not answer cannot occupy every worker.
const REACH_WITHIN: Duration = Duration::from_secs(10);
const INSTALL_WITHIN: Duration = Duration::from_secs(90);
/// An agent that has not registered is looked at again, because its token expires.
const UNREGISTERED_RECHECK: Duration = Duration::from_secs(600);
/// `status.agentInstallHash` while an installation is unfinished.
const UNFINISHED: &str = "unfinished";

pub(super) async fn reconcile(registry: Arc<Registry>, key: Key) -> Result<Option<Duration>> {
    let Some(cluster) = registry.hub.clusters.get(&key) else { return Ok(None) };
    if cluster.spec.kube_config_secret.is_empty() {
        if cluster.status.conditions.get(IMPORTED).is_some_and(|condition| !condition.is_true()) {
            registry.hub.set_cluster_condition(&key, Condition::new(IMPORTED, true));
        }
        return Ok(None);
    }
    let keeper = Keeper::of(&cluster, bundle_of(&registry.hub, &key).as_deref(), &registry.settings());
    let outcome = match keeper {
        Keeper::Nobody => return Ok(None),
        Keeper::Fleet if is_fleets_current(&cluster) => Ok(()),
        Keeper::Fleet => {
            let message = format!("the agent is not installed anew: {}", how_to_opt_in());
            registry
                .hub
                .set_cluster_condition(&key, Condition::new(IMPORTED, false).because(reason::UNSUPPORTED, message));
            return Ok(None);
        }
        Keeper::User | Keeper::Hub => import(&registry, &cluster, keeper).await,
    };
    let condition = match &outcome {
        Ok(()) => Condition::new(IMPORTED, true),
        Err(error) => Condition::failed(IMPORTED, format!("cannot install the agent: {error:#}")),
    };
    registry.hub.set_cluster_condition(&key, condition);
    outcome.map(|()| (!registry.has_credential(&key)).then_some(UNREGISTERED_RECHECK))
}

fn is_fleets_current(cluster: &Cluster) -> bool {
    cluster.status.agent_deployed_generation == Some(cluster.spec.redeploy_agent_generation)
}

/// What an agent was installed with, as `status.agentInstallHash` holds it.
#[derive(Clone, Debug, PartialEq)]
struct Record {
    /// Covers what only an installation can change.
    link: String,
    revision: Revision,
}

/// How far an installed agent has come.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    /// It has neither a credential nor a token to get one with.
    Stranded,
    Invited,
    Joined,
}

impl Record {
    fn parse(text: &str) -> Self {
        let (link, revision) = text.split_once('-').unwrap_or_default();
        Self { link: link.to_owned(), revision: Revision::parse(revision) }
    }

    /// A new image is left to the Bundles, which roll it out in batches, unless no agent is there to apply one.
    fn needs_installing(&self, stored: &Self, progress: Progress, keeper: Keeper) -> bool {
        self.link != stored.link
            || match progress {
                Progress::Stranded => true,
                Progress::Invited => self.revision != stored.revision,
                Progress::Joined => keeper == Keeper::User && self.revision.settings != stored.revision.settings,
            }
    }
}

async fn import(registry: &Registry, cluster: &Cluster, keeper: Keeper) -> Result<()> {
    let (key, settings, spec) = (Key::of(cluster), registry.settings(), &cluster.spec);
    if spec.client_id.is_empty() {
        // That write brings the Cluster back here.
        return assign_client_id(registry, cluster).await;
    }
    let route = registry.route(cluster).await?;
    let target = target_config(&route).with_context(|| format!("the Secret {}", spec.kube_config_secret))?;
    let namespace = agent_namespace(cluster, &registry.hub.namespace).map_err(|message| anyhow!(message))?;
    let agent = AgentDeployment { hub: &settings, cluster: spec, namespace };
    let server = target.cluster_url.to_string();
    let link = digest(&json!([spec.redeploy_agent_generation, spec.client_id, route.api_server_url, server]));
    let desired = Record { link, revision: agent.revision() };

    let progress = match (registry.has_credential(&key), cluster.status.agent.last_seen.is_some()) {
        (true, true) => Progress::Joined,
        (false, _) if registry.import_tokens(&key).is_empty() => Progress::Stranded,
        _ => Progress::Invited,
    };
    let stored = &cluster.status.agent_install_hash;
    // What Fleet installed keeps its registration, if a Bundle will replace the agent or a person has.
    let is_inherited = stored.is_empty() && is_fleets_current(cluster) && progress == Progress::Joined;
    if !is_inherited || (keeper == Keeper::User && runs_fleets_agent(cluster)) {
        if !desired.needs_installing(&Record::parse(stored), progress, keeper) {
            return Ok(());
        }
        let target = reach(target).await?;
        if stored != UNFINISHED {
            registry.patch_cluster_status(cluster, json!({"agentInstallHash": UNFINISHED})).await?;
        }
        timeout(INSTALL_WITHIN, install(registry, cluster, agent, &route, &target))
            .await
            .context("it took too long")??;
        info!(cluster = %key, "installed the agent");
    }
    let status = json!({
        "agentInstallHash": format!("{}-{}", desired.link, desired.revision),
        "agentDeployedGeneration": spec.redeploy_agent_generation,
        "apiServerURL": route.api_server_url,
    });
    registry.patch_cluster_status(cluster, status).await
}

async fn assign_client_id(registry: &Registry, cluster: &Cluster) -> Result<()> {
    let key = Key::of(cluster);
    let steps = json!([
        {"op": "test", "path": "/metadata/generation", "value": cluster.metadata.generation},
        {"op": "add", "path": "/spec/clientID", "value": random_id()},
    ]);
    let patch = Patch::<()>::Json(serde_json::from_value(steps)?);
    let patched = registry.api(&key.namespace).patch(&key.name, &PatchParams::default(), &patch).await;
    registry.hub.clusters.remember(patched.map_err(plain).context("cannot write spec.clientID")?);
    Ok(())
}

fn target_config(route: &Route) -> Result<Config> {
    let secret = route.kubeconfig.as_ref().context("it does not exist")?;
    secret.required("value").context("it must hold a kubeconfig")?;
    let kubeconfig = fleet_gocompat::yaml::parse(secret.text("value").trim_start_matches('\u{feff}'));
    Credential::client_config(&kubeconfig.context("its key `value` is not YAML")?)
}

async fn reach(config: Config) -> Result<Client> {
    let server = config.cluster_url.clone();
    let client = fleet_runtime::connect(config).map_err(plain)?;
    let answer = timeout(REACH_WITHIN, client.apiserver_version()).await.map_err(|_| anyhow!("no answer"));
    answer.and_then(|answer| answer.map_err(plain)).with_context(|| format!("cannot reach {server}"))?;
    Ok(client)
}

async fn install(
    registry: &Registry,
    cluster: &Cluster,
    agent: AgentDeployment<'_>,
    route: &Route,
    target: &Client,
) -> Result<()> {
    let hub = &registry.hub;
    let mut invitation = Invitation::published(&hub.client, &*unused_token(registry, cluster).await?).await?;
    (invitation.api_server_url, invitation.api_server_ca) = (route.api_server_url.clone(), route.api_server_ca.clone());
    Installation { agent, invitation: &invitation, hub_client: &hub.client, hub_namespace: &hub.namespace }
        .run(target)
        .await
}

/// Attempts that fail share one token.
async fn unused_token(registry: &Registry, cluster: &Cluster) -> Result<Arc<ClusterRegistrationToken>> {
    let key = Key::of(cluster);
    let granted = registry.granted(&key);
    let is_unused = |token: &Arc<ClusterRegistrationToken>| {
        let name = token.metadata.name.as_deref();
        token.owner_references().iter().any(|owner| Some(&owner.uid) == cluster.metadata.uid.as_ref())
            && granted
                .iter()
                .all(|request| fleet_crds::labels::get(&**request, fleet_crds::labels::REGISTRATION_TOKEN) != name)
    };
    if let Some(token) = registry.import_tokens(&key).into_iter().find(is_unused) {
        return Ok(token);
    }
    let tokens = registry.api::<ClusterRegistrationToken>(&key.namespace);
    let token = tokens.create(&PostParams::default(), &Invitation::token_for(cluster)).await;
    let token = token.map_err(plain).context("cannot create a token")?;
    registry.tokens.remember(token.clone());
    Ok(Arc::new(token))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::settled("link-release-settings", Progress::Joined, Keeper::Hub, false)]
    #[case::new("", Progress::Stranded, Keeper::Hub, true)]
    #[case::cut_short(UNFINISHED, Progress::Invited, Keeper::Hub, true)]
    #[case::redeploy("other-release-settings", Progress::Joined, Keeper::Hub, true)]
    #[case::revoked("link-release-settings", Progress::Stranded, Keeper::Hub, true)]
    #[case::pod_is_starting("link-release-settings", Progress::Invited, Keeper::Hub, false)]
    #[case::image_mended_before_joining("link-other-settings", Progress::Invited, Keeper::Hub, true)]
    #[case::image_is_left_to_the_bundle("link-other-other", Progress::Joined, Keeper::Hub, false)]
    #[case::image_is_left_to_the_user("link-other-settings", Progress::Joined, Keeper::User, false)]
    #[case::settings_without_a_bundle("link-release-other", Progress::Joined, Keeper::User, true)]
    fn when_to_install(
        #[case] stored: &str,
        #[case] progress: Progress,
        #[case] keeper: Keeper,
        #[case] expected: bool,
    ) {
        let desired = Record::parse("link-release-settings");
        assert_eq!(desired.needs_installing(&Record::parse(stored), progress, keeper), expected);
    }
}
