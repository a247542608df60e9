//! What became of a GitRepo's commits, and why it is behind git.

use fleet_crds::{HistoryEntry, Rollback, outcome};

use crate::{Finding, Subject, Verdict};

pub fn verdict(entry: &HistoryEntry) -> Verdict {
    match entry.outcome.as_str() {
        outcome::READY => Verdict::Ready,
        outcome::DEPLOYING => Verdict::Progressing,
        outcome::HELD => Verdict::Waiting,
        outcome::FAILED | outcome::ROLLED_BACK => Verdict::Failed,
        _ => Verdict::Unknown,
    }
}

pub fn behind_git(Rollback { from, to, completed_at, .. }: &Rollback) -> String {
    let verb = if completed_at.is_some() { "was" } else { "is being" };
    format!("The fleet is behind git: commit {from:.7} {verb} rolled back to {to:.7}")
}

pub(crate) fn finding(subject: &Subject, rollback: &Rollback) -> Finding {
    let next = "Push a fix: the next new commit deploys as usual. To deploy the barred commit after all, run \
                `fleetctl rollback` with --cancel.";
    Finding::new(Verdict::Failed, behind_git(rollback), next)
        .saying(&rollback.reason)
        .running(subject.command("history"))
        .about(subject)
        .since(rollback.since.as_ref().map(|since| since.0))
}
