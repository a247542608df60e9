//! The writes that create, change and remove one deployment. Each can be repeated after a crash.

use anyhow::{Context, Result, bail};
use fleet_crds::labels::{self, annotation, finalizer};
use fleet_crds::{BundleDeployment, BundleRemoval, BundleSpec, Key};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::{PartialObjectMeta, PartialObjectMetaExt};
use kube::{Api, ResourceExt};
use serde_json::json;
use tracing::{debug, info};

use super::Deployer;
use super::copies::Originals;
use super::plan::Write;
use super::removal::{self, REMOVAL_DUE};
use crate::brake::{RemovalTerms, SourceState};
use crate::finalizers::{self, Kind};
use crate::sync_report::SourceKey;

/// What the agent is told of a removal.
pub struct Order {
    pub reason: String,
    pub mark: String,
    pub cluster_uid: String,
}

impl Deployer {
    /// What the agent reads on seeing a deployment is written before it.
    pub(super) async fn write(
        &self,
        bundle: &Key,
        spec: &BundleSpec,
        originals: &Originals,
        write: Write,
    ) -> Result<()> {
        let is_a_release = write.is_a_release();
        let Write { member, existing, mut wanted, values, copy_along } = write;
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
            new_values = Some(values).filter(|_| !intact && !wanted.spec.values_hash.is_empty());
        }
        let attach = async |deployment: &BundleDeployment| {
            if let Some(values) = &new_values {
                self.write_values(deployment, values).await.context("failed to write its values Secret")?;
            }
            if copy_along {
                self.write_copies(originals, spec, &bundle.namespace, deployment).await?;
            }
            anyhow::Ok(())
        };
        attach(&wanted).await?;
        wanted.annotations_mut().insert(annotation::CLUSTER_UID.into(), member.uid.clone());
        if is_a_release {
            let mark = self.mark_of_a_release(bundle, &member.key, &wanted);
            wanted.annotations_mut().insert(annotation::CHANGE.into(), mark);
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
        Ok(())
    }

    /// A shard does not see the deployments of a Bundle that has just moved to it, until they carry its label.
    async fn adopt(&self, bundle: &Key, wanted: &BundleDeployment) -> Result<()> {
        let (api, name) = (self.api_beside::<BundleDeployment>(wanted), wanted.name_any());
        let live = api.get(&name).await.context("failed to read the BundleDeployment")?;
        ensure_belongs_to(bundle, &live)?;
        let labels = json!({labels::SHARD: labels::get(wanted, labels::SHARD)});
        let patch = Patch::Merge(json!({"metadata": {"uid": live.uid(), "labels": labels}}));
        let written = api.patch(&name, &PatchParams::default(), &patch).await;
        self.deployments.remember(written.context("failed to move the BundleDeployment to this shard")?);
        Ok(())
    }

    /// Without an order the workloads stay.
    pub(super) async fn remove(&self, deployment: &BundleDeployment, order: Option<Order>) -> Result<()> {
        let (key, name) = (Key::of(deployment), deployment.name_any());
        if let Some(Order { reason, mark, cluster_uid }) = order.filter(|_| !deployment.spec.deployment_id.is_empty()) {
            info!(deployment = %key, reason, "ordering the removal");
            let mut order = removal::order(deployment, &reason, self.terms_of_removal(deployment));
            let notes = [(annotation::CHANGE.to_owned(), mark), (annotation::CLUSTER_UID.to_owned(), cluster_uid)];
            order.annotations_mut().extend(notes);
            let (order, manager) = (Patch::Apply(order), PatchParams::apply("fleet-controller").force());
            let written = self.api_beside::<BundleRemoval>(deployment).patch(&name, &manager, &order).await;
            let written = written.context("failed to write the BundleRemoval")?;
            self.orders.remember(written.metadata.clone().into_response_partial());
            // Status must know of the order before it loses the deployment, or it would be Ready in between.
            self.hub.brake.orders.remember(written);
        }
        self.delete(deployment).await.context("failed to delete the BundleDeployment")?;
        if deployment.finalizers().is_empty() {
            self.deployments.forget(&key, &deployment.uid().unwrap_or_default());
        }
        Ok(())
    }

    fn terms_of_removal(&self, deployment: &BundleDeployment) -> RemovalTerms {
        let source = SourceState::of(&self.hub, SourceKey::behind(deployment).as_ref());
        let bundle = deployment.bundle().and_then(|bundle| self.hub.bundles.get(&bundle));
        let member = deployment.cluster().and_then(|cluster| self.roster.get(&cluster));
        RemovalTerms::decide(&source, bundle.as_deref(), deployment, member.is_some_and(|member| member.uninstalling))
    }

    pub(super) async fn postpone_removal(&self, deployment: &BundleDeployment, reason: &str) -> Result<()> {
        let deliberate = self.terms_of_removal(deployment).deliberate.then_some("true");
        let notes = json!({REMOVAL_DUE: reason, annotation::REMOVAL_DELIBERATE: deliberate});
        let patch = Patch::Merge(json!({"metadata": {"annotations": notes}}));
        let written = self.api_beside(deployment).patch(&deployment.name_any(), &PatchParams::default(), &patch).await;
        self.deployments.remember(written.context("failed to note the removal on the BundleDeployment")?);
        Ok(())
    }

    pub(super) async fn cancel_order(&self, order: &PartialObjectMeta<BundleRemoval>) -> Result<()> {
        self.delete(order).await.context("failed to withdraw the BundleRemoval")?;
        self.orders.forget(&Key::of(order), &order.uid().unwrap_or_default());
        Ok(())
    }

    /// Fleet put a finalizer on its deployments.
    pub(super) async fn release(&self, deployment: &BundleDeployment) -> Result<()> {
        finalizers::remove(&self.hub.client, &self.deployments, deployment, finalizer::BUNDLE_DEPLOYMENT).await
    }

    async fn delete<K: Kind>(&self, object: &K) -> kube::Result<()> {
        let exactly_this =
            DeleteParams::default().preconditions(Preconditions { uid: object.uid(), resource_version: None });
        unless_gone(self.api_beside::<K>(object).delete(&object.name_any(), &exactly_this).await)
    }

    fn api_beside<K: Kind>(&self, object: &impl Kind) -> Api<K> {
        Api::namespaced(self.hub.client.clone(), &object.namespace().unwrap_or_default())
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

pub fn unless_gone<T>(outcome: kube::Result<T>) -> kube::Result<()> {
    match outcome {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        outcome => outcome.map(drop),
    }
}
