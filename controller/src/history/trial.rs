//! How the commit that is being deployed fares. The clocks are in memory, so a restart only makes it more patient.
//!
//! An outage is no verdict: it stops the clock of the deadline, and a failure must be seen to last after it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fleet_crds::condition::{DEPLOYED, READY, reason};
use fleet_crds::{AutoRollback, BundleState, GitRepoStatus, Key, NonReadyStatus, duration, labels};

use super::{Evidence, Heartbeats};
use crate::ledger::{Hold, Placement, RemovalState, SourceBook, Subject};

const FAILURE_GRACE: Duration = Duration::from_secs(30);
const DEADLINE: Duration = Duration::from_secs(600);
const MAX_FAILED_PERCENT: i64 = 25;
const SOONEST_HEARING: Duration = Duration::from_secs(1);
/// Only a person or a Schedule ends these.
const HOLDS: [&str; 7] = [
    reason::GROUP_MISSING,
    reason::AWAITING_APPROVAL,
    reason::REMOVAL_HELD,
    reason::PAUSED,
    reason::CLUSTER_PAUSED,
    reason::OFF_SCHEDULE,
    reason::NO_PARTITION,
];

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Deploying,
    /// On every online cluster, of which there is at least one.
    Ready,
    Held(String),
    Failed(String),
    /// It is to be rolled back.
    Condemned(String),
}

pub struct Hearing {
    pub finding: Finding,
    /// When a clock runs out.
    pub next: Option<Duration>,
}

#[derive(Default)]
pub struct Trial {
    commit: String,
    /// Since when anything has been failing, whichever commit it came with.
    troubled_since: Option<Instant>,
    clusters: BTreeMap<Key, Clocks>,
}

/// Of an online cluster that has been given the commit and is not ready.
#[derive(Clone, Copy)]
struct Clocks {
    unready_since: Instant,
    failing_since: Option<Instant>,
    /// The latest hearing, if it found the cluster interrupted.
    interrupted_at: Option<Instant>,
    /// As much of [`Heartbeats::out_of_touch`] as has been allowed for.
    out_of_touch: Duration,
}

/// What a cluster's unready deployments say at one hearing.
#[derive(Clone, Copy, Default)]
struct Symptoms {
    has_failed: bool,
    is_interrupted: bool,
}

#[derive(Clone, Copy)]
struct Limits {
    grace: Duration,
    deadline: Option<Duration>,
    max_percent: usize,
}

/// The clusters on which the commit is bad.
#[derive(Debug, Default, PartialEq)]
struct Count {
    failed: usize,
    late: usize,
    /// Those that fail, but not for long enough yet.
    in_grace: usize,
    next: Option<Duration>,
}

