//! Keeps a copy of the Bundles of each recent good commit, which outlasts the commit itself.

use anyhow::{Context, Result};
use fleet_bundle::content;
use fleet_crds::{Bundle, Key, names};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, ResourceExt};

use super::Pass;
use super::keepsake::{self, Keepsake, Kept};
use crate::deployments::{in_words, unless_gone};
use crate::history::Retained;
use crate::sources::Findings;

impl Pass<'_> {
    /// Runs before any Bundle is written, so a commit that has just become Ready is copied before the next replaces it.
    pub(super) async fn retain(&self, findings: &mut Findings) {
        let outcome = async {
            self.copy_if_good().await?;
            self.drop_unlisted_copies().await
        };
        if let Err(error) = outcome.await {
            let warning = format!("the last good commit cannot be retained for a rollback: {}", in_words(&error));
            findings.retry.get_or_insert_with(|| warning.clone());
            findings.report.warnings.push(warning);
        }
    }

    /// The retained copy of a commit, if it was made under the present settings.
    pub(super) async fn retained(&self, commit: &str) -> Result<Keepsake> {
        let latest = self.latest_copy().filter(|latest| latest.commit == commit).map(|latest| latest.digest);
        let listed = self.git_repo.history_entry(commit).map(|entry| entry.retained.clone());
        let digest = latest.or(listed).filter(|digest| !digest.is_empty()).context("the hub retains no copy of it")?;
        let mut parts = Vec::new();
        while let Some(part) = self.secrets().get_opt(&keepsake::part_name(self.git_repo, &digest, parts.len())).await?
        {
            parts.push(part);
        }
        let keepsake = Keepsake::open(&parts, &digest)?;
        anyhow::ensure!(
            keepsake.settings == keepsake::settings(self.git_repo),
            "the GitRepo's targets, paths, labels or other settings have changed since it was retained"
        );
        Ok(keepsake)
    }

    async fn copy_if_good(&self) -> Result<()> {
        let (hub, git_repo) = (&self.sources.hub, self.git_repo);
        let Some(commit) = self.commit_written_in_full() else { return Ok(()) };
        if !git_repo.history_entry(&commit).is_some_and(|entry| entry.is_good()) {
            return Ok(());
        }
        let wanted = hub.written.get(self.source).unwrap_or_default();
        let bundles: Vec<_> = wanted.bundles.keys().filter_map(|key| hub.bundles.get(key)).collect();
        let mut kept = Vec::new();
        for bundle in &bundles {
            let Some((as_read, values)) = self.owner.as_read(bundle).await? else { return Ok(()) };
            kept.push(Kept { bundle: as_read, content: content_of(bundle), values });
        }
        if kept.len() < wanted.bundles.len() {
            return Ok(());
        }
        let uid = git_repo.uid().unwrap_or_default();
        let keepsake = Keepsake { uid: uid.clone(), settings: keepsake::settings(git_repo), bundles: kept };
        let digest = keepsake.digest();
        if hub.secrets.get(&Key::new(&self.source.key.namespace, &keepsake::part_name(git_repo, &digest, 0))).is_none()
        {
            for (bundle, kept) in bundles.iter().zip(&keepsake.bundles) {
                let stored = self.sources.contents.ensure(&kept.content, &bundle.spec.resources).await;
                stored.context("failed to store its files")?;
            }
            for secret in keepsake.secrets(git_repo)?.iter().rev() {
                match self.secrets().create(&PostParams::default(), secret).await {
                    Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                    created => hub.secrets.remember(partial(created.context("failed to write its Secret")?)),
                }
            }
        }
        hub.history.retained.update(self.source, |latest| *latest = Retained { uid, commit, digest });
        Ok(())
    }

    async fn drop_unlisted_copies(&self) -> Result<()> {
        let (hub, latest) = (&self.sources.hub, self.latest_copy());
        // The newest status, since a copy that it has come to list must stay.
        let Some(git_repo) = hub.git_repos.get(&self.source.key) else { return Ok(()) };
        let listed = git_repo.status.history.iter().map(|entry| &entry.retained);
        let listed: Vec<_> = listed.chain(latest.as_ref().map(|latest| &latest.digest)).collect();
        for secret in hub.secrets.in_namespace(&self.source.key.namespace) {
            if keepsake::digest_of(&git_repo, &*secret).is_some_and(|digest| listed.iter().all(|each| *each != digest))
            {
                let deleted = self.secrets().delete(&secret.name_any(), &DeleteParams::default()).await;
                unless_gone(deleted).context("failed to delete an older copy")?;
                hub.secrets.forget(&Key::of(&*secret), &secret.uid().unwrap_or_default());
            }
        }
        Ok(())
    }

    fn latest_copy(&self) -> Option<Retained> {
        let latest = self.sources.hub.history.retained.get(self.source)?;
        (Some(&latest.uid) == self.git_repo.metadata.uid.as_ref()).then(|| Retained::clone(&latest))
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.sources.hub.client.clone(), &self.source.key.namespace)
    }
}

/// The name of the Content with a Bundle's files. Its status spares the digest, if that is up to date.
pub fn content_of(bundle: &Bundle) -> String {
    let is_current = Some(bundle.status.observed_generation) == bundle.metadata.generation;
    let noted = Some(bundle.status.resources_sha256_sum.as_str()).filter(|digest| is_current && !digest.is_empty());
    bundle.spec.split_content().or(noted).map_or_else(|| content::id(&bundle.spec.resources), names::content_name)
}

fn partial(secret: Secret) -> kube::core::PartialObjectMeta<Secret> {
    kube::core::PartialObjectMetaExt::into_response_partial(secret.metadata)
}
