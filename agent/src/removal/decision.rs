//! Decides whether one live object may be deleted now. It does no I/O.

use fleet_crds::change::SyncState;
use fleet_crds::names;
use fleet_render::{KindProtection, is_annotated_as_protected};
use serde_json::Value;

use super::contents::{self, CascadingDeletions, Risk};
use super::other_bundles::OtherBundles;
use super::request::{Cause, DeletionPolicy, DeletionRequest};
use crate::object::{self, ObjectRef, text};
use crate::release::ownership::{self, Removal};

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Delete,
    /// It stays, and is no longer this release's concern.
    Leave(LeaveReason),
    Wait(WaitReason),
    NeedsApproval(Protection),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaveReason {
    NotOwned,
    MarkedToBeKept,
    /// A Namespace or CRD that a bundle or a Helm release still needs.
    InUse,
    SystemNamespace,
    /// It is terminating, and nothing can use it meanwhile, so its end is not waited for.
    UnboundClaimIsTerminating,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WaitReason {
    /// The hub has sent a newer version, which may want the object back.
    Superseded,
    /// The cluster has not been given all of the commit yet.
    ChangeIncomplete { state: SyncState, awaited: String },
    /// This bundle has not been rendered, so its objects are unknown.
    Unrendered { bundle: String, awaits_dependency: bool },
    /// This bundle wants the object, and has yet to take it over.
    Handover { bundle: String },
    /// This bundle is being uninstalled, and still has something in the Namespace or CRD.
    Leaving { bundle: String },
    /// The deletion has been accepted, and finalizers hold it up.
    Terminating,
}

/// Why a deletion needs an approval.
#[derive(Clone, Debug, PartialEq)]
pub enum Protection {
    Annotated,
    /// A Namespace or CRD, with data or with objects of others in it.
    Contains {
        first: ObjectRef,
        count: usize,
    },
    ContentsUnknown,
    BoundClaim,
    /// The garbage collector would delete this bound claim with it.
    OwnsClaim(ObjectRef),
    Volume,
    /// A Namespace, GitRepo, HelmOp or Cluster as such.
    Kind,
}

/// The first rule that applies decides. An object is deleted only if none speaks against it.
pub fn decide(
    request: &DeletionRequest,
    live: &Value,
    cascade: &CascadingDeletions,
    other_bundles: &OtherBundles,
) -> Decision {
    let reference = ObjectRef::of(live);

    // Is it this release's to delete at all? A Helm record may name an object that another has taken since.
    if request.cause.is_for_recorded_objects() && ownership::release_of(live).as_ref() != Some(&request.release) {
        return Decision::Leave(LeaveReason::NotOwned);
    }
    if is_kept(live, request.cause) {
        return Decision::Leave(LeaveReason::MarkedToBeKept);
    }
    if is_system_namespace(&reference, &other_bundles.agent_namespace) {
        return Decision::Leave(LeaveReason::SystemNamespace);
    }

    // Is it being deleted already?
    if object::is_terminating(live) {
        // Other objects work until their finalizers end. But no pod can start with a claim that is being deleted, so
        // one that has no volume yet is as good as gone.
        let is_unbound_claim = reference.is("", "PersistentVolumeClaim") && !is_bound_claim(live);
        if is_unbound_claim && request.cause == Cause::Prune {
            return Decision::Leave(LeaveReason::UnboundClaimIsTerminating);
        }
        return Decision::Wait(WaitReason::Terminating);
    }

    // Does another bundle want it, or could one? That bundle may drop it again before it has applied it, so until then
    // the object stays on record here.
    if request.cause.is_for_recorded_objects()
        && let Some(bundle) = other_bundles.new_owner(&reference)
    {
        return Decision::Wait(WaitReason::Handover { bundle: bundle.to_owned() });
    }
    if request.cause != Cause::Recreate && other_bundles.is_namespace_or_crd_in_use(live) {
        return Decision::Leave(LeaveReason::InUse);
    }
    if let Some(reason) = other_bundles.why_undecidable(request, &reference) {
        return Decision::Wait(reason);
    }

    // What would be deleted along with it?
    let at_risk = cascade.at_risk(request, &reference, other_bundles);
    if request.cause == Cause::DeleteNamespace
        && at_risk.iter().any(|(object, _)| contents::release_of_record(object).is_some())
    {
        return Decision::Leave(LeaveReason::InUse);
    }
    for (_, risk) in &at_risk {
        if let Risk::Undecided(reason) = risk {
            return Decision::Wait(reason.clone());
        }
    }

    // Does a person have to approve it?
    if request.approved.contains(text(live, "/metadata/uid")) {
        return Decision::Delete;
    }
    let mut protections = protections(live, cascade, &at_risk).into_iter();
    // The request's policy comes from the source's `deletionBrake`. A stricter one holds all that a weaker one does.
    match protections.find(|protection| protection.weakest_policy() <= request.policy) {
        Some(protection) => Decision::NeedsApproval(protection),
        None => Decision::Delete,
    }
}

impl Decision {
    /// Whether the release must keep the object on record, to decide on it again.
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Wait(_) | Self::NeedsApproval(_))
    }
}

