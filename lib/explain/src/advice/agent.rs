//! Findings about an agent that has not finished applying a change.

use crate::reason::{AgentWait, ApplyError};
use crate::words::suggestion;
use crate::{Finding, Placement, Snapshot, Verdict};

pub(super) fn not_reported() -> Finding {
    Finding::new(
        Verdict::Progressing,
        "The agent is yet to apply the change",
        "This takes seconds. If it lasts, see the agent's log in the target cluster.",
    )
}

pub(super) fn waiting(snapshot: &Snapshot, reason: AgentWait, placement: &Placement<'_>) -> Finding {
    let (title, next) = match reason {
        AgentWait::Dependency => return waiting_for_dependency(snapshot, placement),
        AgentWait::Hook => (
            "A Helm hook has not finished",
            "The deploy goes on when the hook ends. If it is stuck, fix or delete its Job in the target cluster; \
             helm.timeoutSeconds in fleet.yaml sets a limit.",
        ),
        AgentWait::Readiness => (
            "The deploy waits for its objects to become ready",
            "It goes on when they are. A new commit ends the wait at once.",
        ),
        AgentWait::OtherBundle => (
            "The deploy waits for another bundle of its source",
            "If that bundle has failed or is held, `fleetctl why` with its name says what to do. This one then goes on.",
        ),
        AgentWait::Registry => (
            "The agent cannot download the files from the registry",
            "An outage ends by itself. Otherwise correct the storage Secret, or force an update to store lost files again.",
        ),
        AgentWait::Approval => return awaiting_approval(snapshot, placement),
        AgentWait::Ownership => (
            "Another bundle has what this one wants",
            "Keep the object or release in only one of the two bundles, and push. This does not end by itself.",
        ),
        AgentWait::Restore => (
            "The hub may be only half restored",
            "Restore what the message names, or confirm as it says that nothing is missing. This does not end by itself.",
        ),
        AgentWait::Progressing | AgentWait::Paused | AgentWait::Other => {
            ("The deploy is waiting", "It goes on by itself once that has happened.")
        }
    };
    Finding::new(reason.verdict(), title, next)
}

fn awaiting_approval(snapshot: &Snapshot, placement: &Placement<'_>) -> Finding {
    let owner = super::owner_of(snapshot, placement.bundle_key);
    let next = "If it is a mistake, revert it. If it is meant, approve it.";
    Finding::new(Verdict::Waiting, "The deploy waits for the approval of a deletion", next)
        .with_command(owner.command("approve"))
}

fn waiting_for_dependency(snapshot: &Snapshot, placement: &Placement<'_>) -> Finding {
    let own = placement.bundle_key;
    let existing_names = || snapshot.bundles.keys().filter(|key| key.namespace == own.namespace).map(|key| &*key.name);
    let mut wanted_names = placement.bundle.spec.depends_on.iter().map(|dependency| dependency.name.as_str());
    let missing = wanted_names.find(|name| !name.is_empty() && !existing_names().any(|existing| existing == *name));
    let next = match missing {
        Some(missing) => {
            let other_names = existing_names().filter(|name| **name != *own.name);
            let ending = suggestion(missing, other_names).unwrap_or_else(|| ".".into());
            format!("Correct dependsOn in fleet.yaml, or add that bundle. No bundle is named {missing:?}{ending}")
        }
        None => "It goes on by itself once that bundle is deployed to the same cluster and Ready.".to_owned(),
    };
    Finding::new(Verdict::Waiting, "A bundle in dependsOn is not ready", next)
}

pub(super) fn apply_failed(error: ApplyError) -> Finding {
    let (title, next) = match error {
        ApplyError::Forbidden => (
            "The target cluster forbids the change",
            "Change the manifest so that it is allowed, or give the bundle's service account the right that is named. \
             The deploy is retried by itself.",
        ),
        ApplyError::HookFailed => {
            ("A Helm hook failed", "Fix the hook and push. Its Job stays in the target cluster, with its log.")
        }
        ApplyError::ImmutableField => (
            "The change touches a field that cannot be changed",
            "The object is unchanged. Revert that field in git, or have the object made anew.",
        ),
        ApplyError::DependencyCycle => {
            ("Bundles wait for each other", "Take one of those entries out of dependsOn in fleet.yaml and push.")
        }
        ApplyError::ValuesUnreadable => (
            "The Helm values cannot be read",
            "Create or fix that object in the target cluster, or correct helm.valuesFrom in fleet.yaml.",
        ),
        ApplyError::UnknownKind => (
            "The target cluster lacks a kind",
            "Correct its apiVersion and kind in git, or install its CRD: in this bundle, or in one that dependsOn names.",
        ),
        ApplyError::InvalidObject => (
            "The target cluster finds an object invalid",
            "Correct that field in git and push; `kubectl explain KIND` lists the fields that it takes.",
        ),
        ApplyError::RenderFailed => (
            "The bundle's files cannot be rendered",
            "Fix that file, or the values that it is given, and push. `fleetctl lint` shows the same in a checkout.",
        ),
        ApplyError::Other => {
            ("The bundle cannot be deployed", "Fix what the message names. The deploy is retried by itself.")
        }
    };
    Finding::new(Verdict::Failed, title, next)
}
