//! Tells `reconcile::images` whether a sync has accepted a commit.

use std::sync::Arc;

use fleet_crds::condition::reason::{DISALLOWED, UNVERIFIED};

use super::GitRepoSync;
use crate::index::image_reports::{ImageSource, ReadCommit, SyncOutcome};
use crate::index::sync_report::SyncReport;
use crate::reconcile::fetch::progress::SyncProgress;

impl GitRepoSync<'_> {
    pub(super) fn report_to_image_updates(&self, progress: &mut SyncProgress) {
        let report = &progress.report;
        let is_concerned =
            |read: &ReadCommit| !read.declarations.is_empty() || self.git_repo.spec.image_commits().is_some();
        let sync = match (obstacle(report), progress.read_commit.take()) {
            (Some(obstacle), _) => SyncOutcome::Stopped(obstacle),
            (None, None) if !report.in_progress => SyncOutcome::Stopped("the commit cannot be read"),
            (None, Some(read)) if !is_concerned(&read) => {
                SyncOutcome::Unconcerned { is_complete: read.declarations.is_complete }
            }
            (None, Some(read)) if !report.in_progress => SyncOutcome::Accepted(Arc::new(read)),
            (None, _) => SyncOutcome::Unfinished,
        };
        let source = ImageSource { uid: report.uid.clone(), generation: report.generation, sync };
        self.fetcher.context.image_sources.update(self.source, |stored| *stored = source);
    }
}

fn obstacle(report: &SyncReport) -> Option<&'static str> {
    let is_refusal = |reason: &str| [DISALLOWED, UNVERIFIED].contains(&reason);
    if report.rejection.is_some()
        || report.problems.iter().chain(&report.fetch_error).any(|problem| is_refusal(&problem.reason))
    {
        Some("the GitRepo's sync is refused")
    } else if report.fetch_error.is_some() {
        Some("the repository cannot be fetched")
    } else if report.rollback.is_some() {
        // Any new commit would end the rollback, and deploy again what it took back.
        Some("the commit that git is at is rolled back")
    } else {
        None
    }
}
