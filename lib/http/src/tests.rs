use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use rstest::rstest;

use super::*;

/// Serves `answer(path, has_credential)`, which gives the status line, headers and body.
fn serve(answer: impl Fn(&str, bool) -> String + Send + 'static) -> Url {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let credential = head.iter().any(|line| line.starts_with("authorization:"));
            let answer = answer(head[0].split(' ').nth(1).unwrap(), credential);
            write!(stream, "HTTP/1.0 {answer}").ok();
        }
    });
    url
}

fn get(limits: Limits, url: Url) -> Result<String, Error> {
    let credential = Authorization::basic("user", "hunter2");
    let response = Http::new(limits).send(Request::get(url, &Tls::default(), Some(credential)))?;
    Ok(String::from_utf8(response.success()?.bytes(u64::MAX)?).unwrap())
}

fn echo_after_one_redirect(path: &str, credential: bool) -> String {
    match path {
        "/" => "302 Found\r\nLocation: /echo\r\n\r\n".into(),
        _ => format!("200 OK\r\n\r\n{credential}"),
    }
}

#[test]
fn a_credential_follows_redirects_only_within_its_server() {
    let other = serve(echo_after_one_redirect);
    assert_eq!(get(Limits::default(), other.clone()).unwrap(), "true");
    let first = serve(move |_, _| format!("302 Found\r\nLocation: {other}\r\n\r\n"));
    assert_eq!(get(Limits::default(), first).unwrap(), "false");
}

#[rstest]
#[case("401 Unauthorized\r\n\r\n", "refused the credential (401 Unauthorized)")]
#[case("429 Too Many Requests\r\nRetry-After: 7\r\n\r\n", "rate limit")]
#[case("403 Forbidden\r\nX-RateLimit-Remaining: 0\r\n\r\n", "rate limit")]
#[case("404 hunter2\r\n\r\nhunter2", "answered 404 Not Found")]
#[case("302 Found\r\nLocation: /\r\n\r\n", "redirects without end")]
#[case("200 OK\r\n\r\nmore than ten bytes", "larger than the limit")]
fn each_failure_has_its_own_message(#[case] answer: &'static str, #[case] expected: &str) {
    let url = serve(move |_, _| answer.into()).join("?token=hunter2").unwrap();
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
