//! One object of a deployment: what was applied, what is known of it, and whether it needs a drift check.

use std::time::Duration;

use fleet_health::cause::Subject;
use fleet_health::images::Workload;
use fleet_health::{DeclaredStatus, Facts, Health, Policy, drift};
use fleet_render::Packed;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::drift_check::{Drift, Finding};
use super::repair::Repairs;
use super::state::Stores;
use super::store::Store;
use super::target::{CachedObject, Key, Live, SeenPod, WatchTarget};
use super::{TrackedObject, crds};
use crate::object::{self, ObjectRef, text};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How many drift checks may fail in a row before the status says so.
const TOLERATED_FAILURES: u32 = 4;

pub struct MonitoredObject {
    pub reference: ObjectRef,
    pub key: Key,
    pub target: WatchTarget,
    /// The watch of its CRD, if it is a custom resource.
    crd: Option<WatchTarget>,
    pub desired: Packed,
    /// An earlier revision had it, so it is its presence that is drift.
    pub is_pruned: bool,
    /// It is pruned, and no longer watched for.
    pub is_abandoned: bool,
    /// A Job that Kubernetes deletes some time after it has finished.
    pub expires: bool,
    /// An expiring Job that was seen complete.
    pub has_completed: bool,
    /// `diff.comparePatches` exempts the whole object.
    pub may_be_missing: bool,
    pub presence: Presence,
    pub repairs: Repairs,
    /// The digest of the live object for which `drift` is the answer.
    compared: Option<u64>,
    /// The last answer, which stands until a newer one replaces it.
    pub drift: DriftState,
    pub check: DriftCheck,
}

pub enum DriftState {
    Unknown,
    InSync,
    Drifted(Box<Drift>),
}

pub enum Presence {
    Unknown,
    Live(Box<Assessment>),
    Absent,
    /// It exists, but lacks our labels.
    Unlabelled,
    /// It bears another deployment's label.
    Claimed,
}

pub struct Assessment {
    resource_version: String,
    pub uid: String,
    pub created: Option<Time>,
    pub health: Health,
    /// What to look for among pods and events. It is present only if the object is unready.
    pub subject: Option<Subject>,
    /// It is present if the object is a pod or makes pods.
    pub workload: Option<Workload>,
    /// Its health depends on the cluster's StorageClasses.
    pub needs_facts: bool,
    /// What its CRD was taken to declare, if its health depends on that.
    declared_status: Option<DeclaredStatus>,
    /// Being deleted, or marked as not to be pruned.
    pub may_remain: bool,
}

impl Assessment {
    /// Whether the pod may explain why the object is unready, or tell which images it runs.
    pub fn owns(&self, pod: &SeenPod) -> bool {
        self.subject.as_ref().zip(pod.unready.as_ref()).is_some_and(|(subject, pod)| subject.owns(pod))
            || self.workload.as_ref().zip(pod.running.as_ref()).is_some_and(|(workload, pod)| workload.owns(pod))
    }
}

#[derive(Default)]
pub struct DriftCheck {
    pub is_wanted: bool,
    pub is_running: bool,
    /// Wanted even if the store shows no change.
    is_forced: bool,
    pub not_before: Option<Instant>,
    /// How many checks have run since the last time that none was wanted.
    streak: u32,
    pub error: Option<String>,
}

impl DriftCheck {
    pub fn is_due(&self, now: Instant) -> bool {
        self.is_wanted && !self.is_running && self.not_before.is_none_or(|start| start <= now)
    }
}

impl MonitoredObject {
    /// An object that an earlier revision had, and that should stay gone.
    pub fn pruned(tracked: &TrackedObject) -> Self {
        // The watch may not have heard yet that it was deleted.
        let check = DriftCheck { is_forced: true, ..DriftCheck::default() };
        Self { is_pruned: true, check, ..Self::applied(tracked, None) }
    }

