//! Asks the API server about each object of a revision before any is changed.

use futures::{StreamExt, stream};
use serde_json::Value;

use super::refusal::{self, Verdict};
use super::write::{State, Write};
use crate::api::Error;
use crate::halt::Result;
use crate::merge::{self, Path};
use crate::object;
use crate::pass::{PARALLEL_REQUESTS, Pass};

/// Entries here may be data that exists nowhere else, so none goes merely to make an object valid.
const NEVER_IN_THE_WAY: [&str; 3] = ["metadata", "data", "binaryData"];

/// Fails if an object is refused. One that needs another object of the revision stays unrehearsed.
pub async fn rehearse(pass: &Pass<'_>, writes: &mut [Write<'_>]) -> Result {
    let mut missing: Vec<&Write> = writes.iter().filter(|write| refusal::is_foundation(write.reference)).collect();
    missing.retain(|foundation| foundation.live.is_none() && foundation.is_pending());
    let can_be_asked = |write: &Write| {
        write.state == State::Unrehearsed && !missing.iter().any(|other| refusal::is_foundation_of(other, write))
    };
    let is_chosen: Vec<bool> = writes.iter().map(can_be_asked).collect();

    let chosen = writes.iter_mut().enumerate().filter(|(index, _)| is_chosen[*index]).collect();
    for (index, error) in ask_all(pass, chosen).await {
        writes[index].state = match refusal::judge(&writes[index], &error, writes) {
            Verdict::Refused => return Err(refusal::explain(&writes[index], &error)),
            Verdict::Recreate => State::Recreate,
            Verdict::AskAgain => State::Unrehearsed,
            Verdict::AskAfter(helpers) => {
                for helper in helpers {
                    writes[helper].goes_first = true;
                }
                State::Unrehearsed
            }
            Verdict::TryAnyway => State::Due,
        };
    }
    for write in writes.iter().filter(|write| matches!(write.state, State::Recreate | State::Terminating)) {
        // Validation comes before the conflict with the live object, which may hold a port or quota that this needs.
        if let Err(error) = pass.api.create_strictly(&write.body, true).await
            && refusal::blames_only_the_object(&error)
            && refusal::judge(write, &error, writes) == Verdict::Refused
        {
            return Err(refusal::explain(write, &error));
        }
    }
    Ok(())
}

/// Fails only if an object is sure to be refused once the hooks have run.
pub async fn rehearse_before_hooks(pass: &Pass<'_>, writes: &mut [Write<'_>]) -> Result {
    let mut chosen: Vec<_> = writes.iter_mut().enumerate().collect();
    chosen.retain(|(_, write)| {
        write.state == State::Unrehearsed && write.is_changed && refusal::has_fixed_rules(write.reference)
    });
    for (index, error) in ask_all(pass, chosen).await {
        if refusal::is_beyond_hooks(&writes[index], &error, writes) {
            return Err(refusal::explain(&writes[index], &error));
        }
    }
    Ok(())
}

/// Gives the refusals, each with the number of its write.
async fn ask_all(pass: &Pass<'_>, chosen: Vec<(usize, &mut Write<'_>)>) -> Vec<(usize, Error)> {
    let mut requests = Vec::with_capacity(chosen.len());
    for (index, write) in chosen {
        requests.push(async move { ask(pass, write).await.err().map(|error| (index, error)) });
    }
    let answers: Vec<_> = stream::iter(requests).buffered(PARALLEL_REQUESTS).collect().await;
    answers.into_iter().flatten().collect()
}

async fn ask(pass: &Pass<'_>, write: &mut Write<'_>) -> std::result::Result<(), Error> {
    // Such a write is as harmless as its dry run, and saves the second request.
    if write.changes_nothing() {
        return write.try_send(pass).await;
    }
    if let Err(error) = write.dry_run(pass).await {
        clear_the_way(pass, write, error).await?;
    }
    write.state = State::Due;
    Ok(())
}

/// An object may be invalid only together with fields that git does not name, such as a probe's other handler. If
/// so, this adds the fewest of them to its leftovers that the API server needs gone. If not, it gives the error back.
pub async fn clear_the_way(pass: &Pass<'_>, write: &mut Write<'_>, error: Error) -> std::result::Result<(), Error> {
    let blamed: Vec<Vec<&str>> = refusal::blamed_fields(&error).map(parent_keys).collect();
    if blamed.is_empty() || refusal::immutable_fields(&error).is_some() {
        return Err(error);
    }
    let all = suspects(write);
    let is_near = |path: &&Path| blamed.iter().any(|parent| Vec::from_iter(path.keys()).starts_with(parent));
    let near: Vec<Path> = all.iter().filter(is_near).cloned().collect();
    // Some kinds cannot do without all that the cluster has filled in, so the smaller guess comes first.
    let mut guesses = vec![near, all];
    guesses.dedup();
    for guess in guesses.into_iter().filter(|guess| !guess.is_empty()) {
        if is_accepted_without(pass, write, &guess).await? {
            // If a patch passes anyway, the fault is with how an apply reads the manifest, and not with any of them.
            if is_accepted_without(pass, write, &[]).await? {
                break;
            }
            let needed = narrow_down(pass, write, guess).await?;
            write.leftovers.extend(needed);
            write.needs_patch = true;
            return Ok(());
        }
    }
    Err(error)
}

fn suspects(write: &Write) -> Vec<Path> {
    let Some(live) = &write.live else { return Vec::new() };
    let is_exempt = |path: &Path| {
        let pointer = path.pointer() + "/";
        write.exempt.iter().any(|exempt| pointer.starts_with(&format!("{exempt}/")))
    };
    let is_protected = |path: &Path| path.keys().next().is_some_and(|key| NEVER_IN_THE_WAY.contains(&key));
    // A container, a mount or a limit that someone added is no alternative to anything that git says.
    let is_an_addition = |path: &Path| {
        let items = object::items(live, &path.pointer());
        path.is_of_an_item() || items.iter().any(Value::is_object) || path.keys().any(|key| key == "resources")
    };
    let mut paths = merge::unnamed(live, &write.body);
    paths.retain(|path| {
        !write.leftovers.contains(path) && !is_exempt(path) && !is_protected(path) && !is_an_addition(path)
    });
    paths
}

/// Spares ever smaller runs of `paths`, for as long as the object stays valid, until each that is left has to go.
async fn narrow_down(
    pass: &Pass<'_>,
    write: &Write<'_>,
    mut paths: Vec<Path>,
) -> std::result::Result<Vec<Path>, Error> {
    let mut run = paths.len();
    while run > 1 && paths.len() > 1 {
        run = run.min(paths.len()).div_ceil(2);
        let mut start = 0;
        while start < paths.len() {
            let mut fewer = paths.clone();
            fewer.drain(start..paths.len().min(start + run));
            if !fewer.is_empty() && is_accepted_without(pass, write, &fewer).await? {
                paths = fewer;
            } else {
                start += run;
            }
        }
    }
    Ok(paths)
}

async fn is_accepted_without(pass: &Pass<'_>, write: &Write<'_>, paths: &[Path]) -> std::result::Result<bool, Error> {
    let Some(live) = &write.live else { return Ok(false) };
    match pass.api.patch_over(live, &write.body, &[&write.leftovers, paths].concat(), true).await {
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
