//! Keeps a GitRepo's ImageScans as its commit declares them.

use std::sync::Arc;

use anyhow::{Result, ensure};
use fleet_bundle::images::{Declarations, Scan};
use fleet_crds::{GitRepo, ImageScan, Key, labels};
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, Resource, ResourceExt};

use super::ImageUpdater;
use crate::api::{describe_error, ignore_not_found};

impl ImageUpdater {
    pub(super) fn scans_of(&self, git_repo: &Key) -> Vec<Arc<ImageScan>> {
        let mut scans = self.scans.in_namespace(&git_repo.namespace);
        scans.retain(|scan| scan.spec.gitrepo_name == *git_repo.name);
        scans
    }

    /// Returns what could not be written. One failure stops no other write.
    pub(super) async fn write_scans(&self, git_repo: &GitRepo, declarations: &Declarations) -> Vec<String> {
        let key = Key::of(git_repo);
        let api = Api::<ImageScan>::namespaced(self.context.client.clone(), &key.namespace);
        let mut failures = Vec::new();
        for scan in declarations.scans() {
            if let Err(error) = self.write_scan(&api, git_repo, scan).await {
                failures.push(format!("cannot write the ImageScan {}: {}", scan.name, describe_error(&error)));
            }
        }
        if declarations.is_complete {
            let declared: Vec<_> = declarations.scans().map(|scan| scan.name.as_str()).collect();
            failures.extend(self.prune_scans(&key, &declared).await);
        }
        failures
    }

    /// Deletes those that came from a `fleet.yaml` and are no longer `declared`. Returns what could not be deleted.
    pub(super) async fn prune_scans(&self, git_repo: &Key, declared: &[&str]) -> Vec<String> {
        let api = Api::<ImageScan>::namespaced(self.context.client.clone(), &git_repo.namespace);
        let mut failures = Vec::new();
        for stored in self.scans_of(git_repo) {
            let name = stored.name_any();
            if is_made_by_hand(&stored) || declared.contains(&name.as_str()) {
                continue;
            }
            let same =
                DeleteParams::default().preconditions(Preconditions { uid: stored.uid(), resource_version: None });
            match ignore_not_found(api.delete(&name, &same).await) {
                Ok(()) => self.scans.forget(&Key::of(&*stored), &stored.uid().unwrap_or_default()),
                Err(error) => {
                    failures.push(format!("cannot delete the ImageScan {name}: {}", fleet_runtime::describe(&error)));
                }
            }
        }
        failures
    }

    async fn write_scan(&self, api: &Api<ImageScan>, git_repo: &GitRepo, scan: &Scan) -> Result<()> {
        let stored = self.scans.get(&Key::new(&Key::of(git_repo).namespace, &scan.name));
        let wanted = wanted(stored.as_deref(), git_repo, scan);
        let written = match stored {
            None => api.create(&PostParams::default(), &wanted).await?,
            Some(stored) if *stored == wanted => return Ok(()),
            Some(stored) => {
                let owner = labels::get(&*stored, labels::REPO_NAME).unwrap_or(&stored.spec.gitrepo_name);
                ensure!(owner == git_repo.name_any(), "it belongs to the GitRepo {owner:?}");
                api.replace(&scan.name, &PostParams::default(), &wanted).await?
            }
        };
        self.scans.remember(written);
        Ok(())
    }
}

/// Fleet puts the same label on those that it makes from a `fleet.yaml`.
pub fn is_made_by_hand(scan: &ImageScan) -> bool {
    labels::get(scan, labels::REPO_NAME).is_none()
}

/// Kubernetes deletes it with its owner.
fn wanted(stored: Option<&ImageScan>, git_repo: &GitRepo, scan: &Scan) -> ImageScan {
    let mut wanted = stored.cloned().unwrap_or_default();
    wanted.metadata.name = Some(scan.name.clone());
    wanted.metadata.owner_references = Some(Vec::from_iter(git_repo.owner_ref(&())));
    wanted.spec = scan.spec.clone();
    let all = wanted.labels_mut();
    all.insert(labels::REPO_NAME.into(), git_repo.name_any());
    match labels::get(git_repo, labels::SHARD) {
        Some(shard) => all.insert(labels::SHARD.into(), shard.into()),
        None => all.remove(labels::SHARD),
    };
    wanted
}
