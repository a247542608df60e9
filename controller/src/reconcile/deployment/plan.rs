//! Computes one cluster's input to the rollout, its desired state, and the write that is due. Pure.

use std::sync::Arc;

use fleet_bundle::rollout::{RolloutTarget, Step};
use fleet_bundle::targeting::is_bookkeeping;
use fleet_crds::condition::reason;
use fleet_crds::labels;
use fleet_crds::labels::annotation::{self, REMOVAL_DUE};
use fleet_crds::{Bundle, BundleDeployment, BundleDeploymentOptions, Key, StringMap, names};
use kube::ResourceExt;

use super::targets::{PreparedBundle, ResolvedBundle, Target};
use super::version_notes;
use crate::compat;
use crate::index::clusters::TargetCluster;
use crate::index::deployments::{DesiredState, WaitReason, Withheld};
use crate::index::predicates::pause;
use crate::removal::restores;

/// One targeted cluster, with all that is known of its deployment.
pub struct Observed {
    pub target: Target,
    pub existing: Option<Arc<BundleDeployment>>,
    /// Its values Secret is the one that it was written with.
    pub values_intact: bool,
    /// The digest of the objects to copy along, or why they cannot be copied.
    pub copies: Result<String, WaitReason>,
    /// The latest write failed. It may have been made all the same.
    pub failed: Option<FailedWrite>,
}

#[derive(Clone)]
pub struct FailedWrite {
    /// `None` while it may be no more than a lost race.
    pub wait_reason: Option<WaitReason>,
    pub was_a_release: bool,
    pub retry_is_due: bool,
}

pub struct Write {
    pub cluster: Arc<TargetCluster>,
    pub existing: Option<Arc<BundleDeployment>>,
    /// Complete but for `spec.valuesHash`.
    pub wanted: BundleDeployment,
    /// `None` if the values Secret stays as it is.
    pub values: Option<ValuesUpdate>,
    pub copy_along: bool,
    /// Set unless it is of the newest version.
    pub earlier_version: Option<Arc<PreparedBundle>>,
}

pub struct ValuesUpdate {
    /// `None` to keep the staged values that are stored.
    pub staged: Option<Arc<ResolvedBundle>>,
    /// The staged values become the current ones.
    pub release: bool,
}

impl Write {
    /// It gives the cluster something new to apply.
    pub fn is_a_release(&self) -> bool {
        self.existing.as_ref().map_or("", |existing| &existing.spec.deployment_id) != self.wanted.spec.deployment_id
    }
}

impl Observed {
    pub fn rollout_target(&self, bundle: &Bundle) -> RolloutTarget {
        let cluster = &self.target.cluster;
        let existing = self.existing.as_deref();
        let current = self.is_current();
        let unchecked = existing.is_some_and(|each| cluster.agent_state.omitted_check(&each.spec.options).is_some());
        let may_have_been_released = !current && self.failed.as_ref().is_some_and(|failed| failed.was_a_release);
        let healthy =
            existing.is_some_and(|existing| existing.is_healthy() && (!current || existing.report_is_current()));
        RolloutTarget {
            has_deployment: existing.is_some(),
            current,
            available: healthy && !may_have_been_released && !(current && unchecked),
            unhealthy: existing.is_some_and(BundleDeployment::is_unhealthy),
            frozen: self.blocking_error().is_some()
                || pause(bundle.spec.paused, cluster).is_some()
                || self.must_wait_to_retry(),
            offline: cluster.agent_state.silent_since.is_some(),
            rolled_back: self.withheld().is_some_and(|withheld| withheld.rollback.is_some()),
        }
    }

    /// `held` says why the rollout keeps clusters waiting.
    pub fn desired(
        &self,
        bundle: &Bundle,
        newest: &PreparedBundle,
        step: Step,
        held: &WaitReason,
        partitions: Vec<usize>,
    ) -> DesiredState {
        let cluster = &self.target.cluster;
        let withheld = self.withheld().cloned();
        if let Some(wait_reason) = self.reason_to_stay() {
            let deployment_id = self.existing.as_ref().map_or("", |existing| &existing.spec.deployment_id).into();
            let blocked_by = Some(wait_reason.clone());
            return DesiredState::Present { deployment_id, blocked_by, partitions, version: Arc::default(), withheld };
        }
        let resolved = match &self.target.outcome {
            Ok(resolved) => resolved,
            Err(error) => return DesiredState::Unknown { error: error.clone(), partitions },
        };
        let waiting = match step {
            Step::WaitForOthers | Step::WaitForPartition => Some(held.clone()),
            Step::Uncovered => {
                Some(WaitReason::new(reason::NO_PARTITION, "no partition of rolloutStrategy covers this cluster"))
            }
            Step::Stage if cluster.agent_state.silent_since.is_some() => {
                Some(WaitReason::new(reason::OFFLINE, "the rollout passes it by until it returns"))
            }
            Step::Stage | Step::Release | Step::Deferred => None,
        };
        let shown_failure = self.failed.as_ref().and_then(|failed| failed.wait_reason.clone());
        let blocked_by = self.blocking_error().or(shown_failure).or(pause(bundle.spec.paused, cluster)).or(waiting);
        // The computed ID is shared wherever it applies, which is on most clusters.
        let deployment_id = match self.staged() {
            Some((id, _)) if *id != *resolved.deployment_id => id.into(),
            _ => resolved.deployment_id.clone(),
        };
        let version = self.target.prepared(newest).version.clone();
        DesiredState::Present { deployment_id, blocked_by, partitions, version, withheld }
    }

