//! An API server on loopback that knows only a cluster's version and kinds, and has no objects.
//!
//! Helm then renders with the agent's very command. Its own `--api-versions` can add kinds but take none away.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use fleet_crds::AgentStatus;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::clusters::Capabilities;

type Clusters = Arc<BTreeMap<usize, Arc<Capabilities>>>;

pub struct DiscoveryServer {
    address: String,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl DiscoveryServer {
    pub async fn start(clusters: impl Iterator<Item = &Arc<Capabilities>>) -> Result<Self> {
        let clusters: Clusters = Arc::new(clusters.map(|each| (each.number, each.clone())).collect());
        let listener = TcpListener::bind("127.0.0.1:0").await.context("cannot listen on loopback for Helm")?;
        let address = format!("http://{}", listener.local_addr()?);
        let routes = Router::new().route("/{cluster}/{*path}", get(answer)).with_state(clusters);
        Ok(Self { address, _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future())) })
    }

    pub fn kubeconfig(&self, cluster: &Capabilities) -> String {
        kubeconfig_for(&format!("{}/{}", self.address, cluster.number))
    }
}

/// For a server that asks for no credentials.
pub fn kubeconfig_for(address: &str) -> String {
    let contexts = [json!({"name": "it", "context": {"cluster": "it"}})];
    let clusters = [json!({"name": "it", "cluster": {"server": address}})];
    json!({"apiVersion": "v1", "kind": "Config", "current-context": "it", "contexts": contexts, "clusters": clusters})
        .to_string()
}

async fn answer(
    State(clusters): State<Clusters>,
    Path((cluster, path)): Path<(usize, String)>,
) -> (StatusCode, Json<Value>) {
    let missing =
        || json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "NotFound", "code": 404});
    match clusters.get(&cluster).and_then(|cluster| describe(cluster, &path)) {
        Some(description) => (StatusCode::OK, Json(description)),
        None => (StatusCode::NOT_FOUND, Json(missing())),
    }
}

fn describe(cluster: &Capabilities, path: &str) -> Option<Value> {
    let mut apis = cluster.apis.iter().map(|api| AgentStatus::kinds_of(api));
    Some(match path {
        "version" => {
            let mut numbers = cluster.version.trim_start_matches('v').split('.');
            json!({"gitVersion": cluster.version, "major": numbers.next(), "minor": numbers.next()})
        }
        "api" => json!({"kind": "APIVersions", "versions": ["v1"]}),
        "apis" => {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            for (api_version, _) in apis {
                if let Some((group, version)) = api_version.split_once('/') {
                    groups.entry(group).or_default().push(json!({"groupVersion": api_version, "version": version}));
                }
            }
            let group = |(name, versions): (_, Vec<_>)| json!({"name": name, "preferredVersion": versions.first(), "versions": versions});
            json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": groups.into_iter().map(group).collect::<Value>()})
        }
        _ => {
            let wanted = path.split_once('/')?.1;
            let (_, kinds) = apis.find(|(api_version, _)| *api_version == wanted)?;
            // Helm needs some plural to ask for, and whatever it asks for is not there.
            let resource = |(kind, namespaced): (&str, bool)| json!({"name": kind.to_lowercase() + "s", "kind": kind, "namespaced": namespaced, "verbs": ["get", "list"]});
            json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": wanted, "resources": kinds.map(resource).collect::<Value>()})
        }
    })
}
