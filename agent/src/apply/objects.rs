//! Writes a revision's objects: all of them or, if a dry run shows that one would be rejected, none.

use std::ops::Range;

use fleet_apply::field_managers;
use fleet_crds::BundleDeployment;
use fleet_health::drift::Exemptions;
use fleet_render::{Packed, argo};
use futures::StreamExt;
use serde_json::{Value, json};

use super::autoscalers::Autoscalers;
use super::earlier_manifests::EarlierManifests;
use super::live_objects::{LiveObject, LiveObjects};
use super::write::{ObjectWrite, State};
use super::{crds, dry_run, hooks, moves, rejection};
use crate::cluster::api::UnknownFields;
use crate::cluster::parallel::in_parallel;
use crate::compat;
use crate::context::ReconcileContext;
use crate::deployment::DeploymentExt;
use crate::error::{Reason, ReconcileError, Result};
use crate::object::{self, ObjectRef};
use crate::release::manifest::{self, ManifestObject};
use crate::release::ownership::{self, Removal};
use crate::release::{Action, Release};
use crate::removal::{self, Cause, Decision, DeletionRequest, OtherBundles, WaitReason, approval};

/// Writes those of the revision's `objects` that are in the range `wave`. Returns the API server's responses, in order.
pub async fn apply(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    release: &mut Release,
    earlier: &[Release],
    objects: &[ManifestObject],
    live: LiveObjects,
    wave: Range<usize>,
) -> Result<Vec<Packed>> {
    let manifests = EarlierManifests::read(context, deployment, earlier, &live).await?;
    let mut writes = plan(context, deployment, earlier, &manifests, objects, live).await?;
    if wave.end < objects.len() && release.progress.applied_wave.is_none() {
        let first_hook_wave = hooks::waves(release, argo::SYNC).first().copied();
        dry_run::check_later_waves(context, &mut writes, wave.end, first_hook_wave).await?;
    }
    writes.truncate(wave.end);
    writes.drain(..wave.start);
    for write in &mut writes {
        if write.state == State::Terminating && must_be_gone_first(write, release.progress.action) {
            context.require_deleted(write.reference).await?;
            write.state = State::NeedsDryRun;
        }
    }
    dry_run::check_all(context, &mut writes).await?;

    let mut recreation = DeletionRequest::for_deployment(deployment, release.key(), Cause::Recreate);
    let to_recreate = writes.iter().filter(|write| write.state == State::Recreate);
    let to_recreate: Vec<_> = to_recreate.map(|write| ManifestObject::without_body(write.reference.clone())).collect();
    approval::require(context, &mut recreation, &release.revision_name(), &to_recreate).await?;

    context.stop_monitoring();
    release.progress.touched = true;
    send_prerequisites(context, &mut writes, &recreation).await?;
    send_all(context, &mut writes, &recreation, |_| true).await?;
    recreate_terminating(context, &mut writes).await?;

    let mut responses = Vec::with_capacity(writes.len());
    for write in writes {
        release.note_dropped_fields(write.reference, &write.dropped_fields);
        let State::Written(response) = write.state else {
            let message = format!("{} was deleted as it was written", write.reference);
            return Err(ReconcileError::interrupted(Reason::Apply, message));
        };
        responses.push(response);
    }
    Ok(responses)
}

/// Keeps a hook, which may be a migration, from running for a revision that can never be applied.
pub async fn check_before_hooks(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    earlier: &[Release],
    objects: &[ManifestObject],
    live: LiveObjects,
) -> Result {
    let manifests = EarlierManifests::read(context, deployment, earlier, &live).await?;
    let mut writes = plan(context, deployment, earlier, &manifests, objects, live).await?;
    dry_run::check_before_hooks(context, &mut writes).await
}

/// The fields that `diff.comparePatches` exempts from drift. A write leaves them as they are live.
pub fn exemptions(deployment: &BundleDeployment) -> Exemptions {
    Exemptions::new(deployment.spec.options.diff.as_ref().map_or(&[], |diff| &diff.compare_patches))
}

/// Works out what to send for each object.
async fn plan<'a>(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    earlier: &[Release],
    manifests: &'a EarlierManifests,
    objects: &'a [ManifestObject],
    live: LiveObjects,
) -> Result<Vec<ObjectWrite<'a>>> {
    let helm = deployment.helm();
    let exemptions = exemptions(deployment);
    let mut autoscalers =
        Autoscalers::new(objects, about_to_be_pruned(context, deployment, earlier, manifests, objects));
    // What is taken over was accepted elsewhere, and Fleet takes over client-side, which drops unknown fields.
    let is_our_success = |revision: &Release| revision.has_succeeded() && !compat::releases::is_from_fleet(revision);
    let is_taking_over = helm.take_ownership && !earlier.iter().any(is_our_success);

    let mut writes = Vec::with_capacity(objects.len());
    for (object, live) in objects.iter().zip(live) {
        let has_passed_dry_run = matches!(live, LiveObject::Creatable);
        let replaces = fleet_apply::is_replaced(&object.body.head(), &deployment.spec.options);
        let mut write = ObjectWrite::new(object, manifests.bodies(&object.reference), replaces);
        if let LiveObject::Exists(live) = live {
            let update = write.update_of(take_over_fields(context, live.unpack()).await?);
            let autoscalers = autoscalers.of(context, &update, replaces).await?;
            write.adapt(&update, &exemptions, autoscalers);
        }
        write.unknown_fields = match manifests.deployed(&object.reference) {
            _ if is_taking_over => UnknownFields::Drop,
            Some(deployed) => UnknownFields::DropThoseOf(deployed),
            None => UnknownFields::Refuse,
        };
        if has_passed_dry_run {
            write.state = State::Due;
        }
        writes.push(write);
    }
    Ok(writes)
}

