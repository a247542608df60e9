//! One object of a deployment: what was applied, what is known of it, and what must be asked to know more.

use std::time::Duration;

use fleet_health::cause::Subject;
use fleet_health::{DeclaredStatus, Facts, Health, Policy, drift};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::inspection::{Drift, Finding};
use super::packed::Packed;
use super::repair::Repairs;
use super::source::{Item, Key, Live, Source};
use super::state::Stores;
use super::store::Store;
use super::{TrackedObject, definitions};
use crate::object::{self, ObjectRef, text};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Inspections that may fail in a row before the status says so.
const TOLERATED_FAILURES: u32 = 4;

pub struct Member {
    pub reference: ObjectRef,
    pub key: Key,
    pub source: Source,
    /// Where the definition of its kind is, if it is a custom resource.
    definition: Option<Source>,
    pub desired: Packed,
    /// Of an earlier revision: it is its presence that is drift.
    pub is_leftover: bool,
    /// A leftover that is no longer watched for.
    pub is_abandoned: bool,
    /// A Job that Kubernetes deletes some time after it has finished.
    pub expires: bool,
    /// An expiring Job that was seen complete.
    pub has_completed: bool,
    pub may_be_missing: bool,
    pub presence: Presence,
    pub repairs: Repairs,
    /// The digest for which `drift` is the answer.
    compared: Option<u64>,
    /// The last answer, which stands until a newer one replaces it.
    pub drift: Option<Option<Box<Drift>>>,
    pub inspection: Inspection,
}

pub enum Presence {
    Unknown,
    Live(Box<Judged>),
    Absent,
    /// It exists, but lacks our labels.
    Unlabelled,
    /// It bears another deployment's label.
    Claimed,
}

pub struct Judged {
    resource_version: String,
    pub uid: String,
    pub created: Option<Time>,
    pub health: Health,
    /// Present if it is unready.
    pub subject: Option<Subject>,
    pub needs_facts: bool,
    /// What its definition was taken to declare, if the verdict depends on that.
    declared_status: Option<DeclaredStatus>,
    /// Being deleted, or marked as not to be pruned.
    pub is_spared: bool,
}

#[derive(Default)]
pub struct Inspection {
    pub is_wanted: bool,
    pub is_running: bool,
    /// Wanted even if the store shows no change.
    is_forced: bool,
    pub not_before: Option<Instant>,
    /// Inspections since the last time that none was wanted.
    streak: u32,
    pub error: Option<String>,
}

impl Member {
    pub fn new(TrackedObject { resource, desired, response }: &TrackedObject, is_leftover: bool) -> Self {
        let reference = ObjectRef::of(desired);
        Self {
            key: (reference.namespace.clone(), reference.name.clone()),
            source: Source::Deployed(resource.clone().into()),
            definition: definitions::source_of(resource),
            desired: Packed::new(desired),
            is_leftover,
            is_abandoned: false,
            expires: reference.is("batch", "Job") && desired["spec"]["ttlSecondsAfterFinished"].is_number(),
            has_completed: false,
            may_be_missing: false,
            presence: Presence::Unknown,
            repairs: Repairs::default(),
            // What an apply answers is free of drift by definition, whatever webhooks made of it.
            compared: response.as_ref().map(drift::digest),
            drift: response.as_ref().map(|_| None),
            // The watch may not have heard yet that a leftover was deleted.
            inspection: Inspection { is_forced: is_leftover, ..Inspection::default() },
            reference,
        }
    }

    /// Its entry in `status.completedJobs`.
    pub fn job_id(&self) -> String {
        format!("{}/{}", self.reference.namespace, self.reference.name)
    }

    /// What the definition of its kind declares. `None` until that has been read.
    pub fn declared_status(&self, stores: &Stores) -> Option<DeclaredStatus> {
        let (_, version) = self.reference.api_version.split_once('/')?;
        definitions::declared_status(stores, self.definition.as_ref()?, version)
    }

    /// The source of its definition, while its verdict depends on that.
    pub fn needed_definition(&self) -> Option<&Source> {
        match &self.presence {
            Presence::Live(judged) if judged.declared_status.is_some() && !self.is_leftover => self.definition.as_ref(),
            _ => None,
        }
    }

    /// Makes the next `refresh` judge it anew, and disowns a running inspection.
    pub fn reconsider(&mut self) {
        self.compared = None;
        self.inspection.is_running = false;
        if let Presence::Live(judged) = &mut self.presence {
            judged.resource_version.clear();
        }
    }

    pub fn inspect_again(&mut self) {
        self.inspection.is_forced = true;
    }

