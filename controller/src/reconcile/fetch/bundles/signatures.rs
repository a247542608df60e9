//! Keeps what a source's Bundles say of their signatures in step with the keys, where they are not read again.

use std::collections::BTreeSet;

use fleet_crds::{Bundle, Signature, Signatures};
use kube::ResourceExt;

use super::BundleWriter;
use crate::history::versions;
use crate::reconcile::fetch::progress::{SyncError, SyncProgress};
use crate::reconcile::fetch::requirement::Required;

const LISTED_CHARTS: usize = 20;

impl BundleWriter<'_> {
    /// Runs before anything is fetched, so that a key stops counting even while git is unreachable.
    pub async fn mark_unverified_versions(&self, required: &Required, progress: &mut SyncProgress) {
        if !required.is_known() {
            return;
        }
        let decide = |stored: Option<&Bundle>| {
            let own = stored.filter(|stored| self.settings.owns(stored));
            let is_enough = |signatures: &Signatures| required.requirement.accepts(signatures);
            Ok(own.and_then(|own| versions::with_unverified_marked(own, is_enough)))
        };
        for name in self.bundles().keys() {
            if let Err(error) = self.store(name, decide).await {
                progress.add(error);
            }
        }
    }

    /// Notes that a signed commit has the very files that the Bundle was read from.
    pub async fn record_git_signature(&self, unchanged: &Bundle, signature: &Signature) -> Result<(), SyncError> {
        let signatures = Signatures { git: Some(signature.clone()), ..Signatures::of(unchanged) };
        let version = |bundle: &Bundle| (bundle.uid(), bundle.metadata.generation);
        let decide = |stored: Option<&Bundle>| {
            let Some(stored) = stored.filter(|stored| version(stored) == version(unchanged)) else { return Ok(None) };
            let mut bundle = stored.clone();
            signatures.store(&mut bundle);
            versions::record_signatures(&mut bundle);
            Ok(Some(bundle))
        };
        self.store(&unchanged.name_any(), decide).await.map(drop)
    }

    /// For the source's status: that of its commit, and those of its Bundles' charts.
    pub fn signatures(&self, git: Option<Signature>) -> Vec<Signature> {
        let charts: BTreeSet<_> = self.bundles().values().flat_map(|bundle| Signatures::of(bundle).charts).collect();
        git.into_iter().chain(charts.into_iter().take(LISTED_CHARTS)).collect()
    }
}
