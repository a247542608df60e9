//! From repositories and charts to Bundles. Most of these need no cluster: a GitRepo without targets is Ready once
//! its commit is read.

mod charts;
mod commit_statuses;
pub mod gate;
mod git_access;
mod git_repos;
mod gitea;
mod helm_ops;
mod images;
mod kustomize;
mod policies;
pub mod registry;
mod signed_charts;
mod signed_commits;
mod sshd;
mod thrift;
mod webhooks;

use fleet_e2e::*;

/// An app alone in a namespace without clusters.
fn lone_app(workspace: &str) -> App {
    world().workspace(workspace).app("app")
}

/// A bundle folder for each name, with a ConfigMap that holds `value`.
fn folders(names: &[&str], value: &str) -> Files {
    names.iter().map(|name| files! {"fleet.yaml" => "", "cm.yaml" => config_map(name, value)}.under(name)).sum()
}

/// The names of the namespace's Bundles that are not being deleted.
fn bundles(app: &App) -> Vec<String> {
    let staying =
        app.hub.list("Bundle", "").into_iter().filter(|bundle| bundle["metadata"]["deletionTimestamp"].is_null());
    staying.map(|bundle| bundle["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

/// Whether one of the Bundle's files holds the text.
fn holds(app: &App, bundle: &str, text: &str) -> bool {
    app.bundle(bundle)["spec"]["resources"].to_string().contains(text)
}

/// Waits for Ready at the head of the app's repository, under whatever address it is reached.
#[track_caller]
fn until_at_head(app: &App) {
    let head = app.repo.head();
    until("the head is Ready", || app.gitrepo()["status"]["commit"] == head && app.is_ready());
}

/// Waits for a message, and checks that the GitRepo does not look healthy meanwhile.
#[track_caller]
fn until_fails(app: &App, words: &[&str]) {
    app.until_says(words);
    assert_eq!(condition(&app.gitrepo(), "Ready")["status"], "False");
}

fn put_secret(hub: &Kube, name: &str, data: Value) {
    match hub.exists("Secret", name) {
        true => hub.patch("Secret", name, json!({"stringData": data})),
        false => hub.create("Secret", name, json!({"stringData": data})),
    };
}

/// Checks the app's status, its namespace's Events and the controller's log.
#[track_caller]
fn assert_never_shown(app: &App, secret: &str) {
    let events = Value::from(app.hub.list("Event", ""));
    for text in [app.gitrepo()["status"].to_string(), events.to_string(), world().controller().log()] {
        assert!(!text.contains(secret), "{text}");
    }
}
