//! Adding and removing a finalizer without disturbing the others.

use std::borrow::Cow;
use std::fmt::Debug;

use anyhow::{Context, Result};
use fleet_runtime::Cache;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;

const ATTEMPTS: usize = 5;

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
    set(client, cache, object, finalizer, true).await.context("failed to add the finalizer")
}

pub async fn remove<K: Kind, V: Send + Sync + 'static>(
    client: &Client,
    cache: &Cache<K, V>,
    object: &K,
    finalizer: &str,
) -> Result<()> {
    match set(client, cache, object, finalizer, false).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        outcome => outcome.context("failed to remove the finalizer"),
    }
}

/// A lost race is run again at once. A later pass would change the status anew, and could lose to that for ever.
async fn set<K: Kind, V: Send + Sync + 'static>(
    client: &Client,
    cache: &Cache<K, V>,
    object: &K,
    finalizer: &str,
    is_wanted: bool,
) -> kube::Result<()> {
    let api = Api::<K>::namespaced(client.clone(), &object.namespace().unwrap_or_default());
    let (name, mut seen, mut attempts) = (object.name_any(), Cow::Borrowed(object), 1..ATTEMPTS);
    while seen.uid() == object.uid() && seen.finalizers().iter().any(|present| present == finalizer) != is_wanted {
        let others = seen.finalizers().iter().map(String::as_str).filter(|present| *present != finalizer);
        let finalizers: Vec<_> = others.chain(is_wanted.then_some(finalizer)).collect();
        let released = finalizers.is_empty() && seen.meta().deletion_timestamp.is_some();
        let patch = json!({"metadata": {"resourceVersion": seen.resource_version(), "finalizers": finalizers}});
        match api.patch(&name, &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(kube::Error::Api(status)) if status.is_conflict() && attempts.next().is_some() => {
                seen = Cow::Owned(api.get(&name).await?);
                continue;
            }
            Err(error) => return Err(error),
            // The answer to the write that releases an object may still show the finalizer.
            Ok(_) if released => cache.forget(&fleet_crds::Key::of(object), &object.uid().unwrap_or_default()),
            Ok(written) => cache.remember(written),
        }
        break;
    }
    Ok(())
}
