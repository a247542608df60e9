//! Findings about a GitRepo, HelmOp or Bundle itself, before any cluster is involved.

use std::collections::BTreeSet;

use fleet_crds::condition::{ACCEPTED, READY, STALLED, reason};
use fleet_crds::{Bundle, Condition, HeldRemoval, Key, Problem, Rollback};
use jiff::Timestamp;

use super::hub;
use crate::bundle_fault::BundleFault;
use crate::words::{command, counted, listed, parse_key};
use crate::{Finding, Kind, Snapshot, Source, Subject, Verdict, compat, held, history};

const PAUSED_CLUSTERS_SHOWN: usize = 5;

pub(crate) fn findings(snapshot: &Snapshot, subject: &Subject, source: Source<'_>) -> Vec<Finding> {
    if let Some(deleted) = &source.metadata().deletion_timestamp {
        let next = "It goes once the hub has asked the agents to uninstall its bundles. A pause holds that back.";
        let finding = Finding::new(Verdict::Progressing, "It is being deleted", next);
        return vec![finding.about(subject).since(Some(deleted.0))];
    }
    if !source.is_observed() {
        return vec![hub::not_observed(subject, source.metadata())];
    }
    let mut findings = Vec::new();
    if let Some(rollback) = source.rollback() {
        findings.push(rolled_back(subject, rollback));
    }
    findings.extend(source.status().held_removals.iter().map(|held| awaiting_approval(snapshot, subject, held)));
    findings.extend(super::postponed::of_source(snapshot, subject, source));
    findings.extend(problems(subject, source));
    findings
}

fn problems(subject: &Subject, source: Source<'_>) -> Vec<Finding> {
    let status = source.status();
    let stalled = status.conditions.get(STALLED).filter(|stalled| stalled.is_true());
    let rejected = status.conditions.get(ACCEPTED).filter(|accepted| accepted.is_false());
    let since = problems_since(source);
    if !status.problems.is_empty() {
        // The finding that asks for the approval already says what becomes of the bundles.
        let can_be_approved = status.held_removals.iter().any(|held| held.kind == HeldRemoval::DEPLOYMENTS);
        let is_told = |problem: &&Problem| can_be_approved && problem.reason == reason::REMOVAL_HELD;
        let untold = status.problems.iter().filter(|problem| !is_told(problem));
        return untold.map(|untold| problem(subject, untold).since(since)).collect();
    }

    // Fleet's hub lists no problems, but its conditions still say that it cannot read the source. A failed deployment
    // or a rollback also sets Stalled, and those have findings of their own.
    let stall_is_explained = status.summary.err_applied != 0 || source.rollback().is_some();
    let condition = if stall_is_explained { rejected } else { rejected.or(stalled) };
    match condition {
        Some(condition) => vec![problem(subject, &problem_in(condition)).since(since)],
        None => Vec::new(),
    }
}

fn problems_since(source: Source<'_>) -> Option<Timestamp> {
    let conditions = &source.status().conditions;
    let stalled = conditions.get(STALLED).filter(|stalled| stalled.is_true());
    let rejected = conditions.get(ACCEPTED).filter(|accepted| accepted.is_false());
    stalled.or(rejected).or(conditions.get(READY)).and_then(Condition::since)
}

pub(crate) fn bundle_fault(snapshot: &Snapshot, key: &Key, bundle: &Bundle, fault: BundleFault<'_>) -> Finding {
    let subject = Subject::new(Kind::Bundle, key);
    match fault {
        BundleFault::NotObserved => hub::not_observed(&subject, &bundle.metadata),
        BundleFault::Refused(ready) => problem(&subject, &problem_in(ready)).since(ready.since()),
        BundleFault::Folder(in_folder) => {
            let owner = super::owner_of(snapshot, key);
            problem(&owner, in_folder).since(snapshot.source(&owner).and_then(problems_since))
        }
    }
}

fn problem_in(condition: &Condition) -> Problem {
    Problem { reason: condition.reason.clone(), message: condition.message.clone(), ..Problem::default() }
}

