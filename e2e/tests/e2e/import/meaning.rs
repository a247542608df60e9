//! Settings whose plain translation would deploy something else than the old tool does.

use super::*;

impl Imported {
    #[track_caller]
    fn assert_finds(&self, expected: &[&str]) {
        let findings = self.findings();
        let fits = findings.iter().zip(expected).all(|(finding, words)| finding.contains(words));
        assert!(fits && findings.len() == expected.len(), "{findings:#?}");
    }
}

fn git_repository(name: &str, spec: Value) -> String {
    let body = json!({"metadata": {"namespace": "flux-system"}, "spec": merged(json!({"url": URL}), &spec)});
    with(object("source.toolkit.fluxcd.io/v1", "GitRepository", name, json!({})), body)
}

/// A kustomization in `base`, whose ConfigMap `b` copies the value of `a` if it has `replacements`.
fn base(settings: Value) -> Files {
    let kustomization = merged(json!({"resources": ["a.yaml", "../shared/b.yaml"]}), &settings);
    files! {
        "base/kustomization.yaml" => kustomization.to_string(),
        "base/a.yaml" => config_map("a", "1"),
        "shared/b.yaml" => config_map("b", "1"),
        "extra/kustomization.yaml" => "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: [c.yaml]}",
        "extra/c.yaml" => config_map("c", "1"),
    }
}

fn replacements() -> Value {
    let target = json!({"select": {"name": "b"}, "fieldPaths": ["data.value"]});
    json!({"replacements": [{"source": {"name": "a", "fieldPath": "data.value"}, "targets": [target]}]})
}

fn patches() -> Value {
    let patch = json!([{"op": "replace", "path": "/data/value", "value": "2"}]);
    json!({"patches": [{"target": {"name": "a"}, "patch": patch.to_string()}]})
}

#[rstest]
#[case::prefix(json!({"namePrefix": "old-"}), json!({"namePrefix": "new-"}), "new-a=1 new-b=1", true)]
#[case::component(json!({"nameSuffix": "-x"}), json!({"components": ["../extra"]}), "a-x=1 b-x=1 c-x=1", true)]
#[case::patch(replacements(), patches(), "a=2 b=2", true)]
#[case::independent(json!({"nameSuffix": "-x"}), patches(), "a-x=2 b-x=1", false)]
fn settings_are_edited_into_a_kustomization(
    #[values("argocd", "flux")] tool: &str,
    #[case] written: Value,
    #[case] edits: Value,
    #[case] expected: &str,
    #[case] needs_copy: bool,
) {
    let (objects, cluster) = match tool {
        "argocd" => (application("app", json!({"path": "base", "kustomize": edits})), "in-cluster"),
        _ => (kustomization("app", "base", merged(edits, &json!({"targetNamespace": "shop"}))), "dev"),
    };
    let imported = import(tool, base(written) + files! {"clusters/dev/app.yaml" => objects});
    assert_eq!(imported.rendered("shop", cluster, json!({})).join(" ").replace("shop/", ""), expected);
    imported.assert_finds(if needs_copy { &["differs spec"] } else { &[] });
    let resources = &imported.file("bundles/app/kustomization.yaml")["resources"];
    assert_eq!(resources[0], if needs_copy { "../../../base/a.yaml" } else { "../../../base" });
}

#[test]
fn a_copy_keeps_its_downloads_and_gets_the_edited_image() {
    let written = json!({
        "resources": ["a.yaml", "https://git.example.com/team/bases.git//web?ref=v1"],
        "images": [{"name": "web", "newName": "own/web", "newTag": "1"}],
    });
    let app = application("app", json!({"path": "base", "kustomize": {"images": ["web=*:2"]}}));
    let copy =
        import("argocd", base(written.clone()) + files! {"app.yaml" => app}).file("bundles/app/kustomization.yaml");
    assert_eq!(copy["resources"], json!(["../../../base/a.yaml", written["resources"][1]]));
    assert_eq!(copy["images"], json!([{"name": "web", "newName": "own/web", "newTag": "2"}]));
}

#[test]
fn flux_applies_neither_hooks_nor_what_its_source_ignores() {
    let annotated =
        |name, key: &str, value| with(config_map(name, "1"), json!({"metadata": {"annotations": {key: value}}}));
    let imported = import(
        "flux",
        files! {
            "clusters/dev/apps.yaml" => kustomization("apps", "apps", json!({})),
            "clusters/dev/source.yaml" => git_repository("flux-system", json!({"ignore": "/apps/draft.yaml"})),
            "apps/.a.yaml" => annotated("a", "argocd.argoproj.io/hook", "Skip") + &annotated("b", "helm.sh/hook", "test"),
            "apps/draft.yaml" => config_map("draft", "1"),
        },
    );
    imported.assert_finds(&["with argocd.argoproj.io/hook", "with helm.sh/hook"]);
    assert_eq!(imported.rendered("shop", "dev", json!({})), ["default/a=1", "default/b=1"]);
    let printed = offline(&imported.folder, "render fleet/bundles/apps").ok();
    assert!(!printed.contains("/hook"), "{printed}");
}

