//! A real git host: Gitea with private repositories over HTTPS and SSH, its webhooks, and its OCI registry.

mod commit_statuses;
mod image_updates;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use base64::prelude::*;
use fleet_e2e::*;
use fleet_sandbox::programs::{self, GITEA};

use super::charts::ChartRepository;
use super::gate::make_certificates;
use super::sshd::keygen;
use super::{assert_never_shown, folders, helm_ops, lone_app, put_secret, until_at_head, until_fails};

const USER: &str = "owner";
const PASSWORD: &str = "gitea-password";

struct Gitea {
    folder: PathBuf,
    https: Port,
    ssh: Port,
    client: reqwest::Client,
    _process: Process,
}

/// One test, because the server takes seconds to start.
#[test]
fn private_repositories_webhooks_and_charts_work_with_gitea() {
    let gitea = Gitea::start();
    let app = lone_app("gitea");
    gitea.api("POST", "user/repos", json!({"name": "app", "private": true, "default_branch": "main"}));
    app.commit(folders(&["a"], "first"));
    gitea.push(&app);
    fetch_over_https(&gitea, &app);
    follow_webhooks(&gitea, &app);
    fetch_over_ssh(&gitea, &app);
    pull_a_chart(&gitea);
    assert_never_shown(&app, PASSWORD);
}

fn fetch_over_https(gitea: &Gitea, app: &App) {
    let repo = format!("https://{}/{USER}/app.git", gitea.https);
    app.create(json!({"repo": repo, "caBundle": BASE64_STANDARD.encode(gitea.read("authority.pem"))}));
    until_fails(app, &["asks for a credential", "clientSecretName"]);
    put_secret(&app.hub, "login", json!({"username": USER, "password": "wrong"}));
    app.edit(json!({"clientSecretName": "login"}));
    until_fails(app, &["refused the credential"]);

    let token =
        gitea.api("POST", &format!("users/{USER}/tokens"), json!({"name": "hub", "scopes": ["read:repository"]}));
    put_secret(&app.hub, "login", json!({"password": token["sha1"]}));
    until_at_head(app);
    app.repo.git(&["commit", "--amend", "--message=Rewrite the history"]);
    gitea.push(app);
    until_at_head(app);
}

fn follow_webhooks(gitea: &Gitea, app: &App) {
    put_secret(&app.hub, "hooks", json!({"gogs": "shared-word"}));
    app.edit(json!({"disablePolling": true, "webhookSecret": "hooks"}));
    until_at_head(app);
    let config = json!({"url": world().listen_url(), "content_type": "json", "secret": "shared-word"});
    let hook = json!({"type": "gitea", "active": true, "events": ["push"], "config": config});
    gitea.api("POST", &format!("repos/{USER}/app/hooks"), hook);
    let commit = app.commit(folders(&["a"], "announced"));
    gitea.push(app);
    until_at_head(app);
    let status = app.gitrepo()["status"].take();
    assert!(status["webhookCommit"] == commit && status["lastVerifiedWebhookTime"].is_string(), "{status}");
}

/// Polling is still off, so the event must also be recognised by the repository's SSH address.
fn fetch_over_ssh(gitea: &Gitea, app: &App) {
    keygen(&["-t", "ed25519", "-N", "", "-f", gitea.folder.join("deploy").to_str().unwrap()]);
    let known_hosts = format!("[127.0.0.1]:{} {}", gitea.ssh.number(), gitea.read("host.pub"));
    put_secret(&app.hub, "key", json!({"ssh-privatekey": gitea.read("deploy"), "known_hosts": known_hosts}));
    app.edit(json!({"repo": format!("ssh://git@{}/{USER}/app.git", gitea.ssh), "clientSecretName": "key"}));
    until_fails(app, &["refused the SSH key"]);

    let key = json!({"title": "hub", "key": gitea.read("deploy.pub"), "read_only": true});
    gitea.api("POST", &format!("repos/{USER}/app/keys"), key);
    app.commit(folders(&["a"], "over SSH"));
    gitea.push(app);
    until_at_head(app);
}

/// Its registry hands out bearer tokens, as Docker Hub and the clouds' do.
fn pull_a_chart(gitea: &Gitea) {
    let app = world().app("gitea-chart");
    let archive = ChartRepository::new(&app.hub, "gitea-chart").package("1.2.0");
    let registry = format!("oci://{}/{USER}", gitea.https);
    let authority = format!("--ca-file={}", gitea.folder.join("authority.pem").display());
    app.hub.helm(&["push", &archive, &registry, &authority, "--username", USER, "--password", PASSWORD]).ok();

    let login = json!({"username": USER, "password": PASSWORD, "cacerts": gitea.read("authority.pem")});
    put_secret(&app.hub, "gitea-login", login);
    let helm = json!({"repo": format!("{registry}/demo"), "version": "1.x"});
    helm_ops::create(&app, json!({"helmSecretName": "gitea-login", "helm": helm}));
    helm_ops::until_ready_at(&app, "1.2.0");
    assert_eq!(app.one.value("demo"), "1.2.0-default");
    app.hub.delete("HelmOp", &app.name);
}

impl Gitea {
    fn start() -> Self {
        let folder = world().scratch();
        let https = Port::reserve().unwrap();
        let ssh = Port::reserve().unwrap();
        make_certificates(&folder);
        keygen(&["-t", "ed25519", "-N", "", "-f", folder.join("host").to_str().unwrap()]);
        let settings = include_str!("gitea.ini")
            .replace("$FOLDER", folder.to_str().unwrap())
            .replace("$HTTPS_PORT", &https.number().to_string())
            .replace("$SSH_PORT", &ssh.number().to_string());
        fs::write(folder.join("app.ini"), settings).unwrap();
        let gitea = |arguments: &str| {
            let mut command = Command::new(programs::find(&GITEA).unwrap());
            command.env("HOME", &folder).arg("--work-path").arg(&folder).arg("--config").arg(folder.join("app.ini"));
            command.args(arguments.split(' '));
            command
        };
        run(&mut gitea("migrate")).ok();
        let account = format!("--username={USER} --password={PASSWORD} --email={USER}@example.test");
        run(&mut gitea(&format!("admin user create {account} --must-change-password=false"))).ok();
        let process = world().spawn("gitea", gitea("web"));

        fleet_runtime::process::install_tls();
        let authority = reqwest::Certificate::from_pem(&fs::read(folder.join("authority.pem")).unwrap()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
        until("Gitea answers", || {
            assert_eq!(process.exit_status(), None, "{}", process.log());
            block_on(async { client.get(format!("https://{https}/api/healthz")).send().await }).is_ok()
        });
        Self { folder, https, ssh, client, _process: process }
    }

    #[track_caller]
    fn api(&self, method: &str, path: &str, body: Value) -> Value {
        let request = self.client.request(method.parse().unwrap(), format!("https://{}/api/v1/{path}", self.https));
        let request = request.basic_auth(USER, Some(PASSWORD)).header("content-type", "application/json");
        let (status, text) = block_on(async {
            let answer = request.body(body.to_string()).send().await.unwrap();
            (answer.status(), answer.text().await.unwrap())
        });
        assert!(status.is_success(), "{method} {path}: {status} {text}");
        serde_json::from_str(&text).unwrap()
    }

    fn push(&self, app: &App) {
        let trust = format!("http.sslCAInfo={}", self.folder.join("authority.pem").display());
        let url = format!("https://{USER}:{PASSWORD}@{}/{USER}/app.git", self.https);
        app.repo.git(&["-c", &trust, "push", "--force", &url, "HEAD:refs/heads/main"]);
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.folder.join(file)).unwrap()
    }
}
