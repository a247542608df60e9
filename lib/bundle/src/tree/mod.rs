//! The files of a repository, wherever they are kept.

mod cached;
mod memory;
mod working;

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

pub use cached::CachedTree;
pub use memory::MemoryTree;
pub use working::WorkingFolder;

/// The contents of files, by path.
pub type Files = BTreeMap<String, Vec<u8>>;

/// One state of a repository. Paths are relative to its root, which is `""`.
///
/// Callers ask only for paths that a listing showed them, and follow links themselves.
pub trait Tree {
    fn list(&self, folder: &str) -> io::Result<Vec<Entry>>;

    /// The entries that git would check out, sorted by name.
    fn sorted_list(&self, folder: &str) -> io::Result<Rc<[Entry]>> {
        let mut entries = self.list(folder)?;
        entries.retain(|entry| !matches!(entry.name.as_str(), "" | "." | ".." | ".git") && !entry.name.contains('/'));
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries.into())
    }

    /// A file's bytes or a link's target. More than `limit` bytes is [`io::ErrorKind::FileTooLarge`].
    fn read(&self, file: &str, limit: u64) -> io::Result<Vec<u8>>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub kind: EntryKind,
    /// Changes whenever the content, or anything below a folder, does. Empty if the tree cannot tell.
    pub id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File,
    Link,
    /// A submodule is a folder too.
    Folder,
}
