//! Lets a kustomization name single files anywhere in its repository, as Flux does.
//!
//! Lifting kustomize's own restriction would open the whole machine to a reference that was not checked. So each such
//! file is copied below the kustomization instead.

use fleet_gocompat::kustomization;
use serde_json::Value;

use super::{SPELLINGS, downloads, path_in_repository};
use crate::tree::{Tree, join};

/// Below it the copies keep their paths, since a generator takes a file's name for its key.
pub(super) const FOLDER: &str = ".fleet-outside/";

pub(super) fn localize(tree: &mut Tree<'_>, folder: &str, kustomization: &mut Value) {
    kustomization::replace_references(kustomization, |reference| {
        let path = path_in_repository(tree, folder, reference)?;
        let is_below = folder.is_empty() || path.starts_with(&format!("{folder}/"));
        // Its copy could appear in a folder that has been checked already.
        let is_kustomization = SPELLINGS.contains(&path.rsplit('/').next()?);
        if is_below || is_kustomization || downloads::is_address(tree, folder, reference) {
            return None;
        }
        let file = tree.get(&path)?;
        let copy = format!("{FOLDER}{path}");
        tree.insert(join(folder, &copy)?, file);
        Some(copy)
    });
}
