//! The words for each symptom: what is wrong, and what to do next.

use fleet_crds::condition::reason;
use fleet_crds::labels::annotation::PAUSED_BY;
use fleet_crds::{BundleState, Key, ModifiedStatus, NonReadyStatus, ObjectReference, cause};

use crate::symptom::{AWAITS_SIBLING, Symptom, drift_word};
use crate::words::{command, suggestion};
use crate::{Finding, Kind, Placement, Snapshot, Subject, Verdict};

/// A finding with its title and advice filled in.
pub(crate) fn for_symptom(snapshot: &Snapshot, symptom: Symptom<'_>, placement: &Placement<'_>) -> Finding {
    let say = |title: &str, next: &str| Finding::new(symptom.verdict(), title, next);
    match symptom {
        Symptom::Offline => offline(placement.cluster),
        Symptom::NeverSeen => never_seen(),
        Symptom::Held { reason, .. } => held(snapshot, reason, placement.bundle_key, Some(&placement.cluster_key)),
        Symptom::Refused { message, .. } => refused(message),
        Symptom::Waiting { reason: reason::WAITING_FOR_DEPENDENCY, .. } => dependency(snapshot, placement),
        Symptom::Waiting { reason: reason::WAITING_FOR_HOOK, .. } => say(
            "A Helm hook has not finished",
            "The deploy goes on when the hook ends. If it is stuck, mend or delete its Job in the target cluster; \
             helm.timeoutSeconds in fleet.yaml sets a limit.",
        ),
        Symptom::Waiting { reason: reason::WAITING_FOR_READINESS, .. } => say(
            "The deploy waits for its objects to become ready",
            "It goes on when they are. A new commit ends the wait at once.",
        ),
        Symptom::Waiting { message, .. } if message.starts_with(AWAITS_SIBLING) => say(
            "The deploy waits for another bundle of its source",
            "If that bundle has failed or is held, `fleetctl why` with its name says what to do. This one then goes on.",
        ),
        Symptom::Waiting { .. } => say("The deploy is waiting", "It goes on by itself once that has happened."),
        Symptom::Unanswered => say(
            "The agent is yet to apply the change",
            "This takes seconds. If it lasts, see the agent's log in the target cluster.",
        ),
        Symptom::Unhealthy(status) => unhealthy(status),
        Symptom::Drift(status) => drift(status, placement),
        Symptom::Other { state: BundleState::Pending, .. } => {
            say("The hub is yet to create the deployment", "This takes seconds. If it lasts, run `fleetctl doctor`.")
        }
        Symptom::Other { state, .. } => say(
            &format!("The deployment is {state}"),
            "The agent gave no further cause. See its log in the target cluster.",
        ),
    }
}

pub(crate) fn offline(cluster: Option<&fleet_crds::Cluster>) -> Finding {
    if cluster.is_some_and(|cluster| cluster.status.agent.has_lost_api_server()) {
        return Finding::new(
            Verdict::Offline,
            "The cluster's API server does not answer its agent",
            "Check the control plane of the target cluster. The cluster catches up when that is back.",
        );
    }
    let namespace = cluster.map(|cluster| cluster.status.agent.namespace.as_str()).filter(|name| !name.is_empty());
    let logs = ["kubectl", "logs", "-n", namespace.unwrap_or("cattle-fleet-system"), "deployment/fleet-agent"];
    Finding::new(
        Verdict::Offline,
        "The agent has stopped checking in",
        "Workloads are left as they are, and the cluster catches up when it returns. Check, in the target cluster, \
         that the agent runs and can reach the hub.",
    )
    .running(command(&logs))
}

pub(crate) fn never_seen() -> Finding {
    Finding::new(
        Verdict::Waiting,
        "No agent has checked in yet",
        "Join the cluster with `fleetctl cluster add NAME --context CONTEXT`. If its agent is installed already, its \
         log says why it cannot register.",
    )
}

pub(crate) fn paused(snapshot: &Snapshot, subject: &Subject) -> Finding {
    let title = format!("{subject} is paused");
    let bundle = snapshot.bundles.get(&subject.key).filter(|_| subject.kind == Kind::Bundle);
    let annotations = bundle.and_then(|bundle| bundle.metadata.annotations.as_ref());
    if annotations.and_then(|annotations| annotations.get(PAUSED_BY)).is_some_and(|by| by == "options") {
        return Finding::new(Verdict::Paused, title, "Take `paused: true` out of its fleet.yaml and push.");
    }
    let next = "Changes and removals wait until it is resumed.";
    Finding::new(Verdict::Paused, title, next).running(subject.command("resume"))
}

