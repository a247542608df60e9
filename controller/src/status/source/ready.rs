//! Decides whether a GitRepo or HelmOp is Ready.
//!
//! Ready means that the commit or chart version that was read, its removals included, is applied and healthy on every targeted
//! cluster. What cannot be confirmed is not Ready. Each agent reports whether its deployment is ready, and
//! `index/deployments/state.rs` overrules that where the cluster is offline or the report is for an earlier version.

use fleet_crds::condition::{READY, reason, shortened};
use fleet_crds::{Condition, GitRepo, HeldRemoval, Key, Problem, Rollback, SourceStatus};

use super::view::{Progress, SourceView, progress};
use crate::index::deployments::{DeploymentIndex, SourceEntry, StatusKey};
use crate::index::source_key::SourceKind;
use crate::index::sync_report::SyncReport;
use crate::status::{removals, summary};

const NAMED_PROBLEMS: usize = 3;

impl SourceView<'_> {
    /// Collects every cause that keeps the source from being Ready. The first gives the condition its reason.
    pub fn ready(
        &self,
        problems: &[Problem],
        progress: Progress,
        index: &DeploymentIndex,
        entry: &SourceEntry,
        status: &SourceStatus,
    ) -> Condition {
        let mut causes: Vec<(&str, String)> = Vec::new();
        if self.metadata.deletion_timestamp.is_some() {
            causes.push((reason::PROGRESSING, "removing its bundles".into()));
        }
        if let Some(Rollback { from, to, reason, .. }) = self.rollback {
            let message = format!("behind git: commit {from:.12} is rolled back to {to:.12}, since {reason}");
            causes.push((reason::ROLLED_BACK, message));
        }
        if let Some(((bundle, rollback), _)) = entry.rollbacks.first_key_value() {
            let others = entry.rollbacks.keys().filter(|(other, _)| other != bundle).count();
            let more = if others > 0 { format!(" (and {others} more)") } else { String::new() };
            let behind = if self.key.kind == SourceKind::GitRepo { "behind git: " } else { "" };
            let message = format!("{behind}the bundle {} is rolled back{more}, since {}", bundle.name, rollback.reason);
            causes.push((reason::ROLLED_BACK, message));
        }
        for problem in problems.iter().take(NAMED_PROBLEMS) {
            causes.push((&problem.reason, shortened(problem.message.clone(), 1024)));
        }
        if let Some(more) = problems.get(NAMED_PROBLEMS) {
            causes.push((&more.reason, format!("and {} more in status.problems", problems.len() - NAMED_PROBLEMS)));
        }
        for hold in self.held_removals {
            causes.push((reason::AWAITING_APPROVAL, self.call_for_approval(hold)));
        }
        if self.is_being_read() {
            causes.push((reason::PROGRESSING, format!("reading {}", self.version_in_words())));
        }
        let worst = summary::reason(&entry.counts);
        if let Some(reason) = &worst {
            let place = if entry.bundles.len() > 1 { summary::on_cluster_of_bundle } else { summary::on_cluster };
            causes.push((reason, summary::ready_message(&status.summary, place)));
        } else if causes.is_empty() && progress != Progress::Done {
            causes.push((reason::PROGRESSING, format!("passing {} on to its clusters", self.version_in_words())));
        } else if causes.is_empty() && (!entry.with_held_deletions.is_empty() || self.has_dropped_bundles(index)) {
            causes.push((reason::PROGRESSING, "removing what is no longer wanted, as far as no pause holds it".into()));
        }
        // Removals that await approval have been named above.
        let unfinished = removals::unfinished(index, &StatusKey::Source(self.key.clone()));
        if let Some((cause, message)) = unfinished
            && (self.held_removals.is_empty() || cause == reason::REMOVAL_FAILED)
        {
            causes.push((cause, message));
        }
        match causes.first() {
            Some((reason, _)) => {
                let messages: Vec<_> = causes.iter().map(|(_, message)| message.as_str()).collect();
                Condition::new(READY, false).because(reason, messages.join("; "))
            }
            None if entry.counts.is_empty() => {
                Condition::new(READY, true).because(reason::NO_TARGETS, "no cluster matches its targets")
            }
            None => Condition::new(READY, true),
        }
    }

    /// After a restart, or while a reconcile is due, the stored status is the better one unless something is known to
    /// be wrong.
    pub fn keeps_stored_status(&self, progress: Progress, index: &DeploymentIndex, entry: &SourceEntry) -> bool {
        let describes_the_same =
            self.stored.observed_generation == self.generation() && self.version() == self.stored_version;
        let was_ready = self.stored.conditions.is_true(READY);
        if !describes_the_same || self.metadata.deletion_timestamp.is_some() {
            return false;
        }
        if was_ready && self.awaits_removals(index) {
            return false;
        }
        match self.report {
            None => !was_ready || entry.counts.all_ready(),
            Some(_) if was_ready && (!self.held_removals.is_empty() || self.has_dropped_bundles(index)) => false,
            Some(_) if self.is_being_read() || self.errors().next().is_some() => false,
            Some(_) => match progress {
                Progress::NotBegun => !was_ready || entry.counts.all_ready(),
                Progress::Stale => entry.counts.all_ready(),
                Progress::Writing | Progress::Done => false,
            },
        }
    }

    fn call_for_approval(&self, hold: &HeldRemoval) -> String {
        let kind = format!("{:?}", self.key.kind).to_lowercase();
        let Key { namespace, name } = &self.key.key;
        format!(
            "{}: revert that, or run `fleetctl approve {kind}/{name} -n {namespace} --id {}`",
            hold.message, hold.id
        )
    }
}

/// Whether the commit is read and its Bundles are targeted, so that no cause in the status is the previous commit's.
pub fn is_targeted(git_repo: &GitRepo, report: &SyncReport, index: &DeploymentIndex) -> bool {
    let source = SourceView::of_git_repo(git_repo, Some(report), &[]);
    let is_done = |(bundle, generation): (Key, i64)| progress(index, &bundle, generation) == Progress::Done;
    !source.is_being_read() && source.bundles().all(is_done)
}

/// Whether only its deployments can keep a GitRepo's commit from being Ready. A failed poll says nothing about it.
pub fn is_propagated(
    git_repo: &GitRepo,
    report: Option<&SyncReport>,
    held_removals: &[HeldRemoval],
    index: &DeploymentIndex,
) -> bool {
    let source = SourceView::of_git_repo(git_repo, report, held_removals);
    let is_read = |report: &SyncReport| !report.in_progress && report.rejection.is_none() && report.problems.is_empty();
    source.current_report().is_some_and(is_read)
        && held_removals.is_empty()
        && !source.has_dropped_bundles(index)
        && !source.awaits_removals(index)
        && index.sources.get(&source.key).is_none_or(|entry| entry.with_held_deletions.is_empty())
        && source.bundles().all(|(bundle, generation)| {
            progress(index, &bundle, generation) == Progress::Done
                && index.targeting(&bundle).is_some_and(|targeting| targeting.problem.is_none())
        })
}
