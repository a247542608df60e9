//! Sums up a deployment's members in the terms of a BundleDeployment's status.

use fleet_crds::{
    BundleDeploymentStatus, Cause, DeployedResource, HealthSummary, ModifiedStatus, NonReadyStatus, ObjectReference,
    ResourceCounts,
};
use fleet_health::Verdict;
use fleet_health::cause::{self, reason};

use super::deployment::Deployment;
use super::member::{Judged, Member, Presence};
use super::source::{Item, Source};
use super::state::Stores;
use crate::object::ObjectRef;

/// Entries in each of `nonReadyStatus` and `modifiedStatus`.
const LIST_LIMIT: usize = 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    /// No live object is unready. A missing one is drift instead.
    pub ready: bool,
    pub non_modified: bool,
    /// For the Ready condition: the most telling unready object, else the first drift. Empty if all is well.
    pub message: String,
    /// Why the objects cannot be watched or checked.
    pub error: Option<String>,
    /// Whatever is unready is a Job, for which Helm's wait does not wait unless told to.
    pub only_jobs_unready: bool,
    /// Some object has failed, rather than being on its way.
    pub failed: bool,
    non_ready_status: Vec<NonReadyStatus>,
    modified_status: Vec<ModifiedStatus>,
    is_incomplete: bool,
    resources: Vec<DeployedResource>,
    resource_counts: ResourceCounts,
    completed_jobs: Vec<String>,
}

impl Observation {
    /// Whether the two differ only in details that nobody acts on, such as a count of updated pods.
    pub(super) fn has_outcome_of(&self, other: &Self) -> bool {
        let flags = |of: &Self| [of.ready, of.non_modified, of.failed, of.only_jobs_unready, of.error.is_some()];
        // A Job may expire at any moment, and its completion must be on record by then.
        flags(self) == flags(other) && self.completed_jobs == other.completed_jobs
    }

    /// Counts objects as drift that the monitor does not watch.
    pub fn add_extras(&mut self, objects: impl Iterator<Item = crate::object::ObjectRef>, message: String) {
        let extra = |object| ModifiedStatus { delete: true, object: reference(&object), ..ModifiedStatus::default() };
        self.modified_status.extend(objects.map(extra));
        self.is_incomplete |= self.modified_status.len() > LIST_LIMIT;
        self.modified_status.truncate(LIST_LIMIT);
        self.non_modified = false;
        if self.ready {
            self.message = message;
        }
    }

    pub fn write_to(&self, status: &mut BundleDeploymentStatus) {
        (status.ready, status.non_modified, status.incomplete_state) =
            (self.ready, self.non_modified, self.is_incomplete);
        status.non_ready_status.clone_from(&self.non_ready_status);
        status.modified_status.clone_from(&self.modified_status);
        status.resources.clone_from(&self.resources);
        status.resource_counts.clone_from(&self.resource_counts);
        status.completed_jobs.clone_from(&self.completed_jobs);
    }
}

/// `None` while an answer is awaited that could change the outcome.
pub fn observe(deployment: &Deployment, stores: &Stores, explains_starting: bool) -> Option<Observation> {
    let mut members: Vec<&Member> = deployment.members.iter().collect();
    members.sort_by_key(|member| &member.reference);
    let blindness = members.iter().find_map(|member| blindness(member, stores));
    let error = blindness.or_else(|| members.iter().find_map(|member| member.inspection.error.as_ref()));
    if error.is_none() && !members.iter().all(|member| is_known(member, stores)) {
        return None;
    }

    let mut observation = Observation { error: error.cloned(), ..Observation::default() };
    let (mut unready, mut drifted) = (Vec::new(), Vec::new());
    for member in members {
        let drift = drift(member, deployment.corrects_drift);
        count(&mut observation.resource_counts, member, drift.as_ref());
        observation.resources.extend(resource(member));
        observation.completed_jobs.extend(member.has_completed.then(|| member.job_id()));
        if let Some(judged) = member.unready() {
            let cause = find_cause(member, judged, stores);
            unready.push((member, judged, cause.filter(|cause| explains_starting || cause.reason != reason::STARTING)));
        }
        drifted.extend(drift);
    }
    // The message has room for one object, which should be the one to act on.
    unready.sort_by_key(|(_, judged, cause)| {
        (cause.as_ref().is_none_or(|cause| cause.reason == reason::STARTING), judged.health.verdict != Verdict::Failed)
    });

    observation.ready = unready.is_empty() && blindness.is_none();
    observation.non_modified = drifted.is_empty();
    observation.failed = unready.iter().any(|(_, judged, _)| judged.health.verdict == Verdict::Failed);
    observation.only_jobs_unready = !unready.is_empty()
        && blindness.is_none()
        && unready.iter().all(|(member, ..)| member.reference.is("batch", "Job"));
    observation.is_incomplete = unready.len().max(drifted.len()) > LIST_LIMIT;
    let mut messages = Vec::from_iter(blindness.cloned());
    for (member, judged, cause) in unready.into_iter().take(LIST_LIMIT) {
        let health = judged.health.clone().because(cause.as_ref());
        messages.push(format!("{} {health}", member.reference));
        let summary = HealthSummary {
            error: health.verdict == Verdict::Failed,
            transitioning: health.verdict == Verdict::Progressing,
            state: health.state,
            message: health.messages,
        };
        let (uid, object) = (judged.uid.clone(), reference(&member.reference));
        observation.non_ready_status.push(NonReadyStatus { uid, summary, cause, object });
    }
    messages.extend(drifted.first().map(ToString::to_string));
    observation.message = messages.into_iter().next().unwrap_or_default();
    observation.modified_status = drifted.into_iter().take(LIST_LIMIT).collect();
    Some(observation)
}

