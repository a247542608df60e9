//! Which of the statuses that are due is sent next, and when. Pure, but for the spread of retries.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fleet_crds::{CommitState, CommitStatus};
use fleet_runtime::backoff;

/// News of a commit waits this long for each status that the commit has already got.
const PACE: Duration = Duration::from_secs(5);
/// Until a commit has so many statuses, a change of its state does not wait.
const PROMPT_CHANGES: i64 = 10;
/// GitHub takes 1,000 statuses of one name for a commit. The rest is kept for its result.
const MOST_UPDATES: i64 = 900;
const LONGEST_RETRY: Duration = Duration::from_secs(300);
/// These take about a quarter of an hour.
const REFUSALS_OF_AN_EARLIER_COMMIT: u32 = 12;

#[derive(Clone, Debug)]
pub struct Failure {
    pub scope: Scope,
    pub cause: String,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// No other status of this GitRepo would fare better.
    Host,
    Commit,
}

#[derive(Debug, PartialEq)]
pub enum Next<'a> {
    Send(&'a CommitStatus),
    /// The host takes the newest commit's status and keeps refusing this one's, as after a force push.
    GiveUp(&'a CommitStatus),
    Wait(Duration),
    Idle,
}

#[derive(Clone, Default)]
pub struct Schedule {
    last_sent: Option<Instant>,
    outage: Option<Retry>,
    /// By commit.
    refusals: BTreeMap<String, Retry>,
}

#[derive(Clone)]
struct Retry {
    failures: u32,
    at: Instant,
    cause: String,
}

impl Failure {
    pub fn of_host(cause: impl ToString) -> Self {
        Self { scope: Scope::Host, cause: cause.to_string(), retry_after: None }
    }
}

impl Schedule {
    /// `commits` are newest first.
    pub fn next<'a>(&self, commits: &'a [CommitStatus], now: Instant) -> Next<'a> {
        let host_works = commits.first().is_some_and(|newest| !newest.is_due());
        let mut waits = Vec::new();
        for status in commits.iter().filter(|status| status.is_due()) {
            let refusal = self.refusals.get(&status.commit);
            if host_works && refusal.is_some_and(|refusal| refusal.failures >= REFUSALS_OF_AN_EARLIER_COMMIT) {
                return Next::GiveUp(status);
            }
            let Some(gap) = gap_before(status) else { continue };
            let retries = self.outage.iter().chain(refusal).map(|retry| retry.at);
            match retries.chain(self.last_sent.map(|sent| sent + gap)).max() {
                Some(earliest) if earliest > now => waits.push(earliest - now),
                _ => return Next::Send(status),
            }
        }
        waits.into_iter().min().map_or(Next::Idle, Next::Wait)
    }

    pub fn note_success(&mut self, commit: &str, now: Instant) {
        self.last_sent = Some(now);
        self.outage = None;
        self.refusals.remove(commit);
    }

    pub fn note_failure(&mut self, commit: &str, failure: Failure, now: Instant) {
        let outage = self.outage.take();
        let earlier = if failure.scope == Scope::Host { outage } else { self.refusals.remove(commit) };
        let failures = earlier.map_or(1, |retry| retry.failures.saturating_add(1));
        // The first steps of the backoff are meant for the hub's own API server.
        let wait = backoff(failures.saturating_add(3), LONGEST_RETRY).max(failure.retry_after.unwrap_or_default());
        let retry = Retry { failures, at: now + wait, cause: failure.cause };
        match failure.scope {
            Scope::Host => self.outage = Some(retry),
            Scope::Commit => drop(self.refusals.insert(commit.into(), retry)),
        }
    }

    /// For when what they were caused by may have been put right.
    pub fn forget_failures(&mut self) {
        self.outage = None;
        self.refusals.clear();
    }

    pub fn retain_due(&mut self, commits: &[CommitStatus]) {
        self.refusals.retain(|commit, _| commits.iter().any(|status| status.commit == *commit && status.is_due()));
    }

    /// The outage, else the cause of the newest commit that is refused.
    pub fn failure(&self, commits: &[CommitStatus]) -> Option<String> {
        let refusal = commits.iter().find_map(|status| self.refusals.get(&status.commit));
        Some(self.outage.as_ref().or(refusal)?.cause.clone())
    }
}

