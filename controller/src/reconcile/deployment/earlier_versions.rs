//! Makes the earlier versions of a Bundle ready for targeting, and keeps the list of a Bundle that has no source.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use fleet_bundle::differences::Differences;
use fleet_bundle::policy::Rules;
use fleet_bundle::{additions, options};
use fleet_crds::labels::annotation::{DECISIONS, VERSIONS};
use fleet_crds::{Bundle, BundleResource, BundleVersion, Bytes, GitRepo, Key};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::DeploymentReconciler;
use super::restrictions::{EarlierVersion, EarlierVersions};
use super::targets::PreparedBundle;
use crate::api::status_patch;
use crate::artifacts::{AgentNeeds, Files};
use crate::history::versions::{self, Origin};
use crate::index::source_key::{SourceKey, SourceKind};
use crate::version_store::VersionStore;

impl DeploymentReconciler {
    /// The Bundle's versions, with those marked as retained that can really be deployed.
    pub(super) fn deployable_versions(
        &self,
        newest: &PreparedBundle,
        bundle: &Bundle,
        loaded: &EarlierVersions,
    ) -> Arc<[BundleVersion]> {
        let key = &Key::of(bundle);
        let mut versions = newest.versions.to_vec();
        // These change with the keys, while the spec that was prepared does not.
        for recorded in bundle.recorded_versions() {
            if let Some(version) = versions.iter_mut().find(|version| version.id == recorded.id) {
                version.signatures = recorded.signatures;
                version.unverified = recorded.unverified;
            }
        }
        for version in versions.iter_mut().skip(1) {
            let is_unusable = version.unverified || matches!(loaded.get(&version.id), Some(None));
            version.retained &= !is_unusable && self.version_store().has(key, &version.id);
        }
        versions.into()
    }

    /// `None` if the version cannot be deployed.
    pub(super) async fn prepare_earlier(
        &self,
        bundle: &Bundle,
        newest: &PreparedBundle,
        id: &str,
        rules: &Rules,
    ) -> Result<Option<EarlierVersion>> {
        let key = Key::of(bundle);
        let Some(version) = newest.versions.iter().find(|version| version.id == id) else { return Ok(None) };
        let Some(retained) = self.version_store().read(&key, version).await? else { return Ok(None) };
        let content_name = retained.content_name();
        let content_digest = retained.content.clone();
        let is_split = retained.spec.split_content().is_some();
        let is_in_registry = retained.spec.artifact().is_some();
        let files = if is_in_registry {
            let Some(files) = self.pull_unless_lost(&key, &content_name).await? else { return Ok(None) };
            files
        } else if !content_name.is_empty() && !self.contents.is_complete(&content_name) {
            return Ok(None);
        } else if content_name.is_empty() || is_split {
            Arc::new(retained.spec.resources.clone())
        } else {
            Arc::new(self.contents.read(&content_name).await.context("failed to read the files of an earlier version")?)
        };

        let git_repo = self.git_repo_of(bundle);
        let Ok(mut spec) = retained.into_spec(&newest.spec, git_repo.as_ref().map(|git_repo| &git_repo.spec)) else {
            return Ok(None);
        };
        if rules.check_bundle(&spec).is_err() {
            return Ok(None);
        }
        if !is_split {
            options::note_mentioned_variables(&mut spec, &files);
        }
        let mut prepared = PreparedBundle {
            name: newest.name.clone(),
            version: id.into(),
            commit: Some(version.commit.clone()),
            owner: newest.owner.clone(),
            needs: AgentNeeds::of(&files),
            force_sync: newest.force_sync,
            spec,
            content_name,
            content_digest,
            is_split,
            is_in_registry,
            ..PreparedBundle::default()
        };
        if options::has_random_values(&prepared.spec) {
            self.load_random_values(&key, &mut prepared)
                .await
                .context("failed to read what keeps its random values")?;
        }
        let pulled = match bundle.spec.artifact() {
            // A version whose files are lost can still be rolled back. It counts as differing in all.
            Some(id) => {
                let unknown = || Arc::new(vec![BundleResource::reference(&newest.content_digest)]);
                Some(self.pull_unless_lost(&key, id).await?.unwrap_or_else(unknown))
            }
            None => None,
        };
        let newest_files = pulled.as_deref().unwrap_or(&bundle.spec.resources);
        let may_lack_objects = tokio::task::block_in_place(|| additions::in_files(&files, newest_files));
        let differences = tokio::task::block_in_place(|| Differences::between(&files, newest_files, &newest.spec));
        Ok(Some(EarlierVersion { prepared: prepared.into(), may_lack_objects, differences }))
    }

    /// Whoever applies a Bundle replaces it without notice, so its version is retained before any cluster gets it.
    /// Returns the list of its versions.
    pub(super) async fn record_applied_version(
        &self,
        bundle: &Bundle,
        digest: String,
        values: BTreeMap<String, Bytes>,
    ) -> Result<Vec<BundleVersion>> {
        let key = Key::of(bundle);
        let earlier = bundle.recorded_versions();
        let mut updated = bundle.clone();
        versions::withdraw_idle_promotions(&mut updated);
        if earlier.first().is_none_or(|newest| newest.digest != digest) {
            let in_use = self.context.read_index(|index| index.versions_in_use(&key));
            let origin = Origin { git_repo: None, commit: None, rolled_back_commit: None, now: status_patch::now() };
            versions::add(&mut updated, digest, earlier, &origin, |id| in_use.contains(id));
            let store = self.version_store();
            if let Some(newest) = updated.recorded_versions().first() {
                store.retain(bundle, &newest.id, values).await?;
            }
            store.delete_dropped(bundle, &updated).await?;
        }
        let versions = updated.recorded_versions();
        if updated.annotations() == bundle.annotations() {
            return Ok(versions);
        }

        let mut annotations = json!({VERSIONS: updated.annotations().get(VERSIONS)});
        if updated.annotations().get(DECISIONS) != bundle.annotations().get(DECISIONS) {
            annotations[DECISIONS] = json!(updated.annotations().get(DECISIONS));
        }
        let patch = Patch::Merge(json!({"metadata": {"uid": bundle.uid(), "annotations": annotations}}));
        let api = Api::<Bundle>::namespaced(self.context.client.clone(), &key.namespace);
        let written = api.patch(&key.name, &PatchParams::default(), &patch).await;
        self.context.bundles.remember(written.context("failed to note its version")?);
        Ok(versions)
    }

    pub(super) fn git_repo_of(&self, bundle: &Bundle) -> Option<Arc<GitRepo>> {
        let source = SourceKey::of(bundle, &Key::of(bundle).namespace)?;
        if source.kind == SourceKind::GitRepo { self.context.git_repos.get(&source.key) } else { None }
    }

    async fn pull_unless_lost(&self, bundle: &Key, id: &str) -> Result<Option<Files>> {
        match self.context.artifacts.pull(&Key::new(&bundle.namespace, id)).await {
            Err(error) if error.is_loss() => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    fn version_store(&self) -> VersionStore<'_> {
        VersionStore { context: &self.context, contents: &self.contents }
    }
}
