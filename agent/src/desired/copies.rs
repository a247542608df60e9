//! Reads `downstreamResources`: Secrets and ConfigMaps that are copied from the hub into the release's namespace.

use fleet_crds::labels::annotation::COPIED_FROM;
use fleet_crds::{BundleDeployment, DownstreamResource, labels};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::{Value, json};

use crate::context::ReconcileContext;
use crate::deployment::DeploymentExt;
use crate::error::{Reason, ReconcileError, Result};
use crate::object;
use crate::release::manifest::ManifestObject;

/// The copies as they should be, from what the hub has put beside the BundleDeployment.
pub async fn read(context: &ReconcileContext<'_>, deployment: &BundleDeployment) -> Result<Vec<ManifestObject>> {
    let hub = &context.agent.hub;
    let mut copies = Vec::new();
    for DownstreamResource { kind, name } in &deployment.spec.options.downstream_resources {
        let (kind, original) = if kind.eq_ignore_ascii_case("Secret") {
            ("Secret", json!(hub.get::<Secret>(name).await?))
        } else if kind.eq_ignore_ascii_case("ConfigMap") {
            ("ConfigMap", json!(hub.get::<ConfigMap>(name).await?))
        } else {
            let message =
                format!("downstreamResources: {name} has the kind {kind:?}; only Secret and ConfigMap can be copied");
            return Err(ReconcileError::failed(Reason::Values, message));
        };
        if original.is_null() || !is_meant_for(deployment, object::annotation(&original, COPIED_FROM)) {
            let message = format!("downstreamResources: the hub has not provided the {kind} {name}");
            return Err(ReconcileError::failed(Reason::Values, message));
        }
        copies.push(copy_of(&original, kind, name, deployment));
    }
    Ok(copies)
}

/// The copies of all tenants lie in one namespace of the hub. `origin` is a copy's `copied-from` annotation.
pub fn is_meant_for(deployment: &BundleDeployment, origin: Option<&str>) -> bool {
    origin.is_none_or(|origin| labels::get(deployment, labels::BUNDLE_NAMESPACE) == Some(origin))
}

fn copy_of(original: &Value, kind: &str, name: &str, deployment: &BundleDeployment) -> ManifestObject {
    let namespace = deployment.spec.options.release_namespace();
    let metadata =
        json!({"name": name, "namespace": namespace, "labels": {labels::BUNDLE_DEPLOYMENT: deployment.name()}});
    let mut body = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
    // Fleet's agent copies these too, and would upgrade the release to add them.
    if let Some(annotations) = original["metadata"].get("annotations") {
        body["metadata"]["annotations"] = annotations.clone();
    }
    for field in ["type", "data", "binaryData"] {
        if !original[field].is_null() {
            body[field] = original[field].clone();
        }
    }
    ManifestObject::new(&body)
}
