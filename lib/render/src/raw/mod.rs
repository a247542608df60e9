//! Bundles of plain manifests. Reading them starts no process.

mod overlay;
mod patch;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use serde_json::Value;

use crate::documents::{self, Gathered, Origin};
use crate::job::Job;
use crate::tree::{Tree, has_extension};
use crate::{Error, Object, release};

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

pub(crate) fn objects(job: &Job, files: &Selection<'_>) -> Result<Vec<Object>, Error> {
    let mut gathered = Gathered::default();
    for (_, file) in files.iter().filter(|(path, _)| !is_template(path)) {
        let origin = if file.is_patched { Origin::Program } else { Origin::File };
        let is_wanted = |value: &Value| !documents::is_other_data(value) || is_bare_list(value);
        for document in job.documents_if(file.name, &file.bytes, is_wanted)? {
            if is_bare_list(&document.value) {
                let message = "a bare list of manifests cannot be deployed; put `---` between them, or use a List";
                return Err(Error::at(file.name, document.line, message));
            }
            let repeated = document.repeated.first().cloned();
            let found = documents::objects(file.name, origin, document)?;
            if let Some(repeated) = repeated.filter(|_| !found.is_empty()) {
                let message = format!("{:?} replaces the same key on line {}", repeated.key, repeated.first_line);
                job.warn(Error::at(file.name, repeated.line, message));
            }
            gathered.add(found)?;
        }
    }
    release::without_repeats(job, gathered.objects, |earlier, later| {
        let (kind, name, place) = (later.kind(), later.name(), &earlier.source);
        Err(later.error(format!("{kind} {name} is defined differently in {place}; keep one of the two")))
    })
}

fn is_bare_list(value: &Value) -> bool {
    value[0].get("apiVersion").is_some() && value[0].get("metadata").is_some()
}
