//! Tries each object of a revision in a server-side dry run, before any is changed.

use futures::StreamExt;
use serde_json::Value;

use super::rejection::{self, Verdict};
use super::write::{ObjectWrite, State};
use crate::cluster::api::{Error, WriteMode};
use crate::cluster::merge::{self, Path};
use crate::cluster::parallel::in_parallel;
use crate::context::ReconcileContext;
use crate::error::Result;
use crate::object;

/// Entries here may be data that exists nowhere else, so none goes merely to make an object valid.
const NEVER_REMOVED: [&str; 3] = ["metadata", "data", "binaryData"];

/// Fails if an object is rejected. One that needs another object of the revision still needs a dry run afterwards.
pub async fn check_all(context: &ReconcileContext<'_>, writes: &mut [ObjectWrite<'_>]) -> Result {
    let is_missing_prerequisite = |write: &&ObjectWrite| {
        rejection::is_prerequisite(write.reference) && write.live.is_none() && write.is_pending()
    };
    let missing: Vec<&ObjectWrite> = writes.iter().filter(is_missing_prerequisite).collect();
    let can_be_tried = |write: &ObjectWrite| {
        write.state == State::NeedsDryRun && !missing.iter().any(|other| rejection::is_prerequisite_of(other, write))
    };
    let is_chosen: Vec<bool> = writes.iter().map(can_be_tried).collect();

    let chosen = writes.iter_mut().enumerate().filter(|(index, _)| is_chosen[*index]).collect();
    for (index, error) in dry_run_all(context, chosen).await {
        writes[index].state = match rejection::classify(&writes[index], &error, writes) {
            Verdict::Rejected => return Err(rejection::explain(&writes[index], &error)),
            Verdict::Recreate => State::Recreate,
            Verdict::RetryAfterPrerequisites => State::NeedsDryRun,
            Verdict::RetryAfter(helpers) => {
                for helper in helpers {
                    writes[helper].goes_first = true;
                }
                State::NeedsDryRun
            }
            Verdict::TryAnyway => State::Due,
        };
    }
    check_recreations(context, writes).await
}

/// An object is deleted in order to be created anew only if its new manifest is valid.
async fn check_recreations(context: &ReconcileContext<'_>, writes: &[ObjectWrite<'_>]) -> Result {
    for write in writes.iter().filter(|write| matches!(write.state, State::Recreate | State::Terminating)) {
        // Validation comes before the conflict with the live object, which may hold a port or quota that this needs.
        if let Err(error) = context.api.create_strictly(&write.body.unpack(), WriteMode::DryRun).await
            && rejection::blames_only_the_object(&error)
            && rejection::classify(write, &error, writes) == Verdict::Rejected
        {
            return Err(rejection::explain(write, &error));
        }
    }
    Ok(())
}

/// Fails only if an object is sure to be rejected once the hooks have run.
pub async fn check_before_hooks(context: &ReconcileContext<'_>, writes: &mut [ObjectWrite<'_>]) -> Result {
    let mut chosen: Vec<_> = writes.iter_mut().enumerate().collect();
    chosen.retain(|(_, write)| {
        write.state == State::NeedsDryRun && write.is_changed && rejection::has_fixed_rules(write.reference)
    });
    for (index, error) in dry_run_all(context, chosen).await {
        if rejection::is_invalid_despite_hooks(&writes[index], &error, writes) {
            return Err(rejection::explain(&writes[index], &error));
        }
    }
    Ok(())
}

