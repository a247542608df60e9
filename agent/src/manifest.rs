//! From a release's stored manifest to the bodies that are sent to the API server.

use std::collections::{HashMap, HashSet};

use fleet_render::Object;
use serde_json::Value;

use crate::api::{self, Api};
use crate::halt::{Halt, Result, Topic};
use crate::memory;
use crate::object::{self, ObjectRef, text};
use crate::ownership;
use crate::release::{Release, ReleaseKey};

/// One object of a release, as it is sent.
#[derive(Clone, Debug)]
pub struct Item {
    pub reference: ObjectRef,
    pub body: Value,
}

impl Item {
    /// An object whose manifest is not at hand.
    pub fn named(reference: ObjectRef) -> Self {
        Self { reference, body: Value::Null }
    }
}

/// Decides which objects live in a namespace, also for kinds that the bundle itself is about to define.
pub struct Placer<'a> {
    api: &'a Api,
    namespace: String,
    /// Whether each (group, kind) that the bundle defines is namespaced.
    defined: HashMap<(String, String), bool>,
    mode: Mode,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// A new manifest: a kind that nothing defines is an error, and so is, if `forced`, a cluster-scoped object.
    Vet { forced: bool },
    /// A stored manifest, whose kinds may have been retired since.
    Recall,
}

/// The objects of a revision in install order, without its hooks.
pub async fn items(api: &Api, release: &Release, mode: Mode) -> Result<Vec<Item>> {
    let weight = memory::weigh(&release.manifest);
    // What is stored must open, if only so that it can be replaced or removed.
    if mode != Mode::Recall {
        memory::check_fits(weight)?;
    }
    memory::make_room(weight).await;
    let objects = fleet_render::manifest::parse(&release.manifest).map_err(|error| {
        Halt::failed(
            Topic::Release,
            format!("the manifest of release {} is unreadable: {error}", release.revision_name()),
        )
    })?;
    let hooks = release.hooks.iter().filter(|stored| stored.hook.kind == DEFINITION);
    let hook_definitions: Vec<Object> = hooks.filter_map(|stored| stored.hook.object().ok()).collect();
    let placer = Placer::new(api, &release.namespace, objects.iter().chain(&hook_definitions), mode);

    let mut items = Vec::with_capacity(objects.len());
    for object in objects {
        let mut item = placer.place(object).await?;
        ownership::mark(&mut item.body, &release.key());
        items.push(item);
    }
    // In a chart the last one counts, as with Helm.
    if mode != Mode::Recall && object::items(&release.chart, "/templates").is_empty() {
        check_repeats(&items)?;
    }
    Ok(without_repeats(items))
}

/// The objects of several revisions of a release, each as the last of them has it, with those whose pruning is held.
pub async fn items_of_all(api: &Api, revisions: &[Release]) -> Result<Vec<Item>> {
    let mut all = Vec::new();
    for release in revisions {
        all.extend(release.progress.held.iter().map(|pending| Item::named(pending.reference())));
        all.extend(items(api, release, Mode::Recall).await?);
        all = without_repeats(all);
    }
    Ok(all)
}

pub const DEFINITION: &str = "CustomResourceDefinition";

/// Whether `body` is the definition of that object's kind.
pub fn defines(body: &Value, reference: &ObjectRef) -> bool {
    body["kind"] == DEFINITION && reference.is(text(body, "/spec/group"), text(body, "/spec/names/kind"))
}

impl<'a> Placer<'a> {
    pub fn new<'o>(api: &'a Api, namespace: &str, bundle: impl Iterator<Item = &'o Object>, mode: Mode) -> Self {
        let definitions = bundle.filter(|object| object.kind() == DEFINITION).map(|definition| {
            let field = |pointer| text(&definition.value, pointer);
            ((field("/spec/group").to_owned(), field("/spec/names/kind").to_owned()), field("/spec/scope") != "Cluster")
        });
        Self { api, namespace: namespace.to_owned(), defined: definitions.collect(), mode }
    }

    /// For hooks and `crds/`, which are placed one by one.
    pub fn for_release(api: &'a Api, key: &ReleaseKey, mode: Mode) -> Self {
        Self::new(api, &key.namespace, std::iter::empty(), mode)
    }

    pub async fn place(&self, mut object: Object) -> Result<Item> {
        let namespaced = self.is_namespaced(&object).await.map_err(|error| {
            let step = format!("deploy {} {} of {}", object.kind(), object.name(), object.source);
            Halt::request(Topic::Apply, step, &error)
        })?;
        let forced = self.mode == Mode::Vet { forced: true };
        fleet_render::place_in_namespace(&mut object, &self.namespace, forced, namespaced)
            .map_err(|error| Halt::failed(Topic::Render, error.to_string()))?;
        fleet_render::tidy_for_sending(&mut object.value);
        Ok(Item { reference: ObjectRef::of(&object.value), body: object.value })
    }

    async fn is_namespaced(&self, object: &Object) -> std::result::Result<bool, api::Error> {
        if let Some(namespaced) = self.defined.get(&(object.group().to_owned(), object.kind().to_owned())) {
            return Ok(*namespaced);
        }
        match self.api.kinds().resolve(object.api_version(), object.kind()).await {
            Err(api::Error::UnknownKind { .. }) if self.mode == Mode::Recall => {
                let successor = self.api.kinds().resolve_in_group(object.group(), object.kind()).await?;
                Ok(successor.is_none_or(|kind| kind.namespaced))
            }
            other => other.map(|kind| kind.namespaced),
        }
    }
}

/// Only the cluster knows that two manifests with different namespaces are one object, of a kind that has none.
fn check_repeats(items: &[Item]) -> Result {
    let mut seen = HashMap::new();
    for Item { reference, body } in items.iter().filter(|item| item.reference.namespace.is_empty()) {
        if seen.insert(reference.identity(), body).is_some_and(|earlier| earlier != body) {
            let message = format!("{reference} is defined twice with different content; its kind has no namespaces");
            return Err(Halt::failed(Topic::Render, message));
        }
    }
    Ok(())
}

/// Keeps the last definition of each object.
fn without_repeats(mut items: Vec<Item>) -> Vec<Item> {
    let mut seen = HashSet::new();
    items.reverse();
    items.retain(|item| seen.insert(item.reference.identity()));
    items.reverse();
    items
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cluster_scoped_object_may_repeat_only_unchanged() {
        let role = |verb: &str| {
            let body = json!({"kind": "ClusterRole", "metadata": {"name": "a"}, "rules": [{"verbs": [verb]}]});
            Item { reference: ObjectRef::of(&body), body }
        };
        assert!(check_repeats(&[role("get"), role("get")]).is_ok());
        assert!(check_repeats(&[role("get"), role("list")]).is_err());
    }
}
