//! What git said of a revision's objects before. A field that was in an earlier manifest and is now gone is removed.

use std::collections::{BTreeSet, HashMap};

use fleet_crds::BundleDeployment;
use fleet_render::Packed;

use super::live_objects::LiveObject;
use crate::context::ReconcileContext;
use crate::deployment::DeploymentExt;
use crate::error::Result;
use crate::object::{Identity, ObjectRef};
use crate::release::manifest::{self, ManifestObject, Origin};
use crate::release::{Release, ReleaseKey, ownership};

#[derive(Default)]
pub struct EarlierManifests(HashMap<Identity, Vec<Version>>);

struct Version {
    object: ManifestObject,
    was_deployed: bool,
}

impl EarlierManifests {
    /// From the revisions that may be live and, for an object that comes from another release, from that one.
    pub async fn read(
        context: &ReconcileContext<'_>,
        deployment: &BundleDeployment,
        earlier: &[Release],
        live: &[LiveObject],
    ) -> Result<Self> {
        // A record can have fields removed, so only a takeover goes by those that somebody else wrote.
        let is_usable = |revision: &&Release| revision.is_trusted || deployment.helm().take_ownership;
        let mut manifests = Self::default();
        for revision in earlier.iter().filter(is_usable) {
            manifests.add(manifest::objects(&context.api, revision, Origin::Stored).await?, revision);
        }

        let former_owners = manifests.former_owners(live);
        let former_releases: BTreeSet<_> =
            former_owners.values().filter(|key| **key != deployment.release_key()).collect();
        for key in former_releases {
            let history = match context.history(key).await {
                Ok(history) => history,
                Err(error) if error.is_interruption() => return Err(error),
                // The bundle's account need not be able to read another release.
                Err(_) => continue,
            };
            // The newest revision may be the one that gave the object up.
            let newest_first = history.revisions.iter().rev();
            for revision in newest_first.filter(|revision| revision.has_succeeded()).filter(is_usable) {
                let mut objects = manifest::objects(&context.api, revision, Origin::Stored).await.unwrap_or_default();
                objects.retain(|object| {
                    former_owners.get(&object.reference.identity()) == Some(key) && !manifests.has(&object.reference)
                });
                manifests.add(objects, revision);
            }
        }
        Ok(manifests)
    }

    /// The release of each live object that no manifest is known of.
    fn former_owners(&self, live: &[LiveObject]) -> HashMap<Identity, ReleaseKey> {
        let mut owners = HashMap::new();
        for object in live.iter().filter_map(LiveObject::head) {
            let reference = ObjectRef::of(&object);
            if !self.has(&reference)
                && let Some(release) = ownership::release_of(&object)
            {
                owners.insert(reference.identity(), release);
            }
        }
        owners
    }

    fn add(&mut self, objects: Vec<ManifestObject>, revision: &Release) {
        for object in objects {
            let versions = self.0.entry(object.reference.identity()).or_default();
            versions.push(Version { object, was_deployed: revision.has_succeeded() });
        }
    }

    /// The object's manifests, oldest first.
    pub fn bodies(&self, reference: &ObjectRef) -> Vec<&Packed> {
        self.versions(reference).iter().map(|version| &version.object.body).collect()
    }

    /// The object's manifest in the revision that last succeeded.
    pub fn deployed(&self, reference: &ObjectRef) -> Option<&Packed> {
        self.versions(reference).iter().rfind(|version| version.was_deployed).map(|version| &version.object.body)
    }

    /// Each object, from the last revision that had it.
    pub fn objects(&self) -> impl Iterator<Item = &ManifestObject> {
        self.0.values().filter_map(|versions| versions.last()).map(|version| &version.object)
    }

    fn has(&self, reference: &ObjectRef) -> bool {
        self.0.contains_key(&reference.identity())
    }

    fn versions(&self, reference: &ObjectRef) -> &[Version] {
        self.0.get(&reference.identity()).map_or(&[], Vec::as_slice)
    }
}
