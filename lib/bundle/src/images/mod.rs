//! Which images a repository has scanned, and which of its values a new tag changes.
//!
//! ```text
//! fleet.yaml ── declarations ─► scans ─┐
//! YAML files ── markers ───────────────┴─► MarkedFiles ── edits, with what was found ─► new files
//! ```

mod declarations;
mod edits;
mod markers;
mod name;
mod query;
mod search;

pub use declarations::{Declarations, Scan};
pub use edits::{Edits, FoundImage};
pub use name::ImageName;
pub use query::{DEFAULT_INTERVAL, InvalidScan, Query, TagPolicy};
pub use search::MarkedFiles;
