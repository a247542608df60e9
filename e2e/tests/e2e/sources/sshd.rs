//! OpenSSH's server on loopback, which serves git to the current user.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use fleet_e2e::*;
use fleet_sandbox::programs::{self, Program, SSH_KEYGEN};
use nix::unistd::{Uid, User};

const SSHD: Program = Program::new("sshd", "openssh=10.5p1");
const NSS_WRAPPER: Program = Program::new("nss_wrapper.pl", "nss_wrapper=1.1.16");

pub const KEY_TYPES: [&str; 3] = ["ed25519", "ecdsa", "rsa"];

pub struct Sshd {
    folder: PathBuf,
    port: Port,
    _process: Process,
}

impl Sshd {
    /// It has a host key of each type, and lets in a client key of each type.
    pub fn start() -> Self {
        let folder = world().scratch();
        let port = Port::reserve().unwrap();
        let path = |name: &str| folder.join(name).display().to_string();
        let mut command = Command::new(programs::find(&SSHD).unwrap());
        command.args(["-D", "-e", "-f", "/dev/null", "-p", &port.number().to_string()]);
        for kind in KEY_TYPES {
            keygen(&["-t", kind, "-N", "", "-f", &path(&format!("host-{kind}"))]);
            // RSA keys are often still kept in the older format.
            let format = if kind == "rsa" { "PEM" } else { "RFC4716" };
            keygen(&["-t", kind, "-m", format, "-N", "", "-f", &path(kind)]);
            command.args(["-h", &path(&format!("host-{kind}"))]);
        }
        keygen(&["-t", "ed25519", "-N", "", "-f", &path("stranger")]);
        let authorized = KEY_TYPES.map(|kind| fs::read_to_string(path(&format!("{kind}.pub"))).unwrap());
        fs::write(path("authorized"), authorized.concat()).unwrap();
        for option in [
            "ListenAddress=127.0.0.1",
            "AuthenticationMethods=publickey",
            "StrictModes=no",
            "PidFile=none",
            "MaxStartups=100",
            &format!("AuthorizedKeysFile={}", path("authorized")),
            &format!("SetEnv=PATH={}", std::env::var("PATH").unwrap()),
        ] {
            command.args(["-o", option]);
        }
        // Newer servers shut out an address after the failures that the tests provoke.
        if run(Command::new(command.get_program()).args(["-G", "-f", "/dev/null"]))
            .stdout
            .contains("persourcepenalties")
        {
            command.args(["-o", "PerSourcePenalties=no"]);
        }
        if Uid::effective().is_root() {
            provide_unprivileged_account(&mut command, &path("passwd"));
        }
        let process = world().spawn(&format!("sshd-{}", port.number()), command);
        until("sshd listens", || {
            assert_eq!(process.exit_status(), None, "{}", process.log());
            TcpStream::connect(("127.0.0.1", port.number())).is_ok()
        });
        Self { folder, port, _process: process }
    }

    pub fn url(&self, repository: &Repository) -> String {
        let user = User::from_uid(Uid::effective()).unwrap().unwrap().name;
        format!("ssh://{user}@127.0.0.1:{}{}", self.port.number(), repository.folder.display())
    }

    /// One of the key types, or `stranger`.
    pub fn private_key(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap()
    }

    /// A line of `known_hosts`, hashed by ssh-keygen, that gives this server the key `host-TYPE` or `stranger`.
    pub fn known_hosts(&self, key: &str) -> String {
        let file = self.folder.join("known");
        let key = fs::read_to_string(self.folder.join(format!("{key}.pub"))).unwrap();
        fs::write(&file, format!("[127.0.0.1]:{} {key}", self.port.number())).unwrap();
        keygen(&["-H", "-f", file.to_str().unwrap()]);
        fs::read_to_string(file).unwrap()
    }
}

pub fn keygen(arguments: &[&str]) {
    run(Command::new(programs::find(&SSH_KEYGEN).unwrap()).arg("-q").args(arguments)).ok();
}

/// Started by root, sshd insists on an account and an empty folder to drop its rights to. The account exists for it alone.
fn provide_unprivileged_account(command: &mut Command, passwd: &str) {
    for folder in ["/var/empty", "/run/sshd"] {
        fs::create_dir_all(folder).unwrap();
    }
    if User::from_name("sshd").unwrap().is_none() {
        fs::write(passwd, "root:x:0:0::/:/bin/sh\nsshd:x:65534:65534::/:/bin/false\n").unwrap();
        let library = programs::find(&NSS_WRAPPER).unwrap().parent().unwrap().join("../lib/libnss_wrapper.so");
        command.env("LD_PRELOAD", library).env("NSS_WRAPPER_PASSWD", passwd).env("NSS_WRAPPER_GROUP", "/etc/group");
    }
}
