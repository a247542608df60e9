//! Against canned registries, for what the real ones of the end-to-end tests do not do.

use std::collections::HashMap;
use std::sync::OnceLock;

use fleet_http::testing::{Received, serve, serve_requests};
use fleet_oci::digest_of as digest;
use parking_lot::Mutex;
use rstest::rstest;
use serde_json::json;

use super::*;
use crate::tests::{Reply, gzip, listing, ok, tgz, with_password};
use crate::{KeptChart, Reference};

/// Serves the repository `web`, whose chart at each tag has that tag for its `Chart.yaml`.
struct Canned {
    url: Url,
    /// By the last part of the path.
    bodies: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    /// Such as `GET manifests`.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Canned {
    fn new(tags: &[&str]) -> Self {
        Self::with(tags, |_| None)
    }

    /// `intercept` may answer a request in the registry's stead.
    fn with(tags: &[&str], intercept: impl Fn(&Received) -> Option<Reply> + Send + 'static) -> Self {
        let bodies = Arc::new(Mutex::new(HashMap::from([("list".into(), json!({"tags": tags}).to_string().into())])));
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let stored = bodies.clone();
        let seen = requests.clone();
        let url = serve_requests(move |request| {
            let parts: Vec<_> = request.target().rsplit('/').collect();
            seen.lock().push(format!("{} {}", request.method(), parts[1]));
            intercept(request).unwrap_or_else(|| match stored.lock().get(parts[0]).cloned() {
                Some::<Vec<u8>>(body) => (format!("200 OK\r\nDocker-Content-Digest: {}", digest(&body)), body),
                None => ("404 Not Found".into(), Vec::new()),
            })
        });
        let registry = Self { url: url.unwrap(), bodies, requests };
        tags.iter().for_each(|tag| drop(registry.push(tag, tag)));
        registry
    }

    /// Returns the manifest's digest.
    fn push(&self, tag: &str, content: &str) -> String {
        let layer = self.store("", tgz(&[&format!("web/Chart.yaml={content}")]));
        self.store(tag, json!({"layers": [{"mediaType": CHART_LAYERS[0], "digest": layer}]}).to_string().into())
    }

    fn store(&self, tag: &str, body: Vec<u8>) -> String {
        let digest = digest(&body);
        self.bodies.lock().extend([(tag.to_owned(), body.clone()), (digest.clone(), body)]);
        digest
    }

    fn reference(&self, pin: &str, version: &str) -> Reference {
        let repo = format!("oci://{}/web{pin}", self.url.authority());
        Reference { repo, version: version.into(), ..Reference::default() }
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock())
    }
}

/// The chart's `Chart.yaml`, or the error.
fn pull(charts: &Charts, reference: &Reference) -> String {
    match charts.download(reference, &with_password()) {
        Ok(chart) => listing(&chart.files).concat().replace("web/Chart.yaml=", ""),
        Err(error) => error.to_string(),
    }
}

#[rstest]
#[case("", "", "v1.2.0")]
#[case("", ">=1.0.0-0", "v1.2.0")]
#[case("", "1.2.0", "v1.2.0")]
#[case("", "~1.1", "1.1.0_build")]
#[case("", "4711", "4711")]
#[case("", "my_branch", "my_branch")]
#[case("", ">=2", r#"no version of web matches ">=2"; the newest is v1.2.0"#)]
#[case(":1.0.0", "", "1.0.0")]
#[case(":1.0.0", "1.x", "1.0.0")]
#[case(":1.1.0+build", "1.1.0+build", "1.1.0_build")]
#[case(":my_branch", "my_branch", "my_branch")]
#[case(":1.0.0", "1.2.0", r#"the address names the tag "1.0.0", but the version is "1.2.0"; keep one of the two"#)]
fn a_range_takes_only_full_versions(#[case] pin: &str, #[case] version: &str, #[case] expected: &str) {
    let tags = ["1.0.0", "1.1.0_build", "v1.2.0", "4711", "v9", "3.1", "2026.01.02", "123456-abc", "my_branch"];
    assert_eq!(pull(&Charts::default(), &Canned::new(&tags).reference(pin, version)), expected);
}

#[test]
fn a_manifest_is_pulled_again_only_if_its_tag_has_moved() {
    let registry = Canned::new(&["1.0.0"]);
    let charts = Charts::default();
    let reference = registry.reference("", "1.0.0");
    assert_eq!(pull(&charts, &reference), "1.0.0");
    assert_eq!(registry.take_requests(), ["GET manifests", "GET blobs"]);
    assert_eq!(pull(&charts, &reference), "1.0.0");
    assert_eq!(registry.take_requests(), ["HEAD manifests"]);
    registry.push("1.0.0", "moved");
    assert_eq!(pull(&charts, &reference), "moved");
}

