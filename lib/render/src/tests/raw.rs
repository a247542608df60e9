use rstest::rstest;
use serde_json::json;

use super::*;
use crate::may_need_cluster;

#[tokio::test]
async fn manifests_are_labelled_and_ordered_without_any_program() {
    let others = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: widgets}\n---\n\
                  apiVersion: v1\nkind: Namespace\nmetadata: {name: retail, labels: {team: ~}}\n";
    let mut request = request("", &[("a.yaml", &config_map("a", "x")), ("deep/b.yml", others)]);
    request.programs = Programs { helm: "/absent/helm".into(), kustomize: "/absent/kustomize".into() };
    assert!(!may_need_cluster(&request.files, &request.options));
    let rendered = rendered(request).await;
    assert_eq!(summary(&rendered.objects), "retail a=x widgets");
    let metadata = json!({
        "name": "retail",
        "labels": {"team": "", "objectset.rio.cattle.io/hash": fleet_crds::names::set_hash("default-app-shop")},
        "annotations": {"objectset.rio.cattle.io/id": "default-app-shop"},
    });
    assert_eq!(rendered.objects[0].value["metadata"], metadata);
    assert_eq!(rendered.objects[0].source, "deep/b.yml:5");
    assert_eq!(rendered.objects[2].annotation("helm.sh/resource-policy"), Some("keep"));
    assert_eq!(rendered.chart["metadata"]["version"], "v0.0.0+git-0123456789ab");
}

#[tokio::test]
async fn options_force_the_namespace_and_release_definitions() {
    let text = "apiVersion: x/v1\nkind: CustomResourceDefinition\nmetadata: {name: a, namespace: own}\n";
    let rendered = rendered(request("namespace: retail, deleteCRDResources: true", &[("a.yaml", text)])).await;
    assert_eq!(rendered.objects[0].namespace(), "retail");
    assert_eq!(rendered.objects[0].annotation("helm.sh/resource-policy"), None);
}

const JSON: &str = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"value": "é"}}"#;

#[rstest]
#[case::windows("a.yaml", config_map("a", "é").replace('\n', "\r\n").into())]
#[case::mark("a.yaml", format!("\u{feff}{}", config_map("a", "é")).into())]
#[case::utf_16("a.yaml", utf_16(&config_map("a", "é")))]
#[case::no_final_newline("a.yml", config_map("a", "é").trim_end().into())]
#[case::empty_documents("a.yaml", format!("---\n# note\n---\n{{}}\n---\n{}---\n", config_map("a", "é")).into())]
#[case::name("店 1/é.YAML", config_map("a", "é").into())]
#[case::json("a.json", JSON.into())]
#[case::list("a.json", format!(r#"{{"kind": "List", "items": [{{"kind": "List", "items": [{JSON}]}}]}}"#).into())]
#[case::typed_list("a.yaml", "apiVersion: v1\nkind: ConfigMapList\nitems: [{metadata: {name: a}, data: {value: é}}]".into())]
#[case::twice_the_same("a.yaml", format!("{}---\n{JSON}", config_map("a", "é")).into())]
#[tokio::test]
async fn a_file_as_saved_gives_the_same_object(#[case] name: &str, #[case] bytes: Vec<u8>) {
    let clean = rendered(request("", &[("a.yaml", &config_map("a", "é"))])).await;
    let saved = rendered(Request { files: [(name.to_owned(), bytes)].into(), ..request("", &[]) }).await;
    let values = |rendered: Rendered| rendered.objects.into_iter().map(|object| object.value).collect::<Vec<_>>();
    assert_eq!(values(saved), values(clean));
}

