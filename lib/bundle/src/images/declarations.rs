//! The scans that the `fleet.yaml` files of a commit declare, and which of them a marker means.

use fleet_crds::{GitRepo, ImageScanSpec, names};

use super::Query;
use crate::fleet_yaml::image_scans::{self, Entry};
use crate::{Discovery, Problem, Tree, discovery::derived_name, path, repository::Repository, suggest};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declarations {
    declared: Vec<Declared>,
    /// The faulty entries. What keeps a whole file from being read is reported with its bundle.
    pub problems: Vec<Problem>,
    /// If not, some options could not be read, and a scan may only seem to be gone.
    pub is_complete: bool,
    /// Those of the GitRepo's bundles. No file outside them is changed.
    pub(super) folders: Vec<String>,
    unreadable_folders: Vec<String>,
}

/// An ImageScan as the commit wants it.
#[derive(Clone, Debug, PartialEq)]
pub struct Scan {
    pub name: String,
    pub spec: ImageScanSpec,
}

#[derive(Clone, Debug, PartialEq)]
struct Declared {
    folder: String,
    tag_name: String,
    /// `None` if the entry is faulty.
    scan: Option<Scan>,
}

pub(super) enum Resolution<'a> {
    Scan(&'a Scan),
    /// The scan is faulty or cannot be read, which is reported at its own place.
    Unusable,
    Fault(String),
}

impl Declarations {
    pub fn of(tree: &dyn Tree, git_repo: &GitRepo, discovery: &Discovery) -> Self {
        let repository = Repository::new(tree);
        let git_repo_name = git_repo.metadata.name.as_deref().unwrap_or_default();
        let mut found = Self { is_complete: discovery.problems.is_empty(), ..Self::default() };
        for folder in discovery.folders.iter().filter(|folder| !path::split(&folder.path).1.starts_with('.')) {
            found.folders.push(folder.path.clone());
            let Ok(entries) = image_scans::read(&repository, &folder.path, &folder.options_file) else {
                found.is_complete = false;
                found.unreadable_folders.push(folder.path.clone());
                continue;
            };
            let bundle = derived_name(git_repo_name, &folder.path, &folder.options_file);
            for (index, entry) in entries.iter().enumerate() {
                let name = names::concat(&["imagescan", &bundle, &index.to_string()]);
                let scan = found.check(name, git_repo_name, entry, &entries);
                let scan = scan.map_err(|problem| found.problems.push(problem)).ok();
                found.declared.push(Declared { folder: folder.path.clone(), tag_name: entry.tag_name.clone(), scan });
            }
        }
        found
    }

    /// Whether no `fleet.yaml` has an entry, valid or not.
    pub fn is_empty(&self) -> bool {
        self.declared.is_empty()
    }

    pub fn scans(&self) -> impl Iterator<Item = &Scan> {
        self.declared.iter().filter_map(|declared| declared.scan.as_ref())
    }

    fn check(&self, name: String, git_repo: &str, entry: &Entry, siblings: &[Entry]) -> Result<Scan, Problem> {
        let written = entry.scan.clone()?;
        let fail = |pointer: &str, message: String| entry.key_lines.problem(pointer, message);
        if written.tag_name.is_empty() {
            return Err(fail("", "this scan needs a tagName, by which markers refer to it".into()));
        }
        if siblings.iter().filter(|sibling| sibling.tag_name == written.tag_name).count() > 1 {
            return Err(fail("/tagName", format!("another scan of this file is named {:?} too", written.tag_name)));
        }
        if self.scans().any(|scan| scan.name == name) {
            return Err(fail("", format!("another folder gives the ImageScan {name} too; rename one of them")));
        }
        let spec = ImageScanSpec {
            tag_name: written.tag_name,
            gitrepo_name: git_repo.to_owned(),
            secret_ref: written.secret_ref.filter(|secret| !secret.name.is_empty()),
            suspend: written.suspend,
            policy: written.policy,
            image: written.image,
            // Zero means the default too, and Fleet's definition refuses an empty text.
            interval: if written.interval.is_empty() { "0s".into() } else { written.interval },
        };
        Query::of(&spec)
            .map_err(|invalid| fail(&format!("/{}", invalid.field.replace('.', "/")), invalid.to_string()))?;
        Ok(Scan { name, spec })
    }

    /// The scan of that name in the nearest folder above the file, or else the only one of the GitRepo.
    /// `made_by_hand` are the GitRepo's ImageScans that no `fleet.yaml` declares.
    pub(super) fn resolve<'a>(&'a self, file: &str, tag_name: &str, made_by_hand: &'a [Scan]) -> Resolution<'a> {
        let holds_file = |folder: &String| path::within(file, folder).is_some();
        if self.unreadable_folders.iter().any(holds_file) {
            return Resolution::Unusable;
        }
        let namesakes = self.declared.iter().filter(|declared| declared.tag_name == tag_name);
        let above = namesakes.clone().map(|declared| &declared.folder).filter(|folder| holds_file(folder));
        let candidates: Vec<_> = match above.max_by_key(|folder| folder.len()) {
            Some(nearest) => namesakes
                .filter(|declared| declared.folder == *nearest)
                .map(|declared| declared.scan.as_ref())
                .collect(),
            None if !self.is_complete => return Resolution::Unusable,
            None => {
                let others = made_by_hand.iter().filter(|scan| scan.spec.tag_name == tag_name).map(Some);
                namesakes.map(|declared| declared.scan.as_ref()).chain(others).collect()
            }
        };
        let Some(candidates) = candidates.into_iter().collect::<Option<Vec<_>>>() else { return Resolution::Unusable };
        let agree = |a: &Scan, b: &Scan| a.spec.image == b.spec.image && a.spec.policy == b.spec.policy;
        match candidates[..] {
            [] => {
                let known = self.declared.iter().map(|declared| declared.tag_name.as_str());
                let hint = suggest::spelling(tag_name, known);
                Resolution::Fault(format!("no entry of imageScans has the tagName {tag_name:?}{hint}"))
            }
            [first, ..] if candidates.iter().all(|other| agree(first, other)) => Resolution::Scan(first),
            _ => Resolution::Fault(format!("several scans are named {tag_name:?}; rename all but one")),
        }
    }
}
