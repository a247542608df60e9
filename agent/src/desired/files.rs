//! Fetches a deployment's files, from the hub, OCI storage or a Helm repository, and its values.

use fleet_charts::{Access, Reference};
use fleet_crds::labels::annotation::COPIED_FROM;
use fleet_crds::{BundleDeployment, DecodeError, HelmOpOptions, Values, names};
use fleet_render::Files;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{artifact, copies};
use crate::context::ReconcileContext;
use crate::deployment::DeploymentExt;
use crate::error::{Reason, ReconcileError, Result, Retry, Wait};

pub async fn fetch(context: &ReconcileContext<'_>, deployment: &BundleDeployment) -> Result<Files> {
    match &deployment.spec.helm_chart_options {
        _ if deployment.spec.oci_contents => artifact::download(context, deployment).await,
        Some(options) => download_chart(context, deployment, options).await,
        None => read_content(context, names::content_of(&deployment.spec.deployment_id)).await,
    }
}

/// The values that the hub keeps in a Secret beside the deployment, if it has any.
pub async fn fetch_values(context: &ReconcileContext<'_>, deployment: &BundleDeployment) -> Result<Option<Values>> {
    if deployment.spec.values_hash.is_empty() {
        return Ok(None);
    }
    let secret = context.agent.hub.get::<Secret>(context.name).await?;
    let data = secret.and_then(|secret| secret.data).unwrap_or_default();
    let entry = |key: &str| data.get(key).map(|bytes| bytes.0.as_slice()).unwrap_or_default();
    let values = entry("values");
    // The hub writes a deployment and its values one after the other. The digest tells whether they belong together.
    if names::sha256([values, entry("stagedValues")].concat()) != deployment.spec.values_hash {
        return Err(ReconcileError::waiting(Wait::ValuesSecret).retry(Retry::Backoff));
    }
    if values.is_empty() {
        return Ok(None);
    }
    serde_json::from_slice(values).map_err(|_| {
        let message = format!("the Secret {} on the hub holds no values in JSON", context.name);
        ReconcileError::failed(Reason::Values, message)
    })
}

async fn read_content(context: &ReconcileContext<'_>, content_id: &str) -> Result<Files> {
    let read = async |name: &str| {
        let content = context.agent.hub.content(name).await?;
        content.ok_or_else(|| ReconcileError::failed(Reason::Hub, format!("the hub has no Content {name}")))
    };
    let damaged = |error: DecodeError| ReconcileError::failed(Reason::Render, error.to_string());
    let mut content = read(content_id).await?;
    for name in std::mem::take(&mut content.parts) {
        let part = read(&name).await?;
        // The whole is checked too, but this error names the object to delete.
        if names::content_part(content_id, &part.content.0) != name {
            return Err(damaged(DecodeError::Damaged { name, cause: "its data does not match its digest".into() }));
        }
        content.join(&part).map_err(damaged)?;
    }
    let joined = tokio::task::spawn_blocking(move || content.files()).await;
    let files = joined.map_err(|error| ReconcileError::interrupted(Reason::Render, error.to_string()))?;
    files.map_err(damaged)
}

/// A HelmOp's chart, laid out as the hub lays out a chart that it downloads for a GitRepo.
async fn download_chart(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    options: &HelmOpOptions,
) -> Result<Files> {
    let access = repository_access(context, deployment, options).await?;
    let helm = deployment.helm();
    let folder = helm.download_folder();
    let reference = Reference { repo: helm.repo.clone(), chart: helm.chart.clone(), version: helm.version.clone() };
    let reference = reference.at_digest(&helm.verified_digest).map_err(|error| chart_error(error.to_string()))?;
    let cached_chart = context.cache.chart.clone();
    let generation = deployment.spec.options.force_sync_generation;

    let joined = tokio::task::spawn_blocking(move || cached_chart.files(&reference, &access, generation)).await;
    let downloaded = joined.map_err(|error| chart_error(error.to_string()))?;
    let files = downloaded.map_err(|error| chart_error(error.to_string()))?;
    Ok(files.into_iter().map(|(name, bytes)| (format!("{folder}/{name}"), bytes)).collect())
}

/// The credentials and TLS settings for a HelmOp's repository.
async fn repository_access(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    options: &HelmOpOptions,
) -> Result<Access> {
    let mut access = Access::default();
    let name = &options.helm_op_secret_name;
    if !name.is_empty() {
        let is_own = |secret: &Secret| {
            let origin = secret.annotations().get(COPIED_FROM);
            copies::is_meant_for(deployment, origin.map(String::as_str))
        };
        let Some(secret) = context.agent.hub.get::<Secret>(name).await?.filter(is_own) else {
            return Err(chart_error(format!("the hub has not provided the Secret {name} for the chart")));
        };
        let data = secret.data.unwrap_or_default().into_iter().map(|(key, value)| (key, value.0)).collect();
        access = Access::from_secret(&data).map_err(|error| chart_error(format!("the Secret {name}: {error}")))?;
    }
    access.tls.extend(options.helm_op_insecure_skip_tls_verify, &options.helm_op_ca_bundle.0);
    Ok(access)
}

fn chart_error(message: String) -> ReconcileError {
    ReconcileError::failed(Reason::Render, message)
}
