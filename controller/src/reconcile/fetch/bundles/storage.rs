//! Puts a Bundle's files where its GitRepo keeps them: in OCI storage, or in the hub.
//!
//! The ID of the files is the same in both, so a move changes no deployment ID and makes no new version.

use std::borrow::Cow;

use fleet_bundle::content;
use fleet_crds::condition::reason::STORAGE_FAILED;
use fleet_crds::{Bundle, BundleResource, GitRepo, Key, names};
use fleet_runtime::describe;
use kube::ResourceExt;

use super::{BundleWriter, failure, plan};
use crate::api::describe_error;
use crate::artifacts::{self, Destination, Files};
use crate::compat;
use crate::reconcile::fetch::progress::SyncError;

/// The fields of a spec that hold its files, or say where they are.
#[derive(Default)]
pub struct StoredFiles {
    resources: Vec<BundleResource>,
    contents_id: String,
}

/// The files of a fresh read, once they are stored.
pub struct PlacedFiles<'a> {
    /// With its files, unless `files` is `None`.
    read: Cow<'a, Bundle>,
    /// The ID and the files of the artifact that the stored Bundle has.
    earlier: Option<(String, Files)>,
    /// `None` if `read` says so itself.
    files: Option<StoredFiles>,
}

pub enum Relocation {
    InPlace,
    /// It stays in the hub, for the reason in this warning.
    KeptInHub(String),
    /// Its files cannot be read where they are, so they have to come from git.
    Unreadable,
}

enum Place<'a> {
    Hub,
    Registry(&'a Destination),
    /// One namespace has one record of an artifact, which decides what its clusters are sent. This GitRepo has it.
    TakenBy(String),
}

impl From<artifacts::Error> for SyncError {
    fn from(error: artifacts::Error) -> Self {
        Self::new(error.reason(), error).transient()
    }
}

impl PlacedFiles<'_> {
    /// The Bundle to store. It is compared with the stored one as if both held their files.
    pub fn updated(&self, settings: &plan::SourceSettings, stored: Option<&Bundle>) -> Result<Bundle, SyncError> {
        let mut stored = stored.map(Cow::Borrowed);
        if let Some((id, files)) = &self.earlier
            && let Some(stored) = stored.as_mut().filter(|stored| stored.spec.contents_id == *id)
        {
            stored.to_mut().spec.inline(files.to_vec());
        }
        let mut updated = settings.updated(&self.read, stored.as_deref())?;
        if let Some(files) = &self.files {
            files.put_into(&mut updated);
        }
        Ok(updated)
    }
}

impl StoredFiles {
    fn put_into(&self, bundle: &mut Bundle) {
        bundle.spec.resources.clone_from(&self.resources);
        bundle.spec.contents_id.clone_from(&self.contents_id);
        plan::mark_as_written(bundle);
    }
}

