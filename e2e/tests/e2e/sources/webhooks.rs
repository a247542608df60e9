//! Push events, in the shape and with the signature that each host documents.

use base64::prelude::*;
use fleet_e2e::*;
use hmac::{Hmac, KeyInit, Mac};

use super::gate::client;
use super::{folders, lone_app, put_secret};

const PROVIDERS: [&str; 7] = ["github", "github-form", "gitlab", "gogs", "bitbucket", "bitbucket-server", "azure"];

fn post(headers: &[(&str, String)], body: String) -> u16 {
    let request = client().post(format!("{}/hooks/any", world().listen_url())).body(body);
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
    block_on(async { request.send().await }).unwrap().status().as_u16()
}

/// Announces a commit on master, and returns the status of the reply.
fn announce(provider: &str, url: &str, commit: &str, secret: &str) -> u16 {
    let reference = "refs/heads/master";
    let event = match provider {
        "gitlab" => json!({"object_kind": "push", "ref": reference, "after": commit, "project": {"web_url": url}}),
        "bitbucket" => json!({
            "repository": {"links": {"html": {"href": url}}},
            "push": {"changes": [{"new": null}, {"new": {"type": "branch", "name": "master", "target": {"hash": commit}}}]},
        }),
        "bitbucket-server" => json!({
            "repository": {"links": {"clone": [{"name": "http", "href": format!("{url}.git")}]}},
            "changes": [{"refId": reference, "toHash": commit, "type": "UPDATE"}],
        }),
        "azure" => json!({
            "eventType": "git.push",
            "resource": {"refUpdates": [{"name": reference, "newObjectId": commit}], "repository": {"remoteUrl": url}},
        }),
        _ => json!({"ref": reference, "after": commit, "repository": {"html_url": url}}),
    };
    let body = match provider {
        "github-form" => {
            url::form_urlencoded::Serializer::new(String::new()).append_pair("payload", &event.to_string()).finish()
        }
        _ => event.to_string(),
    };
    let mac = Hmac::<sha2::Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(&body);
    let signature = hex::encode(mac.finalize().into_bytes());
    let headers = match provider {
        "gitlab" => [("X-Gitlab-Event", "Push Hook".into()), ("X-Gitlab-Token", secret.into())],
        "gogs" => [("X-Gogs-Event", "push".into()), ("X-Gogs-Signature", signature)],
        "bitbucket" => [("X-Event-Key", "repo:push".into()), ("X-Hook-UUID", secret.into())],
        "bitbucket-server" => {
            [("X-Event-Key", "repo:refs_changed".into()), ("X-Hub-Signature", format!("sha256={signature}"))]
        }
        "azure" => {
            let login = BASE64_STANDARD.encode(format!("me:{secret}"));
            [("X-VSS-ActivityId", "1".into()), ("Authorization", format!("Basic {login}"))]
        }
        _ => [("X-GitHub-Event", "push".into()), ("X-Hub-Signature-256", format!("sha256={signature}"))],
    };
    post(&headers, body)
}

#[test]
fn every_host_triggers_a_fetch_but_only_with_the_secret() {
    let app = lone_app("signed-webhooks");
    let keys = ["github", "gitlab", "gogs", "bitbucket", "bitbucket-server", "azure-password"];
    let secret: Value = keys.map(|key| (key, "right")).into_iter().chain([("azure-username", "me")]).collect();
    put_secret(&app.hub, "hooks", secret);
    app.deploy(folders(&["a"], "0"), json!({"disablePolling": true, "branch": "master", "webhookSecret": "hooks"}));
    app.until_ready();
    for provider in PROVIDERS {
        let commit = app.commit(folders(&["a"], provider));
        assert_eq!(announce(provider, &app.repo.url, &commit, "wrong"), 401, "{provider}");
        assert_ne!(app.gitrepo()["status"]["webhookCommit"], commit);
        assert_eq!(announce(provider, &app.repo.url, &commit, "right"), 200, "{provider}");
        app.until_ready();
        assert_eq!(app.gitrepo()["status"]["webhookCommit"], commit);
    }
}

#[test]
fn a_burst_of_events_costs_one_fetch_and_a_refusal_stops_no_other_git_repo() {
    let workspace = world().workspace("webhook-burst");
    let app = workspace.app("app");
    let guarded = workspace.app("a-guarded");
    let first = app.deploy(folders(&["a"], "0"), json!({"disablePolling": true}));
    guarded.create(json!({"repo": app.repo.url, "disablePolling": true, "webhookSecret": "absent"}));
    app.until_ready();
    guarded.until_ready();

    let commit = app.commit(folders(&["a"], "1"));
    let before = app.repo.requests();
    for _ in 0..20 {
        assert_eq!(announce("github", &app.repo.url, &commit, ""), 200);
    }
    app.until_ready();
    // A listing, and the two requests of a shallow fetch.
    assert_eq!(app.repo.requests() - before, 3);
    assert_eq!(guarded.gitrepo()["status"]["commit"], first);
}

#[test]
fn other_requests_get_a_plain_answer() {
    let github = |event: &str| [("X-GitHub-Event", event.to_owned())];
    assert_eq!(post(&github("ping"), r#"{"zen": "Hello"}"#.into()), 200);
    assert_eq!(post(&[], "anything".into()), 200);
    assert_eq!(post(&github("push"), "{".into()), 400);
    assert_eq!(post(&github("push"), " ".repeat((5 << 20) + 1)), 413);
    assert_eq!(block_on(async { client().get(world().listen_url()).send().await }).unwrap().status(), 405);
}
