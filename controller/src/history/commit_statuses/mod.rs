//! What the git host is to show for each of a GitRepo's commits.
//!
//! It is stored in the same write as Ready, and sent only from there. So a commit's status is never ahead of the
//! GitRepo's, and a new process knows what is still due.

#[cfg(test)]
mod tests;
mod words;

use std::collections::BTreeMap;

use fleet_crds::condition::{GIT_POLLING, READY, reason};
use fleet_crds::{
    CommitState, CommitStatus, CommitStatuses, GitRepo, GitRepoStatus, Key, Rollback, SentCommitStatus, names, outcome,
};
use fleet_git::{Address, Reference};

use super::notifications::set_warning;

const ENTRIES: usize = 10;
/// GitLab takes no longer name.
const NAME_BYTES: usize = 255;
const WARNING: &str = "commit statuses cannot be set, and are tried again";
const ROLLED_BACK: &str = "Rolled back";

/// How much of the GitRepo's status is known to be about `status.commit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// The commit has not been found with the present spec, so it may be of another repository.
    Unconfirmed,
    /// The causes and counts may be those of the commit before.
    Fetched,
    /// The causes are its own, but a cluster may count as ready without having all of it.
    Targeted,
    Propagated,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CommitStatusDeliveries {
    /// The GitRepo's UID and `destination`, for which the rest holds.
    pub uid: Option<String>,
    pub destination: String,
    /// By commit.
    pub sent: BTreeMap<String, SentCommitStatus>,
    pub failure: Option<String>,
}

impl CommitStatusDeliveries {
    pub fn show_in(&self, git_repo: &GitRepo, status: &mut GitRepoStatus) {
        let mut failure = None;
        if let Some(statuses) = &mut status.commit_statuses
            && self.uid == git_repo.metadata.uid
            && self.destination == statuses.destination
        {
            self.note_in(statuses);
            if statuses.commits.iter().any(CommitStatus::is_due) {
                failure = self.failure.as_deref();
            }
        }
        set_warning(status, WARNING, failure);
    }

    pub fn note_in(&self, statuses: &mut CommitStatuses) {
        for entry in &mut statuses.commits {
            if let Some(sent) = self.sent.get(&entry.commit) {
                entry.sent = Some(sent.clone());
            }
        }
    }
}

/// The name of the GitRepo's statuses. A prefix has no slash, so no GitRepo can take another's.
pub fn status_name(git_repo: &GitRepo) -> String {
    let prefix = git_repo.spec.commit_status.as_ref().map_or("", |settings| &settings.prefix);
    let prefix = if prefix.is_empty() { "fleet" } else { prefix };
    let name = format!("{prefix}/{}", Key::of(git_repo));
    if name.len() <= NAME_BYTES {
        return name;
    }
    let digest = format!("~{:.16}", names::sha256(&name));
    format!("{name:.kept$}{digest}", kept = NAME_BYTES - digest.len())
}

/// See `CommitStatuses::destination`. `None` if the GitRepo asks for no statuses.
pub fn destination(git_repo: &GitRepo) -> Option<String> {
    git_repo.spec.commit_status.as_ref()?;
    let repository = git_repo.spec.repo.parse::<Address>().ok().and_then(|address| address.identity());
    Some(format!("{:.16}", names::sha256(format!("{} {}", repository.unwrap_or_default(), status_name(git_repo)))))
}

/// Brings `status.commitStatuses` up to date with the rest of `status`.
pub fn advance(git_repo: &GitRepo, status: &mut GitRepoStatus, stage: Stage) {
    let stored = status.commit_statuses.take();
    let Some(destination) = destination(git_repo) else { return };
    let stored = stored.filter(|stored| stored.destination == destination);
    let mut commits = stored.unwrap_or_default().commits;
    if git_repo.metadata.deletion_timestamp.is_some() {
        cancel_pending(&mut commits, "The GitRepo was deleted");
    } else {
        if stage > Stage::Unconfirmed {
            advance_commits(git_repo, status, stage, &mut commits);
        }
        add_refused(git_repo, status, &mut commits);
        trim(&mut commits);
    }
    status.commit_statuses = Some(CommitStatuses { destination, commits });
}

pub fn cancel_pending(commits: &mut [CommitStatus], why: &str) {
    for entry in commits.iter_mut().filter(|entry| entry.state == CommitState::Pending) {
        entry.state = CommitState::Canceled;
        entry.description = format!("{why} before this commit was ready everywhere");
    }
}

