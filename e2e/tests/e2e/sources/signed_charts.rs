//! Charts that the real cosign has signed, in the CNCF's registry.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use fleet_e2e::*;
use fleet_sandbox::programs::{self, COSIGN, OPENSSL};

use super::charts::{CRANE, ChartRepository};
use super::signed_commits::Developer;
use super::{helm_ops, holds, lone_app, put_secret, registry, until_fails};

#[derive(Clone, Copy)]
enum Form {
    /// The tag `sha256-….sig`.
    Classic,
    /// A Sigstore bundle, which this registry lists under the fallback tag.
    Bundle,
}

/// A registry with the chart `demo`, and a folder of cosign keys.
struct Publisher {
    port: Port,
    folder: PathBuf,
    hub: Kube,
    charts: ChartRepository,
    _process: Process,
}

impl Publisher {
    /// Also makes the Secret `NAME-http`, for reaching the registry without TLS.
    fn start(hub: &Kube, name: &str) -> Self {
        let folder = world().scratch();
        let port = Port::reserve().unwrap();
        let process = registry::serve(&folder, &port, &json!({}));
        put_secret(hub, &format!("{name}-http"), json!({"basicHTTP": "true"}));
        Self { port, folder, hub: hub.clone(), charts: ChartRepository::new(hub, name), _process: process }
    }

    fn repo(&self) -> String {
        format!("oci://{}/team/demo", self.port)
    }

    /// Returns the digest.
    fn push(&self, version: &str) -> String {
        self.hub
            .helm(&["push", &self.charts.package(version), &format!("oci://{}/team", self.port), "--plain-http"])
            .ok();
        self.crane(&["digest", &format!("{}/team/demo:{version}", self.port)]).trim().to_owned()
    }

    /// Points a tag at what another tag or a digest has.
    fn tag(&self, from: &str, tag: &str) {
        let separator = if from.contains(':') { '@' } else { ':' };
        self.crane(&["tag", &format!("{}/team/demo{separator}{from}", self.port), tag]);
    }

    fn crane(&self, arguments: &[&str]) -> String {
        run(Command::new(programs::find(&CRANE).unwrap()).args(arguments)).ok()
    }

    /// Returns the public key.
    fn key(&self, name: &str) -> String {
        self.cosign(&["generate-key-pair", "--output-key-prefix", name]);
        fs::read_to_string(self.folder.join(format!("{name}.pub"))).unwrap()
    }

    /// `options` are for `openssl genpkey -algorithm`.
    fn imported_key(&self, name: &str, options: &str) -> String {
        let mut openssl = Command::new(programs::find(&OPENSSL).unwrap());
        openssl.current_dir(&self.folder).args(["genpkey", "-out", "private.pem", "-algorithm"]);
        run(openssl.args(options.split(' '))).ok();
        self.cosign(&["import-key-pair", "--key=private.pem", "--output-key-prefix", name]);
        fs::read_to_string(self.folder.join(format!("{name}.pub"))).unwrap()
    }

    fn sign(&self, key: &str, digest: &str, form: Form) {
        let format = format!("--new-bundle-format={}", matches!(form, Form::Bundle));
        self.offline(&["sign", &format], key, digest);
    }

    /// Without a signing config and a transparency log, cosign asks no server but the registry.
    fn offline(&self, command: &[&str], key: &str, digest: &str) {
        let chart = format!("{}/team/demo@{digest}", self.port);
        let key = format!("--key={key}.key");
        self.cosign(&[command, &["--use-signing-config=false", "--tlog-upload=false", "--yes", &key, &chart]].concat());
    }

    fn cosign(&self, arguments: &[&str]) {
        let mut cosign = Command::new(programs::find(&COSIGN).unwrap());
        cosign.current_dir(&self.folder).env_clear().env("HOME", &self.folder).env("COSIGN_PASSWORD", "");
        // Should a later version try all the same, that ends on loopback.
        run(cosign.env("HTTPS_PROXY", format!("http://{}", self.port)).args(arguments)).ok();
    }
}

