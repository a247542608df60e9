//! The files of Bundles in OCI storage. A `Key` here is the namespace of the Bundles and the ID of an artifact.
//!
//! `reconcile::fetch` decides what is stored, and `reconcile::artifacts` deletes what nothing needs.

mod error;
mod record;
mod requests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::task::Poll;

use fleet_bundle::content;
use fleet_bundle::policy::Rules;
use fleet_crds::{BundleDeployment, BundleResource, GitRepoRestriction, Key, Policy, names};
use fleet_runtime::{Cache, describe};
use fleet_storage::Storage;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use kube::core::{PartialObjectMeta, PartialObjectMetaExt};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;

pub use self::error::Error;
pub use self::record::{AgentNeeds, Record};
pub use self::requests::Files;
use self::requests::{Request, Requests};

/// A record is written by each GitRepo that has those files, and when its credentials change.
const ATTEMPTS: usize = 5;

/// The resource version of a Secret, and what it said then.
type KnownStorage = (Option<String>, Arc<Storage>);

pub struct Artifacts {
    client: Client,
    secrets: Cache<PartialObjectMeta<Secret>>,
    policies: Cache<Policy>,
    restrictions: Cache<GitRepoRestriction>,
    requests: Requests,
    storages: Arc<Mutex<HashMap<Key, KnownStorage>>>,
    /// For each artifact, how many deployments of each Bundle have been given it.
    deployments: Mutex<BTreeMap<Key, BTreeMap<Key, usize>>>,
}

/// Where a GitRepo stores its files.
pub struct Destination {
    pub git_repo: Key,
    /// The name of the Secret that `storage` is from.
    pub secret: String,
    pub storage: Arc<Storage>,
}

impl Artifacts {
    pub fn new(
        client: Client,
        secrets: Cache<PartialObjectMeta<Secret>>,
        policies: Cache<Policy>,
        restrictions: Cache<GitRepoRestriction>,
    ) -> Self {
        let storages = Arc::<Mutex<HashMap<_, _>>>::default();
        let shared = storages.clone();
        secrets.subscribe(move |change| {
            if change.new.is_none() {
                shared.lock().remove(&change.key);
            }
        });
        let requests = Requests::default();
        Self { client, secrets, policies, restrictions, requests, storages, deployments: Mutex::default() }
    }

    /// What a Secret says, be it a GitRepo's or an artifact's. A tenant can write both, so both must fit its Policies.
    pub async fn storage(&self, secret: &Key) -> Result<Arc<Storage>, Error> {
        let storage = match self.known_storage(secret) {
            Some(storage) => storage,
            None => self.read_storage(secret).await?,
        };
        self.check_allowed(secret, &storage)?;
        Ok(storage)
    }

    pub fn record(&self, artifact: &Key) -> Option<Record> {
        Record::of(&*self.secrets.get(artifact)?)
    }

    pub async fn pull(&self, artifact: &Key) -> Result<Files, Error> {
        self.send(&*self.storage(artifact).await?, &artifact.name, Request::Pull).await
    }

    /// As [`Self::pull`], for those who cannot wait and will ask again. `None` if the files cannot be had.
    pub fn poll_files(&self, artifact: &Key) -> Poll<Option<Files>> {
        // Targeting has read the Secret of every Bundle that it can deploy.
        let storage = self.known_storage(artifact).filter(|storage| self.check_allowed(artifact, storage).is_ok());
        let Some(storage) = storage else { return Poll::Ready(None) };
        match self.requests.peek(&storage, &artifact.name) {
            Some(outcome) => Poll::Ready(outcome.ok()),
            None => Poll::Pending,
        }
    }

    /// Whether these files have been stored at this destination.
    pub fn is_stored(&self, id: &str, destination: &Destination) -> bool {
        self.record(&Key::new(&destination.git_repo.namespace, id)).is_some_and(|record| {
            record.reference == destination.storage.reference()
                && record.secret == destination.secret
                && record.git_repos.contains(&*destination.git_repo.name)
        })
    }

    /// Stores the files that have this ID, and then their record.
    pub async fn push(&self, id: &str, files: &[BundleResource], destination: &Destination) -> Result<(), Error> {
        let Destination { git_repo, secret, storage } = destination;
        let push = || Request::Push(tokio::task::block_in_place(|| content::json(files)));
        self.send(storage, id, push()).await?;
        if self.is_stored(id, destination) {
            return Ok(());
        }
        let needs = Some(tokio::task::block_in_place(|| AgentNeeds::of(files)));
        let revise = |earlier: Record, _| {
            let mut git_repos = if earlier.secret == *secret { earlier.git_repos } else { Default::default() };
            git_repos.insert(git_repo.name.to_string());
            let reference = storage.reference().to_owned();
            Some((Record { reference, secret: secret.clone(), git_repos, needs }, Storage::clone(storage)))
        };
        self.revise_record(&Key::new(&git_repo.namespace, id), revise).await?;
        // Until it had a record, the artifact may have been deleted as unused.
        self.send(storage, id, push()).await.map(drop)
    }

