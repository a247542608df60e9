//! A rollback concerns one version of one bundle, and outlasts everything but a change to that bundle.

use fleet_e2e::*;

use super::{answering_cluster, ask, commit_on, folder, records, until_healthy_in};

fn crashing() -> Value {
    json!({"ready": false, "nonReadyStatus": [{"kind": "Deployment", "name": "web", "cause": {"reason": "CrashLoop"}}]})
}

#[test]
fn only_the_bad_version_goes_and_only_from_where_it_is_unhealthy() {
    let workspace = world().workspace("only-the-bad");
    let app = workspace.app("app");
    let fails = answering_cluster(&workspace, "fails", "any");
    let copes = answering_cluster(&workspace, "copes", "any");
    let spec = json!({"autoRollback": {"enabled": true, "failureGrace": "0s"}});
    let good = app.deploy(folder("web", "1") + folder("other", "1") + folder("sick", "1"), spec);
    app.until_ready();
    fails.answer(false);
    fails.report("app-sick", crashing());

    let bad = app.commit(folder("web", "2") + folder("other", "2"));
    until_eq(
        "what it is given",
        || [commit_on(&fails, "app-web"), commit_on(&fails, "app-other")],
        [json!(bad), json!(bad)],
    );
    until_eq("where it is healthy", || app.bundle("app-web")["status"]["summary"]["ready"].take(), json!(1));
    fails.report_ready("app-other");
    fails.report("app-web", crashing());
    until_eq("what it returns to", || commit_on(&fails, "app-web"), json!(good));
    fails.report_ready("app-web");
    until("the rollback is complete", || app.gitrepo()["status"]["rollback"]["completedAt"].is_string());
    assert_eq!(app.gitrepo()["status"]["rollback"]["bundles"], json!(["app-web"]));
    assert_eq!([commit_on(&copes, "app-web"), commit_on(&fails, "app-other")], [json!(bad), json!(bad)]);

    // None of these changes the bundle.
    let later = app.commit(folder("other", "3") + files! {"README.md" => "more"});
    app.edit(json!({"forceSyncGeneration": 1, "serviceAccount": "deployer"}));
    let joiner = answering_cluster(&workspace, "joiner", "any");
    until_eq("the other bundle", || commit_on(&fails, "app-other"), json!(later));
    for cluster in [&fails, &joiner] {
        until_eq(
            "its account",
            || cluster.deployment("app-web")["spec"]["options"]["serviceAccount"].take(),
            json!("deployer"),
        );
        assert_eq!(commit_on(cluster, "app-web"), good);
    }

    // Nor does a change for another cluster bring back what has failed.
    let for_joiner = "targetCustomizations: [{clusterName: joiner, helm: {timeoutSeconds: 9}}]";
    let elsewhere = app.commit(files! {"web/fleet.yaml" => for_joiner, "web/README.md" => "notes"});
    until_eq("that cluster", || commit_on(&joiner, "app-web"), json!(elsewhere));
    assert_eq!(commit_on(&fails, "app-web"), good);

    copes.answer(false);
    copes.report("app-web", crashing());
    until_eq("what the second returns to", || commit_on(&copes, "app-web"), json!(good));
    assert_eq!(records(&app.hub, "GitRepo", "app")[0]["endedAt"], Value::Null);

    let fix = app.commit(folder("web", "3"));
    until_eq("the fix", || [&fails, &copes, &joiner].map(|cluster| commit_on(cluster, "app-web") == fix), [true; 3]);
    until("the rollback has ended", || records(&app.hub, "GitRepo", "app")[0]["endedAt"].is_string());
}

#[test]
fn one_cluster_goes_back_although_a_later_version_gives_it_the_same() {
    let workspace = world().workspace("twin");
    let app = workspace.app("app");
    let dev = answering_cluster(&workspace, "dev", "any");
    let prod = answering_cluster(&workspace, "prod", "any");
    let good = app.deploy(folder("web", "1"), json!({}));
    until_healthy_in(&app, "app-web", &good, "All");
    let bad = until_healthy_in(&app, "app-web", &app.commit(folder("web", "2")), "All");

    let untouched = prod.deployment("app-web")["metadata"]["resourceVersion"].take();
    let for_dev = "targetCustomizations: [{clusterName: dev, helm: {timeoutSeconds: 9}}]";
    let newest = app.commit(files! {"web/fleet.yaml" => for_dev});
    until_healthy_in(&app, "app-web", &newest, "All");
    assert_eq!(prod.deployment("app-web")["metadata"]["resourceVersion"], untouched);

    ask(
        &app.hub,
        "GitRepo",
        "app",
        json!({"action": "Rollback", "versions": {"app-web": [bad]}, "clusters": ["twin/prod"]}),
    );
    until("the rollback is complete", || app.gitrepo()["status"]["rollback"]["completedAt"].is_string());
    assert_eq!([commit_on(&prod, "app-web"), commit_on(&dev, "app-web")], [good.as_str(), &newest]);

    let documented = app.commit(files! {"web/README.md" => "notes"});
    until_eq("the other cluster", || commit_on(&dev, "app-web"), json!(documented));
    until("the status is about that version", || {
        let status = app.bundle("app-web")["status"].take();
        status["history"][0]["commit"] == documented && status["holds"][0]["reason"] == "RolledBack"
    });
    assert_eq!(commit_on(&prod, "app-web"), good);
}

