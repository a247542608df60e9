//! The status of a GitRepo or HelmOp. `ready` decides its Ready condition.

mod details;
mod ready;
mod view;

use fleet_crds::condition::{ACCEPTED, GIT_POLLING, POLLED, RECONCILING, STALLED, reason, shortened};
use fleet_crds::{
    BundleState, Condition, GitRepo, GitRepoStatus, HeldRemoval, HelmOp, HelmOpStatus, Key, Problem, Signature,
    SourceDisplay, SourceStatus,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use self::details::add_details;
pub use self::ready::{is_propagated, is_targeted};
use self::view::{Progress, SourceView, progress};
use super::bundle;
use super::summary::{self, Naming};
use crate::index::deployments::{DeploymentIndex, SourceEntry};
use crate::index::source_key::SourceKind;
use crate::index::sync_report::SyncReport;

const LISTED_PROBLEMS: usize = 20;
const LISTED_WARNINGS: usize = 20;

/// `None` if nothing new is known for sure, so that the stored status is kept. Whatever settles that queues it again.
pub fn of_git_repo(
    git_repo: &GitRepo,
    report: Option<&SyncReport>,
    held_removals: &[HeldRemoval],
    index: &DeploymentIndex,
    now: Timestamp,
) -> Option<GitRepoStatus> {
    let stored = &git_repo.status;
    let source = SourceView::of_git_repo(git_repo, report, held_removals);
    let common = source.status(index, now)?;
    let mut status = GitRepoStatus { common, commit: source.version().into(), ..stored.clone() };
    if let Some(report) = source.report.filter(|report| !report.version.is_empty()) {
        status.polling_commit = report.version.clone();
        if report.commit_details.is_some() || report.version != stored.commit {
            status.commit_details = report.commit_details.clone();
        }
    }
    if let Some(rollback) = source.rollback {
        status.polling_commit.clone_from(&rollback.from);
    }
    if let Some(report) = source.current_report().filter(|report| !report.in_progress) {
        status.update_generation = report.force_sync_generation;
    }
    let failed = source.errors().any(|problem| !is_only_waiting(problem));
    let is_being_read = source.is_being_read();
    status.git_job_status = if failed {
        "Failed"
    } else if is_being_read {
        "InProgress"
    } else {
        "Current"
    }
    .into();
    if failed || is_being_read {
        status.common.display.state = "GitUpdating".into();
    }
    Some(status)
}

pub fn of_helm_op(
    helm_op: &HelmOp,
    report: Option<&SyncReport>,
    held_removals: &[HeldRemoval],
    index: &DeploymentIndex,
    now: Timestamp,
) -> Option<HelmOpStatus> {
    let source = SourceView::new(
        SourceKind::HelmOp,
        helm_op,
        &helm_op.status.common,
        &helm_op.status.version,
        report,
        held_removals,
    );
    Some(HelmOpStatus { common: source.status(index, now)?, version: source.version().into() })
}

impl SourceView<'_> {
    fn status(&self, index: &DeploymentIndex, now: Timestamp) -> Option<SourceStatus> {
        let empty = SourceEntry::default();
        let entry = index.sources.get(&self.key).unwrap_or(&empty);
        let progress = self.bundles().map(|(bundle, generation)| progress(index, &bundle, generation)).max();
        let progress = progress.unwrap_or(Progress::Done);
        if self.keeps_stored_status(progress, index, entry) {
            return None;
        }
        let bundle_problems = self.bundles().filter_map(|(bundle, _)| {
            let problem = index.targeting(&bundle)?.problem.clone()?;
            let message = format!("Bundle {}: {}", bundle.name, problem.message);
            Some(Problem { bundle: bundle.name.to_string(), message, ..problem })
        });
        let problems: Vec<_> = self.errors().cloned().chain(bundle_problems).collect();
        let summary = summary::summary(index, &entry.counts, Naming::Bundle, &self.stored.summary, now);
        let clusters = entry.clusters.all.len() as i64;
        let mut status = SourceStatus {
            conditions: self.stored.conditions.clone(),
            observed_generation: self.generation(),
            last_polling_triggered: self.last_polling_triggered(now),
            resource_counts: entry.counts.resources,
            warnings: self.warnings(index),
            signatures: self.signatures(),
            desired_ready_clusters: clusters,
            ready_clusters: clusters - entry.clusters.unready.len() as i64,
            held_removals: self.held_removals.to_vec(),
            actions: self.stored.actions.clone(),
            summary,
            ..SourceStatus::default()
        };
        let ready = self.ready(&problems, progress, index, entry, &status);
        let stalled = problems.iter().any(|problem| !is_only_waiting(problem))
            || has_permanent_failure(entry)
            || self.rollback.is_some()
            || !entry.rollbacks.is_empty();
        status.display = display(&status, &ready, stalled);
        for condition in self.conditions(ready, stalled) {
            status.conditions.set(condition, now);
        }
        let shorten = |problem: Problem| Problem { message: shortened(problem.message, 1024), ..problem };
        // A Bundle that only waits, as for its values Secret, is in the Ready message but is no fault.
        let errors = problems.into_iter().filter(|problem| problem.reason != reason::PROGRESSING);
        status.problems = errors.take(LISTED_PROBLEMS).map(shorten).collect();
        add_details(&mut status, index, entry);
        Some(status)
    }

    fn conditions(&self, ready: Condition, stalled: bool) -> [Condition; 5] {
        let unless = |r#type, problem: Option<&Problem>| match problem {
            Some(problem) => Condition::failed(r#type, &problem.message),
            None => Condition::new(r#type, true),
        };
        // kstatus reads these two: Stalled as failed, Reconciling as in progress.
        let echo = |r#type, applies| {
            if applies {
                Condition::new(r#type, true).because(&ready.reason, &ready.message)
            } else {
                Condition::new(r#type, false)
            }
        };
        let polling = if self.key.kind == SourceKind::GitRepo { GIT_POLLING } else { POLLED };
        let report = self.current_report();
        [
            ready.clone(),
            unless(ACCEPTED, report.and_then(|report| report.rejection.as_ref())),
            unless(polling, report.and_then(|report| report.fetch_error.as_ref())),
            echo(RECONCILING, !ready.is_true() && !stalled),
            echo(STALLED, stalled),
        ]
    }

    fn last_polling_triggered(&self, now: Timestamp) -> Option<Time> {
        let failed_before = [GIT_POLLING, POLLED].iter().any(|r#type| self.stored.conditions.is_false(r#type));
        let fails = self.current_report().is_some_and(|report| report.fetch_error.is_some());
        let changed = self.version() != self.stored_version || fails != failed_before;
        if changed { Some(Time(now)) } else { self.stored.last_polling_triggered.clone() }
    }

    fn signatures(&self) -> Vec<Signature> {
        match self.report.and_then(|report| report.signatures.as_ref()) {
            Some(signatures) => signatures.clone(),
            None if self.version() == self.stored_version => self.stored.signatures.clone(),
            None => Vec::new(),
        }
    }

    fn warnings(&self, index: &DeploymentIndex) -> Vec<String> {
        let Some(report) = self.report else { return self.stored.warnings.clone() };
        let of_bundle = |(key, _): (Key, i64)| {
            bundle::warnings(index, &key).map(move |text| format!("Bundle {}: {text}", key.name))
        };
        let all = report.warnings.iter().cloned().chain(self.bundles().flat_map(of_bundle));
        all.take(LISTED_WARNINGS).map(|text| shortened(text, 512)).collect()
    }
}

/// It keeps a source from being Ready, but nothing is broken.
fn is_only_waiting(problem: &Problem) -> bool {
    [reason::PROGRESSING, reason::PAUSED, reason::REMOVAL_HELD].contains(&problem.reason.as_str())
}

/// The worst deployment fails in a way that no retry will fix.
fn has_permanent_failure(entry: &SourceEntry) -> bool {
    entry.counts.in_state(BundleState::ErrApplied).next().is_some_and(|placement| {
        placement.wait_reason().is_some_and(|wait| wait.reason == reason::TEMPLATE_ERROR)
            || placement.report().is_some_and(|report| report.status.conditions.is_true(STALLED))
    })
}

fn display(status: &SourceStatus, ready: &Condition, stalled: bool) -> SourceDisplay {
    let message = match status.summary.non_ready_resources.first() {
        Some(worst) if !stalled => worst.message.as_str(),
        _ if ready.is_true() => "",
        _ => &ready.message,
    };
    SourceDisplay {
        ready_bundle_deployments: summary::fraction(&status.summary),
        state: summary::display_state(&status.summary),
        message: shortened(message.into(), 1024),
        error: stalled || status.summary.err_applied > 0,
    }
}
