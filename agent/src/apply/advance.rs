//! Takes a recorded revision to `deployed`: hooks, apply, prune, wait, hooks, tests.

use fleet_crds::BundleDeployment;
use fleet_render::{argo, helm_hooks};
use jiff::Timestamp;

use super::begin::{self, Prepared};
use super::live_objects::LiveObjects;
use super::{conflicts, hooks, monitoring, moves, namespace, objects, readiness, retries, sync_fail, waves};
use crate::context::ReconcileContext;
use crate::deployment::{self, DeploymentExt};
use crate::error::{ErrorKind, Result, Wait};
use crate::release::manifest::{self, ManifestObject, Origin};
use crate::release::{Action, History, PendingPrune, Release, State};
use crate::{compat, removal};

/// Carries the newest revision as far as it can go now, and stores how far that was.
///
/// `prepared` is what [`begin`](super::begin()) has just read, if it made the revision. `Ok` means that the history has
/// moved on, to a success or to a failed attempt, and its next step says which.
pub async fn advance(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    history: &mut History,
    prepared: Option<Prepared>,
) -> Result {
    context.cache.deployed = None;
    context.cache.started_deployment_id = Some(deployment.spec.deployment_id.clone());
    let Some((release, earlier)) = history.newest_and_what_it_replaces() else { return Ok(()) };
    let mut outcome = match sync_fail::pending_failure(release) {
        Some(failure) => Err(failure),
        None => run_steps(context, deployment, release, earlier, prepared).await,
    };
    if let Err(error) = outcome {
        outcome = Err(sync_fail::run(context, deployment, release, error).await);
    }

    let action = release.progress.action;
    let mut has_failed_attempt = false;
    match &outcome {
        Ok(()) => {
            release.set_state(State::Deployed, action.completed());
            // A rollback keeps the failed attempt that caused it, which delays the next one.
            if action != Action::Rollback {
                release.progress.failed_attempt = None;
            }
        }
        Err(error) => match error.kind {
            ErrorKind::Waiting(_) => release.set_state(action.pending_state(), &error.message),
            ErrorKind::Interrupted(_) => {}
            ErrorKind::Failed(_) | ErrorKind::Stalled => {
                release.set_state(State::Failed, &error.message);
                has_failed_attempt =
                    retries::record_if_costly(release, error, deployment.helm().atomic, Timestamp::now());
            }
        },
    }
    context.save(release).await?;
    if has_failed_attempt { Ok(()) } else { outcome }
}

/// Skips the steps that the revision's progress says are done.
async fn run_steps(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    release: &mut Release,
    earlier: &[Release],
    prepared: Option<Prepared>,
) -> Result {
    let (objects, live) = match prepared {
        Some(Prepared { objects, live }) => (objects, Some(live)),
        None => (manifest::objects(&context.api, release, Origin::Stored).await?, None),
    };

    if !release.progress.applied {
        run_pre_hooks_and_apply(context, deployment, release, earlier, &objects, live).await?;
    } else if context.cache.monitored_revision != Some(release.revision_name()) {
        monitoring::monitor_objects(context, deployment, release, &objects, Vec::new()).await;
    }

    if !release.progress.pruned {
        if let Err(error) = prune(context, deployment, release, earlier, &objects).await {
            // In this wait a rollout counts ready objects as a healthy deployment, so the tests cannot be left for later.
            let counts_as_healthy = matches!(error.wait(), Some(Wait::OtherBundleRollout { .. }));
            if counts_as_healthy && hooks::are_tests_due(deployment, release) {
                run_post_hooks_and_tests(context, deployment, release).await?;
            }
            return Err(error);
        }
        release.progress.pruned = true;
    }
    run_post_hooks_and_tests(context, deployment, release).await
}