fn about_to_be_pruned<'a>(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    earlier: &[Release],
    manifests: &'a EarlierManifests,
    objects: &[ManifestObject],
) -> Vec<&'a ObjectRef> {
    let mut staying = manifest::identities(objects);
    staying.extend(moves::to_retain(deployment, earlier));
    let is_dropped = |old: &&ManifestObject| {
        !staying.contains(&old.reference.identity()) && !ownership::is_kept(&old.body.head(), Removal::Prune)
    };
    let mut dropped: Vec<_> = manifests.objects().filter(is_dropped).map(|old| &old.reference).collect();
    if !dropped.is_empty() {
        let request = DeletionRequest::for_deployment(deployment, deployment.release_key(), Cause::Prune);
        let other_bundles = OtherBundles::observe_owners(context.agent, &request, dropped.iter().copied());
        dropped.retain(|reference| other_bundles.new_owner(reference).is_none());
    }
    dropped
}

/// Moves the fields that Fleet or Helm wrote to our field manager. Returns the object as it then is.
async fn take_over_fields(context: &ReconcileContext<'_>, live: Value) -> Result<Value> {
    let Some(managers) = field_managers::taken_over(&live) else { return Ok(live) };
    let reference = ObjectRef::of(&live);
    let patch =
        json!({"metadata": {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": managers}});
    let patched = context.api.merge(&reference, &patch).await;
    patched.map_err(|error| {
        ReconcileError::request(Reason::Apply, format_args!("take over the fields of {reference}"), &error)
    })
}

/// Other terminating objects are waited for last: the rest of the revision may be what lets their finalizers end.
fn must_be_gone_first(write: &ObjectWrite, action: Action) -> bool {
    action == Action::Install || write.may_recreate() || rejection::is_prerequisite(write.reference)
}

/// Some dry runs can succeed only once other objects of the revision exist. This writes those, and asks again.
async fn send_prerequisites(
    context: &mut ReconcileContext<'_>,
    writes: &mut [ObjectWrite<'_>],
    recreation: &DeletionRequest,
) -> Result {
    let goes_first = |write: &ObjectWrite| write.goes_first || rejection::is_prerequisite(write.reference);
    let is_unsent = |write: &ObjectWrite| !matches!(write.state, State::Written(_) | State::Terminating);
    while writes.iter().any(|write| write.state == State::NeedsDryRun) {
        send_all(context, writes, recreation, goes_first).await?;
        for write in writes.iter().filter(|write| write.state == State::NeedsDryRun) {
            crds::until_served(context, &write.reference.api_version, &write.reference.kind).await?;
        }
        dry_run::check_all(context, writes).await?;
        if !writes.iter().any(|write| goes_first(write) && is_unsent(write)) {
            break;
        }
    }
    Ok(())
}

/// Sends those of the chosen objects that are due, a kind at a time.
async fn send_all(
    context: &mut ReconcileContext<'_>,
    writes: &mut [ObjectWrite<'_>],
    recreation: &DeletionRequest,
    is_chosen: fn(&ObjectWrite) -> bool,
) -> Result {
    for write in writes.iter_mut() {
        if write.state == State::Recreate && is_chosen(write) {
            delete_to_recreate(context, recreation, write).await?;
            write.start_afresh();
        }
    }
    let context = &*context;
    let same_kind = |a: &ObjectWrite, b: &ObjectWrite| {
        a.reference.api_version == b.reference.api_version && a.reference.kind == b.reference.kind
    };
    for batch in writes.chunk_by_mut(same_kind) {
        let Some(first) = batch.iter().find(|write| is_chosen(write)) else { continue };
        crds::until_served(context, &first.reference.api_version, &first.reference.kind).await?;
        let due =
            batch.iter_mut().filter(|write| is_chosen(write) && matches!(write.state, State::Due | State::NeedsDryRun));
        let mut requests = Vec::new();
        for write in due {
            requests.push((write.body.weight(), async move { Box::pin(write.send(context)).await }));
        }
        // Every request is awaited, so that none lands after a failure has been dealt with.
        let outcomes: Vec<Result> = in_parallel(requests).collect().await;
        for outcome in outcomes {
            outcome?;
        }
    }
    Ok(())
}

async fn delete_to_recreate(
    context: &mut ReconcileContext<'_>,
    request: &DeletionRequest,
    write: &ObjectWrite<'_>,
) -> Result {
    let Some(live) = &write.live else { return Ok(()) };
    match removal::delete(context, request, &live.unpack()).await? {
        Decision::Delete => Ok(()),
        Decision::Wait(WaitReason::Terminating) => context.require_deleted(write.reference).await,
        // The next attempt asks for an approval, if that is what it lacks.
        Decision::Wait(_) | Decision::Leave(_) | Decision::NeedsApproval(_) => {
            let message = format!("{} cannot be recreated while it is in use", write.reference);
            Err(ReconcileError::interrupted(Reason::Apply, message))
        }
    }
}

/// A write to an object that is being deleted would be lost with it, so each is created anew once it is gone.
async fn recreate_terminating(context: &mut ReconcileContext<'_>, writes: &mut [ObjectWrite<'_>]) -> Result {
    for write in writes {
        if write.state != State::Terminating {
            continue;
        }
        // The finalizer that holds it may be one that this very revision takes out of its manifest.
        let wanted_finalizers = object::finalizers(&write.wanted.body.head()).len();
        if write.previous.iter().any(|old| object::finalizers(&old.head()).len() > wanted_finalizers) {
            write.send(context).await?;
        }
        context.require_deleted(write.reference).await?;
        write.start_afresh();
        write.send(context).await?;
    }
    Ok(())
}
