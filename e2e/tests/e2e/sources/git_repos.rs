//! What a GitRepo writes, holds and removes.

use fleet_e2e::*;

use super::{bundles, folders, holds, lone_app, until_fails};

const COMMIT: &str = "fleet.cattle.io/commit";

#[test]
fn a_commit_writes_only_the_folders_that_it_changes() {
    let app = lone_app("changed-folders");
    let first = app.deploy(folders(&["a", "b", "c"], "first"), json!({}));
    app.until_ready();
    let untouched = app.bundle("app-b")["metadata"]["generation"].clone();

    app.repo.git(&["rm", "-r", "c"]);
    let second = app.commit(folders(&["a"], "second") + files! {"b/.gitignore" => "x"});
    app.until_ready();
    assert_eq!(bundles(&app), ["app-a", "app-b"]);
    let [a, b] = ["app-a", "app-b"].map(|name| app.bundle(name)["metadata"].take());
    assert_eq!(
        (&a["labels"][COMMIT], &b["labels"][COMMIT], &b["generation"]),
        (&json!(second), &json!(first), &untouched)
    );
    assert_eq!(app.gitrepo()["status"]["commitDetails"]["subject"], "Change the files");

    app.delete();
    app.until_gone();
    assert!(app.hub.list("Bundle", "").is_empty());
}

#[test]
fn a_broken_folder_keeps_its_bundle_and_holds_removals_while_the_others_go_on() {
    let app = lone_app("broken-folder");
    app.deploy(folders(&["a", "b", "c"], "first"), json!({}));
    app.until_ready();
    app.repo.git(&["rm", "-r", "c"]);
    app.commit(folders(&["a", "b"], "second") + files! {"b/fleet.yaml" => "helm: [unclosed\n"});
    until_fails(&app, &["b/fleet.yaml", "not removed", "app-c"]);
    assert!(holds(&app, "app-a", "second") && holds(&app, "app-b", "first"));
    assert_eq!(bundles(&app), ["app-a", "app-b", "app-c"]);

    app.commit(files! {"b/fleet.yaml" => ""});
    app.until_ready();
    assert_eq!(bundles(&app), ["app-a", "app-b"]);
}

#[test]
fn a_wrong_path_or_an_emptied_repository_removes_nothing() {
    let app = lone_app("wrong-path");
    app.deploy(folders(&["shop"], "1"), json!({"paths": ["shop"]}));
    app.until_ready();
    let uid = app.hub.uid("Bundle", "app-shop");
    app.edit(json!({"paths": ["shpo"]}));
    until_fails(&app, &["shpo", "does not exist", "app-shop"]);
    app.edit(json!({"paths": null}));
    app.until_ready();
    app.repo.remove(&["shop/cm.yaml"]);
    until_fails(&app, &["no resource found"]);
    assert_eq!((bundles(&app), app.hub.uid("Bundle", "app-shop")), (vec!["app-shop".into()], uid));
}

#[test]
fn a_pause_works_during_an_outage_and_holds_removals() {
    let app = lone_app("paused-source");
    app.deploy(folders(&["a", "b"], "1"), json!({}));
    app.until_ready();
    app.repo.set_down(true);
    until_fails(&app, &["503"]);
    app.edit(json!({"paused": true}));
    until("the Bundles pause", || ["app-a", "app-b"].iter().all(|name| app.bundle(name)["spec"]["paused"] == true));

    app.repo.remove(&["b"]);
    app.repo.set_down(false);
    until_fails(&app, &["until the GitRepo is resumed: app-b"]);
    app.edit(json!({"paused": false}));
    app.until_ready();
    assert_eq!((bundles(&app), &app.bundle("app-a")["spec"]["paused"]), (vec!["app-a".into()], &Value::Null));
}

