//! The requests that settle a suspicion: is the object really gone, and has it really drifted?

use std::sync::Arc;

use fleet_crds::{ModifiedStatus, labels};
use fleet_health::cause::{self, Subject, UnreadyPod, Warning};
use fleet_health::drift::{self, Comparison, Exemptions};
use kube::api::ListParams;
use serde_json::Value;
use tokio::time::Instant;

use super::Shared;
use super::packed::Packed;
use super::source::{Sighting, Source};
use crate::api::{self, Api, Error, FIELD_MANAGER};
use crate::memory;
use crate::object::{self, ObjectRef, items, text};

/// How often to start again when the object changes between the read and the dry run.
const RESTARTS: usize = 2;

/// Which object an answer belongs to. The epoch tells whether its deployment is still the one that asked.
#[derive(Clone)]
pub struct Ticket {
    pub deployment: String,
    pub epoch: u64,
    pub index: usize,
    /// The version of the object in the store when the question was asked.
    pub held_version: u64,
}

pub struct Request {
    pub ticket: Ticket,
    pub reference: ObjectRef,
    pub source: Source,
    /// `None` asks only whether the object exists.
    pub desired: Option<Packed>,
    pub set_hash: String,
    pub exemptions: Arc<Exemptions>,
    pub confidential: bool,
}

pub enum Finding {
    NotFound,
    Found { sighting: Sighting, drift: Option<Box<Drift>> },
}

pub struct Drift {
    pub status: ModifiedStatus,
    /// What to apply to undo it.
    pub remedy: Packed,
}

pub async fn run(shared: Arc<Shared>, request: Request) {
    let inspection = memory::with_share(async {
        memory::make_room(request.desired.as_ref().map_or(0, Packed::weight)).await;
        inspect(&shared.api, &request).await
    });
    let finding = shared.inspections.run(inspection).await.map_err(|error| {
        let withheld = "the API server's words are withheld, as they may quote secret values";
        let cause = if request.confidential && error.status().is_some() { withheld.into() } else { error.to_string() };
        format!("cannot check {} for drift: {cause}", request.reference)
    });
    shared.update(|state| state.inspected(&request.ticket, finding, Instant::now()));
}

async fn inspect(api: &Api, request: &Request) -> Result<Finding, Error> {
    let mut restarts = 0..RESTARTS;
    loop {
        let Some(live) = api.get(&request.reference).await? else { return Ok(Finding::NotFound) };
        let is_ours = object::label(&live, labels::SET_HASH) == Some(&request.set_hash);
        let (drift, is_consistent) = match request.desired.as_ref().filter(|_| is_ours) {
            Some(desired) => compare(api, request, desired.unpack(), &live).await?,
            None => (None, true),
        };
        if is_consistent || restarts.next().is_none() {
            return Ok(Finding::Found { sighting: request.source.sight(live), drift: drift.map(Box::new) });
        }
    }
}

/// Also tells whether the dry run saw the same version of the object.
async fn compare(api: &Api, request: &Request, desired: Value, live: &Value) -> Result<(Option<Drift>, bool), Error> {
    let autoscalers = if drift::replicas_differ(&desired, live) {
        api.list("autoscaling/v2", "HorizontalPodAutoscaler", &request.reference.namespace, "").await?
    } else {
        Vec::new()
    };
    let desired = request.exemptions.respect(desired, live, &autoscalers);
    if !drift::is_shared(live, FIELD_MANAGER) && drift::is_surely_unchanged(&desired, live) {
        return Ok((None, true));
    }
    let predicted = match api.dry_run(&desired).await {
        Ok(predicted) => Some(predicted),
        // An immutable field differs, or a policy forbids the write. Neither may hide the drift.
        Err(error) if matches!(error.code(), 400 | 403 | 422) => None,
        Err(error) => return Err(error),
    };
    let comparison = Comparison {
        desired: &desired,
        live,
        predicted: predicted.as_ref(),
        exemptions: &request.exemptions,
        manager: FIELD_MANAGER,
        confidential: request.confidential,
    };
    let Some(status) = comparison.modification() else { return Ok((None, true)) };
    let version = "/metadata/resourceVersion";
    let is_consistent = predicted.is_none_or(|predicted| text(&predicted, version) == text(live, version));
    Ok((Some(Drift { status, remedy: Packed::new(&desired) }), is_consistent))
}

/// Why a Job or Pod that the monitor does not track, such as a hook, is stuck or has failed.
pub async fn cause(client: &kube::Client, live: &Value) -> Option<String> {
    let namespace = api::escape(text(live, "/metadata/namespace"));
    let list = async |plural: &str, parameters: ListParams| {
        let request =
            kube::core::Request::new(format!("/api/v1/namespaces/{namespace}/{plural}")).list(&parameters).ok()?;
        api::send::<Value>(client, http::Request::get(request.uri()), Vec::new()).await.ok()
    };
    let pods: Vec<UnreadyPod> = if text(live, "/kind") == "Job" {
        let of_job = format!("batch.kubernetes.io/controller-uid={}", text(live, "/metadata/uid"));
        let pods = list("pods", ListParams::default().labels(&of_job).limit(100)).await.unwrap_or_default();
        items(&pods, "/items").iter().filter_map(UnreadyPod::new).collect()
    } else {
        UnreadyPod::new(live).into_iter().collect()
    };
    let events = list("events", ListParams::default().fields("type=Warning").limit(500)).await.unwrap_or_default();
    let warnings: Vec<Warning> = items(&events, "/items").iter().filter_map(Warning::new).collect();
    cause::find(&Subject::new(live), &Vec::from_iter(&pods), &Vec::from_iter(&warnings)).map(|cause| cause.message)
}
