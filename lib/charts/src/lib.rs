//! Downloading Helm charts from a repository index, an archive's URL or an OCI registry.
//!
//! Every call blocks: keep them off async tasks.

mod access;
mod archive;
mod cache;
mod error;
mod index;
mod location;
mod oci;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use fleet_gocompat::version::Constraint;
use fleet_http::{Http, Request, may_share_credential};
use sha2::{Digest, Sha256};
use url::Url;

pub use access::{Access, SecretError};
pub use archive::{Unpacked, unpack};
use cache::Cache;
pub use error::Error;
pub use index::Index;
use location::Location;
pub use location::split_subfolder;

const MAX_ARCHIVE_SIZE: u64 = 50 << 20;
const CACHE_SIZE: usize = 32 << 20;

/// File contents by their `/`-separated paths.
pub type Files = BTreeMap<String, Vec<u8>>;

/// A chart as `helm.repo`, `helm.chart` and `helm.version` name it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Reference {
    pub repo: String,
    pub chart: String,
    /// Exact or a range. Empty asks for the newest stable version.
    pub version: String,
}

pub struct Chart {
    pub version: String,
    /// An archive's top folder is kept.
    pub files: Arc<Files>,
}

/// A chart as its server holds it.
pub struct Archive {
    pub version: String,
    pub bytes: Arc<Vec<u8>>,
}

/// Downloads charts through a cache of bounded size, which is shared only among equal credentials.
#[derive(Clone)]
pub struct Charts {
    http: Http,
    indexes: Arc<Cache<(Url, Access), Index>>,
    archives: Arc<Cache<(Url, Access), Vec<u8>>>,
    since: Option<Instant>,
}

impl Default for Charts {
    fn default() -> Self {
        Self::new(Http::default())
    }
}

impl Charts {
    pub fn new(http: Http) -> Self {
        let indexes = Arc::new(Cache::new(CACHE_SIZE, Index::size));
        Self { http, indexes, archives: Arc::new(Cache::new(CACHE_SIZE, Vec::len)), since: None }
    }

    /// A handle for one piece of work, which asks each server once: answers and failures from now on are reused.
    /// Otherwise each call asks anew.
    pub fn session(&self) -> Self {
        Self { since: Some(Instant::now()), ..self.clone() }
    }

    /// The version that a reference means now. An archive's URL has the version that is written beside it.
    pub fn resolve(&self, reference: &Reference, access: &Access) -> Result<String, Error> {
        match Location::of(reference)? {
            Location::Index { url, chart } => Ok(self.index(&url, access)?.select(&chart, &reference.version)?.version),
            Location::Registry(artifact) => {
                oci::Registry::new(&self.http, &artifact, access)?.resolve(&reference.version)
            }
            Location::Archive { .. } => Ok(reference.version.clone()),
        }
    }

    pub fn download(&self, reference: &Reference, access: &Access) -> Result<Chart, Error> {
        let Archive { version, bytes } = self.archive(reference, access)?;
        let mut files = archive::unpack(&bytes)?;
        if let Location::Archive { subfolder: folder, .. } = Location::of(reference)? {
            files = archive::subfolder(files, &folder)?;
        }
        Ok(Chart { version, files: Arc::new(files) })
    }

    pub fn archive(&self, reference: &Reference, access: &Access) -> Result<Archive, Error> {
        match Location::of(reference)? {
            Location::Index { url, chart } => {
                let release = self.index(&url, access)?.select(&chart, &reference.version)?;
                let archive_url = url.join(&release.url).map_err(|_| Error::bad_address(&release.url))?;
                // As in Helm, an index cannot have the credential sent to another server.
                let mut access = access.clone();
                access.authorization = (fleet_http::Authorization::take_from(&mut url.clone())
                    .or(access.authorization))
                .filter(|_| may_share_credential(&url, &archive_url));
                let bytes = self.cached(&archive_url, &access, &release.digest, || self.get(&archive_url, &access))?;
                Ok(Archive { version: release.version, bytes })
            }
            Location::Archive { url, checksum, .. } => {
                let bytes = self.cached(&url, access, "", || self.get(&url, access))?;
                checksum.map_or(Ok(()), |checksum| archive::verify(&bytes, &checksum))?;
                Ok(Archive { version: reference.version.clone(), bytes })
            }
            Location::Registry(artifact) => {
                let mut registry = oci::Registry::new(&self.http, &artifact, access)?;
                let version = registry.resolve(&reference.version)?;
                let digest = registry.chart_digest(&version)?;
                let url = registry.url(&format!("blobs/{digest}"))?;
                let bytes = self.cached(&url, access, &digest, || registry.blob(&url, &digest))?;
                Ok(Archive { version, bytes })
            }
        }
    }

    fn index(&self, url: &Url, access: &Access) -> Result<Arc<Index>, Error> {
        let since = self.since.unwrap_or_else(Instant::now);
        self.indexes.get(
            (url.clone(), access.clone()),
            since,
            |_| false,
            |known| index::download(&self.http, url, access, known),
        )
    }

    /// An archive whose digest is the expected one is reused at any age.
    fn cached(
        &self,
        url: &Url,
        access: &Access,
        digest: &str,
        download: impl FnOnce() -> Result<Vec<u8>, Error>,
    ) -> Result<Arc<Vec<u8>>, Error> {
        let since = self.since.unwrap_or_else(Instant::now);
        let is_expected = |bytes: &Vec<u8>| hex::encode(Sha256::digest(bytes)) == digest.trim_start_matches("sha256:");
        self.archives.get((url.clone(), access.clone()), since, is_expected, |_| download().map(Arc::new))
    }

    fn get(&self, url: &Url, access: &Access) -> Result<Vec<u8>, Error> {
        let request = Request::get(url.clone(), &access.tls, access.authorization.clone());
        Ok(self.http.send(request)?.success()?.bytes(MAX_ARCHIVE_SIZE)?)
    }
}

/// The version spelt as wanted, else the highest in the wanted range.
fn select_version<'a>(chart: &str, wanted: &str, versions: &[&'a str]) -> Result<&'a str, Error> {
    if let Some(exact) = versions.iter().find(|version| **version == wanted) {
        return Ok(exact);
    }
    let range = if wanted.is_empty() { "*" } else { wanted };
    let constraint: Constraint = range.parse().map_err(|_| Error::BadVersion(wanted.to_owned()))?;
    constraint.best(versions.iter().copied()).ok_or_else(|| {
        let newest = ">=0.0.0-0".parse::<Constraint>().ok().and_then(|any| any.best(versions.iter().copied()));
        Error::NoVersion {
            chart: chart.to_owned(),
            range: range.to_owned(),
            newest: newest.unwrap_or("none").to_owned(),
        }
    })
}

#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;
