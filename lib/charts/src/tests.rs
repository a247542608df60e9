//! Against canned servers. A real registry and `helm push` are tested end to end.

use std::io::Write;

use fleet_http::testing::serve;
use parking_lot::Mutex;
use rstest::rstest;
use tar::EntryType;

use super::*;

/// A status with any headers, and a body.
pub(crate) type Reply = (String, Vec<u8>);

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Entries are `name=content` or `name->target`.
pub(crate) fn tgz(entries: &[&str]) -> Vec<u8> {
    let mut builder = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for entry in entries {
        let mut header = tar::Header::new_old();
        let (name, content) = entry.split_once('=').unwrap_or_else(|| {
            let (name, target) = entry.split_once("->").unwrap();
            header.set_entry_type(EntryType::Symlink);
            header.set_link_name_literal(target).unwrap();
            (name, "")
        });
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

pub(crate) fn listing(files: &Files) -> Vec<String> {
    files.iter().map(|(name, content)| format!("{name}={}", String::from_utf8_lossy(content))).collect()
}

pub(crate) fn ok(body: impl Into<Vec<u8>>) -> Reply {
    ("200 OK".into(), body.into())
}

pub(crate) fn with_password() -> Access {
    Access { authorization: Some(Authorization::basic("me", "pw")), plain_http: true, ..Access::default() }
}

#[test]
fn links_within_an_archive_become_copies() {
    let files = archive::unpack(&tgz(&["./web/a=1", "web/ab=2", "web/b->a", "lib/c=3", "web/lib->../lib"])).unwrap();
    assert_eq!(listing(&files), ["lib/c=3", "web/a=1", "web/ab=2", "web/b=1", "web/lib/c=3"]);
}

#[rstest]
#[case::to_a_link(&["a->b", "b->c", "c=1"], &["a=1", "b=1", "c=1"])]
#[case::through_a_link(&["a->b/x", "b->c", "c/x=1"], &["a=1", "b/x=1", "c/x=1"])]
#[case::to_a_folder_with_a_link(&["a->b", "b/x=1", "b/y->x"], &["a/x=1", "a/y=1", "b/x=1", "b/y=1"])]
fn a_link_may_depend_on_a_later_one(#[case] entries: &[&str], #[case] expected: &[&str]) {
    assert_eq!(listing(&archive::unpack(&tgz(entries)).unwrap()), expected);
}

#[test]
fn a_circle_of_links_is_refused() {
    assert!(matches!(archive::unpack(&tgz(&["a->b", "b->a", "c=1"])), Err(Error::Escape(_))));
}

#[rstest]
fn no_entry_leaves_the_archive(
    #[values("../a=1", "web/../../a=1", "/a=1", r"..\a=1", "web/a->../../b", "a->/b", "a->gone")] entry: &str,
) {
    assert!(matches!(archive::unpack(&tgz(&["b=1", entry])), Err(Error::Escape(_))));
}

#[test]
fn links_cannot_multiply_an_archive_past_its_limits() {
    let links: Vec<_> = (0..40).map(|index| format!("web/copy{index}->.")).collect();
    let entries: Vec<_> = ["web/a=1"].into_iter().chain(links.iter().map(String::as_str)).collect();
    assert!(matches!(archive::unpack(&tgz(&entries)), Err(Error::TooLarge(_))));
}

#[test]
fn a_name_that_ends_in_a_slash_is_a_folder() {
    assert_eq!(listing(&archive::unpack(&tgz(&["./=", "web/=", "web/a=1"])).unwrap()), ["web/a=1"]);
}

#[test]
fn a_zip_is_unpacked_and_a_web_page_is_not() {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    zip.start_file("web/a", zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(b"1").unwrap();
    assert_eq!(listing(&archive::unpack(zip.finish().unwrap().get_ref()).unwrap()), ["web/a=1"]);
    assert!(matches!(archive::unpack("<html>".repeat(200).as_bytes()), Err(Error::BadArchive(_))));
}

#[test]
fn an_archive_url_takes_a_subfolder_and_a_checksum() {
    let archive = tgz(&["top/web/a=1", "top/other=2"]);
    let checksum = hex::encode(Sha256::digest(&archive));
    let url = serve(move |path, _| if path == "/a.tgz?key=1" { ok(archive.clone()) } else { ok(path) }).unwrap();
    let download = |checksum: &str| {
        let chart = format!("{url}a.tgz//top/web?checksum=sha256:{checksum}&key=1");
        Charts::default().download(&Reference { chart, ..Reference::default() }, &Access::default())
    };
    assert_eq!(listing(&download(&checksum).unwrap().files), ["a=1"]);
    assert_eq!(download("00").err(), Some(Error::Checksum { expected: "00".into(), actual: checksum }));
}

#[test]
fn a_chart_is_downloaded_once_and_its_credential_stays_with_the_repository() {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let recording = |body: Vec<u8>| {
        let requests = requests.clone();
        let answer = move |path: &str, credential: Option<&str>| {
            requests.lock().push(format!("{path} {}", credential.is_some()));
            ok(body.clone())
        };
        serve(answer).unwrap()
    };
    let archive = tgz(&["web/Chart.yaml=1"]);
    let digest = hex::encode(Sha256::digest(&archive));
    let elsewhere = recording(archive);
    let index = format!("entries: {{web: [{{version: 1.0.0, digest: '{digest}', urls: ['{elsewhere}web.tgz']}}]}}");
    let reference =
        Reference { repo: format!("{}stable/", recording(index.into())), chart: "web".into(), version: "1.x".into() };
    let charts = Charts::default();
    let session = charts.session();
    for charts in [&session, &session, &charts] {
        let chart = charts.download(&reference, &with_password()).unwrap();
        assert_eq!((chart.version.as_str(), listing(&chart.files)), ("1.0.0", vec!["web/Chart.yaml=1".into()]));
    }
    assert_eq!(*requests.lock(), ["/stable/index.yaml true", "/web.tgz false", "/stable/index.yaml true"]);
}

#[rstest]
fn a_bucket_may_compress_and_label_as_it_likes(
    #[values("200 OK", "200 OK\r\nContent-Encoding: gzip")] head: &'static str,
    #[values(true, false)] compresses: bool,
) {
    let archive = tgz(&["web/Chart.yaml=1"]);
    let stored = archive.clone();
    let repo = serve(move |path, _| {
        let body = match path {
            "/index.yaml?sig=x" => b"entries: {web: [{version: 1.0.0, urls: [web.tgz]}]}".as_slice(),
            "/web.tgz?sig=x" => &stored,
            _ => return ("403 No".into(), Vec::new()),
        };
        (head.into(), if compresses { gzip(body) } else { body.to_vec() })
    });
    let reference = Reference { repo: format!("{}?sig=x", repo.unwrap()), chart: "web".into(), ..Reference::default() };
    assert_eq!(*Charts::default().archive(&reference, &Access::default()).unwrap().bytes, archive);
}

#[test]
fn compressed_text_is_refused_if_it_is_cut_short_or_too_large() {
    let read = |bytes: &[u8], limit| {
        let text = compression::text(bytes, limit).and_then(std::io::read_to_string);
        text.map_err(|error| Error::from(compression::failure(&error)))
    };
    let compressed = gzip(&[b' '; 1000]);
    assert_eq!(read(&compressed, 1000).unwrap().len(), 1000);
    assert_eq!(read(&compressed, 999), Err(fleet_http::Error::TooLarge { bytes: 999 }.into()));
    assert_eq!(read(&compressed[..compressed.len() - 4], 1000), Err(fleet_http::Error::BadCompression.into()));
}

#[rstest]
fn a_signature_is_in_no_message(
    #[values("entries: {web: [{version: 1.0.0, urls: [a.tgz]}]}", "entries: {}", "")] index: &'static str,
) {
    let repo = serve(move |path, _| if path.contains("index") { ok(index) } else { ("403 No".into(), Vec::new()) });
    let repo = format!("{}?sig=a@hunter2", repo.unwrap());
    let reference = Reference { repo, chart: "web".into(), ..Reference::default() };
    let message = Charts::default().download(&reference, &Access::default()).err().unwrap().to_string();
    assert!(message.contains("127.0.0.1") && !message.contains("hunter2"), "{message}");
}

#[test]
fn a_rate_limit_is_obeyed() {
    let answers = Mutex::new(vec![ok("entries: {}"), ("429 Slow\r\nRetry-After: 600".into(), vec![])]);
    let repo = serve(move |_, _| answers.lock().pop().unwrap()).unwrap().to_string();
    let charts = Charts::default();
    for chart in ["web", "web", "db"] {
        let reference = Reference { repo: repo.clone(), chart: chart.into(), ..Reference::default() };
        assert!(charts.resolve(&reference, &Access::default()).unwrap_err().to_string().contains("rate limit"));
    }
}

#[test]
fn a_registry_is_read_with_a_token_and_through_all_pages() {
    let tokens = serve(|query, credential| match credential {
        Some(_) if query.contains("scope=repository%3Ateam%2Fweb%3Apull&service=charts") => ok(r#"{"token": "yes"}"#),
        _ => ok(r#"{"access_token": "guest"}"#),
    });
    let challenge = format!("401 No\r\nWWW-Authenticate: Bearer realm=\"{}\",service=\"charts\"", tokens.unwrap());
    let archive = tgz(&["web/Chart.yaml=1"]);
    let layer = serde_json::json!({
        "mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
        "digest": format!("sha256:{}", hex::encode(Sha256::digest(&archive))),
    });
    let registry = serve(move |path, credential| match path.trim_start_matches("/v2/team/web/") {
        _ if credential != Some("Bearer yes") => (challenge.clone(), vec![]),
        "tags/list" => {
            ("200 OK\r\nLink: <list?last=1>; rel=\"next\"".into(), r#"{"tags": ["1.0.0", "latest"]}"#.into())
        }
        "tags/list?last=1" => ok(r#"{"tags": ["1.1.0_build", "2.0.0"]}"#),
        "manifests/1.1.0_build" => ok(serde_json::json!({"layers": [layer]}).to_string()),
        _ => ok(archive.clone()),
    });
    let repo = format!("oci://{}/team/web", registry.unwrap().authority());
    let reference = Reference { repo, version: "^1".into(), ..Reference::default() };
    let chart = Charts::default().download(&reference, &with_password()).unwrap();
    assert_eq!((chart.version.as_str(), listing(&chart.files)), ("1.1.0+build", vec!["web/Chart.yaml=1".into()]));
    let anonymous = Charts::default().resolve(&reference, &Access { authorization: None, ..with_password() });
    assert!(matches!(anonymous, Err(Error::Transfer(fleet_http::Error::CredentialNeeded { .. }))));
}

#[test]
fn a_secret_gives_the_same_access_with_or_without_final_line_breaks() {
    let read = |pairs: &[(&str, &str)]| {
        Access::from_secret(&pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect())
    };
    assert!(read(&[("username", "me\n"), ("password", "pw\r\n"), ("basicHTTP", "True\n")]) == Ok(with_password()));
    assert_eq!(
        read(&[("password", "pw")]).err().unwrap().to_string(),
        "it has the key password but not the key username"
    );
}
