//! Polling, fetching, reading and pushing to git repositories. Every call blocks: keep them off async tasks.
//!
//! libgit2 speaks the protocol and stores the objects. The bytes travel through our own transport, because libgit2's
//! has one set of authorities and one timeout for the whole process, and chooses an SSH host key without looking at
//! the known ones.

mod address;
mod commit;
mod error;
mod github_app;
mod known_hosts;
mod push;
mod refs;
mod snapshot;
mod store;
mod submodules;
mod transport;
mod tree;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

use fleet_http::{Authorization, Http, Tls};
use parking_lot::Mutex;

pub use address::Address;
pub use commit::Commit;
pub use error::Error;
pub use github_app::{GitHubApp, Tokens as GitHubAppTokens};
pub use push::{NewCommit, Overwrite, Pushed};
pub use refs::{Reference, Refs, Target};
pub use snapshot::{RawObjects, Snapshot};
use store::Store;
pub use submodules::{SubmoduleAccess, SubmoduleRule};
use transport::Advertisement;
pub use tree::{Entry, Kind, Reader};

const MAX_RECENT_CACHES: usize = 64;
/// What a fetch may download although the caches are full, so that large repositories do not stop everyday commits.
const SMALL_FETCH: u64 = 1 << 20;

/// A repository and how to access it. Two remotes share a cache only if they are equal, credential included.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Remote {
    pub address: Address,
    pub access: Access,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Access {
    pub credential: Option<Credential>,
    pub tls: Tls,
    /// The SSH host keys to trust, in OpenSSH's `known_hosts` format.
    pub known_hosts: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Credential {
    Http(Authorization),
    SshKey(String),
    GitHubApp(GitHubApp),
}

/// The caches of all remotes in use. A cache is deleted with the last [`Snapshot`] of it.
#[derive(Clone)]
pub struct Git(Arc<Shared>);

struct Shared {
    http: Http,
    allow_local: bool,
    folder: PathBuf,
    /// The bytes that all caches may take on disk, and those that they do.
    capacity: u64,
    size: Arc<AtomicU64>,
    stores: Mutex<HashMap<Remote, Weak<Store>>>,
    /// The caches of submodules, which no snapshot holds between reads, and when each was last used.
    recent: Mutex<HashMap<Remote, (Arc<Store>, Instant)>>,
    tokens: github_app::Tokens,
}

impl Git {
    /// Caches go into the temporary folder. `allow_local` admits `file://` and paths, which let whoever names a
    /// repository read this machine's files.
    pub fn new(http: Http, allow_local: bool) -> Self {
        Self::with_capacity(http, allow_local, u64::MAX)
    }

    /// As [`Self::new`], but a fetch that would take all caches together past `capacity` bytes fails.
    pub fn with_capacity(http: Http, allow_local: bool, capacity: u64) -> Self {
        let folder = std::env::temp_dir();
        store::remove_abandoned(&folder);
        Self(Arc::new(Shared {
            http,
            allow_local,
            folder,
            capacity,
            size: Arc::default(),
            stores: Mutex::default(),
            recent: Mutex::default(),
            tokens: Default::default(),
        }))
    }

    /// Asks the server for its branches and tags.
    pub fn list(&self, remote: &Remote) -> Result<Refs, Error> {
        let (mut refs, advertisement) = transport::run_within(self, remote, u64::MAX, None, |url| {
            let mut connection = git2::Remote::create_detached(url)?;
            connection.connect(git2::Direction::Fetch)?;
            Ok(Refs::of(connection.list()?))
        })?;
        refs.advertisement = advertisement;
        Ok(refs)
    }

    /// The files at a target, downloaded unless the cache has them. If the branch has moved since it was listed, the
    /// snapshot may be of its new commit.
    pub fn fetch(&self, remote: &Remote, target: &Target) -> Result<Snapshot, Error> {
        self.fetch_after(remote, target, None)
    }

    /// As [`Self::fetch`], for `refs` that this remote has just listed. Over HTTP they are not asked for again.
    pub fn fetch_listed(&self, remote: &Remote, refs: &Refs, reference: &Reference) -> Result<Snapshot, Error> {
        self.fetch_after(remote, &refs.resolve(reference)?, refs.advertisement.as_ref())
    }

    /// Lists and fetches in one go.
    pub fn snapshot(&self, remote: &Remote, reference: &Reference) -> Result<Snapshot, Error> {
        self.fetch_listed(remote, &self.list(remote)?, reference)
    }

    fn fetch_after(&self, remote: &Remote, target: &Target, listed: Option<&Advertisement>) -> Result<Snapshot, Error> {
        self.check_local_allowed(remote)?;
        let store = self.store(remote, target)?;
        let (commit, object) = store.fetch(self, remote, target, listed)?;
        Ok(Snapshot::new(self.clone(), remote.clone(), store, commit, target, object))
    }

    fn keep(&self, remote: &Remote, store: &Arc<Store>) {
        let mut recent = self.0.recent.lock();
        recent.insert(remote.clone(), (store.clone(), Instant::now()));
        if recent.len() > MAX_RECENT_CACHES {
            let oldest = recent.values().map(|(_, used)| *used).min();
            recent.retain(|_, (_, used)| Some(*used) != oldest);
        }
    }

    /// How much the next fetch may download. Caches that are only kept in case give way once half is used.
    fn download_allowance(&self) -> u64 {
        let size = || self.0.size.load(Ordering::Relaxed);
        if size() > self.0.capacity / 2 {
            self.0.recent.lock().clear();
        }
        self.0.capacity.saturating_sub(size()).max(SMALL_FETCH)
    }

    fn check_local_allowed(&self, remote: &Remote) -> Result<(), Error> {
        if remote.address.is_local() && !self.0.allow_local { Err(Error::LocalRefused) } else { Ok(()) }
    }

    fn store(&self, remote: &Remote, target: &Target) -> Result<Arc<Store>, Error> {
        let mut stores = self.0.stores.lock();
        let current = stores.get(remote).and_then(Weak::upgrade);
        if let Some(store) = current.filter(|store| !store.needs_replacing() || store.has(target)) {
            return Ok(store);
        }
        let store = Arc::new(Store::create(&self.0.folder, self.0.size.clone())?);
        stores.retain(|_, store| store.strong_count() > 0);
        stores.insert(remote.clone(), Arc::downgrade(&store));
        Ok(store)
    }
}

#[cfg(test)]
mod tests;
