//! Flux keeps a release's records beside its HelmRelease, which may be in another namespace than the release.
//!
//! A takeover goes on from copies of them, so that it is an upgrade: no install hook runs, and what the chart has
//! dropped is pruned. The originals stay, in case the release goes back to Flux.

use fleet_crds::BundleDeployment;

use super::live_objects::LiveObject;
use crate::context::ReconcileContext;
use crate::deployment::DeploymentExt;
use crate::error::Result;
use crate::release::{Release, ownership};

/// Unsaved copies of the revisions whose objects may be live, the last success first.
///
/// Only the release's own objects can tell where they are. Anybody may write a record of that name somewhere.
pub async fn copies(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    live: &[LiveObject],
) -> Result<Vec<Release>> {
    let key = deployment.release_key();
    let records = live.iter().filter_map(LiveObject::head).find_map(|live| ownership::flux_records(&live, &key));
    let Some(records) = records else { return Ok(Vec::new()) };
    let history = context.history(&records).await?;
    let is_of_a_bundle = history.possibly_live().iter().any(|revision| !revision.bundle().is_empty());
    if history.last_success().is_none() || is_of_a_bundle {
        return Ok(Vec::new());
    }
    let copy = |revision: &Release| Release {
        namespace: key.namespace.clone(),
        stored: None,
        is_trusted: false,
        ..revision.clone()
    };
    Ok(history.possibly_live().iter().map(copy).collect())
}