fn problem(subject: &Subject, problem: &Problem) -> Finding {
    let edit = command(&["kubectl", "edit", subject.kind.word(), &subject.key.name, "-n", &subject.key.namespace]);
    let failed = |title: &str, next: &str| Finding::new(Verdict::Failed, title, next);
    let is_about_bundle =
        subject.kind == Kind::Bundle || (subject.kind == Kind::GitRepo && compat::is_about_bundle(problem));
    let finding = match problem.reason.as_str() {
        reason::PROGRESSING => hub::working(),
        reason::PAUSED => {
            Finding::new(Verdict::Paused, "A pause holds a removal back", "It goes ahead when the pause ends.")
                .with_command(subject.command("resume"))
        }
        reason::STORAGE_FAILED => failed(
            "Its OCI storage cannot be used",
            "Check the registry, and the Secret that names it. It is retried by itself, and what is deployed stays.",
        ),
        // A Bundle is fixed in its fleet.yaml, whatever the reason is.
        _ if is_about_bundle => failed(
            "A bundle cannot be passed on to its clusters",
            "Fix what the message names, in its fleet.yaml or in the targets. What is deployed stays.",
        ),
        reason::FETCH_FAILED if subject.kind == Kind::HelmOp => failed(
            "The chart cannot be fetched",
            "Check helm.repo, helm.chart, helm.version and the credentials. It is retried by itself, and what is \
             deployed stays.",
        )
        .with_command(edit),
        reason::FETCH_FAILED => failed(
            "The repository cannot be fetched",
            "Check the URL, the branch or revision, and the credentials. It is retried by itself, and what is \
             deployed stays.",
        )
        .with_command(edit),
        reason::UNVERIFIED => failed(
            "A required signature is missing or not trusted",
            "Sign it with a trusted key, or correct the keys. A chart must be in an OCI registry. What is deployed \
             stays.",
        ),
        reason::PATH_MISSING => failed(
            "A path is not in the repository",
            "Correct spec.paths, or push the folder. Until then, bundles leave their clusters only if you approve it.",
        )
        .with_command(edit),
        reason::READ_FAILED => {
            let title = match problem.path.as_str() {
                "" => "The repository cannot be read".to_owned(),
                folder => format!("Folder {folder} cannot be read"),
            };
            failed(
                &title,
                "Fix that in git and push; `fleetctl lint` checks a checkout. What the folder had deployed stays.",
            )
        }
        reason::DISALLOWED => failed(
            "A policy of its namespace forbids it",
            "Change it to fit, or ask whoever owns the namespace's Policy or GitRepoRestriction.",
        )
        .with_command(edit),
        reason::INVALID_SPEC => failed("Its spec is not valid", "Correct the field that is named.").with_command(edit),
        reason::UNSUPPORTED => failed("It asks for something unsupported", "Remove the setting that is named."),
        reason::WRITE_FAILED => {
            failed("The hub cannot store a bundle", "Fix what the message names. It is retried by itself.")
        }
        reason::REMOVAL_HELD => hub::removal_held(),
        reason::ROLLED_BACK => failed(
            "A version is rolled back",
            "Release a fix. To deploy that version after all, run `fleetctl rollback` with --cancel.",
        )
        .with_command(subject.command("history")),
        _ => failed("It cannot be synced", "Fix what the message names. It is retried by itself."),
    };
    finding.about(subject).with_evidence(&problem.message)
}

fn rolled_back(subject: &Subject, rollback: &Rollback) -> Finding {
    let next = if rollback.is_of_whole_commit() {
        "Push a fix: the next new commit deploys as usual. To deploy the rolled-back commit after all, run \
         `fleetctl rollback` with --cancel."
    } else {
        "Push a fix to each of these bundles; the others go on deploying. To deploy the rolled-back version after \
         all, run `fleetctl rollback` with --cancel."
    };
    Finding::new(Verdict::Failed, history::behind_git(rollback), next)
        .with_evidence(&rollback.reason)
        .with_command(subject.command("history"))
        .about(subject)
        .since(rollback.since.as_ref().map(|since| since.0))
}

pub(super) fn awaiting_approval(snapshot: &Snapshot, subject: &Subject, held: &HeldRemoval) -> Finding {
    let count = usize::try_from(held.count).unwrap_or_default();
    let mut finding = if held.kind == HeldRemoval::OBJECTS {
        Finding::new(
            Verdict::Waiting,
            format!("The deletion of {} awaits approval", counted(count, "object")),
            "If it is a mistake, revert it. If it is meant, approve it. An object that is annotated \
             `helm.sh/resource-policy: keep` in its cluster is left there.",
        )
    } else {
        let finding = Finding::new(
            Verdict::Waiting,
            format!("The removal of {} awaits approval", counted(count, "deployment")),
            "If it is a mistake, revert the commit, edit or label. If it is meant, approve it. All else goes on deploying.",
        );
        Finding { evidence: vec![held.message.clone()], ..finding }
    };
    let namespace = &subject.key.namespace;
    let groups = snapshot.removal_groups(subject, held);
    finding.evidence.extend(held::lines(held, &groups, namespace));
    let bundles = groups.iter().flat_map(|group| &group.bundles).map(|name| Key::new(namespace, name));
    finding.bundles = Vec::from_iter(bundles.collect::<BTreeSet<_>>());
    let clusters = groups.iter().flat_map(|group| &group.clusters).filter_map(|name| parse_key(name));
    finding.clusters = Vec::from_iter(clusters.collect::<BTreeSet<_>>());
    let most_clusters = groups.iter().map(|group| group.cluster_count).max().unwrap_or(0);
    finding.unnamed_clusters = usize::try_from(most_clusters).unwrap_or(0).saturating_sub(finding.clusters.len());

    let is_paused = |key: &&Key| snapshot.clusters.get(*key).is_some_and(|cluster| cluster.spec.paused);
    let paused: Vec<_> = finding.clusters.iter().filter(is_paused).cloned().collect();
    if !paused.is_empty() {
        finding.next +=
            &format!(" On {}, it then waits until the pause ends.", listed(&paused, 0, PAUSED_CLUSTERS_SHOWN));
    }
    finding.approval = Some(held.id.clone());
    finding
        .with_command(format!("{} {}", subject.command("approve"), command(&["--id", &held.id])))
        .about(subject)
        .since(held.since.as_ref().map(|since| since.0))
}
