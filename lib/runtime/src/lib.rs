//! What controller and agent share as processes: clients, watches, queues, logs and leases.

mod allocator;
mod cache;
mod client;
mod errors;
mod kubeconfig;
mod leader;
pub mod presence;
mod probes;
pub mod process;
mod queue;
mod slots;
mod transport;

pub use allocator::{release_freed_memory, tune_allocator};
pub use cache::{Cache, Change};
pub use client::connect;
pub use errors::describe;
pub use kubeconfig::client_config;
pub use leader::LeaseExpired;
pub use queue::{Queue, backoff, rest_after_round};
pub use slots::Slots;
pub use transport::plain_client;
