use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use fleet_bundle::{
    ChartArchive, ChartError, ChartRequest, ChartSource, Files, Folder, Problem, Tree, path, targeting,
};
use fleet_crds::GitRepo;
use fleet_explain::words::counted;
use fleet_import::{Effect, Import, Renderer, Settings};
use serde_json::{Value, json};
use tokio::runtime::Handle;

use crate::exit::Exit;
use crate::global::Global;
use crate::output::{Format, Tone, clean, paint};
use crate::repository::checkout::{Checkout, locate};
use crate::repository::{self, LocalBundle};

/// Write GitRepos and fleet.yaml files for a repository of Argo CD or Flux
///
/// Reads Applications and ApplicationSets, or Kustomizations and HelmReleases, from a working tree. The new files go
/// into a new folder and refer to the manifests and charts where they are. No file that exists is changed, nothing is
/// downloaded, and no hub is needed. What could not be carried over is listed, and the exit code is then 5.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fleetctl import argocd . --dry-run
  fleetctl import argocd bootstrap --cluster in-cluster=north-1
  fleetctl import flux clusters --out deploy -o json")]
pub struct Args {
    /// The tool that deploys the repository today
    #[arg(value_enum)]
    tool: Tool,

    /// The folder with its objects. What they refer to may lie anywhere in the repository
    #[arg(value_name = "PATH")]
    path: PathBuf,

    /// The new folder, from the repository's root
    #[arg(long, value_name = "FOLDER", default_value = "fleet")]
    out: String,

    /// The repository's URL for the GitRepos [default: the one that the old tool uses, or the remote `origin`]
    #[arg(long, value_name = "URL")]
    repo: Option<String>,

    /// What GitRepos are named after [default: the repository's folder]
    #[arg(long)]
    name: Option<String>,

    /// The name on the hub of a cluster that the old tool calls OLD; may be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = parse_renaming)]
    cluster: Vec<(String, String)>,

    /// Write nothing. With -o json or -o yaml, the files' contents are printed
    #[arg(long)]
    dry_run: bool,

    #[arg(short, long, value_enum, value_name = "FORMAT", default_value_t, help = "How to print the result")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Tool {
    Argocd,
    Flux,
}

fn parse_renaming(text: &str) -> Result<(String, String), &'static str> {
    let names = text.split_once('=').filter(|(old, new)| !old.is_empty() && !new.is_empty());
    names.map(|(old, new)| (old.to_owned(), new.to_owned())).ok_or("write it as OLD=NEW")
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let namespace = global.namespace.clone().unwrap_or_else(|| "fleet-default".to_owned());
    tokio::task::spawn_blocking(move || import(&args, namespace)).await?
}

fn import(args: &Args, namespace: String) -> Result<()> {
    let (checkout, _) = Checkout::around(std::slice::from_ref(&args.path))?;
    let root = &checkout.root;
    let out = path::resolve("", &args.out).filter(|out| !out.is_empty() && !args.out.starts_with('/'));
    let out = out.context("--out must name a folder within the repository, from its root")?;
    let folder = root.join(&out);
    if folder.symlink_metadata().is_ok() {
        bail!("{} exists already; choose a new folder with --out", folder.display());
    }
    let settings = Settings {
        path: args.path.canonicalize()?.strip_prefix(root)?.to_string_lossy().into_owned(),
        name: args.name.clone().unwrap_or_else(|| root.file_name().unwrap_or_default().to_string_lossy().into_owned()),
        repo: args.repo.clone(),
        origin: origin(root),
        cluster_names: args.cluster.iter().cloned().collect(),
        namespace,
        out,
    };
    let tool = match args.tool {
        Tool::Argocd => fleet_import::Tool::ArgoCd,
        Tool::Flux => fleet_import::Tool::Flux,
    };
    let import = fleet_import::import(tool, &checkout, &Offline, &settings).map_err(|problem| locate(root, problem))?;
    let targets = || import.gitrepos.iter().flat_map(|gitrepo| &gitrepo.targets);
    if let Some((old, _)) = args.cluster.iter().find(|(_, new)| !targets().any(|target| target["clusterName"] == **new))
    {
        bail!("--cluster names {old:?}, to which nothing is deployed; --dry-run without it shows the clusters");
    }
    if !args.dry_run && !import.files.is_empty() {
        write(&import, &settings.out, &folder).with_context(|| format!("cannot write {}", folder.display()))?;
    }
    let result = json!({"files": import.files, "gitRepos": import.gitrepos, "objects": import.objects, "findings": import.findings});
    if !args.output.print(&result)? {
        print(&import, root, args.dry_run);
    }
    if import.findings.is_empty() { Ok(()) } else { Err(Exit::Incomplete.into()) }
}

