use std::net::TcpListener;

use rstest::rstest;

use super::*;

#[tokio::test]
async fn an_overlay_uses_a_base_elsewhere_in_the_repository() {
    let files = [
        (".repository-path", "overlays/dev"),
        (".repository/base/kustomization.yml", "resources: [a.yaml]"),
        (
            "kustomization.yaml",
            "\u{feff}resources: [../../base]\r\nnamePrefix: dev-\r\npatches: [{path: patch.yaml}]\r\n",
        ),
        ("unlisted.yaml", "{broken"),
    ];
    let mut request = request("", &files);
    request.files.insert(".repository/base/a.yaml".into(), utf_16(&config_map("a", "base")));
    request.files.insert("patch.yaml".into(), utf_16(&config_map("a", "yes")));
    let rendered = rendered(request).await;
    assert_eq!(summary(&rendered.objects), "dev-a=yes");
    assert_eq!(rendered.objects[0].annotation("objectset.rio.cattle.io/id"), Some("default-app-shop"));
}

#[tokio::test]
async fn single_files_may_lie_anywhere_in_the_repository() {
    let kustomization = "resources: [../../shared/a.yaml]\npatches: [{path: ../patch.yaml}]\nconfigMapGenerator: \
        [{name: b, files: [../../shared/value, other=../../shared/value], options: {disableNameSuffixHash: true}}]";
    let files = [
        (".repository-path", "overlays/dev"),
        (".repository/shared/a.yaml", &config_map("a", "base")),
        (".repository/shared/value", "word"),
        (".repository/overlays/patch.yaml", &config_map("a", "patched")),
        ("kustomization.yaml", kustomization),
    ];
    assert_eq!(summary(&rendered(request("", &files)).await.objects), "a=patched b=word");
}

#[tokio::test]
async fn a_file_from_elsewhere_never_becomes_a_kustomization() {
    let files = [
        ("kustomization.yaml", "resources: [a, a/.fleet-outside/b]"),
        ("a/kustomization.yaml", "configMapGenerator: [{name: a, files: [../b/kustomization.yaml]}]"),
        ("a/.fleet-outside/b/note.txt", ""),
        ("b/kustomization.yaml", "configMapGenerator: [{name: unchecked}]"),
    ];
    assert_says(refusal(request("", &files)).await, "is not in or below");
}

#[rstest]
#[tokio::test]
async fn a_kustomization_works_on_helm_output(#[values("[b.yaml]", "[fleet-manifests.yaml, b.yaml]")] resources: &str) {
    let files = [
        CHART,
        ("templates/a.yaml", &config_map("a", "{{ .Release.Name }}")),
        ("templates/hook.yaml", &config_map("h\n  annotations: {helm.sh/hook: post-install}", "x")),
        ("prod/kustomization.yaml", &format!("namePrefix: prod-\nresources: {resources}")),
        ("prod/b.yaml", &config_map("b", "x")),
    ];
    let rendered = rendered(request("kustomize: {dir: prod}", &files)).await;
    assert_eq!((summary(&rendered.objects).as_str(), &*rendered.hooks[0].name), ("prod-a=shop prod-b=x", "prod-h"));
}

#[tokio::test]
async fn generators_and_built_in_transformers_run() {
    let prefix = "{apiVersion: builtin, kind: PrefixTransformer, metadata: {name: p}, prefix: p-, fieldSpecs: [{path: metadata/name}]}";
    let generator = "{name: a, files: [value=word.txt], options: {disableNameSuffixHash: true}}";
    let files = [
        ("kustomization.yaml", &*format!("configMapGenerator: [{generator}]\ntransformers: [plugins]")),
        ("word.txt", "hello"),
        ("plugins/kustomization.yaml", "resources: [prefix.yaml]"),
        ("plugins/prefix.yaml", prefix),
    ];
    assert_eq!(summary(&rendered(request("", &files)).await.objects), "p-a=hello");
}

#[rstest]
#[case::resource("resources: ['URL']")]
#[case::other_case("RESOURCES: ['URL']")]
#[case::through_a_base("resources: [base]")]
#[case::patch("patches: [{path: 'URL'}]")]
#[case::disguised_patch("patchesStrategicMerge: [\"URL#\\n\"]")]
#[case::generator("configMapGenerator: [{name: a, files: ['key=URL']}]")]
#[case::schema("openapi: {path: 'URL'}")]
#[case::plugin("transformers: [plugins/patch.yaml]")]
#[case::plugin_folder("transformers: [plugins]")]
#[case::inline_plugin("transformers: [\"PLUGIN\"]")]
#[tokio::test]
async fn nothing_is_downloaded(#[case] kustomization: &str) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let url = format!("http://{}/a.yaml", server.local_addr().unwrap());
    let plugin = format!("{{apiVersion: builtin, kind: PatchTransformer, metadata: {{name: p}}, path: '{url}'}}");
    let files = [
        ("kustomization.yaml", &*kustomization.replace("URL", &url).replace("PLUGIN", &plugin)),
        ("base/Kustomization", &format!("resources: ['{url}']")),
        ("plugins/kustomization.yaml", "resources: [patch.yaml]"),
        ("plugins/patch.yaml", &plugin),
    ];
    assert_says(refusal(request("", &files)).await, "may not download");
    assert!(server.accept().is_err());
}

