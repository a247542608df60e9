//! The status of a GitRepo or HelmOp, and the rule for when it is Ready.

use fleet_crds::condition::{ACCEPTED, GIT_POLLING, POLLED, READY, RECONCILING, STALLED, reason, shortened};
use fleet_crds::{
    BundleState, Condition, GitRepo, GitRepoStatus, HeldRemoval, HelmOp, HelmOpStatus, Key, Problem, Rollback,
    SourceDisplay, SourceStatus,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;

use super::summary::{self, Naming};
use super::{bundle, removals, resources, size};
use crate::ledger::{Ledger, SourceBook, Subject};
use crate::sync_report::{SourceKey, SourceKind, SyncReport};

const LISTED_PROBLEMS: usize = 20;
const LISTED_WARNINGS: usize = 20;
const NAMED_PROBLEMS: usize = 3;
const LISTED_CLUSTERS: usize = 200;

/// A source as it is stored, and what reading it came to.
struct Source<'a> {
    key: SourceKey,
    metadata: &'a ObjectMeta,
    stored: &'a SourceStatus,
    stored_version: &'a str,
    /// None until this process has read the source.
    report: Option<&'a SyncReport>,
    holds: &'a [HeldRemoval],
    rollback: Option<&'a Rollback>,
}

/// None if nothing new is known for sure. Whatever settles that will ask again.
pub fn of_git_repo(
    git_repo: &GitRepo,
    report: Option<&SyncReport>,
    holds: &[HeldRemoval],
    ledger: &Ledger,
    now: Timestamp,
) -> Option<GitRepoStatus> {
    let stored = &git_repo.status;
    let source = Source::of_git_repo(git_repo, report, holds);
    let common = source.status(ledger, now)?;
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
    let failed = source.faults().any(|problem| !is_a_wait(problem));
    status.git_job_status = if failed {
        "Failed"
    } else if source.is_being_read() {
        "InProgress"
    } else {
        "Current"
    }
    .into();
    if status.git_job_status != "Current" {
        status.common.display.state = "GitUpdating".into();
    }
    Some(status)
}

/// Whether only its deployments can keep a GitRepo's commit from being Ready. A failed poll says nothing about it.
pub fn is_passed_on(git_repo: &GitRepo, report: Option<&SyncReport>, holds: &[HeldRemoval], ledger: &Ledger) -> bool {
    let source = Source::of_git_repo(git_repo, report, holds);
    let is_read = |report: &SyncReport| !report.in_progress && report.rejection.is_none() && report.problems.is_empty();
    source.current_report().is_some_and(is_read)
        && holds.is_empty()
        && !source.has_dropped_bundles(ledger)
        && !source.awaits_removals(ledger)
        && ledger.sources.get(&source.key).is_none_or(|book| book.holding_objects.is_empty())
        && source.bundles().all(|(bundle, generation)| {
            progress(ledger, &bundle, generation) == Progress::Done
                && ledger.targeting(&bundle).is_some_and(|targeting| targeting.problem.is_none())
        })
}

pub fn of_helm_op(
    helm_op: &HelmOp,
    report: Option<&SyncReport>,
    holds: &[HeldRemoval],
    ledger: &Ledger,
    now: Timestamp,
) -> Option<HelmOpStatus> {
    let source =
        Source::new(SourceKind::HelmOp, helm_op, &helm_op.status.common, &helm_op.status.version, report, holds);
    Some(HelmOpStatus { common: source.status(ledger, now)?, version: source.version().into() })
}

/// How far targeting has come with the Bundles of the version that was read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Done,
    /// It was done, but a cluster or Bundle has changed since.
    Stale,
    Writing,
    NotBegun,
}

impl<'a> Source<'a> {
    fn new(
        kind: SourceKind,
        object: &'a impl kube::Resource,
        stored: &'a SourceStatus,
        stored_version: &'a str,
        report: Option<&'a SyncReport>,
        holds: &'a [HeldRemoval],
    ) -> Self {
        let metadata = object.meta();
        let report = report.filter(|report| Some(&report.uid) == metadata.uid.as_ref());
        Self {
            key: SourceKey { kind, key: Key::of(object) },
            metadata,
            stored,
            stored_version,
            report,
            holds,
            rollback: None,
        }
    }

