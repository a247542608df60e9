//! How something stands, in one word, and counts of those words.

use std::collections::BTreeMap;
use std::fmt;

use fleet_crds::{BundleState, BundleSummary};

use crate::Placement;

/// Ordered from best to worst. Fleet's states say which step is unfinished; a verdict says whether to worry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub enum Verdict {
    #[default]
    Ready,
    /// No cluster is targeted.
    Unused,
    /// The reader may not see enough to tell.
    Unknown,
    /// Under way, with nothing known to be wrong.
    Progressing,
    Paused,
    /// Held up by something that may or may not come by itself.
    Waiting,
    Drifted,
    Offline,
    Failed,
}

impl Verdict {
    pub const WORST_FIRST: [Self; 9] = [
        Self::Failed,
        Self::Offline,
        Self::Drifted,
        Self::Waiting,
        Self::Paused,
        Self::Progressing,
        Self::Unknown,
        Self::Unused,
        Self::Ready,
    ];

    /// In lower case, for running text, addresses and style sheets.
    pub fn word(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Unused => "unused",
            Self::Unknown => "unknown",
            Self::Progressing => "progressing",
            Self::Paused => "paused",
            Self::Waiting => "waiting",
            Self::Drifted => "drifted",
            Self::Offline => "offline",
            Self::Failed => "failed",
        }
    }

    /// The verdict when nothing but the state is known.
    pub(crate) fn of_state(state: BundleState) -> Self {
        match state {
            BundleState::Ready => Self::Ready,
            BundleState::NotReady | BundleState::WaitApplied | BundleState::Pending => Self::Progressing,
            BundleState::OutOfSync => Self::Waiting,
            BundleState::Modified => Self::Drifted,
            BundleState::Offline => Self::Offline,
            BundleState::ErrApplied => Self::Failed,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

/// Deployments by verdict. No count is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Tally(BTreeMap<Verdict, usize>);

impl Tally {
    /// The hub's summary gives the totals, and the placements that are known in detail refine them. Where the two
    /// disagree, as they may for an instant, the less hopeful one wins.
    pub(crate) fn new(summary: &BundleSummary, unready: &[Placement<'_>]) -> Self {
        let number = |count: i64| usize::try_from(count).unwrap_or(0);
        let mut tally = Self::default();
        for placement in unready {
            tally.add(placement.verdict, 1);
        }
        let mut unseen = number(summary.desired_ready.saturating_sub(summary.ready)).saturating_sub(unready.len());
        for state in BundleState::WORST_FIRST.into_iter().filter(|state| *state != BundleState::Ready) {
            let mut seen = unready.iter().filter(|placement| placement.state == state);
            let count = number(summary.count(state)).saturating_sub(seen.clone().count()).min(unseen);
            tally.add(seen.next().map_or(Verdict::of_state(state), |placement| placement.verdict), count);
            unseen -= count;
        }
        tally.add(Verdict::Unknown, unseen);
        tally.add(Verdict::Ready, number(summary.desired_ready).saturating_sub(tally.total()));
        tally
    }

    /// The counts of a summary alone, such as a partition's.
    pub fn of_summary(summary: &BundleSummary) -> Self {
        Self::new(summary, &[])
    }

    pub fn add(&mut self, verdict: Verdict, count: usize) {
        if count > 0 {
            let total = self.0.entry(verdict).or_default();
            *total = total.saturating_add(count);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.worst_first().for_each(|(verdict, count)| self.add(verdict, count));
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.0.get(&verdict).copied().unwrap_or(0)
    }

    pub fn ready(&self) -> usize {
        self.count(Verdict::Ready)
    }

    pub fn total(&self) -> usize {
        self.0.values().fold(0, |total, count| total.saturating_add(*count))
    }

    pub fn worst(&self) -> Option<Verdict> {
        self.0.keys().next_back().copied()
    }

    pub fn worst_first(&self) -> impl Iterator<Item = (Verdict, usize)> {
        self.0.iter().rev().map(|(verdict, count)| (*verdict, *count))
    }
}

impl FromIterator<Verdict> for Tally {
    fn from_iter<I: IntoIterator<Item = Verdict>>(verdicts: I) -> Self {
        let mut tally = Self::default();
        verdicts.into_iter().for_each(|verdict| tally.add(verdict, 1));
        tally
    }
}

/// Ready out of all: `4/6`.
impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.ready(), self.total())
    }
}
