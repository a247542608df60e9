//! A git host with the status APIs of GitHub Enterprise Server and of GitLab, and with their refusals.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use fleet_e2e::*;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::net::TcpListener;

pub const APP_TOKEN: &str = "token-of-the-installation";
pub const PIPELINE: i64 = 77;

pub struct Host {
    pub url: String,
    /// Every path that ends in `.git` leads to this repository.
    repository: PathBuf,
    pub fault: Mutex<Option<ApiFault>>,
    pub requests: Mutex<Vec<Received>>,
}

#[derive(Clone)]
pub enum ApiFault {
    Hang,
    RateLimit { seconds: u64 },
    Redirect { to: String },
}

#[derive(Clone, Debug)]
pub struct Received {
    pub path: String,
    pub authorization: String,
    pub body: Value,
    pub time: Instant,
    pub is_accepted: bool,
}

impl Host {
    pub fn start(app: &App) -> Arc<Self> {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let repository = app.repo.folder.clone();
        let host = Arc::new(Self { url, repository, fault: Mutex::default(), requests: Mutex::default() });
        let router = Router::new().fallback(answer).with_state(host.clone());
        block_on(async { drop(tokio::spawn(async { axum::serve(listener, router).await })) });
        host
    }

    pub fn newest(&self, commit: &str) -> Option<Received> {
        self.requests.lock().iter().rfind(|request| request.is_accepted && request.path.ends_with(commit)).cloned()
    }

    /// Waits until the commit's newest status has this state, and these words in its description.
    #[track_caller]
    pub fn until_shows(&self, commit: &str, state: &str, words: &str) -> Received {
        let fits = |status: &Received| {
            status.body["state"] == state && status.body["description"].as_str().unwrap().contains(words)
        };
        until_some(&format!("the status {state}: {words}"), || self.newest(commit).filter(fits))
    }

    fn refusal(&self, path: &str, body: &Value) -> Option<(StatusCode, &'static str)> {
        let state = body["state"].as_str().unwrap_or_default();
        if path.starts_with("/api/v3/") {
            let is_valid = ["pending", "success", "failure", "error"].contains(&state)
                && body["description"].as_str().is_some_and(|text| text.chars().count() <= 140);
            return (!is_valid).then_some((StatusCode::UNPROCESSABLE_ENTITY, "Validation Failed"));
        }
        let before = self.newest(path).map(|status| status.body).unwrap_or_default();
        let message = match (before["state"].as_str().unwrap_or_default(), state) {
            ("pending" | "running", "pending") => "Cannot transition status via :enqueue",
            ("running", "running") => "Cannot transition status via :run from :running",
            (_, "pending" | "running" | "success" | "failed" | "canceled") => return None,
            _ => "state does not have a valid value",
        };
        Some((StatusCode::BAD_REQUEST, message))
    }
}

async fn answer(State(host): State<Arc<Host>>, mut request: Request) -> Response {
    let path = request.uri().to_string();
    if let Some((_, rest)) = path.split_once(".git/") {
        *request.uri_mut() = format!("/{}/{rest}", host.repository.file_name().unwrap().display()).parse().unwrap();
        return answer_as_git(host.repository.parent().unwrap(), request).await;
    }
    let authorization = request.headers().get("authorization").map_or("", |value| value.to_str().unwrap()).to_owned();
    if path == "/api/v3/app/installations/7/access_tokens" && authorization.starts_with("Bearer ey") {
        return (StatusCode::CREATED, json!({"token": APP_TOKEN}).to_string()).into_response();
    }
    let body = axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap();
    let body = serde_json::from_slice(&body).unwrap_or_default();
    let fault = host.fault.lock().clone();
    let refusal = host.refusal(&path, &body);
    let is_accepted = fault.is_none() && refusal.is_none();
    host.requests.lock().push(Received { path: path.clone(), authorization, body, time: Instant::now(), is_accepted });
    match (fault, refusal) {
        (Some(ApiFault::Hang), _) => std::future::pending().await,
        (Some(ApiFault::RateLimit { seconds }), _) => {
            (StatusCode::FORBIDDEN, [("retry-after", seconds.to_string())]).into_response()
        }
        (Some(ApiFault::Redirect { to }), _) => {
            (StatusCode::TEMPORARY_REDIRECT, [("location", to + &path)]).into_response()
        }
        (None, Some((status, message))) => (status, json!({"message": message}).to_string()).into_response(),
        (None, None) if path.starts_with("/api/v3/") => (StatusCode::CREATED, "{}").into_response(),
        (None, None) => (StatusCode::CREATED, json!({"pipeline_id": PIPELINE}).to_string()).into_response(),
    }
}
