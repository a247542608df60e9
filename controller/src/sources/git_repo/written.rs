//! Tells the deployer whether a GitRepo's Bundles are all of one version, which any deletion waits for.

use fleet_crds::Key;
use fleet_crds::condition::reason::{AWAITING_APPROVAL, REMOVAL_HELD};

use super::Pass;
use crate::sync_report::{SyncReport, Written};

impl Pass<'_> {
    /// Each write of a Bundle brings one more pass over the same version, which is no news.
    pub(super) fn begin_writing(&self, report: &SyncReport) {
        self.sources.hub.written.update(self.source, |written| {
            written.is_done &= written.uid == report.uid && written.version == version_of(report);
        });
    }

    /// Bundles that depend on each other must be seen to go together.
    pub(super) fn begin_deleting(&self) {
        self.sources.hub.written.update(self.source, |written| written.is_done = false);
    }

    /// A pass that is superseded stops anywhere, and leaves this to the next.
    pub(super) fn end_writing(&self, report: &SyncReport) {
        if !self.is_superseded() {
            let is_a_hold = |reason: &str| [REMOVAL_HELD, AWAITING_APPROVAL].contains(&reason);
            self.note_done(report, report.problems.iter().any(|problem| !is_a_hold(&problem.reason)));
        }
    }

    /// The repository cannot be read. What this process wrote in full is still of one version.
    pub(super) fn end_without_writing(&self, report: &SyncReport) {
        if !self.sources.hub.written.get(self.source).is_some_and(|last| last.is_done && last.uid == report.uid) {
            self.note_done(report, true);
        }
    }

    /// The commit that all Bundles are of, if this process has written them for the present spec.
    pub(super) fn commit_written_in_full(&self) -> Option<String> {
        let (written, metadata) = (self.sources.hub.written.get(self.source)?, &self.git_repo.metadata);
        let is_about_it = (Some(&written.uid), Some(written.version.0)) == (metadata.uid.as_ref(), metadata.generation);
        (is_about_it && written.is_done && !written.is_faulty).then(|| written.version.1.clone())
    }

    fn note_done(&self, report: &SyncReport, is_faulty: bool) {
        let keyed = |(name, generation): (String, i64)| (Key::new(&self.source.key.namespace, &name), generation);
        // Nothing moves into a Bundle that has left git, however long a pause or the brake keeps it.
        let dropped = report.dropped.as_ref().filter(|dropped| !dropped.in_doubt);
        let stays = |(name, _): &(String, i64)| dropped.is_none_or(|dropped| !dropped.bundles.contains_key(name));
        let bundles = self.owner.generations().into_iter().filter(stays).map(keyed).collect();
        let done = Written { uid: report.uid.clone(), version: version_of(report), is_done: true, is_faulty, bundles };
        self.sources.hub.written.update(self.source, |written| *written = done);
    }
}

fn version_of(report: &SyncReport) -> (i64, String) {
    (report.generation, report.version.clone())
}
