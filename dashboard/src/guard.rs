//! Who may ask, and what a browser may do with the answer.
//!
//! The Host check stops a page elsewhere that points its own name at 127.0.0.1. The token stops other users of this
//! machine. The Origin check stops a page elsewhere, another port included, from acting with the cookie.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use subtle::ConstantTimeEq;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer` a browser would send a form's Origin as `null`.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub struct Guard {
    address: SocketAddr,
    proxy_hosts: Vec<String>,
    /// `None` behind a proxy.
    token: Option<String>,
}

#[derive(Debug, PartialEq)]
enum Decision {
    Admit,
    /// The address has the token, which is to move into a cookie.
    Welcome,
    Refuse(StatusCode, &'static str),
}

impl Guard {
    pub fn new(address: SocketAddr, proxy_hosts: Vec<String>) -> Self {
        let token = proxy_hosts.is_empty().then(|| hex::encode(rand::random::<[u8; 16]>()));
        Self { address, proxy_hosts, token }
    }

    pub fn link(&self) -> String {
        let query = self.token.as_ref().map(|token| format!("?token={token}")).unwrap_or_default();
        format!("http://{}/{query}", self.address)
    }

    /// Cookies are shared by all ports of a host, so two dashboards need two names.
    fn cookie_name(&self) -> String {
        format!("fleet-token-{}", self.address.port())
    }

    /// Any port will do, so that a tunnel may use another.
    fn is_own(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host();
        let is_loopback = name.trim_matches(['[', ']']).parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        is_loopback || name == "localhost" || self.proxy_hosts.iter().any(|known| known.eq_ignore_ascii_case(name))
    }

    fn decide(&self, method: &Method, uri: &Uri, headers: &HeaderMap) -> Decision {
        let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        let Some(host) = text(header::HOST).filter(|host| self.is_own(host)) else {
            return Decision::Refuse(StatusCode::FORBIDDEN, "The dashboard is not served under this host name.");
        };
        let same_origin =
            text(header::ORIGIN).map(|origin| origin.split_once("://").is_some_and(|(_, rest)| rest == host));
        let only_reads = [Method::GET, Method::HEAD].contains(method);
        if !same_origin.unwrap_or(only_reads) {
            return Decision::Refuse(StatusCode::FORBIDDEN, "The request comes from another site.");
        }
        let Some(token) = &self.token else { return Decision::Admit };
        let holds_token = |pair: &str, name: &str| {
            pair.trim()
                .split_once('=')
                .is_some_and(|(key, value)| key == name && bool::from(value.as_bytes().ct_eq(token.as_bytes())))
        };
        if only_reads && uri.query().unwrap_or_default().split('&').any(|pair| holds_token(pair, "token")) {
            return Decision::Welcome;
        }
        // Other programs' cookies come along, and need not be ASCII.
        let cookies = headers.get_all(header::COOKIE).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
        let name = self.cookie_name();
        if cookies.into_iter().any(|line| line.split(';').any(|pair| holds_token(pair, &name))) {
            return Decision::Admit;
        }
        Decision::Refuse(
            StatusCode::UNAUTHORIZED,
            "Open the link that `fleetctl dashboard` printed: it holds the token.",
        )
    }

    /// Takes the token out of the address bar, and so out of the history and of screenshots.
    fn welcome(&self, uri: &Uri) -> Response {
        let cookie = format!(
            "{}={}; Path=/; HttpOnly; SameSite=Lax",
            self.cookie_name(),
            self.token.as_deref().unwrap_or_default()
        );
        let rest: Vec<_> =
            uri.query().unwrap_or_default().split('&').filter(|pair| !pair.starts_with("token=")).collect();
        let query = if rest.is_empty() { String::new() } else { format!("?{}", rest.join("&")) };
        ([(header::SET_COOKIE, cookie)], Redirect::to(&(local_path(uri) + &query))).into_response()
    }
}

/// The path in a form that no browser reads as another host.
pub fn local_path(uri: &Uri) -> String {
    format!("/{}", uri.path().trim_start_matches(['/', '\\']))
}

pub async fn check(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.decide(request.method(), request.uri(), request.headers()) {
        Decision::Admit => next.run(request).await,
        Decision::Welcome => guard.welcome(request.uri()),
        Decision::Refuse(status, message) => (status, message).into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    const HOST: &str = "host: 127.0.0.1:7000";
    const COOKIE: &str = "cookie: theme=é; fleet-token-7000=right";

    fn guard(proxy_hosts: &[&str]) -> Guard {
        let guard = Guard::new(([127, 0, 0, 1], 7000).into(), proxy_hosts.iter().map(ToString::to_string).collect());
        Guard { token: guard.token.as_ref().map(|_| "right".to_owned()), ..guard }
    }

    fn status(guard: &Guard, request: &str, headers: &[&str]) -> u16 {
        let (method, uri) = request.split_once(' ').unwrap();
        let headers = headers.iter().map(|line| line.split_once(": ").unwrap());
        let headers =
            headers.map(|(name, value)| (name.parse().unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap()));
        match guard.decide(&method.parse().unwrap(), &uri.parse().unwrap(), &headers.collect()) {
            Decision::Admit => 200,
            Decision::Welcome => 303,
            Decision::Refuse(status, _) => status.as_u16(),
        }
    }

    #[rstest]
    #[case::the_link("GET /?token=right", &[HOST], 303)]
    #[case::the_cookie("GET /map", &[HOST, COOKIE], 200)]
    #[case::through_a_tunnel("GET /", &["host: localhost:9", COOKIE], 200)]
    #[case::no_token("GET /events", &[HOST], 401)]
    #[case::wrong_token("GET /?token=righ", &[HOST], 401)]
    #[case::another_dashboards_cookie("GET /", &[HOST, "cookie: fleet-token-7001=right"], 401)]
    #[case::foreign_host("GET /?token=right", &["host: localhost.example:7000"], 403)]
    #[case::no_host("GET /", &[COOKIE], 403)]
    #[case::own_form("POST /a", &[HOST, COOKIE, "origin: http://127.0.0.1:7000"], 200)]
    #[case::form_on_another_port("POST /a", &[HOST, COOKIE, "origin: http://127.0.0.1:7001"], 403)]
    #[case::form_in_a_sandbox("POST /a", &[HOST, COOKIE, "origin: null"], 403)]
    #[case::form_without_origin("POST /a", &[HOST, COOKIE], 403)]
    #[case::script_elsewhere("GET /events", &[HOST, COOKIE, "origin: http://127.0.0.1:7001"], 403)]
    fn on_loopback(#[case] request: &str, #[case] headers: &[&str], #[case] expected: u16) {
        assert_eq!(status(&guard(&[]), request, headers), expected);
    }

    #[rstest]
    #[case("host: Fleet.example.com", 200)]
    #[case("host: other.example.com", 403)]
    fn behind_a_proxy(#[case] host: &str, #[case] expected: u16) {
        assert_eq!(status(&guard(&["fleet.example.com"]), "GET /", &[host]), expected);
    }

    #[rstest]
    #[case("/map?group=env&token=right", "/map?group=env")]
    #[case("//other.example/?token=right", "/other.example/")]
    fn the_token_leaves_the_address(#[case] asked: &str, #[case] sent_to: &str) {
        assert_eq!(guard(&[]).welcome(&asked.parse().unwrap()).headers()[header::LOCATION], sent_to);
    }
}
