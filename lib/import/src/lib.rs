//! From a repository of Argo CD or Flux to GitRepos and `fleet.yaml` files.
//!
//! ```text
//! Tree ─► Repository ─► argocd | flux ─► Workloads, one for each cluster ─► layout ─► new files
//!                            └─► findings
//! ```
//!
//! It does no I/O but through [`Tree`] and [`Renderer`], and downloads nothing. The old tool's objects are read through
//! `Resource`, which notes each field that is asked for, so that any other becomes a finding.

mod argocd;
mod edits;
mod flux;
mod json;
mod layout;
mod manifests;
mod placeholder;
mod probe;
mod report;
mod repository;
mod resource;
#[cfg(test)]
mod tests;
mod workload;

use std::collections::BTreeMap;

use fleet_bundle::{Problem, Tree, path};
pub use layout::GitRepoSummary;
pub use probe::Renderer;
pub use report::{Effect, Finding, FoundObject};

use crate::{probe::Probe, repository::Repository};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    ArgoCd,
    Flux,
}

/// Paths count from the repository's root.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Where to look for the old tool's objects. What they refer to may lie anywhere.
    pub path: String,
    /// The folder for the new files.
    pub out: String,
    /// What GitRepos are named after.
    pub name: String,
    /// The GitRepos' namespace.
    pub namespace: String,
    /// The URL for the GitRepos, if it is not to be the one that the old tool uses.
    pub repo: Option<String>,
    /// The URL that the checkout was cloned from.
    pub origin: Option<String>,
    /// The name on the hub of each cluster that the old tool calls otherwise.
    pub cluster_names: BTreeMap<String, String>,
}

pub struct Import {
    /// The text of each new file, by its path.
    pub files: BTreeMap<String, String>,
    pub gitrepos: Vec<GitRepoSummary>,
    pub objects: Vec<FoundObject>,
    pub findings: Vec<Finding>,
}

pub fn import(tool: Tool, tree: &dyn Tree, renderer: &dyn Renderer, settings: &Settings) -> Result<Import, Problem> {
    let repository = Repository::read(tree)?;
    let probe = Probe::new(tree, &repository, renderer);
    let (mut report, wanted) = match tool {
        Tool::ArgoCd => (argocd::read(&probe, settings), "Application or ApplicationSet"),
        Tool::Flux => (flux::read(&probe, settings), "Kustomization or HelmRelease"),
    };
    if report.objects().is_empty() && report.findings().is_empty() {
        return Err(Problem::new(path::shown(&settings.path), format!("no {wanted} was found here")));
    }
    let (mut files, gitrepos) = layout::lay_out(&mut report, settings)?;
    match (report.watcher_of(files.keys()), tool) {
        (None, _) => {}
        (Some(_), Tool::Flux) => {
            let rule = "# Flux applies the folder above, and must not see these files.\n*\n";
            files.insert(path::join(&settings.out, repository::SOURCE_IGNORE), rule.into());
        }
        (Some(place), Tool::ArgoCd) => {
            let message = format!(
                "Argo CD would deploy the new files in {:?}; choose another folder with --out (a directory generator \
                 skips one whose name starts with a dot)",
                settings.out
            );
            return Err(Problem::new(place.file, message).at(place.line));
        }
    }
    Ok(Import { files, gitrepos, objects: report.objects(), findings: report.findings() })
}
