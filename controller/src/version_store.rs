//! Keeps the earlier versions of each Bundle in Secrets beside it, which go when the Bundle does.
//!
//! The newest version is in the Bundle itself, so a source stores one only when it is about to replace it.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use fleet_bundle::version::RetainedVersion;
use fleet_crds::labels::{self, annotation, secret_type};
use fleet_crds::{Bundle, BundleVersion, Bytes, Key};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use crate::api::status_patch::is_outage;
use crate::api::{describe_error, ignore_not_found};
use crate::content_store::ContentStore;
use crate::context::Context;

pub struct VersionStore<'a> {
    pub context: &'a Context,
    pub contents: &'a ContentStore,
}

impl VersionStore<'_> {
    /// Stores a Bundle's present spec as the version with this ID. Only an outage is an error: a namespace that has no
    /// room for one more Secret still gets its fixes, and the Bundle's history shows the version as not retained.
    pub async fn retain(&self, bundle: &Bundle, id: &str, values: BTreeMap<String, Bytes>) -> Result<()> {
        // With other values than its own, it has never been deployed.
        let Some(version) = RetainedVersion::new(&bundle.spec, values) else { return Ok(()) };
        match self.write(bundle, id, &version).await {
            Err(error) if !is_outage(&error) => {
                tracing::warn!(bundle = %Key::of(bundle), "cannot retain version {id}: {}", describe_error(&error));
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Deletes what `stored` retains and `updated` does not. Call it before `updated` is written, so that none is missed.
    pub async fn delete_dropped(&self, stored: &Bundle, updated: &Bundle) -> Result<()> {
        let staying = updated.recorded_versions();
        for version in stored.recorded_versions() {
            let stays = staying.iter().any(|other| other.id == version.id && other.retained);
            let key = secret_key(&Key::of(stored), &version.id);
            if !stays && let Some(secret) = self.metadata(&Key::of(stored), &version.id) {
                let deleted = self.api::<Secret>(&key).delete(&key.name, &DeleteParams::default()).await;
                ignore_not_found(deleted).context("failed to delete an earlier version")?;
                self.context.secrets.forget(&key, &secret.uid().unwrap_or_default());
            }
        }
        Ok(())
    }

    pub fn has(&self, bundle: &Key, id: &str) -> bool {
        self.metadata(bundle, id).is_some()
    }

    /// `None` if its Secret is gone or has been edited.
    pub async fn read(&self, bundle: &Key, version: &BundleVersion) -> Result<Option<RetainedVersion>> {
        let key = secret_key(bundle, &version.id);
        let secret = self.api::<Secret>(&key).get_opt(&key.name).await.context("failed to read an earlier version")?;
        let packed = secret.and_then(|secret| secret.data?.remove(RetainedVersion::KEY));
        Ok(packed.and_then(|packed| RetainedVersion::decode(&packed.0, version).ok()))
    }

    async fn write(&self, bundle: &Bundle, id: &str, version: &RetainedVersion) -> Result<()> {
        let artifact = &version.spec.contents_id;
        let content = if artifact.is_empty() { version.content_name() } else { String::new() };
        if !content.is_empty() {
            self.contents.ensure(&content, &bundle.spec.resources).await.context("failed to store its files")?;
        }
        let key = secret_key(&Key::of(bundle), id);
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {
                "name": &*key.name,
                "labels": {labels::MANAGED: "true"},
                "annotations": {annotation::VERSION: id, annotation::RETAINED_CONTENTS: content, annotation::RETAINED_ARTIFACTS: artifact},
                "ownerReferences": Vec::from_iter(bundle.owner_ref(&())),
            },
            "type": secret_type::RETAINED_VERSION,
            "data": {RetainedVersion::KEY: k8s_openapi::ByteString(version.encode()?)},
        });
        let manager = PatchParams::apply("fleet-controller").force();
        let api = self.api::<PartialObjectMeta<Secret>>(&key);
        let written = api.patch(&key.name, &manager, &Patch::Apply(secret)).await;
        self.context.secrets.remember(written.context("failed to write its Secret")?);
        Ok(())
    }

    /// A user's own Secret may have that name, and is never touched.
    fn metadata(&self, bundle: &Key, id: &str) -> Option<std::sync::Arc<PartialObjectMeta<Secret>>> {
        let secret = self.context.secrets.get(&secret_key(bundle, id))?;
        secret.annotations().contains_key(annotation::VERSION).then_some(secret)
    }

    fn api<K: crate::api::Kind>(&self, secret: &Key) -> Api<K> {
        Api::namespaced(self.context.client.clone(), &secret.namespace)
    }
}

/// The Bundle whose version a Secret holds.
pub fn owner_of(secret: &PartialObjectMeta<Secret>) -> Option<Key> {
    secret.annotations().get(annotation::VERSION)?;
    Some(Key::new(secret.metadata.namespace.as_deref()?, &secret.owner_references().first()?.name))
}

fn secret_key(bundle: &Key, id: &str) -> Key {
    Key::new(&bundle.namespace, &RetainedVersion::secret_name(&bundle.name, id))
}
