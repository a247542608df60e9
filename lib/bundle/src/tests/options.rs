use fleet_crds::names::sha256;
use rstest::rstest;
use serde_json::{Value, json};

use super::*;
use crate::{
    options::{self, Resolved},
    targeting::Selection,
};

fn merged(spec: &BundleSpec) -> fleet_crds::BundleDeploymentOptions {
    options::merged(spec, &Selection { targets: vec![0] })
}

fn resolve(spec: &str, labels: &str) -> Result<Resolved, options::Error> {
    let spec = parse(spec);
    options::resolve(&spec, "s-1", merged(&spec), &cluster(labels))
}

#[rstest]
#[case("namespace: a, serviceAccount: a", "namespace: b", "namespace: b, serviceAccount: a")]
#[case(
    "keepResources: true, helm: {atomic: true}",
    "helm: {force: true}",
    "keepResources: true, helm: {atomic: true, force: true}"
)]
#[case("helm: {timeoutSeconds: 9}", "helm: {timeoutSeconds: -1}", "helm: {}")]
#[case(
    "helm: {values: {a: {b: 1, c: [1]}, d: 1}}",
    "helm: {values: {a: {c: [2]}, d: null}}",
    "helm: {values: {a: {b: 1, c: [2]}, d: null}}"
)]
#[case("yaml: {overlays: [a]}", "yaml: {overlays: [b]}", "yaml: {overlays: [a, b]}")]
#[case(
    "downstreamResources: [{kind: Secret, name: a}]",
    "downstreamResources: [{name: b}, {kind: secret, name: a}]",
    "downstreamResources: [{kind: secret, name: a}, {name: b}]"
)]
#[case(
    "helm: {valuesFrom: [{secretKeyRef: {name: a}}]}",
    "helm: {valuesFrom: [{configMapKeyRef: {name: a}}, {secretKeyRef: {name: a}}]}",
    "helm: {valuesFrom: [{secretKeyRef: {name: a}}, {configMapKeyRef: {name: a}}]}"
)]
#[case("health: [{kind: A, ready: a}]", "health: [{kind: A, ready: b}]", "health: [{kind: A, ready: b}]")]
#[case("namespace: a", "deleteNamespace: true, helm: {maxHistory: 9}", "namespace: a, helm: {}")]
fn a_target_lies_over_the_top_level(#[case] top: &str, #[case] target: &str, #[case] expected: &str) {
    let spec = parse(&format!("{{{top}, targets: [{{{target}}}]}}"));
    assert_eq!(json!(merged(&spec)), parse::<Value>(&format!("{{{expected}}}")));
}

#[rstest]
#[case::no_labels("{}", "", "{}")]
#[case::hidden_labels("{}", "a.cattle.io/b: c", "{}")]
#[case::helm_is_added("{}", "env: dev", r#"{"helm":{}}"#)]
#[case::values_are_added("helm: {chart: a}", "fleet.cattle.io/cluster: one", r#"{"helm":{"chart":"a","values":{}}}"#)]
#[case::no_labels_no_values("helm: {chart: a}", "", r#"{"helm":{"chart":"a"}}"#)]
#[case::order_and_escapes(
    "helm: {values: {a: <b>}}\nnamespace: a\nyaml: {}",
    "",
    r#"{"yaml":{},"namespace":"a","helm":{"values":{"a":"\u003cb\u003e"}}}"#
)]
#[case::watching_is_left_out("diff: {}\ncorrectDrift: {enabled: true}\nhealth: [{kind: A}]", "", "{}")]
fn the_deployment_id_is_fleets(#[case] spec: &str, #[case] labels: &str, #[case] hashed: &str) {
    assert_eq!(resolve(spec, labels).unwrap().deployment_id, format!("s-1:{}", sha256(format!("{hashed}\n"))));
}

#[test]
fn the_content_id_is_fleets() {
    let resources = try_read(&[("a.yaml", "a: <é>\n"), ("empty", "")], "").unwrap().bundle.spec.resources;
    let digest =
        sha256("{\"resources\":[{\"name\":\"a.yaml\",\"content\":\"a: \\u003cé\\u003e\\n\"},{\"name\":\"empty\"}]}\n");
    assert_eq!(content::id(&resources), format!("s-{}", &digest[..61]));
}

#[test]
fn namespace_metadata_comes_from_every_target_and_leaves_the_id() {
    let resolved = resolve("targets: [{}, {namespaceLabels: {a: b}}]", "").unwrap();
    assert_eq!(json!(resolved.options), json!({"namespaceLabels": {"a": "b"}}));
    assert_eq!(resolved.deployment_id, resolve("{}", "").unwrap().deployment_id);
}

