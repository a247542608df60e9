//! The branches and tags of a remote, and the commit that a reference means among them.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use git2::Oid;

use crate::Error;
use crate::transport::Advertisement;

const BRANCHES: &str = "refs/heads/";
const TAGS: &str = "refs/tags/";

/// What a user asks to follow.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reference {
    /// `master` if it exists, else the remote's default branch.
    MasterOrDefault,
    /// The remote's default branch.
    Head,
    Branch(String),
    /// A tag or a full commit ID.
    Revision(String),
    /// A tag, a branch or a full commit ID, in that order.
    Any(String),
}

impl Reference {
    /// The target of a full commit ID, which needs no listing and never moves.
    pub fn pinned(&self) -> Option<Target> {
        match self {
            Self::Revision(id) | Self::Any(id) if id.len() == 40 => Some(Target::pin(Oid::from_str(id).ok()?)),
            _ => None,
        }
    }
}

/// A commit, and the ref under which the server offers it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub(crate) commit: Oid,
    pub(crate) name: Option<String>,
    /// The tag object that the ref points to, if it is an annotated tag.
    pub(crate) tag: Option<Oid>,
}

impl Target {
    pub(crate) fn pin(commit: Oid) -> Self {
        Self { commit, name: None, tag: None }
    }

    /// `None` if it was not found as a branch.
    pub fn branch(&self) -> Option<String> {
        Some(self.name.as_ref()?.strip_prefix(BRANCHES)?.to_owned())
    }

    pub(crate) fn tag_name(&self) -> Option<String> {
        Some(self.name.as_ref()?.strip_prefix(TAGS)?.to_owned())
    }

    /// What must be in the cache. A tag object brings its commit.
    pub(crate) fn object(&self) -> Oid {
        self.tag.unwrap_or(self.commit)
    }

    pub fn commit(&self) -> String {
        self.commit.to_string()
    }
}

/// The branches and tags of a remote at one moment.
#[derive(Default)]
pub struct Refs {
    commits: BTreeMap<String, Oid>,
    tag_objects: BTreeMap<String, Oid>,
    default_branch: Option<String>,
    pub(crate) advertisement: Option<Advertisement>,
}

impl Refs {
    pub(crate) fn of(heads: &[git2::RemoteHead]) -> Self {
        let mut refs = Self::default();
        for head in heads {
            // git2 panics on a name that is not UTF-8. No GitRepo can ask for such a ref.
            let Ok(name) = catch_unwind(AssertUnwindSafe(|| head.name())) else { continue };
            // An annotated tag is followed by its commit, under the same name with this suffix.
            let is_peeled = name.ends_with("^{}");
            let name = name.trim_end_matches("^{}");
            if is_peeled && let Some(tag) = refs.commits.get(name) {
                refs.tag_objects.insert(name.to_owned(), *tag);
            }
            if name == "HEAD" {
                refs.default_branch = head.symref_target().map(str::to_owned);
            }
            if name == "HEAD" || name.starts_with(BRANCHES) || name.starts_with(TAGS) {
                refs.commits.insert(name.to_owned(), head.oid());
            }
        }
        refs
    }

    pub fn resolve(&self, reference: &Reference) -> Result<Target, Error> {
        if let Some(target) = reference.pinned() {
            return Ok(target);
        }
        if self.commits.is_empty() {
            return Err(Error::Empty);
        }
        let no_revision =
            |name: &String| Error::NoRevision { name: name.clone(), is_branch: self.branch(name).is_some() };
        match reference {
            Reference::MasterOrDefault => self.branch("master").map_or_else(|| self.head(), Ok),
            Reference::Head => self.head(),
            Reference::Branch(name) => self
                .branch(name)
                .ok_or_else(|| Error::NoBranch { name: name.clone(), branches: self.describe_branches() }),
            Reference::Revision(name) => self.find(TAGS, name).ok_or_else(|| no_revision(name)),
            Reference::Any(name) => {
                self.find(TAGS, name).or_else(|| self.branch(name)).ok_or_else(|| no_revision(name))
            }
        }
    }

    /// Whether some branch or tag stands at the commit.
    pub fn has_tip(&self, commit: &str) -> bool {
        Oid::from_str(commit).is_ok_and(|commit| self.tip(commit).is_some())
    }

    /// A ref that points at the commit, which can then be fetched without history.
    pub(crate) fn tip(&self, commit: Oid) -> Option<String> {
        self.commits.iter().rev().find(|(_, id)| **id == commit).map(|(name, _)| name.clone())
    }

    fn head(&self) -> Result<Target, Error> {
        let default_branch = self.default_branch.as_deref().unwrap_or("HEAD");
        if let Some(target) = self.find("", default_branch) {
            return Ok(target);
        }
        // A bare repository's HEAD often names a branch that was never pushed.
        let only_branch = match self.branches().collect::<Vec<_>>()[..] {
            [name] => self.branch(name),
            _ => None,
        };
        only_branch.ok_or_else(|| Error::NoDefaultBranch { branches: self.describe_branches() })
    }

    fn branch(&self, name: &str) -> Option<Target> {
        self.find(BRANCHES, name)
    }

    fn find(&self, prefix: &str, name: &str) -> Option<Target> {
        let name = format!("{prefix}{}", name.strip_prefix(prefix).unwrap_or(name));
        Some(Target { commit: *self.commits.get(&name)?, tag: self.tag_objects.get(&name).copied(), name: Some(name) })
    }

    fn branches(&self) -> impl Iterator<Item = &str> {
        self.commits.keys().filter_map(|name| name.strip_prefix(BRANCHES))
    }

    fn describe_branches(&self) -> String {
        let shown: Vec<_> = self.branches().take(5).map(|name| format!("{name:?}")).collect();
        match self.branches().count() {
            0 => "no branch".into(),
            count if count > shown.len() => format!("{} and more", shown.join(", ")),
            _ => shown.join(", "),
        }
    }
}
