//! An agent that takes one step of a reconcile at a time, on a cluster that is a map.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_crds::BundleDeployment;
use fleet_crds::change::SyncMarker;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::super::contents::CascadingDeletions;
use super::super::decision::{Decision, LeaveReason, WaitReason, decide};
use super::super::other_bundles::{LastAttempt, OtherBundle, OtherBundles};
use super::super::request::{Cause, DeletionRequest};
use super::Fault;
use super::hub::{Hub, source_of};
use crate::context::claims::Claims;
use crate::context::markers;
use crate::context::siblings::Source;
use crate::deployment::DeploymentExt;
use crate::desired::restored_hub;
use crate::object::ObjectRef;
use crate::release::ownership;
use crate::release::{Progress, ReleaseKey};

#[derive(Default)]
pub struct Agent {
    fault: Option<Fault>,
    pub approves_all: bool,
    pub deletions: usize,
    cluster: BTreeMap<ObjectRef, Live>,
    releases: BTreeMap<String, Release>,
    volatile: Volatile,
}

/// What a restart loses.
#[derive(Default)]
struct Volatile {
    claims: Claims,
    /// The deployment ID at which each bundle has stopped, and whether that was for a dependency.
    stopped: BTreeMap<String, (String, bool)>,
    present_at_start: BTreeSet<String>,
}

struct Live {
    /// None for a Namespace that was made for its contents, or left to them.
    owner: Option<String>,
    written_at: u64,
}

#[derive(Default)]
struct Release {
    progress: Progress,
    manifest: BTreeSet<ObjectRef>,
    pending: BTreeSet<ObjectRef>,
}

impl Agent {
    pub fn new(fault: Option<Fault>) -> Self {
        Self { fault, ..Self::default() }
    }

    pub fn restart(&mut self, hub: &Hub) {
        self.volatile = Volatile { present_at_start: hub.deployments.keys().cloned().collect(), ..Volatile::default() };
    }

    /// All that belongs to a bundle, but for the releases that a restored hub has forgotten, which are left.
    pub fn objects_in_care(&self, hub: &Hub) -> BTreeSet<ObjectRef> {
        let is_unclaimed = |owner: &String| self.releases.contains_key(owner) && !hub.deployments.contains_key(owner);
        let owned =
            self.cluster.iter().filter(|(_, live)| live.owner.as_ref().is_some_and(|owner| !is_unclaimed(owner)));
        owned.map(|(reference, _)| reference.clone()).collect()
    }

    pub fn reconcile(&mut self, name: &str, hub: &mut Hub) -> Result<(), String> {
        let Some(deployment) = hub.deployments.get(name) else { return self.uninstall(name, hub) };
        let id = &deployment.spec.deployment_id;
        let folder = hub.folder(deployment);
        let release = self.releases.get(name);
        let is_applied = release.is_some_and(|release| release.progress.deployment_id == *id);
        if let Some(release) = release
            && self.volatile.claims.desired(name).is_none()
        {
            self.volatile.claims.register_desired_objects(
                name,
                &release.progress.deployment_id,
                "default",
                release.manifest.iter(),
            );
        } else if !is_applied && (!folder.renders || self.suspects_restored_hub(deployment, hub)) {
            self.volatile.stopped.insert(name.to_owned(), (id.clone(), folder.awaits_dependency));
        } else if !self.volatile.claims.has_registered(name, id) {
            self.volatile.claims.register_desired_objects(name, id, "default", folder.objects.iter());
            self.volatile.present_at_start.remove(name);
        } else if is_applied {
            self.delete_pending(
                &DeletionRequest::for_deployment(deployment, deployment.release_key(), Cause::Prune),
                hub,
            )?;
        } else if !folder.awaits_dependency {
            self.apply(deployment, hub);
        }
        Ok(())
    }

    fn suspects_restored_hub(&self, deployment: &BundleDeployment, hub: &Hub) -> bool {
        let Some(release) = self.releases.get(deployment.name()) else { return false };
        let siblings = hub.deployments.values().filter(|other| source_of(other.name()) == source_of(deployment.name()));
        let newest = SyncMarker::newest(siblings.map(|other| &other.metadata));
        self.fault != Some(Fault::TrustsRestoredHub)
            && restored_hub::check_may_replace(deployment, newest, &release.progress).is_err()
    }

    fn apply(&mut self, deployment: &BundleDeployment, hub: &Hub) {
        let name = deployment.name();
        let objects = &hub.folder(deployment).objects;
        let is_contested = |object: &ObjectRef| {
            let owner = self.cluster.get(object).and_then(|live| live.owner.as_deref());
            let holder = owner.filter(|owner| *owner != name && hub.deployments.contains_key(*owner));
            holder.is_some_and(|holder| {
                self.volatile.claims.desired(holder).is_none_or(|desired| desired.has(&object.identity()))
            })
        };
        if objects.iter().any(is_contested) {
            return;
        }
        let sequence = deployment.sync_marker().unwrap().sequence;
        for object in objects {
            if !object.namespace.is_empty() {
                self.cluster
                    .entry(ObjectRef::for_namespace(&object.namespace))
                    .or_insert(Live { owner: None, written_at: 0 });
            }
            self.cluster.insert(object.clone(), Live { owner: Some(name.to_owned()), written_at: sequence });
        }
        let release = self.releases.entry(name.to_owned()).or_default();
        release.pending = &(&release.pending | &release.manifest) - objects;
        release.manifest.clone_from(objects);
        release.progress.deployment_id.clone_from(&deployment.spec.deployment_id);
        release.progress.deployment_uid = deployment.uid().unwrap();
        release.progress.sequence = sequence;
    }

