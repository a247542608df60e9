//! From a release's stored manifest to the bodies that are sent to the API server.

use std::collections::{HashMap, HashSet};

use fleet_render::{Object, Packed, PackedObject, argo};
use serde_json::Value;

use super::{PendingPrune, Release, ReleaseKey, ownership};
use crate::cluster::api::{self, Api};
use crate::error::{Reason, ReconcileError, Result};
use crate::memory;
use crate::object::{self, ObjectRef, text};

pub const CRD_KIND: &str = "CustomResourceDefinition";

/// One object of a release, as it is sent.
#[derive(Clone, Debug)]
pub struct ManifestObject {
    pub reference: ObjectRef,
    pub body: Packed,
    /// The sync wave that its annotation names.
    pub wave: i64,
    /// The group and the kind, if it is a CRD.
    defined_kind: Option<(String, String)>,
}

impl ManifestObject {
    pub fn new(body: &Value) -> Self {
        Self {
            reference: ObjectRef::of(body),
            body: Packed::new(body),
            wave: argo::wave(body),
            defined_kind: defined_kind(body),
        }
    }

    /// Whether this is the Namespace of that object, or the CRD of its kind.
    pub fn is_needed_by(&self, other: &ObjectRef) -> bool {
        (self.reference.is_namespace() && self.reference.name == other.namespace) || self.defines(other)
    }

    /// Whether this is the CRD of that object's kind.
    pub fn defines(&self, other: &ObjectRef) -> bool {
        self.defined_kind.as_ref().is_some_and(|(group, kind)| other.is(group, kind))
    }

    /// An object whose manifest is not at hand.
    pub fn without_body(reference: ObjectRef) -> Self {
        Self { reference, ..Self::new(&Value::Null) }
    }

    pub fn has_body(&self) -> bool {
        self.body != Packed::new(&Value::Null)
    }
}

fn defined_kind(body: &Value) -> Option<(String, String)> {
    (body["kind"] == CRD_KIND)
        .then(|| (text(body, "/spec/group").to_owned(), text(body, "/spec/names/kind").to_owned()))
}

/// Where a manifest comes from, which decides how strictly it is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// A kind that nothing defines is an error. Under a forced namespace, so is a cluster-scoped object.
    JustRendered { forces_namespace: bool },
    /// Its kinds may have been retired since. It must still be readable, if only to be replaced or removed.
    Stored,
}

/// The objects of a revision by sync wave and then in install order, without its hooks.
pub async fn objects(api: &Api, release: &Release, origin: Origin) -> Result<Vec<ManifestObject>> {
    let parsed = release.manifest.objects().await.map_err(|error| {
        let message = format!("the manifest of release {} is unreadable: {error}", release.revision_name());
        ReconcileError::failed(Reason::Release, message)
    })?;
    let weight = parsed.iter().map(|object| object.value.weight()).sum();
    if origin != Origin::Stored {
        memory::check_fits(weight)?;
    }
    memory::make_room(weight).await;
    let crd_hooks = release.hooks.iter().filter(|stored| stored.hook.kind == CRD_KIND);
    let hook_crds: Vec<PackedObject> =
        crd_hooks.filter_map(|stored| stored.hook.object().ok()).map(Into::into).collect();
    let resolver = NamespaceResolver::new(api, &release.namespace, parsed.iter().chain(&hook_crds), origin);

    let mut objects = Vec::with_capacity(parsed.len());
    for object in parsed {
        let mut body = resolver.resolve(object.unpack()).await?;
        ownership::set_release(&mut body, &release.key());
        objects.push(ManifestObject::new(&body));
    }
    // If a chart repeats an object, the last one counts, as with Helm.
    let is_chart = !object::items(&release.chart, "/templates").is_empty();
    if origin != Origin::Stored && !is_chart {
        check_repeats(&objects)?;
    }
    let objects = without_repeats(objects);
    let mut by_wave: Vec<_> = waves(&objects).into_iter().zip(objects).collect();
    // One that has been brought forward goes first in its new wave.
    by_wave.sort_by_cached_key(|(wave, object)| (*wave, *wave == object.wave));
    Ok(by_wave.into_iter().map(|(_, object)| object).collect())
}

/// The sync wave of each object. A Namespace or CRD comes no later than the first object that cannot exist without it.
pub fn waves(objects: &[ManifestObject]) -> Vec<i64> {
    let annotated: Vec<i64> = objects.iter().map(|object| object.wave).collect();
    let mut waves = annotated.clone();
    for (parent, wave) in objects.iter().zip(&mut waves).filter(|(object, _)| object.reference.is_namespace_or_crd()) {
        for (object, its_wave) in objects.iter().zip(&annotated) {
            if its_wave < wave && parent.is_needed_by(&object.reference) {
                *wave = *its_wave;
            }
        }
    }
    waves
}

/// The objects of several revisions of a release, each as the last of them has it, with those yet to be pruned.
pub async fn objects_of_all(api: &Api, revisions: impl IntoIterator<Item = &Release>) -> Result<Vec<ManifestObject>> {
    let mut all = Vec::new();
    for release in revisions {
        all.extend(pending_objects(&release.progress.pending_prunes));
        all.extend(pending_objects(&release.progress.retained));
        all.extend(pending_objects(&release.progress.became_hooks));
        all.extend(objects(api, release, Origin::Stored).await?);
        all = without_repeats(all);
    }
    Ok(all)
}

