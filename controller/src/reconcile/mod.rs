//! The control loops, in the order in which a commit passes through them.
//!
//! | Module | Watches | Writes |
//! |---|---|---|
//! | `fetch` | GitRepos, HelmOps, and the servers that they name | Bundles |
//! | `deployment` | Bundles and Clusters | BundleDeployments and BundleRemovals |
//! | `source` | The index, and what `fetch` reports | The status of GitRepos and HelmOps |
//! | `status_writer` | The index | The status of Bundles, Clusters and ClusterGroups |
//! | `action` | People's requests on sources, Bundles and Clusters | Promotions and rollbacks on Bundles; `status.actions` |
//! | `notification` | A GitRepo's pending notifications | Requests to their receiver |
//! | `commit_status` | The commit statuses that a GitRepo's status lists as due | Requests to the git host |
//! | `artifacts` | What needs each artifact in OCI storage | Their Secrets; deletions in the registry |
//! | `cluster` | Clusters, tokens and registrations | Agents, and their credentials |
//! | `schedule` | Schedules | Their status, and the deployment windows in the index |
//! | `images` | ImageScans, their registries, and the commits that `fetch` has read | ImageScans and their status; commits with new tags |
//!
//! No module here imports another. They communicate through Kubernetes objects and through `Context`.

pub mod action;
pub mod artifacts;
pub mod cluster;
pub mod commit_status;
pub mod deployment;
pub mod fetch;
pub mod images;
pub mod notification;
pub mod schedule;
pub mod source;
pub mod status_writer;
