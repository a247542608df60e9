//! Blocking HTTP for git and chart servers.
//!
//! Each request brings its own trust and credential. A credential never follows a redirect to another server and
//! never appears in an error. `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` are honoured.

mod error;
mod limits;
#[doc(hidden)]
pub mod testing;
mod tls;

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;

use base64::prelude::*;
use parking_lot::Mutex;
use reqwest::blocking::Client;
use reqwest::header::{AUTHORIZATION, LOCATION};
use url::Url;

pub use error::{Error, redact, server_of};
pub use limits::{Limits, Meter};
pub use tls::Tls;

const MAX_REDIRECTS: usize = 10;
/// Each client owns a thread, so those for certificates that were rotated away must not pile up.
const MAX_CLIENTS: usize = 32;

/// Sends requests, keeping connections open between them. Its calls block: keep them off async tasks.
#[derive(Clone, Default)]
pub struct Http {
    limits: Limits,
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

impl Http {
    pub fn new(limits: Limits) -> Self {
        Self { limits, clients: Arc::default() }
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Sends the request and follows redirects. Any status is a response: see [`Response::success`].
    pub fn send(&self, request: Request) -> Result<Response, Error> {
        let Request { mut url, tls, authorization, headers, body } = request;
        let client = self.client(tls)?;
        let authorization = Authorization::take_from(&mut url).or(authorization);
        let first = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut builder = match &body {
                Some(body) => client.post(url.clone()).body(body.clone()),
                None => client.get(url.clone()),
            };
            for (name, value) in headers {
                builder = builder.header(*name, *value);
            }
            let authorization = authorization.as_ref().filter(|_| may_share_credential(&first, &url));
            if let Some(Authorization(value)) = authorization {
                builder = builder.header(AUTHORIZATION, value);
            }
            let inner = builder.send().map_err(|error| Error::of_transfer(&error, &url, self.limits))?;
            let location = inner.headers().get(LOCATION).filter(|_| inner.status().is_redirection());
            let Some(next) = location.and_then(|location| url.join(location.to_str().ok()?).ok()) else {
                return Ok(Response {
                    inner,
                    authenticated: authorization.is_some(),
                    meter: Meter::start(self.limits),
                });
            };
            if url.scheme() == "https" && next.scheme() != "https" {
                return Err(Error::InsecureRedirect { url: redact(url.as_str()) });
            }
            url = next;
        }
        Err(Error::RedirectLoop { url: redact(first.as_str()) })
    }

    fn client(&self, tls: &Tls) -> Result<Client, Error> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(tls) {
            return Ok(client.clone());
        }
        let client = Client::builder()
            .tls_backend_preconfigured(tls.config()?)
            .redirect(reqwest::redirect::Policy::none())
            // Some git hosts serve the git protocol only to agents whose name starts with `git/`.
            .user_agent(concat!("git/2.0 (fleet-rs ", env!("CARGO_PKG_VERSION"), ")"))
            // The blocking client applies this to each read, not to the whole transfer.
            .timeout(self.limits.silence)
            .build()
            .map_err(|error| Error::Setup(error::root_cause(&error)))?;
        if clients.len() >= MAX_CLIENTS {
            clients.clear();
        }
        clients.insert(tls.clone(), client.clone());
        Ok(client)
    }
}

/// Whether a credential meant for `from` may go to `to`: the same server, or its upgrade from HTTP to HTTPS.
pub fn may_share_credential(from: &Url, to: &Url) -> bool {
    let upgrade = (from.scheme(), from.port(), to.scheme(), to.port()) == ("http", None, "https", None);
    from.origin() == to.origin() || (upgrade && from.host() == to.host())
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

    /// Turns a status other than 2xx into the error that names its cause.
    pub fn success(self) -> Result<Self, Error> {
        let status = self.inner.status();
        if status.is_success() {
            return Ok(self);
        }
        let (url, status_text) = (redact(self.url().as_str()), status.to_string());
        let retry_after = self.header("retry-after").and_then(|seconds| seconds.parse().ok());
        // GitHub announces its limits with 403.
        let exhausted = retry_after.is_some() || self.header("x-ratelimit-remaining") == Some("0");
        Err(match status.as_u16() {
            429 => Error::RateLimited { server: server_of(self.url()), retry_after },
            403 if exhausted => Error::RateLimited { server: server_of(self.url()), retry_after },
            401 | 403 if self.authenticated => Error::CredentialRefused { url, status: status_text },
            401 | 403 => Error::CredentialNeeded { url, status: status_text },
            _ => Error::Status { url, status: status_text },
        })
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
        let (mut response, mut body) = (self.limit(limit)?, Vec::new());
        while let Some(chunk) = response.next_chunk(&mut [0; 32 * 1024])? {
            body.extend_from_slice(chunk);
        }
        Ok(body)
    }

    fn next_chunk<'a>(&mut self, buffer: &'a mut [u8]) -> Result<Option<&'a [u8]>, Error> {
        let count = self
            .inner
            .read(buffer)
            .map_err(|error| Error::of_transfer(&error, self.inner.url(), self.meter.limits()))?;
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
