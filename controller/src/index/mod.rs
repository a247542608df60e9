//! The controller's in-memory picture of the fleet. Watches feed it, and reconcilers read it in place of listing.
//!
//! ```text
//! Cluster, ClusterGroup, Schedule ─► clusters ─ agent_state ─┐
//! BundleDeployment ────────────────► compact ────────────────┼─► deployments: each bundle on each cluster,
//! BundleRemoval; the desired state, from targeting ──────────┘   with totals by Bundle, source and Cluster
//! ```
//!
//! A "source" is a GitRepo or a HelmOp. Nothing here writes to the API server.

pub mod agent_state;
pub mod clusters;
pub mod compact;
pub mod deployments;
pub mod image_reports;
pub mod liveness;
pub mod predicates;
pub mod source_key;
pub mod sync_report;
pub mod watched_map;
