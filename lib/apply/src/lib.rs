//! Whose a live object is, and what an apply has to send and remove. Pure.
//!
//! The agent acts on these decisions, and `fleetctl plan` predicts from them.

pub mod field_managers;
pub mod merge;
pub mod object;
pub mod ownership;
pub mod record;
mod release_key;
mod update;
pub mod values_from;

pub use release_key::ReleaseKey;
pub use update::{AdaptedUpdate, is_replaced, replacement};

/// Fleet's agent uses the same name, so field ownership survives a move in either direction.
pub const FIELD_MANAGER: &str = "fleetagent";
