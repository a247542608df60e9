//! One run of one hook: clears its name, creates its object, and reads the result.
//!
//! The object is annotated with the ID of the run that created it. After a restart of the agent, that tells a run
//! which is under way from the object that an earlier one has left.

use std::time::Duration;

use fleet_crds::DeploymentCause;
use fleet_render::argo;
use fleet_render::helm_hooks::{self, BEFORE_CREATION, ON_FAILURE};
use jiff::Timestamp;
use serde_json::Value;

use super::hook_status::{Phase, phase, poll_interval, runs_to_completion, started_at};
use super::retries::time_left;
use super::{crds, rejection};
use crate::cluster::api::{self, ApplyOptions, UnknownFields};
use crate::context::ReconcileContext;
use crate::context::claims::Peers;
use crate::error::{Reason, ReconcileError, Result, Retry, Wait};
use crate::monitor;
use crate::object::{self, ObjectRef, text};
use crate::release::manifest::{CRD_KIND, ManifestObject, NamespaceResolver, Origin};
use crate::release::{HookRun, Release, StoredHook, ownership};
use crate::removal::{self, Cause, Decision, DeletionRequest, WaitReason};

const RUN_ANNOTATION: &str = "fleet.cattle.io/hook-run";

pub struct Hook<'a> {
    /// The position among the release's hooks.
    index: usize,
    /// Its name in the revision's progress.
    id: String,
    event: &'a str,
    object: ManifestObject,
    stored: &'a StoredHook,
}

/// A hook's name in the revision's progress.
pub fn id(event: &str, index: usize) -> String {
    format!("{event}/{index}")
}

impl<'a> Hook<'a> {
    pub async fn new(
        context: &ReconcileContext<'_>,
        release: &Release,
        event: &'a str,
        index: usize,
        stored: &'a StoredHook,
    ) -> Result<Self> {
        let mut object = object_of(context, release, stored, Origin::Stored).await?;
        // It is deleted with the release, or when it leaves git. The hook of an uninstall must outlast that deletion.
        if release.progress.has_become_hook(&object.reference) && !fleet_render::is_delete_event(event) {
            object.body.edit(|body| ownership::set_release(body, &release.key()));
        }
        Ok(Self { index, id: id(event, index), event, object, stored })
    }

    /// How far the run has got, and when to look again if it goes on.
    pub fn phase(&self, live: &Value, timeout: Option<Duration>) -> (Phase, Duration) {
        let phase = phase(live);
        let next_poll = poll_interval(live);
        let Some(timeout) = timeout.filter(|_| phase == Phase::Running) else { return (phase, next_poll) };
        match time_left(started_at(live), timeout) {
            Some(left) => (phase, next_poll.min(left)),
            None => (Phase::Failed(format!("timed out after {}s", timeout.as_secs())), next_poll),
        }
    }

    /// Notes that the hook is waited for, and returns the error that says so.
    pub async fn wait(
        &self,
        context: &ReconcileContext<'_>,
        release: &mut Release,
        live: &Value,
        next_poll: Duration,
    ) -> ReconcileError {
        release.progress.running_hook.clone_from(&self.id);
        let cause = monitor::root_cause(&context.agent.client, live).await;
        let wait = Wait::Hook { event: self.event.to_owned(), hook: self.object.reference.clone(), cause };
        ReconcileError::waiting(wait).retry(Retry::After(next_poll))
    }

    /// Records a run that has ended, and fails if that has.
    pub async fn finish(
        &self,
        context: &mut ReconcileContext<'_>,
        release: &mut Release,
        live: &Value,
        phase: &Phase,
    ) -> Result {
        context.unwatch(&self.object.reference);
        release.progress.running_hook.clear();
        self.record_run(release, started_at(live), phase);
        if let Phase::Failed(summary) = phase {
            return Err(self.clean_up_after_failure(context, release, live, summary).await);
        }
        release.progress.finished_hooks.push(self.id.clone());
        Ok(())
    }

