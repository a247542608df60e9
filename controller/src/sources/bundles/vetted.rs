//! The Bundles that were found to be as we wrote them. Finding that out takes a digest of all their files, which a
//! commit to another folder should not cost.

use std::collections::HashSet;
use std::sync::Arc;

use fleet_crds::Bundle;
use fleet_runtime::Cache;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::plan;

type Version = (Option<String>, Option<i64>, fleet_crds::StringMap, Option<String>);

#[derive(Clone, Default)]
pub struct Vetted(Arc<Mutex<HashSet<Version>>>);

impl Vetted {
    pub fn new(bundles: &Cache<Bundle>) -> Self {
        let vetted = Self::default();
        let shared = vetted.clone();
        bundles.subscribe(move |change| {
            let [old, new] = [&change.old, &change.new].map(|bundle| bundle.as_deref().map(version));
            if let Some(old) = old.filter(|old| Some(old) != new.as_ref()) {
                shared.0.lock().remove(&old);
            }
        });
        vetted
    }

    pub fn is_intact(&self, bundle: &Bundle) -> bool {
        let version = version(bundle);
        if self.0.lock().contains(&version) {
            return bundle.metadata.deletion_timestamp.is_none();
        }
        let is_intact = plan::is_intact(bundle);
        self.0.lock().extend(is_intact.then_some(version));
        is_intact
    }
}

fn version(bundle: &Bundle) -> Version {
    (
        bundle.uid(),
        bundle.metadata.generation,
        bundle.labels().clone(),
        bundle.annotations().get(plan::WRITTEN).cloned(),
    )
}
