//! A commit that has been fetched into a cache.

use std::sync::Arc;

use git2::{ObjectType, Oid};

use crate::store::Store;
use crate::{Commit, Error, Git, Remote, Target};

/// A fetched commit. It keeps its cache on disk.
#[derive(Clone)]
pub struct Snapshot(pub(crate) Arc<Fetched>);

pub(crate) struct Fetched {
    pub git: Git,
    pub remote: Remote,
    pub store: Arc<Store>,
    pub commit: Commit,
    branch: Option<String>,
    tag: Option<String>,
    /// What the ref pointed to: the commit, or an annotated tag.
    object: Oid,
}

/// The objects as `git cat-file` prints them, which is what signatures cover.
pub struct RawObjects {
    pub commit: Vec<u8>,
    /// The annotated tag that led to the commit.
    pub tag: Option<Vec<u8>>,
}

impl Snapshot {
    pub(crate) fn new(
        git: Git,
        remote: Remote,
        store: Arc<Store>,
        commit: Commit,
        target: &Target,
        object: Oid,
    ) -> Self {
        Self(Arc::new(Fetched { git, remote, store, commit, branch: target.branch(), tag: target.tag_name(), object }))
    }

    /// The tag under which the commit was found.
    pub fn tag(&self) -> Option<&str> {
        self.0.tag.as_deref()
    }

    /// A tag that is made anew on the same commit, as to sign it, is a change too.
    pub fn is_same(&self, other: &Self) -> bool {
        self.0.object == other.0.object
    }

    pub fn raw_objects(&self) -> Result<RawObjects, Error> {
        let repository = self.0.store.open()?;
        let objects = repository.odb()?;
        let commit = objects.read(Oid::from_str(&self.0.commit.id)?)?.data().to_vec();
        let tip = objects.read(self.0.object)?;
        Ok(RawObjects { commit, tag: (tip.kind() == ObjectType::Tag).then(|| tip.data().to_vec()) })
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