    /// The live object of this run of the hook.
    pub async fn find_or_start(&mut self, context: &mut ReconcileContext<'_>, release: &mut Release) -> Result<Value> {
        let run_id = format!("{} {} {}", release.info.last_deployed, self.event, release.progress.failure_count());
        self.object.body.edit(|body| object::set(body, &["metadata", "annotations", RUN_ANNOTATION], run_id.as_str()));
        let reference = &self.object.reference;
        let is_this_run = |live: &Value| object::annotation(live, RUN_ANNOTATION) == Some(&run_id);
        if runs_to_completion(&self.object.body.unpack()) {
            context.watch(reference).await?;
        }
        let in_the_way = match context.get(reference).await? {
            Some(live) if is_this_run(&live) => return Ok(live),
            other => other,
        };
        // A Job may have expired before it was read. Only a run that is known to have vanished unfinished starts again.
        if let Some(last_seen) = context.last_seen(reference).filter(|last_seen| is_this_run(&last_seen.object)) {
            let has_vanished_unfinished = last_seen.is_final && phase(&last_seen.object) == Phase::Running;
            if !has_vanished_unfinished {
                return Ok(last_seen.object);
            }
        }
        if let Some(live) = in_the_way {
            if let Some(adopted) = self.adopt_earlier_work(context, release, &live).await? {
                return Ok(adopted);
            }
            self.clear_name(context, release, &live).await?;
        }
        self.start(context, release).await
    }

    /// A Job that was deployed as an ordinary object counts as the first run of the hook that it has become, unless
    /// it has failed or the hook is another piece of work.
    async fn adopt_earlier_work(
        &self,
        context: &ReconcileContext<'_>,
        release: &Release,
        live: &Value,
    ) -> Result<Option<Value>> {
        let reference = &self.object.reference;
        let body = &self.object.body.unpack();
        let is_ordinary = release.progress.has_become_hook(reference)
            && ownership::release_of(live) == Some(release.key())
            && object::annotation(live, RUN_ANNOTATION).is_none();
        let is_sound =
            runs_to_completion(live) && !object::is_terminating(live) && !matches!(phase(live), Phase::Failed(_));
        if !is_ordinary || !is_sound || !argo::SYNC_EVENTS.contains(&self.event) {
            return Ok(None);
        }
        match context.api.apply_with(body, apply_options(release)).await {
            Ok(applied) => Ok(Some(applied.object)),
            Err(error) if rejection::immutable_fields(&error).is_some() => Ok(None),
            Err(error) => Err(self.creation_error(&error)),
        }
    }

    /// Deals with an object that has the hook's name, and is not of this run.
    async fn clear_name(&self, context: &mut ReconcileContext<'_>, release: &Release, live: &Value) -> Result {
        let reference = &self.object.reference;
        if !is_own(context, release, live) {
            let message =
                format!("the {} hook {reference} would replace an object that is not this bundle's", self.event);
            return Err(ReconcileError::failed(Reason::Ownership, message));
        }
        if object::is_terminating(live) {
            return context.require_deleted(reference).await;
        }
        // A finished Job cannot be run again in place, whatever the policy says.
        if runs_to_completion(&self.object.body.unpack())
            || is_deleted_by(BEFORE_CREATION, release, self.stored, reference)
        {
            let is_name_free = delete_if_own(context, release, reference).await?;
            if !is_name_free {
                context.require_deleted(reference).await?;
            }
        }
        Ok(())
    }

    async fn start(&self, context: &mut ReconcileContext<'_>, release: &mut Release) -> Result<Value> {
        let reference = &self.object.reference;
        let body = &self.object.body.unpack();
        if runs_to_completion(body) {
            context.watch(reference).await?;
            release.progress.running_hook.clone_from(&self.id);
            self.record_run(release, Timestamp::now(), &Phase::Running);
            context.save(release).await?;
        }
        crds::until_served(context, &reference.api_version, &reference.kind).await?;
        let created = context.api.apply_with(body, apply_options(release)).await;
        let created = created.map_err(|error| self.creation_error(&error))?;
        release.note_dropped_fields(reference, &created.dropped);
        Ok(created.object)
    }

    fn creation_error(&self, error: &api::Error) -> ReconcileError {
        let action = format!("create the {} hook {}", self.event, self.object.reference);
        ReconcileError::request(Reason::Apply, action, error)
    }