#[tokio::test]
async fn other_data_and_other_bundles_are_left_out() {
    let other = config_map("other", "x");
    let files = [
        ("a.yaml", &*config_map("a", "x")),
        ("renovate.json", r#"{"extends": []}"#),
        ("values.yaml", "kind: DaemonSet\nreplicas: 2\n"),
        ("operations.json", r#"[{"op": "remove", "path": "/a"}]"#),
        ("README.md", &other),
        ("base/kustomization.yaml", "resources: [web.yaml]"),
        ("fleet.yml", &other),
        ("overlays/dev/b.yaml", &other),
        ("nested/fleet.yaml", ""),
        ("nested/deep/b.yaml", &other),
        ("chart/Chart.yaml", CHART.1),
        ("chart/templates/b.yaml", "{{ broken"),
    ];
    assert_eq!(summary(&rendered(request("", &files)).await.objects), "a=x");
}

#[rstest]
#[case::syntax("a: 1\n b: 2\n", "b.yaml:2: invalid YAML")]
#[case::conflict("a: 1\n<<<<<<< HEAD\n", "b.yaml:2: a git conflict marker")]
#[case::pointer("version https://git-lfs.github.com/spec/v1\n", "b.yaml:1: this is a git-lfs pointer")]
#[case::encoding("a\0:\0", "b.yaml:1: the text is not valid UTF-8")]
#[case::no_kind("---\napiVersion: v1\n", "b.yaml:2: the manifest has no `kind`")]
#[case::no_version("kind: Secret\nmetadata: {name: b}\n", "b.yaml:1: the manifest has no `apiVersion`")]
#[case::item_without_kind("kind: List\nitems:\n- metadata: {name: b}\n", "b.yaml:3: the manifest has no `kind`")]
#[case::no_name("apiVersion: v1\nkind: Secret\n", "b.yaml:1: the Secret has no metadata.name")]
#[case::numeric_name(&config_map("404", "x"), "b.yaml:1: metadata.name of the ConfigMap is no string")]
#[case::no_separator(&(config_map("b", "x") + &config_map("c", "x")), "b.yaml:8: `kind` stands twice")]
#[case::bare_list(&format!("[{JSON}]"), "b.yaml:1: a bare list")]
#[case::clash(&config_map("a\n  namespace: retail", "z"), "b.yaml:1: ConfigMap a is defined differently in a.yaml:1")]
#[case::kustomization("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n", "kustomize.dir")]
#[case::bare_list_after_other_data(&format!("[1, {JSON}]"), "b.yaml:1: a bare list")]
#[case::repeated_key(&config_map("b", "x\n  value: z"), "b.yaml:7: \"value\" is given another value on line 6")]
#[case::numeric_label(&config_map("b\n  labels:\n    tier: 1", "x"), "b.yaml:6: \"tier\" among the labels of ConfigMap b is no string")]
#[case::boolean_annotation(&config_map("b\n  annotations: {backup: true}", "x"), "b.yaml:5: \"backup\" among the annotations")]
#[case::labels_as_a_list(&config_map("b\n  labels: [a=b]", "x"), "b.yaml:5: the labels of ConfigMap b must be a map")]
#[case::unknown_hook(&config_map("b\n  annotations: {helm.sh/hook: pre-instal}", "x"), "b.yaml:1: \"pre-instal\" in helm.sh/hook is no event")]
#[case::unknown_policy(&config_map("b\n  annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: always}", "x"), "\"always\"")]
#[case::odd_weight(&config_map("b\n  annotations: {helm.sh/hook: pre-install, helm.sh/hook-weight: '1.5'}", "x"), "no whole number")]
#[case::stray_separator(&config_map("b", "x").replace("\ndata:", "\n---\ndata:"), "b.yaml:6: this document has no `apiVersion`")]
#[case::comment_and_compact_json(&format!("// note\n{}", JSON.replace(' ', "")), "b.yaml:1: this looks like a manifest")]
#[case::comment_with_a_colon(&format!("// owner: web\n  {}", JSON.replace(' ', "")), "b.yaml:1: this looks like a manifest")]
#[case::upper_case_keys("ApiVersion: v1\nKind: Secret\nMetadata: {name: b}", "b.yaml:1: this looks like a manifest")]
#[tokio::test]
async fn a_slip_is_refused_with_file_and_line(#[case] text: &str, #[case] expected: &str) {
    let error = refusal(request("", &[("a.yaml", &config_map("a", "x")), ("b.yaml", text)])).await;
    assert_eq!((error.file(), error.is_transient()), (Some("b.yaml"), false));
    assert_says(error, expected);
}

#[rstest]
#[case::other_data(&[("settings.yaml", "a: 1")], Some("settings.yaml: this file is no Kubernetes manifest"))]
#[case::other_extension(&[("web.yaml.j2", "kind: Pod")], Some("web.yaml.j2: this file is no Kubernetes manifest"))]
#[case::kustomization_below(&[("a.yaml", JSON), ("k/kustomization.yaml", "namePrefix: a-")], Some("k/kustomization.yaml:1: a kustomization is built only"))]
#[case::not_listed_below(&[("k/a.yaml", JSON), ("k/kustomization.yaml", "resources: [b.yaml]")], Some("k/a.yaml would be deployed"))]
#[case::commented_out(&[("README.md", ""), ("a.yaml", "# kind: Pod")], None)]
#[case::only_nested_bundles(&[("README.md", ""), ("a/fleet.yaml", ""), ("a/a.yaml", JSON)], None)]
#[case::only_overlays(&[("README.md", ""), ("overlays/prod/a.yaml", JSON)], None)]
#[tokio::test]
async fn a_bundle_is_empty_only_on_purpose(#[case] files: &[(&str, &str)], #[case] expected: Option<&str>) {
    match expected {
        Some(expected) => assert_says(refusal(request("", files)).await, expected),
        None => assert_eq!(rendered(request("", files)).await.objects, []),
    }
}

#[tokio::test]
async fn a_key_may_be_repeated_with_the_same_value() {
    let rendered = rendered(request("", &[("a.yaml", &config_map("a", "x\n  value: x"))])).await;
    assert_eq!((summary(&rendered.objects).as_str(), rendered.warnings), ("a=x", vec![]));
}

#[tokio::test]
async fn hooks_are_set_apart_in_running_order() {
    let hook = |name: &str, annotations: &str| config_map(&format!("{name}\n  annotations: {{{annotations}}}"), "x");
    let text = [
        hook("a", "helm.sh/hook: 'Pre-Install, post-upgrade', helm.sh/hook-delete-policy: hook-failed"),
        hook("a", "helm.sh/hook: test-success"),
        hook("z", "helm.sh/hook: pre-install, helm.sh/hook-weight: '-5'"),
    ];
    let rendered = rendered(request("", &[("hooks.yaml", &text.join("---\n"))])).await;
    let hooks: Vec<_> =
        rendered.hooks.iter().map(|hook| json!([hook.name, hook.events, hook.delete_policies])).collect();
    let expected = json!([
        ["z", ["pre-install"], []],
        ["a", ["pre-install", "post-upgrade"], ["hook-failed"]],
        ["a", ["test"], []]
    ]);
    assert_eq!((json!(hooks), rendered.objects.len()), (expected, 0));
    assert_eq!(rendered.hooks[0].object().unwrap().annotation("objectset.rio.cattle.io/id"), Some("default-app-shop"));
}

#[rstest]
#[tokio::test]
async fn a_resource_cannot_be_named_out_of_the_bundle(#[values("../a", "b/../../a", ".repository/../a")] name: &str) {
    assert_says(refusal(request("", &[CHART, (name, "")])).await, "leads out of the bundle");
}
