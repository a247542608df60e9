//! Downloads charts and remote bases in the background, so that reading a commit never waits for a chart server.
//!
//! A folder whose chart has not arrived is left unread. The end of the download wakes the GitRepo, and that read finds
//! the result. A download goes on across commits, so frequent ones cannot keep a slow chart from ever arriving.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use fleet_bundle::{ChartArchive, ChartError, ChartRequest, ChartSource, Files};
use fleet_crds::{Key, Signature};
use fleet_sources::{ChartRefusal, RemoteCharts};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::index::sync_report::SyncReport;

/// Each takes a thread, of which a server that never answers must not get more.
const DOWNLOADS_PER_SERVER: usize = 8;

pub struct Downloads {
    shared: Arc<Shared>,
    by_git_repo: Mutex<HashMap<Key, Arc<RepoDownloads>>>,
}

struct Shared {
    runtime: Handle,
    wake: Box<dyn Fn(Key) + Send + Sync>,
    slots_by_server: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// The downloads for one spec of one GitRepo.
pub struct RepoDownloads {
    shared: Arc<Shared>,
    git_repo: Key,
    /// The UID, the generation, and the digest of the keys that charts are verified with.
    spec: (String, i64, String),
    state: Mutex<State>,
}

type Remote = Arc<RemoteCharts>;

struct State {
    commit: String,
    /// It asks each server once, so it is kept for as long as the commit is being read.
    remote: Remote,
    has_waiting_folders: bool,
    downloads: HashMap<Request, Download>,
    /// Why a chart of this commit could not be had. That is reported while it is tried again.
    failures: HashMap<Request, Failure>,
    /// What the read in progress has asked for.
    asked: HashSet<Request>,
}

struct Download {
    progress: Arc<Mutex<Progress>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Progress {
    outcome: Option<Result<(Chart, Vec<Signature>), Failure>>,
    is_awaited: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Request {
    format: ChartFormat,
    folder: String,
    repo: String,
    chart: String,
    version: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum ChartFormat {
    Files,
    Archive,
    /// No chart, but what a kustomization lists by address.
    Base,
}

#[derive(Clone)]
enum Chart {
    Files(Files),
    Archive(ChartArchive),
}

#[derive(Clone)]
struct Failure {
    message: String,
    is_unverified: bool,
}

impl From<ChartError> for Failure {
    fn from(error: ChartError) -> Self {
        Self {
            message: error.to_string(),
            is_unverified: error.downcast_ref().is_some_and(ChartRefusal::is_unverified),
        }
    }
}

enum DownloadState {
    Arrived((Chart, Vec<Signature>)),
    Failed(Failure),
    UnderWay,
}

/// The charts of one read of one folder.
pub struct FolderCharts<'a> {
    downloads: &'a RepoDownloads,
    outcome: RefCell<FolderDownloads>,
}

#[derive(Default)]
pub struct FolderDownloads {
    /// Names the chart that the folder waits for, if any. Whatever the read came to is then void.
    pub awaited: Option<String>,
    pub signatures: Vec<Signature>,
    pub has_unverified_chart: bool,
}

impl Downloads {
    /// `wake` is called with the GitRepo of each download that has ended.
    pub fn new(wake: impl Fn(Key) + Send + Sync + 'static) -> Self {
        let shared = Shared { runtime: Handle::current(), wake: Box::new(wake), slots_by_server: Mutex::default() };
        Self { shared: Arc::new(shared), by_git_repo: Mutex::default() }
    }

    /// Begins a read of the report's commit.
    pub fn begin_read(&self, git_repo: &Key, report: &SyncReport, remote: RemoteCharts) -> Arc<RepoDownloads> {
        let remote: Remote = Arc::new(remote);
        let spec = (report.uid.clone(), report.generation, remote.requirement().digest_of_chart_keys());
        let mut by_git_repo = self.by_git_repo.lock();
        // Another spec may give other credentials or keys, and must not get what the earlier ones fetched.
        if let Some(downloads) = by_git_repo.get(git_repo).filter(|downloads| downloads.spec == spec) {
            downloads.state.lock().begin_read(&report.version, remote);
            return downloads.clone();
        }
        let state = Mutex::new(State::new(&report.version, remote));
        let downloads =
            Arc::new(RepoDownloads { shared: self.shared.clone(), git_repo: git_repo.clone(), spec, state });
        by_git_repo.insert(git_repo.clone(), downloads.clone());
        downloads
    }

    pub fn forget(&self, git_repo: &Key) {
        self.by_git_repo.lock().remove(git_repo);
    }
}

impl State {
    fn new(commit: &str, remote: Remote) -> Self {
        Self {
            commit: commit.to_owned(),
            remote,
            has_waiting_folders: false,
            downloads: HashMap::new(),
            failures: HashMap::new(),
            asked: HashSet::new(),
        }
    }

    fn begin_read(&mut self, commit: &str, remote: Remote) {
        let is_new_commit = self.commit != commit;
        if is_new_commit {
            self.commit = commit.to_owned();
            self.failures.clear();
            // A new commit resolves versions anew, but for those that have only just arrived.
            self.downloads.retain(|_, download| match &download.progress.lock().outcome {
                Some(outcome) => outcome.is_ok() && self.has_waiting_folders,
                None => true,
            });
        }
        if is_new_commit || !self.has_waiting_folders {
            self.remote = remote;
        }
        self.has_waiting_folders = false;
    }
}

impl RepoDownloads {
    pub fn for_folder(&self) -> FolderCharts<'_> {
        FolderCharts { downloads: self, outcome: RefCell::default() }
    }

    /// Lets go of the charts of folders that are no longer read. Those of a faulty folder stay, or each read would
    /// start downloads that call for another.
    pub fn end_read(&self) {
        let mut state = self.state.lock();
        let asked = std::mem::take(&mut state.asked);
        state.downloads.retain(|request, _| asked.contains(request));
    }

    fn ask(&self, request: &Request) -> DownloadState {
        let state = &mut *self.state.lock();
        state.asked.insert(request.clone());
        let download = state.downloads.entry(request.clone()).or_insert_with(|| self.start(request, &state.remote));
        let earlier_failure = state.failures.get(request).cloned();
        let outcome = {
            let mut progress = download.progress.lock();
            progress.is_awaited = earlier_failure.is_none();
            progress.outcome.clone()
        };
        match (outcome, earlier_failure) {
            (Some(Ok(chart)), _) => DownloadState::Arrived(chart),
            (Some(Err(failure)), earlier) => {
                state.failures.insert(request.clone(), failure.clone());
                state.downloads.remove(request);
                // A first failure has only just woken us. Any later one has waited for the queue's backoff.
                if earlier.is_some() {
                    state.downloads.insert(request.clone(), self.start(request, &state.remote));
                }
                DownloadState::Failed(failure)
            }
            (None, Some(failure)) => DownloadState::Failed(failure),
            (None, None) => {
                state.has_waiting_folders = true;
                DownloadState::UnderWay
            }
        }
    }

    fn start(&self, request: &Request, remote: &Remote) -> Download {
        let progress = Arc::<Mutex<Progress>>::default();
        let slots = self.shared.slots_of(&server_of(&request.repo, &request.chart));
        let request = request.clone();
        let remote = remote.clone();
        let result = progress.clone();
        let shared = self.shared.clone();
        let git_repo = self.git_repo.clone();
        let task = self.shared.runtime.spawn(async move {
            let slot = slots.acquire_owned().await;
            let fetched = tokio::task::spawn_blocking(move || {
                // The thread cannot be stopped, so the slot stays with it.
                let _slot = slot;
                request.fetch(&remote)
            });
            let fetched = fetched
                .await
                .unwrap_or_else(|_| Err("an internal error, which the log shows".into()))
                .map_err(Failure::from);
            let mut progress = result.lock();
            // If each failed retry woke the GitRepo, two of them would keep each other going without a pause.
            let has_changed = fetched.is_ok() || progress.is_awaited;
            progress.outcome = Some(fetched);
            drop(progress);
            if has_changed {
                (shared.wake)(git_repo);
            }
        });
        Download { progress, _task: AbortOnDropHandle::new(task) }
    }
}

impl Shared {
    fn slots_of(&self, server: &str) -> Arc<Semaphore> {
        let mut by_server = self.slots_by_server.lock();
        by_server.retain(|_, slots| slots.strong_count() > 0);
        by_server.get(server).and_then(Weak::upgrade).unwrap_or_else(|| {
            let slots = Arc::new(Semaphore::new(DOWNLOADS_PER_SERVER));
            by_server.insert(server.to_owned(), Arc::downgrade(&slots));
            slots
        })
    }
}

impl FolderCharts<'_> {
    pub fn finish(self) -> FolderDownloads {
        let mut outcome = self.outcome.into_inner();
        outcome.signatures.sort();
        outcome.signatures.dedup();
        outcome
    }

