//! `fleetctl import`: what it writes is rendered or deployed, and compared with what the old tool would deploy.

mod meaning;

use std::fs;

use fleet_e2e::*;
use rstest::rstest;
use tempfile::TempDir;

const URL: &str = "https://git.example.com/team/shop.git";

struct Imported {
    folder: TempDir,
    code: i32,
    result: Value,
}

#[track_caller]
fn import(tool: &str, files: Files) -> Imported {
    let folder = working_tree(files);
    let output = offline(&folder, &format!("import {tool} . --name shop --repo {URL} -o json"));
    let result = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    Imported { folder, code: output.code, result }
}

impl Imported {
    #[track_caller]
    fn file(&self, name: &str) -> Value {
        let text = self.result["files"][format!("fleet/{name}")].as_str();
        serde_yaml::from_str::<Value>(text.unwrap_or_else(|| panic!("no {name} in {:#}", self.result))).unwrap()
    }

    fn findings(&self) -> Vec<String> {
        let text = |each: &Value, key: &str| each[key].as_str().unwrap().to_owned();
        let line = |each| {
            format!("{}:{} {} {}", text(each, "file"), each["line"], text(each, "effect"), text(each, "message"))
        };
        self.result["findings"].as_array().unwrap().iter().map(line).collect()
    }

    /// Each object that the cluster gets, as its namespace, its name and a ConfigMap's value.
    #[track_caller]
    fn rendered(&self, gitrepo: &str, cluster: &str, labels: Value) -> Vec<String> {
        let manifest = json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": "Cluster", "metadata": {"name": cluster, "labels": labels}});
        fs::write(self.folder.path().join("cluster.json"), manifest.to_string()).unwrap();
        let arguments = format!("render --gitrepo fleet/gitrepos/{gitrepo}.yaml --cluster-file cluster.json -o json");
        let list: Value = serde_json::from_str(&offline(&self.folder, &arguments).ok()).unwrap();
        let line = |object: &Value| {
            let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
            format!("{}/{}={}", text("/metadata/namespace"), text("/metadata/name"), text("/data/value"))
        };
        let mut lines: Vec<_> = list["items"].as_array().unwrap().iter().map(line).collect();
        lines.sort();
        lines
    }
}

/// Its ConfigMap is named after the release, and shows the values `a`, `b` and `c`.
fn shop_chart() -> Files {
    let template = config_map("{{ .Release.Name }}", "{{ .Values.a }} {{ .Values.b }} {{ .Values.c }}");
    chart("charts/shop", "{a: chart, b: chart, c: chart}", files! {"settings.yaml" => template})
}

fn application_spec(source: Value) -> Value {
    json!({
        "project": "default",
        "source": merged(json!({"repoURL": URL}), &source),
        "destination": {"server": "https://kubernetes.default.svc", "namespace": "shop"},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
    })
}

fn application(name: &str, source: Value) -> String {
    object("argoproj.io/v1alpha1", "Application", name, json!({"spec": application_spec(source)}))
}

fn application_set(generators: Value, name: &str, spec: Value, rest: Value) -> String {
    let spec = json!({"generators": generators, "template": {"metadata": {"name": name}, "spec": spec}});
    object("argoproj.io/v1alpha1", "ApplicationSet", "set", json!({"spec": merged(spec, &rest)}))
}

fn kustomization(name: &str, path: &str, rest: Value) -> String {
    let spec = json!({"path": path, "prune": true, "sourceRef": {"kind": "GitRepository", "name": "flux-system"}});
    let body = json!({"metadata": {"namespace": "flux-system"}, "spec": merged(spec, &rest)});
    with(object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, json!({})), body)
}

fn release(namespace: &str, rest: Value) -> String {
    let source = json!({"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"});
    let spec = json!({"interval": "1h", "chart": {"spec": {"chart": "./charts/shop", "sourceRef": source}}});
    let body = json!({"metadata": {"namespace": namespace}, "spec": merged(spec, &rest)});
    with(object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "web", json!({})), body)
}

