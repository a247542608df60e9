use rstest::rstest;
use serde_json::json;

use super::*;

#[tokio::test]
async fn overlays_add_replace_and_patch_in_order() {
    let files = [
        ("a.yaml", &*config_map("a", "base")),
        ("deep/b.yaml", &config_map("b", "base")),
        ("overlays/one/a.yaml", &config_map("a", "one")),
        ("overlays/one/c.yaml", &config_map("c", "one")),
        ("overlays/two/c_patch.yaml", "data: {value: yes}"),
        ("overlays/two/deep/b_patch.yaml", "[{op: replace, path: /data/value, value: two}]"),
        ("overlays/unused/a.yaml", "{broken"),
    ];
    let rendered = rendered(request("yaml: {overlays: [one, two]}", &files)).await;
    assert_eq!(summary(&rendered.objects), "a=one c=yes b=two");
    assert_eq!(rendered.objects[0].source, "overlays/one/a.yaml:1");
    assert_eq!(rendered.chart["metadata"]["version"], "v0.0.0+s-1234");
}

/// The expected containers are those that `kubectl patch --local` gives.
#[rstest]
#[case::by_name(
    "v1",
    "[{name: b, image: new}]",
    "[{name: a, args: [x], ports: [{containerPort: 1}]}, {name: b, image: new}]"
)]
#[case::new_items_first("v1", "[{name: c}, {name: a, $patch: delete}]", "[{name: c}, {name: b, image: old}]")]
#[case::nested(
    "v1",
    "[{name: a, args: [z], ports: [{containerPort: 2}]}, {name: b, image: null}]",
    "[{name: a, args: [z], ports: [{containerPort: 2}, {containerPort: 1}]}, {name: b}]"
)]
#[case::replace("v1", "[{$patch: replace}, {name: c}]", "[{name: c}]")]
#[case::custom_kinds_replace_lists("example.com/v1", "[{name: b}]", "[{name: b}]")]
#[tokio::test]
async fn lists_merge_as_kubernetes_merges_them(#[case] version: &str, #[case] patch: &str, #[case] expected: &str) {
    let containers = "[{name: a, args: [x], ports: [{containerPort: 1}]}, {name: b, image: old}]";
    let base =
        format!("{{apiVersion: {version}, kind: Pod, metadata: {{name: p}}, spec: {{containers: {containers}}}}}");
    let files = [("p.yaml", &*base), ("overlays/o/p_patch.yaml", &format!("spec: {{containers: {patch}}}"))];
    let rendered = rendered(request("yaml: {overlays: [o]}", &files)).await;
    assert_eq!(rendered.objects[0].value["spec"], json!({"containers": yaml::parse(expected).unwrap()}));
}

#[rstest]
#[case::no_base("b_patch.yaml", "{}", "overlays/o/b_patch.yaml: failed to find base file b.yaml to patch")]
#[case::no_such_path("a_patch.yaml", "[{op: remove, path: /spec}]", "overlays/o/a_patch.yaml: failed to patch a.yaml")]
#[case::syntax("a_patch.yaml", "a: 1\n b: 2", "overlays/o/a_patch.yaml:2: invalid YAML")]
#[tokio::test]
async fn a_bad_patch_is_named(#[case] name: &str, #[case] patch: &str, #[case] expected: &str) {
    let files = [("a.yaml", &*config_map("a", "x")), (&format!("overlays/o/{name}"), patch)];
    assert_says(refusal(request("yaml: {overlays: [o]}", &files)).await, expected);
}

#[tokio::test]
async fn a_patched_file_keeps_its_first_document_and_says_so() {
    let both = format!("{}---\n{}", config_map("a", "x"), config_map("b", "x"));
    let files = [("a.yaml", &*both), ("overlays/o/a_patch.yaml", "data: {value: z}")];
    let rendered = rendered(request("yaml: {overlays: [o]}", &files)).await;
    assert_eq!(summary(&rendered.objects), "a=z");
    assert_says(rendered.warnings.concat(), "a.yaml:8: dropped");
}
