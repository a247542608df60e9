//! Turns a deployment's files and values into objects, within the memory budget.

use std::collections::BTreeSet;

use fleet_crds::{BundleDeployment, names};
use fleet_render::{PackedObject, PackedRender, Request};

use super::public_images::PlainWords;
use super::{Inputs, files, kubeconfig};
use crate::context::ReconcileContext;
use crate::deployment::DeploymentExt;
use crate::error::{Reason, ReconcileError, Result, Retry, Wait};
use crate::memory;
use crate::release::History;

pub struct Output {
    pub rendered: PackedRender,
    /// Something in it was decrypted.
    pub confidential: bool,
    /// If anything in it may be secret, the images that are not.
    pub public_images: BTreeSet<String>,
}

/// Gives up as soon as the deployment asks for something else.
pub async fn render(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    inputs: &Inputs,
    history: &History,
) -> Result<Output> {
    let rendering = async {
        let request = build_request(context, deployment, inputs, history).await?;
        let confidential = fleet_render::is_encrypted(&request.files);
        let plain_words = (confidential || deployment.reads_secrets()).then(|| PlainWords::of(&request));
        let rendered = within_memory_budget(request, fleet_render::render_packed).await?;
        let public_images = plain_words.map(|words| words.images_among(&rendered.objects)).unwrap_or_default();
        Ok(Output { rendered, confidential, public_images })
    };
    unless_replaced(context, deployment, rendering).await
}

/// The chart's `crds/` alone, which can be read even if its templates fail.
pub async fn chart_crds(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    inputs: &Inputs,
    history: &History,
) -> Result<Vec<PackedObject>> {
    let listing = async {
        let request = build_request(context, deployment, inputs, history).await?;
        within_memory_budget(request, fleet_render::definitions).await
    };
    unless_replaced(context, deployment, listing).await
}

async fn build_request(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    inputs: &Inputs,
    history: &History,
) -> Result<Request> {
    let agent = context.agent;
    let key = deployment.release_key();
    let (files, values) =
        tokio::try_join!(files::fetch(context, deployment), files::fetch_values(context, deployment))?;
    let mut options = deployment.spec.options.clone();
    if let Some(values) = values {
        options.helm.get_or_insert_default().values = Some(values);
    }
    let kubeconfig = fleet_render::may_need_cluster(&files, &options)
        .then(|| kubeconfig::for_helm(&agent.config, context.api.user(), &key.namespace));
    Ok(Request {
        files,
        options,
        values_from: inputs.values_from.clone(),
        bundle_name: context.name.to_owned(),
        release_name: key.name,
        namespace: key.namespace,
        revision: history.next_version(),
        is_upgrade: history.last_success().is_some(),
        commit: deployment.commit().to_owned(),
        content_id: names::content_of(&deployment.spec.deployment_id).to_owned(),
        set_id: agent.set_id(context.name),
        kubeconfig,
        age_keys: Some(agent.caches.age_keys.of_account(context.account.as_deref())),
        ..Request::default()
    })
}

async fn within_memory_budget<T, F>(request: Request, render: impl FnOnce(Request) -> F) -> Result<T>
where
    F: Future<Output = Result<T, fleet_render::Error>>,
{
    let is_yaml = |name: &str| [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending));
    let files = request.files.iter().filter(|(name, _)| is_yaml(name));
    let weights: Vec<usize> = files.map(|(_, bytes)| memory::weigh(&String::from_utf8_lossy(bytes))).collect();
    let runs_program = request.kubeconfig.is_some() || request.files.keys().any(|name| name.contains("ustomization"));
    // Which files Helm or kustomize will read, only they know. Of plain files, one that is too large even to read is
    // refused here. Reading takes less than half of what deploying does, and the error names the full amount.
    if !runs_program {
        let heaviest = weights.iter().copied().max().unwrap_or_default();
        if memory::check_fits(heaviest / 2).is_err() {
            memory::check_fits(heaviest)?;
        }
    }
    let weight = weights.into_iter().fold(0, usize::saturating_add);
    memory::while_rendering(weight, runs_program, render(request)).await.map_err(render_error)
}

async fn unless_replaced<T>(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::select! {
        outcome = work => outcome,
        () = context.agent.until_replaced(deployment) => Err(ReconcileError::waiting(Wait::Superseded)),
    }
}

fn render_error(error: fleet_render::Error) -> ReconcileError {
    if error.is_transient() {
        ReconcileError::interrupted(Reason::Render, error.to_string())
    } else {
        ReconcileError::failed(Reason::Render, error.to_string()).retry(Retry::SlowBackoff)
    }
}
