use rstest::rstest;
use serde_json::json;

use super::*;

/// Reads `options` beside a chart.
fn with_chart(options: &str) -> Result<ReadBundle, Problem> {
    try_read(&[("fleet.yaml", options), ("Chart.yaml", CHART), ("v.yaml", "a: 1"), ("list.yaml", "\n- a")], "")
}

#[rstest]
#[case::plain(b"defaultNamespace: shop\n".to_vec())]
#[case::windows("\u{feff}defaultNamespace: shop\r\n".into())]
#[case::utf16("\u{feff}defaultNamespace: shop\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect())]
#[case::late(b"---\n# note\n---\ndefaultNamespace: shop".to_vec())]
#[case::any_case(b"DefaultNAMESPACE: shop\nhelm:\n".to_vec())]
#[case::anchors(b"x-common: &common {defaultNamespace: shop}\n<<: *common\n".to_vec())]
#[case::json(b"{\n\t\"defaultNamespace\": \"shop\"\n}".to_vec())]
fn options_are_read_as_saved(#[case] bytes: Vec<u8>) {
    let read = read_with(&MemoryTree::new([("fleet.yaml", bytes), ("a.yaml", vec![])]), &Shelf::default(), "").unwrap();
    assert_eq!((json!(read.bundle.spec.options), read.warnings), (json!({"defaultNamespace": "shop"}), vec![]));
}

#[rstest]
#[case("name: a\nhelm: [unclosed\n", "fleet.yaml:")]
#[case("- a", "fleet.yaml:1: the file must be a map of keys to values, not a list")]
#[case("helm:\n  valuesFiles: v.yaml", "fleet.yaml:2: helm.valuesFiles must be a list, not text")]
#[case("helm:\n  values: [a]", "fleet.yaml:2: helm.values must be a map")]
#[case("targets:\n- name: a\n  doNotDeploy: 'true'", "fleet.yaml:3: targets[0].doNotDeploy must be true or false")]
#[case("helm:\n  version: 1.10", "fleet.yaml:2: helm.version is read as 1.1; put it in quotes")]
#[case("\ntargetCustomizationMode: All", "fleet.yaml:2: targetCustomizationMode must be one of FirstMatch, AllMatches")]
#[case(
    "rolloutStrategy:\n  maxUnavailable: [1]",
    "fleet.yaml:2: rolloutStrategy.maxUnavailable must be a whole number or text"
)]
#[case("\nname: My App", "fleet.yaml:2: name must be at most 63")]
#[case("labels:\n  team: a b", "fleet.yaml:2: the label \"team\"")]
#[case("dependsOn:\n- name: a\n- {}", "fleet.yaml:3: dependsOn[1] needs a name or a selector")]
#[case("dependsOn:\n- name: a\n  acceptedStates: [Fine]", "fleet.yaml:3: \"Fine\" is not one of the states")]
#[case(
    "overrideTargets:\n- clusterSelector: {matchExpressions: [{key: a, operator: Is}]}",
    "fleet.yaml:2: the operator \"Is\""
)]
#[case(
    "helm:\n  chart: .\n  valuesFiles:\n  - v.yml",
    "fleet.yaml:4: the values file \"v.yml\" does not exist; did you mean \"v.yaml\"?"
)]
#[case("helm: {chart: ., valuesFiles: [../v.yaml]}", "fleet.yaml:1: the values file \"../v.yaml\" lies outside")]
#[case("helm: {chart: ., valuesFiles: [list.yaml]}", "list.yaml:2: a values file must be a map")]
#[case("helm:\n  chart: chrat", "fleet.yaml:2: helm.chart is no folder of the repository")]
#[case(
    "targets:\n- name: a b\n  clusterName: a\n  helm: {values: {a: 1}}",
    "fleet.yaml:2: \"a b\" cannot name a customization"
)]
#[case(
    "targets:\n- clusterSelector: {matchLabels: {env: prod.}}",
    "fleet.yaml:2: no cluster can have the label \"env\""
)]
#[case("namespace:\u{a0}a\npaused: true", "fleet.yaml:1: invalid YAML: a no-break space")]
#[case("namespace:\u{a0}a", "fleet.yaml:1: a no-break space")]
#[case("labels: {fleet.cattle.io/repo-name: other}", "fleet.yaml:1: the label fleet.cattle.io/repo-name is reserved")]
#[case(
    "labels:\n  tier: web\n  fleet.cattle.io/protect-objects: false",
    "fleet.yaml:3: the label fleet.cattle.io/protect-objects is reserved"
)]
#[case(
    "Annotations: {fleet.cattle.io/approve-removal: abc}",
    "fleet.yaml:1: the annotation fleet.cattle.io/approve-removal is reserved"
)]
fn errors_name_file_and_line(#[case] options: &str, #[case] expected: &str) {
    assert_finding(&[with_chart(options).unwrap_err()], expected);
}

