//! Blocking HTTP for git and chart servers.
//!
//! Each request brings its own trust and credential. A credential never follows a redirect to another server and
//! never appears in an error. `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` are honoured.

mod causes;
pub mod compression;
mod error;
mod limits;
mod proxy;
#[doc(hidden)]
pub mod testing;
mod tls;

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::*;
use parking_lot::Mutex;
use reqwest::Method;
use reqwest::blocking::Client;
use reqwest::header::{AUTHORIZATION, LOCATION};
use url::Url;

pub use error::{Error, server_of};
pub use fleet_gocompat::url::redact;
pub use limits::{Limits, Meter};
pub use proxy::{Proxies, parse_proxy};
pub use tls::{Tls, crypto_provider};

const MAX_REDIRECTS: usize = 10;
/// Each client owns a thread, so those for certificates that were rotated away must not pile up.
const MAX_CLIENTS: usize = 32;
/// For a rate limit that names no end.
const USUAL_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// Sends requests, keeping connections open between them. Its calls block: keep them off async tasks.
#[derive(Clone)]
pub struct Http {
    limits: Limits,
    proxies: Arc<Proxies>,
    clients: Arc<Mutex<HashMap<Tls, Client>>>,
}

/// A GET, or a POST when it has a body.
pub struct Request<'a> {
    pub url: Url,
    pub tls: &'a Tls,
    pub authorization: Option<Authorization>,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: Option<Vec<u8>>,
}

impl<'a> Request<'a> {
    pub fn get(url: Url, tls: &'a Tls, authorization: Option<Authorization>) -> Self {
        Self { url, tls, authorization, headers: &[], body: None }
    }
}

/// The value of an `Authorization` header. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Authorization(String);

impl Authorization {
    pub fn basic(username: &str, password: &str) -> Self {
        Self(format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{password}"))))
    }

    pub fn bearer(token: &str) -> Self {
        Self(format!("Bearer {token}"))
    }

    /// Removes the `user:password@` of a URL and returns it.
    pub fn take_from(url: &mut Url) -> Option<Self> {
        if url.username().is_empty() && url.password().is_none() {
            return None;
        }
        let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let pair: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
        // Both fail only for a URL without a host, which has no user either.
        url.set_username("").and(url.set_password(None)).ok()?;
        Some(Self(format!("Basic {}", BASE64_STANDARD.encode(pair))))
    }
}

impl Default for Http {
    fn default() -> Self {
        Self::new(Limits::default())
    }
}

impl Http {
    pub fn new(limits: Limits) -> Self {
        Self { limits, proxies: Arc::new(Proxies::from_environment()), clients: Arc::default() }
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Sends the request and follows redirects. Any status is a response: see [`Response::success`].
    pub fn send(&self, request: Request) -> Result<Response, Error> {
        let method = if request.body.is_some() { Method::POST } else { Method::GET };
        self.exchange(&method, request)
    }

    /// As [`Self::send`], for the headers alone.
    pub fn head(&self, request: Request) -> Result<Response, Error> {
        self.exchange(&Method::HEAD, request)
    }

    /// As [`Self::send`], to store the body at the URL.
    pub fn put(&self, request: Request) -> Result<Response, Error> {
        self.exchange(&Method::PUT, request)
    }

    pub fn delete(&self, request: Request) -> Result<Response, Error> {
        self.exchange(&Method::DELETE, request)
    }

    fn exchange(&self, method: &Method, request: Request) -> Result<Response, Error> {
        let Request { mut url, tls, authorization, headers, body } = request;
        let client = self.client(tls)?;
        let mut authorization = Authorization::take_from(&mut url).or(authorization);
        let first = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            // The client would take a proxy that cannot be used for none.
            self.proxies.for_url(&url)?;
            let mut builder = client.request(method.clone(), url.clone());
            if let Some(body) = &body {
                builder = builder.body(body.clone());
            }
            for (name, value) in headers {
                builder = builder.header(*name, *value);
            }
            if let Some(Authorization(value)) = &authorization {
                builder = builder.header(AUTHORIZATION, value);
            }
            let inner = builder.send().map_err(|error| causes::transfer_error(&error, &url, self.limits))?;
            let Some(mut next) = redirect_target(&inner) else {
                return Ok(Response {
                    inner,
                    authenticated: authorization.is_some(),
                    meter: Meter::start(self.limits),
                });
            };
            if url.scheme() == "https" && next.scheme() != "https" {
                return Err(Error::InsecureRedirect { url: redact(url.as_str()) });
            }
            // Dropped for good, or another server could send it back to a path of its own choice.
            if !may_share_credential(&url, &next) {
                authorization = None;
            }
            authorization = Authorization::take_from(&mut next).or(authorization);
            url = next;
        }
        Err(Error::RedirectLoop { url: redact(first.as_str()) })
    }

