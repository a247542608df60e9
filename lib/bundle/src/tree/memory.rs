use std::{collections::BTreeMap, io};

use sha2::{Digest, Sha256};

use super::{Entry, EntryKind, Tree};
use crate::path;

/// Files held in memory, such as a downloaded chart.
#[derive(Clone, Debug, Default)]
pub struct MemoryTree {
    entries: BTreeMap<String, (EntryKind, Vec<u8>)>,
}

impl MemoryTree {
    pub fn new<P: Into<String>, B: Into<Vec<u8>>>(files: impl IntoIterator<Item = (P, B)>) -> Self {
        Self {
            entries: files.into_iter().map(|(path, bytes)| (path.into(), (EntryKind::File, bytes.into()))).collect(),
        }
    }

    pub fn with_link(mut self, path: &str, target: &str) -> Self {
        self.entries.insert(path.to_owned(), (EntryKind::Link, target.into()));
        self
    }
}

impl Tree for MemoryTree {
    fn list(&self, folder: &str) -> io::Result<Vec<Entry>> {
        let mut children = BTreeMap::<&str, (EntryKind, Sha256)>::new();
        let below = self.entries.range(folder.to_owned()..).take_while(|(path, _)| path.starts_with(folder));
        for (path, (kind, bytes)) in below {
            let Some(rest) = path::within(path, folder) else { continue };
            let (name, kind) = rest.split_once('/').map_or((rest, *kind), |(name, _)| (name, EntryKind::Folder));
            let (_, digest) = children.entry(name).or_insert_with(|| (kind, Sha256::new()));
            digest.update(format!("{rest}\0{}\0", bytes.len()));
            digest.update(bytes);
        }
        let entry = |(name, (kind, digest)): (&str, (_, Sha256))| Entry {
            name: name.to_owned(),
            kind,
            id: hex::encode(digest.finalize()),
        };
        Ok(children.into_iter().map(entry).collect())
    }

    fn read(&self, file: &str, limit: u64) -> io::Result<Vec<u8>> {
        match self.entries.get(file) {
            None => Err(io::ErrorKind::NotFound.into()),
            Some((_, bytes)) if bytes.len() as u64 > limit => Err(io::ErrorKind::FileTooLarge.into()),
            Some((_, bytes)) => Ok(bytes.clone()),
        }
    }
}
