//! Arbitrary manifests, and the limit on their number. `fuzz/` explores the same readers by their coverage.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const LINES: &[&str] = &[
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}",
    "apiVersion: v1\nkind: Secret\nmetadata: {name: b, labels: [slip], annotations: 7}",
    "{apiVersion: v1, kind: PodList, items: [{metadata: {name: c}}, null, {kind: List, items: 7}]}",
    "apiVersion: v1\nkind: Job\nmetadata: {name: d, annotations: {helm.sh/hook: pre-install}}",
    "kind: List",
    "metadata: 7",
    "data: {a: 0644, b: \"x\\n---\\n# Source: y\"}",
    "# Source: elsewhere",
    "- item",
    "---",
    "---",
    "...",
];

pub(super) fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work)
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_manifest_is_refused_by_name_or_reads_back_from_its_record(lines in prop::collection::vec(select(LINES), 0..6)) {
        let files = [("a.yaml".into(), lines.join("\n").into_bytes())].into();
        match block_on(render(Request { files, ..Request::default() })) {
            Ok(rendered) => prop_assert_eq!(manifest::parse(&rendered.manifest).unwrap(), rendered.objects),
            Err(error) => prop_assert!(error.to_string().starts_with("a.yaml"), "{error}"),
        }
    }
}

#[test]
fn a_bundle_has_limits_on_its_objects_and_their_memory() {
    let object = |value| Object { value, source: "a.yaml:1".into() };
    let mut gathered = crate::documents::Gathered::default();
    gathered.add(vec![object(serde_json::Value::Null); 20_000]).unwrap();
    assert_says(gathered.add(vec![object(serde_json::Value::Null)]).unwrap_err(), "more than 20000 objects");

    let dense = object(vec![serde_json::json!({}); 500_000].into());
    assert_says(crate::documents::Gathered::default().add(vec![dense]).unwrap_err(), "more than 256 MiB");
}

#[tokio::test]
async fn a_schema_that_refers_outside_itself_is_not_followed() {
    let files =
        [CHART, ("values.schema.json", r#"{"$ref": "other.json"}"#), ("templates/a.yaml", &config_map("a", "x"))];
    let output = rendered(request("", &files)).await;
    assert_eq!(summary(&output.objects), "a=x");
    assert!(output.warnings[0].contains(r#"values.schema.json: a schema refers to "other.json""#));
}
