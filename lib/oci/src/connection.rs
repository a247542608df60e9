//! Requests to one repository of a registry, which meet its challenges.

use fleet_http::{Authorization, Http, Request, Response, compression, may_share_credential, server_of};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::challenge::Challenge;
use crate::{Access, Address, Error};

const MAX_JSON_SIZE: u64 = 4 << 20;

/// One repository of a registry.
pub struct Repository<'a> {
    http: &'a Http,
    base: Url,
    name: String,
    access: Access,
    /// What the last challenge asked for.
    authorization: Option<Authorization>,
}

#[derive(Clone, Copy)]
pub(crate) enum Method<'a> {
    Get,
    Head,
    Post,
    Put(Body<'a>),
    Delete,
}

#[derive(Clone, Copy)]
pub(crate) struct Body<'a> {
    pub media_type: &'a str,
    pub bytes: &'a [u8],
}

impl<'a> Repository<'a> {
    /// A credential in the address goes before that of `access`.
    pub fn new(http: &'a Http, address: &Address, access: &Access) -> Self {
        let authorization = address.authorization.clone().or_else(|| access.authorization.clone());
        let access = Access { authorization, ..access.clone() };
        Self { http, base: address.base.clone(), name: address.name.clone(), access, authorization: None }
    }

    /// `/v2/<name>/` on the registry.
    pub fn base(&self) -> &Url {
        &self.base
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn access(&self) -> &Access {
        &self.access
    }

    pub(crate) fn url(&self, path: &str) -> Result<Url, Error> {
        self.base.join(path).map_err(|_| Error::BadAddress(path.to_owned()))
    }

    /// Each request may meet one challenge, since a token expires, and may cover only the request that it was for.
    pub(crate) fn send(&mut self, method: Method, url: &Url, accept: &str) -> Result<Response, Error> {
        let response = self.send_once(method, url, accept)?;
        // A server that we were redirected to has no say in where the credential goes.
        if response.status() != 401 || response.url().origin() != self.base.origin() {
            return Ok(response);
        }
        let authorization = match Challenge::bearer(response.header_lines("www-authenticate")) {
            Some(challenge) => Some(self.token(&challenge)?),
            None => self.access.authorization.clone(),
        };
        if authorization == self.authorization {
            return Ok(response);
        }
        self.authorization = authorization;
        self.send_once(method, url, accept)
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, response: Response) -> Result<T, Error> {
        serde_json::from_slice(&text(response)?).map_err(|_| self.fault("does not answer as an OCI registry"))
    }

    /// An error that names the registry, followed by these words.
    pub fn fault(&self, fault: &'static str) -> Error {
        Error::Registry { server: server_of(&self.base), fault }
    }

    fn send_once(&self, method: Method, url: &Url, accept: &str) -> Result<Response, Error> {
        // A registry may direct an upload to another server.
        let authorization = if may_share_credential(&self.base, url) { self.authorization.clone() } else { None };
        let request = Request::get(url.clone(), &self.access.tls, authorization);
        let request = Request { headers: &[("accept", accept)], ..request };
        let response = match method {
            Method::Get => self.http.send(request)?,
            Method::Head => self.http.head(request)?,
            // Some servers refuse a POST that does not state its length.
            Method::Post => {
                self.http.send(Request { headers: &[("content-length", "0")], body: Some(Vec::new()), ..request })?
            }
            Method::Put(Body { media_type, bytes }) => {
                let headers = &[("content-type", media_type)];
                self.http.put(Request { headers, body: Some(bytes.to_vec()), ..request })?
            }
            Method::Delete => self.http.delete(request)?,
        };
        Ok(if self.access.authorization.is_some() { response } else { response.anonymous() })
    }

    /// The service that the registry names gets the credential in its stead, as Docker Hub's and GitLab's must.
    fn token(&self, challenge: &Challenge) -> Result<Authorization, Error> {
        #[derive(Deserialize)]
        struct TokenResponse {
            token: Option<String>,
            access_token: Option<String>,
        }
        let url = challenge.token_url(&self.base, &self.name);
        let url = url.ok_or_else(|| self.fault("names no HTTPS service for its tokens"))?;
        let response = self.http.send(Request::get(url, &self.access.tls, self.access.authorization.clone()))?;
        let answer: TokenResponse = self.json(response)?;
        let token = [answer.token, answer.access_token].into_iter().flatten().find(|token| !token.is_empty());
        token.map(|token| Authorization::bearer(&token)).ok_or_else(|| self.fault("granted no token"))
    }
}

/// The body of an answer that should be JSON.
pub(crate) fn text(response: Response) -> Result<Vec<u8>, Error> {
    let body = response.success()?.bytes(MAX_JSON_SIZE)?;
    Ok(compression::plain(&body, MAX_JSON_SIZE)?)
}
