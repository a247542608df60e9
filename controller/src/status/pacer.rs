//! When a changed status is written: at once if Ready may have changed, else at most once a second.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::ledger::{Subject, Urgency};

const INTERVAL: Duration = Duration::from_secs(1);
/// When more Clusters and Bundles than this change together, their counts are written less often.
const WRITES_PER_INTERVAL: u32 = 10;

#[derive(Default)]
pub struct Pacer {
    written: BTreeMap<Subject, Instant>,
    waiting: BTreeSet<Subject>,
}

impl Pacer {
    /// How long the write should wait, or None if one is already on its way.
    pub fn delay(&mut self, subject: &Subject, urgency: Urgency, now: Instant) -> Option<Duration> {
        let is_new = self.waiting.insert(subject.clone());
        if urgency == Urgency::Now {
            return Some(Duration::ZERO);
        }
        let crowd = if matches!(subject, Subject::Source(_)) { 1 } else { self.waiting.len() as u32 };
        let interval = INTERVAL * crowd.div_ceil(WRITES_PER_INTERVAL);
        let next = self.written.get(subject).map_or(now, |written| *written + interval);
        is_new.then(|| next.saturating_duration_since(now))
    }

    /// Call this before reading the ledger, so that a later change is not lost.
    pub fn begin(&mut self, subject: &Subject) {
        self.waiting.remove(subject);
    }

    pub fn wrote(&mut self, subject: Subject, now: Instant) {
        self.written.insert(subject, now);
    }

    pub fn forget(&mut self, subject: &Subject) {
        self.written.remove(subject);
    }
}

#[cfg(test)]
mod tests {
    use fleet_crds::Key;

    use super::*;

    #[test]
    fn only_a_change_of_ready_jumps_the_interval() {
        let (mut pacer, subject, start) = (Pacer::default(), Subject::Bundle(Key::new("a", "b")), Instant::now());
        assert_eq!(pacer.delay(&subject, Urgency::Paced, start), Some(Duration::ZERO));
        pacer.begin(&subject);
        pacer.wrote(subject.clone(), start);
        let later = start + Duration::from_millis(300);
        assert_eq!(pacer.delay(&subject, Urgency::Paced, later), Some(Duration::from_millis(700)));
        assert_eq!(pacer.delay(&subject, Urgency::Paced, later), None);
        assert_eq!(pacer.delay(&subject, Urgency::Now, later), Some(Duration::ZERO));
    }
}
