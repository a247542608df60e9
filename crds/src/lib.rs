//! The `fleet.cattle.io/v1alpha1` API: types, names, labels and conditions. This crate does no I/O.
//!
//! Comments on fields become the descriptions that `kubectl explain` shows, so they speak to users.

#[macro_use]
mod declare;

mod action;
mod brake;
mod bundle;
mod bundle_deployment;
mod cluster;
mod commit_status;
mod content;
mod decisions;
mod dependency;
mod deployment_cause;
mod deployment_state;
mod git_repo;
mod helm_op;
mod history;
mod image_scan;
mod key;
mod options;
mod recorded_signatures;
mod recorded_versions;
mod registration;
#[cfg(test)]
mod released_format;
mod rollback;
mod rollout;
mod schedule;
mod selector;
mod signatures;
mod source;
mod summary;
mod tenancy;
mod version;

pub mod carried;
pub mod cause;
pub mod change;
pub mod commit_snapshot;
pub mod condition;
pub mod definitions;
pub mod duration;
pub mod json;
pub mod labels;
pub mod names;
pub mod state;

pub use action::*;
pub use brake::*;
pub use bundle::*;
pub use bundle_deployment::*;
pub use cluster::*;
pub use commit_status::*;
pub use condition::{Condition, Conditions};
pub use content::*;
pub use decisions::*;
pub use declare::{ApiVersion, Bytes};
pub use deployment_cause::DeploymentCause;
pub use git_repo::*;
pub use helm_op::*;
pub use history::*;
pub use image_scan::*;
pub use key::Key;
pub use options::*;
pub use registration::*;
pub use rollout::*;
pub use schedule::*;
pub use selector::*;
pub use signatures::*;
pub use source::*;
pub use state::BundleState;
pub use summary::*;
pub use tenancy::*;
pub use version::*;

/// The API group of every kind here.
pub const GROUP: &str = "fleet.cattle.io";
/// The one served version.
pub const VERSION: &str = "v1alpha1";
/// The `apiVersion` of every kind here.
pub const API_VERSION: &str = "fleet.cattle.io/v1alpha1";

/// Labels, annotations and other maps of text.
pub type StringMap = std::collections::BTreeMap<String, String>;
/// A free-form object, such as Helm values.
pub type Values = serde_json::Map<String, serde_json::Value>;