    /// Returns the error to report.
    async fn clean_up_after_failure(
        &self,
        context: &ReconcileContext<'_>,
        release: &Release,
        live: &Value,
        summary: &str,
    ) -> ReconcileError {
        let reference = &self.object.reference;
        // The cause is read first, since the pods go with the Job.
        let cause = monitor::root_cause(&context.agent.client, live).await;
        if is_deleted_by(ON_FAILURE, release, self.stored, reference)
            && let Err(error) = delete_if_own(context, release, reference).await
        {
            tracing::warn!("{}", error.message);
        }
        let mut message = format!("the {} hook {reference} failed: {summary}", self.event);
        if let Some(cause) = cause {
            message = format!("{message}: {cause}");
        }
        ReconcileError::failed(Reason::Hook, message).caused_by(DeploymentCause::HookFailed)
    }

    /// Fills in what `helm status` shows of the hook.
    fn record_run(&self, release: &mut Release, started_at: Timestamp, phase: &Phase) {
        let Some(stored) = release.hooks.get_mut(self.index) else { return };
        let completed_at = match phase {
            Phase::Running => String::new(),
            Phase::Succeeded | Phase::Failed(_) => Timestamp::now().to_string(),
        };
        stored.last_run = HookRun { started_at: started_at.to_string(), completed_at, phase: phase.name().to_owned() };
    }
}

fn apply_options(release: &Release) -> ApplyOptions<'static> {
    let unknown_fields = if release.is_client_side() { UnknownFields::Drop } else { UnknownFields::Refuse };
    ApplyOptions { unknown_fields, ..ApplyOptions::default() }
}

/// No policy deletes what was once an ordinary object of the release, since its workloads may rely on it.
pub fn is_deleted_by(policy: &str, release: &Release, stored: &StoredHook, reference: &ObjectRef) -> bool {
    stored.hook.has_delete_policy(policy) && !release.progress.has_become_hook(reference)
}

pub async fn object_of(
    context: &ReconcileContext<'_>,
    release: &Release,
    stored: &StoredHook,
    origin: Origin,
) -> Result<ManifestObject> {
    let object = stored.hook.object().map_err(|error| ReconcileError::failed(Reason::Render, error.to_string()))?;
    let body = NamespaceResolver::for_release(&context.api, &release.key(), origin).resolve(object).await?;
    Ok(ManifestObject::new(&body))
}

/// Whether a hook of this release may replace the live object.
fn is_own(context: &ReconcileContext<'_>, release: &Release, live: &Value) -> bool {
    let set_id = ownership::set_id(live);
    if set_id == context.agent.set_id(context.name) || ownership::release_of(live) == Some(release.key()) {
        return true;
    }
    let is_shared = match text(live, "/kind") {
        "Namespace" => true,
        CRD_KIND => ownership::foreign_release(live, &release.key()).is_none(),
        _ => false,
    };
    // The helm command does not label a hook with its release. So any hook counts, unless another bundle runs it.
    // With Argo CD's annotation, it may also be an ordinary object of another release.
    let is_argo_hook = argo::is_hook(live) && ownership::release_of(live).is_none();
    let is_hook = object::annotation(live, helm_hooks::HOOK).is_some() || is_argo_hook;
    let is_of_other_bundle = context.agent.peers(context.name).with_set_id(set_id).is_some();
    let is_run_by_other_bundle = is_of_other_bundle && phase(live) == Phase::Running;
    is_shared || (is_hook && !is_run_by_other_bundle)
}

/// Returns whether the name is free for the next run. What holds data or other objects is applied over, never deleted.
pub async fn delete_if_own(context: &ReconcileContext<'_>, release: &Release, reference: &ObjectRef) -> Result<bool> {
    if reference.is_namespace_or_crd() {
        return Ok(true);
    }
    let Some(live) = context.get(reference).await?.filter(|live| is_own(context, release, live)) else {
        return Ok(true);
    };
    let request = DeletionRequest::without_approvals(context.name, release.key(), Cause::CleanUp);
    let decision = removal::delete(context, &request, &live).await?;
    Ok(decision != Decision::Wait(WaitReason::Terminating))
}
