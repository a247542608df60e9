//! The hub's memory of every bundle on every cluster, from which all status is derived. It does no I/O.
//!
//! Targeting supplies desires, agents supply reports, and Clusters their standing. Each change takes one placement
//! out of its totals and puts the new one in.

mod books;
mod placement;
mod removals;
mod tally;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use fleet_crds::Key;
use fleet_crds::labels::annotation::REMOVAL_DUE;
use kube::ResourceExt;

use self::books::Book;
pub use self::books::{BundleBook, ClusterBook, Rollout, SourceBook, Targeting};
pub use self::placement::{Desire, Hold, Placement};
use self::removals::OpenRemovals;
pub use self::removals::{OpenRemoval, RemovalState};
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

/// How soon a status must be looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Paced,
    /// Ready may have changed, or whether anything has failed.
    Now,
}

#[derive(Default)]
pub struct Ledger {
    inputs: BTreeMap<Key, BundleInputs>,
    standings: BTreeMap<Key, Arc<Standing>>,
    bundles_by_cluster: BTreeMap<Key, BTreeSet<Key>>,
    /// Bundles that are known but were never passed over.
    untargeted: BTreeSet<Key>,
    /// Bundles that have changed for all their clusters, and wait for a pass.
    awaiting_pass: BTreeSet<Key>,
    /// Every Bundle that was there at the start has been passed over.
    warm: bool,
    pub bundles: BTreeMap<Key, BundleBook>,
    pub sources: BTreeMap<SourceKey, SourceBook>,
    pub clusters: BTreeMap<Key, ClusterBook>,
    removals: OpenRemovals,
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
            self.touch_removals_on(cluster);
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

    pub fn note_change_for_all(&mut self, bundle: &Key) {
        self.awaiting_pass.insert(bundle.clone());
    }

    pub fn awaits_passes_in(&self, namespace: &str) -> bool {
        self.awaiting_pass.range(Key::new(namespace, "")..).next().is_some_and(|next| &*next.namespace == namespace)
    }

    pub fn round(&self, bundle: &Key) -> u64 {
        self.inputs.get(bundle).map_or(0, |inputs| inputs.round)
    }

    /// Answers whether any desire has changed.
    pub fn set_targeting(&mut self, bundle: &Key, targeting: Targeting, desires: BTreeMap<Key, Desire>) -> bool {
        let clusters = self.desired_on(bundle).chain(desires.keys().cloned()).collect();
        self.amend_targeting(bundle, targeting, &clusters, desires)
    }

    /// The same for a pass that looked only at these clusters.
    pub fn amend_targeting(
        &mut self,
        bundle: &Key,
        targeting: Targeting,
        clusters: &BTreeSet<Key>,
        desires: BTreeMap<Key, Desire>,
    ) -> bool {
        self.untargeted.remove(bundle);
        self.retarget(bundle, Some(targeting), clusters, desires)
    }

    /// The Bundle is gone, as seen by a pass that began in that round.
    pub fn forget_targeting(&mut self, bundle: &Key, round: u64) {
        self.retarget(bundle, None, &self.desired_on(bundle).collect(), BTreeMap::new());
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

    /// Whether a Bundle that its source no longer lists has deployments whose removal no pass has planned yet.
    pub fn awaits_retirement(&self, bundle: &Key) -> bool {
        let Some(inputs) = self.inputs.get(bundle) else { return false };
        if inputs.targeting.is_some() {
            return self.is_stale(bundle);
        }
        // Without the annotation it is merely absent, as on a half restored hub, and nothing is removed.
        inputs.deployments.values().any(|deployment| deployment.common.annotations().contains_key(REMOVAL_DUE))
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

    pub fn deployment(&self, bundle: &Key, cluster: &Key) -> Option<&Arc<Compact>> {
        self.inputs.get(bundle)?.deployments.get(cluster)
    }

    pub fn placement(&self, bundle: &Key, cluster: &Key) -> Option<&Placement> {
        self.bundles.get(bundle)?.placements.get(cluster).map(|placement| &**placement)
    }

    /// The statuses that may have changed since the last call.
    pub fn take_touched(&mut self) -> BTreeMap<Subject, Urgency> {
        std::mem::take(&mut self.touched)
    }

    fn desired_on(&self, bundle: &Key) -> impl Iterator<Item = Key> {
        self.inputs.get(bundle).into_iter().flat_map(|inputs| inputs.desires.keys().cloned())
    }

    fn retarget(
        &mut self,
        bundle: &Key,
        targeting: Option<Targeting>,
        clusters: &BTreeSet<Key>,
        mut desires: BTreeMap<Key, Desire>,
    ) -> bool {
        self.awaiting_pass.remove(bundle);
        let inputs = self.inputs.entry(bundle.clone()).or_default();
        let old = std::mem::replace(&mut inputs.targeting, targeting.clone());
        let mut changed = BTreeSet::new();
        for cluster in clusters {
            let desire = desires.remove(cluster);
            if inputs.desires.get(cluster) != desire.as_ref() {
                changed.insert(cluster.clone());
                match desire {
                    Some(desire) => inputs.desires.insert(cluster.clone(), desire),
                    None => inputs.desires.remove(cluster),
                };
            }
        }
        let has_new_desires = !changed.is_empty();
        let sources = [&old, &targeting].map(|targeting| targeting.as_ref().and_then(|each| each.source.clone()));
        if sources[0] != sources[1] {
            changed.extend(inputs.desires.keys().chain(inputs.deployments.keys()).cloned());
        }
        changed.iter().for_each(|cluster| self.place(bundle, cluster));
        if old == targeting {
            return has_new_desires;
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
        has_new_desires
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
    let gist = |books: &BTreeMap<K, B>, key| {
        books.get(key).map(B::tally).map_or((true, false), |tally| (tally.all_ready(), tally.failed > 0))
    };
    let steps = [(old, Sign::Minus), (new, Sign::Plus)].map(|(placement, sign)| {
        let key = key_of(placement?)?;
        Some((placement?, sign, key, gist(books, key)))
    });
    for (placement, sign, key, _) in steps.iter().flatten() {
        books.entry((*key).clone()).or_default().count(placement, *sign);
    }
    for (_, _, key, before) in steps.into_iter().flatten() {
        let urgency = if before == gist(books, key) { Urgency::Paced } else { Urgency::Now };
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
