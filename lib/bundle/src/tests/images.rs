//! Image updates: files and tags in, files and findings out.

use std::collections::BTreeMap;
use std::sync::Arc;

use fleet_crds::ImageScanSpec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use rstest::rstest;

use super::*;
use crate::images::{Declarations, Edits, FoundImage, ImageName, MarkedFiles, Query, Scan};

const SCAN: &str = "imageScans: [{tagName: web, image: reg.test/web}]";

/// `@web` stands for a marker.
fn marked(text: &str) -> String {
    regex::Regex::new(r"@(web[a-z:]*|wbe)").unwrap().replace_all(text, r#"# {"$$imagescan": "$1"}"#).into_owned()
}

fn declarations(tree: &dyn Tree, spec: &str) -> Declarations {
    let git_repo = gitrepo(spec);
    Declarations::of(tree, &git_repo, &discover(tree, &git_repo))
}

fn found(declarations: &Declarations, tag: &str, is_newer_than_files: bool) -> BTreeMap<String, FoundImage> {
    let of = |scan: &Scan| {
        let found =
            FoundImage { spec: scan.spec.clone(), tag: tag.into(), digest: "sha256:ab".into(), is_newer_than_files };
        (scan.name.clone(), found)
    };
    declarations.scans().map(of).collect()
}

/// The edits if every scan has found `tag`, and all findings.
fn update(tree: &dyn Tree, spec: &str, tag: &str) -> (Edits, Vec<String>) {
    let declarations = declarations(tree, spec);
    let files = MarkedFiles::search(tree, &declarations, &[]);
    let problems = declarations.problems.iter().chain(&files.problems).map(Problem::to_string).collect();
    (files.edits(&found(&declarations, tag, true)), problems)
}

fn update_file(text: &str, tag: &str) -> (String, Vec<String>) {
    let (mut edits, problems) = update(&tree(&[("fleet.yaml", SCAN), ("a.yaml", text)]), "", tag);
    (edits.files.remove("a.yaml").map_or(text.to_owned(), |bytes| String::from_utf8(bytes).unwrap()), problems)
}

#[rstest]
#[case::image("a: x:1 @web\n", "2.0.0", "a: reg.test/web:2.0.0 @web\n")]
#[case::name("a: x @web:name\n", "2.0.0", "a: reg.test/web @web:name\n")]
#[case::digest("a: x @web:digest", "2.0.0", "a: reg.test/web:2.0.0@sha256:ab @web:digest")]
#[case::no_number("a: v1 @web:tag", "1.10", "a: \"1.10\" @web:tag")]
#[case::a_number_that_would_lose_its_zero("a: 1.10 @web:tag", "1.10", "a: \"1.10\" @web:tag")]
#[case::no_boolean("a: v1 @web:tag", "on", "a: \"on\" @web:tag")]
#[case::no_date("a: v1 @web:tag", "2026-01-02", "a: \"2026-01-02\" @web:tag")]
#[case::no_exponent("a: v1 @web:tag", "12e4567", "a: \"12e4567\" @web:tag")]
#[case::quotes("a: 'it''s' @web:tag\nb: \"\" @web:tag", "1.10", "a: '1.10' @web:tag\nb: \"1.10\" @web:tag")]
#[case::anchor("a: &t !!str v1 @web:tag\nb: *t", "v2", "a: &t !!str v2 @web:tag\nb: *t")]
#[case::flow("a: [\n  v1, @web:tag\n  {b: v1 @web:tag\n}]", "v2", "a: [\n  v2, @web:tag\n  {b: v2 @web:tag\n}]")]
#[case::on_the_next_line("a:\n  v1 @web:tag", "v2", "a:\n  v2 @web:tag")]
#[case::after_a_block("a: |\n  b: v1 @web:tag\nc: v1 @web:tag", "v2", "a: |\n  b: v1 @web:tag\nc: v2 @web:tag")]
#[case::commented_out("# a: v1 @web:tag\nb: v1 # see $imagescan", "v2", "# a: v1 @web:tag\nb: v1 # see $imagescan")]
fn a_marked_value_is_replaced(#[case] before: &str, #[case] tag: &str, #[case] after: &str) {
    assert_eq!(update_file(&marked(before), tag), (marked(after), Vec::new()));
}

#[rstest]
#[case("a: 1\nb: x @wbe", "a.yaml:2", "has the tagName \"wbe\"; did you mean \"web\"?")]
#[case("a: x @web:tga", "a.yaml:1", "has the tagName \"web:tga\"")]
#[case("a: 1\r\n---\r\n@web\r\nb: x", "a.yaml:3", "on the line of a value")]
#[case("a: @web\n  b: x", "a.yaml:1", "on the line of a value")]
#[case("a: [x] @web", "a.yaml:1", "on the line of a value")]
#[case("? a @web\n: b", "a.yaml:1", "on the line of a value")]
#[case("a: >- @web\n  x", "a.yaml:1", "on one line")]
#[case("a: x\n  y @web", "a.yaml:2", "on one line")]
#[case("a: &a x\nb: *a @web", "a.yaml:2", "alias")]
#[case("a: !!int 1 @web", "a.yaml:1", "no YAML tag")]
#[case("{{- if .a }}\na: x @web\n{{- end }}", "a.yaml:2", "not valid YAML")]
#[case("a: x @web pinned", "a.yaml:1", "the whole comment")]
#[case("a: x # {'$imagescan': 'web'}", "a.yaml:1", "the whole comment")]
#[case("a: x @web\nsops: {mac: 'ENC[AES256_GCM,data:a]'}", "a.yaml:1", "SOPS")]
fn a_marker_that_cannot_be_honoured_is_told(#[case] text: &str, #[case] place: &str, #[case] words: &str) {
    let (after, problems) = update_file(&marked(text), "2.0.0");
    assert_eq!(after, marked(text));
    assert!(problems.len() == 1 && problems[0].starts_with(place) && problems[0].contains(words), "{problems:?}");
}

#[test]
fn only_the_repositorys_own_utf_8_files_under_the_paths_change() {
    let text = marked("a: x @web");
    let utf_16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let plain = ["app/a.yaml", "app/.b/c.YML", "app/README.md", "app/vendor/a.yaml", "apps/a.yaml", "shared/a.yaml"];
    let others = [
        ("app/fleet.yaml", SCAN.into()),
        ("app/wide.yaml", utf_16),
        (".gitmodules", "[submodule \"v\"]\n\tpath = app/vendor\n".into()),
    ];
    let tree = MemoryTree::new(plain.map(|file| (file, text.clone().into_bytes())).into_iter().chain(others))
        .with_link("app/inner.yaml", "a.yaml")
        .with_link("app/circle", ".")
        .with_link("app/outer", "../shared");
    let (edits, problems) = update(&tree, "paths: [app]", "2.0.0");
    assert_eq!(Vec::from_iter(edits.files.keys()), ["app/.b/c.YML", "app/a.yaml"]);
    let expected = [("app/vendor/a.yaml:1", "submodule"), ("app/wide.yaml:1", "UTF-8"), ("shared/a.yaml:1", "outside")];
    assert_eq!(problems.len(), expected.len(), "{problems:?}");
    for (problem, (place, words)) in problems.iter().zip(expected) {
        assert!(problem.starts_with(place) && problem.contains(words), "{problem}");
    }
}

#[rstest]
#[case::its_own("imageScans: [{tagName: web, image: reg.test/b}]", Some("reg.test/b"), false)]
#[case::that_of_another_folder("", Some("reg.test/web"), false)]
#[case::its_own_is_faulty("imageScans: [{tagName: web, image: B}]", None, true)]
#[case::its_own_cannot_be_read("imageScans: [", None, false)]
fn a_marker_means_the_nearest_scan(#[case] options: &str, #[case] expected: Option<&str>, #[case] is_told: bool) {
    let files = tree(&[("a/fleet.yaml", SCAN), ("b/fleet.yaml", options), ("b/x.yaml", &marked("a: x @web:name"))]);
    let (edits, problems) = update(&files, "", "2.0.0");
    assert_eq!(edits.changes.first().map(|change| change.new.as_str()), expected);
    assert_eq!(!problems.is_empty(), is_told, "{problems:?}");
}

#[test]
fn a_name_that_two_other_folders_use_is_not_guessed() {
    let other = SCAN.replace("test/web", "test/b");
    let files = tree(&[("a/fleet.yaml", SCAN), ("b/fleet.yaml", &other), ("x.yaml", &marked("a: x @web"))]);
    let (edits, problems) = update(&files, "", "2.0.0");
    assert!(edits.files.is_empty() && problems[0].contains("several scans"), "{problems:?}");
}

#[rstest]
#[case("image: web", "fleet.yaml:2: this scan needs a tagName")]
#[case("tagName: a", "fleet.yaml:2: image must be a name")]
#[case("tagName: a\n  image: web\n  interval: 1d", "fleet.yaml:4: interval \"1d\" is not a duration")]
#[case("tagName: a\n  image: web\n  polcy: {}", "fleet.yaml:4: the key \"imageScans[0].polcy\" is unknown")]
#[case("tagName: a\n  image: web\n  filterTags: {}", "fleet.yaml:4: the unknown key")]
#[case("tagName: a\n  image: web\n  policy:\n    semver: {range: new}", "fleet.yaml:5: policy.semver.range")]
#[case("tagName: a\n  image: web\n  policy: {alphabetical: {order: up}}", "fleet.yaml:4: policy.alphabetical.order")]
#[case("{tagName: a, image: web, policy: {semver: {range: 1.10}}}", "fleet.yaml:2: imageScans[0].policy.semver.range")]
#[case("{tagName: a, image: web}\n- {tagName: a, image: db}", "fleet.yaml:2: another scan of this file")]
fn a_faulty_entry_is_told_and_not_run(#[case] entry: &str, #[case] expected: &str) {
    let declarations = declarations(&tree(&[("fleet.yaml", &format!("imageScans:\n- {entry}"))]), "");
    assert!(declarations.problems[0].to_string().starts_with(expected), "{:?}", declarations.problems);
    assert_eq!(declarations.scans().count(), 0);
}

#[test]
fn scans_have_fleets_names() {
    let options = "name: other\nimageScans:\n- {tagName: a, image: a}\n- {tagName: b, image: b}";
    let declarations = declarations(&tree(&[("web/fleet.yaml", options)]), "");
    let names: Vec<_> = declarations.scans().map(|scan| &scan.name).collect();
    assert_eq!(names, ["imagescan-app-web-0", "imagescan-app-web-1"]);
}

#[rstest]
#[case::forward("a: 1.0.0 @web:tag", false)]
#[case::a_placeholder("a: reg.test/web:latest @web", false)]
#[case::back("a: reg.test/web:3.0.0 @web", true)]
#[case::another_digest("a: reg.test/web:2.0.0@sha256:cd @web:digest", true)]
fn an_old_result_does_not_undo_what_a_person_committed(#[case] text: &str, #[case] waits: bool) {
    let tree = tree(&[("fleet.yaml", SCAN), ("a.yaml", &marked(text))]);
    let declarations = declarations(&tree, "");
    let files = MarkedFiles::search(&tree, &declarations, &[]);
    let edits = files.edits(&found(&declarations, "2.0.0", false));
    assert_eq!((edits.files.is_empty(), !edits.scans_to_repeat.is_empty()), (waits, waits));
    assert_eq!(files.edits(&found(&declarations, "2.0.0", true)).changes.len(), 1);
}

#[test]
fn the_result_for_an_earlier_spec_is_not_used() {
    let earlier = declarations(&tree(&[("fleet.yaml", &SCAN.replace("test/web", "test/old"))]), "");
    let tree = tree(&[("fleet.yaml", SCAN), ("a.yaml", &marked("a: x @web"))]);
    let files = MarkedFiles::search(&tree, &declarations(&tree, ""), &[]);
    assert_eq!(files.edits(&found(&earlier, "2.0.0", true)).changes, []);
}

#[rstest]
#[case("nginx:1", "nginx:2")]
#[case("docker.io/library/nginx:1", "docker.io/library/nginx:2")]
#[case("other:1", "index.docker.io/library/nginx:2")]
fn an_image_keeps_its_spelling(#[case] old: &str, #[case] new: &str) {
    let options = marked(&format!("imageScans: [{{tagName: web, image: nginx}}]\nhelm:\n  values:\n    a: {old} @web"));
    assert_eq!(update(&tree(&[("fleet.yaml", &options)]), "", "2").0.changes[0].new, new);
}

#[rstest]
#[case("nginx", Some("docker.io/library/nginx"))]
#[case("index.docker.io/team/web:1@sha256:ab", Some("docker.io/team/web"))]
#[case("localhost/web", Some("localhost/web"))]
#[case("Reg.test:5000/a/b_c", Some("reg.test:5000/a/b_c"))]
#[case("[::1]:5000/web", Some("[::1]:5000/web"))]
#[case("https://reg.test/web", None)]
#[case("me:password@reg.test/web", None)]
#[case("reg.test/a/../b", None)]
#[case("reg.test/web?a", None)]
#[case("", None)]
fn image_names(#[case] text: &str, #[case] expected: Option<&str>) {
    assert_eq!(text.parse::<ImageName>().ok().map(|name| name.to_string()).as_deref(), expected);
}

#[rstest]
#[case("", "1.9 1.10 latest 2.0.0-rc1", Some("1.10"))]
#[case("semver: {}", "v1.2.0 1.2.0", Some("1.2.0"))]
#[case("semver: {range: 1.x}", "1.2.0 2.0.0", Some("1.2.0"))]
#[case("semver: {range: '>=0.0.0-0'}", "1.2.0 2.0.0-rc1", Some("2.0.0-rc1"))]
#[case("semver: {range: 3.x}, alphabetical: {}", "1.2.0", None)]
#[case("alphabetical: {}", "b c a", Some("c"))]
#[case("alphabetical: {order: ASC}", "b c a", Some("a"))]
#[case("alphabetical: {}", &format!("a z\"#x sha256-{}.sig", "0".repeat(64)), Some("a"))]
fn the_newest_tag(#[case] policy: &str, #[case] tags: &str, #[case] expected: Option<&str>) {
    let spec: ImageScanSpec = parse(&format!("{{image: web, interval: 1m, policy: {{{policy}}}}}"));
    assert_eq!(Query::of(&spec).unwrap().policy.newest(tags.split(' ')), expected);
}

#[rstest]
#[case("{}", true)]
#[case("gitRepo: {allowedRepoPatterns: ['https://git.test/.*']}", false)]
#[case("gitRepo: {allowedRepoPatterns: ['oci://reg.test/shop/.*']}", true)]
#[case("gitRepo: {allowedRepoPatterns: ['https://git.test/.*'], allowedImagePatterns: ['reg.test/shop/.*']}", true)]
#[case("gitRepo: {allowedImagePatterns: ['reg.test/shop']}", false)]
#[case("gitRepo: {allowedClientSecretNames: [git]}", false)]
#[case("gitRepo: {allowedClientSecretNames: [git, pull]}", true)]
fn a_policy_limits_the_images_and_their_secrets(#[case] limits: &str, #[case] is_allowed: bool) {
    let rules = policy::Rules::new(&[Arc::new(parse(limits))], &[]);
    assert_eq!(rules.check_image_scan("reg.test/shop/web", Some(&parse("name: pull"))).is_ok(), is_allowed);
}

/// Pieces of a mapping. `KEY` is made unique, `VALUE` is to change, and `DECOY` is not.
const PIECES: [&str; 14] = [
    "KEY: VALUE @web:tag",
    "KEY:   VALUE\t@web:tag  ",
    "\"é😀KEY\": &KEY VALUE #{\"$imagescan\":\"web:tag\"}",
    "KEY:\n- VALUE @web:tag\n-   - a: VALUE @web:tag",
    "KEY: [ 'ü#', VALUE , @web:tag\n  DECOY ]",
    "KEY: |\n  a: DECOY @web:tag\n\n  @web:tag",
    "KEY: >+ # a note\n    DECOY @web:tag\n",
    "KEY: 'DECOY @web:tag'",
    "KEY: 'one\n  DECOY @web:tag\n  three'",
    "KEY:    DECOY   # ünrelated",
    "# KEY: DECOY @web:tag",
    "",
    "--- # another document",
    "\u{feff}---",
];

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(24), failure_persistence: None, ..Config::default() })]

    /// The expected file is built from the same pieces, and not from what the code finds.
    #[test]
    fn every_other_byte_stays(
        pieces in prop::collection::vec((select(&PIECES[..]), select(&["", "'", "\""][..]), select(&["\n", "\r\n"][..])), 1..12),
        (tag, needs_quotes) in select(&[("v2.0.0", false), ("1.2.3", false), ("1.10", true), ("007", true), ("null", true)][..]),
        start in select(&["", "\u{feff}"][..]),
        has_final_newline: bool,
    ) {
        let build = |word: &str, needs_quotes: bool| {
            let mut text = start.to_owned();
            for (index, (piece, quote, line_end)) in pieces.iter().enumerate() {
                let quote = if quote.is_empty() && needs_quotes { "\"" } else { quote };
                let piece = marked(piece).replace("KEY", &format!("k{index}")).replace("DECOY", "old");
                text += &format!("{}\n", piece.replace("VALUE", &format!("{quote}{word}{quote}"))).replace('\n', line_end);
            }
            if has_final_newline { text } else { text.trim_end_matches(['\r', '\n']).to_owned() }
        };
        let expected = build(tag, needs_quotes);
        prop_assert_eq!(update_file(&build("old", false), tag), (expected.clone(), Vec::new()));
        let again = update(&tree(&[("fleet.yaml", SCAN), ("a.yaml", &expected)]), "", tag).0;
        prop_assert!(again.files.is_empty());
    }
}
