//! Works out anew which version each cluster in scope is to get, and what that gives it.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use fleet_bundle::policy::Rules;
use fleet_bundle::rollout::{Stages, Versions};
use fleet_crds::condition::reason;
use fleet_crds::{Bundle, BundleDeployment, BundleVersion, Decisions, StringMap};

use super::BundleReconcile;
use crate::history::versions;
use crate::index::clusters::TargetCluster;
use crate::index::deployments::WaitReason;
use crate::reconcile::deployment::dirty_clusters::Scope;
use crate::reconcile::deployment::restrictions::Restrictor;
use crate::reconcile::deployment::targets::{PreparedBundle, Resolver, Target};

/// What targeting depends on, apart from the clusters and their deployments.
pub struct TargetingInputs {
    pub prepared: Arc<PreparedBundle>,
    pub labels: StringMap,
    pub rules: Rules,
    pub decisions: Decisions,
    pub versions: Arc<[BundleVersion]>,
}

impl TargetingInputs {
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.prepared, &other.prepared)
            && (&self.labels, &self.rules) == (&other.labels, &other.rules)
            && (&self.decisions, &self.versions) == (&other.decisions, &other.versions)
    }
}

impl BundleReconcile<'_> {
    /// Loads the earlier versions that turn out to be needed. One that cannot be deployed changes `inputs`, and with
    /// them what any cluster may get.
    pub(super) async fn retarget(
        &mut self,
        bundle: &Bundle,
        inputs: &mut TargetingInputs,
        scope: &mut Scope,
    ) -> Result<()> {
        let reconciler = self.reconciler;
        loop {
            let versions = reconciler.deployable_versions(&inputs.prepared, bundle, &self.cache.earlier_versions);
            if versions != inputs.versions {
                inputs.versions = versions;
                *scope = Scope::Everything;
            }
            let missing = self.retarget_with_loaded_versions(bundle, inputs, scope);
            if missing.is_empty() {
                return Ok(());
            }
            for id in missing {
                let earlier = reconciler.prepare_earlier(bundle, &inputs.prepared, &id, &inputs.rules).await?;
                self.cache.earlier_versions.insert(id, earlier);
            }
        }
    }

    /// Returns the versions that some cluster is to get, and that are not loaded.
    fn retarget_with_loaded_versions(
        &mut self,
        bundle: &Bundle,
        inputs: &TargetingInputs,
        scope: &Scope,
    ) -> BTreeSet<String> {
        let key = self.key;
        let context = &self.reconciler.context;
        let mappings = &self.reconciler.mappings;
        let newest = &*inputs.prepared;
        let history = versions::with_health(&inputs.versions, bundle);
        let stages = Stages::of(&newest.spec);
        let versions = Versions { newest: &newest.version, history: &history, decisions: &inputs.decisions, stages };
        let mut resolver = Resolver::new(newest, &inputs.rules);
        let mut restrictor = Restrictor::new(key, newest, versions, &self.cache.earlier_versions, &inputs.rules);
        let may_be_slow = resolver.has_values();
        let is_unverified = history.first().is_some_and(|newest| newest.unverified);

        let mut target_of = |cluster: &Arc<TargetCluster>, previous: Option<&Target>| {
            let target = resolver.target(cluster, previous.map(Target::newest))?;
            if versions.are_unrestricted() && !is_unverified {
                return Some(target);
            }
            let existing = context.read_index(|index| index.deployment(key, &cluster.key).cloned());
            let existing = existing.as_ref().map(|existing| &*existing.common);
            let target = restrictor.restrict(target, existing, previous);
            Some(if is_unverified { withhold_unverified(target, existing, &newest.version) } else { target })
        };
        let rollout_state = &mut self.cache.rollout_state;
        let mut work = || match scope {
            Scope::Everything => {
                let candidates = mappings.candidates(bundle, &context.cluster_index);
                let targets = candidates.iter().filter_map(|each| target_of(each, rollout_state.target(&each.key)));
                let targets = targets.collect();
                rollout_state.set_all(targets);
            }
            Scope::Clusters(clusters) => {
                for cluster_key in clusters {
                    let cluster =
                        context.cluster_index.get(cluster_key).filter(|cluster| mappings.reaches(bundle, cluster));
                    let target = cluster.and_then(|cluster| target_of(&cluster, rollout_state.target(cluster_key)));
                    rollout_state.set(cluster_key, target);
                }
            }
        };
        // Templates are the users' own, and may take long.
        if may_be_slow {
            tokio::task::block_in_place(work)
        } else {
            work()
        }
        restrictor.missing
    }
}

/// A newest version whose signature no longer counts stays where it is, and reaches no further cluster.
fn withhold_unverified(target: Target, existing: Option<&BundleDeployment>, newest: &str) -> Target {
    let Ok(resolved) = &target.outcome else { return target };
    let has_it = existing.is_some_and(|existing| {
        existing.version() == Some(newest) || existing.spec.deployment_id == *resolved.deployment_id
    });
    if has_it || target.restriction.is_some() {
        return target;
    }
    let message = format!("version {newest} lacks a signature that is now required");
    Target { outcome: Err(WaitReason::new(reason::UNVERIFIED, message)), ..target }
}
