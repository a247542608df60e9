//! The finalizer of a GitRepo or HelmOp, and the defaults that are saved into it.

use std::fmt::Debug;

use anyhow::{Context, Result};
use fleet_crds::{Key, labels};
use fleet_runtime::Cache;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Sources;
use super::bundles::Owner;
use crate::sync_report::{SourceKey, SourceKind};

pub trait Source:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
    const SOURCE_KIND: SourceKind;
    const FINALIZER: &str;

    fn cache(sources: &Sources) -> &Cache<Self>;
}

/// Adds the finalizer, and saves each `(field, current value, value with defaults)` that differs.
/// True if that was all there already; if not, the source is reconciled again as it now is.
pub async fn is_prepared<S: Source>(sources: &Sources, source: &S, fields: &[(&str, &str, &str)]) -> Result<bool> {
    let changed = fields.iter().filter(|(_, current, wanted)| current != wanted);
    let spec: Map<_, _> = changed.map(|(field, _, wanted)| ((*field).to_owned(), json!(wanted))).collect();
    let mut finalizers = source.finalizers().to_vec();
    if !finalizers.iter().any(|finalizer| finalizer == S::FINALIZER) {
        finalizers.push(S::FINALIZER.into());
    } else if spec.is_empty() {
        return Ok(true);
    }
    patch(sources, source, finalizers, spec).await.context("failed to add the finalizer and defaults").map(|()| false)
}

/// Deletes the Bundles of a deleted source, and lets it go once they are gone.
pub async fn finalize<S: Source>(sources: &Sources, source: &S, owner: &Owner<'_>) -> Result<()> {
    let (ours, others): (Vec<_>, Vec<_>) = source.finalizers().iter().cloned().partition(|name| name == S::FINALIZER);
    for bundle in owner.bundles().values() {
        owner.keep(bundle).await?;
        owner.delete(bundle).await?;
    }
    if ours.is_empty() || !owner.bundles().is_empty() {
        return Ok(());
    }
    patch(sources, source, others, Map::new()).await.context("failed to remove the finalizer")
}

async fn patch<S: Source>(
    sources: &Sources,
    source: &S,
    finalizers: Vec<String>,
    spec: Map<String, Value>,
) -> kube::Result<()> {
    let api = Api::<S>::namespaced(sources.hub.client.clone(), &source.namespace().unwrap_or_default());
    let mut patch = json!({"metadata": {"resourceVersion": source.resource_version(), "finalizers": finalizers}});
    if !spec.is_empty() {
        patch["spec"] = spec.into();
    }
    let current = match api.patch(&source.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await {
        // Mostly the status was written first. The next pass starts from the live object.
        Err(kube::Error::Api(status)) if status.code == 409 => api.get_opt(&source.name_any()).await?,
        Err(kube::Error::Api(status)) if status.code == 404 => None,
        outcome => Some(outcome?),
    };
    let key = Key::of(source);
    match current.filter(|current| labels::get(current, labels::SHARD) == labels::get(source, labels::SHARD)) {
        Some(current) => S::cache(sources).remember(current),
        None => S::cache(sources).forget(&key, &source.uid().unwrap_or_default()),
    }
    sources.queue.add(SourceKey { kind: S::SOURCE_KIND, key });
    Ok(())
}
