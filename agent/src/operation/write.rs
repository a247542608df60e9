//! One object on its way into the cluster: what is sent for it, and what has to leave it.

use fleet_crds::labels::annotation::RECREATE;
use fleet_health::drift::{self, Exemptions, Spared, Update};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{fields, refusal};
use crate::api::{self, ApplyOptions, FIELD_MANAGER, UnknownFields};
use crate::halt::Result;
use crate::manifest::Item;
use crate::merge::{self, Path};
use crate::object::{self, ObjectRef};
use crate::ownership;
use crate::pass::Pass;

pub struct Write<'a> {
    pub reference: &'a ObjectRef,
    /// With live values in the fields that are exempt from drift.
    pub body: Value,
    /// Its manifest in each revision that may be live, oldest first.
    pub previous: Vec<&'a Value>,
    /// It is new, or its manifest has changed.
    pub is_changed: bool,
    pub live: Option<Value>,
    pub unknown_fields: UnknownFields<'a>,
    /// JSON pointers to the live fields that are exempt from drift.
    pub exempt: Vec<String>,
    /// The live fields that have to go.
    pub leftovers: Vec<Path>,
    /// Server-side apply would leave one of them, or take too much, so a patch comes first.
    pub needs_patch: bool,
    replaces: bool,
    /// It may lift the refusal of another object, so it is written before that one is asked about again.
    pub goes_first: bool,
    pub state: State,
    /// The unknown fields that it was written without.
    pub dropped: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub enum State {
    Unrehearsed,
    /// The API server has accepted a dry run, or only the real attempt can tell.
    Due,
    /// An immutable field changes, and the manifest consents to a deletion.
    Recreate,
    /// The live object is being deleted, so this is written once it has gone.
    Terminating,
    Written(Value),
}

/// What a bundle's options and its namespace mean for a write.
pub struct Rules<'a> {
    pub exemptions: &'a Exemptions,
    pub autoscalers: &'a [Value],
    /// `helm.force`: the object is replaced whole.
    pub replaces: bool,
}

impl<'a> Write<'a> {
    pub fn new(item: &'a Item, live: Option<Value>, previous: Vec<&'a Value>, rules: &Rules) -> Self {
        let mut write = Self {
            reference: &item.reference,
            body: item.body.clone(),
            is_changed: live.is_none() || previous.is_empty() || previous.iter().any(|old| **old != item.body),
            previous,
            live: None,
            unknown_fields: UnknownFields::Refuse,
            exempt: Vec::new(),
            leftovers: Vec::new(),
            needs_patch: false,
            replaces: rules.replaces,
            goes_first: false,
            state: State::Unrehearsed,
            dropped: Vec::new(),
        };
        match live {
            Some(live) if object::is_terminating(&live) => write.state = State::Terminating,
            Some(live) => write.lay_over(live, rules),
            None => {}
        }
        write
    }

    fn lay_over(&mut self, live: Value, rules: &Rules) {
        let Spared { mut body, exempt } = rules.exemptions.spare(&Update {
            desired: &self.body,
            live: &live,
            previous: &self.previous,
            autoscalers: rules.autoscalers,
            replaces: rules.replaces,
        });
        ownership::copy_marks(&self.body, &mut body);

        let mut departed = merge::departed(&live, &body, &self.previous);
        // Taking an exempt field out of git is how it is handed to its controller.
        departed.retain(|path| !exempt.contains(&path.pointer()));
        let displaced = merge::displaced(&live, &body, &self.previous);
        self.needs_patch = !displaced.is_empty()
            || !departed.iter().all(|path| merge::is_ours_alone(&live, path))
            || merge::leaves_something_empty(&live, &body, &self.previous);
        self.leftovers = [departed, displaced].concat();
        self.body = body;
        self.exempt = exempt;
        self.live = Some(live);
    }

    /// Once the live object has been deleted, what it held no longer counts.
    pub fn start_afresh(&mut self, item: &Item) {
        self.body = item.body.clone();
        self.live = None;
        self.leftovers.clear();
        self.needs_patch = false;
        self.state = State::Due;
    }

    pub fn may_recreate(&self) -> bool {
        object::annotation(&self.body, RECREATE) == Some("true")
    }

