//! Refuses options that the files leave without effect, so that the bundle would deploy in another style than was meant.

use fleet_crds::{BundleDeploymentOptions, HelmOptions, carried::KUSTOMIZE_DOWNLOADS};

use super::{Reader, kustomization::KUSTOMIZATION_FILES, outside_folder::resource_name, unused};
use crate::{Files, Problem, charts::METADATA_FILE, fleet_yaml::FleetYaml, options, path, suggest};

/// The top level, or a customization, with what the clusters that get it would have.
struct Variant<'a> {
    /// The JSON pointer of its options.
    at: String,
    own: &'a BundleDeploymentOptions,
    has_chart: bool,
    has_kustomization: bool,
    /// `substitute.enabled`, if it is set.
    substitutes: Option<bool>,
}

impl Variant<'_> {
    fn is_raw(&self) -> bool {
        !self.has_chart && !self.has_kustomization
    }
}

impl Reader<'_> {
    pub(super) fn check_style(&mut self, fleet_yaml: &FleetYaml, files: &Files) -> Result<(), Problem> {
        let variants = self.variants(fleet_yaml, files);
        for variant in &variants {
            // The top level's options serve every customization too, so they have no effect only if none can use them.
            let served = || variants.iter().filter(|other| variant.at.is_empty() || other.at == variant.at);
            self.check_helm(variant, served().any(|other| other.has_chart), files)?;
            self.check_kustomize_dir(variant, served().all(|other| !other.has_kustomization), files)?;
            self.check_overlays(variant, served().any(Variant::is_raw), files)?;
            self.check_substitute(variant, variants.iter().any(|other| other.substitutes.is_some()))?;
        }
        if variants.iter().all(Variant::is_raw) { unused::check(&self.folder.path, files) } else { Ok(()) }
    }

    fn variants<'a>(&self, fleet_yaml: &'a FleetYaml, files: &Files) -> Vec<Variant<'a>> {
        let BundleDeploymentOptions { helm, kustomize, substitute, .. } = fleet_yaml.options.clone();
        let helm = helm.map(|helm| HelmOptions { values: None, ..helm });
        let top_level = BundleDeploymentOptions { helm, kustomize, substitute, ..BundleDeploymentOptions::default() };
        let variant = |(at, own)| {
            let mut merged = top_level.clone();
            options::overlay(&mut merged, own);
            let has_kustomization = self.has(files, dir(&merged), KUSTOMIZATION_FILES[0]);
            let substitutes = merged.substitute.as_ref().and_then(|substitute| substitute.enabled);
            Variant { at, own, has_chart: self.has_chart(&merged, files), has_kustomization, substitutes }
        };
        fleet_yaml.all_options().map(variant).collect()
    }

    fn check_helm(&mut self, variant: &Variant, serves_a_chart: bool, files: &Files) -> Result<(), Problem> {
        let Some(helm) = &variant.own.helm else { return Ok(()) };
        let key_lines = self.key_lines;
        let written = |key: &str| Some(format!("{}/helm/{key}", variant.at)).filter(|pointer| key_lines.has(pointer));
        let has_templates = files.keys().any(|name| name.starts_with("templates/"));
        let is_own_folder = path::resolve(&self.folder.path, &helm.chart).as_ref() == Some(&self.folder.path);
        // A customization may name the chart that the top level lacks, and Helm renders a raw bundle's templates.
        let is_rendered_by_helm = serves_a_chart || (is_own_folder && has_templates);
        let lacks_chart = !helm.chart.is_empty() && !is_rendered_by_helm;
        if lacks_chart && let Some(pointer) = written("chart") {
            return Err(key_lines.problem(&pointer, format!("helm.chart names a folder without {METADATA_FILE}")));
        }
        let values = ["values", "valuesFiles", "valuesFrom", "templateValues"].into_iter().find_map(written);
        if !has_templates
            && !serves_a_chart
            && let Some(pointer) = values
        {
            if files.is_empty() {
                return Err(key_lines.problem(&pointer, "there are Helm values but no chart; set helm.chart"));
            }
            self.warn(&pointer, "Helm values have no effect, since the bundle has no chart");
        }
        let has_download =
            files.keys().any(|name| name.starts_with(".chart/") && !name.starts_with(KUSTOMIZE_DOWNLOADS));
        if !helm.version.is_empty()
            && !has_download
            && let Some(pointer) = written("version")
        {
            self.warn(&pointer, "helm.version has no effect on a chart in the repository");
        }
        Ok(())
    }

    fn check_substitute(&self, variant: &Variant, is_switched_anywhere: bool) -> Result<(), Problem> {
        let pointer = format!("{}/substitute", variant.at);
        if variant.has_chart && variant.substitutes == Some(true) {
            let message = "substitute does not work on a Helm chart; use ${ } templates in helm.values";
            return Err(self.key_lines.problem(&pointer, message));
        }
        if variant.own.substitute.is_some() && !is_switched_anywhere {
            return Err(self.key_lines.problem(&pointer, "substitute has no effect without `enabled: true`"));
        }
        Ok(())
    }

    fn check_kustomize_dir(&self, variant: &Variant, is_unused: bool, files: &Files) -> Result<(), Problem> {
        let dir = dir(variant.own);
        let is_asked_for = !dir.is_empty() || (variant.at.is_empty() && !variant.has_chart);
        if !is_unused || !is_asked_for {
            return Ok(());
        }
        let folder = path::resolve(&self.folder.path, dir).unwrap_or_default();
        if let Some(name) = KUSTOMIZATION_FILES.into_iter().find(|name| self.has(files, dir, name)) {
            return Err(Problem::new(
                path::join(&folder, name),
                "a kustomization is built only if it is named kustomization.yaml",
            ));
        }
        if dir.is_empty() {
            return Ok(());
        }
        let hint =
            if self.repository.find(&folder)?.is_none() { self.repository.suggestion(&folder) } else { String::new() };
        let message = format!("kustomize.dir {dir:?} holds no kustomization.yaml{hint}");
        Err(self.key_lines.problem(&format!("{}/kustomize/dir", variant.at), message))
    }

    fn check_overlays(&self, variant: &Variant, serves_raw_yaml: bool, files: &Files) -> Result<(), Problem> {
        let overlay_files = || files.keys().filter_map(|name| path::within(name, "overlays"));
        for (index, overlay) in variant.own.yaml.iter().flat_map(|yaml| &yaml.overlays).enumerate() {
            let refuse = |message: String| {
                Err(self.key_lines.problem(&format!("{}/yaml/overlays/{index}", variant.at), message))
            };
            if !serves_raw_yaml {
                return refuse("yaml.overlays does not work on a Helm chart or a kustomization".into());
            }
            let folder = path::resolve("", overlay).filter(|folder| !folder.is_empty());
            if !folder.is_some_and(|folder| overlay_files().any(|name| path::within(name, &folder).is_some())) {
                let hint = suggest::spelling(overlay, overlay_files().filter_map(|name| Some(name.split_once('/')?.0)));
                return refuse(format!(
                    "the overlay {overlay:?} does not exist: overlays/{overlay} holds no files{hint}"
                ));
            }
        }
        Ok(())
    }

    fn has_chart(&self, options: &BundleDeploymentOptions, files: &Files) -> bool {
        let Some(helm) = &options.helm else { return files.contains_key(METADATA_FILE) };
        let download = helm.download_folder();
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
