//! `yaml.overlays`: folders whose files add to, replace or patch those of the bundle.

use fleet_gocompat::yaml;
use serde_json::Value;

use super::{File, Selection, patch};
use crate::Error;
use crate::job::Job;
use crate::tree::{self, Tree, join};

pub(super) fn apply<'a>(job: &Job, tree: &Tree<'a>) -> Result<Selection<'a>, Error> {
    let whole = |(path, file): (&str, tree::File<'a>)| {
        (path.to_owned(), File { name: file.name, bytes: file.bytes.into(), is_patched: false })
    };
    let mut files: Selection<'a> = tree.below(&tree.folder).map(whole).collect();
    for overlay in job.request.options.yaml.iter().flat_map(|yaml| &yaml.overlays) {
        let folder = join("", overlay).and_then(|name| join(&tree.folder, &format!("overlays/{name}")));
        let contents = folder.iter().flat_map(|folder| tree.below(folder));
        let (patches, others): (Vec<_>, Vec<_>) = contents.partition(|(path, _)| target_of(path).is_some());
        files.extend(others.into_iter().map(whole));
        for (path, patch) in patches {
            let target = target_of(path).unwrap_or_default();
            let missing = || Error::at(patch.name, None, format!("failed to find base file {target} to patch"));
            patch_file(job, files.get_mut(&target).ok_or_else(missing)?, patch)?;
        }
    }
    Ok(files)
}

/// `web_patch.yaml` patches `web.yaml`.
fn target_of(path: &str) -> Option<String> {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    name.contains("_patch.").then(|| format!("{folder}{}", name.replacen("_patch.", ".", 1)))
}

fn patch_file(job: &Job, base: &mut File<'_>, patch: tree::File<'_>) -> Result<(), Error> {
    let Some(change) = first_document(job, patch.name, patch.bytes)? else { return Ok(()) };
    let mut value = first_document(job, base.name, &base.bytes)?.unwrap_or_default();
    let failed = |cause| Error::at(patch.name, None, format!("failed to patch {}: {cause}", base.name));
    patch::apply(&mut value, change).map_err(failed)?;
    (base.bytes, base.is_patched) = (yaml::to_string(&value).into_bytes().into(), true);
    Ok(())
}

/// Fleet reads both sides of a patch as kustomize does, and keeps one document of each.
fn first_document(job: &Job, name: &str, bytes: &[u8]) -> Result<Option<Value>, Error> {
    let documents = yaml::documents_with_strict_booleans(&job.text(name, bytes)?);
    let mut documents = documents.map_err(|error| Error::in_file(name, error))?.into_iter();
    let first = documents.next();
    if let Some(second) = documents.next() {
        job.warn(Error::at(
            name,
            second.line,
            "dropped, as patching keeps only a file's first document; split the file",
        ));
    }
    first.iter().try_for_each(|first| crate::documents::refuse_missing_separator(name, first))?;
    Ok(first.map(|document| document.value))
}
