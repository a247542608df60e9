//! A git repository that the test commits to and the controller fetches.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use crate::Files;
use crate::command::git;
use crate::origin::Origin;

/// Its first branch is `master`.
#[derive(Clone)]
pub struct Repository {
    pub url: String,
    /// The working tree.
    pub folder: PathBuf,
    name: String,
    origin: Arc<Origin>,
}

impl Repository {
    #[track_caller]
    pub(crate) fn create(origin: &Arc<Origin>, name: &str) -> Self {
        let folder = origin.root.join(name);
        assert!(fs::create_dir(&folder).is_ok(), "another test already uses the name {name}");
        let url = format!("{}/{name}", origin.url);
        let repository = Self { url, folder, name: name.to_owned(), origin: origin.clone() };
        repository.git(&["init", "--template=", "--initial-branch=master"]);
        repository
    }

    /// Puts the files into the working tree.
    #[track_caller]
    pub fn write(&self, files: Files) {
        files.write_into(&self.folder);
    }

    /// Writes the files, commits all changes in the working tree, and returns the commit.
    #[track_caller]
    pub fn commit(&self, files: Files) -> String {
        self.write(files);
        self.git(&["add", "--all", "--force"]);
        self.git(&["commit", "--allow-empty", "--message=Change the files"]);
        self.head()
    }

    /// Commits a tree of exactly these files.
    #[track_caller]
    pub fn replace(&self, files: Files) -> String {
        self.git(&["rm", "-r", "--ignore-unmatch", "."]);
        self.commit(files)
    }

    /// Commits the removal of files or folders.
    #[track_caller]
    pub fn remove(&self, paths: &[&str]) -> String {
        self.git(&[&["rm", "-r", "--"], paths].concat());
        self.commit(Files::default())
    }

    #[track_caller]
    pub fn head(&self) -> String {
        self.git(&["rev-parse", "HEAD"])
    }

    /// Runs git in the working tree and returns its trimmed output.
    #[track_caller]
    pub fn git(&self, arguments: &[&str]) -> String {
        let output = git().current_dir(&self.folder).args(arguments).output().expect("git must be installed");
        assert!(output.status.success(), "git {arguments:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// While it is down, the server answers 503 for it, and for files served under its name.
    pub fn set_down(&self, is_down: bool) {
        self.origin.traffic.lock().entry(self.name.clone()).or_default().is_down = is_down;
    }

    /// How many HTTP requests have come for it.
    pub fn requests(&self) -> usize {
        self.origin.traffic.lock().get(&self.name).map_or(0, |traffic| traffic.requests)
    }
}
