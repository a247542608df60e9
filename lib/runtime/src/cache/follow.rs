//! Lists and watches for a cache.
//!
//! A watch is resumed only after it has ended in the regular way. After any outage the cache lists again, because
//! etcd may have been restored meanwhile: the old version then names another moment, or one that is yet to come, and
//! the API server accepts either. kube's `watcher` resumes regardless, and hides the version of a list.

use std::convert::Infallible;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet_crds::Key;
use futures::TryStreamExt;
use kube::api::{ListParams, VersionMatch, WatchEvent, WatchParams};
use kube::runtime::watcher::{Config, ListSemantic};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::task::coop::consume_budget;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::entries::Entries;
use super::guard::Guard;
use super::page::Page;
use super::{Phase, Shared, version_of};
use crate::{backoff, describe};

const LONGEST_RECONNECT_DELAY: Duration = Duration::from_secs(10);
/// Failures further apart than this are separate outages.
const OUTAGE_GAP: Duration = Duration::from_secs(60);
/// Keeps a server that ends each watch at once from being asked without a pause.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// For clients that have no limits of their own. The API server ends a watch within five minutes.
const LONGEST_WATCH: Duration = Duration::from_secs(320);

pub struct Follower<K, V> {
    shared: Arc<Shared<K, V>>,
    api: Api<Guard<K>>,
    config: Config,
    /// The version up to which the server has sent every change.
    position: String,
    failures: u32,
}

impl<K, V> Follower<K, V>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    pub fn new(shared: Arc<Shared<K, V>>, api: Api<Guard<K>>, config: Config) -> Self {
        Self { shared, api, config, position: String::new(), failures: 0 }
    }

    pub async fn run(mut self) {
        loop {
            let version = match self.list().await {
                Ok(version) => version,
                Err(error) => {
                    self.note_refusal(&error);
                    self.pause_after(&error).await;
                    continue;
                }
            };
            if self.is_restored(&version) {
                warn!(kind = %K::kind(&()), "the API server has gone back in time, as after a restore of etcd");
                if let Some(restored) = self.shared.restored.get() {
                    restored.cancel();
                    return;
                }
            }
            self.position = version;
            self.shared.change(Entries::end_list);
            self.shared.phase.send_replace(Phase::Listed);
            self.watch_until_outage().await;
        }
    }

    /// Returns the version of the list, which readers see only after `end_list`.
    async fn list(&self) -> kube::Result<String> {
        let mut parameters = ListParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            limit: self.config.page_size,
            ..ListParams::default()
        };
        // Only a first list may be stale: a later one would look like a restore.
        if self.config.list_semantic == ListSemantic::Any && self.position.is_empty() {
            // The API server's cache has no pages, and kube leaves the version out of a request for one.
            parameters = ListParams { limit: None, ..parameters }.at("0").matching(VersionMatch::NotOlderThan);
        }
        self.shared.entries.write().begin_list();
        let mut page = Page::request(&self.api, &parameters).await?;
        loop {
            parameters.continue_token = page.continue_token();
            let next_page = parameters.continue_token.is_some().then(|| Page::request(&self.api, &parameters));
            for text in page.items() {
                let (key, entry) = self.shared.entry(Guard::parse(text).map_err(kube::Error::SerdeError)?);
                self.shared.entries.write().listed(key, entry);
                // The request for the next page may be waiting for this very thread.
                consume_budget().await;
            }
            let Some(next_page) = next_page else { break };
            page = next_page.await?;
        }
        let version = page.metadata.resource_version.filter(|version| !version.is_empty());
        version.ok_or_else(|| kube::Error::Service("the list has no resourceVersion".into()))
    }

    fn is_restored(&self, listed_version: &str) -> bool {
        let number = |version: &str| version.parse::<u64>().unwrap_or_default();
        number(listed_version) < number(&self.position) || self.shared.entries.read().list_contradicts_the_past()
    }

    async fn watch_until_outage(&mut self) {
        loop {
            let Err(error) = self.watch_and_renew().await;
            self.pause_after(&error).await;
            // A server that throttles is still there, and a list would only add to its load.
            if !matches!(&error, kube::Error::Api(status) if status.code == 429) {
                return;
            }
        }
    }

    async fn watch_and_renew(&mut self) -> kube::Result<Infallible> {
        loop {
            let earliest_renewal = sleep(SHORTEST_WATCH);
            let ended = timeout(LONGEST_WATCH, self.watch()).await;
            ended.map_err(|_| kube::Error::Service("the API server has gone silent".into()))??;
            earliest_renewal.await;
        }
    }

    async fn watch(&mut self) -> kube::Result<()> {
        let parameters = WatchParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            ..WatchParams::default()
        };
        let api = self.api.clone();
        let start = self.position.clone();
        let mut events = pin!(api.watch(&parameters, &start).await?);
        while let Some(event) = events.try_next().await? {
            self.position = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => self.take_change(object).to_string(),
                WatchEvent::Deleted(object) => {
                    let version = version_of(&object);
                    self.shared.change(|entries| entries.deleted(&Key::of(&object), version));
                    version.to_string()
                }
                WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            };
        }
        Ok(())
    }

    /// Returns the object's version.
    fn take_change(&self, object: Guard<K>) -> u64 {
        let version = version_of(&object);
        // The echo of our own write needs no second view.
        let is_echo = self.shared.entries.write().has_seen(&Key::of(&object), version);
        if !is_echo {
            let (key, entry) = self.shared.entry(object);
            self.shared.change(|entries| entries.watched(key, entry));
        }
        version
    }

    fn note_refusal(&self, error: &kube::Error) {
        let is_starting = *self.shared.phase.borrow() == Phase::Starting;
        if is_starting && matches!(error, kube::Error::Api(status) if matches!(status.code, 403 | 404)) {
            self.shared.phase.send_replace(Phase::Refused);
        }
    }

    async fn pause_after(&mut self, error: &kube::Error) {
        let previous = self.shared.last_failure.lock().replace(Instant::now());
        let is_same_outage = previous.is_some_and(|time| time.elapsed() < OUTAGE_GAP);
        self.failures = if is_same_outage { self.failures.saturating_add(1) } else { 1 };
        let failures = self.failures;
        // A single failure is routine, and a long outage must not flood the log.
        if failures > 1 && failures.is_power_of_two() {
            warn!(kind = %K::kind(&()), failures, "cannot watch: {}", describe(error));
        } else {
            debug!(kind = %K::kind(&()), failures, "cannot watch: {}", describe(error));
        }
        sleep(backoff(failures, LONGEST_RECONNECT_DELAY)).await;
    }
}