async fn run_post_hooks_and_tests(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    release: &mut Release,
) -> Result {
    let timeout = deployment::timeout(&deployment.spec.options);
    let action = release.progress.action;
    if !release.progress.waited && action != Action::Rollback {
        readiness::require_ready(context, deployment, release)?;
        release.progress.waited = true;
    }
    hooks::run(context, release, &format!("post-{}", action.word()), timeout).await?;

    let are_tests_due = hooks::are_tests_due(deployment, release);
    let is_post_sync_due = hooks::are_due(release, argo::POST_SYNC);
    if !release.progress.was_healthy && (is_post_sync_due || are_tests_due) {
        let waiter = if is_post_sync_due { "the PostSync hooks" } else { "the tests" };
        readiness::require_healthy(context, deployment, release, format!("{waiter} wait for healthy objects"))?;
        release.progress.was_healthy = true;
    }
    hooks::run(context, release, argo::POST_SYNC, timeout).await?;
    hooks::clean_up_after_sync(context, release).await?;
    if are_tests_due {
        hooks::run(context, release, helm_hooks::TEST, timeout).await?;
    }
    Ok(())
}

async fn run_pre_hooks_and_apply(
    context: &mut ReconcileContext<'_>,
    deployment: &BundleDeployment,
    release: &mut Release,
    earlier: &[Release],
    objects: &[ManifestObject],
    live: Option<LiveObjects>,
) -> Result {
    let mut live = match live {
        Some(live) => live,
        None => conflicts::claim_objects(context, deployment, release, objects).await?,
    };
    let helm_event = format!("pre-{}", release.progress.action.word());
    let events = [helm_event.as_str(), argo::PRE_SYNC];
    if events.iter().any(|event| hooks::are_yet_to_start(release, event)) {
        objects::check_before_hooks(context, deployment, earlier, objects, live.clone()).await?;
    }
    namespace::apply_metadata(context, deployment, earlier).await?;
    if hooks::create_prerequisites(context, release, objects, &live).await? {
        live = conflicts::claim_objects(context, deployment, release, objects).await?;
    }
    for event in events {
        if hooks::are_due(release, event) {
            hooks::run(context, release, event, deployment::timeout(&deployment.spec.options)).await?;
            // A hook may have changed or deleted any of the objects.
            live = conflicts::claim_objects(context, deployment, release, objects).await?;
        }
    }
    waves::apply(context, deployment, release, earlier, objects, live).await?;
    release.progress.applied = true;
    Ok(())
}

/// Deletes what earlier revisions had and this one lacks. What may not go yet stays on the revision's record.
async fn prune(
    context: &ReconcileContext<'_>,
    deployment: &BundleDeployment,
    release: &mut Release,
    earlier: &[Release],
    objects: &[ManifestObject],
) -> Result {
    let mut previous = begin::previous_objects(context, deployment, earlier).await?;
    // A revision that is taken up again may have inherited objects from attempts before it.
    let inherited = manifest::pending_objects(&release.progress.pending_prunes);
    previous.extend(manifest::difference(inherited, &previous));

    let mut dropped = manifest::difference(previous, objects);
    dropped.retain(|object| !release.progress.has_become_hook(&object.reference));
    let waits_for_health = dropped.iter().any(|object| argo::has_sync_option(&object.body.head(), argo::PRUNE_LAST));
    if waits_for_health {
        readiness::require_healthy_to_go_on(context, deployment, release, "pruning waits for healthy objects".into())?;
    }
    let to_retain = moves::to_retain(deployment, earlier);
    let retained = dropped.extract_if(.., |object| to_retain.contains(&object.reference.identity()));
    release.progress.retained = retained.map(|object| PendingPrune::new(&object.reference, release.version)).collect();
    release.progress.pending_prunes.retain(|pending| !to_retain.contains(&pending.reference().identity()));
    if !dropped.is_empty() {
        release.progress.pending_prunes = removal::prune(context, deployment, release, earlier, &dropped).await?;
        monitoring::monitor_pruned_objects(context, release, dropped).await;
    }
    moves::forget_departed(&mut release.progress, objects);
    if earlier.iter().any(compat::releases::may_have_copies) {
        removal::remove_copies(context, &release.namespace, &deployment.spec.options.downstream_resources).await?;
    }
    Ok(())
}
