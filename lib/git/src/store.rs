//! The bare repository that caches one remote.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use git2::{AutotagOption, FetchOptions, Oid, Repository, RepositoryInitOptions};
use parking_lot::Mutex;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::transport::{self, Advertisement};
use crate::{Commit, Error, Git, Remote, Target};

const PREFIX: &str = "fleet-git-";
const LOCK: &str = "in-use";
/// Each fetch adds a pack and libgit2 collects no garbage, so a cache that has outgrown these is replaced.
const MAX_FETCHES: u32 = 200;
const GROWTH_ALLOWANCE: u64 = 32 << 20;
/// libgit2's depth for "all history, also if the cache is shallow".
const UNSHALLOW: i32 = i32::MAX;

pub(crate) struct Store {
    folder: TempDir,
    /// Held while the process lives, which tells a later one that the folder is not abandoned.
    _lock: File,
    fetching: Mutex<()>,
    usage: Mutex<Usage>,
    /// The size of all caches, to which this one counts while it exists.
    total: Arc<AtomicU64>,
}

#[derive(Default)]
struct Usage {
    fetches: u32,
    first_size: Option<u64>,
    size: u64,
}

impl Store {
    pub(crate) fn create(parent: &Path, total: Arc<AtomicU64>) -> Result<Self, Error> {
        let failed = |error: std::io::Error| Error::Cache(format!("{}: {}", parent.display(), error.kind()));
        let mut builder = tempfile::Builder::new();
        // Private repositories must not be readable by the machine's other users.
        builder.prefix(PREFIX).permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.tempdir_in(parent).map_err(failed)?;
        let lock = File::create(folder.path().join(LOCK)).map_err(failed)?;
        lock.lock().map_err(failed)?;
        Repository::init_opts(folder.path(), RepositoryInitOptions::new().bare(true).external_template(false))?;
        Ok(Self { folder, _lock: lock, fetching: Mutex::new(()), usage: Mutex::default(), total })
    }

    pub(crate) fn open(&self) -> Result<Repository, Error> {
        Ok(Repository::open_bare(self.folder.path())?)
    }

    /// As [`Self::open`], for a walk through history. Only this way does libgit2 read where a shallow cache ends.
    pub(crate) fn open_for_walking(&self) -> Result<Repository, Error> {
        Ok(Repository::open(self.folder.path())?)
    }

    pub(crate) fn has(&self, target: &Target) -> bool {
        self.commit(target.object()).is_some()
    }

    pub(crate) fn needs_replacing(&self) -> bool {
        let usage = self.usage.lock();
        let outgrown = usage.first_size.is_some_and(|first| usage.size > 2 * first + GROWTH_ALLOWANCE);
        outgrown || usage.fetches >= MAX_FETCHES || !self.folder.path().join("HEAD").exists()
    }

    /// Gives the commit, and the object that leads to it: itself, or an annotated tag.
    pub(crate) fn fetch(
        &self,
        git: &Git,
        remote: &Remote,
        target: &Target,
        listed: Option<&Advertisement>,
    ) -> Result<(Commit, Oid), Error> {
        let find = |object| Some((self.commit(object)?, object));
        // Packs appear whole, so a commit that is there has all its files.
        if let Some(found) = find(target.object()) {
            return Ok(found);
        }
        let _only_one = self.fetching.lock();
        if let Some(found) = find(target.object()) {
            return Ok(found);
        }
        let fetched = match &target.name {
            Some(name) => self.fetch_ref(git, remote, name, listed)?,
            None => self.fetch_commit(git, remote, target.commit)?,
        };
        find(fetched).ok_or_else(|| Error::NoCommit { id: fetched.to_string() })
    }

    fn commit(&self, id: Oid) -> Option<Commit> {
        let repository = self.open().ok()?;
        let commit = repository.find_object(id, None).ok()?.peel_to_commit().ok()?;
        Some(Commit::of(&commit))
    }

