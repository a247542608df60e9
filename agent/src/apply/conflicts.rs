//! Keeps a bundle from writing a release or an object that is another bundle's, another release's or a person's.

use std::time::Duration;

use fleet_crds::BundleDeployment;
use serde_json::Value;
use tokio::time::Instant;

use super::live_objects::{self, LiveObjects};
use super::namespace;
use crate::context::ReconcileContext;
use crate::context::claims::WantedObject;
use crate::deployment::DeploymentExt;
use crate::error::{Reason, ReconcileError, Result, Retry, Wait};
use crate::object::{self, ObjectRef};
use crate::release::manifest::{self, ManifestObject};
use crate::release::{History, Release, State, ownership};

/// While an object moves, the hub changes the two bundles one after the other. Only past this is a conflict a failure.
const HANDOVER_TIME: Duration = Duration::from_secs(10);

/// A release passes from one bundle to another, as when a folder with a fixed `releaseName` is renamed, but only
/// once the first has stopped naming it.
pub fn require_release_is_free(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    history: &History,
) -> Result {
    let Some(newest) = history.newest().filter(|newest| newest.bundle() != context.name) else { return Ok(()) };
    let key = newest.key();
    let holder = newest.bundle().to_owned();
    if holder.is_empty() && newest.state() != State::Uninstalled && !deployment.helm().take_ownership {
        let message =
            format!("the release {key} was installed with the helm command; set helm.takeOwnership to take it over");
        return Err(ReconcileError::failed(Reason::Ownership, message));
    }
    let is_uninstalling = newest.state() == State::Uninstalling;
    let time_left = handover_time_left(context);
    context.agent.require(move |agent| {
        if agent.deployment(&holder).is_some_and(|other| other.release_key() == key) {
            let wait = Wait::ReleaseHeldByBundle { release: key.to_string(), bundle: holder.clone() };
            return Err(conflict_error(wait, time_left));
        }
        if is_uninstalling && agent.removal(&holder).is_some() {
            let wait = Wait::ReleaseUninstall { release: key.to_string(), bundle: holder.clone() };
            return Err(ReconcileError::waiting(wait));
        }
        Ok(())
    })
}

/// Registers a revision's objects as this bundle's, and reads them. Fails while another bundle or release holds one.
pub async fn claim_objects(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    release: &Release,
    objects: &[ManifestObject],
) -> Result<LiveObjects> {
    let agent = context.agent;
    agent.register_desired_objects(context.name, &deployment.spec.deployment_id, &release.key(), objects);
    let live = match live_objects::read(context, release, objects).await {
        Ok(live) => live,
        Err(error) => {
            // To want an object that its account may not even read must not keep another bundle from deleting it.
            if error.is_forbidden() {
                agent.claims.lock().withdraw(context.name);
                agent.signals.recheck.notify_one();
            }
            return Err(error);
        }
    };

    let wanted: Vec<_> = objects
        .iter()
        .zip(&live)
        .map(|(object, live)| wanted_object(&object.reference, live.head().as_ref()))
        .collect();
    let time_left = handover_time_left(context);
    let name = context.name.to_owned();
    let set_id = agent.set_id(context.name);
    agent.require(move |agent| {
        let peers = agent.peers(&name);
        // One lock covers the check and the grant, so that of two bundles only one gets an object.
        let mut claims = agent.claims.lock();
        if let Some((object, holder)) = claims.conflict(&set_id, &peers, &wanted) {
            let wait = Wait::ObjectHeldByBundle { object: object.clone(), bundle: holder };
            return Err(conflict_error(wait, time_left));
        }
        claims.grant(&name);
        Ok(())
    })?;
    context.cache.conflict_since = None;

    for object in live.iter().filter_map(|live| live.head()) {
        check_not_of_another_release(deployment, &object)?;
    }
    Ok(live)
}

/// Drift is not corrected on an object that has become another bundle's or another release's.
pub fn check_may_repair(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    reference: &ObjectRef,
    live: Option<&Value>,
) -> Result {
    let peers = context.agent.peers(context.name);
    let set_id = context.agent.set_id(context.name);
    let wanted = [wanted_object(reference, live)];
    if let Some((_, holder)) = context.agent.claims.lock().conflict(&set_id, &peers, &wanted) {
        let message = format!("{reference} belongs to the bundle {holder}");
        return Err(ReconcileError::failed(Reason::Ownership, message));
    }
    match live {
        Some(live) => check_not_of_another_release(deployment, live),
        None => Ok(()),
    }
}

/// An install without `takeOwnership` fails if an object exists already, unless a bundle made it.
pub fn check_may_adopt(release: &Release, objects: &[ManifestObject], live: &LiveObjects) -> Result {
    for (ManifestObject { reference, .. }, live) in objects.iter().zip(live) {
        let Some(live) = &live.head() else { continue };
        let Some(refusal) = ownership::refusal_to_adopt(live, &release.key()) else { continue };
        // The agent creates the release's namespace itself, to hold copies or an earlier attempt.
        let is_release_namespace = reference.is_namespace() && reference.name == release.namespace;
        if is_release_namespace && namespace::was_created_for_a_release(live) {
            continue;
        }
        let message = format!("{reference} {refusal}; set helm.takeOwnership to take it over");
        return Err(ReconcileError::failed(Reason::Ownership, message));
    }
    Ok(())
}

/// Whether the revision, or an attempt before it, takes over an object that the release did not make, or had given up.
pub async fn adopts_any(
    context: &ReconcileContext<'_>,
    history: &History,
    release: &Release,
    objects: &[ManifestObject],
    live: &LiveObjects,
) -> Result<bool> {
    let earlier = history.still_claimed();
    if earlier.iter().any(|attempt| !attempt.is_trusted || (attempt.progress.adopted && !attempt.has_succeeded())) {
        return Ok(true);
    }
    let own = manifest::identities(&manifest::objects_of_all(&context.api, earlier).await?);
    for (object, live) in objects.iter().zip(live) {
        let Some(live) = &live.head().filter(|live| !object::is_terminating(live)) else { continue };
        let is_own = ownership::release_of(live) == Some(release.key()) && own.contains(&object.reference.identity());
        if !is_own {
            return Ok(true);
        }
    }
    Ok(false)
}

fn check_not_of_another_release(deployment: &BundleDeployment, live: &Value) -> Result {
    let Some(owner) = ownership::foreign_release(live, &deployment.release_key()) else { return Ok(()) };
    if deployment.helm().take_ownership {
        return Ok(());
    }
    let reference = ObjectRef::of(live);
    let message = format!("{reference} belongs to the Helm release {owner}; set helm.takeOwnership to take it over");
    Err(ReconcileError::failed(Reason::Ownership, message))
}

fn wanted_object(reference: &ObjectRef, live: Option<&Value>) -> WantedObject {
    let live_set_id = live.map(ownership::set_id).unwrap_or_default().to_owned();
    WantedObject { reference: reference.clone(), live_set_id }
}

/// Starts the clock, unless it is running. Returns `None` once the time is up.
fn handover_time_left(context: &mut ReconcileContext<'_>) -> Option<Duration> {
    let since = context.cache.conflict_since.get_or_insert_with(Instant::now);
    HANDOVER_TIME.checked_sub(since.elapsed())
}

fn conflict_error(wait: Wait, time_left: Option<Duration>) -> ReconcileError {
    match time_left {
        Some(time_left) => ReconcileError::waiting(wait).retry(Retry::After(time_left)),
        None => ReconcileError::failed(Reason::Ownership, wait.to_string()),
    }
}
