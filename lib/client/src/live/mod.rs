//! A snapshot that watches keep current, and that says so when they cannot.

mod writer;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use fleet_crds::{Bundle, GitRepo};
use fleet_explain::{Controller, Kind, Snapshot};
use fleet_runtime::Cache;
use futures::future::{join, join_all, try_join_all};
use jiff::{SignedDuration, Timestamp};
use kube::Client;
use kube::api::ListParams;
use kube::runtime::watcher::Config;
use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::writer::{SnapshotWriter, Watch, store_cluster, store_deployment};
use crate::load::bundles_in;
use crate::{access, api_resource, describe, dynamic_api, is_forbidden, liveness};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(6);
/// A watch goes on after its right is withdrawn, so the rights are asked for again.
const RIGHTS_INTERVAL: Duration = Duration::from_secs(10);
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const LIST_TIMEOUT: Duration = Duration::from_secs(300);
/// A longer gap between two probes means that this machine slept, and its connections may be dead.
const LONGEST_GAP: SignedDuration = SignedDuration::from_secs(20);
/// To list more than these takes the API server most of a second.
const MANY_DEPLOYMENTS: i64 = 2000;

/// What to watch.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// `None` is every namespace.
    pub namespace: Option<String>,
    /// Also BundleDeployments and Events, which are many.
    pub detailed: bool,
}

/// The hub is out of reach or its controller has stopped, so the snapshot is as it was then.
#[derive(Clone, Debug, PartialEq)]
pub struct Outage {
    pub since: Timestamp,
    pub cause: String,
    /// Only the controller has stopped. The snapshot knows that, and calls nothing Ready.
    pub hub_answers: bool,
}

impl std::fmt::Display for Outage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let what = if self.hub_answers { "the controller has stopped" } else { "connection lost" };
        write!(formatter, "{what}: {}", self.cause)
    }
}

/// The watches end when this is dropped.
pub struct Live {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    client: Client,
    /// `None` stands for every namespace.
    namespaces: Vec<Option<String>>,
    detailed: bool,
    snapshot: RwLock<Arc<RwLock<Snapshot>>>,
    lost: RwLock<Option<Outage>>,
    changed: watch::Sender<()>,
    lacks_details: watch::Sender<bool>,
}

/// One set of watches, with the snapshot that they fill.
struct Session {
    snapshot: Arc<RwLock<Snapshot>>,
    git_repos: Vec<Cache<GitRepo>>,
    watches: Vec<Box<dyn Watch>>,
}

impl Live {
    /// Returns once everything has been listed.
    pub async fn start(client: Client, scope: Scope) -> Result<Self> {
        let shared = Shared::new(client, vec![scope.namespace], scope.detailed);
        let session = shared.connect().await?;
        Ok(Self { _task: AbortOnDropHandle::new(tokio::spawn(shared.clone().stay_connected(session))), shared })
    }

    /// As [`Live::start`] with details, and with several namespaces in one snapshot. For a large fleet it returns
    /// before the details are listed: see [`Live::until_complete`].
    pub async fn start_in(client: Client, namespaces: Vec<Option<String>>) -> Result<Self> {
        let shared = Shared::new(client, namespaces, true);
        let mut session = shared.watch_summaries().await?;
        let deployments: i64 = session.snapshot.read().bundles.values().map(|it| it.status.summary.desired_ready).sum();
        let is_large = deployments > MANY_DEPLOYMENTS;
        if is_large {
            shared.lacks_details.send_replace(true);
        } else {
            shared.watch_details(&mut session).await?;
        }
        shared.publish(&session).await;
        let task = tokio::spawn(shared.clone().complete_and_stay_connected(session));
        Ok(Self { _task: AbortOnDropHandle::new(task), shared })
    }

    /// Whether deployments and Events are still being listed, so that only the hub's summaries tell of them.
    pub fn lacks_details(&self) -> bool {
        *self.shared.lacks_details.borrow()
    }

    /// Returns once they are listed, or the hub is known to be out of reach.
    pub async fn until_complete(&self) {
        let _ = self.shared.lacks_details.subscribe().wait_for(|lacks_details| !lacks_details).await;
    }

    /// Changes wait while `look` runs.
    pub fn read<T>(&self, look: impl FnOnce(&Snapshot) -> T) -> T {
        let snapshot = self.shared.snapshot.read().clone();
        look(&snapshot.read())
    }

    pub fn lost(&self) -> Option<Outage> {
        self.shared.lost.read().clone()
    }