#[test]
fn a_password_in_the_address_shares_nothing_with_one_without() {
    let refusal = || ("401 No\r\nWWW-Authenticate: Basic".to_owned(), Vec::new());
    let registry = Canned::with(&["1.0.0"], move |request| request.header("authorization").is_none().then(refusal));
    let charts = Charts::default().session();
    let stranger = registry.reference("", "1.x");
    let owner = Reference { repo: stranger.repo.replace("://", "://me:pw@"), ..stranger.clone() };
    let access = Access { authorization: None, ..with_password() };
    assert!(charts.download(&owner, &access).is_ok());
    assert!(charts.download(&stranger, &access).is_err());
}

#[test]
fn a_kept_chart_is_downloaded_again_only_when_forced_or_changed() {
    let registry = Canned::new(&["1.0.0", "2.0.0"]);
    let kept = KeptChart::default();
    let requests_for = |version, generation| {
        let files = kept.files(&registry.reference("", version), &with_password(), generation).unwrap();
        assert_eq!(listing(&files), [format!("web/Chart.yaml={version}")]);
        registry.take_requests().len()
    };
    let steps = [("1.0.0", 0), ("1.0.0", 0), ("1.0.0", 1), ("2.0.0", 1), ("2.0.0", 1)];
    assert_eq!(steps.map(|(version, generation)| requests_for(version, generation)), [2, 0, 2, 2, 0]);
}

#[rstest]
#[case("/blobs/", "429 Slow\r\nRetry-After: 600", &[])]
#[case("/manifests/", "429 Slow", &[])]
#[case("/manifests/", "503 Later\r\nRetry-After: 600", &[])]
#[case("/blobs/", "429 Slow\r\nRetry-After: 0", &["HEAD manifests", "GET blobs"])]
#[case("/blobs/", "500 Broken", &["HEAD manifests", "GET blobs"])]
fn a_retry_spares_the_registry(#[case] path: &'static str, #[case] answer: &'static str, #[case] again: &[&str]) {
    let registry =
        Canned::with(&["1.0.0"], move |request| request.target().contains(path).then(|| (answer.into(), vec![])));
    let kept = KeptChart::default();
    let attempt = || kept.files(&registry.reference("", "1.0.0"), &with_password(), 0).unwrap_err().to_string();
    let first = attempt();
    registry.take_requests();
    assert_eq!(attempt(), first);
    assert_eq!(registry.take_requests(), again);
}

#[test]
fn each_request_gets_a_token_for_the_scope_that_it_needs() {
    let tokens = serve(|query, _| {
        let token = if query.contains("metadata_read") { "metadata_read" } else { "pull" };
        ok(json!({"token": "", "access_token": token}).to_string())
    });
    let realm = tokens.unwrap();
    let registry = Canned::with(&["1.0.0"], move |request| {
        let action = if request.target().contains("/tags/") { "metadata_read" } else { "pull" };
        let challenge =
            format!("401 No\r\nWWW-Authenticate: Bearer realm=\"{realm}\",scope=\"repository:web:{action}\"");
        (request.header("authorization") != Some(&format!("Bearer {action}"))).then_some((challenge, Vec::new()))
    });
    assert_eq!(pull(&Charts::default(), &registry.reference("", "1.x")), "1.0.0");
}

#[test]
fn a_server_behind_a_redirect_gets_no_credential_by_its_challenge() {
    let tokens = Canned::new(&[]);
    let challenge = format!("401 No\r\nWWW-Authenticate: Bearer realm=\"{}a/token\"", tokens.url);
    let storage = serve(move |_, _| (challenge.clone(), Vec::new())).unwrap();
    let registry = Canned::with(&[], move |_| Some((format!("307 Moved\r\nLocation: {storage}"), Vec::new())));
    assert!(pull(&Charts::default(), &registry.reference("", "1.0.0")).contains("asks for a credential"));
    assert!(tokens.take_requests().is_empty());
}

#[test]
fn a_chart_is_found_in_an_image_index_and_by_digest() {
    let registry = Canned::new(&[]);
    let image = registry.store("image", json!({"layers": []}).to_string().into());
    let chart = registry.push("chart", "listed");
    let index =
        registry.store("1.0.0", json!({"manifests": [{"digest": image}, {"digest": chart}]}).to_string().into());
    let pulled = |pin: &str, version| pull(&Charts::default(), &registry.reference(pin, version));
    assert_eq!([pulled("", "1.0.0"), pulled(&format!("@{index}"), "")], ["listed", "listed"]);
    assert!(pulled(":image", "").contains("something other than a Helm chart"));
    registry.push(&chart, "swapped");
    assert!(pulled("", "1.0.0").contains("checksum"));
}

