//! This cluster's version and API list, with which the hub's users can render as if they were here.

use std::time::{Duration, Instant};

use fleet_crds::AgentStatus;
use kube::Client;
use serde_json::{Value, json};

use super::within_patience;

/// They change too seldom to ask for them at every check-in.
const FRESH_FOR: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Abilities {
    read: Option<Instant>,
    version: Option<String>,
    apis: Vec<String>,
    /// The list is long, so it is sent only while the hub has another.
    hub_has_apis: bool,
}

impl Abilities {
    /// What cannot be read stays as it was.
    pub async fn refresh(&mut self, client: &Client) {
        if self.read.is_some_and(|read| read.elapsed() < FRESH_FOR) {
            return;
        }
        let (version, apis) = tokio::join!(within_patience(client.apiserver_version()), within_patience(apis(client)));
        if let Ok(version) = version {
            (self.version, self.read) = (Some(version.git_version), Some(Instant::now()));
        }
        if let Ok(apis) = apis {
            self.hub_has_apis &= self.apis == apis;
            self.apis = apis;
        }
    }

    pub fn add_to(&self, report: &mut Value) {
        report["kubernetesVersion"] = json!(self.version);
        if !self.hub_has_apis && !self.apis.is_empty() {
            report["apis"] = json!(self.apis);
        }
    }

    /// Fleet's hub drops the list along with the agent's version, and is not sent it again.
    pub fn note_stored(&mut self, stored: &AgentStatus) {
        self.hub_has_apis = stored.apis == self.apis || stored.version.is_empty();
    }
}

async fn apis(client: &Client) -> kube::Result<Vec<String>> {
    let (core, others) =
        (client.list_core_api_versions_aggregated().await?, client.list_api_groups_aggregated().await?);
    let mut apis = Vec::new();
    for group in core.items.iter().chain(&others.items) {
        let name = group.metadata.as_ref().and_then(|metadata| metadata.name.as_deref()).unwrap_or_default();
        for served in &group.versions {
            let kinds = served.resources.iter().filter_map(|resource| {
                Some((resource.response_kind.as_ref()?.kind.as_deref()?, resource.scope.as_deref() != Some("Cluster")))
            });
            let api_version = format!("{name}/{}", served.version.as_deref().unwrap_or_default());
            apis.push(AgentStatus::api(api_version.trim_start_matches('/'), kinds));
        }
    }
    apis.sort();
    Ok(apis)
}