    /// Catches up with the store.
    pub fn refresh(&mut self, store: &Store, set_hash: &str, policy: &Policy, facts: &Facts) {
        let is_suspect = match store.get(&self.key) {
            Some(Item::Deployed(live)) if live.set_hash == set_hash => self.refresh_live(live, policy, facts),
            Some(_) => {
                (self.presence, self.drift, self.compared) = (Presence::Claimed, None, None);
                false
            }
            None if !store.is_listed() && store.failure.is_none() => false,
            None => {
                (self.drift, self.compared) = (None, None);
                if self.has_completed || self.is_leftover {
                    self.presence = Presence::Absent;
                } else if matches!(self.presence, Presence::Live(_) | Presence::Claimed) {
                    // A removed label looks like a deletion to the watch.
                    self.presence = Presence::Unknown;
                }
                matches!(self.presence, Presence::Unknown)
            }
        };
        let inspection = &mut self.inspection;
        let is_moot = self.is_leftover && !matches!(self.presence, Presence::Live(_));
        inspection.is_wanted = is_suspect || (inspection.is_forced && !is_moot);
        if !inspection.is_wanted {
            *inspection = Inspection { is_running: inspection.is_running, is_forced: is_moot, ..Inspection::default() };
        }
    }

    /// Returns whether only a dry run can tell if it has drifted.
    fn refresh_live(&mut self, live: &Live, policy: &Policy, facts: &Facts) -> bool {
        let is_judged = matches!(&self.presence, Presence::Live(judged)
            if judged.resource_version == live.resource_version
                && !judged.needs_facts
                && judged.declared_status.is_none_or(|declared| declared == facts.declared_status));
        if !is_judged {
            let object = live.object.unpack();
            self.has_completed = self.expires && live.is_complete_job;
            self.presence = Presence::Live(Box::new(self.judge(&object, policy, facts)));
            let is_clean = || !live.is_shared && drift::is_surely_unchanged(&self.desired.unpack(), &object);
            let is_expiring = self.has_completed && object::is_terminating(&object);
            if self.compared != Some(live.digest) && (self.is_leftover || is_expiring || is_clean()) {
                (self.compared, self.drift) = (Some(live.digest), Some(None));
            }
        }
        self.compared != Some(live.digest)
    }

    fn judge(&self, object: &Value, policy: &Policy, facts: &Facts) -> Judged {
        let is_terminating = object::is_terminating(object);
        let is_expiring = self.has_completed && is_terminating;
        let health = if is_expiring { Health::ready() } else { fleet_health::assess(object, policy, facts) };
        Judged {
            resource_version: text(object, "/metadata/resourceVersion").into(),
            uid: text(object, "/metadata/uid").into(),
            created: Time::deserialize(&object["metadata"]["creationTimestamp"]).ok(),
            subject: (!health.is_ready() && !self.is_leftover).then(|| Subject::new(object)),
            health,
            needs_facts: Facts::needed_by(object),
            declared_status: fleet_health::needs_definition(object, policy).then_some(facts.declared_status),
            is_spared: is_terminating
                || object::label(object, "objectset.rio.cattle.io/prune") == Some("false")
                || fleet_render::is_kept(object, fleet_render::Removal::Prune),
        }
    }

    pub fn inspected(&mut self, finding: Result<Finding, String>, store: &mut Store, held_version: u64, now: Instant) {
        let inspection = &mut self.inspection;
        inspection.is_running = false;
        // An object that changes without end, or an API server that fails, is asked less and less often.
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(inspection.streak)));
        inspection.not_before = Some(now + pause);
        inspection.streak = inspection.streak.saturating_add(1);
        let finding = match finding {
            Ok(finding) => finding,
            Err(error) => return inspection.error = (inspection.streak > TOLERATED_FAILURES).then_some(error),
        };
        (inspection.is_forced, inspection.error) = (false, None);

        let had_drift =
            matches!(self.presence, Presence::Absent | Presence::Unlabelled) || matches!(self.drift, Some(Some(_)));
        match finding {
            Finding::NotFound => {
                store.not_found(&self.key, held_version);
                self.presence = Presence::Absent;
            }
            Finding::Found { sighting, drift } => {
                match &sighting.item {
                    Some(Item::Deployed(live)) => (self.compared, self.drift) = (Some(live.digest), Some(drift)),
                    _ => self.presence = Presence::Unlabelled,
                }
                store.answered(sighting);
            }
        }
        if !had_drift {
            self.repairs.drifted(now);
        }
    }

    pub fn unready(&self) -> Option<&Judged> {
        match &self.presence {
            Presence::Live(judged) if judged.subject.is_some() => Some(judged),
            _ => None,
        }
    }

    pub fn is_extra(&self) -> bool {
        let is_confirmed = self.is_leftover && !self.inspection.is_wanted;
        is_confirmed && matches!(&self.presence, Presence::Live(judged) if !judged.is_spared)
    }

    pub fn is_missing(&self) -> bool {
        let is_excused = self.is_leftover || self.has_completed || self.may_be_missing;
        !is_excused && matches!(self.presence, Presence::Absent | Presence::Unlabelled | Presence::Claimed)
    }

    /// What to apply, or for a leftover to delete, to undo its drift. Only a settled finding is acted on.
    pub fn remedy(&self) -> Option<&Packed> {
        match (&self.presence, &self.drift) {
            _ if self.inspection.is_wanted => None,
            _ if self.is_extra() => Some(&self.desired),
            // It may have run and expired unseen, and must not run twice.
            (Presence::Absent, _) if self.expires => None,
            (Presence::Absent | Presence::Unlabelled, _) if self.is_missing() => Some(&self.desired),
            (Presence::Live(_), Some(Some(drift))) => Some(&drift.remedy),
            _ => None,
        }
    }
}
