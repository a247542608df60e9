//! A release that Flux has recorded in another namespace, which the agent carries on as an upgrade.

use anyhow::{Context, Result};
use fleet_apply::ownership;
use kube::Client;

use super::releases::StoredRelease;
use crate::plan::changes::DeploymentChange;
use crate::plan::objects::{self, RenderedChange};
use crate::plan::rendering;
use crate::plan::report::Findings;

/// Only the objects of a first rendering lead to such records. So those changes are rendered again, as upgrades.
pub async fn continue_flux_releases(
    changes: &[&DeploymentChange<'_>],
    rendered: &mut [Option<RenderedChange>],
    hub: Option<&Client>,
    findings: &mut Findings,
) -> Result<()> {
    for (&change, rendered) in changes.iter().zip(rendered) {
        let (Some(version), Some(as_install)) = (&change.new, &*rendered) else { continue };
        let found = find(change, as_install).await.with_context(|| super::failure(&change.cluster.key))?;
        let Some(release) = found else { continue };
        let upgrade = DeploymentChange { revision: release.revision, ..change.clone() };
        *rendered = rendering::all(&[&upgrade], hub, findings).await?.pop().flatten();
        if let Some(rendered) = rendered {
            rendered.is_upgrade = true;
            rendered.old = Some(release.into_rendering(&rendered.bundle, &version.release_key()).into());
        }
    }
    Ok(())
}

async fn find(change: &DeploymentChange<'_>, rendered: &RenderedChange) -> Result<Option<StoredRelease>> {
    let (Some(cluster), None, Some(new)) = (&change.live, &change.old, &rendered.new) else { return Ok(None) };
    let key = new.version.release_key();
    if !new.version.takes_ownership() || StoredRelease::read(cluster, &key).await?.is_some() {
        return Ok(None);
    }
    // The comparison reports what cannot be placed.
    let placed = objects::place(rendered, new, &change.cluster.capabilities, &[]).unwrap_or_default();
    let live = super::read(cluster, placed.iter().map(|(identity, object)| (identity, object))).await?;
    let Some(records) = live.values().find_map(|live| ownership::flux_records(live, &key)) else { return Ok(None) };
    let release = StoredRelease::read(cluster, &records).await?;
    Ok(release.filter(|release| release.has_succeeded && !release.is_of_a_bundle))
}
