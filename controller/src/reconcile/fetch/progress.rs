//! Collects the errors and warnings of one sync into its report.

use anyhow::Result;
use fleet_crds::Problem;
use fleet_crds::condition::reason;
use kube::Resource;

use crate::context::Context;
use crate::index::image_reports::ReadCommit;
use crate::index::source_key::SourceKey;
use crate::index::sync_report::SyncReport;

/// An error of a sync. A transient one is retried with backoff; any other waits for a change that wakes the source.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{}", problem.message)]
pub struct SyncError {
    pub problem: Box<Problem>,
    pub transient: bool,
}

impl SyncError {
    pub fn new(reason: &str, message: impl ToString) -> Self {
        Self {
            problem: Box::new(Problem { reason: reason.into(), message: message.to_string(), ..Problem::default() }),
            transient: false,
        }
    }

    /// Whether no newer version can be had, while the last one goes on deploying and can be rolled back.
    pub fn keeps_last_version(&self) -> bool {
        [reason::FETCH_FAILED, reason::UNVERIFIED].contains(&self.problem.reason.as_str())
    }

    pub fn transient(self) -> Self {
        Self { transient: true, ..self }
    }
}

/// The report of a sync that is under way.
pub struct SyncProgress {
    pub report: SyncReport,
    /// The first fault that calls for another try.
    pub retry: Option<String>,
    /// Set once the folders of a GitRepo's commit have been found.
    pub read_commit: Option<ReadCommit>,
}

impl SyncProgress {
    pub fn new(source: &impl Resource, force_sync_generation: i64) -> Self {
        let uid = source.meta().uid.clone().unwrap_or_default();
        let generation = source.meta().generation.unwrap_or_default();
        Self {
            report: SyncReport { uid, generation, force_sync_generation, ..SyncReport::default() },
            retry: None,
            read_commit: None,
        }
    }

    pub fn add(&mut self, error: SyncError) {
        let problem = self.track_retry(error);
        self.report.problems.push(problem);
    }

    /// Records why the source as a whole could not be read.
    pub fn stop(&mut self, error: SyncError) {
        let keeps_last_version = error.keeps_last_version();
        let problem = Some(self.track_retry(error));
        if keeps_last_version {
            self.report.fetch_error = problem;
        } else {
            self.report.rejection = problem;
        }
    }

    fn track_retry(&mut self, error: SyncError) -> Problem {
        if error.transient && self.retry.is_none() {
            self.retry = Some(error.problem.message.clone());
        }
        *error.problem
    }

    /// Hands the report to `reconcile::source`. An error has the queue try again, ever more slowly.
    pub fn publish(mut self, context: &Context, source: &SourceKey) -> Result<()> {
        // Bundles are written side by side, and the order of their errors must not change a status.
        self.report.problems.sort_by(|a, b| {
            let is_consequence = |problem: &Problem| problem.reason == reason::REMOVAL_HELD;
            (is_consequence(a), &a.path, &a.message).cmp(&(is_consequence(b), &b.path, &b.message))
        });
        self.report.warnings.sort();
        self.report.warnings.dedup();
        context.report_sync(source, self.report);
        match self.retry {
            Some(message) => Err(anyhow::anyhow!(message)),
            None => Ok(()),
        }
    }
}
