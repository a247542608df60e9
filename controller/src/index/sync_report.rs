//! What `reconcile::fetch` tells the other reconcilers about a GitRepo or HelmOp that it has read.

use std::collections::BTreeMap;

use fleet_crds::{CommitDetails, Key, Problem, Rollback, Signature};

/// The Bundles that a commit no longer makes, and that still exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DroppedBundles {
    /// Their UIDs, by name.
    pub bundles: BTreeMap<String, String>,
    /// A path is missing, so they may only seem to be dropped.
    pub has_missing_path: bool,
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
    /// Who signed that version. `None` if this sync has not read it, which leaves those in status.
    pub signatures: Option<Vec<Signature>>,
    /// Set if git is at a commit that was rolled back, and `version` is to be an earlier one.
    pub rollback: Option<Rollback>,
    /// That version is still being fetched or read, or its Bundles written.
    pub in_progress: bool,
    /// A policy or an invalid spec stops the source as a whole.
    pub rejection: Option<Problem>,
    /// The latest poll or fetch failed, or found what lacks a required signature.
    pub fetch_error: Option<Problem>,
    /// Faults of single paths, and removals that are held. Each keeps the source from being Ready.
    pub problems: Vec<Problem>,
    pub warnings: Vec<String>,
    /// `None` if a fault keeps it from being known.
    pub dropped: Option<DroppedBundles>,
    /// The name of each Bundle that this version makes, with the generation that holds it.
    pub bundles: BTreeMap<String, i64>,
}

impl SyncReport {
    /// Differs between two commits if one has a bundle that the other lacks.
    pub fn digest_of_bundle_names(&self) -> String {
        let is_in_commit =
            |name: &&String| self.dropped.as_ref().is_none_or(|dropped| !dropped.bundles.contains_key(*name));
        let names: Vec<_> = self.bundles.keys().filter(is_in_commit).map(String::as_str).collect();
        format!("{:.8}", fleet_crds::names::sha256(names.join(" ")))
    }
}

/// Whether a GitRepo's Bundles are all of one version. A process that has not read it cannot know: its predecessor
/// may have ended between two of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WriteProgress {
    pub uid: String,
    /// The generation of the GitRepo that the Bundles were written for.
    pub generation: i64,
    pub commit: String,
    /// No Bundle is being written or deleted.
    pub is_done: bool,
    /// Some Bundle may be missing, or of an earlier version.
    pub has_errors: bool,
    /// The Bundles that this commit makes, with their generations.
    pub bundles: BTreeMap<Key, i64>,
}