/// How long after the previous request this status may follow. `None` if it must not be sent.
fn gap_before(status: &CommitStatus) -> Option<Duration> {
    let Some(sent) = &status.sent else { return Some(Duration::ZERO) };
    let is_result = [CommitState::Success, CommitState::Canceled].contains(&status.state);
    let ends_a_success = sent.state == CommitState::Success;
    let is_early_change = sent.state != status.state && sent.count < PROMPT_CHANGES;
    if is_result || ends_a_success || is_early_change {
        return Some(Duration::ZERO);
    }
    (sent.count < MOST_UPDATES).then(|| PACE * u32::try_from(sent.count).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use CommitState::*;
    use fleet_crds::SentCommitStatus;
    use rstest::rstest;

    use super::*;

    fn status(commit: &str, state: CommitState, sent: Option<(CommitState, i64)>) -> CommitStatus {
        let sent = sent.map(|(state, count)| SentCommitStatus { state, count, ..Default::default() });
        CommitStatus { commit: commit.into(), state, description: "news".into(), sent, ..Default::default() }
    }

    #[rstest]
    #[case::the_first(Pending, None, Some(0))]
    #[case::progress(Pending, Some((Pending, 1)), Some(5))]
    #[case::a_long_rollout(Pending, Some((Pending, 30)), Some(150))]
    #[case::a_failure(Failure, Some((Pending, 3)), Some(0))]
    #[case::flapping(Failure, Some((Pending, 40)), Some(200))]
    #[case::near_githubs_limit(Pending, Some((Failure, 900)), None)]
    #[case::room_for_the_result(Success, Some((Pending, 900)), Some(0))]
    #[case::room_to_supersede(Canceled, Some((Pending, 900)), Some(0))]
    #[case::room_for_a_rollback(Failure, Some((Success, 901)), Some(0))]
    fn pace(#[case] state: CommitState, #[case] sent: Option<(CommitState, i64)>, #[case] seconds: Option<u64>) {
        let now = Instant::now();
        let schedule = Schedule { last_sent: Some(now), ..Schedule::default() };
        let commits = [status("a", state, sent)];
        let expected = match seconds {
            Some(0) => Next::Send(&commits[0]),
            Some(seconds) => Next::Wait(Duration::from_secs(seconds)),
            None => Next::Idle,
        };
        assert_eq!(schedule.next(&commits, now), expected);
    }

    #[test]
    fn an_outage_holds_every_commit_back_for_as_long_as_the_host_asks() {
        let now = Instant::now();
        let hour = Duration::from_secs(3600);
        let commits = [status("b", Success, None), status("a", Canceled, None)];
        let mut schedule = Schedule::default();
        schedule.note_failure("a", super::Failure { retry_after: Some(hour), ..super::Failure::of_host("") }, now);
        assert_eq!(schedule.next(&commits, now), Next::Wait(hour));
        assert_eq!(schedule.next(&commits, now + hour), Next::Send(&commits[0]));
    }

    #[test]
    fn a_refused_commit_holds_no_other_back_and_is_given_up_once_the_host_takes_the_newest() {
        let now = Instant::now();
        let mut commits = [status("b", Success, Some((Success, 1))), status("a", Canceled, None)];
        let mut schedule = Schedule::default();
        for _ in 0..REFUSALS_OF_AN_EARLIER_COMMIT {
            schedule.note_failure("a", super::Failure { scope: Scope::Commit, ..super::Failure::of_host("") }, now);
        }
        assert_eq!(schedule.next(&commits, now), Next::Send(&commits[0]));
        commits[0].sent.as_mut().unwrap().description = "news".into();
        assert_eq!(schedule.next(&commits, now), Next::GiveUp(&commits[1]));
    }
}
