//! What a chart reads from its cluster: `valuesFrom`, and the objects that it looks up.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::{Request, StatusCode, Uri};
use axum::routing::get;
use axum::{Json, Router};
use fleet_apply::values_from::{self, ValuesKey};
use fleet_crds::{BundleDeploymentOptions, ObjectReference};
use kube::Client;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::discovery_server::kubeconfig_for;
use super::live_cluster::LiveCluster;
use super::masking::MaskInputs;

#[derive(Default)]
pub struct LiveValues {
    /// In order.
    pub all: Vec<Value>,
    pub from_secrets: Vec<Value>,
}

/// `None` if any of them cannot be read, or is not as it will be: another bundle or the hub may provide it first.
pub async fn values(cluster: &LiveCluster, options: &BundleDeploymentOptions) -> Option<LiveValues> {
    let mut values = LiveValues::default();
    for ValuesKey { kind, namespace, name, key } in values_from::keys(options) {
        if options.downstream_resources.iter().any(|copy| copy.kind.eq_ignore_ascii_case(kind) && copy.name == name) {
            return None;
        }
        let [api_version, kind, namespace, name] = ["v1", kind, namespace, name].map(String::from);
        let reference = ObjectReference { api_version, kind, namespace, name };
        let object = cluster.get(&reference).await.ok()??;
        let parsed = values_from::parse(&object, key).ok()?;
        if reference.kind == "Secret" {
            values.from_secrets.push(parsed.clone());
        }
        values.all.push(parsed);
    }
    Some(values)
}

/// Passes Helm's reads on to a cluster, and notes the Secrets among the answers.
///
/// Helm runs with an empty environment, in which the user's own credentials may not work. Nor can it write this way.
pub struct LookupProxy {
    address: String,
    upstream: Arc<Upstream>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

struct Upstream {
    client: Client,
    secrets: Mutex<Vec<Value>>,
}

impl LookupProxy {
    pub async fn start(cluster: &LiveCluster) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.context("cannot listen on loopback for Helm")?;
        // Other users of the machine can reach the port, but cannot guess the path.
        let prefix = format!("/{:032x}", rand::random::<u128>());
        let address = format!("http://{}{prefix}", listener.local_addr()?);
        let upstream = Arc::new(Upstream { client: cluster.client().clone(), secrets: Mutex::default() });
        let mut reads = Router::new();
        for path in ["/version", "/api", "/apis", "/api/{*rest}", "/apis/{*rest}"] {
            reads = reads.route(path, get(forward));
        }
        let routes = Router::new().nest(&prefix, reads).with_state(upstream.clone());
        let server = tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { address, upstream, _server: AbortOnDropHandle::new(server) })
    }

    pub fn kubeconfig(&self) -> String {
        kubeconfig_for(&self.address)
    }

    pub async fn add_secrets_to(&self, texts: &mut MaskInputs) {
        for secret in self.upstream.secrets.lock().await.iter() {
            texts.add_if_secret(secret);
        }
    }
}

async fn forward(State(upstream): State<Arc<Upstream>>, uri: Uri) -> (StatusCode, Json<Value>) {
    let mut request = Request::new(Vec::new());
    *request.uri_mut() = uri;
    match upstream.client.request::<Value>(request).await {
        Ok(answer) => {
            upstream.secrets.lock().await.extend(secrets_in(&answer));
            (StatusCode::OK, Json(answer))
        }
        Err(kube::Error::Api(status)) => failure(status.code, &status.reason, &status.message),
        Err(error) => failure(StatusCode::BAD_GATEWAY.as_u16(), "", &error.to_string()),
    }
}

fn failure(code: u16, reason: &str, message: &str) -> (StatusCode, Json<Value>) {
    let status = json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message,
    });
    (StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_GATEWAY), Json(status))
}

/// The items of a list do not state their kind.
fn secrets_in(answer: &Value) -> Vec<Value> {
    let found = match (answer["kind"].as_str(), &answer["items"]) {
        (Some("Secret"), _) => std::slice::from_ref(answer),
        (Some("SecretList"), Value::Array(items)) => items,
        _ => &[],
    };
    found.iter().map(|secret| json!({"apiVersion": "v1", "kind": "Secret", "data": secret["data"]})).collect()
}
