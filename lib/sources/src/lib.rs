//! Remote repositories and charts, as `fleet-bundle` reads them.
//!
//! This is apart from `fleet-charts` so that the agent, which downloads charts too, links no git.

mod address_pattern;
mod credentials;
mod git_access;
mod git_chart;
mod remote_base;
mod submodules;
mod tree;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use fleet_bundle::{ChartArchive, ChartError, ChartRequest, ChartSource};
use fleet_charts::{Charts, Files, Reference};
use fleet_git::{Git, Remote, Snapshot};
use fleet_http::Http;
use parking_lot::Mutex;

pub use address_pattern::AddressPattern;
pub use credentials::{ChartCredential, ChartCredentials, SecretData, data_of};
pub use git_access::{DEFAULT_GIT_SECRET, GitDefaults, check_default_secret, git_access, git_tls, github_app};
use git_chart::GitChart;
pub use submodules::Submodules;
pub use tree::GitTree;

/// The charts of one read of a repository. Each server is asked once, also if it fails.
pub struct RemoteCharts {
    git: Git,
    charts: Charts,
    credentials: ChartCredentials,
    snapshots: Mutex<HashMap<(Remote, fleet_git::Reference), SharedFetch>>,
}

type SharedFetch = Arc<OnceLock<Result<Snapshot, fleet_git::Error>>>;

impl RemoteCharts {
    pub fn new(git: Git, charts: &Charts, credentials: ChartCredentials) -> Self {
        Self { git, charts: charts.session(), credentials, snapshots: Mutex::default() }
    }

    /// For commands that have no hub to take credentials from.
    pub fn anonymous() -> Self {
        Self::with_credentials(ChartCredentials::default())
    }

    /// For commands, which share no cache.
    pub fn with_credentials(credentials: ChartCredentials) -> Self {
        let http = Http::default();
        Self::new(Git::new(http.clone(), false), &Charts::new(http), credentials)
    }

    fn git_files(&self, chart: GitChart, credential: ChartCredential) -> Result<Files, ChartError> {
        let snapshot = self.snapshot(chart.remote(credential), &chart.reference)?;
        chart.files(&snapshot, self.submodules())
    }

    fn snapshot(&self, remote: Remote, reference: &fleet_git::Reference) -> Result<Snapshot, ChartError> {
        self.credentials.rules.check_chart("", &submodules::as_requested(&remote.address))?;
        let fetch = self.snapshots.lock().entry((remote.clone(), reference.clone())).or_default().clone();
        let snapshot = fetch.get_or_init(|| self.git.snapshot(&remote, reference)).clone()?;
        snapshot.keep_cache();
        Ok(snapshot)
    }

    fn submodules(&self) -> Submodules {
        Submodules::of_chart(self.credentials.allowed.clone(), self.credentials.rules.clone())
    }

    /// Adds the remedy to a failure that the GitRepo's settings can fix.
    fn explain(&self, request: &ChartRequest, error: ChartError) -> ChartError {
        let transfer = match (error.downcast_ref(), error.downcast_ref()) {
            (Some(fleet_charts::Error::Transfer(transfer)), _) | (_, Some(fleet_git::Error::Transfer(transfer))) => {
                Some(transfer)
            }
            _ => None,
        };
        let needs_credential = matches!(transfer, Some(fleet_http::Error::CredentialNeeded { .. }))
            || error.downcast_ref() == Some(&fleet_git::Error::KeyNeeded);
        let remedy = match transfer {
            _ if needs_credential => self.credentials.why_none(request),
            Some(fleet_http::Error::CredentialRefused { .. }) => "check the GitRepo's Helm Secret",
            Some(fleet_http::Error::Untrusted { .. }) => "put its authority into the key cacerts of helmSecretName",
            _ => return error,
        };
        format!("{error}; {remedy}").into()
    }
}

impl ChartSource for RemoteCharts {
    fn files(&self, request: &ChartRequest) -> Result<Files, ChartError> {
        let credential = self.credentials.select(request);
        let git_chart = if request.repo.is_empty() { GitChart::parse(request.chart) } else { None };
        let files = match git_chart {
            Some(chart) => chart.and_then(|chart| self.git_files(chart, credential)),
            None => {
                self.credentials.rules.check_chart(request.repo, request.chart)?;
                let chart = self.charts.download(&reference(request), &credential.access);
                chart.map(|chart| Arc::unwrap_or_clone(chart.files)).map_err(ChartError::from)
            }
        };
        files.map_err(|error| self.explain(request, error))
    }

    fn base(&self, request: &ChartRequest) -> Result<Files, ChartError> {
        self.remote_base(request)
    }

    fn dependency(&self, request: &ChartRequest) -> Result<ChartArchive, ChartError> {
        let mut reference = reference(request);
        if reference.repo.starts_with("oci://") {
            reference.repo = format!("{}/{}", reference.repo.trim_end_matches('/'), reference.chart);
        }
        self.credentials.rules.check_chart(&reference.repo, &reference.chart)?;
        let access = self.credentials.select(request).access;
        let archive = self.charts.archive(&reference, &access).map_err(|error| self.explain(request, error.into()))?;
        Ok(ChartArchive { version: archive.version, bytes: archive.bytes.to_vec() })
    }
}

fn reference(request: &ChartRequest) -> Reference {
    Reference { repo: request.repo.into(), chart: request.chart.into(), version: request.version.into() }
}
