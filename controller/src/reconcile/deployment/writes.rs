//! The writes that create, change and remove one deployment. Each can be repeated after a crash.

use anyhow::{Context as _, Result, bail};
use fleet_crds::labels;
use fleet_crds::labels::annotation::{self, REMOVAL_DUE};
use fleet_crds::{BundleDeployment, BundleRemoval, BundleRemovalSpec, BundleSpec, Key};
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::core::{PartialObjectMeta, PartialObjectMetaExt};
use kube::{Api, ResourceExt};
use serde_json::json;
use tracing::{debug, info};

use super::DeploymentReconciler;
use super::copies::Originals;
use super::plan::Write;
use crate::api::{Kind, finalizers, ignore_not_found};
use crate::compat;
use crate::index::source_key::SourceKey;
use crate::removal::protection::RemovalProtection;

/// What the agent is told of a removal.
pub struct RemovalRequest {
    pub reason: String,
    pub marker: String,
    pub cluster_uid: String,
}

impl DeploymentReconciler {
    /// What the agent reads on seeing a deployment is written before it.
    pub(super) async fn write(
        &self,
        bundle: &Key,
        newest: &BundleSpec,
        originals: &Originals,
        write: Write,
    ) -> Result<()> {
        let is_a_release = write.is_a_release();
        let Write { cluster, existing, mut wanted, values, copy_along, earlier_version } = write;
        let spec = earlier_version.as_ref().map_or(newest, |earlier| &earlier.spec);
        let existing = existing.as_deref();
        if let Some(other) = self.deployments.get(&Key::of(&wanted)) {
            ensure_belongs_to(bundle, &other.common)?;
        }
        wanted.metadata.uid = existing.and_then(ResourceExt::uid);
        let had_values = !wanted.spec.values_hash.is_empty();
        let mut new_values = None;
        if let Some(update) = values {
            let values = self.updated_values(existing, &update).await?;
            let intact = existing
                .is_some_and(|existing| existing.spec.values_hash == values.hash() && self.values_are_intact(existing));
            wanted.spec.values_hash = values.hash();
            if !intact && !wanted.spec.values_hash.is_empty() {
                new_values = Some(values);
            }
        }
        let attach = async |deployment: &BundleDeployment| {
            if let Some(values) = &new_values {
                self.write_values(deployment, values).await.context("failed to write its values Secret")?;
            }
            if copy_along {
                self.write_copies(originals, spec, &bundle.namespace, deployment).await?;
            }
            self.grant_registry_access(deployment).await
        };
        attach(&wanted).await?;
        wanted.annotations_mut().insert(annotation::CLUSTER_UID.into(), cluster.uid.clone());
        if is_a_release {
            let marker = self.marker_for_release(bundle, &cluster.key, &wanted);
            wanted.annotations_mut().insert(annotation::CHANGE.into(), marker);
        }

        let api = self.api_beside::<BundleDeployment>(&wanted);
        debug!(deployment = %Key::of(&wanted), id = wanted.spec.deployment_id, "writing");
        let Some(uid) = wanted.uid() else {
            let created = match api.create(&PostParams::default(), &wanted).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {
                    return self.adopt(bundle, &wanted).await;
                }
                outcome => outcome.context("failed to create the BundleDeployment")?,
            };
            self.deployments.remember(created.clone());
            // Only now can it own them.
            return attach(&created).await;
        };
        // The spec is ours alone and replaced whole, so an agent's report in between is no conflict.
        let patch = serde_json::from_value(json!([
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/metadata/labels", "value": wanted.labels()},
            {"op": "add", "path": "/metadata/annotations", "value": wanted.annotations()},
            {"op": "add", "path": "/spec", "value": wanted.spec},
        ]))?;
        let written = api.patch(&wanted.name_any(), &PatchParams::default(), &Patch::<()>::Json(patch)).await;
        self.deployments.remember(written.context("failed to update the BundleDeployment")?);
        if had_values && wanted.spec.values_hash.is_empty() {
            self.delete_values(&wanted).await.context("failed to delete its values Secret")?;
        }
        if let Some(existing) = existing {
            self.revoke_registry_access(existing, &wanted).await?;
        }
        Ok(())
    }

    /// A shard does not see the deployments of a Bundle that has just moved to it, until they carry its label.
    async fn adopt(&self, bundle: &Key, wanted: &BundleDeployment) -> Result<()> {
        let api = self.api_beside::<BundleDeployment>(wanted);
        let name = wanted.name_any();
        let live = api.get(&name).await.context("failed to read the BundleDeployment")?;
        ensure_belongs_to(bundle, &live)?;
        let labels = json!({labels::SHARD: labels::get(wanted, labels::SHARD)});
        let patch = Patch::Merge(json!({"metadata": {"uid": live.uid(), "labels": labels}}));
        let written = api.patch(&name, &PatchParams::default(), &patch).await;
        self.deployments.remember(written.context("failed to move the BundleDeployment to this shard")?);
        Ok(())
    }

    /// Writes a BundleRemoval, without which the agent leaves the workloads running, and then deletes the deployment.
    pub(super) async fn uninstall(&self, deployment: &BundleDeployment, request: RemovalRequest) -> Result<()> {
        let was_deployed = !deployment.spec.deployment_id.is_empty();
        if was_deployed {
            info!(deployment = %Key::of(deployment), reason = request.reason, "ordering the removal");
            let removal = bundle_removal(deployment, request, self.protection_of_removal(deployment));
            let manager = PatchParams::apply("fleet-controller").force();
            let api = self.api_beside::<BundleRemoval>(deployment);
            let written = api.patch(&deployment.name_any(), &manager, &Patch::Apply(removal)).await;
            let written = written.context("failed to write the BundleRemoval")?;
            self.removals.remember(written.metadata.clone().into_response_partial());
            // The index must know of the removal before it loses the deployment, or the source would be Ready in
            // between.
            self.context.removals.remember(written);
        }
        self.delete_deployment(deployment).await
    }

    pub(super) async fn delete_deployment(&self, deployment: &BundleDeployment) -> Result<()> {
        self.delete(deployment).await.context("failed to delete the BundleDeployment")?;
        if deployment.finalizers().is_empty() {
            self.deployments.forget(&Key::of(deployment), &deployment.uid().unwrap_or_default());
        }
        Ok(())
    }

    fn protection_of_removal(&self, deployment: &BundleDeployment) -> RemovalProtection {
        let source = self.context.source_state(SourceKey::of_deployment(deployment).as_ref());
        let bundle = deployment.bundle().and_then(|bundle| self.context.bundles.get(&bundle));
        let cluster = deployment.cluster().and_then(|cluster| self.context.cluster_index.get(&cluster));
        RemovalProtection::decide(
            &source,
            bundle.as_deref(),
            deployment,
            cluster.is_some_and(|cluster| cluster.uninstalling),
        )
    }

    pub(super) async fn postpone_removal(&self, deployment: &BundleDeployment, reason: &str) -> Result<()> {
        let deliberate = self.protection_of_removal(deployment).deliberate.then_some("true");
        let annotations = json!({REMOVAL_DUE: reason, annotation::REMOVAL_DELIBERATE: deliberate});
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        let written = self.api_beside(deployment).patch(&deployment.name_any(), &PatchParams::default(), &patch).await;
        self.deployments.remember(written.context("failed to note the removal on the BundleDeployment")?);
        Ok(())
    }

    pub(super) async fn withdraw_removal(&self, removal: &PartialObjectMeta<BundleRemoval>) -> Result<()> {
        self.delete(removal).await.context("failed to withdraw the BundleRemoval")?;
        self.removals.forget(&Key::of(removal), &removal.uid().unwrap_or_default());
        Ok(())
    }

    pub(super) async fn remove_fleets_finalizer(&self, deployment: &BundleDeployment) -> Result<()> {
        finalizers::remove(&self.context.client, &self.deployments, deployment, compat::deployments::FINALIZER).await
    }

    async fn delete<K: Kind>(&self, object: &K) -> kube::Result<()> {
        let exactly_this =
            DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version: None });
        ignore_not_found(self.api_beside::<K>(object).delete(&object.name_any(), &exactly_this).await)
    }

    fn api_beside<K: Kind>(&self, object: &impl Kind) -> Api<K> {
        Api::namespaced(self.context.client.clone(), &object.namespace().unwrap_or_default())
    }
}

