//! Takes back an `atomic` deploy that failed.
//!
//! Whichever way that goes, the newest revision keeps the failed attempt on record, which delays the next one.

use jiff::Timestamp;

use crate::context::ReconcileContext;
use crate::error::Result;
use crate::release::{Action, FailedAttempt, History, HookRun, Progress, Release, State};
use crate::removal::{self, Cause, DeletionRequest};

/// Uninstalls a failed install. For a failed upgrade it records a rollback, for `advance` to carry out.
pub async fn undo(context: &mut ReconcileContext<'_>, history: &mut History) -> Result {
    let Some(failed) = history.newest() else { return Ok(()) };
    let Some(attempt) = failed.progress.failed_attempt.clone() else { return Ok(()) };
    // Whoever can write a record can also delete one, to make an upgrade look like an install. So the failed
    // revision's own word counts, and not whether there is an earlier one.
    if failed.progress.action == Action::Install {
        return uninstall(context, history, &attempt).await;
    }
    let Some(success) = history.last_success().filter(|success| success.is_trusted) else {
        let Some(failed) = history.newest_mut() else { return Ok(()) };
        let outcome = "not rolled back, since somebody else has changed the earlier record";
        failed.progress.failed_attempt = Some(with_outcome(&attempt, outcome));
        return context.save(failed).await;
    };
    let outcome = format!("rolled back to revision {} because helm.atomic is set", success.version);
    let mut rollback = rollback_to(success, history.next_version(), with_outcome(&attempt, &outcome));
    // The release may have passed from another bundle, or from the helm command, with the failed revision.
    rollback.copy_owner_from(failed);
    context.save(&mut rollback).await?;
    history.revisions.push(rollback);
    Ok(())
}

async fn uninstall(context: &mut ReconcileContext<'_>, history: &mut History, attempt: &FailedAttempt) -> Result {
    context.stop_monitoring();
    let objects = removal::inventory(context, history.possibly_live()).await?;
    let Some(failed) = history.newest_mut() else { return Ok(()) };
    let request = DeletionRequest::without_approvals(context.name, failed.key(), Cause::Undo);
    removal::delete_all(context, &request, &objects).await?;
    failed.progress.failed_attempt = Some(with_outcome(attempt, "uninstalled because helm.atomic is set"));
    failed.set_state(State::Uninstalled, &attempt.message);
    context.save(failed).await
}

fn with_outcome(attempt: &FailedAttempt, outcome: &str) -> FailedAttempt {
    FailedAttempt { message: format!("{}; {outcome}", attempt.message), undo_due: false, ..attempt.clone() }
}

fn rollback_to(success: &Release, version: u32, attempt: FailedAttempt) -> Release {
    let progress = Progress {
        action: Action::Rollback,
        finished_hooks: Vec::new(),
        touched: false,
        applied_wave: None,
        healthy_wave: None,
        completed_jobs: Vec::new(),
        awaiting_health_since: None,
        was_healthy: false,
        applied: false,
        pruned: false,
        pending_prunes: Vec::new(),
        retained: Vec::new(),
        failed_attempt: Some(attempt),
        ..success.progress.clone()
    };
    let mut rollback = Release { version, progress, stored: None, ..success.clone() };
    rollback.set_state(State::PendingRollback, &format!("Rollback to {}", success.version));
    rollback.info.last_deployed = Timestamp::now().to_string();
    for hook in &mut rollback.hooks {
        hook.last_run = HookRun::default();
    }
    rollback
}
