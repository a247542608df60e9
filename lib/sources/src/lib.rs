//! Remote repositories and charts, as `fleet-bundle` reads them.
//!
//! This is apart from `fleet-charts` so that the agent, which downloads charts too, links no git.

mod address_pattern;
mod credentials;
mod git_access;
mod git_chart;
mod remote_base;
mod signed_charts;
mod submodules;
mod tree;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use fleet_bundle::{ChartArchive, ChartError, ChartRequest, ChartSource};
use fleet_charts::{Access, Charts, Files, Located, Reference};
use fleet_crds::Signature;
use fleet_git::{Git, Remote, Snapshot};
use fleet_http::Http;
use fleet_signatures::Requirement;
use parking_lot::Mutex;

pub use address_pattern::AddressPattern;
pub use credentials::{ChartCredential, ChartCredentials, SecretData, data_of};
pub use git_access::{DEFAULT_GIT_SECRET, GitDefaults, check_default_secret, git_access, git_tls, github_app};
use git_chart::GitChart;
pub use signed_charts::{ChartRefusal, SignedCharts};
pub use submodules::Submodules;
pub use tree::GitTree;

/// The charts of one read of a repository. Each server is asked once, also if it fails.
pub struct RemoteCharts {
    git: Git,
    charts: Charts,
    credentials: ChartCredentials,
    snapshots: Mutex<HashMap<(Remote, fleet_git::Reference), SharedFetch>>,
    requirement: Arc<Requirement>,
    verifications: Mutex<HashMap<(Reference, Access), SharedVerification>>,
}

type SharedVerification = Arc<OnceLock<Result<(Located, Vec<Signature>), ChartRefusal>>>;
type SharedFetch = Arc<OnceLock<Result<Snapshot, fleet_git::Error>>>;

impl RemoteCharts {
    pub fn new(git: Git, charts: &Charts, credentials: ChartCredentials) -> Self {
        Self {
            git,
            charts: charts.session(),
            credentials,
            snapshots: Mutex::default(),
            requirement: Arc::default(),
            verifications: Mutex::default(),
        }
    }

    /// Refuses every chart that lacks the required signatures.
    pub fn requiring(self, requirement: Arc<Requirement>) -> Self {
        Self { requirement, ..self }
    }

    pub fn requirement(&self) -> &Requirement {
        &self.requirement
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

    /// As [`ChartSource::files`], with the signatures that were verified.
    pub fn signed_files(&self, request: &ChartRequest) -> Result<(Files, Vec<Signature>), ChartError> {
        let credential = self.credentials.select(request);
        let git_chart = if request.repo.is_empty() { GitChart::parse(request.chart) } else { None };
        if let Some(chart) = git_chart {
            self.refuse_if_signatures_required("a chart in a git repository")?;
            let files = chart.and_then(|chart| self.git_files(chart, credential));
            return Ok((files.map_err(|error| self.explain(request, error))?, Vec::new()));
        }
        self.credentials.rules.check_chart(request.repo, request.chart)?;
        let (reference, signatures) = self.verified(request, reference(request), &credential.access)?;
        let chart = self.charts.download(&reference, &credential.access);
        let files = chart.map_err(|error| self.explain(request, error.into()))?.files;
        Ok((Arc::unwrap_or_clone(files), signatures))
    }

    /// As [`ChartSource::dependency`], with the signatures that were verified.
    pub fn signed_dependency(&self, request: &ChartRequest) -> Result<(ChartArchive, Vec<Signature>), ChartError> {
        let mut reference = reference(request);
        if reference.repo.starts_with("oci://") {
            reference.repo = format!("{}/{}", reference.repo.trim_end_matches('/'), reference.chart);
        }
        self.credentials.rules.check_chart(&reference.repo, &reference.chart)?;
        let access = self.credentials.select(request).access;
        let (reference, signatures) = self.verified(request, reference, &access)?;
        let archive = self.charts.archive(&reference, &access).map_err(|error| self.explain(request, error.into()))?;
        // A download by digest knows no version.
        let version = if signatures.is_empty() { archive.version } else { reference.version };
        Ok((ChartArchive { version, bytes: archive.bytes.to_vec() }, signatures))
    }

    /// What to download: if a signature is required, the exact version and digest that has it.
    fn verified(
        &self,
        request: &ChartRequest,
        reference: Reference,
        access: &Access,
    ) -> Result<(Reference, Vec<Signature>), ChartError> {
        if !self.requirement.covers_charts() {
            return Ok((reference, Vec::new()));
        }
        let signed = SignedCharts { charts: &self.charts, requirement: &self.requirement, access };
        let shared = self.verifications.lock().entry((reference.clone(), access.clone())).or_default().clone();
        let outcome = shared.get_or_init(|| {
            let located = signed.locate(&reference)?;
            let signatures = signed.verify(&reference, &located)?;
            Ok((located, signatures))
        });
        let (located, signatures) = outcome.clone().map_err(|refusal| match &refusal {
            ChartRefusal::Registry(error) if !refusal.is_unverified() => self.explain(request, error.clone().into()),
            _ => refusal.into(),
        })?;
        Ok((Reference { version: located.version, ..reference.at_digest(&located.digest)? }, signatures))
    }

    fn refuse_if_signatures_required(&self, chart: &str) -> Result<(), ChartRefusal> {
        Ok(self.requirement.check_unsignable_chart(chart)?)
    }
}

impl ChartSource for RemoteCharts {
    fn files(&self, request: &ChartRequest) -> Result<Files, ChartError> {
        self.signed_files(request).map(|(files, _)| files)
    }

    fn base(&self, request: &ChartRequest) -> Result<Files, ChartError> {
        let files = self.remote_base(request)?;
        if let Some(chart) = files.keys().find(|name| fleet_bundle::is_chart_metadata(name)) {
            self.refuse_if_signatures_required(&format!("the chart of {chart}"))?;
        }
        Ok(files)
    }

    fn dependency(&self, request: &ChartRequest) -> Result<ChartArchive, ChartError> {
        self.signed_dependency(request).map(|(archive, _)| archive)
    }
}

fn reference(request: &ChartRequest) -> Reference {
    Reference { repo: request.repo.into(), chart: request.chart.into(), version: request.version.into() }
}
