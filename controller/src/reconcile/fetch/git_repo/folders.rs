//! Reads the folders of a commit that have changed, and writes their Bundles.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use fleet_bundle::images::Declarations;
use fleet_bundle::{CachedTree, Discovery, Folder, Problem, ReadBundle};
use fleet_crds::condition::reason::{DISALLOWED, PATH_MISSING, PROGRESSING, READ_FAILED, UNVERIFIED};
use fleet_crds::{Bundle, GitRepo, Signature, Signatures};
use fleet_git::Snapshot;
use fleet_signatures::Requirement;
use fleet_sources::{GitTree, RemoteCharts};
use futures::{StreamExt, stream};
use tokio::sync::mpsc;

use super::GitRepoSync;
use crate::history::versions::Origin;
use crate::index::image_reports::ReadCommit;
use crate::reconcile::fetch::downloads::{FolderDownloads, RepoDownloads};
use crate::reconcile::fetch::progress::{SyncError, SyncProgress};

/// Also bounds how many Bundles that are read but not written are in memory.
pub(super) const PARALLEL_WRITES: usize = 8;

/// What the content IDs of a commit tell without reading any folder.
struct FolderScan {
    discovery: Discovery,
    stale: Vec<Folder>,
    unchanged: Vec<(Folder, Arc<Bundle>)>,
    unchanged_warnings: Vec<Problem>,
    image_scans: Declarations,
}

type Read = (Folder, Result<Option<ReadBundle>, SyncError>);

