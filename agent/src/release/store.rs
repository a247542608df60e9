//! Reads and writes release Secrets, and knows from a watch of their metadata which releases exist.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Context;
use fleet_crds::Key;
use fleet_runtime::Cache;
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::part_store::PartStore;
use super::parts::Parts;
use super::signature::{Author, Signer};
use super::{History, Release, ReleaseKey, State, annotations};
use crate::cluster::api::{self, Api, Dependents, PARALLEL_REQUESTS};
use crate::error::{Reason, ReconcileError, Result};
use crate::object::{ObjectRef, text};

const SELECTOR: &str = "owner=helm";

/// The release records of the whole cluster.
pub struct Store {
    /// The agent's own access.
    api: Api,
    agent_namespace: String,
    parts: Arc<PartStore>,
    signer: Signer,
    index: Cache<PartialObjectMeta<Secret>, Revision>,
    /// The owners of records that do not name one in their metadata, by the Secret's UID.
    decoded_owners: Mutex<HashMap<String, Owner>>,
    /// Held while records are decoded, so that each is read once.
    decoding: tokio::sync::Mutex<()>,
}

#[derive(PartialEq)]
pub enum SaveOutcome {
    Saved,
    NamespaceMissing,
}

/// What the metadata of a record's Secret tells.
struct Revision {
    release: ReleaseKey,
    version: u32,
    secret_name: String,
    uid: String,
    owner: Option<Owner>,
}

#[derive(Clone, Default)]
struct Owner {
    bundle: String,
    agent_namespace: String,
}

impl Store {
    pub async fn open(client: &kube::Client, api: Api, agent_namespace: &str) -> Result<Self> {
        let index = Cache::start_with_view(client, None, watcher::Config::default().labels(SELECTOR), Revision::of);
        index.ready().await;
        let signer = Signer::open(client, &api, agent_namespace).await?;
        let parts = Arc::new(PartStore::new(client.clone(), api.clone(), agent_namespace));
        let orphaned = parts.clone();
        index.subscribe(move |change| {
            if change.new.is_none() {
                orphaned.sweep_due.notify_one();
            }
        });
        let agent_namespace = agent_namespace.to_owned();
        Ok(Self {
            api,
            agent_namespace,
            parts,
            signer,
            index,
            decoded_owners: Mutex::default(),
            decoding: Default::default(),
        })
    }

    /// Runs until it is dropped.
    pub async fn collect_unused_parts(&self) {
        self.parts.sweep().await;
    }

    /// Calls `lost` with the bundle of each record that is deleted.
    pub fn on_deletion(&self, lost: impl Fn(&str) + Send + Sync + 'static) {
        self.index.subscribe(move |change| {
            if let (Some(Revision { owner: Some(owner), .. }), None) = (change.old.as_deref(), &change.new) {
                lost(&owner.bundle);
            }
        });
    }

    pub fn stop_at_restore(&self, restored: &tokio_util::sync::CancellationToken) {
        self.index.stop_at_restore(restored);
    }

    pub fn exists(&self, key: &ReleaseKey) -> bool {
        !self.revisions_of(key).is_empty()
    }

    fn revisions_of(&self, key: &ReleaseKey) -> Vec<Arc<Revision>> {
        let mut revisions = self.index.with_prefix(&key.namespace, &key.secret_prefix());
        revisions.retain(|revision| revision.release == *key);
        revisions
    }

    /// The releases of this agent, each with the bundle that its newest revision was made for.
    pub async fn ours(&self) -> Result<Vec<(ReleaseKey, String)>> {
        self.ours_among(self.index.list()).await
    }

    async fn ours_among(&self, mut revisions: Vec<Arc<Revision>>) -> Result<Vec<(ReleaseKey, String)>> {
        revisions.sort_by_key(|revision| revision.version);
        let newest: BTreeMap<_, _> = revisions.iter().map(|revision| (&revision.release, revision)).collect();
        let mut ours = Vec::new();
        for (key, revision) in newest {
            let owner = self.owner_of(revision).await?;
            if owner.agent_namespace == self.agent_namespace && !owner.bundle.is_empty() {
                ours.push((key.clone(), owner.bundle));
            }
        }
        Ok(ours)
    }

    pub async fn of_bundle(&self, bundle: &str) -> Result<Vec<ReleaseKey>> {
        let all = self.index.list();
        let may_be_its = all.iter().filter(|each| each.owner.as_ref().is_none_or(|owner| owner.bundle == bundle));
        let releases: BTreeSet<_> = may_be_its.map(|revision| &revision.release).collect();
        let revisions = releases.into_iter().flat_map(|key| self.revisions_of(key)).collect();
        let ours = self.ours_among(revisions).await?;
        Ok(ours.into_iter().filter(|(_, owner)| owner == bundle).map(|(key, _)| key).collect())
    }

