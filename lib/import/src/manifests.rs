//! Chooses the simplest way to deploy manifests that stay where they are.

use fleet_bundle::path;
use fleet_gocompat::yaml;
use serde_json::{Value, json};

use crate::json;
use crate::report::Effect;
use crate::repository::{Repository, is_kustomization_name, is_manifest_name};
use crate::resource::{LeftOut, Resource};
use crate::workload::{Content, Overlay, Workload};

/// What to say of a tag or a commit, which cannot hold the new files.
pub const PINNED: &str =
    "is no branch, and the new files are not in it; set the GitRepo's `revision` to one that has them";

/// What to say of a second branch of this repository.
pub const OTHER_BRANCH: &str =
    "follows another branch than the bundle's GitRepo, whose files it gets here; see that the two are the same";

/// What to say where the old tool does not prune.
pub const ALWAYS_PRUNES: &str = "is off, but here an object that leaves git is deleted; annotate those that must stay with helm.sh/resource-policy: keep";

/// Gives the workload the manifests of `overlay`, which were found in `folder`.
pub fn deploy(workload: &mut Workload, overlay: Overlay, folder: &str, repository: &Repository) {
    let is_unchanged =
        json::is_empty(&overlay.settings) && overlay.components.is_empty() && overlay.remote_bases.is_empty();
    match (overlay.bases.as_slice(), overlay.files.as_slice()) {
        ([base], []) if is_unchanged && repository.file(&path::join(base, "kustomization.yaml")).is_some() => {
            workload.set("/kustomize/dir", format!("/{base}"));
        }
        ([], files) if is_unchanged && is_raw_bundle_of(folder, files, repository) => {
            workload.content = Content::Folder(folder.to_owned());
        }
        _ => workload.content = Content::Overlay(overlay),
    }
}

/// Whether the folder, read as a raw bundle, would deploy these files and no others.
fn is_raw_bundle_of(folder: &str, files: &[String], repository: &Repository) -> bool {
    let fits = |name: &str| {
        let relative = path::within(name, folder).unwrap_or(name);
        let is_listed = files.iter().any(|file| file == name);
        let is_special = relative.starts_with("templates/")
            || relative.starts_with("overlays/")
            || relative.split('/').any(|step| step.starts_with('.'))
            || is_kustomization_name(name)
            || matches!(path::split(name).1, "Chart.yaml" | "fleet.yaml" | "fleet.yml");
        match is_listed {
            true => !is_special,
            false => !is_manifest_name(name) && !name.ends_with(".jsonnet") && !name.ends_with(".fleetignore"),
        }
    };
    // The root also holds the new files.
    !folder.is_empty()
        && !path::split(folder).1.starts_with('.')
        && repository.files_below(folder).all(|(name, _)| fits(name))
}

/// Leaves out the listed files that hold nothing but the old tool's objects, and says whether others still have some.
pub fn drop_files_of(overlay: &mut Overlay, is_the_tools: impl Fn(&Value) -> bool, repository: &Repository) -> bool {
    let objects = |name: &String| repository.file(name).into_iter().flat_map(|file| file.objects());
    overlay.files.retain(|name| !objects(name).all(&is_the_tools));
    !overlay.bases.is_empty()
        || !overlay.components.is_empty()
        || overlay.copy_of.is_some()
        || overlay.files.iter().flat_map(objects).any(&is_the_tools)
}

/// Removes the objects that a kustomize selector matches.
pub fn delete(overlay: &mut Overlay, target: Value) {
    let patch = json!({"$patch": "delete", "apiVersion": "v1", "kind": "Any", "metadata": {"name": "any"}});
    json::push(&mut overlay.settings["patches"], json!({"target": target, "patch": yaml::to_string(&patch)}));
}