#[tokio::test]
async fn no_folder_outside_the_bundle_is_entered() {
    let outside = tempfile::tempdir().unwrap();
    std::fs::write(outside.path().join("kustomization.yaml"), "configMapGenerator: [{name: outside}]").unwrap();
    for path in [outside.path().display().to_string(), format!("{}{}", "../".repeat(20), outside.path().display())] {
        let error = refusal(request("", &[("kustomization.yaml", &format!("resources:\n- {path}"))])).await;
        assert_eq!(error.line(), Some(2));
        assert_says(error, "leads out of the repository");
    }
}

#[rstest]
#[case::missing("resources: [b.yaml]", "", "kustomization.yaml:1: \"b.yaml\" is not in the bundle")]
#[case::syntax("resources: [a.yaml]", "a: 1\n b: 2", "a.yaml:2: invalid YAML")]
#[case::no_kind("resources: [a.yaml]", "apiVersion: v1", "a.yaml:1: the manifest has no `kind`")]
#[case::unknown_field("resorces: [a.yaml]", "", "resorces")]
#[case::cycle("resources: [.]", "", "cycle")]
#[case::program("transformers: [a.yaml]", "{apiVersion: example.com/v1, kind: Run}", "only kustomize's built-in")]
#[case::chart("helmCharts: [{name: a}]", "", "has no repo")]
#[tokio::test]
async fn a_bad_kustomization_is_named(#[case] kustomization: &str, #[case] resource: &str, #[case] expected: &str) {
    let error = refusal(request("", &[("kustomization.yaml", kustomization), ("a.yaml", resource)])).await;
    assert!(!error.is_transient() && !error.to_string().contains("fleet-render-"), "{error}");
    assert_says(error, expected);
}

#[tokio::test]
async fn an_annotation_that_kustomize_quotes_is_accepted() {
    let manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, annotations: {scrape: true}}}";
    let rendered = rendered(request("", &[("kustomization.yaml", "resources: [a.yaml]"), ("a.yaml", manifest)])).await;
    assert_eq!(rendered.objects[0].value["metadata"]["annotations"]["scrape"], "true");
}

#[rstest]
#[case::values("helmCharts: [{name: a, valuesFile: 'URL'}]", "may not download")]
#[case::more_values("helmCharts: [{name: a, additionalValuesFiles: ['URL']}]", "may not download")]
#[case::list_of_values("helmCharts: [{name: a, additionalValuesFiles: ['a,b']}]", "comma")]
#[case::not_carried("helmCharts: [{name: b, repo: 'URL'}]", "may not download")]
#[case::flag("helmCharts: [{name: a, releaseName: --dependency-update}]", "may not start with a dash")]
#[case::other_spelling("helmCharts: [{name: a, ReleaseName: --dependency-update}]", "is not supported here")]
#[case::second_list("helmCharts: [{name: a}]\nHelmCharts: [{repo: 'URL'}]", "must be spelt")]
#[case::lookup("helmCharts: [{name: a, nameTemplate: '{{ getHostByName `localhost` }}'}]", "may not look up")]
#[case::plugins("helmCharts: [{name: a}]\nhelmGlobals: {configHome: charts}", "configHome")]
#[case::home("helmCharts: [{name: a}]\nhelmGlobals: {chartHome: ..}", "leads out of the repository")]
#[case::former_field("helmChartInflationGenerator: [{chartName: a, chartRepoUrl: 'URL'}]", "under helmCharts")]
#[case::generator(
    "helmCharts: [{name: a}]\ngenerators: ['{apiVersion: builtin, kind: HelmChartInflationGenerator, repo: \"URL\"}']",
    "under helmCharts"
)]
#[case::schema("helmCharts: [{name: a, valuesInline: {word: 1}}]", "got number, want string")]
#[tokio::test]
async fn the_helm_that_kustomize_starts_only_renders(#[case] kustomization: &str, #[case] expected: &str) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let url = format!("http://{}/a", server.local_addr().unwrap());
    let schema = serde_json::json!({"properties": {"word": {"type": "string"}, "other": {"$ref": url}}});
    let files = [
        ("kustomization.yaml", &*kustomization.replace("URL", &url)),
        ("charts/a/Chart.yaml", CHART.1),
        ("charts/a/values.yaml", "word: a"),
        ("charts/a/values.schema.json", &schema.to_string()),
    ];
    let error = refusal(request("", &files)).await;
    assert!(!error.to_string().contains("kustomize-helm-"), "{error}");
    assert_says(error, expected);
    assert!(server.accept().is_err());
}

#[tokio::test]
async fn a_remote_base_cannot_reach_into_the_bundle() {
    let address = "https://h.test/a/b";
    let remote = format!("{}/kustomization.yaml", fleet_crds::carried::kustomize_download(address));
    let files = [
        ("kustomization.yaml", &*format!("resources: ['{address}']")),
        (&remote, "resources: [../../../own]"),
        ("own/kustomization.yaml", "configMapGenerator: [{name: a}]"),
    ];
    assert_says(refusal(request("", &files)).await, "leads out of the repository");
}

#[tokio::test]
async fn a_file_whose_path_reads_like_an_address_is_built() {
    let files =
        [("kustomization.yaml", "resources: [web@v1/base/a.yaml]"), ("web@v1/base/a.yaml", &config_map("a", "x"))];
    assert_eq!(summary(&rendered(request("", &files)).await.objects), "a=x");
}
