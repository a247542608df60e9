//! `fleetctl render`, `lint` and `apply`.

use std::fs;
use std::path::Path;

use fleet_e2e::*;
use rstest::rstest;

fn examples() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples"))
}

fn items(json: &str) -> Vec<Value> {
    serde_json::from_str::<Value>(json).unwrap()["items"].as_array().unwrap().clone()
}

#[rstest]
#[case("dev", json!([["greeter", 1], ["cache", 1], ["website", 1]]))]
#[case("prod", json!([["greeter", 2], ["cache", 2], ["website", 3]]))]
fn the_examples_render_for_each_environment(#[case] environment: &str, #[case] expected: Value) {
    let objects = items(&offline(examples(), &format!("render --label env={environment} -o json")).ok());
    let deployments = objects.iter().filter(|object| object["kind"] == "Deployment");
    let replicas = deployments.map(|each| json!([each["metadata"]["namespace"], each["spec"]["replicas"]]));
    assert_eq!(replicas.collect::<Value>(), expected);
}

#[test]
fn the_examples_are_free_of_findings() {
    let output = offline(examples(), "lint");
    assert_eq!((output.code, output.stderr.as_str()), (0, "3 bundles read: 0 errors, 0 warnings\n"), "{output:?}");
}

#[test]
fn render_prints_all_or_nothing() {
    let tree = working_tree(files! {"a/x.yaml" => config_map("x", "1"), "b/y.yaml" => "a: 1\nb: [\n"});
    assert!(offline(tree.path(), "render a --name app").ok().starts_with("---\n# Bundle: app-a\n# Source: a/x.yaml\n"));
    let output = offline(tree.path(), "render a b");
    assert_eq!((output.code, output.stdout.as_str()), (1, ""));
    assert!(output.stderr.starts_with("b/y.yaml:"), "{output:?}");
}

#[test]
fn what_git_ignores_is_left_out_unless_it_is_tracked() {
    let manifests =
        ["new", "local-a", "local-b"].map(|name| files! {format!("app/{name}.yaml") => config_map(name, "1")});
    let tree = working_tree(manifests.into_iter().sum::<Files>() + files! {".gitignore" => "local-*"});
    run(git().args(["init", "--template="]).current_dir(&tree)).ok();
    run(git().args(["add", "--force", "app/local-b.yaml"]).current_dir(&tree)).ok();
    let objects = items(&offline(tree.path().join("app"), "render -o json").ok());
    assert_eq!(objects.iter().map(|object| &object["metadata"]["name"]).collect::<Vec<_>>(), ["local-b", "new"]);
}

fn charted(options: &str, template: &str) -> Files {
    chart("a", "", files! {"x.yaml" => config_map("x", template)}) + files! {"a/fleet.yaml" => options}
}

#[rstest]
#[case::misspelt_key(charted("helm:\n  atomc: true", ""), "a/fleet.yaml:2: error: the key \"helm.atomc\"")]
#[case::missing_file(
    charted("helm:\n  chart: .\n  valuesFiles: [b.yaml]", ""),
    "a/fleet.yaml:3: error: the values file"
)]
#[case::template_syntax(charted("helm:\n  values:\n    a: ${ qoute .ClusterLabels.a }", ""), "a/fleet.yaml:3: error: ")]
#[case::chart_syntax(
    charted("helm: {values: {a: '${ .ClusterLabels.a }'}}", "{{ nope }}"),
    "a/templates/x.yaml:7: error: "
)]
#[case::chart_values(
    charted("helm: {values: {a: '${ .ClusterLabels.a }'}}", "") + files! {"a/values.yaml" => "a: ["},
    "a/values.yaml: error: "
)]
#[case::only_for_some(
    charted("targets: [{clusterGroup: b, helm: {values: {a: 1}}}]", "{{ if .Values.a }}{{ fail `no` }}{{ end }}"),
    "a/templates/x.yaml:7: error: "
)]
#[case::health_rule(charted("health:\n- {apiVersion: a/v1, kind: A, ready: 'a =='}", ""), "a/fleet.yaml:2: error: ")]
#[case::never_matches(
    charted("overrideTargets: [{clusterName: a}]\ntargetCustomizations:\n- clusterName: b", ""),
    "a/fleet.yaml:3: warning: this customization can never match"
)]
#[case::same_object(
    charted("", "") + files! {"b/fleet.yaml" => "", "b/x.yaml" => config_map("x", "1")},
    "b/x.yaml:2: error: ConfigMap default/x is deployed by the bundle app-a too, from a/templates/x.yaml"
)]
#[case::same_release(
    charted("", "") + files! {"b/fleet.yaml" => "helm: {releaseName: app-a}", "b/y.yaml" => config_map("other", "1")},
    "b/fleet.yaml:1: error: the bundle app-a uses the Helm release default/app-a too"
)]
#[case::cluster_scoped(
    files! {"fleet.yaml" => "namespace: a", "x.yaml" => object("v1", "Namespace", "a", json!({}))},
    "x.yaml:2: error: invalid cluster scoped object"
)]
fn lint_names_file_and_line(#[case] files: Files, #[case] expected: &str) {
    let tree = working_tree(files);
    let output = offline(tree.path(), "lint --name app");
    assert!(
        output.code == 1 && output.stdout.starts_with(expected) && output.stdout.lines().count() == 1,
        "{output:?}"
    );
    assert_eq!(offline(tree.path(), "lint --name app --allow-warnings").code == 0, expected.contains("warning"));
}

