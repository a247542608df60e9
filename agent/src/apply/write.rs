//! One object on its way into the cluster: what is sent for it, and what has to leave it.

use fleet_apply::{AdaptedUpdate, field_managers};
use fleet_crds::labels::annotation::RECREATE;
use fleet_health::drift::{self, Exemptions};
use fleet_render::Packed;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::rejection;
use crate::cluster::api::{self, ApplyOptions, FIELD_MANAGER, UnknownFields, WriteMode};
use crate::cluster::merge::{self, Path};
use crate::context::ReconcileContext;
use crate::error::Result;
use crate::object::{self, ObjectRef};
use crate::release::manifest::ManifestObject;

pub struct ObjectWrite<'a> {
    pub wanted: &'a ManifestObject,
    pub reference: &'a ObjectRef,
    /// With live values in the fields that are exempt from drift.
    pub body: Packed,
    /// Its manifest in each revision that may be live, oldest first.
    pub previous: Vec<&'a Packed>,
    /// It is new, or its manifest has changed.
    pub is_changed: bool,
    pub live: Option<Packed>,
    /// Its manifest is unchanged, and the live object is ours alone and has all that `body` says.
    is_in_place: bool,
    pub unknown_fields: UnknownFields<'a>,
    /// JSON pointers to the live fields that are exempt from drift.
    pub exempt: Vec<String>,
    /// The live fields that this write has to remove.
    pub stale_fields: Vec<Path>,
    /// Server-side apply would leave one of them, or take too much, so a patch comes first.
    pub needs_patch: bool,
    /// The object is replaced whole, not applied.
    replaces: bool,
    /// Another object may be accepted once this one exists, so this is written before that one's next dry run.
    pub goes_first: bool,
    pub state: State,
    /// The unknown fields that it was written without.
    pub dropped_fields: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum State {
    NeedsDryRun,
    /// The API server has accepted a dry run, or only the real attempt can tell.
    Due,
    /// An immutable field changes, and the manifest consents to a deletion.
    Recreate,
    /// The live object is being deleted, so this is written once it has gone.
    Terminating,
    Written(Packed),
}

/// An object that exists, unpacked for as long as it takes to work out its write.
pub struct Update {
    pub desired: Value,
    pub live: Value,
    pub previous: Vec<Value>,
}

impl<'a> ObjectWrite<'a> {
    /// The write of an object that does not exist. For one that does, [`Self::adapt`] follows.
    pub fn new(wanted: &'a ManifestObject, previous: Vec<&'a Packed>, replaces: bool) -> Self {
        Self {
            wanted,
            reference: &wanted.reference,
            body: wanted.body.clone(),
            is_changed: true,
            previous,
            live: None,
            is_in_place: false,
            unknown_fields: UnknownFields::Refuse,
            exempt: Vec::new(),
            stale_fields: Vec::new(),
            needs_patch: false,
            replaces,
            goes_first: false,
            state: State::NeedsDryRun,
            dropped_fields: Vec::new(),
        }
    }

    pub fn update_of(&self, live: Value) -> Update {
        Update {
            desired: self.wanted.body.unpack(),
            live,
            previous: self.previous.iter().map(|old| old.unpack()).collect(),
        }
    }

    /// Keeps the live values of exempt fields, and works out which live fields have to go.
    pub fn adapt(
        &mut self,
        Update { desired, live, previous }: &Update,
        exemptions: &Exemptions,
        autoscalers: &[Value],
    ) {
        self.is_changed = previous.is_empty() || previous.iter().any(|old| old != desired);
        if object::is_terminating(live) {
            self.state = State::Terminating;
            return;
        }
        let previous = &Vec::from_iter(previous);
        let update = drift::Update { desired, live, previous, autoscalers, replaces: self.replaces };
        let AdaptedUpdate { body, exempt, stale_fields, needs_patch } = AdaptedUpdate::of(&update, exemptions);
        self.is_in_place =
            !self.is_changed && !drift::is_shared(live, FIELD_MANAGER) && drift::is_surely_unchanged(&body, live);
        self.needs_patch = needs_patch;
        self.stale_fields = stale_fields;
        self.exempt = exempt;
        if body != *desired {
            self.body = Packed::new(&body);
        }
        self.live = Some(Packed::new(live));
    }

    /// Once the live object has been deleted, what it held no longer counts.
    pub fn start_afresh(&mut self) {
        self.body = self.wanted.body.clone();
        self.live = None;
        self.is_in_place = false;
        self.stale_fields.clear();
        self.needs_patch = false;
        self.state = State::Due;
    }

    pub fn may_recreate(&self) -> bool {
        object::annotation(&self.body.head(), RECREATE) == Some("true")
    }

    /// Whether sending it is certain to leave the live object as it is.
    pub fn changes_nothing(&self) -> bool {
        self.is_in_place && !self.replaces && self.stale_fields.is_empty()
    }

