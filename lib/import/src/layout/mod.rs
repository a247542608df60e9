//! From workloads to files.
//!
//! ```text
//! OUT/gitrepos/NAME.yaml          one for each branch and set of clusters
//! OUT/bundles/NAME/fleet.yaml     with a kustomization, or one for each cluster, if it needs that
//! OUT/options/NAME.yaml           for a folder of manifests that is a bundle as it is
//! ```

mod bundle;
mod customizations;
mod grouping;
mod text;

use std::collections::BTreeMap;

pub use bundle::single_bundle;
use fleet_bundle::{Problem, path};
use serde::Serialize;
use serde_json::{Value, json};

use self::grouping::Group;
use crate::report::Report;
use crate::workload::{Content, GitSource, Target, plain_name, without_user};
use crate::{Settings, json};

pub type Files = BTreeMap<String, String>;

#[derive(Clone, Debug, Serialize)]
pub struct GitRepoSummary {
    pub name: String,
    pub file: String,
    pub bundles: Vec<String>,
    pub targets: Vec<Value>,
}

pub fn lay_out(report: &mut Report, settings: &Settings) -> Result<(Files, Vec<GitRepoSummary>), Problem> {
    let mut workloads = std::mem::take(&mut report.workloads);
    for name in workloads.iter_mut().filter_map(|workload| workload.target.cluster_name.as_mut()) {
        if let Some(new_name) = settings.cluster_names.get(name) {
            name.clone_from(new_name);
        }
    }
    let groups = grouping::group(workloads);
    let mut files = Files::new();
    let mut by_gitrepo = BTreeMap::<(GitSource, Vec<String>), Vec<(&Group, Value)>>::new();
    for group in &groups {
        let entry = bundle::write(group, &settings.out, &mut files);
        let words = group.members.iter().map(|member| member.target.word()).collect();
        by_gitrepo.entry((group.first().git.clone(), words)).or_default().push((group, entry));
    }

    let mut summaries = Vec::<GitRepoSummary>::new();
    let is_single = by_gitrepo.len() == 1;
    for ((git, words), bundles) in by_gitrepo {
        let suffix = if is_single { String::new() } else { words.join("-") };
        let wanted = plain_name(&format!("{}-{suffix}", settings.name));
        let name = grouping::unused(&wanted, |name| summaries.iter().any(|other| other.name == name));
        let members = bundles.iter().take(1).flat_map(|(group, _)| &group.members);
        let targets: Vec<_> = members.map(|member| Target::matcher(&member.target)).collect();
        let manifest = json!({
            "apiVersion": fleet_crds::API_VERSION,
            "kind": "GitRepo",
            "metadata": {"name": name, "namespace": settings.namespace},
            "spec": gitrepo_spec(&git, &bundles, &targets, settings)?,
        });
        let file = path::join(&settings.out, &format!("gitrepos/{name}.yaml"));
        files.insert(file.clone(), text::yaml(&manifest));
        let bundles = bundles.iter().map(|(group, _)| group.name.clone()).collect();
        summaries.push(GitRepoSummary { name, file, bundles, targets });
    }
    Ok((files, summaries))
}

fn gitrepo_spec(
    git: &GitSource,
    bundles: &[(&Group, Value)],
    targets: &[Value],
    settings: &Settings,
) -> Result<Value, Problem> {
    let urls = settings.repo.iter().chain([&git.url]).chain(&settings.origin);
    let url = urls.into_iter().find(|url| !url.is_empty());
    let url = url.ok_or_else(|| Problem::new("", "nothing here tells this repository's URL; give it with --repo"))?;
    let mut spec = json!({"repo": without_user(url), "targets": targets});
    json::set(&mut spec, "/branch", git.branch.as_str());
    json::set(&mut spec, "/clientSecretName", git.secret.as_str());
    let entries = bundles.iter().map(|(_, entry)| entry);
    if bundles.iter().any(|(group, _)| matches!(group.first().content, Content::Folder(_))) {
        spec["bundles"] = entries.cloned().collect();
    } else {
        spec["paths"] = entries.map(|entry| entry["base"].clone()).collect();
    }
    Ok(spec)
}