    fn withheld(&self) -> Option<&Arc<Withheld>> {
        self.target.restriction.as_ref()?.withheld.as_ref()
    }

    /// Set if there is no version that the cluster may be given.
    fn reason_to_stay(&self) -> Option<&WaitReason> {
        let restriction = self.target.restriction.as_ref()?;
        restriction.version.is_none().then_some(&restriction.wait_reason)
    }

    fn is_current(&self) -> bool {
        self.existing.as_ref().zip(self.staged()).is_some_and(|(existing, (id, _))| existing.spec.deployment_id == id)
    }

    /// Why the deployment cannot be written at all.
    fn blocking_error(&self) -> Option<WaitReason> {
        if let Some(wait_reason) = self.reason_to_stay() {
            return Some(wait_reason.clone());
        }
        if let Err(error) = &self.target.outcome {
            return Some(error.clone());
        }
        if let Err(error) = &self.copies {
            return Some(error.clone());
        }
        if !self.target.cluster.hub_namespace_exists {
            return Some(WaitReason::new(reason::PROGRESSING, "waiting for the hub to create the cluster's namespace"));
        }
        None
    }

    fn must_wait_to_retry(&self) -> bool {
        self.failed.as_ref().is_some_and(|failed| !failed.retry_is_due)
    }

    /// While the inputs are unchanged the stored result is kept, so that neither a timed value nor an upgrade of the
    /// controller causes a redeploy.
    fn reusable(&self) -> Option<&BundleDeployment> {
        if !self.values_intact {
            return None;
        }
        let existing = self.existing.as_deref()?;
        let stands = match existing.annotations().get(annotation::INPUTS) {
            Some(stored) => self.target.inputs.matches(stored),
            None => self.is_fleets_result(existing),
        };
        stands.then_some(existing)
    }

    /// Fleet records no inputs. This is whether it made the deployment from ours, with a result that we would correct.
    fn is_fleets_result(&self, existing: &BundleDeployment) -> bool {
        let Ok(resolved) = &self.target.outcome else { return false };
        let fleets_id = resolved.fleets_id.as_deref().unwrap_or(&resolved.deployment_id);
        let may_be_corrected = resolved.fleets_id.is_some() || self.target.inputs.former.is_some();
        may_be_corrected && compat::deployments::was_made_from(existing, fleets_id, &resolved.options)
    }

    fn staged(&self) -> Option<(&str, &BundleDeploymentOptions)> {
        let resolved = self.target.outcome.as_ref().ok()?;
        Some(match self.reusable() {
            Some(existing) => (&existing.spec.staged_deployment_id, &existing.spec.staged_options),
            None => (&resolved.deployment_id, &resolved.options),
        })
    }

