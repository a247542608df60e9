use rstest::rstest;
use serde_json::json;

use super::*;
use crate::may_need_cluster;

#[tokio::test]
async fn a_chart_gives_objects_hooks_notes_and_its_record() {
    let words = "'{{ .Release.Name }} {{ .Release.Namespace }} {{ toJson .Values }}'";
    let files = [
        CHART,
        ("values.yaml", "kept: 1\nremoved: 1\n"),
        ("templates/a.yaml", &config_map("a", words)),
        ("templates/hook.yaml", &config_map("h\n  annotations: {helm.sh/hook: pre-install}", "x")),
        ("templates/NOTES.txt", "Welcome"),
        ("raw.yaml", &config_map("not-a-template", "x")),
    ];
    let mut request = request("helm: {values: {removed: null, deep: {a: 'no', b: 1}}}", &files);
    request.values_from = vec![json!({"deep": {"b": 2}})];
    let rendered = rendered(request).await;
    assert_eq!(summary(&rendered.objects), r#"a=shop retail {"deep":{"a":"no","b":2},"kept":1}"#);
    assert_eq!(rendered.objects[0].source, "shop/templates/a.yaml");
    assert_eq!((&*rendered.hooks[0].path, &*rendered.notes), ("shop/templates/hook.yaml", "Welcome"));
    assert_eq!(rendered.config, json!({"removed": null, "deep": {"a": "no", "b": 2}}));
    assert_eq!(rendered.chart["templates"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn definitions_come_from_the_chart_and_its_enabled_subcharts() {
    let definition = |name| {
        format!("apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {{name: {name}}}")
    };
    let chart = format!("{}dependencies: [{{name: spare, version: 1.0.0, condition: spare.enabled}}]", CHART.1);
    let files = [
        ("Chart.yaml", &*chart),
        ("crds/a.yaml", &format!("{}\n---\n{}", definition("a"), definition("b"))),
        ("crds/README.md", "{{ not a manifest"),
        ("charts/used/Chart.yaml", &CHART.1.replace("shop", "used")),
        ("charts/used/charts/deep/Chart.yaml", &CHART.1.replace("shop", "deep")),
        ("charts/used/charts/deep/crds/c.yml", &definition("c")),
        ("charts/spare/Chart.yaml", &CHART.1.replace("shop", "spare")),
        ("charts/spare/crds/d.yaml", &definition("d")),
    ];
    let rendered = rendered(request("helm: {values: {spare: {enabled: false}}}", &files)).await;
    assert_eq!((summary(&rendered.crds).as_str(), rendered.manifest.as_str()), ("a b c", ""));

    let failing = [&files[..], &[("charts/used/charts/deep/templates/a.yaml", "{{ fail `no such kind` }}")]].concat();
    let listed = crate::definitions(request("helm: {values: {spare: {enabled: false}}}", &failing)).await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(crate::PackedObject::unpack)), rendered.crds);
}

#[rstest]
#[case::in_a_folder("chart: ./charts/shop", "charts/shop")]
#[case::elsewhere("chart: ../../charts/shop", ".repository/charts/shop")]
#[case::downloaded("chart: shop, repo: r, version: 1.x", &format!(".chart/{}/shop", fleet_crds::names::sha256("shop:r:1.x")))]
#[tokio::test]
async fn the_chart_is_found(#[case] helm: &str, #[case] folder: &str) {
    let files = [
        (".repository-path", "apps/shop"),
        (&format!("{folder}/Chart.yaml"), CHART.1),
        (&format!("{folder}/templates/a.yaml"), &config_map("a", "x")),
    ];
    let request = request(&format!("helm: {{{helm}}}"), &files);
    assert!(may_need_cluster(&request.files, &request.options));
    assert_eq!(summary(&rendered(request).await.objects), "a=x");
}

#[tokio::test]
async fn a_missing_chart_is_not_an_empty_release() {
    assert_says(refusal(request("helm: {chart: shpo}", &[("shop/Chart.yaml", CHART.1)])).await, "\"shpo\"");
}

#[tokio::test]
async fn only_the_top_templates_of_a_raw_bundle_are_rendered() {
    let template = |name| config_map(name, "'{{ .Chart.Name }} {{ .Values.word }}'");
    let files = [("templates/a.yaml", &*template("a")), ("deep/templates/b.yaml", &template("b"))];
    let rendered = rendered(request("helm: {values: {word: hello}}", &files)).await;
    assert_eq!(summary(&rendered.objects), "b={{ .Chart.Name }} {{ .Values.word }} a=app-shop hello");
}

#[tokio::test]
async fn templates_may_be_saved_as_utf_16_while_other_files_keep_their_bytes() {
    let mut request = request("", &[CHART]);
    request.files.insert("templates/a.yaml".into(), utf_16(&config_map("a", "{{ .Files.Get \"b.yaml\" | b64enc }}")));
    request.files.insert("b.yaml".into(), utf_16("x"));
    assert_eq!(summary(&rendered(request).await.objects), "a=//54AA==");
}

#[rstest]
#[case::failure("{{ fail \"no size\" }}", "shop/templates/a.yaml:1:3): no size")]
#[case::environment("{{ env \"PATH\" }}", "function \"env\" not defined")]
#[case::bad_output("a: b: c", "YAML parse error on shop/templates/a.yaml")]
#[case::no_kind("apiVersion: v1", "shop/templates/a.yaml: the manifest has no `kind`")]
#[case::secret("{{ fail .Values.password }}", "): ***")]
#[tokio::test]
async fn a_bad_template_is_named_in_one_line(#[case] template: &str, #[case] expected: &str) {
    let mut request = request("", &[CHART, ("templates/a.yaml", template)]);
    request.values_from = vec![json!({"password": "correct horse"})];
    let error = refusal(request).await;
    assert!(!error.is_transient() && !error.to_string().contains('\n'));
    assert_says(error, expected);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_chart_cannot_take_all_memory() {
    let request = request("", &[CHART, ("templates/a.yaml", "{{ repeat 2000000000 \"x\" | len }}")]);
    assert_says(refusal(request).await, "helm was stopped at 768 MiB");
}

#[tokio::test]
async fn the_schema_of_values_is_checked_unless_skipped() {
    let files = [CHART, ("values.schema.json", r#"{"required": ["size"]}"#)];
    assert_says(refusal(request("", &files)).await, "size");
    rendered(request("helm: {skipSchemaValidation: true}", &files)).await;
}

#[tokio::test]
async fn a_missing_program_is_worth_retrying() {
    let mut request = request("", &[CHART]);
    request.programs.helm = "/absent/helm".into();
    let error = refusal(request).await;
    assert!(error.is_transient());
    assert_says(error, "this bundle needs helm");
}

#[rstest]
#[case::rest_is_checked("{size: big}", Some("size"))]
#[case::beside_the_reference("{size: 1, pod: {}}", Some("name"))]
#[case::alternatives("{size: 1, either: 1, never: 1, pod: {name: a, other: 1}}", None)]
#[tokio::test]
async fn a_schema_is_checked_but_for_its_outside_references(#[case] values: &str, #[case] fault: Option<&str>) {
    let outside = json!({"$ref": "http://127.0.0.1:1/pod.json"});
    let schema = json!({"$defs": {"pod": outside}, "properties": {
        "size": {"type": "integer"},
        "pod": {"allOf": [outside], "properties": {"name": {}}, "required": ["name"], "unevaluatedProperties": false},
        "either": {"oneOf": [{"type": "integer"}, {"$ref": "#/$defs/pod"}]},
        "never": {"not": outside},
    }});
    let request =
        request(&format!("helm: {{values: {values}}}"), &[CHART, ("values.schema.json", &schema.to_string())]);
    match fault {
        Some(fault) => assert_says(refusal(request).await, fault),
        None => assert_says(rendered(request).await.warnings.concat(), "the rest of it is checked"),
    }
}

#[tokio::test]
async fn a_chart_is_deployed_as_helm_deploys_it_and_raw_templates_are_not() {
    let [first, second] = ["first", "second"].map(|value| config_map("a", value));
    let odd_hook = config_map("h\n  annotations: {helm.sh/hook: crd-install}", "x");
    let test = config_map("t\n  annotations: {helm.sh/hook: test}\n  labels: {tier: 1}", "x");
    let files = [
        ("templates/a.yaml", &*first),
        ("templates/b.yaml", &second),
        ("templates/h.yaml", &odd_hook),
        ("templates/t.yaml", &test),
        CHART,
    ];
    assert_eq!(summary(&rendered(request("", &files)).await.objects), "a=second");
    assert_says(refusal(request("", &files[..2])).await, "ConfigMap a is defined differently");
}

#[tokio::test]
async fn a_label_that_is_no_string_is_refused_as_helm_refuses_it() {
    let template = config_map("a\n  labels: {tier: {{ 1 }}}", "x");
    assert_says(
        refusal(request("", &[CHART, ("templates/a.yaml", &template)])).await,
        "shop/templates/a.yaml: \"tier\"",
    );
}
