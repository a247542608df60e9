//! What the monitor holds for one BundleDeployment, and what it wants done next.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use fleet_crds::BundleDeploymentOptions;
use fleet_health::drift::Exemptions;
use fleet_health::{DeclaredStatus, Facts, Policy, Verdict};
use tokio::time::Instant;

use super::inspection::{Request, Ticket};
use super::member::{Member, Presence};
use super::observation::{self, Observation};
use super::source::{Item, Sighting, Source, parse_version};
use super::state::Stores;
use super::{Repair, Tracked, definitions};

/// What gets ready this soon needs no explanation, and no watch on its pods.
const PATIENCE: Duration = Duration::from_millis(500);
/// That a pod is starting is worth saying only after this long.
const USUAL_START: Duration = Duration::from_secs(2);
const DETAIL_DELAY: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Deployment {
    pub set_hash: String,
    pub members: Vec<Member>,
    /// Changes when answers to earlier inspections no longer apply.
    pub epoch: u64,
    pub corrects_drift: bool,
    /// Something has happened since the last `refresh`.
    pub is_stale: bool,
    pub observation: Option<Observation>,
    pub sources: HashSet<Source>,
    /// When time alone will change something.
    pub deadline: Option<Instant>,
    /// Only the options that matter here.
    options: BundleDeploymentOptions,
    policy: Policy,
    exemptions: Arc<Exemptions>,
    confidential: bool,
    unready_since: Option<Instant>,
    announce_at: Option<Instant>,
}

impl Deployment {
    /// Also gives the responses, for the stores.
    pub fn new(tracked: Tracked) -> (Self, Vec<(Source, Sighting)>) {
        let Tracked { set_hash, options, objects, completed_jobs, confidential } = tracked;
        let mut deployment = Self { set_hash, confidential, is_stale: true, ..Self::default() };
        let mut responses = Vec::new();
        for object in objects {
            let mut member = Member::new(&object, false);
            member.has_completed =
                member.expires && object.response.is_none() && completed_jobs.contains(&member.job_id());
            if let Some(response) = &object.response
                && member.reference.is("apiextensions.k8s.io", "CustomResourceDefinition")
            {
                // Its objects in this bundle must not be judged by the former definition while a watch lags.
                responses.extend(definitions::applied(response));
            }
            responses.extend(object.response.map(|response| (member.source.clone(), member.source.sight(response))));
            deployment.members.push(member);
        }
        deployment.adopt(options);
        (deployment, responses)
    }

    /// Returns whether earlier judgements are void.
    pub fn configure(&mut self, options: &BundleDeploymentOptions) -> bool {
        let is_void = self.adopt(options);
        if is_void {
            self.members.iter_mut().for_each(Member::reconsider);
        }
        is_void
    }

    fn adopt(&mut self, options: &BundleDeploymentOptions) -> bool {
        let corrects_drift = options.correct_drift.as_ref().is_some_and(|correction| correction.enabled);
        self.is_stale |= std::mem::replace(&mut self.corrects_drift, corrects_drift) != corrects_drift;
        let (diff, ignore, health) = (options.diff.clone(), options.ignore.clone(), options.health.clone());
        let options = BundleDeploymentOptions { diff, ignore, health, ..BundleDeploymentOptions::default() };
        if options == self.options {
            return false;
        }
        let patches = options.diff.as_ref().map(|diff| diff.compare_patches.as_slice()).unwrap_or_default();
        self.exemptions = Arc::new(Exemptions::new(patches));
        for member in &mut self.members {
            member.may_be_missing = !patches.is_empty() && self.exemptions.may_be_missing(&member.desired.unpack());
        }
        (self.policy, self.options, self.is_stale) = (Policy::new(&options), options, true);
        true
    }

    /// Takes note of a watch event that may concern it. `before` is what the store held until now.
    pub fn notice(&mut self, source: &Source, sighting: &Sighting, before: Option<&Item>) {
        if matches!(source, Source::Deployed(_)) {
            let is_complete_job = matches!(&sighting.item, Some(Item::Deployed(live)) if live.is_complete_job);
            for member in
                self.members.iter_mut().filter(|member| member.key == sighting.key && member.source == *source)
            {
                // A Job can complete and expire between two judgements.
                member.has_completed = member.expires && is_complete_job;
                self.is_stale = true;
            }
        } else if self.sources.contains(source) {
            let subjects = || self.members.iter().filter_map(|member| member.unready()?.subject.as_ref());
            self.is_stale |= sighting.item.iter().chain(before).any(|item| match item {
                Item::Pod(pod) => subjects().any(|subject| subject.owns(pod)),
                _ => true,
            });
        }
    }

