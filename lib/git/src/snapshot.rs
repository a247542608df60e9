//! A commit that has been fetched into a cache.

use std::sync::Arc;

use crate::store::Store;
use crate::{Commit, Git, Remote};

/// A fetched commit. It keeps its cache on disk.
#[derive(Clone)]
pub struct Snapshot(pub(crate) Arc<Fetched>);

pub(crate) struct Fetched {
    pub git: Git,
    pub remote: Remote,
    pub store: Arc<Store>,
    pub commit: Commit,
    branch: Option<String>,
}

impl Snapshot {
    pub(crate) fn new(git: Git, remote: Remote, store: Arc<Store>, commit: Commit, branch: Option<String>) -> Self {
        Self(Arc::new(Fetched { git, remote, store, commit, branch }))
    }

    /// The branch at whose tip the commit was found.
    pub fn branch(&self) -> Option<&str> {
        self.0.branch.as_deref()
    }

    pub fn commit(&self) -> &Commit {
        &self.0.commit
    }

    /// Where it was fetched from.
    pub fn remote(&self) -> &Remote {
        &self.0.remote
    }

    /// Keeps the cache after this snapshot is gone, until it is the least recently used of too many.
    pub fn keep_cache(&self) {
        self.0.git.keep(&self.0.remote, &self.0.store);
    }
}
