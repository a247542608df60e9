//! An agent that takes one step of a reconcile at a time, on a cluster that is a map.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fleet_crds::BundleDeployment;
use fleet_crds::change::Mark;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::super::contents::Contents;
use super::super::decision::{Decision, LeaveReason, WaitReason, decide};
use super::super::neighbours::{LastAttempt, Neighbour, Neighbours};
use super::super::request::{Cause, Request};
use super::Fault;
use super::hub::{Hub, source_of};
use crate::claims::Claims;
use crate::deployment::Deployment;
use crate::object::ObjectRef;
use crate::release::{Progress, ReleaseKey};
use crate::{namespace, ownership, restores};

#[derive(Default)]
pub struct Agent {
    fault: Option<Fault>,
    pub approves_all: bool,
    pub deletions: usize,
    cluster: BTreeMap<ObjectRef, Live>,
    releases: BTreeMap<String, Release>,
    memory: Memory,
}

/// What a restart loses.
#[derive(Default)]
struct Memory {
    claims: Claims,
    /// The deployment ID at which each bundle has halted, and whether that was for a dependency.
    halts: BTreeMap<String, (String, bool)>,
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
        self.memory = Memory { present_at_start: hub.deployments.keys().cloned().collect(), ..Memory::default() };
    }

    /// All that belongs to a bundle, but for the releases that a restored hub has forgotten, which are reported and left.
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
        if let Some(release) = release.filter(|_| self.memory.claims.desired(name).is_none()) {
            self.memory.claims.announce(name, &release.progress.deployment_id, "default", release.manifest.iter());
        } else if !is_applied && (!folder.renders || self.doubts_hub(deployment, hub)) {
            self.memory.halts.insert(name.to_owned(), (id.clone(), folder.awaits_dependency));
        } else if !self.memory.claims.has_announced(name, id) {
            self.memory.claims.announce(name, id, "default", folder.objects.iter());
            self.memory.present_at_start.remove(name);
        } else if is_applied {
            self.delete_pending(&Request::of_deployment(deployment, deployment.release_key(), Cause::Prune), hub)?;
        } else if !folder.awaits_dependency {
            self.apply(deployment, hub);
        }
        Ok(())
    }

    fn doubts_hub(&self, deployment: &BundleDeployment, hub: &Hub) -> bool {
        let Some(release) = self.releases.get(deployment.name()) else { return false };
        let siblings = hub.deployments.values().filter(|other| source_of(other.name()) == source_of(deployment.name()));
        let newest = Mark::newest(siblings.map(|other| &other.metadata));
        self.fault != Some(Fault::TrustsRestoredHub) && restores::judge(deployment, newest, &release.progress).is_err()
    }

    fn apply(&mut self, deployment: &BundleDeployment, hub: &Hub) {
        let name = deployment.name();
        let objects = &hub.folder(deployment).objects;
        let is_contested = |object: &ObjectRef| {
            let owner = self.cluster.get(object).and_then(|live| live.owner.as_deref());
            let holder = owner.filter(|owner| *owner != name && hub.deployments.contains_key(*owner));
            holder.is_some_and(|holder| {
                self.memory.claims.desired(holder).is_none_or(|desired| desired.has(&object.identity()))
            })
        };
        if objects.iter().any(is_contested) {
            return;
        }
        let stamp = deployment.mark().unwrap().stamp;
        for object in objects {
            if !object.namespace.is_empty() {
                self.cluster
                    .entry(namespace::reference(&object.namespace))
                    .or_insert(Live { owner: None, written_at: 0 });
            }
            self.cluster.insert(object.clone(), Live { owner: Some(name.to_owned()), written_at: stamp });
        }
        let release = self.releases.entry(name.to_owned()).or_default();
        release.pending = &(&release.pending | &release.manifest) - objects;
        release.manifest.clone_from(objects);
        release.progress.deployment_id.clone_from(&deployment.spec.deployment_id);
        release.progress.deployment_uid = deployment.uid().unwrap();
        release.progress.stamp = stamp;
    }

    fn uninstall(&mut self, name: &str, hub: &mut Hub) -> Result<(), String> {
        self.memory.claims.withdraw(name);
        self.memory.halts.remove(name);
        let Some(order) = hub.orders.get(name) else { return Ok(()) };
        if let Some(release) = self.releases.get_mut(name)
            && !restores::is_outdated(order, &release.progress)
        {
            release.pending.append(&mut release.manifest);
            release.progress.deployment_id.clear();
            self.delete_pending(&Request::of_order(order), hub)?;
            if !self.releases[name].pending.is_empty() {
                return Ok(());
            }
            self.releases.remove(name);
        }
        hub.orders.remove(name);
        Ok(())
    }

    fn delete_pending(&mut self, request: &Request, hub: &Hub) -> Result<(), String> {
        // Namespaces go last.
        let mut pending = Vec::from_iter(self.releases[&request.bundle].pending.clone());
        pending.sort_by_key(ObjectRef::is_container);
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

    fn decide(&self, request: &Request, object: &ObjectRef, hub: &Hub) -> Decision {
        if !self.cluster.contains_key(object) {
            return Decision::Leave(LeaveReason::NotOwned);
        }
        let looks_inside = self.fault != Some(Fault::UnreadWantsNothing);
        let contents = self.inside(object).iter().filter(|_| looks_inside).map(|each| self.read(each)).collect();
        let all = hub.deployments.values().filter_map(|each| self.neighbour(each, request)).collect();
        let leaving = hub.orders.values().filter(|order| order.name_any() != request.bundle).cloned().collect();
        let neighbours = Neighbours::new(request, all, leaving, self.fault != Some(Fault::IgnoresMarkers));
        let mut request = request.clone();
        // A person who means the commit approves, but does not approve the loss of what belongs to others.
        if self.approves_all || !looks_inside || (object.is_container() && self.inside(object).is_empty()) {
            request.approved.insert(object.to_string());
        }
        decide(&request, &self.read(object), &Contents::complete(contents), &neighbours)
    }

    fn neighbour(&self, deployment: &Arc<BundleDeployment>, request: &Request) -> Option<Neighbour> {
        let name = deployment.name();
        let desired = self.memory.claims.desired(name);
        let last_attempt = match self.memory.halts.get(name) {
            Some((id, awaits_dependency)) if *id == deployment.spec.deployment_id => {
                LastAttempt::Halted { awaits_dependency: *awaits_dependency }
            }
            None if self.memory.present_at_start.contains(name) => LastAttempt::NoneSinceStart,
            _ => LastAttempt::None,
        };
        let is_overlooked = match (self.fault, &last_attempt) {
            (Some(Fault::UnreadWantsNothing), LastAttempt::NoneSinceStart) => {
                desired.is_none() && source_of(name) != source_of(&request.bundle)
            }
            (Some(Fault::DependantWantsNothing), LastAttempt::Halted { awaits_dependency }) => *awaits_dependency,
            _ => false,
        };
        (!is_overlooked).then(|| Neighbour::new(deployment.clone(), desired, |_| last_attempt))
    }

    fn inside(&self, container: &ObjectRef) -> Vec<ObjectRef> {
        let is_inside = |object: &&ObjectRef| container.is_container() && object.namespace == container.name;
        self.cluster.keys().filter(is_inside).cloned().collect()
    }

    fn read(&self, object: &ObjectRef) -> Value {
        let metadata = json!({"name": object.name, "namespace": object.namespace, "uid": object.to_string()});
        let mut live =
            json!({"apiVersion": "v1", "kind": object.kind, "metadata": metadata, "status": {"phase": "Bound"}});
        if let Some(owner) = &self.cluster[object].owner {
            ownership::mark(&mut live, &ReleaseKey::new("default", owner));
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
