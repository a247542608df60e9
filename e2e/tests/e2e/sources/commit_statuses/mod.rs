//! The requests that GitHub and GitLab get, and what happens when a host fails. `gitea` has a real host.

mod host;

use std::fs;
use std::time::Duration;

use fleet_e2e::*;

use self::host::{APP_TOKEN, ApiFault, Host, PIPELINE};
use super::gate::openssl;
use super::{assert_never_shown, folders, lone_app, put_secret};
use crate::versions::answering_cluster;

const TOKEN: &str = "token-for-statuses";

fn spec(host: &Host, path: &str, provider: &str) -> Value {
    json!({"repo": format!("{}/{path}.git", host.url), "commitStatus": {"provider": provider, "secretName": "token"}})
}

#[track_caller]
fn until_warns(app: &App, words: &str) {
    until(&format!("a warning says {words:?}"), || app.gitrepo()["status"]["warnings"].to_string().contains(words));
    app.until_ready();
}

#[test]
fn github_takes_an_apps_statuses_and_a_new_process_sends_only_what_is_due() {
    let world = World::private(0);
    let workspace = world.workspace("github");
    let app = workspace.app("app");
    let host = Host::start(&app);
    let cluster = answering_cluster(&workspace, "only", "any");
    let folder = world.scratch();
    openssl(&folder, "genrsa -traditional -out key.pem 2048");
    let key = fs::read_to_string(folder.join("key.pem")).unwrap();
    let secret = json!({"github_app_id": "42", "github_app_installation_id": "7", "github_app_private_key": key});
    put_secret(&app.hub, "token", secret);

    let first = app.deploy(folders(&["a"], "1"), spec(&host, "team/shop", "github"));
    let status = host.until_shows(&first, "success", "");
    assert_eq!(status.path, format!("/api/v3/repos/team/shop/statuses/{first}"));
    assert_eq!(status.authorization, format!("Bearer {APP_TOKEN}"));
    let expected = json!({"context": "fleet/github/app", "state": "success", "description": "Deployed to 1 cluster"});
    assert_eq!(status.body, expected);

    cluster.answer(false);
    let second = app.commit(folders(&["a"], "2"));
    host.until_shows(&second, "pending", "ready on 0 of 1 cluster");
    until("that is recorded", || {
        let newest = &app.gitrepo()["status"]["commitStatuses"]["commits"][0];
        newest["sent"]["description"] == newest["description"]
    });
    world.controller().kill();
    host.requests.lock().clear();
    let third = app.commit(folders(&["a"], "3"));
    world.controller().start().unwrap();
    host.until_shows(&second, "error", "Superseded");
    host.until_shows(&third, "pending", "");
    let requests = host.requests.lock().clone();
    assert_eq!(requests.iter().filter(|request| !request.path.ends_with(&third)).count(), 1, "{requests:?}");

    cluster.answer(true);
    host.until_shows(&third, "success", "");
    app.edit(json!({"paused": true}));
    let fourth = app.commit(folders(&["a"], "4"));
    host.until_shows(&fourth, "pending", "Waits for a pause to end");
    app.delete();
    host.until_shows(&fourth, "error", "before this commit was ready everywhere");
}

#[test]
fn gitlab_shows_each_step_although_it_refuses_a_state_twice() {
    let workspace = world().workspace("gitlab");
    let app = workspace.app("app");
    let host = Host::start(&app);
    let clusters = ["a", "b", "c"].map(|name| workspace.cluster(name, json!({})));
    put_secret(&app.hub, "token", json!({"username": "bot", "password": TOKEN}));
    let settings = merged(spec(&host, "group/subgroup/shop", "gitlab"), &json!({"branch": "master"}));
    let commit = app.deploy(folders(&["a"], "1"), settings);
    for (ready, cluster) in clusters.iter().enumerate() {
        until(&format!("{ready} are shown as ready"), || {
            let shows = |status: &Value| status["description"].to_string().contains(&format!("ready on {ready} of 3"));
            host.newest(&commit).is_some_and(|status| shows(&status.body) && status.body["state"] != "canceled")
        });
        cluster.report_ready("app-a");
    }
    let status = host.until_shows(&commit, "success", "");
    assert_eq!(status.path, format!("/api/v4/projects/group%2Fsubgroup%2Fshop/statuses/{commit}"));
    assert_eq!(status.authorization, format!("Bearer {TOKEN}"));
    let expected = json!({
        "name": "fleet/gitlab/app", "state": "success", "description": "Deployed to 3 clusters",
        "ref": "master", "pipeline_id": PIPELINE,
    });
    assert_eq!(status.body, expected);

    let broken = app.commit(files! {"a/fleet.yaml" => "helm: ["});
    host.until_shows(&broken, "failed", "cannot be read");
}

#[test]
fn a_failing_host_is_a_warning_and_catches_up() {
    let app = lone_app("status-faults");
    let host = Host::start(&app);
    let elsewhere = Host::start(&app);
    let first = app.deploy(folders(&["a"], "1"), spec(&host, "team/shop", "github"));
    until_warns(&app, "does not exist");

    *host.fault.lock() = Some(ApiFault::Redirect { to: elsewhere.url.clone() });
    put_secret(&app.hub, "token", json!({"token": TOKEN}));
    until_warns(&app, "redirects to another server");
    assert!(elsewhere.requests.lock().iter().all(|request| request.authorization.is_empty()));

    // Neither a new commit nor a new spec ends the pause.
    *host.fault.lock() = Some(ApiFault::RateLimit { seconds: 8 });
    until_warns(&app, "asked for a pause");
    let refused = host.requests.lock().last().unwrap().time;
    *host.fault.lock() = None;
    app.edit(json!({"pollingInterval": "2s"}));
    let second = app.commit(folders(&["a"], "2"));
    host.until_shows(&second, "pending", "No cluster is targeted");
    host.until_shows(&first, "error", "Superseded");
    let next = host.requests.lock().iter().find(|request| request.time > refused).unwrap().time;
    assert!(next - refused >= Duration::from_secs(8));
    until_eq("the warnings", || app.gitrepo()["status"]["warnings"].take(), Value::Null);

    app.edit(json!({"commitStatus": null}));
    host.until_shows(&second, "error", "stopped reporting");
    until_eq("the record", || app.gitrepo()["status"]["commitStatuses"].take(), Value::Null);
    assert_never_shown(&app, TOKEN);
}

#[test]
fn a_host_that_hangs_keeps_no_other_waiting() {
    let workspace = world().workspace("status-hangs");
    let app = workspace.app("app");
    let hanging = Host::start(&app);
    let working = Host::start(&app);
    *hanging.fault.lock() = Some(ApiFault::Hang);
    put_secret(&app.hub, "token", json!({"token": TOKEN}));
    let commit = app.commit(folders(&["a"], "1"));
    let stuck: Vec<_> = (0..12).map(|number| workspace.app(&format!("stuck-{number}"))).collect();
    // The hosts serve the first app's repository to all of them.
    for other in &stuck {
        other.create(spec(&hanging, "team/shop", "github"));
    }
    until("all are Ready", || stuck.iter().all(App::is_ready));
    app.create(spec(&working, "team/shop", "github"));
    working.until_shows(&commit, "pending", "");
    until_warns(&stuck[0], "sent nothing");

    // Each request hangs for ten seconds, so those that came within five were open at once, on a worker each.
    let times: Vec<_> = hanging.requests.lock().iter().map(|request| request.time).collect();
    assert!(times.iter().filter(|time| **time - times[0] < Duration::from_secs(5)).count() <= 4);
}
