//! GitRepos and HelmOps, which are explained alike.

use fleet_crds::condition::{ACCEPTED, READY, STALLED, reason};
use fleet_crds::{GitRepo, HeldRemoval, HelmOp, Problem, Rollback, SourceStatus};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::words::{command, counted, number, without_credentials};
use crate::{Finding, Kind, Subject, Verdict, history};

const HELD_ITEMS_SHOWN: usize = 5;

#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    Git(&'a GitRepo),
    Helm(&'a HelmOp),
}

/// Where a source reads from, and the version that it has reached.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Origin {
    /// The URL, without credentials.
    pub address: String,
    /// What is followed there, such as `branch main` or `chart web 1.x`.
    pub follows: String,
    /// The commit or chart version; empty until one is read.
    pub version: String,
    /// The version as people quote it.
    #[serde(skip)]
    pub short_version: String,
    pub subject: String,
    pub author: String,
    pub time: Option<Timestamp>,
}

impl<'a> Source<'a> {
    pub fn metadata(self) -> &'a ObjectMeta {
        match self {
            Self::Git(git_repo) => &git_repo.metadata,
            Self::Helm(helm_op) => &helm_op.metadata,
        }
    }

    pub fn status(self) -> &'a SourceStatus {
        match self {
            Self::Git(git_repo) => &git_repo.status.common,
            Self::Helm(helm_op) => &helm_op.status.common,
        }
    }

    pub fn is_paused(self) -> bool {
        match self {
            Self::Git(git_repo) => git_repo.spec.paused,
            Self::Helm(helm_op) => helm_op.spec.bundle.paused,
        }
    }

    /// Set while it is behind git.
    pub fn rollback(self) -> Option<&'a Rollback> {
        match self {
            Self::Git(git_repo) => git_repo.status.rollback.as_ref(),
            Self::Helm(_) => None,
        }
    }

    /// Whether the status is about the present spec.
    pub fn is_observed(self) -> bool {
        self.status().observed_generation >= self.metadata().generation.unwrap_or(1)
    }

    /// Whether the hub says that the present spec is Ready everywhere, which it also says of no cluster at all.
    pub fn is_ready(self) -> bool {
        self.is_observed() && self.status().conditions.is_true(READY)
    }

    pub fn cannot_fetch(self) -> bool {
        let stops_the_fetch = [reason::FETCH_FAILED, reason::DISALLOWED, reason::INVALID_SPEC];
        self.status().problems.iter().any(|problem| stops_the_fetch.contains(&problem.reason.as_str()))
    }

    pub fn origin(self) -> Origin {
        match self {
            Self::Git(GitRepo { spec, status, .. }) => {
                let details = status.commit_details.clone().unwrap_or_default();
                Origin {
                    address: without_credentials(&spec.repo),
                    follows: match (spec.revision.as_str(), spec.branch.as_str()) {
                        ("", "") => "default branch".to_owned(),
                        ("", branch) => format!("branch {branch}"),
                        (revision, _) => format!("revision {revision}"),
                    },
                    version: status.commit.clone(),
                    short_version: status.commit.chars().take(7).collect(),
                    subject: details.subject,
                    author: details.author,
                    time: details.time.map(|time| time.0),
                }
            }
            Self::Helm(HelmOp { spec, status, .. }) => {
                let helm = spec.bundle.options.helm.clone().unwrap_or_default();
                let (address, chart) =
                    if helm.repo.is_empty() { (&helm.chart, "") } else { (&helm.repo, &*helm.chart) };
                let range = if helm.version.is_empty() { "newest version" } else { &helm.version };
                Origin {
                    address: without_credentials(address),
                    follows: if chart.is_empty() { range.to_owned() } else { format!("chart {chart}, {range}") },
                    version: status.version.clone(),
                    short_version: status.version.clone(),
                    ..Origin::default()
                }
            }
        }
    }

    /// What is wrong with the source itself, before any cluster comes into it.
    pub(crate) fn findings(self, subject: &Subject) -> Vec<Finding> {
        let status = self.status();
        if let Some(deleted) = &self.metadata().deletion_timestamp {
            let next = "It goes once the hub has ordered its bundles removed. A pause holds that back.";
            return vec![
                Finding::new(Verdict::Progressing, "It is being deleted", next).about(subject).since(Some(deleted.0)),
            ];
        }
        if !self.is_observed() {
            return vec![unobserved(subject, self.metadata())];
        }
        let stalled = status.conditions.get(STALLED).filter(|stalled| stalled.is_true());
        let refused = status.conditions.get(ACCEPTED).filter(|accepted| accepted.is_false());
        let since = stalled.or(refused).or(status.conditions.get(READY)).and_then(|condition| condition.since());
        // A hub that lists no problems, such as Fleet's, still says in its conditions that it cannot read the source.
        let unlisted = refused
            .or(stalled.filter(|_| status.summary.err_applied == 0 && self.rollback().is_none()))
            .filter(|_| status.problems.is_empty());
        let unlisted = unlisted.map(|condition| Problem {
            reason: condition.reason.clone(),
            path: String::new(),
            message: condition.message.clone(),
        });
        let problems = status.problems.iter().chain(&unlisted).map(|found| problem(subject, found).since(since));
        let rollback = self.rollback().map(|rollback| history::finding(subject, rollback));
        let holds = status.held_removals.iter().map(|hold| held_removal(subject, hold));
        rollback.into_iter().chain(holds).chain(problems).collect()
    }
}

