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
        let mut known = self.0.lock();
        known.entry(source.clone()).or_insert_with(|| carrier_among(of_source())).clone()
    }

    pub fn on_change(&self, change: &Change<BundleDeployment>) {
        let mut known = self.0.lock();
        if let Some(old) = &change.old {
            let source = Source::of(&old.metadata);
            let is_carrier = |carrier: &Arc<BundleDeployment>| carrier.metadata.name == old.metadata.name;
            if known.get(&source).is_some_and(|carrier| carrier.as_ref().is_none_or(is_carrier)) {
                known.remove(&source);
            }
        }
        if let Some(new) = change.new.as_ref().filter(|new| new.metadata.deletion_timestamp.is_none())
            && let Some(carrier) = known.get_mut(&Source::of(&new.metadata))
        {
            *carrier = carrier_among(carrier.take().into_iter().chain([new.clone()]));
        }
    }
}

/// The deployment with the newest marker.
pub fn carrier_among(siblings: impl IntoIterator<Item = Arc<BundleDeployment>>) -> Option<Arc<BundleDeployment>> {
    siblings.into_iter().max_by_key(|sibling| SyncMarker::of(&sibling.metadata).map(|marker| marker.sequence))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use fleet_crds::Key;
    use fleet_crds::labels::{REPO_NAME, annotation};
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_remembered_is_what_a_list_would_give() {
        let mut random = StdRng::seed_from_u64(1);
        let markers = NewestMarkers::default();
        let mut all = BTreeMap::<String, Arc<BundleDeployment>>::new();
        for step in 0..2000 {
            let name = random.random_range(0..6).to_string();
            let marker = format!("{}{step:04} complete digest", random.random_range(1..9));
            let labels = json!({REPO_NAME: random.random_range(0..2).to_string()});
            let metadata = json!({"name": name, "labels": labels, "annotations": {annotation::CHANGE: marker}});
            let deployment: Arc<BundleDeployment> = serde_json::from_value(json!({"metadata": metadata})).unwrap();
            let source = Source::of(&deployment.metadata);
            let new = random.random_bool(0.7).then_some(deployment);
            let old = all.remove(&name);
            all.extend(new.clone().map(|new| (name.clone(), new)));
            markers.on_change(&Change { key: Key::new("", &name), old, new });

            let of_source = || all.values().filter(|each| source.owns(&each.metadata)).cloned().collect::<Vec<_>>();
            assert_eq!(markers.carrier(&source, of_source), carrier_among(of_source()), "step {step}");
        }
    }
}