fn advance_commits(git_repo: &GitRepo, status: &GitRepoStatus, stage: Stage, commits: &mut Vec<CommitStatus>) {
    let whole_rollback = status.rollback.as_ref().filter(|rollback| rollback.is_of_whole_commit());
    let head = whole_rollback.map_or(&status.commit, |rollback| &rollback.from);
    if commits.first().is_none_or(|newest| newest.commit != *head) {
        // While git is unreachable, the status shows the last commit that was found, wherever that was.
        if head.is_empty() || status.common.conditions.is_false(GIT_POLLING) {
            return;
        }
        begin(git_repo, head, commits);
    }
    // A return that the hub cannot make has taken nothing back.
    let is_blocked = |rollback: &Rollback| status.common.problems.iter().any(|problem| problem.commit == rollback.to);
    if whole_rollback.is_some_and(is_blocked) {
        return;
    }
    for entry in commits.iter_mut() {
        let is_in_rollback = status.rollback.as_ref().is_some_and(|rollback| rollback.from == entry.commit);
        if is_in_rollback || has_outcome(status, &entry.commit, outcome::ROLLED_BACK) {
            entry.state = CommitState::Failure;
            entry.description = ROLLED_BACK.into();
        } else if entry.commit == *head {
            (entry.state, entry.description) = judge(entry, status, stage);
        }
    }
}

/// A commit without a trusted signature never becomes the GitRepo's, so it stands behind the one that is.
fn add_refused(git_repo: &GitRepo, status: &GitRepoStatus, commits: &mut Vec<CommitStatus>) {
    if status.common.observed_generation != git_repo.metadata.generation.unwrap_or_default() {
        return;
    }
    let refusals = status.common.problems.iter().filter(|problem| problem.reason == reason::UNVERIFIED);
    for commit in refusals.map(|problem| &problem.commit).filter(|commit| !commit.is_empty()) {
        let was_deployed = status.history.iter().any(|entry| entry.commit == *commit);
        if was_deployed || commits.iter().any(|entry| entry.commit == *commit) {
            continue;
        }
        let entry = CommitStatus {
            commit: commit.clone(),
            reference: reference(git_repo).into(),
            state: CommitState::Failure,
            description: "Refused: it lacks a trusted signature".into(),
            sent: None,
        };
        commits.insert(commits.len().min(1), entry);
    }
}

/// Puts the commit first. One that git returns to starts anew.
fn begin(git_repo: &GitRepo, commit: &str, commits: &mut Vec<CommitStatus>) {
    let earlier = commits.extract_if(.., |entry| entry.commit == commit).last().unwrap_or_default();
    cancel_pending(commits, &format!("Superseded by {commit:.7}"));
    let entry = CommitStatus {
        commit: commit.into(),
        reference: reference(git_repo).into(),
        state: CommitState::Pending,
        description: words::DEPLOYING.into(),
        sent: earlier.sent,
    };
    commits.insert(0, entry);
}

/// Empty for a GitRepo that names a commit by its hash.
fn reference(git_repo: &GitRepo) -> &str {
    let spec = &git_repo.spec;
    match (spec.revision.trim(), spec.branch.trim()) {
        ("", "") => git_repo.default_branch().unwrap_or_default(),
        ("", branch) => branch.trim_start_matches("refs/heads/"),
        (revision, _) if Reference::Revision(revision.into()).pinned().is_some() => "",
        (tag, _) => tag.trim_start_matches("refs/tags/"),
    }
}

/// The state and description of the newest commit, whose entry so far is given.
fn judge(entry: &CommitStatus, status: &GitRepoStatus, stage: Stage) -> (CommitState, String) {
    let unchanged = (entry.state, entry.description.clone());
    let Some(ready) = status.common.conditions.get(READY) else { return unchanged };
    let has_failed = has_outcome(status, &entry.commit, outcome::FAILED);
    // Targeting never ends while the hub refuses its writes.
    let cannot_be_targeted = has_failed && ready.reason == reason::WRITE_FAILED;
    if stage < Stage::Targeted && !cannot_be_targeted {
        return unchanged;
    }
    if ready.reason == reason::ROLLED_BACK {
        return (CommitState::Failure, "Not deployed in full: a bundle is rolled back".into());
    }
    // As in the history, what falls ill later is not the commit's doing.
    if entry.state == CommitState::Success {
        return unchanged;
    }
    let source = &status.common;
    if ready.reason == reason::NO_TARGETS {
        return (CommitState::Pending, "No cluster is targeted".into());
    }
    if ready.is_true() {
        return (CommitState::Success, format!("Deployed to {}", words::clusters(source.ready_clusters)));
    }
    let (state, cause) = if has_failed {
        (CommitState::Failure, format!("Failed: {}", words::failure(source, &ready.reason)))
    } else {
        (CommitState::Pending, words::wait(source, &ready.reason))
    };
    if stage < Stage::Propagated {
        return (state, cause);
    }
    (
        state,
        format!("{cause}; ready on {} of {}", source.ready_clusters, words::clusters(source.desired_ready_clusters)),
    )
}

fn has_outcome(status: &GitRepoStatus, commit: &str, outcome: &str) -> bool {
    status.history.iter().any(|entry| entry.commit == commit && entry.outcome == outcome)
}

/// However long the host is away, the last to be dropped is a commit that it shows in an outdated state.
fn trim(commits: &mut Vec<CommitStatus>) {
    while commits.len() > ENTRIES {
        let oldest_first = commits.iter().enumerate().skip(1).rev();
        let least_needed = oldest_first.min_by_key(|(_, entry)| (entry.is_due(), entry.sent.is_some()));
        let Some((position, _)) = least_needed else { return };
        commits.remove(position);
    }
}
