//! Findings about a change that the hub has not passed on.

use fleet_crds::condition::reason;
use fleet_crds::{BundleState, Condition, Key};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::cluster::{never_seen, offline};
use crate::reason::HoldReason;
use crate::words::command;
use crate::{Finding, Kind, Snapshot, Subject, Verdict, compat};

pub(crate) fn held(snapshot: &Snapshot, reason: HoldReason, bundle: &Key, cluster: Option<&Key>) -> Finding {
    let finding = |title: &str, next: &str| Finding::new(reason.verdict(), title, next);
    let bundle_subject = || Subject::new(Kind::Bundle, bundle);
    match reason {
        HoldReason::Progressing => finding("The hub is passing the change on", "This takes seconds."),
        HoldReason::Paused => paused(snapshot, &snapshot.paused_by(bundle).unwrap_or_else(bundle_subject)),
        HoldReason::ClusterPaused => Finding {
            command: cluster.map(|cluster| Subject::new(Kind::Cluster, cluster).command("resume")),
            ..finding("The cluster is paused", "Changes and removals wait until it is resumed.")
        },
        HoldReason::OffSchedule => {
            let namespace = &cluster.unwrap_or(bundle).namespace;
            finding("The cluster is outside its Schedule's window", "The change is applied when the next window opens.")
                .with_command(command(&["fleetctl", "get", "schedules", "-n", namespace]))
        }
        HoldReason::RolloutHeld => finding(
            "The rollout waits for other clusters",
            "These keep their present version until the clusters ahead are Ready. Repair those or push a fix; or \
             loosen rolloutStrategy in fleet.yaml (maxUnavailable, skipOffline).",
        ),
        HoldReason::NoPartition => finding(
            "No partition of the rollout covers the cluster",
            "Add a partition that matches it to rolloutStrategy.partitions in fleet.yaml, or stop targeting it.",
        ),
        HoldReason::TemplateError => finding(
            "A ${ } template in the Helm values fails",
            "Give the Cluster the label or template value that is asked for, or fix the template in fleet.yaml. \
             What runs there is left as it is.",
        ),
        HoldReason::GroupMissing => finding(
            "A customization's ClusterGroup is missing",
            "Create or fix the ClusterGroup, or take the customization out. What runs there is left as it is.",
        ),
        HoldReason::AgentOutdated => finding(
            "The agent is too old for this bundle",
            "Upgrade the agent on that cluster, or take what it lacks out of fleet.yaml.",
        ),
        HoldReason::Unverified => finding(
            "A version without a trusted signature goes no further",
            "Sign it with a trusted key, or correct the keys. Clusters that have it keep it.",
        ),
        HoldReason::RemovalHeld => removal_held(),
        HoldReason::AwaitingApproval => {
            let owner = super::owner_of(snapshot, bundle);
            finding("The deletion brake keeps a bundle in place", "Target the cluster again, or approve the removal.")
                .with_command(owner.command("approve"))
        }
        HoldReason::AwaitingPromotion => {
            let pending = snapshot.bundles.get(bundle).and_then(|bundle| bundle.status.pending_promotions.first());
            Finding {
                command: pending.map(|pending| pending.command.clone()),
                ..finding(
                    "A new version awaits promotion",
                    "These keep their version until somebody promotes the new one.",
                )
            }
        }
        HoldReason::RolledBack => {
            finding("The newest version is rolled back", "Push a fix to this bundle, or deploy that version after all.")
                .with_command(format!("{} --cancel", bundle_subject().command("rollback")))
        }
        HoldReason::Offline => offline(None),
        HoldReason::WaitCheckIn => never_seen(),
        HoldReason::WriteFailed | HoldReason::Other => finding(
            "The hub cannot pass the change on",
            "Fix what the message names. What is deployed is left as it is.",
        ),
    }
}

fn paused(snapshot: &Snapshot, subject: &Subject) -> Finding {
    let title = format!("{subject} is paused");
    if subject.kind == Kind::Bundle && snapshot.is_paused_by_fleet_yaml(&subject.key) {
        return Finding::new(Verdict::Paused, title, "Take `paused: true` out of its fleet.yaml and push.");
    }
    let next = "Changes and removals wait until it is resumed.";
    Finding::new(Verdict::Paused, title, next).with_command(subject.command("resume"))
}

/// Explains a Ready condition that is not True, when neither a deployment nor another finding does.
pub(crate) fn not_ready(snapshot: &Snapshot, subject: &Subject, ready: &Condition) -> Finding {
    let finding = match ready.reason.as_str() {
        reason::PROGRESSING if compat::is_removing(&ready.message) => removing(snapshot, subject),
        "" | reason::PROGRESSING => working(),
        reason::ERROR => Finding::new(Verdict::Failed, "The hub reports an error", "Fix what the message names."),
        reason::REMOVING => Finding::new(
            Verdict::Progressing,
            "What was dropped is still being uninstalled",
            "If this lasts, see to what the agent waits for on that cluster.",
        ),
        reason::REMOVAL_FAILED => Finding::new(
            Verdict::Failed,
            "What was dropped cannot be uninstalled",
            "Fix what the message names on that cluster, or put the bundle back into git.",
        ),
        reason::AWAITING_APPROVAL if subject.kind == Kind::Bundle => Finding::new(
            Verdict::Waiting,
            "The deletion of objects awaits approval",
            "If it is a mistake, apply the Bundle as it was. If it is meant, approve it.",
        )
        .with_command(subject.command("approve")),
        // The reason is the state of a deployment that has become Ready since the hub last counted.
        state if state.parse::<BundleState>().is_ok() => {
            Finding::new(Verdict::Progressing, "The hub is counting the latest reports", "This takes a second.")
        }
        other => held(snapshot, HoldReason::parse(other), &subject.key, None),
    };
    finding.about(subject).with_evidence(&ready.message).since(ready.since())
}

/// The subject's status describes an earlier generation of its spec.
pub(crate) fn not_observed(subject: &Subject, metadata: &ObjectMeta) -> Finding {
    // Kubernetes records when the first generation was written, but no later one.
    let is_first_generation = metadata.generation <= Some(1);
    let since = if is_first_generation { metadata.creation_timestamp.as_ref() } else { None };
    let next = "This takes a second. If it lasts, the controller is not running: `fleetctl doctor` says why.";
    Finding::new(Verdict::Progressing, "The controller is yet to act on the latest change", next)
        .about(subject)
        .since(since.map(|time| time.0))
}

fn removing(snapshot: &Snapshot, source: &Subject) -> Finding {
    if let Some(paused_subject) = snapshot.bundles_of(source).iter().find_map(|(key, _)| snapshot.paused_by(key)) {
        return paused(snapshot, &paused_subject);
    }
    let next = "On a cluster that is paused or outside its Schedule's window, that waits until it no longer is.";
    Finding::new(Verdict::Progressing, "What is no longer wanted is being removed", next)
}

pub(crate) fn controller_stopped(since: Timestamp) -> Finding {
    let next = "Until it runs again nothing is deployed, and no status can be believed. What runs keeps running.";
    let finding = Finding::new(Verdict::Unknown, "The controller is not running", next);
    Finding { concerns_everything: true, ..finding }.with_command("fleetctl doctor".into()).since(Some(since))
}

pub(super) fn working() -> Finding {
    Finding::new(Verdict::Progressing, "The hub is working on it", "This takes seconds.")
}

pub(super) fn removal_held() -> Finding {
    Finding::new(Verdict::Waiting, "A removal is held back", "Nothing is deleted until that cause is gone.")
}
