//! What `reconcile::images` learns of a GitRepo's sync, and what it has to say in the GitRepo's status.

use std::sync::Arc;
use std::time::Instant;

use fleet_bundle::images::Declarations;
use fleet_crds::{Condition, ImageChange};
use fleet_git::Snapshot;
use jiff::Timestamp;

#[derive(Clone, Default, PartialEq)]
pub struct ImageSource {
    /// The UID and generation of the GitRepo that was synced.
    pub uid: String,
    pub generation: i64,
    pub sync: SyncOutcome,
}

#[derive(Clone, Default, PartialEq)]
pub enum SyncOutcome {
    #[default]
    Unfinished,
    /// Nothing may be pushed, for this reason.
    Stopped(&'static str),
    /// The commit declares no scan, and the GitRepo allows no push. Unless it is complete, some options could not be read.
    Unconcerned {
        is_complete: bool,
    },
    Accepted(Arc<ReadCommit>),
}

pub struct ReadCommit {
    pub snapshot: Snapshot,
    pub declarations: Declarations,
    /// The GitRepo or a Policy requires signed commits.
    pub requires_signatures: bool,
    /// When it was first read.
    pub read_at: Instant,
}

impl ReadCommit {
    pub fn new(snapshot: Snapshot, declarations: Declarations, requires_signatures: bool) -> Self {
        Self { snapshot, declarations, requires_signatures, read_at: Instant::now() }
    }
}

/// Reading the same commit again is no change.
impl PartialEq for ReadCommit {
    fn eq(&self, other: &Self) -> bool {
        self.snapshot.commit() == other.snapshot.commit()
            && self.snapshot.remote() == other.snapshot.remote()
            && self.declarations == other.declarations
            && self.requires_signatures == other.requires_signatures
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ImageReport {
    pub uid: String,
    /// `None` if the GitRepo has nothing to do with image updates.
    pub condition: Option<Condition>,
    pub problems: Vec<String>,
    /// `None` until this process has pushed, which leaves the one in status.
    pub last_push: Option<ImagePush>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ImagePush {
    pub commit: String,
    pub branch: String,
    pub changes: Vec<ImageChange>,
    pub time: Timestamp,
}
