//! Helm's release records: the inventory of each bundle's objects, and the journal of work under way.
//!
//! `record` and `progress` are the stored format, `history` decides which step a release needs next, and `store` reads
//! and writes the Secrets. `manifest` gives a revision's objects, and `ownership` says which release a live one is of.

mod history;
pub mod manifest;
mod manifest_text;
mod part_store;
mod parts;
mod progress;
mod record;
#[cfg(test)]
mod released_format;
mod signature;
mod store;

pub use fleet_apply::{ReleaseKey, ownership};

pub use history::{History, NextStep};
pub use manifest_text::ManifestText;
pub use parts::RELEASE_LABEL as PART_RELEASE_LABEL;
pub use progress::{Action, Digests, FailedAttempt, PendingPrune, Progress, SyncFailure};
pub use record::{CLIENT_SIDE, HookRun, Release, SERVER_SIDE, State, StoredHook, annotations};
pub use store::{SaveOutcome, Store};
