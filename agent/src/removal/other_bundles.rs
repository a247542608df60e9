//! Which objects the other bundles of this cluster want, and how far that is known, at one moment.

use std::collections::BTreeSet;
use std::sync::Arc;

use fleet_crds::change::{SyncMarker, SyncState};
use fleet_crds::{BundleDeployment, BundleRemoval};
use kube::ResourceExt;
use serde_json::Value;

use super::decision::WaitReason;
use super::request::{Cause, DeletionRequest};
use crate::compat::HubKind;
use crate::context::Agent;
use crate::context::claims::DesiredObjects;
use crate::context::siblings::{self, Source};
use crate::deployment::{self, DeploymentExt};
use crate::error::{ErrorKind, Reason, ReconcileError, Wait};
use crate::object::{ObjectRef, text};
use crate::release::ReleaseKey;

#[derive(Default)]
pub struct OtherBundles {
    pub agent_namespace: String,
    /// Why the hub may have more to say about the source.
    incomplete_change: Option<WaitReason>,
    /// What the bundle that asks for the deletion still wants itself.
    own: Option<Arc<DesiredObjects>>,
    bundles: Vec<OtherBundle>,
    /// Other bundles that are being uninstalled.
    leaving: Vec<Arc<BundleRemoval>>,
}

/// A BundleDeployment that exists now.
pub struct OtherBundle {
    deployment: Arc<BundleDeployment>,
    /// What it wanted when it last rendered.
    desired: Option<Arc<DesiredObjects>>,
    render_state: RenderState,
}

/// How the reconciles of a bundle that has not rendered have ended. Those that an outage cut short do not count.
pub enum LastAttempt {
    /// It was there when the agent started, and no reconcile has ended since.
    NoneSinceStart,
    /// No reconcile of its present version has ended.
    None,
    Stopped {
        awaits_dependency: bool,
    },
}

/// Whether it is known which objects the present version of a bundle wants.
#[derive(Clone, Copy, Debug, PartialEq)]
enum RenderState {
    Rendered,
    /// What an earlier process knew of it is lost.
    UnknownSinceRestart,
    /// It will be rendered in a moment.
    Queued,
    Blocked {
        awaits_dependency: bool,
    },
}

impl OtherBundle {
    pub fn new(
        deployment: Arc<BundleDeployment>,
        desired: Option<Arc<DesiredObjects>>,
        last_attempt: impl FnOnce(&BundleDeployment) -> LastAttempt,
    ) -> Self {
        let wanted_id = &deployment.spec.deployment_id;
        let is_rendered = desired.as_ref().is_some_and(|desired| desired.deployment_id == *wanted_id);
        // The sync marker accounts for what the hub has only staged.
        let render_state = if is_rendered || wanted_id.is_empty() {
            RenderState::Rendered
        } else {
            match last_attempt(&deployment) {
                LastAttempt::NoneSinceStart => RenderState::UnknownSinceRestart,
                LastAttempt::None => RenderState::Queued,
                LastAttempt::Stopped { awaits_dependency } => RenderState::Blocked { awaits_dependency },
            }
        };
        Self { deployment, desired, render_state }
    }

    /// Whether it may turn out to want the object, once it has rendered.
    ///
    /// Objects move within a source. A bundle of another source gets an object only after it has claimed it, which
    /// is known, so its faults need not hold this deletion up. But it may be about to use a Namespace or CRD.
    fn could_want(&self, request: &DeletionRequest, source: &Source, reference: &ObjectRef) -> bool {
        let confined_to = &self.deployment.spec.options.namespace;
        if !confined_to.is_empty() && !reference.namespace.is_empty() && reference.namespace != *confined_to {
            return false;
        }
        let is_sibling = || source.owns(&self.deployment.metadata);
        match self.render_state {
            RenderState::Rendered => false,
            RenderState::UnknownSinceRestart => true,
            RenderState::Queued => is_sibling() || reference.is_namespace_or_crd(),
            RenderState::Blocked { .. } => is_sibling() && !request.is_deliberate,
        }
    }