#[test]
fn a_force_push_is_followed_and_a_deleted_branch_is_named() {
    let app = lone_app("force-push");
    app.commit(folders(&["a"], "base"));
    app.repo.git(&["checkout", "-b", "live"]);
    app.deploy(folders(&["a"], "dropped"), json!({"branch": "live"}));
    app.until_ready();
    app.repo.git(&["reset", "--hard", "master"]);
    app.commit(folders(&["a"], "rewritten"));
    app.until_ready();

    app.repo.git(&["branch", "--move", "live", "renamed"]);
    until_fails(&app, &[r#"branch "live" does not exist"#, "renamed"]);
    assert!(holds(&app, "app-a", "rewritten"));
    app.repo.git(&["branch", "live"]);
    app.until_ready();
}

#[test]
fn revisions_and_submodules_are_fetched_at_their_commits() {
    let workspace = world().workspace("revisions");
    let app = workspace.app("app");
    let library = workspace.app("library").repo.clone();
    let pinned = library.commit(folders(&["base"], "pinned"));
    library.commit(folders(&["base"], "later"));
    app.commit(files! {".gitmodules" => "[submodule \"lib\"]\n\tpath = lib\n\turl = ../revisions.library\n"});
    app.repo.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{pinned},lib")]);
    app.repo.git(&["commit", "--message=Add the library"]);
    let untagged = app.repo.head();
    app.commit(folders(&["own"], "tagged"));
    app.repo.git(&["tag", "--annotate", "--message=Release", "v1"]);
    app.commit(folders(&["own"], "later"));

    app.create(json!({"revision": untagged}));
    app.until_ready();
    assert!(holds(&app, "app-lib-base", "pinned"));
    app.edit(json!({"revision": "v1"}));
    app.until_ready();
    assert!(holds(&app, "app-own", "tagged"));
}

#[test]
fn without_polling_a_forced_update_fetches_at_once() {
    let app = lone_app("forced-fetch");
    app.deploy(folders(&["a"], "1"), json!({"disablePolling": true}));
    app.until_ready();
    app.commit(folders(&["a"], "2"));
    app.edit(json!({"forceSyncGeneration": 1}));
    app.until_ready();
    assert_eq!(
        [&app.gitrepo()["status"]["updateGeneration"], &app.bundle("app-a")["spec"]["forceSyncGeneration"]],
        [1, 1]
    );
}

#[test]
fn what_is_edited_or_deleted_by_hand_is_restored() {
    let app = lone_app("restored");
    app.deploy(
        chart(".", "", files! {}) + files! {"fleet.yaml" => "helm: {values: {word: git}}"},
        json!({"disablePolling": true}),
    );
    app.until_ready();
    let written = || (app.bundle("app")["spec"].take(), app.hub.get("Secret", "app")["data"].take());
    let expected = written();
    assert!(expected.1["values.yaml"].is_string());

    app.hub.patch("Bundle", "app", json!({"spec": {"namespace": "elsewhere"}}));
    until_eq("the edited Bundle", written, expected.clone());
    app.hub.patch("Secret", "app", json!({"stringData": {"values.yaml": "{}"}}));
    until_eq("the edited values", written, expected.clone());
    app.hub.delete("Secret", "app");
    until_eq("the deleted values", written, expected.clone());
    let uid = app.hub.uid("Bundle", "app");
    app.hub.delete("Bundle", "app");
    until("the Bundle is made anew", || {
        ![&*uid, ""].contains(&&*app.hub.uid("Bundle", "app")) && written() == expected
    });
}

#[test]
fn what_belongs_to_others_is_never_overwritten() {
    let workspace = world().workspace("others");
    let first = workspace.app("first");
    let second = workspace.app("second");
    let named = |value| files! {"fleet.yaml" => "name: shared", "cm.yaml" => config_map("a", value)};
    first.deploy(named("from-first"), json!({}));
    first.until_ready();
    second.deploy(named("from-second"), json!({}));
    until_fails(&second, &["belongs to GitRepo others/first"]);
    assert!(holds(&first, "shared", "from-first"));

    super::put_secret(&first.hub, "shared", json!({"mine": "x"}));
    first.delete();
    second.until_ready();
    second.commit(files! {"fleet.yaml" => "name: shared\nhelm: {values: {a: 1}}"});
    until_fails(&second, &["Secret named shared", "in the way"]);
    assert_eq!(second.hub.get("Secret", "shared")["data"], json!({"mine": "eA=="}));
}

#[test]
fn a_spec_that_cannot_be_honoured_says_so() {
    let app = lone_app("odd-spec");
    app.deploy(folders(&["a"], "1"), json!({"repo": format!("file://{}", app.repo.folder.display())}));
    until_fails(&app, &["--allow-local-repositories"]);
    app.edit(json!({"repo": app.repo.url, "pollingInterval": "15"}));
    until_fails(&app, &["pollingInterval", "not a duration"]);
    app.edit(json!({"pollingInterval": "1s"}));
    app.until_ready();
}
