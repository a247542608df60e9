//! One sync of a GitRepo: admit it, learn its commit, write its Bundles, prune.

mod access;
mod folders;
mod following;
mod image_source;

mod retention;
mod rollback;
mod storage;
mod verification;
mod write_progress;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fleet_crds::condition::reason::{DISALLOWED, REMOVAL_HELD};
use fleet_crds::labels::annotation::ROLLBACK;
use fleet_crds::labels::finalizer;
use fleet_crds::{CommitDetails, GitRepo, GitRepoSpec};
use fleet_git::Snapshot;
use fleet_runtime::Cache;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::Fetcher;
use super::bundles::BundleWriter;
use super::life_cycle::{self, SourceObject};
use super::polling::WebhookEvent;
use super::progress::{SyncError, SyncProgress};
use super::requirement::Required;
use crate::api::status_patch;
use crate::context::Context;
use crate::history::versions::Origin;
use crate::index::source_key::SourceKey;
use crate::index::sync_report::SyncReport;
use crate::removal;

impl SourceObject for GitRepo {
    const FINALIZER: &str = finalizer::GIT_REPO;

    fn cache(context: &Context) -> &Cache<Self> {
        &context.git_repos
    }
}

/// What the steps of a sync share.
struct GitRepoSync<'a> {
    fetcher: &'a Fetcher,
    source: &'a SourceKey,
    git_repo: &'a Arc<GitRepo>,
    writer: BundleWriter<'a>,
    required: Required,
}

/// What is known of the commit that a GitRepo follows.
enum Polled {
    Found(Snapshot),
    /// No poll has answered for the present spec yet.
    Pending,
    Failed(SyncError),
}

impl Polled {
    fn snapshot(&self) -> Option<&Snapshot> {
        match self {
            Self::Found(snapshot) => Some(snapshot),
            Self::Pending | Self::Failed(_) => None,
        }
    }
}

pub async fn reconcile(fetcher: &Fetcher, source: &SourceKey) -> Result<Option<Duration>> {
    let Some(git_repo) = fetcher.context.git_repos.get(&source.key) else {
        fetcher.poller.forget(&source.key);
        fetcher.downloads.forget(&source.key);
        fetcher.secrets.forget_reader(source);
        fetcher.context.write_progress.remove(source);
        fetcher.context.image_sources.remove(source);
        return Ok(None);
    };
    let spec = &git_repo.spec;
    let writer = BundleWriter::new(fetcher, source, &*git_repo, spec.paused, spec.keep_resources)
        .with_rollout_strategy(spec.rollout_strategy.clone());
    if git_repo.metadata.deletion_timestamp.is_some() {
        fetcher.poller.forget(&source.key);
        return life_cycle::finalize(&fetcher.context, &*git_repo, &writer).await.map(|()| None);
    }
    let admitted = fetcher.context.rules(&source.key.namespace).admit_git_repo(spec);
    let defaults = admitted.as_ref().unwrap_or(spec);
    let fields = [
        ("serviceAccount", &*spec.service_account, &*defaults.service_account),
        ("clientSecretName", &*spec.client_secret_name, &*defaults.client_secret_name),
    ];
    if !life_cycle::ensure_defaults_and_finalizer(&fetcher.context, &*git_repo, &fields).await? {
        return Ok(None);
    }

    let writer = writer.with_destination(storage::destination(fetcher, &git_repo).await);
    let required = Required::of_git_repo(fetcher, source, spec).await;
    let sync = GitRepoSync { fetcher, source, git_repo: &git_repo, writer, required };
    let rejection = admitted.err().map(|violation| SyncError::new(DISALLOWED, violation));
    sync.run(rejection).await
}

pub fn webhook_event(git_repo: &GitRepo) -> WebhookEvent {
    let status = &git_repo.status;
    WebhookEvent { commit: status.webhook_commit.clone(), time: status.last_webhook_time.as_ref().map(|time| time.0) }
}

/// The commits that are good or rolled back, with their copies. They say what to retain, and what not to deploy.
pub fn commit_outcomes(git_repo: &GitRepo) -> Vec<(String, bool, String)> {
    let judged = git_repo.status.history.iter().filter(|entry| entry.is_good() || entry.is_rolled_back());
    judged.map(|entry| (entry.commit.clone(), entry.is_good(), entry.retained.clone())).collect()
}

