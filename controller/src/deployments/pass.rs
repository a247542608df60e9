//! One pass over a Bundle: observe from memory, decide, tell the ledger, then write.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fleet_bundle::rollout;
use fleet_bundle::targeting::{self, KnownGroup};
use fleet_crds::condition::reason;
use fleet_crds::labels::finalizer;
use fleet_crds::{Bundle, BundleDeployment, Key, Problem};
use futures::{StreamExt, stream};
use kube::ResourceExt;

use super::failures::{Failures, in_words};
use super::owners::Stray;
use super::plan::{self, Observed, Plan, Write};
use super::prepare::warnings;
use super::removal::{self, REMOVAL_DUE};
use super::targets::{self, Prepared, Target, Targets};
use super::writes::Order;
use super::{Deployer, copies, restores};
use crate::ledger::{Desire, Hold, Subject, Targeting};
use crate::sync_report::SourceKey;
use crate::{brake, finalizers};

const CONCURRENT_WRITES: usize = 8;
/// A pass makes this many writes whatever happens, so that a stream of changes cannot starve it. It goes on only while
/// its decisions are current.
const SURE_WRITES: usize = 100;
const DELETED: &str = "its Bundle was deleted";

/// What is kept between the passes over one Bundle.
#[derive(Default)]
pub struct Memory {
    /// With the UID, generation and forced updates that it was made for.
    pub prepared: Option<((String, i64, i64), Arc<Prepared>)>,
    targets: Targets,
    originals: copies::Originals,
    failures: Failures,
    /// A digest of what the ledger was last told, as far as other Bundles may wait for it.
    published: u64,
}

enum Action {
    Write(Box<Write>),
    Remove(Arc<BundleDeployment>, Option<Order>),
    Postpone(Arc<BundleDeployment>),
    Release(Arc<BundleDeployment>),
    CancelOrder(Arc<kube::core::PartialObjectMeta<fleet_crds::BundleRemoval>>),
    Own(Arc<BundleDeployment>, Vec<Stray>),
}

pub struct Pass<'a> {
    deployer: &'a Deployer,
    memory: &'a mut Memory,
    key: &'a Key,
    began: Instant,
    targeting: Targeting,
    desires: BTreeMap<Key, Desire>,
    actions: Vec<(Key, Action)>,
    again: Option<Duration>,
}

