//! A chart's `crds/` folder. Those CRDs are no part of its release, and a whole cluster shares them.

use std::time::Duration;

use fleet_crds::BundleDeployment;
use fleet_render::PackedObject;
use serde_json::Value;
use tokio::time::Instant;

use crate::cluster::api::{self, FIELD_MANAGER, WriteMode};
use crate::context::ReconcileContext;
use crate::deployment::DeploymentExt;
use crate::desired::{Inputs, rendering};
use crate::error::{ErrorKind, Reason, ReconcileError, Result};
use crate::object::{self, ObjectRef, text};
use crate::release::manifest::{NamespaceResolver, Origin};
use crate::release::{Action, History, ReleaseKey, ownership};

/// Names the release whose chart created a CRD. This is a stored format.
const INSTALLED_BY: &str = "fleet.cattle.io/installed-by";
/// How long a new CRD may take to be served.
const ESTABLISH_TIMEOUT: Duration = Duration::from_secs(20);

/// Renders the bundle as it comes out with its CRDs in place, since templates may ask for their kinds.
pub async fn install_and_render(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    inputs: &Inputs,
    history: &History,
    action: Action,
    first_render: Option<Result<rendering::Output>>,
) -> Result<rendering::Output> {
    let first_render = match first_render {
        Some(render) => render,
        None => rendering::render(context, deployment, inputs, history).await,
    };
    let crds = match &first_render {
        Ok(output) => output.rendered.crds.clone(),
        Err(error) if may_be_for_lack_of_crds(error, action) => {
            // If this fails as well, the first error says more.
            rendering::chart_crds(context, deployment, inputs, history).await.unwrap_or_default()
        }
        Err(_) => Vec::new(),
    };
    let has_created_any = install(context, deployment, crds, action).await?;
    if has_created_any {
        return rendering::render(context, deployment, inputs, history).await;
    }
    first_render
}

pub async fn all_exist(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    crds: &[PackedObject],
) -> Result<bool> {
    let resolver = NamespaceResolver::for_release(&context.api, &deployment.release_key(), Origin::Stored);
    for crd in crds {
        let reference = ObjectRef::of(&resolver.resolve(crd.head()).await?);
        if context.get(&reference).await?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A new CRD takes a moment to be served. For a known kind this makes no request.
pub async fn until_served(context: &ReconcileContext<'_>, api_version: &str, kind: &str) -> Result {
    let started = Instant::now();
    let mut pause = Duration::from_millis(25);
    loop {
        match context.api.discovery().resolve(api_version, kind).await {
            Ok(_) => return Ok(()),
            Err(api::Error::UnknownKind { .. }) if started.elapsed() < ESTABLISH_TIMEOUT => {}
            Err(error) => {
                return Err(ReconcileError::request(
                    Reason::Apply,
                    format_args!("apply objects of kind {kind}"),
                    &error,
                ));
            }
        }
        tokio::time::sleep(pause).await;
        pause = Duration::from_secs(2).min(pause * 5 / 4);
    }
}

fn may_be_for_lack_of_crds(error: &ReconcileError, action: Action) -> bool {
    match error.kind {
        // A `lookup` that fails in a template counts as an interruption.
        ErrorKind::Interrupted(Reason::Render) => true,
        // On an install, Helm creates `crds/` before it renders.
        ErrorKind::Failed(Reason::Render) => action == Action::Install,
        _ => false,
    }
}

/// Creates those that the cluster lacks. An install also updates its own. Returns whether any is new.
async fn install(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    crds: Vec<PackedObject>,
    action: Action,
) -> Result<bool> {
    let key = &deployment.release_key();
    let mut created = Vec::new();
    for packed in crds {
        let crd = packed.unpack();
        let forces_namespace = deployment.spec.options.forces_namespace_in_crds_folder(crd.kind());
        let origin = Origin::JustRendered { forces_namespace };
        let mut body = NamespaceResolver::for_release(&context.api, key, origin).resolve(crd).await?;
        let reference = ObjectRef::of(&body);
        object::set(&mut body, &["metadata", "annotations", INSTALLED_BY], key.to_string());
        let failed = |error| ReconcileError::request(Reason::Apply, format_args!("apply {reference}"), &error);
        match context.get_unless_terminating(&reference).await? {
            // Unlike an apply, a creation cannot overwrite what another bundle has made meanwhile.
            None => match context.api.create_strictly(&body, WriteMode::Persist).await {
                Err(error) if error.code() != 409 => return Err(failed(error)),
                _ => created.push(packed.value),
            },
            Some(live) if action == Action::Install && is_own(&live, key) => {
                context.api.apply(&body).await.map_err(failed)?;
            }
            Some(_) => {}
        }
    }
    for packed in &created {
        let crd = &packed.unpack();
        let versions = object::items(crd, "/spec/versions");
        if let Some(version) = versions.iter().find(|version| version["served"] == true) {
            let api_version = format!("{}/{}", text(crd, "/spec/group"), text(version, "/name"));
            until_served(context, &api_version, text(crd, "/spec/names/kind")).await?;
        }
    }
    Ok(!created.is_empty())
}

/// Whether this release created it, and since then no release has adopted it and nobody has changed its versions.
fn is_own(live: &Value, key: &ReleaseKey) -> bool {
    let is_foreign_edit =
        |entry: &Value| entry["manager"] != FIELD_MANAGER && entry.pointer("/fieldsV1/f:spec/f:versions").is_some();
    object::annotation(live, INSTALLED_BY) == Some(&key.to_string())
        && ownership::release_of(live).is_none()
        && !object::managed_fields(live).iter().any(is_foreign_edit)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case::ours(Some("shop/web"), "fleetagent", true)]
    #[case::of_another_chart(Some("shop/db"), "fleetagent", false)]
    #[case::of_unknown_origin(None, "fleetagent", false)]
    #[case::upgraded_by_hand(Some("shop/web"), "kubectl", false)]
    fn whose_a_definition_is(#[case] installed_by: Option<&str>, #[case] manager: &str, #[case] expected: bool) {
        let entry = json!({"manager": manager, "fieldsV1": {"f:spec": {"f:versions": {}}}});
        let live = json!({"metadata": {"annotations": {INSTALLED_BY: installed_by}, "managedFields": [entry]}});
        assert_eq!(is_own(&live, &ReleaseKey::new("shop", "web")), expected);
    }
}