impl GitRepoSync<'_> {
    /// `rejection` is set if a policy forbids the GitRepo. Returns when to run again although nothing changes.
    async fn run(&self, rejection: Option<SyncError>) -> Result<Option<Duration>> {
        let context = &self.fetcher.context;
        let mut progress = SyncProgress::new(&**self.git_repo, self.git_repo.spec.force_sync_generation);
        progress.report.warnings = self.warnings();
        let polled = match rejection {
            Some(rejection) => {
                self.fetcher.poller.forget(&self.source.key);
                Polled::Failed(rejection)
            }
            None => match self.observe().await {
                Ok(Some(snapshot)) => Polled::Found(snapshot),
                Ok(None) => Polled::Pending,
                Err(error) => Polled::Failed(error),
            },
        };
        let polled = self.verified(polled);
        self.writer.apply_safeguards_to_all(&mut progress).await;
        self.writer.mark_unverified_versions(&self.required, &mut progress).await;
        if following::pin_default_branch(context, self.git_repo, polled.snapshot()).await? {
            return Ok(None);
        }

        let head = match &polled {
            Polled::Found(snapshot) => Some(snapshot.commit().id.clone()),
            Polled::Failed(error) if error.keeps_last_version() => Some(self.last_known_head()),
            Polled::Failed(_) | Polled::Pending => None,
        };
        if head.is_some() {
            self.retain(&mut progress).await;
        }
        let requeue_after = following::slow_polling_left(self.git_repo, Timestamp::now());

        if let Some(rollback) = head.as_ref().and_then(|head| self.git_repo.rollback_at(head)) {
            if let Polled::Failed(error) = polled {
                progress.stop(error);
            }
            self.roll_back(rollback, &mut progress).await;
            self.end_writing(&progress.report);
        } else {
            match polled {
                Polled::Found(snapshot) => self.sync_head(snapshot, &mut progress).await,
                // The poller wakes the GitRepo. After a restart or with a new credential, the status is kept until
                // then.
                Polled::Pending if progress.retry.is_none() && !self.is_unreported(&progress.report) => {
                    return Ok(requeue_after);
                }
                Polled::Pending => progress.report.in_progress = true,
                Polled::Failed(error) => {
                    progress.stop(error);
                    // The commit goes on deploying while git is unreachable, and is judged as usual.
                    if let Some(head) = head
                        && self.commit_written_in_full().as_ref() == Some(&head)
                    {
                        progress.report.version = head;
                    }
                    self.end_without_writing(&progress.report);
                }
            }
        }
        if self.is_superseded() {
            return Ok(None);
        }
        progress.report.bundles = self.writer.generations();
        self.report_to_image_updates(&mut progress);
        progress.publish(context, self.source)?;
        Ok(requeue_after)
    }

    async fn sync_head(&self, snapshot: Snapshot, progress: &mut SyncProgress) {
        let began = Instant::now();
        self.sync(snapshot, progress).await;
        // While a chart is being downloaded the sync is unfinished. The end of the download wakes the GitRepo.
        if !progress.report.in_progress {
            self.end_writing(&progress.report);
            self.fetcher.activity.read(&self.source.key, began.elapsed(), progress.report.problems.is_empty());
        }
    }

    /// The commit to deploy, once a poll has found it.
    async fn observe(&self) -> Result<Option<Snapshot>, SyncError> {
        let inputs = async {
            let request = following::poll_request(self.git_repo, Timestamp::now())?;
            Ok::<_, SyncError>((request, self.remote().await?))
        };
        let (request, (remote, credential)) = match inputs.await {
            Ok(inputs) => inputs,
            Err(error) => {
                if !error.transient {
                    self.fetcher.poller.forget(&self.source.key);
                }
                return Err(error);
            }
        };
        let address = remote.address.clone();
        let fetched = self.fetcher.poller.observe(&self.source.key, remote, request).transpose();
        fetched.map_err(|error| access::explain(&error, &address, &credential))
    }

    async fn sync(&self, snapshot: Snapshot, progress: &mut SyncProgress) {
        let signature = match self.verify(&snapshot) {
            Ok(signature) => signature,
            Err(error) => return progress.stop(error),
        };
        let commit = snapshot.commit();
        progress.report.version.clone_from(&commit.id);
        progress.report.commit_details = Some(CommitDetails {
            subject: commit.subject.clone(),
            author: commit.author.clone(),
            time: Some(Time(commit.time)),
        });
        self.begin_writing(&progress.report);
        if let Some(in_commit) = self.write_folders(snapshot, signature.as_ref(), progress).await {
            self.prune(&in_commit, progress).await;
        }
        progress.report.signatures = Some(self.writer.signatures(signature));
    }

    async fn prune(&self, in_commit: &HashSet<String>, progress: &mut SyncProgress) {
        let mut leftovers = Vec::new();
        for (name, bundle) in self.writer.bundles() {
            if !in_commit.contains(&name) && bundle.metadata.deletion_timestamp.is_none() {
                leftovers.push(bundle);
            }
        }
        let deletable = self.fetcher.context.deletable_bundles.get(self.source).unwrap_or_default();
        let pruning =
            removal::bundle::decide(leftovers, self.git_repo.spec.paused, &progress.report.problems, &deletable);
        if !pruning.removals.is_empty() {
            self.begin_deleting();
        }
        for bundle in &pruning.removals {
            if self.is_superseded() {
                break;
            }
            if let Err(error) = self.writer.prune(bundle).await {
                progress.add(error);
            }
        }
        progress.report.dropped = pruning.dropped;
        if let Some(message) = pruning.held_message {
            progress.add(SyncError::new(REMOVAL_HELD, message));
        }
    }

    fn origin<'a>(&'a self, report: &'a SyncReport) -> Origin<'a> {
        Origin {
            git_repo: Some(self.git_repo),
            commit: report.commit_details.as_ref(),
            rolled_back_commit: report.rollback.as_ref().map(|rollback| rollback.from.as_str()),
            now: status_patch::now(),
        }
    }

    /// Tells `reconcile::source` of a new version before any of its Bundles is written.
    fn report_in_progress(&self, report: &SyncReport) {
        if self.is_unreported(report) {
            let report = SyncReport { in_progress: true, bundles: self.writer.generations(), ..report.clone() };
            self.fetcher.context.report_sync(self.source, report);
        }
    }

    fn last_known_head(&self) -> String {
        let last = self.fetcher.context.sync_reports.get(self.source);
        let last = last.filter(|last| Some(&last.uid) == self.git_repo.metadata.uid.as_ref());
        let head = last.as_ref().map(|last| last.rollback.as_ref().map_or(&last.version, |rollback| &rollback.from));
        head.filter(|head| !head.is_empty()).unwrap_or(&self.git_repo.status.polling_commit).clone()
    }

    /// Whether this generation, or the report's commit, has not been reported yet.
    fn is_unreported(&self, report: &SyncReport) -> bool {
        let status = &self.git_repo.status;
        let last = self.fetcher.context.sync_reports.get(self.source);
        let last = last.filter(|last| last.uid == report.uid);
        let generation = last.as_ref().map_or(status.common.observed_generation, |last| last.generation);
        let commit =
            last.as_ref().map(|last| &last.version).filter(|commit| !commit.is_empty()).unwrap_or(&status.commit);
        generation != report.generation || (!report.version.is_empty() && *commit != report.version)
    }

    /// A read can take minutes, and must not act after a pause or any other edit.
    fn is_superseded(&self) -> bool {
        let version = |git_repo: &GitRepo| (git_repo.metadata.uid.clone(), git_repo.metadata.generation);
        self.fetcher.context.git_repos.get(&self.source.key).map(|current| version(&current))
            != Some(version(self.git_repo))
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = spec_warnings(&self.git_repo.spec);
        warnings.extend(self.storage_warning());
        if let Some(Err(_)) = self.git_repo.rollback_request() {
            warnings
                .push(format!("the annotation {ROLLBACK} has no effect: it takes two full commit hashes, as FROM..TO"));
        }
        warnings
    }
}

fn spec_warnings(spec: &GitRepoSpec) -> Vec<String> {
    let has_helm_secret = !spec.helm_secret_name.is_empty() || !spec.helm_secret_name_for_paths.is_empty();
    let warnings = [
        (
            has_helm_secret && spec.helm_repo_url_regex.is_empty(),
            "helmRepoURLRegex is empty, so the Helm Secret's password and key are sent nowhere",
        ),
        (!spec.revision.is_empty() && !spec.branch.is_empty(), "branch has no effect beside revision"),
        (!spec.bundles.is_empty() && !spec.paths.is_empty(), "paths has no effect beside bundles"),
    ];
    warnings.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.to_owned()).collect()
}
