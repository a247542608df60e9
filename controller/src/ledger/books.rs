//! The totals kept for each Bundle, source and Cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_crds::{BundleDeployment, HeldRemoval, Key, Problem};

use super::tally::{Shares, Sign, Tally, count_key};
use super::{Hold, Placement};
use crate::sync_report::SourceKey;

/// What the latest pass over a Bundle found, apart from each cluster's desire.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Targeting {
    /// The `Ledger::round` that the pass began in.
    pub round: u64,
    pub uid: String,
    pub generation: i64,
    pub source: Option<SourceKey>,
    /// Every write that is due has been made.
    pub settled: bool,
    /// Keeps the Bundle as a whole from being targeted.
    pub problem: Option<Problem>,
    pub warnings: Vec<String>,
    pub content_digest: String,
    pub rollout: Rollout,
    /// The clusters whose removal is put to the deletion brake.
    pub leaving: BTreeSet<Key>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollout {
    pub max_unavailable: usize,
    pub max_unavailable_partitions: usize,
    /// Each partition's name and limit.
    pub partitions: Vec<(String, usize)>,
    pub newly_created: usize,
    /// The clusters that the held ones wait for.
    pub blockers: Vec<Key>,
}

#[derive(Debug, Default, PartialEq)]
pub struct BundleBook {
    pub tally: Tally,
    pub partitions: BTreeMap<usize, Tally>,
    pub holds: BTreeMap<Hold, BTreeSet<Key>>,
    pub placements: BTreeMap<Key, Arc<Placement>>,
    /// What agents warn of, with how many do.
    pub warnings: BTreeMap<String, i64>,
    /// What agents hold back from deletion, by cluster.
    pub held_objects: BTreeMap<Key, Vec<HeldRemoval>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct SourceBook {
    pub tally: Tally,
    pub clusters: Shares<Key>,
    pub bundles: BTreeMap<Key, i64>,
    /// How many objects the agents list, over all deployments.
    pub listed_resources: i64,
    /// The deployments whose agents hold a deletion back.
    pub holding_objects: BTreeMap<Key, Arc<BundleDeployment>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct ClusterBook {
    pub tally: Tally,
    pub sources: Shares<SourceKey>,
}

pub trait Book: Default {
    fn count(&mut self, placement: &Arc<Placement>, sign: Sign);
    fn tally(&self) -> &Tally;
}

impl Book for BundleBook {
    fn count(&mut self, placement: &Arc<Placement>, sign: Sign) {
        let (state, cluster) = (placement.state_in_bundle(), &placement.cluster);
        self.tally.count(placement, state, sign);
        for index in placement.desire.iter().flat_map(|desire| &desire.partitions) {
            self.partitions.entry(*index).or_default().count(placement, state, sign);
            if self.partitions.get(index).is_some_and(Tally::is_empty) {
                self.partitions.remove(index);
            }
        }
        for warning in placement.deployment.iter().flat_map(|deployment| &deployment.status.warnings) {
            count_key(&mut self.warnings, warning, sign);
        }
        match sign {
            Sign::Plus => self.placements.insert(cluster.clone(), placement.clone()),
            Sign::Minus => self.placements.remove(cluster),
        };
        if let Some(deployment) = placement.deployment.as_ref().filter(|each| !each.status.held_removals.is_empty()) {
            match sign {
                Sign::Plus => self.held_objects.insert(cluster.clone(), deployment.status.held_removals.clone()),
                Sign::Minus => self.held_objects.remove(cluster),
            };
        }
        if let Some(hold) = placement.hold() {
            let held = self.holds.entry(hold.clone()).or_default();
            if sign == Sign::Plus {
                held.insert(cluster.clone());
            } else if held.remove(cluster) && held.is_empty() {
                self.holds.remove(hold);
            }
        }
    }

    fn tally(&self) -> &Tally {
        &self.tally
    }
}

impl Book for SourceBook {
    fn count(&mut self, placement: &Arc<Placement>, sign: Sign) {
        self.tally.count(placement, placement.state(), sign);
        self.clusters.count(&placement.cluster, placement, sign);
        count_key(&mut self.bundles, &placement.bundle, sign);
        if let Some(deployment) = &placement.deployment {
            self.listed_resources += sign as i64 * deployment.status.resources.len() as i64;
            if !deployment.status.held_removals.is_empty() {
                match sign {
                    Sign::Plus => self.holding_objects.insert(Key::of(&**deployment), deployment.clone()),
                    Sign::Minus => self.holding_objects.remove(&Key::of(&**deployment)),
                };
            }
        }
    }

    fn tally(&self) -> &Tally {
        &self.tally
    }
}

impl Book for ClusterBook {
    fn count(&mut self, placement: &Arc<Placement>, sign: Sign) {
        self.tally.count(placement, placement.state(), sign);
        if let Some(source) = &placement.source {
            self.sources.count(source, placement, sign);
        }
    }

    fn tally(&self) -> &Tally {
        &self.tally
    }
}
