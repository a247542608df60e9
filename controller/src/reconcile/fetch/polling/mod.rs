//! Polls and fetches each repository once for all GitRepos that share its address and credential.
//!
//! Each repository has a task of its own, so a server that hangs holds up no other.

mod schedule;

use std::collections::HashMap;
use std::sync::Arc;

use fleet_crds::Key;
use fleet_git::{Error, Git, Reference, Refs, Remote, Snapshot};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::blocking_pool::BlockingPool;
use crate::metrics::Activity;
use schedule::{Outcome, PollSchedule};
pub use schedule::{PollRequest, WebhookEvent};

pub type Fetched = Result<Snapshot, Error>;

pub struct Poller {
    git: Git,
    pool: BlockingPool,
    on_change: Box<dyn Fn(Key) + Send + Sync>,
    activity: Activity,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_remote: HashMap<Remote, Arc<Poll>>,
    by_git_repo: HashMap<Key, Arc<Poll>>,
}

struct Poll {
    remote: Remote,
    schedule: Mutex<PollSchedule<Fetched>>,
    changed: Notify,
}

impl Poller {
    pub fn new(git: Git, activity: Activity, on_change: impl Fn(Key) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            git,
            pool: BlockingPool::new(16),
            on_change: Box::new(on_change),
            activity,
            state: Mutex::default(),
        })
    }

    /// What the GitRepo's reference points to. `None` until a poll has answered this request; `on_change` tells when.
    pub fn observe(self: &Arc<Self>, key: &Key, remote: Remote, request: PollRequest) -> Option<Fetched> {
        let mut state = self.state.lock();
        if state.by_git_repo.get(key).is_some_and(|poll| poll.remote != remote) {
            state.unsubscribe(key);
        }
        let is_new = !state.by_remote.contains_key(&remote);
        let create = |remote: &Remote| {
            Arc::new(Poll { remote: remote.clone(), schedule: Mutex::default(), changed: Notify::new() })
        };
        let poll = state.by_remote.entry(remote).or_insert_with_key(create).clone();
        state.by_git_repo.insert(key.clone(), poll.clone());
        let outcome = poll.schedule.lock().subscribe(key, request, Instant::now());
        if is_new {
            tokio::spawn(self.clone().run(poll));
        } else {
            poll.changed.notify_one();
        }
        outcome
    }

    pub fn forget(&self, key: &Key) {
        self.state.lock().unsubscribe(key);
    }

    async fn run(self: Arc<Self>, poll: Arc<Poll>) {
        // Holds the cache through failed polls.
        let mut _last_fetched = None;
        while poll.wait_until_due().await {
            let run = poll.schedule.lock().begin(Instant::now());
            let git = self.git.clone();
            let remote = poll.remote.clone();
            let references = run.references.clone();
            let fetched = self.pool.run(move || fetch(&git, &remote, references)).await;
            let failed = |reference: &Reference| (reference.clone(), Err(Error::Git("the git library failed".into())));
            let (refs, results) = fetched.unwrap_or_else(|_| (None, run.references.iter().map(failed).collect()));
            if let Some(snapshot) = results.values().flatten().next() {
                _last_fetched = Some(snapshot.clone());
            }
            for (git_repo, reference) in poll.schedule.lock().references() {
                if let Some(result) = results.get(reference) {
                    self.activity.polled(git_repo, run.started.elapsed(), result.is_ok());
                }
            }
            let retry_after = results.values().filter_map(|result| result.as_ref().err()?.retry_after()).max();
            // A commit of zeros announces that a branch was deleted.
            let server_has = |commit: &str| {
                commit.bytes().all(|digit| digit == b'0') || refs.as_ref().is_some_and(|refs| refs.has_tip(commit))
            };
            let changed = poll.schedule.lock().finish(&run, results, server_has, retry_after, Instant::now());
            for git_repo in changed {
                (self.on_change)(git_repo);
            }
        }
    }
}

impl State {
    fn unsubscribe(&mut self, key: &Key) {
        let Some(poll) = self.by_git_repo.remove(key) else { return };
        let mut schedule = poll.schedule.lock();
        schedule.unsubscribe(key);
        if schedule.is_empty() {
            self.by_remote.remove(&poll.remote);
        }
        poll.changed.notify_one();
    }
}

impl Poll {
    /// False once nobody wants this repository any more.
    async fn wait_until_due(&self) -> bool {
        let jitter = rand::random_range(0.0..0.1);
        while !self.schedule.lock().is_empty() {
            let due = self.schedule.lock().next(Instant::now(), jitter);
            tokio::select! {
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => return true,
                () = self.changed.notified() => {}
            }
        }
        false
    }
}

/// Lists the refs once, if any reference needs them, and fetches what the cache lacks.
fn fetch(
    git: &Git,
    remote: &Remote,
    references: impl IntoIterator<Item = Reference>,
) -> (Option<Refs>, HashMap<Reference, Fetched>) {
    let mut refs = None;
    let mut fetch_one = |reference: &Reference| {
        if let Some(target) = reference.pinned() {
            return git.fetch(remote, &target);
        }
        let refs = refs.get_or_insert_with(|| git.list(remote)).as_ref().map_err(Clone::clone)?;
        git.fetch_listed(remote, refs, reference)
    };
    let results = references.into_iter().map(|reference| (reference.clone(), fetch_one(&reference))).collect();
    (refs.and_then(Result::ok), results)
}

impl Outcome for Fetched {
    fn commit(&self) -> Option<&str> {
        self.as_ref().ok().map(|snapshot| snapshot.commit().id.as_str())
    }

    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Ok(this), Ok(other)) => this.is_same(other),
            _ => self.as_ref().err() == other.as_ref().err(),
        }
    }
}
