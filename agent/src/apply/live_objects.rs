//! Reads what the cluster holds under the names of a revision's objects.

use std::collections::HashSet;

use fleet_render::Packed;
use futures::TryStreamExt;
use serde_json::Value;

use crate::cluster::api::WriteMode;
use crate::cluster::parallel::in_parallel;
use crate::context::ReconcileContext;
use crate::error::Result;
use crate::release::manifest::{CRD_KIND, ManifestObject};
use crate::release::{Action, Release};

/// In the order of the revision's objects.
pub type LiveObjects = Vec<LiveObject>;

#[derive(Clone)]
pub enum LiveObject {
    Exists(Packed),
    Absent,
    /// It is absent, and a dry run has shown that the API server would create it.
    Creatable,
    /// It is absent, and so is its namespace.
    NamespaceMissing,
}

impl LiveObject {
    pub fn exists(&self) -> bool {
        matches!(self, Self::Exists(_))
    }

    /// Its type and metadata, which say whose it is.
    pub fn head(&self) -> Option<Value> {
        match self {
            Self::Exists(object) => Some(object.head()),
            Self::Absent | Self::Creatable | Self::NamespaceMissing => None,
        }
    }

    fn from_read(found: Option<Packed>) -> Self {
        found.map_or(Self::Absent, Self::Exists)
    }
}

pub async fn read(
    context: &ReconcileContext<'_>,
    release: &Release,
    objects: &[ManifestObject],
) -> Result<LiveObjects> {
    if release.progress.action == Action::Install && !release.progress.touched {
        return read_for_install(context, release, objects).await;
    }
    let found = context.get_all(objects.iter().collect()).await?;
    Ok(found.into_iter().map(LiveObject::from_read).collect())
}

/// Nothing can be learnt about an object whose namespace is missing, so this finds out about the namespaces first.
async fn read_for_install(
    context: &ReconcileContext<'_>,
    release: &Release,
    objects: &[ManifestObject],
) -> Result<LiveObjects> {
    // The release's namespace need not be among the objects. Any one object in it tells whether it exists.
    let sample = objects.iter().position(|object| object.reference.namespace == release.namespace);
    let (first, mut rest): (Vec<usize>, Vec<usize>) =
        (0..objects.len()).partition(|index| objects[*index].reference.is_namespace() || Some(*index) == sample);
    let mut live = vec![LiveObject::Absent; objects.len()];
    probe_all(context, objects, &first, &mut live).await?;

    let mut missing_namespaces = HashSet::new();
    for (ManifestObject { reference, .. }, live) in objects.iter().zip(&live) {
        if let LiveObject::NamespaceMissing = live {
            missing_namespaces.insert(&reference.namespace);
        } else if reference.is_namespace() && !live.exists() {
            missing_namespaces.insert(&reference.name);
        }
    }
    rest.retain(|index| !missing_namespaces.contains(&objects[*index].reference.namespace));
    probe_all(context, objects, &rest, &mut live).await?;
    Ok(live)
}

/// Fills in `live` at these indexes.
async fn probe_all(
    context: &ReconcileContext<'_>,
    objects: &[ManifestObject],
    indexes: &[usize],
    live: &mut [LiveObject],
) -> Result {
    let crds: Vec<&ManifestObject> = objects.iter().filter(|object| object.reference.kind == CRD_KIND).collect();
    let crds = &crds;
    let mut requests = Vec::with_capacity(indexes.len());
    for object in indexes.iter().map(|index| &objects[*index]) {
        requests.push((object.body.weight(), async move { Box::pin(probe(context, object, crds)).await }));
    }
    let answers: Vec<LiveObject> = in_parallel(requests).try_collect().await?;
    for (index, answer) in indexes.iter().zip(answers) {
        live[*index] = answer;
    }
    Ok(())
}

/// On an install most objects are absent. One dry run of a creation shows both that, and that the object is valid.
async fn probe(
    context: &ReconcileContext<'_>,
    object: &ManifestObject,
    crds: &[&ManifestObject],
) -> Result<LiveObject> {
    let is_of_own_kind = crds.iter().any(|crd| crd.defines(&object.reference));
    if !is_of_own_kind {
        match context.api.create_strictly(&object.body.unpack(), WriteMode::DryRun).await {
            Ok(_) => return Ok(LiveObject::Creatable),
            Err(error) if error.is_missing_namespace() => return Ok(LiveObject::NamespaceMissing),
            Err(_) => {}
        }
    }
    Ok(LiveObject::from_read(context.get_packed(&object.reference).await?))
}
