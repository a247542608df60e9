//! A partition with `requireApproval` gets what was promoted, and nothing else.

use fleet_e2e::*;

use super::{answering_cluster, ask, commit_on, folder, promote, records, stages, until_healthy_in};
use crate::rollback::Inbox;

#[test]
fn the_approved_version_deploys_after_git_has_moved_on_and_reaches_clusters_that_join() {
    let workspace = world().workspace("promoted");
    let app = workspace.app("app");
    let inbox = Inbox::of(&app);
    let dev = answering_cluster(&workspace, "dev", "dev");
    let prod = answering_cluster(&workspace, "prod", "prod");
    let release = |word: &str| {
        let options = json!({"helm": {"values": {"word": format!("{word} on ${{ .ClusterName }}")}}});
        chart("web", "", files! {"a.yaml" => config_map("a", word)}) + files! {"web/fleet.yaml" => options.to_string()}
    };
    let first =
        app.deploy(release("first"), merged(stages(true), &json!({"notifications": {"secretName": "app-hook"}})));
    let approved = until_healthy_in(&app, "app-web", &first, "dev");
    app.until_says(&["fleetctl promote bundle/app-web --to prod -n promoted"]);
    until("it is told of", || inbox.messages().iter().any(|message| message["event"] == "Held"));
    assert_eq!(prod.deployments(), Vec::<Value>::new());

    // The next version is stuck on dev, which must not hold the approved one up.
    dev.answer(false);
    let second = app.commit(release("second"));
    until_eq("what dev is given", || commit_on(&dev, "app-web"), json!(second));
    let unproven = until_some("the second version", || {
        let newest = &app.bundle("app-web")["status"]["history"][0];
        newest["id"].as_str().filter(|id| *id != approved).map(str::to_owned)
    });
    let refusal = promote(&app, "app-web", &unproven)["refusal"].to_string();
    assert!(refusal.contains("has not been healthy in the partition dev"), "{refusal}");

    assert_eq!(promote(&app, "app-web", &approved)["refusal"], Value::Null);
    let joiner = answering_cluster(&workspace, "joiner", "prod");
    for cluster in [&prod, &joiner] {
        until_eq("what prod is given", || commit_on(cluster, "app-web"), json!(first));
        let values =
            cluster.hub.kubectl(&["get", "secret", "app-web", "-o", "go-template={{.data.values | base64decode}}"]);
        assert_eq!(values.ok(), json!({"word": format!("first on {}", cluster.name)}).to_string());
    }
    until("the promotion has ended", || records(&app.hub, "GitRepo", "app")[0]["endedAt"].is_string());
    let told =
        until_some("the message", || inbox.messages().into_iter().find(|message| message["event"] == "Promoted"));
    assert_eq!((&told["commit"], &told["versions"]), (&json!(first), &json!([format!("app-web@{approved}")])));

    // A forced update deploys again what prod has, not what it waits for.
    let before = prod.deployment("app-web")["spec"]["deploymentID"].take();
    app.fleetctl(&["force-update", "app"]).ok();
    until("prod is given it again", || prod.deployment("app-web")["spec"]["deploymentID"] != before);
    assert_eq!(commit_on(&prod, "app-web"), first);
}

#[test]
fn no_commit_gets_around_the_git_repos_strategy() {
    let workspace = world().workspace("bound");
    let app = workspace.app("app");
    let dev = answering_cluster(&workspace, "dev", "dev");
    let prod = answering_cluster(&workspace, "prod", "prod");
    let first = app.deploy(folder("web", "1") + folder("other", "1"), json!({}));
    app.until_ready();
    app.edit(stages(true));
    app.until_ready();

    let lifted = app.commit(folder("web", "2") + files! {"web/fleet.yaml" => stages(false).to_string()});
    until_healthy_in(&app, "app-web", &lifted, "dev");
    app.until_says(&["awaits promotion"]);
    assert!(app.gitrepo()["status"]["warnings"].to_string().contains("rolloutStrategy is not used"));

    let emptied = "targetCustomizations: [{clusterName: prod, doNotDeploy: true}]";
    for (bundle, change) in [("app-web", Some(emptied)), ("app-other", None)] {
        match change {
            Some(options) => app.commit(files! {"web/fleet.yaml" => options}),
            None => app.repo.remove(&["other"]),
        };
        until("the removal is held", || {
            app.gitrepo()["status"]["heldRemovals"].to_string().contains(&format!("{bundle} on bound/prod"))
        });
        app.until_says(&["partitions that require approval"]);
        assert_eq!(commit_on(&prod, bundle), first);
        app.fleetctl(&["approve", "app", "--yes"]).ok();
        until("it is removed", || prod.deployment(bundle).is_null());
    }
    assert_eq!(dev.deployments().len(), 1);
}

