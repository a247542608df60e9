use std::{fs, io, path::PathBuf};

use super::{Entry, EntryKind, Tree};

/// A folder on disk, read as git would commit it: without `.git`, and without sockets or pipes.
#[derive(Clone, Debug)]
pub struct WorkingFolder {
    root: PathBuf,
}

impl WorkingFolder {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }
}

impl Tree for WorkingFolder {
    fn list(&self, folder: &str) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(self.root.join(folder))? {
            let entry = entry?;
            let kind = match entry.file_type()? {
                _ if entry.file_name() == ".git" => continue,
                kind if kind.is_symlink() => EntryKind::Link,
                kind if kind.is_dir() => EntryKind::Folder,
                kind if kind.is_file() => EntryKind::File,
                _ => continue,
            };
            entries.push(Entry { name: entry.file_name().to_string_lossy().into_owned(), kind, id: String::new() });
        }
        Ok(entries)
    }

    fn read(&self, file: &str, limit: u64) -> io::Result<Vec<u8>> {
        let file = self.root.join(file);
        match fs::symlink_metadata(&file)? {
            metadata if metadata.is_symlink() => Ok(fs::read_link(file)?.into_os_string().into_encoded_bytes()),
            metadata if metadata.len() > limit => Err(io::ErrorKind::FileTooLarge.into()),
            _ => fs::read(file),
        }
    }
}
