//! The Secrets that sources depend on: read when first needed, and again only when they change.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use fleet_crds::Key;
use fleet_crds::condition::reason::FETCH_FAILED;
use fleet_runtime::{Queue, describe};
pub use fleet_sources::{SecretData, data_of};
use k8s_openapi::api::core::v1::Secret;
use kube::core::PartialObjectMetaExt;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;

use super::progress::SyncError;
use crate::api::secrets::{INSTALLATION_AUTHORITIES, INSTALLATION_NAMESPACE};
use crate::context::Context;
use crate::index::source_key::SourceKey;

pub struct Secrets {
    context: Arc<Context>,
    entries: Arc<Mutex<HashMap<Key, Entry>>>,
}

#[derive(Default)]
struct Entry {
    secret: Option<Arc<Secret>>,
    /// The sources to wake when it changes or appears.
    readers: HashSet<SourceKey>,
}

impl Secrets {
    pub fn start(context: Arc<Context>, queue: Queue<SourceKey>) -> Self {
        let entries = Arc::<Mutex<HashMap<Key, Entry>>>::default();
        let shared = entries.clone();
        context.secrets.subscribe(move |change| {
            let entry = shared.lock().remove(&change.key);
            let Some(entry) = entry else { return };
            for reader in entry.readers {
                queue.add(reader);
            }
        });
        Self { context, entries }
    }

    pub async fn get(&self, reader: &SourceKey, key: &Key) -> Result<Option<Arc<Secret>>, SyncError> {
        let known = {
            let mut entries = self.entries.lock();
            let entry = entries.entry(key.clone()).or_default();
            entry.readers.insert(reader.clone());
            entry.secret.clone()
        };
        let Some(current) = self.context.secrets.get(key) else { return Ok(None) };
        if let Some(known) = known.filter(|known| known.resource_version() == current.resource_version()) {
            return Ok(Some(known));
        }
        let secret = Api::<Secret>::namespaced(self.context.client.clone(), &key.namespace).get_opt(&key.name).await;
        let failed =
            |error| SyncError::new(FETCH_FAILED, format!("cannot read the Secret {key}: {}", describe(&error)));
        let secret = secret.map_err(|error| failed(error).transient())?.map(Arc::new);
        self.entries.lock().entry(key.clone()).and_modify(|entry| entry.secret.clone_from(&secret));
        Ok(secret)
    }

    /// The Secret that a field of the source names.
    pub async fn named(&self, reader: &SourceKey, field: &str, name: &str) -> Result<Arc<Secret>, SyncError> {
        let namespace = &reader.key.namespace;
        let missing = || {
            SyncError::new(
                FETCH_FAILED,
                format!("the Secret {name:?} ({field}) does not exist; create it in the namespace {namespace}"),
            )
        };
        self.get(reader, &Key::new(namespace, name)).await?.ok_or_else(missing)
    }

    /// The authorities for sources that name none of their own.
    pub async fn default_authorities(&self, reader: &SourceKey) -> Result<Vec<u8>, SyncError> {
        let mut bundles = Vec::new();
        for (name, key) in INSTALLATION_AUTHORITIES {
            let secret = self.get(reader, &Key::new(INSTALLATION_NAMESPACE, name)).await?;
            if let Some(secret) = secret
                && let Some(bundle) = data_of(&secret).remove(key)
            {
                bundles.push(bundle);
            }
        }
        Ok(bundles.join(&b'\n'))
    }

    /// Takes the response to a write of ours.
    pub fn remember(&self, mut secret: Secret) {
        secret.metadata.managed_fields = None;
        self.context.secrets.remember(secret.metadata.clone().into_response_partial());
        let key = Key::of(&secret);
        self.entries.lock().entry(key).or_default().secret = Some(Arc::new(secret));
    }

    pub fn forget_reader(&self, reader: &SourceKey) {
        self.entries.lock().retain(|_, entry| {
            entry.readers.remove(reader);
            !entry.readers.is_empty()
        });
    }
}

/// A Secret whose content cannot be used.
pub fn unusable(name: &str, cause: impl std::fmt::Display) -> SyncError {
    SyncError::new(FETCH_FAILED, format!("the Secret {name:?} cannot be used: {cause}"))
}