    fn get(&self, format: ChartFormat, request: &ChartRequest) -> Result<Chart, ChartError> {
        let request = Request::new(format, request);
        let mut outcome = self.outcome.borrow_mut();
        match self.downloads.ask(&request) {
            DownloadState::Arrived((chart, signatures)) => {
                outcome.signatures.extend(signatures);
                Ok(chart)
            }
            DownloadState::Failed(failure) => {
                outcome.has_unverified_chart |= failure.is_unverified;
                Err(failure.message.into())
            }
            DownloadState::UnderWay => {
                outcome.awaited = Some(request.shown());
                Err("it is being downloaded".into())
            }
        }
    }
}

impl ChartSource for FolderCharts<'_> {
    fn files(&self, request: &ChartRequest) -> Result<Files, ChartError> {
        let Chart::Files(files) = self.get(ChartFormat::Files, request)? else {
            unreachable!("the form is part of the key")
        };
        Ok(files)
    }

    fn dependency(&self, request: &ChartRequest) -> Result<ChartArchive, ChartError> {
        let Chart::Archive(archive) = self.get(ChartFormat::Archive, request)? else {
            unreachable!("the form is part of the key")
        };
        Ok(archive)
    }

    fn base(&self, request: &ChartRequest) -> Result<Files, ChartError> {
        let Chart::Files(files) = self.get(ChartFormat::Base, request)? else {
            unreachable!("the form is part of the key")
        };
        Ok(files)
    }
}

