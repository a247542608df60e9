//! Warns of options that the bundle's files leave without effect, so that it deploys in another style than was meant.

use fleet_crds::{BundleDeploymentOptions, HelmOptions};

use super::{
    Reader,
    elsewhere::{KUSTOMIZATION_FILES, resource_name},
};
use crate::{
    Files, Problem,
    charts::{self, METADATA_FILE},
    fleet_yaml::FleetYaml,
    options, path,
    problem::suggestion,
};

impl Reader<'_> {
    pub(super) fn check_style(&mut self, fleet_yaml: &FleetYaml, files: &Files) {
        let BundleDeploymentOptions { helm, kustomize, .. } = fleet_yaml.options.clone();
        let helm = helm.map(|helm| HelmOptions { values: None, ..helm });
        let top_level = BundleDeploymentOptions { helm, kustomize, ..BundleDeploymentOptions::default() };
        // The top level's options serve every customization too, so they are idle only if none can use them.
        let variants: Vec<_> = fleet_yaml
            .all_options()
            .map(|(at, own)| {
                let mut merged = top_level.clone();
                options::overlay(&mut merged, own);
                let (chart, kustomization) =
                    (self.has_chart(&merged, files), self.has(files, dir(&merged), KUSTOMIZATION_FILES[0]));
                (at, own, chart, kustomization)
            })
            .collect();
        let has_templates = files.keys().any(|name| name.starts_with("templates/"));
        for (at, own, chart, kustomization) in &variants {
            let served = || variants.iter().filter(|(other, ..)| at.is_empty() || other == at);
            if let Some(helm) = &own.helm {
                let pointer = |key: &str| Some(format!("{at}/helm/{key}")).filter(|pointer| self.places.has(pointer));
                let value_keys = ["values", "valuesFiles", "valuesFrom", "templateValues"];
                let (named_chart, version, values) =
                    (pointer("chart"), pointer("version"), value_keys.into_iter().find_map(pointer));
                match (named_chart, version, values) {
                    (Some(pointer), ..) if !chart && !helm.chart.is_empty() && !has_templates => {
                        self.warn(
                            &pointer,
                            format!("helm.chart has no effect, since the bundle has no {METADATA_FILE} there"),
                        );
                    }
                    (_, _, Some(pointer)) if !has_templates && !served().any(|(_, _, chart, _)| *chart) => {
                        self.warn(&pointer, "Helm values have no effect, since the bundle has no chart");
                    }
                    (_, Some(pointer), _)
                        if !helm.version.is_empty() && !files.keys().any(|name| name.starts_with(".chart/")) =>
                    {
                        self.warn(&pointer, "helm.version has no effect on a chart in the repository");
                    }
                    _ => {}
                }
            }
            if !kustomization && (at.is_empty() || !dir(own).is_empty()) {
                self.check_kustomize_dir(at, dir(own), files);
            }
            let is_raw = served().any(|(_, _, chart, kustomization)| !chart && !kustomization);
            self.check_overlays(at, own, is_raw, files);
        }
    }

    fn check_kustomize_dir(&mut self, at: &str, dir: &str, files: &Files) {
        if let Some(name) = KUSTOMIZATION_FILES.into_iter().find(|name| self.has(files, dir, name)) {
            let file = path::join(&path::resolve(&self.folder.path, dir).unwrap_or_default(), name);
            self.collector
                .warnings
                .push(Problem::new(file, "kustomize is not run unless this file is named kustomization.yaml"));
        } else if !dir.is_empty() {
            let hint =
                path::resolve(&self.folder.path, dir).filter(|folder| matches!(self.repository.find(folder), Ok(None)));
            let hint = hint.map(|folder| self.repository.suggestion(&folder)).unwrap_or_default();
            self.warn(
                &format!("{at}/kustomize/dir"),
                format!("kustomize.dir has no effect, since {dir:?} holds no kustomization.yaml{hint}"),
            );
        }
    }

    fn check_overlays(&mut self, at: &str, options: &BundleDeploymentOptions, is_raw: bool, files: &Files) {
        let overlay_files = || files.keys().filter_map(|name| path::within(name, "overlays"));
        for (index, overlay) in options.yaml.iter().flat_map(|yaml| &yaml.overlays).enumerate() {
            let pointer = format!("{at}/yaml/overlays/{index}");
            let folder = path::resolve("", overlay).unwrap_or_default();
            if !is_raw {
                self.warn(&pointer, "yaml.overlays has no effect on a Helm chart or a kustomization");
            } else if !overlay_files().any(|name| path::within(name, &folder).is_some()) {
                let hint = suggestion(overlay, overlay_files().filter_map(|name| Some(name.split_once('/')?.0)));
                self.warn(
                    &pointer,
                    format!("this overlay has no effect, since overlays/{overlay} holds no files{hint}"),
                );
            }
        }
    }

    fn has_chart(&self, options: &BundleDeploymentOptions, files: &Files) -> bool {
        let Some(helm) = &options.helm else { return files.contains_key(METADATA_FILE) };
        let download = charts::download_folder(helm);
        self.has(files, &helm.chart, METADATA_FILE) || files.keys().any(|name| name.starts_with(&download))
    }

    /// Whether the bundle carries the file `name` of a folder as `fleet.yaml` writes it.
    fn has(&self, files: &Files, written: &str, name: &str) -> bool {
        let folder = path::resolve(&self.folder.path, written);
        folder.is_some_and(|folder| files.contains_key(&resource_name(&self.folder.path, &path::join(&folder, name))))
    }
}

fn dir(options: &BundleDeploymentOptions) -> &str {
    options.kustomize.as_ref().map_or("", |kustomize| &kustomize.dir)
}