fn ensure_belongs_to(bundle: &Key, deployment: &BundleDeployment) -> Result<()> {
    match deployment.bundle() {
        Some(owner) if owner == *bundle => Ok(()),
        Some(owner) => {
            bail!("the Bundle {owner} has the same name and is already deployed to this cluster: rename one")
        }
        None => bail!("a BundleDeployment of this name that belongs to no Bundle is in the way: delete it"),
    }
}

fn bundle_removal(
    deployment: &BundleDeployment,
    request: RemovalRequest,
    protection: RemovalProtection,
) -> BundleRemoval {
    let ObjectMeta { name, namespace, labels, uid, .. } = deployment.metadata.clone();
    let annotations =
        [(annotation::CHANGE.to_owned(), request.marker), (annotation::CLUSTER_UID.to_owned(), request.cluster_uid)];
    BundleRemoval {
        metadata: ObjectMeta {
            name,
            namespace,
            labels,
            annotations: Some(annotations.into()),
            ..ObjectMeta::default()
        },
        spec: BundleRemovalSpec {
            reason: request.reason,
            deployment_uid: uid.unwrap_or_default(),
            options: deployment.spec.options.clone(),
            depends_on: deployment.spec.depends_on.clone(),
            protect_objects: protection.protect_objects,
            deliberate: protection.deliberate,
        },
        ..BundleRemoval::default()
    }
}
