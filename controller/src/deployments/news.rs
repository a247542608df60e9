//! What has changed for each Bundle since its last pass, so that the next looks at no other cluster.

use std::collections::{BTreeMap, BTreeSet};

use fleet_crds::Key;
use parking_lot::Mutex;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Scope {
    #[default]
    Everything,
    Clusters(BTreeSet<Key>),
}

#[derive(Default)]
pub struct News(Mutex<BTreeMap<Key, Scope>>);

impl Scope {
    pub fn add(&mut self, more: impl IntoIterator<Item = Key>) {
        if let Self::Clusters(clusters) = self {
            clusters.extend(more);
        }
    }
}

impl News {
    pub fn note_everything(&self, bundle: &Key) {
        self.0.lock().insert(bundle.clone(), Scope::Everything);
    }

    /// Answers how many clusters now have news.
    pub fn note(&self, bundle: &Key, cluster: &Key) -> usize {
        let mut all = self.0.lock();
        let scope = all.entry(bundle.clone()).or_insert_with(|| Scope::Clusters(BTreeSet::new()));
        scope.add([cluster.clone()]);
        if let Scope::Clusters(clusters) = scope { clusters.len() } else { 0 }
    }

    pub fn take(&self, bundle: &Key) -> Scope {
        self.0.lock().remove(bundle).unwrap_or_else(|| Scope::Clusters(BTreeSet::new()))
    }
}