impl Request {
    fn new(format: ChartFormat, request: &ChartRequest) -> Self {
        let ChartRequest { folder, repo, chart, version } = *request;
        Self { format, folder: folder.into(), repo: repo.into(), chart: chart.into(), version: version.into() }
    }

    fn fetch(&self, remote: &RemoteCharts) -> Result<(Chart, Vec<Signature>), ChartError> {
        let request =
            ChartRequest { folder: &self.folder, repo: &self.repo, chart: &self.chart, version: &self.version };
        match self.format {
            ChartFormat::Files => remote.signed_files(&request).map(|(files, signed)| (Chart::Files(files), signed)),
            ChartFormat::Archive => {
                remote.signed_dependency(&request).map(|(archive, signed)| (Chart::Archive(archive), signed))
            }
            ChartFormat::Base => remote.base(&request).map(|files| (Chart::Files(files), Vec::new())),
        }
    }

    fn shown(&self) -> String {
        let what = if self.format == ChartFormat::Base { "a base" } else { "a chart" };
        format!("{what} from {}", server_of(&self.repo, &self.chart))
    }
}

/// The host and port in a chart's address, without credentials.
pub fn server_of(repo: &str, chart: &str) -> String {
    let address = fleet_http::redact(if repo.is_empty() { chart } else { repo });
    let address = address.split_once("://").map_or(address.as_str(), |(_, rest)| rest);
    address.split('/').next().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("https://user:pass/word@charts.example.com:8443/stable", "web", "charts.example.com:8443")]
    #[case("https://user:pass?word@charts.example.com", "web", "charts.example.com")]
    #[case("https://charts.example.com?sig=a@b", "web", "charts.example.com")]
    #[case("", "oci://registry.example.com/web@sha256:abc", "registry.example.com")]
    #[case("", "git::https://example.com/web.git?sshkey=a@b", "example.com")]
    #[case("", "oci://user:word@registry.example.com/web@sha256:abc", "registry.example.com")]
    fn a_server_is_named_without_credentials(#[case] repo: &str, #[case] chart: &str, #[case] expected: &str) {
        assert_eq!(server_of(repo, chart), expected);
    }
}