pub(crate) fn held(snapshot: &Snapshot, reason: &str, bundle: &Key, cluster: Option<&Key>) -> Finding {
    let say = |title: &str, next: &str| Finding::new(Symptom::Held { reason, message: "" }.verdict(), title, next);
    match reason {
        reason::PAUSED => {
            paused(snapshot, &snapshot.pauser(bundle).unwrap_or_else(|| Subject::new(Kind::Bundle, bundle)))
        }
        reason::CLUSTER_PAUSED => Finding {
            command: cluster.map(|cluster| Subject::new(Kind::Cluster, cluster).command("resume")),
            ..say("The cluster is paused", "Changes and removals wait until it is resumed.")
        },
        reason::OFF_SCHEDULE => {
            say("The cluster is outside its Schedule's window", "The change is applied when the next window opens.")
                .running(command(&["fleetctl", "get", "schedules", "-n", &cluster.unwrap_or(bundle).namespace]))
        }
        reason::ROLLOUT_HELD => say(
            "The rollout waits for other clusters",
            "These keep their present version until the clusters ahead are Ready. Mend those or push a fix; or \
             loosen rolloutStrategy in fleet.yaml (maxUnavailable, skipOffline).",
        ),
        reason::NO_PARTITION => say(
            "No partition of the rollout covers the cluster",
            "Add a partition that matches it to rolloutStrategy.partitions in fleet.yaml, or stop targeting it.",
        ),
        reason::TEMPLATE_ERROR => say(
            "A ${ } template in the Helm values fails",
            "Give the Cluster the label or template value that is asked for, or mend the template in fleet.yaml. \
             What runs there is left as it is.",
        ),
        reason::GROUP_MISSING => say(
            "A customization's ClusterGroup is missing",
            "Create or mend the ClusterGroup, or take the customization out. What runs there is left as it is.",
        ),
        reason::AGENT_OUTDATED => say(
            "The agent is too old for this bundle",
            "Upgrade the agent on that cluster, or take what it lacks out of fleet.yaml.",
        ),
        reason::REMOVAL_HELD => say("A removal is held back", "Nothing is deleted until that cause is gone."),
        reason::AWAITING_APPROVAL => Finding {
            command: Some(
                snapshot.source_of(bundle).unwrap_or_else(|| Subject::new(Kind::Bundle, bundle)).command("approve"),
            ),
            ..say("The deletion brake keeps a bundle in place", "Target the cluster again, or approve the removal.")
        },
        reason::OFFLINE => offline(None),
        reason::WAIT_CHECK_IN => never_seen(),
        reason::PROGRESSING => say("The hub is passing the change on", "This takes seconds."),
        _ => {
            say("The hub cannot pass the change on", "Mend what the message names. What is deployed is left as it is.")
        }
    }
}

/// The agent's errors come from Helm, kustomize and the API server as text, so the text picks the advice. Each phrase
/// has a space in it, which keeps it from matching the name of a bundle or workload.
fn refused(message: &str) -> Finding {
    const KNOWN: &[(&[&str], &str, &str)] = &[
        (
            &["admission webhook", " is forbidden"],
            "The target cluster forbids the change",
            "Change the manifest so that it is allowed, or give the bundle's service account the right that is named. \
             The deploy is retried by itself.",
        ),
        (
            &["install hook ", "upgrade hook ", "rollback hook ", "delete hook "],
            "A Helm hook failed",
            "Mend the hook and push. Its Job stays in the target cluster, with its log.",
        ),
        (
            &[" is immutable", " are immutable"],
            "The change touches a field that cannot be changed",
            "Nothing was written. Revert that field in git, or have the object made anew.",
        ),
        (
            &["dependsOn forms a cycle"],
            "Bundles wait for each other",
            "Take one of those entries out of dependsOn in fleet.yaml and push.",
        ),
        (
            &["helm.valuesFrom: "],
            "The Helm values cannot be read",
            "Create or mend that object in the target cluster, or correct helm.valuesFrom in fleet.yaml.",
        ),
        (
            &["does not serve the kind"],
            "The target cluster lacks a kind",
            "Correct its apiVersion and kind in git, or install its CRD: in this bundle, or in one that dependsOn names.",
        ),
        (
            &["not declared in schema", " is invalid: ", "typed patch object"],
            "The target cluster finds an object invalid",
            "Correct that field in git and push; `kubectl explain KIND` lists the fields that it takes.",
        ),
        (
            &["invalid YAML", "execution error at", "parse error", "executing \"", "error calling ", "of the schema"],
            "The bundle's files cannot be rendered",
            "Mend that file, or the values that it is given, and push. `fleetctl lint` shows the same in a checkout.",
        ),
    ];
    let known = KNOWN.iter().find(|(phrases, ..)| phrases.iter().any(|phrase| message.contains(phrase)));
    let (title, next) = known.map_or(
        (&"The bundle cannot be deployed", &"Mend what the message names. The deploy is retried by itself."),
        |(_, title, next)| (title, next),
    );
    Finding::new(Verdict::Failed, *title, *next)
}

