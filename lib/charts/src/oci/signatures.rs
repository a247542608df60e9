//! Finds a chart's manifest, and the signatures that cosign has stored beside it. Nothing here verifies them.

use std::collections::{HashMap, HashSet};

use fleet_http::server_of;
use fleet_oci::{ANY_MANIFEST, Address, Descriptor};

use super::{Registry, is_full_version, version_of};
use crate::location::Location;
use crate::{Access, Charts, Error, Reference};

const CLASSIC_LAYER: &str = "application/vnd.dev.cosign.simplesigning.v1+json";
const CLASSIC_ANNOTATION: &str = "dev.cosignproject.cosign/signature";
/// Followed by the version of the format.
const BUNDLE_LAYER: &str = "application/vnd.dev.sigstore.bundle";
/// Cosign lists a bundle in the fallback tag under the type of its empty config.
const REFERRER_TYPES: [&str; 3] = [BUNDLE_LAYER, "application/vnd.dev.cosign.artifact.sig", "application/vnd.oci."];
const MAX_SIGNATURES: usize = 100;
const MAX_SIGNATURE_SIZE: u64 = 256 << 10;

/// The manifest that a reference means now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Located {
    pub version: String,
    pub digest: String,
    /// `oci://host/name@digest`, without credentials.
    pub address: String,
}

pub enum StoredSignature {
    Classic { payload: Vec<u8>, signature: String },
    Bundle(Vec<u8>),
}

#[derive(Default)]
pub struct StoredSignatures {
    pub found: Vec<StoredSignature>,
    /// Why there may be more. It matters only if none of those that were found will do.
    pub failure: Option<Error>,
}

impl Reference {
    pub fn is_in_registry(&self) -> bool {
        self.artifact().is_ok()
    }

    /// The same chart by the digest of its manifest, whatever becomes of its tags. An empty digest pins nothing.
    pub fn at_digest(&self, digest: &str) -> Result<Self, Error> {
        if digest.is_empty() {
            return Ok(self.clone());
        }
        let artifact = self.artifact()?;
        let name_start = artifact.rfind('/').unwrap_or(artifact.len());
        let name_end = artifact[name_start..].find('@').map_or(artifact.len(), |at| name_start + at);
        let pinned = format!("{}@{digest}", &artifact[..name_end]);
        // After a `?` or a `#`, the digest would be no part of the path.
        if Address::parse(&pinned, &Access::default())?.pinned.as_deref() != Some(digest) {
            return Err(Error::bad_address(&format!("oci://{artifact}")));
        }
        Ok(Self { repo: format!("oci://{pinned}"), ..self.clone() })
    }

    fn artifact(&self) -> Result<String, Error> {
        match Location::of(self)? {
            Location::Registry(artifact) => Ok(artifact),
            Location::Index { .. } | Location::Archive { .. } => Err(Error::NotInRegistry),
        }
    }
}

impl Charts {
    pub fn locate(&self, reference: &Reference, access: &Access) -> Result<Located, Error> {
        let session = Self { since: Some(self.since()), ..self.clone() };
        let locate = || Registry::new(&session, &reference.artifact()?, access)?.locate(&reference.version);
        self.pauses.unless_paused(reference, access, locate)
    }

    /// These are never cached.
    pub fn signatures(&self, reference: &Reference, digest: &str, access: &Access) -> Result<StoredSignatures, Error> {
        self.pauses.unless_paused(reference, access, || {
            let mut stored = StoredSignatures::default();
            Registry::new(self, &reference.artifact()?, access)?.collect_signatures(digest, &mut stored)?;
            Ok(stored)
        })
    }
}

impl StoredSignatures {
    /// Notes a failure and goes on, unless the registry asks to be left alone.
    fn tolerate<T>(&mut self, outcome: Result<T, fleet_oci::Error>) -> Result<Option<T>, Error> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.retry_after().is_some() => Err(error.into()),
            Err(error) => {
                self.failure.get_or_insert(error.into());
                Ok(None)
            }
        }
    }
}

impl Registry<'_> {
    fn locate(&mut self, wanted: &str) -> Result<Located, Error> {
        let version = self.resolve(wanted)?;
        self.layer(&version)?;
        let manifest = self.manifest(&version)?;
        // No signature covers a tag, so whoever can push could pass an old signed chart off as the newest.
        let plain = |version: &str| version_of(version.trim_start_matches('v'));
        if let Some(own) = &manifest.chart_version
            && is_full_version(&version_of(&version))
            && plain(own) != plain(&version)
        {
            return Err(Error::Retagged { tag: version, version: own.clone() });
        }
        let digest = manifest.digest.clone();
        let address = format!("oci://{}/{}@{digest}", server_of(self.repository.base()), self.repository.name());
        Ok(Located { version, digest, address })
    }

    fn collect_signatures(&mut self, digest: &str, stored: &mut StoredSignatures) -> Result<(), Error> {
        let by_api = stored.tolerate(self.repository.referrers(digest))?;
        let by_tag = stored.tolerate(self.repository.referrers_by_tag(digest))?;
        let referrers = [by_api, by_tag].into_iter().flatten().flatten().filter(may_be_signature);
        let mut seen = HashSet::new();
        let referrers = referrers.map(|referrer| referrer.digest).filter(|digest| seen.insert(digest.clone()));
        let classic_tag = format!("{}.sig", digest.replace(':', "-"));

        let mut layers = Vec::new();
        for name in std::iter::once(classic_tag).chain(referrers.take(MAX_SIGNATURES)) {
            let manifest = stored.tolerate(self.repository.find_manifest(&name, ANY_MANIFEST))?.flatten();
            layers.extend(manifest.map(|manifest| manifest.content().layers).unwrap_or_default());
        }
        layers.retain(|layer| layer.media_type == CLASSIC_LAYER || layer.media_type.starts_with(BUNDLE_LAYER));

        // Classic signatures of one chart usually share their payload.
        let mut blobs = HashMap::new();
        for layer in layers.into_iter().take(MAX_SIGNATURES) {
            if !blobs.contains_key(&layer.digest) {
                let blob = stored.tolerate(self.repository.blob(&layer.digest, MAX_SIGNATURE_SIZE))?;
                blobs.insert(layer.digest.clone(), blob);
            }
            let Some(bytes) = blobs[&layer.digest].clone() else { continue };
            stored.found.push(if layer.media_type == CLASSIC_LAYER {
                let signature = layer.annotations.unwrap_or_default().remove(CLASSIC_ANNOTATION).unwrap_or_default();
                StoredSignature::Classic { payload: bytes, signature }
            } else {
                StoredSignature::Bundle(bytes)
            });
        }
        Ok(())
    }
}

fn may_be_signature(referrer: &Descriptor) -> bool {
    let artifact_type = referrer.artifact_type.as_deref().unwrap_or_default();
    artifact_type.is_empty() || REFERRER_TYPES.iter().any(|start| artifact_type.starts_with(start))
}
