//! Checks the signature of a commit or tag. Nothing of a commit is read before that.

use fleet_crds::Signature;
use fleet_crds::condition::reason::UNVERIFIED;
use fleet_git::Snapshot;
use fleet_signatures::{Fault, GitObjects, KeyFault};

use super::{GitRepoSync, Polled};
use crate::reconcile::fetch::progress::SyncError;

impl GitRepoSync<'_> {
    /// Makes a commit that does not verify count as one that could not be fetched.
    pub(super) fn verified(&self, polled: Polled) -> Polled {
        let error = match &polled {
            Polled::Found(snapshot) => self.verify(snapshot).err(),
            Polled::Pending => self.required.error.clone(),
            Polled::Failed(_) => None,
        };
        error.map_or(polled, Polled::Failed)
    }

    /// `None` if no signature is required.
    pub(super) fn verify(&self, snapshot: &Snapshot) -> Result<Option<Signature>, SyncError> {
        if let Some(error) = &self.required.error {
            return Err(error.clone());
        }
        if !self.required.requirement.covers_git() {
            return Ok(None);
        }
        tokio::task::block_in_place(|| {
            let raw = snapshot.raw_objects();
            let raw = raw
                .map_err(|error| SyncError::new(UNVERIFIED, format!("cannot read the commit: {error}")).transient())?;
            let objects = GitObjects {
                commit_id: &snapshot.commit().id,
                commit: &raw.commit,
                tag_name: snapshot.tag(),
                tag: raw.tag.as_deref(),
            };
            self.required.requirement.verify_git(objects).map_err(|unverified| {
                let is_early = matches!(*unverified.fault, Fault::UnusableKey(_, KeyFault::NotYetValid(_)));
                let mut error = SyncError { transient: is_early, ..SyncError::new(UNVERIFIED, unverified) };
                error.problem.commit.clone_from(&snapshot.commit().id);
                error
            })
        })
    }
}
