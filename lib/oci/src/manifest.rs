//! Manifests, which list the blobs of an artifact, and indexes, which list manifests.

use std::collections::BTreeMap;

use serde::Deserialize;

pub const IMAGE_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
/// A registry answers that a manifest does not exist if its type is not among those that were asked for.
pub const ANY_MANIFEST: &[&str] = &[
    IMAGE_MANIFEST,
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
];

/// A manifest or an index, as the registry holds it.
pub struct Manifest {
    /// Computed from the bytes, and not taken from the registry's word.
    pub digest: String,
    pub bytes: Vec<u8>,
}

impl Manifest {
    /// Empty if the bytes are no manifest.
    pub fn content(&self) -> ManifestContent {
        serde_json::from_slice(&self.bytes).unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ManifestContent {
    pub layers: Vec<Descriptor>,
    /// Those that an index lists.
    pub manifests: Vec<Descriptor>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    pub artifact_type: Option<String>,
    pub digest: String,
    pub annotations: Option<BTreeMap<String, String>>,
}