    /// Wakes on each change of the snapshot or of the connection.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.shared.changed.subscribe()
    }
}

impl Shared {
    fn new(client: Client, namespaces: Vec<Option<String>>, detailed: bool) -> Arc<Self> {
        Arc::new(Self {
            client,
            namespaces,
            detailed,
            snapshot: RwLock::default(),
            lost: RwLock::default(),
            changed: watch::Sender::new(()),
            lacks_details: watch::Sender::new(false),
        })
    }

    async fn complete_and_stay_connected(self: Arc<Self>, mut session: Session) {
        if *self.lacks_details.borrow() {
            let since = Timestamp::now();
            let failure = self.watch_details(&mut session).await.err();
            if let Some(error) = &failure {
                self.note_failure(since, error);
            }
            self.lacks_details.send_replace(false);
            self.changed.send_replace(());
            if failure.is_some() {
                session = self.reconnect(since).await;
            }
        }
        self.stay_connected(session).await;
    }

    /// After an outage everything is listed anew, and only then called current: a watch that lost its peer without
    /// notice looks just like a quiet one.
    async fn stay_connected(self: Arc<Self>, mut session: Session) {
        loop {
            let (since, error) = self.until_broken(&session).await;
            drop(session);
            self.note_failure(since, &error);
            session = self.reconnect(since).await;
        }
    }

