//! Reconciles one Bundle: observes from memory, decides, tells the index, and then writes.

mod removals;
mod retarget;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use fleet_bundle::rollout;
use fleet_bundle::targeting::{self, KnownGroup};
use fleet_crds::condition::reason;
use fleet_crds::labels::annotation::DECISIONS;
use fleet_crds::labels::finalizer;
use fleet_crds::{Bundle, BundleDeployment, BundleRemoval, Decisions, Key, Problem};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;

use self::retarget::TargetingInputs;
use super::dirty_clusters::Scope;
use super::failures::Failures;
use super::owners::Unowned;
use super::plan::{Observed, Write};
use super::prepare::{PreparedCache, problem, warnings};
use super::restrictions::EarlierVersions;
use super::rollout_state::{Plan, RolloutState};
use super::targets::Target;
use super::writes::RemovalRequest;
use super::{DeploymentReconciler, copies};
use crate::api::{describe_error, finalizers};
use crate::artifacts;
use crate::index::deployments::{DesiredState, StatusKey, Targeting};
use crate::index::source_key::SourceKey;
use crate::removal::deployment::RemovalCause;

const CONCURRENT_WRITES: usize = 8;
/// Beyond this many writes, a reconcile goes on only while its decisions are current.
const MIN_WRITES_PER_RECONCILE: usize = 100;
const BUNDLE_DELETED: &str = "its Bundle was deleted";

/// What is kept between the reconciles of one Bundle.
#[derive(Default)]
pub struct ReconcileCache {
    pub(super) prepared: PreparedCache,
    earlier_versions: EarlierVersions,
    rollout_state: RolloutState,
    /// If these differ in the next reconcile, or this one failed, all clusters are targeted again.
    targeted_with: Option<TargetingInputs>,
    /// The clusters on which the last reconcile had something to write or to remove.
    unsettled: BTreeSet<Key>,
    originals: copies::Originals,
    failures: Failures,
    published: Published,
}

/// What the index was last told of the Bundle. Removals of other Bundles may wait for any of it to change.
#[derive(Default, PartialEq)]
struct Published {
    targeting_version: u64,
    generation: i64,
    problem_reason: Option<String>,
}

enum Action {
    Write(Box<Write>),
    /// Writes a BundleRemoval, which has the agent uninstall the workloads, and then deletes the deployment.
    Uninstall(Arc<BundleDeployment>, RemovalRequest),
    DeleteWithoutUninstall(Arc<BundleDeployment>),
    /// Notes on the deployment that its removal is due, so that its deleted Bundle need not stay until then.
    PostponeRemoval(Arc<BundleDeployment>),
    RemoveFleetsFinalizer(Arc<BundleDeployment>),
    /// The deployment is wanted again.
    WithdrawRemoval(Arc<PartialObjectMeta<BundleRemoval>>),
    AddOwnerReferences(Arc<BundleDeployment>, Vec<Unowned>),
    GrantRegistryAccess(Arc<BundleDeployment>),
}

pub struct BundleReconcile<'a> {
    reconciler: &'a DeploymentReconciler,
    cache: &'a mut ReconcileCache,
    key: &'a Key,
    began: Instant,
    targeting: Targeting,
    /// The clusters that `desired_states` speaks for.
    scope: Scope,
    desired_states: BTreeMap<Key, DesiredState>,
    actions: Vec<(Key, Action)>,
    requeue_after: Option<Duration>,
}

impl<'a> BundleReconcile<'a> {
    pub async fn run(
        reconciler: &'a DeploymentReconciler,
        cache: &'a mut ReconcileCache,
        key: &'a Key,
    ) -> Result<Option<Duration>> {
        // The version is read first, so that whatever changes from here on makes this reconcile's result stale.
        let version = reconciler.context.read_index(|index| index.targeting_version(key));
        let began = Instant::now();
        // Reports that arrive from here on must wake the Bundle, in case this reconcile decides to wait for them.
        reconciler.wake_on_health(key, true);
        let mut dirty_clusters = reconciler.dirty_clusters.take(key);
        dirty_clusters.add(std::mem::take(&mut cache.unsettled));
        dirty_clusters.add(cache.failures.clusters());
        let targeted_with = cache.targeted_with.take();
        let mut this = Self {
            reconciler,
            cache,
            key,
            began,
            targeting: Targeting { version, ..Targeting::default() },
            scope: Scope::Everything,
            desired_states: BTreeMap::new(),
            actions: Vec::new(),
            requeue_after: None,
        };
        let Some(bundle) = reconciler.context.bundles.get(key) else {
            this.finish_postponed_removals().await;
            return Ok(this.requeue_after);
        };
        this.targeting.uid = bundle.uid().unwrap_or_default();
        this.targeting.generation = bundle.metadata.generation.unwrap_or_default();
        this.targeting.source = SourceKey::of(&*bundle, &key.namespace);
        let outcome = if bundle.metadata.deletion_timestamp.is_some() {
            this.delete_deployments(&bundle).await
        } else {
            this.roll_out(&bundle, dirty_clusters, targeted_with).await
        };
        if let Err(error) = &outcome {
            this.targeting.problem = Some(problem_of(error));
            this.targeting.settled = false;
            this.cache.targeted_with = None;
        }
        this.publish();
        outcome?;
        Ok(this.requeue_after)
    }

