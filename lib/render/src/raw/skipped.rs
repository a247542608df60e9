//! A raw bundle skips files of other data, such as `renovate.json`. This refuses those that were meant to deploy.

use fleet_gocompat::kustomization;
use fleet_gocompat::yaml::Document;
use serde_json::Value;

use super::Selection;
use crate::Error;
use crate::documents::is_other_data;
use crate::job::yaml_documents;
use crate::tree::{Tree, has_extension, join};

const KUSTOMIZATIONS: [&str; 2] = ["kustomization.yaml", "kustomization.yml"];

/// Whether a file is deployed or skipped. It cannot be a bit of both.
pub(super) fn holds_manifests(file: &str, documents: &[Document]) -> Result<bool, Error> {
    let is_named_kustomization = KUSTOMIZATIONS.iter().any(|name| base_name(file).eq_ignore_ascii_case(name));
    let is_empty = |value: &Value| value.as_object().is_some_and(|entries| entries.is_empty());
    let filled: Vec<_> = documents.iter().filter(|document| !is_empty(&document.value)).collect();
    let has_manifests = filled.iter().any(|document| !is_other_data(&document.value));
    for Document { value, line, .. } in filled {
        let api_version = value["apiVersion"].as_str().unwrap_or_default();
        let is_bare_kustomization = is_named_kustomization && api_version.is_empty() && !only_lists_own_files(value);
        let fault = if api_version.starts_with("kustomize.config.k8s.io/") || is_bare_kustomization {
            "a kustomization is built only if it is named kustomization.yaml and lies in the bundle's folder or in \
             kustomize.dir"
        } else if !is_other_data(value) {
            continue;
        } else if value.as_array().is_some_and(|items| items.iter().any(is_manifest)) {
            "a bare list of manifests cannot be deployed; put `---` between them, or use a List"
        } else if is_garbled_manifest(value) {
            "this looks like a manifest but does not read as one; check the spelling of `apiVersion: `, and remove \
             any `//` comment"
        } else if has_manifests {
            "this document has no `apiVersion` and `kind`, unlike others of the file; is the `---` above it a slip?"
        } else {
            continue;
        };
        return Err(Error::at(file, *line, fault));
    }
    Ok(has_manifests)
}

/// A kustomization below the bundle is not built, so a file that it leaves out would be deployed all the same.
pub(super) fn refuse_if_unlisted(path: &str, files: &Selection<'_>) -> Result<(), Error> {
    for (end, _) in path.match_indices('/') {
        let folder = &path[..end];
        let Some(file) = KUSTOMIZATIONS.iter().find_map(|name| files.get(&format!("{folder}/{name}"))) else {
            continue;
        };
        let covers = |listed: String| path == listed || path.starts_with(&format!("{listed}/"));
        let lists_it = |document: &Document| {
            kustomization::resources(&document.value).filter_map(|entry| join(folder, entry)).any(covers)
        };
        let documents = yaml_documents(file.name, &file.bytes)?;
        // Any other kustomization is refused for itself.
        if documents.iter().any(|document| only_lists_own_files(&document.value) && !lists_it(document)) {
            let message =
                format!("this kustomization is not built, so {path} would be deployed although it is not listed");
            return Err(Error::at(file.name, None, message));
        }
    }
    Ok(())
}

/// Such a base gives the same objects when its files are deployed as they are.
fn only_lists_own_files(kustomization: &Value) -> bool {
    let has_only_resources =
        kustomization.as_object().is_some_and(|fields| fields.keys().all(|field| field == "resources"));
    has_only_resources
        && kustomization::resources(kustomization).all(|entry| !entry.contains("..") && !entry.contains(':'))
}

fn is_manifest(value: &Value) -> bool {
    value.get("apiVersion").is_some() && value.get("metadata").is_some()
}

/// YAML reads JSON after a `//` comment as one long string, or as a mapping with one long key.
fn is_garbled_manifest(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains("apiVersion") && text.contains("kind"),
        Value::Object(entries) => entries.iter().any(|(key, entry)| {
            let is_swallowed = (key.contains("//") || key.contains("/*")) && entry.to_string().contains("apiVersion");
            key.eq_ignore_ascii_case("apiVersion") || key.contains("\"apiVersion\"") || is_swallowed
        }),
        _ => false,
    }
}

/// For a bundle that gives no object. Deploying that would be Ready with nothing, or prune all that ran before.
///
/// It is meant if the manifests are commented out, or lie in overlays or in bundles of their own.
pub(crate) fn refuse_if_all_is_skipped(tree: &Tree<'_>) -> Result<(), Error> {
    let is_options = |path: &str| matches!(base_name(path), "fleet.yaml" | "fleet.yml");
    let mut skipped = None;
    for (path, file) in tree.below(&tree.folder) {
        let is_deployed_otherwise = (is_options(path) && path.contains('/')) || path.starts_with("overlays/");
        let is_emptied = || yaml_documents(path, file.bytes).is_ok_and(|documents| documents.iter().all(is_hollow));
        if is_deployed_otherwise || (has_extension(path, &["yaml", "yml", "json"]) && !is_options(path) && is_emptied())
        {
            return Ok(());
        }
        if !is_options(path) {
            skipped.get_or_insert(file.name);
        }
    }
    let message =
        "this file is no Kubernetes manifest, and the bundle holds none; to remove the bundle, delete its folder";
    skipped.map_or(Ok(()), |file| Err(Error::at(file, None, message)))
}

/// `{}`, or a List, which has no items since the bundle gives no object.
fn is_hollow(document: &Document) -> bool {
    document
        .value
        .as_object()
        .is_some_and(|entries| entries.is_empty() || entries.get("kind").is_some_and(|kind| kind == "List"))
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
