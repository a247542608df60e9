//! Sets one status through the API of GitHub, GitLab, Gitea or Forgejo. Its calls block.
//!
//! No failure quotes what a server has answered or where it has redirected to, since either could repeat the token.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fleet_crds::{CommitState, CommitStatus, GitProvider};
use fleet_git::GitHubAppTokens;
use fleet_http::{Authorization, Error, Http, Limits, Request, Response, Tls, server_of};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use url::Url;

use super::access::{Access, Credential};
use super::schedule::{Failure, Scope};

const TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES: u64 = 1 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

pub struct Hosts {
    http: Http,
    app_tokens: GitHubAppTokens,
    /// Until when each API wants to be left alone. A rate limit holds for all GitRepos that share the credential.
    pauses: Mutex<HashMap<(Url, Credential), Instant>>,
}

/// The address at which one commit's statuses are set.
struct Endpoint<'a> {
    http: &'a Http,
    url: Url,
    tls: &'a Tls,
    authorization: Authorization,
}

/// What a host says to a request that it has understood.
enum Answer {
    Created(Value),
    Rejected { status: u16, body: String },
}

impl Hosts {
    pub fn new() -> Self {
        let http = Http::new(Limits { silence: TIMEOUT, duration: TIMEOUT, bytes: ANSWER_BYTES });
        Self { http, app_tokens: GitHubAppTokens::default(), pauses: Mutex::default() }
    }

    /// Returns the GitLab pipeline in which the status is now pending.
    pub fn set_status(&self, access: &Access, name: &str, status: &CommitStatus) -> Result<Option<i64>, Failure> {
        let account = (access.project.api.clone(), access.credential.clone());
        let now = Instant::now();
        self.pauses.lock().retain(|_, end| *end > now);
        if let Some(end) = self.pauses.lock().get(&account) {
            return Err(asked_to_wait(&server_of(&account.0), end.saturating_duration_since(now)));
        }
        let outcome = self.request(access, name, status);
        if let Err(Failure { scope: Scope::Host, retry_after, .. }) = &outcome {
            if let Some(wait) = retry_after {
                self.pauses.lock().insert(account, Instant::now() + *wait);
            } else if let Credential::App(app) = &access.credential {
                self.app_tokens.forget(app);
            }
        }
        outcome
    }

    fn request(&self, access: &Access, name: &str, status: &CommitStatus) -> Result<Option<i64>, Failure> {
        let endpoint = Endpoint {
            http: &self.http,
            url: access.project.status_url(&status.commit),
            tls: &access.tls,
            authorization: self.authorization(access)?,
        };
        let answer = match access.project.provider {
            GitProvider::GitLab => set_at_gitlab(&endpoint, name, status)?,
            provider => {
                let state = state_name(provider, status.state);
                endpoint.post(&json!({"context": name, "state": state, "description": status.description}))?
            }
        };
        match answer {
            Answer::Created(created) if status.state == CommitState::Pending => Ok(created["pipeline_id"].as_i64()),
            Answer::Created(_) => Ok(None),
            Answer::Rejected { status: code, body } => Err(rejection(&endpoint.url, &status.commit, code, &body)),
        }
    }

    fn authorization(&self, access: &Access) -> Result<Authorization, Failure> {
        let app = match &access.credential {
            Credential::Token(authorization) => return Ok(authorization.clone()),
            Credential::App(app) => app,
        };
        match self.app_tokens.token(&self.http, app, &access.project.api, &access.tls) {
            Ok(token) => Ok(Authorization::bearer(&token)),
            Err(fleet_git::Error::Transfer(error)) => Err(transfer_failure(&access.project.api, &error)),
            Err(error) => Err(Failure::of_host(error)),
        }
    }
}

fn state_name(provider: GitProvider, state: CommitState) -> &'static str {
    match (state, provider) {
        (CommitState::Pending, _) => "pending",
        (CommitState::Success, _) => "success",
        (CommitState::Failure, GitProvider::GitLab) => "failed",
        (CommitState::Failure, _) => "failure",
        (CommitState::Canceled, GitProvider::GitLab) => "canceled",
        // It has no neutral state, and a success would let through what was never deployed.
        (CommitState::Canceled, GitProvider::GitHub) => "error",
        (CommitState::Canceled, GitProvider::Gitea | GitProvider::Forgejo) => "warning",
    }
}

