//! When a changed status is written: at once if its gist has changed, else at most once a second.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::ledger::{Subject, Urgency};

const INTERVAL: Duration = Duration::from_secs(1);
/// When more Bundles than this change together, their counts are written less often. The same holds for Clusters.
const WRITES_PER_INTERVAL: u32 = 3;
/// A new Bundle that is Ready within its interval is written once. In a crowd it waits no longer than this.
const LONGEST_FIRST_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Pacer {
    written: BTreeMap<Subject, Instant>,
    /// When those that have no status yet were first looked at.
    unwritten: BTreeMap<Subject, Instant>,
    waiting_bundles: BTreeSet<Subject>,
    waiting_clusters: BTreeSet<Subject>,
    waiting_others: BTreeSet<Subject>,
}

impl Pacer {
    /// How long to wait before looking at the status, or None if that is already on its way.
    pub fn delay(&mut self, subject: &Subject, urgency: Urgency, now: Instant) -> Option<Duration> {
        let is_new = self.crowd(subject).insert(subject.clone());
        match urgency {
            Urgency::Now => Some(Duration::ZERO),
            Urgency::Paced => is_new.then(|| self.until_due(subject, now)),
        }
    }

    /// Call this before reading the ledger, so that a later change is not lost.
    pub fn begin(&mut self, subject: &Subject) {
        self.crowd(subject).remove(subject);
    }

    /// Whether a change of mere counts must wait. A first status counts its wait from now.
    pub fn is_early(&mut self, subject: &Subject, is_first: bool, now: Instant) -> bool {
        if is_first {
            self.unwritten.entry(subject.clone()).or_insert(now);
        }
        !self.until_due(subject, now).is_zero()
    }

    pub fn wrote(&mut self, subject: Subject, now: Instant) {
        self.unwritten.remove(&subject);
        self.written.insert(subject, now);
    }

    pub fn forget(&mut self, subject: &Subject) {
        self.written.remove(subject);
        self.unwritten.remove(subject);
    }

    fn until_due(&mut self, subject: &Subject, now: Instant) -> Duration {
        let crowd = match subject {
            Subject::Source(_) | Subject::Group(_) => 1,
            _ => self.crowd(subject).len().max(1) as u32,
        };
        let interval = INTERVAL * crowd.div_ceil(WRITES_PER_INTERVAL);
        let first = self.unwritten.get(subject).map(|seen| *seen + interval.min(LONGEST_FIRST_WAIT));
        let due = first.or_else(|| self.written.get(subject).map(|written| *written + interval));
        due.unwrap_or(now).saturating_duration_since(now)
    }

    fn crowd(&mut self, subject: &Subject) -> &mut BTreeSet<Subject> {
        match subject {
            Subject::Bundle(_) => &mut self.waiting_bundles,
            Subject::Cluster(_) => &mut self.waiting_clusters,
            Subject::Source(_) | Subject::Group(_) => &mut self.waiting_others,
        }
    }
}

#[cfg(test)]
mod tests {
    use fleet_crds::Key;

    use super::*;

    fn bundle(number: usize) -> Subject {
        Subject::Bundle(Key::new("a", &number.to_string()))
    }

    #[test]
    fn only_a_change_of_ready_jumps_the_interval() {
        let (mut pacer, subject, start) = (Pacer::default(), bundle(0), Instant::now());
        assert_eq!(pacer.delay(&subject, Urgency::Paced, start), Some(Duration::ZERO));
        pacer.begin(&subject);
        pacer.wrote(subject.clone(), start);
        let later = start + Duration::from_millis(300);
        assert_eq!(pacer.delay(&subject, Urgency::Paced, later), Some(Duration::from_millis(700)));
        assert_eq!(pacer.delay(&subject, Urgency::Paced, later), None);
        assert_eq!(pacer.delay(&subject, Urgency::Now, later), Some(Duration::ZERO));
    }

    #[test]
    fn a_crowd_slows_its_own_kind_and_a_first_status_only_a_little() {
        let (mut pacer, start) = (Pacer::default(), Instant::now());
        (2..32).for_each(|number| assert!(pacer.delay(&bundle(number), Urgency::Paced, start).is_some()));
        let cluster = Subject::Cluster(Key::new("a", "b"));
        [bundle(0), cluster.clone()].into_iter().for_each(|subject| pacer.wrote(subject, start));
        assert!(pacer.is_early(&bundle(1), true, start));
        let mut early = |subject, second| pacer.is_early(&subject, false, start + Duration::from_secs(second));
        assert_eq!(
            [early(cluster, 1), early(bundle(1), 3), early(bundle(0), 9), early(bundle(0), 10)],
            [false, false, true, false]
        );
    }
}
