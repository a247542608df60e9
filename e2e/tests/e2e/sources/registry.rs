//! Charts from the CNCF's registry, with TLS and a password of its own.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use fleet_e2e::*;

use super::charts::ChartRepository;
use super::gate::make_certificates;
use super::{helm_ops, holds, lone_app, put_secret};

/// `me:registry-password`, with bcrypt.
const HTPASSWD: &str = "me:$2b$04$64a1RyUpVFsz4O3OjOQ5HeurJjq25m9FYBEe5TT9PuDoNTvlOmrEq\n";

/// Runs the registry in `folder`, with its data in `data`. `settings` are merged into its configuration.
pub fn serve(folder: &Path, port: &Port, settings: &Value) -> Process {
    let storage = json!({"filesystem": {"rootdirectory": "data"}});
    let least = json!({"version": 0.1, "storage": storage, "http": {"addr": port.to_string()}});
    fs::write(folder.join("config.yml"), merged(least, settings).to_string()).unwrap();
    let mut command = Command::new("docker-registry");
    command.current_dir(folder).args(["serve", "config.yml"]);
    let process = world().spawn(&format!("docker-registry-{}", port.to_string().replace(':', "-")), command);
    until("the registry listens", || {
        assert_eq!(process.exit_status(), None, "{}", process.log());
        TcpStream::connect(port.to_string()).is_ok()
    });
    process
}

/// The settings for TLS and for these accounts, whose files it writes to `folder`.
pub fn with_tls_and_accounts(folder: &Path, htpasswd: &str) -> Value {
    make_certificates(folder);
    fs::write(folder.join("htpasswd"), htpasswd).unwrap();
    json!({
        "http": {"tls": {"certificate": "server.pem", "key": "server.key"}},
        "auth": {"htpasswd": {"realm": "test", "path": "htpasswd"}},
    })
}

pub struct DockerRegistry {
    pub port: Port,
    folder: PathBuf,
    _process: Process,
}

impl DockerRegistry {
    pub fn start() -> Self {
        let folder = world().scratch();
        let port = Port::reserve().unwrap();
        let process = serve(&folder, &port, &with_tls_and_accounts(&folder, HTPASSWD));
        Self { port, folder, _process: process }
    }

    pub fn authority(&self) -> String {
        fs::read_to_string(self.folder.join("authority.pem")).unwrap()
    }

    /// Puts a chart's archive below `team`.
    pub fn push(&self, hub: &Kube, archive: &str) {
        let destination = format!("oci://{}/team", self.port);
        let trust = format!("--ca-file={}", self.folder.join("authority.pem").display());
        hub.helm(&["push", archive, &destination, &trust, "--username=me", "--password=registry-password"]).ok();
    }
}

#[test]
#[ignore = "needs Debian's docker-registry on PATH"]
fn docker_registry_serves_helm_ops_and_git_repos() {
    let registry = DockerRegistry::start();
    let port = &registry.port;
    let app = world().app("distribution");
    let charts = ChartRepository::new(&app.hub, "distribution");
    let push = |version: &str| registry.push(&app.hub, &charts.package(version));
    push("1.0.0");
    let authority = registry.authority();
    let login = |password: &str| json!({"username": "me", "password": password, "cacerts": authority});
    let repo = format!("oci://{port}/team/demo");

    put_secret(&app.hub, "distribution-login", login("wrong"));
    let helm = json!({"repo": repo, "version": "1.x"});
    helm_ops::create(&app, json!({"helmSecretName": "distribution-login", "pollingInterval": "1s", "helm": helm}));
    helm_ops::until_fails(&app, "refused the credential");
    put_secret(&app.hub, "distribution-login", login("registry-password"));
    helm_ops::until_ready_at(&app, "1.0.0");
    push("2.0.0");
    push("1.1.0+build");
    helm_ops::until_ready_at(&app, "1.1.0+build");
    assert_eq!(app.one.value("demo"), "1.1.0+build-default");
    app.hub.delete("HelmOp", &app.name);

    let app = lone_app("distribution-in-git");
    put_secret(&app.hub, "login", login("registry-password"));
    let spec = json!({"helmSecretName": "login", "helmRepoURLRegex": format!("oci://{port}/team")});
    app.deploy(files! {"fleet.yaml" => format!("helm: {{repo: '{repo}'}}")}, spec);
    app.until_ready();
    assert!(holds(&app, "app", "version: 2.0.0"));
}