    fn of_git_repo(git_repo: &'a GitRepo, report: Option<&'a SyncReport>, holds: &'a [HeldRemoval]) -> Self {
        let stored = &git_repo.status;
        let source = Self::new(SourceKind::GitRepo, git_repo, &stored.common, &stored.commit, report, holds);
        let telling = source.report.filter(|report| !report.version.is_empty() || report.rollback.is_some());
        Self { rollback: telling.map_or(&stored.rollback, |report| &report.rollback).as_ref(), ..source }
    }

    fn status(&self, ledger: &Ledger, now: Timestamp) -> Option<SourceStatus> {
        let empty = SourceBook::default();
        let book = ledger.sources.get(&self.key).unwrap_or(&empty);
        let progress = self.bundles().map(|(bundle, generation)| progress(ledger, &bundle, generation)).max();
        let progress = progress.unwrap_or(Progress::Done);
        if self.would_only_guess(progress, ledger, book) {
            return None;
        }
        let bundle_problems = self.bundles().filter_map(|(bundle, _)| {
            let problem = ledger.targeting(&bundle)?.problem.clone()?;
            Some(Problem { message: format!("Bundle {}: {}", bundle.name, problem.message), ..problem })
        });
        let problems: Vec<_> = self.faults().cloned().chain(bundle_problems).collect();
        let summary = summary::summary(ledger, &book.tally, Naming::Bundle, &self.stored.summary, now);
        let clusters = book.clusters.all.len() as i64;
        let mut status = SourceStatus {
            conditions: self.stored.conditions.clone(),
            observed_generation: self.generation(),
            last_polling_triggered: self.last_polling_triggered(now),
            resource_counts: book.tally.resources,
            warnings: self.warnings(ledger),
            desired_ready_clusters: clusters,
            ready_clusters: clusters - book.clusters.unready.len() as i64,
            held_removals: self.holds.to_vec(),
            summary,
            ..SourceStatus::default()
        };
        let ready = self.ready(&problems, progress, ledger, book, &status);
        let stalled =
            problems.iter().any(|problem| !is_a_wait(problem)) || has_given_up(book) || self.rollback.is_some();
        status.display = display(&status, &ready, stalled);
        for condition in self.conditions(ready, stalled) {
            status.conditions.set(condition, now);
        }
        let shorten = |problem: Problem| Problem { message: shortened(problem.message, 1024), ..problem };
        // A Bundle that only waits, as for its values Secret, is in the Ready message but is no fault.
        let faults = problems.into_iter().filter(|problem| problem.reason != reason::PROGRESSING);
        status.problems = faults.take(LISTED_PROBLEMS).map(shorten).collect();
        add_details(&mut status, ledger, book);
        Some(status)
    }

    /// After a restart, or while a pass is due, the stored status is the better one unless something is known to be wrong.
    fn would_only_guess(&self, progress: Progress, ledger: &Ledger, book: &SourceBook) -> bool {
        let describes_the_same =
            self.stored.observed_generation == self.generation() && self.version() == self.stored_version;
        let was_ready = self.stored.conditions.is_true(READY);
        match self.report {
            _ if !describes_the_same || self.metadata.deletion_timestamp.is_some() => false,
            _ if was_ready && self.awaits_removals(ledger) => false,
            None => !was_ready || book.tally.all_ready(),
            Some(_) if was_ready && (!self.holds.is_empty() || self.has_dropped_bundles(ledger)) => false,
            Some(_) if self.is_being_read() || self.faults().next().is_some() => false,
            Some(_) => match progress {
                Progress::NotBegun => !was_ready || book.tally.all_ready(),
                Progress::Stale => book.tally.all_ready(),
                Progress::Writing | Progress::Done => false,
            },
        }
    }

