//! A tag in a real registry becomes a commit on Gitea, and a release.

use base64::prelude::*;
use fleet_e2e::*;

use super::commit_statuses::shown;
use super::{Gitea, PASSWORD, USER};
use crate::sources::charts::ChartRepository;
use crate::sources::images::{committing, marked};
use crate::sources::registry::DockerRegistry;
use crate::sources::sshd::keygen;
use crate::sources::{assert_never_shown, put_secret};
use crate::versions::{answering_cluster, commit_on, stages, until_healthy_in};

#[test]
#[ignore = "needs Debian's docker-registry on PATH"]
fn a_tag_in_docker_registry_reaches_dev_unaided_and_prod_on_promotion() {
    let gitea = Gitea::start();
    let registry = DockerRegistry::start();
    let workspace = world().workspace("gitea-images");
    let app = workspace.app("app");
    let dev = answering_cluster(&workspace, "dev", "dev");
    let prod = answering_cluster(&workspace, "prod", "prod");
    // To a scan, a chart is an image like any other.
    let charts = ChartRepository::new(&app.hub, "gitea-images");
    let release = |version: &str| registry.push(&app.hub, &charts.package(version));
    let image = format!("{}/team/demo", registry.port);
    let file = |version: &str| marked(&format!("{image}:{version}"), "web");
    let until_committed = |version: &str| {
        let commit = until_some(&format!("{version} is pushed"), || {
            let pushed = app.gitrepo()["status"]["imageUpdates"].take();
            (pushed["changes"][0]["new"] == format!("{image}:{version}")).then(|| pushed["commit"].clone())
        });
        assert_eq!(gitea.api("GET", &format!("repos/{USER}/app/branches/main"), Value::Null)["commit"]["id"], commit);
        let stored = gitea.api("GET", &format!("repos/{USER}/app/contents/web.yaml"), Value::Null);
        assert_eq!(stored["content"], BASE64_STANDARD.encode(file(version)));
        until_eq("what dev is given", || commit_on(&dev, "app"), commit.clone());
        commit.as_str().unwrap().to_owned()
    };
    let promote = |commit: &str| {
        until_healthy_in(&app, "app", commit, "dev");
        assert_ne!(commit_on(&prod, "app"), commit);
        app.fleetctl(&["promote", "app", "--to=prod", "--yes"]).ok();
        until_eq("what prod is given", || commit_on(&prod, "app"), commit);
    };

    release("1.0.0");
    let config = json!({"auths": {registry.port.to_string(): {"username": "me", "password": "registry-password"}}});
    put_secret(&app.hub, "pull", json!({".dockerconfigjson": config.to_string(), "cacerts": registry.authority()}));
    let policy = json!({"semver": {"range": "1.x"}});
    let scan =
        json!({"tagName": "web", "image": image, "interval": "1s", "secretRef": {"name": "pull"}, "policy": policy});
    gitea.api("POST", "user/repos", json!({"name": "app", "private": true, "default_branch": "main"}));
    let first =
        app.commit(files! {"fleet.yaml" => json!({"imageScans": [scan]}).to_string(), "web.yaml" => file("1.0.0")});
    gitea.push(&app);
    let token = json!({"name": "hub", "scopes": ["read:repository"]});
    let token = gitea.api("POST", &format!("users/{USER}/tokens"), token);
    put_secret(&app.hub, "login", json!({"username": USER, "password": token["sha1"]}));
    let https = json!({
        "repo": format!("https://{}/{USER}/app.git", gitea.https),
        "caBundle": BASE64_STANDARD.encode(gitea.read("authority.pem")),
        "clientSecretName": "login",
    });
    app.create(merged(merged(https, &committing()), &stages(true)));
    promote(&first);

    release("2.0.0");
    release("1.1.0");
    app.until_says(&["cannot push", "a credential that may write"]);
    put_secret(&app.hub, "login", json!({"password": PASSWORD}));
    let second = until_committed("1.1.0");
    app.edit(json!({"commitStatus": {"provider": "gitea"}}));
    let status = || shown(&gitea, &second, "fleet/gitea-images/app");
    until_eq("the commit's status", status, "pending: Waits for promotion to prod; ready on 1 of 2 clusters");
    promote(&second);
    until_eq("the commit's status", status, "success: Deployed to 2 clusters");

    keygen(&["-t", "ed25519", "-N", "", "-f", gitea.folder.join("deploy").to_str().unwrap()]);
    let key = json!({"title": "hub", "key": gitea.read("deploy.pub"), "read_only": false});
    gitea.api("POST", &format!("repos/{USER}/app/keys"), key);
    let known_hosts = format!("[127.0.0.1]:{} {}", gitea.ssh.number(), gitea.read("host.pub"));
    put_secret(&app.hub, "key", json!({"ssh-privatekey": gitea.read("deploy"), "known_hosts": known_hosts}));
    app.edit(json!({"repo": format!("ssh://git@{}/{USER}/app.git", gitea.ssh), "clientSecretName": "key", "commitStatus": null}));
    release("1.2.0");
    until_committed("1.2.0");

    gitea.api("POST", &format!("repos/{USER}/app/branch_protections"), json!({"rule_name": "main"}));
    release("1.3.0");
    app.until_says(&["refused the push", "imageScanCommit.branch"]);
    app.edit(json!({"imageScanCommit": {"branch": "images"}}));
    app.until_says(&["the branch images has new tags"]);
    release("1.4.0");
    until("the branch is replaced", || {
        let stored = gitea.api("GET", &format!("repos/{USER}/app/contents/web.yaml?ref=images"), Value::Null);
        stored["content"] == BASE64_STANDARD.encode(file("1.4.0"))
    });
    assert_never_shown(&app, PASSWORD);
    assert_never_shown(&app, "registry-password");
}
