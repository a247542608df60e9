//! Runs a revision's hooks in order, each to its end only once.
//!
//! Helm's run one at a time. Argo CD's run a sync wave at a time, since those of one wave may need each other.

use std::collections::BTreeSet;
use std::time::Duration;

use fleet_crds::BundleDeployment;
use fleet_render::argo;
use fleet_render::helm_hooks::{ON_SUCCESS, TEST};

use super::hook_run::{self, Hook, delete_if_own, is_deleted_by, object_of};
use super::hook_status::{Phase, is_stuck, phase, poll_interval, runs_to_completion, started_at};
use super::live_objects::LiveObject;
use super::retries::time_left;
use crate::cluster::api::ApplyOptions;
use crate::context::ReconcileContext;
use crate::deployment::DeploymentExt;
use crate::error::{Reason, ReconcileError, Result, Retry, Wait};
use crate::object;
use crate::release::manifest::{self, ManifestObject, Origin};
use crate::release::{Action, PendingPrune, Release, StoredHook};

/// A hook with its position among the release's.
type Numbered = (usize, StoredHook);

/// Runs those hooks of an event, such as `pre-install`, that have not succeeded yet. `timeout` is for each of them.
pub async fn run(
    context: &mut ReconcileContext<'_>,
    release: &mut Release,
    event: &str,
    timeout: Option<Duration>,
) -> Result {
    if !are_due(release, event) {
        return Ok(());
    }
    let hooks = in_running_order(release, &[event]);
    for group in hooks.chunk_by(|(_, a), (_, b)| a.hook.is_argos() && a.hook.weight == b.hook.weight) {
        run_together(context, release, event, group, timeout).await?;
    }
    if !argo::SYNC_EVENTS.contains(&event) {
        delete_succeeded(context, release, &hooks).await?;
    }
    release.progress.finished_hooks.push(event.to_owned());
    Ok(())
}

/// Runs the `Sync` hooks of one wave.
pub async fn run_wave(
    context: &mut ReconcileContext<'_>,
    release: &mut Release,
    wave: i64,
    timeout: Option<Duration>,
) -> Result {
    let mut hooks = in_running_order(release, &[argo::SYNC]);
    hooks.retain(|(_, stored)| stored.hook.weight == wave);
    run_together(context, release, argo::SYNC, &hooks, timeout).await
}

/// Argo CD's `HookSucceeded` waits for the whole sync, so that a later hook can use what an earlier one has made.
pub async fn clean_up_after_sync(context: &ReconcileContext<'_>, release: &mut Release) -> Result {
    let hooks = in_running_order(release, &argo::SYNC_EVENTS);
    if hooks.is_empty() || is_finished(release, argo::SYNC) {
        return Ok(());
    }
    delete_succeeded(context, release, &hooks).await?;
    release.progress.finished_hooks.push(argo::SYNC.to_owned());
    Ok(())
}

/// Whether the revision has hooks for this event, and has not finished them.
pub fn are_due(release: &Release, event: &str) -> bool {
    release.hooks.iter().any(|stored| stored.hook.runs_on(event)) && !is_finished(release, event)
}

/// Whether the deployment asks for tests that the revision has yet to pass.
pub fn are_tests_due(deployment: &BundleDeployment, release: &Release) -> bool {
    deployment.helm().run_tests && release.progress.action != Action::Rollback && are_due(release, TEST)
}

/// Whether the revision has hooks for this event, and has not run any hook.
pub fn are_yet_to_start(release: &Release, event: &str) -> bool {
    are_due(release, event) && release.progress.finished_hooks.is_empty() && release.progress.running_hook.is_empty()
}

/// The sync waves that have hooks of this event.
pub fn waves(release: &Release, event: &str) -> BTreeSet<i64> {
    release.hooks.iter().filter(|stored| stored.hook.runs_on(event)).map(|stored| stored.hook.weight).collect()
}

/// As Argo CD does, creates the Namespaces and CRDs among `objects` that a `PreSync` or `Sync` hook cannot do without.
/// Returns whether any was missing.
pub async fn create_prerequisites(
    context: &ReconcileContext<'_>,
    release: &mut Release,
    objects: &[ManifestObject],
    live: &[LiveObject],
) -> Result<bool> {
    let is_missing =
        |(object, live): &(&ManifestObject, &LiveObject)| object.reference.is_namespace_or_crd() && !live.exists();
    let mut missing: Vec<&ManifestObject> =
        objects.iter().zip(live).filter(is_missing).map(|(object, _)| object).collect();
    let mut has_created = false;
    for (_, stored) in in_running_order(release, &[argo::PRE_SYNC, argo::SYNC]) {
        let hook = object_of(context, release, &stored, Origin::Stored).await?.reference;
        let needed: Vec<_> = missing.extract_if(.., |object| object.is_needed_by(&hook)).collect();
        for ManifestObject { reference, body, .. } in needed {
            release.progress.touched = true;
            let created = context.api.apply_with(&body.unpack(), ApplyOptions::default()).await;
            created
                .map_err(|error| ReconcileError::request(Reason::Apply, format_args!("apply {reference}"), &error))?;
            has_created = true;
        }
    }
    Ok(has_created)
}