impl<'a> Pass<'a> {
    pub async fn run(deployer: &'a Deployer, memory: &'a mut Memory, key: &'a Key) -> Result<Option<Duration>> {
        // The round is read first: whatever changes after this point starts a new one.
        let targeting =
            Targeting { round: deployer.roll_up.ledger(|ledger| ledger.round(key)), ..Targeting::default() };
        let (began, desires, actions) = (Instant::now(), BTreeMap::new(), Vec::new());
        let mut pass = Self { deployer, memory, key, began, targeting, desires, actions, again: None };
        let Some(bundle) = deployer.hub.bundles.get(key) else {
            pass.finish_postponed_removals().await;
            return Ok(pass.again);
        };
        pass.targeting.uid = bundle.uid().unwrap_or_default();
        pass.targeting.generation = bundle.metadata.generation.unwrap_or_default();
        pass.targeting.source = SourceKey::of(&*bundle, &key.namespace);
        let deleted = bundle.metadata.deletion_timestamp.is_some();
        let outcome = if deleted { pass.retire(&bundle).await } else { pass.roll_out(&bundle).await };
        // A failed pass belongs in the status too, unless it only lost a race.
        if let Err(error) = &outcome {
            let lost_race = matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_conflict());
            pass.targeting.problem = Some(match lost_race {
                true => problem(reason::PROGRESSING, "it has just changed, and is looked at again"),
                false => problem(reason::WRITE_FAILED, in_words(error)),
            });
            pass.targeting.settled = false;
        }
        pass.publish();
        outcome.map(|()| pass.again)
    }

    async fn roll_out(&mut self, bundle: &Bundle) -> Result<()> {
        let (deployer, key) = (self.deployer, self.key);
        let plan = match self.decide(bundle).await? {
            Ok(plan) => plan,
            Err(problem) => {
                (self.targeting.problem, self.targeting.settled) = (Some(problem), true);
                return Ok(());
            }
        };
        let Some((_, prepared)) = self.memory.prepared.clone() else { return Ok(()) };
        let needs_content =
            !prepared.content_name.is_empty() && plan.desires.values().any(|desire| desire.deployment_id.is_some());
        deployer.wake_on_health(key, plan.waits_for_health);
        (self.targeting.rollout, self.desires) = (plan.rollout, plan.desires);
        self.targeting.warnings.extend(plan.warnings);
        self.targeting.content_digest = prepared.content_digest.clone();
        self.actions
            .extend(plan.writes.into_iter().map(|write| (write.member.key.clone(), Action::Write(Box::new(write)))));
        self.plan_removals(Some(bundle));

        // Until the writes are made, status must not say Ready.
        self.targeting.settled = self.actions.is_empty() && !plan.unfinished;
        self.publish();
        finalizers::add(&deployer.hub.client, &deployer.hub.bundles, bundle, finalizer::BUNDLE).await?;
        let will_be_read = !self.actions.is_empty() || deployer.contents.is_used(&prepared.content_name);
        if needs_content && will_be_read {
            deployer
                .contents
                .ensure(&prepared.content_name, &bundle.spec.resources)
                .await
                .context("failed to create the Content")?;
        }
        let all_made = self.act().await;
        self.targeting.settled = all_made && !plan.unfinished;
        if plan.unfinished {
            self.again_after(Duration::ZERO);
        }
        Ok(())
    }

    async fn decide(&mut self, bundle: &Bundle) -> Result<Result<Plan, Problem>> {
        let (deployer, key) = (self.deployer, self.key);
        let prepared = match deployer.prepare(bundle, self.memory).await? {
            Ok(prepared) => prepared,
            Err(problem) => return Ok(Err(problem)),
        };
        let (spec, rules) = (&prepared.spec, deployer.hub.rules(&key.namespace));
        if let Err(violation) = rules.check_bundle(spec) {
            return Ok(Err(problem(reason::DISALLOWED, violation.to_string())));
        }
        let candidates = deployer.reach.candidates(bundle, &deployer.roster);
        // Templates are the users' own, and may take long.
        let targets = tokio::task::block_in_place(|| self.memory.targets.update(&prepared, &rules, candidates));
        let facts: Vec<_> = targets.iter().map(|target| &target.member.facts).collect();
        let layout = targeting::validate(spec)
            .and_then(|()| rollout::layout(&spec.rollout_strategy.clone().unwrap_or_default(), &facts));
        let layout = match layout {
            Ok(layout) => layout,
            Err(message) => return Ok(Err(problem(reason::INVALID_SPEC, message))),
        };
        let groups = deployer.hub.cluster_groups.in_namespace(&key.namespace);
        let groups: Vec<_> = groups.iter().map(|group| KnownGroup::of(group)).collect();
        let is_local = targets.iter().all(|target| target.member.key.namespace == key.namespace);
        self.targeting.warnings = warnings(spec, Some(&groups[..]).filter(|_| is_local));
        let changes = targets.iter().flat_map(|target| &target.outcome);
        let wanted = changes.flat_map(|change| copies::wanted(spec, &change.options)).collect();
        deployer
            .read_originals(&mut self.memory.originals, &key.namespace, wanted)
            .await
            .context("failed to read an object to copy")?;

        // Reports that arrive from here on must wake the Bundle, in case this pass decides to wait for them.
        deployer.wake_on_health(key, true);
        let mut existing = deployer.roll_up.ledger(|ledger| ledger.deployments_of(key));
        let observe = |target: Target| {
            let cluster = &target.member.key;
            let existing = existing.remove(cluster).map(|each| Arc::new(each.whole()));
            if let Some(order) = deployer.orders.get(&Key::new(&target.member.hub_namespace, &key.name))
                && existing.is_some()
            {
                self.actions.push((cluster.clone(), Action::CancelOrder(order)));
            }
            if let Some(existing) = &existing {
                let strays = deployer.strays(existing, copies::wanted(spec, &existing.spec.options));
                let action = (!strays.is_empty()).then(|| Action::Own(existing.clone(), strays));
                let may_try = self.memory.failures.get(cluster, self.began).is_none_or(|failed| failed.retry_is_due);
                self.actions.extend(action.filter(|_| may_try).map(|action| (cluster.clone(), action)));
            }
            Observed {
                values_intact: existing.as_deref().is_none_or(|existing| deployer.values_are_intact(existing)),
                copies: self
                    .memory
                    .originals
                    .digest(target.outcome.iter().flat_map(|change| copies::wanted(spec, &change.options))),
                failed: self.memory.failures.get(cluster, self.began),
                existing,
                target,
            }
        };
        let observed: Vec<_> = targets.into_iter().map(observe).collect();
        Ok(Ok(plan::plan(bundle, &prepared, &layout, &observed)))
    }

    /// Deleting a Bundle is deliberate, so its own pause does not hold it. Its finalizer waits for no cluster.
    async fn retire(&mut self, bundle: &Bundle) -> Result<()> {
        self.plan_removals(None);
        self.publish();
        self.act().await;
        let left = self.deployer.roll_up.ledger(|ledger| ledger.deployments_of(self.key));
        if left.values().all(|deployment| deployment.common.annotations().contains_key(REMOVAL_DUE)) {
            let hub = &self.deployer.hub;
            finalizers::remove(&hub.client, &hub.bundles, bundle, finalizer::BUNDLE).await?;
        }
        Ok(())
    }

    /// A deployment whose Bundle is merely absent is left alone: the hub may be half restored.
    async fn finish_postponed_removals(&mut self) {
        let (deployer, key) = (self.deployer, self.key);
        for (cluster, deployment) in deployer.roll_up.ledger(|ledger| ledger.deployments_of(key)) {
            let deployment = Arc::new(deployment.whole());
            if deployer.hub.is_of_this_shard(&*deployment)
                && (deployment.metadata.deletion_timestamp.is_some()
                    || deployment.annotations().contains_key(REMOVAL_DUE))
            {
                self.targeting.source = SourceKey::of(&*deployment, &key.namespace);
                self.plan_removal(None, cluster, deployment);
            }
        }
        deployer.wake_on_health(key, false);
        self.memory.prepared = None;
        if self.desires.is_empty() {
            deployer.roll_up.ledger(|ledger| ledger.forget_targeting(key, self.targeting.round));
            deployer.wake_waiters(&Subject::Bundle(key.clone()), None);
        } else {
            self.publish();
        }
        deployer.note_orphans(key, !self.desires.is_empty());
        self.act().await;
    }

    /// `bundle` is None once it is deleted.
    fn plan_removals(&mut self, bundle: Option<&Bundle>) {
        for (cluster, deployment) in self.deployer.roll_up.ledger(|ledger| ledger.deployments_of(self.key)) {
            if deployment.common.metadata.deletion_timestamp.is_some() || !self.desires.contains_key(&cluster) {
                self.plan_removal(bundle, cluster, Arc::new(deployment.whole()));
            }
        }
    }

    fn plan_removal(&mut self, bundle: Option<&Bundle>, cluster: Key, deployment: Arc<BundleDeployment>) {
        let deployer = self.deployer;
        if deployment.metadata.deletion_timestamp.is_some() {
            if deployment.finalizers().iter().any(|name| name == finalizer::BUNDLE_DEPLOYMENT) {
                self.actions.push((cluster, Action::Release(deployment)));
            }
            return;
        }
        // A deleted Cluster keeps its workloads, and its deployments go with its namespace.
        let Some(member) = deployer.roster.get(&cluster) else {
            self.actions.extend(bundle.is_none().then_some((cluster, Action::Remove(deployment, None))));
            return;
        };
        let doubt = bundle.filter(|_| !member.uninstalling).and_then(|bundle| {
            targeting::doubt_about_groups(&bundle.spec, &member.groups)
                .or_else(|| deployer.reach.doubt(bundle, &cluster.namespace))
                .or_else(|| restores::doubt_about_removal(&deployment, &member))
        });
        // The cluster may have changed since this pass targeted it. That change has queued the next pass.
        let is_wanted_after_all = |bundle: &Bundle| {
            deployer.reach.reaches(bundle, &cluster.namespace)
                && targets::selection(&self.key.name, &bundle.spec, &member).is_some()
        };
        if bundle.is_some_and(is_wanted_after_all) {
            return;
        }
        let is_for_the_brake = bundle.is_some() && doubt.is_none() && !member.uninstalling;
        let braking = is_for_the_brake.then(|| brake::ask(&deployer.hub, &mut self.targeting, &cluster, &deployment));
        let failed = self.memory.failures.get(&cluster, self.began);
        let can_postpone = bundle.is_none() && !deployment.annotations().contains_key(REMOVAL_DUE);
        let hold = if let Some(pause) = plan::pause(bundle.is_some_and(|bundle| bundle.spec.paused), &member) {
            if can_postpone {
                self.actions.push((cluster.clone(), Action::Postpone(deployment)));
            }
            Some(removal::held(pause))
        } else if let Some(doubt) = doubt {
            Some(removal::held(Hold::new(reason::REMOVAL_HELD, doubt)))
        } else if let Some(hold) = braking.flatten() {
            Some(hold)
        } else {
            // Objects may be moving to a sibling, which must reach the cluster first.
            match deployer.mark_of_a_removal(self.key, &cluster, &deployment) {
                Err(wait) => {
                    // A deleted Bundle that lingers would be in the way of a revert.
                    if wait.is_lasting() && can_postpone {
                        self.actions.push((cluster.clone(), Action::Postpone(deployment)));
                    }
                    Some(wait.hold_of_a_removal())
                }
                Ok(mark) => {
                    let reason = bundle.map_or(DELETED.into(), |bundle| removal::reason_for(&bundle.spec, &member));
                    if failed.as_ref().is_none_or(|failed| failed.retry_is_due) {
                        let order = Order { reason, mark, cluster_uid: member.uid.clone() };
                        self.actions.push((cluster.clone(), Action::Remove(deployment, Some(order))));
                    }
                    failed.and_then(|failed| failed.hold)
                }
            }
        };
        self.desires.insert(cluster, Desire::removal(hold));
    }

    /// Answers whether nothing is left to do.
    async fn act(&mut self) -> bool {
        let (deployer, key, actions) = (self.deployer, self.key, std::mem::take(&mut self.actions));
        let (due, round) = (actions.len(), self.targeting.round);
        let is_current = move || deployer.roll_up.ledger(|ledger| ledger.round(key)) == round;
        let mut made = 0..;
        let actions = actions.into_iter().take_while(move |_| made.next() < Some(SURE_WRITES) || is_current());
        let (prepared, originals) = (self.memory.prepared.clone().unwrap_or_default().1, &self.memory.originals);
        let prepared = &prepared;
        let perform = |(cluster, action): (Key, Action)| async move {
            let _turn = deployer.write_turns.acquire().await;
            let is_a_release = matches!(&action, Action::Write(write) if write.is_a_release());
            let outcome = match action {
                Action::Write(write) => deployer.write(key, &prepared.spec, originals, *write).await,
                Action::Remove(deployment, order) => deployer.remove(&deployment, order).await,
                Action::Postpone(deployment) => deployer.postpone_removal(&deployment, DELETED).await,
                Action::Release(deployment) => deployer.release(&deployment).await,
                Action::CancelOrder(order) => deployer.cancel_order(&order).await,
                Action::Own(deployment, strays) => deployer.own(&deployment, strays).await,
            };
            (cluster, is_a_release, outcome)
        };
        let outcomes: Vec<_> = stream::iter(actions).map(perform).buffer_unordered(CONCURRENT_WRITES).collect().await;
        let (failures, complete) = (&mut self.memory.failures, outcomes.len() == due);
        let mut wrote = false;
        for (cluster, is_a_release, outcome) in outcomes {
            wrote = true;
            failures.record(cluster, is_a_release, outcome, Instant::now());
        }
        // What was just published may name failures that are now over, or miss new ones.
        let outdated = (complete && failures.forget_unneeded(self.began)) | wrote;
        let retry = failures.next_retry(Instant::now());
        if let Some(delay) = outdated.then_some(Duration::ZERO).or(retry) {
            self.again_after(delay);
        }
        complete && retry.is_none()
    }

    fn again_after(&mut self, delay: Duration) {
        self.again = Some(self.again.map_or(delay, |earlier| earlier.min(delay)));
    }

    fn publish(&mut self) {
        self.deployer
            .roll_up
            .ledger(|ledger| ledger.set_targeting(self.key, self.targeting.clone(), self.desires.clone()));
        // Only news wakes them, or two Bundles that wait for each other, on different clusters, would never rest.
        let (mut hasher, Targeting { round, generation, problem, .. }) = (DefaultHasher::new(), &self.targeting);
        (round, generation, problem.as_ref().map(|problem| &problem.reason)).hash(&mut hasher);
        for (cluster, desire) in &self.desires {
            (cluster, &desire.deployment_id, desire.hold.as_ref().map(|hold| &hold.message)).hash(&mut hasher);
        }
        if std::mem::replace(&mut self.memory.published, hasher.finish()) != self.memory.published {
            self.deployer.wake_waiters(&Subject::Bundle(self.key.clone()), None);
        }
    }
}

pub fn problem(reason: &str, message: impl Into<String>) -> Problem {
    Problem { reason: reason.into(), message: message.into(), ..Problem::default() }
}