impl WaitReason {
    /// The other bundle that is waited for.
    pub fn bundle(&self) -> Option<&str> {
        match self {
            Self::Unrendered { bundle, .. } | Self::Handover { bundle } | Self::Leaving { bundle } => Some(bundle),
            Self::Superseded | Self::ChangeIncomplete { .. } | Self::Terminating => None,
        }
    }

    pub fn is_handover(&self) -> bool {
        matches!(self, Self::Handover { .. })
    }

    /// Whether the object may yet turn out to need an approval, so that the set to approve is not known.
    pub fn may_need_approval(&self) -> bool {
        matches!(self, Self::Unrendered { .. })
    }

    /// Whether a revision may go on to its hooks meanwhile. What it waits for may be waiting for it in turn.
    pub fn lets_deploy_finish(&self) -> bool {
        match self {
            Self::Superseded | Self::ChangeIncomplete { .. } => false,
            Self::Unrendered { awaits_dependency, .. } => *awaits_dependency,
            Self::Handover { .. } | Self::Leaving { .. } | Self::Terminating => true,
        }
    }
}

impl Protection {
    /// The weakest policy under which this calls for an approval.
    fn weakest_policy(&self) -> DeletionPolicy {
        match self {
            Self::Annotated | Self::Contains { .. } | Self::ContentsUnknown => DeletionPolicy::Foreign,
            Self::BoundClaim | Self::OwnsClaim(_) | Self::Volume => DeletionPolicy::Data,
            Self::Kind => DeletionPolicy::Strict,
        }
    }
}

/// Whether a manifest, or a live object, is marked to be kept, in a way that covers this cause.
pub fn is_kept(object: &Value, cause: Cause) -> bool {
    match cause {
        Cause::Prune => ownership::is_kept(object, Removal::Prune),
        Cause::Uninstall | Cause::DeleteNamespace | Cause::Undo => ownership::is_kept(object, Removal::Uninstall),
        Cause::Recreate | Cause::CleanUp => false,
    }
}

pub fn is_bound_claim(live: &Value) -> bool {
    let is_bound = text(live, "/status/phase") == "Bound" || !text(live, "/spec/volumeName").is_empty();
    is_bound && ObjectRef::of(live).is("", "PersistentVolumeClaim")
}

fn is_system_namespace(reference: &ObjectRef, agent_namespace: &str) -> bool {
    reference.is_namespace() && (names::is_system_namespace(&reference.name) || reference.name == agent_namespace)
}