fn origin(root: &Path) -> Option<String> {
    git2::Repository::open(root).ok()?.config().ok()?.get_string("remote.origin.url").ok()
}

/// The folder appears whole or not at all.
fn write(import: &Import, out: &str, folder: &Path) -> io::Result<()> {
    let draft = folder.with_file_name(format!(".fleetctl-import-{}", std::process::id()));
    let write_all = || {
        for (name, text) in &import.files {
            let name = draft.join(path::within(name, out).unwrap_or(name));
            fs::create_dir_all(name.parent().unwrap_or(&draft))?;
            fs::write(name, text)?;
        }
        fs::rename(&draft, folder)
    };
    write_all().inspect_err(|_| drop(fs::remove_dir_all(&draft)))
}

fn print(import: &Import, root: &Path, is_dry_run: bool) {
    let shown = |file: &str| clean(locate(root, Problem::new(file, "")).file);
    for name in import.files.keys() {
        say!("{} {}", if is_dry_run { "would write" } else { "wrote" }, shown(name));
    }
    for gitrepo in &import.gitrepos {
        let target = |target: &Value| match (target["clusterName"].as_str(), &target["clusterSelector"]) {
            (Some(name), _) => name.to_owned(),
            (None, selector) if *selector == json!({}) => "every cluster".to_owned(),
            (None, selector) => format!("the clusters with {selector}"),
        };
        let targets = clean(gitrepo.targets.iter().map(target).collect::<Vec<_>>().join(", "));
        say!("GitRepo {} deploys {} to {targets}", gitrepo.name, counted(gitrepo.bundles.len(), "bundle"));
    }
    for finding in &import.findings {
        let effect = match finding.effect {
            Effect::Differs => paint(Tone::Warning, "differs:"),
            Effect::Paused => paint(Tone::Warning, "paused:"),
            Effect::LeftOut => paint(Tone::Bad, "left out:"),
        };
        say!(
            "{}:{}: {effect} {}: {}",
            shown(&finding.file),
            finding.line,
            clean(&finding.object),
            clean(&finding.message)
        );
    }
    let count = |effect| import.objects.iter().filter(|object| object.effect == effect).count();
    say!(
        "{} found: {} carried over, {} with a difference, {} paused, {} left out",
        counted(import.objects.len(), "object"),
        count(None),
        count(Some(Effect::Differs)),
        count(Some(Effect::Paused)),
        count(Some(Effect::LeftOut)),
    );
}

/// Renders as `fleetctl render` does, but downloads nothing.
struct Offline;

impl Renderer for Offline {
    fn render(&self, tree: &dyn Tree, folder: &str) -> Result<Vec<Value>, Problem> {
        let folder = Folder { path: folder.to_owned(), options_file: String::new(), bundle_name: "import".to_owned() };
        let mut gitrepo = GitRepo::default();
        gitrepo.spec.targets = repository::every_cluster();
        let Some(read) = fleet_bundle::read(tree, self, &gitrepo, "", &folder)? else { return Ok(Vec::new()) };
        let local =
            LocalBundle::new(folder, read, PathBuf::new()).map_err(|error| Problem::new("", error.to_string()))?;
        let cluster = targeting::ClusterAttributes::default();
        let Some(selection) = targeting::select(&local.bundle.spec, &cluster) else { return Ok(Vec::new()) };
        let preview = Handle::current().block_on(local.preview(&selection, &cluster))?;
        Ok(preview.objects.into_iter().chain(preview.hooks).map(|object| object.value).collect())
    }
}

impl ChartSource for Offline {
    fn files(&self, _: &ChartRequest) -> Result<Files, ChartError> {
        Err(no_download())
    }

    fn dependency(&self, _: &ChartRequest) -> Result<ChartArchive, ChartError> {
        Err(no_download())
    }

    fn base(&self, _: &ChartRequest) -> Result<Files, ChartError> {
        Err("import downloads nothing, and so cannot read a remote base".into())
    }
}

fn no_download() -> ChartError {
    "import downloads nothing; commit the chart's dependencies in charts/".into()
}
