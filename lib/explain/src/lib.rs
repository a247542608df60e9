//! Why something is not Ready, in plain words. This crate does no I/O and knows neither terminals nor HTML.
//!
//! ```text
//! Snapshot ─► Placement ─────────► Symptom ─────────► Finding ───────────► Explanation
//! the hub's   one bundle on        one thing wrong    symptoms with one    all findings about a
//! objects     one cluster          with it            cause, and advice    source, bundle or cluster
//! ```

mod advice;
mod drift;
mod explanation;
mod finding;
pub mod history;
mod objects;
mod placement;
mod snapshot;
mod source;
mod standing;
mod subject;
mod symptom;
mod targeting;
mod verdict;
pub mod words;

#[cfg(test)]
mod tests;

pub use drift::FieldChange;
pub use explanation::{Explanation, Removal};
pub use finding::Finding;
pub use fleet_bundle::folder_of;
pub use objects::ObjectHealth;
pub use placement::Placement;
pub use snapshot::{Deployments, Objects, Snapshot};
pub use source::{Origin, Source};
pub use standing::Standing;
pub use subject::{Kind, Subject};
pub use targeting::{Exclusion, Targeting};
pub use verdict::{Tally, Verdict};
