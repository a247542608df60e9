//! Why something is not Ready, in plain words. This crate does no I/O and knows neither terminals nor HTML.
//!
//! ```text
//! Snapshot ─► Placement ─────────► Symptom ─────────► Finding ───────────► Explanation
//! the hub's   one bundle on        one thing wrong    symptoms with one    all findings about a
//! objects     one cluster          with it            cause, and advice    source, bundle or cluster
//! ```
//!
//! | To change | Edit |
//! |---|---|
//! | What counts as wrong with a deployment | `symptom` |
//! | The title or the advice of a finding | `advice` |
//! | Which symptoms share a finding | `grouping` |
//! | The verdict on a whole source, bundle or cluster | `status` |
//! | A cause that is recognised by the text of a message | `compat`, and nowhere else |

mod actions;
mod advice;
mod bundle_fault;
mod compat;
mod counts;
mod drift;
mod explanation;
mod finding;
mod grouping;
pub mod held;
pub mod history;
mod leftovers;
mod lookup;
mod objects;
mod origin;
mod placement;
mod reason;
pub mod releases;
mod removal;
mod snapshot;
mod source;
mod status;
mod subject;
mod symptom;
mod targeting;
mod verdict;
mod warnings;
pub mod words;

#[cfg(test)]
mod tests;

pub use actions::ActionNotice;
pub use counts::VerdictCounts;
pub use drift::{FieldChange, more_fields};
pub use explanation::Explanation;
pub use finding::Finding;
pub use fleet_bundle::folder_of;
pub use objects::ObjectHealth;
pub use origin::Running;
pub use placement::Placement;
pub use removal::Removal;
pub use snapshot::{Controller, Deployments, Liveness, Objects, Snapshot};
pub use source::{Origin, Source};
pub use status::SubjectStatus;
pub use subject::{Kind, Subject};
pub use targeting::{Exclusion, Targeting};
pub use verdict::Verdict;