    fn client(&self, tls: &Tls) -> Result<Client, Error> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(tls) {
            return Ok(client.clone());
        }
        let proxies = self.proxies.clone();
        let client = Client::builder()
            .proxy(reqwest::Proxy::custom(move |url| proxies.for_url(url).ok().flatten()))
            .tls_backend_preconfigured(tls.config()?)
            .redirect(reqwest::redirect::Policy::none())
            // Some git hosts serve the git protocol only to agents whose name starts with `git/`.
            .user_agent(concat!("git/2.0 (fleet-rs ", env!("CARGO_PKG_VERSION"), ")"))
            // The blocking client applies this to each read, not to the whole transfer.
            .timeout(self.limits.silence)
            .build()
            .map_err(|error| Error::Setup(causes::root_cause(&error)))?;
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        clients.insert(tls.clone(), client.clone());
        Ok(client)
    }
}

fn redirect_target(response: &reqwest::blocking::Response) -> Option<Url> {
    if !matches!(response.status().as_u16(), 301 | 302 | 303 | 307 | 308) {
        return None;
    }
    // Some servers do not escape the letters outside ASCII in a file's name.
    let location = str::from_utf8(response.headers().get(LOCATION)?.as_bytes()).ok()?;
    response.url().join(location).ok()
}

/// Whether a credential meant for `from` may go to `to`: the same server, or its upgrade from HTTP to HTTPS.
pub fn may_share_credential(from: &Url, to: &Url) -> bool {
    let has_default_ports = from.port().is_none() && to.port().is_none();
    let is_upgrade = from.scheme() == "http" && to.scheme() == "https" && has_default_ports;
    from.origin() == to.origin() || (is_upgrade && from.host() == to.host())
}

/// An answer whose body is read within the limits. A failed read holds an [`Error`]: see [`Error::inside`].
pub struct Response {
    inner: reqwest::blocking::Response,
    authenticated: bool,
    meter: Meter,
}

impl Response {
    pub fn status(&self) -> u16 {
        self.inner.status().as_u16()
    }

    /// Where the answer came from, after redirects.
    pub fn url(&self) -> &Url {
        self.inner.url()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.inner.headers().get(name)?.to_str().ok()
    }

    /// Each line of a header that may be repeated.
    pub fn header_lines(&self, name: &str) -> impl Iterator<Item = &str> {
        self.inner.headers().get_all(name).iter().filter_map(|value| value.to_str().ok())
    }

    /// Whether the request still had its credential after all redirects.
    pub fn is_authenticated(&self) -> bool {
        self.authenticated
    }

    /// Turns a status other than 2xx into the error that names its cause.
    pub fn success(self) -> Result<Self, Error> {
        let status = self.inner.status();
        if status.is_success() {
            return Ok(self);
        }
        let url = redact(self.url().as_str());
        let status_text = status.to_string();
        let server = server_of(self.url());
        let named_wait = self.retry_after();
        let retry_after = named_wait.unwrap_or(USUAL_WAIT).min(LONGEST_WAIT);
        // GitHub announces its limits with 403.
        let exhausted = named_wait.is_some() || self.header("x-ratelimit-remaining") == Some("0");
        Err(match status.as_u16() {
            429 => Error::RateLimited { server, retry_after },
            403 if exhausted => Error::RateLimited { server, retry_after },
            503 if named_wait.is_some() => Error::Unavailable { server, retry_after },
            401 | 403 if self.authenticated => Error::CredentialRefused { url, status: status_text },
            401 | 403 => Error::CredentialNeeded { url, status: status_text },
            _ => Error::Status { url, status: status_text },
        })
    }

    /// `Retry-After` gives seconds or a date. A date is read by the server's clock, if the answer shows that.
    fn retry_after(&self) -> Option<Duration> {
        if let Ok(seconds) = self.header("retry-after")?.parse() {
            return Some(Duration::from_secs(seconds));
        }
        let time_of = |header| httpdate::parse_http_date(self.header(header)?).ok();
        let now = time_of("date").unwrap_or_else(SystemTime::now);
        Some(time_of("retry-after")?.duration_since(now).unwrap_or_default())
    }

    /// Marks the request's token as one that anybody gets, so that a refusal asks for a credential.
    pub fn anonymous(self) -> Self {
        Self { authenticated: false, ..self }
    }

    /// Refuses a body beyond this size, at once if its length is announced.
    pub fn limit(mut self, bytes: u64) -> Result<Self, Error> {
        self.meter.lower_size_limit(bytes);
        self.meter.check_size(self.inner.content_length().unwrap_or(0)).map(|()| self)
    }

    /// The whole body, refused beyond `limit` bytes.
    pub fn bytes(self, limit: u64) -> Result<Vec<u8>, Error> {
        let mut response = self.limit(limit)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.next_chunk(&mut [0; 32 * 1024])? {
            body.extend_from_slice(chunk);
        }
        Ok(body)
    }

    fn next_chunk<'a>(&mut self, buffer: &'a mut [u8]) -> Result<Option<&'a [u8]>, Error> {
        let count = self
            .inner
            .read(buffer)
            .map_err(|error| causes::transfer_error(&error, self.inner.url(), self.meter.limits()))?;
        self.meter.add(count)?;
        Ok(buffer.get(..count).filter(|chunk| !chunk.is_empty()))
    }
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.next_chunk(buffer).map_err(io::Error::other)?.map_or(0, <[u8]>::len))
    }
}

#[cfg(test)]
mod tests;
