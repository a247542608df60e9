//! Brings what the scans found into git. It blocks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fleet_bundle::images::{Declarations, Edits, FoundImage, MarkedFiles, Scan};
use fleet_bundle::{Tree, limits};
use fleet_crds::{GitRepo, ImageChange, ImageScanCommit, Key};
use fleet_git::{Error, NewCommit, Overwrite, Pushed, Snapshot};
use fleet_gocompat::template;
use fleet_sources::{GitTree, Submodules};
use serde_json::json;

use super::outcome::{Outcome, Retry};
use super::permission::{Grant, Permission};
use crate::api::status_patch;
use crate::index::image_reports::{ImagePush, ReadCommit};

/// In a row, for a branch that others push to as well.
const ATTEMPTS: usize = 5;
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// Fleet's subject, which a pipeline's filters may know.
const DEFAULT_MESSAGE: &str = "Update from image update automation\n\n{{ range .Changes }}{{ .File }}:{{ .Line }}: {{ .Old }} -> {{ .New }}\n{{ end }}";

pub struct Job {
    pub git_repo: Arc<GitRepo>,
    pub accepted: Arc<ReadCommit>,
    pub permission: Permission,
    pub submodules: Submodules,
    pub made_by_hand: Vec<Scan>,
    pub found: BTreeMap<String, FoundImage>,
    /// Set while the git server wants to be left alone.
    pub git_pause: Option<(String, Duration)>,
    /// Whether the GitRepo has been paused, edited or refused since the job was made.
    pub is_superseded: Box<dyn Fn() -> bool + Send>,
}

pub struct Done {
    pub outcome: Outcome,
    pub push: Option<ImagePush>,
    /// The markers that cannot be honoured.
    pub problems: Vec<fleet_bundle::Problem>,
    pub scans_to_repeat: Vec<String>,
}

/// How one attempt ended.
enum Attempt {
    Pushed(ImagePush),
    NotPushed(Outcome),
    LostRace,
}

impl Job {
    pub fn run(&self) -> Done {
        let mut done =
            Done { outcome: Outcome::Current, push: None, problems: Vec::new(), scans_to_repeat: Vec::new() };
        let tree = match self.open(&self.accepted.snapshot) {
            Ok(tree) => tree,
            Err(error) => {
                return Done { outcome: failed(format!("cannot read the commit: {error}"), LONGEST_RETRY), ..done };
            }
        };
        let marked = MarkedFiles::search(&tree, &self.accepted.declarations, &self.made_by_hand);
        let edits = marked.edits(&self.found);
        let is_due = !edits.files.is_empty() || !edits.scans_to_repeat.is_empty();
        // The hub's own branch may propose a tag that has been withdrawn.
        let has_own_branch = matches!(&self.permission, Permission::Granted(grant) if grant.own_branch.is_some());
        done.outcome = match &self.permission {
            Permission::Unusable(cause) => Outcome::Failed { cause: cause.clone(), retry: Retry::Never },
            _ if marked.is_empty() => Outcome::NothingMarked,
            _ if !is_due && !has_own_branch => Outcome::Current,
            Permission::Withheld(cause) => Outcome::Withheld(cause),
            // Waiting for them keeps all changes in one commit.
            Permission::Granted(_) if !edits.scans_to_repeat.is_empty() => {
                done.scans_to_repeat = edits.scans_to_repeat.into_iter().collect();
                Outcome::Unconfirmed
            }
            Permission::Granted(grant) => self.push(grant, &mut done.push),
        };
        Done { problems: marked.problems, ..done }
    }

    fn push(&self, grant: &Grant, pushed: &mut Option<ImagePush>) -> Outcome {
        if let Some((cause, wait)) = self.git_pause.clone() {
            return Outcome::Failed { cause, retry: Retry::NotWithin(wait) };
        }
        for _ in 0..ATTEMPTS {
            match self.attempt(grant) {
                Ok(Attempt::LostRace) => {}
                Ok(Attempt::NotPushed(outcome)) => return outcome,
                Ok(Attempt::Pushed(push)) => {
                    let proposal = grant.own_branch.clone().filter(|_| !push.changes.is_empty());
                    *pushed = Some(push);
                    return proposal.map_or(Outcome::Current, Outcome::Proposed);
                }
                Err(error) => return self.explain(&error, grant),
            }
        }
        failed(format!("others pushed first {ATTEMPTS} times in a row"), grant.interval)
    }

