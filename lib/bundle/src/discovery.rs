//! Which folders of a repository are bundles, and what each is called.

use std::collections::{BTreeMap, BTreeSet};

use fleet_crds::{GitRepo, GitRepoSpec, names};
use fleet_gocompat::text;

use crate::{
    Entry, EntryKind, Problem, Tree, fleet_yaml, limits, path,
    repository::{Found, Repository},
};

/// A folder that becomes one Bundle.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Folder {
    /// From the repository's root, which is `""`.
    pub path: String,
    /// The file that stands in for `fleet.yaml`, relative to the folder; mostly empty.
    pub options_file: String,
    pub bundle_name: String,
}

#[derive(Clone, Debug, Default)]
pub struct Discovery {
    pub folders: Vec<Folder>,
    /// With any of these, `folders` is incomplete, and no Bundle may be pruned for being absent from it.
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

/// Finds the bundles that a GitRepo's `paths` or `bundles` select.
pub fn discover(tree: &dyn Tree, gitrepo: &GitRepo) -> Discovery {
    let repository = Repository::new(tree);
    let mut search = Search { repository: &repository, found: BTreeSet::new(), searched: 0, warnings: Vec::new() };
    let spec = &gitrepo.spec;
    let paths = if spec.paths.is_empty() { &[".".to_owned()][..] } else { &spec.paths };
    let mut problems: Vec<Problem> = if spec.bundles.is_empty() {
        paths.iter().filter_map(|pattern| search.path(pattern).err()).collect()
    } else {
        spec.bundles.iter().filter_map(|listed| search.listed(&listed.base, &listed.options).err()).collect()
    };
    problems.extend(path_beside_bundles(spec));
    if search.found.is_empty() && problems.is_empty() {
        let message = format!("no resource found at the following paths to deploy: [{}]", paths.join(" "));
        return Discovery { problems: vec![Problem::new("", message)], ..Discovery::default() };
    }

    let gitrepo_name = gitrepo.metadata.name.as_deref().unwrap_or_default();
    let mut by_name = BTreeMap::<String, Vec<Folder>>::new();
    for (path, options_file) in search.found {
        // Options that cannot be read are reported when the folder is.
        let bundle_name = fleet_yaml::chosen_name(&repository, &path, &options_file)
            .unwrap_or_else(|| derived_name(gitrepo_name, &path, &options_file));
        by_name.entry(bundle_name.clone()).or_default().push(Folder { path, options_file, bundle_name });
    }
    let mut folders = Vec::new();
    for claimants in by_name.into_values() {
        match claimants.as_slice() {
            [first, _, ..] => problems.push(clash(&repository, first, &claimants)),
            _ => folders.extend(claimants),
        }
    }
    folders.sort();
    search.warnings.sort();
    search.warnings.dedup();
    Discovery { folders, problems, warnings: search.warnings }
}

/// `bundles` replaces the search, so a path that none of them lies in would not be deployed.
fn path_beside_bundles(spec: &GitRepoSpec) -> Option<Problem> {
    let holds_a_bundle = |pattern: &&String| {
        let folder = path::resolve("", pattern).unwrap_or_default();
        let mut bases = spec.bundles.iter().filter_map(|listed| path::resolve("", &listed.base));
        bases.any(|base| path::within(&base, &folder).is_some())
    };
    if spec.bundles.is_empty() {
        return None;
    }
    let unsearched = spec.paths.iter().find(|pattern| !holds_a_bundle(pattern))?;
    Some(Problem::new(
        unsearched,
        "paths is not searched beside bundles; list this folder in bundles, or remove it from paths",
    ))
}

pub(crate) fn derived_name(gitrepo: &str, folder: &str, options_file: &str) -> String {
    let stem =
        options_file.rsplit_once('.').filter(|(_, end)| !end.contains('/')).map_or(options_file, |(stem, _)| stem);
    let joined = path::join(gitrepo, folder);
    names::safe_name(&path::resolve(&joined, stem).unwrap_or(joined))
}

fn clash(repository: &Repository, first: &Folder, claimants: &[Folder]) -> Problem {
    let place = |folder: &Folder| path::shown(&path::join(&folder.path, &folder.options_file)).to_owned();
    let message = format!(
        "{} give the same bundle name {:?}, so none of them is read; set a different `name` in fleet.yaml",
        claimants.iter().map(place).collect::<Vec<_>>().join(" and "),
        first.bundle_name
    );
    match fleet_yaml::read(repository, &first.path, &first.options_file, &mut Vec::new()) {
        Ok((_, key_lines)) => key_lines.problem("/name", message),
        Err(_) => Problem::new(place(first), message),
    }
}

struct Search<'a> {
    repository: &'a Repository<'a>,
    /// Folders with their options files.
    found: BTreeSet<(String, String)>,
    searched: usize,
    warnings: Vec<Problem>,
}

