//! Writes and deletes the Bundles of one source, their values Secrets, and the files that they do not hold.

mod plan;
mod signatures;
mod storage;
mod verified;

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_bundle::version;
use fleet_crds::condition::reason::WRITE_FAILED;
use fleet_crds::labels::{annotation, secret_type};
use fleet_crds::{Bundle, BundleSpec, Key, RolloutStrategy};
use fleet_runtime::describe;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tracing::info;

use super::Fetcher;
use super::progress::{SyncError, SyncProgress};
use super::secrets::SecretData;
use crate::api::describe_error;
use crate::artifacts::Destination;
use crate::history::versions::{self, Origin};
use crate::index::source_key::SourceKey;
use crate::version_store::VersionStore;
use plan::SourceSettings;
pub use storage::{Relocation, content_of};
pub use verified::VerifiedBundles;

/// A Bundle's status is written often, so a lost race is routine.
const ATTEMPTS: usize = 5;

/// Writes and deletes the Bundles of one source, and touches no other's.
pub struct BundleWriter<'a> {
    fetcher: &'a Fetcher,
    settings: SourceSettings,
    /// `None` if files are kept in the hub. With an error, none are written.
    destination: Result<Option<Destination>, SyncError>,
}

impl<'a> BundleWriter<'a> {
    pub fn new(
        fetcher: &'a Fetcher,
        key: &SourceKey,
        source: &impl Resource,
        paused: bool,
        keep_resources: bool,
    ) -> Self {
        let labels = source.labels().clone();
        let settings = SourceSettings { source: key.clone(), labels, paused, keep_resources, rollout_strategy: None };
        Self { fetcher, settings, destination: Ok(None) }
    }

    /// Has a GitRepo's own strategy reach its Bundles at once, as its pause does.
    pub fn with_rollout_strategy(mut self, strategy: Option<RolloutStrategy>) -> Self {
        self.settings.rollout_strategy = strategy;
        self
    }

    pub fn with_destination(self, destination: Result<Option<Destination>, SyncError>) -> Self {
        Self { destination, ..self }
    }

    pub fn source(&self) -> &SourceKey {
        &self.settings.source
    }

    /// Whether deleting the source is meant to leave what it deployed in place.
    pub fn keeps_resources(&self) -> bool {
        self.settings.keep_resources
    }

    /// Its Bundles by name, those that are being deleted included.
    pub fn bundles(&self) -> BTreeMap<String, Arc<Bundle>> {
        let all = self.fetcher.context.bundles.in_namespace(&self.settings.source.key.namespace).into_iter();
        all.filter(|bundle| self.settings.owns(bundle)).map(|bundle| (bundle.name_any(), bundle)).collect()
    }

    /// Whether the Bundle, its values and its files are as we wrote them.
    pub async fn is_intact(&self, bundle: &Bundle) -> Result<bool, SyncError> {
        let secret = self.values_secret(&bundle.name_any()).await?;
        let mut probe = BundleSpec { values_hash: bundle.spec.values_hash.clone(), ..BundleSpec::default() };
        let has_values = match secret.as_ref().filter(|secret| holds_values(secret)) {
            None => probe.values_hash.is_empty(),
            Some(secret) => {
                let data = secret.data.clone().unwrap_or_default();
                !probe.values_hash.is_empty() && fleet_bundle::values::restore(&mut probe, &data).is_ok()
            }
        };
        let has_files = match bundle.spec.artifact() {
            Some(id) => self.fetcher.context.artifacts.record(&self.key(id)).is_some(),
            None => self.fetcher.contents.has_files_of(bundle),
        };
        Ok(has_values && has_files && self.fetcher.verified.is_intact(bundle))
    }

    /// The Bundle as it was read, less the files that a Content can hold, and its values. `None` if it was edited.
    pub async fn as_read(&self, bundle: &Bundle) -> Result<Option<(Bundle, BTreeMap<String, ByteString>)>, SyncError> {
        if !self.is_intact(bundle).await? {
            return Ok(None);
        }
        let secret = self.values_secret(&bundle.name_any()).await?.filter(|secret| holds_values(secret));
        Ok(Some((plan::as_read(bundle), secret.and_then(|secret| secret.data.clone()).unwrap_or_default())))
    }

