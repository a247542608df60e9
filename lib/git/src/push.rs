//! Makes a commit on top of a snapshot, and pushes it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;

use git2::build::TreeUpdateBuilder;
use git2::{FileMode, ObjectType, Oid, PushOptions, RemoteCallbacks, Repository, Signature};

use crate::{Error, Reference, Snapshot, transport};

/// The last line of a message, followed by a digest of the commit's content.
const SEAL: &str = "Replaceable-Commit: ";
const MAX_REFUSAL_LENGTH: usize = 200;

pub struct NewCommit<'a> {
    /// New contents for files that exist. Each keeps its mode.
    pub files: &'a BTreeMap<String, Vec<u8>>,
    pub author_name: &'a str,
    pub author_email: &'a str,
    pub message: &'a str,
    /// Who may later replace the commit, if nobody has changed it: see [`Snapshot::is_replaceable_by`].
    pub owner: Option<&'a str>,
}

/// What the branch must be at for the push to go ahead. The server checks it too, so no race gets past it.
#[derive(Clone, Copy)]
pub enum Overwrite<'a> {
    /// It is at the new commit's parent.
    Nothing,
    /// It does not exist.
    NoBranch,
    /// It is at this commit, which is then lost.
    Commit(&'a Snapshot),
}

#[derive(Debug, PartialEq)]
pub enum Pushed {
    Commit(String),
    /// The branch was not where it was expected, and has been left alone.
    BranchMoved,
}

impl Snapshot {
    /// The commit that a branch of the same remote is at now, or `None` if there is no such branch.
    pub fn fetch_branch(&self, branch: &str) -> Result<Option<Self>, Error> {
        match self.0.git.snapshot(&self.0.remote, &Reference::Branch(branch.to_owned())) {
            Err(Error::NoBranch { .. }) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Whether the commit was pushed with this `owner`, and nobody has amended or rebased it into something else.
    pub fn is_replaceable_by(&self, owner: &str) -> Result<bool, Error> {
        let repository = self.0.store.open()?;
        let commit = repository.find_commit(Oid::from_str(&self.commit().id)?)?;
        let message = String::from_utf8_lossy(commit.message_raw_bytes());
        let Some((unsealed, _)) = message.rsplit_once(&format!("\n\n{SEAL}")) else { return Ok(false) };
        Ok(sealed(unsealed, commit.tree_id(), owner)? == message)
    }

    /// Commits on top of this snapshot, and puts the result on `branch`.
    pub fn push(&self, commit: &NewCommit, branch: &str, overwrite: Overwrite) -> Result<Pushed, Error> {
        let name = format!("refs/heads/{branch}");
        if !git2::Reference::is_valid_name(&name) {
            return Err(Error::BadBranch(branch.to_owned()));
        }
        let repository = self.0.store.open_for_walking()?;
        // New objects stay in memory, so a push that is refused again and again fills no disk.
        let objects = repository.odb()?;
        let _in_memory = objects.add_new_mempack_backend(i32::from(i16::MAX))?;
        let new = self.write_commit(&repository, commit)?;

        let (expected, force) = match overwrite {
            Overwrite::Nothing => (Some(self.commit().id.as_str()), ""),
            Overwrite::NoBranch => (None, ""),
            Overwrite::Commit(old) => (Some(old.commit().id.as_str()), "+"),
        };
        let Err(failure) = self.send(&repository, &format!("{force}{new}:{name}"), expected) else {
            return Ok(Pushed::Commit(new.to_string()));
        };
        let error = match failure {
            Failure::BranchMoved => return Ok(Pushed::BranchMoved),
            Failure::Other(error) if error.retry_after().is_some() => return Err(error),
            Failure::Other(error) => error,
        };
        // Each server has words of its own for a lost race, and an answer may get lost. The branch tells.
        let Ok(refs) = self.0.git.list(&self.0.remote) else { return Err(error) };
        match refs.resolve(&Reference::Branch(name)).ok().map(|target| target.commit()) {
            Some(tip) if tip == new.to_string() => Ok(Pushed::Commit(tip)),
            tip if tip.as_deref() == expected => Err(error),
            _ => Ok(Pushed::BranchMoved),
        }
    }

    fn write_commit(&self, repository: &Repository, commit: &NewCommit) -> Result<Oid, Error> {
        let parent = repository.find_commit(Oid::from_str(&self.commit().id)?)?;
        let old_tree = parent.tree()?;
        let mut update = TreeUpdateBuilder::new();
        for (path, content) in commit.files {
            let mode = match old_tree.get_path(Path::new(path)).map(|entry| entry.filemode()) {
                Ok(0o100_644) => FileMode::Blob,
                Ok(0o100_755) => FileMode::BlobExecutable,
                _ => return Err(Error::NoPath { path: path.clone() }),
            };
            update.upsert(path.as_str(), repository.blob(content)?, mode);
        }
        let tree = repository.find_tree(update.create_updated(repository, &old_tree)?)?;
        let message = match commit.owner {
            Some(owner) => sealed(commit.message.trim_end(), tree.id(), owner)?,
            None => format!("{}\n", commit.message.trim_end()),
        };
        let author = Signature::now(commit.author_name, commit.author_email)?;
        Ok(repository.commit(None, &author, &author, &message, &tree, &[&parent])?)
    }

    fn send(&self, repository: &Repository, refspec: &str, expected: Option<&str>) -> Result<(), Failure> {
        let has_moved = Cell::new(false);
        let refusal = RefCell::new(Some("it did not confirm the update".to_owned()));
        let sent = transport::run(&self.0.git, &self.0.remote, |url| {
            let mut callbacks = RemoteCallbacks::new();
            callbacks.push_negotiation(|updates| {
                let tip = updates.first().map(git2::PushUpdate::src).filter(|tip| !tip.is_zero());
                has_moved.set(tip.map(|tip| tip.to_string()).as_deref() != expected);
                if has_moved.get() { Err(git2::Error::from_str("the branch has moved")) } else { Ok(()) }
            });
            callbacks.push_update_reference(|_, status| {
                refusal.replace(status.map(|words| words.trim().chars().take(MAX_REFUSAL_LENGTH).collect()));
                Ok(())
            });
            repository.remote_anonymous(url)?.push(&[refspec], Some(PushOptions::new().remote_callbacks(callbacks)))
        });
        if has_moved.get() {
            return Err(Failure::BranchMoved);
        }
        sent.map_err(Failure::Other)?;
        refusal.take().map_or(Ok(()), |words| Err(Failure::Other(Error::PushRefused(words))))
    }
}

enum Failure {
    BranchMoved,
    Other(Error),
}

/// The message with a last line that fits only this message, this tree and this owner. It guards against accidents,
/// and is no signature.
fn sealed(message: &str, tree: Oid, owner: &str) -> Result<String, Error> {
    let digest = Oid::hash_object(ObjectType::Blob, format!("{owner}\0{tree}\0{message}").as_bytes())?;
    Ok(format!("{message}\n\n{SEAL}{digest}\n"))
}
