//! The artifact `<reference>/<ID>:latest`. Its one layer is the JSON of a bundle's files, whose digest gives the ID.

use fleet_crds::{BundleResource, ContentManifest, DecodeError, MAX_UNPACKED_BYTES, names};
use fleet_http::Http;
use fleet_oci::{Address, IMAGE_MANIFEST, Repository, digest_of};
use serde_json::json;

use crate::Storage;

const TAG: &str = "latest";
const ARTIFACT_TYPE: &str = "application/fleet.manifest";
const LAYER_TYPE: &str = "application/fleet.file";
const EMPTY_CONFIG_TYPE: &str = "application/vnd.oci.empty.v1+json";
const EMPTY_CONFIG: &[u8] = b"{}";

/// No variant holds a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Registry(#[from] fleet_oci::Error),
    #[error("the registry has no artifact {0}")]
    Missing(String),
    #[error("the artifact {0} holds other files than its name stands for")]
    Altered(String),
    #[error("{0}")]
    Damaged(String),
    #[error("{0:?} is not the ID of a bundle's files")]
    BadId(String),
    #[error("the files take more than the limit of {} MiB", MAX_UNPACKED_BYTES >> 20)]
    TooLarge,
}

impl Error {
    /// The registry is down or overloaded, which says nothing about the request.
    pub fn is_outage(&self) -> bool {
        use fleet_http::Error::{RateLimited, Silent, Status, TooSlow, Unavailable, Unreachable};
        match self {
            Self::Registry(fleet_oci::Error::Transfer(Status { status, .. })) => status.starts_with('5'),
            Self::Registry(fleet_oci::Error::Transfer(error)) => matches!(
                error,
                Unreachable { .. } | Silent { .. } | TooSlow { .. } | RateLimited { .. } | Unavailable { .. }
            ),
            _ => false,
        }
    }

    /// The registry answers, and does not have these files.
    pub fn is_loss(&self) -> bool {
        !matches!(self, Self::Registry(_))
    }

    pub fn retry_after(&self) -> Option<std::time::Duration> {
        match self {
            Self::Registry(error) => error.retry_after(),
            _ => None,
        }
    }
}

impl From<fleet_http::Error> for Error {
    fn from(error: fleet_http::Error) -> Self {
        Self::Registry(error.into())
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl Storage {
    /// As status shows it.
    pub fn address_of(&self, id: &str) -> String {
        format!("oci://{}/{id}:{TAG}", self.reference())
    }

    /// Stores the JSON of a bundle's files under the ID that it gives, unless it is there already.
    pub fn push(&self, http: &Http, json: &[u8]) -> Result<(), Error> {
        if json.len() as u64 > MAX_UNPACKED_BYTES {
            return Err(Error::TooLarge);
        }
        let id = names::content_name(&names::sha256(json));
        let mut repository = self.repository(http, &id)?;
        match self.layer(&mut repository, &id) {
            Ok(_) => return Ok(()),
            Err(Error::Missing(_) | Error::Altered(_)) => {}
            // Some registries deny all access to a repository until it exists.
            Err(error) if !error.is_outage() => {}
            Err(error) => return Err(error),
        }
        repository.push_blob(EMPTY_CONFIG)?;
        repository.push_blob(json)?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": IMAGE_MANIFEST,
            "artifactType": ARTIFACT_TYPE,
            "config": {"mediaType": EMPTY_CONFIG_TYPE, "digest": digest_of(EMPTY_CONFIG), "size": EMPTY_CONFIG.len()},
            "layers": [
                {"mediaType": LAYER_TYPE, "digest": digest_of(json), "size": json.len(), "annotations": {"id": id}},
            ],
        });
        Ok(repository.push_manifest(TAG, IMAGE_MANIFEST, manifest.to_string().as_bytes())?)
    }

    /// The files, once they are found to match the digest in their ID.
    pub fn pull(&self, http: &Http, id: &str) -> Result<Vec<BundleResource>, Error> {
        let mut repository = self.repository(http, id)?;
        let layer = self.layer(&mut repository, id)?;
        let json = match repository.blob(&layer, MAX_UNPACKED_BYTES) {
            Err(fleet_oci::Error::Checksum { .. }) => return Err(Error::Altered(self.address_of(id))),
            outcome => outcome?,
        };
        Ok(ContentManifest::verified(id, &json)?.resources)
    }

    /// An artifact that is gone already is no error.
    pub fn delete(&self, http: &Http, id: &str) -> Result<(), Error> {
        let mut repository = self.repository(http, id)?;
        if let Some(manifest) = repository.find_manifest(TAG, &[IMAGE_MANIFEST])? {
            repository.delete_manifest(&manifest.digest)?;
        }
        Ok(())
    }

    /// The digest of the artifact's layer, which is the one that the ID is made from.
    fn layer(&self, repository: &mut Repository, id: &str) -> Result<String, Error> {
        let manifest = repository.find_manifest(TAG, &[IMAGE_MANIFEST])?;
        let manifest = manifest.ok_or_else(|| Error::Missing(self.address_of(id)))?;
        let gives_id = |digest: &str| digest.strip_prefix("sha256:").is_some_and(|hex| names::content_name(hex) == id);
        match manifest.content().layers.as_slice() {
            [only] if gives_id(&only.digest) => Ok(only.digest.clone()),
            _ => Err(Error::Altered(self.address_of(id))),
        }
    }

    fn repository<'a>(&self, http: &'a Http, id: &str) -> Result<Repository<'a>, Error> {
        if names::digest_in(id).is_none() {
            return Err(Error::BadId(id.to_owned()));
        }
        let access = self.access();
        let address = Address::parse(&format!("{}/{id}", self.reference()), &access)?;
        Ok(Repository::new(http, &address, &access))
    }
}