    pub fn write(&self, bundle: &Bundle, newest: &PreparedBundle, step: Step) -> Option<Write> {
        let prepared = self.target.prepared(newest);
        let cluster = &self.target.cluster;
        let existing = self.existing.as_deref();
        let current = self.is_current();
        let staging = matches!(step, Step::Release | Step::Stage | Step::WaitForOthers) || current;
        let staged = if staging && self.blocking_error().is_none() { self.staged() } else { None };
        if self.must_wait_to_retry() || (existing.is_none() && staged.is_none()) {
            return None;
        }
        let mut wanted = BundleDeployment::default();
        wanted.metadata.name = Some(prepared.name.clone());
        wanted.metadata.namespace = Some(cluster.hub_namespace.clone());
        if let Some(existing) = existing {
            wanted.spec = existing.spec.clone();
            wanted.metadata.annotations = existing.metadata.annotations.clone();
        }
        for key in [REMOVAL_DUE, annotation::REMOVAL_DELIBERATE, annotation::REMOVAL_UNPROTECTED] {
            wanted.annotations_mut().remove(key);
        }
        wanted.spec.paused = bundle.spec.paused || cluster.paused;
        wanted.spec.off_schedule = cluster.is_off_schedule();
        wanted.spec.waiting_for_values = false;

        let release = staged.is_some() && (step == Step::Release || current);
        let mut copy_along = false;
        if let Some((deployment_id, options)) = staged {
            // No ClusterGroup is missing, or no deployment ID would have been computed.
            wanted.annotations_mut().remove(annotation::MISSING_REFERENCE);
            wanted.annotations_mut().insert(annotation::INPUTS.into(), self.target.inputs.digest.clone());
            wanted.spec.staged_deployment_id = deployment_id.into();
            wanted.spec.staged_options = options.clone();
        }
        if release {
            let spec = &mut wanted.spec;
            spec.deployment_id = spec.staged_deployment_id.clone();
            spec.options = spec.staged_options.clone();
            spec.correct_drift = spec.options.correct_drift.clone();
            spec.depends_on = prepared.spec.depends_on.clone();
            spec.oci_contents = prepared.is_in_registry;
            spec.helm_chart_options = prepared.spec.helm_op_options.clone();
            if pause(bundle.spec.paused, cluster).is_none() {
                copy_along = record_copies(&mut wanted, self.copies.as_deref().unwrap_or_default());
            } else if let Some(existing) = existing {
                // Nothing is copied now, and a copy that has the new name already may be another tenant's.
                spec.helm_chart_options.clone_from(&existing.spec.helm_chart_options);
                spec.options.downstream_resources.clone_from(&existing.spec.options.downstream_resources);
            }
        }
        wanted.metadata.labels = Some(labels_of(&wanted, existing, bundle, prepared, &cluster.key));
        restores::claim(&mut wanted, cluster);

        let fresh = if self.reusable().is_some() { None } else { self.target.outcome.clone().ok() };
        let values_change = fresh.is_some() || (release && !current);
        let values =
            if staged.is_some() && values_change { Some(ValuesUpdate { staged: fresh, release }) } else { None };
        let same = |existing: &BundleDeployment| {
            (&existing.spec, existing.labels(), existing.annotations())
                == (&wanted.spec, wanted.labels(), wanted.annotations())
        };
        let repairs_values = !self.values_intact && release;
        // A version that changes nothing here is not worth a write, unless the one on record must not stay.
        let is_rollback = self.target.restriction.as_ref().is_some_and(|restriction| restriction.is_rollback);
        let recorded = existing.and_then(BundleDeployment::version);
        let has_other_version = release && recorded.unwrap_or_default() != &*prepared.version;
        let must_record_version = has_other_version && (recorded.is_none() || is_rollback);
        if !repairs_values && !must_record_version && existing.is_some_and(same) {
            return None;
        }
        if has_other_version {
            version_notes::note_new_version(&mut wanted, existing, &prepared.version, is_rollback);
        } else if let Some(existing) =
            existing.filter(|existing| existing.spec.deployment_id != wanted.spec.deployment_id)
        {
            version_notes::note_redeploy(&mut wanted, existing);
        }
        let earlier_version = self.target.earlier_version().cloned();
        Some(Write {
            cluster: cluster.clone(),
            existing: self.existing.clone(),
            wanted,
            values,
            copy_along,
            earlier_version,
        })
    }
}

/// Records the digest of the copies, and returns whether they have changed.
fn record_copies(deployment: &mut BundleDeployment, digest: &str) -> bool {
    const COPIES: &str = "fleet.cattle.io/copies";
    if digest.is_empty() {
        deployment.annotations_mut().remove(COPIES);
        return false;
    }
    let earlier = deployment.annotations_mut().insert(COPIES.into(), digest.into());
    // Without an earlier digest the deployment is new, or Fleet's: either way there is nothing to do again.
    if earlier.as_ref().is_some_and(|earlier| earlier != digest) {
        deployment.spec.downstream_resources_generation += 1;
    }
    earlier.as_deref() != Some(digest)
}

fn labels_of(
    wanted: &BundleDeployment,
    existing: Option<&BundleDeployment>,
    bundle: &Bundle,
    prepared: &PreparedBundle,
    cluster: &Key,
) -> StringMap {
    let mut all = bundle.labels().clone();
    all.retain(|key, _| key.starts_with(labels::PREFIX) || !is_bookkeeping(key));
    // The commit is the one that last changed this deployment.
    let kept = existing.filter(|existing| existing.spec.deployment_id == wanted.spec.deployment_id);
    let commit = kept
        .and_then(|existing| labels::get(existing, labels::COMMIT))
        .or(prepared.commit.as_deref())
        .unwrap_or_default();
    let bundle = Key::of(bundle);
    let content = if wanted.spec.oci_contents { "" } else { names::content_of(&wanted.spec.deployment_id) };
    let own = [
        (labels::BUNDLE_NAME, &*bundle.name),
        (labels::BUNDLE_NAMESPACE, &bundle.namespace),
        (labels::CLUSTER, &cluster.name),
        (labels::CLUSTER_NAMESPACE, &cluster.namespace),
        (labels::MANAGED, "true"),
        (labels::CONTENT_NAME, content),
        (labels::COMMIT, commit),
    ];
    all.extend(own.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.into(), value.into())));
    all
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