    /// Whether sending it is certain to leave the live object as it is.
    pub fn changes_nothing(&self) -> bool {
        let is_in_place =
            |live: &Value| !drift::is_shared(live, FIELD_MANAGER) && drift::is_surely_unchanged(&self.body, live);
        !self.is_changed && !self.replaces && self.leftovers.is_empty() && self.live.as_ref().is_some_and(is_in_place)
    }

    /// Whether it has yet to bring a change of git's to the cluster.
    pub fn is_pending(&self) -> bool {
        self.is_changed && !matches!(self.state, State::Written(_))
    }

    pub async fn dry_run(&self, pass: &Pass<'_>) -> std::result::Result<(), api::Error> {
        let live = self.live.as_ref().map(|live| (live, self.leftovers.as_slice()));
        let options = ApplyOptions { is_dry_run: true, unknown_fields: self.unknown_fields, live };
        match (pass.api.apply_with(&self.body, options).await, &self.live) {
            // Only the apply holds the object to its schema, but what it says of the result includes the leftovers.
            (Err(error), _) if !matches!(error.code(), 400 | 403 | 422) => Err(error),
            (_, Some(live)) if self.needs_patch => {
                pass.api.patch_over(live, &self.body, &self.leftovers, true).await.map(drop)
            }
            (answer, _) => answer.map(drop),
        }
    }

    pub async fn send(&mut self, pass: &Pass<'_>) -> Result {
        self.try_send(pass).await.map_err(|error| refusal::explain(self, &error))
    }

    pub async fn try_send(&mut self, pass: &Pass<'_>) -> std::result::Result<(), api::Error> {
        let response = match self.replace(pass).await? {
            Some(replaced) => replaced,
            None => self.apply(pass).await?,
        };
        self.state = if object::is_terminating(&response) { State::Terminating } else { State::Written(response) };
        Ok(())
    }

    /// `None` if it has to be applied instead.
    async fn replace(&self, pass: &Pass<'_>) -> std::result::Result<Option<Value>, api::Error> {
        let (true, Some(live)) = (self.replaces, &self.live) else { return Ok(None) };
        let mut whole = self.body.clone();
        // Finalizers are not configuration: dropping one would let a volume in use be deleted.
        for kept in ["finalizers", "uid", "resourceVersion"] {
            if whole["metadata"][kept].is_null() {
                object::set(&mut whole, &["metadata", kept], live["metadata"][kept].clone());
            }
        }
        match pass.api.replace(&whole).await {
            // Some kinds cannot lose what the cluster has filled in, such as a Job's selector.
            Err(error) if error.code() == 422 => Ok(None),
            answer => answer.map(Some),
        }
    }

    async fn apply(&mut self, pass: &Pass<'_>) -> std::result::Result<Value, api::Error> {
        let patched = match &self.live {
            // The whole change is in the patch, so a workload rolls out once. The apply then records whose fields are.
            Some(live) if self.needs_patch => {
                Some(pass.api.patch_over(live, &self.body, &self.leftovers, false).await?)
            }
            _ => None,
        };
        let live = match &patched {
            Some(patched) => Some((patched, &[][..])),
            None => self.live.as_ref().map(|live| (live, self.leftovers.as_slice())),
        };
        let options = ApplyOptions { is_dry_run: false, unknown_fields: self.unknown_fields, live };
        let mut applied = pass.api.apply_with(&self.body, options).await?;
        if live.is_some_and(|(live, _)| merge::has_lost_a_map(&self.body, live, &applied.object)) {
            applied = pass.api.apply_with(&self.body, ApplyOptions { live: None, ..options }).await?;
        }
        self.dropped = applied.dropped;
        if let Some(live) = &self.live {
            let editors = fields::overwritten(live, &applied.object);
            if !editors.is_empty() {
                tell_of_overwrite(pass, &applied.object, &editors.join(", ")).await;
            }
        }
        Ok(applied.object)
    }
}

async fn tell_of_overwrite(pass: &Pass<'_>, object: &Value, editors: &str) {
    let reference = ObjectRef::of(object);
    let message = format!("bundle {} overwrote the changes of {editors} to {reference}", pass.name);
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
    if let Err(error) = pass.api.create(&event).await {
        tracing::debug!("failed to record an Event: {error}");
    }
}