impl GitRepoSync<'_> {
    /// Returns the names of the Bundles that the commit has a folder for, or `None` if it could not be searched or a
    /// folder still waits for a chart.
    pub(super) async fn write_folders(
        &self,
        snapshot: Snapshot,
        signature: Option<&Signature>,
        progress: &mut SyncProgress,
    ) -> Option<HashSet<String>> {
        if let Err(error) = self.writer.destination() {
            progress.add(error);
            return None;
        }
        // The pause is laid over the Bundles, so that pausing reads nothing and resolves no chart version anew.
        let mut git_repo =
            GitRepo { metadata: self.git_repo.metadata.clone(), spec: self.git_repo.spec.clone(), ..<_>::default() };
        git_repo.spec.paused = false;
        let git_repo = Arc::new(git_repo);

        let scan = self.scan(&snapshot, &git_repo).await;
        let FolderScan { discovery, mut stale, unchanged, unchanged_warnings, image_scans } = match scan {
            Ok(scan) => scan,
            Err(error) => {
                progress.add(error);
                return None;
            }
        };
        let requirement = &self.required.requirement;
        progress.read_commit = Some(ReadCommit::new(snapshot.clone(), image_scans, requirement.covers_git()));
        let mut in_commit: HashSet<_> = discovery.folders.into_iter().map(|folder| folder.bundle_name).collect();
        let mut vanished = self.writer.bundles();
        vanished.retain(|name, _| discovery.problems.is_empty() && !in_commit.contains(name));
        progress.report.warnings.extend(discovery.warnings.iter().chain(&unchanged_warnings).map(Problem::to_string));
        for problem in discovery.problems {
            let is_path = self.git_repo.spec.paths.contains(&problem.file)
                || self.git_repo.spec.bundles.iter().any(|listed| listed.base == problem.file);
            progress.add(folder_error(if is_path { PATH_MISSING } else { READ_FAILED }, &problem.file, &problem));
        }

        for (_, bundle) in &unchanged {
            if let Some(signature) = signature
                && !requirement.accepts_git(&Signatures::of(bundle))
                && let Err(error) = self.writer.record_git_signature(bundle, signature).await
            {
                progress.add(error);
            }
        }
        stale.extend(self.relocate(unchanged, progress).await);
        if !stale.is_empty() {
            for bundle in vanished.values_mut() {
                *bundle = self.with_files(bundle.clone()).await;
            }
        }

        let credentials = self.chart_credentials(progress).await;
        if !stale.is_empty() {
            self.report_in_progress(&progress.report);
        }
        let remote = RemoteCharts::new(self.fetcher.git.clone(), &self.fetcher.charts, credentials)
            .requiring(requirement.clone());
        let charts = self.fetcher.downloads.begin_read(&self.source.key, &progress.report, remote);
        let (sender, mut reads) = mpsc::channel(PARALLEL_WRITES);
        let reading = self.read(snapshot, signature.cloned(), git_repo, stale, charts.clone(), sender);
        let origin = self.origin(&progress.report);
        let writing = stream::poll_fn(move |context| reads.poll_recv(context))
            .take_while(|_| std::future::ready(!self.is_superseded()))
            .map(|(folder, read)| self.write(folder, read, &vanished, &origin))
            .buffer_unordered(PARALLEL_WRITES)
            .collect::<Vec<_>>();
        // Ending the writes drops the channel, which ends the reads.
        let (read, written) = tokio::join!(reading, writing);
        charts.end_read();
        if let Err(error) = read {
            progress.add(error);
        }
        for (folder, outcome) in written {
            match outcome {
                Ok(Some(warnings)) => progress.report.warnings.extend(warnings.iter().map(Problem::to_string)),
                Ok(None) => drop(in_commit.remove(&folder.bundle_name)),
                Err(error) => progress.add(error),
            }
        }
        if progress.report.problems.iter().any(|problem| problem.reason == PROGRESSING) {
            progress.report.in_progress = true;
            return None;
        }
        if in_commit.is_empty() && progress.report.problems.is_empty() {
            progress.add(SyncError::new(READ_FAILED, "no resource found to deploy: the bundle folders hold no files"));
        }
        Some(in_commit)
    }

    async fn scan(&self, snapshot: &Snapshot, git_repo: &Arc<GitRepo>) -> Result<FolderScan, SyncError> {
        let rules = self.rules();
        let mut intact = BTreeMap::new();
        for (name, bundle) in self.writer.bundles() {
            let has_signed_charts = self.required.requirement.accepts_charts(&Signatures::of(&bundle));
            if has_signed_charts
                && rules.check_git_bundle(&bundle.spec).is_ok()
                && self.writer.is_intact(&bundle).await?
            {
                intact.insert(name, bundle);
            }
        }
        let git_repo = git_repo.clone();
        self.with_tree(snapshot.clone(), move |tree| {
            let discovery = fleet_bundle::discover(tree, &git_repo);
            let mut stale = Vec::new();
            let mut unchanged = Vec::new();
            let mut unchanged_warnings = Vec::new();
            for folder in &discovery.folders {
                let stored = intact.get(&folder.bundle_name);
                let warnings =
                    stored.and_then(|stored| fleet_bundle::warnings_if_unchanged(tree, &git_repo, folder, stored));
                match stored.zip(warnings) {
                    Some((stored, warnings)) => {
                        unchanged.push((folder.clone(), stored.clone()));
                        unchanged_warnings.extend(warnings);
                    }
                    None => stale.push(folder.clone()),
                }
            }
            let image_scans = Declarations::of(tree, &git_repo, &discovery);
            FolderScan { discovery, stale, unchanged, unchanged_warnings, image_scans }
        })
        .await
    }

    async fn read(
        &self,
        snapshot: Snapshot,
        signature: Option<Signature>,
        git_repo: Arc<GitRepo>,
        folders: Vec<Folder>,
        charts: Arc<RepoDownloads>,
        reads: mpsc::Sender<Read>,
    ) -> Result<(), SyncError> {
        if folders.is_empty() {
            return Ok(());
        }
        let commit = snapshot.commit().id.clone();
        let requirement = self.required.requirement.clone();
        self.with_tree(snapshot, move |tree| {
            for folder in folders {
                let path = fleet_bundle::path::shown(&folder.path);
                let of_folder = charts.for_folder();
                let read = fleet_bundle::read(tree, &of_folder, &git_repo, &commit, &folder);
                let FolderDownloads { awaited, signatures, has_unverified_chart } = of_folder.finish();
                let read = match (awaited, read) {
                    (Some(chart), _) => Err(folder_error(
                        PROGRESSING,
                        path,
                        &Problem::new(path, format!("waiting for the download of {chart}")),
                    )),
                    (None, Err(problem)) if has_unverified_chart => Err(folder_error(UNVERIFIED, path, &problem)),
                    (None, Err(problem)) => Err(folder_error(READ_FAILED, path, &problem)),
                    (None, Ok(None)) => Ok(None),
                    (None, Ok(Some(read))) => {
                        let verified = Signatures { git: signature.clone(), charts: signatures, ..<_>::default() };
                        with_signatures(read, verified, &requirement, path).map(Some)
                    }
                };
                if reads.blocking_send((folder, read)).is_err() {
                    break;
                }
            }
        })
        .await
    }

    /// Gives the folder's warnings, or `None` if it holds nothing to deploy.
    async fn write(
        &self,
        folder: Folder,
        read: Result<Option<ReadBundle>, SyncError>,
        vanished: &BTreeMap<String, Arc<Bundle>>,
        origin: &Origin<'_>,
    ) -> (Folder, Result<Option<Vec<Problem>>, SyncError>) {
        let path = fleet_bundle::path::shown(&folder.path);
        let outcome = async {
            let Some(ReadBundle { mut bundle, values, warnings, .. }) = read? else { return Ok(None) };
            let rules = self.rules();
            rules
                .check_git_bundle(&bundle.spec)
                .map_err(|violation| at_folder(path, SyncError::new(DISALLOWED, violation)))?;
            for pruned in vanished.values() {
                fleet_bundle::overwrites::add(&mut bundle, pruned);
            }
            self.writer.write(&bundle, values, origin).await.map_err(|error| at_folder(path, error))?;
            Ok(Some(warnings))
        };
        let outcome = outcome.await;
        (folder, outcome)
    }

    async fn with_tree<T: Send + 'static>(
        &self,
        snapshot: Snapshot,
        work: impl FnOnce(&CachedTree) -> T + Send + 'static,
    ) -> Result<T, SyncError> {
        let submodules = self.submodules()?;
        let open_and_work = move || GitTree::open(&snapshot, submodules).map(|tree| work(&CachedTree::new(&tree)));
        let outcome = self.fetcher.readers.run(open_and_work).await;
        let failed = |cause: &str| SyncError::new(READ_FAILED, format!("cannot read the commit: {cause}")).transient();
        outcome
            .map_err(|_| failed("an internal error, which the log shows"))?
            .map_err(|error| failed(&error.to_string()))
    }
}

pub(super) fn at_folder(path: &str, mut error: SyncError) -> SyncError {
    error.problem.message = format!("{path}: {}", error.problem.message);
    error.problem.path = path.to_owned();
    error
}

/// Records on the Bundle what was verified, unless it has a chart that no signature covers.
fn with_signatures(
    mut read: ReadBundle,
    mut verified: Signatures,
    requirement: &Requirement,
    path: &str,
) -> Result<ReadBundle, SyncError> {
    if requirement.covers_charts() {
        verified.charts_checked = true;
        verified.committed_chart =
            fleet_bundle::committed_chart(&read.bundle.spec.resources).unwrap_or_default().into();
    }
    if let Err(unverified) = requirement.check_committed_chart(&verified) {
        return Err(folder_error(UNVERIFIED, path, &Problem::new(path, unverified.to_string())));
    }
    verified.store(&mut read.bundle);
    Ok(read)
}

fn folder_error(reason: &str, path: &str, problem: &Problem) -> SyncError {
    let mut error = SyncError { transient: problem.transient, ..SyncError::new(reason, problem) };
    error.problem.path = path.to_owned();
    error
}
