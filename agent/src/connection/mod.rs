//! The agent's link to the hub: getting a credential, checking in, and renewing the credential.
//!
//! Nothing here touches a workload. Without a link the agent only waits, and says what for.

mod abilities;
mod heartbeat;
pub mod own_cluster;
mod register;
mod renew;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use fleet_crds::BundleDeployment;
use fleet_install::{AGENT, Credential, Invitation, Settings, objects};
use fleet_runtime::{backoff, describe, process::Process};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client,
    api::{ListParams, ObjectMeta, PostParams},
};
use tokio::time::sleep;
use tracing::{info, warn};

pub use heartbeat::maintain;

/// No request to the hub but a watch should take longer.
const PATIENCE: Duration = Duration::from_secs(30);

pub type UnclaimedReleases = Arc<parking_lot::Mutex<BTreeMap<String, Vec<String>>>>;

/// A client that the hub accepted a moment ago.
#[derive(Clone)]
pub struct HubConnection {
    pub client: Client,
    /// The namespace on the hub that holds this cluster's BundleDeployments.
    pub deployment_namespace: String,
    /// The namespace of this cluster's Cluster object.
    pub cluster_namespace: String,
    pub cluster_name: String,
    /// For the check-in: the releases that the hub no longer mentions, by the bundle that they were made for.
    pub unclaimed_releases: UnclaimedReleases,
    /// Sent after each check-in: whether the hub stored the fields that Fleet's CRDs lack.
    pub keeps_our_fields: tokio::sync::watch::Sender<bool>,
    credential: Credential,
    settings: Settings,
}

/// Connects with the stored credential, or else registers. It tries until it succeeds, and sets readiness.
///
/// Several replicas may do this at once: they end up with the same credential.
pub async fn establish(process: &Process) -> HubConnection {
    let mut failures = 0;
    let mut reported = String::new();
    loop {
        match connect(process).await {
            Ok(hub) => {
                let cluster = format!("{}/{}", hub.cluster_namespace, hub.cluster_name);
                info!(hub = hub.credential.api_server_url, cluster, "connected to the hub");
                process.readiness.set(Ok(()));
                return hub;
            }
            Err(error) => {
                let reason = format!("{error:#}");
                if reason != reported {
                    warn!("{reason}");
                    process.readiness.set(Err(reason.clone()));
                    reported = reason;
                }
            }
        }
        failures += 1;
        sleep(backoff(failures, Duration::from_secs(10))).await;
    }
}

async fn connect(process: &Process) -> Result<HubConnection> {
    let local = Local::new(process);
    // The invitation is read first: an installer writes it after the settings, and a replica that registers deletes
    // it after storing the credential.
    let invitation = local.secret(Invitation::BOOTSTRAP_SECRET).await?;
    let settings = local.settings().await?;
    let stored = local.secret(AGENT).await?;
    let attempt = match &stored {
        Some(secret) => match Credential::read(secret).context("the Secret fleet-agent is damaged") {
            Ok(credential) => HubConnection::open(credential, &settings).await,
            Err(error) => Err(error),
        },
        None => Err(anyhow!(
            "not registered: the namespace {} has no Secret fleet-agent-bootstrap; run `fleetctl cluster add`",
            process.namespace
        )),
    };
    let Some(invitation) = invitation else { return attempt };
    let hub = match attempt {
        Ok(hub) => hub,
        Err(failure) => {
            let registered = register::run(&local, &invitation, &settings, process).await;
            let hub = registered.map_err(|error| match stored {
                Some(_) => anyhow!("{failure:#}; registering anew failed too: {error:#}"),
                None => error.context("failed to register"),
            })?;
            local.store(&hub.credential, stored).await?;
            hub
        }
    };
    // The UID spares a newer invitation that has taken its place.
    objects::delete(&local.secrets, Invitation::BOOTSTRAP_SECRET, invitation.metadata.uid).await?;
    Ok(hub)
}

impl HubConnection {
    /// Succeeds only if the credential can read this cluster's deployments.
    async fn open(credential: Credential, settings: &Settings) -> Result<Self> {
        let Credential { api_server_url: url, grant, .. } = &credential;
        let client = hub_client(url, &credential.api_server_ca, &grant.token)?;
        let deployments = Api::<BundleDeployment>::namespaced(client.clone(), &grant.deployment_namespace);
        match within_patience(deployments.list_metadata(&ListParams::default().limit(1))).await {
            Ok(_) => {}
            Err(error) if is_refusal(&error) => bail!(
                "the hub refuses this agent's credential: it was revoked, or the Cluster {}/{} was deleted. \
                 Workloads are left as they are; run `fleetctl cluster add` to join again",
                grant.cluster_namespace,
                grant.cluster_name
            ),
            Err(error) => bail!("cannot use the hub at {url}: {}", describe(&error)),
        }
        Ok(Self {
            client,
            deployment_namespace: grant.deployment_namespace.clone(),
            cluster_namespace: grant.cluster_namespace.clone(),
            cluster_name: grant.cluster_name.clone(),
            unclaimed_releases: UnclaimedReleases::default(),
            keeps_our_fields: tokio::sync::watch::Sender::default(),
            settings: settings.clone(),
            credential,
        })
    }
}

fn hub_client(url: &str, authority: &str, token: &str) -> Result<Client> {
    let mut config = Credential::client_config(&Credential::kubeconfig(url, authority, token, "default"))?;
    config.connect_timeout = Some(Duration::from_secs(10));
    fleet_runtime::connect(config).map_err(|error| anyhow!("cannot make a client for {url}: {}", describe(&error)))
}

/// A 403 proves nothing: an API server that has just started forbids everything for a moment.
fn is_refusal(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 401)
}

/// Gives up sooner than the client would.
async fn within_patience<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(PATIENCE, request).await.unwrap_or_else(|_| Err(kube::Error::Service("no answer".into())))
}

/// The agent's own namespace, in its own cluster.
struct Local {
    secrets: Api<Secret>,
    config_maps: Api<ConfigMap>,
}

impl Local {
    fn new(process: &Process) -> Self {
        Self {
            secrets: Api::namespaced(process.client.clone(), &process.namespace),
            config_maps: Api::namespaced(process.client.clone(), &process.namespace),
        }
    }

    async fn settings(&self) -> Result<Settings> {
        let config_map = self.config_maps.get_opt(AGENT).await.map_err(failed("read the ConfigMap fleet-agent"))?;
        Settings::read(&config_map.unwrap_or_default())
    }

    async fn secret(&self, name: &str) -> Result<Option<Secret>> {
        self.secrets.get_opt(name).await.map_err(failed(&format!("read the Secret {name}")))
    }

    /// Fails if the Secret has changed since `previous` was read.
    async fn store(&self, credential: &Credential, previous: Option<Secret>) -> Result<()> {
        let data = Some(credential.data().into_bytes());
        let parameters = PostParams::default();
        let stored = match previous {
            Some(secret) => self.secrets.replace(AGENT, &parameters, &Secret { data, ..secret }).await,
            None => {
                let metadata = ObjectMeta { name: Some(AGENT.to_owned()), ..ObjectMeta::default() };
                self.secrets.create(&parameters, &Secret { metadata, data, ..Secret::default() }).await
            }
        };
        stored.map(drop).map_err(failed("write the Secret fleet-agent"))
    }
}

fn failed(action: &str) -> impl FnOnce(kube::Error) -> anyhow::Error {
    move |error| anyhow!("failed to {action}: {}", describe(&error))
}
