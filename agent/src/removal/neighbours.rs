//! What the other bundles of this cluster want, and how far that is known, at one moment.

use std::sync::Arc;

use fleet_crds::change::{Mark, State};
use fleet_crds::{BundleDeployment, BundleRemoval};
use kube::ResourceExt;
use serde_json::Value;

use super::decision::WaitReason;
use super::request::{Cause, Request};
use crate::agent::Agent;
use crate::claims::DesiredObjects;
use crate::deployment::{self, Deployment};
use crate::halt::{Halt, Severity, Topic};
use crate::object::{ObjectRef, text};
use crate::release::ReleaseKey;
use crate::siblings::Source;

#[derive(Default)]
pub struct Neighbours {
    pub agent_namespace: String,
    /// Why the hub may have more to say about the source.
    change: Option<WaitReason>,
    own: Option<Arc<DesiredObjects>>,
    bundles: Vec<Neighbour>,
    /// Other bundles that are being uninstalled.
    leaving: Vec<Arc<BundleRemoval>>,
}

/// A BundleDeployment that exists now.
pub struct Neighbour {
    deployment: Arc<BundleDeployment>,
    /// What it wanted when it last rendered.
    desired: Option<Arc<DesiredObjects>>,
    knowledge: Knowledge,
}

/// How a bundle's last reconcile ended.
pub enum LastAttempt {
    /// It was there when the agent started, and no reconcile has come to a verdict since.
    NoneSinceStart,
    /// There is no verdict on its present version.
    None,
    Halted {
        awaits_dependency: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Knowledge {
    Current,
    /// What an earlier process knew of it is lost.
    Lost,
    /// It will be rendered in a moment.
    Due,
    Unrenderable {
        awaits_dependency: bool,
    },
}

impl Neighbour {
    pub fn new(
        deployment: Arc<BundleDeployment>,
        desired: Option<Arc<DesiredObjects>>,
        last_attempt: impl FnOnce(&BundleDeployment) -> LastAttempt,
    ) -> Self {
        let wanted_id = &deployment.spec.deployment_id;
        let is_rendered = desired.as_ref().is_some_and(|desired| desired.deployment_id == *wanted_id);
        // What the hub has only staged counts in its marker. What is in OCI storage will never be deployed.
        let knowledge = if is_rendered || wanted_id.is_empty() || deployment.spec.oci_contents {
            Knowledge::Current
        } else {
            match last_attempt(&deployment) {
                LastAttempt::NoneSinceStart => Knowledge::Lost,
                LastAttempt::None => Knowledge::Due,
                LastAttempt::Halted { awaits_dependency } => Knowledge::Unrenderable { awaits_dependency },
            }
        };
        Self { deployment, desired, knowledge }
    }

    /// Whether it may turn out to want the object.
    ///
    /// Objects move within a source. A bundle of another source gets an object only after it has contested it, which
    /// is known, so its faults need not hold this deletion up. But it may be about to use a Namespace or definition.
    fn could_want(&self, request: &Request, source: &Source, reference: &ObjectRef) -> bool {
        let confined_to = &self.deployment.spec.options.namespace;
        let is_out_of_reach =
            !confined_to.is_empty() && !reference.namespace.is_empty() && reference.namespace != *confined_to;
        let is_sibling = || source.has(&self.deployment.metadata);
        match self.knowledge {
            Knowledge::Current => false,
            _ if is_out_of_reach => false,
            Knowledge::Lost => true,
            Knowledge::Due => is_sibling() || reference.is_container(),
            Knowledge::Unrenderable { .. } => is_sibling() && !request.is_deliberate,
        }
    }

    fn wait_reason(&self) -> Option<WaitReason> {
        let awaits_dependency = self.knowledge == Knowledge::Unrenderable { awaits_dependency: true };
        let bundle = self.deployment.name_any();
        (self.knowledge != Knowledge::Current).then_some(WaitReason::Unrendered { bundle, awaits_dependency })
    }
}

impl Neighbours {
    /// `all` includes the bundle that asks, if it exists. Pure.
    pub fn new(
        request: &Request,
        all: Vec<Neighbour>,
        leaving: Vec<Arc<BundleRemoval>>,
        hub_marks_changes: bool,
    ) -> Self {
        let change = incomplete_change(request, &all, hub_marks_changes);
        let (own, bundles): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|each| each.deployment.name() == request.bundle);
        let own = own.into_iter().find_map(|own| own.desired);
        Self { agent_namespace: String::new(), change, own, bundles, leaving }
    }

    /// From memory alone.
    pub fn observe(agent: &Agent, request: &Request) -> Self {
        let neighbour = |deployment: Arc<BundleDeployment>| {
            let desired = agent.claims.lock().desired(deployment.name());
            Neighbour::new(deployment, desired, |deployment| last_attempt(agent, deployment))
        };
        let all = agent.deployments().into_iter().map(neighbour).collect();
        let neighbours = Self::new(request, all, leaving(agent, &request.bundle), agent.takes_orders());
        Self { agent_namespace: agent.namespace.clone(), ..neighbours }
    }

    /// The other bundle that wanted this object when it last rendered.
    pub fn claimant(&self, reference: &ObjectRef) -> Option<&str> {
        let identity = reference.identity();
        let wants_it = |other: &&Neighbour| other.desired.as_ref().is_some_and(|desired| desired.has(&identity));
        self.bundles.iter().find(wants_it).map(|other| other.deployment.name())
    }

    /// Whether this is a Namespace in which any bundle wants something, or a definition of whose kind one does.
    pub fn use_container(&self, live: &Value) -> bool {
        let reference = ObjectRef::of(live);
        let mut all_desired = self.bundles.iter().flat_map(|other| &other.desired).chain(&self.own);
        if reference.is("", "Namespace") {
            let is_home = |other: &Neighbour| other.deployment.spec.options.release_namespace() == reference.name;
            self.bundles.iter().any(is_home) || all_desired.any(|desired| desired.uses_namespace(&reference.name))
        } else {
            let group = text(live, "/spec/group");
            let kind = text(live, "/spec/names/kind");
            reference.is_container() && all_desired.any(|desired| desired.uses_kind(group, kind))
        }
    }

    /// Why it cannot be told yet that no bundle wants the object.
    pub fn uncertainty(&self, request: &Request, reference: &ObjectRef) -> Option<WaitReason> {
        // A failed install's objects were never any other bundle's, but others may have moved into its Namespace.
        let may_be_wanted = request.cause.is_final() || (request.cause == Cause::Undo && reference.is_container());
        if !may_be_wanted {
            return None;
        }
        if let Some(change) = &self.change {
            return Some(change.clone());
        }
        let source = Source::of(&request.asker);
        let awaited = self.bundles.iter().filter(|other| other.could_want(request, &source, reference));
        awaited.filter_map(Neighbour::wait_reason).min_by_key(WaitReason::lets_deploy_finish)
    }

    pub fn incomplete_change(&self) -> Option<&WaitReason> {
        self.change.as_ref()
    }

    /// Why the objects of this other release may still be wanted, or deleted in good order.
    pub fn unfinished(&self, release: &ReleaseKey) -> Option<WaitReason> {
        if let Some(owner) = self.bundles.iter().find(|other| other.deployment.release_key() == *release) {
            return owner.wait_reason();
        }
        let is_of_release =
            |order: &&Arc<BundleRemoval>| deployment::release_key(&order.name_any(), &order.spec.options) == *release;
        self.leaving.iter().find(is_of_release).map(|order| WaitReason::Leaving { bundle: order.name_any() })
    }

    /// Whether an earlier reason to wait still holds. Only a read can tell that an object has finished terminating.
    pub fn uphold(&self, reason: &WaitReason, reference: &ObjectRef) -> bool {
        match reason {
            WaitReason::Overtaken | WaitReason::ChangeIncomplete { .. } => self.change.as_ref() == Some(reason),
            WaitReason::Unrendered { bundle, .. } => {
                let awaited = self.bundles.iter().find(|other| other.deployment.name() == bundle);
                awaited.and_then(Neighbour::wait_reason).as_ref() == Some(reason)
            }
            WaitReason::Handover { bundle } => self.claimant(reference) == Some(bundle),
            WaitReason::Leaving { bundle } => self.leaving.iter().any(|order| order.name_any() == *bundle),
            WaitReason::Terminating => true,
        }
    }
}

fn incomplete_change(request: &Request, all: &[Neighbour], hub_marks_changes: bool) -> Option<WaitReason> {
    let asker = &request.asker;
    if !request.cause.is_final() {
        return None;
    }
    let own = all.iter().map(|each| &each.deployment).find(|each| each.name() == request.bundle);
    if own.is_some_and(|own| own.metadata.uid != asker.uid || own.metadata.generation != asker.generation) {
        return Some(WaitReason::Overtaken);
    }
    let own_mark = own.map_or(Mark::of(asker), |own| own.mark());
    if !hub_marks_changes || own_mark.is_none_or(|mark| mark.state == State::Unknown) {
        return None;
    }
    let source = Source::of(asker);
    let siblings = all.iter().map(|each| &each.deployment.metadata).filter(|metadata| source.has(metadata));
    let newest = Mark::newest(siblings.chain([asker]))?;
    let reason = WaitReason::ChangeIncomplete { state: newest.state, awaited: newest.awaited.to_owned() };
    (newest.state != State::Complete).then_some(reason)
}

fn last_attempt(agent: &Agent, deployment: &BundleDeployment) -> LastAttempt {
    // An outage says nothing about a bundle, but a chart that cannot be fetched may stay so for long.
    let is_verdict = |halt: &Halt| halt.severity != Severity::Interrupted || halt.topic == Topic::Render;
    if let Some(Err(halt)) = agent.outcome(deployment)
        && is_verdict(&halt)
    {
        return LastAttempt::Halted { awaits_dependency: halt.topic == Topic::Dependency };
    }
    let conclusions = agent.conclusions.lock();
    let last = conclusions.get(deployment.name());
    let has_had_verdict = last.is_some_and(|last| last.outcome.as_ref().err().is_none_or(is_verdict));
    if agent.present_at_start.contains(deployment.name()) && !has_had_verdict {
        LastAttempt::NoneSinceStart
    } else {
        LastAttempt::None
    }
}

/// The other open orders, but for those that may be waiting for this bundle to go first.
fn leaving(agent: &Agent, bundle: &str) -> Vec<Arc<BundleRemoval>> {
    let has_dependencies = agent.order(bundle).is_some_and(|own| !own.spec.depends_on.is_empty());
    let may_wait_for_it = |name: &str| {
        let conclusions = agent.conclusions.lock();
        match conclusions.get(name).and_then(|last| last.outcome.as_ref().err()).map(|halt| halt.topic) {
            Some(Topic::Dependency) => has_dependencies,
            // Of two that live in each other's Namespace, one must stop waiting.
            Some(Topic::Neighbour) => name < bundle,
            _ => false,
        }
    };
    let mut orders = agent.orders();
    orders.retain(|order| order.name_any() != bundle && !may_wait_for_it(&order.name_any()));
    orders
}

#[cfg(test)]
mod tests {
    use fleet_crds::labels::REPO_NAME;
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    const BROKEN: LastAttempt = LastAttempt::Halted { awaits_dependency: false };

