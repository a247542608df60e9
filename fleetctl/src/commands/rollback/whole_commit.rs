//! Returns a whole GitRepo to a commit, with the annotation `rollback`.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_client::{Live, Scope, requests};
use fleet_crds::labels::annotation::ROLLBACK;
use fleet_crds::{ActionKind, ActionRequest, GitRepo, Key, Problem, Rollback};
use fleet_explain::releases::Releases;
use fleet_explain::{Kind, Subject};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use super::{Args, in_time, show_diff};
use crate::output::clean;
use crate::plan::ReturnComparison;
use crate::waiting::{Goal, parse_commit};

/// The controller acts on a request within a second, unless it has to fetch the commit.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns what `--wait` waits for.
pub async fn run(client: &Client, releases: &Releases<'_>, git_repo: &GitRepo, args: &Args) -> Result<Goal> {
    let subject = Subject::new(Kind::GitRepo, &Key::of(git_repo));
    let (from, to) = choose_commits(git_repo, args.to.as_deref(), args.cancel)
        .with_context(|| format!("cannot roll {subject} back"))?;
    let name = clean(subject.to_string());
    let goal = Goal::ready(subject.clone()).at_commit(Some(&to));
    // The request replaces the Bundles that are compared, so they are read before it.
    let comparison = in_time(ReturnComparison::load(client, git_repo, &to), args).await;
    let comparison =
        comparison.map_err(|error| anyhow!("{error:#}; `fleetctl plan --ref {to:.7}` in a checkout shows it"));
    let diff = async { in_time(comparison?.report(client, releases), args).await };
    if args.dry_run {
        say!("{name} would deploy commit {to:.7}.");
        show_diff(diff.await);
        return Ok(goal);
    }
    let scope = Scope { namespace: Some(subject.key.namespace.to_string()), detailed: false };
    let live = Live::start(client.clone(), scope).await?;

    let mut patch = json!({"metadata": {"annotations": {ROLLBACK: Rollback::request_annotation(&from, &to)}}});
    if git_repo.requested_rollback_at(&from) != Some(&to) {
        let kind = if args.cancel { ActionKind::CancelRollback } else { ActionKind::Rollback };
        let request = ActionRequest { reason: args.reason.text.clone(), to: to.clone(), ..ActionRequest::new(kind) };
        requests::add_to_patch(client, request, &mut patch).await?;
    }
    let parameters = PatchParams { field_manager: Some("fleetctl".into()), ..PatchParams::default() };
    let api = Api::<GitRepo>::namespaced(client.clone(), &subject.key.namespace);
    let written = api.patch(&subject.key.name, &parameters, &Patch::Merge(patch)).await;
    written.with_context(|| format!("cannot roll {subject} back"))?;
    let (accepted, diff) =
        tokio::join!(tokio::time::timeout(ACCEPT_TIMEOUT, until_accepted(&live, &subject, &from, &to)), diff);
    accepted.with_context(|| {
        format!("the request stands, but the hub has not acted on it; try `{}`", subject.command("why"))
    })??;

    if from == to {
        say!("{name} deploys commit {to:.7} again");
    } else {
        say!("{name} returns to commit {to:.7} in place of {from:.7}. The next new commit deploys as usual.");
    }
    show_diff(diff);
    if git_repo.spec.paused {
        note!("It is paused, so no cluster changes until `{}`.", clean(subject.command("resume")));
    }
    Ok(goal)
}

/// The rollback of the whole GitRepo that is in effect.
pub fn in_effect(git_repo: &GitRepo) -> Option<&Rollback> {
    git_repo.status.rollback.as_ref().filter(|rollback| rollback.is_of_whole_commit())
}

/// The commit that git is at, and the one to deploy in its place. They are the same if the rollback is cancelled.
fn choose_commits(git_repo: &GitRepo, wanted: Option<&str>, cancels: bool) -> Result<(String, String)> {
    let status = &git_repo.status;
    let head = in_effect(git_repo).map_or(&status.commit, |rollback| &rollback.from);
    ensure!(!head.is_empty(), "it has deployed no commit yet");
    let to = if let Some(prefix) = wanted {
        find_commit(git_repo, head, parse_commit(prefix).map_err(anyhow::Error::msg)?.to_lowercase())?
    } else if cancels {
        ensure!(in_effect(git_repo).is_some(), "it is not rolled back, so there is nothing to cancel");
        head.clone()
    } else if let Some(rollback) = in_effect(git_repo)
        && rollback.to == status.commit
    {
        // Running the command twice must not go further back.
        rollback.to.clone()
    } else {
        let advice = "no earlier commit has become Ready here; name one with --to and its full hash";
        git_repo.last_good_before(head).context(advice)?.commit.clone()
    };
    Ok((head.clone(), to))
}