/// Fails only if an object from `start` on is sure to be rejected when its sync wave comes.
pub async fn check_later_waves(
    context: &ReconcileContext<'_>,
    writes: &mut [ObjectWrite<'_>],
    start: usize,
    first_hook_wave: Option<i64>,
) -> Result {
    let mut chosen: Vec<_> = writes.iter_mut().enumerate().skip(start).collect();
    chosen.retain(|(_, write)| write.state == State::NeedsDryRun && write.is_changed);
    for (index, error) in dry_run_all(context, chosen).await {
        let write = &writes[index];
        let wave = write.wanted.wave;
        let follows_hook = first_hook_wave.is_some_and(|first| first < wave);
        let earlier_waves = writes.iter().filter(|other| other.wanted.wave < wave);
        if rejection::is_rejected_in_its_wave(write, &error, writes, earlier_waves, follows_hook) {
            return Err(rejection::explain(write, &error));
        }
    }
    Ok(())
}

/// Returns the rejections, each with the index of its write.
async fn dry_run_all(
    context: &ReconcileContext<'_>,
    chosen: Vec<(usize, &mut ObjectWrite<'_>)>,
) -> Vec<(usize, Error)> {
    let mut requests = Vec::with_capacity(chosen.len());
    for (index, write) in chosen {
        let weight = write.body.weight();
        let request = async move {
            match Box::pin(dry_run_one(context, write)).await {
                Ok(()) => None,
                Err(error) => Some((index, error)),
            }
        };
        requests.push((weight, request));
    }
    let answers: Vec<_> = in_parallel(requests).collect().await;
    answers.into_iter().flatten().collect()
}

async fn dry_run_one(context: &ReconcileContext<'_>, write: &mut ObjectWrite<'_>) -> Result<(), Error> {
    // Such a write is as harmless as its dry run, and saves the second request.
    if write.changes_nothing() {
        return write.try_send(context).await;
    }
    if let Err(error) = write.dry_run(context).await {
        drop_conflicting_fields(context, write, error).await?;
    }
    write.state = State::Due;
    Ok(())
}

/// An object may be invalid only together with live fields that git does not set, such as a probe's other handler. If
/// so, this has the write remove the fewest of them that the API server needs gone. If not, it returns the error.
pub async fn drop_conflicting_fields(
    context: &ReconcileContext<'_>,
    write: &mut ObjectWrite<'_>,
    error: Error,
) -> Result<(), Error> {
    let blamed: Vec<Vec<&str>> = rejection::blamed_fields(&error).map(parent_keys).collect();
    if blamed.is_empty() || rejection::immutable_fields(&error).is_some() {
        return Err(error);
    }
    let all = removable_fields(write);
    let is_near = |path: &&Path| blamed.iter().any(|parent| Vec::from_iter(path.keys()).starts_with(parent));
    let near: Vec<Path> = all.iter().filter(is_near).cloned().collect();
    // Some kinds cannot do without all that the cluster has filled in, so the smaller guess comes first.
    let mut guesses = vec![near, all];
    guesses.dedup();
    for guess in guesses.into_iter().filter(|guess| !guess.is_empty()) {
        if is_accepted_without(context, write, &guess).await? {
            // If a patch passes anyway, the fault is with how an apply reads the manifest, and not with any of them.
            if is_accepted_without(context, write, &[]).await? {
                break;
            }
            let needed = narrow_down(context, write, guess).await?;
            write.stale_fields.extend(needed);
            write.needs_patch = true;
            return Ok(());
        }
    }
    Err(error)
}

/// The live fields that git does not set, and that may be removed to make the object valid.
fn removable_fields(write: &ObjectWrite) -> Vec<Path> {
    let Some(live) = &write.live else { return Vec::new() };
    let live = &live.unpack();
    let is_exempt = |path: &Path| {
        let pointer = path.pointer() + "/";
        write.exempt.iter().any(|exempt| pointer.starts_with(&format!("{exempt}/")))
    };
    let is_protected = |path: &Path| path.keys().next().is_some_and(|key| NEVER_REMOVED.contains(&key));
    // A container, a mount or a limit that someone added is no alternative to anything that git says.
    let is_an_addition = |path: &Path| {
        let items = object::items(live, &path.pointer());
        path.is_of_an_item() || items.iter().any(Value::is_object) || path.keys().any(|key| key == "resources")
    };
    let mut paths = merge::not_in_git(live, &write.body.unpack());
    paths.retain(|path| {
        !write.stale_fields.contains(path) && !is_exempt(path) && !is_protected(path) && !is_an_addition(path)
    });
    paths
}

/// Bisects: keeps ever smaller runs of `paths` for as long as the object stays valid, until only those are left that
/// have to go.
async fn narrow_down(
    context: &ReconcileContext<'_>,
    write: &ObjectWrite<'_>,
    mut paths: Vec<Path>,
) -> Result<Vec<Path>, Error> {
    let mut run = paths.len();
    while run > 1 && paths.len() > 1 {
        run = run.min(paths.len()).div_ceil(2);
        let mut start = 0;
        while start < paths.len() {
            let mut fewer = paths.clone();
            fewer.drain(start..paths.len().min(start + run));
            if !fewer.is_empty() && is_accepted_without(context, write, &fewer).await? {
                paths = fewer;
            } else {
                start += run;
            }
        }
    }
    Ok(paths)
}

async fn is_accepted_without(
    context: &ReconcileContext<'_>,
    write: &ObjectWrite<'_>,
    paths: &[Path],
) -> Result<bool, Error> {
    let Some(live) = &write.live else { return Ok(false) };
    let stale_fields = [&write.stale_fields, paths].concat();
    match context.api.patch_over(&live.unpack(), &write.body.unpack(), &stale_fields, WriteMode::DryRun).await {
        Ok(_) => Ok(true),
        Err(error) if error.is_outage() => Err(error),
        Err(_) => Ok(false),
    }
}

/// The keys that lead to the parent of a field such as `spec.volumes[0].secret`.
fn parent_keys(field: &str) -> Vec<&str> {
    let mut keys: Vec<&str> = field.split('.').map(|step| step.split('[').next().unwrap_or(step)).collect();
    keys.pop();
    keys
}