    pub async fn history(&self, api: &Api, key: &ReleaseKey) -> Result<History> {
        let secrets = self.read_records(api, key).await.map_err(|error| {
            ReconcileError::request(Reason::Release, format_args!("read the release {key}"), &error)
        })?;
        let mut revisions = secrets.iter().map(|secret| self.decode(secret)).collect::<Result<Vec<_>>>()?;
        revisions.sort_by_key(|release| release.version);
        let mut history = History { revisions };
        // The revisions that may be live must be read whole. The last but one tells what has been pruned, but it is no
        // error if that one cannot be read. Older ones stay heads, and are saved as such.
        let required = history.possibly_live().len().max(1);
        let newest_first = history.revisions.iter_mut().rev().take(required.max(2));
        for (age, release) in newest_first.enumerate() {
            if !release.is_only_a_head() {
                continue;
            }
            match self.parts.read(api, release).await {
                Ok(bulk) => release.restore_bulk(bulk),
                Err(error) if age < required => return Err(error),
                Err(_) => {}
            }
        }
        Ok(history)
    }

    /// A list makes the API server go through every Secret of the namespace, so a few records are read by name.
    async fn read_records(&self, api: &Api, key: &ReleaseKey) -> Result<Vec<Value>, api::Error> {
        let known = self.revisions_of(key);
        // A first install costs no request. Should the watch lag, creating revision 1 fails and is tried again.
        let Some(newest) = known.iter().map(|revision| revision.version).max() else { return Ok(Vec::new()) };
        if known.len() < PARALLEL_REQUESTS {
            let read = async |name: &str| api.get(&ObjectRef::new("v1", "Secret", &key.namespace, name)).await;
            let next_name = format!("{}{}", key.secret_prefix(), newest.saturating_add(1));
            let reads = try_join_all(known.iter().map(|revision| read(&revision.secret_name)));
            let (found, next) = tokio::try_join!(reads, read(&next_name))?;
            let is_watch_current = next.is_none() && found.iter().all(Option::is_some);
            if is_watch_current {
                return Ok(found.into_iter().flatten().collect());
            }
        }
        api.list("v1", "Secret", &key.namespace, &key.selector()).await
    }

    fn decode(&self, secret: &Value) -> Result<Release> {
        let mut release = Release::from_secret(secret).map_err(|error| {
            let message = format!("{} is damaged, as {error}; restore or delete it", ObjectRef::of(secret));
            ReconcileError::failed(Reason::Release, message)
        })?;
        release.is_trusted = match self.signer.author_of(secret) {
            Author::ThisAgent => true,
            // Its label, by which it was chosen, need not be its state.
            Author::Predecessor => release.has_succeeded() || release.state() == State::Uninstalling,
            Author::Unknown => false,
        };
        release.mark_stored(secret);
        Ok(release)
    }

    /// Writes the revision if it has changed. This fails if anyone else has written it since it was read.
    pub async fn save(&self, api: &Api, release: &mut Release) -> Result {
        match self.try_save(api, release).await? {
            SaveOutcome::Saved => Ok(()),
            SaveOutcome::NamespaceMissing => {
                let message = format!("the namespace {} has gone", release.namespace);
                Err(ReconcileError::interrupted(Reason::Release, message))
            }
        }
    }

    /// Like [`Self::save`], for a caller that can create the release's namespace.
    pub async fn try_save(&self, api: &Api, release: &mut Release) -> Result<SaveOutcome> {
        if !release.is_unsaved() {
            return Ok(SaveOutcome::Saved);
        }
        let encoded = tokio::task::block_in_place(|| encode(release));
        let (mut secret, parts) =
            encoded.map_err(|error| ReconcileError::failed(Reason::Release, error.to_string()))?;
        if release.is_trusted {
            self.signer.sign(&mut secret);
        }
        let stored_parts = parts.as_ref().map(|(parts, _)| parts.clone());
        let written = async {
            // The guard keeps the parts from being collected before their head exists.
            let _guard = match parts {
                Some((parts, data)) => Some(self.parts.write(api, &release.key(), &parts, data).await?),
                None => None,
            };
            if release.stored.is_some() { api.replace(&secret).await } else { api.create(&secret).await }
        };
        match written.await {
            Ok(written) => {
                release.mark_stored(&written);
                if let Some(parts) = &stored_parts {
                    release.set_parts(Some(parts));
                }
                if let Ok(metadata) = serde_json::from_value(json!({"metadata": written["metadata"]})) {
                    self.index.remember(metadata);
                }
                Ok(SaveOutcome::Saved)
            }
            Err(error) if error.is_missing_namespace() => Ok(SaveOutcome::NamespaceMissing),
            Err(error) => Err(ReconcileError::request(
                Reason::Release,
                format_args!("record the release {}", release.revision_name()),
                &error,
            )),
        }
    }

