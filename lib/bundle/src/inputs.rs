//! What a Bundle was read from. While that is unchanged the stored Bundle stands, so that a commit to another folder
//! reads nothing, and a version range or a restart redeploys nothing.

use fleet_crds::{Bundle, BundleResource, GitRepo, labels::annotation, names::sha256};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Entry, EntryKind, Folder, Problem, Tree, path, repository::Repository};

/// Annotations may take 256 KiB in all.
const MAX_PATHS: usize = 200;
const MAX_WARNINGS: usize = 50;

/// Rises when reading the same files can give another Bundle. No Bundle is read again for that alone.
const RULES: u32 = 2;

/// Stored as JSON in an annotation. A value that cannot be parsed only means that the folder is read again.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    digest: String,
    folder: String,
    /// The [`RULES`] that it was read by; 0 for format version 1, and for what was taken over from Fleet.
    rules: u32,
    /// The files and folders that were read, or found absent.
    paths: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<Problem>,
}

impl Record {
    fn of(bundle: &Bundle) -> Option<Self> {
        serde_json::from_str(bundle.metadata.annotations.as_ref()?.get(annotation::INPUTS)?).ok()
    }

    fn store(&self, bundle: &mut Bundle) {
        let annotations = bundle.metadata.annotations.get_or_insert_default();
        annotations.insert(annotation::INPUTS.into(), json!(self).to_string());
    }
}

/// The folder in git that a Bundle was read from, `.` for the root.
pub fn folder_of(bundle: &Bundle) -> Option<String> {
    Record::of(bundle).map(|record| record.folder).filter(|folder| !folder.is_empty())
}

/// Whether reading its folder again would give the same Bundle.
pub fn is_read_by_current_rules(bundle: &Bundle) -> bool {
    Record::of(bundle).is_some_and(|record| record.rules == RULES)
}

/// Notes that the Bundle keeps what Fleet made of its folder.
pub fn mark_as_inherited(bundle: &mut Bundle) {
    if let Some(record) = Record::of(bundle) {
        Record { rules: 0, ..record }.store(bundle);
    }
}

/// The warnings of `stored`, if reading `folder` again would start from the same files and the same GitRepo.
pub fn warnings_if_unchanged(
    tree: &dyn Tree,
    gitrepo: &GitRepo,
    folder: &Folder,
    stored: &Bundle,
) -> Option<Vec<Problem>> {
    let mut record = Record::of(stored)?;
    // Format version 1 recorded this, and it would stay until the folder changes.
    record.warnings.retain(|warning| !warning.message.starts_with("imageScans is unsupported"));
    let digest = digest(&Repository::new(tree), gitrepo, folder, &record.paths).ok()??;
    (digest == record.digest).then_some(record.warnings)
}

/// Keeps the stored resources if they hold the same files, which Fleet or an older version may have encoded
/// differently. The deployment ID, a digest of the encoding, then stays.
pub fn keep_stored_encoding(bundle: &mut Bundle, stored: &Bundle) {
    if bundle.spec.contents_id != stored.spec.contents_id {
        return;
    }
    let new = &bundle.spec.resources;
    let old = &stored.spec.resources;
    if new == old || decoded(new).is_some_and(|files| Some(files) == decoded(old)) {
        bundle.spec.resources.clone_from(old);
        if bundle.spec.options.overwrites.is_empty() {
            bundle.spec.options.overwrites.clone_from(&stored.spec.options.overwrites);
        }
    }
}

/// Leaves out the lock files that Fleet writes, with the time, when it downloads dependencies. Helm renders without.
fn decoded(resources: &[BundleResource]) -> Option<Vec<(&str, Vec<u8>)>> {
    let compared =
        resources.iter().filter(|each| !matches!(path::split(&each.name).1, "Chart.lock" | "requirements.lock"));
    compared.map(|resource| Some((resource.name.as_str(), resource.bytes().ok()?.into_owned()))).collect()
}

pub(crate) fn record(
    bundle: &mut Bundle,
    repository: &Repository,
    gitrepo: &GitRepo,
    folder: &Folder,
    warnings: &[Problem],
) -> Result<(), Problem> {
    let mut paths = repository.consulted();
    if paths.len() > MAX_PATHS {
        paths = vec![String::new()];
    }
    if let Some(digest) = digest(repository, gitrepo, folder, &paths)? {
        let record = Record {
            digest,
            folder: path::shown(&folder.path).to_owned(),
            rules: RULES,
            paths,
            warnings: warnings.iter().take(MAX_WARNINGS).cloned().collect(),
        };
        record.store(bundle);
    }
    Ok(())
}

/// `None` if the tree has no content IDs.
fn digest(
    repository: &Repository,
    gitrepo: &GitRepo,
    folder: &Folder,
    paths: &[String],
) -> Result<Option<String>, Problem> {
    let mut states = Vec::new();
    for path in paths {
        let entries = entries(repository, path)?;
        if entries.iter().any(|entry| entry.id.is_empty()) {
            return Ok(None);
        }
        let entries = entries.iter().map(|entry| json!([entry.name, entry.id, entry.kind == EntryKind::Link]));
        states.push(json!([path, entries.collect::<Value>()]));
    }
    let spec = &gitrepo.spec;
    let mut inputs = json!({
        "folder": [folder.path, folder.options_file, folder.bundle_name],
        "paths": states,
        "labels": gitrepo.metadata.labels.clone().unwrap_or_default(),
        "targets": spec.targets,
        "targetNamespace": spec.target_namespace,
        "serviceAccount": spec.service_account,
        "paused": spec.paused,
        "keepResources": spec.keep_resources,
        "deleteNamespace": spec.delete_namespace,
        "correctDrift": spec.correct_drift,
        "forceSyncGeneration": spec.force_sync_generation,
    });
    // Only if set, so that the digests of format version 1 stay.
    if spec.allow_override_targets {
        inputs["allowOverrideTargets"] = true.into();
    }
    if spec.rollout_strategy.is_some() {
        inputs["rolloutStrategy"] = json!(spec.rollout_strategy);
    }
    Ok(Some(sha256(inputs.to_string())))
}

/// What stands at `path`, or in its way: its entry, or all entries for the root, which has none of its own.
fn entries(repository: &Repository, path: &str) -> Result<Vec<Entry>, Problem> {
    if path.is_empty() {
        return Ok(repository.list("")?.to_vec());
    }
    let mut here = String::new();
    for name in path.split('/') {
        let entry = repository.entry(&here, name)?;
        here = path::join(&here, name);
        if here == path || entry.as_ref().is_none_or(|entry| entry.kind != EntryKind::Folder) {
            return Ok(entry.into_iter().collect());
        }
    }
    Ok(Vec::new())
}
