//! The HorizontalPodAutoscalers that will be in charge once a revision is deployed. A write leaves their counts alone.

use std::collections::HashMap;

use fleet_apply::field_managers;
use fleet_health::drift;
use serde_json::Value;

use super::write::Update;
use crate::context::ReconcileContext;
use crate::error::{Reason, ReconcileError, Result};
use crate::object::{self, ObjectRef, text};
use crate::release::manifest::ManifestObject;

const KIND: &str = "HorizontalPodAutoscaler";

/// Reads a namespace only when a write would change a replica count there, and then once.
pub struct Autoscalers<'a> {
    revision: &'a [ManifestObject],
    /// What the revision is about to prune.
    being_pruned: Vec<&'a ObjectRef>,
    by_namespace: HashMap<String, Vec<Value>>,
}

impl<'a> Autoscalers<'a> {
    pub fn new(revision: &'a [ManifestObject], being_pruned: Vec<&'a ObjectRef>) -> Self {
        Self { revision, being_pruned, by_namespace: HashMap::new() }
    }

    /// Those that may scale the object; none if its count is not at stake.
    pub async fn of(&mut self, context: &ReconcileContext<'_>, update: &Update, replaces: bool) -> Result<&[Value]> {
        if !would_change_count(update, replaces) {
            return Ok(&[]);
        }
        let namespace = text(&update.desired, "/metadata/namespace");
        if !self.by_namespace.contains_key(namespace) {
            let found = self.read(context, namespace).await?;
            self.by_namespace.insert(namespace.to_owned(), found);
        }
        Ok(self.by_namespace.get(namespace).map_or(&[], Vec::as_slice))
    }

    /// As the agent, like the drift check, since the bundle's account may not see them.
    async fn read(&self, context: &ReconcileContext<'_>, namespace: &str) -> Result<Vec<Value>> {
        if namespace.is_empty() {
            return Ok(Vec::new());
        }
        let listed = context.agent.api.list("autoscaling/v2", KIND, namespace, "").await;
        let mut found =
            listed.map_err(|error| ReconcileError::request(Reason::Apply, "list the autoscalers", &error))?;
        let is_own = |wanted: &&ManifestObject| {
            wanted.reference.is("autoscaling", KIND) && wanted.reference.namespace == namespace
        };
        let own: Vec<&ManifestObject> = self.revision.iter().filter(is_own).collect();
        found.retain(|live| {
            !own.iter().any(|wanted| wanted.reference.name == text(live, "/metadata/name"))
                && !self.is_being_pruned(live)
        });
        found.extend(own.into_iter().map(|wanted| wanted.body.unpack()));
        Ok(found)
    }

    /// An autoscaler is also deleted with its owner, such as KEDA's ScaledObject.
    fn is_being_pruned(&self, autoscaler: &Value) -> bool {
        let own = ObjectRef::of(autoscaler);
        let owners = object::owner_references(autoscaler);
        self.being_pruned.iter().filter(|gone| gone.namespace == own.namespace).any(|gone| {
            gone.identity() == own.identity()
                || owners.iter().any(|owner| owner["kind"] == gone.kind && owner["name"] == gone.name)
        })
    }
}

fn would_change_count(Update { desired, live, previous }: &Update, replaces: bool) -> bool {
    let has_count = |object: &Value| object["spec"]["replicas"].is_number();
    if has_count(desired) {
        return drift::replicas_differ(desired, live);
    }
    // Letting go of the field would reset it to its default.
    has_count(live) && (replaces || field_managers::owns_replicas(live) || previous.iter().any(has_count))
}
