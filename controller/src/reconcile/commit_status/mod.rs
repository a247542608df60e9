//! Sends the commit statuses that a GitRepo's status lists as due. `history::commit_statuses` decides what they say.
//!
//! It has a queue of its own, in which each server gets only a few workers. So neither a deploy nor another host's
//! status waits for a slow host.

mod access;
mod hosts;
mod project;
mod schedule;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fleet_bundle::policy::Rules;
use fleet_crds::{CommitStatus, CommitStatuses, GitRepo, Key, SentCommitStatus};
use fleet_http::server_of;
use fleet_runtime::{Change, Queue};
use kube::ResourceExt;
use parking_lot::Mutex;
use tracing::warn;

use self::hosts::Hosts;
use self::schedule::{Failure, Next, Schedule, Scope};
use crate::context::Context;
use crate::history::commit_statuses::{CommitStatusDeliveries, cancel_pending, destination, status_name};
use crate::index::source_key::{SourceKey, SourceKind};

const WORKERS: usize = 128;
const WORKERS_OF_A_SERVER: usize = 4;
/// For how long the statuses of a GitRepo that has gone are tried.
const CLOSING_TIME: Duration = Duration::from_secs(60);
const AT_ONCE: Option<Duration> = Some(Duration::ZERO);

/// The statuses of one GitRepo at one destination.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Subject {
    git_repo: Key,
    destination: String,
}

struct Sender {
    context: Arc<Context>,
    queue: Queue<Subject>,
    hosts: Arc<Hosts>,
    /// The queue's groups. Only a Secret can tell a subject's server, so it is known from the first run on.
    servers: Arc<Mutex<BTreeMap<Subject, String>>>,
    states: Mutex<BTreeMap<Subject, State>>,
    /// The last version of each GitRepo that was deleted or has left its destination, and when that was.
    departed: Mutex<BTreeMap<Subject, (Arc<GitRepo>, Instant)>>,
}

#[derive(Default)]
struct State {
    inputs: Inputs,
    schedule: Schedule,
    deliveries: CommitStatusDeliveries,
}

/// What a person would change to put a failure right.
#[derive(Default, PartialEq)]
struct Inputs {
    generation: Option<i64>,
    secret_version: Option<String>,
    rules: Rules,
}

pub async fn run(context: Arc<Context>) -> Result<()> {
    let servers = Arc::<Mutex<BTreeMap<Subject, String>>>::default();
    let known = servers.clone();
    let group_of = move |subject: &Subject| known.lock().get(subject).cloned().unwrap_or_default();
    let sender = Arc::new(Sender {
        context,
        queue: Queue::with_groups("commit status", WORKERS_OF_A_SERVER, group_of),
        hosts: Arc::new(Hosts::new()),
        servers,
        states: Mutex::default(),
        departed: Mutex::default(),
    });
    sender.subscribe();
    sender.queue.run(WORKERS, |subject| sender.clone().reconcile(subject)).await
}

impl Sender {
    fn subscribe(self: &Arc<Self>) {
        let this = self.clone();
        self.context.git_repos.subscribe(move |change| this.observe(change));
        let this = self.clone();
        self.context.secrets.subscribe(move |change| {
            this.wake(&change.key.namespace, |git_repo| access::secret_key(git_repo) == change.key);
        });
        let this = self.clone();
        self.context.policies.subscribe(move |change| this.wake(&change.key.namespace, |_| true));
        let this = self.clone();
        self.context.restrictions.subscribe(move |change| this.wake(&change.key.namespace, |_| true));
    }

    fn observe(&self, change: &Change<GitRepo>) {
        let new_subject = change.new.as_deref().and_then(Subject::of);
        if let Some(old) = &change.old
            && let Some(old_subject) = Subject::of(old)
        {
            let has_departed = match &change.new {
                Some(new) => new.uid() != old.uid() || new_subject.as_ref() != Some(&old_subject),
                // One that vanishes without that has moved to another shard.
                None => old.metadata.deletion_timestamp.is_some(),
            };
            if has_departed {
                self.departed.lock().insert(old_subject.clone(), (old.clone(), Instant::now()));
            }
            self.queue.add(old_subject);
        }
        if let Some(subject) = new_subject {
            self.queue.add(subject);
        }
    }

    fn wake(&self, namespace: &str, is_concerned: impl Fn(&GitRepo) -> bool) {
        for git_repo in self.context.git_repos.in_namespace(namespace) {
            if is_concerned(&git_repo)
                && let Some(subject) = Subject::of(&git_repo)
            {
                self.queue.add(subject);
            }
        }
    }

    /// Each run sends one status at most, so the next is always taken from the newest GitRepo.
    async fn reconcile(self: Arc<Self>, subject: Subject) -> Result<Option<Duration>> {
        let mut state = self.states.lock().remove(&subject).unwrap_or_default();
        let departed = self.departed.lock().get(&subject).cloned();
        let current = self.context.git_repos.get(&subject.git_repo);
        let current = current.filter(|git_repo| Subject::of(git_repo).as_ref() == Some(&subject));
        let again = if let Some((git_repo, since)) = departed {
            let again = self.close(&subject, &git_repo, &mut state).await;
            if again.is_none_or(|wait| since.elapsed() + wait > CLOSING_TIME) {
                self.departed.lock().remove(&subject);
                self.forget(&subject);
                // A GitRepo of the same name may have come since.
                return Ok(AT_ONCE);
            }
            again
        } else if let Some(git_repo) = current {
            self.follow(&subject, &git_repo, &mut state).await
        } else {
            self.forget(&subject);
            return Ok(None);
        };
        self.states.lock().insert(subject, state);
        Ok(again)
    }