/// The sources in which the cause of this object's unreadiness may be found.
pub fn explaining(object: &ObjectRef) -> Vec<Source> {
    match object.namespace.clone() {
        // Kubernetes files the events of cluster-scoped objects there.
        namespace if namespace.is_empty() => vec![Source::Warnings("default".into())],
        namespace if object.is("", "Service") || object.is("", "PersistentVolumeClaim") => {
            vec![Source::Warnings(namespace)]
        }
        namespace => vec![Source::Pods(namespace.clone()), Source::Warnings(namespace)],
    }
}

/// Why the member's health is beyond our knowledge.
fn blindness<'a>(member: &'a Member, stores: &'a Stores) -> Option<&'a String> {
    match member.presence {
        _ if member.is_leftover => None,
        Presence::Unknown => member.inspection.error.as_ref(),
        Presence::Live(_) => {
            let watch_failure = stores.get(&member.source).failure.as_ref();
            watch_failure.or_else(|| stores.get(unread_definition(member, stores)?).failure.as_ref())
        }
        Presence::Absent | Presence::Unlabelled | Presence::Claimed => None,
    }
}

/// The definition that the member's verdict still waits for.
fn unread_definition<'a>(member: &'a Member, stores: &Stores) -> Option<&'a Source> {
    let source = member.needed_definition()?;
    member.declared_status(stores).is_none().then_some(source)
}

fn is_known(member: &Member, stores: &Stores) -> bool {
    match member.presence {
        _ if member.is_leftover => true,
        Presence::Unknown => false,
        Presence::Live(_) => member.drift.is_some() && unread_definition(member, stores).is_none(),
        Presence::Absent | Presence::Unlabelled | Presence::Claimed => true,
    }
}

fn drift(member: &Member, is_corrected: bool) -> Option<ModifiedStatus> {
    let found = if member.is_missing() {
        ModifiedStatus {
            missing: true,
            exist: !matches!(member.presence, Presence::Absent),
            ..ModifiedStatus::default()
        }
    } else if member.is_extra() {
        ModifiedStatus { delete: true, ..ModifiedStatus::default() }
    } else {
        member.drift.as_ref()?.as_ref()?.status.clone()
    };
    let note = obstacle(member, &found.managers).filter(|_| is_corrected).unwrap_or_default();
    Some(ModifiedStatus { object: reference(&member.reference), note, ..found })
}

fn count(counts: &mut ResourceCounts, member: &Member, drift: Option<&ModifiedStatus>) {
    let counter = match (drift, &member.presence) {
        (Some(drift), _) if drift.missing => &mut counts.missing,
        (Some(drift), _) if drift.delete => &mut counts.orphaned,
        (Some(_), _) => &mut counts.modified,
        _ if member.is_leftover => return,
        _ if member.unready().is_some() => &mut counts.not_ready,
        (_, Presence::Unknown) => &mut counts.unknown,
        (_, Presence::Live(_)) => &mut counts.ready,
        _ if member.has_completed => &mut counts.ready,
        _ => return,
    };
    *counter += 1;
    counts.desired_ready += 1;
}

fn resource(member: &Member) -> Option<DeployedResource> {
    let (created_at, note) = match &member.presence {
        _ if member.is_leftover && !member.is_extra() => return None,
        Presence::Live(judged) if judged.health.is_ready() => {
            (judged.created.clone(), judged.health.messages.join(", "))
        }
        Presence::Live(judged) => (judged.created.clone(), String::new()),
        _ if member.has_completed => (None, "Job has completed and expired".into()),
        _ => return None,
    };
    Some(DeployedResource { created_at, note, object: reference(&member.reference) })
}

fn find_cause(member: &Member, judged: &Judged, stores: &Stores) -> Option<Cause> {
    let (mut pods, mut warnings) = (Vec::new(), Vec::new());
    for source in explaining(&member.reference) {
        for (_, item) in stores.get(&source).iter() {
            match item {
                Item::Pod(pod) => pods.push(&**pod),
                Item::Warning(warning) => warnings.push(warning),
                Item::Deployed(_) | Item::LateBindingClass | Item::Definition(_) => {}
            }
        }
    }
    cause::find(judged.subject.as_ref()?, &pods, &warnings)
}

/// Why `correctDrift` has not undone the drift.
fn obstacle(member: &Member, managers: &[String]) -> Option<String> {
    match member.presence {
        Presence::Claimed => Some("it is not corrected, as another bundle has claimed it".into()),
        Presence::Absent if member.expires => Some("it is not run again, as it may have finished and expired".into()),
        _ => member.repairs.obstacle(managers),
    }
}

fn reference(object: &ObjectRef) -> ObjectReference {
    let ObjectRef { api_version, kind, namespace, name } = object.clone();
    ObjectReference { api_version, kind, namespace, name }
}
