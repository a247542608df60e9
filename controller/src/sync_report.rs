//! What reading a GitRepo or HelmOp came to.

use std::collections::BTreeMap;
use std::fmt;

use fleet_crds::{CommitDetails, Key, Problem, Rollback, labels};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SourceKind {
    GitRepo,
    HelmOp,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceKey {
    pub kind: SourceKind,
    pub key: Key,
}

impl SourceKey {
    /// The source that the labels of a Bundle or BundleDeployment name, given the Bundle's namespace.
    pub fn of(object: &impl kube::Resource, namespace: &str) -> Option<Self> {
        let named = |kind, label| Some(Self { kind, key: Key::new(namespace, labels::get(object, label)?) });
        named(SourceKind::GitRepo, labels::REPO_NAME).or_else(|| named(SourceKind::HelmOp, labels::HELM_OP_NAME))
    }

    /// The source of a BundleDeployment or BundleRemoval.
    pub fn behind(object: &impl kube::Resource) -> Option<Self> {
        Self::of(object, labels::get(object, labels::BUNDLE_NAMESPACE)?)
    }
}

impl fmt::Display for SourceKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?} {}", self.kind, self.key)
    }
}

/// The Bundles that a commit no longer makes, and that still exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dropped {
    /// Their UIDs, by name.
    pub bundles: BTreeMap<String, String>,
    /// A path is missing, so they may only seem to be dropped.
    pub in_doubt: bool,
}

/// Equal reports cause no write, so nothing here may change with a poll that found nothing new.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SyncReport {
    /// The UID and generation of the source that was read.
    pub uid: String,
    pub generation: i64,
    /// The `forceSyncGeneration` that was acted on.
    pub force_sync_generation: i64,
    /// The commit or chart version. Empty if none is known, which leaves the one in status.
    pub version: String,
    pub commit_details: Option<CommitDetails>,
    /// Set if git is at a barred commit, and `version` is to be an earlier one.
    pub rollback: Option<Rollback>,
    /// That version is still being fetched or read, or its Bundles written.
    pub in_progress: bool,
    /// A policy or an invalid spec stops the source as a whole.
    pub rejection: Option<Problem>,
    /// The latest poll or fetch failed.
    pub fetch_error: Option<Problem>,
    /// Faults of single paths, and removals that are held. Each keeps the source from being Ready.
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
    /// `None` if a fault keeps it from being known.
    pub dropped: Option<Dropped>,
    /// The name of each Bundle that this version makes, with the generation that holds it.
    pub bundles: BTreeMap<String, i64>,
}

/// Whether a GitRepo's Bundles are all of one version. A process that has not read it cannot know: its predecessor
/// may have ended between two of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Written {
    pub uid: String,
    /// The GitRepo's generation and the commit.
    pub version: (i64, String),
    /// No Bundle is being written or deleted.
    pub is_done: bool,
    /// Some Bundle may be missing, or of an earlier version.
    pub is_faulty: bool,
    /// With their generations.
    pub bundles: BTreeMap<Key, i64>,
}
