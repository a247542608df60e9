//! Asks chart servers which versions a HelmOp's ranges mean, no more often than needed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fleet_charts::{Access, Charts, Error, Reference};
use fleet_crds::Key;
use fleet_crds::condition::reason::FETCH_FAILED;
use fleet_http::Error::{CredentialNeeded, CredentialRefused, Untrusted};
use parking_lot::Mutex;

use crate::sources::Fault;
use crate::sources::turns::Turns;

pub struct Versions {
    charts: Charts,
    turns: Turns,
    polls: Mutex<HashMap<Key, Poll>>,
}

pub struct Question {
    pub references: Vec<Reference>,
    /// Of all that makes it another question.
    pub digest: String,
    /// How long an answer holds; `None` for ever.
    pub interval: Option<Duration>,
}

#[derive(Clone)]
struct Poll {
    digest: String,
    ended: Instant,
    answer: Result<Vec<String>, Error>,
}

impl Versions {
    pub fn new(charts: Charts) -> Self {
        Self { charts, turns: Turns::new(4), polls: Mutex::default() }
    }

    /// The version of each reference, and when to ask again.
    pub async fn get(
        &self,
        key: &Key,
        question: &Question,
        access: Access,
    ) -> Result<(Vec<String>, Option<Duration>), Fault> {
        let last = self.polls.lock().get(key).filter(|poll| poll.answers(question)).cloned();
        let poll = match last {
            Some(poll) => poll,
            None => self.poll(question, access).await?,
        };
        self.polls.lock().insert(key.clone(), poll.clone());
        let jitter = rand::random_range(1.0..1.1);
        let next = question.interval.map(|interval| interval.saturating_sub(poll.ended.elapsed()).mul_f64(jitter));
        Ok((poll.answer.map_err(|error| explain(&error))?, next))
    }

    pub fn forget(&self, key: &Key) {
        self.polls.lock().remove(key);
    }

    async fn poll(&self, question: &Question, access: Access) -> Result<Poll, Fault> {
        let (charts, references) = (self.charts.session(), question.references.clone());
        let resolve_all = move || references.iter().map(|reference| charts.resolve(reference, &access)).collect();
        let answer = self.turns.run(resolve_all).await.map_err(|error| Fault::new(FETCH_FAILED, error).transient())?;
        Ok(Poll { digest: question.digest.clone(), ended: Instant::now(), answer })
    }
}

impl Poll {
    fn answers(&self, question: &Question) -> bool {
        let holds_for = match &self.answer {
            Ok(_) => question.interval.unwrap_or(Duration::MAX),
            Err(error) => error.retry_after().unwrap_or_default(),
        };
        self.digest == question.digest && self.ended.elapsed() < holds_for
    }
}

fn explain(error: &Error) -> Fault {
    let remedy = match error {
        Error::Transfer(CredentialNeeded { .. }) => "; set helmSecretName to a Secret with username and password",
        Error::Transfer(CredentialRefused { .. }) => "; check the Secret of helmSecretName",
        Error::Transfer(Untrusted { .. }) => "; put its authority into the key cacerts of helmSecretName",
        _ => "",
    };
    Fault::new(FETCH_FAILED, format!("cannot find the chart's version: {error}{remedy}")).transient()
}