pub(crate) fn unobserved(subject: &Subject, metadata: &ObjectMeta) -> Finding {
    let next = "This takes a second. If it lasts, the controller is not running: `fleetctl doctor` says why.";
    let created = metadata.creation_timestamp.as_ref().filter(|_| metadata.generation <= Some(1));
    Finding::new(Verdict::Progressing, "The controller is yet to act on the latest change", next)
        .about(subject)
        .since(created.map(|time| time.0))
}

fn held_removal(subject: &Subject, hold: &HeldRemoval) -> Finding {
    let count = usize::try_from(hold.count).unwrap_or_default();
    let (title, next, lead) = match hold.kind.as_str() {
        HeldRemoval::OBJECTS => (
            format!("The deletion of {} awaits approval", counted(count, "object")),
            "If it is a slip, revert it. If it is meant, approve it. An object that is annotated \
             `helm.sh/resource-policy: keep` in its cluster is left there.",
            None,
        ),
        _ => (
            format!("The removal of {} awaits approval", counted(count, "deployment")),
            "If it is a slip, revert the commit, edit or label. If it is meant, approve it. All else goes on deploying.",
            Some(hold.message.clone()),
        ),
    };
    let shown = hold.items.iter().take(HELD_ITEMS_SHOWN).cloned();
    let more = count.checked_sub(shown.len()).filter(|more| *more > 0).map(|more| format!("and {} more", number(more)));
    Finding {
        evidence: lead.into_iter().chain(shown).chain(more).collect(),
        approval: Some(hold.id.clone()),
        ..Finding::new(Verdict::Waiting, title, next)
    }
    .running(format!("{} {}", subject.command("approve"), command(&["--id", &hold.id])))
    .about(subject)
    .since(hold.since.as_ref().map(|since| since.0))
}

pub(crate) fn problem(subject: &Subject, problem: &Problem) -> Finding {
    let edit = command(&["kubectl", "edit", subject.kind.word(), &subject.key.name, "-n", &subject.key.namespace]);
    let failed = |title: &str, next: &str| Finding::new(Verdict::Failed, title, next);
    let finding = match problem.reason.as_str() {
        reason::PROGRESSING => Finding::new(Verdict::Progressing, "The hub is working on it", "This takes seconds."),
        reason::PAUSED => {
            Finding::new(Verdict::Paused, "A pause holds a removal back", "It goes ahead when the pause ends.")
                .running(subject.command("resume"))
        }
        // The hub passes on what it finds wrong with a Bundle, whose settings are in fleet.yaml.
        _ if subject.kind == Kind::Bundle
            || (subject.kind == Kind::GitRepo && problem.message.starts_with("Bundle ")) =>
        {
            failed(
                "A bundle cannot be passed on to its clusters",
                "Mend what the message names, in its fleet.yaml or in the targets. What is deployed stays.",
            )
        }
        reason::FETCH_FAILED if subject.kind == Kind::HelmOp => failed(
            "The chart cannot be fetched",
            "Check helm.repo, helm.chart, helm.version and the credentials. It is retried by itself, and what is \
             deployed stays.",
        )
        .running(edit),
        reason::FETCH_FAILED => failed(
            "The repository cannot be fetched",
            "Check the URL, the branch or revision, and the credentials. It is retried by itself, and what is \
             deployed stays.",
        )
        .running(edit),
        reason::PATH_MISSING => failed(
            "A path is not in the repository",
            "Correct spec.paths, or push the folder. Until then nothing is removed from any cluster.",
        )
        .running(edit),
        reason::READ_FAILED => failed(
            &if problem.path.is_empty() {
                "The repository cannot be read".into()
            } else {
                format!("Folder {} cannot be read", problem.path)
            },
            "Mend that in git and push; `fleetctl lint` checks a checkout. What the folder had deployed stays.",
        ),
        reason::DISALLOWED => failed(
            "A policy of its namespace forbids it",
            "Change it to fit, or ask whoever owns the namespace's Policy or GitRepoRestriction.",
        )
        .running(edit),
        reason::INVALID_SPEC => failed("Its spec is not valid", "Correct the field that is named.").running(edit),
        reason::UNSUPPORTED => failed("It asks for something unsupported", "Remove the setting that is named."),
        reason::WRITE_FAILED => {
            failed("The hub cannot store a bundle", "Mend what the message names. It is retried by itself.")
        }
        reason::REMOVAL_HELD => {
            Finding::new(Verdict::Waiting, "A removal is held back", "Nothing is deleted until that cause is gone.")
        }
        _ => failed("It cannot be synced", "Mend what the message names. It is retried by itself."),
    };
    finding.about(subject).saying(&problem.message)
}
