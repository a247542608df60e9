//! What the hub writes to git, and when it does not.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use fleet_crds::labels;
use fleet_e2e::*;

use super::registry::{Registry, index_digest, platform_digest};
use super::{SCAN, committing, marked, scanning, until_file_is, until_found, until_synced, writable_app};
use crate::sources::until_at_head;

fn web(tag: &str) -> Files {
    files! {"web.yaml" => marked(tag, "web:tag")}
}

#[test]
fn only_a_git_repo_that_asks_for_it_and_is_running_is_written_to() {
    let registry = Registry::start(&["1.9", "1.10"]);
    let app = writable_app("images-guarded");
    let blank = json!({"imageScanInterval": "1s", "imageScanCommit": {"authorName": "", "authorEmail": ""}});
    let first = app.deploy(scanning(&registry) + web("old"), blank);
    until_found(&app.hub, SCAN, "1.10");
    app.until_says(&["no imageScanCommit"]);
    app.edit(merged(committing(), &json!({"paused": true})));
    app.until_says(&["no new tag is committed", "is paused"]);
    app.edit(json!({"paused": null, "revision": first}));
    app.until_says(&["stays at a revision"]);
    let limits = json!({"allowedRepoPatterns": ["https://git.example.test/.*"], "allowedImagePatterns": [".*"]});
    app.hub.create("Policy", "limits", json!({"gitRepo": limits}));
    app.until_says(&["sync is refused"]);
    app.edit(json!({"revision": null}));
    registry.until_scanned_twice();
    assert_eq!(app.repo.head(), first);

    app.hub.delete("Policy", "limits");
    until_file_is(&app, "master", &marked("\"1.10\"", "web:tag"));
    until_at_head(&app);
    until_synced(&app);
    assert_eq!(app.repo.git(&["log", "-1", "--format=%an <%ae> %P"]), format!("Bot <bot@example.test> {first}"));
    let change = json!({"file": "web.yaml", "line": 5, "old": "old", "new": "1.10"});
    let expected = json!({"commit": app.repo.head(), "branch": "master", "changes": [change]});
    assert_eq!(app.gitrepo()["status"]["imageUpdates"], expected);

    app.edit(json!({"imageScanInterval": "1h"}));
    until_at_head(&app);
    registry.push("1.11");
    app.until_says(&["imageScanInterval holds new tags back"]);
    assert_eq!(app.repo.head(), expected["commit"]);
}

#[test]
fn faults_are_told_with_their_lines_and_hold_up_nothing_else() {
    let registry = Registry::start(&["2.0.0"]);
    let app = writable_app("images-faults");
    let options =
        format!("imageScans:\n- {{tagName: web, image: '{}'}}\n- {{tagName: db, imgae: db}}", registry.image());
    let stray = marked("old", "wbe").replace("name: web", "name: stray");
    let files = files! {"fleet.yaml" => options, "stray.yaml" => stray} + web("old");
    let first = app.deploy(files.under("app") + web("old"), merged(committing(), &json!({"paths": ["app"]})));
    until("the hub has pushed", || app.repo.head() != first);
    until_at_head(&app);
    assert_eq!(app.repo.git(&["diff", "--name-only", &first]), "app/web.yaml");

    let places = ["app/fleet.yaml:3", "app/stray.yaml:5"];
    let status = || app.gitrepo()["status"].take();
    until("both are told", || {
        places.iter().all(|place| status()["imageUpdates"]["problems"].to_string().contains(place))
    });
    assert!(status()["warnings"].to_string().contains(places[0]), "{}", status());
    let lint = run(app.hub.command(program("fleetctl")).args(["lint", "app"]).current_dir(&app.repo.folder));
    assert!(lint.code == 1 && places.iter().all(|place| lint.stdout.contains(place)), "{lint:?}");

    app.commit(files! {"app/fleet.yaml" => "{}"});
    app.edit(json!({"imageScanCommit": null}));
    until("nothing is left", || {
        app.hub.list("ImageScan", "").is_empty() && condition(&app.gitrepo(), "ImageSynced").is_null()
    });
    assert_eq!(status()["warnings"], Value::Null);
}