    /// `response` is that of `tracked`, unpacked.
    pub fn applied(tracked: &TrackedObject, response: Option<&Value>) -> Self {
        let TrackedObject { resource, desired, .. } = tracked;
        let reference = ObjectRef::of(&desired.head());
        Self {
            key: (reference.namespace.clone(), reference.name.clone()),
            target: WatchTarget::Deployed(resource.clone().into()),
            crd: crds::target_of(resource),
            desired: desired.clone(),
            is_pruned: false,
            is_abandoned: false,
            expires: reference.is("batch", "Job") && desired.unpack()["spec"]["ttlSecondsAfterFinished"].is_number(),
            has_completed: false,
            may_be_missing: false,
            presence: Presence::Unknown,
            repairs: Repairs::default(),
            // What an apply answers is free of drift by definition, whatever webhooks made of it.
            compared: response.map(drift::digest),
            drift: if response.is_some() { DriftState::InSync } else { DriftState::Unknown },
            check: DriftCheck::default(),
            reference,
        }
    }

    /// Its entry in `status.completedJobs`.
    pub fn job_id(&self) -> String {
        format!("{}/{}", self.reference.namespace, self.reference.name)
    }

    /// What the CRD of its kind declares. `None` until that has been read.
    pub fn declared_status(&self, stores: &Stores) -> Option<DeclaredStatus> {
        let (_, version) = self.reference.api_version.split_once('/')?;
        crds::declared_status(stores, self.crd.as_ref()?, version)
    }

    /// The watch of its CRD, while its health depends on that.
    pub fn needed_crd(&self) -> Option<&WatchTarget> {
        match &self.presence {
            Presence::Live(assessment) if assessment.declared_status.is_some() && !self.is_pruned => self.crd.as_ref(),
            _ => None,
        }
    }

    /// Makes the next `refresh` assess it anew. The answer to a running drift check will be ignored.
    pub fn invalidate(&mut self) {
        self.compared = None;
        self.check.is_running = false;
        if let Presence::Live(assessment) = &mut self.presence {
            assessment.resource_version.clear();
        }
    }

    pub fn check_again(&mut self) {
        self.check.is_forced = true;
    }

    /// When the pauses before its next drift check and its next repair end, if they are running.
    pub fn pause_ends(&self, now: Instant) -> [Option<Instant>; 2] {
        let of_check = self.check.not_before.filter(|end| *end > now);
        let of_repair = if self.correction().is_some() { self.repairs.paused_until(now) } else { None };
        [of_check, of_repair]
    }

    fn forget_drift(&mut self) {
        self.drift = DriftState::Unknown;
        self.compared = None;
    }

    /// Catches up with the store, and decides whether a drift check is wanted.
    pub fn refresh(&mut self, store: &Store, set_hash: &str, policy: &Policy, attributes: &Facts) {
        let is_suspect = match store.get(&self.key) {
            Some(CachedObject::Deployed(live)) if live.set_hash == set_hash => {
                self.refresh_live(live, policy, attributes)
            }
            Some(_) => {
                self.presence = Presence::Claimed;
                self.forget_drift();
                false
            }
            None if !store.is_listed() && store.failure.is_none() => false,
            None => {
                self.forget_drift();
                if self.has_completed || self.is_pruned {
                    self.presence = Presence::Absent;
                } else if matches!(self.presence, Presence::Live(_) | Presence::Claimed) {
                    // A removed label looks like a deletion to the watch.
                    self.presence = Presence::Unknown;
                }
                matches!(self.presence, Presence::Unknown)
            }
        };
        let check = &mut self.check;
        // A pruned object that is gone needs no check now, but one as soon as it seems to be back.
        let is_gone_as_expected = self.is_pruned && !matches!(self.presence, Presence::Live(_));
        check.is_wanted = is_suspect || (check.is_forced && !is_gone_as_expected);
        if !check.is_wanted {
            *check =
                DriftCheck { is_running: check.is_running, is_forced: is_gone_as_expected, ..DriftCheck::default() };
        }
    }

    /// Returns whether only a dry run can tell if it has drifted.
    fn refresh_live(&mut self, live: &Live, policy: &Policy, attributes: &Facts) -> bool {
        let is_assessed = matches!(&self.presence, Presence::Live(assessment)
            if assessment.resource_version == live.resource_version
                && !assessment.needs_facts
                && assessment.declared_status.is_none_or(|declared| declared == attributes.declared_status));
        if !is_assessed {
            let object = live.object.unpack();
            self.has_completed = self.expires && live.is_complete_job;
            self.presence = Presence::Live(Box::new(self.assess(&object, policy, attributes)));
            let is_clean = || !live.is_shared && drift::is_surely_unchanged(&self.desired.unpack(), &object);
            let is_expiring = self.has_completed && object::is_terminating(&object);
            if self.compared != Some(live.digest) && (self.is_pruned || is_expiring || is_clean()) {
                self.compared = Some(live.digest);
                self.drift = DriftState::InSync;
            }
        }
        self.compared != Some(live.digest)
    }

