//! What an uninstall deletes, and what it leaves.

use fleet_e2e::*;

use super::*;

fn remove(app: &App) {
    app.delete();
    until("the release goes", || app.one.revision(&app.name).0 == 0 && order(app, &app.name).is_null());
}

#[test]
fn only_what_is_still_ours_is_deleted() {
    let app = world().app("remove-ours");
    let kept = annotated(config_map("kept", "1"), json!({"helm.sh/resource-policy": "keep"}));
    app.deploy(files! {"all.yaml" => kept + &config_map("ours", "1") + &config_map("replaced", "1")}, json!({}));
    app.until_ready();
    app.one.delete("ConfigMap", "replaced");
    app.one.create("ConfigMap", "replaced", json!({"data": {"value": "by hand"}}));
    remove(&app);
    assert_eq!(["ours", "kept", "replaced"].map(|name| app.one.value(name)), ["", "1", "by hand"]);
    assert!(app.one.get("Namespace", &app.name)["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn the_orders_of_argo_cd_and_flux_keep_what_they_keep_there() {
    let app = world().app("remove-orders");
    let marked = |suffix: &str| {
        let argo = |name: &str, options: &str| {
            annotated(config_map(&format!("{name}-{suffix}"), "1"), json!({"argocd.argoproj.io/sync-options": options}))
        };
        let label = json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}});
        let flux = with(config_map(&format!("flux-{suffix}"), "1"), label);
        argo("prune", "Validate=false, Prune=false") + &argo("delete", "Delete=false") + &flux
    };
    let left = |suffix| ["prune", "delete", "flux", "live"].map(|name| app.one.value(&format!("{name}-{suffix}")));
    let pruned = marked("pruned") + &config_map("live-pruned", "1");
    app.deploy(files! {"pruned.yaml" => pruned, "removed.yaml" => marked("removed")}, json!({}));
    app.until_ready();
    let by_hand = json!({"metadata": {"annotations": {"kustomize.toolkit.fluxcd.io/prune": "disabled"}}});
    app.one.patch("ConfigMap", "live-pruned", by_hand);
    app.repo.remove(&["pruned.yaml"]);
    app.until_ready();
    assert_eq!(left("pruned"), ["1", "", "1", "1"]);
    remove(&app);
    assert_eq!(left("removed"), ["1", "1", "1", ""]);
}

#[test]
fn keep_resources_leaves_everything_but_the_record() {
    let app = world().app("remove-keep");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({"keepResources": true, "deleteNamespace": true}));
    app.until_ready();
    remove(&app);
    assert_eq!(app.one.value("a"), "1");
    assert!(app.one.get("Namespace", &app.name)["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn the_namespace_goes_with_its_last_bundle() {
    let app = world().app("remove-namespace");
    let bundles = ["a", "b", "c"].map(|name| folder(name, "", config_map(name, "1")));
    app.deploy(bundles.into_iter().sum(), json!({"deleteNamespace": true}));
    app.until_ready();
    let is_active = || app.one.get("Namespace", &app.name)["status"]["phase"] == "Active";
    app.repo.remove(&["a/fleet.yaml", "a/all.yaml"]);
    until("a goes", || !app.one.exists("ConfigMap", "a") && order(&app, "remove-namespace-a").is_null());
    assert!(is_active());
    app.delete();
    until("the namespace goes", || !is_active());
}

#[test]
fn a_namespace_that_leaves_the_manifest_stays_while_it_is_in_use() {
    let app = world().app("remove-home");
    let home = object("v1", "Namespace", &app.name, json!({}));
    app.deploy(options(&app, "") + files! {"home.yaml" => home, "a.yaml" => config_map("a", "1")}, unconfined());
    app.until_ready();
    app.repo.remove(&["home.yaml"]);
    app.until_ready();
    assert_eq!(app.one.get("Namespace", &app.name)["status"]["phase"], "Active");
}

#[test]
fn custom_resources_go_before_their_controller_and_definition() {
    let app = world().app("remove-custom");
    let held = object(
        "remove.example.test/v1",
        "Keepsake",
        "ours",
        json!({"metadata": {"finalizers": ["example.test/backup"]}}),
    );
    let manifests = definition("Keepsake", "remove.example.test") + &held + &deployment("operator", "operator:1");
    app.deploy(options(&app, "deleteCRDResources: true") + files! {"all.yaml" => manifests}, unconfined());
    app.until_ready();
    app.delete();
    until_order_says(&app, &app.name, "finalizers: example.test/backup");
    assert!(app.one.exists("Deployment", "operator"));
    app.one.patch("Keepsake", "ours", json!({"metadata": {"finalizers": null}}));
    until("the order is done", || order(&app, &app.name).is_null());
    assert!(
        !app.one.exists("Deployment", "operator")
            && !app.one.exists("CustomResourceDefinition", "keepsakes.remove.example.test")
    );
}
