//! Running totals over placements, so that one report costs the same however many there are.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_crds::{BundleState, BundleSummary, Key, ResourceCounts};

use super::Placement;

/// Whether a placement is being added to a total or taken out of it.
#[derive(Clone, Copy, PartialEq)]
pub enum Sign {
    Plus = 1,
    Minus = -1,
}

/// The worst state first. Within a state the failed come first, so that a summary names them; then by cluster and bundle.
type Rank = (Reverse<BundleState>, Reverse<bool>, Key, Key);

#[derive(Debug, Default, PartialEq)]
pub struct StateCounts {
    /// Only the counters.
    pub summary: BundleSummary,
    pub resources: ResourceCounts,
    /// How many deployments are updating or unhealthy, as a rollout counts them.
    pub unavailable: i64,
    /// How many could not be applied, or have an object that has failed.
    pub failed: i64,
    /// How many are unready for no other known cause than that their agent is away.
    pub absent: i64,
    unready: BTreeMap<Rank, Arc<Placement>>,
}

impl StateCounts {
    pub fn count(&mut self, placement: &Arc<Placement>, state: BundleState, sign: Sign) {
        self.summary.add(state, sign as i64);
        self.resources.add(&placement.resource_counts(), sign as i64);
        let unavailable = placement.deployment.as_ref().is_some_and(|deployment| deployment.is_unavailable());
        self.unavailable += sign as i64 * i64::from(unavailable);
        self.failed += sign as i64 * i64::from(placement.has_failed());
        if state != BundleState::Ready {
            self.absent += sign as i64 * i64::from(placement.agent_state.is_absent() && !placement.has_failed());
            let key =
                (Reverse(state), Reverse(placement.has_failed()), placement.cluster.clone(), placement.bundle.clone());
            match sign {
                Sign::Plus => self.unready.insert(key, placement.clone()),
                Sign::Minus => self.unready.remove(&key),
            };
        }
    }

    pub fn is_empty(&self) -> bool {
        self.summary.desired_ready == 0
    }

    pub fn all_ready(&self) -> bool {
        self.unready.is_empty()
    }

    pub fn unready(&self) -> impl Iterator<Item = (BundleState, &Placement)> {
        self.unready.iter().map(|((Reverse(state), ..), placement)| (*state, &**placement))
    }

    pub fn in_state(&self, state: BundleState) -> impl Iterator<Item = &Placement> {
        let from_there = self.unready.range((Reverse(state), Reverse(true), Key::default(), Key::default())..);
        from_there.take_while(move |((other, ..), _)| other.0 == state).map(|(_, placement)| &**placement)
    }
}

/// Breaks a total down by some key: a source's by cluster, or a cluster's by source.
#[derive(Debug, PartialEq)]
pub struct Breakdown<K> {
    pub all: BTreeMap<K, Subtotal>,
    pub unready: std::collections::BTreeSet<K>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Subtotal {
    total: i64,
    unready: i64,
    pub resources: ResourceCounts,
}

impl<K> Default for Breakdown<K> {
    fn default() -> Self {
        Self { all: BTreeMap::new(), unready: Default::default() }
    }
}

impl<K: Clone + Ord> Breakdown<K> {
    pub fn count(&mut self, key: &K, placement: &Placement, sign: Sign) {
        let subtotal = self.all.entry(key.clone()).or_default();
        subtotal.total += sign as i64;
        subtotal.unready += sign as i64 * i64::from(placement.state() != BundleState::Ready);
        subtotal.resources.add(&placement.resource_counts(), sign as i64);
        if subtotal.unready > 0 {
            self.unready.insert(key.clone());
        } else {
            self.unready.remove(key);
        }
        if subtotal.total == 0 {
            self.all.remove(key);
        }
    }
}

/// Counts a key, and drops it at zero.
pub fn count_key<K: Clone + Ord>(counts: &mut BTreeMap<K, i64>, key: &K, sign: Sign) {
    let count = counts.entry(key.clone()).or_default();
    *count += sign as i64;
    if *count == 0 {
        counts.remove(key);
    }
}
