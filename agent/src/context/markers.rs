//! Remembers which deployment of each source has the newest sync marker, since every deletion asks for that.

use std::collections::HashMap;
use std::sync::Arc;

use fleet_crds::BundleDeployment;
use fleet_crds::change::SyncMarker;
use fleet_runtime::Change;
use parking_lot::Mutex;

use super::siblings::Source;

#[derive(Default)]
pub struct NewestMarkers(Mutex<HashMap<Source, Option<Arc<BundleDeployment>>>>);

impl NewestMarkers {
    /// `of_source` lists the source's deployments. It runs under the lock, so that no change falls between it and the
    /// note of its result.
    pub fn carrier(
        &self,
        source: &Source,
        of_source: impl FnOnce() -> Vec<Arc<BundleDeployment>>,
    ) -> Option<Arc<BundleDeployment>> {
        let sequence = |deployment: &Arc<BundleDeployment>| SyncMarker::of(&deployment.metadata).map(|it| it.sequence);
        let mut known = self.0.lock();
        known.entry(source.clone()).or_insert_with(|| of_source().into_iter().max_by_key(sequence)).clone()
    }

    pub fn on_change(&self, change: &Change<BundleDeployment>) {
        if change.old.as_deref().map(what_counts) == change.new.as_deref().map(what_counts) {
            return;
        }
        let mut known = self.0.lock();
        for deployment in change.old.iter().chain(&change.new) {
            known.remove(&Source::of(&deployment.metadata));
        }
    }
}

fn what_counts(deployment: &BundleDeployment) -> (Source, Option<SyncMarker<'_>>, bool) {
    let metadata = &deployment.metadata;
    (Source::of(metadata), SyncMarker::of(metadata), metadata.deletion_timestamp.is_some())
}
