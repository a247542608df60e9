//! Pulling a chart from an OCI registry: its tags, a manifest and one layer.

pub(crate) mod signatures;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use fleet_gocompat::version::{Constraint, Version};
use fleet_http::may_share_credential;
use fleet_oci::{ANY_MANIFEST, Address, ManifestContent, Repository, is_digest};
use url::Url;

use crate::{Access, Charts, Error, MAX_ARCHIVE_SIZE, archive, select_version};

/// Each costs a pull, and an image has one for each platform.
const MAX_MANIFESTS_OF_AN_INDEX: usize = 4;
/// Helm has written it since 3.13.
const VERSION_ANNOTATION: &str = "org.opencontainers.image.version";
const MAX_TAG_LENGTH: usize = 128;
const CHART_CONFIG: &str = "application/vnd.cncf.helm.config.v1+json";
const CHART_LAYERS: [&str; 2] = ["application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"];

/// The repository of one chart.
pub(crate) struct Registry<'a> {
    charts: &'a Charts,
    repository: Repository<'a>,
    /// A tag or digest that is part of the address.
    pinned: Option<String>,
}

/// What is kept of a manifest.
pub(crate) struct Manifest {
    digest: String,
    /// The digest of the chart's archive, if it is a chart.
    layer: Option<String>,
    /// The version that it gives itself, if it does.
    chart_version: Option<String>,
}

impl<'a> Registry<'a> {
    /// `artifact` is an address without its `oci://`.
    pub(crate) fn new(charts: &'a Charts, artifact: &str, access: &Access) -> Result<Self, Error> {
        let address = Address::parse(artifact, access)?;
        Ok(Self { charts, repository: Repository::new(&charts.http, &address, access), pinned: address.pinned })
    }

    /// For an address that an index lists. It gets the repository's credential only if it is on the same server.
    pub(crate) fn listed_by(index: &Url, charts: &'a Charts, artifact: &str, access: &Access) -> Result<Self, Error> {
        let anonymous = Self::new(charts, artifact, &Access { authorization: None, ..access.clone() })?;
        if may_share_credential(index, anonymous.repository.base()) {
            Self::new(charts, artifact, access)
        } else {
            Ok(anonymous)
        }
    }

    pub(crate) fn pinned(&self) -> Option<&str> {
        self.pinned.as_deref()
    }

    /// The tag or digest that a version means now.
    pub(crate) fn resolve(&mut self, wanted: &str) -> Result<String, Error> {
        if let Some(pinned) = &self.pinned {
            return check_pin(pinned, wanted).map(|()| pinned.clone());
        }
        // Not every registry lets its tags be listed. One without the tag may still have it with a `v`.
        if is_full_version(wanted) {
            match self.layer(wanted) {
                Err(error) if error.is_not_found() => {}
                outcome => return outcome.map(|_| wanted.to_owned()),
            }
        }
        let tags = self.tags()?;
        if tags.contains(&tag_of(wanted)) {
            return Ok(wanted.to_owned());
        }
        // A build number or a date would otherwise pass for the highest version.
        let versions: Vec<_> = tags.iter().map(|tag| version_of(tag)).filter(|tag| is_full_version(tag)).collect();
        let versions: Vec<_> = versions.iter().map(String::as_str).collect();
        select_version(self.repository.name(), wanted, &versions).map(str::to_owned)
    }

    pub(crate) fn archive(&mut self, version: &str) -> Result<Arc<Vec<u8>>, Error> {
        let digest = self.layer(version)?;
        let url = self.repository.blob_url(&digest)?;
        let access = self.repository.access().clone();
        let bytes =
            self.charts.cached(&url, &access, &digest, || Ok(self.repository.blob(&digest, MAX_ARCHIVE_SIZE)?))?;
        // The cache may have it from somebody who named the blob's URL as an archive, which checks no digest.
        archive::verify(&bytes, &digest).map(|()| bytes)
    }

    /// The digest of a version's archive.
    fn layer(&mut self, version: &str) -> Result<String, Error> {
        let manifest = self.manifest(version)?;
        let no_chart = || self.repository.fault("holds something other than a Helm chart at that address");
        Ok(manifest.layer.clone().ok_or_else(no_chart)?)
    }

    fn manifest(&mut self, version: &str) -> Result<Arc<Manifest>, Error> {
        let tag = tag_of(version);
        let key = (self.repository.manifest_url(&tag)?, self.repository.access().clone());
        let charts = self.charts;
        let load = |known: Option<&Arc<Manifest>>| match known {
            Some(known) if self.is_unchanged(&tag, known)? => Ok(known.clone()),
            _ => self.pull_manifest(&tag).map(Arc::new),
        };
        charts.manifests.get(key, charts.since(), |_| false, load)
    }

    fn is_unchanged(&mut self, tag: &str, known: &Manifest) -> Result<bool, Error> {
        match self.repository.announced_digest(tag, ANY_MANIFEST) {
            Ok(digest) => Ok(digest.as_ref() == Some(&known.digest)),
            Err(error) if error.retry_after().is_some() => Err(error.into()),
            // Not every server answers HEAD. Any other fault shows again in the GET.
            Err(_) => Ok(false),
        }
    }

    fn pull_manifest(&mut self, tag: &str) -> Result<Manifest, Error> {
        let manifest = self.repository.manifest(tag, ANY_MANIFEST)?;
        let mut content = manifest.content();
        let mut layer = chart_layer(&content);
        content.manifests.sort_by_key(|listed| listed.artifact_type.as_deref() != Some(CHART_CONFIG));
        for listed in content.manifests.iter().take(MAX_MANIFESTS_OF_AN_INDEX) {
            if layer.is_some() {
                break;
            }
            layer = chart_layer(&self.repository.manifest(&listed.digest, ANY_MANIFEST)?.content());
        }
        let chart_version = content.annotations.unwrap_or_default().remove(VERSION_ANNOTATION);
        let chart_version = chart_version.map(|version| format!("{version:.MAX_TAG_LENGTH$}"));
        Ok(Manifest { digest: manifest.digest, layer, chart_version })
    }

    fn tags(&mut self) -> Result<Arc<Vec<String>>, Error> {
        let key = (self.repository.base().clone(), self.repository.access().clone());
        let charts = self.charts;
        charts.tags.get(key, charts.since(), |_| false, |_| Ok(Arc::new(self.repository.tags()?)))
    }
}

fn chart_layer(manifest: &ManifestContent) -> Option<String> {
    let layer = manifest.layers.iter().find(|layer| CHART_LAYERS.contains(&layer.media_type.as_str()))?;
    Some(layer.digest.clone())
}

/// A version beside a tag must agree with it. Beside a digest it is only a label, as the tag in `name:tag@digest` is.
fn check_pin(pinned: &str, wanted: &str) -> Result<(), Error> {
    let is_in_range = wanted.parse::<Constraint>().is_ok_and(|range| range.best([&*version_of(pinned)]).is_some());
    if wanted.is_empty() || is_digest(pinned) || tag_of(wanted) == tag_of(pinned) || is_in_range {
        return Ok(());
    }
    Err(Error::TagMismatch { tag: pinned.to_owned(), version: wanted.to_owned() })
}

/// A tag cannot hold a plus sign, so Helm stores it as an underscore.
fn tag_of(version: &str) -> String {
    version.replace('+', "_")
}

fn version_of(tag: &str) -> String {
    tag.replace('_', "+")
}

fn is_full_version(text: &str) -> bool {
    Version::parse_strict(text.strip_prefix('v').unwrap_or(text)).is_ok()
}
