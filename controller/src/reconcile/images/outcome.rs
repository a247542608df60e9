//! What became of a GitRepo's new tags, and how its condition says so. Pure.

use std::time::Duration;

use fleet_crds::Condition;
use fleet_crds::condition::IMAGE_SYNCED;
use fleet_crds::condition::reason::{AWAITING_MERGE, PAUSED, PROGRESSING};
use jiff::Timestamp;

#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// The followed branch has all that was found.
    Current,
    NothingMarked,
    /// This branch has it.
    Proposed(String),
    Withheld(&'static str),
    TooSoon(Timestamp),
    /// A value would go back, and its registry is asked again first.
    Unconfirmed,
    Failed {
        cause: String,
        retry: Retry,
    },
    /// The GitRepo changed meanwhile, which wakes it again.
    Superseded,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    /// Only a change can mend it.
    Never,
    After(Duration),
    /// The server asked for this wait, so no change cuts it short.
    NotWithin(Duration),
}

impl Outcome {
    /// `problems` are those of single scans and markers, which hold up no other.
    pub fn condition(&self, problems: &[String]) -> Condition {
        let holds = Condition::new(IMAGE_SYNCED, true);
        let waiting = |reason, message: String| Condition::waiting(IMAGE_SYNCED, reason, message);
        match (self, problems) {
            (Self::Failed { cause, .. }, _) => Condition::failed(IMAGE_SYNCED, cause),
            (_, [only]) => Condition::failed(IMAGE_SYNCED, only),
            (_, [first, others @ ..]) => {
                let message = format!("{first} (and {} more in status.imageUpdates.problems)", others.len());
                Condition::failed(IMAGE_SYNCED, message)
            }
            (Self::Current, []) => holds,
            (Self::NothingMarked, []) => holds.because("", "no value is marked"),
            (Self::Proposed(branch), []) => holds
                .because(AWAITING_MERGE, format!("the branch {branch} has new tags, which deploy once it is merged")),
            (Self::Withheld(cause), []) => waiting(PAUSED, format!("no new tag is committed, since {cause}")),
            (Self::TooSoon(time), []) => {
                waiting(PROGRESSING, format!("imageScanInterval holds new tags back until {time:.0}"))
            }
            (Self::Unconfirmed | Self::Superseded, []) => {
                waiting(PROGRESSING, "waiting for a scan that is newer than the latest commit".into())
            }
        }
    }
}
