//! One GitRepo's turn: write its ImageScans, gather their results, commit, and report.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use fleet_bundle::images::{FoundImage, Scan};
use fleet_crds::condition::IMAGE_SYNCED;
use fleet_crds::{GitRepo, Key, labels};
use fleet_sources::Submodules;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::runtime::events::{Event, EventType};

use super::ImageUpdater;
use super::commit::{Done, Job};
use super::objects::is_made_by_hand;
use super::outcome::{Outcome, Retry};
use super::permission::{self, Facts};
use super::registries::Image;
use super::scan::ScanOutcome;
use crate::api::events;
use crate::context::Context;
use crate::index::image_reports::{ImagePush, ImageReport, ReadCommit, SyncOutcome};
use crate::index::source_key::{SourceKey, SourceKind};

/// How long after a commit the scans that have no result yet are waited for, so that one push has all their tags.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(10);

/// What the scans of a GitRepo have to say.
#[derive(Default)]
struct Results {
    found: BTreeMap<String, FoundImage>,
    problems: Vec<String>,
    is_incomplete: bool,
}

impl ImageUpdater {
    pub(super) async fn update(self: Arc<Self>, key: Key) -> Result<Option<Duration>> {
        let source = SourceKey { kind: SourceKind::GitRepo, key };
        let Some(git_repo) = self.context.git_repos.get(&source.key) else {
            self.context.image_reports.remove(&source);
            self.git_pauses.lock().remove(&source.key);
            return Ok(None);
        };
        match sync_outcome(&self.context, &git_repo) {
            SyncOutcome::Unfinished => Ok(None),
            SyncOutcome::Accepted(accepted) => self.update_accepted(git_repo, accepted).await,
            SyncOutcome::Stopped(cause) => {
                if git_repo.spec.image_commits().is_some() {
                    let condition = Some(Outcome::Withheld(cause).condition(&[]));
                    self.report(&git_repo, ImageReport { condition, ..<_>::default() });
                }
                Ok(None)
            }
            SyncOutcome::Unconcerned { is_complete: false } => Ok(None),
            SyncOutcome::Unconcerned { is_complete: true } => {
                let failures = self.prune_scans(&source.key, &[]).await;
                self.report(&git_repo, ImageReport::default());
                failures.into_iter().next().map_or(Ok(None), |failure| Err(anyhow!(failure)))
            }
        }
    }

    async fn update_accepted(&self, git_repo: Arc<GitRepo>, accepted: Arc<ReadCommit>) -> Result<Option<Duration>> {
        let key = Key::of(&*git_repo);
        let write_failures = self.write_scans(&git_repo, &accepted.declarations).await;
        let made_by_hand = self.made_by_hand(&key);
        let results = self.results_of(&key, accepted.declarations.scans().chain(&made_by_hand), accepted.read_at);
        let patience_left = PATIENCE.saturating_sub(accepted.read_at.elapsed());
        if results.is_incomplete && write_failures.is_empty() && !patience_left.is_zero() {
            return Ok(Some(patience_left));
        }

        let job = self.job(&git_repo, &accepted, made_by_hand, results.found)?;
        let done = tokio::task::spawn_blocking(move || job.run()).await?;
        let Done { outcome, push, problems: of_markers, scans_to_repeat } = done;
        if outcome == Outcome::Superseded {
            return Ok(None);
        }
        for name in scans_to_repeat {
            let scan = Key::new(&key.namespace, &name);
            self.repeats.lock().insert(scan.clone(), accepted.read_at);
            self.scan_queue.add(scan);
        }
        if let Some(push) = &push {
            events::publish(&self.context.client, &*git_repo, event_of(push));
        }

        let may_pass = !write_failures.is_empty() || of_markers.iter().any(|problem| problem.transient);
        let in_files = accepted.declarations.problems.iter().chain(&of_markers).map(ToString::to_string);
        let problems: Vec<_> = in_files.chain(write_failures).chain(results.problems).collect();
        let condition = Some(outcome.condition(&problems));
        self.report(&git_repo, ImageReport { condition, problems, last_push: push, ..<_>::default() });
        Ok([self.wait_after(&key, outcome), may_pass.then_some(RETRY)].into_iter().flatten().min())
    }

    fn made_by_hand(&self, git_repo: &Key) -> Vec<Scan> {
        let scans = self.scans_of(git_repo).into_iter().filter(|scan| is_made_by_hand(scan));
        scans.map(|scan| Scan { name: scan.name_any(), spec: scan.spec.clone() }).collect()
    }

