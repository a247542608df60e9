//! What becomes of each commit of a GitRepo, and who is told.
//!
//! ```text
//! ledger ─► trial ─► record ─► status.history ─┬─► sources: retain a good commit, return to it from a barred one
//!                                              └─► notifier
//! ```
//! It runs with the GitRepo's status, so a commit is barred on record before anything is rolled back.

pub mod notifier;
mod record;
mod trial;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fleet_crds::{GitRepo, GitRepoStatus, Key};
use jiff::Timestamp;
use parking_lot::Mutex;

use self::notifier::Deliveries;
use self::trial::{Hearing, Trial};
use crate::ledger::Ledger;
use crate::notes::Notes;
use crate::sync_report::{SourceKey, SyncReport};

#[derive(Default)]
pub struct History {
    /// The latest copy that `sources` has made of each GitRepo's bundles.
    pub retained: Notes<SourceKey, Retained>,
    pub deliveries: Notes<SourceKey, Deliveries>,
    trials: Mutex<BTreeMap<SourceKey, Trial>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Retained {
    pub uid: String,
    pub commit: String,
    pub digest: String,
}

/// What a GitRepo's new status was made from.
pub struct Evidence<'a> {
    pub key: &'a SourceKey,
    pub git_repo: &'a GitRepo,
    pub report: Option<&'a SyncReport>,
    pub ledger: &'a Ledger,
    /// Every Bundle is read and passed on, and no removal is outstanding.
    pub is_passed_on: bool,
    pub heard: &'a dyn Fn(&Key) -> Option<Heartbeats>,
    /// When the hub's API server last failed this controller.
    pub hub_outage: Option<Instant>,
}

/// How steadily a cluster's agent has checked in.
#[derive(Clone, Copy)]
pub struct Heartbeats {
    pub latest: Instant,
    /// From then on, its link to the hub is in doubt.
    pub overdue_at: Instant,
    /// The sum of the silences that ended with an overdue heartbeat.
    pub out_of_touch: Duration,
}

impl History {
    /// Adds history, rollback and notifications to the status. Answers when to do so again though nothing changes.
    pub fn continue_in(&self, status: &mut GitRepoStatus, evidence: &Evidence<'_>, now: Timestamp) -> Option<Duration> {
        let Evidence { key, git_repo, report, .. } = evidence;
        let mut again = None;
        if let Some(report) = report.filter(|report| !report.version.is_empty() || report.rollback.is_some()) {
            let mut trials = self.trials.lock();
            let trial = trials.entry((*key).clone()).or_default();
            let Hearing { finding, next } = trial.hear(evidence, status, Instant::now());
            record::advance(git_repo, status, report.rollback.as_ref(), finding, now);
            again = next;
        }
        let retained = self.retained.get(key).filter(|note| Some(&note.uid) == git_repo.metadata.uid.as_ref());
        record::tidy(git_repo, status, retained.as_deref());
        self.deliveries.get(key).unwrap_or_default().show_in(git_repo, status);
        again
    }

    pub fn forget(&self, key: &SourceKey) {
        self.trials.lock().remove(key);
        self.retained.remove_if(key, || true);
        self.deliveries.remove_if(key, || true);
    }
}