    async fn follow(&self, subject: &Subject, git_repo: &GitRepo, state: &mut State) -> Option<Duration> {
        let inputs = self.inputs(git_repo);
        if state.inputs != inputs {
            state.inputs = inputs;
            state.schedule.forget_failures();
        }
        state.deliveries.uid = git_repo.uid();
        state.deliveries.destination.clone_from(&subject.destination);
        let again = self.send_next(subject, git_repo, subject.statuses_in(git_repo)?, state).await;
        self.context.commit_status_deliveries.update(&subject.source(), |known| known.clone_from(&state.deliveries));
        again
    }

    /// Leaves no commit pending where nobody will report on it again.
    async fn close(&self, subject: &Subject, git_repo: &GitRepo, state: &mut State) -> Option<Duration> {
        // A Secret that has changed since may hold the token for the GitRepo's new host.
        if state.inputs.secret_version != self.inputs(git_repo).secret_version {
            return None;
        }
        let mut statuses = subject.statuses_in(git_repo)?;
        cancel_pending(&mut statuses.commits, "The GitRepo stopped reporting");
        self.send_next(subject, git_repo, statuses, state).await
    }

    /// Returns when to run again.
    async fn send_next(
        &self,
        subject: &Subject,
        git_repo: &GitRepo,
        mut statuses: CommitStatuses,
        state: &mut State,
    ) -> Option<Duration> {
        state.deliveries.note_in(&mut statuses);
        let commits = &statuses.commits;
        state.deliveries.sent.retain(|commit, _| commits.iter().any(|status| status.commit == *commit));
        state.schedule.retain_due(commits);
        let again = match state.schedule.next(commits, Instant::now()) {
            Next::Idle => None,
            Next::Wait(wait) => Some(wait),
            Next::GiveUp(status) => {
                warn!(git_repo = %subject, commit = status.commit, "gave up the status of an earlier commit");
                state.note_accepted(status, None);
                AT_ONCE
            }
            Next::Send(status) => {
                if let Err(failure) = self.send(subject, git_repo, status, state).await {
                    warn!(git_repo = %subject, "cannot set a commit status: {}", failure.cause);
                    state.note_failure(status, failure);
                }
                AT_ONCE
            }
        };
        state.deliveries.failure = state.schedule.failure(commits);
        again
    }

    async fn send(
        &self,
        subject: &Subject,
        git_repo: &GitRepo,
        status: &CommitStatus,
        state: &mut State,
    ) -> Result<(), Failure> {
        let access = access::read(&self.context, git_repo).await.map_err(Failure::of_host)?;
        let server = server_of(&access.project.api);
        if self.servers.lock().insert(subject.clone(), server.clone()) != Some(server) {
            // It must not wait for that server on a worker of another group. The next run is in the right one.
            return Ok(());
        }
        let hosts = self.hosts.clone();
        let name = status_name(git_repo);
        let request = status.clone();
        let outcome = tokio::task::spawn_blocking(move || hosts.set_status(&access, &name, &request)).await;
        state.note_accepted(status, outcome.map_err(Failure::of_host)??);
        Ok(())
    }

    fn inputs(&self, git_repo: &GitRepo) -> Inputs {
        let secret = access::secret_key(git_repo);
        Inputs {
            generation: git_repo.metadata.generation,
            secret_version: self.context.secrets.get(&secret).and_then(|secret| secret.resource_version()),
            rules: self.context.rules(&secret.namespace),
        }
    }

    fn forget(&self, subject: &Subject) {
        self.servers.lock().remove(subject);
        let deliveries = &self.context.commit_status_deliveries;
        if deliveries.get(&subject.source()).is_some_and(|known| known.destination == subject.destination) {
            deliveries.remove(&subject.source());
        }
    }
}

impl State {
    fn note_accepted(&mut self, status: &CommitStatus, pipeline: Option<i64>) {
        let description = status.description.clone();
        let sent = SentCommitStatus { state: status.state, description, count: status.sent_count() + 1, pipeline };
        self.deliveries.sent.insert(status.commit.clone(), sent);
        self.schedule.note_success(&status.commit, Instant::now());
    }

    fn note_failure(&mut self, status: &CommitStatus, failure: Failure) {
        // The request may have arrived, so the host is no longer known to show what it accepted before.
        if failure.scope == Scope::Host
            && let Some(sent) = &status.sent
        {
            let unconfirmed = SentCommitStatus { description: String::new(), ..sent.clone() };
            self.deliveries.sent.insert(status.commit.clone(), unconfirmed);
        }
        self.schedule.note_failure(&status.commit, failure, Instant::now());
    }
}

impl Subject {
    fn of(git_repo: &GitRepo) -> Option<Self> {
        Some(Self { destination: destination(git_repo)?, git_repo: Key::of(git_repo) })
    }

    /// `None` while the GitRepo's status still lists those of another destination.
    fn statuses_in(&self, git_repo: &GitRepo) -> Option<CommitStatuses> {
        git_repo.status.commit_statuses.clone().filter(|statuses| statuses.destination == self.destination)
    }

    fn source(&self) -> SourceKey {
        SourceKey { kind: SourceKind::GitRepo, key: self.git_repo.clone() }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.git_repo.fmt(formatter)
    }
}
