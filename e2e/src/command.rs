//! Finding the project's programs, and running commands to their end.

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Once;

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

/// Runs fleetctl in a folder, with no hub to ask.
#[track_caller]
pub fn offline(folder: impl AsRef<Path>, arguments: &str) -> Output {
    run(Command::new(program("fleetctl")).args(arguments.split(' ')).current_dir(&folder).env("KUBECONFIG", "absent"))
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
    static BUILD: Once = Once::new();
    BUILD.call_once(build_programs);
    let path = build_folder().join(name);
    assert!(path.exists(), "{} is not built: run the tests through cargo", path.display());
    path
}

/// Cargo builds no other package's programs for a test, so `cargo test -p fleet-e2e` would run old ones.
fn build_programs() {
    let Some(cargo) = std::env::var_os("CARGO") else { return };
    let folder = build_folder();
    let profile = if folder.ends_with("debug") { "dev".as_ref() } else { folder.file_name().unwrap() };
    let mut command = Command::new(cargo);
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--quiet", "--workspace", "--bins"]);
    command.arg("--profile").arg(profile).arg("--target-dir").arg(folder.parent().unwrap());
    if cfg!(debug_assertions) {
        // With a test among the targets, features are those of `cargo test --workspace`, and nothing is built twice.
        command.arg("--test=start");
    }
    // Cargo sets these for the test. Some build scripts run again whenever they change.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    assert!(command.status().unwrap().success(), "the programs do not build");
}

/// Test binaries are in `deps` below it.
pub(crate) fn build_folder() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
}

/// git, deaf to the user's configuration.
pub fn git() -> Command {
    let mut command = Command::new("git");
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("GIT_CONFIG_NOSYSTEM", "1");
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "Test").env(format!("GIT_{role}_EMAIL"), "test@example.test");
    }
    command
}