/// Those of the `dropped` objects of earlier revisions that this one has as hooks of Argo CD's, or skips.
pub async fn former_objects(
    context: &ReconcileContext<'_>,
    release: &Release,
    dropped: Vec<ManifestObject>,
) -> Result<Vec<PendingPrune>> {
    let dropped = manifest::identities(&dropped);
    let mut found = Vec::new();
    for stored in release.hooks.iter().filter(|stored| stored.hook.is_argos()) {
        let reference = object_of(context, release, stored, Origin::Stored).await?.reference;
        if dropped.contains(&reference.identity()) {
            found.push(PendingPrune::new(&reference, release.version));
        }
    }
    Ok(found)
}

/// Fails, before anything is written, if a hook would leave the namespace that the deployment is confined to.
pub async fn check_forced_namespace(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    release: &Release,
) -> Result {
    for stored in release.hooks.iter().filter(|stored| stored.hook.may_run(deployment.helm().run_tests)) {
        match object_of(context, release, stored, Origin::JustRendered { forces_namespace: true }).await {
            Err(error) if error.is_failure_of(Reason::Render) => return Err(error),
            // A kind that is unknown now may well be served by the time the hook runs.
            Err(_) | Ok(_) => {}
        }
    }
    Ok(())
}

/// Holds newer work back while a hook of an overtaken revision runs, as it may be halfway through a migration.
/// A hook that cannot start is deleted instead: the newer work is likely its fix.
pub async fn require_no_running_hook(
    context: &mut ReconcileContext<'_>,
    release: &mut Release,
    timeout: Option<Duration>,
) -> Result {
    let Some((event, index)) = release.progress.running_hook.split_once('/') else { return Ok(()) };
    let Some(awaited) = index.parse().ok().and_then(|index: usize| release.hooks.get(index)) else { return Ok(()) };
    let runs_beside_it = |stored: &&StoredHook| {
        awaited.hook.is_argos() && stored.hook.runs_on(event) && stored.last_run.phase == Phase::Running.name()
    };
    for stored in [awaited].into_iter().chain(release.hooks.iter().filter(runs_beside_it)) {
        require_ended(context, release, event, stored, timeout).await?;
    }
    release.progress.running_hook.clear();
    Ok(())
}

async fn require_ended(
    context: &mut ReconcileContext<'_>,
    release: &Release,
    event: &str,
    stored: &StoredHook,
    timeout: Option<Duration>,
) -> Result {
    let ManifestObject { reference, body, .. } = object_of(context, release, stored, Origin::Stored).await?;
    if !runs_to_completion(&body.unpack()) {
        return Ok(());
    }
    context.watch(&reference).await?;
    if let Some(live) = context.get(&reference).await?
        && phase(&live) == Phase::Running
        && !object::is_terminating(&live)
    {
        let has_time = timeout.is_none_or(|timeout| time_left(started_at(&live), timeout).is_some());
        if has_time && !is_stuck(context, &live).await {
            let wait = Wait::HookOfEarlierRevision { event: event.into(), hook: reference, revision: release.version };
            return Err(ReconcileError::waiting(wait).retry(Retry::After(poll_interval(&live))));
        }
        if release.is_trusted {
            delete_if_own(context, release, &reference).await?;
        }
    }
    context.unwatch(&reference);
    Ok(())
}

/// Starts all of these hooks that have not succeeded, and waits for all to end before it reports a failure.
async fn run_together(
    context: &mut ReconcileContext<'_>,
    release: &mut Release,
    event: &str,
    hooks: &[Numbered],
    timeout: Option<Duration>,
) -> Result {
    let mut started = Vec::new();
    for (index, stored) in hooks {
        if !is_finished(release, &hook_run::id(event, *index)) {
            let mut hook = Hook::new(context, release, event, *index, stored).await?;
            let live = hook.find_or_start(context, release).await?;
            started.push((hook, live));
        }
    }
    let mut running = None;
    let mut failed = Vec::new();
    for (hook, live) in &started {
        match hook.phase(live, timeout) {
            (Phase::Running, next_poll) => running = running.or(Some((hook, live, next_poll))),
            (Phase::Succeeded, _) => hook.finish(context, release, live, &Phase::Succeeded).await?,
            (phase @ Phase::Failed(_), _) => failed.push((hook, live, phase)),
        }
    }
    if let Some((hook, live, next_poll)) = running {
        return Err(hook.wait(context, release, live, next_poll).await);
    }
    let mut outcome = Ok(());
    for (hook, live, phase) in failed {
        outcome = outcome.and(hook.finish(context, release, live, &phase).await);
    }
    outcome
}

async fn delete_succeeded(context: &ReconcileContext<'_>, release: &mut Release, hooks: &[Numbered]) -> Result {
    // Once an object is deleted, only the record says that its hook has run.
    context.save(release).await?;
    for (_, stored) in hooks.iter().rev().filter(|(_, stored)| stored.hook.has_delete_policy(ON_SUCCESS)) {
        let reference = object_of(context, release, stored, Origin::Stored).await?.reference;
        if is_deleted_by(ON_SUCCESS, release, stored, &reference) {
            delete_if_own(context, release, &reference).await?;
        }
    }
    Ok(())
}

fn in_running_order(release: &Release, events: &[&str]) -> Vec<Numbered> {
    let of_events =
        release.hooks.iter().enumerate().filter(|(_, stored)| events.iter().any(|event| stored.hook.runs_on(event)));
    let mut hooks: Vec<Numbered> = of_events.map(|(index, stored)| (index, stored.clone())).collect();
    hooks.sort_by_cached_key(|(_, stored)| stored.hook.running_order());
    hooks
}

/// `name` is an event, or one hook's ID.
fn is_finished(release: &Release, name: &str) -> bool {
    release.progress.finished_hooks.iter().any(|finished| finished == name)
}