#[test]
fn a_version_that_waits_holds_up_only_the_deletions_that_may_be_moves_into_it() {
    let app = world().app("gated-moves");
    let options = "rolloutStrategy: {partitions: [{name: prod, clusterName: one, requireApproval: true}]}";
    let extra = |name: &str| files! {format!("free/{name}.yaml") => config_map(name, "1")};
    app.deploy(folder("gated", "1") + folder("free", "1") + extra("dropped") + extra("moved"), json!({}));
    app.until_ready();
    let uid = app.one.uid("ConfigMap", "moved");

    app.commit(folder("gated", "2") + files! {"gated/fleet.yaml" => options});
    app.repo.remove(&["free/dropped.yaml"]);
    until("the other bundle prunes", || !app.one.exists("ConfigMap", "dropped"));

    app.repo.git(&["mv", "free/moved.yaml", "gated/moved.yaml"]);
    let commit = app.commit(files! {});
    app.until_says(&["gated-moves-gated has reached the cluster"]);
    assert_eq!((app.one.value("gated"), app.one.uid("ConfigMap", "moved")), ("1".into(), uid.clone()));

    let version = until_some("the version", || {
        let newest = &app.bundle("gated-moves-gated")["status"]["history"][0];
        newest["id"].as_str().filter(|_| newest["commit"] == commit).map(str::to_owned)
    });
    promote(&app, "gated-moves-gated", &version);
    app.until_ready();
    assert_eq!((app.one.value("gated"), app.one.uid("ConfigMap", "moved")), ("2".into(), uid));
}

#[test]
fn a_version_whose_secret_was_edited_is_not_deployed() {
    let workspace = world().workspace("forged-version");
    let app = workspace.app("app");
    let _dev = answering_cluster(&workspace, "dev", "dev");
    let prod = answering_cluster(&workspace, "prod", "prod");
    let versions: Vec<_> = ["1", "2", "3"]
        .map(|value| {
            let commit = app.commit(folder("web", value));
            if value == "1" {
                app.create(stages(true));
            }
            until_healthy_in(&app, "app-web", &commit, "dev")
        })
        .into();
    let secret = |version: &str| format!("app-web-version-{version}");
    app.hub.patch(
        "Secret",
        &secret(&versions[0]),
        json!({"data": app.hub.get("Secret", &secret(&versions[1]))["data"]}),
    );

    let request = json!({"action": "Promote", "versions": {"app-web": [&versions[0]]}, "partition": "prod"});
    ask(&app.hub, "GitRepo", "app", request);
    until_eq(
        "whether it is retained",
        || app.bundle("app-web")["status"]["history"][2]["retained"].take(),
        Value::Null,
    );
    assert_eq!(prod.deployments(), Vec::<Value>::new());
}

#[test]
fn a_promoted_version_has_its_own_variables_and_those_of_the_cluster() {
    let workspace = world().workspace("promoted-variables");
    let app = workspace.app("app");
    let dev = answering_cluster(&workspace, "dev", "dev");
    let prod = answering_cluster(&workspace, "prod", "prod");
    let release = |size: &str, value: &str| {
        let options = json!({"substitute": {"enabled": true, "variables": {"size": size}}});
        files! {"web/fleet.yaml" => options.to_string(), "web/a.yaml" => config_map("a", value)}
    };
    let variables =
        |cluster: &SimulatedCluster| cluster.deployment("app-web")["spec"]["options"]["substitute"]["variables"].take();
    let first = app.deploy(release("small", "${size} ${stage}"), stages(true));
    let approved = until_healthy_in(&app, "app-web", &first, "dev");
    app.commit(release("large", "${size}"));
    until_eq("what dev is given", || variables(&dev), json!({"size": "large"}));

    assert_eq!(promote(&app, "app-web", &approved)["refusal"], Value::Null);
    until_eq("what prod is given", || variables(&prod), json!({"size": "small", "stage": "prod"}));
}