#[rstest]
#[case("values: {a: '${ .ClusterNamespace }-${ .ClusterName }'}", "", json!({"a": "team-one"}))]
#[case("values: {a: '${ .ClusterLabels.size }', b: '${ .ClusterLabels.size | quote }'}", "size: '3'", json!({"a": 3, "b": "3"}))]
#[case("values: {a: [{b: global.fleet.clusterLabels.env}], c: global.fleet.clusterLabels.x}", "env: dev", json!({"a": [{"b": "dev"}], "c": ""}))]
#[case("values: {a: {b: 1}}, templateValues: {a: 'c: ${ .ClusterName }'}", "env: dev", json!({"a": {"c": "one"}}))]
#[case("values: {a: '${ .x }'}, templateValues: {b: c}, disablePreProcess: true", "env: dev", json!({"a": "${ .x }"}))]
fn templates_see_the_cluster(#[case] helm: &str, #[case] labels: &str, #[case] expected: Value) {
    let resolved = resolve(&format!("helm: {{{helm}}}"), labels).unwrap();
    assert_eq!((json!(resolved.options.helm.unwrap().values), resolved.warnings), (expected, vec![]));
}

#[rstest]
#[case("values: {a: '${ .ClusterName }', b: {c: '${ .ClusterLabels.region }'}}", "helm.values.b.c", "region")]
#[case("values: {password: hunter2, a: '${ print \"[\" }'}", "helm.values.a", "not valid YAML")]
#[case("templateValues: {a: '${ env \"HOME\" }'}", "helm.templateValues.a", "env")]
fn a_failed_template_is_traced_to_its_value(#[case] helm: &str, #[case] path: &str, #[case] word: &str) {
    let error = resolve(&format!("helm: {{{helm}}}"), "").unwrap_err();
    assert_eq!(error.path.join("."), path);
    assert!(error.message.contains(word) && !error.message.contains("hunter2"), "{error}");
}

#[test]
fn a_changed_spelling_is_warned_of() {
    let resolved = resolve("helm: {values: {site: '${ .ClusterLabels.site }'}}", "site: '0042'").unwrap();
    assert_eq!(json!(resolved.options.helm.unwrap().values), json!({"site": 34}));
    assert!(
        resolved.warnings[0].starts_with("helm.values.site: the label value 0042 arrives as 34"),
        "{:?}",
        resolved.warnings
    );
}

#[rstest]
#[case("plain", false, false)]
#[case("${ randAlphaNum 8 }.${ .ClusterName }", false, false)]
#[case("${ .ClusterLabels.env }", true, false)]
#[case("global.fleet.clusterLabels.env", true, false)]
#[case("${ index .ClusterLabels $key }", true, true)]
#[case("${ toJson . }", true, true)]
#[case("${ range 2 }${ toJson $ }${ end }", true, true)]
fn inputs_cover_just_what_templates_read(#[case] value: &str, #[case] reads_env: bool, #[case] reads_others: bool) {
    let spec = parse(&format!("helm: {{values: {{a: '{value}'}}}}"));
    let inputs = |labels| options::inputs(&spec, "s-1", &merged(&spec), &cluster(labels));
    assert_eq!(inputs("env: dev") != inputs("env: prod"), reads_env);
    assert_eq!(inputs("env: dev") != inputs("env: dev, rack: a"), reads_others);
    assert_ne!(inputs("env: dev"), inputs(""));
}

#[test]
fn placeholders_fill_what_templates_name() {
    let spec = parse(
        "helm: {values: {a: '${ .ClusterLabels.env }-${ .ClusterLabels.zone }-${ with .ClusterValues.db }${ end }${ .ClusterValues.db.host }'}}",
    );
    let cluster = options::with_placeholders(&merged(&spec), &cluster("env: dev"));
    let resolved = options::resolve(&spec, "", merged(&spec), &cluster).unwrap();
    assert_eq!(json!(resolved.options.helm.unwrap().values), json!({"a": "dev-example-example"}));
}

#[rstest]
#[case("values: {a: '${ .ClusterLabels.absent }', b: '${ if .x }', c: '${ end }'}", None)]
#[case("values: {a: '${ .ClusterName }', b: '${ qoute .ClusterName }'}", Some("helm.values.b"))]
#[case("templateValues: {a: '${ if .x }'}", Some("helm.templateValues.a"))]
fn syntax_is_checked_without_a_cluster(#[case] helm: &str, #[case] path: Option<&str>) {
    let outcome = options::check(&merged(&parse(&format!("helm: {{{helm}}}"))));
    assert_eq!(outcome.err().map(|error| error.path.join(".")).as_deref(), path);
}
