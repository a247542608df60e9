use rstest::rstest;
use serde_json::{Value, json};

use super::*;

fn git_repo() -> GitRepo {
    let spec = json!({"repo": "https://git.example/team/app.git", "branch": "main", "commitStatus": {}});
    serde_json::from_value(json!({"metadata": {"namespace": "team", "name": "app"}, "spec": spec})).unwrap()
}

/// A status with Ready's reason, or with Ready True, and with the commit's outcome.
fn status(commit: &str, reason: &str, outcome: &str) -> Value {
    let holds = if ["", "NoTargets"].contains(&reason) { "True" } else { "False" };
    json!({
        "commit": commit, "readyClusters": if reason.is_empty() { 3 } else { 1 }, "desiredReadyClusters": 3,
        "conditions": [{"type": "Ready", "status": holds, "reason": reason, "message": "private"}],
        "history": [{"commit": commit, "outcome": outcome, "message": "private"}],
    })
}

fn with(mut status: Value, more: Value) -> Value {
    json_patch::merge(&mut status, &more);
    status
}

/// Stores the status, and returns each commit with its state and description.
fn step(git_repo: &mut GitRepo, status: Value, stage: Stage) -> Vec<String> {
    let mut status: GitRepoStatus = serde_json::from_value(status).unwrap();
    status.commit_statuses = git_repo.status.commit_statuses.clone();
    advance(git_repo, &mut status, stage);
    git_repo.status = status;
    let commits = git_repo.status.commit_statuses.iter().flat_map(|statuses| &statuses.commits);
    commits.map(|entry| format!("{} {:?}: {}", entry.commit, entry.state, entry.description)).collect()
}

fn crashing() -> Value {
    let object = json!({"name": "private", "cause": {"reason": "CrashLoop", "message": "private"}});
    json!({"summary": {"nonReadyResources": [{"bundleState": "NotReady", "nonReadyStatus": [object]}]}})
}

#[rstest]
#[case::ready("", "Ready", json!({}), Stage::Propagated, "Success: Deployed to 3 clusters")]
#[case::deployed_nowhere("NoTargets", "Deploying", json!({}), Stage::Propagated, "Pending: No cluster is targeted")]
#[case::under_way("WaitApplied", "Deploying", json!({}), Stage::Propagated, "Pending: Deploying; ready on 1 of 3 clusters")]
#[case::counts_of_the_commit_before("AwaitingPromotion", "Failed", crashing(), Stage::Fetched, "Pending: Deploying")]
#[case::ready_only_where_online(
    "Offline", "Ready", json!({}), Stage::Propagated,
    "Pending: Waits for a cluster that is offline; ready on 1 of 3 clusters"
)]
#[case::promotion(
    "AwaitingPromotion", "Held", json!({"pendingPromotions": [{"partition": "prod🚀\n"}]}), Stage::Propagated,
    "Pending: Waits for promotion to prod; ready on 1 of 3 clusters"
)]
#[case::brake("AwaitingApproval", "Held", json!({}), Stage::Targeted, "Pending: Waits for the approval of a removal")]
#[case::a_failure_may_pass(
    "NotReady",
    "Deploying",
    crashing(),
    Stage::Propagated,
    "Pending: Deploying; ready on 1 of 3 clusters"
)]
#[case::crash(
    "NotReady",
    "Failed",
    crashing(),
    Stage::Propagated,
    "Failure: Failed: a container keeps crashing; ready on 1 of 3 clusters"
)]
#[case::broken_file("ReadFailed", "Failed", json!({}), Stage::Targeted, "Failure: Failed: a folder or its chart cannot be read")]
#[case::refused_writes("WriteFailed", "Failed", json!({}), Stage::Fetched, "Failure: Failed: the hub cannot store it")]
#[case::unknown_reason("private", "Failed", json!({}), Stage::Targeted, "Failure: Failed: it does not become healthy")]
#[case::rolled_back("RolledBack", "RolledBack", json!({}), Stage::Fetched, "Failure: Rolled back")]
#[case::behind_a_rollback(
    "RolledBack", "Held", json!({}), Stage::Propagated, "Failure: Not deployed in full: a bundle is rolled back"
)]
fn what_the_newest_commit_shows(
    #[case] reason: &str,
    #[case] outcome: &str,
    #[case] more: Value,
    #[case] stage: Stage,
    #[case] expected: &str,
) {
    assert_eq!(step(&mut git_repo(), with(status("a", reason, outcome), more), stage), [format!("a {expected}")]);
}

#[test]
fn the_longest_description_fits_github() {
    let more = json!({
        "pendingPromotions": [{"partition": "é".repeat(300)}], "readyClusters": 99_999, "desiredReadyClusters": 100_000,
    });
    let shown = step(&mut git_repo(), with(status("a", "AwaitingPromotion", "Held"), more), Stage::Propagated);
    assert!(shown[0].chars().count() <= 140, "{shown:?}");
}