/// At GitLab a status is a job, whose description changes only with its state. That goes from pending to running to
/// an end, and never back. A request after the end makes a new job, which replaces the old one.
fn set_at_gitlab(endpoint: &Endpoint, name: &str, status: &CommitStatus) -> Result<Answer, Failure> {
    // Without the ID, a pipeline that has begun since would get the result, and the first would stay open.
    let mut pipeline = status.sent.as_ref().and_then(|sent| sent.pipeline);
    let mut set = |state: &str| {
        loop {
            let mut body = json!({"name": name, "state": state, "description": status.description});
            if !status.reference.is_empty() {
                body["ref"] = json!(status.reference);
            }
            if let Some(pipeline) = pipeline {
                body["pipeline_id"] = json!(pipeline);
            }
            match endpoint.post(&body) {
                // The pipeline may have been deleted.
                Ok(Answer::Rejected { status: 404, .. }) if pipeline.is_some() => pipeline = None,
                outcome => return outcome,
            }
        }
    };
    let is_refused_transition = |answer: &Answer| matches!(answer, Answer::Rejected { status: 400, body } if body.contains("Cannot transition"));

    let answer = set(state_name(GitProvider::GitLab, status.state))?;
    if status.state != CommitState::Pending || !is_refused_transition(&answer) {
        return Ok(answer);
    }
    let answer = set("running")?;
    if !is_refused_transition(&answer) {
        return Ok(answer);
    }
    match set("canceled")? {
        Answer::Created(_) => set("pending"),
        rejected => Ok(rejected),
    }
}

impl Endpoint<'_> {
    fn post(&self, body: &Value) -> Result<Answer, Failure> {
        let server = server_of(&self.url);
        let request = Request {
            headers: &[("Content-Type", "application/json"), ("Accept", "application/json")],
            body: Some(body.to_string().into()),
            ..Request::get(self.url.clone(), self.tls, Some(self.authorization.clone()))
        };
        let response = self.http.send(request).map_err(|error| transfer_failure(&self.url, &error))?;
        if !response.is_authenticated() {
            return Err(Failure::of_host(format!("{server} redirects to another server, which gets no token")));
        }
        match response.status() {
            201 => {
                let body = response.bytes(ANSWER_BYTES).unwrap_or_default();
                Ok(Answer::Created(serde_json::from_slice(&body).unwrap_or_default()))
            }
            // Gitea answers 500 for a commit that it no longer has.
            status @ (400 | 404 | 409 | 422 | 500) => {
                let body = response.bytes(ANSWER_BYTES).unwrap_or_default();
                Ok(Answer::Rejected { status, body: String::from_utf8_lossy(&body).into_owned() })
            }
            _ => Err(response_failure(&server, response)),
        }
    }
}

fn response_failure(server: &str, response: Response) -> Failure {
    let status = response.status();
    let reset = rate_limit_reset(&response);
    match response.success().err().and_then(|error| error.retry_after()) {
        Some(wait) => asked_to_wait(server, reset.map_or(wait, |reset| reset.max(wait))),
        None if [401, 403].contains(&status) => {
            Failure::of_host(format!("{server} refused the credential ({status}); it must be allowed to set statuses"))
        }
        None => Failure::of_host(format!("{server} answered with the status {status}")),
    }
}

/// GitHub names the end of its hourly limit in this way, and not in `Retry-After`.
fn rate_limit_reset(response: &Response) -> Option<Duration> {
    if response.header("x-ratelimit-remaining")? != "0" {
        return None;
    }
    let end = Timestamp::from_second(response.header("x-ratelimit-reset")?.parse().ok()?).ok()?;
    Some(Duration::try_from(end.duration_since(Timestamp::now())).ok()?.min(LONGEST_WAIT))
}

fn asked_to_wait(server: &str, wait: Duration) -> Failure {
    let cause = format!("{server} has asked for a pause, as it does at its rate limit");
    Failure { scope: Scope::Host, cause, retry_after: Some(wait) }
}

fn transfer_failure(url: &Url, error: &Error) -> Failure {
    let server = server_of(url);
    if let Some(wait) = error.retry_after() {
        return asked_to_wait(&server, wait);
    }
    Failure::of_host(match error {
        Error::InsecureRedirect { .. } | Error::RedirectLoop { .. } => {
            format!("{server} redirects where it cannot be followed")
        }
        Error::Untrusted { .. } => format!("{error}; put the server's authority into caBundle"),
        _ => error.to_string(),
    })
}

fn rejection(url: &Url, commit: &str, status: u16, body: &str) -> Failure {
    let server = server_of(url);
    if body.contains("maximum number of statuses") {
        let cause = format!("{server} takes no more statuses of this name for commit {commit:.12}");
        return Failure { scope: Scope::Commit, cause, retry_after: Some(LONGEST_WAIT) };
    }
    let remedy = if status == 404 { "; check the provider, and that the credential may write there" } else { "" };
    let cause = format!("{server} answered with the status {status} for commit {commit:.12}{remedy}");
    Failure { scope: Scope::Commit, cause, retry_after: None }
}
