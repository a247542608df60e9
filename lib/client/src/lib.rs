//! Reads and changes a hub with a user's own rights, for the command line and the dashboard.

mod access;
mod actions;
mod approvals;
mod errors;
mod live;
mod liveness;
mod load;
mod names;
pub mod releases;
pub mod requests;

pub use access::{may_change, may_view};
pub use actions::{Action, act};
pub use approvals::{approve, held_removals, resolve_holder};
pub use errors::{describe, is_forbidden};
pub use live::{Live, Outage, Scope};
pub use liveness::hub_time;
pub use load::{Depth, load, load_about, load_statuses};
pub use names::{api_resource, dynamic_api, resolve, select};
