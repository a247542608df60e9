//! Objects that an agent deletes only after approval.

use fleet_e2e::*;

use super::*;

fn claim(name: &str, volume: Option<&str>) -> String {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}, "storageClassName": "", "volumeName": volume});
    object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
}

fn make_volume(app: &App, name: &str) {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Mi"}, "hostPath": {"path": "/data"}});
    app.one.create("PersistentVolume", name, json!({"spec": spec}));
}

fn is_intact(app: &App, kind: &str, name: &str) -> bool {
    let object = app.one.get(kind, name);
    !object.is_null() && object["metadata"]["deletionTimestamp"].is_null()
}

/// Gives the ID of the set.
#[track_caller]
fn until_held(app: &App, items: &[&str]) -> String {
    let items: Vec<_> = items.iter().map(|item| format!("{item} on {}/one", app.hub.namespace)).collect();
    let mut id = Value::Null;
    let held = || {
        let mut hold = app.gitrepo()["status"]["heldRemovals"][0].clone();
        id = hold["id"].take();
        hold["items"].take()
    };
    until_eq("what is held", held, json!(items));
    id.as_str().unwrap().to_owned()
}

#[test]
fn what_holds_data_stays_when_it_leaves_a_bundle_until_that_is_approved() {
    let app = world().app("precious-prune");
    make_volume(&app, "precious-prune");
    let [used, unused] = ["Heirloom", "Trinket"].map(|kind| definition(kind, "precious.example.test"));
    let own_resource = object("precious.example.test/v1", "Trinket", "ours", json!({}));
    let space = object("v1", "Namespace", "precious-space", json!({}));
    let precious = || files! {"precious.yaml" => used.clone() + &space + &claim("data", Some("precious-prune"))};
    let plain =
        files! {"plain.yaml" => unused + &own_resource + &config_map("plain", "1"), "a.yaml" => config_map("a", "1")};
    app.deploy(options(&app, "deleteCRDResources: true") + precious() + plain, unconfined());
    app.until_ready();
    app.one.create("Heirloom", "theirs", json!({}));

    app.repo.remove(&["precious.yaml", "plain.yaml"]);
    let all = [
        "CustomResourceDefinition heirlooms.precious.example.test (has resources)",
        "Namespace precious-space",
        "PersistentVolumeClaim precious-prune/data (bound)",
    ];
    let first = until_held(&app, &all);
    assert!(!app.one.exists("ConfigMap", "plain"));
    assert!(!is_intact(&app, "CustomResourceDefinition", "trinkets.precious.example.test"));
    app.commit(files! {"a.yaml" => config_map("a", "2")});
    until_eq("the release", || app.one.revision(&app.name), deployed(3));
    assert_eq!((until_held(&app, &all), app.is_ready()), (first.clone(), false));

    app.commit(precious());
    app.until_ready();
    // An approval that comes too late must not fit the next slip.
    let late = json!({"metadata": {"annotations": {"fleet.cattle.io/approve-removal": first}}});
    app.hub.patch("GitRepo", &app.name, late);
    app.repo.remove(&["precious.yaml"]);
    assert_ne!(until_held(&app, &all), first);

    let keep = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
    app.one.patch("PersistentVolumeClaim", "data", keep);
    let id = until_held(&app, &all[..2]);
    assert!(is_intact(&app, "Namespace", "precious-space") && app.one.exists("Heirloom", "theirs"));
    app.fleetctl(&["approve", &app.name, "--id", &id]).ok();
    app.until_ready();
    assert!(!is_intact(&app, "Namespace", "precious-space") && is_intact(&app, "PersistentVolumeClaim", "data"));
    assert!(!is_intact(&app, "CustomResourceDefinition", "heirlooms.precious.example.test"));
}

#[test]
fn a_dropped_or_relocated_bundle_keeps_its_data_until_approved_or_the_git_repo_goes() {
    let app = world().app("precious-drop");
    let space = |name: &str| object("v1", "Namespace", &format!("precious-{name}"), json!({}));
    let home = |name: &str| format!("defaultNamespace: {name}");
    let bundle = |name| folder(name, &home(&app.name), space(name) + &config_map(name, "1"));
    make_volume(&app, "precious-drop");
    let database = folder("db", &home(&app.name), claim("data", Some("precious-drop")));
    app.deploy(bundle("x") + bundle("z") + database, unconfined());
    app.until_ready();

    app.repo.remove(&["x/fleet.yaml", "x/all.yaml"]);
    until_held(&app, &["Namespace precious-x"]);
    assert!(!app.one.exists("ConfigMap", "x") && is_intact(&app, "Namespace", "precious-x"));
    app.commit(bundle("x"));
    app.until_ready();
    assert!(app.one.exists("ConfigMap", "x") && is_intact(&app, "Namespace", "precious-x"));

    app.repo.remove(&["x/fleet.yaml", "x/all.yaml"]);
    until_held(&app, &["Namespace precious-x"]);
    app.commit(folder("db", &home("precious-elsewhere"), config_map("db", "1")));
    until_held(&app, &["PersistentVolumeClaim precious-drop/data (bound)", "Namespace precious-x"]);
    app.fleetctl(&["approve", &app.name, "--yes"]).ok();
    until("both go", || {
        !is_intact(&app, "Namespace", "precious-x") && !is_intact(&app, "PersistentVolumeClaim", "data")
    });
    app.until_ready();

    app.repo.remove(&["z/fleet.yaml", "z/all.yaml"]);
    until_held(&app, &["Namespace precious-z"]);
    app.delete();
    until("the namespace goes", || !is_intact(&app, "Namespace", "precious-z"));
}

