//! Installs, upgrades and rolls back a release.
//!
//! ```text
//! unchanged lets the deployed revision stand, if a new deployment ID changes nothing for this cluster
//! begin     checks for conflicts, renders, and records a pending revision
//! advance   pre hooks ─► waves of objects (dry run, then write) ─► prune ─► readiness ─► post hooks ─► tests
//! undo      takes back an `atomic` deploy that failed
//! verify    accepts a revision that somebody else recorded, if it is what the hub asks for
//! drift     writes again what the monitor finds changed
//! ```
//! No step blocks on the cluster. One that has to wait returns an error, and a later reconcile, in this process or the
//! next, comes back to it by way of the revision's [`Progress`](crate::release::Progress).

mod advance;
mod autoscalers;
mod begin;
mod conflicts;
mod copies;
mod crds;
mod drift;
mod dry_run;
mod earlier_manifests;
mod flux_records;
mod history_limit;
mod hook_run;
mod hook_status;
pub mod hooks;
mod live_objects;
mod monitoring;
mod moves;
pub mod namespace;
mod objects;
mod readiness;
mod rejection;
mod retries;
mod sync_fail;
mod unchanged;
mod undo;
mod verify;
mod waves;
mod write;

pub use self::advance::advance;
pub use self::begin::begin;
pub use self::drift::correct_drift;
pub use self::history_limit::supersede_and_trim;
pub use self::monitoring::{monitor_objects, monitor_pruned_objects};
pub use self::retries::retry_error;
pub use self::unchanged::{Comparison, keep_revision_if_unchanged};
pub use self::undo::undo;
pub use self::verify::verify;
