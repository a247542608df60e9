//! Charts that a bundle needs and the repository does not hold.

mod dependencies;
mod lock;

use std::error::Error;

pub(crate) use dependencies::{DependencyResolver, is_library, local_dependencies};
use fleet_crds::{BundleResource, carried};

use crate::Files;
pub(crate) use crate::collect::METADATA_FILE;

pub type ChartError = Box<dyn Error + Send + Sync>;

/// Downloads charts. Its errors are shown to users, and so hold no credentials.
pub trait ChartSource {
    /// The files of the chart that `fleet.yaml` names. An archive keeps its top folder.
    fn files(&self, request: &ChartRequest) -> Result<Files, ChartError>;

    /// The archive of a chart's dependency, from an index or an OCI registry.
    fn dependency(&self, request: &ChartRequest) -> Result<ChartArchive, ChartError>;

    /// What a kustomization lists by the address in `chart`: the [`base_files`](crate::base_files) of a folder in git,
    /// or one file of manifests under the empty name.
    fn base(&self, request: &ChartRequest) -> Result<Files, ChartError>;
}

/// A chart, as `fleet.yaml` or `Chart.yaml` writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChartRequest<'a> {
    /// The bundle's folder, `.` for the root, by which credentials may be chosen.
    pub folder: &'a str,
    pub repo: &'a str,
    pub chart: &'a str,
    pub version: &'a str,
}

#[derive(Clone, Debug)]
pub struct ChartArchive {
    pub version: String,
    pub bytes: Vec<u8>,
}

pub fn is_chart_metadata(file: &str) -> bool {
    crate::path::split(file).1 == METADATA_FILE
}

/// The `Chart.yaml` of a chart that a bundle has from its repository, and not from a download.
pub fn committed_chart(resources: &[BundleResource]) -> Option<&str> {
    let mut names = resources.iter().map(|resource| resource.name.as_str());
    let name = names.find(|name| is_chart_metadata(name) && !name.starts_with(".chart/"))?;
    Some(name.strip_prefix(carried::REPOSITORY).unwrap_or(name))
}

/// Whether `helm.chart` is an address, rather than a folder.
pub(crate) fn is_address(chart: &str) -> bool {
    const SHORTHANDS: [&str; 3] = ["github.com/", "gitlab.com/", "bitbucket.org/"];
    chart.contains(':') || SHORTHANDS.iter().any(|host| chart.starts_with(host))
}