/// Adds labels and annotations to each object, but not to its pod template or selector.
pub fn add_metadata(overlay: &mut Overlay, resource: &Resource, pointer: &str) {
    let mut metadata = json!({});
    json::set(&mut metadata, "/labels", resource.take(&format!("{pointer}/labels")).clone());
    json::set(&mut metadata, "/annotations", resource.take(&format!("{pointer}/annotations")).clone());
    if !json::is_empty(&metadata) {
        metadata["name"] = "any".into();
        let patch = yaml::to_string(&json!({"apiVersion": "v1", "kind": "Any", "metadata": metadata}));
        json::push(&mut overlay.settings["patches"], json!({"target": {"name": ".*"}, "patch": patch}));
    }
}

/// Copies a list of kustomize's patches, but for those that may hold a Secret's data.
pub fn add_patches(overlay: &mut Overlay, resource: &Resource, pointer: &str) {
    for at in resource.each(pointer) {
        let patch = resource.take(&at);
        let text = json::text(patch, "/patch");
        let body = yaml::parse(text).unwrap_or_default();
        let is_for_secret = json::text(patch, "/target/kind") == "Secret" || json::kind(&body) == "Secret";
        if is_for_secret && text.to_lowercase().replace("metadata", "").contains("data") {
            resource.note(
                Effect::Paused,
                &at,
                "sets a Secret's data, which is not copied; add it as an encrypted patch",
            );
        } else if patch.get("path").is_some() {
            resource.note(Effect::Paused, &at, "names a file; add that patch to the bundle's kustomization");
        } else {
            json::push(&mut overlay.settings["patches"], patch.clone());
        }
    }
}

/// Deploying the old tool would start it again, beside the agent.
pub fn refuse_the_tools_chart(resource: &Resource, workload: &Workload, charts: &[&str]) -> Result<(), LeftOut> {
    let names = ["/helm/chart", "/helm/repo"].map(|at| path::split(json::text(&workload.options, at)).1);
    match names.iter().find(|name| charts.contains(name)) {
        Some(name) => {
            Err(resource
                .leave_out("", &format!("deploys {name}, a chart of the old tool itself; it goes with that tool")))
        }
        None => Ok(()),
    }
}

/// A chart's version. The hub does not watch a range for new versions.
pub fn chart_version(resource: &Resource, pointer: &str) -> String {
    let version = resource.text(pointer);
    let core = version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default();
    let is_exact = !version.contains(' ') && core.split('.').filter(|part| part.parse::<u64>().is_ok()).count() == 3;
    if !is_exact {
        let message = "allows several versions, and the hub looks for a newer one only when the bundle changes; set \
                       helm.version to the one that runs";
        resource.note(Effect::Differs, pointer, message);
    }
    version
}

/// An entry of `diff.comparePatches`.
pub fn ignored_fields(group: &str, kind: &str, namespace: &str, name: &str, pointers: &Value) -> Value {
    // With `jsonPointers`, only the group of the apiVersion counts.
    let api_version = if group.is_empty() { "v1".to_owned() } else { format!("{group}/v1") };
    let mut entry = json!({"apiVersion": api_version, "kind": kind, "jsonPointers": pointers});
    json::set(&mut entry, "/namespace", namespace);
    json::set(&mut entry, "/name", name);
    entry
}

/// Makes the files the workload's `valuesFiles`.
fn use_values_files(workload: &mut Workload, files: &[String], repository: &Repository) {
    let has_braces = files.iter().filter_map(|name| repository.file(name)).any(|file| file.text.contains("${"));
    workload.set("/helm/disablePreProcess", has_braces);
    workload.set("/helm/valuesFiles", files.iter().map(|name| format!("/{name}")).collect::<Value>());
}

/// Gives the workload the values of the files, and over those `values`.
///
/// In `fleet.yaml` the files win. So where that would matter, the values are to be a last file of their own.
pub fn use_values(workload: &mut Workload, files: &[String], values: Value, repository: &Repository) {
    use_values_files(workload, files, repository);
    let is_overruled =
        files.iter().filter_map(|name| repository.file(name)).any(|file| json::conflict(&file.values(), &values));
    workload.values_come_last = is_overruled;
    workload.set("/helm/values", values);
}
