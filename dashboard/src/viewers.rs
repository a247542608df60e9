//! Whose rights a request is served with. Each viewer has a client and a snapshot of their own, and shares neither.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::http::{HeaderMap, StatusCode};
use fleet_client::Live;
use fleet_explain::Kind;
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::login::{Identity, Login};
use crate::permissions::Permissions;

/// An open page asks every five seconds, so the watches of a user who is silent for this long are ended.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// How soon a user sees a namespace that they have been given.
const NAMESPACES_INTERVAL: Duration = Duration::from_secs(30);
/// Each costs watches, and the memory of all that they may see.
const MOST_USERS: usize = 100;
const CONCURRENT_QUESTIONS: usize = 16;

pub struct Viewer {
    pub client: Client,
    pub live: Live,
    pub permissions: Permissions,
    /// As the login proxy names them.
    pub user: Option<String>,
    /// Cancelled when requests are no longer served from this viewer.
    pub retired: CancellationToken,
}

/// Why a request is not carried out.
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

pub enum Viewers {
    /// Everybody has the rights of the dashboard's own credentials.
    Owner(Arc<Viewer>),
    Users(Arc<Users>),
}

pub struct Users {
    login: Login,
    /// It has the dashboard's own rights, and only finds the namespaces that have sources.
    own_client: Client,
    namespace: Option<String>,
    sessions: Mutex<HashMap<Identity, Session>>,
    stop: CancellationToken,
}

struct Session {
    last_request: Instant,
    /// One user's requests wait here while their snapshot is read. Those of others do not.
    watches: Arc<tokio::sync::Mutex<Option<Watches>>>,
}

struct Watches {
    viewer: Arc<Viewer>,
    namespaces: Vec<Option<String>>,
    namespaces_checked: Instant,
}

impl Drop for Watches {
    fn drop(&mut self) {
        self.viewer.retired.cancel();
    }
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = if fleet_client::is_forbidden(&error) { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
        Self::new(status, fleet_client::describe(&error))
    }
}

impl Viewer {
    async fn start(
        client: Client,
        namespaces: Vec<Option<String>>,
        user: Option<String>,
        retired: CancellationToken,
    ) -> Result<Arc<Self>> {
        let live = Live::start_in(client.clone(), namespaces).await?;
        Ok(Arc::new(Self { client, live, permissions: Permissions::default(), user, retired }))
    }
}

impl Viewers {
    pub async fn start(
        client: Client,
        namespace: Option<String>,
        login: Option<Login>,
        stop: CancellationToken,
    ) -> Result<Self> {
        let Some(login) = login else {
            return Ok(Self::Owner(Viewer::start(client, vec![namespace], None, stop).await?));
        };
        login.check()?;
        let users = Arc::new(Users { login, own_client: client, namespace, sessions: Mutex::default(), stop });
        tokio::spawn(users.stop.clone().run_until_cancelled_owned(users.clone().end_idle_sessions()));
        Ok(Self::Users(users))
    }

    pub async fn of_request(&self, headers: &HeaderMap) -> Result<Arc<Viewer>, Refusal> {
        match self {
            Self::Owner(viewer) => Ok(viewer.clone()),
            Self::Users(users) => {
                let identity = users.login.identify(headers).map_err(|why| Refusal::new(StatusCode::FORBIDDEN, why))?;
                // Reading a large hub can take longer than a browser waits, and must not start over each time.
                tokio::spawn(users.clone().viewer(identity)).await?
            }
        }
    }
}

impl Users {
    async fn viewer(self: Arc<Self>, identity: Identity) -> Result<Arc<Viewer>, Refusal> {
        let session = self.session(&identity)?;
        let mut current = session.lock().await;
        if let Some(watches) = &*current
            && watches.namespaces_checked.elapsed() < NAMESPACES_INTERVAL
        {
            return Ok(watches.viewer.clone());
        }

        let client = self.login.client_for(&identity)?;
        let namespaces = match (self.namespaces_of(&client).await, &*current) {
            (Ok(namespaces), _) => namespaces,
            // The hub is out of reach, which the page says by itself.
            (Err(error), Some(watches)) if !fleet_client::is_forbidden(&error) => watches.namespaces.clone(),
            (Err(error), _) => return Err(error.into()),
        };
        if let Some(watches) = &mut *current
            && watches.namespaces == namespaces
        {
            watches.namespaces_checked = Instant::now();
            return Ok(watches.viewer.clone());
        }

        *current = None;
        if namespaces.is_empty() {
            let message = format!("{} may not list the GitRepos of any namespace that has a source.", identity.user);
            return Err(Refusal::new(StatusCode::FORBIDDEN, message));
        }
        let viewer = Viewer::start(client, namespaces.clone(), Some(identity.user), self.stop.child_token()).await?;
        *current = Some(Watches { viewer: viewer.clone(), namespaces, namespaces_checked: Instant::now() });
        Ok(viewer)
    }

    fn session(&self, identity: &Identity) -> Result<Arc<tokio::sync::Mutex<Option<Watches>>>, Refusal> {
        let mut sessions = self.sessions.lock();
        if sessions.len() >= MOST_USERS && !sessions.contains_key(identity) {
            let message = format!("The dashboard serves {MOST_USERS} users at a time. Try again in two minutes.");
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        let new_session = || Session { last_request: Instant::now(), watches: Arc::default() };
        let session = sessions.entry(identity.clone()).or_insert_with(new_session);
        session.last_request = Instant::now();
        Ok(session.watches.clone())
    }

    /// All that the dashboard shows, or else those namespaces with sources that the user may see.
    async fn namespaces_of(&self, client: &Client) -> Result<Vec<Option<String>>> {
        if fleet_client::may_view(client, self.namespace.as_deref()).await? {
            return Ok(vec![self.namespace.clone()]);
        }
        if self.namespace.is_some() {
            return Ok(Vec::new());
        }
        let mut candidates = BTreeSet::new();
        for kind in [Kind::GitRepo, Kind::HelmOp] {
            let sources = fleet_client::select(&self.own_client, None, kind, "").await?;
            candidates.extend(sources.into_iter().map(|source| source.key.namespace.to_string()));
        }
        let questions = stream::iter(candidates).map(|namespace| async move {
            let is_allowed = fleet_client::may_view(client, Some(&namespace)).await?;
            anyhow::Ok((namespace, is_allowed))
        });
        let answers: Vec<_> = questions.buffered(CONCURRENT_QUESTIONS).try_collect().await?;
        Ok(answers.into_iter().filter(|(_, is_allowed)| *is_allowed).map(|(namespace, _)| Some(namespace)).collect())
    }

    async fn end_idle_sessions(self: Arc<Self>) {
        loop {
            sleep(IDLE_TIME / 4).await;
            self.sessions.lock().retain(|_, session| session.last_request.elapsed() < IDLE_TIME);
        }
    }
}
