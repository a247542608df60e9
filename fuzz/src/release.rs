//! What the agent's record format needs of its module.

#[path = "../../agent/src/release/progress.rs"]
mod progress;
#[path = "../../agent/src/release/record.rs"]
mod record;

pub use progress::Progress;
pub use record::{Release, State};

pub struct ReleaseKey;

impl ReleaseKey {
    pub fn new(_namespace: &str, _name: &str) -> Self {
        Self
    }
}
