//! The finalizer of a GitRepo or HelmOp, and the defaults that are saved into it.

use anyhow::{Context, Result};
use fleet_runtime::Cache;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Map, json};

use super::bundles::Owner;
use crate::finalizers::{self, Kind};
use crate::hub::Hub;

pub trait Source: Kind {
    const FINALIZER: &str;

    fn cache(hub: &Hub) -> &Cache<Self>;
}

/// Saves each `(field, current value, value with defaults)` that differs, and adds the finalizer.
/// True if that was all there already; if not, the write wakes the source again.
pub async fn is_prepared<S: Source>(hub: &Hub, source: &S, fields: &[(&str, &str, &str)]) -> Result<bool> {
    let changed = fields.iter().filter(|(_, current, wanted)| current != wanted);
    let spec: Map<_, _> = changed.map(|(field, _, wanted)| ((*field).to_owned(), json!(wanted))).collect();
    if spec.is_empty() {
        finalizers::add(&hub.client, S::cache(hub), source, S::FINALIZER).await?;
        return Ok(source.finalizers().iter().any(|finalizer| finalizer == S::FINALIZER));
    }
    let api = Api::<S>::namespaced(hub.client.clone(), &source.namespace().unwrap_or_default());
    let patch = Patch::Merge(json!({"metadata": {"resourceVersion": source.resource_version()}, "spec": spec}));
    let written = api.patch(&source.name_any(), &PatchParams::default(), &patch).await;
    S::cache(hub).remember(written.context("failed to save the namespace's defaults")?);
    Ok(false)
}

/// Deletes the Bundles of a deleted source, and lets it go once they are gone.
pub async fn finalize<S: Source>(hub: &Hub, source: &S, owner: &Owner<'_>) -> Result<()> {
    for bundle in owner.bundles().values() {
        owner.keep(bundle).await?;
    }
    for bundle in owner.bundles().values() {
        owner.delete(bundle).await?;
    }
    if owner.bundles().is_empty() {
        if let Some(source) = owner.unless_keeping_resources() {
            crate::brake::hand_over_removals(hub, source).await?;
        }
        finalizers::remove(&hub.client, S::cache(hub), source, S::FINALIZER).await?;
    }
    Ok(())
}
