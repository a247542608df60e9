//! Lists and watches one source for as long as it is wanted.
//!
//! kube's `watcher` hides the version at which a list was taken, which `Store` needs to tell whether an object that
//! the list lacks was deleted before it or created after it.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::Resource;
use kube::api::{DynamicObject, ListParams, WatchEvent, WatchParams};
use kube::core::{ListMeta, Request};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::source::{Sighting, Source, parse_version};
use super::{Shared, definitions};
use crate::api::{self, Error};
use crate::object::text;

const PAGE_SIZE: u32 = 100;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// A restart of the API server is not worth a change of status.
const GRACE: Duration = Duration::from_secs(20);

/// Its items stay text until their turn comes, since a page of them, read all at once, can take gigabytes.
#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<Box<RawValue>>>,
}

pub enum Update {
    Listed {
        version: u64,
        sightings: Vec<Sighting>,
    },
    Changed(Sighting),
    /// With the object's last state.
    Deleted(Sighting),
    Failed(String),
}

pub async fn run(shared: Arc<Shared>, source: Source, stop: CancellationToken) {
    let feed = Feed { shared, source, stop };
    let (mut pause, mut failing_since) = (FIRST_PAUSE, None);
    loop {
        let error = match feed.list().await {
            Ok(version) => {
                let listed = Instant::now();
                let Err(error) = feed.follow(version).await;
                failing_since = None;
                pause = if listed.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { pause };
                error
            }
            Err(error) => error,
        };
        let kind = feed.source.resource().kind;
        tracing::debug!(kind, %error, "a watch broke");
        if failing_since.get_or_insert_with(Instant::now).elapsed() >= GRACE || error.is_not_found() {
            feed.report(Update::Failed(format!("cannot watch the kind {kind}: {error}")));
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

struct Feed {
    shared: Arc<Shared>,
    source: Source,
    stop: CancellationToken,
}

impl Feed {
    async fn list(&self) -> Result<String, Error> {
        let (label_selector, field_selector) = self.source.selectors();
        let mut parameters =
            ListParams { label_selector, field_selector, limit: Some(PAGE_SIZE), ..ListParams::default() };
        if matches!(self.source, Source::Definition(_)) {
            let request = self.request().list(&parameters).map_err(kube::Error::BuildRequest)?;
            let (version, sightings) = definitions::list(&self.shared, request.uri()).await?;
            self.report(Update::Listed { version: parse_version(&version), sightings });
            return Ok(version);
        }
        let mut sightings = Vec::new();
        loop {
            let request = self.request().list(&parameters).map_err(kube::Error::BuildRequest)?;
            let page: Page = api::send(&self.shared.client, http::Request::get(request.uri()), Vec::new()).await?;
            for item in page.items.into_iter().flatten() {
                let object = serde_json::from_str(item.get())
                    .map_err(|_| Error::Unreachable("the API server's answer is unreadable".into()))?;
                sightings.push(self.source.sight(object));
            }
            parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if parameters.continue_token.is_none() {
                let version = page.metadata.resource_version.unwrap_or_default();
                self.report(Update::Listed { version: parse_version(&version), sightings });
                return Ok(version);
            }
        }
    }

    /// Renews the watch each time it expires.
    async fn follow(&self, mut version: String) -> Result<Infallible, Error> {
        loop {
            let earliest_renewal = Instant::now() + Duration::from_secs(1);
            self.watch(&mut version).await?;
            sleep_until(earliest_renewal).await;
        }
    }

    async fn watch(&self, version: &mut String) -> Result<(), Error> {
        let (label_selector, field_selector) = self.source.selectors();
        let parameters = WatchParams { label_selector, field_selector, ..WatchParams::default() };
        let is_metadata_only = matches!(self.source, Source::Definition(_));
        let request = if is_metadata_only {
            self.request().watch_metadata(&parameters, version)
        } else {
            self.request().watch(&parameters, version)
        };
        let request = request.map_err(kube::Error::BuildRequest)?;
        let mut events = pin!(self.shared.client.request_events::<Value>(request).await?);
        while let Some(event) = events.next().await {
            let (object, update): (_, fn(Sighting) -> Update) = match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, Update::Changed),
                WatchEvent::Deleted(object) => (object, Update::Deleted),
                WatchEvent::Bookmark(bookmark) => {
                    *version = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => return Err(Error::Refused(status)),
            };
            if is_metadata_only {
                // The next watch starts from this list, and so skips the changes that it already covers.
                *version = self.list().await?;
                return Ok(());
            }
            *version = text(&object, "/metadata/resourceVersion").into();
            self.report(update(self.source.sight(object)));
        }
        Ok(())
    }

    fn request(&self) -> Request {
        let namespace = self.source.namespace().map(api::escape);
        Request::new(DynamicObject::url_path(&self.source.resource(), namespace.as_deref()))
    }

    fn report(&self, update: Update) {
        // Checked under the lock, so that a stopped feed never writes into its successor's store.
        self.shared.update(|state| {
            if !self.stop.is_cancelled() {
                state.fed(&self.source, update);
            }
        });
    }
}
