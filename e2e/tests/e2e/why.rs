//! Ways to break a deployment. In each, `fleetctl why` names the cause, and doing what it says mends it.
//!
//! With `RECORD_WHY=$PWD/fleetctl/src/views/recordings`, the hub's objects are saved for `fleetctl`'s snapshot tests.

use fleet_e2e::*;

/// The app is named after the test.
fn app() -> App {
    let test = std::thread::current().name().unwrap().trim_start_matches("why::").replace('_', "-");
    world().app(&format!("why-{test}"))
}

/// Waits until the explanation has all the words, and gives the command that it suggests, if any.
#[track_caller]
fn explains(app: &App, words: &[&str]) -> Vec<String> {
    let mut text = String::new();
    until_eq(
        "the explanation",
        || {
            let output = app.fleetctl(&["why", &app.name]);
            text = output.stdout + &output.stderr;
            let is_complete = output.code == 3 && words.iter().all(|word| text.contains(word));
            if is_complete { String::new() } else { format!("not all of {words:?} in: {text}") }
        },
        "",
    );
    if let Some(folder) = std::env::var_os("RECORD_WHY") {
        record(app, folder.as_ref());
    }
    let command = text.lines().find_map(|line| line.trim().strip_prefix("$ fleetctl "));
    command.unwrap_or_default().split(' ').map(str::to_owned).collect()
}

#[track_caller]
fn is_mended(app: &App) {
    until("why says Ready", || app.is_ready() && app.fleetctl(&["why", &app.name]).code == 0);
}

fn obey(app: &App, command: &[String]) {
    app.fleetctl(&command.iter().map(String::as_str).collect::<Vec<_>>()).ok();
}

/// Breaks an app with some files, and mends it with others.
#[track_caller]
fn check(broken: Files, words: &[&str], mended: Files) {
    let app = app();
    app.deploy(broken, json!({}));
    explains(&app, words);
    app.commit(mended);
    is_mended(&app);
}

fn web(image: &str) -> Files {
    files! {"web.yaml" => deployment("web", image)}
}

fn settings(value: &str) -> Files {
    files! {"settings.yaml" => config_map("settings", value)}
}

#[test]
fn missing_image() {
    check(web("web-absent:2"), &["cannot pull its image", "web-absent:2"], web("web:2"));
}

#[test]
fn crash_loop() {
    check(web("web-crashing:2"), &["keeps crashing", "kubectl logs web-"], web("web:2"));
}

#[test]
fn out_of_memory() {
    check(web("web-hungry:2"), &["runs out of memory", "memory limit"], web("web:2"));
}

#[test]
fn no_node_fits() {
    let pinned =
        with(deployment("web", "web:1"), json!({"spec": {"template": {"spec": {"nodeSelector": {"disk": "tape"}}}}}));
    check(files! {"web.yaml" => pinned}, &["fits on no node", "selector"], web("web:1"));
}

#[test]
fn missing_secret() {
    let container = json!({"name": "main", "image": "web:1", "envFrom": [{"secretRef": {"name": "password"}}]});
    let needy = with(deployment("web", "web:1"), json!({"spec": {"template": {"spec": {"containers": [container]}}}}));
    check(
        files! {"web.yaml" => needy},
        &["lacks a Secret or ConfigMap", "password"],
        files! {"secret.yaml" => secret("password", "1")},
    );
}

#[test]
fn no_load_balancer() {
    let exposed = with(service("web"), json!({"spec": {"type": "LoadBalancer"}}));
    check(
        files! {"service.yaml" => exposed},
        &["has no address", "ClusterIP"],
        files! {"service.yaml" => service("web")},
    );
}

#[test]
fn broken_yaml() {
    check(
        files! {"settings.yaml" => "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: [settings\n"},
        &["Failed", "settings.yaml:"],
        settings("1"),
    );
}

#[test]
fn broken_fleet_yaml() {
    let options = |text: &str| files! {"shop/fleet.yaml" => text};
    check(
        settings("1").under("shop") + options("helm:\n\ttimeoutSeconds: 5\n"),
        &["shop/fleet.yaml:2"],
        options("helm:\n  timeoutSeconds: 5\n"),
    );
}

