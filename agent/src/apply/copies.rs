//! Writes the Secrets and ConfigMaps of `downstreamResources` into the release's namespace.

use fleet_crds::{BundleDeployment, labels};

use super::namespace;
use crate::context::ReconcileContext;
use crate::deployment::DeploymentExt;
use crate::error::{Reason, ReconcileError, Result};
use crate::object;
use crate::release::manifest::ManifestObject;

/// Several bundles may copy one object into one namespace, as with an image pull Secret.
pub async fn write(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    copies: &[ManifestObject],
) -> Result {
    for ManifestObject { reference, body, .. } in copies {
        let body = &body.unpack();
        let live = context.get_unless_terminating(reference).await?;
        let is_foreign = live.is_some_and(|live| object::label(&live, labels::BUNDLE_DEPLOYMENT).is_none());
        if is_foreign && !deployment.helm().take_ownership {
            let message =
                format!("downstreamResources: {reference} exists already; set helm.takeOwnership to replace it");
            return Err(ReconcileError::failed(Reason::Ownership, message));
        }
        let mut written = context.api.apply(body).await;
        if written.as_ref().is_err_and(|error| error.is_not_found()) {
            namespace::create(context, deployment, &[]).await?;
            written = context.api.apply(body).await;
        }
        written.map_err(|error| ReconcileError::request(Reason::Apply, format_args!("copy {reference}"), &error))?;
    }
    Ok(())
}
