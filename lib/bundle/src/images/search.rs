//! Searches the folders of a GitRepo for markers, and gives each its scan.

use std::collections::BTreeSet;

use fleet_gocompat::{sops, text};

use super::declarations::Resolution;
use super::markers::{self, Marker, STEM};
use super::{Declarations, Scan};
use crate::repository::{Found, Repository};
use crate::{EntryKind, Problem, Tree, limits, path};

#[derive(Debug, Default)]
pub struct MarkedFiles {
    pub(super) files: Vec<MarkedFile>,
    /// The markers that cannot be honoured, and the files that could not be read.
    pub problems: Vec<Problem>,
}

#[derive(Debug)]
pub(super) struct MarkedFile {
    pub path: String,
    /// All its bytes, with any byte-order mark.
    pub text: String,
    /// In the order of the file.
    pub values: Vec<MarkedValue>,
}

#[derive(Debug)]
pub(super) struct MarkedValue {
    pub line: usize,
    pub marker: Marker,
    pub scan: Scan,
}

struct Search<'a> {
    repository: Repository<'a>,
    declarations: &'a Declarations,
    made_by_hand: &'a [Scan],
    submodules: Vec<String>,
    found: MarkedFiles,
}

impl MarkedFiles {
    /// `made_by_hand` are the GitRepo's ImageScans that no `fleet.yaml` declares.
    pub fn search(tree: &dyn Tree, declarations: &Declarations, made_by_hand: &[Scan]) -> Self {
        let repository = Repository::new(tree);
        let submodules = submodules(&repository);
        let mut search = Search { repository, declarations, made_by_hand, submodules, found: Self::default() };
        for file in search.yaml_files() {
            if let Err(problem) = search.read(&file) {
                search.note(problem);
            }
        }
        search.found
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }
}

impl Search<'_> {
    /// By their paths without links. A link may lead out of the GitRepo's folders.
    fn yaml_files(&mut self) -> BTreeSet<String> {
        let mut due: Vec<_> = self.declarations.folders.iter().filter_map(|folder| self.follow(folder)).collect();
        let mut folders = BTreeSet::new();
        let mut files = BTreeSet::new();
        while let Some(Found { path: here, is_folder }) = due.pop() {
            if !is_folder {
                if path::has_extension(&here, &["yaml", "yml"]) {
                    files.insert(here);
                }
                continue;
            }
            if folders.len() > limits::SEARCHED_FOLDERS || !folders.insert(here.clone()) {
                continue;
            }
            let listing = self.repository.list(&here).map_err(|problem| self.note(problem)).unwrap_or_default();
            for entry in listing.iter() {
                let child = path::join(&here, &entry.name);
                match entry.kind {
                    EntryKind::Link => due.extend(self.follow(&child)),
                    kind => due.push(Found { path: child, is_folder: kind == EntryKind::Folder }),
                }
            }
        }
        files
    }

    fn follow(&mut self, wanted: &str) -> Option<Found> {
        self.repository.find(wanted).map_err(|problem| self.note(problem)).ok().flatten()
    }

    /// A broken link or a file that is too large is reported with its bundle, if that needs it.
    fn note(&mut self, problem: Problem) {
        if problem.transient {
            self.found.problems.push(problem);
        }
    }

    fn read(&mut self, file: &str) -> Result<(), Problem> {
        let bytes = self.repository.read(file, limits::FILE_BYTES)?;
        let as_utf_8 = str::from_utf8(&bytes).ok();
        let text = match as_utf_8 {
            Some(text) => text.into(),
            None => text::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes)),
        };
        if !text.contains(STEM) {
            return Ok(());
        }
        let obstacle = if as_utf_8.is_some() { self.obstacle(file, &text) } else { Some("save the file as UTF-8") };
        let mut values = Vec::new();
        for (line, marker) in markers::find(&text) {
            let mut refuse = |cause: &str| {
                self.found.problems.push(Problem::new(file, format!("this marker has no effect: {cause}")).at(line));
            };
            match obstacle.map_or(marker, Err) {
                Ok(marker) => match self.declarations.resolve(file, &marker.tag_name, self.made_by_hand) {
                    Resolution::Scan(scan) => values.push(MarkedValue { line, marker, scan: scan.clone() }),
                    Resolution::Unusable => {}
                    Resolution::Fault(cause) => refuse(&cause),
                },
                Err(cause) => refuse(cause),
            }
        }
        if !values.is_empty() {
            self.found.files.push(MarkedFile { path: file.to_owned(), text: text.into_owned(), values });
        }
        Ok(())
    }

    /// Why no value of the file may be changed.
    fn obstacle(&self, file: &str, text: &str) -> Option<&'static str> {
        let lies_in = |folders: &[String]| folders.iter().any(|folder| path::within(file, folder).is_some());
        if !lies_in(&self.declarations.folders) {
            Some("the file lies outside the GitRepo's paths, and only a link leads to it")
        } else if lies_in(&self.submodules) {
            Some("the file belongs to a submodule")
        } else if sops::format_of(text).is_some() {
            Some("SOPS encrypted the file, and would refuse it after a change")
        } else {
            None
        }
    }
}

/// Their paths, since a [`Tree`] shows them as folders.
fn submodules(repository: &Repository) -> Vec<String> {
    let listed = repository.settings(".gitmodules").ok().flatten().unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let settings = listed.lines().filter_map(|line| line.split_once('='));
    let paths = settings.filter(|(key, _)| key.trim().eq_ignore_ascii_case("path"));
    paths.filter_map(|(_, value)| path::resolve("", value.trim().trim_matches('"'))).collect()
}
