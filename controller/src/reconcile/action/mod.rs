//! Takes in what people ask of a GitRepo, HelmOp, Bundle or Cluster, and keeps the record in its `status.actions`.
//!
//! A request is carried out, then recorded, and only then removed. Each step can be repeated after a crash.

mod decisions;
mod subject;
mod unfinished;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use fleet_crds::{ActionKind, ActionRecord, ActionRequest, Bundle, Cluster, GitRepo, HelmOp, Key};
use fleet_runtime::Queue;
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Map, Value, json};

use self::subject::{Subject, bundles_of};
use crate::api::describe_error;
use crate::api::status_patch::{self, now};
use crate::context::Context;
use crate::history::actions::{self, Bundles, Unfinished};
use crate::index::deployments::StatusKey;
use crate::index::source_key::{SourceKey, SourceKind};

const WORKERS: usize = 4;
/// Many Bundles of a source change together, and one look at them all will do.
const BUNDLE_CHANGES_DELAY: Duration = Duration::from_millis(500);

pub async fn run(context: Arc<Context>) -> Result<()> {
    let queue = Queue::new("action");
    subscribe::<GitRepo>(&context, &queue);
    subscribe::<HelmOp>(&context, &queue);
    subscribe::<Bundle>(&context, &queue);
    if context.is_default_shard() {
        subscribe::<Cluster>(&context, &queue);
    }
    let shared = context.clone();
    let delayed = queue.clone();
    context.bundles.subscribe(move |change| {
        let bundle = change.new.as_deref().or(change.old.as_deref());
        let source = bundle.and_then(|bundle| SourceKey::of(bundle, &change.key.namespace));
        if let Some(source) = source.filter(|source| waits_for_its_bundles(&shared, source)) {
            delayed.add_after(StatusKey::Source(source), BUNDLE_CHANGES_DELAY);
        }
    });
    queue.run(WORKERS, |key| dispatch(context.clone(), key)).await
}

fn subscribe<K: Subject>(context: &Context, queue: &Queue<StatusKey>) {
    let queue = queue.clone();
    K::cache(context).subscribe(move |change| {
        let Some(object) = change.new.as_deref() else { return };
        let has_requests = ActionRequest::all_on(object).next().is_some();
        let is_paused = object.state().is_paused;
        let may_end = |record: &ActionRecord| record.is_open() && record.action != ActionKind::Pause;
        if has_requests
            || is_paused != actions::has_open_pause(object.records())
            || object.records().iter().any(may_end)
        {
            queue.add(K::status_key(change.key.clone()));
        }
    });
}

fn waits_for_its_bundles(context: &Context, source: &SourceKey) -> bool {
    let waits = |records: &[ActionRecord]| records.iter().any(|record| record.is_open() && !record.versions.is_empty());
    match source.kind {
        SourceKind::GitRepo => context.git_repos.get(&source.key).is_some_and(|found| waits(found.records())),
        SourceKind::HelmOp => context.helm_ops.get(&source.key).is_some_and(|found| waits(found.records())),
    }
}

async fn dispatch(context: Arc<Context>, subject: StatusKey) -> Result<Option<Duration>> {
    match subject {
        StatusKey::Source(SourceKey { kind: SourceKind::GitRepo, key }) => reconcile::<GitRepo>(&context, key).await,
        StatusKey::Source(SourceKey { kind: SourceKind::HelmOp, key }) => reconcile::<HelmOp>(&context, key).await,
        StatusKey::Bundle(key) => reconcile::<Bundle>(&context, key).await,
        StatusKey::Cluster(key) => reconcile::<Cluster>(&context, key).await,
        StatusKey::Group(_) => Ok(None),
    }
}

async fn reconcile<K: Subject>(context: &Context, key: Key) -> Result<Option<Duration>> {
    let cache = K::cache(context);
    let Some(object) = cache.get(&key) else { return Ok(None) };
    let subject = K::status_key(key);
    let mut records = object.records().to_vec();
    let mut taken = Map::new();
    for (id, request) in ActionRequest::all_on(&*object) {
        if records.iter().all(|record| record.id != id) {
            let generation = object.state().generation;
            let record = take_in(context, id, request, &bundles_of(context, &subject), generation).await?;
            actions::add(&mut records, record);
        }
        taken.insert(ActionRequest::annotation_key(id), Value::Null);
    }
    let unfinished = if records.iter().any(actions::follows_deployments) {
        let report = match &subject {
            StatusKey::Source(source) => context.sync_reports.get(source),
            _ => None,
        };
        context.read_index(|index| unfinished::of(index, &subject, report.as_deref()))
    } else {
        Unfinished::default()
    };
    actions::follow(&mut records, &object.state(), unfinished, &bundles_of(context, &subject), now());

    let stored = json!({"actions": object.records()});
    status_patch::write(&context.client, cache, &*object, (&stored, &json!({"actions": records})), |_| true).await?;
    if !taken.is_empty() {
        let patch = Patch::Merge(json!({"metadata": {"uid": object.uid(), "annotations": taken}}));
        let api = Api::<K>::namespaced(context.client.clone(), &object.namespace().unwrap_or_default());
        let written = api.patch(&object.name_any(), &PatchParams::default(), &patch).await;
        cache.remember(written.context("failed to remove a request that is on record")?);
    }
    let is_too_early =
        |record: &ActionRecord| record.is_open() && !actions::has_had_time_to_show(record, Timestamp::now());
    // The last step of the deployments need not change the subject's status.
    let needs_another_look = |record| is_too_early(record) || actions::follows_deployments(record);
    Ok(records.iter().any(needs_another_look).then_some(actions::TIME_TO_SHOW.unsigned_abs()))
}

async fn take_in(
    context: &Context,
    id: &str,
    request: Result<ActionRequest, serde_json::Error>,
    bundles: &Bundles,
    generation: i64,
) -> Result<ActionRecord> {
    let admitted = match &request {
        Ok(request) => actions::admit(request, bundles, now()),
        Err(error) => Err(format!("the request cannot be read: {error}")),
    };
    let request = request.unwrap_or_default();
    let record = actions::record_of(id, &request, bundles, generation, now());
    if let Err(cause) = admitted {
        return Ok(actions::refused(record, cause));
    }
    match decisions::carry_out(context, id, &request, bundles).await {
        Ok(()) => Ok(record),
        // To try that for ever would keep every later request waiting.
        Err(error) if is_rejection(&error) => Ok(actions::refused(record, describe_error(&error))),
        Err(error) => Err(error),
    }
}

fn is_rejection(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if matches!(status.code, 400 | 403 | 413 | 422))
}