#[test]
fn an_app_of_apps_gives_what_argo_cd_would_deploy() {
    let helm = json!({"valueFiles": ["prod.yaml"], "values": "{b: inline, c: inline}", "parameters": [{"name": "c", "value": "set"}]});
    let late = json!({"metadata": {"annotations": {"argocd.argoproj.io/sync-wave": "1"}}});
    let children = files! {
        "web.yaml" => with(application("web", json!({"path": "charts/shop", "helm": helm})), late),
        "flat.yaml" => application("flat", json!({"path": "flat"})),
        "deep.yaml" => application("deep", json!({"path": "deep", "directory": {"recurse": true}})),
        "patched.yaml" => application("patched", json!({"path": "base", "kustomize": {"namePrefix": "{{ .Values.prefix }}"}})),
    };
    let imported = import(
        "argocd",
        shop_chart()
            + chart("apps", "prefix: default-", children)
            + files! {
                "root.yaml" => application("root", json!({"path": "apps", "helm": {"valuesObject": {"prefix": "eu-"}}})),
                "charts/shop/prod.yaml" => "{a: file, b: file, c: file}",
                "flat/a.yaml" => config_map("flat", "1"),
                "flat/below/b.yaml" => config_map("unwanted", "1"),
                "deep/below/a.yaml" => config_map("deep", "2"),
                "base/kustomization.yaml" => "resources: [a.yaml]",
                "base/a.yaml" => config_map("base", "3"),
            },
    );
    assert_eq!((imported.code, imported.findings()), (0, vec![]));
    let expected = ["shop/deep=2", "shop/eu-base=3", "shop/flat=1", "shop/web=file inline set"];
    assert_eq!(imported.rendered("shop", "in-cluster", json!({})), expected);
    let web = imported.file("bundles/web/fleet.yaml");
    assert_eq!(web["dependsOn"], json!([{"name": "deep"}, {"name": "flat"}, {"name": "patched"}]));
    assert_eq!(web["correctDrift"], json!({"enabled": true}));
}

#[rstest]
#[case::plain(false, "{{path.basename}}", "{{path}}", "{{server}}", "{{name}}-{{metadata.labels.region}}")]
#[case::go(
    true,
    "{{ .path.basename | lower }}",
    "{{.path.path}}",
    "{{ .server }}",
    r#"{{.name}}-{{ index .metadata.labels "region" }}"#
)]
fn a_matrix_of_folders_and_clusters_becomes_a_selector(
    #[case] is_go: bool,
    #[case] name: &str,
    #[case] path: &str,
    #[case] server: &str,
    #[case] value: &str,
) {
    let directories = json!([{"path": "charts/*"}, {"path": "charts/old", "exclude": true}]);
    let clusters = json!({"selector": {"matchLabels": {"env": "prod"}}});
    let generators = json!([{"matrix": {"generators": [{"git": {"repoURL": URL, "directories": directories}}, {"clusters": clusters}]}}]);
    let spec = application_spec(json!({"path": path, "helm": {"valuesObject": {"a": value, "b": "${HOME}"}}}));
    let set = application_set(
        generators,
        name,
        merged(spec, &json!({"destination": {"server": server}})),
        json!({"goTemplate": is_go}),
    );
    let imported =
        import("argocd", shop_chart() + files! {"set.yaml" => set, "charts/old/a.yaml" => config_map("old", "1")});
    assert_eq!(imported.findings(), [""; 0]);
    assert_eq!(
        imported.file("gitrepos/shop.yaml")["spec"]["targets"],
        json!([{"clusterSelector": clusters["selector"]}])
    );
    assert_eq!(
        imported.rendered("shop", "north", json!({"env": "prod", "region": "eu"})),
        ["shop/shop=north-eu ${HOME} chart"]
    );
}

