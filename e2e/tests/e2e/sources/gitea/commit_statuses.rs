//! Commit statuses, as a real host shows them.

use base64::prelude::*;
use fleet_e2e::*;

use super::{Gitea, PASSWORD, USER};
use crate::sources::sshd::keygen;
use crate::sources::{assert_never_shown, folders, put_secret};
use crate::versions::{answering_cluster, stages};

const NAME: &str = "fleet/gitea-statuses/app";

#[test]
fn a_commit_shows_how_far_it_has_come() {
    let gitea = Gitea::start();
    let workspace = world().workspace("gitea-statuses");
    let app = workspace.app("app");
    let _clusters = ["dev", "prod"].map(|stage| answering_cluster(&workspace, stage, stage));
    gitea.api("POST", "user/repos", json!({"name": "app", "private": true, "default_branch": "main"}));
    let push = |files| {
        let commit = app.commit(files);
        gitea.push(&app);
        commit
    };
    let until_shown = |commit: &str, expected: &str| until_eq("the status", || shown(&gitea, commit, NAME), expected);

    let first = push(folders(&["a"], "1"));
    put_secret(&app.hub, "login", json!({"username": USER, "password": PASSWORD}));
    let spec = json!({
        "repo": format!("https://{}/{USER}/app.git", gitea.https),
        "caBundle": BASE64_STANDARD.encode(gitea.read("authority.pem")),
        "clientSecretName": "login",
        "commitStatus": {"provider": "gitea"},
    });
    app.create(merged(spec, &stages(true)));
    until_shown(&first, "pending: Waits for promotion to prod; ready on 1 of 2 clusters");
    until("it can be promoted", || app.gitrepo()["status"]["pendingPromotions"][0]["obstacle"].is_null());
    app.fleetctl(&["promote", "app", "--to=prod", "--yes"]).ok();
    until_shown(&first, "success: Deployed to 2 clusters");

    let second = push(folders(&["a"], "2"));
    until("it is pending", || shown(&gitea, &second, NAME).starts_with("pending"));
    let broken = push(files! {"a/fleet.yaml" => "helm: ["});
    until_shown(&broken, "failure: Failed: a folder or its chart cannot be read");
    until_shown(&second, &format!("warning: Superseded by {broken:.7} before this commit was ready everywhere"));

    app.edit(json!({"rolloutStrategy": null}));
    let mended = push(folders(&["a"], "3"));
    until_shown(&mended, "success: Deployed to 2 clusters");
    app.fleetctl(&["rollback", "app", "--to", &first]).ok();
    until_shown(&mended, "failure: Rolled back");
    assert_eq!(shown(&gitea, &first, NAME), "success: Deployed to 2 clusters");

    a_namesake_follows_a_tag_over_ssh(&gitea, &app, &mended);
    assert_eq!(shown(&gitea, &mended, NAME), "failure: Rolled back");
    assert_never_shown(&app, PASSWORD);
}

fn a_namesake_follows_a_tag_over_ssh(gitea: &Gitea, original: &App, commit: &str) {
    const NAME: &str = "fleet/gitea-namesake/app";
    let workspace = world().workspace("gitea-namesake");
    let app = workspace.app("app");
    let _cluster = answering_cluster(&workspace, "only", "dev");
    let tag = json!({"tag_name": "v1", "target": original.repo.head(), "message": "An annotated tag"});
    assert_ne!(gitea.api("POST", &format!("repos/{USER}/app/tags"), tag)["id"], commit);

    keygen(&["-t", "ed25519", "-N", "", "-f", gitea.folder.join("deploy").to_str().unwrap()]);
    let key = json!({"title": "hub", "key": gitea.read("deploy.pub"), "read_only": true});
    gitea.api("POST", &format!("repos/{USER}/app/keys"), key);
    let known_hosts = format!("[127.0.0.1]:{} {}", gitea.ssh.number(), gitea.read("host.pub"));
    put_secret(&app.hub, "key", json!({"ssh-privatekey": gitea.read("deploy"), "known_hosts": known_hosts}));
    let put_token = |scope: &str| {
        let token = gitea.api("POST", &format!("users/{USER}/tokens"), json!({"name": scope, "scopes": [scope]}));
        let api = format!("https://{}/api/v1", gitea.https);
        put_secret(&app.hub, "token", json!({"token": token["sha1"], "api_url": api}));
    };
    put_token("read:repository");
    app.create(json!({
        "repo": format!("ssh://git@{}/{USER}/app.git", gitea.ssh),
        "revision": "v1",
        "caBundle": BASE64_STANDARD.encode(gitea.read("authority.pem")),
        "clientSecretName": "key",
        "commitStatus": {"provider": "forgejo", "secretName": "token"},
    }));
    let warnings = || app.gitrepo()["status"]["warnings"].take();
    until("it is Ready, with a warning", || {
        app.is_ready() && warnings().to_string().contains("refused the credential")
    });
    put_token("write:repository");
    until_eq("the status", || shown(gitea, commit, NAME), "success: Deployed to 1 cluster");
    until_eq("the warnings", warnings, Value::Null);
}

/// The newest status of that name. Empty if there is none.
pub(super) fn shown(gitea: &Gitea, commit: &str, name: &str) -> String {
    let combined = gitea.api("GET", &format!("repos/{USER}/app/commits/{commit}/status"), Value::Null);
    let mut statuses = combined["statuses"].as_array().into_iter().flatten();
    let Some(status) = statuses.find(|status| status["context"] == name) else { return String::new() };
    format!("{}: {}", status["status"].as_str().unwrap(), status["description"].as_str().unwrap())
}