pub fn pending_objects(pending: &[PendingPrune]) -> Vec<ManifestObject> {
    pending.iter().map(|prune| ManifestObject::without_body(prune.reference())).collect()
}

/// Those of `objects` that are not among `others`.
pub fn difference(mut objects: Vec<ManifestObject>, others: &[ManifestObject]) -> Vec<ManifestObject> {
    let others = identities(others);
    objects.retain(|object| !others.contains(&object.reference.identity()));
    objects
}

pub fn identities(objects: &[ManifestObject]) -> HashSet<object::Identity> {
    objects.iter().map(|object| object.reference.identity()).collect()
}

/// Gives each namespaced object its namespace, also for kinds that the bundle itself is about to define.
pub struct NamespaceResolver<'a> {
    api: &'a Api,
    namespace: String,
    /// Whether each (group, kind) that the bundle defines is namespaced.
    own_kinds: HashMap<(String, String), bool>,
    origin: Origin,
}

impl<'a> NamespaceResolver<'a> {
    pub fn new<'o>(
        api: &'a Api,
        namespace: &str,
        bundle: impl Iterator<Item = &'o PackedObject>,
        origin: Origin,
    ) -> Self {
        let mut own_kinds = HashMap::new();
        for crd in bundle.filter(|object| object.head().kind() == CRD_KIND) {
            let body = crd.value.unpack();
            let is_namespaced = text(&body, "/spec/scope") != "Cluster";
            own_kinds.extend(defined_kind(&body).map(|kind| (kind, is_namespaced)));
        }
        Self { api, namespace: namespace.to_owned(), own_kinds, origin }
    }

    /// For hooks and `crds/`, which are resolved one by one.
    pub fn for_release(api: &'a Api, key: &ReleaseKey, origin: Origin) -> Self {
        Self::new(api, &key.namespace, std::iter::empty(), origin)
    }

    /// Returns the body that is sent.
    pub async fn resolve(&self, mut object: Object) -> Result<Value> {
        let namespaced = self.is_namespaced(&object).await.map_err(|error| {
            let action = format!("deploy {} {} of {}", object.kind(), object.name(), object.source);
            ReconcileError::request(Reason::Apply, action, &error)
        })?;
        let forced = self.origin == Origin::JustRendered { forces_namespace: true };
        fleet_render::place_in_namespace(&mut object, &self.namespace, forced, namespaced)
            .map_err(|error| ReconcileError::failed(Reason::Render, error.to_string()))?;
        fleet_render::tidy_for_sending(&mut object.value);
        Ok(object.value)
    }

    /// Under a forced namespace the kind has to be known, since it might turn out to be cluster-scoped.
    fn may_lack_kind(&self, object: &Object) -> bool {
        match self.origin {
            Origin::Stored => true,
            Origin::JustRendered { forces_namespace } => {
                !forces_namespace && argo::has_sync_option(&object.value, argo::KIND_MAY_BE_MISSING)
            }
        }
    }

    async fn is_namespaced(&self, object: &Object) -> Result<bool, api::Error> {
        if let Some(namespaced) = self.own_kinds.get(&(object.group().to_owned(), object.kind().to_owned())) {
            return Ok(*namespaced);
        }
        match self.api.discovery().resolve(object.api_version(), object.kind()).await {
            Ok(kind) => Ok(kind.namespaced),
            Err(api::Error::UnknownKind { .. }) if self.may_lack_kind(object) => {
                let successor = self.api.discovery().resolve_in_group(object.group(), object.kind()).await?;
                Ok(successor.is_none_or(|kind| kind.namespaced))
            }
            Err(error) => Err(error),
        }
    }
}

/// Only the cluster knows that two manifests with different namespaces are one object, of a kind that has none.
fn check_repeats(objects: &[ManifestObject]) -> Result {
    let mut seen = HashMap::new();
    for ManifestObject { reference, body, .. } in objects.iter().filter(|object| object.reference.namespace.is_empty())
    {
        let earlier = seen.insert(reference.identity(), body);
        if earlier.is_some_and(|earlier| earlier != body) {
            let message = format!("{reference} is defined twice with different content; its kind has no namespaces");
            return Err(ReconcileError::failed(Reason::Render, message));
        }
    }
    Ok(())
}

/// Keeps the last manifest of each object.
fn without_repeats(mut objects: Vec<ManifestObject>) -> Vec<ManifestObject> {
    let mut seen = HashSet::new();
    objects.reverse();
    objects.retain(|object| seen.insert(object.reference.identity()));
    objects.reverse();
    objects
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cluster_scoped_object_may_repeat_only_unchanged() {
        let role = |verb: &str| {
            let body = json!({"kind": "ClusterRole", "metadata": {"name": "a"}, "rules": [{"verbs": [verb]}]});
            ManifestObject::new(&body)
        };
        assert!(check_repeats(&[role("get"), role("get")]).is_ok());
        assert!(check_repeats(&[role("get"), role("list")]).is_err());
    }
}
