//! Bundles from a working tree, read by the code that the controller uses, for `render`, `lint`, `apply` and `plan`.

pub mod checkout;
pub mod cluster;
pub mod credentials;
pub mod preview;
pub mod revisions;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use checkout::Checkout;
use fleet_bundle::images::{Declarations, MarkedFiles};
use fleet_bundle::{CachedTree, Discovery, Folder, Problem, ReadBundle, values};
use fleet_crds::{Bundle, ClusterMatcher, GitRepo, LabelSelector, names};
use fleet_gocompat::{text, yaml};
use fleet_sources::RemoteCharts;
use k8s_openapi::ByteString;
use serde::de::DeserializeOwned;

use crate::exit::Exit;
use crate::output::{Tone, clean, paint};

/// Which folders to read, and as which GitRepo.
#[derive(clap::Args, Clone, Debug)]
#[command(about = None, long_about = None)]
pub struct RepositoryArgs {
    /// Folders to search for bundles, like a GitRepo's `paths` [default: those of --gitrepo, or the current folder]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// A GitRepo manifest whose name, paths, targets and options apply
    #[arg(long, value_name = "FILE")]
    gitrepo: Option<PathBuf>,

    /// What bundle names start with [default: the GitRepo's name, or that of the repository's folder]
    #[arg(long)]
    name: Option<String>,
}

/// What a GitRepo would make of the working tree. Findings name their files from the current folder.
pub struct Repository {
    pub gitrepo: GitRepo,
    pub bundles: Vec<LocalBundle>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// Empty unless some bundle depends on another.
    pub all_bundle_names: BundleNames,
}

/// The names of a repository's bundles, those outside the folders that were read included.
#[derive(Default)]
pub struct BundleNames {
    pub present: BTreeSet<String>,
    /// At `HEAD`.
    pub committed: BTreeSet<String>,
}

pub struct LocalBundle {
    pub folder: Folder,
    /// With its values in place.
    pub bundle: Bundle,
    pub key_lines: fleet_bundle::fleet_yaml::KeyLines,
    root: PathBuf,
}

impl RepositoryArgs {
    /// `targets` replace the GitRepo's, unless they are empty. Without a GitRepo, `fallback` stands in for its targets.
    pub async fn read(&self, targets: Vec<ClusterMatcher>, fallback: Vec<ClusterMatcher>) -> Result<Repository> {
        let mut gitrepo: GitRepo = self.gitrepo.as_deref().map(read_manifest).transpose()?.unwrap_or_default();
        if !targets.is_empty() {
            gitrepo.spec.targets = targets;
        } else if self.gitrepo.is_none() {
            gitrepo.spec.targets = fallback;
        }
        let source = self.clone();
        tokio::task::spawn_blocking(move || source.read_as(gitrepo)).await?
    }

    fn read_as(self, mut gitrepo: GitRepo) -> Result<Repository> {
        let here = [PathBuf::from(".")];
        let (checkout, paths) = Checkout::around(if self.paths.is_empty() { &here } else { &self.paths })?;
        if !self.paths.is_empty() || self.gitrepo.is_none() {
            gitrepo.spec.paths = paths;
            gitrepo.spec.bundles.clear();
        }
        let folder_name = || names::safe_name(&checkout.root.file_name().unwrap_or_default().to_string_lossy());
        gitrepo.metadata.name = Some(self.name.or(gitrepo.metadata.name).unwrap_or_else(folder_name));

        let tree = CachedTree::new(&checkout);
        let mut found = fleet_bundle::discover(&tree, &gitrepo);
        found.warnings.extend(faults_of_image_updates(&tree, &gitrepo, &found));
        let charts = RemoteCharts::anonymous();
        let mut bundles = Vec::new();
        for folder in found.folders {
            match fleet_bundle::read(&tree, &charts, &gitrepo, "", &folder) {
                Ok(Some(mut read)) => {
                    found.warnings.append(&mut read.warnings);
                    bundles.push(LocalBundle::new(folder, read, checkout.root.clone())?);
                }
                Ok(None) => found.warnings.push(Problem::new(
                    fleet_bundle::path::shown(&folder.path),
                    "this bundle is skipped, since it holds no files or its folder's name starts with a dot",
                )),
                Err(problem) => found.problems.push(problem),
            }
        }
        if bundles.is_empty() && found.problems.is_empty() {
            found.problems.push(Problem::new("", "no bundle holds anything to deploy"));
        }
        let has_dependencies = bundles.iter().any(|local| !local.bundle.spec.depends_on.is_empty());
        let all_bundle_names =
            if has_dependencies { BundleNames::of(&checkout, &gitrepo) } else { BundleNames::default() };
        let locate = |all: Vec<Problem>| all.into_iter().map(|each| checkout::locate(&checkout.root, each)).collect();
        Ok(Repository {
            gitrepo,
            bundles,
            problems: locate(found.problems),
            warnings: locate(found.warnings),
            all_bundle_names,
        })
    }
}