    async fn roll_out(
        &mut self,
        bundle: &Bundle,
        dirty_clusters: Scope,
        targeted_with: Option<TargetingInputs>,
    ) -> Result<()> {
        let reconciler = self.reconciler;
        let key = self.key;
        let plan = match self.decide(bundle, dirty_clusters, targeted_with).await? {
            Ok(plan) => plan,
            Err(problem) => {
                reconciler.wake_on_health(key, false);
                self.targeting.problem = Some(problem);
                self.targeting.settled = true;
                return Ok(());
            }
        };
        let Some(prepared) = self.cache.prepared.latest() else { return Ok(()) };
        let has_content = !prepared.content_name.is_empty() && !prepared.is_in_registry;
        let needs_content = has_content && self.cache.rollout_state.resolved_bundles().next().is_some();
        reconciler.wake_on_health(key, plan.waits_for_health);
        self.targeting.rollout = plan.rollout;
        self.desired_states = plan.desired_states;
        self.targeting.warnings.extend(plan.warnings);
        if !prepared.is_in_registry {
            self.targeting.content_digest = prepared.content_digest.clone();
        }
        // A write grants what the deployment then needs.
        let written: BTreeSet<_> = plan.writes.iter().map(|write| &write.cluster.key).collect();
        self.actions
            .retain(|(key, action)| !matches!(action, Action::GrantRegistryAccess(_)) || !written.contains(key));
        for write in plan.writes {
            self.actions.push((write.cluster.key.clone(), Action::Write(Box::new(write))));
        }
        self.plan_removals(RemovalCause::Untargeted(bundle));
        self.cache.unsettled.extend(self.actions.iter().map(|(cluster_key, _)| cluster_key.clone()));

        // Until the writes are made, status must not say Ready.
        self.targeting.settled = self.actions.is_empty() && !plan.unfinished;
        self.publish();
        finalizers::add(&reconciler.context.client, &reconciler.context.bundles, bundle, finalizer::BUNDLE).await?;
        let will_be_read = !self.actions.is_empty() || reconciler.contents.is_used(&prepared.content_name);
        if needs_content && will_be_read {
            reconciler
                .contents
                .ensure(&prepared.content_name, &bundle.spec.resources)
                .await
                .context("failed to create the Content")?;
        }
        let all_made = self.act().await;
        self.targeting.settled = all_made && !plan.unfinished;
        if let Some(end) = plan.soak_ends {
            self.requeue_within(Timestamp::now().duration_until(end).try_into().unwrap_or_default());
        }
        if plan.unfinished {
            self.requeue_within(Duration::ZERO);
        }
        Ok(())
    }

