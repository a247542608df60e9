//! Computes the status of each kind of object from the index. Pure: totals go in, and a status comes out.
//!
//! Ready is decided in `source/ready.rs` for a GitRepo or HelmOp, and in `bundle`, `cluster` and `group` for the
//! others. `reconcile::source` and `reconcile::status_writer` store the results.

pub mod bundle;
pub mod cluster;
pub mod events;
pub mod group;
pub mod image_updates;
mod removals;
mod resources;
mod size;
pub mod source;
pub mod summary;
#[cfg(test)]
mod tests;
pub mod versions;
