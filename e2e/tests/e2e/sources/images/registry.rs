//! A registry on loopback that has only tags and manifests, and notes what it is asked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use fleet_crds::names::sha256;
use fleet_e2e::*;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::net::TcpListener;

const PAGE_SIZE: usize = 2;
const RETRY_AFTER: Duration = Duration::from_secs(3);

pub struct Registry {
    pub address: String,
    pub state: Arc<Mutex<Contents>>,
}

#[derive(Default)]
pub struct Contents {
    /// Every image has these.
    pub tags: Vec<String>,
    pub wants_credential: bool,
    pub is_rate_limited: bool,
    /// The requests for the first page of tags.
    pub listings: usize,
    pub credentials: Vec<String>,
    /// Those that came well within a wait that was asked for.
    pub early_requests: usize,
    pub refusals: Vec<Instant>,
}

impl Registry {
    pub fn start(tags: &[&str]) -> Self {
        let tags = tags.iter().map(|tag| (*tag).to_owned()).collect();
        let state = Arc::new(Mutex::new(Contents { tags, ..Contents::default() }));
        let router = Router::new().fallback(answer).with_state(state.clone());
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        block_on(async { drop(tokio::spawn(async { axum::serve(listener, router).await })) });
        Self { address, state }
    }

    pub fn image(&self) -> String {
        format!("{}/shop/web", self.address)
    }

    pub fn push(&self, tag: &str) {
        self.state.lock().tags.push(tag.to_owned());
    }

    pub fn listings(&self) -> usize {
        self.state.lock().listings
    }

    /// Gives the hub the time to do what it should not.
    #[track_caller]
    pub fn until_scanned_twice(&self) {
        let before = self.listings();
        until("the registry is asked again", || self.listings() > before + 2);
    }
}

pub fn platform_digest(tag: &str) -> String {
    format!("sha256:{}", sha256(tag))
}

pub fn index_digest(tag: &str) -> String {
    format!("sha256:{}", sha256(index(tag)))
}

fn index(tag: &str) -> String {
    json!({"schemaVersion": 2, "manifests": [{"digest": platform_digest(tag)}]}).to_string()
}

async fn answer(State(state): State<Arc<Mutex<Contents>>>, request: Request) -> Response {
    let mut state = state.lock();
    // Requests that were under way at the first refusal could not know of it.
    let is_early = |refused: &Instant| (RETRY_AFTER / 3..RETRY_AFTER * 5 / 6).contains(&refused.elapsed());
    state.early_requests += usize::from(state.refusals.last().is_some_and(is_early));
    if state.is_rate_limited {
        state.refusals.push(Instant::now());
        return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", RETRY_AFTER.as_secs().to_string())]).into_response();
    }
    match request.headers().get("authorization") {
        Some(credential) => state.credentials.push(credential.to_str().unwrap().to_owned()),
        None if state.wants_credential => {
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"test\"")]).into_response();
        }
        None => {}
    }
    let path = request.uri().path();
    if let Some((_, wanted)) = path.split_once("/manifests/") {
        return match state.tags.iter().find(|tag| *tag == wanted || index_digest(tag) == wanted) {
            Some(tag) => ([("docker-content-digest", index_digest(tag))], index(tag)).into_response(),
            None => StatusCode::NOT_FOUND.into_response(),
        };
    }
    let start = request.uri().query().and_then(|query| query.strip_prefix("from=")?.parse().ok()).unwrap_or(0);
    state.listings += usize::from(start == 0);
    let page = json!({"tags": Vec::from_iter(state.tags.iter().skip(start).take(PAGE_SIZE))}).to_string();
    let next = start + PAGE_SIZE;
    if next >= state.tags.len() {
        return page.into_response();
    }
    ([("link", format!("<{path}?from={next}>; rel=\"next\""))], page).into_response()
}
