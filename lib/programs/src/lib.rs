//! Finds a program on `PATH`, or else installs a pinned version from conda-forge into the user's cache.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

pub const ETCD: Program = Program::new("etcd", "etcd=3.4.16");
pub const ETCDCTL: Program = Program::new("etcdctl", "etcd=3.4.16");
pub const API_SERVER: Program = Program::new("kube-apiserver", KUBERNETES_SERVER);
pub const CONTROLLER_MANAGER: Program = Program::new("kube-controller-manager", KUBERNETES_SERVER);
pub const KUBECTL: Program = Program::new("kubectl", "kubernetes-client=1.34.3");
pub const HELM: Program = Program::new("helm", "kubernetes-helm=4.2.0");
pub const KUSTOMIZE: Program = Program::new("kustomize", "kustomize=5.8.1");
pub const SOPS: Program = Program::new("sops", "go-sops=3.13.1");
pub const AGE_KEYGEN: Program = Program::new("age-keygen", "age=1.3.1");
pub const OPENSSL: Program = Program::new("openssl", "openssl=3");
pub const ZSH: Program = Program::new("zsh", "zsh=5.9");
pub const FISH: Program = Program::new("fish", "fish=4.6.0");
pub const GITEA: Program = Program::new("gitea", "gitea=1.25.5");
pub const COSIGN: Program = Program::new("cosign", "cosign=3.0.4");
pub const GPG: Program = Program::new("gpg", "gnupg=2.5.18");
pub const SSH_KEYGEN: Program = Program::new("ssh-keygen", "openssh=10.5p1");

const KUBERNETES_SERVER: &str = "kubernetes-server=1.34.3";
const INSTALLERS: [&str; 3] = ["micromamba", "mamba", "conda"];

#[derive(Clone, Copy, Debug)]
pub struct Program {
    name: &'static str,
    package: &'static str,
}

impl Program {
    /// `package` is the conda-forge package that holds the program, as `name=version`.
    pub const fn new(name: &'static str, package: &'static str) -> Self {
        Self { name, package }
    }
}

/// The program's absolute path. Blocks while it is installed, with progress on standard error.
pub fn find(program: &Program) -> Result<PathBuf> {
    find_in(program, &env::var_os("PATH").unwrap_or_default(), cache_folder)
}

/// This process's `PATH`, extended so that it holds all of `programs`.
pub fn search_path(programs: &[Program]) -> Result<OsString> {
    let mut folders: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    for program in programs {
        let mut folder = find(program)?;
        folder.pop();
        if !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    Ok(env::join_paths(folders)?)
}

/// The program of that name on `PATH`, if there is one.
pub fn on_path(name: &str) -> Option<PathBuf> {
    first_executable(name, env::split_paths(&env::var_os("PATH")?))
}

fn find_in(program: &Program, path: &OsStr, cache: impl FnOnce() -> Result<PathBuf>) -> Result<PathBuf> {
    let Program { name, package } = program;
    if let Some(found) = first_executable(name, env::split_paths(path)) {
        return Ok(found);
    }
    let cache = cache()?;
    let prefix = cache.join(package.replace('=', "-"));
    // A conda environment cannot be moved into place, so a marker tells a whole one from an interrupted one.
    let marker = prefix.join(".complete");
    if !marker.exists() {
        let Some(installer) = INSTALLERS.iter().find_map(|name| first_executable(name, env::split_paths(path))) else {
            bail!(
                "{name} is not on PATH: install it, or install micromamba (https://mamba.readthedocs.io) so that \
                 {package} can be fetched from conda-forge"
            );
        };
        let _lock = lock(&cache).with_context(|| format!("failed to write to {}", cache.display()))?;
        if !marker.exists() {
            install(&installer, package, &prefix)?;
            File::create(&marker)?;
        }
    }
    first_executable(name, [prefix.join("bin"), prefix.join("sbin")])
        .with_context(|| format!("{package} has no program {name}; remove {} to install it again", prefix.display()))
}

/// One lock for all packages, because installers also share their download cache.
fn lock(cache: &Path) -> io::Result<File> {
    fs::create_dir_all(cache)?;
    let file = File::create(cache.join(".lock"))?;
    file.lock()?;
    Ok(file)
}

fn install(installer: &Path, package: &str, prefix: &Path) -> Result<()> {
    eprintln!("Installing {package} from conda-forge into {} (first use only)", prefix.display());
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    let mut command = Command::new(installer);
    command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    command.arg(prefix).arg(package).stdin(Stdio::null());
    if io::stderr().is_terminal() {
        command.stdout(io::stderr());
    }
    let output = command.output().with_context(|| format!("failed to run {}", installer.display()))?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{} failed to install {package}: {}", installer.display(), stderr.trim());
    Ok(())
}

fn cache_folder() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = chosen.or_else(|| Some(env::home_dir()?.join(".cache"))).context("set HOME or XDG_CACHE_HOME")?;
    Ok(cache.join("fleet-sandbox"))
}

