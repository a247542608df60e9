//! Plans that compare with live objects, and the adoptions that follow them.

use std::fs;

use fleet_e2e::*;

use super::changes;

const FLUX_LABELS: &str = "helm.toolkit.fluxcd.io";

/// Plans the app's working tree, for a GitRepo that is not on the hub. The kubeconfig has the context `live`.
#[track_caller]
fn plan(app: &App, code: i32, arguments: &[&str]) -> String {
    let folder = world().scratch();
    let spec = json!({"repo": app.repo.url, "targetNamespace": app.name, "targets": [{"clusterName": "one"}]});
    let gitrepo = folder.join("gitrepo.yaml");
    fs::write(&gitrepo, object("fleet.cattle.io/v1alpha1", "GitRepo", &app.name, json!({"spec": spec}))).unwrap();

    let read = |kube: &Kube| serde_yaml::from_slice::<Value>(&fs::read(kube.kubeconfig()).unwrap()).unwrap();
    let mut config = read(&app.hub);
    let mut live = read(&app.one);
    live["contexts"][0]["context"] = json!({"cluster": "live", "user": "live"});
    for list in ["clusters", "users", "contexts"] {
        config[list].as_array_mut().unwrap().push(merged(live[list][0].take(), &json!({"name": "live"})));
    }
    let kubeconfig = folder.join("kubeconfig");
    fs::write(&kubeconfig, config.to_string()).unwrap();

    let paths = [&app.repo.folder, &gitrepo, &kubeconfig].map(|path| path.to_str().unwrap());
    let usual = ["plan", paths[0], "--gitrepo", paths[1], "--kubeconfig", paths[2], "-n", &app.hub.namespace];
    let output = app.fleetctl(&[&usual, arguments].concat());
    assert_eq!(output.code, code, "{output:?}");
    output.stdout + &output.stderr
}

#[track_caller]
fn live_plan(app: &App, code: i32) -> Value {
    serde_json::from_str(&plan(app, code, &["--cluster-context=live", "-ojson"])).unwrap()
}

/// Installs three replicas with Helm, and gives the fields that it wrote to `manager`.
fn install(app: &App, release: &str, manager: &str, files: Files) {
    let source = world().repository(&format!("{}-chart", app.name));
    source.write(files);
    let source = source.folder.to_str().unwrap();
    app.one.helm(&["install", release, source, "--create-namespace", "--server-side=false", "--set=replicas=3"]).ok();
    uids(app);
    for kind in ["Deployment", "Service", "Secret", "ConfigMap"] {
        for mut live in app.one.list(kind, "app.kubernetes.io/managed-by=Helm") {
            let mut entries = live["metadata"]["managedFields"].take();
            let of_helm = entries.as_array_mut().unwrap().iter_mut().find(|entry| entry["manager"] == "helm");
            of_helm.unwrap()["manager"] = manager.into();
            let patch = json!({"metadata": {"managedFields": entries}});
            let patched = app.one.patch(kind, live["metadata"]["name"].as_str().unwrap(), patch);
            assert!(patched["metadata"]["managedFields"].to_string().contains(manager));
        }
    }
}

/// `labels` are those that Flux's post-renderer gives each object.
fn web_chart(labels: &Value, more: &str) -> Files {
    let web = with(deployment("web", "web:1"), json!({"spec": {"replicas": "REPLICAS"}}));
    let objects = [web, service("web"), secret("key", "hunter-one")];
    let labelled = objects.map(|object| with(object, json!({"metadata": {"labels": labels}}))).concat();
    let templates = labelled.replace("\"REPLICAS\"", "{{ .Values.replicas }}") + more;
    chart("", "replicas: 1", files! {"all.yaml" => templates})
}

fn flux_labels(namespace: &str) -> Value {
    json!({format!("{FLUX_LABELS}/name"): "web", format!("{FLUX_LABELS}/namespace"): namespace})
}

/// To where Flux keeps it, beside the HelmRelease.
fn move_record(app: &App, release: &str, home: &Kube) {
    home.kubectl(&["create", "namespace", &home.namespace]).ok();
    let name = format!("sh.helm.release.v1.{release}.v1");
    let record = app.one.get("Secret", &name);
    let labels = &record["metadata"]["labels"];
    home.create(
        "Secret",
        &name,
        json!({"metadata": {"labels": labels}, "type": record["type"], "data": record["data"]}),
    );
    app.one.delete("Secret", &name);
}

/// Waits for the three pods. A restart would replace them, and add a ReplicaSet.
fn uids(app: &App) -> Vec<Value> {
    until_eq("the ready pods", || app.one.get("Deployment", "web")["status"]["readyReplicas"].take(), json!(3));
    let objects = ["Deployment", "ReplicaSet", "Pod", "Service"].into_iter().flat_map(|kind| app.one.list(kind, ""));
    objects.chain([app.one.get("Secret", "key")]).map(|object| object["metadata"]["uid"].clone()).collect()
}