#[rstest]
#[case::list(json!([{"list": {"elements": [{"name": "dev"}, {"name": "prod"}]}}]))]
#[case::clusters(json!([{"clusters": {}}]))]
fn a_folder_for_each_cluster_becomes_a_customization(#[case] generators: Value) {
    let spec = merged(
        application_spec(json!({"path": "envs/{{name}}"})),
        &json!({"destination": {"server": null, "name": "{{name}}"}}),
    );
    let folder = |name: &str| {
        files! {"kustomization.yaml" => "resources: [a.yaml]", "a.yaml" => config_map("a", name)}
            .under(&format!("envs/{name}"))
    };
    let imported = import(
        "argocd",
        folder("dev")
            + folder("prod")
            + files! {"set.yaml" => application_set(generators, "{{name}}-web", spec, json!({}))},
    );
    assert_eq!(imported.result["gitRepos"][0]["bundles"], json!(["web"]));
    assert_eq!(imported.rendered("shop", "dev", json!({})), ["shop/a=dev"]);
    assert_eq!(imported.rendered("shop", "prod", json!({})), ["shop/a=prod"]);
}

#[test]
fn a_chart_takes_its_values_from_another_source() {
    let chart = json!({"repoURL": "registry.example.com/charts", "chart": "db", "targetRevision": "1.2.3", "helm": {"valueFiles": ["$own/db.yaml"]}});
    let sources =
        json!({"spec": {"source": null, "sources": [chart, {"repoURL": URL, "ref": "own", "targetRevision": "main"}]}});
    let imported =
        import("argocd", files! {"app.yaml" => with(application("db", json!({})), sources), "db.yaml" => "size: 1"});
    let expected = json!({
        "releaseName": "db", "repo": "oci://registry.example.com/charts/db", "version": "1.2.3",
        "valuesFiles": ["../../../db.yaml"], "takeOwnership": true,
    });
    assert_eq!(imported.file("bundles/db/fleet.yaml")["helm"], expected);
    assert_eq!(imported.file("gitrepos/shop.yaml")["spec"]["branch"], "main");
}

#[test]
fn what_is_not_carried_over_is_named_with_its_line() {
    let novel = format!(
        "apiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {{name: novel}}\nspec:\n  destination: {{name: one}}\n  \
         syncPolicy: {{automated: {{prune: true}}}}\n  source:\n    repoURL: {URL}\n    path: plain\n    novelty: 1\n"
    );
    let imported = import(
        "argocd",
        files! {
            "a.yaml" => novel,
            "b.yaml" => application("b", json!({"path": "jsonnet"})),
            "c.yaml" => application("c", json!({"path": "plain", "plugin": {}})),
            "plain/a.yaml" => config_map("a", "1"),
            "jsonnet/main.jsonnet" => "{}",
        },
    );
    let findings = imported.findings();
    assert_eq!((imported.code, findings.len()), (5, 3), "{findings:?}");
    assert!(findings[0].starts_with("a.yaml:10 paused spec.source.novelty is not carried over"), "{findings:?}");
    assert!(findings[1].contains("leftOut spec.source.path holds Jsonnet (jsonnet/main.jsonnet)"), "{findings:?}");
    assert!(findings[2].contains("leftOut spec.source.plugin is a plugin"), "{findings:?}");
    assert_eq!(imported.file("options/novel.yaml")["paused"], true);
}

#[rstest]
#[case::jsonnet(files! {"main.jsonnet" => "{}"})]
#[case::nix(files! {"flake.nix" => "{}", "README.md" => ""})]
#[case::helm_into_kustomize(chart("", "", files! {}) + files! {"kustomization.yaml" => "resources: [./all.yaml]"})]
fn lint_refuses_a_folder_that_only_a_plugin_can_render(#[case] files: Files) {
    let output = offline(working_tree(files.under("app")), "lint app");
    assert!(output.code == 1 && output.stdout.contains("error:"), "{output:?}");
}

