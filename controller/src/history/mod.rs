//! Decides what becomes of each version of a bundle and of each commit, and keeps the record of who did what. Pure.
//!
//! ```text
//! index ─► snapshot ─┬─► version_health ─► a request to roll back ─► actions ─► the Bundle's decisions
//!                    └─► commit_health ─► record ─► status.history ─┬─► fetch: retains a good commit, or returns to one
//!                                                                   └─► notifications, commit_statuses
//! ```
//!
//! `versions` keeps the list of a Bundle's versions. `reconcile::source` stores the rest in the GitRepo, and the others
//! act only on what they find there.

pub mod actions;
pub mod commit_health;
pub mod commit_statuses;
pub mod notifications;
pub mod record;
pub mod snapshot;
pub mod version_health;
pub mod versions;

pub use self::notifications::{NotificationDeliveries, notification_id};
pub use self::record::RetainedCommit;