fn assert_adopted_as_planned(app: &App) {
    let before = uids(app);
    let version = || app.one.get("Secret", "key")["metadata"]["resourceVersion"].take();
    let unplanned = version();
    let planned = live_plan(app, 0);
    assert_eq!(changes(&planned["groups"][0]), ["adopt Deployment web", "adopt Secret key", "adopt Service web"]);
    let text = plan(app, 0, &["--cluster-context=one=live", "-omarkdown"]);
    assert!(text.contains("No object changes") && text.contains("3 objects would be adopted unchanged"), "{text}");
    assert_eq!(version(), unplanned);

    let spec = app.one.get("Deployment", "web")["spec"].take();
    app.deploy(Files::default(), json!({}));
    app.until_ready();
    assert_eq!((uids(app), app.one.get("Deployment", "web")["spec"].take()), (before, spec));
}

fn options(release: &str, more: &str) -> Files {
    files! {"fleet.yaml" => format!("helm: {{releaseName: {release}, {more}}}")}
}

#[test]
fn a_release_that_flux_recorded_in_its_own_namespace_is_adopted_unchanged() {
    let app = world().app("plan-flux");
    let release = "plan-flux-web";
    let home = app.one.within("plan-flux-system");
    install(&app, release, "helm-controller", web_chart(&flux_labels(&home.namespace), ""));
    move_record(&app, release, &home);

    app.commit(web_chart(&json!({}), "") + options(release, "takeOwnership: true"));
    let blind = plan(&app, 1, &[]);
    assert!(blind.contains("0 to change, 3 to adopt or create") && blind.contains("--cluster-context"), "{blind}");
    let scaled = live_plan(&app, 1);
    assert_eq!(changes(&scaled["groups"][0]), ["change Deployment web", "adopt Secret key", "adopt Service web"]);
    let diff = scaled["groups"][0]["changes"][0]["diff"].as_str().unwrap();
    assert_eq!(
        Vec::from_iter(diff.lines().filter(|line| line.starts_with(['-', '+']))),
        ["-  replicas: 3", "+  replicas: 1"]
    );
    assert!(scaled["warnings"].to_string().contains("plan-flux-system/plan-flux-web"), "{scaled:#}");

    app.repo.write(options(release, "takeOwnership: true, values: {replicas: 3}"));
    assert_adopted_as_planned(&app);
}

