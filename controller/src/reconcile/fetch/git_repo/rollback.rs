//! Rolls a commit back, by writing the Bundles of an earlier one in its place.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Context as _;
use fleet_crds::commit_snapshot::{CommitSnapshot, RetainedBundle};
use fleet_crds::condition::reason::{DISALLOWED, READ_FAILED};
use fleet_crds::{Bundle, CommitDetails, Rollback, Signatures, labels};
use fleet_git::{Reference, Snapshot};
use futures::{StreamExt, stream};
use kube::ResourceExt;

use super::GitRepoSync;
use super::folders::PARALLEL_WRITES;
use crate::api::describe_error;
use crate::history::versions::Origin;
use crate::reconcile::fetch::bundles::content_of;
use crate::reconcile::fetch::progress::{SyncError, SyncProgress};

impl GitRepoSync<'_> {
    /// From the retained copy if that can be used, which needs no git server, and else from git.
    pub(super) async fn roll_back(&self, rollback: Rollback, progress: &mut SyncProgress) {
        let commit = rollback.to.clone();
        progress.report.rollback = Some(rollback);
        let without_copy = match self.retained(&commit).await {
            Ok(commit_snapshot) => return self.restore(commit, commit_snapshot, progress).await,
            Err(cause) => describe_error(&cause),
        };
        let mut error = match self.fetch(&commit).await {
            Ok(snapshot) => match self.verify(&snapshot) {
                Ok(_) => return self.sync(snapshot, progress).await,
                Err(unverified) => unverified,
            },
            Err(cause) => SyncError::new(READ_FAILED, format!("git fails: {cause:#}")).transient(),
        };
        error.problem.message = format!("cannot return to commit {commit:.12}: {without_copy}, and {error}");
        error.problem.commit = commit;
        progress.add(error);
    }

    async fn restore(&self, commit: String, commit_snapshot: CommitSnapshot, progress: &mut SyncProgress) {
        let entry = self.git_repo.history_entry(&commit).cloned().unwrap_or_default();
        let is_shown = self.git_repo.status.commit == commit;
        progress.report.commit_details =
            (!is_shown).then_some(CommitDetails { subject: entry.subject, author: entry.author, time: None });
        // A Bundle that the commit did not change has the signature of an earlier one.
        let mut bundles = commit_snapshot.bundles.iter().map(|retained| &retained.bundle);
        let changed = bundles.find(|bundle| labels::get(*bundle, labels::COMMIT) == Some(&commit));
        let signature = changed.and_then(|bundle| Signatures::of(bundle).git);
        progress.report.version = commit;
        self.begin_writing(&progress.report);
        self.report_in_progress(&progress.report);
        let in_commit: HashSet<_> = commit_snapshot.bundles.iter().map(|retained| retained.bundle.name_any()).collect();
        let writes = stream::iter(commit_snapshot.bundles).take_while(|_| std::future::ready(!self.is_superseded()));
        let origin = self.origin(&progress.report);
        let outcomes: Vec<_> = writes
            .map(|retained| self.restore_bundle(retained, &origin))
            .buffer_unordered(PARALLEL_WRITES)
            .collect()
            .await;
        for error in outcomes.into_iter().filter_map(Result::err) {
            progress.add(error);
        }
        self.prune(&in_commit, progress).await;
        progress.report.signatures = Some(self.writer.signatures(signature));
    }

    async fn restore_bundle(
        &self,
        RetainedBundle { mut bundle, content, values }: RetainedBundle,
        origin: &Origin<'_>,
    ) -> Result<(), SyncError> {
        let context = &self.fetcher.context;
        let name = bundle.name_any();
        let rules = self.rules();
        fleet_bundle::apply_git_repo_overrides(&mut bundle.spec, &self.git_repo.spec);
        rules
            .check_git_bundle(&bundle.spec)
            .map_err(|violation| SyncError::new(DISALLOWED, format!("{name}: {violation}")))?;
        bundle.spec.options.force_sync_generation = self.git_repo.spec.force_sync_generation;
        let holds_files = |stored: &Arc<Bundle>| {
            stored.spec.split_content().is_none() && stored.spec.artifact().is_none() && content_of(stored) == content
        };
        if bundle.spec.resources.is_empty() {
            if let Some(stored) = context.bundles.get(&fleet_crds::Key::of(&bundle)).filter(holds_files) {
                bundle.spec.inline(stored.spec.resources.clone());
            } else if bundle.spec.artifact().is_none() {
                bundle.spec.resources = self.fetcher.contents.read(&content).await.map_err(|error| {
                    let message =
                        format!("cannot read the retained files of the Bundle {name}: {}", describe_error(&error));
                    SyncError::new(READ_FAILED, message).transient()
                })?;
            }
        }
        let values = values.into_iter().map(|(key, data)| (key, data.0)).collect();
        self.writer.write(&bundle, values, origin).await
    }

    async fn fetch(&self, commit: &str) -> anyhow::Result<Snapshot> {
        let git = self.fetcher.git.clone();
        let (remote, _) = self.remote().await?;
        let target = Reference::Revision(commit.into()).pinned().context("it is no full commit hash")?;
        Ok(self.fetcher.readers.run(move || git.fetch(&remote, &target)).await??)
    }
}