#[test]
fn a_rollback_whose_earlier_version_turns_out_to_be_lost_is_not_ready() {
    let workspace = world().workspace("stranded");
    let app = workspace.app("app");
    let cluster = answering_cluster(&workspace, "shop", "any");
    let good = until_healthy_in(&app, "app-web", &app.deploy(folder("web", "1"), json!({})), "All");
    let commit = app.commit(folder("web", "2"));
    let bad = until_healthy_in(&app, "app-web", &commit, "All");
    app.hub.patch("Secret", &format!("app-web-version-{good}"), json!({"stringData": {"version": "damaged"}}));

    ask(&app.hub, "GitRepo", "app", json!({"action": "Rollback", "versions": {"app-web": [bad]}}));
    app.until_says(&["no earlier version is left"]);
    assert_eq!(condition(&app.gitrepo(), "Ready")["status"], "False");
    assert_eq!(commit_on(&cluster, "app-web"), commit);
    app.fleetctl(&["rollback", "app", "--cancel"]).ok();
    app.until_ready();
}

#[test]
fn a_helm_op_and_an_applied_bundle_have_a_bounded_history_and_roll_back() {
    let workspace = world().workspace("other-histories");
    let hub = &workspace.hub;
    let cluster = answering_cluster(&workspace, "shop", "any");
    let targets = json!([{"clusterSelector": {}}]);
    for kind in ["HelmOp", "Bundle"] {
        let name = kind.to_lowercase();
        let spec = |number: usize| match kind {
            "HelmOp" => json!({"helm": {"chart": "https://charts.example/web.tgz", "values": {"number": number}}}),
            _ => json!({"resources": [{"name": "a.yaml", "content": config_map("a", &number.to_string())}]}),
        };
        let history = || hub.get("Bundle", &name)["status"]["history"].as_array().cloned().unwrap_or_default();
        let given = || cluster.deployment(&name)["spec"]["deploymentID"].take();
        hub.create(kind, &name, json!({"spec": merged(spec(0), &json!({"targets": targets}))}));
        let mut seen = Vec::new();
        for number in 1..=12 {
            let newest = until_some("a new version is healthy", || {
                let newest = history().into_iter().next()?;
                let is_new = seen.iter().all(|(id, _)| *id != newest["id"]);
                (is_new && newest["partitions"][0]["healthyAt"].is_string()).then_some(newest)
            });
            seen.push((newest["id"].clone(), given()));
            if number < 12 {
                hub.patch(kind, &name, json!({"spec": spec(number)}));
            }
        }
        let secrets = hub.list("Secret", "");
        let retained =
            secrets.iter().filter(|secret| secret["metadata"]["name"].to_string().contains(&format!("{name}-version")));
        assert_eq!((history().len(), retained.count()), (10, if kind == "HelmOp" { 3 } else { 4 }));

        for (action, expected) in [("Rollback", 10), ("CancelRollback", 11)] {
            ask(hub, kind, &name, json!({"action": action, "versions": {&name: [&seen[11].0]}}));
            until_eq("what it is given", given, seen[expected].1.clone());
        }
    }
}

#[test]
fn a_wait_ends_at_a_version_that_the_whole_partition_never_had() {
    let workspace = world().workspace("never-everywhere");
    let app = workspace.app("app");
    let quick = answering_cluster(&workspace, "quick", "any");
    let slow = workspace.cluster("slow", json!({}));
    let first = app.deploy(folder("web", "1"), json!({}));
    until_eq("where it is healthy", || app.bundle("app-web")["status"]["summary"]["ready"].take(), json!(1));
    let second = app.commit(folder("web", "2"));
    until_eq("what the slow one is given", || commit_on(&slow, "app-web"), json!(second));
    slow.answer(true);
    until_healthy_in(&app, "app-web", &second, "All");
    assert!(app.bundle("app-web")["status"]["history"][1]["partitions"][0]["healthyAt"].is_null());

    workspace.hub.fleetctl(&["rollback", "bundle/app-web", "--cluster=quick", "--to", &first, "--wait"]).ok();
    assert_eq!([commit_on(&quick, "app-web"), commit_on(&slow, "app-web")], [json!(first), json!(second)]);
}
