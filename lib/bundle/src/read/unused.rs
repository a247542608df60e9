//! Finds what a raw bundle holds and would not deploy: a chart, or Jsonnet.

use std::collections::BTreeSet;

use crate::{
    Files, Problem,
    charts::{self, METADATA_FILE},
    fleet_yaml::{self, FILE_NAMES},
    path,
};

/// The folders among a bundle's files that are bundles of their own.
pub(crate) struct NestedBundles<'a>(BTreeSet<&'a str>);

impl<'a> NestedBundles<'a> {
    pub fn among(names: impl Iterator<Item = &'a String>) -> Self {
        let options = names.map(|name| path::split(name)).filter(|(_, name)| FILE_NAMES.contains(name));
        Self(options.map(|(folder, _)| folder).filter(|folder| !folder.is_empty()).collect())
    }

    pub fn hold(&self, name: &str) -> bool {
        name.match_indices('/').any(|(end, _)| self.0.contains(&name[..end]))
    }
}

/// `folder` is the bundle's, and no cluster gets it as a chart or a kustomization.
pub(super) fn check(folder: &str, files: &Files) -> Result<(), Problem> {
    let nested = NestedBundles::among(files.keys());
    let own = || files.iter().filter(|(name, _)| !nested.hold(name) && !name.starts_with("overlays/"));
    let refuse = |name: &str, message: &str| Err(Problem::new(path::join(folder, name), message));
    let chart_folders: Vec<_> =
        files.keys().map(|name| path::split(name)).filter(|(_, name)| *name == METADATA_FILE).collect();
    let used = if chart_folders.is_empty() { Vec::new() } else { charts_of_others(folder, files) };
    for (name, bytes) in own() {
        let (parent, file_name) = path::split(name);
        if file_name == METADATA_FILE {
            let chart = path::join(folder, parent);
            let is_subchart =
                chart_folders.iter().any(|(other, _)| *other != parent && path::within(parent, other).is_some());
            if !is_subchart && !used.contains(&chart) && !charts::is_library(bytes) {
                let message = "this chart would not be deployed; give its folder a fleet.yaml, name it in helm.chart, \
                               or list it in .fleetignore";
                return refuse(name, message);
            }
        } else if path::has_extension(name, &["jsonnet"])
            && !chart_folders.iter().any(|(chart, _)| path::within(name, chart).is_some())
        {
            return refuse(name, "Jsonnet is not supported; commit its output, and list this file in .fleetignore");
        } else if parent.is_empty()
            && ["chart.yaml", "chart.yml"].contains(&file_name.to_lowercase().as_str())
            && files.keys().any(|name| name.starts_with("templates/"))
        {
            return refuse(name, "a chart's metadata is read only from a file named Chart.yaml; rename this one");
        }
    }
    Ok(())
}

/// The folders that nested bundles deploy as their chart, or that a chart depends on.
fn charts_of_others(folder: &str, files: &Files) -> Vec<String> {
    let mut used = Vec::new();
    for (name, bytes) in files {
        let (parent, file_name) = path::split(name);
        let named = match file_name {
            METADATA_FILE => charts::local_dependencies(bytes),
            _ if FILE_NAMES.contains(&file_name) => fleet_yaml::named_charts(bytes),
            _ => continue,
        };
        used.extend(named.iter().filter_map(|chart| path::resolve(&path::join(folder, parent), chart)));
    }
    used
}