/// All reasons to ask for an approval, the most telling first.
fn protections(live: &Value, cascade: &CascadingDeletions, at_risk: &[(&Value, Risk)]) -> Vec<Protection> {
    let reference = ObjectRef::of(live);
    let mut found = Vec::new();
    if is_annotated_as_protected(live) {
        found.push(Protection::Annotated);
    }
    let with_data = at_risk.iter().find(|(_, risk)| *risk == Risk::Data);
    let most_valuable = with_data.or(at_risk.first());
    match most_valuable.map(|(object, _)| ObjectRef::of(object)) {
        Some(first) if reference.is_namespace_or_crd() => {
            found.push(Protection::Contains { first, count: at_risk.len() })
        }
        Some(claim) => found.push(Protection::OwnsClaim(claim)),
        None if !cascade.is_complete => found.push(Protection::ContentsUnknown),
        None => {}
    }
    match KindProtection::of(reference.group(), &reference.kind) {
        KindProtection::IfBound if is_bound_claim(live) => found.push(Protection::BoundClaim),
        // The resources of a CRD are among the objects at risk.
        KindProtection::Never | KindProtection::IfBound | KindProtection::IfItHasResources => {}
        KindProtection::Volume => found.push(Protection::Volume),
        KindProtection::Always => found.push(Protection::Kind),
    }
    found
}

#[cfg(test)]
mod tests {
    use fleet_crds::labels::annotation::PROTECT;
    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use crate::release::ReleaseKey;

    fn release() -> ReleaseKey {
        ReleaseKey::new("apps", "shop")
    }

    fn foreign(api_version: &str, kind: &str, fields: Value) -> Value {
        let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", "uid": "1"}});
        json_patch::merge(&mut object, &fields);
        object
    }

    fn own(api_version: &str, kind: &str, fields: Value) -> Value {
        let mut object = foreign(api_version, kind, fields);
        ownership::set_release(&mut object, &release());
        object
    }

    fn bound() -> Value {
        json!({"status": {"phase": "Bound"}})
    }

    fn annotated(key: &str, value: &str) -> Value {
        json!({"metadata": {"annotations": {key: value}}})
    }

    /// The weakest policy under which it needs an approval.
    fn held_from(live: &Value, cascade: &CascadingDeletions) -> Option<DeletionPolicy> {
        [DeletionPolicy::Off, DeletionPolicy::Foreign, DeletionPolicy::Data, DeletionPolicy::Strict].into_iter().find(
            |policy| {
                let request = DeletionRequest {
                    policy: *policy,
                    ..DeletionRequest::without_approvals("shop", release(), Cause::Uninstall)
                };
                decide(&request, live, cascade, &OtherBundles::default()) != Decision::Delete
            },
        )
    }

    #[rstest]
    #[case::plain(own("v1", "ConfigMap", json!({})), None)]
    #[case::annotated(own("v1", "ConfigMap", annotated(PROTECT, "true")), Some(DeletionPolicy::Foreign))]
    #[case::annotated_loosely(own("v1", "ConfigMap", annotated(PROTECT, "yes")), Some(DeletionPolicy::Foreign))]
    #[case::unbound_claim(own("v1", "PersistentVolumeClaim", json!({})), None)]
    #[case::bound_claim(own("v1", "PersistentVolumeClaim", bound()), Some(DeletionPolicy::Data))]
    #[case::volume(own("v1", "PersistentVolume", json!({})), Some(DeletionPolicy::Data))]
    #[case::empty_namespace(own("v1", "Namespace", json!({})), Some(DeletionPolicy::Strict))]
    #[case::git_repo(own("fleet.cattle.io/v1alpha1", "GitRepo", json!({})), Some(DeletionPolicy::Strict))]
    #[case::unused_definition(own("apiextensions.k8s.io/v1", "CustomResourceDefinition", json!({})), None)]
    #[case::a_namesake(own("example.test/v1", "Namespace", json!({})), None)]
    fn objects_that_need_an_approval(#[case] live: Value, #[case] expected: Option<DeletionPolicy>) {
        assert_eq!(held_from(&live, &CascadingDeletions::complete(Vec::new())), expected);
    }

