//! Works out what should run for a BundleDeployment, and whether it may start. Nothing here writes to a cluster.
//!
//! In the order of use: `dependencies` and `restored_hub` say whether to go ahead, `inputs` and `copies` read what the
//! deployment refers to, `files` fetches the bundle, and `rendering` turns all of that into objects.

mod artifact;
mod copies;
pub mod dependencies;
mod files;
mod inputs;
mod kubeconfig;
mod public_images;
pub mod rendering;
pub mod restored_hub;

use fleet_crds::BundleDeployment;

pub use self::inputs::Inputs;
use crate::context::ReconcileContext;
use crate::deployment::DeploymentExt;
use crate::error::Result;
use crate::release::History;
use crate::release::manifest::{ManifestObject, NamespaceResolver, Origin};

/// Renders a deployment that cannot start yet, only to tell the other bundles which objects it will want.
pub async fn register_objects_early(context: &mut ReconcileContext<'_>, deployment: &BundleDeployment) -> Result {
    let inputs = Inputs::gather(context, deployment).await?;
    let rendered = rendering::render(context, deployment, &inputs, &History::default()).await?.rendered;
    let key = deployment.release_key();
    let resolver = NamespaceResolver::new(&context.api, &key.namespace, rendered.objects.iter(), Origin::Stored);
    let mut objects = Vec::new();
    for object in rendered.objects {
        objects.push(ManifestObject::new(&resolver.resolve(object.unpack()).await?));
    }
    // To want an object that its account may not even read must not keep another tenant from deleting it.
    if context.account.is_some() {
        context.get_all(objects.iter().collect()).await?;
    }
    context.agent.register_desired_objects(context.name, &deployment.spec.deployment_id, &key, &objects);
    Ok(())
}