    /// The edits are made anew for the commit that the server is at, so they hold nothing of an earlier one.
    fn attempt(&self, grant: &Grant) -> Result<Attempt, Error> {
        let Some(head) = self.accepted.snapshot.fetch_branch(&grant.followed_branch)? else {
            return Ok(Attempt::NotPushed(Outcome::Withheld("the followed branch is gone")));
        };
        let edits = self.edits_on(&head, &head)?;
        if edits.files.is_empty() {
            if !edits.scans_to_repeat.is_empty() {
                return Ok(Attempt::NotPushed(Outcome::Unconfirmed));
            }
            return self.withdraw(grant, &head, edits);
        }
        match &grant.own_branch {
            None => self.commit(grant, &head, edits, None, Overwrite::Nothing),
            Some(branch) => self.propose(grant, branch, &head, edits),
        }
    }

    /// The followed branch is current. If the hub's own commit proposes anything else, an empty one replaces it.
    fn withdraw(&self, grant: &Grant, head: &Snapshot, no_edits: Edits) -> Result<Attempt, Error> {
        if let Some(branch) = &grant.own_branch
            && let Some(tip) = head.fetch_branch(branch)?
        {
            let owner = self.owner_of(branch);
            if tip.is_replaceable_by(&owner)? && !self.edits_on(&tip, head)?.files.is_empty() {
                return self.commit(grant, head, no_edits, Some(&owner), Overwrite::Commit(&tip));
            }
        }
        Ok(Attempt::NotPushed(Outcome::Current))
    }

    fn owner_of(&self, branch: &str) -> String {
        format!("{} {branch}", Key::of(&*self.git_repo))
    }

    /// While the branch holds only the hub's commit, that is replaced, so it stays one commit that merges cleanly.
    /// Once anybody else has worked on it, commits are only added.
    fn propose(&self, grant: &Grant, branch: &str, head: &Snapshot, edits: Edits) -> Result<Attempt, Error> {
        let owner = self.owner_of(branch);
        let Some(tip) = head.fetch_branch(branch)? else {
            return self.commit(grant, head, edits, Some(&owner), Overwrite::NoBranch);
        };
        let proposed = Attempt::NotPushed(Outcome::Proposed(branch.to_owned()));
        let tree = self.open(&tip)?;
        let on_tip = |file: &str| tree.read(file, limits::FILE_BYTES).unwrap_or_default();
        if tip.commit() == head.commit() || tip.is_replaceable_by(&owner)? {
            if edits.files.iter().all(|(file, content)| on_tip(file) == *content) {
                return Ok(proposed);
            }
            return self.commit(grant, head, edits, Some(&owner), Overwrite::Commit(&tip));
        }
        let added = self.edits_on(&tip, head)?;
        if !added.files.is_empty() {
            return self.commit(grant, &tip, added, None, Overwrite::Nothing);
        }
        let is_missing = |change: &&ImageChange| !String::from_utf8_lossy(&on_tip(&change.file)).contains(&change.new);
        let Some(ImageChange { file, line, .. }) = edits.changes.iter().find(is_missing) else { return Ok(proposed) };
        let cause = format!(
            "the branch {branch} holds other people's commits, and lacks the marker or the scan of {file}:{line}; \
             merge {} into it, or delete it",
            grant.followed_branch
        );
        Ok(Attempt::NotPushed(failed(cause, LONGEST_RETRY)))
    }

    /// `owner` is set if the commit may be replaced later.
    fn commit(
        &self,
        grant: &Grant,
        parent: &Snapshot,
        Edits { files, changes, .. }: Edits,
        owner: Option<&str>,
        overwrite: Overwrite,
    ) -> Result<Attempt, Error> {
        if let Some(time) = grant.not_before {
            return Ok(Attempt::NotPushed(Outcome::TooSoon(time)));
        }
        let settings = &grant.settings;
        let message = match message(settings, &Key::of(&*self.git_repo), &changes) {
            Ok(message) => message,
            Err(cause) => return Ok(Attempt::NotPushed(Outcome::Failed { cause, retry: Retry::Never })),
        };
        if (self.is_superseded)() {
            return Ok(Attempt::NotPushed(Outcome::Superseded));
        }
        let author_name = or_else(&settings.author_name, "fleet-rs");
        let author_email = or_else(&settings.author_email, "fleet-rs@localhost");
        let commit = NewCommit { files: &files, author_name, author_email, message: &message, owner };
        let branch = grant.own_branch.as_ref().unwrap_or(&grant.followed_branch).clone();
        Ok(match parent.push(&commit, &branch, overwrite)? {
            Pushed::Commit(commit) => Attempt::Pushed(ImagePush { commit, branch, changes, time: status_patch::now() }),
            Pushed::BranchMoved => Attempt::LostRace,
        })
    }