#[test]
fn a_release_that_flux_recorded_in_its_own_namespace_is_carried_on_as_an_upgrade() {
    let app = world().app("plan-elsewhere");
    let home = app.one.within("plan-elsewhere-system");
    install(&app, "web", "helm-controller", web_chart(&flux_labels(&home.namespace), &config_map("dropped", "1")));
    move_record(&app, "web", &home);

    let hook = |event| with(config_map(event, "1"), json!({"metadata": {"annotations": {"helm.sh/hook": event}}}));
    let more = hook("pre-install") + &hook("pre-upgrade") + &config_map("revision", "{{ .Release.Revision }}");
    app.commit(web_chart(&json!({}), &more) + options("web", "takeOwnership: true, values: {replicas: 3}"));
    let planned = live_plan(&app, 1);
    let mut planned_changes = changes(&planned["groups"][0]);
    planned_changes.retain(|change| change.contains("ConfigMap"));
    planned_changes.sort();
    assert_eq!(planned_changes, ["create ConfigMap revision", "delete ConfigMap dropped", "run ConfigMap pre-upgrade"]);
    assert!(planned["groups"].to_string().contains(r#"value: \"2\""#), "{planned:#}");

    let before = uids(&app);
    app.deploy(Files::default(), json!({}));
    app.until_ready();
    let exists = ["dropped", "pre-install", "pre-upgrade"].map(|name| app.one.exists("ConfigMap", name));
    assert_eq!((exists, app.one.value("revision"), uids(&app)), ([false, false, true], "2".to_owned(), before));
    assert!(home.exists("Secret", "sh.helm.release.v1.web.v1"));
}

#[test]
fn a_chart_reads_its_values_and_lookups_from_the_live_cluster() {
    let app = world().app("plan-reads");
    let lookup = "{{ dig `data` `value` `` (lookup `v1` `Secret` .Release.Namespace `found`) | b64dec }}";
    let chart = |value: &str| web_chart(&json!({}), &config_map("read", value));
    install(&app, "web", "helm", chart("hunter-found hunter-given"));
    app.one.create("Secret", "found", json!({"stringData": {"value": "hunter-found"}}));
    app.one.create("Secret", "given", json!({"stringData": {"values.yaml": "{replicas: 3, word: hunter-given}"}}));

    let reading = "takeOwnership: true, valuesFrom: [{secretKeyRef: {name: given}}]";
    app.commit(chart(&format!("{lookup} {{{{ .Values.word }}}}")) + options("web", reading));
    assert_eq!(live_plan(&app, 0)["unknown"], json!([]));

    app.repo.write(chart(&format!("{{{{ .Values.word }}}} {lookup}")));
    let text = plan(&app, 1, &["--cluster-context=live", "-owide"]);
    assert!(text.contains("change ConfigMap") && !text.contains("hunter"), "{text}");

    app.repo.write(files! {"fleet.yaml" => format!("{{serviceAccount: team, helm: {{releaseName: web, {reading}}}}}")});
    let unknown = live_plan(&app, 1)["unknown"].to_string();
    assert!(unknown.contains("lookup") && unknown.contains("valuesFrom"), "{unknown}");
}

#[test]
fn a_release_of_flux_shows_its_refusal_deletions_and_dropped_fields() {
    take_a_release_over("helm-controller");
}

#[test]
fn a_release_of_the_helm_command_shows_its_refusal_deletions_and_dropped_fields() {
    take_a_release_over("helm");
}

fn take_a_release_over(manager: &str) {
    let app = world().app(&format!("plan-{manager}"));
    let release = &format!("{}-web", app.name);
    let wide = with(config_map("a", "1"), json!({"data": {"old": "1"}}));
    install(&app, release, manager, web_chart(&flux_labels(&app.name), &(wide + &config_map("b", "1"))));
    let before = uids(&app);

    app.commit(web_chart(&json!({}), &config_map("a", "1")) + options(release, "values: {replicas: 3}"));
    assert!(live_plan(&app, 2)["problems"].to_string().contains("takeOwnership"));

    app.repo.write(options(release, "takeOwnership: true, values: {replicas: 3}"));
    let planned = live_plan(&app, 1);
    assert_eq!(
        changes(&planned["groups"][0]),
        ["delete ConfigMap b", "change ConfigMap a", "adopt Deployment web", "adopt Secret key", "adopt Service web"]
    );
    assert!(planned["groups"][0]["changes"][1]["diff"].as_str().unwrap().contains("-  old:"), "{planned:#}");

    app.deploy(Files::default(), json!({}));
    app.until_ready();
    assert_eq!(app.one.get("ConfigMap", "a")["data"], json!({"value": "1"}));
    assert_eq!((uids(&app), app.one.exists("ConfigMap", "b")), (before, false));
}

#[test]
fn what_kustomize_controller_applied_is_adopted_unchanged() {
    let app = world().app("plan-kustomize");
    let objects = |image: &str, password: &str| {
        [with(deployment("web", image), json!({"spec": {"replicas": 3}})), service("web"), secret("key", password)]
    };
    let labels =
        json!({"kustomize.toolkit.fluxcd.io/name": "web", "kustomize.toolkit.fluxcd.io/namespace": "flux-system"});
    let labelled = objects("web:1", "hunter-one").map(|object| with(object, json!({"metadata": {"labels": labels}})));
    let file = world().scratch().join("all.yaml");
    fs::write(&file, labelled.concat()).unwrap();
    app.one.kubectl(&["create", "namespace", &app.name]).ok();
    app.one
        .kubectl(&["apply", "--server-side", "--field-manager=kustomize-controller", "-f", file.to_str().unwrap()])
        .ok();

    app.commit(files! {"all.yaml" => objects("web:2", "hunter-two").concat()});
    assert!(live_plan(&app, 2)["problems"].to_string().contains("exists already and belongs to no release"));
    assert!(plan(&app, 2, &["--cluster-context=onne=live"]).contains("no Cluster is named"));

    app.repo.write(files! {"fleet.yaml" => "helm: {takeOwnership: true}"});
    let planned = live_plan(&app, 1);
    assert_eq!(changes(&planned["groups"][0]), ["change Deployment web", "change Secret key", "adopt Service web"]);
    assert_eq!(planned["groups"][0]["changes"][0]["impact"], "restart");
    for format in ["-owide", "-omarkdown", "-ojson"] {
        let text = plan(&app, 1, &["--cluster-context=live", format]);
        assert!(text.contains("web:2") && !text.contains("hunter") && !text.contains("aHVudGVy"), "{text}");
    }

    let selector = json!({"matchLabels": {"tier": "front"}});
    let reselected = json!({"spec": {"selector": selector, "template": {"metadata": {"labels": {"tier": "front"}}}}});
    app.repo.write(files! {"all.yaml" => with(deployment("web", "web:1"), reselected)});
    assert!(live_plan(&app, 2)["problems"].to_string().contains("field is immutable"));

    app.repo.write(files! {"all.yaml" => objects("web:1", "hunter-one").concat()});
    assert_adopted_as_planned(&app);
}