    /// Stores a freshly read Bundle, if it differs.
    pub async fn write(&self, read: &Bundle, values: SecretData, origin: &Origin<'_>) -> Result<(), SyncError> {
        let name = read.name_any();
        let secret = self.values_secret(&name).await?;
        if !values.is_empty() && secret.as_ref().is_some_and(|secret| !holds_values(secret)) {
            let message = format!(
                "the Helm values need a Secret named {name}, and another one is in the way; rename it or the bundle"
            );
            return Err(SyncError::new(WRITE_FAILED, message));
        }
        let placed = self.place_files(read).await?;
        let in_use = self.fetcher.context.read_index(|index| index.versions_in_use(&Key::of(read)));
        let decide = |stored: Option<&Bundle>| {
            let mut updated = placed.updated(&self.settings, stored)?;
            versions::record(&mut updated, stored, origin, |id| in_use.contains(id));
            versions::record_signatures(&mut updated);
            let is_unchanged = stored.is_some_and(|stored| plan::is_same(stored, &updated));
            Ok(if is_unchanged { None } else { Some(updated) })
        };
        let Some(bundle) = self.store(&name, decide).await? else { return Ok(()) };
        let keeps_fleets_values = bundle.spec.values_hash != read.spec.values_hash;
        if keeps_fleets_values {
            return Ok(());
        }
        let secret = secret.filter(|secret| holds_values(secret));
        self.write_values(&bundle, secret, values).await.map_err(|error| failure("store the values of", &name, &error))
    }

    /// Brings the source's pause, `keepResources` and `rolloutStrategy` to a Bundle that is not read again.
    pub async fn apply_safeguards(&self, bundle: &Bundle) -> Result<(), SyncError> {
        let decide = |stored: Option<&Bundle>| match stored {
            Some(stored) if self.settings.owns(stored) => Ok(self.settings.with_safeguards(stored)),
            _ => Ok(None),
        };
        self.store(&bundle.name_any(), decide).await.map(drop)
    }

    /// Runs before anything is fetched or read, so that a pause takes effect even while git is unreachable.
    pub async fn apply_safeguards_to_all(&self, progress: &mut SyncProgress) {
        for bundle in self.bundles().values() {
            if let Err(error) = self.apply_safeguards(bundle).await {
                progress.add(error);
            }
        }
    }

    /// The generations of the Bundles that stay, for the report.
    pub fn generations(&self) -> BTreeMap<String, i64> {
        let staying = self.bundles().into_iter().filter(|(_, bundle)| bundle.metadata.deletion_timestamp.is_none());
        staying.map(|(name, bundle)| (name, bundle.metadata.generation.unwrap_or_default())).collect()
    }

    /// Deletes a Bundle that has left git. The annotation tells that from a person's deletion, also after a restart.
    pub async fn prune(&self, bundle: &Bundle) -> Result<(), SyncError> {
        let name = bundle.name_any();
        let patch =
            Patch::Merge(json!({"metadata": {"uid": bundle.uid(), "annotations": {annotation::PRUNED: "true"}}}));
        match self.api::<Bundle>().patch_metadata(&name, &PatchParams::default(), &patch).await {
            Ok(_) => self.delete(bundle).await,
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            Err(error) => Err(failure("delete", &name, &error)),
        }
    }