    /// A `Problem` leaves every deployment of the Bundle as it is, and is not retried until something changes.
    async fn decide(
        &mut self,
        bundle: &Bundle,
        dirty_clusters: Scope,
        earlier: Option<TargetingInputs>,
    ) -> Result<Result<Plan, Problem>> {
        let reconciler = self.reconciler;
        let key = self.key;
        let prepared = match reconciler.prepare(bundle, &mut self.cache.prepared).await? {
            Ok(prepared) => prepared,
            Err(problem) => return Ok(Err(problem)),
        };
        if let Some(id) = bundle.spec.artifact() {
            let storage = reconciler.context.artifacts.storage(&Key::new(&key.namespace, id)).await?;
            self.targeting.oci_reference = storage.address_of(id);
        }
        let spec = &prepared.spec;
        let rules = reconciler.context.rules(&key.namespace);
        if let Err(violation) = rules.check_bundle_name(&key.name).and_then(|()| rules.check_bundle(spec)) {
            return Ok(Err(problem(reason::DISALLOWED, violation.to_string())));
        }
        let Ok(decisions) = Decisions::of(bundle) else {
            let message = format!("its annotation {DECISIONS} is damaged; delete it, and promote or roll back anew");
            return Ok(Err(problem(reason::INVALID_SPEC, message)));
        };
        let versions = reconciler.deployable_versions(&prepared, bundle, &self.cache.earlier_versions);
        let mut inputs =
            TargetingInputs { prepared: prepared.clone(), labels: bundle.labels().clone(), rules, decisions, versions };
        let mut scope = dirty_clusters;
        if !earlier.is_some_and(|earlier| earlier.is_same(&inputs)) {
            scope = Scope::Everything;
            self.cache.earlier_versions.clear();
        }
        self.retarget(bundle, &mut inputs, &mut scope).await?;
        self.targeting.versions = inputs.versions.clone();
        let attributes = self.cache.rollout_state.attributes();
        if let Err(message) = targeting::check_limits(spec, attributes.iter().copied()) {
            return Ok(Err(problem(reason::DISALLOWED, message)));
        }
        let layout = targeting::validate(spec)
            .and_then(|()| rollout::layout(&spec.rollout_strategy.clone().unwrap_or_default(), &attributes));
        let mut layout = match layout {
            Ok(layout) => layout,
            Err(message) => return Ok(Err(problem(reason::INVALID_SPEC, message))),
        };
        layout.is_rollback =
            self.targeting.source.as_ref().is_some_and(|source| reconciler.context.is_rolling_back(source));
        let groups = reconciler.context.cluster_groups.in_namespace(&key.namespace);
        let groups: Vec<_> = groups.iter().map(|group| KnownGroup::of(group)).collect();
        let is_local = reconciler.mappings.is_local(bundle)
            || attributes.iter().all(|cluster| *cluster.namespace == *key.namespace);
        let known_groups = if is_local { Some(groups.as_slice()) } else { None };
        self.targeting.warnings = warnings(spec, known_groups);
        let changes = self.cache.rollout_state.resolved_bundles();
        let wanted = changes
            .flat_map(|(target, change)| copies::wanted(&target.prepared(&prepared).spec, &change.options))
            .collect();
        reconciler
            .read_originals(&mut self.cache.originals, &key.namespace, wanted)
            .await
            .context("failed to read an object to copy")?;

        let observe = |target: &Target| {
            let cluster_key = &target.cluster.key;
            let spec = &target.prepared(&prepared).spec;
            let existing = reconciler.context.read_index(|index| index.deployment(key, cluster_key).cloned());
            let existing = existing.map(|each| Arc::new(each.to_deployment()));
            if let Some(removal) = reconciler.removals.get(&Key::new(&target.cluster.hub_namespace, &key.name))
                && existing.is_some()
            {
                self.actions.push((cluster_key.clone(), Action::WithdrawRemoval(removal)));
            }
            let failed = self.cache.failures.get(cluster_key, self.began);
            if let Some(existing) = &existing {
                let unowned = reconciler.unowned(existing, copies::wanted(spec, &existing.spec.options));
                let may_try = failed.as_ref().is_none_or(|failed| failed.retry_is_due);
                if may_try && !unowned.is_empty() {
                    self.actions.push((cluster_key.clone(), Action::AddOwnerReferences(existing.clone(), unowned)));
                }
                if may_try && reconciler.lacks_registry_access(existing) {
                    self.actions.push((cluster_key.clone(), Action::GrantRegistryAccess(existing.clone())));
                }
            }
            let copies = match &target.outcome {
                Ok(resolved) => self.cache.originals.digest(copies::wanted(spec, &resolved.options)),
                Err(_) => Ok(String::new()),
            };
            Observed {
                values_intact: existing.as_deref().is_none_or(|existing| reconciler.values_are_intact(existing)),
                copies,
                failed,
                existing,
                target: target.clone(),
            }
        };
        let mut plan = self.cache.rollout_state.plan(bundle, &prepared, &layout, Timestamp::now(), observe);
        scope.add(plan.desired_states.keys().cloned());
        self.scope = scope;
        // A cluster that an automatic rollback has spared is taken back once it fails.
        let is_condemned = |version: &str| inputs.decisions.rollbacks_of(version).any(|rollback| rollback.automatic);
        plan.waits_for_health |= reconciler.context.read_index(|index| {
            index
                .bundles
                .get(key)
                .is_some_and(|entry| entry.versions.sum(|_, version| is_condemned(version)).reached > 0)
        });
        self.cache.targeted_with = Some(inputs);
        Ok(Ok(plan))
    }

