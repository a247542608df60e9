//! The client for the cluster that the agent runs in. It handles objects of any kind, and knows nothing of bundles.

pub mod age_keys;
pub mod api;
pub mod discovery;
mod error;
pub mod parallel;
mod schema;
mod server_side_apply;
pub mod watches;

pub use fleet_apply::merge;