#[test]
#[ignore = "needs Debian's docker-registry on PATH"]
fn docker_registry_gives_a_helm_op_only_what_cosign_signed() {
    let app = world().app("signed-chart");
    let publisher = Publisher::start(&app.hub, "signed-chart");
    put_secret(&app.hub, "chart-signers", json!({"release.pub": publisher.key("release")}));
    let other_key = publisher.key("other");
    let first = publisher.push("1.0.0");
    let helm = json!({"repo": publisher.repo(), "version": "1.x"});
    let verify = json!({"secretName": "chart-signers"});
    let spec = json!({"helm": helm, "verify": verify, "helmSecretName": "signed-chart-http", "pollingInterval": "1s"});
    helm_ops::create(&app, spec);
    helm_ops::until_fails(&app, &format!("demo@{first} is not signed"));
    publisher.sign("release", &first, Form::Classic);
    helm_ops::until_ready_at(&app, "1.0.0");
    let why = app.fleetctl(&["why", &format!("helmop/{}", app.name)]).ok();
    assert!(why.contains("is signed by release.pub"), "{why}");

    publisher.tag(&first, "1.0.1");
    helm_ops::until_fails(&app, r#"the tag "1.0.1" holds the chart's version "1.0.0""#);
    let second = publisher.push("1.1.0");
    publisher.sign("other", &second, Form::Bundle);
    helm_ops::until_fails(&app, "has no valid signature of a trusted key");
    let classic_tag = |digest: &str| format!("{}.sig", digest.replace(':', "-"));
    publisher.tag(&classic_tag(&first), &classic_tag(&second));
    helm_ops::until_fails(&app, "made for something else");
    assert_eq!(app.one.value("demo"), "1.0.0-default");
    put_secret(&app.hub, "chart-signers", json!({"other.pub": other_key}));
    helm_ops::until_ready_at(&app, "1.1.0");

    // An agent that downloads the chart only now gets what was verified, and not what the tag has come to hold.
    let replacement = publisher.push("9.0.0");
    publisher.tag(&replacement, "1.1.0");
    app.hub.patch("HelmOp", &app.name, json!({"spec": everywhere()}));
    until_eq("the second cluster's chart", || app.two.value("demo"), "1.1.0-default");

    app.fleetctl(&["rollback", &format!("helmop/{}", app.name)]).ok();
    until_eq("the first cluster's chart", || app.one.value("demo"), "1.0.0-default");
    app.hub.delete("HelmOp", &app.name);
}

#[test]
#[ignore = "needs Debian's docker-registry on PATH"]
fn docker_registry_charts_are_held_to_a_policy_and_from_older_agents() {
    let workspace = world().workspace("chart-policy");
    let app = workspace.app("app");
    let old = workspace.cluster("old", json!({}));
    app.hub.patch_status("Cluster", "old", json!({"agent": {"capabilities": ["removals"]}}));
    let publisher = Publisher::start(&app.hub, "chart-policy");
    let digest = publisher.push("1.0.0");
    put_secret(&app.hub, "own", json!({"cosign.pub": publisher.key("tenant"), "cosign.password": "word"}));
    publisher.sign("tenant", &digest, Form::Bundle);
    app.hub.create("Policy", "signed", json!({"verify": {"chartKeys": [publisher.key("platform")]}}));
    let helm = json!({"repo": publisher.repo(), "version": "1.0.0"});
    let spec = json!({"helm": helm, "verify": {"secretName": "own"}, "helmSecretName": "chart-policy-http"});
    helm_ops::create(&app, merged(spec, &json!({"targets": [{"clusterSelector": {}}]})));
    helm_ops::until_fails(&app, r#"no valid signature of a trusted key; the trusted keys are in the Policy "signed""#);

    fs::write(publisher.folder.join("scan.json"), r#"{"result": "failed"}"#).unwrap();
    publisher.offline(&["attest", "--type=custom", "--predicate=scan.json"], "platform", &digest);
    helm_ops::until_fails(&app, "made for something else");
    publisher.sign("platform", &digest, Form::Bundle);
    helm_ops::until_fails(&app, "by the digest that was verified");
    assert!(old.deployment("app")["spec"]["deploymentID"].is_null());
    old.heartbeat();
    until_eq("the digest", || old.deployment("app")["spec"]["options"]["helm"]["verifiedDigest"].take(), digest);

    let target = json!({"clusterSelector": {}, "helm": {"repo": publisher.charts.url, "chart": "demo"}});
    app.hub.patch("HelmOp", "app", json!({"spec": {"targets": [target]}}));
    helm_ops::until_fails(&app, "is not in an OCI registry");
    app.hub.delete("HelmOp", "app");
}

#[test]
#[ignore = "needs Debian's docker-registry on PATH"]
fn docker_registry_charts_of_a_commit_are_verified_wherever_it_names_them() {
    let app = lone_app("charts-of-commits");
    let publisher = Publisher::start(&app.hub, "charts-of-commits");
    let digest = publisher.push("1.0.0");
    publisher.charts.publish("1.0.0");
    put_secret(&app.hub, "keys", json!({"key": publisher.key("release")}));
    let team = format!("oci://{}/team", publisher.port);
    let named = files! {
        "helm/fleet.yaml" => format!("helm: {{repo: '{}', version: 1.x}}", publisher.repo()),
        "kustomize/fleet.yaml" => "",
        "kustomize/kustomization.yaml" => format!("helmCharts: [{{name: demo, version: 1.0.0, repo: '{team}'}}]"),
    };
    app.deploy(named, json!({"helmSecretName": "charts-of-commits-http", "helmRepoURLRegex": team}));
    app.until_ready();
    app.edit(json!({"verify": {"chartSecretName": "keys"}}));
    until_fails(&app, &["helm/fleet.yaml", "kustomize/kustomization.yaml", "is not signed"]);
    assert_eq!(condition(&app.gitrepo(), "Ready")["reason"], "Unverified");
    publisher.sign("release", &digest, Form::Bundle);
    app.until_ready();
    assert_eq!(app.gitrepo()["status"]["signatures"][0]["subject"], format!("{}@{digest}", publisher.repo()));

    let kinds = [("ed25519", "ed25519"), ("rsa", "rsa"), ("p384", "ec -pkeyopt ec_paramgen_curve:P-384")];
    for ((name, options), form) in kinds.into_iter().flat_map(|kind| [(kind, Form::Classic), (kind, Form::Bundle)]) {
        let name = format!("{name}-{}", form as u8);
        put_secret(&app.hub, "keys", json!({"key": publisher.imported_key(&name, options)}));
        until_fails(&app, &["no valid signature of a trusted key"]);
        publisher.sign(&name, &digest, form);
        app.until_ready();
    }

    let upstream = world().repository("charts-of-commits.upstream");
    let based = files! {"kustomization.yaml" => "helmCharts: [{name: demo}]"};
    upstream.commit(chart("charts/demo", "", files! {}) + based);
    let url = &publisher.charts.url;
    let ways_round = [
        files! {"fleet.yaml" => format!("helm: {{repo: '{url}', chart: demo}}")},
        files! {"fleet.yaml" => format!("helm: {{chart: '{url}/demo-1.0.0.tgz'}}")},
        files! {"fleet.yaml" => format!("helm: {{chart: 'git::{}//charts/demo'}}", upstream.url)},
        files! {"fleet.yaml" => "", "kustomization.yaml" => format!("resources: ['{}//.?ref=master']", upstream.url)},
        files! {"fleet.yaml" => ""} + chart(".", "", files! {"cm.yaml" => config_map("a", "b")}),
    ];
    for (index, files) in ways_round.into_iter().enumerate() {
        let folder = format!("way{index}");
        app.commit(files.under(&folder));
        until_fails(&app, &[&folder, "is not in an OCI registry"]);
        assert!(!app.hub.exists("Bundle", &format!("app-{folder}")));
        app.repo.remove(&[&folder]);
    }

    // A signed commit vouches for a chart that it holds, but not for that chart's dependencies.
    let ana = Developer::with_ssh_key("ana");
    put_secret(&app.hub, "keys", json!({"ana.pub": ana.public_key}));
    app.edit(json!({"verify": {"secretName": "keys"}}));
    let parent = |version: &str| {
        let dependency = format!("dependencies: [{{name: demo, version: '{version}', repository: '{team}'}}]");
        files! {"fleet.yaml" => "", "Chart.yaml" => format!("apiVersion: v2\nname: parent\nversion: 1.0.0\n{dependency}")}
    };
    ana.commit(&app, parent("^1").under("parent"));
    app.until_ready();
    assert!(holds(&app, "app-parent", "charts/demo-1.0.0.tgz"));
    publisher.push("2.0.0");
    ana.commit(&app, parent("^2").under("parent"));
    until_fails(&app, &["parent/Chart.yaml", "is not signed"]);
}
