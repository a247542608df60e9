//! What the monitor holds for one BundleDeployment, and what it wants done next.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fleet_crds::BundleDeploymentOptions;
use fleet_health::drift::Exemptions;
use fleet_health::{DeclaredStatus, Facts, Policy, Verdict};
use fleet_render::Packed;
use tokio::time::Instant;

use super::drift_check::{CheckId, CheckRequest};
use super::health::{self, HealthReport};
use super::object::{MonitoredObject, Presence};
use super::state::Stores;
use super::target::{CachedObject, Snapshot, WatchTarget, parse_version};
use super::{Repair, Tracked, crds};

/// What gets ready this soon needs no explanation, and no watch on its pods.
const EXPLAIN_AFTER: Duration = Duration::from_millis(500);
/// That a pod is starting is worth saying only after this long.
const USUAL_START: Duration = Duration::from_secs(2);
/// How long a change of mere details waits for the next one, before it is reported.
const DETAIL_DELAY: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct MonitoredDeployment {
    pub set_hash: String,
    pub objects: Vec<MonitoredObject>,
    /// Changes when answers to earlier drift checks no longer apply.
    pub epoch: u64,
    pub corrects_drift: bool,
    /// Something has happened since the last `refresh`.
    pub is_stale: bool,
    pub health: Option<HealthReport>,
    /// The watches that it needs.
    pub targets: HashSet<WatchTarget>,
    /// When time alone will change something.
    pub deadline: Option<Instant>,
    /// Only the options that matter here.
    options: BundleDeploymentOptions,
    policy: Policy,
    exemptions: Arc<Exemptions>,
    pub confidential: bool,
    public_images: BTreeSet<String>,
    unready_since: Option<Instant>,
    /// When `on_change` is due.
    report_at: Option<Instant>,
}

impl MonitoredDeployment {
    /// Also returns the responses to the apply, for the stores.
    pub fn new(tracked: Tracked) -> (Self, Vec<(WatchTarget, Snapshot)>) {
        let Tracked { set_hash, options, objects, completed_jobs, confidential, public_images } = tracked;
        let mut deployment = Self { set_hash, confidential, public_images, is_stale: true, ..Self::default() };
        let mut responses = Vec::new();
        for tracked in objects {
            let response = tracked.response.as_ref().map(Packed::unpack);
            let mut object = MonitoredObject::applied(&tracked, response.as_ref());
            match response {
                None => object.has_completed = object.expires && completed_jobs.contains(&object.job_id()),
                Some(response) => {
                    // A CRD's objects in this bundle must not be assessed by its former version while a watch lags.
                    if object.reference.is("apiextensions.k8s.io", "CustomResourceDefinition")
                        && let Some(crd) = crds::applied(&response)
                    {
                        responses.push(crd);
                    }
                    responses.push((object.target.clone(), object.target.snapshot(response)));
                }
            }
            deployment.objects.push(object);
        }
        deployment.set_options(options);
        (deployment, responses)
    }

    /// Returns whether earlier assessments are void.
    pub fn configure(&mut self, options: &BundleDeploymentOptions) -> bool {
        let is_void = self.set_options(options);
        if is_void {
            for object in &mut self.objects {
                object.invalidate();
            }
        }
        is_void
    }

    /// Returns whether an option that bears on health or drift has changed.
    fn set_options(&mut self, options: &BundleDeploymentOptions) -> bool {
        let corrects_drift = options.correct_drift.as_ref().is_some_and(|correction| correction.enabled);
        if self.corrects_drift != corrects_drift {
            self.corrects_drift = corrects_drift;
            self.is_stale = true;
        }
        let options = BundleDeploymentOptions {
            diff: options.diff.clone(),
            ignore: options.ignore.clone(),
            health: options.health.clone(),
            ..BundleDeploymentOptions::default()
        };
        if options == self.options {
            return false;
        }
        let patches = options.diff.as_ref().map(|diff| diff.compare_patches.as_slice()).unwrap_or_default();
        self.exemptions = Arc::new(Exemptions::new(patches));
        for object in &mut self.objects {
            object.may_be_missing = !patches.is_empty() && self.exemptions.may_be_missing(&object.desired.unpack());
        }
        self.policy = Policy::new(&options);
        self.options = options;
        self.is_stale = true;
        true
    }

    pub fn may_show_image(&self, image: &str) -> bool {
        !self.confidential || self.public_images.contains(image)
    }

    /// Takes note of a watch event that may concern it. `before` is what the store held until now.
    pub fn on_object_event(&mut self, index: usize, target: &WatchTarget, snapshot: &Snapshot) {
        let Some(object) = self.objects.get_mut(index).filter(|object| object.target == *target) else { return };
        let is_complete_job = matches!(&snapshot.item, Some(CachedObject::Deployed(live)) if live.is_complete_job);
        // A Job can complete and expire between two assessments.
        object.has_completed = object.expires && is_complete_job;
        self.is_stale = true;
    }

    /// For a pod, a warning or another object that tells why one of its own is unready.
    pub fn on_related_event(&mut self, snapshot: &Snapshot, before: Option<&CachedObject>) {
        let unready = || self.objects.iter().filter_map(MonitoredObject::unready);
        let is_relevant = |item: &CachedObject| match item {
            CachedObject::Pod(pod) => unready().any(|assessment| assessment.owns(pod)),
            _ => true,
        };
        if snapshot.item.as_ref().is_some_and(is_relevant) || before.is_some_and(is_relevant) {
            self.is_stale = true;
        }
    }