    fn assess(&self, object: &Value, policy: &Policy, attributes: &Facts) -> Assessment {
        let is_terminating = object::is_terminating(object);
        let is_expiring = self.has_completed && is_terminating;
        let health = if is_expiring { Health::ready() } else { fleet_health::assess(object, policy, attributes) };
        Assessment {
            resource_version: text(object, "/metadata/resourceVersion").into(),
            uid: text(object, "/metadata/uid").into(),
            created: Time::deserialize(&object["metadata"]["creationTimestamp"]).ok(),
            subject: (!health.is_ready() && !self.is_pruned).then(|| Subject::new(object)),
            workload: if self.is_pruned { None } else { Workload::new(object) },
            health,
            needs_facts: Facts::needed_by(object),
            declared_status: fleet_health::needs_definition(object, policy).then_some(attributes.declared_status),
            may_remain: is_terminating
                || object::label(object, "objectset.rio.cattle.io/prune") == Some("false")
                || fleet_render::is_kept(object, fleet_render::Removal::Prune),
        }
    }

    pub fn record_check(
        &mut self,
        finding: Result<Finding, String>,
        store: &mut Store,
        stored_version: u64,
        now: Instant,
    ) {
        let check = &mut self.check;
        check.is_running = false;
        // An object that changes without end, or an API server that fails, is asked less and less often.
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(check.streak)));
        check.not_before = Some(now + pause);
        check.streak = check.streak.saturating_add(1);
        let finding = match finding {
            Ok(finding) => finding,
            Err(error) => {
                check.error = if check.streak > TOLERATED_FAILURES { Some(error) } else { None };
                return;
            }
        };
        check.is_forced = false;
        check.error = None;

        let had_drift = matches!(self.presence, Presence::Absent | Presence::Unlabelled)
            || matches!(self.drift, DriftState::Drifted(_));
        match finding {
            Finding::NotFound => {
                store.not_found(&self.key, stored_version);
                self.presence = Presence::Absent;
            }
            Finding::Found { snapshot, drift } => {
                match &snapshot.item {
                    Some(CachedObject::Deployed(live)) => {
                        self.compared = Some(live.digest);
                        self.drift = drift.map_or(DriftState::InSync, DriftState::Drifted);
                    }
                    _ => self.presence = Presence::Unlabelled,
                }
                store.record_response(snapshot);
            }
        }
        if !had_drift {
            self.repairs.drifted(now);
        }
    }

    pub fn unready(&self) -> Option<&Assessment> {
        match &self.presence {
            Presence::Live(assessment) if assessment.subject.is_some() => Some(assessment),
            _ => None,
        }
    }

    /// Whether it was pruned, and a read has confirmed that it is there nevertheless.
    pub fn is_extra(&self) -> bool {
        let is_confirmed = self.is_pruned && !self.check.is_wanted;
        is_confirmed && matches!(&self.presence, Presence::Live(assessment) if !assessment.may_remain)
    }

    pub fn is_missing(&self) -> bool {
        let is_excused = self.is_pruned || self.has_completed || self.may_be_missing;
        !is_excused && matches!(self.presence, Presence::Absent | Presence::Unlabelled | Presence::Claimed)
    }

    /// What to apply, or for a pruned object to delete, to undo its drift. Only a confirmed finding is acted on.
    pub fn correction(&self) -> Option<&Packed> {
        match (&self.presence, &self.drift) {
            _ if self.check.is_wanted => None,
            _ if self.is_extra() => Some(&self.desired),
            // It may have run and expired unseen, and must not run twice.
            (Presence::Absent, _) if self.expires => None,
            (Presence::Absent | Presence::Unlabelled, _) if self.is_missing() => Some(&self.desired),
            (Presence::Live(_), DriftState::Drifted(drift)) => Some(&drift.correction),
            _ => None,
        }
    }
}
