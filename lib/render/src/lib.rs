//! From bundle content and options to Kubernetes objects.
//!
//! ```text
//! files ─┬─ raw YAML, with overlays ──────────────┐
//!        ├─ chart, or templates/ ─► helm ─┬───────┼─► variables, labels, hooks, order ─► Rendered
//!        └─ kustomization ────────────────┴─► kustomize
//! ```
//!
//! The agent and `fleetctl render` both call [`render`], so a preview shows what is deployed.

pub mod argo;
mod consumed;
mod documents;
mod error;
mod generated_names;
mod helm;
pub mod helm_hooks;
mod hook;
mod job;
mod kustomize;
pub mod manifest;
mod metadata;
mod object;
pub mod order;
mod packed;
mod process;
mod protection;
mod raw;
mod release;
mod sending;
mod sops;
mod spelling;
mod style;
#[cfg(test)]
mod tests;
mod tree;
mod variables;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use error::Error;
use fleet_crds::BundleDeploymentOptions;
pub use helm::chart_name;
pub use hook::{Hook, is_delete_event};
use job::Job;
pub use object::{Object, PackedObject, place_in_namespace};
pub use packed::Packed;
pub use protection::{KindProtection, is_annotated_as_protected};
use release::Rules;
pub use sending::{Removal, is_kept, tidy_for_sending};
use serde_json::Value;
pub use sops::is_encrypted;
pub use spelling::spellings_of_secret;
use style::Style;
use tree::Tree;

/// A bundle's decoded resources, by name.
pub type Files = BTreeMap<String, Vec<u8>>;

/// It has no `Debug`, because it holds values and keys.
#[derive(Clone, Default)]
pub struct Request {
    pub files: Files,
    pub options: BundleDeploymentOptions,
    /// The contents of `helm.valuesFrom`, in order.
    pub values_from: Vec<Value>,
    /// The name of the BundleDeployment.
    pub bundle_name: String,
    /// For messages. The agent leaves it empty, since the hub's status says which clusters a message is from.
    pub cluster_name: String,
    pub release_name: String,
    /// The release's namespace.
    pub namespace: String,
    pub revision: u32,
    pub is_upgrade: bool,
    pub commit: String,
    pub content_id: String,
    pub set_id: String,
    /// The text of the kubeconfig through which Helm reads the cluster. Without one, Helm renders offline.
    pub kubeconfig: Option<String>,
    /// Without any, encrypted values become placeholders, as a preview needs.
    pub age_keys: Option<AgeKeys>,
    pub programs: Programs,
}

#[derive(Clone)]
pub struct AgeKeys {
    /// The name of the Secret that they come from.
    pub secret: String,
    /// The texts of key files.
    pub files: Vec<String>,
}

impl From<Vec<String>> for AgeKeys {
    fn from(files: Vec<String>) -> Self {
        Self { secret: fleet_crds::names::AGE_KEYS_SECRET.to_owned(), files }
    }
}

/// Where the programs are. A bare name is looked up on PATH.
#[derive(Clone, Debug)]
pub struct Programs {
    pub helm: PathBuf,
    pub kustomize: PathBuf,
}

