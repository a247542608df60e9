//! Judges the commit that is being deployed, for its entry in the GitRepo's history.

use std::time::{Duration, Instant};

use fleet_crds::condition::{READY, reason};
use fleet_crds::{ActionRequest, GitRepo, GitRepoStatus};

use super::snapshot::HealthSnapshot;
use super::version_health::{Limits, VersionHealthTracker};

/// Only a person or a Schedule ends these.
const DELIBERATE_WAITS: [&str; 7] = [
    reason::GROUP_MISSING,
    reason::AWAITING_APPROVAL,
    reason::REMOVAL_HELD,
    reason::PAUSED,
    reason::CLUSTER_PAUSED,
    reason::OFF_SCHEDULE,
    reason::NO_PARTITION,
];

#[derive(Clone, Debug, PartialEq)]
pub enum CommitHealth {
    Deploying,
    /// On every online cluster, of which there is at least one.
    Ready,
    Held(String),
    Failed(String),
}

pub struct Evaluation {
    pub health: CommitHealth,
    /// What `autoRollback` asks for.
    pub rollbacks: Vec<ActionRequest>,
    /// When a clock runs out.
    pub next: Option<Duration>,
}

#[derive(Default)]
pub struct CommitHealthTracker {
    commit: String,
    /// Since when anything has been failing under this commit, whichever commit it came with.
    failing_since: Option<Instant>,
    /// Its clocks run on through commits to other bundles.
    versions: VersionHealthTracker,
}

impl Evaluation {
    fn without_clocks(health: CommitHealth) -> Self {
        Self { health, rollbacks: Vec::new(), next: None }
    }
}

impl CommitHealthTracker {
    /// `status` is the one that is about to be written. `hub_outage` is when the hub's API server last failed us.
    pub fn evaluate(
        &mut self,
        git_repo: &GitRepo,
        status: &GitRepoStatus,
        snapshot: &HealthSnapshot,
        hub_outage: Option<Instant>,
        now: Instant,
    ) -> Evaluation {
        let HealthSnapshot::Unproven(commit) = snapshot else {
            *self = Self::default();
            let is_ready = matches!(snapshot, HealthSnapshot::Ready);
            return Evaluation::without_clocks(if is_ready { CommitHealth::Ready } else { CommitHealth::Deploying });
        };
        if self.commit != status.commit {
            self.commit.clone_from(&status.commit);
            self.failing_since = None;
        }

        let limits = Limits::of(git_repo);
        let judgement = self.versions.judge(&commit.versions, limits, hub_outage, now);
        // What is about to be rolled back is told of only as that.
        if commit.awaits_rollback {
            return Evaluation::without_clocks(CommitHealth::Deploying);
        }
        if judgement.expects_rollback {
            return Evaluation {
                health: CommitHealth::Deploying,
                rollbacks: judgement.rollbacks,
                next: judgement.next,
            };
        }

        let problems = &status.common.problems;
        let is_failing = commit.has_failures || problems.iter().any(|problem| problem.reason == reason::WRITE_FAILED);
        self.track_failures(is_failing, hub_outage, now);
        let grace_left = self.failing_since.map(|since| limits.grace.saturating_sub(now - since));
        let is_unusable = problems.iter().any(is_in_the_commit);
        let failure_has_lasted = grace_left == Some(Duration::ZERO) && !judgement.is_in_grace;
        let is_held = |reason: &str| {
            // Until its Bundles are targeted, what is withheld is of the commit before.
            let is_withheld =
                commit.is_propagated && [reason::AWAITING_PROMOTION, reason::ROLLED_BACK].contains(&reason);
            is_withheld || DELIBERATE_WAITS.contains(&reason) || commit.waits_for_offline_clusters
        };

        let conditions = &status.common.conditions;
        let health = if is_unusable || judgement.has_bad_clusters || failure_has_lasted {
            CommitHealth::Failed(conditions.message(READY).into())
        } else if let Some(ready) = conditions.get(READY)
            && is_held(&ready.reason)
        {
            CommitHealth::Held(ready.message.clone())
        } else {
            CommitHealth::Deploying
        };
        let grace_ends = grace_left.filter(|left| !left.is_zero());
        Evaluation { health, rollbacks: Vec::new(), next: [judgement.next, grace_ends].into_iter().flatten().min() }
    }