impl Trial {
    pub fn hear(&mut self, evidence: &Evidence<'_>, status: &GitRepoStatus, now: Instant) -> Hearing {
        let (git_repo, empty) = (evidence.git_repo, SourceBook::default());
        let book = evidence.ledger.sources.get(evidence.key).unwrap_or(&empty);
        let (summary, common) = (&book.tally.summary, &status.common);
        let is_ready = summary.ready > 0 && summary.ready + book.tally.absent == summary.desired_ready;
        let is_decided = git_repo.history_entry(&status.commit).is_some_and(|entry| entry.is_good());
        if self.commit != status.commit || is_decided {
            *self = Self { commit: status.commit.clone(), ..Self::default() };
        }
        if is_ready && evidence.is_passed_on {
            return Hearing { finding: Finding::Ready, next: None };
        } else if is_decided {
            return Hearing { finding: Finding::Deploying, next: None };
        }

        let settings = git_repo.spec.auto_rollback.clone().unwrap_or_default();
        let (limits, cause) = (Limits::of(&settings), common.conditions.message(READY));
        let is_overruled = git_repo.spec.paused || git_repo.ordered_at(&status.commit).is_some();
        let suspects = suspects(evidence, &status.commit).filter(|_| settings.enabled && !is_overruled);
        self.set_clocks(evidence, book, &suspects.clone().unwrap_or_default(), now);
        let count = self.count(limits, evidence.heard, now);
        let bad = count.failed + count.late;
        if let Some(suspects) = suspects.filter(|_| bad > 0) {
            let reached = reached(evidence, book, &suspects);
            if limits.are_exceeded(bad, reached) {
                let verb = if count.failed == 0 { "missed its deadline" } else { "failed" };
                let example = self.example(book, &suspects).unwrap_or_default();
                let message = format!("it {verb} on {bad} of {reached} clusters reached; {example}");
                return Hearing { finding: Finding::Condemned(message), next: None };
            }
            // It is about to be rolled back, and one message is enough.
            if limits.are_exceeded(bad + count.in_grace, reached) {
                return Hearing { finding: Finding::Deploying, next: count.next };
            }
        }

        let has_problem = |test: fn(&str) -> bool| common.problems.iter().any(|problem| test(&problem.reason));
        let mut removals = evidence.ledger.awaited_removals(&Subject::Source(evidence.key.clone()));
        let fails_to_remove = removals.any(|removal| removal.state == RemovalState::Failed);
        let is_troubled = has_failures(book) || fails_to_remove || has_problem(|found| found == reason::WRITE_FAILED);
        let troubled_since = self.troubled_since.unwrap_or(now);
        self.troubled_since =
            is_troubled.then(|| evidence.hub_outage.map_or(troubled_since, |then| then.clamp(troubled_since, now)));
        let patience = self.troubled_since.map(|since| limits.grace.saturating_sub(now - since));
        let is_unusable = has_problem(|found| {
            !HOLDS.contains(&found) && ![reason::WRITE_FAILED, reason::FETCH_FAILED].contains(&found)
        });
        let has_failed = is_unusable || bad > 0 || (patience == Some(Duration::ZERO) && count.in_grace == 0);
        let waits_for_the_offline =
            summary.offline > 0 && summary.out_of_sync > 0 && summary.wait_applied + summary.not_ready == 0;
        let finding = match common.conditions.get(READY) {
            _ if has_failed => Finding::Failed(cause.into()),
            Some(ready) if HOLDS.contains(&ready.reason.as_str()) || waits_for_the_offline => {
                Finding::Held(cause.into())
            }
            _ => Finding::Deploying,
        };
        Hearing { finding, next: count.next.into_iter().chain(patience.filter(|left| !left.is_zero())).min() }
    }

    fn set_clocks(&mut self, evidence: &Evidence<'_>, book: &SourceBook, suspects: &BTreeSet<&str>, now: Instant) {
        let mut found = BTreeMap::<&Key, Symptoms>::new();
        for placement in unready(book, suspects) {
            let symptoms = found.entry(&placement.cluster).or_default();
            symptoms.has_failed |= is_failure(placement);
            symptoms.is_interrupted |= placement.is_interrupted();
        }
        let before = std::mem::take(&mut self.clusters);
        for (cluster, symptoms) in found {
            let heartbeats = (evidence.heard)(cluster);
            let clocks = Clocks::next(before.get(cluster), symptoms, heartbeats, evidence.hub_outage, now);
            self.clusters.insert(cluster.clone(), clocks);
        }
    }

    /// A cluster is late only if its agent has checked in after the deadline. Otherwise it may just be offline.
    fn count(&self, limits: Limits, heard: &dyn Fn(&Key) -> Option<Heartbeats>, now: Instant) -> Count {
        let mut count = Count::default();
        for (cluster, Clocks { unready_since, failing_since, interrupted_at, .. }) in &self.clusters {
            let grace_left = failing_since.map(|since| limits.grace.saturating_sub(now - since));
            let time_left = limits.deadline.map(|deadline| deadline.saturating_sub(now - *unready_since));
            let is_late = limits
                .deadline
                .zip(heard(cluster))
                .is_some_and(|(deadline, heard)| heard.latest.saturating_duration_since(*unready_since) > deadline);
            if grace_left == Some(Duration::ZERO) {
                count.failed += 1;
            } else if is_late && interrupted_at.is_none() {
                count.late += 1;
            } else {
                count.in_grace += usize::from(grace_left.is_some());
                let next = count.next.into_iter().chain(grace_left).chain(time_left).min();
                count.next = next.map(|next| next.max(SOONEST_HEARING));
            }
        }
        count
    }