    fn wait_reason(&self) -> Option<WaitReason> {
        let awaits_dependency = match self.render_state {
            RenderState::Rendered => return None,
            RenderState::UnknownSinceRestart | RenderState::Queued => false,
            RenderState::Blocked { awaits_dependency } => awaits_dependency,
        };
        Some(WaitReason::Unrendered { bundle: self.deployment.name_any(), awaits_dependency })
    }
}

impl OtherBundles {
    /// `all` includes the bundle that asks, if it exists. `carrier` is its sibling with the newest sync marker.
    pub fn new(
        request: &DeletionRequest,
        all: Vec<OtherBundle>,
        leaving: Vec<Arc<BundleRemoval>>,
        carrier: Option<&BundleDeployment>,
        hub_writes_markers: bool,
    ) -> Self {
        let (own, bundles): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|bundle| bundle.deployment.name() == request.bundle);
        let own = own.into_iter().next();
        let cached = own.as_ref().map(|own| &*own.deployment);
        let incomplete_change = incomplete_change(request, cached, carrier, hub_writes_markers);
        let own = own.and_then(|own| own.desired);
        Self { agent_namespace: String::new(), incomplete_change, own, bundles, leaving }
    }

    /// Takes a snapshot of the agent's state. It makes no request.
    pub fn observe(agent: &Agent, request: &DeletionRequest) -> Self {
        Self::observe_among(agent, request, || (agent.deployments(), agent.removals()))
    }

    /// Sees only what [`Self::incomplete_change`] needs, and the bundles of these names. So it does not grow with the
    /// number of bundles, and is no ground for a deletion.
    pub fn observe_only<'a>(agent: &Agent, request: &DeletionRequest, names: impl Iterator<Item = &'a str>) -> Self {
        let mut names: BTreeSet<&str> = names.collect();
        names.insert(&request.bundle);
        Self::observe_among(agent, request, || {
            let deployments = names.iter().filter_map(|name| agent.deployment(name));
            (deployments.collect(), names.iter().filter_map(|name| agent.removal(name)).collect())
        })
    }

    /// As [`Self::observe_only`], with all that [`Self::new_owner`] needs for these objects.
    pub fn observe_owners<'a>(
        agent: &Agent,
        request: &DeletionRequest,
        references: impl Iterator<Item = &'a ObjectRef>,
    ) -> Self {
        let mut owners = BTreeSet::new();
        for reference in references {
            owners.extend(agent.claims.lock().wanting(&reference.identity()).cloned());
        }
        Self::observe_only(agent, request, owners.iter().map(String::as_str))
    }

    fn observe_among(
        agent: &Agent,
        request: &DeletionRequest,
        list: impl FnOnce() -> (Vec<Arc<BundleDeployment>>, Vec<Arc<BundleRemoval>>),
    ) -> Self {
        // The marker comes first, so that the list has all the writes that it vouches for.
        let source = Source::of(&request.requester);
        let carrier = agent.newest_markers.carrier(&source, || siblings::of_source(agent, &source));
        let (deployments, removals) = list();
        let observe_one = |deployment: Arc<BundleDeployment>| {
            let desired = agent.claims.lock().desired(deployment.name());
            OtherBundle::new(deployment, desired, |deployment| last_attempt(agent, deployment))
        };
        let all = deployments.into_iter().map(observe_one).collect();
        let leaving = leaving(agent, &request.bundle, removals);
        let observed = Self::new(request, all, leaving, carrier.as_deref(), agent.hub_kind() == HubKind::FleetRs);
        Self { agent_namespace: agent.namespace.clone(), ..observed }
    }

    /// The other bundle that wanted this object when it last rendered.
    pub fn new_owner(&self, reference: &ObjectRef) -> Option<&str> {
        let identity = reference.identity();
        let wants_it = |other: &&OtherBundle| other.desired.as_ref().is_some_and(|desired| desired.has(&identity));
        self.bundles.iter().find(wants_it).map(|other| other.deployment.name())
    }

    /// Whether this is a Namespace in which any bundle wants something, or a CRD of whose kind one does.
    pub fn is_namespace_or_crd_in_use(&self, live: &Value) -> bool {
        let reference = ObjectRef::of(live);
        let is_used_by = |desired: &DesiredObjects| {
            if reference.is_namespace() {
                desired.uses_namespace(&reference.name)
            } else {
                desired.uses_kind(text(live, "/spec/group"), text(live, "/spec/names/kind"))
            }
        };
        let is_used_by_other = |other: &OtherBundle| {
            let holds_its_release =
                reference.is_namespace() && other.deployment.spec.options.release_namespace() == reference.name;
            holds_its_release || other.desired.as_deref().is_some_and(is_used_by)
        };
        reference.is_namespace_or_crd()
            && (self.bundles.iter().any(is_used_by_other) || self.own.as_deref().is_some_and(is_used_by))
    }

    /// Why it cannot be told yet that no bundle wants the object.
    pub fn why_undecidable(&self, request: &DeletionRequest, reference: &ObjectRef) -> Option<WaitReason> {
        // A failed install's objects were never any other bundle's, but others may have moved into its Namespace.
        let may_be_wanted =
            request.cause.is_final() || (request.cause == Cause::Undo && reference.is_namespace_or_crd());
        if !may_be_wanted {
            return None;
        }
        if let Some(reason) = &self.incomplete_change {
            return Some(reason.clone());
        }
        let source = Source::of(&request.requester);
        let awaited = self.bundles.iter().filter(|other| other.could_want(request, &source, reference));
        // A reason that holds the whole deploy up goes before one that does not.
        awaited.filter_map(OtherBundle::wait_reason).min_by_key(WaitReason::lets_deploy_finish)
    }

    pub fn incomplete_change(&self) -> Option<&WaitReason> {
        self.incomplete_change.as_ref()
    }

    /// Why the objects of this other release may still be wanted, or may yet be deleted by their own uninstall.
    pub fn why_release_is_unsettled(&self, release: &ReleaseKey) -> Option<WaitReason> {
        if let Some(owner) = self.bundles.iter().find(|other| other.deployment.release_key() == *release) {
            return owner.wait_reason();
        }
        let is_of_release = |removal: &&Arc<BundleRemoval>| {
            deployment::release_key(&removal.name_any(), &removal.spec.options) == *release
        };
        self.leaving.iter().find(is_of_release).map(|removal| WaitReason::Leaving { bundle: removal.name_any() })
    }

    /// Whether an earlier reason to wait still holds. Only a read can tell that an object has finished terminating.
    pub fn still_applies(&self, reason: &WaitReason, reference: &ObjectRef) -> bool {
        match reason {
            WaitReason::Superseded | WaitReason::ChangeIncomplete { .. } => self.incomplete_change() == Some(reason),
            WaitReason::Unrendered { bundle, .. } => {
                let awaited = self.bundles.iter().find(|other| other.deployment.name() == bundle);
                awaited.and_then(OtherBundle::wait_reason).as_ref() == Some(reason)
            }
            WaitReason::Handover { bundle } => self.new_owner(reference) == Some(bundle),
            WaitReason::Leaving { bundle } => self.leaving.iter().any(|removal| removal.name_any() == *bundle),
            WaitReason::Terminating => true,
        }
    }
}

