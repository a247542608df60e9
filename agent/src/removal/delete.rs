//! Carries the decision out. No object of a bundle is deleted anywhere else.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fleet_render::Packed;
use fleet_render::order::{Rank, uninstall_rank};
use futures::StreamExt;
use serde_json::Value;

use super::contents::{self, CascadingDeletions};
use super::decision::{self, Decision, Protection, WaitReason};
use super::other_bundles::OtherBundles;
use super::request::{Cause, DeletionRequest};
use crate::cluster::api::Dependents;
use crate::cluster::parallel::in_parallel;
use crate::context::ReconcileContext;
use crate::context::siblings::{self, Source};
use crate::error::{Reason, ReconcileError, Result};
use crate::object::{self, ObjectRef, text};
use crate::release::manifest::{CRD_KIND, ManifestObject};

/// A controller that updates an object's status makes the precondition on its version fail.
const ATTEMPTS: usize = 4;

/// The objects that are still there, and still the release's to delete.
#[derive(Default)]
pub struct Remaining {
    pub waiting: Vec<(ObjectRef, WaitReason)>,
    pub protected: Vec<ProtectedObject>,
}

/// A live object whose deletion needs an approval.
#[derive(Clone, Debug)]
pub struct ProtectedObject {
    pub reference: ObjectRef,
    pub uid: String,
    pub protection: Protection,
    pub has_finalizers: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Delete,
    DryRun,
}

/// Deletes an object that has just been read, if the decision allows. `Delete` means that it is gone.
pub async fn delete(context: &ReconcileContext<'_>, request: &DeletionRequest, live: &Value) -> Result<Decision> {
    carry_out(context, request, live, &OtherBundles::observe(context.agent, request), Mode::Delete).await
}

/// Deletes, in uninstall order, those objects for which the decision allows it.
pub async fn delete_all(
    context: &ReconcileContext<'_>,
    request: &DeletionRequest,
    objects: &[ManifestObject],
) -> Result<Remaining> {
    carry_out_all(context, request, objects, Mode::Delete).await
}

/// What `delete_all` would leave.
pub async fn dry_run(
    context: &ReconcileContext<'_>,
    request: &DeletionRequest,
    objects: &[ManifestObject],
) -> Result<Remaining> {
    carry_out_all(context, request, objects, Mode::DryRun).await
}

impl Remaining {
    pub fn references(&self) -> impl Iterator<Item = &ObjectRef> {
        let protected = self.protected.iter().map(|object| &object.reference);
        self.waiting.iter().map(|(reference, _)| reference).chain(protected)
    }

    fn add(&mut self, live: &Value, decision: Decision) {
        let reference = ObjectRef::of(live);
        match decision {
            Decision::Wait(reason) => self.waiting.push((reference, reason)),
            Decision::NeedsApproval(protection) => self.protected.push(ProtectedObject {
                reference,
                uid: text(live, "/metadata/uid").to_owned(),
                protection,
                has_finalizers: !object::finalizers(live).is_empty(),
            }),
            Decision::Delete | Decision::Leave(_) => {}
        }
    }
}

async fn carry_out_all(
    context: &ReconcileContext<'_>,
    request: &DeletionRequest,
    objects: &[ManifestObject],
    mode: Mode,
) -> Result<Remaining> {
    // A CRD goes last, so that the resources that leave with it do not hold it.
    let position = |manifest: &ManifestObject| {
        let kind = &manifest.reference.kind;
        (kind == CRD_KIND, Reverse(manifest.wave), deletion_rank(kind, &manifest.body))
    };
    let mut batches = BTreeMap::<_, Vec<&ManifestObject>>::new();
    for manifest in objects.iter().filter(|manifest| !decision::is_kept(&manifest.body.head(), request.cause)) {
        batches.entry(position(manifest)).or_default().push(manifest);
    }

    let mut remaining = Remaining::default();
    for batch in batches.into_values() {
        // No sync marker says that more BundleRemovals are to come. A sibling that is about to go would count as a
        // user of the Namespace or CRD, which would then stay for good.
        if request.cause.is_final() && batch.iter().any(|manifest| manifest.reference.is_namespace_or_crd()) {
            siblings::until_quiet(context.agent, &Source::of(&request.requester)).await;
        }
        let other_bundles = OtherBundles::observe(context.agent, request);
        let other_bundles = &other_bundles;
        let mut requests = Vec::with_capacity(batch.len());
        for manifest in batch {
            let start = move || read_and_carry_out(context, request, &manifest.reference, other_bundles, mode);
            requests.push((manifest.body.weight(), async move { Box::pin(start()).await }));
        }
        let outcomes: Vec<_> = in_parallel(requests).collect().await;
        for outcome in outcomes {
            if let Some((live, decision)) = outcome? {
                remaining.add(&live.head(), decision);
            }
        }
    }
    Ok(remaining)
}

