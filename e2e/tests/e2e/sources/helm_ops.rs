//! Charts without git, all the way into a cluster.

use fleet_e2e::*;

use super::charts::{ChartRepository, Registry};
use super::put_secret;

pub fn create(app: &App, spec: Value) {
    let defaults = json!({"namespace": app.name, "targets": [{"clusterName": "one"}]});
    app.hub.create("HelmOp", &app.name, json!({"spec": merged(defaults, &spec)}));
}

#[track_caller]
pub fn until_ready_at(app: &App, version: &str) {
    until(&format!("version {version} is Ready"), || {
        let helm_op = app.hub.get("HelmOp", &app.name);
        condition(&helm_op, "Ready")["status"] == "True"
            && helm_op["status"]["observedGeneration"] == helm_op["metadata"]["generation"]
            && helm_op["status"]["version"].as_str().unwrap_or_default() == version
    });
}

#[track_caller]
pub fn until_fails(app: &App, text: &str) {
    until(&format!("the HelmOp says {text:?}"), || {
        let ready = condition(&app.hub.get("HelmOp", &app.name), "Ready");
        ready["status"] == "False" && ready["message"].as_str().is_some_and(|message| message.contains(text))
    });
}

#[test]
fn a_range_is_polled_and_an_outage_removes_nothing() {
    let app = world().app("polled-chart");
    // Under the repository's name, so that its outage can be staged.
    let charts = ChartRepository::new(&app.hub, "polled-chart/charts");
    charts.publish("1.0.0");
    create(&app, json!({"pollingInterval": "1s", "helm": {"repo": charts.url, "chart": "demo", "version": "1.x"}}));
    until_ready_at(&app, "1.0.0");
    assert_eq!(app.one.value("demo"), "1.0.0-default");

    app.repo.set_down(true);
    until_fails(&app, "503");
    assert_eq!(app.one.value("demo"), "1.0.0-default");
    charts.publish("2.0.0");
    charts.publish("1.1.0");
    app.repo.set_down(false);
    until_ready_at(&app, "1.1.0");
    assert_eq!(app.one.value("demo"), "1.1.0-default");

    app.hub.delete("HelmOp", &app.name);
    until("all is removed", || !app.hub.exists("HelmOp", &app.name) && !app.one.exists("ConfigMap", "demo"));
}

#[test]
fn a_private_registry_is_followed_only_by_a_forced_update_without_polling() {
    let app = world().app("registry-chart");
    let registry = Registry::start();
    let charts = ChartRepository::new(&app.hub, "registry-chart");
    registry.push(&charts, "1.0.0");
    put_secret(&app.hub, "registry-chart-login", registry.secret("wrong"));
    create(&app, json!({"helmSecretName": "registry-chart-login", "helm": {"repo": registry.repo()}}));
    until_fails(&app, "refused the credential");
    put_secret(&app.hub, "registry-chart-login", registry.secret("registry-password"));
    until_ready_at(&app, "1.0.0");

    registry.push(&charts, "1.1.0");
    app.hub.patch("HelmOp", &app.name, json!({"spec": {"helm": {"values": {"word": "edited"}}}}));
    until_ready_at(&app, "1.0.0");
    assert_eq!(app.one.value("demo"), "1.0.0-edited");

    registry.gate.rules.lock().login = Some("me:rotated".into());
    put_secret(&app.hub, "registry-chart-login", registry.secret("rotated"));
    app.hub.patch("HelmOp", &app.name, json!({"spec": {"forceSyncGeneration": 1}}));
    until_ready_at(&app, "1.1.0");
    assert_eq!(app.one.value("demo"), "1.1.0-edited");
    app.hub.delete("HelmOp", &app.name);
}

#[test]
fn an_archive_deploys_by_its_url_alone() {
    let app = world().app("archive-chart");
    let charts = ChartRepository::new(&app.hub, "archive-chart/charts");
    charts.publish("1.0.0");
    create(&app, json!({"helm": {"chart": format!("{}/demo-1.0.0.tgz", charts.url), "version": "1.0.0"}}));
    until_fails(&app, "helm.version must be empty");
    app.hub.patch("HelmOp", &app.name, json!({"spec": {"helm": {"version": null}}}));
    until_ready_at(&app, "");
    assert_eq!(app.one.value("demo"), "1.0.0-default");
    app.hub.delete("HelmOp", &app.name);
}

#[test]
fn a_private_charts_promotion_and_rollback_show_its_objects() {
    let app = world().app("released-chart");
    let registry = Registry::start();
    let charts = ChartRepository::new(&app.hub, "released-chart");
    registry.push(&charts, "1.0.0");
    registry.push(&charts, "1.1.0");
    put_secret(&app.hub, "released-chart-login", registry.secret("registry-password"));
    let helm = json!({"repo": registry.repo(), "version": "1.0.0"});
    create(&app, json!({"helmSecretName": "released-chart-login", "helm": helm}));
    until_ready_at(&app, "1.0.0");
    let strategy = json!({"partitions": [{"name": "prod", "clusterName": "one", "requireApproval": true}]});
    app.hub.patch("HelmOp", &app.name, json!({"spec": {"rolloutStrategy": strategy, "helm": {"version": "1.1.0"}}}));
    until_fails(&app, "awaits promotion");

    let shown = app.fleetctl(&["promote", "helmop/released-chart", "--to=prod", "--yes", "--wait"]).ok();
    assert!(shown.contains("change ConfigMap") && shown.contains("1.1.0-default"), "{shown}");
    assert_eq!(app.one.value("demo"), "1.1.0-default");

    let shown = app.fleetctl(&["rollback", "helmop/released-chart", "--to=1.0.0", "--wait"]).ok();
    assert!(shown.contains("change ConfigMap") && shown.contains("1.0.0-default"), "{shown}");
    assert_eq!(app.one.value("demo"), "1.0.0-default");
    let why = app.fleetctl(&["why", "helmop/released-chart"]).stdout;
    assert!(why.contains("rolled back") && !why.contains("commit"), "{why}");

    drop(registry);
    let shown = app.fleetctl(&["rollback", "helmop/released-chart", "--cancel", "--dry-run"]).ok();
    assert!(shown.contains("cannot be downloaded") && !shown.contains("ConfigMap"), "{shown}");
}