#[test]
fn misspelt_field() {
    let misspelt = with(deployment("web", "web:1"), json!({"spec": {"replica": 2}}));
    check(files! {"web.yaml" => misspelt}, &["Failed", "spec.replica"], web("web:1"));
}

#[test]
fn unknown_kind() {
    let queue = files! {"queue.yaml" => object("why.test/v1", "Queue", "orders", json!({}))};
    let app = app();
    app.deploy(queue, json!({}));
    explains(&app, &["Queue", "CRD"]);
    app.one.apply(definition("Queue", "why.test"));
    is_mended(&app);
}

#[test]
fn chart_lacks_a_value() {
    let templates = files! {"settings.yaml" => config_map("settings", "{{ required `give a colour` .Values.colour }}")};
    check(chart(".", "", templates), &["give a colour", "settings.yaml"], files! {"values.yaml" => "colour: red\n"});
}

#[test]
fn cluster_lacks_a_label() {
    let options =
        |label: &str| files! {"fleet.yaml" => format!("helm:\n  values:\n    place: ${{ .ClusterLabels.{label} }}\n")};
    check(
        chart(".", "", settings("{{ .Values.place }}")) + options("region"),
        &["template", "region", "one"],
        options("env"),
    );
}

#[test]
fn failed_hook() {
    let hook = |image| files! {"migrate.yaml" => with(job("migrate", image), json!({"metadata": {"annotations": {"helm.sh/hook": "pre-install"}}}))};
    check(settings("1") + hook("migrate-failing:1"), &["hook failed", "migrate"], hook("migrate:2"));
}

#[test]
fn misspelt_dependency() {
    let options = |name: &str| files! {"web/fleet.yaml" => format!("dependsOn: [{{name: {name}}}]\n")};
    let files = web("web:1").under("web") + settings("1").under("store") + files! {"store/fleet.yaml" => "{}\n"};
    check(
        files + options("store"),
        &["did you mean \"why-misspelt-dependency-store\""],
        options("why-misspelt-dependency-store"),
    );
}

#[test]
fn immutable_field() {
    let app = app();
    let sealed = |value| files! {"settings.yaml" => with(config_map("settings", value), json!({"immutable": true}))};
    app.deploy(sealed("1"), json!({}));
    app.until_ready();
    app.commit(sealed("2"));
    explains(&app, &["cannot be changed", "settings"]);
    app.commit(sealed("1"));
    is_mended(&app);
}

#[test]
fn over_quota() {
    let app = app();
    app.deploy(
        files! {"quota.yaml" => object("v1", "ResourceQuota", "none", json!({"spec": {"hard": {"pods": "0"}}}))},
        json!({}),
    );
    until("the quota counts", || app.one.get("ResourceQuota", "none")["status"]["used"].is_object());
    app.commit(web("web:1"));
    explains(&app, &["over the namespace's quota", "pods=0"]);
    app.commit(files! {"web.yaml" => with(deployment("web", "web:1"), json!({"spec": {"replicas": 0}}))});
    is_mended(&app);
}

/// Breaks an app with a spec, and mends it with another.
#[track_caller]
fn check_spec(broken: Value, words: &[&str], mended: Value) {
    let app = app();
    app.deploy(settings("1").under("deploy"), broken);
    explains(&app, words);
    app.edit(mended);
    is_mended(&app);
}

#[test]
fn mistyped_path() {
    check_spec(
        json!({"paths": ["delpoy"]}),
        &["path is not in the repository", "delpoy"],
        json!({"paths": ["deploy"]}),
    );
}

#[test]
fn missing_branch() {
    check_spec(json!({"branch": "relaese"}), &["cannot be fetched", "relaese"], json!({"branch": null}));
}

#[test]
fn selector_matches_nothing() {
    let targets = |env| json!({"targets": [{"clusterSelector": {"matchLabels": {"env": env}}}]});
    check_spec(targets("uno"), &["matches no cluster", "env", "uno"], targets("one"));
}

