//! Reading and approving what the deletion brake holds.

use anyhow::{Context, Result, bail};
use fleet_crds::HeldRemoval;
use fleet_crds::labels::annotation::APPROVE_REMOVAL;
use fleet_explain::{Kind, Subject};
use kube::Client;
use kube::api::{DynamicObject, Patch, PatchParams};
use serde_json::json;

use crate::{api_resource, dynamic_api};

pub async fn held_removals(client: &Client, source: &Subject) -> Result<Vec<HeldRemoval>> {
    Ok(read(client, source).await?.1)
}

/// Fails unless each of these sets is held at present, so that nobody believes to have approved what has changed.
pub async fn approve(client: &Client, source: &Subject, ids: &[String]) -> Result<()> {
    let (object, holds) = read(client, source).await?;
    let is_held = |id: &str| holds.iter().any(|hold| hold.id == id);
    if let Some(stale) = ids.iter().find(|id| !is_held(id)) {
        bail!(
            "{source} holds no removal with the ID {stale:?}: it has changed or ended; `{}` shows what is held now",
            source.command("why")
        );
    }
    // The hub may not have seen an approval that was given a moment ago.
    let mut all: Vec<_> = HeldRemoval::approved_on(&object.metadata).filter(|id| is_held(id)).collect();
    all.extend(ids.iter().map(String::as_str));
    all.sort_unstable();
    all.dedup();
    let patch = Patch::Merge(json!({"metadata": {"annotations": {APPROVE_REMOVAL: all.join(",")}}}));
    let parameters = PatchParams { field_manager: Some("fleetctl".into()), ..PatchParams::default() };
    let api = dynamic_api(client, Some(&source.key.namespace), &api_resource(source.kind));
    let written = api.patch_metadata(&source.key.name, &parameters, &patch).await;
    written.map(drop).with_context(|| format!("cannot approve the removal of {source}"))
}

async fn read(client: &Client, source: &Subject) -> Result<(DynamicObject, Vec<HeldRemoval>)> {
    if !matches!(source.kind, Kind::GitRepo | Kind::HelmOp) {
        bail!("removals are approved on their GitRepo or HelmOp, not on {source}");
    }
    let api = dynamic_api(client, Some(&source.key.namespace), &api_resource(source.kind));
    let object = api.get(&source.key.name).await.with_context(|| format!("cannot read {source}"))?;
    let holds = object.data.pointer("/status/heldRemovals").cloned().map(serde_json::from_value).transpose();
    Ok((object, holds.with_context(|| format!("cannot read the status of {source}"))?.unwrap_or_default()))
}
