//! The requests that settle a suspicion: is the object really gone, and has it really drifted?

use std::sync::Arc;

use fleet_crds::{ModifiedStatus, labels};
use fleet_health::drift::{self, Comparison, Exemptions};
use fleet_render::Packed;
use serde_json::Value;
use tokio::time::Instant;

use super::Shared;
use super::target::{Snapshot, WatchTarget};
use crate::cluster::api::{Api, Error, FIELD_MANAGER};
use crate::memory;
use crate::object::{self, ObjectRef, text};

/// How often to start again when the object changes between the read and the dry run.
const RESTARTS: usize = 2;

/// Which object an answer belongs to. The epoch tells whether its deployment is still the one that asked.
#[derive(Clone)]
pub struct CheckId {
    pub deployment: String,
    pub epoch: u64,
    /// The position among the deployment's objects.
    pub index: usize,
    /// The version of the object in the store when the check began.
    pub stored_version: u64,
}

pub struct CheckRequest {
    pub id: CheckId,
    pub reference: ObjectRef,
    pub target: WatchTarget,
    /// `None` asks only whether the object exists.
    pub desired: Option<Packed>,
    pub set_hash: String,
    pub exemptions: Arc<Exemptions>,
    pub confidential: bool,
}

pub enum Finding {
    NotFound,
    Found { snapshot: Snapshot, drift: Option<Box<Drift>> },
}

pub struct Drift {
    pub status: ModifiedStatus,
    /// What to apply to undo it.
    pub correction: Packed,
}

pub async fn run(shared: Arc<Shared>, request: CheckRequest) {
    let check = memory::with_share(async {
        memory::make_room(request.desired.as_ref().map_or(0, Packed::weight)).await;
        read_and_compare(&shared.api, &request).await
    });
    let finding = shared.checks.run(check).await.map_err(|error| {
        let withheld = "the API server's words are withheld, as they may quote secret values";
        let cause = if request.confidential && error.status().is_some() { withheld.into() } else { error.to_string() };
        format!("cannot check {} for drift: {cause}", request.reference)
    });
    shared.update(|state| state.record_check(&request.id, finding, Instant::now()));
}

async fn read_and_compare(api: &Api, request: &CheckRequest) -> Result<Finding, Error> {
    let mut restarts = 0;
    loop {
        let Some(live) = api.get(&request.reference).await? else { return Ok(Finding::NotFound) };
        let is_ours = object::label(&live, labels::SET_HASH) == Some(&request.set_hash);
        let (drift, is_consistent) = match &request.desired {
            Some(desired) if is_ours => compare(api, request, desired.unpack(), &live).await?,
            _ => (None, true),
        };
        if is_consistent || restarts == RESTARTS {
            return Ok(Finding::Found { snapshot: request.target.snapshot(live), drift: drift.map(Box::new) });
        }
        restarts += 1;
    }
}

/// Also tells whether the dry run saw the same version of the object.
async fn compare(
    api: &Api,
    request: &CheckRequest,
    desired: Value,
    live: &Value,
) -> Result<(Option<Drift>, bool), Error> {
    let autoscalers = if drift::replicas_differ(&desired, live) {
        api.list("autoscaling/v2", "HorizontalPodAutoscaler", &request.reference.namespace, "").await?
    } else {
        Vec::new()
    };
    let desired = request.exemptions.keep_exempt_fields(desired, live, &autoscalers);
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
    Ok((Some(Drift { status, correction: Packed::new(&desired) }), is_consistent))
}