    #[rstest]
    #[case::its_own(own("v1", "ConfigMap", json!({})), false)]
    #[case::made_by_hand(foreign("v1", "ConfigMap", json!({})), true)]
    #[case::its_own_data(own("v1", "PersistentVolumeClaim", bound()), true)]
    #[case::kept(own("v1", "ConfigMap", annotated("helm.sh/resource-policy", "keep")), true)]
    #[case::an_old_hook(foreign("batch/v1", "Job", annotated("helm.sh/hook", "pre-install")), false)]
    #[case::the_default_account(foreign("v1", "ServiceAccount", json!({"metadata": {"name": "default"}})), false)]
    #[case::has_an_owner(foreign("v1", "Pod", json!({"metadata": {"ownerReferences": [{}]}})), false)]
    #[case::on_its_way_out(foreign("v1", "Pod", json!({"metadata": {"deletionTimestamp": "now"}})), false)]
    #[case::its_record(foreign("v1", "Secret", json!({"metadata": {"namespace": "apps", "labels": {"owner": "helm", "name": "shop"}}})), false)]
    #[case::another_record(foreign("v1", "Secret", json!({"metadata": {"namespace": "apps", "labels": {"owner": "helm", "name": "db"}}})), true)]
    fn what_keeps_a_namespace(#[case] inside: Value, #[case] keeps_it: bool) {
        let expected = if keeps_it { DeletionPolicy::Foreign } else { DeletionPolicy::Strict };
        let namespace = own("v1", "Namespace", json!({}));
        assert_eq!(held_from(&namespace, &CascadingDeletions::complete(vec![inside])), Some(expected));
    }

    #[rstest]
    #[case("ConfigMap", json!({}), true)]
    #[case("PersistentVolumeClaim", bound(), true)]
    #[case("PersistentVolumeClaim", json!({}), false)]
    fn a_terminating_object_is_awaited_while_it_can_be_in_use(
        #[case] kind: &str,
        #[case] fields: Value,
        #[case] expected: bool,
    ) {
        let mut live = own("v1", kind, fields);
        live["metadata"]["deletionTimestamp"] = "now".into();
        let request = DeletionRequest::without_approvals("shop", release(), Cause::Prune);
        assert_eq!(
            decide(&request, &live, &CascadingDeletions::default(), &OtherBundles::default()).is_pending(),
            expected
        );
    }

    #[test]
    fn what_cannot_be_read_counts_against_deleting() {
        assert_eq!(
            held_from(&own("v1", "Namespace", json!({})), &CascadingDeletions::default()),
            Some(DeletionPolicy::Foreign)
        );
    }

    #[test]
    fn the_owner_of_a_bound_claim_is_held() {
        let claims = CascadingDeletions::complete(vec![foreign("v1", "PersistentVolumeClaim", bound())]);
        assert_eq!(held_from(&own("apps/v1", "StatefulSet", json!({})), &claims), Some(DeletionPolicy::Data));
    }

    #[rstest]
    #[case(Cause::Prune, foreign("v1", "ConfigMap", json!({})), LeaveReason::NotOwned)]
    #[case(
        Cause::Prune,
        own("v1", "ConfigMap", annotated("helm.sh/resource-policy", " Keep")),
        LeaveReason::MarkedToBeKept
    )]
    #[case(Cause::DeleteNamespace, foreign("v1", "Namespace", json!({"metadata": {"name": "default"}})), LeaveReason::SystemNamespace)]
    #[case(Cause::Prune, own("v1", "Namespace", json!({"metadata": {"name": "kube-system"}})), LeaveReason::SystemNamespace)]
    fn what_is_never_deleted(#[case] cause: Cause, #[case] live: Value, #[case] reason: LeaveReason) {
        let request = DeletionRequest {
            policy: DeletionPolicy::Off,
            ..DeletionRequest::without_approvals("shop", release(), cause)
        };
        assert_eq!(
            decide(&request, &live, &CascadingDeletions::default(), &OtherBundles::default()),
            Decision::Leave(reason)
        );
    }
}