    /// Whether it has yet to bring a change of git's to the cluster.
    pub fn is_pending(&self) -> bool {
        self.is_changed && !matches!(self.state, State::Written(_))
    }

    pub async fn dry_run(&self, context: &ReconcileContext<'_>) -> Result<(), api::Error> {
        let body = self.body.unpack();
        let live = self.live.as_ref().map(Packed::unpack);
        let over = live.as_ref().map(|live| (live, self.stale_fields.as_slice()));
        let options = ApplyOptions { mode: WriteMode::DryRun, unknown_fields: self.unknown_fields, live: over };
        let answer = context.api.apply_with(&body, options).await;
        // Only the apply checks the object against its schema. But it validates a result that still has the stale
        // fields, so if a patch is to remove those, the patch has the last word on validity.
        let is_valid_by_schema = match &answer {
            Ok(_) => true,
            Err(error) => matches!(error.code(), 400 | 403 | 422),
        };
        if is_valid_by_schema
            && self.needs_patch
            && let Some(live) = &live
        {
            context.api.patch_over(live, &body, &self.stale_fields, WriteMode::DryRun).await?;
        } else {
            answer?;
        }
        Ok(())
    }

    pub async fn send(&mut self, context: &ReconcileContext<'_>) -> Result {
        self.try_send(context).await.map_err(|error| rejection::explain(self, &error))
    }

    pub async fn try_send(&mut self, context: &ReconcileContext<'_>) -> Result<(), api::Error> {
        let body = self.body.unpack();
        let live = self.live.as_ref().map(Packed::unpack);
        let response = match self.replace(context, &body, live.as_ref()).await? {
            Some(replaced) => replaced,
            None => self.apply(context, &body, live.as_ref()).await?,
        };
        let is_terminating = object::is_terminating(&response);
        self.state = if is_terminating { State::Terminating } else { State::Written(Packed::new(&response)) };
        Ok(())
    }

    /// Returns `None` if it has to be applied instead.
    async fn replace(
        &self,
        context: &ReconcileContext<'_>,
        body: &Value,
        live: Option<&Value>,
    ) -> Result<Option<Value>, api::Error> {
        if !self.replaces {
            return Ok(None);
        }
        let Some(live) = live else { return Ok(None) };
        match context.api.replace(&fleet_apply::replacement(body, live)).await {
            // Some kinds cannot lose what the cluster has filled in, such as a Job's selector.
            Err(error) if error.code() == 422 => Ok(None),
            answer => answer.map(Some),
        }
    }

    async fn apply(
        &mut self,
        context: &ReconcileContext<'_>,
        body: &Value,
        before: Option<&Value>,
    ) -> Result<Value, api::Error> {
        let patched = match before {
            // The whole change is in the patch, so a workload rolls out once. The apply then claims the fields.
            Some(live) if self.needs_patch => {
                Some(context.api.patch_over(live, body, &self.stale_fields, WriteMode::Persist).await?)
            }
            _ => None,
        };
        let live = match &patched {
            Some(patched) => Some((patched, &[][..])),
            None => before.map(|live| (live, self.stale_fields.as_slice())),
        };
        let options = ApplyOptions { mode: WriteMode::Persist, unknown_fields: self.unknown_fields, live };
        let mut applied = context.api.apply_with(body, options).await?;
        if live.is_some_and(|(live, _)| merge::has_lost_a_map(body, live, &applied.object)) {
            applied = context.api.apply_with(body, ApplyOptions { live: None, ..options }).await?;
        }
        self.dropped_fields = applied.dropped;
        if let Some(before) = before {
            let editors = field_managers::overwritten(before, &applied.object);
            if !editors.is_empty() {
                record_overwrite_event(context, &applied.object, &editors.join(", ")).await;
            }
        }
        Ok(applied.object)
    }
}

async fn record_overwrite_event(context: &ReconcileContext<'_>, object: &Value, editors: &str) {
    let reference = ObjectRef::of(object);
    let message = format!("bundle {} overwrote the changes of {editors} to {reference}", context.name);
    tracing::info!("{message}");
    let now = k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(Timestamp::now());
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "generateName": "edit-overwritten-",
            "namespace": if reference.namespace.is_empty() { "default" } else { &reference.namespace },
        },
        "involvedObject": {
            "apiVersion": reference.api_version,
            "kind": reference.kind,
            "namespace": reference.namespace,
            "name": reference.name,
            "uid": object["metadata"]["uid"],
        },
        "type": "Warning",
        "reason": "EditOverwritten",
        "message": message,
        "source": {"component": FIELD_MANAGER},
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    });
    if let Err(error) = context.api.create(&event).await {
        tracing::debug!("failed to record an Event: {error}");
    }
}