#[test]
fn nothing_is_written_over_a_file_or_where_argo_cd_would_deploy_it() {
    let tree = working_tree(files! {
        "app.yaml" => application("all", json!({"path": "all", "directory": {"recurse": true}})),
        "all/a.yaml" => config_map("a", "1"),
        "taken/note.txt" => "mine",
    });
    for (flags, code, said) in [
        ("--out all/new", 1, "Argo CD would deploy"),
        ("--out taken", 1, "exists already"),
        ("--out ../x", 1, "within"),
        ("--dry-run", 0, ""),
    ] {
        let output = offline(&tree, &format!("import argocd . {flags}"));
        assert!(output.code == code && output.stderr.contains(said), "{output:?}");
    }
    let count = |folder: &str| fs::read_dir(tree.path().join(folder)).unwrap().count();
    assert_eq!([count(""), count("all"), count("taken")], [3, 1, 1]);
}

#[test]
fn overlays_of_a_helm_release_become_customizations() {
    let cluster = |name: &str| {
        let patch = json!([{"op": "replace", "path": "/spec/values/b", "value": name}]).to_string();
        files! {
            format!("clusters/{name}/apps.yaml") => kustomization("apps", &format!("./apps/{name}"), json!({"dependsOn": [{"name": "infra"}]})),
            format!("clusters/{name}/infra.yaml") => kustomization("infra", "./infra", json!({"wait": true, "targetNamespace": "infra"})),
            format!("apps/{name}/kustomization.yaml") => json!({"resources": ["../base"], "patches": [{"target": {"kind": "HelmRelease"}, "patch": patch}]}).to_string(),
        }
    };
    let values =
        json!({"values": {"a": "${site}", "b": "base"}, "valuesFrom": [{"kind": "ConfigMap", "name": "values"}]});
    let imported = import(
        "flux",
        shop_chart()
            + cluster("dev")
            + cluster("prod")
            + files! {
                "apps/base/kustomization.yaml" => "{namespace: shop, resources: [release.yaml], configMapGenerator: [{name: values, files: [values.yaml], options: {disableNameSuffixHash: true}}]}",
                "apps/base/release.yaml" => release("shop", values),
                "apps/base/values.yaml" => "{b: file, c: file}",
                "infra/below/a.yaml" => config_map("a", "1"),
            "infra/drafts/b.yaml" => config_map("draft", "1"),
            ".sourceignore" => "# Not yet.\ndrafts/",
            },
    );
    assert_eq!((imported.code, imported.findings()), (0, vec![]));
    for name in ["dev", "prod"] {
        let expected = ["infra/a=1", "shop/values=", &format!("shop/web=${{site}} {name} file")];
        assert_eq!(imported.rendered("shop", name, json!({})), expected);
    }
    assert_eq!(imported.file("bundles/apps/fleet.yaml")["dependsOn"], json!([{"name": "infra"}]));
    assert_eq!(imported.file("bundles/web/fleet.yaml")["dependsOn"][0]["name"], "apps");
}

#[test]
fn variables_are_carried_over_but_no_value_of_a_secret() {
    let secret = json!({"metadata": {"namespace": "flux-system"}, "stringData": {"token": "hunter2", "values.yaml": "c: hunter2"}});
    let post_build = json!({"substitute": {"size": "3"}, "substituteFrom": [{"kind": "Secret", "name": "private"}]});
    let spec = json!({
        "targetNamespace": "shop", "storageNamespace": "shop",
        "values": {"a": "${size}", "b": "${token}", "d": "${unset:=default}"},
        "valuesFrom": [{"kind": "Secret", "name": "private"}],
    });
    let imported = import(
        "flux",
        shop_chart()
            + files! {
                "clusters/dev/apps.yaml" => kustomization("apps", "apps", json!({"postBuild": post_build})),
                "clusters/dev/secret.yaml" => with(object("v1", "Secret", "private", json!({})), secret),
                "apps/release.yaml" => release("flux-system", spec),
                "apps/a.yaml" => config_map("a", "${size}"),
            },
    );
    assert!(!imported.result.to_string().contains("hunter2"));
    let helm = &imported.file("bundles/web/fleet.yaml")["helm"];
    assert_eq!(helm["releaseName"], "shop-web");
    assert_eq!(helm["values"], json!({"a": 3, "b": "${ .ClusterValues.token }", "d": "default"}));
    assert_eq!(helm["valuesFrom"], json!([{"secretKeyRef": {"name": "private", "namespace": "flux-system"}}]));
    assert_eq!(
        imported.file("bundles/apps/fleet.yaml")["substitute"],
        json!({"enabled": true, "variables": {"size": "3"}})
    );
    assert!(imported.findings()[0].contains("needs token from a Secret"), "{:?}", imported.findings());
}

