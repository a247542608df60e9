use fleet_crds::names::sha256;
use rstest::rstest;
use serde_json::json;

use super::*;

#[test]
fn each_variant_of_a_remote_chart_is_embedded_once() {
    let options = "helm: {repo: 'https://charts.test', chart: web, version: ^1}\n\
                   targets: [{clusterName: a, helm: {version: 2.0.0}}, {clusterName: b, helm: {atomic: true}}]";
    let shelf = Shelf::default();
    let read = read_with(&tree(&[("a/fleet.yaml", options)]), &shelf, "").unwrap();
    assert_eq!(*shelf.requests.borrow(), ["a https://charts.test web ^1", "a https://charts.test web 2.0.0"]);
    let mut expected = ["^1", "2.0.0"]
        .map(|version| format!(".chart/{}/web/Chart.yaml", sha256(format!("web:https://charts.test:{version}"))));
    expected.sort();
    assert_eq!((names(&read), read.warnings), (expected.join(" "), vec![]));
}

#[test]
fn a_failed_download_is_worth_retrying() {
    let problem = try_read(&[("fleet.yaml", "\nhelm: {repo: 'https://charts.test', chart: absent}")], "").unwrap_err();
    assert!(problem.transient);
    assert_finding(&[problem], "fleet.yaml:2: the chart cannot be downloaded: 404");
}

fn depending_on(dependency: &str) -> String {
    format!("{CHART}dependencies:\n- {{{dependency}}}\n")
}

#[test]
fn only_missing_dependencies_are_added() {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    let mut header = tar::Header::new_gnu();
    header.set_size(12);
    archive.append_data(&mut header, "packed/Chart.yaml", &b"name: packed"[..]).unwrap();
    let metadata = depending_on("name: db, version: 1.10, repository: 'oci://charts.test'")
        + "- {name: common, repository: 'file://../common'}\n- {name: vendored}\n- {name: packed}\n";
    let tree = MemoryTree::new([
        ("a/Chart.yaml", metadata.into_bytes()),
        ("a/charts/v/Chart.yaml", "name: vendored".into()),
        ("a/charts/odd.tgz", archive.into_inner().unwrap().finish().unwrap()),
        ("common/Chart.yaml", "name: common".into()),
    ]);
    let shelf = Shelf::default();
    let expected = "Chart.yaml charts/common/Chart.yaml charts/db-1.10.2.tgz charts/odd.tgz charts/v/Chart.yaml";
    assert_eq!(names(&read_with(&tree, &shelf, "paths: [a]").unwrap()), expected);
    assert_eq!(*shelf.requests.borrow(), ["a oci://charts.test db 1.10"]);
}

#[rstest]
#[case(
    "name: absent, repository: 'https://charts.test'",
    "Chart.yaml:4: the dependency \"absent\" cannot be downloaded: 404"
)]
#[case("name: db, repository: '@stable'", "Chart.yaml:4: the dependency \"db\" is not in charts/")]
#[case("name: db, repository: 'file://../db'", "Chart.yaml:4: the dependency \"db\" lies outside the repository")]
#[case(
    "name: ../db, repository: 'https://charts.test'",
    "Chart.yaml:4: the dependency \"../db\" is not the name of a chart"
)]
#[case("name: db, repository: 'file://.'", "Chart.yaml: charts depend on each other in a circle")]
fn a_dependency_that_cannot_be_had_is_named(#[case] dependency: &str, #[case] expected: &str) {
    let metadata = depending_on(dependency);
    assert_finding(&[try_read(&[("Chart.yaml", &metadata)], "").unwrap_err()], expected);
    let disabled = try_read(&[("Chart.yaml", &metadata), ("fleet.yaml", "helm: {disableDependencyUpdate: true}")], "");
    assert_eq!(names(&disabled.unwrap()), "Chart.yaml");
}

#[rstest]
#[case::locked("name: db, version: 1.2.0, repository: 'https://charts.test/'", Ok("1.2.0"))]
#[case::out_of_range(
    "name: db, version: 2.0.0, repository: 'https://charts.test'",
    Err("has the version 2.0.0, which is outside ^1")
)]
#[case::moved("name: db, version: 1.2.0, repository: 'https://other.test'", Err("has another repository"))]
#[case::added_since("name: cache, version: 1.2.0, repository: 'https://charts.test'", Err("is missing"))]
fn a_dependency_is_downloaded_as_locked(#[case] locked: &str, #[case] expected: Result<&str, &str>) {
    let metadata = depending_on("name: db, version: ^1, repository: 'https://charts.test'");
    let lock = format!("dependencies: [{{{locked}}}]");
    let shelf = Shelf::default();
    let outcome = read_with(&tree(&[("Chart.yaml", &metadata), ("Chart.lock", &lock)]), &shelf, "");
    match expected {
        Ok(version) => assert_eq!(*shelf.requests.borrow(), [format!(". https://charts.test/ db {version}")]),
        Err(fault) => assert_finding(
            &[outcome.unwrap_err()],
            &format!("Chart.yaml:4: the dependency \"db\" {fault} in Chart.lock"),
        ),
    }
}

