//! The status of a GitRepo, which also records what becomes of each commit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use fleet_crds::{GitRepo, GitRepoStatus, HeldRemoval};
use fleet_runtime::Cache;
use kube::runtime::events::Event;
use parking_lot::Mutex;

use super::kind::{DecidedStatus, StatusKind, pending_promotions};
use crate::api::status_patch::{self, now};
use crate::context::Context;
use crate::history::commit_health::CommitHealthTracker;
use crate::history::commit_statuses::{self, Stage};
use crate::history::notifications;
use crate::history::record::{self, Observation};
use crate::history::snapshot::{HealthSnapshot, SnapshotRequest};
use crate::index::source_key::SourceKey;
use crate::metrics::Activity;
use crate::removal::brake::{BrakedSource, Review};
use crate::status::{self, events};

/// The fields of the status that the webhook server writes.
const WEBHOOK_FIELDS: [&str; 3] = ["webhookCommit", "lastWebhookTime", "lastVerifiedWebhookTime"];

pub struct GitRepos {
    context: Arc<Context>,
    activity: Activity,
    trackers: Mutex<BTreeMap<SourceKey, CommitHealthTracker>>,
    /// When the hub last failed to take a GitRepo's status. Agents' reports were then likely to fail too.
    last_failed_write: Mutex<Option<Instant>>,
}

/// What the index and the sync report say at one moment, so that Ready and the history never disagree.
struct Snapshot {
    /// Its history, rollback and brake record are yet to be brought up to date.
    status: GitRepoStatus,
    /// `None` unless this process has read a commit, or begun a rollback.
    commit: Option<CommitObservation>,
}

struct CommitObservation {
    health: HealthSnapshot,
    observed: Observation,
    stage: Stage,
}

impl GitRepos {
    pub fn new(context: Arc<Context>, activity: Activity) -> Self {
        Self { context, activity, trackers: Mutex::default(), last_failed_write: Mutex::default() }
    }

    fn snapshot(&self, key: &SourceKey, git_repo: &GitRepo, held_removals: &[HeldRemoval]) -> Option<Snapshot> {
        let context = &self.context;
        context.read_index(|index| {
            // The report is read under the index's lock, so that the index is never ahead of it.
            let report = context.sync_reports.get(key);
            let report = report.as_deref().filter(|report| Some(&report.uid) == git_repo.metadata.uid.as_ref());
            let status = status::source::of_git_repo(git_repo, report, held_removals, index, now())?;
            let Some(report) = report.filter(|report| !report.version.is_empty() || report.rollback.is_some()) else {
                return Some(Snapshot { status, commit: None });
            };
            let request = SnapshotRequest {
                key,
                git_repo,
                commit: &status.commit,
                is_propagated: status::source::is_propagated(git_repo, Some(report), held_removals, index),
                heartbeats_of: &|cluster| context.liveness.lock().heartbeats(cluster),
                bundle: &|bundle| context.bundles.get(bundle),
            };
            let entry = index.sources.get(key);
            let is_read_in_full = !report.in_progress && report.dropped.is_some();
            let observed = Observation {
                rollback: report.rollback.clone(),
                bundle_rollbacks: entry.iter().flat_map(|entry| entry.rollbacks.keys()).cloned().collect(),
                is_returning: entry.is_some_and(|entry| entry.returning > 0),
                bundle_names: is_read_in_full.then(|| report.digest_of_bundle_names()),
            };
            let stage = if report.generation < status.common.observed_generation {
                Stage::Unconfirmed
            } else if request.is_propagated {
                Stage::Propagated
            } else if status::source::is_targeted(git_repo, report, index) {
                Stage::Targeted
            } else {
                Stage::Fetched
            };
            let commit = CommitObservation { health: HealthSnapshot::take(index, &request), observed, stage };
            Some(Snapshot { status, commit: Some(commit) })
        })
    }

    /// When the hub's API server last failed this controller.
    fn last_outage(&self) -> Option<Instant> {
        self.context.clusters.last_failure().max(*self.last_failed_write.lock())
    }
}

impl StatusKind for GitRepos {
    type Object = GitRepo;
    type Status = GitRepoStatus;

    fn cache(&self) -> &Cache<GitRepo> {
        &self.context.git_repos
    }

    fn braked<'a>(key: &'a SourceKey, git_repo: &'a GitRepo) -> BrakedSource<'a> {
        BrakedSource {
            key,
            metadata: &git_repo.metadata,
            settings: git_repo.spec.deletion_brake.clone().unwrap_or_default(),
            stored: &git_repo.status.common,
        }
    }

    fn decide_status(
        &self,
        key: &SourceKey,
        git_repo: &GitRepo,
        review: &Review,
    ) -> Option<DecidedStatus<GitRepoStatus>> {
        let Snapshot { mut status, commit } = self.snapshot(key, git_repo, &review.held_removals)?;
        status.common.deletion_brake = review.record.clone();

        status.common.pending_promotions = pending_promotions(&self.context, key);
        status::image_updates::show(self.context.image_reports.get(key).as_deref(), git_repo, &mut status, now());

        let stage = commit.as_ref().map_or(Stage::Unconfirmed, |commit| commit.stage);
        let mut requeue_after = None;
        let mut requests = Vec::new();
        if let Some(commit) = commit {
            let outage = self.last_outage();
            let mut trackers = self.trackers.lock();
            let tracker = trackers.entry(key.clone()).or_default();
            let evaluation = tracker.evaluate(git_repo, &status, &commit.health, outage, Instant::now());
            record::advance(git_repo, &mut status, &commit.observed, evaluation.health, now());
            requeue_after = evaluation.next;
            requests = evaluation.rollbacks;
        }
        notifications::add_for_actions(&mut status);
        notifications::add_for_pending_promotions(&git_repo.status, &mut status, now());

        let retained = self.context.retained_commits.get(key);
        let retained = retained.as_deref().filter(|retained| Some(&retained.uid) == git_repo.metadata.uid.as_ref());
        record::trim(git_repo, &mut status, retained);
        self.context.notification_deliveries.get(key).unwrap_or_default().show_in(git_repo, &mut status);
        commit_statuses::advance(git_repo, &mut status, stage);
        self.context.commit_status_deliveries.get(key).unwrap_or_default().show_in(git_repo, &mut status);
        Some(DecidedStatus { status, requests, requeue_after })
    }

    async fn write_status(&self, git_repo: &GitRepo, status: &GitRepoStatus) -> Result<bool> {
        let owns_field = |field: &str| !WEBHOOK_FIELDS.contains(&field) && status_patch::is_not_actions(field);
        let outcome =
            status_patch::write(&self.context.client, self.cache(), git_repo, (&git_repo.status, status), owns_field)
                .await;
        if outcome.as_ref().is_err_and(status_patch::is_outage) {
            *self.last_failed_write.lock() = Some(Instant::now());
        }
        outcome
    }

    fn events(git_repo: &GitRepo, status: &GitRepoStatus) -> [Option<Event>; 2] {
        let stored = &git_repo.status;
        let commit = format!("commit {:.12}", status.commit);
        [
            events::of_version(&stored.commit, &status.commit, "Commit"),
            events::of_readiness(&stored.common.conditions, &status.common.conditions, &commit),
        ]
    }

    fn forget(&self, key: &SourceKey) {
        self.activity.forget(&key.key);
        self.trackers.lock().remove(key);
        self.context.retained_commits.remove(key);
        self.context.notification_deliveries.remove(key);
    }
}