#[test]
fn a_second_branch_is_never_taken_for_the_first() {
    let sources = git_repository("flux-system", json!({"ref": {"branch": "main"}}))
        + &git_repository("next", json!({"ref": {"branch": "next"}}));
    let apps = kustomization("apps", "apps", json!({"sourceRef": {"name": "next"}}));
    let files = files! {"clusters/dev/all.yaml" => sources + &apps, "apps/a.yaml" => config_map("a", "1")};
    import("flux", files).assert_finds(&["paused spec.sourceRef follows another branch"]);

    let chart = json!({"repoURL": URL, "path": "charts/shop", "targetRevision": "main", "helm": {"valueFiles": ["$own/v.yaml"]}});
    let sources = json!([chart, {"repoURL": URL, "ref": "own", "targetRevision": "next"}]);
    let app = with(application("web", json!({})), json!({"spec": {"source": null, "sources": sources}}));
    import("argocd", shop_chart() + files! {"app.yaml" => app, "v.yaml" => "a: 1"})
        .assert_finds(&["paused spec.sources.1.targetRevision follows another branch"]);
}

#[test]
fn variables_come_to_what_they_do_in_flux() {
    let variables = json!({"postBuild": {"substitute": {"site": "north.eu", "hosts": "[a, b]"}}});
    let values = json!({"values": {"a": "${unset:=${site}}", "b": "${site/./-}"}});
    let imported = import(
        "flux",
        shop_chart()
            + files! {
                "clusters/dev/all.yaml" => kustomization("apps", "apps", variables.clone()) + &kustomization("lists", "lists", variables),
                "apps/all.yaml" => release("shop", values) + &config_map("a", "${env:=default}"),
                "lists/list.yaml" => object("example.com/v1", "Site", "list", json!({"spec": {"hosts": "${hosts}"}})),
            },
    );
    imported.assert_finds(&["paused spec.postBuild gives hosts a value that Flux reads as YAML"]);
    let expected = ["default/a=default", "default/list=", "shop/web=north.eu north-eu chart"];
    assert_eq!(imported.rendered("shop", "dev", json!({"env": "label"})), expected);
}

#[test]
fn a_generator_that_leaves_out_argo_cds_own_cluster_still_does() {
    let selector = json!({"matchLabels": {"argocd.argoproj.io/secret-type": "cluster"}});
    let source = json!({"path": "charts/shop", "helm": {"valuesObject": {"a": "{{server}}"}}});
    let spec = merged(application_spec(source), &json!({"destination": {"server": "{{server}}"}}));
    let set = application_set(json!([{"clusters": {"selector": selector}}]), "web", spec, json!({}));
    let imported = import("argocd", shop_chart() + files! {"set.yaml" => set});
    assert_eq!(imported.file("gitrepos/shop.yaml")["spec"]["targets"], json!([{"clusterSelector": selector}]));
    imported.assert_finds(&["set `server` in each Cluster's templateValues"]);
}

#[rstest]
#[case(json!({"metadata": {"annotations": {"argocd-image-updater.argoproj.io/image-list": "web"}}}), "paused metadata")]
#[case(json!({"metadata": {"annotations": {"notifications.argoproj.io/subscribe.slack": "a"}}}), "differs metadata")]
#[case(json!({"spec": {"syncPolicy": {"syncOptions": ["PruneLast=true"]}}}), "counts only on an object")]
#[case(json!({"spec": {"syncPolicy": {"syncOptions": ["PrunePropagationPolicy=orphan"]}}}), "has no counterpart")]
#[case(json!({"spec": {"source": {"kustomize": {"kubeVersion": "1.20.0"}}}}), "paused spec.source.kustomize.kubeVersion")]
#[case(json!({"spec": {"source": {"kustomize": {"images": ["web:$ARGOCD_APP_REVISION"]}}}}), "build environment")]
fn what_changes_how_argo_cd_deploys_is_named(#[case] setting: Value, #[case] words: &str) {
    let app = with(application("app", json!({"path": "base"})), setting);
    import("argocd", base(json!({})) + files! {"app.yaml" => app}).assert_finds(&[words]);
}
