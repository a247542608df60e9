//! Adding and removing a finalizer without disturbing the others.

use std::fmt::Debug;

use anyhow::{Context, Result};
use fleet_runtime::Cache;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;

/// A namespaced kind that can be cached.
pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

pub async fn add<K: Kind>(client: &Client, cache: &Cache<K>, object: &K, finalizer: &str) -> Result<()> {
    let mut finalizers = object.finalizers().to_vec();
    if !finalizers.iter().any(|present| present == finalizer) {
        finalizers.push(finalizer.into());
    }
    set(client, cache, object, finalizers).await.context("failed to add the finalizer")
}

pub async fn remove<K: Kind, V: Send + Sync + 'static>(
    client: &Client,
    cache: &Cache<K, V>,
    object: &K,
    finalizer: &str,
) -> Result<()> {
    let finalizers = object.finalizers().iter().filter(|present| *present != finalizer).cloned().collect();
    match set(client, cache, object, finalizers).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        outcome => outcome.context("failed to remove the finalizer"),
    }
}

async fn set<K: Kind, V: Send + Sync + 'static>(
    client: &Client,
    cache: &Cache<K, V>,
    object: &K,
    finalizers: Vec<String>,
) -> kube::Result<()> {
    if finalizers == object.finalizers() {
        return Ok(());
    }
    let released = finalizers.is_empty() && object.meta().deletion_timestamp.is_some();
    let patch = json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": finalizers}});
    let api = Api::<K>::namespaced(client.clone(), &object.namespace().unwrap_or_default());
    let written = api.patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
    // The answer to the write that releases an object may still show the finalizer.
    match released {
        true => cache.forget(&fleet_crds::Key::of(object), &object.uid().unwrap_or_default()),
        false => cache.remember(written),
    }
    Ok(())
}
