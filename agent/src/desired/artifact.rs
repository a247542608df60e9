//! Downloads a deployment's files from OCI storage.

use std::sync::LazyLock;

use fleet_crds::labels::annotation::COPIED_FROM;
use fleet_crds::labels::{self, secret_type};
use fleet_crds::{BundleDeployment, decode_files, names};
use fleet_http::Http;
use fleet_render::Files;
use fleet_storage::{Error, Storage};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::copies;
use crate::context::ReconcileContext;
use crate::error::{Reason, ReconcileError, Result, Retry, Wait};

static HTTP: LazyLock<Http> = LazyLock::new(Http::default);

/// The files are checked against the deployment ID, so the registry need not be trusted.
pub async fn download(context: &ReconcileContext<'_>, deployment: &BundleDeployment) -> Result<Files> {
    let id = names::content_of(&deployment.spec.deployment_id).to_owned();
    let storage = storage(context, deployment, &id).await?;
    let pull = move || Ok(decode_files(&id, storage.pull(&HTTP, &id)?)?);
    let joined = tokio::task::spawn_blocking(pull).await;
    joined.map_err(|error| ReconcileError::interrupted(Reason::Render, error.to_string()))?.map_err(|error: Error| {
        let retry = error.retry_after().map_or(Retry::Backoff, Retry::After);
        unavailable(error.to_string()).retry(retry)
    })
}

async fn storage(context: &ReconcileContext<'_>, deployment: &BundleDeployment, id: &str) -> Result<Storage> {
    let is_own = |secret: &Secret| {
        let origin = secret.annotations().get(COPIED_FROM);
        secret.type_.as_deref() == Some(secret_type::OCI_STORAGE)
            && copies::is_meant_for(deployment, origin.map(String::as_str))
    };
    let namespace = labels::get(deployment, labels::BUNDLE_NAMESPACE).unwrap_or_default();
    for name in [id, &names::second_registry_secret(id, namespace)] {
        if let Some(secret) = context.agent.hub.get::<Secret>(name).await?.filter(is_own) {
            let storage = Storage::from_secret(&secret);
            let storage = storage.map_err(|error| unavailable(format!("the Secret {name} cannot be used: {error}")))?;
            // Fleet's hub passes on both credentials.
            return Ok(storage.for_agents());
        }
    }
    Err(unavailable(format!("the hub has not provided the Secret {id}")))
}

fn unavailable(cause: String) -> ReconcileError {
    ReconcileError::waiting(Wait::Registry { cause }).retry(Retry::Backoff)
}
