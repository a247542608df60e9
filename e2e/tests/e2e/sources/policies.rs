//! A tenant who may write GitRepos, HelmOps, Bundles and commits cannot get past the namespace's rules.

use fleet_e2e::*;

use super::{bundles, folders, holds, until_fails};

#[test]
fn a_policy_binds_git_repos_their_options_helm_ops_and_bundles() {
    let workspace = world().workspace("tenant-policy");
    let app = workspace.app("app");
    let cluster = workspace.cluster("c", json!({}));
    let hub = &workspace.hub;
    cluster.answer(true);
    let policy = json!({
        "requireServiceAccount": true,
        "allowedServiceAccounts": ["tenant"],
        "gitRepo": {"defaultServiceAccount": "tenant", "allowedRepoPatterns": [".*/tenant-policy\\.app.*"]},
        "helmOp": {"defaultServiceAccount": "tenant", "allowedHelmRepoPatterns": ["http://127\\.0\\.0\\.1:1/.*"]},
    });
    hub.create("Policy", "rules", policy);
    app.deploy(folders(&["a"], "first"), json!({"serviceAccount": "admin"}));
    until_fails(&app, &["disallowed serviceAccount admin: admin not in allowed set [tenant]"]);
    assert_eq!(condition(&app.gitrepo(), "Accepted")["status"], "False");
    let other = workspace.app("other").repo.url.clone();
    app.edit(json!({"serviceAccount": null, "repo": other}));
    until_fails(&app, &["disallowed repo", "not in allowed set"]);
    app.edit(json!({"repo": format!("{}/../tenant-policy.other", app.repo.url)}));
    until_fails(&app, &["disallowed repo: write the address without"]);
    assert!(bundles(&app).is_empty());

    app.edit(json!({"repo": app.repo.url}));
    app.until_ready();
    assert_eq!(app.gitrepo()["spec"]["serviceAccount"], "tenant");
    let options = cluster.deployment("app-a")["spec"]["options"].take();
    assert_eq!((&options["serviceAccount"], &options["createNamespace"]), (&json!("tenant"), &json!(false)));
    let customization = "targetCustomizations: [{clusterSelector: {}, serviceAccount: admin}]";
    app.commit(folders(&["a"], "second") + files! {"a/fleet.yaml" => customization});
    app.until_ready();
    assert!(app.gitrepo()["status"]["warnings"].to_string().contains("serviceAccount admin is not used"));
    assert!(holds(&app, "app-a", "second"));
    assert_eq!(cluster.deployment("app-a")["spec"]["options"]["serviceAccount"], "tenant");

    let targets = json!([{"clusterSelector": {}}]);
    let helm = json!({"chart": world().serve("tenant-policy/chart.tgz", "")});
    hub.create("HelmOp", "chart", json!({"spec": {"helm": helm, "targets": targets}}));
    let resources = json!([{"name": "a.yaml", "content": config_map("a", "1")}]);
    hub.create("Bundle", "by-hand", json!({"spec": {"resources": resources, "targets": targets}}));
    for (kind, name, cause) in
        [("HelmOp", "chart", "disallowed helm chart"), ("Bundle", "by-hand", "serviceAccount must be set")]
    {
        until(&format!("the {kind} is refused"), || {
            hub.get(kind, name)["status"]["conditions"].to_string().contains(cause)
        });
    }
    assert_eq!(cluster.deployments().len(), 1);
}

#[test]
fn a_restriction_takes_effect_when_it_is_made_and_removes_nothing() {
    let workspace = world().workspace("tenant-restriction");
    let app = workspace.app("app");
    let cluster = workspace.cluster("c", json!({}));
    cluster.answer(true);
    app.deploy(folders(&["a"], "1"), unconfined());
    app.until_ready();
    let selector = json!({"matchLabels": {"team": "a"}});
    let restriction = json!({"allowedTargetNamespaces": ["team-a"], "allowedTargetNamespaceSelector": selector});
    workspace.hub.create("GitRepoRestriction", "rules", restriction);
    until_fails(&app, &["targetNamespace must be set"]);
    assert_eq!(cluster.deployments().len(), 1);

    app.commit(files! {"a/fleet.yaml" => "targetCustomizations: [{clusterSelector: {}, namespace: kube-system}]"});
    app.edit(json!({"targetNamespace": "team-a"}));
    app.until_ready();
    let options = cluster.deployment("app-a")["spec"]["options"].take();
    assert_eq!((&options["namespace"], &options["allowedTargetNamespaceSelector"]), (&json!("team-a"), &selector));
}

#[test]
fn a_paused_deployment_is_not_pointed_at_a_secret_that_was_not_copied_for_it() {
    let workspace = world().workspace("paused-copies");
    let hub = &workspace.hub;
    let cluster = workspace.cluster("c", json!({}));
    let spec =
        json!({"helm": {"chart": "http://127.0.0.1:1/a.tgz"}, "helmOpOptions": {}, "targets": [{"clusterName": "c"}]});
    hub.create("Bundle", "chart", json!({"spec": spec}));
    until("it is deployed", || cluster.deployment("chart")["spec"]["deploymentID"].is_string());
    hub.apply(secret("login", "1"));

    hub.patch("Bundle", "chart", json!({"spec": {"paused": true, "helmOpOptions": {"helmOpSecretName": "login"}}}));
    until("it is paused", || cluster.deployment("chart")["spec"]["paused"] == true);
    assert!(!cluster.deployment("chart")["spec"].to_string().contains("login"));
    hub.patch("Bundle", "chart", json!({"spec": {"paused": false}}));
    until("the Secret is named", || cluster.deployment("chart")["spec"].to_string().contains("login"));
    assert!(cluster.hub.exists("Secret", "login"));
}
