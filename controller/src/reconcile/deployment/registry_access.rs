//! Gives each cluster the Secret with which its agent reads an artifact in OCI storage, for as long as it needs that.

use anyhow::{Context as _, Result};
use fleet_crds::labels::annotation::{COPIED_FROM, COPIED_VERSION};
use fleet_crds::labels::{self, secret_type};
use fleet_crds::{BundleDeployment, Key, names};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::core::PartialObjectMeta;
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use super::DeploymentReconciler;
use super::copies::is_copy_from;
use crate::api::ignore_not_found;
use crate::artifacts;

impl DeploymentReconciler {
    /// Whether the deployment needs a copy, and that is missing, outdated or not its own yet.
    pub(super) fn lacks_registry_access(&self, deployment: &BundleDeployment) -> bool {
        let Some(artifact) = artifacts::given_to(deployment) else { return false };
        let Some(original) = self.context.secrets.get(&artifact) else { return false };
        let is_current = self.context.secrets.get(&self.copy_key(&artifact, deployment)).is_some_and(|copy| {
            copy.annotations().get(COPIED_VERSION) == original.metadata.resource_version.as_ref()
                && is_owned_by(&copy, deployment)
        });
        !is_current && deployment.metadata.deletion_timestamp.is_none()
    }

    /// Deployments with the same files share a copy. Each applies it under its own name, which adds it as an owner.
    pub(super) async fn grant_registry_access(&self, deployment: &BundleDeployment) -> Result<()> {
        let Some(artifact) = artifacts::given_to(deployment) else { return Ok(()) };
        if !self.lacks_registry_access(deployment) {
            return Ok(());
        }
        let version = self.context.secrets.get(&artifact).and_then(|original| original.resource_version());
        let storage = self.context.artifacts.storage(&artifact).await?;
        let key = self.copy_key(&artifact, deployment);
        let copy = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": &*key.name,
                "labels": {labels::INTERNAL_SECRET: "true"},
                "annotations": {COPIED_FROM: &*artifact.namespace, COPIED_VERSION: version},
                "ownerReferences": Vec::from_iter(deployment.owner_ref(&())),
            },
            "type": secret_type::OCI_STORAGE,
            // It has every key, so it also replaces the password for writing in a copy that Fleet made.
            "data": storage.for_agents().to_data(),
        });
        let manager = PatchParams::apply(&format!("fleet-controller/{}", deployment.name_any())).force();
        let written = self.copies_api(&key).patch(&key.name, &manager, &Patch::Apply(copy)).await;
        self.context.secrets.remember(written.context("failed to copy the Secret for OCI storage")?);
        Ok(())
    }

    /// Lets go of the copy that a deployment needed before it became `updated`.
    pub(super) async fn revoke_registry_access(
        &self,
        before: &BundleDeployment,
        updated: &BundleDeployment,
    ) -> Result<()> {
        let Some(artifact) = artifacts::given_to(before) else { return Ok(()) };
        if artifacts::given_to(updated).as_ref() == Some(&artifact) {
            return Ok(());
        }
        let key = self.copy_key(&artifact, before);
        let api = self.copies_api(&key);
        let is_its_own = self.context.secrets.get(&key).is_some_and(|copy| is_owned_by(&copy, before));
        if !is_its_own {
            return Ok(());
        }
        // The owner goes first, so that of two deployments that leave at once, the second sees that it is the last.
        let patch = json!({"metadata": {"ownerReferences": [{"uid": before.uid(), "$patch": "delete"}]}});
        let copy = match api.patch(&key.name, &PatchParams::default(), &Patch::Strategic(patch)).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => return Ok(()),
            outcome => outcome.context("failed to give up the Secret for OCI storage")?,
        };
        self.context.secrets.remember(copy.clone());
        if !copy.owner_references().is_empty() {
            return Ok(());
        }
        let unchanged = Preconditions { uid: copy.uid(), resource_version: copy.resource_version() };
        match api.delete(&key.name, &DeleteParams::default().preconditions(unchanged)).await {
            // Another deployment has just come to need it.
            Err(kube::Error::Api(status)) if status.is_conflict() => return Ok(()),
            outcome => ignore_not_found(outcome).context("failed to delete the Secret for OCI storage")?,
        }
        self.context.secrets.forget(&key, &copy.uid().unwrap_or_default());
        Ok(())
    }

    /// Tenants may deploy the same files to one cluster, each from a registry of its own.
    fn copy_key(&self, artifact: &Key, deployment: &BundleDeployment) -> Key {
        let namespace = Key::of(deployment).namespace;
        let first = Key::new(&namespace, &artifact.name);
        let second = Key::new(&namespace, &names::second_registry_secret(&artifact.name, &artifact.namespace));
        match self.context.secrets.get(&first) {
            Some(copy) if is_copy_from(&copy.metadata, &artifact.namespace) => first,
            None if self.context.secrets.get(&second).is_none() => first,
            Some(_) | None => second,
        }
    }

    fn copies_api(&self, copy: &Key) -> Api<PartialObjectMeta<Secret>> {
        Api::namespaced(self.context.client.clone(), &copy.namespace)
    }
}

fn is_owned_by(copy: &PartialObjectMeta<Secret>, deployment: &BundleDeployment) -> bool {
    copy.owner_references().iter().any(|owner| Some(&owner.uid) == deployment.metadata.uid.as_ref())
}