    pub async fn delete(&self, artifact: &Key) -> Result<(), Error> {
        self.send(&*self.storage(artifact).await?, &artifact.name, Request::Delete).await.map(drop)
    }

    /// Writes what `revise` makes of an artifact's record, and of what its Secret says if it exists and is usable.
    pub async fn revise_record(
        &self,
        artifact: &Key,
        revise: impl Fn(Record, Option<Storage>) -> Option<(Record, Storage)>,
    ) -> Result<(), Error> {
        let api = Api::<Secret>::namespaced(self.client.clone(), &artifact.namespace);
        let mut attempts = 0;
        loop {
            attempts += 1;
            let live = api.get_opt(&artifact.name).await.map_err(|error| api_error("read", artifact, &error))?;
            let record = live.as_ref().and_then(Record::of).unwrap_or_default();
            let storage = live.as_ref().and_then(|live| Storage::from_secret(live).ok());
            let Some((record, storage)) = revise(record, storage) else { return Ok(()) };
            let mut secret = record.to_secret(artifact, &storage);
            let written = match live {
                Some(live) => {
                    secret.metadata.resource_version = live.resource_version();
                    api.replace(&artifact.name, &PostParams::default(), &secret).await
                }
                None => api.create(&PostParams::default(), &secret).await,
            };
            match written {
                Ok(written) => {
                    self.storages.lock().insert(artifact.clone(), (written.resource_version(), Arc::new(storage)));
                    self.secrets.remember(written.metadata.into_response_partial());
                    return Ok(());
                }
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) && attempts < ATTEMPTS => {}
                Err(error) => return Err(api_error("write", artifact, &error)),
            }
        }
    }

    pub fn recount(&self, old: Option<&BundleDeployment>, new: Option<&BundleDeployment>) {
        let place = |deployment: &BundleDeployment| given_to(deployment).zip(deployment.bundle());
        let mut all = self.deployments.lock();
        if let Some((artifact, bundle)) = new.and_then(place) {
            *all.entry(artifact).or_default().entry(bundle).or_default() += 1;
        }
        if let Some((artifact, bundle)) = old.and_then(place)
            && let Some(counts) = all.get_mut(&artifact)
        {
            counts.entry(bundle).and_modify(|count| *count -= 1);
            counts.retain(|_, count| *count > 0);
            if counts.is_empty() {
                all.remove(&artifact);
            }
        }
    }

    /// The Bundles of which a deployment has been given this artifact.
    pub fn deployed_by(&self, artifact: &Key) -> Vec<Key> {
        self.deployments.lock().get(artifact).map(|counts| counts.keys().cloned().collect()).unwrap_or_default()
    }

    async fn send(&self, storage: &Storage, id: &str, request: Request) -> Result<Files, Error> {
        let reference = storage.reference().to_owned();
        match self.requests.send(storage, id, request).await {
            Some(outcome) => outcome.map_err(|cause| Error::Registry { reference, cause }),
            None => Err(Error::Pending { reference }),
        }
    }

    fn known_storage(&self, secret: &Key) -> Option<Arc<Storage>> {
        let current = self.secrets.get(secret)?;
        let (version, storage) = self.storages.lock().get(secret)?.clone();
        (version == current.metadata.resource_version).then_some(storage)
    }

    async fn read_storage(&self, key: &Key) -> Result<Arc<Storage>, Error> {
        let name = key.name.to_string();
        let api = Api::<Secret>::namespaced(self.client.clone(), &key.namespace);
        let secret = api.get_opt(&name).await.map_err(|error| api_error("read", key, &error))?;
        let Some(secret) = secret else { return Err(Error::NoSecret(name)) };
        let storage = Arc::new(Storage::from_secret(&secret).map_err(|cause| Error::BadSecret { name, cause })?);
        self.storages.lock().insert(key.clone(), (secret.resource_version(), storage.clone()));
        Ok(storage)
    }

    fn check_allowed(&self, secret: &Key, storage: &Storage) -> Result<(), Error> {
        let namespace = &secret.namespace;
        let rules = Rules::new(&self.policies.in_namespace(namespace), &self.restrictions.in_namespace(namespace));
        Ok(rules.check_storage(storage.reference())?)
    }
}

/// The artifact that a deployment's agent is to read.
pub fn given_to(deployment: &BundleDeployment) -> Option<Key> {
    let id = names::content_of(&deployment.spec.deployment_id);
    if !deployment.spec.oci_contents || id.is_empty() {
        return None;
    }
    Some(Key::new(&deployment.bundle()?.namespace, id))
}

fn api_error(action: &'static str, secret: &Key, error: &kube::Error) -> Error {
    Error::Api { action, name: secret.name.to_string(), cause: describe(error) }
}