    pub async fn delete(&self, api: &Api, release: &Release) -> Result {
        let Some(stored) = &release.stored else { return Ok(()) };
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": stored.metadata});
        let deleted = api.delete(&secret, Dependents::Delete).await;
        deleted.map_err(|error| {
            ReconcileError::request(Reason::Release, format_args!("delete {}", release.secret()), &error)
        })?;
        self.index
            .forget(&Key::new(&release.namespace, text(&secret, "/metadata/name")), text(&secret, "/metadata/uid"));
        if let Some(parts) = release.parts() {
            self.parts.discard(&release.key(), &parts).await;
        }
        Ok(())
    }

    async fn owner_of(&self, revision: &Revision) -> Result<Owner> {
        if let Some(owner) = &revision.owner {
            return Ok(owner.clone());
        }
        let _decoding = self.decoding.lock().await;
        if let Some(owner) = self.decoded_owners.lock().get(&revision.uid) {
            return Ok(owner.clone());
        }
        let reference = ObjectRef::new("v1", "Secret", &revision.release.namespace, &revision.secret_name);
        let secret = self.api.get(&reference).await;
        let secret = secret
            .map_err(|error| ReconcileError::request(Reason::Release, format_args!("read {reference}"), &error))?;
        let owner = match secret.as_ref().map(Release::from_secret) {
            Some(Ok(release)) => Owner {
                bundle: release.bundle().to_owned(),
                agent_namespace: release.annotation(annotations::AGENT_NAMESPACE).to_owned(),
            },
            Some(Err(_)) | None => Owner::default(),
        };
        self.decoded_owners.lock().insert(revision.uid.clone(), owner.clone());
        Ok(owner)
    }
}

impl Revision {
    fn of(secret: PartialObjectMeta<Secret>) -> Self {
        let label = |key| secret.labels().get(key).map_or("", String::as_str);
        let annotation = |key| secret.annotations().get(key).cloned();
        let owner = match (annotation(annotations::BUNDLE), annotation(annotations::AGENT_NAMESPACE)) {
            (Some(bundle), Some(agent_namespace)) => Some(Owner { bundle, agent_namespace }),
            _ => None,
        };
        Self {
            release: ReleaseKey::new(&secret.namespace().unwrap_or_default(), label("name")),
            version: label("version").parse().unwrap_or_default(),
            secret_name: secret.name_any(),
            uid: secret.uid().unwrap_or_default(),
            owner,
        }
    }
}

/// Parts, with the data of those that are still to be written.
type NewParts = (Parts, Vec<Vec<u8>>);

/// The record's Secret, which is only a head if parts come with it.
fn encode(release: &mut Release) -> anyhow::Result<(Value, Option<NewParts>)> {
    let now = Timestamp::now();
    let head = |release: &mut Release| {
        release.encode(now)?.context("the release is too large: its Chart.yaml and hook names alone fill a Secret")
    };
    if release.is_only_a_head() {
        return Ok((head(release)?, None));
    }
    let stored_parts = if release.stored.is_some() { release.parts() } else { None };
    if stored_parts.is_none() {
        release.set_parts(None);
        // Nothing is ever rendered from the chart's own files in a record, so they are left out before it is split.
        let mut whole = release.encode(now)?;
        if whole.is_none() && drop_chart_files(release) {
            whole = release.encode(now)?;
        }
        if let Some(secret) = whole {
            return Ok((secret, None));
        }
    }
    let bulk = release.take_bulk();
    let encoded = Parts::of(&bulk, stored_parts.clone()).and_then(|(parts, data)| {
        release.set_parts(Some(&parts));
        Ok((head(release)?, Some((parts, data))))
    });
    // Only a write that succeeds changes what is stored.
    release.set_parts(stored_parts.as_ref());
    release.restore_bulk(bulk);
    encoded
}

/// Returns whether there were any.
fn drop_chart_files(release: &mut Release) -> bool {
    let Some(chart) = release.chart.as_object_mut() else { return false };
    let dropped = ["files", "templates", "schema"].map(|key| chart.remove(key));
    dropped.iter().flatten().any(|files| !files.is_null() && *files != json!([]))
}