    fn example(&self, book: &SourceBook, suspects: &BTreeSet<&str>) -> Option<String> {
        let worst = unready(book, suspects).min_by_key(|placement| !is_failure(placement))?;
        let objects = &worst.report()?.status.non_ready_status;
        let cause = match objects.iter().min_by_key(|object| !object.has_failed()) {
            Some(NonReadyStatus { object, cause: Some(cause), .. }) => format!("{object}: {}", cause.message),
            object => object.map_or_else(|| worst.message(), ToString::to_string),
        };
        Some(format!("on {}: {cause}", worst.cluster))
    }
}

impl Clocks {
    fn next(
        earlier: Option<&Self>,
        symptoms: Symptoms,
        heartbeats: Option<Heartbeats>,
        hub_outage: Option<Instant>,
        now: Instant,
    ) -> Self {
        let out_of_touch = heartbeats.map(|heartbeats| heartbeats.out_of_touch).unwrap_or_default();
        let mut clocks = Self {
            unready_since: now,
            failing_since: symptoms.has_failed.then_some(now),
            interrupted_at: symptoms.is_interrupted.then_some(now),
            out_of_touch,
        };
        let Some(earlier) = earlier else { return clocks };
        let silence = out_of_touch.saturating_sub(earlier.out_of_touch);
        let interruption = earlier.interrupted_at.map(|then| now - then).unwrap_or_default();
        clocks.unready_since = now.min(earlier.unready_since + silence.max(interruption));

        // The agent may have been unable to report that the failure is over.
        let is_overdue = heartbeats.is_some_and(|heartbeats| heartbeats.overdue_at < now);
        if symptoms.has_failed && silence.is_zero() && !is_overdue && earlier.failing_since.is_some() {
            clocks.failing_since = earlier.failing_since.max(hub_outage).min(Some(now));
        }
        clocks
    }
}

impl Limits {
    fn of(settings: &AutoRollback) -> Self {
        let chosen = |text: &str, default| match duration::parse(text) {
            Ok(chosen) if !text.is_empty() => chosen,
            _ => Some(default),
        };
        Self {
            grace: chosen(&settings.failure_grace, FAILURE_GRACE).unwrap_or_default(),
            deadline: chosen(&settings.deadline, DEADLINE),
            max_percent: settings.max_failed_percent.unwrap_or(MAX_FAILED_PERCENT).clamp(0, 99) as usize,
        }
    }

    fn are_exceeded(self, bad: usize, reached: usize) -> bool {
        bad * 100 > reached * self.max_percent
    }
}

/// This commit and all since the last good one, whose changes it carries. `None` if there is no way back.
fn suspects<'a>(evidence: &Evidence<'a>, commit: &'a str) -> Option<BTreeSet<&'a str>> {
    let good = evidence.git_repo.last_good_before(commit)?;
    let since = evidence.git_repo.status.history.iter().take_while(|entry| entry.commit != good.commit);
    Some(since.map(|entry| entry.commit.as_str()).chain([commit]).collect())
}

/// A cluster that still waits for the commit proves nothing about it.
fn has_failures(book: &SourceBook) -> bool {
    let states = [BundleState::ErrApplied, BundleState::NotReady];
    let mut unwell = states.into_iter().flat_map(|state| book.tally.in_state(state));
    // A write that the hub keeps refusing is worth a message, though never a rollback.
    let is_trouble = |placement: &Placement| is_failure(placement) || placement.hold().is_some_and(Hold::is_error);
    book.tally.failed > 0 && unwell.any(|placement| is_trouble(placement) && !placement.awaits_its_turn())
}

fn is_failure(placement: &Placement) -> bool {
    placement.has_failed() && !placement.is_interrupted()
}

fn is_reached(placement: &Placement, suspects: &BTreeSet<&str>) -> bool {
    let commit = placement.report().and_then(|deployment| labels::get(deployment, labels::COMMIT));
    !placement.standing.is_absent()
        && !placement.awaits_its_turn()
        && commit.is_some_and(|commit| suspects.contains(commit))
}

