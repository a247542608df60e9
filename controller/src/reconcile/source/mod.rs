//! The one reconciler of a GitRepo's or HelmOp's status. Each run takes these steps:
//!
//! 1. The deletion brake reviews a snapshot of the pending removals (`removal::brake`).
//! 2. The status is computed, with Ready (`status::source`) and the commit's outcome (`history`).
//! 3. All of that is stored in one write, so a Ready never stands beside another commit or an outdated hold.
//! 4. Only then are removals allowed, approvals passed on and rollbacks asked for.
//!    `fetch` and `notification` act on the stored history.
//!
//! A restart between the last two steps loses nothing: the next run resumes from the stored status.

mod brake;
mod git_repo;
mod helm_op;
mod kind;
mod triggers;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use fleet_crds::condition::shortened;
use fleet_crds::{ActionRequest, StringMap};
use jiff::Timestamp;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use self::brake::{Brakes, LiveView};
use self::git_repo::GitRepos;
use self::helm_op::HelmOps;
use self::kind::{DecidedStatus, StatusKind};
use crate::api::{self, status_patch};
use crate::context::Context;
use crate::index::deployments::{DeploymentIndex, StatusKey};
use crate::index::source_key::{SourceKey, SourceKind};
use crate::metrics::Activity;
use crate::removal::brake::Moment;
use crate::status_queue::{INITIALIZATION_RETRY, WORKERS, WriteOutcome};

const REQUESTS_AT_ONCE: usize = 10;

pub struct SourceReconciler {
    context: Arc<Context>,
    brakes: Brakes,
    git_repos: GitRepos,
    helm_ops: HelmOps,
}

impl SourceReconciler {
    /// Returns once the index knows every open BundleRemoval. It must already know every Bundle and BundleDeployment.
    pub fn start(context: Arc<Context>, activity: Activity) -> Arc<Self> {
        let reconciler = Arc::new(Self {
            brakes: Brakes::default(),
            git_repos: GitRepos::new(context.clone(), activity),
            helm_ops: HelmOps::new(context.clone()),
            context,
        });
        reconciler.subscribe();
        reconciler
    }

    pub async fn run(self: Arc<Self>) -> Result<()> {
        self.context.status_queue.sources.run(WORKERS, |key| self.clone().reconcile(key)).await
    }

    async fn reconcile(self: Arc<Self>, key: StatusKey) -> Result<Option<Duration>> {
        let StatusKey::Source(source) = &key else { return Ok(None) };
        // Until every Bundle has been targeted, the totals are incomplete and would undo a true status.
        if !self.context.update_index(DeploymentIndex::is_initialized) {
            return Ok(Some(INITIALIZATION_RETRY));
        }
        self.context.status_queue.begin(&key);
        let bundle_count =
            self.context.read_index(|index| index.sources.get(source).map_or(0, |entry| entry.bundles.len()));
        self.context.status_queue.sources.note_round(key.clone(), bundle_count);
        let (outcome, requeue_after) = match source.kind {
            SourceKind::GitRepo => self.reconcile_source(&self.git_repos, source).await?,
            SourceKind::HelmOp => self.reconcile_source(&self.helm_ops, source).await?,
        };
        self.context.status_queue.finish(key, outcome);
        Ok(requeue_after)
    }

    /// Also returns when to run again although nothing changes.
    async fn reconcile_source<K: StatusKind>(
        &self,
        kind: &K,
        key: &SourceKey,
    ) -> Result<(WriteOutcome, Option<Duration>)> {
        let context = &*self.context;
        let Some(object) = kind.cache().get(&key.key) else {
            self.forget(kind, key);
            return Ok((WriteOutcome::Gone, None));
        };
        let source = K::braked(key, &object);

        // Review the removals.
        let now = Moment { time: status_patch::now(), instant: Instant::now() };
        let snapshot = self.brakes.snapshot(context, &source);
        let mut brake = self.brakes.load(&source);
        let review = brake.review(&source, &snapshot.pending, snapshot.agent_reports, &LiveView(context), now);

        // Decide the status. It reads the index after the review did, so Ready misses no removal that has come since.
        let Some(DecidedStatus { status, requests, requeue_after }) = kind.decide_status(key, &object, &review) else {
            // Nothing new is known for sure, so the stored status is kept. The brake acts only if that needs no record.
            if review.must_be_stored(source.stored) {
                return Ok((WriteOutcome::NotWritten, None));
            }
            let requeue_after = review.requeue_after;
            self.brakes.apply(context, &source, brake, review).await?;
            return Ok((WriteOutcome::NotWritten, requeue_after));
        };

        // Store it. If that fails, nothing is acted on.
        let wrote = kind.write_status(&object, &status).await?;

        // Act.
        for event in K::events(&object, &status).into_iter().flatten() {
            api::events::publish(&context.client, &*object, event);
        }
        let requeue_after = [requeue_after, review.requeue_after].into_iter().flatten().min();
        self.brakes.apply(context, &source, brake, review).await?;
        if !requests.is_empty() {
            self.request(kind, key, requests).await?;
        }
        Ok((WriteOutcome::of(wrote), requeue_after))
    }

    /// Asks as a person would, so that the same is recorded and told. What does not fit is asked for the next time.
    async fn request<K: StatusKind>(&self, kind: &K, source: &SourceKey, requests: Vec<ActionRequest>) -> Result<()> {
        let first_id = ActionRequest::new_id(Timestamp::now());
        let mut annotations = StringMap::new();
        for (number, mut request) in requests.into_iter().take(REQUESTS_AT_ONCE).enumerate() {
            request.reason = shortened(request.reason, ActionRequest::REASON_BYTES);
            annotations
                .insert(ActionRequest::annotation_key(&format!("{first_id}{number}")), request.annotation_value());
        }
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        let api = Api::<K::Object>::namespaced(self.context.client.clone(), &source.key.namespace);
        let written = api.patch(&source.key.name, &PatchParams::default(), &patch).await;
        kind.cache().remember(written.context("failed to ask for a rollback")?);
        Ok(())
    }

    /// Drops all that is held in memory for a source that is gone.
    fn forget(&self, kind: &impl StatusKind, key: &SourceKey) {
        kind.forget(key);
        self.brakes.forget(&self.context, key);
        // A source of the same name may have been created, and even read, in the meantime.
        self.context.sync_reports.remove_if(key, || kind.cache().get(&key.key).is_none());
    }
}
