//! The removal orders that agents have yet to finish. Until they do, what was dropped may still run.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_crds::condition::{READY, reason, shortened};
use fleet_crds::{BundleRemoval, Key, labels};

use super::{Ledger, Subject, Urgency, touch};
use crate::sync_report::SourceKey;

const MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct OpenRemoval {
    pub bundle: Key,
    pub cluster: Key,
    pub source: Option<SourceKey>,
    pub state: RemovalState,
    /// What the agent waits for. Empty until it has said so.
    pub message: String,
}

/// Ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RemovalState {
    UnderWay,
    AwaitsApproval,
    Failed,
}

/// By whose status they concern, and then by cluster and bundle.
pub type OpenRemovals = BTreeMap<Subject, BTreeMap<(Key, Key), Arc<OpenRemoval>>>;

impl OpenRemoval {
    pub fn of(order: &BundleRemoval) -> Option<Self> {
        let ready = order.status.conditions.get(READY).cloned().unwrap_or_default();
        let state = if ready.reason == reason::ERROR {
            RemovalState::Failed
        } else if order.status.held_removals.is_empty() {
            RemovalState::UnderWay
        } else {
            RemovalState::AwaitsApproval
        };
        Some(Self {
            bundle: labels::key(order, labels::BUNDLE_NAMESPACE, labels::BUNDLE_NAME)?,
            cluster: labels::key(order, labels::CLUSTER_NAMESPACE, labels::CLUSTER)?,
            source: SourceKey::behind(order),
            state,
            message: shortened(ready.message, MESSAGE_BYTES),
        })
    }

    /// Its source, or the Bundle if that was applied by hand.
    pub fn owner(&self) -> Subject {
        self.source.clone().map_or_else(|| Subject::Bundle(self.bundle.clone()), Subject::Source)
    }

    fn subjects(&self) -> [Subject; 2] {
        [self.owner(), Subject::Cluster(self.cluster.clone())]
    }

    fn place(&self) -> (Key, Key) {
        (self.cluster.clone(), self.bundle.clone())
    }
}

impl Ledger {
    pub fn replace_removal(&mut self, old: Option<OpenRemoval>, new: Option<OpenRemoval>) {
        if old == new {
            return;
        }
        let is_finished = new.is_none();
        if let Some(old) = old {
            for subject in old.subjects() {
                let open = self.removals.entry(subject.clone()).or_default();
                open.remove(&old.place());
                let was_the_last = open.is_empty();
                if was_the_last {
                    self.removals.remove(&subject);
                }
                touch(
                    &mut self.touched,
                    subject,
                    if is_finished && was_the_last { Urgency::Now } else { Urgency::Paced },
                );
            }
        }
        if let Some(new) = new.map(Arc::new) {
            for subject in new.subjects() {
                self.removals.entry(subject.clone()).or_default().insert(new.place(), new.clone());
                touch(&mut self.touched, subject, Urgency::Paced);
            }
        }
    }

    pub fn open_removals(&self, subject: &Subject) -> impl Iterator<Item = &OpenRemoval> + use<'_> {
        self.removals.get(subject).into_iter().flat_map(BTreeMap::values).map(Arc::as_ref)
    }

    /// Those that Ready waits for. An offline cluster cannot answer, and Fleet's agent never does.
    pub fn awaited_removals(&self, subject: &Subject) -> impl Iterator<Item = &OpenRemoval> + use<'_> {
        self.open_removals(subject).filter(|removal| {
            self.standings.get(&removal.cluster).is_some_and(|standing| !standing.is_absent() && !standing.is_fleets)
        })
    }

    /// Whether a cluster's removals are waited for changes with its standing.
    pub(super) fn touch_removals_on(&mut self, cluster: &Key) {
        let owners: Vec<_> = self.open_removals(&Subject::Cluster(cluster.clone())).map(OpenRemoval::owner).collect();
        for owner in owners {
            touch(&mut self.touched, owner, Urgency::Paced);
        }
    }
}
