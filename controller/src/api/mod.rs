//! Helpers for the Kubernetes API that several reconcilers need.

pub mod events;
pub mod finalizers;
pub mod secrets;
pub mod status_patch;

use std::fmt::Debug;

use fleet_crds::Key;
use fleet_runtime::describe;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::Value;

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

/// Merge-patches an object and asks for only its metadata in return. An object that is gone needs no patch.
pub async fn patch_if_present<K: Kind>(client: &Client, key: &Key, patch: Value) -> kube::Result<()> {
    let api = Api::<K>::namespaced(client.clone(), &key.namespace);
    ignore_not_found(api.patch_metadata(&key.name, &PatchParams::default(), &Patch::Merge(patch)).await)
}

pub fn ignore_not_found<T>(outcome: kube::Result<T>) -> kube::Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// The step that failed and the API server's answer, without kube's debug dump.
pub fn describe_error(error: &anyhow::Error) -> String {
    match error.downcast_ref::<kube::Error>() {
        Some(cause) if cause.to_string() == error.to_string() => describe(cause),
        Some(cause) => format!("{error}: {}", describe(cause)),
        None => format!("{error:#}"),
    }
}
