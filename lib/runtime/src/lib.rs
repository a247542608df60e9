//! What controller and agent share as processes: clients, watches, queues, logs and leases.

mod allocator;
mod cache;
mod errors;
mod leader;
pub mod probes;
pub mod process;
mod queue;

pub use allocator::limit_arenas;
pub use cache::{Cache, Change};
pub use errors::describe;
pub use queue::{Queue, backoff};
