//! `fleetctl promote`, `rollback`, `versions`, `history`, and `wait` for a partition or a cluster.

use fleet_e2e::*;

fn version(name: &str, number: u32, image: &str) -> Files {
    let objects = deployment(name, &format!("{image}:{number}")) + &config_map(name, &number.to_string());
    files! {"fleet.yaml" => "{}", "all.yaml" => objects + &secret(name, &format!("hunter2-{number}"))}.under(name)
}

fn good(name: &str, number: u32) -> Files {
    version(name, number, name)
}

/// The bundles `web` and `other`, Ready on `one` and `two`.
fn deployed(name: &str) -> App {
    let app = world().app(name);
    app.deploy(good("web", 1) + good("other", 1), everywhere());
    app.until_ready();
    app
}

/// The partition `prod` also matches the cluster of `dev`, for which the first decides.
fn add_gate(app: &App, dev: &str) {
    let partitions =
        json!([{"name": "dev", "clusterName": dev}, {"name": "prod", "clusterSelector": {}, "requireApproval": true}]);
    app.edit(json!({"rolloutStrategy": {"partitions": partitions}}));
    app.until_ready();
}

fn values(app: &App, name: &str) -> [String; 2] {
    [app.one.value(name), app.two.value(name)]
}

#[track_caller]
fn json_of(user: &Kube, arguments: &[&str]) -> Value {
    serde_json::from_str(&user.fleetctl(&[arguments, &["-o", "json"]].concat()).ok()).unwrap()
}

#[track_caller]
fn assert_fails(output: Output, code: i32, words: &str) {
    assert!(output.code == code && output.stderr.contains(words), "{output:?}");
}

#[test]
fn a_promotion_shows_its_diff_names_one_version_and_is_recorded() {
    let app = deployed("promoted");
    add_gate(&app, "one");
    let second = app.commit(good("web", 2));
    app.fleetctl(&["wait", "promoted", "--partition=dev", "--commit", &second]).ok();
    assert_eq!(values(&app, "web"), ["2", "1"]);
    app.fleetctl(&["wait", "promoted", "--cluster=one", "--commit", &second]).ok();
    for place in ["--partition=prod", "--cluster=two"] {
        assert_fails(app.fleetctl(&["wait", "promoted", place, "--timeout=2s"]), 4, "awaits promotion");
    }
    assert_fails(app.fleetctl(&["wait", "promoted", "--partition=prd"]), 3, "no partition \"prd\"");

    let promote = |flags: &[&str]| app.fleetctl(&[&["promote", "promoted", "--to=prod"], flags].concat());
    let shown = promote(&["--dry-run"]).ok();
    assert!(shown.contains("1 cluster of prod (two)") && shown.contains("image: web:2"), "{shown}");
    assert!(shown.contains("change Secret") && !shown.contains("hunter") && !shown.contains("aHVudGVy"), "{shown}");
    assert_fails(promote(&[]), 1, "--yes");

    app.commit(version("web", 3, "crashing") + good("other", 2));
    app.until_says(&["CrashLoopBackOff"]);
    assert_fails(promote(&["--yes"]), 1, "has not been healthy in the partition dev");
    assert_eq!([app.two.value("web"), app.two.value("other")], ["1", "1"]);

    let shown = promote(&["--version", &second, "--yes", "--wait", "--reason=CHG-42"]).ok();
    assert!(shown.contains("image: web:2") && !shown.contains("crashing"), "{shown}");
    assert_eq!(values(&app, "web"), ["3", "2"]);
    app.fleetctl(&["wait", "promoted", "--partition=prod", "--commit", &second]).ok();
    let of = |field: &str| {
        let groups = json_of(&app.hub, &["versions", "bundle/promoted-web", "--by=env"])["bundles"][0]["groups"].take();
        json!([groups[0][field], groups[1][field]])
    };
    assert_eq!((of("name"), &of("commit")[1]), (json!(["one", "two"]), &json!(second)));
    until_eq("the images", || of("images"), json!([["crashing:3", "web:2"], ["web:2"]]));

    for name in ["promoted", "bundle/promoted-web"] {
        let action = json_of(&app.hub, &["history", name])["actions"][0].take();
        assert!(
            action["action"] == "Promote" && action["reason"] == "CHG-42" && action["user"].is_string(),
            "{action}"
        );
        assert!(app.fleetctl(&["history", name]).ok().contains("CHG-42"));
    }
    // It was promoted as it was at that commit, and not as the later one changed it.
    assert_eq!(json_of(&app.hub, &["history", "bundle/promoted-other"])["actions"][0]["reason"], "CHG-42");
    assert_eq!(app.two.value("other"), "1");
}