/// Returns the live object with the decision, if that is still pending.
async fn read_and_carry_out(
    context: &ReconcileContext<'_>,
    request: &DeletionRequest,
    reference: &ObjectRef,
    other_bundles: &OtherBundles,
    mode: Mode,
) -> Result<Option<(Packed, Decision)>> {
    let mut attempt = 1;
    loop {
        let Some(live) = context.get(reference).await? else { return Ok(None) };
        match carry_out(context, request, &live, other_bundles, mode).await {
            Err(error) if error.is_conflict() && attempt < ATTEMPTS => attempt += 1,
            Err(error) => return Err(error),
            Ok(decision) if decision.is_pending() => return Ok(Some((Packed::new(&live), decision))),
            Ok(_) => return Ok(None),
        }
    }
}

async fn carry_out(
    context: &ReconcileContext<'_>,
    request: &DeletionRequest,
    live: &Value,
    other_bundles: &OtherBundles,
    mode: Mode,
) -> Result<Decision> {
    let reference = ObjectRef::of(live);
    // The new StatefulSet adopts the pods and claims of the one that it replaces.
    let keeps_dependents = request.cause == Cause::Recreate && reference.is("apps", "StatefulSet");
    let mut decision = decision::decide(request, live, &CascadingDeletions::complete(Vec::new()), other_bundles);
    // Contents are costly to read, and can only speak against a deletion.
    let may_be_deleted = matches!(decision, Decision::Delete | Decision::NeedsApproval(_));
    if may_be_deleted && contents::may_have_contents(&reference) && !keeps_dependents {
        let contents = contents::read(context.agent, live).await?;
        decision = decision::decide(request, live, &contents, &OtherBundles::observe(context.agent, request));
    }
    if mode == Mode::DryRun {
        return Ok(decision);
    }
    match decision {
        Decision::Delete => {
            let dependents = if keeps_dependents { Dependents::Orphan } else { Dependents::Delete };
            let deleted = context.api.delete(live, dependents).await;
            let is_gone = deleted.map_err(|error| {
                ReconcileError::request(Reason::Deletion, format_args!("delete {reference}"), &error)
            })?;
            tracing::info!(object = %reference, cause = ?request.cause, "deleted");
            if !is_gone {
                return Ok(Decision::Wait(WaitReason::Terminating));
            }
        }
        Decision::Leave(reason) => tracing::info!(object = %reference, ?reason, "left in place"),
        Decision::Wait(_) | Decision::NeedsApproval(_) => {}
    }
    Ok(decision)
}

/// An aggregated ClusterRole goes before its parts. Deleting a part makes Kubernetes apply the role's rules anew, and
/// if the role is deleted at that moment, this brings it back without an owner.
fn deletion_rank(kind: &str, body: &Packed) -> (Rank, bool) {
    let is_aggregated = kind == "ClusterRole" && !body.unpack()["aggregationRule"].is_null();
    (uninstall_rank(kind), !is_aggregated)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    fn deletion_rank(kind: &str, body: &serde_json::Value) -> impl Ord + use<> {
        super::deletion_rank(kind, &fleet_render::Packed::new(body))
    }

    #[test]
    fn an_aggregated_role_goes_after_its_bindings_and_before_its_parts() {
        let aggregated = deletion_rank("ClusterRole", &json!({"aggregationRule": {"clusterRoleSelectors": []}}));
        assert!(deletion_rank("ClusterRoleBinding", &json!({})) < aggregated);
        assert!(aggregated < deletion_rank("ClusterRole", &json!({"rules": []})));
    }
}