    fn fetch_ref(&self, git: &Git, remote: &Remote, name: &str, listed: Option<&Advertisement>) -> Result<Oid, Error> {
        // Hashed, because `a` and `a/b` cannot both be stored, and a remote may replace one by the other.
        let local = format!("refs/tips/{}", Oid::hash_object(git2::ObjectType::Blob, name.as_bytes())?);
        let refspecs = [format!("+{name}:{local}")];
        match self.download(git, remote, &refspecs, 1, listed) {
            // After a forced push, the server refuses the commit that it listed.
            Err(Error::Git(_) | Error::Server { .. } | Error::Transfer(fleet_http::Error::Status { .. }))
                if listed.is_some() =>
            {
                self.download(git, remote, &refspecs, 1, None)?
            }
            outcome => outcome?,
        }
        // Fetching a ref that the server lacks is no error for libgit2.
        let gone = |_| Error::Git(format!("{name} was deleted while it was being fetched"));
        self.open()?.refname_to_id(&local).map_err(gone)
    }

    /// Tries the cheap ways first: most servers hand out a commit only under a ref, or with all history.
    fn fetch_commit(&self, git: &Git, remote: &Remote, commit: Oid) -> Result<Oid, Error> {
        let refs = git.list(remote)?;
        let listed = refs.advertisement.as_ref();
        match refs.tip(commit) {
            Some(name) => {
                self.fetch_ref(git, remote, &name, listed)?;
            }
            None => match self.download(git, remote, &[format!("+{commit}:refs/pin")], 1, listed) {
                Ok(()) | Err(Error::Git(_) | Error::Server { .. }) => {}
                Err(error) => return Err(error),
            },
        }
        if self.commit(commit).is_none() {
            let everything = ["+refs/heads/*:refs/heads/*".into(), "+refs/tags/*:refs/tags/*".into()];
            self.download(git, remote, &everything, UNSHALLOW, None)?;
        }
        Ok(commit)
    }

    fn download(
        &self,
        git: &Git,
        remote: &Remote,
        refspecs: &[String],
        depth: i32,
        listed: Option<&Advertisement>,
    ) -> Result<(), Error> {
        let repository = self.open()?;
        let allowance = git.download_allowance();
        let attempt = |depth| {
            transport::run_within(git, remote, allowance, listed, |url| {
                let mut options = FetchOptions::new();
                options.depth(depth).download_tags(AutotagOption::None).update_fetchhead(false);
                repository.remote_anonymous(url)?.fetch(refspecs, Some(&mut options), None)
            })
            .map(drop)
        };
        // Neither libgit2's local transport nor every server can leave history out.
        let outcome = match attempt(if remote.address.is_local() { 0 } else { depth }) {
            Err(Error::Git(message)) if message.contains("doesn't support shallow") => attempt(0),
            outcome => outcome,
        };
        let outcome = outcome.map_err(|error| match error {
            Error::Transfer(fleet_http::Error::TooLarge { bytes }) if bytes == allowance => {
                Error::CacheFull { capacity: git.0.capacity }
            }
            error => error,
        });
        let files = WalkDir::new(self.folder.path()).into_iter().flatten().flat_map(|entry| entry.metadata());
        let mut usage = self.usage.lock();
        let size = files.map(|metadata| metadata.len()).sum();
        self.total.fetch_add(size, Ordering::Relaxed);
        self.total.fetch_sub(usage.size, Ordering::Relaxed);
        usage.size = size;
        usage.fetches += 1;
        if outcome.is_ok() && (usage.first_size.is_none() || depth == UNSHALLOW) {
            usage.first_size = Some(usage.size);
        }
        outcome
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.total.fetch_sub(self.usage.get_mut().size, Ordering::Relaxed);
    }
}

/// Deletes the caches of processes that were killed.
pub(crate) fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if !entry.file_name().to_string_lossy().starts_with(PREFIX) {
            continue;
        }
        let Ok(lock) = File::open(entry.path().join(LOCK)) else { continue };
        // The age spares a cache whose maker has not taken the lock yet.
        let age = lock.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > Duration::from_secs(5)) && lock.try_lock().is_ok() {
            // Whatever stays is tried again at the next start.
            fs::remove_dir_all(entry.path()).ok();
        }
    }
}