    #[rstest]
    #[case::a_sibling_is_due("shop", "", LastAttempt::None, "ConfigMap", true)]
    #[case::a_sibling_is_broken("shop", "", BROKEN, "ConfigMap", true)]
    #[case::a_sibling_awaits_a_dependency("shop", "", LastAttempt::Halted { awaits_dependency: true }, "ConfigMap", true)]
    #[case::a_sibling_is_confined_elsewhere("shop", "elsewhere", BROKEN, "ConfigMap", false)]
    #[case::a_stranger_after_a_restart("team", "", LastAttempt::NoneSinceStart, "ConfigMap", true)]
    #[case::a_stranger_is_due("team", "", LastAttempt::None, "ConfigMap", false)]
    #[case::a_stranger_may_move_in("team", "", LastAttempt::None, "Namespace", true)]
    #[case::a_stranger_is_broken("team", "", BROKEN, "ConfigMap", false)]
    fn which_unrendered_bundle_is_awaited(
        #[case] source: &str,
        #[case] confined_to: &str,
        #[case] last_attempt: LastAttempt,
        #[case] kind: &str,
        #[case] expected: bool,
    ) {
        let deployment = |name: &str, source: &str| -> BundleDeployment {
            let spec = json!({"deploymentID": "id", "options": {"namespace": confined_to}});
            serde_json::from_value(json!({"metadata": {"name": name, "labels": {REPO_NAME: source}}, "spec": spec}))
                .unwrap()
        };
        let request = Request::of_deployment(&deployment("own", "shop"), ReleaseKey::default(), Cause::Prune);
        let other = Neighbour::new(Arc::new(deployment("other", source)), None, |_| last_attempt);
        let neighbours = Neighbours::new(&request, vec![other], Vec::new(), true);
        let reference = ObjectRef::new("v1", kind, if kind == "Namespace" { "" } else { "apps" }, "a");
        assert_eq!(neighbours.uncertainty(&request, &reference).is_some(), expected);
    }
}
