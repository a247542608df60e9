//! A [`Tree`] as the readers use it: links are followed but never out of it, and what was looked at is remembered.

use std::{cell::RefCell, collections::BTreeSet, io, rc::Rc};

use fleet_gocompat::{text, yaml};

use crate::{CachedTree, Entry, EntryKind, Problem, Tree, limits, path};

pub(crate) struct Repository<'a> {
    tree: CachedTree<'a>,
    /// Paths without links in them whose content, or absence, decided something.
    consulted: RefCell<BTreeSet<String>>,
}

/// A file or folder that exists, by its path without links.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Found {
    pub path: String,
    pub is_folder: bool,
}

impl<'a> Repository<'a> {
    pub fn new(tree: &'a dyn Tree) -> Self {
        Self { tree: CachedTree::new(tree), consulted: RefCell::default() }
    }

    /// The entries of a folder that was found, sorted by name.
    pub fn list(&self, folder: &str) -> Result<Rc<[Entry]>, Problem> {
        self.tree.sorted_list(folder).map_err(|error| unreadable(path::shown(folder), &error))
    }

    /// The entry of this name in a folder that was found; a link is not followed.
    pub fn entry(&self, folder: &str, name: &str) -> Result<Option<Entry>, Problem> {
        let listing = self.list(folder)?;
        let index = listing.binary_search_by(|entry| entry.name.as_str().cmp(name));
        Ok(index.ok().and_then(|index| listing.get(index)).cloned())
    }

    /// Follows `wanted` from the root. A link that leads nowhere, in circles or out of the repository is a problem.
    pub fn find(&self, wanted: &str) -> Result<Option<Found>, Problem> {
        let found = self.follow(Found { path: String::new(), is_folder: true }, wanted, &mut 0)?;
        match found {
            Step::Found(found) => {
                self.consult(&found.path);
                Ok(Some(found))
            }
            Step::Missing | Step::Outside => Ok(None),
        }
    }

    fn follow(&self, mut here: Found, relative: &str, links: &mut usize) -> Result<Step, Problem> {
        for name in relative.split('/').filter(|name| !matches!(*name, "" | ".")) {
            if !here.is_folder {
                self.consult(&here.path);
                return Ok(Step::Missing);
            }
            if name == ".." {
                let Some(parent) = path::resolve(&here.path, name) else { return Ok(Step::Outside) };
                here.path = parent;
                continue;
            }
            let next = path::join(&here.path, name);
            here = match self.entry(&here.path, name)?.map(|entry| entry.kind) {
                Some(EntryKind::Link) => self.follow_link(here, &next, links)?,
                Some(kind) => Found { path: next, is_folder: kind == EntryKind::Folder },
                None => {
                    self.consult(&next);
                    return Ok(Step::Missing);
                }
            };
        }
        Ok(Step::Found(here))
    }

    fn follow_link(&self, folder: Found, link: &str, links: &mut usize) -> Result<Found, Problem> {
        self.consult(link);
        *links += 1;
        if *links > limits::LINKS {
            return Err(Problem::new(link, "symbolic links lead in a circle"));
        }
        let target = String::from_utf8_lossy(&self.read(link, limits::MIB)?).into_owned();
        let step = if target.starts_with('/') { Step::Outside } else { self.follow(folder, &target, links)? };
        match step {
            Step::Found(found) => Ok(found),
            Step::Missing => Err(Problem::new(link, format!("the symbolic link's target {target:?} does not exist"))),
            Step::Outside => {
                Err(Problem::new(link, format!("the symbolic link's target {target:?} is outside the repository")))
            }
        }
    }

    /// The bytes of a file that was found.
    pub fn read(&self, file: &str, limit: u64) -> Result<Vec<u8>, Problem> {
        self.tree.read(file, limit).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => {
                Problem::new(file, format!("the file is larger than the limit of {} MiB", limit / limits::MIB))
            }
            _ => unreadable(file, &error),
        })
    }

    /// The bytes of a file that the reader parses itself, if there is such a file.
    pub fn settings(&self, file: &str) -> Result<Option<Vec<u8>>, Problem> {
        match self.find(file)? {
            Some(found) if !found.is_folder => self.read(&found.path, limits::SETTINGS_BYTES).map(Some),
            _ => Ok(None),
        }
    }

    /// Names the first part of a missing path that is absent, with the name that was probably meant.
    pub fn suggestion(&self, missing: &str) -> String {
        let (parent, name) = path::split(missing);
        match self.follow(Found { path: String::new(), is_folder: true }, parent, &mut 0) {
            Ok(Step::Found(found)) if found.is_folder => {
                let listing = self.list(&found.path).unwrap_or_default();
                crate::suggest::spelling(name, listing.iter().map(|entry| entry.name.as_str()))
            }
            Ok(Step::Missing) => self.suggestion(parent),
            _ => String::new(),
        }
    }

    fn consult(&self, path: &str) {
        self.consulted.borrow_mut().insert(path.to_owned());
    }

    /// The fewest paths that cover all that was looked at.
    pub fn consulted(&self) -> Vec<String> {
        let mut covering = Vec::<String>::new();
        for path in self.consulted.borrow().iter() {
            if !covering.iter().any(|folder| path::within(path, folder).is_some()) {
                covering.push(path.clone());
            }
        }
        covering
    }
}

enum Step {
    Found(Found),
    Missing,
    Outside,
}

fn unreadable(file: &str, error: &io::Error) -> Problem {
    Problem::new(file, format!("cannot be read: {error}")).transient()
}

/// The YAML documents of `file` that are not empty.
pub(crate) fn documents(file: &str, bytes: &[u8]) -> Result<Vec<yaml::Document>, Problem> {
    text::decode(bytes).and_then(|text| yaml::documents(&text)).map_err(|error| Problem::syntax(file, error))
}
