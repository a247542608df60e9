//! Keeps the credentials in the records of artifacts up to date, and deletes each artifact once no Bundle, deployment,
//! retained version or retained commit needs it. Only for the default shard, which sees those of every shard.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use fleet_crds::labels::{self, annotation};
use fleet_crds::{Bundle, Key};
use fleet_runtime::{Cache, Change, Queue};
use fleet_storage::Storage;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, Preconditions};
use kube::core::PartialObjectMeta;
use kube::runtime::events::{Event, EventType};
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use tracing::info;

use crate::api::{events, ignore_not_found};
use crate::artifacts::{self, Record};
use crate::context::Context;
use crate::index::compact::{CompactDeployment, Deployments};
use crate::removal::artifact::{self as removal, ArtifactRemoval, OtherRecord};

const WORKERS: usize = 4;
/// An artifact is stored before its Bundle, perhaps by another shard, and a use passes from one object to the next.
const UNUSED_FOR: Duration = Duration::from_secs(20);

struct Collector {
    context: Arc<Context>,
    /// By ID, since namespaces with the same files may share one artifact.
    queue: Queue<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For each ID, the artifacts that have a record, with the time at which that or their use last changed.
    recorded: BTreeMap<String, BTreeMap<Key, Instant>>,
    /// Pairs of a storage Secret and an ID whose record follows it.
    followers: BTreeSet<(Key, String)>,
    /// How many Bundles and retained copies name each artifact.
    references: BTreeMap<Key, usize>,
    /// Those whose deletion the registry has been sent, and has yet to answer. It cannot be taken back.
    being_deleted: BTreeSet<Key>,
}

pub async fn run(context: Arc<Context>, deployments: Deployments) -> Result<()> {
    let of_other_shards = watcher::Config::default().labels(labels::SHARD).page_size(50);
    let others = Cache::start_with_view(&context.client, None, of_other_shards, |bundle: Bundle| named_by(&bundle));
    others.ready().await;
    let this = Arc::new(Collector { context, queue: Queue::new("artifact"), state: Mutex::default() });
    let shared = this.clone();
    this.context.secrets.subscribe(move |change| shared.on_secret(change));
    this.context.secrets.subscribe(this.counter(retained_by));
    this.context.bundles.subscribe(this.counter(named_by));
    others.subscribe(this.counter(BTreeSet::clone));
    deployments.subscribe(
        this.counter(|deployment: &CompactDeployment| artifacts::given_to(&deployment.common).into_iter().collect()),
    );
    this.queue.run(WORKERS, |id| this.clone().reconcile(id)).await
}

impl Collector {
    /// Returns a subscriber that counts the artifacts that an object starts or stops naming.
    fn counter<V>(self: &Arc<Self>, named: fn(&V) -> BTreeSet<Key>) -> impl Fn(&Change<V>) + use<V> {
        let this = self.clone();
        move |change| {
            let old = change.old.as_deref().map(named).unwrap_or_default();
            let new = change.new.as_deref().map(named).unwrap_or_default();
            for artifact in old.symmetric_difference(&new) {
                let mut state = this.state.lock();
                let before = state.references.remove(artifact).unwrap_or_default();
                let count = if new.contains(artifact) { before + 1 } else { before.saturating_sub(1) };
                if count > 0 {
                    state.references.insert(artifact.clone(), count);
                } else if let Some(changed) =
                    state.recorded.get_mut(&*artifact.name).and_then(|all| all.get_mut(artifact))
                {
                    *changed = Instant::now();
                    this.queue.add(artifact.name.to_string());
                }
            }
        }
    }

    fn on_secret(&self, change: &Change<PartialObjectMeta<Secret>>) {
        let key = &change.key;
        let id = || key.name.to_string();
        let follower = |record: &Record| (Key::new(&key.namespace, &record.secret), id());
        let mut state = self.state.lock();
        if let Some(old) = change.old.as_deref().and_then(Record::of) {
            state.followers.remove(&follower(&old));
            let mut remaining = state.recorded.remove(&id()).unwrap_or_default();
            remaining.remove(key);
            if !remaining.is_empty() {
                state.recorded.insert(id(), remaining);
                self.queue.add(id());
            }
        }
        if let Some(new) = change.new.as_deref().and_then(Record::of) {
            state.followers.insert(follower(&new));
            state.recorded.entry(id()).or_default().insert(key.clone(), Instant::now());
            self.queue.add(id());
        }
        let following = state.followers.range((key.clone(), String::new())..);
        for (_, id) in following.take_while(|(secret, _)| secret == key) {
            self.queue.add(id.clone());
        }
    }