    async fn reconnect(&self, since: Timestamp) -> Session {
        loop {
            match self.connect().await {
                Ok(session) => return session,
                Err(error) => self.note_failure(since, &error),
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    fn note_failure(&self, since: Timestamp, error: &anyhow::Error) {
        if is_forbidden(error) {
            self.forget_snapshot();
        }
        self.set_lost(Some(Outage { since, cause: describe(error), hub_answers: false }));
    }

    /// What was read with a right is not shown once that is withdrawn.
    fn forget_snapshot(&self) {
        *self.snapshot.write() = Arc::default();
    }

    fn set_lost(&self, lost: Option<Outage>) {
        if std::mem::replace(&mut *self.lost.write(), lost.clone()) != lost {
            self.changed.send_replace(());
        }
    }

    /// Gives the last time that all was well, and what went wrong after it.
    async fn until_broken(&self, session: &Session) -> (Timestamp, anyhow::Error) {
        let mut failures = Vec::new();
        let mut rights_checked = Instant::now();
        loop {
            let last_healthy = Timestamp::now();
            self.note_unreadable(session);
            sleep(PROBE_INTERVAL).await;
            if let Err(error) = self.probe(PROBE_TIMEOUT).await {
                return (last_healthy, error);
            }
            if Timestamp::now().duration_since(last_healthy) > LONGEST_GAP {
                return (last_healthy, anyhow!("this machine was asleep"));
            }
            if self.detailed && rights_checked.elapsed() > RIGHTS_INTERVAL {
                rights_checked = Instant::now();
                if self.has_lost_a_right(session).await {
                    self.forget_snapshot();
                    return (last_healthy, anyhow!("your rights have changed"));
                }
            }
            self.publish(session).await;
            // One failure of a watch is routine.
            let latest = session.git_repos.iter().filter_map(Cache::last_failure).max();
            failures.extend(latest.filter(|latest| failures.last() != Some(latest)));
            failures.retain(|failure| failure.elapsed() < Duration::from_secs(30));
            if failures.len() >= 3 {
                return (last_healthy, anyhow!("watching gitrepos keeps failing; is the verb `watch` allowed?"));
            }
        }
    }

    fn note_unreadable(&self, session: &Session) {
        let unreadable: Vec<_> = session.watches.iter().flat_map(|watch| watch.unreadable()).collect();
        if session.snapshot.read().unreadable != unreadable {
            session.snapshot.write().unreadable = unreadable;
            self.changed.send_replace(());
        }
    }

    async fn has_lost_a_right(&self, session: &Session) -> bool {
        let listed: Vec<_> = session.watches.iter().filter_map(|watch| watch.listed()).collect();
        let mut questions = Vec::new();
        for (resource, namespace) in &listed {
            questions.push(access::may_list(&self.client, resource, *namespace));
        }
        let answers = timeout(PROBE_TIMEOUT, join_all(questions)).await.unwrap_or_default();
        answers.iter().any(|answer| matches!(answer, Ok(false)))
    }

    /// Makes the session's snapshot the current one, with what the Lease says now.
    async fn publish(&self, session: &Session) {
        let liveness = liveness::read(&self.client).await;
        if session.snapshot.write().set_liveness(liveness) {
            self.changed.send_replace(());
        }
        *self.snapshot.write() = session.snapshot.clone();
        self.set_lost(match liveness.controller {
            Controller::Stopped { since } => {
                let cause = format!("no controller has led since {since:.0}; run `fleetctl doctor`");
                Some(Outage { since, cause, hub_answers: true })
            }
            Controller::Running | Controller::Unknown => None,
        });
    }

    async fn probe(&self, limit: Duration) -> Result<()> {
        let namespace = self.namespaces.first().and_then(Option::as_deref);
        let api = dynamic_api(&self.client, namespace, &api_resource(Kind::GitRepo));
        let answer = timeout(limit, api.list_metadata(&ListParams::default().limit(1))).await;
        answer.map_err(|_| anyhow!("the hub does not answer"))?.map(drop).context("cannot list gitrepos")
    }

    async fn connect(&self) -> Result<Session> {
        let mut session = self.watch_summaries().await?;
        if self.detailed {
            self.watch_details(&mut session).await?;
        }
        self.publish(&session).await;
        Ok(session)
    }

    /// Everything but deployments and Events.
    async fn watch_summaries(&self) -> Result<Session> {
        self.probe(FIRST_ANSWER_TIMEOUT).await?;
        let mut session = Session { snapshot: Arc::default(), git_repos: Vec::new(), watches: Vec::new() };
        let mut listings = Vec::new();
        for namespace in &self.namespaces {
            listings.push(self.watch_namespace(&session.snapshot, namespace.as_deref()));
        }
        let listed = timeout(LIST_TIMEOUT, try_join_all(listings)).await.context("the hub's lists do not end")??;
        for (git_repos, watches) in listed {
            session.git_repos.push(git_repos);
            session.watches.extend(watches);
        }
        Ok(session)
    }

    async fn watch_details(&self, session: &mut Session) -> Result<()> {
        let writer = &SnapshotWriter { snapshot: &session.snapshot, client: &self.client, changed: &self.changed };
        let mut listings = Vec::new();
        for namespace in self.namespaces.iter().map(Option::as_deref) {
            let by_bundle = Config::default().labels(&bundles_in(namespace)).any_semantic();
            let about_fleet =
                Config::default().fields(&format!("involvedObject.apiVersion={}", fleet_crds::API_VERSION));
            listings.push(join(
                writer.watch(None, by_bundle, |same| same, store_deployment),
                writer.objects(namespace, about_fleet, |same| same, |snapshot| &mut snapshot.events),
            ));
        }
        let listed = timeout(LIST_TIMEOUT, join_all(listings)).await.context("the hub's lists do not end")?;
        for (deployments, events) in listed {
            session.watches.push(Box::new(deployments));
            session.watches.push(Box::new(events));
        }
        Ok(())
    }

    async fn watch_namespace(
        &self,
        snapshot: &Arc<RwLock<Snapshot>>,
        namespace: Option<&str>,
    ) -> Result<(Cache<GitRepo>, Vec<Box<dyn Watch>>)> {
        let writer = SnapshotWriter { snapshot, client: &self.client, changed: &self.changed };
        let all = Config::default;
        let by_bundle = || all().labels(&bundles_in(namespace));
        let without_files = |mut bundle: Bundle| {
            bundle.spec.resources = Vec::new();
            bundle
        };
        let (git_repos, helm_ops, bundles, clusters, groups, removals) = tokio::join!(
            writer.objects(namespace, all(), |same| same, |snapshot| &mut snapshot.git_repos),
            writer.objects(namespace, all(), |same| same, |snapshot| &mut snapshot.helm_ops),
            writer.objects(namespace, all(), without_files, |snapshot| &mut snapshot.bundles),
            writer.watch(namespace, all(), |same| same, store_cluster),
            writer.objects(namespace, all(), |same| same, |snapshot| &mut snapshot.groups),
            writer.objects(None, by_bundle(), |same| same, |snapshot| &mut snapshot.removals),
        );
        let Some(git_repo_cache) = git_repos.cache.clone() else { bail!("the hub refuses to list gitrepos") };
        let watches: Vec<Box<dyn Watch>> = vec![
            Box::new(git_repos),
            Box::new(helm_ops),
            Box::new(bundles),
            Box::new(clusters),
            Box::new(groups),
            Box::new(removals),
        ];
        Ok((git_repo_cache, watches))
    }
}
