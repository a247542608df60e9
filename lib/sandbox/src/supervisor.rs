//! Ties processes and a temporary folder to the life of this program.
//!
//! Destructors are not enough: they run neither for statics nor on SIGKILL. So two shells wait on a pipe whose
//! other end only this program holds, and clean up when the kernel closes it.

use std::fs::{self, File};
use std::io::{self, PipeWriter};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use crate::process::Process;

const FOLDER_PREFIX: &str = "kube-sandbox-";
const OWNER_FILE: &str = "owner.lock";

/// Leads the process group that every child joins, so that the group's ID stays ours while children come and go.
const LEADER: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";
/// Stands outside the group, to outlive it. A dying process may still create a file, hence the second try.
const JANITOR: &str =
    r#"trap '' HUP INT TERM; read -r _; kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#;

pub struct Supervisor {
    folder: PathBuf,
    logs: PathBuf,
    group: i32,
    lifeline: Option<PipeWriter>,
    watchdogs: [Child; 2],
    _owner: File,
}

impl Supervisor {
    pub fn start(logs: Option<PathBuf>) -> Result<Self> {
        let parent = std::path::absolute(std::env::temp_dir())?;
        remove_abandoned(&parent);
        let folder = tempfile::Builder::new()
            .prefix(FOLDER_PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(&parent)
            .with_context(|| format!("failed to create a folder in {}", parent.display()))?;
        let owner = claim(folder.path())?;
        let logs = logs.unwrap_or_else(|| folder.path().join("logs"));
        fs::create_dir_all(&logs).with_context(|| format!("failed to create {}", logs.display()))?;

        let (reader, lifeline) = io::pipe()?;
        let leader = shell(LEADER).stdin(reader.try_clone()?).spawn().context("failed to run /bin/sh")?;
        let group = i32::try_from(leader.id())?;
        let janitor = shell(JANITOR).arg(group.to_string()).arg(folder.path()).stdin(reader).spawn()?;
        let watchdogs = [janitor, leader];
        Ok(Self { folder: folder.keep(), logs, group, lifeline: Some(lifeline), watchdogs, _owner: owner })
    }

    pub fn spawn(&self, name: &str, mut command: Command) -> Result<Process> {
        self.tie(&mut command);
        Process::spawn(command, self.logs.join(format!("{name}.log")))
    }

    pub fn tie(&self, command: &mut Command) {
        command.process_group(self.group);
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn logs(&self) -> &Path {
        &self.logs
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.lifeline = None;
        for watchdog in &mut self.watchdogs {
            let _ = watchdog.wait();
        }
    }
}

/// A shell in a process group of its own, which Ctrl-C does not reach.
fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "sandbox-watchdog"]).process_group(0).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// Marks the folder as in use. The file gets its name only once it is locked, so no sweep sees it unlocked.
fn claim(folder: &Path) -> Result<File> {
    let file = tempfile::NamedTempFile::new_in(folder)?;
    file.as_file().lock()?;
    Ok(file.persist(folder.join(OWNER_FILE))?)
}

/// Removes the folders of sandboxes whose watchdogs died with them, as in a power cut.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_sandbox = entry.file_name().to_string_lossy().starts_with(FOLDER_PREFIX);
        if is_sandbox && File::open(entry.path().join(OWNER_FILE)).is_ok_and(|owner| owner.try_lock().is_ok()) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn closing_the_pipe_ends_children_and_grandchildren_and_removes_the_folder() {
        let mut supervisor = Supervisor::start(None).unwrap();
        let (mut output, writer) = io::pipe().unwrap();
        let mut family = Command::new("sh");
        family.args(["-c", "sleep 600 & echo; sleep 600"]).process_group(supervisor.group).stdout(writer);
        let mut child = family.spawn().unwrap();
        drop(family);
        output.read_exact(&mut [0]).unwrap();

        // This is all that happens when the program is killed.
        supervisor.lifeline = None;

        // The output ends only when every process that holds it has ended.
        output.read_to_end(&mut Vec::new()).unwrap();
        assert!(!child.wait().unwrap().success());
        supervisor.watchdogs[0].wait().unwrap();
        assert!(!supervisor.folder().exists());
    }

    #[test]
    fn only_abandoned_sandbox_folders_are_swept() {
        let parent = tempfile::tempdir().unwrap();
        let [live, abandoned, foreign] = ["kube-sandbox-a", "kube-sandbox-b", "other"].map(|n| parent.path().join(n));
        for folder in [&live, &abandoned, &foreign] {
            fs::create_dir(folder).unwrap();
        }
        let _owner = claim(&live).unwrap();
        for folder in [&abandoned, &foreign] {
            fs::write(folder.join(OWNER_FILE), "").unwrap();
        }
        remove_abandoned(parent.path());
        assert_eq!([live.exists(), abandoned.exists(), foreign.exists()], [true, false, true]);
    }
}
