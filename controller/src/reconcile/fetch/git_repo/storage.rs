//! The OCI storage that a GitRepo uses, and moving its Bundles' files when that changes.

use std::sync::Arc;

use fleet_bundle::Folder;
use fleet_crds::{Bundle, GitRepo, Key};
use futures::{StreamExt, stream};

use super::GitRepoSync;
use super::folders::{PARALLEL_WRITES, at_folder};
use crate::artifacts::Destination;
use crate::reconcile::fetch::Fetcher;
use crate::reconcile::fetch::bundles::Relocation;
use crate::reconcile::fetch::progress::{SyncError, SyncProgress};

/// `None` if the GitRepo keeps its files in the hub.
pub async fn destination(fetcher: &Fetcher, git_repo: &GitRepo) -> Result<Option<Destination>, SyncError> {
    let key = Key::of(git_repo);
    let name = fleet_storage::secret_name(&git_repo.spec);
    let secret = Key::new(&key.namespace, name);
    let is_asked_for = !git_repo.spec.oci_registry_secret.is_empty() || fetcher.context.secrets.get(&secret).is_some();
    if !fetcher.uses_oci_storage || !is_asked_for {
        return Ok(None);
    }
    let storage = fetcher.context.artifacts.storage(&secret).await?;
    Ok(Some(Destination { git_repo: key, secret: name.to_owned(), storage }))
}

impl GitRepoSync<'_> {
    pub(super) fn storage_warning(&self) -> Option<String> {
        if !self.fetcher.uses_oci_storage && !self.git_repo.spec.oci_registry_secret.is_empty() {
            return Some("ociRegistrySecret has no effect, since OCI storage is turned off on this hub".into());
        }
        let Destination { secret, storage, .. } = self.writer.destination().ok()??;
        storage
            .shares_write_password()
            .then(|| format!("the Secret {secret:?} has no agentPassword, so clusters get the password that may write"))
    }

    /// Moves the files of unchanged folders to where they belong. Returns the folders that must be read for that.
    pub(super) async fn relocate(
        &self,
        unchanged: Vec<(Folder, Arc<Bundle>)>,
        progress: &mut SyncProgress,
    ) -> Vec<Folder> {
        let relocate =
            |(folder, bundle): (Folder, Arc<Bundle>)| async move { (folder, self.writer.relocate(&bundle).await) };
        let outcomes: Vec<_> = stream::iter(unchanged)
            .take_while(|_| std::future::ready(!self.is_superseded()))
            .map(relocate)
            .buffer_unordered(PARALLEL_WRITES)
            .collect()
            .await;
        let mut unreadable = Vec::new();
        for (folder, outcome) in outcomes {
            let path = fleet_bundle::path::shown(&folder.path);
            match outcome {
                Ok(Relocation::InPlace) => {}
                Ok(Relocation::KeptInHub(warning)) => progress.report.warnings.push(format!("{path}: {warning}")),
                Ok(Relocation::Unreadable) => unreadable.push(folder),
                Err(error) => progress.add(at_folder(path, error)),
            }
        }
        unreadable
    }

    /// The Bundle with its files in it, if they can be had.
    pub(super) async fn with_files(&self, mut bundle: Arc<Bundle>) -> Arc<Bundle> {
        if let Some(id) = bundle.spec.artifact()
            && let Ok(files) = self.fetcher.context.artifacts.pull(&Key::new(&self.source.key.namespace, id)).await
        {
            Arc::make_mut(&mut bundle).spec.inline(files.to_vec());
        }
        bundle
    }
}
