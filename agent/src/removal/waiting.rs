//! Turns a reason to put off a deletion into an error that reports it, and that is retried when the reason ends.

use fleet_crds::change::SyncState;

use super::decision::{self, WaitReason};
use super::other_bundles::OtherBundles;
use super::request::DeletionRequest;
use crate::context::{ReconcileContext, siblings};
use crate::error::{ReconcileError, Result, Retry, StillBlocked, Wait};
use crate::object::ObjectRef;
use crate::release::manifest::ManifestObject;

/// An object that cannot be deleted, or is not gone, yet.
pub type WaitingObject = (ObjectRef, WaitReason);

/// Waits until the cluster has been given all of the commit that calls for the deletion.
pub async fn require_complete_change(context: &ReconcileContext<'_>, request: &DeletionRequest) -> Result {
    siblings::until_quiet_unless_marked(context, &request.requester).await;
    match OtherBundles::observe_only(context.agent, request, std::iter::empty()).incomplete_change() {
        Some(reason) => Err(error(context, request, &ObjectRef::for_namespace(&request.release.namespace), reason)),
        None => Ok(()),
    }
}

/// The first object that another bundle may turn out to want, as far as that can be told without reading any.
pub fn first_undecidable(
    context: &ReconcileContext<'_>,
    request: &DeletionRequest,
    objects: &[ManifestObject],
) -> Option<WaitingObject> {
    let other_bundles = OtherBundles::observe(context.agent, request);
    for object in objects.iter().filter(|object| !decision::is_kept(&object.body.head(), request.cause)) {
        if let Some(reason) = other_bundles.why_undecidable(request, &object.reference) {
            return Some((object.reference.clone(), reason));
        }
    }
    None
}

/// Waits for the first object whose reason `is_blocking`.
pub fn require_none_blocking(
    context: &ReconcileContext<'_>,
    request: &DeletionRequest,
    waiting: &[WaitingObject],
    is_blocking: impl Fn(&WaitReason) -> bool,
) -> Result {
    match waiting.iter().find(|(_, reason)| is_blocking(reason)) {
        Some((reference, reason)) => Err(error(context, request, reference, reason)),
        None => Ok(()),
    }
}

/// Waits for the first of these objects that is not gone by now.
pub async fn require_all_gone(
    context: &mut ReconcileContext<'_>,
    request: &DeletionRequest,
    waiting: &[WaitingObject],
) -> Result {
    for (reference, reason) in waiting {
        match reason {
            WaitReason::Terminating => context.require_deleted(reference).await?,
            reason => return Err(error(context, request, reference, reason)),
        }
    }
    Ok(())
}

/// The error with which a reconcile waits for this reason.
pub fn error(
    context: &ReconcileContext<'_>,
    request: &DeletionRequest,
    reference: &ObjectRef,
    reason: &WaitReason,
) -> ReconcileError {
    let object = reference.clone();
    let (wait, retry) = match reason.clone() {
        WaitReason::Superseded => (Wait::Superseded, Retry::OnChange),
        WaitReason::ChangeIncomplete { state: SyncState::Rollout, awaited } => {
            (Wait::OtherBundleRollout { awaited }, Retry::OnChange)
        }
        WaitReason::ChangeIncomplete { awaited, .. } => (Wait::RestOfChange { awaited }, Retry::OnChange),
        WaitReason::Unrendered { bundle, .. } => (Wait::OtherBundleRender { bundle }, Retry::OnChange),
        WaitReason::Handover { bundle } => (Wait::ObjectHandover { object, bundle }, Retry::Backoff),
        WaitReason::Leaving { bundle } => (Wait::OtherBundleLeaving { parent: object, bundle }, Retry::Backoff),
        WaitReason::Terminating => (Wait::Termination { object, finalizers: Vec::new() }, Retry::Backoff),
    };
    let mut error = ReconcileError::waiting(wait).retry(retry);
    error.still_blocked = Some(blocked_by_all(context, request, vec![(reference.clone(), reason.clone())]));
    error
}

/// A check that is true for as long as all of these reasons hold.
pub fn blocked_by_all(
    context: &ReconcileContext<'_>,
    request: &DeletionRequest,
    waiting: Vec<WaitingObject>,
) -> StillBlocked {
    let request = request.clone();
    context.agent.blocked_while(move |agent| {
        let awaited = waiting.iter().filter_map(|(_, reason)| reason.bundle());
        let other_bundles = OtherBundles::observe_only(agent, &request, awaited);
        waiting.iter().all(|(reference, reason)| other_bundles.still_applies(reason, reference))
    })
}
