//! What controller and agent share as processes: clients, watches, queues, logs and leases.

mod errors;
mod leader;
pub mod probes;
pub mod process;

pub use errors::describe;