    fn ready(
        &self,
        problems: &[Problem],
        progress: Progress,
        ledger: &Ledger,
        book: &SourceBook,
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
        causes.extend(
            problems
                .iter()
                .take(NAMED_PROBLEMS)
                .map(|problem| (problem.reason.as_str(), shortened(problem.message.clone(), 1024))),
        );
        if let Some(more) = problems.get(NAMED_PROBLEMS) {
            causes.push((&more.reason, format!("and {} more in status.problems", problems.len() - NAMED_PROBLEMS)));
        }
        causes.extend(self.holds.iter().map(|hold| (reason::AWAITING_APPROVAL, self.call_for_approval(hold))));
        if self.is_being_read() {
            causes.push((reason::PROGRESSING, format!("reading {}", self.version_in_words())));
        }
        let worst = summary::reason(&book.tally);
        if let Some(reason) = &worst {
            let place = if book.bundles.len() > 1 { summary::on_cluster_of_bundle } else { summary::on_cluster };
            causes.push((reason, summary::ready_message(&status.summary, place)));
        } else if causes.is_empty() && progress != Progress::Done {
            causes.push((reason::PROGRESSING, format!("passing {} on to its clusters", self.version_in_words())));
        } else if causes.is_empty() && (!book.holding_objects.is_empty() || self.has_dropped_bundles(ledger)) {
            causes.push((reason::PROGRESSING, "removing what is no longer wanted, as far as no pause holds it".into()));
        }
        // A hold has said already what its orders wait for.
        let unfinished = removals::unfinished(ledger, &Subject::Source(self.key.clone()));
        causes.extend(unfinished.filter(|(reason, _)| self.holds.is_empty() || *reason == reason::REMOVAL_FAILED));
        match causes.first() {
            Some((reason, _)) => {
                let messages: Vec<_> = causes.iter().map(|(_, message)| message.as_str()).collect();
                Condition::new(READY, false).because(reason, messages.join("; "))
            }
            None if book.tally.is_empty() => {
                Condition::new(READY, true).because(reason::NO_TARGETS, "no cluster matches its targets")
            }
            None => Condition::new(READY, true),
        }
    }

    fn call_for_approval(&self, hold: &HeldRemoval) -> String {
        let (kind, Key { namespace, name }) = (format!("{:?}", self.key.kind).to_lowercase(), &self.key.key);
        format!(
            "{}: revert that, or run `fleetctl approve {kind}/{name} -n {namespace} --id {}`",
            hold.message, hold.id
        )
    }

    /// Bundles that have left git, and whose removal is not ordered yet.
    fn has_dropped_bundles(&self, ledger: &Ledger) -> bool {
        let Some(report) = self.report else { return false };
        let deployed = ledger.sources.get(&self.key).into_iter().flat_map(|book| book.bundles.keys());
        let mut deleted = deployed.filter(|bundle| !report.bundles.contains_key(&*bundle.name));
        report.dropped.as_ref().is_some_and(|dropped| !dropped.bundles.is_empty())
            || deleted.any(|bundle| ledger.awaits_retirement(bundle))
    }

    fn awaits_removals(&self, ledger: &Ledger) -> bool {
        ledger.awaited_removals(&Subject::Source(self.key.clone())).next().is_some()
    }

