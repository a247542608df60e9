//! Decides whether a bundle is a chart, a kustomization, both or raw YAML.

use fleet_crds::{BundleDeploymentOptions, HelmOptions};

use crate::Error;
use crate::tree::{Tree, join};

/// The folders are paths in the [`Tree`].
pub(crate) struct Style {
    pub chart: Option<String>,
    pub kustomization: Option<String>,
}

impl Style {
    pub fn of(tree: &Tree<'_>, options: &BundleDeploymentOptions) -> Result<Self, Error> {
        let chart = chart(tree, options.helm.as_ref())?;
        if chart.is_some() && options.substitutes() {
            return Err(Error::new("substitute does not work on a Helm chart; use ${ } templates in helm.values"));
        }
        let dir = options.kustomize.as_ref().map_or("", |kustomize| &kustomize.dir);
        let folder = join(&tree.folder, dir);
        let folder = folder.ok_or_else(|| Error::new(format!("kustomize.dir {dir:?} leads out of the repository")))?;
        let has_kustomization = tree.file_in(&folder, "kustomization.yaml").is_some();
        if !has_kustomization && !dir.is_empty() {
            return Err(Error::new(format!("kustomize.dir {dir:?} holds no kustomization.yaml")));
        }
        let kustomization = has_kustomization.then_some(folder);
        Ok(Self { chart, kustomization })
    }
}

fn chart(tree: &Tree<'_>, helm: Option<&HelmOptions>) -> Result<Option<String>, Error> {
    let holds_chart = |folder: &String| tree.file_in(folder, "Chart.yaml").is_some();
    let Some(helm) = helm else { return Ok(Some(tree.folder.clone()).filter(holds_chart)) };
    let written = if helm.chart.is_empty() { &helm.repo } else { &helm.chart };
    let local = join(&tree.folder, written);
    match local.clone().filter(holds_chart).or_else(|| downloaded(tree, helm)) {
        None if local.as_ref() != Some(&tree.folder) => {
            // Rendering the folder as raw YAML would find nothing, and prune the release.
            let shown = if written.contains(':') { "that helm.chart names".into() } else { format!("{written:?}") };
            Err(Error::new(format!("the bundle holds no Chart.yaml for the chart {shown}")))
        }
        found => Ok(found),
    }
}

/// An archive keeps its top folder, so Chart.yaml may lie one level down.
fn downloaded(tree: &Tree<'_>, helm: &HelmOptions) -> Option<String> {
    let root = join(&tree.folder, &helm.download_folder())?;
    if tree.file_in(&root, "Chart.yaml").is_some() {
        return Some(root);
    }
    let mut folders = tree.below(&root).filter_map(|(path, _)| path.strip_suffix("/Chart.yaml"));
    join(&root, folders.find(|folder| !folder.contains('/'))?)
}
