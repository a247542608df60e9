//! Reads the files of Bundles in OCI storage as an agent does, which takes the right to read the artifact's Secret.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use fleet_crds::{Bundle, BundleResource, Key};
use fleet_http::Http;
use fleet_storage::{Error, Storage};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use tokio::sync::Mutex;

use crate::hub;

const PAUSE_AFTER_OUTAGE: Duration = Duration::from_secs(30);

static HTTP: LazyLock<Http> = LazyLock::new(Http::default);
/// A registry that hangs is waited for once, and not for each of its bundles.
static OUTAGES: LazyLock<Mutex<HashMap<Storage, (Error, Instant)>>> = LazyLock::new(Mutex::default);

/// `namespace` is that of the Bundle.
pub async fn pull(client: &Client, namespace: &str, id: &str) -> Result<Vec<BundleResource>> {
    let secret = Api::<Secret>::namespaced(client.clone(), namespace).get(id).await;
    let secret = secret.with_context(|| format!("cannot read the Secret {namespace}/{id} for OCI storage"))?;
    let storage =
        Storage::from_secret(&secret).with_context(|| format!("the Secret {namespace}/{id} cannot be used"))?;
    // A tenant can write that Secret, and the dashboard runs this within the hub.
    hub::rules(client, namespace).await?.check_storage(storage.reference())?;
    download(storage.for_agents(), id.to_owned()).await.context("cannot read the files from OCI storage")
}

async fn download(storage: Storage, id: String) -> Result<Vec<BundleResource>> {
    let mut outages = OUTAGES.lock().await;
    outages.retain(|_, (_, since)| since.elapsed() < PAUSE_AFTER_OUTAGE);
    if let Some((error, _)) = outages.get(&storage) {
        return Err(error.clone().into());
    }
    drop(outages);
    let asked = storage.clone();
    let pulled = tokio::task::spawn_blocking(move || asked.pull(&HTTP, &id)).await?;
    if let Err(error) = &pulled
        && error.is_outage()
    {
        OUTAGES.lock().await.insert(storage, (error.clone(), Instant::now()));
    }
    Ok(pulled?)
}

/// Puts a Bundle's files into it, if they are in OCI storage.
pub async fn inline(client: &Client, bundle: &mut Bundle) -> Result<()> {
    if let Some(id) = bundle.spec.artifact() {
        let files = pull(client, &Key::of(bundle).namespace, id).await?;
        bundle.spec.inline(files);
    }
    Ok(())
}
