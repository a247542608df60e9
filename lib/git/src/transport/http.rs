//! git's smart HTTP protocol: one GET for the refs, then a POST for each step of a fetch or push.

use std::io::Read;

use fleet_http::{Authorization, Http, Request, Response, Tls, may_share_credential, redact};
use url::Url;

use super::Channel;
use crate::{Access, Credential, Error, Git};

/// Where the POSTs go: the listing may have been redirected, as happens when a repository is renamed.
#[derive(Clone)]
pub(super) struct Endpoint {
    http: Http,
    url: Url,
    /// `git-upload-pack` or `git-receive-pack`.
    program: &'static str,
    tls: Tls,
    authorization: Option<Authorization>,
}

pub(super) struct Exchange {
    endpoint: Endpoint,
    request: Vec<u8>,
    response: Option<Response>,
}

pub(super) fn advertise(
    git: &Git,
    repository: &Url,
    program: &'static str,
    access: &Access,
) -> Result<(Endpoint, Exchange), Error> {
    let http = &git.0.http;
    let mut url = repository.clone();
    let written = Authorization::take_from(&mut url);
    let has_only_a_user = access.credential.is_none() && written.is_some() && repository.password().is_none();
    let authorization = match &access.credential {
        None => written,
        Some(Credential::Http(authorization)) => Some(authorization.clone()),
        Some(Credential::GitHubApp(app)) => Some(git.0.tokens.get(http, app, &url, &access.tls)?),
        Some(Credential::SshKey(_)) => return Err(Error::KeyOverHttp),
    };
    url.set_path(&format!("{}/info/refs", repository.path().trim_end_matches('/')));
    url.set_query(Some(&format!("service={program}")));
    let mut response = request_refs(http, &url, &access.tls, authorization.clone())?;
    // A user without a password is a token, or only the name that a host's clone button adds to a public address.
    if has_only_a_user && response.status() == 401 {
        let anonymous = request_refs(http, &url, &access.tls, None)?;
        if anonymous.status() == 200 {
            response = anonymous;
        }
    }
    let response = response.success()?;
    let media_type = response.header("content-type").unwrap_or_default().to_lowercase();
    if !media_type.starts_with(&format!("application/x-{program}")) {
        let url = redact(repository.as_str());
        return Err(if lists_refs_as_text(response) { Error::DumbServer { url } } else { Error::NotGit { url } });
    }
    let endpoint = Endpoint {
        http: http.clone(),
        url: response.url().join(&format!("../{program}")).map_err(|_| Error::BadAddress)?,
        program,
        tls: access.tls.clone(),
        authorization: if response.is_authenticated() && may_share_credential(repository, response.url()) {
            authorization
        } else {
            None
        },
    };
    Ok((endpoint.clone(), Exchange { endpoint, request: Vec::new(), response: Some(response) }))
}

fn request_refs(http: &Http, url: &Url, tls: &Tls, authorization: Option<Authorization>) -> Result<Response, Error> {
    let request = Request::get(url.clone(), tls, authorization);
    // A cache on the way would answer with the refs of an earlier poll.
    let headers = &[("pragma", "no-cache"), ("cache-control", "no-cache")];
    Ok(http.send(Request { headers, ..request })?)
}

/// A server of plain files has a line for each ref: the commit, a tab and the name.
fn lists_refs_as_text(mut response: Response) -> bool {
    let mut start = [0; 41];
    response.read_exact(&mut start).is_ok() && start[..40].iter().all(u8::is_ascii_hexdigit) && start[40] == b'\t'
}

impl Endpoint {
    pub(super) fn exchange(self) -> Exchange {
        Exchange { endpoint: self, request: Vec::new(), response: None }
    }

    fn post(&self, body: Vec<u8>) -> Result<Response, fleet_http::Error> {
        let content_type = format!("application/x-{}-request", self.program);
        let accept = format!("application/x-{}-result", self.program);
        let headers = &[("content-type", content_type.as_str()), ("accept", accept.as_str())];
        let request = Request::get(self.url.clone(), &self.tls, self.authorization.clone());
        self.http.send(Request { headers, body: Some(body), ..request })?.success()
    }
}

impl Channel for Exchange {
    fn send(&mut self, data: &[u8]) -> Result<(), Error> {
        self.request.extend_from_slice(data);
        Ok(())
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize, Error> {
        let response = match &mut self.response {
            Some(response) => response,
            None => self.response.insert(self.endpoint.post(std::mem::take(&mut self.request))?),
        };
        let failed =
            |error| fleet_http::Error::inside(&error).map_or_else(|| Error::Git(error.to_string()), Error::from);
        response.read(buffer).map_err(failed)
    }
}
