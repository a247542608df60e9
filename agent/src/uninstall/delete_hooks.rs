//! The hooks before and after an uninstall. They may destroy data, so they run only when that is surely meant.

use jiff::Timestamp;

use super::plan::Plan;
use crate::apply::{self, hooks};
use crate::context::ReconcileContext;
use crate::deployment;
use crate::error::{Reason, Result, Retry};
use crate::release::manifest::ManifestObject;
use crate::release::{FailedAttempt, Release, ownership};
use crate::removal::{DeletionRequest, OtherBundles};

/// Stands in a failed attempt for the inputs, of which an uninstall has none. This is a stored format.
const UNINSTALL_INPUTS: &str = "uninstall";
const REMEDY: &str = "remove the release with `helm uninstall --no-hooks`";

pub async fn run(
    context: &mut ReconcileContext<'_>,
    plan: &Plan<'_>,
    release: &mut Release,
    event: &str,
    objects: &[ManifestObject],
) -> Result {
    let Some(options) = plan.trigger.options() else { return Ok(()) };
    let is_present_release = deployment::release_key(context.name, options) == release.key();
    if !is_present_release || release.progress.skips_delete_hooks || !hooks::are_due(release, event) {
        return Ok(());
    }
    if !release.is_trusted {
        tracing::warn!(record = %release.secret(), "its {event} hooks are not run, since somebody else wrote it");
        return Ok(());
    }
    // A hook may destroy the very data that is protected, so it runs only once nothing is.
    let protected = plan.all_protected(context, objects).await?;
    plan.require_approval(context, &protected).await?;
    if !protected.is_empty() {
        return Ok(());
    }

    // The failures of an install or an upgrade do not count against the uninstall.
    release.progress.failed_attempt.take_if(|attempt| attempt.inputs != UNINSTALL_INPUTS);
    if let Some(attempt) = &release.progress.failed_attempt
        && !attempt.is_retry_due(Timestamp::now())
    {
        context.watch(&release.secret()).await?;
        return Err(apply::retry_error(attempt, REMEDY));
    }
    let outcome = match hooks::run(context, release, event, deployment::timeout(options)).await {
        Err(error) if error.is_failure_of(Reason::Hook) => {
            let attempt = FailedAttempt {
                inputs: UNINSTALL_INPUTS.into(),
                count: release.progress.failure_count() + 1,
                at: Timestamp::now(),
                message: error.message,
                cause: error.cause,
                undo_due: false,
            };
            // The next reconcile comes soon, finds the failed attempt, and starts to watch the record.
            let error = apply::retry_error(&attempt, REMEDY).retry(Retry::Backoff);
            release.progress.failed_attempt = Some(attempt);
            Err(error)
        }
        outcome => outcome,
    };
    context.save(release).await?;
    outcome
}

/// Whether the release has delete hooks although its application only moves to another bundle.
pub async fn would_hit_moved_objects(
    context: &ReconcileContext<'_>,
    request: &DeletionRequest,
    release: &Release,
    objects: &[ManifestObject],
) -> Result<bool> {
    let mut events = release.hooks.iter().flat_map(|stored| &stored.hook.events);
    if !events.any(|event| fleet_render::is_delete_event(event)) {
        return Ok(false);
    }
    let objects: Vec<_> = objects.iter().filter(|object| !object.reference.is_namespace()).collect();
    let other_bundles = OtherBundles::observe(context.agent, request);
    if objects.iter().any(|object| other_bundles.new_owner(&object.reference).is_some()) {
        return Ok(true);
    }
    let live = context.get_all(objects).await?;
    Ok(live.iter().flatten().filter_map(|live| ownership::release_of(&live.head())).any(|owner| owner != release.key()))
}