#[rstest]
#[case::without_a_chart_key("a: 1", Ok(r#"{"a":1}"#))]
#[case::every_document("a: {b: 1}\n---\na: {c: 2}", Ok(r#"{"a":{"b":1,"c":2}}"#))]
#[case::repeated_key("a: 1\na: 2", Err("prod/values.yaml:2: \"a\" is given another value"))]
fn values_files_are_read_in_full(#[case] text: &str, #[case] expected: Result<&str, &str>) {
    let options = "helm: {valuesFiles: [prod/values.yaml]}";
    let files = [("fleet.yaml", options), ("Chart.yaml", CHART), ("values.yaml", ""), ("prod/values.yaml", text)];
    match (try_read(&files, ""), expected) {
        (Ok(read), Ok(values)) => {
            assert_eq!(read.values["values.yaml"], values.as_bytes());
            assert_eq!(names(&read), "Chart.yaml values.yaml");
        }
        (outcome, expected) => assert_finding(outcome.err().as_slice(), expected.err().unwrap_or_default()),
    }
}

#[test]
fn a_charts_defaults_stay_for_the_clusters_whose_customization_does_not_list_them() {
    let options = "targets: [{clusterName: a, helm: {valuesFiles: [values.yaml]}}]";
    let read = try_read(&[("fleet.yaml", options), ("Chart.yaml", CHART), ("values.yaml", "a: 1\na: 2")], "");
    assert_eq!(names(&read.unwrap()), "Chart.yaml values.yaml");
}

#[test]
fn values_files_win_and_all_values_move_to_the_secret() {
    let options = "helm: {chart: ., values: {a: {b: 1, c: 1}, list: [1]}, valuesFiles: [one.yaml, ../two.yaml]}\n\
                   targets: [{name: prod, clusterName: a, helm: {values: {d: '<'}}}]";
    let files = [
        ("a/fleet.yaml", options),
        ("a/Chart.yaml", CHART),
        ("a/one.yaml", "a: {b: 2}\nlist: [2]"),
        ("two.yaml", "list: [3]"),
    ];
    let read = try_read(&files, "paths: [a]").unwrap();
    assert_eq!(names(&read), "Chart.yaml");
    assert_eq!(read.values["values.yaml"], br#"{"a":{"b":2,"c":1},"list":[3]}"#);
    assert_eq!(read.values["prod"], br#"{"d":"\u003c"}"#);
    assert_eq!(json!(read.bundle.spec.options.helm), json!({"chart": "."}));
    let encoded = r#"{"prod":"eyJkIjoiXHUwMDNjIn0=","values.yaml":"eyJhIjp7ImIiOjIsImMiOjF9LCJsaXN0IjpbM119"}"#;
    assert_eq!(read.bundle.spec.values_hash, sha256(encoded));

    assert_eq!(values::restore(&mut read.bundle.spec.clone(), &[].into()), Err(values::Error::HashMismatch));
    assert_eq!(json!(restored(read).targets[0].options.helm), json!({"chart": ".", "values": {"d": "<"}}));
}

#[test]
fn encrypted_values_files_travel_as_they_are() {
    let sealed = "password: ENC[AES256_GCM,data:AA==]\nsops: {mac: 'ENC[]'}\n";
    let options = "helm: {chart: ., valuesFiles: [all.yaml, plain.yaml]}\ntargets: [{clusterName: one, helm: {valuesFiles: [../one.yaml]}}]";
    let files = [
        ("a/fleet.yaml", options),
        ("a/Chart.yaml", CHART),
        ("a/plain.yaml", "a: 1"),
        ("a/all.yaml", sealed),
        ("one.yaml", sealed),
    ];
    let read = try_read(&files, "paths: [a], targets: [{clusterName: one}]").unwrap();
    assert_eq!(names(&read), ".encrypted-values/a/all.yaml .encrypted-values/one.yaml Chart.yaml");
    assert_eq!(read.bundle.spec.resources[0].content, sealed);

    let spec = restored(read);
    let helm = crate::options::merged(&spec, &crate::targeting::select(&spec, &cluster("")).unwrap()).helm;
    let files = [".encrypted-values/a/all.yaml", ".encrypted-values/one.yaml"];
    assert_eq!(json!(helm), json!({"chart": ".", "values": {"a": 1}, "valuesFiles": files}));
}