    async fn reconcile(self: Arc<Self>, id: String) -> Result<Option<Duration>> {
        let mut outcome = Ok(None);
        // One namespace's fault must not keep another's credentials from being renewed.
        for artifact in self.recorded(&id) {
            match self.reconcile_record(&artifact).await {
                Ok(None) => {}
                Ok(Some(wait)) => self.queue.add_after(id.clone(), wait),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn reconcile_record(&self, artifact: &Key) -> Result<Option<Duration>> {
        let Some(record) = self.context.artifacts.record(artifact) else { return Ok(None) };
        let is_being_deleted = self.state.lock().being_deleted.remove(artifact);
        if is_being_deleted {
            return self.delete(artifact, &record).await.map(|()| None);
        }
        self.renew(artifact, &record).await?;
        if self.state.lock().references.contains_key(artifact) {
            return Ok(None);
        }
        if let Some(left) = self.grace_left(artifact) {
            return Ok(Some(left));
        }
        let other = |other: Key| OtherRecord {
            has_same_reference: self.has_reference(&other, &record.reference),
            is_needed: self.is_needed(&other),
        };
        let others = self.recorded(&artifact.name).into_iter().filter(|other| other != artifact);
        match removal::decide(&Vec::from_iter(others.map(other))) {
            ArtifactRemoval::Wait => {}
            ArtifactRemoval::DropOnlyRecord => self.drop_record(artifact).await?,
            ArtifactRemoval::Delete => self.delete(artifact, &record).await?,
        }
        Ok(None)
    }

    /// Takes over a Secret that Fleet wrote, and follows a change of credentials. An artifact stays where it is.
    async fn renew(&self, artifact: &Key, record: &Record) -> Result<()> {
        let artifacts = &self.context.artifacts;
        if record.reference.is_empty() {
            let adopt = |record, own: Option<Storage>| {
                let own = own?;
                Some((Record { reference: own.reference().into(), ..record }, own))
            };
            return Ok(artifacts.revise_record(artifact, adopt).await?);
        }
        let followed = Key::new(&artifact.namespace, &record.secret);
        if self.context.secrets.get(&followed).is_none() {
            return Ok(());
        }
        let wanted = match artifacts.storage(&followed).await {
            Ok(wanted) if wanted.reference() == record.reference => wanted,
            Err(error) if error.is_transient() => return Err(error.into()),
            Ok(_) | Err(_) => return Ok(()),
        };
        if artifacts.storage(artifact).await.is_ok_and(|own| own == wanted) {
            return Ok(());
        }
        let follow = |live: Record, _| (live == *record).then(|| (live, Storage::clone(&wanted)));
        Ok(artifacts.revise_record(artifact, follow).await?)
    }

    async fn delete(&self, artifact: &Key, record: &Record) -> Result<()> {
        match self.context.artifacts.delete(artifact).await {
            Ok(()) => info!(%artifact, reference = record.reference, "deleted the artifact"),
            Err(error @ artifacts::Error::Pending { .. }) => {
                self.state.lock().being_deleted.insert(artifact.clone());
                return Err(error.into());
            }
            Err(error) if error.is_transient() => return Err(error.into()),
            // Many registries allow no deletion, and have rules of their own for what they keep.
            Err(error) => {
                self.report_leftover(artifact, &error);
                return self.drop_record(artifact).await;
            }
        }
        // A record that has come into use meanwhile is false now. Without it, its GitRepo stores the files again.
        for recorded in self.recorded(&artifact.name) {
            if self.has_reference(&recorded, &record.reference) {
                self.drop_record(&recorded).await?;
            }
        }
        Ok(())
    }

    fn report_leftover(&self, artifact: &Key, error: &artifacts::Error) {
        let Some(secret) = self.context.secrets.get(artifact) else { return };
        let event = Event {
            type_: EventType::Warning,
            reason: "FailedToDeleteOCIArtifact".into(),
            note: Some(format!("the unused artifact stays in the registry: {error}")),
            action: "DeleteOCIArtifact".into(),
            secondary: None,
        };
        events::publish(&self.context.client, &*secret, event);
    }

    async fn drop_record(&self, artifact: &Key) -> Result<()> {
        let Some(uid) = self.context.secrets.get(artifact).and_then(|secret| secret.uid()) else { return Ok(()) };
        let only_this = Preconditions { uid: Some(uid.clone()), resource_version: None };
        let api = Api::<Secret>::namespaced(self.context.client.clone(), &artifact.namespace);
        let deleted = api.delete(&artifact.name, &DeleteParams::default().preconditions(only_this)).await;
        ignore_not_found(deleted).context("failed to delete its Secret")?;
        self.context.secrets.forget(artifact, &uid);
        Ok(())
    }

    fn recorded(&self, id: &str) -> Vec<Key> {
        self.state.lock().recorded.get(id).map(|all| all.keys().cloned().collect()).unwrap_or_default()
    }

    fn has_reference(&self, artifact: &Key, reference: &str) -> bool {
        self.context.artifacts.record(artifact).is_some_and(|record| record.reference == reference)
    }

    fn is_needed(&self, artifact: &Key) -> bool {
        let is_named = self.state.lock().references.contains_key(artifact);
        is_named || self.grace_left(artifact).is_some()
    }

    fn grace_left(&self, artifact: &Key) -> Option<Duration> {
        let changed = *self.state.lock().recorded.get(&*artifact.name)?.get(artifact)?;
        UNUSED_FOR.checked_sub(changed.elapsed())
    }
}

fn named_by(bundle: &Bundle) -> BTreeSet<Key> {
    bundle.spec.artifact().map(|id| Key::new(&Key::of(bundle).namespace, id)).into_iter().collect()
}

fn retained_by(secret: &PartialObjectMeta<Secret>) -> BTreeSet<Key> {
    let listed = secret.annotations().get(annotation::RETAINED_ARTIFACTS);
    let ids = listed.into_iter().flat_map(|listed| listed.split_terminator(','));
    ids.map(|id| Key::new(secret.metadata.namespace.as_deref().unwrap_or_default(), id)).collect()
}
