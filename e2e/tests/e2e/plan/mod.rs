//! `fleetctl plan`

mod adoption;
mod model;
mod property;
mod releases;

use std::fs;

use fleet_e2e::*;

/// Plans the app's working tree, and checks the exit code.
#[track_caller]
fn plan(app: &App, code: i32, arguments: &[&str]) -> String {
    let output = app.fleetctl(&[&["plan", app.repo.folder.to_str().unwrap(), "--name", &app.name], arguments].concat());
    assert_eq!(output.code, code, "{output:?}");
    output.stdout
}

#[track_caller]
fn report(app: &App, code: i32, arguments: &[&str]) -> Value {
    serde_json::from_str(&plan(app, code, &[arguments, &["-o", "json"]].concat())).unwrap()
}

/// `ACTION KIND NAME` of a group's changes, in order.
fn changes(group: &Value) -> Vec<String> {
    let words = |change: &Value| {
        let words = [&change["action"], &change["object"]["kind"], &change["object"]["name"]];
        words.map(|word| word.as_str().unwrap()).join(" ")
    };
    group["changes"].as_array().unwrap().iter().map(words).collect()
}

/// An app that is Ready on a simulated cluster for each name and `env` label.
fn deployed(workspace: &str, clusters: &[(&str, &str)], files: Files, spec: Value) -> (App, Vec<SimulatedCluster>) {
    let workspace = world().workspace(workspace);
    let clusters: Vec<_> = clusters.iter().map(|(name, env)| workspace.cluster(name, json!({"env": env}))).collect();
    clusters.iter().for_each(|cluster| cluster.answer(true));
    let app = workspace.app("app");
    app.deploy(files, spec);
    app.until_ready();
    (app, clusters)
}

const FLEET: [(&str, &str); 3] = [("east", "prod"), ("lab", "dev"), ("west", "prod")];

#[test]
fn the_gravest_comes_first_secrets_stay_hidden_and_a_reader_may_ask() {
    let namespace = object("v1", "Namespace", "plan-precious", json!({}));
    let once = |value: &str| job("once", &format!("job:{value}"));
    let recreated = json!({"metadata": {"annotations": {"fleet.cattle.io/recreate-on-immutable-change": "true"}}});
    let version = |value: &str| {
        let objects = config_map("a", value) + &secret("key", &format!("hunter{value}"));
        files! {"all.yaml" => objects + &deployment("web", &format!("web:{value}")) + &with(once(value), recreated.clone())}
    };
    let first = version("1") + files! {"gone.yaml" => service("gone") + &namespace};
    let (app, _clusters) = deployed("plan-order", &FLEET, first, unconfined());
    assert!(plan(&app, 0, &[]).contains("No object changes on 3 clusters"));

    fs::remove_file(app.repo.folder.join("gone.yaml")).unwrap();
    app.repo.write(version("2") + files! {"new.yaml" => config_map("new", "1")});
    let planned = report(&app, 1, &[]);
    assert_eq!(planned["groups"][0]["clusters"], json!(["plan-order/east", "plan-order/lab", "plan-order/west"]));
    assert_eq!(
        changes(&planned["groups"][0]),
        [
            "delete Namespace plan-precious",
            "delete Service gone",
            "change Job once",
            "change Deployment web",
            "change ConfigMap a",
            "change Secret key",
            "create ConfigMap new"
        ]
    );
    let of = |field: &str| json!([0, 1, 2, 3].map(|index| &planned["groups"][0]["changes"][index][field]));
    assert_eq!(of("impact"), json!(["deletion", "deletion", "immutable", "restart"]));
    assert_eq!(of("held"), json!([true, false, false, false]));
    for format in ["wide", "markdown", "json"] {
        let text = plan(&app, 1, &["-o", format]);
        assert!(text.contains("web:2") && !text.contains("hunter") && !text.contains("aHVudGVy"), "{text}");
    }

    // The rights that docs/tasks/preview-a-change.md names, and the checkout's remote in place of a name.
    let reading = |resources: Value| json!({"rules": [{"apiGroups": ["fleet.cattle.io"], "resources": resources, "verbs": ["get", "list"]}]});
    let resources = json!(["gitrepos", "clusters", "clustergroups", "bundles", "bundledeployments", "contents"]);
    app.hub.create("ClusterRole", "plan-reader", reading(resources));
    let reader = app.hub.as_account("reader");
    let binding = ["create", "clusterrolebinding", "plan-reader", "--clusterrole=plan-reader"];
    app.hub.kubectl(&[&binding[..], &["--serviceaccount=plan-order:reader"]].concat()).ok();
    app.repo.git(&["remote", "add", "origin", &app.repo.url]);
    let as_reader = || reader.fleetctl(&["plan", app.repo.folder.to_str().unwrap(), "-o", "json"]).stdout;
    until_eq("the reader's plan", || serde_json::from_str::<Value>(&as_reader()).unwrap_or_default(), planned);

    app.repo.write(files! {"all.yaml" => once("2")});
    assert!(report(&app, 2, &[])["problems"].to_string().contains("spec.template cannot be changed"));
    app.repo.write(files! {"new.yaml" => "kind: [\n"});
    assert!(plan(&app, 2, &[]).contains("new.yaml"));
}