#[rstest]
#[case("helm:\n  relaseName: a", "fleet.yaml:2: the key \"helm.relaseName\" is unknown; did you mean \"releaseName\"?")]
#[case("helm:\n  value: {a: 1}", "fleet.yaml:2: the key \"helm.value\" is unknown; did you mean \"values\"?")]
#[case("default_namespace: a", "fleet.yaml:1: the key \"default_namespace\" is unknown; did you mean")]
#[case("helm: {timeout: 60}", "fleet.yaml:1: the key \"helm.timeout\" is unknown; did you mean \"timeoutSeconds\"?")]
#[case("helm.values: {a: 1}", "fleet.yaml:1: the key \"helm.values\" is unknown; indent the rest below \"helm\"")]
#[case("valuesFrom: []", "fleet.yaml:1: the key \"valuesFrom\" is unknown; it belongs under helm")]
#[case("valueFiles: []", "fleet.yaml:1: the key \"valueFiles\" is unknown; \"valuesFiles\" belongs under helm")]
#[case(
    "helm:\n  keepResources: true",
    "fleet.yaml:2: the key \"helm.keepResources\" is unknown; it belongs at the top"
)]
#[case("matchLabels: {a: b}", "fleet.yaml:1: the key \"matchLabels\" is unknown; it belongs under")]
#[case("targetNamespace: a", "fleet.yaml:1: the key \"targetNamespace\" is unknown")]
#[case("targets:\n- clusterName: a\n  remark: b", "fleet.yaml:3: the key \"targets[0].remark\" is unknown")]
#[case("dependsOn:\n- selector: {tier: db}", "fleet.yaml:2: the key \"dependsOn[0].selector.tier\" is unknown; put it")]
#[case(
    "rolloutStrategy:\n  partitions:\n  - clusterSelector: {name: a}",
    "fleet.yaml:3: the key \"rolloutStrategy.partitions[0].clusterSelector.name\" is unknown; put it under matchLabels"
)]
#[case(
    "overrideTargets:\n- clusterSelector:\n    env: a",
    "fleet.yaml:3: the key \"overrideTargets[0].clusterSelector.env\" is unknown; put it under matchLabels"
)]
#[case("overrideTargets: [{name: a}]", "fleet.yaml:1: this target can never match")]
#[case("namespace: a\nnamespace: b", "fleet.yaml:2: \"namespace\" is given another value on line 1")]
#[case("helm:\n  values:\n    a: 1\n    a: 2", "fleet.yaml:4: \"a\" is given another value on line 3")]
#[case("x-a: &a {namespace: a}\nnamespace: b\n<<: *a", "fleet.yaml:3: \"namespace\" is given another value on line 2")]
#[case("Namespace: a\nnamespace: b", "fleet.yaml:2: namespace is given two values")]
#[case("namespace: a\n---\npaused: true", "fleet.yaml:3: the options must be one YAML document")]
#[case("labels:\n  site: 0042", "fleet.yaml:2: labels.site is read as 34")]
#[case("x-a: &a {country: no}\nlabels: *a", "fleet.yaml:2: labels.country is read as false")]
#[case("namespace: a-${ .ClusterName }", "fleet.yaml:1: `${ }` does not work here")]
#[case("defaultNamespace: My_Shop", "fleet.yaml:1: no namespace can be named")]
#[case("yaml:\n  overlays: [a]", "fleet.yaml:2: yaml.overlays does not work on a Helm chart")]
#[case("kustomize:\n  dir: a", "fleet.yaml:2: kustomize.dir \"a\" holds no kustomization.yaml")]
#[case("targets:\n- clusterName: a\n  helm: {maxHistory: 1}", "fleet.yaml:3: helm.maxHistory cannot differ")]
#[case("targets:\n- clusterName: a\n  createNamespace: false", "fleet.yaml:3: createNamespace cannot differ")]
#[case(
    "keepResources: true\ntargets:\n- clusterName: a\n  keepResources: false",
    "fleet.yaml:4: keepResources cannot be"
)]
#[case("namespace: a\ntargets:\n- clusterName: a\n  defaultNamespace: b", "fleet.yaml:4: defaultNamespace would lose")]
#[case(
    "targets:\n- name: default\n  clusterName: a\n  helm: {values: {a: 1}}",
    "fleet.yaml:2: another target is named \"default\""
)]
#[case("helm:\n  values:\n    image:\n      tag:\u{a0}v2", "fleet.yaml:4: a no-break space")]
fn what_would_be_lost_or_changed_is_an_error(#[case] options: &str, #[case] expected: &str) {
    assert_finding(&[with_chart(options).unwrap_err()], expected);
}