#[test]
fn a_hold_comes_before_delete_hooks_and_covers_all_that_would_go() {
    let app = world().app("precious-hooks");
    let volume =
        json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Mi"}, "hostPath": {"path": "/data"}});
    let manifests = object("v1", "PersistentVolume", "precious-hooks", json!({"spec": volume}))
        + &object("v1", "Namespace", "precious-shared", json!({}))
        + &annotated(config_map("keys", "1"), json!({"fleet.cattle.io/protect": "true"}))
        + &hook(config_map("wiped", "1"), "pre-delete");
    let home = format!("defaultNamespace: {}", app.name);
    app.deploy(folder("old", &home, manifests) + folder("stays", &home, config_map("a", "1")), unconfined());
    app.until_ready();
    app.one.within("precious-shared").create("ConfigMap", "by-hand", json!({}));

    app.repo.remove(&["old"]);
    let all = [
        "ConfigMap precious-hooks/keys (protected)",
        "Namespace precious-shared (holds ConfigMap by-hand)",
        "PersistentVolume precious-hooks",
    ];
    let id = until_held(&app, &all);
    assert!(!app.one.exists("ConfigMap", "wiped"));
    app.fleetctl(&["approve", &app.name, "--id", &id]).ok();
    until("the order is done", || order(&app, "precious-hooks-old").is_null());
    assert!(app.one.exists("ConfigMap", "wiped") && !app.one.exists("ConfigMap", "keys"));
    assert!(!is_intact(&app, "Namespace", "precious-shared") && !is_intact(&app, "PersistentVolume", "precious-hooks"));
}

#[test]
fn no_commit_gets_round_the_hold_on_a_claim() {
    let app = world().app("precious-ways");
    make_volume(&app, "precious-ways");
    let bound = claim("data", Some("precious-ways"));
    app.deploy(files! {"data.yaml" => bound.clone(), "a.yaml" => config_map("a", "1")}, json!({}));
    app.until_ready();
    let uid = app.one.uid("PersistentVolumeClaim", "data");

    let consent = json!({"fleet.cattle.io/recreate-on-immutable-change": "true"});
    app.commit(
        files! {"data.yaml" => annotated(claim("data", Some("another")), consent), "a.yaml" => config_map("a", "2")},
    );
    until_held(&app, &["PersistentVolumeClaim precious-ways/data (bound)"]);
    assert_eq!(app.one.value("a"), "1");

    app.commit(files! {"data.yaml" => hook(bound, "pre-upgrade")});
    app.until_ready();
    assert!(is_intact(&app, "PersistentVolumeClaim", "data"));
    assert_eq!(app.one.uid("PersistentVolumeClaim", "data"), uid);
}

#[test]
fn the_owner_of_a_bound_claim_is_held() {
    let app = world().app("precious-owner");
    make_volume(&app, "precious-owner");
    let database = object("owner.example.test/v1", "Database", "main", json!({}));
    let files = files! {"kind.yaml" => definition("Database", "owner.example.test"), "db.yaml" => database};
    app.deploy(options(&app, "") + files, unconfined());
    app.until_ready();
    let uid = app.one.uid("Database", "main");
    let owner = json!({"apiVersion": "owner.example.test/v1", "kind": "Database", "name": "main", "uid": uid});
    app.one.apply(with(claim("main-1", Some("precious-owner")), json!({"metadata": {"ownerReferences": [owner]}})));
    app.repo.remove(&["db.yaml"]);
    until_held(&app, &["Database precious-owner/main (owns PersistentVolumeClaim main-1)"]);
}

#[test]
fn a_held_resource_keeps_its_definition_and_its_operator() {
    let app = world().app("precious-operator");
    make_volume(&app, "precious-operator");
    let finalizers = json!({"metadata": {"finalizers": ["example.test/backup"]}});
    let manifests = definition("Store", "operator.example.test")
        + &object("operator.example.test/v1", "Store", "main", finalizers)
        + &deployment("operator", "operator:1");
    app.deploy(options(&app, "deleteCRDResources: true") + files! {"all.yaml" => manifests}, unconfined());
    app.until_ready();
    let uid = app.one.uid("Store", "main");
    let owner = json!({"apiVersion": "operator.example.test/v1", "kind": "Store", "name": "main", "uid": uid});
    app.one.apply(with(claim("main-1", Some("precious-operator")), json!({"metadata": {"ownerReferences": [owner]}})));

    app.delete();
    let held = || order(&app, &app.name)["status"]["heldRemovals"][0]["items"].clone();
    let all = [
        "CustomResourceDefinition stores.operator.example.test (has resources)",
        "Store precious-operator/main (owns PersistentVolumeClaim main-1)",
    ];
    until_eq("what is held", held, json!(all));
    app.fleetctl(&["approve", &app.name, "--yes"]).ok();
    until_order_says(&app, &app.name, "finalizers: example.test/backup");
    assert!(app.one.exists("Deployment", "operator"));
    app.one.patch("Store", "main", json!({"metadata": {"finalizers": null}}));
    until("the order is done", || order(&app, &app.name).is_null());
}

#[test]
fn bundles_that_live_in_each_others_namespace_can_be_removed() {
    let app = world().app("precious-cross");
    let bundle = |name: &str, home: &str| {
        let namespace = object("v1", "Namespace", &format!("precious-cross-{name}"), json!({}));
        folder(name, &format!("defaultNamespace: precious-cross-{home}\nhelm: {{takeOwnership: true}}"), namespace)
    };
    app.deploy(bundle("a", "b") + bundle("b", "a"), unconfined());
    app.until_ready();
    app.delete();
    app.until_gone();
    let is_done = |name| order(&app, name).is_null();
    until("both orders are done", || {
        // This fails while nothing is held, as when the first has finished before the second is ordered to go.
        app.fleetctl(&["approve", &app.name, "--yes"]);
        is_done("precious-cross-a") && is_done("precious-cross-b")
    });
}
