//! The agent's requests to the hub.

use fleet_crds::{BundleDeployment, BundleRemoval, Content};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::api::{self, Error};
use crate::connection::UnclaimedReleases;
use crate::halt::{Halt, Result, Topic};

pub struct Hub {
    pub client: Client,
    /// The namespace that holds this cluster's deployments.
    pub namespace: String,
    pub unclaimed_releases: UnclaimedReleases,
    pub keeps_our_fields: tokio::sync::watch::Sender<bool>,
}

impl Hub {
    pub async fn get<K>(&self, name: &str) -> Result<Option<K>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + DeserializeOwned,
    {
        self.read(Some(&self.namespace), name).await
    }

    pub async fn content(&self, name: &str) -> Result<Option<Content>> {
        self.read(None, name).await
    }

    /// Fleet's hub has no removal orders: it lacks the kind, and its agents have no right to it.
    ///
    /// An API server that has just started refuses everything, so only a refusal that follows a success counts.
    pub async fn issues_orders(&self) -> Result<bool> {
        let first = ListParams::default().limit(1);
        let failed = |error: Error| Halt::request(Topic::Hub, "ask whether the hub issues removal orders", &error);
        api::in_time(self.api::<BundleDeployment>().list_metadata(&first)).await.map_err(failed)?;
        match api::in_time(self.api::<BundleRemoval>().list_metadata(&first)).await {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.code(), 403 | 404) => Ok(false),
            Err(error) => Err(failed(error)),
        }
    }

    /// Deletes an order that is done or cancelled.
    pub async fn close(&self, order: &BundleRemoval) -> Result {
        let only_this =
            DeleteParams::default().preconditions(Preconditions { uid: order.uid(), resource_version: None });
        match api::in_time(self.api::<BundleRemoval>().delete(&order.name_any(), &only_this)).await {
            Err(error) if !error.is_not_found() => Err(Halt::request(Topic::Hub, "close the removal order", &error)),
            _ => Ok(()),
        }
    }

    /// Replaces the whole status, so that the result does not depend on what we believe it was.
    pub async fn write_status<K>(&self, object: &K, status: &impl Serialize) -> anyhow::Result<Option<K>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + DeserializeOwned + Clone + std::fmt::Debug,
    {
        let patch = Patch::<()>::Json(serde_json::from_value(json!([
            {"op": "test", "path": "/metadata/uid", "value": object.uid()},
            {"op": "add", "path": "/status", "value": status},
        ]))?);
        match api::in_time(self.api::<K>().patch_status(&object.name_any(), &PatchParams::default(), &patch)).await {
            Ok(written) => Ok(Some(written)),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(anyhow::Error::new(error).context("failed to report to the hub")),
        }
    }

    /// Whether the hub itself, not a cache, says that there is no such deployment.
    pub async fn lacks_deployment(&self, name: &str) -> Result<bool> {
        Ok(self.get::<kube::core::PartialObjectMeta<BundleDeployment>>(name).await?.is_none())
    }

    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    async fn read<K: Resource<DynamicType = ()> + DeserializeOwned>(
        &self,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<K>> {
        let request = http::Request::get(format!("{}/{}", K::url_path(&(), namespace), api::escape(name)));
        match api::send(&self.client, request, Vec::new()).await {
            Ok(object) => Ok(Some(object)),
            // A 404 from a proxy, or for a kind that is not installed, says nothing about the object.
            Err(error @ Error::Refused(_)) if error.is_not_found() && !error.is_unserved() => Ok(None),
            Err(error) => {
                Err(Halt::request(Topic::Hub, format_args!("read the {} {name} on the hub", K::kind(&())), &error))
            }
        }
    }
}