    fn track_failures(&mut self, is_failing: bool, hub_outage: Option<Instant>, now: Instant) {
        let since = self.failing_since.unwrap_or(now);
        self.failing_since = match hub_outage {
            _ if !is_failing => None,
            Some(outage) => Some(outage.clamp(since, now)),
            None => Some(since),
        };
    }
}

/// Whether a problem shows that the commit cannot be deployed, and not a wait or an outage.
fn is_in_the_commit(problem: &fleet_crds::Problem) -> bool {
    match problem.reason.as_str() {
        reason::WRITE_FAILED | reason::FETCH_FAILED | reason::STORAGE_FAILED => false,
        // Without a folder it is about a later commit, or about the keys.
        reason::UNVERIFIED => !problem.path.is_empty(),
        other => !DELIBERATE_WAITS.contains(&other),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use fleet_crds::condition::DEPLOYED;
    use fleet_crds::labels::{self, annotation};
    use fleet_crds::{Bundle, Key};
    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use crate::history::snapshot::SnapshotRequest;
    use crate::index::agent_state::AgentState;
    use crate::index::compact::CompactDeployment;
    use crate::index::deployments::{DeploymentIndex, DesiredState, Targeting};
    use crate::index::liveness::Heartbeats;
    use crate::index::source_key::{SourceKey, SourceKind};

    /// Each word is a cluster: `ok`, `fails`, `slow`, `throttled` or `blind`, with any of `:old` (the new version
    /// has not changed it), `:ill` (before it did), `:offline` and `:quiet` (no heartbeat since the start).
    fn index_of(clusters: &[&str]) -> DeploymentIndex {
        let mut index = DeploymentIndex::default();
        let mut desired_states = std::collections::BTreeMap::new();
        for (number, word) in clusters.iter().enumerate() {
            let cluster = Key::new("team", &number.to_string());
            let silent_since = word.contains("offline").then_some(jiff::Timestamp::UNIX_EPOCH);
            index.set_agent_state(
                &cluster,
                Some(AgentState { checked_in: true, silent_since, ..<_>::default() }.into()),
            );
            let version = if word.contains("old") { "good" } else { "new" };
            let mut annotations = json!({annotation::VERSION: version});
            if word.contains("ill") {
                annotations[annotation::UNHEALTHY_BEFORE] = json!("true");
            }
            let metadata = json!({"labels": {labels::REPO_NAME: "app"}, "annotations": annotations});
            let desired = DesiredState::Present {
                deployment_id: "a".into(),
                blocked_by: None,
                partitions: vec![0],
                version: "new".into(),
                withheld: None,
            };
            desired_states.insert(cluster.clone(), desired);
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
            let deployment = json!({"metadata": metadata, "spec": spec, "status": status});
            let deployment = CompactDeployment::unshared(Arc::new(serde_json::from_value(deployment).unwrap()));
            index.set_deployment(&Key::new("team", "app"), &cluster, Some(deployment.into()));
        }
        let source = Some(SourceKey { kind: SourceKind::GitRepo, key: Key::new("team", "app") });
        index.set_targeting(&Key::new("team", "app"), Targeting { source, ..Targeting::default() }, desired_states);
        index
    }

    #[rstest]
    #[case::all_well("ok ok", 0, "Ready")]
    #[case::ready_on_every_online_cluster("ok slow:offline", 0, "Ready")]
    #[case::nobody_has_run_it("ok:offline", 900, "Deploying")]
    #[case::a_failure_may_pass("fails ok:old", 29, "Deploying")]
    #[case::the_canary_is_all_that_it_reached("fails ok:old ok:old ok:old ok:old", 30, "ShouldRollBack")]
    #[case::within_the_share("fails ok ok ok", 30, "Failed")]
    #[case::over_the_share("fails ok ok", 30, "ShouldRollBack")]
    #[case::broken_before("fails:old ok", 30, "Failed")]
    #[case::ill_before("fails:ill ok", 30, "Failed")]
    #[case::in_time("slow", 600, "Deploying")]
    #[case::late("slow", 601, "ShouldRollBack")]
    #[case::offline("fails:offline slow:old", 900, "Deploying")]
    #[case::offline_but_not_known_to_be("slow:quiet", 900, "Deploying")]
    #[case::throttled("throttled", 900, "Deploying")]
    #[case::its_api_server_is_away("blind", 900, "Deploying")]
    #[case::an_outage_elsewhere_is_no_excuse("throttled fails", 30, "ShouldRollBack")]
    fn a_commit_is_judged_by_the_online_clusters_that_it_reached(
        #[case] clusters: &str,
        #[case] seconds: u64,
        #[case] expected: &str,
    ) {
        let mut case = Case::new();
        case.evaluate(clusters, 0);
        let health = case.evaluate(clusters, seconds);
        assert!(health.starts_with(expected), "{health}");
    }

    #[test]
    fn the_deadline_leaves_out_the_time_of_an_interruption() {
        let mut case = Case::new();
        for (cluster, second) in [("slow", 0), ("throttled", 500), ("throttled", 900), ("slow", 1000), ("slow", 1100)] {
            assert_eq!(case.evaluate(cluster, second), "Deploying");
        }
        assert!(case.evaluate("slow", 1101).starts_with("ShouldRollBack"));
    }

    #[rstest]
    #[case::deadline("slow", 1200, 1201)]
    #[case::failure("fails", 729, 730)]
    fn the_time_without_a_link_is_left_out(#[case] cluster: &str, #[case] patient: u64, #[case] rolled_back: u64) {
        let mut case = Case::new();
        case.evaluate(cluster, 0);
        assert_eq!(case.evaluate(&format!("{cluster}:quiet"), 650), "Deploying");
        case.time_disconnected = Duration::from_secs(600);
        assert_eq!([700, patient].map(|second| case.evaluate(cluster, second)), ["Deploying"; 2]);
        assert!(case.evaluate(cluster, rolled_back).starts_with("ShouldRollBack"));
    }

    #[test]
    fn a_failure_must_last_after_an_outage_of_the_hub() {
        let mut case = Case::new();
        case.evaluate("fails", 0);
        case.hub_outage = Some(case.start + Duration::from_secs(20));
        assert!(!case.evaluate("fails", 49).starts_with("ShouldRollBack"));
        assert!(case.evaluate("fails", 50).starts_with("ShouldRollBack"));
    }

    /// A commit that follows a good one, with `autoRollback` at its defaults.
    struct Case {
        tracker: CommitHealthTracker,
        start: Instant,
        time_disconnected: Duration,
        hub_outage: Option<Instant>,
    }

    impl Case {
        fn new() -> Self {
            Self {
                tracker: CommitHealthTracker::default(),
                start: Instant::now(),
                time_disconnected: Duration::ZERO,
                hub_outage: None,
            }
        }

        fn evaluate(&mut self, clusters: &str, second: u64) -> String {
            let clusters = Vec::from_iter(clusters.split(' '));
            let now = self.start + Duration::from_secs(second);
            let status =
                json!({"commit": "new", "history": [{"commit": "new"}, {"commit": "good", "outcome": "Ready"}]});
            let spec = json!({"repo": "", "autoRollback": {"enabled": true}});
            let git_repo: GitRepo = serde_json::from_value(json!({"spec": spec, "status": status})).unwrap();
            let heartbeats_of = |cluster: &Key| {
                let is_quiet = clusters[cluster.name.parse::<usize>().unwrap()].contains("quiet");
                let latest = if is_quiet { self.start } else { now };
                Some(Heartbeats {
                    latest,
                    overdue_at: latest + Duration::from_secs(65),
                    time_disconnected: self.time_disconnected,
                })
            };
            let healthy = json!([{"name": "All", "healthyAt": "2026-01-01T00:00:00Z"}]);
            let status = json!({"history": [{"id": "new"}, {"id": "good", "partitions": healthy}]});
            let bundle = json!({"metadata": {"namespace": "team", "name": "app"}, "status": status});
            let bundle: Arc<Bundle> = serde_json::from_value(bundle).unwrap();
            let request = SnapshotRequest {
                key: &SourceKey { kind: SourceKind::GitRepo, key: Key::new("team", "app") },
                git_repo: &git_repo,
                commit: &git_repo.status.commit,
                is_propagated: true,
                heartbeats_of: &heartbeats_of,
                bundle: &|_| Some(bundle.clone()),
            };
            let snapshot = HealthSnapshot::take(&index_of(&clusters), &request);
            let evaluation = self.tracker.evaluate(&git_repo, &git_repo.status, &snapshot, self.hub_outage, now);
            if evaluation.rollbacks.is_empty() { format!("{:?}", evaluation.health) } else { "ShouldRollBack".into() }
        }
    }
}