/// Why the cluster may not have all of the commit that calls for the deletion.
fn incomplete_change(
    request: &DeletionRequest,
    cached: Option<&BundleDeployment>,
    carrier: Option<&BundleDeployment>,
    hub_writes_markers: bool,
) -> Option<WaitReason> {
    if !request.cause.is_final() {
        return None;
    }
    let requester = &request.requester;
    let own_marker = match cached {
        Some(cached) if cached.metadata.uid != requester.uid || cached.metadata.generation != requester.generation => {
            return Some(WaitReason::Superseded);
        }
        Some(cached) => cached.sync_marker(),
        None => SyncMarker::of(requester),
    };
    if !hub_writes_markers || own_marker.is_none_or(|marker| marker.state == SyncState::Unknown) {
        return None;
    }
    let siblings = carrier.into_iter().chain(cached).map(|sibling| &sibling.metadata);
    let newest = SyncMarker::newest(siblings.chain([requester]))?;
    if newest.state == SyncState::Complete {
        return None;
    }
    Some(WaitReason::ChangeIncomplete { state: newest.state, awaited: newest.awaited.to_owned() })
}

fn last_attempt(agent: &Agent, deployment: &BundleDeployment) -> LastAttempt {
    if let Some(Err(error)) = agent.last_result(deployment)
        && is_about_the_bundle(&error)
    {
        return LastAttempt::Stopped { awaits_dependency: error.is_about_dependencies() };
    }
    let has_ended_once = agent.last_reconciles.lock().get(deployment.name()).is_some_and(|last| match &last.result {
        Ok(_) => true,
        Err(error) => is_about_the_bundle(error),
    });
    if agent.present_at_start.contains(deployment.name()) && !has_ended_once {
        LastAttempt::NoneSinceStart
    } else {
        LastAttempt::None
    }
}