#[test]
fn lint_does_not_blame_a_bundle_for_what_its_made_up_cluster_lacks() {
    let options = "helm: {values: {size: '${ .ClusterLabels.size }'}}";
    let tree = working_tree(charted(options, "{{ if ne .Values.size `large` }}{{ fail `too small` }}{{ end }}"));
    let guessed = offline(tree.path(), "lint");
    assert!(guessed.code == 0 && guessed.stderr.starts_with("not checked"), "{guessed:?}");
    assert_eq!(["large", "small"].map(|size| offline(tree.path(), &format!("lint --label size={size}")).code), [0, 1]);
}

#[test]
fn render_gives_the_deployment_id_of_the_hub() {
    let app = world().app("previewed");
    app.deploy(charted("helm: {values: {word: '${ .ClusterLabels.env }'}}", "{{ .Values.word }}"), json!({}));
    app.until_ready();
    let tree = working_tree(files! {"gitrepo.json" => app.gitrepo().to_string()});
    let gitrepo = tree.path().join("gitrepo.json");
    let folder = app.repo.folder.to_str().unwrap();
    let arguments = ["render", folder, "--gitrepo", gitrepo.to_str().unwrap(), "--cluster=one", "--output=summary"];
    let deployment = app.bundle_deployment("one", "previewed-a");
    assert!(app.fleetctl(&arguments).ok().contains(deployment["spec"]["deploymentID"].as_str().unwrap()));
}

#[test]
fn apply_deploys_a_working_tree_and_prunes_on_request() {
    let app = world().app("applied");
    let options = |word| format!("namespace: applied\nhelm: {{values: {{word: {word}}}}}");
    let other = files! {"b/fleet.yaml" => "namespace: applied", "b/y.yaml" => config_map("other", "1")};
    let tree = working_tree(charted(&options("first"), "{{ .Values.word }}") + other);
    let apply = |flags: &[&str]| {
        app.fleetctl(&[&["apply", tree.path().to_str().unwrap(), "--name=applied", "--cluster=one"], flags].concat())
    };
    assert_eq!(apply(&[]).ok(), "bundle/applied-a created\nbundle/applied-b created\n");
    until("both deploy", || app.one.value("x") == "first" && app.one.value("other") == "1");
    assert!(!app.bundle("applied-a")["spec"].to_string().contains("first"));

    fs::write(tree.path().join("a/fleet.yaml"), options("second")).unwrap();
    fs::write(tree.path().join("b/fleet.yaml"), "helm: [").unwrap();
    let refused = apply(&["--prune"]);
    assert_eq!((refused.code, refused.stdout.as_str()), (1, ""));

    fs::remove_dir_all(tree.path().join("b")).unwrap();
    assert_eq!(apply(&[]).ok(), "bundle/applied-a configured\n");
    assert_eq!(apply(&["--prune"]).ok(), "bundle/applied-a unchanged\nbundle/applied-b pruned\n");
    until("the cluster follows", || app.one.value("x") == "second" && !app.one.exists("ConfigMap", "other"));
}

#[test]
fn apply_leaves_the_bundles_of_a_gitrepo_alone() {
    let app = world().workspace("apply-owned").app("app");
    app.deploy(files! {"a.yaml" => config_map("a", "1")}, json!({}));
    until("the Bundle exists", || !app.bundle("app").is_null());
    let output = app.fleetctl(&["apply", app.repo.folder.to_str().unwrap(), "--name=app"]);
    assert!(output.code == 1 && output.stderr.contains("belongs to the GitRepo app"), "{output:?}");
}

#[test]
fn written_bundles_are_complete_manifests() {
    let workspace = world().workspace("apply-written");
    let cluster = workspace.cluster("dev", json!({"env": "dev"}));
    let tree = working_tree(charted("helm: {values: {word: inline}}", "{{ .Values.word }}"));
    workspace.hub.apply(
        offline(
            tree.path(),
            &format!("apply --name app --cluster-selector env=dev -o - -n {}", workspace.hub.namespace),
        )
        .ok(),
    );
    until("it is targeted, with its values", || cluster.deployment("app-a")["spec"]["valuesHash"].is_string());
}