    fn conditions(&self, ready: Condition, stalled: bool) -> [Condition; 5] {
        let unless = |r#type, problem: Option<&Problem>| match problem {
            Some(problem) => Condition::failed(r#type, &problem.message),
            None => Condition::new(r#type, true),
        };
        // kstatus reads these two: Stalled as failed, Reconciling as in progress.
        let echo = |r#type, holds| match holds {
            true => Condition::new(r#type, true).because(&ready.reason, &ready.message),
            false => Condition::new(r#type, false),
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

    fn warnings(&self, ledger: &Ledger) -> Vec<String> {
        let Some(report) = self.report else { return self.stored.warnings.clone() };
        let of_bundle = |(key, _): (Key, i64)| {
            bundle::warnings(ledger, &key).map(move |text| format!("Bundle {}: {text}", key.name))
        };
        let all = report.warnings.iter().cloned().chain(self.bundles().flat_map(of_bundle));
        all.take(LISTED_WARNINGS).map(|text| shortened(text, 512)).collect()
    }

    fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or_default()
    }

    fn current_report(&self) -> Option<&'a SyncReport> {
        self.report.filter(|report| report.generation >= self.generation())
    }

    fn is_being_read(&self) -> bool {
        match (self.report, self.current_report()) {
            (_, Some(report)) => report.in_progress,
            (Some(_), None) => true,
            (None, None) => self.stored.observed_generation != self.generation(),
        }
    }

    fn faults(&self) -> impl Iterator<Item = &'a Problem> + use<'a> {
        let of = |report: &'a SyncReport| report.rejection.iter().chain(&report.fetch_error).chain(&report.problems);
        self.current_report().into_iter().flat_map(of)
    }

    fn bundles(&self) -> impl Iterator<Item = (Key, i64)> {
        let expected = self.report.into_iter().flat_map(|report| &report.bundles);
        expected.map(|(name, generation)| (Key::new(&self.key.key.namespace, name), *generation))
    }

    fn version(&self) -> &'a str {
        self.report
            .map(|report| report.version.as_str())
            .filter(|version| !version.is_empty())
            .unwrap_or(self.stored_version)
    }

    fn version_in_words(&self) -> String {
        match (self.key.kind, self.current_report().map_or("", |report| &report.version)) {
            (SourceKind::GitRepo, "") => "the repository".into(),
            (SourceKind::HelmOp, "") => "the chart".into(),
            (SourceKind::GitRepo, commit) => format!("commit {commit:.12}"),
            (SourceKind::HelmOp, version) => format!("version {version}"),
        }
    }
}

fn progress(ledger: &Ledger, bundle: &Key, generation: i64) -> Progress {
    match ledger.targeting(bundle).filter(|targeting| targeting.generation >= generation) {
        None => Progress::NotBegun,
        Some(targeting) if !targeting.settled => Progress::Writing,
        Some(_) if ledger.is_stale(bundle) => Progress::Stale,
        Some(_) => Progress::Done,
    }
}

/// It keeps a source from being Ready, but nothing is broken.
fn is_a_wait(problem: &Problem) -> bool {
    [reason::PROGRESSING, reason::PAUSED, reason::REMOVAL_HELD].contains(&problem.reason.as_str())
}

/// The worst deployment fails in a way that no retry will mend.
fn has_given_up(book: &SourceBook) -> bool {
    book.tally.in_state(BundleState::ErrApplied).next().is_some_and(|placement| {
        placement.hold().is_some_and(|hold| hold.reason == reason::TEMPLATE_ERROR)
            || placement.report().is_some_and(|report| report.status.conditions.is_true(STALLED))
    })
}

fn display(status: &SourceStatus, ready: &Condition, stalled: bool) -> SourceDisplay {
    let worst = status.summary.non_ready_resources.first().filter(|_| !stalled);
    let message = worst.map_or(if ready.is_true() { "" } else { &ready.message }, |worst| &worst.message);
    SourceDisplay {
        ready_bundle_deployments: summary::fraction(&status.summary),
        state: summary::display_state(&status.summary),
        message: shortened(message.into(), 1024),
        error: stalled || status.summary.err_applied > 0,
    }
}

/// Adds the lists by object and by cluster, as far as they fit.
fn add_details(status: &mut SourceStatus, ledger: &Ledger, book: &SourceBook) {
    let counts_of = |clusters: &mut dyn Iterator<Item = &Key>| {
        let counts = |cluster: &Key| Some((cluster.to_string(), book.clusters.all.get(cluster)?.resources));
        clusters.take(LISTED_CLUSTERS).filter_map(counts).collect()
    };
    let abridge = |status: &mut SourceStatus| {
        status.resources = resources::abridged(ledger, book);
        status.per_cluster_resource_counts = counts_of(&mut book.clusters.unready.iter());
        status.incomplete_state = true;
    };
    match (book.clusters.all.len() <= LISTED_CLUSTERS).then(|| resources::complete(ledger, book)).flatten() {
        Some(resources) => {
            status.resources = resources;
            status.per_cluster_resource_counts = counts_of(&mut book.clusters.all.keys());
        }
        None => abridge(status),
    }
    size::fit(status, |status, _| {
        let has_objects =
            |entry: &fleet_crds::NonReadyResource| entry.modified_status.len().max(entry.non_ready_status.len());
        let most_objects = status.summary.non_ready_resources.iter().map(has_objects).max().unwrap_or_default();
        if !status.incomplete_state {
            abridge(status);
        } else if most_objects > 1 {
            summary::trim(&mut status.summary, 1);
        } else if !status.resources.is_empty() {
            resources::halve(&mut status.resources);
        } else if !status.per_cluster_resource_counts.is_empty() {
            status.per_cluster_resource_counts.clear();
        } else if most_objects > 0 {
            summary::trim(&mut status.summary, 0);
        } else {
            return status.summary.non_ready_resources.pop().is_some();
        }
        true
    });
}
