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
    "paths: [z], bundles: [{base: a}, {base: a, options: env/dev.yaml}]",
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
#[case("Fleet.YAML a.yaml", "", "Fleet.YAML: this file has no effect unless it is named fleet.yaml")]
#[case("fleet.yaml fleet.yml", "", "fleet.yml: this file has no effect, since the options are read from fleet.yaml")]
#[case("a/x.yaml docs/README.md", "paths: [a, docs]", "docs: this path holds no YAML file")]
fn slips_are_warned_of(#[case] paths: &str, #[case] spec: &str, #[case] expected: &str) {
    assert_finding(&discover_in(paths, spec).warnings, expected);
}
