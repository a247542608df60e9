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
#[case::no_such_path(
    "a_patch.yaml",
    "[{op: remove, path: /spec}]",
    "overlays/o/a_patch.yaml:1: failed to patch a.yaml"
)]
#[case::named_as_its_base("a.yaml", "data: {value: z}", "overlays/o/a.yaml: this is no whole manifest")]
#[case::with_a_hyphen("a-patch.yaml", "data: {value: z}", "overlays/o/a-patch.yaml: this is no whole manifest")]
#[case::syntax("a_patch.yaml", "a: 1\n b: 2", "overlays/o/a_patch.yaml:2: invalid YAML")]
#[tokio::test]
async fn a_bad_patch_is_named(#[case] name: &str, #[case] patch: &str, #[case] expected: &str) {
    let files = [("a.yaml", &*config_map("a", "x")), (&format!("overlays/o/{name}"), patch)];
    assert_says(refusal(request("yaml: {overlays: [o]}", &files)).await, expected);
}

#[rstest]
#[case::first(&config_map("a", "z"), Ok("a=z b=true c=x"))]
#[case::by_name_alone("{metadata: {name: b}, data: {value: z}}", Ok("a=x b=z c=x"))]
#[case::two_at_once(&format!("{}---\n{}", config_map("b", "1"), config_map("a", "2")), Ok("a=2 b=1 c=x"))]
#[case::item_of_a_list(&config_map("c", "z"), Ok("a=x b=true c=z"))]
#[case::deleted("{metadata: {name: a}, $patch: delete}", Ok("b=true c=x"))]
#[case::no_name("data: {value: z}", Err("a_patch.yaml:1: failed to patch a.yaml: 3 of its objects fit"))]
#[case::other_name(&config_map("d", "z"), Err("it has no object of this kind and metadata.name"))]
#[case::json_patch("[{op: remove, path: /data}]", Err("a JSON Patch names no object"))]
#[tokio::test]
async fn a_patch_changes_the_object_that_it_names(#[case] patch: &str, #[case] expected: Result<&str, &str>) {
    let list = "{kind: List, items: [{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {value: x}}]}";
    let base = format!("{}---\n{}---\n{list}", config_map("a", "x"), config_map("b", "yes"));
    let request = request("yaml: {overlays: [o]}", &[("a.yaml", &base), ("overlays/o/a_patch.yaml", patch)]);
    match expected {
        Ok(expected) => assert_eq!(summary(&rendered(request).await.objects), expected),
        Err(expected) => assert_says(refusal(request).await, expected),
    }
}

#[rstest]
#[case("yaml: {overlays: [prdo]}", "overlays/prdo holds no files")]
#[case("kustomize: {dir: overlays/prod}", "holds no kustomization.yaml")]
#[tokio::test]
async fn the_base_is_not_deployed_in_place_of_a_missing_overlay(#[case] options: &str, #[case] expected: &str) {
    let manifest = config_map("a", "x");
    assert_says(
        refusal(request(options, &[("a.yaml", &manifest), ("overlays/prod/a.yaml", &manifest)])).await,
        expected,
    );
}