#[test]
fn edited_by_hand() {
    let app = app();
    app.deploy(settings("from-git"), json!({}));
    app.until_ready();
    app.one.kubectl(&["patch", "configmap", "settings", "--patch", r#"{"data": {"value": "by-hand"}}"#]).ok();
    obey(&app, &explains(&app, &["data.value", "by-hand", "from-git", "kubectl-patch"]));
    is_mended(&app);
    assert_eq!(app.one.value("settings"), "from-git");
}

#[test]
fn forgotten_pause() {
    let app = app();
    app.deploy(settings("1"), json!({}));
    app.until_ready();
    app.fleetctl(&["pause", &app.name]).ok();
    app.commit(settings("2"));
    obey(&app, &explains(&app, &["is paused", "fleetctl resume gitrepo/"]));
    is_mended(&app);
    assert_eq!(app.one.value("settings"), "2");
}

#[test]
fn rollout_held_by_a_failure() {
    let app = app();
    app.deploy(web("web:1") + files! {"fleet.yaml" => "rolloutStrategy: {maxUnavailable: 1}\n"}, everywhere());
    app.until_ready();
    app.commit(web("web-absent:2"));
    explains(&app, &["cannot pull its image", "rollout waits for other clusters"]);
    app.commit(web("web:2"));
    is_mended(&app);
}

#[test]
fn helm_op_without_its_chart() {
    let app = app();
    let spec = json!({"helm": {"repo": world().serve("why-charts/index.yaml", "apiVersion: v1\nentries: {}\n").trim_end_matches("/index.yaml"), "chart": "shop"}});
    app.hub.create("HelmOp", &app.name, json!({"spec": spec}));
    explains(&app, &["HelmOp", "chart cannot be fetched", "shop"]);
    app.hub.delete("HelmOp", &app.name);
}

#[test]
fn a_cluster_is_told_which_selector_failed() {
    let app = app();
    app.deploy(settings("1"), json!({"targets": [{"clusterSelector": {"matchLabels": {"env": "one"}}}]}));
    app.until_ready();
    let output = app.fleetctl(&["why", &app.name, "--cluster=two"]);
    assert!(
        output.code == 3 && ["is not deployed on cluster two", "env"].iter().all(|words| output.stdout.contains(words)),
        "{output:?}"
    );
}

/// Saves what `why` read, less what it does not use and what other tests put there.
fn record(app: &App, folder: &std::path::Path) {
    let own = |object: &Value| object["metadata"]["name"].as_str().is_some_and(|name| name.starts_with(&app.name));
    let listed = ["GitRepo", "HelmOp", "Bundle", "BundleDeployment"].into_iter().flat_map(|kind| {
        app.hub
            .within("")
            .list(kind, "")
            .into_iter()
            .filter(own)
            .map(move |object| merged(object, &json!({"kind": kind})))
    });
    let clusters = ["one", "two"].map(|name| {
        let cluster = app.hub.get("Cluster", name);
        let status = json!({"agent": {"lastSeen": cluster["status"]["agent"]["lastSeen"]}});
        json!({"kind": "Cluster", "metadata": {"namespace": WORKSPACE, "name": name, "labels": {"env": name}}, "status": status})
    });
    let unused = json!({
        "apiVersion": null,
        "metadata": {"managedFields": null, "finalizers": null, "uid": null, "resourceVersion": null},
        "spec": {"resources": null, "options": null, "stagedOptions": null},
        "status": {"resources": null, "resourceCounts": null, "perClusterResourceCounts": null, "display": null, "partitions": null},
    });
    let mut lines = vec![json!({"now": jiff::Timestamp::now()}).to_string()];
    lines.extend(listed.map(|object| merged(object, &unused)).chain(clusters).map(|object| object.to_string()));
    std::fs::write(folder.join(format!("{}.jsonl", app.name.trim_start_matches("why-"))), lines.join("\n") + "\n")
        .unwrap();
}
