//! Which version of a bundle runs where, and what a promotion or rollback would change.
//!
//! Clusters are known one by one only to a reader who may list them and their deployments. For any other, the counts in
//! each Bundle's status stand in.

pub mod actions;
mod bundle;
mod leftovers;
mod moves;
pub mod promotion;
pub mod rollback;
pub mod table;
#[cfg(test)]
mod tests;

pub use bundle::{Location, Releases, VersionAtCommit, VersionedBundle, describe_version};
pub use moves::Move;

/// Why a request cannot be made, in words.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal(pub String);

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Refusal {}
