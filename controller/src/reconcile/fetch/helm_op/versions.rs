//! Asks chart servers which versions a HelmOp's ranges mean, no more often than needed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fleet_charts::{Access, Charts, Error, Reference};
use fleet_crds::Key;
use fleet_crds::condition::reason::{FETCH_FAILED, UNVERIFIED};
use fleet_http::Error::{CredentialNeeded, CredentialRefused, Untrusted};
use fleet_signatures::Requirement;
use fleet_sources::ChartRefusal;
use parking_lot::Mutex;

use super::settled::Settled;
use crate::reconcile::fetch::blocking_pool::BlockingPool;
use crate::reconcile::fetch::progress::SyncError;

pub struct Versions {
    charts: Charts,
    pool: BlockingPool,
    polls: Mutex<HashMap<Key, Poll>>,
}

pub struct VersionQuery {
    pub references: Vec<Reference>,
    /// A digest of all that the answer depends on.
    pub digest: String,
    /// How long an answer holds; `None` for ever.
    pub interval: Option<Duration>,
    pub requirement: Arc<Requirement>,
    /// What is deployed, if that is verified as it must be.
    pub known: Option<Settled>,
}

#[derive(Clone)]
struct Poll {
    digest: String,
    ended: Instant,
    answer: Result<Settled, ChartRefusal>,
}

impl Versions {
    pub fn new(charts: Charts) -> Self {
        Self { charts, pool: BlockingPool::new(4), polls: Mutex::default() }
    }

    /// The version of each reference, and when to ask again.
    pub async fn get(
        &self,
        key: &Key,
        query: &VersionQuery,
        access: Access,
    ) -> Result<(Settled, Option<Duration>), SyncError> {
        let last = self.polls.lock().get(key).filter(|poll| poll.answers(query)).cloned();
        let poll = match last {
            Some(poll) => poll,
            None => self.poll(query, access).await?,
        };
        self.polls.lock().insert(key.clone(), poll.clone());
        let jitter = rand::random_range(1.0..1.1);
        let next = query.interval.map(|interval| interval.saturating_sub(poll.ended.elapsed()).mul_f64(jitter));
        Ok((poll.answer.map_err(|error| explain(&error))?, next))
    }

    pub fn forget(&self, key: &Key) {
        self.polls.lock().remove(key);
    }

    async fn poll(&self, query: &VersionQuery, access: Access) -> Result<Poll, SyncError> {
        let charts = self.charts.session();
        let references = query.references.clone();
        let requirement = query.requirement.clone();
        let known = query.known.clone();
        let resolve_all = move || Settled::ask(&charts, &access, &references, &requirement, known);
        let answer =
            self.pool.run(resolve_all).await.map_err(|error| SyncError::new(FETCH_FAILED, error).transient())?;
        Ok(Poll { digest: query.digest.clone(), ended: Instant::now(), answer })
    }
}

impl Poll {
    fn answers(&self, query: &VersionQuery) -> bool {
        let holds_for = match &self.answer {
            Ok(_) => query.interval.unwrap_or(Duration::MAX),
            Err(ChartRefusal::Registry(error)) => error.retry_after().unwrap_or_default(),
            Err(ChartRefusal::Unverified(_)) => Duration::ZERO,
        };
        self.digest == query.digest && self.ended.elapsed() < holds_for
    }
}

fn explain(refusal: &ChartRefusal) -> SyncError {
    let error = match refusal {
        ChartRefusal::Registry(error) if !refusal.is_unverified() => error,
        // A chart is signed after it is pushed, so its signature may yet come.
        _ => return SyncError::new(UNVERIFIED, refusal).transient(),
    };
    let remedy = match error {
        Error::Transfer(CredentialNeeded { .. }) => "; set helmSecretName to a Secret with username and password",
        Error::Transfer(CredentialRefused { .. }) => "; check the Secret of helmSecretName",
        Error::Transfer(Untrusted { .. }) => "; put its authority into the key cacerts of helmSecretName",
        _ => "",
    };
    SyncError::new(FETCH_FAILED, format!("cannot find the chart's version: {error}{remedy}")).transient()
}