#[test]
fn a_registry_may_compress_all_that_it_sends() {
    let registry = Canned::new(&["1.0.0"]);
    registry.bodies.lock().values_mut().for_each(|body| *body = gzip(body));
    assert_eq!(pull(&Charts::default(), &registry.reference("", "1.x")), "1.0.0");
}

#[rstest]
#[case::same_server(true, ":1.0.0", "1.0.0")]
#[case::without_a_tag(true, "", "1.0.0")]
#[case::other_server(false, ":1.0.0", "asks for a credential")]
fn an_index_may_list_a_registry(#[case] is_same_server: bool, #[case] pin: &'static str, #[case] expected: &str) {
    let address = Arc::new(OnceLock::<String>::new());
    let listed = address.clone();
    let answer = move |request: &Received| match request.target() {
        "/index.yaml" => Some(ok(format!("entries: {{web: [{{version: 1.0.0, urls: ['{}']}}]}}", listed.wait()))),
        _ if request.header("authorization").is_none() => Some(("401 No\r\nWWW-Authenticate: Basic".into(), vec![])),
        _ => None,
    };
    let registry = Canned::with(&["1.0.0", "2.0.0"], answer.clone());
    address.set(registry.reference(pin, "").repo).unwrap();
    let repo = if is_same_server { registry.url.clone() } else { Canned::with(&[], answer).url };
    let pulled = pull(&Charts::default(), &Reference { repo: repo.into(), chart: "web".into(), version: "".into() });
    assert!(pulled == expected || (!is_same_server && pulled.contains(expected)), "{pulled}");
}

#[rstest]
#[case("https://example.com/index.yaml", false, true)]
#[case("https://example.com/index.yaml", true, false)]
#[case("https://example.com:8443/index.yaml", false, false)]
#[case("https://charts.example.com/index.yaml", false, false)]
fn a_listed_registry_never_gets_the_credential_over_less(
    #[case] index: Url,
    #[case] plain_http: bool,
    #[case] is_shared: bool,
) {
    let charts = Charts::default();
    let registry = Registry::listed_by(&index, &charts, "example.com/web", &Access { plain_http, ..with_password() });
    assert_eq!(registry.unwrap().repository.access().authorization.is_some(), is_shared);
}

#[test]
fn signatures_are_found_on_every_page_of_the_referrers_api() {
    let bundle_type = "application/vnd.dev.sigstore.bundle.v0.3+json";
    let listed = Arc::<Mutex<Vec<serde_json::Value>>>::default();
    let referrers = listed.clone();
    let registry = Canned::with(&["1.0.0"], move |request| {
        let page = |index: usize| json!({"manifests": [referrers.lock()[index]]}).to_string().into_bytes();
        match request.target() {
            target if target.ends_with("?page=2") => Some(("200 OK".into(), page(1))),
            target if target.contains("/referrers/") => Some(("200 OK\r\nLink: <?page=2>; rel=next".into(), page(0))),
            _ => None,
        }
    });
    for (content, artifact_type) in [("a list of packages", "application/spdx+json"), ("a bundle", bundle_type)] {
        let layer = json!({"mediaType": bundle_type, "digest": registry.store("", content.into())});
        let manifest = registry.store("", json!({"layers": [layer]}).to_string().into());
        listed.lock().push(json!({"digest": manifest, "artifactType": artifact_type}));
    }
    let access = Access { plain_http: true, ..Access::default() };
    let reference = registry.reference("", "1.x");
    let located = Charts::default().locate(&reference, &access).unwrap();
    let stored = Charts::default().signatures(&reference, &located.digest, &access).unwrap();
    assert_eq!(stored.failure, None);
    assert!(matches!(&stored.found[..], [crate::StoredSignature::Bundle(bytes)] if bytes == b"a bundle"));
}

#[rstest]
#[case("oci://host:5000/team/web", Some("oci://host:5000/team/web@sha256:ab"))]
#[case("oci://me:pw@host/web:1.0.0", Some("oci://me:pw@host/web:1.0.0@sha256:ab"))]
#[case("oci://host/web@sha256:cd", Some("oci://host/web@sha256:ab"))]
#[case("oci://host/web?", None)]
#[case("oci://host/web#", None)]
#[case("https://host/web", None)]
fn a_digest_is_pinned_or_the_address_refused(#[case] repo: &str, #[case] expected: Option<&str>) {
    let reference = Reference { repo: repo.into(), chart: "web".into(), version: "1.0.0".into() };
    assert_eq!(reference.at_digest("sha256:ab").ok().map(|pinned| pinned.repo).as_deref(), expected);
}
