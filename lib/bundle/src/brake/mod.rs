//! The deletion brake's decision: which of a source's deployments may go, and which wait for approval.

mod moves;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use fleet_crds::{BrakeRecord, DeletionBrake, HeldRemoval, RecentRemoval};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

pub use self::moves::Footprint;

/// With more entries than this, the oldest are counted as one, so that the status stays small.
const RECENT_ENTRIES: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub max_deployments: i64,
    pub max_percent: i64,
    pub window_minutes: i64,
}

/// A deployment that is no longer wanted, and has not been cleared to go.
#[derive(Clone, Debug, PartialEq)]
pub struct Due {
    /// Tells it from all others, also from a later one of its name.
    pub mark: String,
    pub nature: Nature,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    Removal,
    /// Its objects go on living in another bundle.
    Move,
    /// It may only seem unwanted, because a path is missing. No limit lets it go.
    Doubtful,
}

#[derive(Clone, Debug, Default)]
pub struct Situation {
    pub due: Vec<Due>,
    /// The source's deployments, with those that are due and those that this change adds, without the cleared ones.
    pub present: i64,
    /// Nothing else can be due: the source was read, and each of its Bundles targeted.
    pub is_complete: bool,
    /// No change is under way, so `present` is what a later one starts from.
    pub is_calm: bool,
    /// The marks that the last judgement held, if they are known.
    pub held_before: BTreeSet<String>,
    /// The IDs in the source's annotation.
    pub approved: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Judgement {
    /// Must be stored before anything that it newly clears is removed.
    pub record: BrakeRecord,
    pub held: BTreeSet<String>,
    /// Of the held set.
    pub id: String,
    /// Set if it is the limits that hold it.
    pub excess: Option<Excess>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Excess {
    /// How many went shortly before, and count too.
    pub earlier: i64,
    /// How many there were before those.
    pub size: i64,
}

impl Limits {
    pub fn of(settings: &DeletionBrake) -> Self {
        Self {
            max_deployments: if settings.disabled { i64::MAX } else { settings.max_deployments.unwrap_or(20) },
            max_percent: settings.max_percent.unwrap_or(50),
            window_minutes: settings.window_minutes.unwrap_or(10).clamp(0, 1440),
        }
    }

    pub fn are_exceeded(&self, removed: i64, size: i64) -> bool {
        removed > self.max_deployments && removed.min(size).saturating_mul(100) > size.saturating_mul(self.max_percent)
    }

    /// Whether removing even all that is present would be within the limits.
    pub fn allow_anything(&self, record: &BrakeRecord, present: i64, now: Timestamp) -> bool {
        self.recent(record, now).fold(present, |sum, entry| sum.saturating_add(entry.count)) <= self.max_deployments
    }

    /// Time stands still during a hold, or waiting would release it.
    fn recent<'a>(
        &self,
        record: &'a BrakeRecord,
        now: Timestamp,
    ) -> impl DoubleEndedIterator<Item = &'a RecentRemoval> + use<'a> {
        let now = record.held_since.as_ref().map_or(now, |since| since.0);
        let window = SignedDuration::from_mins(self.window_minutes);
        let counts = move |time: &Time| !window.is_zero() && now.duration_since(time.0) < window;
        record.recent.iter().filter(move |entry| entry.time.as_ref().is_some_and(counts))
    }

    /// The limits apply to this removal alone, and to it together with all since each recent one.
    fn excess(&self, record: &BrakeRecord, removed: i64, size: i64, now: Timestamp) -> Option<Excess> {
        let with_earlier = self.recent(record, now).rev().scan(0_i64, |earlier, entry| {
            *earlier = earlier.saturating_add(entry.count);
            Some(Excess { earlier: *earlier, size: entry.size })
        });
        let mut spans = std::iter::once(Excess { earlier: 0, size }).chain(with_earlier);
        spans.find(|span| self.are_exceeded(removed.saturating_add(span.earlier), span.size))
    }
}

/// A change is judged as a whole: either all that it removes may go, or none of it.
pub fn judge(limits: &Limits, record: &BrakeRecord, situation: &Situation, now: Timestamp) -> Judgement {
    let Situation { due, present, is_complete, held_before, .. } = situation;
    let mut record = record.clone();
    if *is_complete && !held_before.is_empty() && due.iter().all(|each| !held_before.contains(&each.mark)) {
        // After a revert, what the held change added is due in its turn, and is judged among all that there is.
        (record.held_since, record.most_held, record.size) = (None, 0, 0);
    }
    // What a change adds does not make up for what it removes.
    let size = if record.size > 0 { record.size.min(*present) } else { *present };
    let removed = due.iter().filter(|each| each.nature == Nature::Removal).count() as i64;
    let is_harmless = limits.allow_anything(&record, *present, now);
    // What half a revert or an outage leaves of a held set must not slip through as a small removal.
    let weight = removed.max(record.most_held);
    let excess = limits.excess(&record, weight, size, now).filter(|_| removed > 0);

    let is_held = |each: &&Due| each.nature == Nature::Doubtful || (each.nature == Nature::Removal && excess.is_some());
    let mut held: BTreeSet<_> = due.iter().filter(is_held).map(|each| each.mark.clone()).collect();
    let since = record.held_since.as_ref().map_or(now, |since| since.0);
    let id = HeldRemoval::id_of(&since.to_string(), held.iter().map(String::as_str));
    let is_approved = !held.is_empty() && situation.approved.contains(&id);
    if is_approved {
        held.clear();
        record.recent.clear();
    } else if excess.is_none() && removed > 0 && !is_harmless {
        record.recent = limits.recent(&record, now).cloned().collect();
        remember(&mut record.recent, RecentRemoval { time: Some(Time(now)), count: removed, size });
    }
    record.cleared.extend(due.iter().map(|each| &each.mark).filter(|mark| !held.contains(*mark)).cloned());

    if !held.is_empty() {
        (record.held_since, record.size) = (Some(Time(since)), size);
        record.most_held = if excess.is_some() { weight } else { 0 };
    } else if *is_complete || is_approved {
        (record.held_since, record.most_held) = (None, 0);
    }
    if record.held_since.is_none() && *is_complete && situation.is_calm {
        record.size = present - due.len() as i64;
    }
    if record.size <= limits.max_deployments {
        record.size = 0;
    }
    Judgement { record, excess: excess.filter(|_| !held.is_empty()), held, id }
}

fn remember(recent: &mut Vec<RecentRemoval>, entry: RecentRemoval) {
    recent.push(entry);
    if recent.len() > RECENT_ENTRIES {
        let oldest = recent.remove(0);
        if let Some(next) = recent.first_mut() {
            (next.count, next.size) = (next.count.saturating_add(oldest.count), oldest.size);
        }
    }
}