#[test]
fn a_revision_is_grouped_by_its_effect_with_or_without_a_hub() {
    let options = "targetCustomizations:\n- {clusterSelector: {matchLabels: {env: prod}}, helm: {values: {size: large}}}\n\
        rolloutStrategy:\n  soakTime: 1s\n  partitions:\n  - {name: canary, clusterName: lab}\n  - {name: rest, clusterSelector: {matchLabels: {env: prod}}}\n";
    let version = |word: &str| {
        let template = files! {"a.yaml" => config_map("a", &format!("{word} {{{{ .Values.size }}}}"))};
        chart("", "size: small", template) + files! {"fleet.yaml" => options}
    };
    let (app, _clusters) = deployed("plan-groups", &FLEET, version("old"), json!({}));
    // The GitRepo follows HEAD, so the topic's commit is made in another checkout.
    let topic = world().repository("plan-groups-topic");
    topic.git(&["pull", app.repo.folder.to_str().unwrap()]);
    topic.commit(version("new"));
    app.repo.git(&["fetch", topic.folder.to_str().unwrap(), "master:topic"]);

    let planned = report(&app, 1, &["--ref=topic"]);
    let groups = planned["groups"].as_array().unwrap();
    assert_eq!(Vec::from_iter(groups.iter().map(|group| group["clusters"].as_array().unwrap().len())), [2, 1]);
    assert!(groups[0]["changes"][0]["diff"].as_str().unwrap().contains("+  value: new large"), "{planned:#}");
    let stages = &planned["rollouts"][0]["stages"];
    assert_eq!(
        json!([stages[0]["partition"], stages[0]["soakSeconds"], stages[1]["partition"]]),
        json!(["canary", 1, "rest"])
    );

    let file = world().scratch().join("clusters.yaml");
    fs::write(&file, app.hub.kubectl(&["get", "clusters.fleet.cattle.io,gitrepos", "-o", "yaml"]).ok()).unwrap();
    let mut offline = std::process::Command::new(program("fleetctl"));
    offline.current_dir(&app.repo.folder).env("KUBECONFIG", "/nonexistent");
    let output =
        run(offline.args(["plan", "--name=app", "--ref=topic", "--base=master", "-ojson", "--clusters"]).arg(file));
    assert_eq!(output.code, 1, "{output:?}");
    assert_eq!(serde_json::from_str::<Value>(&output.stdout).unwrap()["groups"], planned["groups"]);
}