#[test]
fn a_rollback_takes_only_what_went_bad_and_never_goes_further_unasked() {
    let app = deployed("taken-back");
    app.commit(good("web", 2));
    app.until_ready();
    let bad = app.commit(version("web", 3, "crashing") + good("other", 2));
    until("it is broken everywhere", || {
        app.bundle("taken-back-web")["status"]["history"][0]["partitions"][0]["broken"] == 2
    });
    assert_fails(
        app.fleetctl(&["wait", "taken-back", "--cluster=one", "--commit", &bad, "--give-up-after=1s"]),
        3,
        "stuck",
    );
    for place in [&["taken-back", "--partition=All"][..], &["bundle/taken-back-web"]] {
        assert_fails(app.fleetctl(&[&["wait", "--give-up-after=1s"], place].concat()), 3, "stuck");
    }
    app.fleetctl(&["wait", "bundle/taken-back-other", "--commit", &bad]).ok();
    assert_eq!(values(&app, "other"), ["2", "2"]);

    assert!(app.fleetctl(&["rollback", "taken-back", "--dry-run"]).ok().contains("image: web:2"));
    assert_eq!(app.bundle("taken-back-web")["metadata"]["annotations"]["fleet.cattle.io/decisions"], Value::Null);
    app.fleetctl(&["rollback", "taken-back", "--wait", "--reason=it crashes"]).ok();
    assert_eq!([values(&app, "web"), values(&app, "other")], [["2", "2"], ["2", "2"]]);
    for name in ["taken-back", "bundle/taken-back-web"] {
        assert!(app.fleetctl(&["rollback", name, "--wait"]).ok().contains("rolled back already"));
    }
    assert_fails(app.fleetctl(&["wait", "taken-back", "--cluster=one", "--commit", &bad]), 3, "is rolled back");
    assert!(app.fleetctl(&["history", "bundle/taken-back-web"]).ok().contains("it crashes"));
    let why = app.fleetctl(&["why", "taken-back"]).stdout;
    assert!(why.contains("taken-back-web") && !why.contains(&format!("commit {bad:.7} is rolled back")), "{why}");
    app.fleetctl(&["why", "bundle/taken-back-other"]).ok();

    let first = app.bundle("taken-back-web")["status"]["history"][2]["id"].take();
    app.fleetctl(&["rollback", "bundle/taken-back-web", "--to", first.as_str().unwrap(), "--cluster=two", "--wait"])
        .ok();
    assert_eq!(values(&app, "web"), ["2", "1"]);

    app.fleetctl(&["rollback", "taken-back", "--cancel"]).ok();
    until_eq("the values", || values(&app, "web"), ["3", "3"]);
    assert_fails(app.fleetctl(&["rollback", "taken-back", "--cancel"]), 1, "nothing to cancel");
}

