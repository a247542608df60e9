//! The hub's memory of every bundle on every cluster, from which all status is derived. It does no I/O.
//!
//! Targeting supplies desires, agents supply reports, and Clusters their standing. Each change takes one placement
//! out of its totals and puts the new one in.

mod books;
mod placement;
mod tally;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use fleet_crds::Key;

use self::books::Book;
pub use self::books::{BundleBook, ClusterBook, Rollout, SourceBook, Targeting};
pub use self::placement::{Desire, Hold, Placement};
use self::tally::Sign;
pub use self::tally::Tally;
use crate::agent_standing::Standing;
use crate::compact::Compact;
use crate::sync_report::SourceKey;

/// An object that has a status.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Source(SourceKey),
    Bundle(Key),
    Cluster(Key),
    Group(Key),
}

/// How soon a change must be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Paced,
    /// Ready may have changed.
    Now,
}

#[derive(Default)]
pub struct Ledger {
    inputs: BTreeMap<Key, BundleInputs>,
    standings: BTreeMap<Key, Arc<Standing>>,
    bundles_by_cluster: BTreeMap<Key, BTreeSet<Key>>,
    /// Bundles that are known but were never passed over.
    untargeted: BTreeSet<Key>,
    /// Every Bundle that was there at the start has been passed over.
    warm: bool,
    pub bundles: BTreeMap<Key, BundleBook>,
    pub sources: BTreeMap<SourceKey, SourceBook>,
    pub clusters: BTreeMap<Key, ClusterBook>,
    touched: BTreeMap<Subject, Urgency>,
}

#[derive(Default)]
struct BundleInputs {
    round: u64,
    targeting: Option<Targeting>,
    desires: BTreeMap<Key, Desire>,
    deployments: BTreeMap<Key, Arc<Compact>>,
}

impl Ledger {
    pub fn set_deployment(&mut self, bundle: &Key, cluster: &Key, deployment: Option<Arc<Compact>>) {
        let deployments = &mut self.inputs.entry(bundle.clone()).or_default().deployments;
        match deployment {
            Some(deployment) => deployments.insert(cluster.clone(), deployment),
            None => deployments.remove(cluster),
        };
        self.place(bundle, cluster);
        self.drop_if_unused(bundle);
    }

    /// Nothing counts on a cluster without a standing: it is unknown, or being deleted.
    pub fn set_standing(&mut self, cluster: &Key, standing: Option<Arc<Standing>>) {
        let old = match &standing {
            Some(standing) => self.standings.insert(cluster.clone(), standing.clone()),
            None => self.standings.remove(cluster),
        };
        if old != standing {
            for bundle in self.bundles_by_cluster.get(cluster).cloned().unwrap_or_default() {
                self.place(&bundle, cluster);
            }
        }
    }

    /// Something that targeting reads has changed. Until a pass that began later ends, the Bundle cannot turn Ready.
    pub fn mark_stale(&mut self, bundle: &Key) {
        let inputs = self.inputs.entry(bundle.clone()).or_default();
        inputs.round += 1;
        if inputs.targeting.is_none() {
            self.untargeted.insert(bundle.clone());
        }
    }

    pub fn round(&self, bundle: &Key) -> u64 {
        self.inputs.get(bundle).map_or(0, |inputs| inputs.round)
    }

    pub fn set_targeting(&mut self, bundle: &Key, targeting: Targeting, desires: BTreeMap<Key, Desire>) {
        self.untargeted.remove(bundle);
        self.retarget(bundle, Some(targeting), desires);
    }

    /// The Bundle is gone, as seen by a pass that began in that round.
    pub fn forget_targeting(&mut self, bundle: &Key, round: u64) {
        self.retarget(bundle, None, BTreeMap::new());
        if self.round(bundle) == round {
            self.untargeted.remove(bundle);
            self.drop_if_unused(bundle);
        }
    }

    pub fn targeting(&self, bundle: &Key) -> Option<&Targeting> {
        self.inputs.get(bundle)?.targeting.as_ref()
    }

    pub fn is_stale(&self, bundle: &Key) -> bool {
        self.targeting(bundle).is_none_or(|targeting| targeting.round != self.round(bundle))
    }

    /// Until then, totals that span Bundles are incomplete, and writing them would undo a true status.
    pub fn is_warm(&mut self) -> bool {
        self.warm |= self.untargeted.is_empty();
        self.warm
    }

    /// By cluster.
    pub fn deployments_of(&self, bundle: &Key) -> BTreeMap<Key, Arc<Compact>> {
        self.inputs.get(bundle).map(|inputs| inputs.deployments.clone()).unwrap_or_default()
    }

    pub fn deployment(&self, bundle: &Key, cluster: &Key) -> Option<&Compact> {
        self.inputs.get(bundle)?.deployments.get(cluster).map(|deployment| &**deployment)
    }

    pub fn placement(&self, bundle: &Key, cluster: &Key) -> Option<&Placement> {
        self.bundles.get(bundle)?.placements.get(cluster).map(|placement| &**placement)
    }

    /// The statuses that may have changed since the last call.
    pub fn take_touched(&mut self) -> BTreeMap<Subject, Urgency> {
        std::mem::take(&mut self.touched)
    }

