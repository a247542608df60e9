//! Finding the project's programs, and running commands to their end.

use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::waiting::{PATIENCE, poll};

#[derive(Debug)]
pub struct Output {
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    command: String,
}

impl Output {
    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.code == 0, "{} ended with {}:\n{}{}", self.command, self.code, self.stdout, self.stderr);
        self.stdout
    }
}

/// Runs a command with no input. One that never ends fails the test.
#[track_caller]
pub fn run(command: &mut Command) -> Output {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let shown = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
    let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdin(Stdio::null()).stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("failed to run {shown}: {error}"));
    let ended = poll(2 * PATIENCE, || child.try_wait().unwrap()).is_some();
    child.kill().unwrap();
    let code = child.wait().unwrap().code().unwrap_or(-1);
    let [stdout, stderr] = files.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    assert!(ended, "{shown} did not end:\n{stdout}{stderr}");
    Output { code, stdout, stderr, command: shown }
}

/// The path of `fleet-controller`, `fleet-agent` or `fleetctl`.
#[track_caller]
pub fn program(name: &str) -> PathBuf {
    let path = build_folder().join(name);
    assert!(path.exists(), "{} is not built: run `cargo build --workspace` first", path.display());
    path
}

/// Test binaries are in `deps` below it.
pub(crate) fn build_folder() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}