#[test]
fn a_superseded_commit_is_closed_unless_it_has_its_result() {
    let git_repo = &mut git_repo();
    step(git_repo, status("a", "", "Ready"), Stage::Propagated);
    step(git_repo, status("b", "PathMissing", "Failed"), Stage::Targeted);
    step(git_repo, status("c", "Paused", "Held"), Stage::Propagated);
    let shown = step(git_repo, status("d", "Progressing", "Deploying"), Stage::Fetched);
    let expected = [
        "d Pending: Deploying",
        "c Canceled: Superseded by d before this commit was ready everywhere",
        "b Failure: Failed: a path of the GitRepo is not in this commit",
        "a Success: Deployed to 3 clusters",
    ];
    assert_eq!(shown, expected);
    assert_eq!(step(git_repo, status("a", "Progressing", "Ready"), Stage::Fetched)[0], "a Pending: Deploying");
}

#[test]
fn only_a_rollback_takes_a_success_back() {
    let git_repo = &mut git_repo();
    step(git_repo, status("a", "", "Ready"), Stage::Propagated);
    let succeeded = step(git_repo, status("b", "", "Ready"), Stage::Propagated);
    assert_eq!(step(git_repo, status("b", "Offline", "Ready"), Stage::Propagated), succeeded);

    let rollback = with(status("a", "RolledBack", "Ready"), json!({"rollback": {"from": "b", "to": "a"}}));
    let shown = step(git_repo, rollback, Stage::Propagated);
    assert_eq!(shown, ["b Failure: Rolled back", "a Success: Deployed to 3 clusters"]);
    assert_eq!(step(git_repo, status("b", "", "Ready"), Stage::Propagated), succeeded);
}

#[test]
fn a_commit_is_not_reported_to_another_repository() {
    let git_repo = &mut git_repo();
    let shown = step(git_repo, status("a", "", "Ready"), Stage::Propagated);
    git_repo.spec.repo = "git@git.example:team/app".into();
    assert_eq!(step(git_repo, status("a", "Progressing", "Ready"), Stage::Unconfirmed), shown);

    git_repo.spec.repo = "https://git.example/team/other".into();
    assert!(step(git_repo, status("a", "Progressing", "Ready"), Stage::Unconfirmed).is_empty());
    let unreachable = json!({"conditions": [{"type": "GitPolling", "status": "False"}]});
    assert!(step(git_repo, with(status("a", "FetchFailed", "Ready"), unreachable), Stage::Propagated).is_empty());
}

#[test]
fn a_long_outage_does_not_lose_the_commit_that_the_host_shows_as_pending() {
    let git_repo = &mut git_repo();
    step(git_repo, status("shown", "Paused", "Held"), Stage::Propagated);
    git_repo.status.commit_statuses.as_mut().unwrap().commits[0].sent = Some(SentCommitStatus::default());
    let mut shown = Vec::new();
    for number in 0..30 {
        shown = step(git_repo, status(&number.to_string(), "", "Ready"), Stage::Propagated);
    }
    assert_eq!(shown.len(), ENTRIES);
    assert!(shown[0].starts_with("29 Success") && shown[ENTRIES - 1].starts_with("shown Canceled"), "{shown:?}");
}

#[rstest]
#[case("refs/heads/release/1", "", "release/1")]
#[case("main", "refs/tags/v1", "v1")]
#[case("main", "0123456789012345678901234567890123456789", "")]
fn references(#[case] branch: &str, #[case] revision: &str, #[case] expected: &str) {
    let mut git_repo = git_repo();
    git_repo.spec.branch = branch.into();
    git_repo.spec.revision = revision.into();
    assert_eq!(reference(&git_repo), expected);
}

#[test]
fn long_names_fit_and_stay_apart() {
    let name_of = |last: &str| {
        let mut git_repo = git_repo();
        git_repo.metadata.name = Some("a".repeat(252) + last);
        status_name(&git_repo)
    };
    assert_eq!(status_name(&git_repo()), "fleet/team/app");
    assert_eq!(name_of("x").len(), NAME_BYTES);
    assert_ne!(name_of("x"), name_of("y"));
}

#[test]
fn a_refused_commit_fails_until_its_key_is_trusted() {
    let mut git_repo = git_repo();
    step(&mut git_repo, status("a", "", "Ready"), Stage::Propagated);
    let refused =
        with(status("a", "Unverified", "Ready"), json!({"problems": [{"reason": "Unverified", "commit": "b"}]}));
    for stage in [Stage::Unconfirmed, Stage::Propagated] {
        let expected = ["a Success: Deployed to 3 clusters", "b Failure: Refused: it lacks a trusted signature"];
        assert_eq!(step(&mut git_repo, refused.clone(), stage), expected);
    }
    let shown = step(&mut git_repo, status("b", "", "Ready"), Stage::Propagated);
    assert_eq!(shown, ["b Success: Deployed to 3 clusters", "a Success: Deployed to 3 clusters"]);
}

#[test]
fn a_return_that_cannot_be_made_takes_no_success_back() {
    let mut git_repo = git_repo();
    step(&mut git_repo, status("b", "", "Ready"), Stage::Propagated);
    let blocked = json!({"rollback": {"from": "b", "to": "a"}, "problems": [{"reason": "ReadFailed", "commit": "a"}]});
    let shown = step(&mut git_repo, with(status("b", "ReadFailed", "RolledBack"), blocked), Stage::Propagated);
    assert_eq!(shown, ["b Success: Deployed to 3 clusters"]);
}