    /// Judges what has changed, and works out the sources that are needed. Returns whether to announce a change.
    pub fn refresh(&mut self, stores: &Stores, now: Instant) -> bool {
        let classes = stores.get(&Source::StorageClasses).iter();
        let late_binding_classes = classes.map(|((_, name), _)| name.clone()).collect();
        let mut facts = Facts { late_binding_classes, ..Facts::default() };
        for member in &mut self.members {
            // What has not been read counts against being ready.
            facts.declared_status = member.declared_status(stores).unwrap_or(DeclaredStatus::ReadyCondition);
            member.refresh(stores.get(&member.source), &self.set_hash, &self.policy, &facts);
        }

        let is_unready = self.members.iter().any(|member| member.unready().is_some());
        self.unready_since = is_unready.then(|| self.unready_since.unwrap_or(now));
        let until = |span| self.unready_since.map(|since| since + span).filter(|end| *end > now);
        let (patient_until, starting_until) = (until(PATIENCE), until(USUAL_START));
        let observation = observation::observe(self, stores, starting_until.is_none());
        let has_news = self.take_observation(observation, now);

        self.sources.clear();
        for member in &mut self.members {
            // A leftover's kind may have left the cluster with it.
            member.is_abandoned |= member.is_leftover && stores.get(&member.source).failure.is_some();
            if member.is_abandoned {
                continue;
            }
            self.sources.insert(member.source.clone());
            if matches!(&member.presence, Presence::Live(judged) if judged.needs_facts) {
                self.sources.insert(Source::StorageClasses);
            }
            self.sources.extend(member.needed_definition().cloned());
            if member
                .unready()
                .is_some_and(|judged| patient_until.is_none() || judged.health.verdict == Verdict::Failed)
            {
                self.sources.extend(observation::explaining(&member.reference));
            }
        }

        let pauses = self.members.iter().flat_map(|member| {
            let inspection = member.inspection.not_before.filter(|end| *end > now);
            [inspection, member.remedy().and_then(|_| member.repairs.paused_until(now))]
        });
        self.deadline = pauses.chain([patient_until, starting_until, self.announce_at]).flatten().min();
        self.is_stale = false;
        has_news
    }

    /// Each announcement costs a write on the hub, so the passing details of a rollout wait for what follows them.
    fn take_observation(&mut self, observation: Option<Observation>, now: Instant) -> bool {
        match (&self.observation, &observation) {
            (Some(before), Some(after)) if before == after => {}
            (Some(before), Some(after)) if before.has_outcome_of(after) => {
                self.announce_at.get_or_insert(now + DETAIL_DELAY);
            }
            (_, Some(_)) => self.announce_at = Some(now),
            (_, None) => {}
        }
        self.observation = observation;
        self.announce_at.take_if(|time| *time <= now).is_some()
    }

    /// The inspections to start now.
    pub fn take_inspections(&mut self, name: &str, stores: &Stores, now: Instant) -> Vec<Request> {
        let due = self.members.iter_mut().enumerate().filter(|(_, Member { inspection, .. })| {
            inspection.is_wanted && !inspection.is_running && inspection.not_before.is_none_or(|start| start <= now)
        });
        let requests = due.map(|(index, member)| {
            member.inspection.is_running = true;
            let held_version = match stores.get(&member.source).get(&member.key) {
                Some(Item::Deployed(live)) => parse_version(&live.resource_version),
                _ => 0,
            };
            Request {
                ticket: Ticket { deployment: name.into(), epoch: self.epoch, index, held_version },
                reference: member.reference.clone(),
                source: member.source.clone(),
                desired: (!member.is_leftover).then(|| member.desired.clone()),
                set_hash: self.set_hash.clone(),
                exemptions: self.exemptions.clone(),
                confidential: self.confidential,
            }
        });
        requests.collect()
    }

    pub fn is_repair_due(&self, now: Instant) -> bool {
        self.corrects_drift && self.members.iter().any(|member| is_due(member, now))
    }

    pub fn take_repair(&mut self, now: Instant) -> Option<Repair> {
        if !self.is_repair_due(now) {
            return None;
        }
        let mut repair = Repair::default();
        for member in self.members.iter_mut().filter(|member| is_due(member, now)) {
            let writes = if member.is_leftover { &mut repair.remove } else { &mut repair.apply };
            writes.extend(member.remedy().map(|remedy| remedy.unpack()));
            member.repairs.start(now);
        }
        self.is_stale = true;
        Some(repair)
    }

    pub fn repaired(&mut self, outcome: &Result<(), String>, now: Instant) {
        for member in &mut self.members {
            if member.repairs.finish(outcome, now) {
                member.inspect_again();
            }
        }
        self.is_stale = true;
    }
}

fn is_due(member: &Member, now: Instant) -> bool {
    member.remedy().is_some() && member.repairs.paused_until(now).is_none()
}
