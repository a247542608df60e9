//! Reads the files of Bundles in OCI storage as an agent does, which takes the right to read the artifact's Secret.

use std::sync::LazyLock;

use anyhow::{Context as _, Result};
use fleet_crds::{Bundle, BundleResource, Key};
use fleet_http::Http;
use fleet_storage::Storage;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};

static HTTP: LazyLock<Http> = LazyLock::new(Http::default);

/// `namespace` is that of the Bundle.
pub async fn pull(client: &Client, namespace: &str, id: &str) -> Result<Vec<BundleResource>> {
    let secret = Api::<Secret>::namespaced(client.clone(), namespace).get(id).await;
    let secret = secret.with_context(|| format!("cannot read the Secret {namespace}/{id} for OCI storage"))?;
    let storage =
        Storage::from_secret(&secret).with_context(|| format!("the Secret {namespace}/{id} cannot be used"))?;
    let id = id.to_owned();
    let pulled = tokio::task::spawn_blocking(move || storage.for_agents().pull(&HTTP, &id)).await?;
    pulled.context("cannot read the files from OCI storage")
}

/// Puts a Bundle's files into it, if they are in OCI storage.
pub async fn inline(client: &Client, bundle: &mut Bundle) -> Result<()> {
    if let Some(id) = bundle.spec.artifact() {
        let files = pull(client, &Key::of(bundle).namespace, id).await?;
        bundle.spec.inline(files);
    }
    Ok(())
}
