//! Reads and writes objects of any kind as plain JSON.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use http::Method;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::discovery::{Discovery, Scope};
use kube::{Api, Client, Resource};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

/// A kind is named as `Deployment`, or as `Deployment.apps` where two groups share a name. The namespace is ignored
/// for a cluster-scoped kind.
#[derive(Clone)]
pub struct Objects {
    client: Client,
    kinds: Arc<Mutex<HashMap<String, Kind>>>,
}

#[derive(Clone)]
struct Kind {
    resource: ApiResource,
    namespaced: bool,
}

impl Objects {
    pub fn new(client: Client) -> Self {
        Self { client, kinds: Arc::default() }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    /// `None` also when the cluster does not serve the kind.
    pub async fn get(&self, kind: &str, namespace: &str, name: &str) -> Result<Option<Value>> {
        let Some(kind) = self.resolve(kind).await? else { return Ok(None) };
        unless_missing(self.request(Method::GET, &format!("{}/{name}", kind.path(namespace)), None).await)
    }

    /// The objects that match a label selector. An empty namespace means all.
    pub async fn list(&self, kind: &str, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        let kind = self.require(kind).await?;
        let api: Api<DynamicObject> = match kind.scope(namespace) {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &kind.resource),
            None => Api::all_with(self.client.clone(), &kind.resource),
        };
        let list = api.list(&ListParams::default().labels(selector)).await?;
        Ok(list.items.iter().map(serde_json::to_value).collect::<Result<_, _>>()?)
    }

    /// Creates an object from `body`, which needs no `apiVersion`, `kind` or name.
    pub async fn create(&self, kind: &str, namespace: &str, name: &str, mut body: Value) -> Result<Value> {
        let kind = self.require(kind).await?;
        body["apiVersion"] = kind.resource.api_version.as_str().into();
        body["kind"] = kind.resource.kind.as_str().into();
        body["metadata"]["name"] = name.into();
        self.request(Method::POST, &kind.path(namespace), Some(&body)).await
    }

    /// Sends a JSON merge patch. `name` may end in a subresource, as in `web/status`.
    pub async fn patch(&self, kind: &str, namespace: &str, name: &str, patch: &Value) -> Result<Value> {
        let path = format!("{}/{name}", self.require(kind).await?.path(namespace));
        self.request(Method::PATCH, &path, Some(patch)).await
    }

    /// Applies server-side, with force. `namespace` is for an object that names none.
    pub async fn apply(&self, namespace: &str, object: &Value) -> Result<Value> {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let (api_version, kind) = text("/apiVersion").zip(text("/kind")).context("an object lacks its kind")?;
        let name = text("/metadata/name").with_context(|| format!("a {kind} lacks its name"))?;
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let mut served = self.require(&format!("{kind}.{group}")).await?;
        served.resource.api_version = api_version.to_owned();
        let collection = served.path(text("/metadata/namespace").unwrap_or(namespace));
        let path = format!("{collection}/{name}?fieldManager=sandbox&force=true");
        let applied = self.send(Method::PATCH, &path, "application/apply-patch+yaml", Some(object)).await;
        applied.with_context(|| format!("failed to apply {kind} {name}"))
    }

    /// Starts the deletion of an object and its dependents. A missing object is no error.
    pub async fn delete(&self, kind: &str, namespace: &str, name: &str) -> Result<()> {
        let path = format!("{}/{name}?propagationPolicy=Background", self.require(kind).await?.path(namespace));
        unless_missing(self.request(Method::DELETE, &path, None).await).map(drop)
    }

    /// Any request with a JSON answer. A refusal is a [`kube::Error`].
    pub async fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let media_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        self.send(method, path, media_type, body).await
    }

    /// The HTTP status with which the API server refused, if that is what `error` is.
    pub fn refusal(error: &anyhow::Error) -> Option<u16> {
        match error.downcast_ref() {
            Some(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        }
    }

    async fn send(&self, method: Method, path: &str, media_type: &str, body: Option<&Value>) -> Result<Value> {
        let body = body.map(serde_json::to_vec).transpose()?.unwrap_or_default();
        let request = http::Request::builder().method(method).uri(path).header("content-type", media_type);
        Ok(self.client.request(request.body(body)?).await?)
    }

    async fn require(&self, kind: &str) -> Result<Kind> {
        self.resolve(kind).await?.with_context(|| format!("the cluster does not serve the kind {kind}"))
    }

    async fn resolve(&self, kind: &str) -> Result<Option<Kind>> {
        if let Some(known) = self.kinds.lock().get(kind) {
            return Ok(Some(known.clone()));
        }
        let discovery = Discovery::new(self.client.clone()).run_aggregated().await?;
        let mut kinds = self.kinds.lock();
        // The core group sorts first, so a bare name is its kind.
        for group in discovery.groups_alphabetical() {
            for (resource, capabilities) in group.resources_by_stability() {
                let found = Kind { namespaced: capabilities.scope == Scope::Namespaced, resource };
                kinds.insert(format!("{}.{}", found.resource.kind, found.resource.group), found.clone());
                kinds.entry(found.resource.kind.clone()).or_insert(found);
            }
        }
        Ok(kinds.get(kind).cloned())
    }
}

impl Kind {
    fn scope<'a>(&self, namespace: &'a str) -> Option<&'a str> {
        (self.namespaced && !namespace.is_empty()).then_some(namespace)
    }

    fn path(&self, namespace: &str) -> String {
        DynamicObject::url_path(&self.resource, self.scope(namespace))
    }
}

fn unless_missing(answer: Result<Value>) -> Result<Option<Value>> {
    match answer {
        Err(error) if Objects::refusal(&error) == Some(404) => Ok(None),
        answer => answer.map(Some),
    }
}

/// The objects of a YAML stream, without its empty documents.
pub fn parse_manifests(yaml: &str) -> Result<Vec<Value>> {
    let documents = serde_yaml::Deserializer::from_str(yaml).map(Value::deserialize);
    Ok(documents.filter(|document| !matches!(document, Ok(Value::Null))).collect::<Result<_, _>>()?)
}