    /// `head` is where the followed branch is. If no sync has read that yet, it may be newer than any scan.
    fn edits_on(&self, snapshot: &Snapshot, head: &Snapshot) -> Result<Edits, Error> {
        let tree = self.open(snapshot)?;
        let declarations = Declarations::of(&tree, &self.git_repo, &fleet_bundle::discover(&tree, &self.git_repo));
        let mut found = self.found.clone();
        for image in found.values_mut() {
            image.is_newer_than_files &= head.commit() == self.accepted.snapshot.commit();
        }
        Ok(MarkedFiles::search(&tree, &declarations, &self.made_by_hand).edits(&found))
    }

    fn open(&self, snapshot: &Snapshot) -> Result<GitTree, Error> {
        GitTree::open(snapshot, self.submodules.clone())
    }

    fn explain(&self, error: &Error, grant: &Grant) -> Outcome {
        use fleet_http::Error::{CredentialNeeded, CredentialRefused};
        let remedy = match error {
            Error::Transfer(CredentialNeeded { .. } | CredentialRefused { .. }) => {
                "; clientSecretName must name a credential that may write"
            }
            Error::PushRefused(_) if grant.own_branch.is_none() => {
                "; if the branch is protected, name another as imageScanCommit.branch"
            }
            _ => "",
        };
        let cause = format!("cannot push to {}: {error}{remedy}", self.accepted.snapshot.remote().address);
        match error.retry_after() {
            Some(wait) => Outcome::Failed { cause, retry: Retry::NotWithin(wait) },
            None => failed(cause, grant.interval),
        }
    }
}

fn failed(cause: String, interval: Duration) -> Outcome {
    Outcome::Failed { cause, retry: Retry::After(interval.min(LONGEST_RETRY)) }
}

fn or_else<'a>(setting: &'a str, default: &'a str) -> &'a str {
    if setting.trim().is_empty() { default } else { setting }
}

fn message(settings: &ImageScanCommit, git_repo: &Key, changes: &[ImageChange]) -> Result<String, String> {
    if changes.is_empty() {
        return Ok("Withdraw the proposed images".into());
    }
    let describe = |ImageChange { file, line, old, new }: &ImageChange| json!({"File": file, "Line": line, "Old": old, "New": new});
    let context = json!({"GitRepo": git_repo.to_string(), "Changes": Vec::from_iter(changes.iter().map(describe))});
    match template::render_with_double_braces(or_else(&settings.message_template, DEFAULT_MESSAGE), &context) {
        Ok(message) if message.trim().is_empty() => {
            Err("imageScanCommit.messageTemplate gives an empty message".into())
        }
        Ok(message) => Ok(message),
        Err(error) => Err(format!("imageScanCommit.messageTemplate: {}", error.message)),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("", Ok("Update from image update automation\n\na.yaml:3: web:1 -> web:2\n"))]
    #[case("update ${ image } <&>", Ok("update ${ image } <&>"))]
    #[case("{{ .GitRepo }}: {{ (first .Changes).New }}", Ok("team/app: web:2"))]
    #[case("{{ .Updated }}", Err("Updated"))]
    #[case("{{ if .Changes }}a", Err("{{ end }}"))]
    #[case("{{ \"\" }}", Err("empty"))]
    fn messages(#[case] template: &str, #[case] expected: Result<&str, &str>) {
        let settings = ImageScanCommit { message_template: template.into(), ..<_>::default() };
        let change = ImageChange { file: "a.yaml".into(), line: 3, old: "web:1".into(), new: "web:2".into() };
        match (message(&settings, &Key::new("team", "app"), &[change]), expected) {
            (Err(cause), Err(words)) => assert!(cause.contains(words), "{cause}"),
            (message, expected) => assert_eq!(message.as_deref().map_err(String::as_str), expected),
        }
    }
}