#[rstest]
#[case("description: The shop", "fleet.yaml:1: the unknown key \"description\" has no effect")]
#[case("owner: web", "fleet.yaml:1: the unknown key \"owner\" has no effect")]
#[case("helm: {comment: a}", "fleet.yaml:1: the unknown key \"helm.comment\" has no effect")]
#[case("imageScans: [{image: web, polcy: 7}]", "")]
#[case("forceSyncGeneration: 2", "fleet.yaml:1: forceSyncGeneration has no effect")]
#[case("namespace: a\ndefaultNamespace: b", "fleet.yaml:2: defaultNamespace has no effect")]
#[case("helm:\n  version: 1.0.0", "fleet.yaml:2: helm.version has no effect")]
#[case("namespace: a\nnamespace: a", "")]
#[case("labels: {a: 7, b: true}", "")]
#[case("x-a: &a {tier: 1}\nlabels:\n  <<: *a", "")]
#[case("helm:\n  values:\n    notice: |\n      Note:\u{a0}fermé", "")]
#[case("deleteNamespace: true\ntargets: [{clusterName: a, deleteNamespace: true, createNamespace: true}]", "")]
#[case("targets: [{name: default, clusterSelector: {}, helm: {values: {a: 1}}}]", "")]
#[case("targets: [{name: idle}]", "")]
fn what_changes_nothing_is_at_most_a_warning(#[case] options: &str, #[case] expected: &str) {
    assert_finding(&with_chart(options).unwrap().warnings, expected);
}

#[rstest]
#[case("helm: {chart: overlays}", "fleet.yaml:1: helm.chart names a folder without Chart.yaml")]
#[case("helm: {chart: .}", "fleet.yaml:1: helm.chart names a folder without Chart.yaml")]
#[case("yaml: {overlays: [prod]}", "")]
#[case(
    "yaml: {overlays: [prd]}",
    "fleet.yaml:1: the overlay \"prd\" does not exist: overlays/prd holds no files; did you mean \"prod\"?"
)]
#[case("targets:\n- {clusterName: a, yaml: {overlays: [prod, eu]}}", "fleet.yaml:2: the overlay \"eu\" does not exist")]
#[case("kustomize: {dir: k}", "k/kustomization.yml: a kustomization is built only if")]
fn options_must_fit_the_files(#[case] options: &str, #[case] expected: &str) {
    let files = [("fleet.yaml", options), ("a.yaml", ""), ("overlays/prod/a.yaml", ""), ("k/kustomization.yml", "")];
    assert_finding(try_read(&files, "").err().as_slice(), expected);
}

#[test]
fn a_faulty_option_does_not_rename_the_bundle() {
    let discovery = discover(&tree(&[("a/fleet.yaml", "name: own\nhelm: {value: {}}")]), &gitrepo(""));
    assert_eq!(discovery.folders[0].bundle_name, "own");
}

#[rstest]
#[case("name: a", "clusterName: b", "fleet.yaml:2: this customization can never match: it names no")]
#[case("clusterSelector: {}", "clusterName: b", "fleet.yaml:3: this customization can never match: the one at line 2")]
#[case("clusterName: b", "clusterSelector: {}", "")]
#[case("clusterSelector: {matchLabels: {a: b}}", "clusterSelector: {matchLabels: {a: b, c: d}}", "fleet.yaml:3:")]
#[case("clusterSelector: {matchLabels: {a: b, c: d}}", "clusterSelector: {matchLabels: {a: b}}", "")]
#[case(
    "clusterSelector: {matchExpressions: [{key: a, operator: NotIn, values: [c]}]}",
    "clusterSelector: {matchLabels: {a: b}}",
    "fleet.yaml:3:"
)]
#[case(
    "clusterSelector: {matchExpressions: [{key: a, operator: NotIn, values: [b]}]}",
    "clusterSelector: {matchLabels: {a: b}}",
    ""
)]
#[case(
    "clusterName: a",
    "clusterSelector: {matchLabels: {a: b}, matchExpressions: [{key: a, operator: DoesNotExist}]}",
    "fleet.yaml:3:"
)]
fn customizations_that_can_never_match(#[case] first: &str, #[case] second: &str, #[case] expected: &str) {
    let options = format!("targetCustomizations:\n- {{{first}, namespace: a}}\n- {{{second}, namespace: b}}");
    assert_finding(with_chart(&options).err().as_slice(), expected);
}

