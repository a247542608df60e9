//! Decides what becomes of a newest revision that somebody else wrote, by rendering the bundle once more.

use fleet_crds::BundleDeployment;
use fleet_render::{Hook, PackedRender};

use super::{begin, namespace, unchanged};
use crate::context::ReconcileContext;
use crate::desired::{Inputs, rendering};
use crate::error::Result;
use crate::release::manifest::{self, Origin};
use crate::release::{Action, History, Release};

/// Signs the newest revision if it holds just what the hub asks for, so that it needs no successor. Returns whether
/// it did.
pub async fn verify(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    inputs: &Inputs,
    history: &mut History,
) -> Result<bool> {
    // It is rendered as it was at the time, so from the history before it.
    let Some(mut newest) = history.revisions.pop() else { return Ok(false) };
    let outcome = sign_if_equal(context, deployment, inputs, history, &mut newest).await;
    history.revisions.push(newest);
    outcome
}

async fn sign_if_equal(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    inputs: &Inputs,
    earlier: &History,
    release: &mut Release,
) -> Result<bool> {
    let output = rendering::render(context, deployment, inputs, earlier).await?;
    if release.progress.action == Action::Rollback || !has_same_manifests(release, &output.rendered) {
        tracing::warn!(record = %release.secret(), "replacing a record that is neither this agent's nor what the hub asks for");
        return Ok(false);
    }
    let wanted = manifest::identities(&manifest::objects(&context.api, release, Origin::Stored).await?);
    // A render confirms only the manifests. Whatever else in the record could have something deleted is not trusted.
    let progress = &mut release.progress;
    progress.confidential = output.confidential;
    progress.public_images = output.public_images;
    progress.digests = Some(unchanged::digests(&deployment.spec.options, &output.rendered));
    progress.namespace_keys = namespace::metadata_keys(&deployment.spec.options);
    progress.adopted = true;
    progress.pending_prunes.retain(|pending| !wanted.contains(&pending.reference().identity()));
    progress.retained.retain(|retained| !wanted.contains(&retained.reference().identity()));
    progress.became_hooks.retain(|object| !wanted.contains(&object.reference().identity()));
    if let Some(failed_attempt) = &mut progress.failed_attempt {
        failed_attempt.undo_due = false;
    }
    begin::record_deployment(context, deployment, release);
    release.is_trusted = true;
    context.save(release).await?;
    Ok(true)
}

fn has_same_manifests(release: &Release, rendered: &PackedRender) -> bool {
    let hooks: Vec<&Hook> = release.hooks.iter().map(|stored| &stored.hook).collect();
    release.manifest.as_str() == rendered.manifest && serde_json::json!(hooks) == serde_json::json!(rendered.hooks)
}