    /// Assesses what has changed, and works out which watches are needed. Returns whether to report a change.
    pub fn refresh(&mut self, stores: &Stores, now: Instant) -> bool {
        let classes = stores.get(&WatchTarget::StorageClasses).iter();
        let late_binding_classes = classes.map(|((_, name), _)| name.clone()).collect();
        let mut attributes = Facts { late_binding_classes, ..Facts::default() };
        for object in &mut self.objects {
            // What has not been read counts against being ready.
            attributes.declared_status = object.declared_status(stores).unwrap_or(DeclaredStatus::ReadyCondition);
            object.refresh(stores.get(&object.target), &self.set_hash, &self.policy, &attributes);
        }

        let is_unready = self.objects.iter().any(|object| object.unready().is_some());
        self.unready_since = is_unready.then(|| self.unready_since.unwrap_or(now));
        let end_of = |span| self.unready_since.map(|since| since + span).filter(|end| *end > now);
        let explain_at = end_of(EXPLAIN_AFTER);
        let usual_start_ends = end_of(USUAL_START);
        let health = health::summarize(self, stores, usual_start_ends.is_none());
        let has_changed = self.update_health(health, now);
        self.choose_watch_targets(stores, explain_at.is_none());

        let pauses = self.objects.iter().flat_map(|object| object.pause_ends(now));
        self.deadline = pauses.chain([explain_at, usual_start_ends, self.report_at]).flatten().min();
        self.is_stale = false;
        has_changed
    }

    fn choose_watch_targets(&mut self, stores: &Stores, explains_unready: bool) {
        self.targets.clear();
        for object in &mut self.objects {
            // A pruned object's kind may have left the cluster with it.
            if object.is_pruned && stores.get(&object.target).failure.is_some() {
                object.is_abandoned = true;
            }
            if object.is_abandoned {
                continue;
            }
            self.targets.insert(object.target.clone());
            if matches!(&object.presence, Presence::Live(assessment) if assessment.needs_facts) {
                self.targets.insert(WatchTarget::StorageClasses);
            }
            if let Some(crd) = object.needed_crd() {
                self.targets.insert(crd.clone());
            }
            if let Some(assessment) = object.unready()
                && (explains_unready || assessment.health.verdict == Verdict::Failed)
            {
                self.targets.extend(health::targets_for_cause(&object.reference));
            }
        }
    }

    /// Each report costs a write on the hub, so the passing details of a rollout wait for what follows them.
    fn update_health(&mut self, health: Option<HealthReport>, now: Instant) -> bool {
        match (&self.health, &health) {
            (Some(before), Some(after)) if before == after => {}
            (Some(before), Some(after)) if before.has_outcome_of(after) => {
                self.report_at.get_or_insert(now + DETAIL_DELAY);
            }
            (_, Some(_)) => self.report_at = Some(now),
            (_, None) => {}
        }
        self.health = health;
        self.report_at.take_if(|time| *time <= now).is_some()
    }

    /// The drift checks to start now.
    pub fn take_drift_checks(&mut self, name: &str, stores: &Stores, now: Instant) -> Vec<CheckRequest> {
        let mut requests = Vec::new();
        for (index, object) in self.objects.iter_mut().enumerate() {
            if !object.check.is_due(now) {
                continue;
            }
            object.check.is_running = true;
            let stored_version = match stores.get(&object.target).get(&object.key) {
                Some(CachedObject::Deployed(live)) => parse_version(&live.resource_version),
                _ => 0,
            };
            requests.push(CheckRequest {
                id: CheckId { deployment: name.into(), epoch: self.epoch, index, stored_version },
                reference: object.reference.clone(),
                target: object.target.clone(),
                desired: if object.is_pruned { None } else { Some(object.desired.clone()) },
                set_hash: self.set_hash.clone(),
                exemptions: self.exemptions.clone(),
                confidential: self.confidential,
            });
        }
        requests
    }

    pub fn is_repair_due(&self, now: Instant) -> bool {
        self.corrects_drift && self.objects.iter().any(|object| is_due(object, now))
    }

    pub fn take_repair(&mut self, now: Instant) -> Option<Repair> {
        if !self.is_repair_due(now) {
            return None;
        }
        let mut repair = Repair::default();
        for object in self.objects.iter_mut().filter(|object| is_due(object, now)) {
            let Some(body) = object.correction().map(|correction| correction.unpack()) else { continue };
            if object.is_pruned {
                repair.remove.push(body);
            } else {
                repair.apply.push(body);
            }
            object.repairs.start(now);
        }
        self.is_stale = true;
        Some(repair)
    }

    pub fn repaired(&mut self, outcome: &Result<(), String>, now: Instant) {
        for object in &mut self.objects {
            if object.repairs.finish(outcome, now) {
                object.check_again();
            }
        }
        self.is_stale = true;
    }
}

fn is_due(object: &MonitoredObject, now: Instant) -> bool {
    object.correction().is_some() && object.repairs.paused_until(now).is_none()
}
