//! The HorizontalPodAutoscalers that will be in charge once a revision is deployed.

use std::collections::HashMap;

use fleet_health::drift;
use serde_json::Value;

use super::fields;
use crate::halt::{Halt, Result, Topic};
use crate::manifest::Item;
use crate::object::{self, ObjectRef, text};
use crate::pass::Pass;

const KIND: &str = "HorizontalPodAutoscaler";

/// Reads a namespace only when a write would change a replica count there, and then once.
pub struct Autoscalers<'a> {
    revision: &'a [Item],
    /// What the revision is about to prune.
    departing: Vec<&'a ObjectRef>,
    by_namespace: HashMap<String, Vec<Value>>,
}

impl<'a> Autoscalers<'a> {
    pub fn new(revision: &'a [Item], departing: Vec<&'a ObjectRef>) -> Self {
        Self { revision, departing, by_namespace: HashMap::new() }
    }

    /// Those that may scale the object; none if its count is not at stake.
    pub async fn of(
        &mut self,
        pass: &Pass<'_>,
        item: &Item,
        live: Option<&Value>,
        previous: &[&Value],
        replaces: bool,
    ) -> Result<&[Value]> {
        if !live.is_some_and(|live| would_change_count(&item.body, live, previous, replaces)) {
            return Ok(&[]);
        }
        let namespace = &item.reference.namespace;
        if !self.by_namespace.contains_key(namespace) {
            let found = self.read(pass, namespace).await?;
            self.by_namespace.insert(namespace.clone(), found);
        }
        Ok(self.by_namespace.get(namespace).map_or(&[], Vec::as_slice))
    }

    /// As the agent, like the drift check, since the bundle's account may not see them.
    async fn read(&self, pass: &Pass<'_>, namespace: &str) -> Result<Vec<Value>> {
        if namespace.is_empty() {
            return Ok(Vec::new());
        }
        let listed = pass.agent.api.list("autoscaling/v2", KIND, namespace, "").await;
        let mut found = listed.map_err(|error| Halt::request(Topic::Apply, "list the autoscalers", &error))?;
        let is_own = |item: &&Item| item.reference.is("autoscaling", KIND) && item.reference.namespace == namespace;
        let own: Vec<&Item> = self.revision.iter().filter(is_own).collect();
        found.retain(|live| {
            !own.iter().any(|item| item.reference.name == text(live, "/metadata/name")) && !self.is_departing(live)
        });
        found.extend(own.into_iter().map(|item| item.body.clone()));
        Ok(found)
    }

    /// It also goes with an owner, such as KEDA's ScaledObject.
    fn is_departing(&self, autoscaler: &Value) -> bool {
        let own = ObjectRef::of(autoscaler);
        let owners = object::items(autoscaler, "/metadata/ownerReferences");
        self.departing.iter().filter(|gone| gone.namespace == own.namespace).any(|gone| {
            gone.identity() == own.identity()
                || owners.iter().any(|owner| owner["kind"] == gone.kind && owner["name"] == gone.name)
        })
    }
}

fn would_change_count(desired: &Value, live: &Value, previous: &[&Value], replaces: bool) -> bool {
    let has_count = |object: &Value| object["spec"]["replicas"].is_number();
    if has_count(desired) {
        return drift::replicas_differ(desired, live);
    }
    // Letting go of the field would reset it to its default.
    has_count(live) && (replaces || fields::owns_replicas(live) || previous.iter().any(|old| has_count(old)))
}