#[test]
fn a_relabeling_shows_what_is_gained_lost_and_held() {
    let spec = json!({
        "targets": [{"clusterSelector": {"matchLabels": {"env": "prod"}}}],
        "deletionBrake": {"maxDeployments": 1},
    });
    let (app, _clusters) = deployed("plan-labels", &FLEET, files! {"a.yaml" => config_map("a", "1")}, spec);
    let relabeled = |labels: &[&str]| {
        let arguments: Vec<_> = labels.iter().flat_map(|label| ["--set-label", label]).collect();
        let output = app.fleetctl(&[&["plan", "-ojson"], &arguments[..]].concat());
        assert_eq!(output.code, 1, "{output:?}");
        serde_json::from_str::<Value>(&output.stdout).unwrap()
    };
    let gained = relabeled(&["lab:env=prod"]);
    assert_eq!((&gained["groups"][0]["gains"], &gained["held"]), (&json!(["app"]), &json!([])));
    assert_eq!(changes(&gained["groups"][0]), ["create ConfigMap a"]);
    let lost = relabeled(&["east:env-", "west:env=dev"]);
    assert_eq!(lost["groups"][0]["loses"], json!(["app"]));
    assert_eq!(lost["held"][0]["clusters"], json!(["plan-labels/east", "plan-labels/west"]));
    assert_eq!(app.fleetctl(&["plan", "--set-label=nowhere:env=dev"]).code, 2);
}

#[test]
fn a_chart_sees_the_real_cluster_and_what_cannot_be_known_is_said() {
    let app = world().app("plan-unknown");
    let template = |text: &str| chart("", "", files! {"a.yaml" => config_map("a", text)});
    app.deploy(template("1"), json!({}));
    app.until_ready();
    let attributes = "{{ .Capabilities.KubeVersion.Version }} {{ .Capabilities.APIVersions.Has `apps/v1/Deployment` }}";
    app.repo.write(template(attributes));
    let planned = report(&app, 1, &[]);
    app.commit(Files::default());
    app.until_ready();
    let diff = planned["groups"][0]["changes"][0]["diff"].as_str().unwrap();
    assert!(diff.contains(&format!("+  value: {}\n", app.one.value("a"))), "{diff}");
    assert_eq!(planned["unknown"], json!([]));

    for (api_version, kind, code) in [("policy/v1beta1", "PodDisruptionBudget", 2), ("absent.test/v1", "Widget", 1)] {
        app.repo.write(chart("", "", files! {"a.yaml" => object(api_version, kind, "a", json!({}))}));
        assert!(plan(&app, code, &[]).contains(&format!("does not serve this kind in {api_version}")));
    }

    let options = "helm: {valuesFrom: [{configMapKeyRef: {name: settings}}]}";
    app.repo
        .write(template("{{ randAlpha 20 }} {{ len (lookup `v1` `Pod` `` ``) }}") + files! {"fleet.yaml" => options});
    let unknown = report(&app, 1, &[])["unknown"].to_string();
    assert!(["lookup", "valuesFrom", "random"].iter().all(|word| unknown.contains(word)), "{unknown}");
}

#[test]
fn secrets_stay_hidden_in_whatever_object_they_land() {
    let templates = config_map("a", "{{ .Values.address }} {{ .Values.password }} {{ .Values.word }}")
        + &config_map("b", "{{ .Values.login }}")
        + &secret("login", "{{ .Values.login }}");
    let version = |number: u8| {
        let values = format!("address: private-address-{number}, password: hunter-{number}, login: a-login-{number}");
        chart("", "", files! {"all.yaml" => templates.clone()})
            + files! {"fleet.yaml" => format!("helm: {{values: {{{values}, word: steady}}}}")}
    };
    let (app, _clusters) = deployed("plan-secrets", &FLEET[..1], version(1), json!({}));
    app.repo.write(version(2));
    for format in ["wide", "json", "markdown"] {
        let shown = plan(&app, 1, &["-o", format]);
        assert!(shown.contains("private-address-2 (hidden, new) steady"), "{shown}");
        assert!(!["private-address-1", "hunter-", "a-login-"].iter().any(|secret| shown.contains(secret)), "{shown}");
    }
}
