//! Bundles of plain manifests. Reading them starts no process.

mod overlay;
mod patch;
mod skipped;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

pub(crate) use skipped::refuse_if_all_is_skipped;

use crate::documents::{self, Gathered, Origin};
use crate::job::{Job, yaml_documents};
use crate::tree::{Tree, has_extension};
use crate::{Error, PackedObject, sops};

pub(crate) struct File<'a> {
    /// The resource that it came from, which is the overlay's if one replaced it.
    pub name: &'a str,
    pub bytes: Cow<'a, [u8]>,
    pub is_patched: bool,
}

/// Files by their path in the bundle.
pub(crate) type Selection<'a> = BTreeMap<String, File<'a>>;

/// The files that may hold manifests, once the overlays are laid over them.
pub(crate) fn select<'a>(job: &Job, tree: &Tree<'a>) -> Result<Selection<'a>, Error> {
    let mut files = overlay::apply(job, tree)?;
    let marks = ["/fleet.yaml", "/fleet.yml", "/Chart.yaml"];
    let nested = files.keys().filter_map(|path| marks.iter().find_map(|mark| path.strip_suffix(mark)));
    let nested: HashSet<String> = nested.chain([".chart", "overlays"]).map(str::to_owned).collect();
    files.retain(|path, _| {
        let is_helper = is_template(path) && has_extension(path, &["tpl"]);
        (has_extension(path, &["yaml", "yml", "json"]) || is_helper)
            && !matches!(path.as_str(), "fleet.yaml" | "fleet.yml")
            && !path.match_indices('/').any(|(end, _)| nested.contains(&path[..end]))
    });
    Ok(files)
}

/// Helm renders the top-level `templates/` even of a raw bundle.
pub(crate) fn is_template(path: &str) -> bool {
    path.starts_with("templates/")
}

pub(crate) fn may_be_template(name: &str) -> bool {
    is_template(name) || (name.starts_with("overlays/") && name.contains("/templates/"))
}

pub(crate) fn objects(job: &Job, files: &Selection<'_>) -> Result<Vec<PackedObject>, Error> {
    let mut gathered = Gathered::default();
    for (path, file) in files.iter().filter(|(path, _)| !is_template(path)) {
        let origin = if file.is_patched { Origin::Program } else { Origin::File };
        let documents = yaml_documents(file.name, &file.bytes)?;
        // Decided before decrypting, since a file that is skipped needs no key.
        if !skipped::holds_manifests(file.name, &documents)? {
            continue;
        }
        skipped::refuse_if_unlisted(path, files)?;
        for document in sops::decrypt_documents(job, file.name, &file.bytes, documents)? {
            documents::refuse_conflict(file.name, &document)?;
            gathered.add(documents::objects(file.name, origin, document)?)?;
        }
    }
    Ok(gathered.objects)
}