    fn retarget(&mut self, bundle: &Key, targeting: Option<Targeting>, desires: BTreeMap<Key, Desire>) {
        let inputs = self.inputs.entry(bundle.clone()).or_default();
        let old = std::mem::replace(&mut inputs.targeting, targeting.clone());
        let old_desires = std::mem::replace(&mut inputs.desires, desires);
        let sources = [&old, &targeting].map(|targeting| targeting.as_ref().and_then(|each| each.source.clone()));
        let clusters = old_desires.keys().chain(inputs.desires.keys()).chain(inputs.deployments.keys());
        let changed =
            |cluster: &&Key| sources[0] != sources[1] || old_desires.get(cluster) != inputs.desires.get(cluster);
        for cluster in clusters.filter(changed).cloned().collect::<BTreeSet<_>>() {
            self.place(bundle, &cluster);
        }
        if old == targeting {
            return;
        }
        // With a deployment unready, no change in the pass's own progress can change Ready.
        let all_ready = self.bundles.get(bundle).is_none_or(|book| book.tally.all_ready());
        let urgency = if all_ready { Urgency::Now } else { Urgency::Paced };
        touch(&mut self.touched, Subject::Bundle(bundle.clone()), urgency);
        // A removal waits for the brake, which looks at it with the source's status.
        let [before, after] = [&old, &targeting].map(|each| each.as_ref().map_or(0, |each| each.leaving.len()));
        let urgency = if before == 0 && after > 0 { Urgency::Now } else { urgency };
        for source in sources.into_iter().flatten() {
            touch(&mut self.touched, Subject::Source(source), urgency);
        }
    }

    fn place(&mut self, bundle: &Key, cluster: &Key) {
        let inputs = self.inputs.get(bundle);
        let desire = inputs.and_then(|inputs| inputs.desires.get(cluster)).cloned();
        let deployment = inputs.and_then(|inputs| inputs.deployments.get(cluster)).map(|each| each.common.clone());
        let listed = self.bundles_by_cluster.entry(cluster.clone()).or_default();
        if desire.is_some() || deployment.is_some() {
            listed.insert(bundle.clone());
        } else {
            listed.remove(bundle);
        }
        if listed.is_empty() {
            self.bundles_by_cluster.remove(cluster);
        }

        let wanted = desire.as_ref().is_some_and(|desire| !desire.is_removal());
        let new = self.standings.get(cluster).filter(|_| wanted || deployment.is_some()).map(|standing| {
            let source = match self.targeting(bundle) {
                Some(targeting) => targeting.source.clone(),
                None => deployment.as_deref().and_then(|deployment| SourceKey::of(deployment, &bundle.namespace)),
            };
            let (bundle, cluster, standing) = (bundle.clone(), cluster.clone(), standing.clone());
            Arc::new(Placement { bundle, cluster, source, desire, deployment, standing })
        });
        let old = self.bundles.get(bundle).and_then(|book| book.placements.get(cluster)).cloned();

        let (old, new) = (old.as_ref(), new.as_ref());
        recount(&mut self.bundles, &mut self.touched, Subject::Bundle, |each| Some(&each.bundle), old, new);
        recount(&mut self.sources, &mut self.touched, Subject::Source, |each| each.source.as_ref(), old, new);
        recount(&mut self.clusters, &mut self.touched, Subject::Cluster, |each| Some(&each.cluster), old, new);
    }

    fn drop_if_unused(&mut self, bundle: &Key) {
        let unused = |inputs: &BundleInputs| inputs.targeting.is_none() && inputs.deployments.is_empty();
        if !self.untargeted.contains(bundle) && self.inputs.get(bundle).is_some_and(unused) {
            self.inputs.remove(bundle);
        }
    }
}

/// Swaps one placement for another in the books of one kind.
fn recount<K: Clone + Ord, B: Book>(
    books: &mut BTreeMap<K, B>,
    touched: &mut BTreeMap<Subject, Urgency>,
    subject: fn(K) -> Subject,
    key_of: fn(&Placement) -> Option<&K>,
    old: Option<&Arc<Placement>>,
    new: Option<&Arc<Placement>>,
) {
    let all_ready = |books: &BTreeMap<K, B>, key| books.get(key).is_none_or(|book| book.tally().all_ready());
    let steps = [(old, Sign::Minus), (new, Sign::Plus)].map(|(placement, sign)| {
        let key = key_of(placement?)?;
        Some((placement?, sign, key, all_ready(books, key)))
    });
    for (placement, sign, key, _) in steps.iter().flatten() {
        books.entry((*key).clone()).or_default().count(placement, *sign);
    }
    for (_, _, key, was_ready) in steps.into_iter().flatten() {
        let urgency = if was_ready == all_ready(books, key) { Urgency::Paced } else { Urgency::Now };
        touch(touched, subject(key.clone()), urgency);
        if books.get(key).is_some_and(|book| book.tally().is_empty()) {
            books.remove(key);
        }
    }
}

fn touch(touched: &mut BTreeMap<Subject, Urgency>, subject: Subject, urgency: Urgency) {
    let known = touched.entry(subject).or_insert(urgency);
    *known = urgency.max(*known);
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(source) => source.fmt(formatter),
            Self::Bundle(key) => write!(formatter, "Bundle {key}"),
            Self::Cluster(key) => write!(formatter, "Cluster {key}"),
            Self::Group(key) => write!(formatter, "ClusterGroup {key}"),
        }
    }
}