#[test]
fn a_refused_push_holds_up_no_deploy_and_a_lost_race_is_run_again() {
    let registry = Registry::start(&["2.0.0"]);
    let app = writable_app("images-race");
    let hook = app.repo.folder.join(".git/hooks/pre-receive");
    let set_hook = |script: &str| {
        let draft = hook.with_extension("draft");
        fs::create_dir_all(hook.parent().unwrap()).unwrap();
        fs::write(&draft, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
        fs::rename(draft, &hook).unwrap();
    };
    set_hook("exit 1");
    app.deploy(scanning(&registry) + web("1.0.0"), committing());
    app.until_says(&["refused the push", "imageScanCommit.branch"]);
    app.commit(files! {"other.yaml" => config_map("other", "1")});
    until_at_head(&app);

    // No poll tells the hub of the commit that a person slips in while its push is under way.
    app.edit(json!({"disablePolling": true}));
    until_at_head(&app);
    app.repo.git(&["checkout", "-b", "person"]);
    let slipped_in = app.commit(files! {"other.yaml" => config_map("other", "2")});
    set_hook("rm \"$0\"; env -i PATH=\"$PATH\" git update-ref refs/heads/master person");
    until_file_is(&app, "master", &marked("2.0.0", "web:tag"));
    assert_eq!(app.repo.git(&["rev-parse", "master^"]), slipped_in);
    until_synced(&app);
}

#[test]
fn a_tag_that_a_person_committed_is_not_taken_back_by_an_older_scan() {
    let registry = Registry::start(&["1.0.0"]);
    let app = writable_app("images-person");
    let options = json!({"imageScans": [{"tagName": "web", "image": registry.image(), "interval": "1h"}]});
    app.deploy(files! {"fleet.yaml" => options.to_string()} + web("1.0.0"), committing());
    until_synced(&app);
    registry.push("2.0.0");
    let by_hand = app.commit(web("2.0.0"));
    until_found(&app.hub, SCAN, "2.0.0");
    until_synced(&app);
    assert_eq!(app.repo.head(), by_hand);

    app.commit(web("3.0.0"));
    until_file_is(&app, "master", &marked("2.0.0", "web:tag"));
}

#[test]
fn its_own_branch_stays_one_commit_until_a_person_works_on_it() {
    let registry = Registry::start(&["2.0.0"]);
    let app = writable_app("images-branch");
    let settings =
        json!({"imageScanCommit": {"branch": "images", "messageTemplate": "Use {{ (first .Changes).New }}"}});
    app.deploy(scanning(&registry) + web("1.0.0"), merged(committing(), &settings));
    until_file_is(&app, "images", &marked("2.0.0", "web:tag"));
    app.until_says(&["the branch images has new tags"]);

    let master = app.commit(files! {"other.yaml" => config_map("other", "1")});
    registry.push("3.0.0");
    until_file_is(&app, "images", &marked("3.0.0", "web:tag"));
    assert_eq!(app.repo.git(&["log", "--format=%s on %P", "master..images"]), format!("Use 3.0.0 on {master}"));

    registry.state.lock().tags = vec!["1.0.0".into()];
    until_file_is(&app, "images", &marked("1.0.0", "web:tag"));
    assert_eq!(app.repo.git(&["diff", "master", "images"]), "");
    registry.push("3.0.0");
    until_file_is(&app, "images", &marked("3.0.0", "web:tag"));

    app.repo.git(&["checkout", "images"]);
    let by_hand = app.commit(files! {"migration.yaml" => config_map("migration", "1")});
    app.repo.git(&["checkout", "master"]);
    registry.push("4.0.0");
    until_file_is(&app, "images", &marked("4.0.0", "web:tag"));
    assert_eq!(app.repo.git(&["rev-parse", "images^"]), by_hand);
    assert_eq!(app.repo.head(), master);

    app.repo.git(&["merge", "--ff-only", "images"]);
    until_at_head(&app);
    until("nothing awaits a merge", || condition(&app.gitrepo(), "ImageSynced")["message"].is_null());
}

/// On a shard, which this test can start when Fleet's objects are there, and restart.
#[test]
fn a_takeover_an_idle_hub_and_a_restart_write_nothing() {
    let registry = Registry::start(&["1.0.0", "2.0.0"]);
    let app = writable_app("images-taken");
    let image = registry.image();
    let pinned = |tag: &str, digest: String| marked(&format!("{image}:{tag}@{digest}"), "web:digest");
    let first = app.commit(scanning(&registry) + files! {"web.yaml" => pinned("2.0.0", platform_digest("2.0.0"))});
    let spec = merged(committing(), &json!({"repo": app.repo.url, "pollingInterval": "1s"}));
    app.hub.create("GitRepo", "app", json!({"metadata": {"labels": {labels::SHARD: "images"}}, "spec": spec}));
    // Fleet never deletes the ImageScan of an entry that is gone.
    for (name, tag) in [(SCAN, "2.0.0"), ("imagescan-app-1", "1.0.0")] {
        let metadata = json!({"labels": {labels::SHARD: "images", labels::REPO_NAME: "app"}});
        let spec = json!({"tagName": "web", "gitrepoName": "app", "image": image, "interval": "1s"});
        app.hub.create("ImageScan", name, json!({"metadata": metadata, "spec": spec}));
        let status = json!({"canonicalImageName": image, "latestTag": tag, "latestDigest": platform_digest(tag)});
        app.hub.patch_status("ImageScan", name, status);
    }
    let start_shard = || world().another_controller("images", &["--shard-id=images"]);
    let shard = start_shard();
    until_synced(&app);
    until_at_head(&app);
    assert!(!app.hub.exists("ImageScan", "imagescan-app-1"));

    let versions =
        || [app.gitrepo(), app.hub.get("ImageScan", SCAN)].map(|mut each| each["metadata"]["resourceVersion"].take());
    registry.until_scanned_twice();
    let before = versions();
    registry.until_scanned_twice();
    drop(shard);
    let _shard = start_shard();
    registry.until_scanned_twice();
    assert_eq!((versions(), app.repo.head()), (before, first));

    registry.push("3.0.0");
    until_file_is(&app, "master", &pinned("3.0.0", index_digest("3.0.0")));
    app.delete();
    until("its ImageScan goes with it", || !app.hub.exists("ImageScan", SCAN));
}