fn dependency(snapshot: &Snapshot, placement: &Placement<'_>) -> Finding {
    let namespace = &placement.bundle_key.namespace;
    let known = || snapshot.bundles.keys().filter(|key| key.namespace == *namespace).map(|key| &*key.name);
    let names = placement.bundle.spec.depends_on.iter().map(|dependency| dependency.name.as_str());
    let next = match names.filter(|name| !name.is_empty()).find(|name| !known().any(|known| known == *name)) {
        Some(missing) => format!(
            "Correct dependsOn in fleet.yaml, or add that bundle. No bundle is named {missing:?}{}",
            suggestion(missing, known().filter(|name| **name != *placement.bundle_key.name))
                .unwrap_or_else(|| ".".into()),
        ),
        None => "It goes on by itself once that bundle is deployed to the same cluster and Ready.".to_owned(),
    };
    Finding::new(Verdict::Waiting, "A bundle in dependsOn is not ready", next)
}

fn unhealthy(status: &NonReadyStatus) -> Finding {
    let (fault, next) = match status.cause.as_ref().map_or("", |cause| cause.reason.as_str()) {
        cause::IMAGE_PULL => (
            "cannot pull its image",
            "Correct the image's name or tag in git. If the registry is private, give the pod an imagePullSecret.",
        ),
        cause::CRASH_LOOP => {
            ("keeps crashing", "Read its log in the target cluster, then push a fix or revert the commit.")
        }
        cause::OUT_OF_MEMORY => {
            ("runs out of memory", "Raise the container's memory limit in git, or make it use less.")
        }
        cause::FAILED => ("has failed", "Read its log in the target cluster, then push a fix or revert the commit."),
        cause::UNSCHEDULABLE => (
            "fits on no node",
            "Lower its resource requests or correct its node selector and tolerations in git, or add a node that fits.",
        ),
        cause::QUOTA => (
            "is over the namespace's quota",
            "Lower its replicas or requests in git, or raise the ResourceQuota in the target cluster.",
        ),
        cause::CREATE_REFUSED => (
            "may not create its pods",
            "Change the pod template in git so that the cluster accepts it, or create what it lacks.",
        ),
        cause::MISSING_CONFIGURATION => (
            "lacks a Secret or ConfigMap",
            "Add that object to the bundle or create it in the target cluster, or correct the reference in git.",
        ),
        cause::VOLUME => ("cannot mount a volume", "Create what the volume refers to, or correct the volume in git."),
        cause::PROBE => (
            "fails its probe",
            "If it does not come up by itself, check the probe's port and path in git, and the container's log.",
        ),
        cause::PENDING_CLAIM => (
            "waits for storage",
            "Check that the claim's StorageClass exists in the target cluster, or correct storageClassName in git.",
        ),
        cause::NO_ADDRESS => (
            "has no address",
            "The target cluster needs a load balancer controller. Without one, use the type ClusterIP or NodePort.",
        ),
        _ if status.summary.error => {
            ("has failed", "Look at it in the target cluster, then push a fix or revert the commit.")
        }
        "" | cause::STARTING => {
            ("is not ready yet", "Nothing is known to be wrong. If it lasts, look at it in the target cluster.")
        }
        _ => ("is not ready", "Look at it in the target cluster."),
    };
    let title = format!("{} {fault}", name(&status.object));
    Finding { command: closer_look(status), ..Finding::new(Symptom::Unhealthy(status).verdict(), title, next) }
}

/// The command that tells more, where the cause is not the whole story.
fn closer_look(status: &NonReadyStatus) -> Option<String> {
    let object = &status.object;
    let named = format!("{}/{}", object.kind.to_lowercase(), object.name);
    let mut words = match status.cause.as_ref().map_or(("", ""), |cause| (cause.reason.as_str(), cause.pod.as_str())) {
        (cause::CRASH_LOOP | cause::FAILED | cause::PROBE, "") => vec!["kubectl", "logs", &named, "--all-containers"],
        (cause::CRASH_LOOP | cause::FAILED | cause::PROBE, pod) => vec!["kubectl", "logs", pod, "--all-containers"],
        ("" | cause::STARTING | cause::WARNING, _) => vec!["kubectl", "describe", &named],
        _ => return None,
    };
    if !object.namespace.is_empty() {
        words.extend(["-n", &object.namespace]);
    }
    Some(command(&words))
}

fn drift(status: &ModifiedStatus, placement: &Placement<'_>) -> Finding {
    let title = format!("{} {}", name(&status.object), drift_word(status));
    let next = match (status.missing, status.exist, status.delete) {
        (true, true, _) => "Remove it from the cluster or from the bundle, or set helm.takeOwnership in fleet.yaml.",
        (true, false, _) => "A force update creates it again; correctDrift in fleet.yaml does so unasked.",
        (false, _, true) => "Delete it in the target cluster, or put it back in git.",
        (false, _, false) => {
            "A force update undoes the change; correctDrift in fleet.yaml does so unasked. To keep it, commit it to \
             git, or exempt the field under diff.comparePatches."
        }
    };
    let repairable = !status.exist && !status.delete;
    let repair = repairable.then(|| Subject::new(Kind::Bundle, placement.bundle_key).command("force-update"));
    Finding { command: repair, ..Finding::new(Verdict::Drifted, title, next) }
}

fn name(object: &ObjectReference) -> String {
    format!("{} {}", object.kind, object.id())
}