    /// Carries out the planned actions, and returns whether nothing is left to do.
    async fn act(&mut self) -> bool {
        let reconciler = self.reconciler;
        let key = self.key;
        let actions = std::mem::take(&mut self.actions);
        let planned_count = actions.len();
        let planned_version = self.targeting.version;
        let plan_is_current =
            move || reconciler.context.read_index(|index| index.targeting_version(key)) == planned_version;

        // Always make some progress, so that a stream of changes cannot starve this Bundle.
        let actions = actions
            .into_iter()
            .enumerate()
            .take_while(move |(started, _)| *started < MIN_WRITES_PER_RECONCILE || plan_is_current());
        let prepared = &self.cache.prepared.latest().unwrap_or_default();
        let originals = &self.cache.originals;
        let perform = |(_, (cluster_key, action)): (usize, (Key, Action))| async move {
            let _permit = reconciler.write_permits.acquire().await;
            let is_a_release = matches!(&action, Action::Write(write) if write.is_a_release());
            let outcome = match action {
                Action::Write(write) => reconciler.write(key, &prepared.spec, originals, *write).await,
                Action::Uninstall(deployment, request) => reconciler.uninstall(&deployment, request).await,
                Action::DeleteWithoutUninstall(deployment) => reconciler.delete_deployment(&deployment).await,
                Action::PostponeRemoval(deployment) => reconciler.postpone_removal(&deployment, BUNDLE_DELETED).await,
                Action::RemoveFleetsFinalizer(deployment) => reconciler.remove_fleets_finalizer(&deployment).await,
                Action::WithdrawRemoval(removal) => reconciler.withdraw_removal(&removal).await,
                Action::AddOwnerReferences(deployment, unowned) => {
                    reconciler.add_owner_references(&deployment, unowned).await
                }
                Action::GrantRegistryAccess(deployment) => reconciler.grant_registry_access(&deployment).await,
            };
            (cluster_key, is_a_release, outcome)
        };
        let outcomes: Vec<_> = stream::iter(actions).map(perform).buffer_unordered(CONCURRENT_WRITES).collect().await;

        let attempted_all = outcomes.len() == planned_count;
        let attempted_any = !outcomes.is_empty();
        let failures = &mut self.cache.failures;
        for (cluster_key, is_a_release, outcome) in outcomes {
            failures.record(cluster_key, is_a_release, outcome, Instant::now());
        }
        let forgot_failures = attempted_all && failures.forget_unneeded(self.began);
        let retry = failures.next_retry(Instant::now());
        if attempted_any || forgot_failures {
            // What the index was just told may name failures that are now over, or miss new ones.
            self.requeue_within(Duration::ZERO);
        } else if let Some(delay) = retry {
            self.requeue_within(delay);
        }
        attempted_all && retry.is_none()
    }

    fn requeue_within(&mut self, delay: Duration) {
        self.requeue_after = Some(self.requeue_after.map_or(delay, |earlier| earlier.min(delay)));
    }

    /// Tells the index what is desired, from which the statuses follow.
    fn publish(&mut self) {
        let targeting = self.targeting.clone();
        let desired_states = self.desired_states.clone();
        let has_changed = self.reconciler.context.update_index(|index| match &self.scope {
            Scope::Everything => index.set_targeting(self.key, targeting, desired_states),
            Scope::Clusters(clusters) => index.amend_targeting(self.key, targeting, clusters, desired_states),
        });
        let published = Published {
            targeting_version: self.targeting.version,
            generation: self.targeting.generation,
            problem_reason: self.targeting.problem.as_ref().map(|problem| problem.reason.clone()),
        };
        // Only a change wakes the waiters. Otherwise two Bundles that wait for each other, on different clusters, would
        // never come to rest.
        if has_changed || published != self.cache.published {
            self.cache.published = published;
            self.reconciler.wake_waiters(&StatusKey::Bundle(self.key.clone()), None);
        }
    }
}

/// A failed reconcile shows in the status, unless it only lost a race.
fn problem_of(error: &anyhow::Error) -> Problem {
    if let Some(error) = error.downcast_ref::<artifacts::Error>() {
        return problem(error.reason(), error.to_string());
    }
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) if status.is_conflict() => {
            problem(reason::PROGRESSING, "it has just changed, and is looked at again")
        }
        _ => problem(reason::WRITE_FAILED, describe_error(error)),
    }
}
