//! Charts that a GitRepo takes from elsewhere.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use fleet_e2e::*;
use fleet_sandbox::programs::{self, Program};

use super::gate::{Certificate, Gate};
use super::{assert_never_shown, folders, holds, lone_app, put_secret, until_fails};

pub const CRANE: Program = Program::new("crane", "crane=0.21.6");

/// A chart repository that `helm` fills. Its chart `demo` makes the ConfigMap `demo`, which holds `VERSION-WORD`.
pub struct ChartRepository {
    pub url: String,
    name: String,
    hub: Kube,
    folder: PathBuf,
}

impl ChartRepository {
    pub fn new(hub: &Kube, name: &str) -> Self {
        let url = world().serve(&format!("{name}/"), "").trim_end_matches('/').to_owned();
        Self { url, name: name.to_owned(), hub: hub.clone(), folder: world().scratch() }
    }

    /// Returns the archive's path.
    pub fn package(&self, version: &str) -> String {
        let source = world().scratch();
        let template = config_map("demo", "{{ .Chart.Version }}-{{ .Values.word }}");
        for (path, content) in chart(".", "word: default", files! {"cm.yaml" => template}).0 {
            fs::create_dir_all(source.join(&path).parent().unwrap()).unwrap();
            fs::write(source.join(path), content).unwrap();
        }
        let folder = self.folder.to_str().unwrap();
        self.hub.helm(&["package", source.to_str().unwrap(), "--version", version, "--destination", folder]).ok();
        format!("{folder}/demo-{version}.tgz")
    }

    pub fn publish(&self, version: &str) {
        self.package(version);
        self.hub.helm(&["repo", "index", self.folder.to_str().unwrap()]).ok();
        for file in [&format!("demo-{version}.tgz"), "index.yaml"] {
            world().serve(&format!("{}/{file}", self.name), fs::read(self.folder.join(file)).unwrap());
        }
    }
}

/// An OCI registry behind TLS and the login `me:registry-password`.
pub struct Registry {
    pub gate: Gate,
    port: Port,
    _process: Process,
}

impl Registry {
    pub fn start() -> Self {
        let port = Port::reserve().unwrap();
        let mut command = Command::new(programs::find(&CRANE).unwrap());
        command.args(["registry", "serve", "--address", &port.to_string()]);
        let process = world().spawn(&format!("registry-{}", port.number()), command);
        until("the registry listens", || TcpStream::connect(("127.0.0.1", port.number())).is_ok());
        let gate = Gate::start(Certificate::FromAuthority, &format!("http://{port}"), Some("me:registry-password"));
        Self { gate, port, _process: process }
    }

    pub fn push(&self, charts: &ChartRepository, version: &str) {
        charts.hub.helm(&["push", &charts.package(version), &format!("oci://{}/team", self.port), "--plain-http"]).ok();
    }

    pub fn repo(&self) -> String {
        format!("oci://{}/team/demo", self.gate.address)
    }

    pub fn secret(&self, password: &str) -> Value {
        json!({"username": "me", "password": password, "cacerts": self.gate.authority})
    }
}

#[test]
fn a_missing_chart_arrives_by_itself_and_its_range_moves_only_when_forced() {
    let app = lone_app("chart-range");
    let charts = ChartRepository::new(&app.hub, "ranged-charts");
    let options = format!("helm: {{repo: '{}', chart: demo, version: 1.x}}", charts.url);
    app.deploy(folders(&["raw"], "1") + files! {"web/fleet.yaml" => options}, json!({}));
    until_fails(&app, &["web/fleet.yaml", "404"]);
    assert!(app.hub.exists("Bundle", "app-raw"));
    charts.publish("1.1.0");
    app.until_ready();

    charts.publish("1.2.0");
    charts.publish("2.0.0");
    app.commit(folders(&["raw"], "2"));
    app.edit(json!({"paused": true}));
    app.edit(json!({"paused": false}));
    app.until_ready();
    assert!(holds(&app, "app-web", "version: 1.1.0"));
    app.edit(json!({"forceSyncGeneration": 1}));
    app.until_ready();
    assert!(holds(&app, "app-web", "version: 1.2.0"));
}

#[test]
fn charts_come_from_a_url_from_git_and_as_dependencies() {
    let workspace = world().workspace("chart-kinds");
    let app = workspace.app("app");
    let upstream = workspace.app("upstream").repo.clone();
    let charts = ChartRepository::new(&app.hub, "plain-charts");
    charts.publish("1.1.0");
    upstream.commit(chart("charts/demo", "word: tagged", files! {}));
    upstream.git(&["tag", "v1"]);
    upstream.commit(chart("charts/demo", "word: later", files! {}));
    let dependency = format!("dependencies: [{{name: demo, version: ^1, repository: '{}'}}]", charts.url);
    let files = files! {
        "url/fleet.yaml" => format!("helm: {{chart: '{}/demo-1.1.0.tgz'}}", charts.url),
        "git/fleet.yaml" => format!("helm: {{chart: 'git::{}//charts/demo?ref=v1'}}", upstream.url),
        "parent/fleet.yaml" => "",
        "parent/Chart.yaml" => format!("apiVersion: v2\nname: parent\nversion: 1.0.0\n{dependency}"),
    };
    app.deploy(files, json!({}));
    app.until_ready();
    assert!(holds(&app, "app-url", "version: 1.1.0") && holds(&app, "app-git", "word: tagged"));
    assert!(holds(&app, "app-parent", "charts/demo-1.1.0.tgz"));
}

#[test]
fn a_private_registry_gets_its_credential_only_where_the_git_repo_allows() {
    let app = lone_app("private-charts");
    let registry = Registry::start();
    let charts = ChartRepository::new(&app.hub, "pushed-charts");
    for version in ["1.0.0", "1.1.0+build", "2.0.0"] {
        registry.push(&charts, version);
    }
    let options = |version| format!("helm: {{repo: '{}', version: '{version}'}}", registry.repo());
    app.deploy(files! {"range/fleet.yaml" => options("<2"), "exact/fleet.yaml" => options("1.0.0")}, json!({}));
    until_fails(&app, &["not trusted", "cacerts"]);
    app.edit(json!({"helmSecretName": "registry"}));
    until_fails(&app, &[r#""registry" (helmSecretName) does not exist"#]);
    put_secret(&app.hub, "registry", registry.secret("wrong-password"));
    until_fails(&app, &["only where helmRepoURLRegex matches"]);
    app.edit(json!({"helmRepoURLRegex": format!("oci://{}/", registry.gate.address)}));
    until_fails(&app, &["refused the credential"]);
    put_secret(&app.hub, "registry", registry.secret("registry-password"));
    app.until_ready();
    assert!(holds(&app, "app-range", "version: 1.1.0+build") && holds(&app, "app-exact", "version: 1.0.0"));

    let by_folder =
        json!({"ra*": {"username": "me", "password": "registry-password", "caBundle": registry.gate.ca_bundle()}});
    put_secret(&app.hub, "by-folder", json!({"secrets-path.yaml": by_folder.to_string()}));
    app.edit(json!({"helmSecretNameForPaths": "by-folder", "forceSyncGeneration": 1}));
    until_fails(&app, &["exact/fleet.yaml", "not trusted"]);
    until_eq("the other folder", || app.bundle("app-range")["spec"]["forceSyncGeneration"].take(), 1);
    assert_never_shown(&app, "-password");
}
