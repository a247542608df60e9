//! Requests about objects of any kind on one cluster.

use std::collections::HashMap;

use anyhow::{Context, Result};
use fleet_crds::ObjectReference;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::sync::Mutex;

pub struct LiveCluster {
    client: Client,
    /// `None` for a kind that is not served.
    resources: Mutex<HashMap<GroupVersionKind, Option<ApiResource>>>,
}

impl LiveCluster {
    pub fn new(client: Client) -> Self {
        Self { client, resources: Mutex::default() }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub async fn get(&self, object: &ObjectReference) -> Result<Option<Value>> {
        let Some(api) = self.api(object).await? else { return Ok(None) };
        let found = api.get_opt(&object.name).await.with_context(|| format!("cannot read {object}"))?;
        Ok(found.map(|live| json!(live)))
    }

    pub async fn list(&self, api_version: &str, kind: &str, namespace: &str, labels: &str) -> Result<Vec<Value>> {
        let [api_version, kind, namespace] = [api_version, kind, namespace].map(String::from);
        let place = ObjectReference { api_version, kind, namespace, name: String::new() };
        let Some(api) = self.api(&place).await? else { return Ok(Vec::new()) };
        let listed = api.list(&ListParams::default().labels(labels)).await;
        let listed = listed.with_context(|| format!("cannot list each {} in {}", place.kind, place.namespace))?;
        Ok(listed.iter().map(|live| json!(live)).collect())
    }

    /// `None` if the cluster does not serve the object's kind.
    pub async fn api(&self, object: &ObjectReference) -> Result<Option<Api<DynamicObject>>> {
        let version = object.api_version.rsplit('/').next().unwrap_or_default();
        let kind = GroupVersionKind::gvk(object.group(), version, &object.kind);
        let mut resources = self.resources.lock().await;
        if !resources.contains_key(&kind) {
            let resource = match kube::discovery::pinned_kind(&self.client, &kind).await {
                Ok((resource, _)) => Some(resource),
                Err(kube::Error::Discovery(_)) => None,
                Err(kube::Error::Api(status)) if status.code == 404 => None,
                Err(error) => return Err(error.into()),
            };
            resources.insert(kind.clone(), resource);
        }
        Ok(resources[&kind].as_ref().map(|resource| match object.namespace.as_str() {
            "" => Api::all_with(self.client.clone(), resource),
            namespace => Api::namespaced_with(self.client.clone(), namespace, resource),
        }))
    }
}