/// An outage says nothing about a bundle, but a chart that cannot be fetched may stay so for long.
fn is_about_the_bundle(error: &ReconcileError) -> bool {
    match error.kind {
        ErrorKind::Interrupted(reason) => reason == Reason::Render,
        ErrorKind::Waiting(_) | ErrorKind::Failed(_) | ErrorKind::Stalled => true,
    }
}

/// The other `removals`, but for those that may be waiting for this bundle to go first.
fn leaving(agent: &Agent, bundle: &str, mut removals: Vec<Arc<BundleRemoval>>) -> Vec<Arc<BundleRemoval>> {
    let has_dependencies = agent.removal(bundle).is_some_and(|own| !own.spec.depends_on.is_empty());
    let may_wait_for_it = |name: &str| {
        let last_reconciles = agent.last_reconciles.lock();
        let Some(Err(error)) = last_reconciles.get(name).map(|last| &last.result) else { return false };
        if let Some(Wait::OtherBundleLeaving { .. }) = error.wait() {
            // Of two that live in each other's Namespace, one must stop waiting.
            return name < bundle;
        }
        has_dependencies && error.is_about_dependencies()
    };
    removals.retain(|removal| {
        let name = removal.metadata.name.as_deref().unwrap_or_default();
        name != bundle && !may_wait_for_it(name)
    });
    removals
}

#[cfg(test)]
mod tests {
    use fleet_crds::labels::REPO_NAME;
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    const BROKEN: LastAttempt = LastAttempt::Stopped { awaits_dependency: false };

    #[rstest]
    #[case::a_sibling_is_due("shop", "", LastAttempt::None, "ConfigMap", true)]
    #[case::a_sibling_is_broken("shop", "", BROKEN, "ConfigMap", true)]
    #[case::a_sibling_awaits_a_dependency("shop", "", LastAttempt::Stopped { awaits_dependency: true }, "ConfigMap", true)]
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
        let request = DeletionRequest::for_deployment(&deployment("own", "shop"), ReleaseKey::default(), Cause::Prune);
        let other = OtherBundle::new(Arc::new(deployment("other", source)), None, |_| last_attempt);
        let other_bundles = OtherBundles::new(&request, vec![other], Vec::new(), None, true);
        let reference = ObjectRef::new("v1", kind, if kind == "Namespace" { "" } else { "apps" }, "a");
        assert_eq!(other_bundles.why_undecidable(&request, &reference).is_some(), expected);
    }
}