#[test]
fn one_cluster_goes_back_and_a_commit_that_adds_a_bundle_goes_back_whole() {
    let app = deployed("one-back");
    app.commit(good("web", 2));
    app.until_ready();
    assert_fails(app.fleetctl(&["rollback", "one-back", "--cluster=onw"]), 1, "did you mean \"one\"");
    for _ in 0..2 {
        app.fleetctl(&["rollback", "one-back", "--cluster=one", "--wait"]).ok();
        assert_eq!(values(&app, "web"), ["1", "2"]);
    }
    app.fleetctl(&["rollback", "one-back", "--cancel", "--wait"]).ok();
    let rollbacks_on = |cluster| {
        let actions = json_of(&app.hub, &["history", cluster])["actions"].take();
        actions.as_array().unwrap().iter().filter(|action| action["on"]["name"] == "one-back").count()
    };
    assert_eq!([rollbacks_on("cluster/one"), rollbacks_on("cluster/two")], [1, 0]);
    assert_eq!(values(&app, "web"), ["2", "2"]);

    app.until_ready();
    let before = app.repo.head();
    app.commit(good("added", 1) + good("web", 3));
    app.until_ready();
    for flags in [&["--dry-run"][..], &["--wait", "--reason=too early"]] {
        let shown = app.fleetctl(&[&["rollback", "one-back"], flags].concat()).ok();
        assert!(shown.contains("delete ConfigMap one-back/added") && shown.contains("image: web:2"), "{shown}");
        assert!(!shown.contains("other") && !shown.contains("hunter"), "{shown}");
    }
    assert!(!app.one.exists("ConfigMap", "added"));
    let action = || json_of(&app.hub, &["history", "one-back"])["actions"][0].take();
    until_eq("the record", || json!([action()["reason"], action()["ids"]]), json!(["too early", [before]]));
}

#[test]
fn a_folder_that_is_renamed_behind_a_gate_shows_what_still_runs_and_what_changes() {
    let app = deployed("renamed-gated");
    add_gate(&app, "one");
    app.repo.git(&["mv", "web", "store"]);
    app.commit(files! {"store/more.yaml" => config_map("more", "1")});
    app.until_says(&["awaits promotion"]);

    let old_row = || {
        let rows = json_of(&app.hub, &["versions", "renamed-gated"])["bundles"].take();
        let row = rows.as_array().unwrap().iter().find(|row| row["name"] == "renamed-gated-web").cloned();
        let groups = row.unwrap_or_default()["groups"].take();
        json!([groups[0]["name"], groups[0]["images"], groups[0]["behind"], groups[1]])
    };
    until_eq("the row of the old bundle", old_row, json!(["prod", ["web:1"], "BeingRemoved", null]));
    for subject in ["renamed-gated", "bundle/renamed-gated-store"] {
        let shown = app.fleetctl(&["promote", subject, "--to=prod", "--force", "--dry-run"]).ok();
        assert!(shown.contains("create ConfigMap renamed-gated/more"), "{shown}");
        assert!(shown.contains("0 to delete, 3 to change, 1 to create"), "{shown}");
    }
}

#[test]
fn the_return_of_a_whole_commit_shows_nothing_for_a_partition_that_stays() {
    let app = deployed("gated-return");
    add_gate(&app, "one");
    let first = app.repo.head();
    let second = app.commit(good("web", 2));
    app.fleetctl(&["wait", "gated-return", "--partition=dev", "--commit", &second]).ok();
    let changed = || {
        let shown = app.fleetctl(&["rollback", "gated-return", "--to", &first, "--dry-run"]).ok();
        assert!(shown.contains("image: web:1"), "{shown}");
        shown.contains("two")
    };
    assert!(!changed());
    app.fleetctl(&["promote", "gated-return", "--to=prod", "--yes", "--wait"]).ok();
    assert!(changed());
    app.fleetctl(&["rollback", "gated-return", "--to", &first, "--wait"]).ok();
    assert_eq!(values(&app, "web"), ["1", "1"]);
}

#[test]
fn no_wait_ends_while_a_deletion_awaits_approval() {
    let app = world().app("held-wait");
    let extra = files! {
        "web/fleet.yaml" => "defaultNamespace: held-wait",
        "web/extra.yaml" => object("v1", "Namespace", "held-wait-extra", json!({})),
    };
    app.deploy(good("web", 1) + extra, unconfined());
    app.until_ready();
    app.one.within("held-wait-extra").create("ConfigMap", "data", json!({}));
    app.repo.remove(&["web/extra.yaml"]);
    until("it is held", || app.gitrepo()["status"]["heldRemovals"][0].is_object());
    let places = [&["held-wait", "--cluster=one"][..], &["held-wait", "--partition=All"], &["bundle/held-wait-web"]];
    for place in places {
        assert_fails(app.fleetctl(&[&["wait", "--timeout=2s"], place].concat()), 4, "yet to be approved");
    }
    app.fleetctl(&["approve", "held-wait", "--yes"]).ok();
    for place in places {
        app.fleetctl(&[&["wait"], place].concat()).ok();
    }
}

