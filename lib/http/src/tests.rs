use std::net::TcpListener;
use std::time::Duration;

use rstest::rstest;

use super::testing::serve;
use super::*;

fn get(limits: Limits, url: Url) -> Result<String, Error> {
    let credential = Authorization::basic("user", "hunter2");
    let response = Http::new(limits).send(Request::get(url, &Tls::default(), Some(credential)))?;
    Ok(String::from_utf8(response.success()?.bytes(u64::MAX)?).unwrap())
}

fn echo_after_one_redirect(path: &str, credential: Option<&str>) -> (String, Vec<u8>) {
    match path {
        "/" => ("302 Found\r\nLocation: /echo".into(), vec![]),
        _ => ("200 OK".into(), credential.is_some().to_string().into()),
    }
}

#[test]
fn a_credential_follows_redirects_only_within_its_server() {
    let other = serve(echo_after_one_redirect).unwrap();
    assert_eq!(get(Limits::default(), other.clone()).unwrap(), "true");
    let first = serve(move |_, _| (format!("302 Found\r\nLocation: {other}"), vec![])).unwrap();
    assert_eq!(get(Limits::default(), first).unwrap(), "false");
}

#[rstest]
#[case("401 Unauthorized", "refused the credential (401 Unauthorized)")]
#[case("429 Too Many Requests\r\nRetry-After: 7", "rate limit")]
#[case("403 Forbidden\r\nX-RateLimit-Remaining: 0", "rate limit")]
#[case("404 hunter2", "answered 404 Not Found")]
#[case("302 Found\r\nLocation: /", "redirects without end")]
#[case("200 OK", "larger than the limit")]
fn each_failure_has_its_own_message(#[case] answer: &'static str, #[case] expected: &str) {
    let url =
        serve(move |_, _| (answer.into(), "the secret is hunter2".into())).unwrap().join("?token=hunter2").unwrap();
    let message = get(Limits { bytes: 10, ..Limits::default() }, url).unwrap_err().to_string();
    assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
}

#[test]
fn a_server_that_hangs_is_given_up() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
    let limits = Limits { silence: Duration::from_millis(50), ..Limits::default() };
    assert!(matches!(get(limits, url), Err(Error::Silent { .. })));
}

#[rstest]
#[case("https://user:secret@example.com/a.git", "https://example.com/a.git")]
#[case("https://token@example.com/a?sshkey=secret", "https://example.com/a")]
#[case("https://user:se/c?r@et@example.com/a", "https://example.com/a")]
#[case("git::https://user:secret@example.com/a//b", "git::https://example.com/a//b")]
#[case("git@example.com:team/a.git", "example.com:team/a.git")]
#[case("oci://user:secret@example.com/a@sha256:00", "oci://example.com/a")]
fn addresses_lose_their_secrets(#[case] address: &str, #[case] expected: &str) {
    assert_eq!(redact(address), expected);
}