    /// Deletes a Bundle if the live object is still ours, and its spec the one on which that was decided.
    pub async fn delete(&self, bundle: &Bundle) -> Result<(), SyncError> {
        let name = bundle.name_any();
        let api = self.api::<Bundle>();
        let failed = |error| failure("delete", &name, &error);
        if bundle.metadata.deletion_timestamp.is_some() {
            return Ok(());
        }
        let cache = &self.fetcher.context.bundles;
        let key = Key::of(bundle);
        let mut attempts = 0;
        // A change of owner or spec wakes the source again, so nothing is lost by giving up on it.
        let is_unchanged =
            |live: &Bundle| self.settings.owns(live) && live.metadata.generation == bundle.metadata.generation;
        while let Some(live) = api.get_opt(&name).await.map_err(failed)?.filter(is_unchanged) {
            attempts += 1;
            match api.delete(&name, &only_this(&live)).await {
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) && attempts < ATTEMPTS => continue,
                outcome => match outcome.map_err(failed)?.left() {
                    Some(terminating) if !terminating.finalizers().is_empty() => cache.remember(terminating),
                    _ => cache.forget(&key, &live.uid().unwrap_or_default()),
                },
            }
            info!(source = %self.settings.source, bundle = name, "deleted the Bundle");
            break;
        }
        Ok(())
    }

    /// If a Bundle is too large for its files, stores them and gives the Bundle that refers to them.
    async fn store_files_apart(&self, read: &Bundle) -> Result<Option<Bundle>, SyncError> {
        let name = read.name_any();
        let stored = self.fetcher.context.bundles.get(&Key::new(&self.settings.source.key.namespace, &name));
        let Some((bundle, split)) = tokio::task::block_in_place(|| plan::split(read, stored.as_deref())) else {
            return Ok(None);
        };
        if let Some(stored) = stored {
            self.settings.check_writable(&stored)?;
        }
        let written = self.fetcher.contents.ensure_split(&split).await;
        written.map(|()| Some(bundle)).map_err(|error| failure("store the files of", &name, &error))
    }

    /// Writes what `decide` makes of the stored Bundle, and returns the Bundle as it then is.
    async fn store(
        &self,
        name: &str,
        decide: impl Fn(Option<&Bundle>) -> Result<Option<Bundle>, SyncError>,
    ) -> Result<Option<Arc<Bundle>>, SyncError> {
        let api = self.api::<Bundle>();
        let cache = &self.fetcher.context.bundles;
        let mut stored = cache.get(&Key::new(&self.settings.source.key.namespace, name));
        let mut attempts = 0;
        while let Some(wanted) = decide(stored.as_deref())? {
            attempts += 1;
            if let Some(stored) = &stored {
                self.retain_replaced_version(stored, &wanted).await?;
            }
            let response = match stored {
                Some(_) => api.replace(name, &PostParams::default(), &wanted).await,
                None => api.create(&PostParams::default(), &wanted).await,
            };
            match response {
                Ok(written) => {
                    info!(source = %self.settings.source, bundle = name, "wrote the Bundle");
                    cache.remember(written.clone());
                    return Ok(Some(Arc::new(written)));
                }
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) && attempts < ATTEMPTS => {
                    stored = api.get_opt(name).await.map_err(|error| failure("read", name, &error))?.map(Arc::new);
                }
                Err(error) => return Err(failure("store", name, &error)),
            }
        }
        Ok(stored)
    }

    async fn retain_replaced_version(&self, stored: &Bundle, wanted: &Bundle) -> Result<(), SyncError> {
        if stored.annotations().get(annotation::VERSIONS) == wanted.annotations().get(annotation::VERSIONS) {
            return Ok(());
        }
        let name = stored.name_any();
        let failed = |error| {
            let message = format!("cannot retain the present version of the Bundle {name}: {}", describe_error(&error));
            SyncError::new(WRITE_FAILED, message).transient()
        };
        let store = VersionStore { context: &self.fetcher.context, contents: &self.fetcher.contents };
        let digest = version::digest(&stored.spec, &version::content_digest(&stored.spec));
        if let Some(replaced) = wanted.recorded_versions().iter().skip(1).find(|earlier| earlier.digest == digest) {
            let values = self.values_secret(&name).await?.and_then(|secret| secret.data.clone()).unwrap_or_default();
            store.retain(stored, &replaced.id, values).await.map_err(failed)?;
        }
        store.delete_dropped(stored, wanted).await.map_err(failed)
    }

    async fn write_values(&self, bundle: &Bundle, stored: Option<Arc<Secret>>, values: SecretData) -> kube::Result<()> {
        let name = bundle.name_any();
        let api = self.api::<Secret>();
        let is_needed = !values.is_empty();
        let mut wanted = fleet_bundle::values::secret(bundle, values);
        let written = match stored {
            None if !is_needed => return Ok(()),
            None => api.create(&PostParams::default(), &wanted).await?,
            Some(stored) if !is_needed => {
                api.delete(&name, &only_this(&*stored)).await?;
                self.fetcher.context.secrets.forget(&Key::of(bundle), &stored.uid().unwrap_or_default());
                return Ok(());
            }
            Some(stored) if (&stored.data, stored.owner_references()) == (&wanted.data, wanted.owner_references()) => {
                return Ok(());
            }
            Some(stored) => {
                wanted.metadata.resource_version = stored.resource_version();
                api.replace(&name, &PostParams::default(), &wanted).await?
            }
        };
        self.fetcher.secrets.remember(written);
        Ok(())
    }

    async fn values_secret(&self, name: &str) -> Result<Option<Arc<Secret>>, SyncError> {
        self.fetcher.secrets.get(&self.settings.source, &Key::new(&self.settings.source.key.namespace, name)).await
    }

    fn api<K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.fetcher.context.client.clone(), &self.settings.source.key.namespace)
    }
}

/// A user's own Secret may have a Bundle's name, and is never touched.
fn holds_values(secret: &Secret) -> bool {
    secret.type_.as_deref() == Some(secret_type::BUNDLE_VALUES)
}

fn only_this(object: &impl Resource) -> DeleteParams {
    DeleteParams::default()
        .preconditions(Preconditions { uid: object.uid(), resource_version: object.resource_version() })
}

fn failure(action: &str, name: &str, error: &kube::Error) -> SyncError {
    SyncError::new(WRITE_FAILED, format!("cannot {action} the Bundle {name}: {}", describe(error))).transient()
}