/// Those that have the commit, and wait neither for the hub nor for another bundle.
fn unready<'a>(book: &'a SourceBook, suspects: &BTreeSet<&str>) -> impl Iterator<Item = &'a Placement> {
    let waits_for_others = |placement: &Placement| {
        let deployed = placement.report().and_then(|deployment| deployment.status.conditions.get(DEPLOYED));
        let waits = [reason::WAITING_FOR_DEPENDENCY, reason::WAITING_FOR_HUB, reason::WAITING_FOR_ROLLOUT];
        deployed.is_some_and(|deployed| waits.contains(&deployed.reason.as_str()))
            || (placement.hold().is_some() && !placement.has_failed())
    };
    let states = [BundleState::ErrApplied, BundleState::NotReady, BundleState::WaitApplied];
    let states = states.into_iter().filter(|_| !suspects.is_empty());
    let all = states.flat_map(|state| book.tally.in_state(state));
    all.filter(move |placement| is_reached(placement, suspects) && !waits_for_others(placement))
}

fn reached(evidence: &Evidence<'_>, book: &SourceBook, suspects: &BTreeSet<&str>) -> usize {
    let books = book.bundles.keys().filter_map(|bundle| evidence.ledger.bundles.get(bundle));
    let placements = books.flat_map(|book| book.placements.values()).filter(|each| is_reached(each, suspects));
    placements.map(|placement| &placement.cluster).collect::<BTreeSet<_>>().len()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use fleet_crds::GitRepo;
    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use crate::agent_standing::Standing;
    use crate::compact::Compact;
    use crate::ledger::Ledger;
    use crate::sync_report::{SourceKey, SourceKind};

    /// Each word is a cluster: `ok`, `fails`, `slow`, `throttled` or `blind`, with any of `:old` (the commit has not changed it), `:offline`
    /// and `:quiet` (no heartbeat since the start).
    fn ledger_of(clusters: &[&str]) -> Ledger {
        let mut ledger = Ledger::default();
        for (number, word) in clusters.iter().enumerate() {
            let cluster = Key::new("team", &number.to_string());
            let silent_since = word.contains("offline").then_some(jiff::Timestamp::UNIX_EPOCH);
            ledger.set_standing(&cluster, Some(Standing { checked_in: true, silent_since, ..<_>::default() }.into()));
            let labels =
                json!({labels::REPO_NAME: "app", labels::COMMIT: if word.contains("old") { "good" } else { "new" }});
            let conditions = match word.split(':').next() {
                Some("throttled") => json!([{"type": DEPLOYED, "status": "False", "reason": reason::INTERRUPTED}]),
                Some("blind") => json!([{"type": "Monitored", "status": "False", "reason": reason::ERROR}]),
                _ => json!([]),
            };
            let status = json!({
                "conditions": conditions,
                "appliedDeploymentID": "a", "ready": word.starts_with("ok"), "nonModified": true,
                "nonReadyStatus": [{"cause": {"reason": if word.starts_with("fails") { "ImagePull" } else { "Starting" }}}],
            });
            let spec = json!({"deploymentID": "a", "stagedDeploymentID": "a"});
            let deployment = json!({"metadata": {"labels": labels}, "spec": spec, "status": status});
            let deployment = Compact::alone(Arc::new(serde_json::from_value(deployment).unwrap()));
            ledger.set_deployment(&Key::new("team", "app"), &cluster, Some(deployment.into()));
        }
        ledger
    }

    #[rstest]
    #[case::all_well("ok ok", 0, "Ready")]
    #[case::ready_on_every_online_cluster("ok slow:offline", 0, "Ready")]
    #[case::nobody_has_run_it("ok:offline", 900, "Deploying")]
    #[case::a_failure_may_pass("fails ok:old", 29, "Deploying")]
    #[case::the_canary_is_all_that_it_reached("fails ok:old ok:old ok:old ok:old", 30, "Condemned")]
    #[case::within_the_share("fails ok ok ok", 30, "Failed")]
    #[case::over_the_share("fails ok ok", 30, "Condemned")]
    #[case::broken_before("fails:old ok", 30, "Failed")]
    #[case::in_time("slow", 600, "Deploying")]
    #[case::late("slow", 601, "Condemned")]
    #[case::offline("fails:offline slow:old", 900, "Deploying")]
    #[case::offline_but_not_known_to_be("slow:quiet", 900, "Deploying")]
    #[case::throttled("throttled", 900, "Deploying")]
    #[case::its_api_server_is_away("blind", 900, "Deploying")]
    #[case::an_outage_elsewhere_is_no_excuse("throttled fails", 30, "Condemned")]
    fn a_commit_is_judged_by_the_online_clusters_that_it_reached(
        #[case] clusters: &str,
        #[case] seconds: u64,
        #[case] expected: &str,
    ) {
        let mut case = Case::new();
        case.hear(clusters, 0);
        let finding = case.hear(clusters, seconds);
        assert!(finding.starts_with(expected), "{finding}");
    }

    #[test]
    fn the_deadline_leaves_out_the_time_of_an_interruption() {
        let mut case = Case::new();
        for (cluster, second) in [("slow", 0), ("throttled", 500), ("throttled", 900), ("slow", 1000), ("slow", 1100)] {
            assert_eq!(case.hear(cluster, second), "Deploying");
        }
        assert!(case.hear("slow", 1101).starts_with("Condemned"));
    }

    #[rstest]
    #[case::deadline("slow", 1200, 1201)]
    #[case::failure("fails", 729, 730)]
    fn the_time_without_a_link_is_left_out(#[case] cluster: &str, #[case] patient: u64, #[case] condemned: u64) {
        let mut case = Case::new();
        case.hear(cluster, 0);
        assert_eq!(case.hear(&format!("{cluster}:quiet"), 650), "Deploying");
        case.out_of_touch = Duration::from_secs(600);
        assert_eq!([700, patient].map(|second| case.hear(cluster, second)), ["Deploying"; 2]);
        assert!(case.hear(cluster, condemned).starts_with("Condemned"));
    }

    #[test]
    fn a_failure_must_last_after_an_outage_of_the_hub() {
        let mut case = Case::new();
        case.hear("fails", 0);
        case.hub_outage = Some(case.start + Duration::from_secs(20));
        assert!(!case.hear("fails", 49).starts_with("Condemned"));
        assert!(case.hear("fails", 50).starts_with("Condemned"));
    }

    /// A commit that follows a good one, with `autoRollback` at its defaults.
    struct Case {
        trial: Trial,
        start: Instant,
        out_of_touch: Duration,
        hub_outage: Option<Instant>,
    }

    impl Case {
        fn new() -> Self {
            Self { trial: Trial::default(), start: Instant::now(), out_of_touch: Duration::ZERO, hub_outage: None }
        }

        fn hear(&mut self, clusters: &str, second: u64) -> String {
            let clusters = Vec::from_iter(clusters.split(' '));
            let now = self.start + Duration::from_secs(second);
            let status =
                json!({"commit": "new", "history": [{"commit": "new"}, {"commit": "good", "outcome": "Ready"}]});
            let spec = json!({"repo": "", "autoRollback": {"enabled": true}});
            let git_repo: GitRepo = serde_json::from_value(json!({"spec": spec, "status": status})).unwrap();
            let heard = |cluster: &Key| {
                let is_quiet = clusters[cluster.name.parse::<usize>().unwrap()].contains("quiet");
                let latest = if is_quiet { self.start } else { now };
                Some(Heartbeats {
                    latest,
                    overdue_at: latest + Duration::from_secs(65),
                    out_of_touch: self.out_of_touch,
                })
            };
            let evidence = Evidence {
                key: &SourceKey { kind: SourceKind::GitRepo, key: Key::new("team", "app") },
                git_repo: &git_repo,
                report: None,
                ledger: &ledger_of(&clusters),
                is_passed_on: true,
                heard: &heard,
                hub_outage: self.hub_outage,
            };
            format!("{:?}", self.trial.hear(&evidence, &git_repo.status, now).finding)
        }
    }
}