fn first_executable(name: &str, folders: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    let is_executable =
        |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    let found = folders.into_iter().map(|folder| folder.join(name)).find(is_executable)?;
    std::path::absolute(found).ok()
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    const TOOL: Program = Program::new("tool", "tool=1.0");
    /// Notes each call, and fills the prefix, which is the seventh argument.
    const WORKING_INSTALLER: &str = r#"echo "$8" >>"${7%/*}/calls"; mkdir -p "$7/bin"; cp "$0" "$7/bin/tool""#;

    struct Machine(TempDir);

    impl Machine {
        fn with(scripts: &[(&str, &str)]) -> Self {
            let machine = Self(TempDir::new().unwrap());
            scripts.iter().for_each(|(name, script)| machine.add(name, script));
            machine
        }

        /// A child writes the file: one that this process has open for writing, as another test forks, cannot run.
        fn add(&self, name: &str, script: &str) {
            let write = r#"printf '#!/bin/sh\nPATH=/usr/bin:/bin\n%s\n' "$1" >"$0" && chmod +x "$0""#;
            let status = Command::new("sh").args(["-c", write]).arg(self.0.path().join(name)).arg(script).status();
            assert!(status.unwrap().success());
        }

        fn find(&self) -> Result<PathBuf> {
            find_in(&TOOL, self.0.path().as_os_str(), || Ok(self.0.path().join("cache")))
        }
    }

    #[test]
    fn a_program_on_path_wins() {
        let machine = Machine::with(&[("tool", ""), ("micromamba", "exit 1")]);
        assert_eq!(machine.find().unwrap(), machine.0.path().join("tool"));
    }

    #[test]
    fn without_an_installer_one_sentence_says_what_to_install() {
        let message = Machine::with(&[]).find().unwrap_err().to_string();
        assert!(message.starts_with("tool is not on PATH: install it, or install micromamba"), "{message}");
    }

    #[test]
    fn callers_at_once_install_once() {
        let machine = Machine::with(&[("conda", WORKING_INSTALLER)]);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert!(machine.find().unwrap().ends_with("cache/tool-1.0/bin/tool")));
            }
        });
        assert_eq!(fs::read_to_string(machine.0.path().join("cache/calls")).unwrap(), "tool=1.0\n");
    }

    #[test]
    fn an_interrupted_install_is_done_again() {
        let broken = r#"mkdir -p "$7/bin"; cp "$0" "$7/bin/tool"; echo no network >&2; exit 1"#;
        let machine = Machine::with(&[("mamba", broken)]);
        assert!(machine.find().unwrap_err().to_string().ends_with("failed to install tool=1.0: no network"));
        machine.add("micromamba", WORKING_INSTALLER);
        assert!(fs::read_to_string(machine.find().unwrap()).unwrap().contains("calls"));
    }
}