fn find_commit(git_repo: &GitRepo, head: &str, prefix: String) -> Result<String> {
    let matching: Vec<_> = git_repo.status.history.iter().filter(|entry| entry.commit.starts_with(&prefix)).collect();
    match matching[..] {
        [entry] if entry.commit == head => bail!("git is at commit {head:.7}; --cancel deploys that after a rollback"),
        [entry] if entry.is_rolled_back() => {
            bail!("commit {:.7} was rolled back, since {}", entry.commit, entry.message)
        }
        [entry] => Ok(entry.commit.clone()),
        [] if prefix.len() == 40 => Ok(prefix),
        [] => bail!("its history has no commit {prefix}; give the full hash of one that git has"),
        _ => bail!("several commits start with {prefix}"),
    }
}

async fn until_accepted(live: &Live, subject: &Subject, from: &str, to: &str) -> Result<()> {
    let mut changes = live.changes();
    loop {
        let git_repo = live.read(|snapshot| snapshot.git_repos.get(&subject.key).cloned()).context("it was deleted")?;
        let status = &git_repo.status;
        let is_cancellation = from == to;
        if status.commit == to && in_effect(&git_repo).is_none() == is_cancellation {
            return Ok(());
        }
        if status.polling_commit != from {
            bail!("git has moved on to commit {:.7}, which deploys as usual", status.polling_commit);
        }
        if let Some(problem) = status.common.problems.iter().find(|problem| prevents_return_to(problem, to)) {
            bail!("{}; it is tried again until `{} --cancel`", problem.message, subject.command("rollback"));
        }
        changes.changed().await?;
    }
}

fn prevents_return_to(problem: &Problem, commit: &str) -> bool {
    if problem.commit.is_empty() {
        // The hub of an earlier release names the commit only in the message.
        return problem.message.contains(&format!("commit {commit:.12}"));
    }
    problem.commit == commit
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::Value;

    use super::*;

    #[rstest]
    #[case::last_good(json!(null), None, false, Ok("bbbbbbb"))]
    #[case::chosen(json!(null), Some("AAAAAAA"), false, Ok("aaaaaaa"))]
    #[case::again(json!({"from": "ccccccc", "to": "aaaaaaa"}), None, false, Ok("aaaaaaa"))]
    #[case::after_a_mistake(json!({"from": "ccccccc", "to": "fffffff"}), None, false, Ok("bbbbbbb"))]
    #[case::rolled_back(json!(null), Some("eeeeeee"), false, Err("was rolled back"))]
    #[case::cancelled(json!({"from": "ccccccc", "to": "aaaaaaa"}), None, true, Ok("ccccccc"))]
    #[case::nothing_to_cancel(json!(null), None, true, Err("not rolled back"))]
    #[case::itself(json!(null), Some("ccccccc"), false, Err("git is at"))]
    #[case::unknown(json!(null), Some("ddddddd"), false, Err("full hash"))]
    fn orders(
        #[case] rollback: Value,
        #[case] to: Option<&str>,
        #[case] cancels: bool,
        #[case] expected: Result<&str, &str>,
    ) {
        let history = ["ccccccc", "bbbbbbb", "aaaaaaa"].map(|commit| json!({"commit": commit, "outcome": "Ready"}));
        let history = [&history[..], &[json!({"commit": "eeeeeee", "outcome": "RolledBack"})]].concat();
        let deployed = if rollback["to"] == "aaaaaaa" { "aaaaaaa" } else { "ccccccc" };
        let status = json!({"commit": deployed, "rollback": rollback, "history": history});
        match (choose_commits(&serde_json::from_value(json!({"status": status})).unwrap(), to, cancels), expected) {
            (Ok(order), Ok(to)) => assert_eq!(order, ("ccccccc".into(), to.into())),
            (outcome, expected) => assert!(outcome.unwrap_err().to_string().contains(expected.unwrap_err())),
        }
    }
}