impl Default for Programs {
    fn default() -> Self {
        Self { helm: "helm".into(), kustomize: "kustomize".into() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Rendered<Objects = Vec<Object>> {
    /// In install order, without hooks, and equal to what [`manifest::parse`] reads from `manifest`.
    pub objects: Objects,
    /// In the order in which they run.
    pub hooks: Vec<Hook>,
    /// From the `crds/` folders of the chart and its enabled subcharts. They are no part of the release.
    pub crds: Objects,
    pub manifest: String,
    /// The `chart` of the release record.
    pub chart: Value,
    /// The `config` of the release record: the values, less the chart's defaults.
    pub config: Value,
    pub notes: String,
    pub warnings: Vec<String>,
    /// If Helm ran, a digest of the files and values that the result can depend on. It leaves out what differs at
    /// each render or commit anyway: random values, the time, the revision and whatever is read from the cluster.
    pub consumed: Option<String>,
}

pub type PackedRender = Rendered<Vec<PackedObject>>;

/// Renders a bundle. Dropping the future ends any program that it started.
pub async fn render(request: Request) -> Result<Rendered, Error> {
    let Rendered { objects, hooks, crds, manifest, chart, config, notes, warnings, consumed } =
        render_packed(request).await?;
    let [objects, crds] = [objects, crds].map(|packed| packed.iter().map(PackedObject::unpack).collect());
    Ok(Rendered { objects, hooks, crds, manifest, chart, config, notes, warnings, consumed })
}

/// As [`render`], without ever holding more than one file's objects unpacked.
pub async fn render_packed(request: Request) -> Result<PackedRender, Error> {
    let job = Arc::new(Job::new(request));
    run(&job).await.map_err(|error| job.without_secrets(error))
}

/// What [`render`] gives as `crds`, without running any of the chart's templates.
pub async fn definitions(request: Request) -> Result<Vec<PackedObject>, Error> {
    let job = Arc::new(Job::new(request));
    let listing = async {
        match job.step(prepare).await? {
            (Style { chart: Some(_), .. }, _, Some(workspace)) => helm::definitions(&job, workspace).await,
            _ => Ok(Vec::new()),
        }
    };
    listing.await.map_err(|error| job.without_secrets(error))
}

/// Whether Helm may run, and so needs a kubeconfig.
pub fn may_need_cluster(files: &Files, options: &BundleDeploymentOptions) -> bool {
    let style = Tree::new(files).and_then(|tree| Style::of(&tree, options));
    style.is_ok_and(|style| style.chart.is_some()) || files.keys().any(|name| raw::may_be_template(name))
}

async fn run(job: &Arc<Job>) -> Result<PackedRender, Error> {
    let (style, mut objects, workspace) = job.step(prepare).await?;
    let mut runs_helm = workspace.is_some();
    let mut output = match workspace {
        Some(workspace) => helm::run(job, workspace).await?,
        None => helm::Output::without_chart(&job.request),
    };
    let from_helm = std::mem::take(&mut output.manifest);
    let rules = if style.chart.is_some() { Rules::Helm } else { Rules::Strict };
    match style.kustomization {
        Some(folder) => {
            let built = kustomize::build(job, folder, from_helm).await?;
            runs_helm |= built.has_charts;
            objects.extend(built.objects);
        }
        None if from_helm.is_empty() => {}
        None => objects.extend(job.step(move |_| manifest::parse_packed(&from_helm)).await?),
    }
    let objects = job.step(move |job| variables::substitute(job, objects)).await?;
    let rendered = job.step(move |job| release::assemble(job, objects, output, rules)).await?;
    Ok(Rendered { consumed: runs_helm.then(|| job.consumed()), ..rendered })
}

/// Reads the raw manifests, and lays out what Helm has to render.
fn prepare(job: &Job) -> Result<(Style, Vec<PackedObject>, Option<helm::Workspace>), Error> {
    let tree = Tree::new(&job.request.files)?;
    let style = Style::of(&tree, &job.request.options)?;
    let (objects, workspace) = match &style.chart {
        Some(folder) => (Vec::new(), Some(helm::Workspace::for_chart(job, &tree, folder)?)),
        None if style.kustomization.is_some() => (Vec::new(), None),
        None => {
            let files = raw::select(job, &tree)?;
            let has_templates = files.keys().any(|name| raw::is_template(name));
            let workspace = has_templates.then(|| helm::Workspace::for_templates(job, &files)).transpose()?;
            let objects = raw::objects(job, &files)?;
            if objects.is_empty() && !has_templates {
                raw::refuse_if_all_is_skipped(&tree)?;
            }
            if has_templates {
                let bodies: Vec<_> = objects.iter().map(|object| object.value.unpack()).collect();
                job.consume("manifests".into(), serde_json::json!(bodies).to_string());
            }
            (objects, workspace)
        }
    };
    Ok((style, objects, workspace))
}