    fn results_of<'a>(&self, git_repo: &Key, scans: impl Iterator<Item = &'a Scan>, read_at: Instant) -> Results {
        let mut results = Results::default();
        for Scan { name, spec } in scans {
            let key = Key::new(&git_repo.namespace, name);
            let mut tell = |problem: &str| results.problems.push(format!("ImageScan {name}: {problem}"));
            if self.scans.get(&key).is_some_and(|scan| !self.context.is_of_this_shard(&*scan)) {
                tell(&format!("its label {} must be that of the GitRepo", labels::SHARD));
                continue;
            }
            let Some(result) = self.results.lock().get(&key).filter(|result| result.spec == *spec).cloned() else {
                tell("its registry has not answered yet");
                results.is_incomplete = true;
                continue;
            };
            match result.outcome {
                ScanOutcome::Found(Image { tag, digest }) => {
                    let is_newer_than_files = result.asked >= read_at;
                    results
                        .found
                        .insert(name.clone(), FoundImage { spec: result.spec, tag, digest, is_newer_than_files });
                }
                ScanOutcome::Suspended => {}
                ScanOutcome::Failed { message, .. } => tell(&message),
            }
        }
        results
    }

    fn job(
        &self,
        git_repo: &Arc<GitRepo>,
        accepted: &Arc<ReadCommit>,
        made_by_hand: Vec<Scan>,
        found: BTreeMap<String, FoundImage>,
    ) -> Result<Job> {
        let key = Key::of(&**git_repo);
        let stored_push = git_repo.status.last_synced_image_scan_time.as_ref().map(|time| time.0);
        let facts = Facts {
            branch: accepted.snapshot.branch(),
            requires_signatures: accepted.requires_signatures,
            has_credential: accepted.snapshot.remote().access.credential.is_some(),
            last_push: self
                .last_report(git_repo)
                .and_then(|report| report.last_push)
                .map(|push| push.time)
                .or(stored_push),
            now: Timestamp::now(),
        };
        let git_pause = self.git_pauses.lock().get(&key).cloned();
        let context = self.context.clone();
        let planned_for = git_repo.clone();
        Ok(Job {
            git_repo: git_repo.clone(),
            accepted: accepted.clone(),
            permission: permission::decide(&git_repo.spec, &facts),
            submodules: Submodules::of_git_repo(&git_repo.spec, context.rules(&key.namespace))
                .map_err(|cause| anyhow!(cause))?,
            made_by_hand,
            found,
            git_pause: git_pause
                .and_then(|(cause, until)| Some((cause, until.checked_duration_since(Instant::now())?))),
            is_superseded: Box::new(move || {
                let version = |git_repo: &GitRepo| (git_repo.uid(), git_repo.metadata.generation);
                let current = context.git_repos.get(&key).filter(|current| version(current) == version(&planned_for));
                !current.is_some_and(|current| matches!(sync_outcome(&context, &current), SyncOutcome::Accepted(_)))
            }),
        })
    }

    /// When to try again although nothing changes.
    fn wait_after(&self, key: &Key, outcome: Outcome) -> Option<Duration> {
        match outcome {
            Outcome::TooSoon(time) => Some(Timestamp::now().duration_until(time).try_into().unwrap_or_default()),
            Outcome::Failed { retry: Retry::After(wait), .. } => Some(wait.max(Duration::from_secs(1))),
            Outcome::Failed { retry: Retry::NotWithin(wait), cause } => {
                self.git_pauses.lock().insert(key.clone(), (cause, Instant::now() + wait));
                Some(wait.max(Duration::from_secs(1)))
            }
            _ => None,
        }
    }

    fn last_report(&self, git_repo: &GitRepo) -> Option<ImageReport> {
        let report = self.context.image_reports.get(&source_key(git_repo))?;
        (Some(&report.uid) == git_repo.metadata.uid.as_ref()).then(|| ImageReport::clone(&report))
    }

    /// An earlier push stays in a report that has none.
    fn report(&self, git_repo: &GitRepo, mut report: ImageReport) {
        let last = self.last_report(git_repo);
        let has_condition = git_repo.status.common.conditions.get(IMAGE_SYNCED).is_some();
        // Most GitRepos have no scans, and their status need not be looked at.
        if report.condition.is_none() && last.is_none() && !has_condition {
            return;
        }
        report.uid = git_repo.uid().unwrap_or_default();
        report.last_push = report.last_push.or(last.and_then(|last| last.last_push));
        self.context.image_reports.update(&source_key(git_repo), |stored| *stored = report);
    }
}

fn event_of(push: &ImagePush) -> Event {
    let values = fleet_explain::words::counted(push.changes.len(), "value");
    Event {
        type_: EventType::Normal,
        reason: "ImagesUpdated".into(),
        note: Some(format!("pushed commit {:.12} to {:.200}, which changes {values}", push.commit, push.branch)),
        action: "Push".into(),
        secondary: None,
    }
}

fn source_key(git_repo: &GitRepo) -> SourceKey {
    SourceKey { kind: SourceKind::GitRepo, key: Key::of(git_repo) }
}

/// How the sync of this very spec ended.
fn sync_outcome(context: &Context, git_repo: &GitRepo) -> SyncOutcome {
    let metadata = &git_repo.metadata;
    let Some(source) = context.image_sources.get(&source_key(git_repo)) else { return SyncOutcome::Unfinished };
    let is_current = Some(&source.uid) == metadata.uid.as_ref() && Some(source.generation) == metadata.generation;
    if is_current && metadata.deletion_timestamp.is_none() { source.sync.clone() } else { SyncOutcome::Unfinished }
}