#[test]
fn whoever_sees_only_the_source_and_its_bundles_can_promote_wait_and_roll_back() {
    let workspace = world().workspace("own-rights");
    let clusters = ["lab", "shop"].map(|name| workspace.cluster(name, json!({})));
    clusters.iter().for_each(|cluster| cluster.answer(true));
    let app = workspace.app("app");
    app.deploy(good("web", 1), json!({}));
    app.until_ready();
    add_gate(&app, "lab");
    let rule = |resource, verbs| json!({"apiGroups": ["fleet.cattle.io"], "resources": [resource], "verbs": verbs});
    let rules =
        [rule("gitrepos", json!(["get", "list", "watch", "patch"])), rule("bundles", json!(["get", "list", "watch"]))];
    app.hub.create("Role", "team", json!({"rules": rules}));
    let team = app.hub.as_account("team");
    app.hub.kubectl(&["create", "rolebinding", "team", "--role=team", "--serviceaccount=own-rights:team"]).ok();
    until("the team has its rights", || team.fleetctl(&["history", "app"]).code == 0);

    let given = || clusters[1].deployment("app-web")["spec"]["deploymentID"].take();
    let at_first = given();
    let second = app.commit(good("web", 2));
    team.fleetctl(&["wait", "app", "--partition=dev", "--commit", &second]).ok();
    let versions = team.fleetctl(&["versions"]);
    assert!(versions.stdout.contains("awaits promotion") && versions.stderr.contains("may not see"), "{versions:?}");
    assert_fails(team.fleetctl(&["wait", "app", "--cluster=shop"]), 1, "--partition");

    clusters[1].answer(false);
    let shown = team.fleetctl(&["promote", "app", "--to=prod", "--yes"]).ok();
    assert!(shown.matches("1 cluster of prod").count() == 1 && shown.contains("No diff is shown"), "{shown}");
    until("prod is given it", || given() != at_first);
    let wait = |timeout| team.fleetctl(&["promote", "app", "--to=prod", "--wait", "--timeout", timeout]).code;
    assert_eq!(wait("2s"), 4, "its agent has not answered");
    clusters[1].answer(true);
    assert_eq!(wait("1m"), 0);

    clusters[1].answer(false);
    let roll_back = |timeout| team.fleetctl(&["rollback", "bundle/app-web", "--wait", "--timeout", timeout]).code;
    assert_eq!(roll_back("2s"), 4, "its agent has not answered");
    clusters[1].answer(true);
    assert_eq!((roll_back("1m"), given()), (0, at_first));
    assert_eq!(json_of(&team, &["history", "app"])["actions"][0]["user"], "system:serviceaccount:own-rights:team");
}

#[test]
fn an_applied_bundle_keeps_its_versions_and_its_rollback() {
    let app = world().app("applied-back");
    let apply = |number| {
        app.repo.write(good("web", number) + files! {"web/fleet.yaml" => "defaultNamespace: applied-back"});
        let folder = app.repo.folder.to_str().unwrap();
        app.fleetctl(&["apply", folder, "--name=applied-back", "--cluster=one"]).ok();
    };
    let name = "applied-back-web";
    for number in 1..=2 {
        apply(number);
        until("it is healthy", || {
            let history = app.bundle(name)["status"]["history"].take();
            history[number as usize - 1].is_object() && history[0]["partitions"][0]["healthyAt"].is_string()
        });
    }
    app.fleetctl(&["rollback", &format!("bundle/{name}"), "--wait"]).ok();
    let annotations = app.bundle(name)["metadata"]["annotations"].take();
    apply(2);
    assert_eq!((app.bundle(name)["metadata"]["annotations"].take(), app.one.value("web")), (annotations, "1".into()));
    app.hub.delete("Bundle", name);
}