#[test]
fn a_release_that_helm_installed_is_adopted_with_its_objects() {
    let app = world().app("imported");
    let templates = files! {"web.yaml" => deployment("{{ .Release.Name }}", "web:{{ .Values.tag }}")};
    app.repo.write(chart("charts/shop", "tag: 1", templates) + files! {
        "clusters/one/apps.yaml" => kustomization("imported-apps", "apps", json!({})),
        "apps/release.yaml" => with(release("imported", json!({"values": {"tag": 2}})), json!({"metadata": {"name": "imported-web"}})),
        "apps/settings.yaml" => with(config_map("settings", "1"), json!({"metadata": {"namespace": "imported"}})),
    });
    let chart = app.repo.folder.join("charts/shop");
    app.one.helm(&["install", "imported-web", chart.to_str().unwrap(), "--set", "tag=2", "--create-namespace"]).ok();
    let before = app.one.uid("Deployment", "imported-web");

    offline(&app.repo.folder, &format!("import flux clusters --repo {}", app.repo.url)).ok();
    app.commit(files! {});
    let gitrepo = serde_yaml::from_str::<Value>(
        &fs::read_to_string(app.repo.folder.join("fleet/gitrepos/imported.yaml")).unwrap(),
    );
    app.hub.create("GitRepo", "imported", json!({"spec": gitrepo.unwrap()["spec"]}));
    app.until_ready();
    assert_eq!(app.one.value("settings"), "1");
    assert_eq!(app.one.revision("imported-web"), (2, "deployed".to_owned()));
    assert_eq!(app.one.uid("Deployment", "imported-web"), before);
    assert_eq!(app.one.list("ReplicaSet", "").len(), 1, "the pods were replaced");
}

#[test]
fn manifests_never_get_the_name_of_a_release_and_a_doubt_pauses_what_it_concerns() {
    let imported = import(
        "flux",
        shop_chart()
            + files! {
                "clusters/dev/apps.yaml" => kustomization("store", "apps", json!({"novelty": true})),
                "apps/release.yaml" => release("shop", json!({"releaseName": "store"})),
                "apps/a.yaml" => config_map("a", "1"),
                "unused/release.yaml" => release("other", json!({})),
            },
    );
    assert_eq!(imported.result["gitRepos"][0]["bundles"], json!(["store-manifests", "web"]));
    assert_eq!(imported.file("bundles/web/fleet.yaml")["paused"], true);
    assert!(
        imported.findings().last().unwrap().contains("leftOut is in no Kustomization"),
        "{:?}",
        imported.findings()
    );
    assert_eq!(imported.rendered("shop", "dev", json!({})), ["default/a=1", "shop/store=chart chart chart"]);
}

#[test]
fn the_new_files_are_hidden_from_a_flux_that_applies_the_whole_repository() {
    let sync = kustomization("flux-system", "./", json!({}));
    let imported = import("flux", files! {"flux-system/gotk-sync.yaml" => sync, "a.yaml" => config_map("a", "1")});
    assert!(imported.result["files"]["fleet/.sourceignore"].as_str().unwrap().ends_with("\n*\n"));
    assert_eq!(imported.rendered("shop", "shop", json!({})), ["default/a=1"]);
}
