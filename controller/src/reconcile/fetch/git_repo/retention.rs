//! Keeps a copy of the Bundles of each recent good commit, which outlasts the commit itself.

use anyhow::{Context as _, Result};
use fleet_crds::commit_snapshot::{self, CommitSnapshot, RetainedBundle};
use fleet_crds::{Key, Signatures};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, ResourceExt};

use super::GitRepoSync;
use crate::api::{describe_error, ignore_not_found};
use crate::history::RetainedCommit;
use crate::reconcile::fetch::bundles::content_of;
use crate::reconcile::fetch::progress::SyncProgress;

impl GitRepoSync<'_> {
    /// Runs before any Bundle is written, so a commit that has just become Ready is copied before the next replaces it.
    pub(super) async fn retain(&self, progress: &mut SyncProgress) {
        let outcome = async {
            self.copy_if_good().await?;
            self.drop_unlisted_copies().await
        };
        if let Err(error) = outcome.await {
            let warning = format!("the last good commit cannot be retained for a rollback: {}", describe_error(&error));
            progress.retry.get_or_insert_with(|| warning.clone());
            progress.report.warnings.push(warning);
        }
    }

    /// The retained copy of a commit, if it was made under the present settings and keys.
    pub(super) async fn retained(&self, commit: &str) -> Result<CommitSnapshot> {
        let latest = self.latest_copy().filter(|latest| latest.commit == commit).map(|latest| latest.digest);
        let listed = self.git_repo.history_entry(commit).map(|entry| entry.retained.clone());
        let digest =
            latest.or(listed).filter(|digest| !digest.is_empty()).ok_or(commit_snapshot::Error::NotRetained)?;
        let mut parts = Vec::new();
        while let Some(part) =
            self.secrets().get_opt(&commit_snapshot::part_name(self.git_repo, &digest, parts.len())).await?
        {
            parts.push(part);
        }
        let commit_snapshot = CommitSnapshot::open(&parts, &digest)?;
        commit_snapshot.check_settings(self.git_repo)?;
        let is_verified =
            |retained: &RetainedBundle| self.required.requirement.accepts(&Signatures::of(&retained.bundle));
        anyhow::ensure!(
            commit_snapshot.bundles.iter().all(is_verified),
            "its retained copy was not verified with the keys that are now required"
        );
        Ok(commit_snapshot)
    }

    async fn copy_if_good(&self) -> Result<()> {
        let context = &self.fetcher.context;
        let git_repo = self.git_repo;
        let Some(commit) = self.commit_written_in_full() else { return Ok(()) };
        if !git_repo.history_entry(&commit).is_some_and(|entry| entry.is_good()) {
            return Ok(());
        }
        let wanted = context.write_progress.get(self.source).unwrap_or_default();
        let bundles: Vec<_> = wanted.bundles.keys().filter_map(|key| context.bundles.get(key)).collect();
        let mut copies = Vec::new();
        for bundle in &bundles {
            let Some((as_read, values)) = self.writer.as_read(bundle).await? else { return Ok(()) };
            copies.push(RetainedBundle { bundle: as_read, content: content_of(bundle), values });
        }
        if copies.len() < wanted.bundles.len() {
            return Ok(());
        }
        let uid = git_repo.uid().unwrap_or_default();
        let commit_snapshot =
            CommitSnapshot { uid: uid.clone(), settings: commit_snapshot::settings(git_repo), bundles: copies };
        let digest = commit_snapshot.digest();
        // The first part is written last, so it shows that the copy is complete.
        let first_part = Key::new(&self.source.key.namespace, &commit_snapshot::part_name(git_repo, &digest, 0));
        if context.secrets.get(&first_part).is_none() {
            let all = bundles.iter().zip(&commit_snapshot.bundles);
            for (bundle, retained) in all.filter(|(bundle, _)| bundle.spec.artifact().is_none()) {
                let stored = self.fetcher.contents.ensure(&retained.content, &bundle.spec.resources).await;
                stored.context("failed to store its files")?;
            }
            for secret in commit_snapshot.secrets(git_repo)?.iter().rev() {
                match self.secrets().create(&PostParams::default(), secret).await {
                    Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                    created => context.secrets.remember(partial(created.context("failed to write its Secret")?)),
                }
            }
        }
        context.retained_commits.update(self.source, |latest| *latest = RetainedCommit { uid, commit, digest });
        Ok(())
    }

    async fn drop_unlisted_copies(&self) -> Result<()> {
        let context = &self.fetcher.context;
        let latest = self.latest_copy();
        // The newest status, since a copy that it has come to list must stay.
        let Some(git_repo) = context.git_repos.get(&self.source.key) else { return Ok(()) };
        let listed = git_repo.status.history.iter().map(|entry| &entry.retained);
        let listed: Vec<_> = listed.chain(latest.as_ref().map(|latest| &latest.digest)).collect();
        for secret in context.secrets.in_namespace(&self.source.key.namespace) {
            let Some(digest) = commit_snapshot::digest_of(&git_repo, &*secret) else { continue };
            if listed.iter().all(|kept| *kept != digest) {
                let deleted = self.secrets().delete(&secret.name_any(), &DeleteParams::default()).await;
                ignore_not_found(deleted).context("failed to delete an older copy")?;
                context.secrets.forget(&Key::of(&*secret), &secret.uid().unwrap_or_default());
            }
        }
        Ok(())
    }

    fn latest_copy(&self) -> Option<RetainedCommit> {
        let latest = self.fetcher.context.retained_commits.get(self.source)?;
        (Some(&latest.uid) == self.git_repo.metadata.uid.as_ref()).then(|| RetainedCommit::clone(&latest))
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.fetcher.context.client.clone(), &self.source.key.namespace)
    }
}

fn partial(secret: Secret) -> kube::core::PartialObjectMeta<Secret> {
    kube::core::PartialObjectMetaExt::into_response_partial(secret.metadata)
}