    fn uninstall(&mut self, name: &str, hub: &mut Hub) -> Result<(), String> {
        self.volatile.claims.withdraw(name);
        self.volatile.stopped.remove(name);
        let Some(removal) = hub.removals.get(name) else { return Ok(()) };
        if let Some(release) = self.releases.get_mut(name)
            && !restored_hub::is_outdated(removal, &release.progress)
        {
            release.pending.append(&mut release.manifest);
            release.progress.deployment_id.clear();
            self.delete_pending(&DeletionRequest::for_removal(removal), hub)?;
            if !self.releases[name].pending.is_empty() {
                return Ok(());
            }
            self.releases.remove(name);
        }
        hub.removals.remove(name);
        Ok(())
    }

    fn delete_pending(&mut self, request: &DeletionRequest, hub: &Hub) -> Result<(), String> {
        // Namespaces go last.
        let mut pending = Vec::from_iter(self.releases[&request.bundle].pending.clone());
        pending.sort_by_key(ObjectRef::is_namespace_or_crd);
        for object in pending {
            let decision = self.decide(request, &object, hub);
            match decision {
                Decision::Delete => self.delete(&object, hub)?,
                Decision::Leave(LeaveReason::InUse) => self.cluster.get_mut(&object).unwrap().owner = None,
                _ => {}
            }
            let is_handover = matches!(decision, Decision::Wait(WaitReason::Handover { .. }));
            if !decision.is_pending() || (is_handover && self.fault == Some(Fault::ForgetsHandovers)) {
                self.releases.get_mut(&request.bundle).unwrap().pending.remove(&object);
            }
        }
        Ok(())
    }

    fn decide(&self, request: &DeletionRequest, object: &ObjectRef, hub: &Hub) -> Decision {
        if !self.cluster.contains_key(object) {
            return Decision::Leave(LeaveReason::NotOwned);
        }
        let looks_inside = self.fault != Some(Fault::UnreadWantsNothing);
        let seen_inside = if looks_inside { self.inside(object) } else { Vec::new() };
        let contents = seen_inside.iter().map(|each| self.read(each)).collect();
        let all = hub.deployments.values().filter_map(|each| self.other_bundle(each, request)).collect();
        let leaving = hub.removals.values().filter(|removal| removal.name_any() != request.bundle).cloned().collect();
        let source = Source::of(&request.requester);
        let siblings = hub.deployments.values().filter(|each| source.owns(&each.metadata));
        let carrier =
            markers::carrier_among(siblings.filter(|each| self.other_bundle(each, request).is_some()).cloned());
        let other_bundles =
            OtherBundles::new(request, all, leaving, carrier.as_deref(), self.fault != Some(Fault::IgnoresMarkers));
        let mut request = request.clone();
        // A person who means the commit approves, but does not approve the loss of what belongs to others.
        if self.approves_all || !looks_inside || (object.is_namespace_or_crd() && self.inside(object).is_empty()) {
            request.approved.insert(object.to_string());
        }
        decide(&request, &self.read(object), &CascadingDeletions::complete(contents), &other_bundles)
    }

    fn other_bundle(&self, deployment: &Arc<BundleDeployment>, request: &DeletionRequest) -> Option<OtherBundle> {
        let name = deployment.name();
        let desired = self.volatile.claims.desired(name);
        let last_attempt = match self.volatile.stopped.get(name) {
            Some((id, awaits_dependency)) if *id == deployment.spec.deployment_id => {
                LastAttempt::Stopped { awaits_dependency: *awaits_dependency }
            }
            None if self.volatile.present_at_start.contains(name) => LastAttempt::NoneSinceStart,
            _ => LastAttempt::None,
        };
        let is_overlooked = match (self.fault, &last_attempt) {
            (Some(Fault::UnreadWantsNothing), LastAttempt::NoneSinceStart) => {
                desired.is_none() && source_of(name) != source_of(&request.bundle)
            }
            (Some(Fault::DependantWantsNothing), LastAttempt::Stopped { awaits_dependency }) => *awaits_dependency,
            _ => false,
        };
        (!is_overlooked).then(|| OtherBundle::new(deployment.clone(), desired, |_| last_attempt))
    }

    fn inside(&self, parent: &ObjectRef) -> Vec<ObjectRef> {
        let is_inside = |object: &&ObjectRef| parent.is_namespace_or_crd() && object.namespace == parent.name;
        self.cluster.keys().filter(is_inside).cloned().collect()
    }

    fn read(&self, object: &ObjectRef) -> Value {
        let metadata = json!({"name": object.name, "namespace": object.namespace, "uid": object.to_string()});
        let mut live =
            json!({"apiVersion": "v1", "kind": object.kind, "metadata": metadata, "status": {"phase": "Bound"}});
        if let Some(owner) = &self.cluster[object].owner {
            ownership::set_release(&mut live, &ReleaseKey::new("default", owner));
        }
        live
    }

    fn delete(&mut self, object: &ObjectRef, hub: &Hub) -> Result<(), String> {
        for victim in self.inside(object).iter().chain([object]) {
            // Each object is named after its source.
            if hub.wants(&victim.name, victim, self.cluster[victim].written_at) {
                return Err(format!("deleting {object} deleted {victim}, which git wants"));
            }
            if victim.kind == "PersistentVolumeClaim" && !self.approves_all {
                return Err(format!("deleting {object} deleted {victim} without an approval"));
            }
            self.cluster.remove(victim);
            self.deletions += 1;
        }
        Ok(())
    }
}