impl Search<'_> {
    fn listed(&mut self, base: &str, options_file: &str) -> Result<(), Problem> {
        let folder = inside(base)?;
        self.existing(&folder, base)?;
        self.found.insert((folder, options_file.to_owned()));
        Ok(())
    }

    fn path(&mut self, pattern: &str) -> Result<(), Problem> {
        let mut deploys_something = false;
        let mut skipped = Vec::new();
        for (folder, found) in self.expand(pattern)? {
            let below = self.walk(&folder, &found.path, 0)?;
            if below.unclaimed_yaml {
                self.found.insert((folder, String::new()));
            }
            if below.unclaimed_yaml || below.bundles {
                deploys_something = true;
            } else {
                skipped.extend(below.other_files);
            }
        }
        if let Some(file) = skipped.iter().find(|file| self.is_meant_to_deploy(file)) {
            let message = "this would not be deployed: JSON manifests need a fleet.yaml or a YAML file beside them, \
                           and Jsonnet is not supported";
            return Err(Problem::new(file, message));
        }
        match skipped.first() {
            _ if deploys_something => {}
            Some(file) if pattern != "." => {
                return Err(Problem::new(pattern, format!("this path holds no YAML file, only others such as {file}")));
            }
            _ => self.warnings.push(Problem::new(pattern, "this path holds no YAML file, so it deploys nothing")),
        }
        Ok(())
    }

    fn is_meant_to_deploy(&self, file: &str) -> bool {
        let is_manifest = |text: &str| text.contains("\"apiVersion\"") && text.contains("\"kind\"");
        let content = || self.repository.settings(file).ok().flatten().unwrap_or_default();
        path::has_extension(file, &["jsonnet"])
            || (path::has_extension(file, &["json"]) && text::decode(&content()).is_ok_and(|text| is_manifest(&text)))
    }

    /// The folders that an entry of `paths` stands for.
    fn expand(&self, pattern: &str) -> Result<Vec<(String, Found)>, Problem> {
        const SPECIAL: [char; 4] = ['*', '?', '[', '\\'];
        let cleaned = inside(pattern)?;
        if !cleaned.contains(SPECIAL) {
            return Ok(vec![(cleaned.clone(), self.existing(&cleaned, pattern)?)]);
        }
        let mut matches = vec![(String::new(), Found { path: String::new(), is_folder: true })];
        for part in cleaned.split('/') {
            let part = path::path_pattern(part).map_err(|message| Problem::new(pattern, message))?;
            for (folder, found) in std::mem::take(&mut matches) {
                for entry in self.repository.list(&found.path)?.iter().filter(|entry| part.is_match(&entry.name)) {
                    let child = path::join(&folder, &entry.name);
                    match self.repository.find(&child) {
                        Ok(Some(found)) if found.is_folder => matches.push((child, found)),
                        Err(problem) if problem.transient => return Err(problem),
                        // A broken link that a pattern happens to match is no folder, and hides no other.
                        _ => {}
                    }
                }
                if matches.len() > limits::SEARCHED_FOLDERS {
                    return Err(too_many(pattern));
                }
            }
        }
        if matches.is_empty() {
            return Err(Problem::new(pattern, "no folder of the repository matches this path"));
        }
        Ok(matches)
    }

    fn existing(&self, folder: &str, written: &str) -> Result<Found, Problem> {
        match self.repository.find(folder)? {
            Some(_) if path::split(folder).1.starts_with('.') => {
                Err(Problem::new(written, "a folder whose name starts with a dot is not deployed; rename it"))
            }
            Some(found) if found.is_folder => Ok(found),
            Some(_) => Err(Problem::new(written, "this path is a file; name the folder that holds it")),
            None => {
                let suggestion = self.repository.suggestion(folder);
                Err(Problem::new(written, format!("this path does not exist in the repository{suggestion}")))
            }
        }
    }

    /// Notes the folders with a `fleet.yaml`. `actual` is `folder` without links; further links are not searched.
    fn walk(&mut self, folder: &str, actual: &str, depth: usize) -> Result<Subtree, Problem> {
        self.searched += 1;
        if self.searched > limits::SEARCHED_FOLDERS {
            return Err(too_many(""));
        }
        if depth > limits::DEPTH {
            return Err(Problem::new(folder, format!("folders are nested more than {} deep", limits::DEPTH)));
        }
        let listing = self.repository.list(actual)?;
        let mut below = Subtree::default();
        for Entry { name, kind, .. } in listing.iter() {
            if *kind == EntryKind::Folder {
                let inner = self.walk(&path::join(folder, name), &path::join(actual, name), depth + 1)?;
                below.bundles |= inner.bundles;
                below.unclaimed_yaml |= inner.unclaimed_yaml;
                below.other_files.extend(inner.other_files);
            } else if path::has_extension(name, &["yaml", "yml"]) {
                below.unclaimed_yaml = true;
            } else if !name.starts_with('.') && !below.bundles && !below.unclaimed_yaml {
                below.other_files.push(path::join(folder, name));
            }
        }
        if fleet_yaml::among(&listing).is_some() {
            self.found.insert((folder.to_owned(), String::new()));
            below = Subtree { bundles: true, ..Subtree::default() };
        }
        Ok(below)
    }
}

#[derive(Default)]
struct Subtree {
    bundles: bool,
    /// Some YAML file lies outside every folder with a `fleet.yaml`.
    unclaimed_yaml: bool,
    /// Complete only if there is neither of those.
    other_files: Vec<String>,
}

fn inside(written: &str) -> Result<String, Problem> {
    path::resolve("", written).ok_or_else(|| Problem::new(written, "this path leads out of the repository"))
}

fn too_many(pattern: &str) -> Problem {
    Problem::new(pattern, format!("more than {} folders are to be searched; narrow `paths`", limits::SEARCHED_FOLDERS))
}
