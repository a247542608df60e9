//! From a file tree to Bundles, and from a Bundle to each cluster's options.
//!
//! ```text
//! Tree ── discover ─► Folder ── read ─► Bundle + values       (ChartSource supplies remote charts)
//! Bundle + a Cluster's labels ── targeting::select ─► options::merged ─► options::resolve ─► options + deployment ID
//! ```
//!
//! Everything is synchronous, and does no I/O but through [`Tree`] and [`ChartSource`]. Names, resources and IDs
//! equal those that Rancher Fleet computes from the same files.
//!
//! The hub's pure decisions are here too, so that `fleetctl plan` can make the same ones: [`targeting`] says which
//! clusters a Bundle reaches, [`rollout`] which get a change now, [`brake`] whether a number of removals is over the limit, and
//! [`policy`] what a namespace allows. [`images`] says which values of a repository new image tags change.
//!
//! # Adding a `fleet.yaml` option
//!
//! 1. Declare the field, with a doc comment for users. Parsing, the check for unknown keys and the JSON Schema all
//!    follow from the type.
//!    - If it says how a bundle is deployed to a cluster, add it to `BundleDeploymentOptions` or `HelmOptions` in
//!      `crds/src/options.rs`. It then reaches the agent as part of `spec.options` of the BundleDeployment.
//!    - If it is about the Bundle as a whole, as `dependsOn` is, add it to `FleetYaml` in `fleet_yaml/mod.rs` and to
//!      `BundleSpec` in `crds/src/bundle.rs`, and copy it across in `read/spec.rs`.
//! 2. If a target customization may set it, merge it in `options/merge.rs`. If not, add it to the checks in
//!    `options/overruled.rs`, so that a customization which sets it is refused, and not silently ignored.
//! 3. Reject bad values in `fleet_yaml/validate.rs`, where the error can name the line.
//! 4. The options are hashed into the deployment ID, so the field must not be serialized while it is unset. If a change
//!    to it should not cause a redeploy, leave it out in `Request::deployment_id` in `options/mod.rs`.
//! 5. Act on it in `lib/render` or the agent, and add a case to `src/tests/fleet_yaml.rs`.
//! 6. Regenerate the CRDs, the schema and the manual's reference, with the `UPDATE_…` commands in
//!    `docs/contributing/development.md`. Tests fail until then.

pub mod additions;
pub mod brake;
mod charts;
mod collect;
pub mod content;
pub mod differences;
mod discovery;
mod encrypted;
pub mod fleet_yaml;
pub mod ignore;
pub mod images;
mod inputs;
pub mod limits;
pub mod options;
pub mod overwrites;
pub mod path;
pub mod policy;
mod problem;
mod read;
mod repository;
pub mod rollout;
pub mod suggest;
mod syntax;
pub mod targeting;
#[cfg(test)]
mod tests;
mod tree;
pub mod values;
pub mod version;

pub use charts::{ChartArchive, ChartError, ChartRequest, ChartSource, committed_chart, is_chart_metadata};
pub use discovery::{Discovery, Folder, discover};
pub use encrypted::encrypted_resources;
pub use inputs::{folder_of, is_read_by_current_rules, keep_stored_encoding, mark_as_inherited, warnings_if_unchanged};
pub use problem::{Problem, without_credentials};
pub use read::{ReadBundle, apply_git_repo_overrides, base_files, origin, read};
pub use syntax::{is_label, is_namespace_name};
pub use tree::{CachedTree, Entry, EntryKind, Files, MemoryTree, Tree, WorkingFolder};
