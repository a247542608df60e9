//! Downloading Helm charts from a repository index, an archive's URL or an OCI registry.
//!
//! Every call blocks: keep them off async tasks.

mod archive;
mod cache;
mod error;
mod index;
mod kept;
mod location;
mod oci;
mod pauses;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use fleet_gocompat::version::Constraint;
use fleet_http::{Authorization, Http, Request, compression, may_share_credential};
use sha2::{Digest, Sha256};
use url::Url;

pub use archive::{Unpacked, unpack};
use cache::Cache;
pub use error::Error;
pub use fleet_oci::{Access, SecretError};
pub use index::Index;
use index::Release;
pub use kept::KeptChart;
pub use location::split_subfolder;
use location::{Location, archive_url};
pub use oci::signatures::{Located, StoredSignature, StoredSignatures};
use oci::{Manifest, Registry};
use pauses::Pauses;

const MAX_ARCHIVE_SIZE: u64 = 50 << 20;
const CACHE_SIZE: usize = 32 << 20;
const REGISTRY_CACHE_SIZE: usize = 8 << 20;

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
    manifests: Arc<Cache<(Url, Access), Manifest>>,
    tags: Arc<Cache<(Url, Access), Vec<String>>>,
    pauses: Arc<Pauses>,
    since: Option<Instant>,
}

impl Default for Charts {
    fn default() -> Self {
        Self::new(Http::default())
    }
}

impl Charts {
    pub fn new(http: Http) -> Self {
        let size_of_tags = |tags: &Vec<String>| tags.iter().map(|tag| size_of::<String>() + tag.len()).sum();
        Self {
            http,
            indexes: Arc::new(Cache::new(CACHE_SIZE, Index::size)),
            archives: Arc::new(Cache::new(CACHE_SIZE, Vec::len)),
            manifests: Arc::new(Cache::new(REGISTRY_CACHE_SIZE, size_of_val)),
            tags: Arc::new(Cache::new(REGISTRY_CACHE_SIZE, size_of_tags)),
            pauses: Arc::default(),
            since: None,
        }
    }

    /// A handle for one piece of work, which asks each server once: answers and failures from now on are reused.
    /// Otherwise each call asks anew.
    pub fn session(&self) -> Self {
        Self { since: Some(Instant::now()), ..self.clone() }
    }

    /// The version that a reference means now. An archive's URL has the version that is written beside it.
    pub fn resolve(&self, reference: &Reference, access: &Access) -> Result<String, Error> {
        self.pauses.unless_paused(reference, access, || match Location::of(reference)? {
            Location::Index { url, chart } => Ok(self.index(&url, access)?.select(&chart, &reference.version)?.version),
            Location::Registry(artifact) => Registry::new(self, &artifact, access)?.resolve(&reference.version),
            Location::Archive { .. } => Ok(reference.version.clone()),
        })
    }

    pub fn download(&self, reference: &Reference, access: &Access) -> Result<Chart, Error> {
        let Archive { version, bytes } = self.archive(reference, access)?;
        Ok(Chart { version, files: Arc::new(files_of(reference, &bytes)?) })
    }

    pub fn archive(&self, reference: &Reference, access: &Access) -> Result<Archive, Error> {
        // Finding the version and downloading it read the same manifest.
        let session = Self { since: Some(self.since()), ..self.clone() };
        self.pauses.unless_paused(reference, access, || session.fetch(reference, access))
    }

    fn fetch(&self, reference: &Reference, access: &Access) -> Result<Archive, Error> {
        match Location::of(reference)? {
            Location::Index { url, chart } => {
                let release = self.index(&url, access)?.select(&chart, &reference.version)?;
                let bytes = self.fetch_listed(url, &release, access.clone())?;
                Ok(Archive { version: release.version, bytes })
            }
            Location::Archive { url, checksum, .. } => {
                let bytes = self.cached(&url, access, "", || self.get(&url, access))?;
                if let Some(checksum) = checksum {
                    archive::verify(&bytes, &checksum)?;
                }
                Ok(Archive { version: reference.version.clone(), bytes })
            }
            Location::Registry(artifact) => {
                let mut registry = Registry::new(self, &artifact, access)?;
                let version = registry.resolve(&reference.version)?;
                let bytes = registry.archive(&version)?;
                Ok(Archive { version, bytes })
            }
        }
    }

    /// An index cannot have the repository's credential sent to another server.
    fn fetch_listed(&self, mut index: Url, release: &Release, mut access: Access) -> Result<Arc<Vec<u8>>, Error> {
        access.authorization = Authorization::take_from(&mut index).or(access.authorization);
        if let Some(artifact) = release.url.strip_prefix("oci://") {
            let mut registry = Registry::listed_by(&index, self, artifact, &access)?;
            let version = registry.pinned().unwrap_or(&release.version).to_owned();
            return registry.archive(&version);
        }
        let url = archive_url(&index, &release.url)?;
        if !may_share_credential(&index, &url) {
            access.authorization = None;
        }
        self.cached(&url, &access, &release.digest, || self.get(&url, &access))
    }

    /// Answers from this moment on count as current.
    fn since(&self) -> Instant {
        self.since.unwrap_or_else(Instant::now)
    }

    fn index(&self, url: &Url, access: &Access) -> Result<Arc<Index>, Error> {
        self.indexes.get(
            (url.clone(), access.clone()),
            self.since(),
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
        let is_expected = |bytes: &Vec<u8>| hex::encode(Sha256::digest(bytes)) == digest.trim_start_matches("sha256:");
        self.archives.get((url.clone(), access.clone()), self.since(), is_expected, |_| download().map(Arc::new))
    }

    fn get(&self, url: &Url, access: &Access) -> Result<Vec<u8>, Error> {
        let request = Request::get(url.clone(), &access.tls, access.authorization.clone());
        // GitHub's API answers with a description of the file unless it is asked for its content.
        let headers = &[("accept", "application/gzip, application/octet-stream, */*;q=0.1")];
        let bytes = self.http.send(Request { headers, ..request })?.success()?.bytes(MAX_ARCHIVE_SIZE)?;
        Ok(compression::without_second_gzip(bytes, MAX_ARCHIVE_SIZE)?)
    }
}

fn files_of(reference: &Reference, archive: &[u8]) -> Result<Files, Error> {
    let files = archive::unpack(archive)?;
    match Location::of(reference)? {
        Location::Archive { subfolder, .. } => archive::subfolder(files, &subfolder),
        Location::Index { .. } | Location::Registry(_) => Ok(files),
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