impl BundleWriter<'_> {
    /// Stores the files of a Bundle that cannot hold them itself. A retained `read` may name an artifact.
    pub(super) async fn place_files<'a>(&self, read: &'a Bundle) -> Result<PlacedFiles<'a>, SyncError> {
        let context = &self.fetcher.context;
        let stored = context.bundles.get(&self.key(&read.name_any()));
        let stored = stored.as_deref();
        let destination = self.destination()?;
        let as_it_is = |read| Ok(PlacedFiles { read, earlier: None, files: None });
        let has_artifact = [Some(read), stored].into_iter().flatten().any(|bundle| bundle.spec.artifact().is_some());
        if (destination.is_none() && !has_artifact) || read.spec.split_content().is_some() {
            return as_it_is(self.store_files_apart(read).await?.map_or(Cow::Borrowed(read), Cow::Owned));
        }
        if let Some(stored) = stored {
            self.settings.check_writable(stored)?;
        }
        let mut read = Cow::Borrowed(read);
        if let Some(id) = read.spec.artifact() {
            if destination.is_some_and(|destination| context.artifacts.is_stored(id, destination)) {
                return as_it_is(read);
            }
            let files = context.artifacts.pull(&self.key(id)).await?;
            read.to_mut().spec.inline(files.to_vec());
        }
        let earlier = match stored {
            Some(stored) => self.earlier_files(&read, stored).await?,
            None => None,
        };
        let mut placed = PlacedFiles { read, earlier, files: None };
        let updated = placed.updated(&self.settings, stored)?;
        // A forced update also brings back an artifact that the registry has lost.
        let is_forced =
            |stored: &Bundle| stored.spec.options.force_sync_generation != updated.spec.options.force_sync_generation;
        let present = stored.filter(|stored| !is_forced(stored)).and_then(|stored| stored.spec.artifact());
        let present = present.map(str::to_owned);
        placed.files = Some(self.store_files(updated, present.as_deref()).await?);
        Ok(placed)
    }

    /// Moves the files of a Bundle whose folder is unchanged, if they are not where they belong. Reading the folder
    /// again would do that too, but might find a newer chart.
    pub async fn relocate(&self, bundle: &Bundle) -> Result<Relocation, SyncError> {
        let artifacts = &self.fetcher.context.artifacts;
        if self.destination()?.is_none() && bundle.spec.artifact().is_none() {
            return Ok(Relocation::InPlace);
        }
        match (self.place_for(&content_of(bundle)).await?, bundle.spec.artifact()) {
            (Place::Registry(destination), Some(id)) if artifacts.is_stored(id, destination) => {
                return Ok(Relocation::InPlace);
            }
            (Place::TakenBy(other), None) => {
                let warning = format!(
                    "its files stay in the hub, since the GitRepo {other} stores the same files with another Secret"
                );
                return Ok(Relocation::KeptInHub(warning));
            }
            _ => {}
        }
        let mut whole = bundle.clone();
        if let Some(id) = bundle.spec.artifact() {
            match artifacts.pull(&self.key(id)).await {
                Ok(files) => whole.spec.inline(files.to_vec()),
                Err(error) if error.is_undecided() => return Err(error.into()),
                Err(_) => return Ok(Relocation::Unreadable),
            }
        } else if let Some(digest) = bundle.spec.split_content() {
            let read = self.fetcher.contents.read(&names::content_name(digest)).await;
            let failed =
                |error| SyncError::new(STORAGE_FAILED, format!("cannot read its files: {}", describe_error(&error)));
            whole.spec.resources = read.map_err(|error| failed(error).transient())?;
        }
        let files = self.store_files(whole, None).await?;
        let decide = |stored: Option<&Bundle>| {
            // An edit wakes the source again.
            let Some(stored) = stored.filter(|stored| plan::is_same(stored, bundle)) else { return Ok(None) };
            let mut moved = stored.clone();
            files.put_into(&mut moved);
            Ok((!plan::is_same(stored, &moved)).then_some(moved))
        };
        self.store(&bundle.name_any(), decide).await.map(|_| Relocation::InPlace)
    }

    /// Where the GitRepo stores files, if not in the hub.
    pub fn destination(&self) -> Result<Option<&Destination>, SyncError> {
        self.destination.as_ref().map(Option::as_ref).map_err(SyncError::clone)
    }

    /// The files of the stored Bundle's artifact. Their encoding is kept, which the deployment ID is a digest of.
    async fn earlier_files(&self, read: &Bundle, stored: &Bundle) -> Result<Option<(String, Files)>, SyncError> {
        let Some(id) = stored.spec.artifact() else { return Ok(None) };
        let as_read = || Ok(Some((id.to_owned(), Files::new(read.spec.resources.clone()))));
        if tokio::task::block_in_place(|| content::id(&read.spec.resources)) == id {
            return as_read();
        }
        let must_be_kept = plan::is_fleets(stored) && compat::bundles::is_same_request(read, stored);
        match self.fetcher.context.artifacts.pull(&self.key(id)).await {
            Ok(files) => Ok(Some((id.to_owned(), files))),
            Err(error) if error.is_loss() && must_be_kept => as_read(),
            Err(error) if error.is_undecided() || must_be_kept => Err(error.into()),
            // A registry that has been left for being down must not hold a commit up.
            Err(_) => Ok(None),
        }
    }

    /// `present` is an artifact that need not be pushed again if it is in the right place.
    async fn store_files(&self, mut whole: Bundle, present: Option<&str>) -> Result<StoredFiles, SyncError> {
        let artifacts = &self.fetcher.context.artifacts;
        let id = tokio::task::block_in_place(|| content::id(&whole.spec.resources));
        if let Place::Registry(destination) = self.place_for(&id).await? {
            if present != Some(&id) || !artifacts.is_stored(&id, destination) {
                artifacts.push(&id, &whole.spec.resources, destination).await?;
            }
            return Ok(StoredFiles { contents_id: id, ..StoredFiles::default() });
        }
        if content::is_too_large(&whole) {
            let split = tokio::task::block_in_place(|| content::split(&mut whole));
            let written = self.fetcher.contents.ensure_split(&split).await;
            written.map_err(|error| failure("store the files of", &whole.name_any(), &error))?;
        }
        Ok(StoredFiles { resources: whole.spec.resources, ..StoredFiles::default() })
    }

    async fn place_for(&self, id: &str) -> Result<Place<'_>, SyncError> {
        let Some(destination) = self.destination()? else { return Ok(Place::Hub) };
        let record = self.fetcher.context.artifacts.record(&self.key(id)).unwrap_or_default();
        if record.secret == destination.secret {
            return Ok(Place::Registry(destination));
        }
        for name in record.git_repos.into_iter().filter(|name| **name != *destination.git_repo.name) {
            // It may be of another shard, and so not in the cache.
            let other = self.api::<GitRepo>().get_opt(&name).await.map_err(|error| {
                SyncError::new(STORAGE_FAILED, format!("cannot read the GitRepo {name}: {}", describe(&error)))
                    .transient()
            })?;
            if other.is_some_and(|other| fleet_storage::secret_name(&other.spec) == record.secret) {
                return Ok(Place::TakenBy(name));
            }
        }
        Ok(Place::Registry(destination))
    }

    pub(super) fn key(&self, name: &str) -> Key {
        Key::new(&self.settings.source.key.namespace, name)
    }
}

/// The name of the Content or the artifact with a Bundle's files. Its status spares the digest, if that is up to date.
pub fn content_of(bundle: &Bundle) -> String {
    let is_current = Some(bundle.status.observed_generation) == bundle.metadata.generation;
    if let Some(id) = bundle.spec.artifact() {
        id.to_owned()
    } else if let Some(digest) = bundle.spec.split_content() {
        names::content_name(digest)
    } else if is_current && !bundle.status.resources_sha256_sum.is_empty() {
        names::content_name(&bundle.status.resources_sha256_sum)
    } else {
        content::id(&bundle.spec.resources)
    }
}
