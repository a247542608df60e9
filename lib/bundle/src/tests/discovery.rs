use rstest::rstest;

use super::*;

fn discover_in(paths: &str, spec: &str) -> Discovery {
    discover(&MemoryTree::new(paths.split(' ').map(|path| (path, ""))), &gitrepo(spec))
}

fn bundle_names(discovery: &Discovery) -> String {
    discovery.folders.iter().map(|folder| folder.bundle_name.as_str()).collect::<Vec<_>>().join(" ")
}

#[rstest]
#[case::loose_yaml("a.yaml", "", "app")]
#[case::upper_case("deep/a.YAML", "", "app")]
#[case::only_marked_folders("README.md a/fleet.yaml a/x.yaml b/c/fleet.yml", "", "app-a app-b-c")]
#[case::loose_beside_marked("a/fleet.yaml b/x.yaml", "", "app app-a")]
#[case::nested("a/fleet.yaml a/b/fleet.yaml", "paths: [a]", "app-a app-a-b")]
#[case::globs("apps/a/x.yaml apps/b/x.yaml apps/c.yaml", "paths: ['/apps/*']", "app-apps-a app-apps-b")]
#[case::overlapping_paths("a/fleet.yaml", "paths: [., a/, ./a]", "app-a")]
#[case::unsafe_names("My_Dir/fleet.yaml v1.2/fleet.yaml", "", "app-my-dir-16d55840 app-v1-2-0448a6ca")]
#[case::listed(
    "a/x.json a/b/fleet.yaml",
    "paths: [.], bundles: [{base: a}, {base: a, options: env/dev.yaml}]",
    "app-a app-a-env-dev"
)]
fn folders_become_bundles(#[case] paths: &str, #[case] spec: &str, #[case] expected: &str) {
    let discovery = discover_in(paths, spec);
    assert_eq!((bundle_names(&discovery).as_str(), discovery.problems), (expected, vec![]));
}

#[rstest]
#[case("shpo", "shpo: this path does not exist in the repository; did you mean \"shop\"?")]
#[case("'web/*'", "web/*: no folder of the repository matches")]
#[case("shop/a.yaml", "shop/a.yaml: this path is a file")]
#[case("../shop", "../shop: this path leads out of the repository")]
#[case("'[a'", "[a: the pattern \"[a\" is not valid")]
fn a_bad_path_is_named_and_the_others_go_on(#[case] path: &str, #[case] expected: &str) {
    let discovery = discover_in("shop/a.yaml", &format!("paths: [{path}, shop]"));
    assert_finding(&discovery.problems, expected);
    assert_eq!(bundle_names(&discovery), "app-shop");
}

#[test]
fn finding_nothing_is_a_problem() {
    assert_finding(&discover_in("a.json", "").problems, "no resource found at the following paths to deploy: [.]");
}

#[test]
fn a_clash_names_both_folders() {
    let discovery = discover_in("a/b/fleet.yaml a-b/fleet.yaml c/fleet.yaml", "");
    assert_finding(&discovery.problems, "a-b/fleet.yaml: a-b and a/b give the same bundle name \"app-a-b\"");
    assert_eq!(bundle_names(&discovery), "app-c");

    let chosen = discover(&tree(&[("a/fleet.yaml", "\nname: app-b"), ("b/fleet.yaml", "")]), &gitrepo(""));
    assert_finding(&chosen.problems, "a/fleet.yaml:2: a and b give the same");
}

#[rstest]
#[case("paths: [a, docs]", "docs: this path holds no YAML file, only others such as docs/README.md")]
#[case("paths: [a, .hidden]", ".hidden: a folder whose name starts with a dot")]
#[case("paths: ['apps/*']", "apps/json/web.json: this would not be deployed")]
#[case("paths: [a, 'lib/*']", "lib/x/main.jsonnet: this would not be deployed")]
#[case("paths: [a], bundles: [{base: docs}]", "a: paths is not searched beside bundles")]
#[case("paths: ['[ad]*']", "")]
#[case("paths: [a, empty]", "")]
fn a_path_that_would_deploy_nothing_of_its_files_is_a_problem(#[case] spec: &str, #[case] expected: &str) {
    let mut files = vec![("apps/json/web.json", r#"{"apiVersion": "v1", "kind": "Pod"}"#)];
    let others =
        ["a/x.yaml", "docs/README.md", ".hidden/x.yaml", "apps/yaml/x.yaml", "lib/x/main.jsonnet", "empty/.keep"];
    files.extend(others.map(|name| (name, "")));
    assert_finding(&discover(&tree(&files), &gitrepo(spec)).problems, expected);
}