#[test]
fn too_many_options_are_refused() {
    let options = format!("yaml:\n  overlays: [{}]", "a,".repeat(limits::OPTIONS));
    assert_finding(&[with_chart(&options).unwrap_err()], "fleet.yaml:2: the file sets more than the limit of 50000");
}

#[test]
fn the_gitrepo_overrules_the_folder() {
    let options = "name: own\nlabels: {tier: web}\nserviceAccount: a\npaused: true\ncorrectDrift: {force: true}\n\
                   targets: [{clusterName: a}]\ntargetCustomizations: [{clusterName: b, namespace: b, serviceAccount: b}]";
    let spec = "targetNamespace: shop, serviceAccount: deployer, forceSyncGeneration: 3, keepResources: true, \
                correctDrift: {keepFailHistory: true}, targets: [{clusterGroup: all}]";
    let mut bundle = try_read(&[("fleet.yaml", options), ("a.yaml", "")], spec).unwrap().bundle;
    bundle.metadata.annotations = None;
    let expected = json!({
        "apiVersion": "fleet.cattle.io/v1alpha1",
        "kind": "Bundle",
        "metadata": {
            "name": "own",
            "namespace": "team",
            "labels": {"tier": "web", "fleet.cattle.io/repo-name": "app", "fleet.cattle.io/commit": "c0ffee"},
        },
        "spec": {
            "namespace": "shop",
            "serviceAccount": "deployer",
            "forceSyncGeneration": 3,
            "keepResources": true,
            "paused": true,
            "correctDrift": {"force": true},
            "resources": [{"name": "a.yaml"}],
            "targets": [
                {"name": "target000", "clusterName": "a", "namespace": "shop"},
                {"name": "target001", "clusterName": "b", "namespace": "shop"},
                {"clusterGroup": "all", "namespace": "shop"},
            ],
            "targetRestrictions": [{"clusterGroup": "all"}],
        },
    });
    assert_eq!(json!(bundle), expected);
}

#[rstest]
#[case("", "", json!([{"name": "default", "clusterGroup": "default"}]))]
#[case("overrideTargets: [{clusterName: b}]", "targets: [{clusterName: a}]", json!([{"clusterName": "b"}]))]
#[case("overrideTargets: []", "targets: [{clusterName: a}]", json!([{"name": "default", "clusterGroup": "default"}]))]
fn targets_have_a_default_and_can_be_overridden(
    #[case] options: &str,
    #[case] spec: &str,
    #[case] expected: serde_json::Value,
) {
    assert_eq!(
        json!(try_read(&[("fleet.yaml", options), ("a.yaml", "")], spec).unwrap().bundle.spec.targets),
        expected
    );
}

#[test]
fn the_published_schema_is_that_of_the_types() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../../schemas/fleet-yaml.json");
    let generated = serde_json::to_string_pretty(&crate::fleet_yaml::schema()).unwrap() + "\n";
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(file, &generated).unwrap();
    }
    let is_current = std::fs::read_to_string(file).unwrap() == generated;
    assert!(is_current, "schemas/fleet-yaml.json is out of date: run UPDATE_SCHEMA=1 cargo test -p fleet-bundle");
}

#[rstest]
#[case("targetCustomizations: [{clusterSelector: {matchLabels: }}]", "matchLabels is empty")]
#[case("customizations: []", "targetCustomizations")]
#[case("helm: {valuesFrom: [{configMapKeyRef: {name: a, valuesKey: b}}]}", "did you mean \"key\"")]
fn near_misses_are_errors(#[case] text: &str, #[case] expected: &str) {
    let problem = try_read(&[("fleet.yaml", text), ("a.yaml", "a")], "").unwrap_err();
    assert!(problem.message.contains(expected), "{problem}");
}