/// They are warnings, since they stop no deploy.
fn faults_of_image_updates(tree: &CachedTree, gitrepo: &GitRepo, found: &Discovery) -> Vec<Problem> {
    let declarations = Declarations::of(tree, gitrepo, found);
    let markers = MarkedFiles::search(tree, &declarations, &[]);
    [declarations.problems, markers.problems].concat()
}

impl BundleNames {
    fn of(checkout: &Checkout, gitrepo: &GitRepo) -> Self {
        let mut everywhere = GitRepo { metadata: gitrepo.metadata.clone(), ..GitRepo::default() };
        everywhere.spec.paths = vec![".".into()];
        let names_in = |tree: &dyn fleet_bundle::Tree| {
            let folders =
                [gitrepo, &everywhere].into_iter().flat_map(|each| fleet_bundle::discover(tree, each).folders);
            folders.map(|folder| folder.bundle_name).collect()
        };
        let head = revisions::Location::of(&checkout.root).and_then(|location| location.tree(Some("HEAD")));
        Self { present: names_in(checkout), committed: head.map(|head| names_in(&*head)).unwrap_or_default() }
    }
}

impl LocalBundle {
    /// `root` is that of the checkout, or empty if the folder was read from no checkout.
    pub fn new(folder: Folder, read: ReadBundle, root: PathBuf) -> Result<Self> {
        let ReadBundle { mut bundle, values, key_lines, .. } = read;
        values::restore(&mut bundle.spec, &values.into_iter().map(|(key, data)| (key, ByteString(data))).collect())?;
        bundle.spec.values_hash.clear();
        Ok(Self { folder, bundle, key_lines, root })
    }

    /// Names the file of a problem from the current folder rather than the repository's root.
    pub fn locate(&self, problem: Problem) -> Problem {
        checkout::locate(&self.root, problem)
    }
}

/// The target of a preview that no GitRepo limits.
pub fn every_cluster() -> Vec<ClusterMatcher> {
    vec![ClusterMatcher { cluster_selector: Some(LabelSelector::default()), ..ClusterMatcher::default() }]
}

/// A finding as compilers print it, which editors and CI systems turn into a link.
pub fn finding(is_error: bool, Problem { file, line, message, .. }: &Problem) -> String {
    let severity = if is_error { paint(Tone::Bad, "error:") } else { paint(Tone::Warning, "warning:") };
    let place = match line {
        _ if file.is_empty() => String::new(),
        Some(line) => format!("{file}:{line}: "),
        None => format!("{file}: "),
    };
    format!("{}{severity} {}", clean(place), clean(message))
}

/// Prints findings on stderr, and fails if there are problems.
pub fn report(problems: &[Problem], warnings: &[Problem]) -> Result<()> {
    warnings.iter().for_each(|warning| note!("{}", finding(false, warning)));
    problems.iter().for_each(|problem| note!("{}", finding(true, problem)));
    if problems.is_empty() { Ok(()) } else { Err(Exit::Failed.into()) }
}

/// The one object of a kind among the documents of a file.
pub fn read_manifest<K: k8s_openapi::Resource + DeserializeOwned>(file: &Path) -> Result<K> {
    let name = file.display();
    let mut of_kind = read_documents(file)?.into_iter().filter(|document| document.value["kind"] == K::KIND);
    match (of_kind.next(), of_kind.next()) {
        (Some(document), None) => {
            serde_json::from_value(document.value).with_context(|| format!("{name}:{}", document.line))
        }
        (None, _) => bail!("{name} holds no {}", K::KIND),
        (_, Some(second)) => bail!("{name}:{}: a second {}; give a file with just one", second.line, K::KIND),
    }
}

/// All of one kind, and at least one.
pub fn read_manifests<K: k8s_openapi::Resource + DeserializeOwned>(file: &Path) -> Result<Vec<K>> {
    let name = file.display();
    let mut documents = read_documents(file)?;
    documents.retain(|document| document.value["kind"] == K::KIND);
    if documents.is_empty() {
        bail!("{name} holds no {}", K::KIND);
    }
    let read = |document: yaml::Document| {
        serde_json::from_value(document.value).with_context(|| format!("{name}:{}", document.line))
    };
    documents.into_iter().map(read).collect()
}

pub fn read_documents(file: &Path) -> Result<Vec<yaml::Document>> {
    let name = file.display().to_string();
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {name}"))?;
    text::decode(&bytes).and_then(|text| yaml::documents(&text)).map_err(|error| anyhow!("{}", error.in_file(&name)))
}

/// For the demo's own repository.
#[cfg(any(test, feature = "demo"))]
pub fn commit_all(repository: &git2::Repository, subject: &str) -> Result<(), git2::Error> {
    let mut index = repository.index()?;
    index.add_all(["*"], git2::IndexAddOption::FORCE, None)?;
    index.write()?;
    let tree = repository.find_tree(index.write_tree()?)?;
    let parent = repository.head().and_then(|head| head.peel_to_commit());
    let author = git2::Signature::now("fleetctl demo", "demo@localhost")?;
    repository.commit(Some("HEAD"), &author, &author, subject, &tree, &Vec::from_iter(&parent)).map(drop)
}
