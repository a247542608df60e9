//! Waiting for Ready, with progress on stderr and the explanation if it does not come.

mod arrival;
mod conclusion;
mod departure;
mod extent;
mod goal;
mod progress;

use std::time::Duration;

use anyhow::Result;
use fleet_client::{Live, Scope, releases};
use fleet_explain::words::counted;
use fleet_explain::{Snapshot, Subject};
use jiff::Timestamp;
use kube::Client;
use tokio::time::{Instant, sleep, timeout};

pub use self::conclusion::Conclusion;
pub use self::departure::Departure;
pub use self::extent::Extent;
pub use self::goal::Goal;
use self::progress::Progress;
use crate::exit::Exit;
use crate::output::{Format, Tone, clean, paint};
use crate::views;

/// The least time between two reads of the hub.
const READ_INTERVAL: Duration = Duration::from_secs(1);

/// When to stop waiting. Zero means never.
#[derive(clap::Args, Clone, Copy)]
#[command(about = None, long_about = None)]
pub struct Limits {
    /// How long to wait in all; 0 is for ever
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_timeout)]
    pub timeout: Duration,

    /// Stop early once it has been failed, drifted, paused or offline for this long; 0 is never
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_timeout)]
    pub give_up_after: Duration,
}

pub fn parse_timeout(text: &str) -> Result<Duration, fleet_crds::duration::InvalidDuration> {
    fleet_crds::duration::parse(text).map(Option::unwrap_or_default)
}

pub fn parse_commit(text: &str) -> Result<String, &'static str> {
    let is_hash = (7..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hash {
        Ok(text.to_owned())
    } else {
        Err("give at least 7 digits of a commit hash, such as $(git rev-parse HEAD)")
    }
}

/// As [`until_reached`] for one goal, which may have an extent.
pub async fn wait_for(client: &Client, goal: Goal, limits: Limits) -> Result<()> {
    wait_and_print(client, goal, limits, Format::Text).await
}

/// As [`wait_for`]. In JSON or YAML, a [`Conclusion`] is all that it prints on stdout.
pub async fn wait_and_print(client: &Client, goal: Goal, limits: Limits, format: Format) -> Result<()> {
    let scope = Scope { namespace: Some(goal.subject.key.namespace.to_string()), detailed: false };
    let live = Live::start(client.clone(), scope).await?;
    let mut wait = Wait::new(goal, format);
    if wait.goal.extent.is_none() {
        return follow(&live, vec![wait], limits).await;
    }
    let started = Instant::now();
    let mut changes = live.changes();
    loop {
        let timed_out = !limits.timeout.is_zero() && started.elapsed() >= limits.timeout;
        let outcome = match live.lost() {
            Some(lost) => wait.step_without_hub(lost.to_string(), timed_out),
            None => wait.step_with_confirmation(client, &live, limits.give_up_after, timed_out).await,
        };
        match outcome {
            Outcome::Reached => return Ok(()),
            Outcome::Failed(exit) => return Err(exit.into()),
            Outcome::Pending => pause(&mut changes).await,
        }
    }
}

/// A time limit can expire without any change on the hub, so the wait for one is short.
async fn pause(changes: &mut tokio::sync::watch::Receiver<()>) {
    if timeout(Duration::from_millis(500), changes.changed()).await.is_ok() {
        sleep(Duration::from_millis(50)).await;
    }
}

/// Follows each goal to its end, and fails with an [`Exit`] unless all are reached.
pub async fn until_reached(live: &Live, goals: Vec<Goal>, limits: Limits) -> Result<()> {
    follow(live, goals.into_iter().map(|goal| Wait::new(goal, Format::Text)).collect(), limits).await
}

async fn follow(live: &Live, mut waits: Vec<Wait>, limits: Limits) -> Result<()> {
    let started = Instant::now();
    let mut changes = live.changes();
    let mut failure = None;
    let mut was_lost = false;
    loop {
        let lost = live.lost();
        let timed_out = !limits.timeout.is_zero() && started.elapsed() >= limits.timeout;
        if let Some(lost) = &lost
            && (!was_lost || timed_out)
        {
            note!("{}", paint(Tone::Warning, clean(lost.to_string())));
        }
        was_lost = lost.is_some();
        if let Some(lost) = lost
            && timed_out
        {
            for wait in &waits {
                wait.print_conclusion(Some(Exit::TimedOut), &lost.to_string(), None);
            }
            return Err(Exit::TimedOut.into());
        }
        if !was_lost {
            live.read(|snapshot| {
                waits.retain_mut(|wait| match wait.step(snapshot, limits.give_up_after, timed_out) {
                    Outcome::Pending => true,
                    Outcome::Reached => false,
                    Outcome::Failed(exit) => {
                        failure.get_or_insert(exit);
                        false
                    }
                });
            });
        }
        if waits.is_empty() {
            return failure.map_or(Ok(()), |exit| Err(exit.into()));
        }
        pause(&mut changes).await;
    }
}

enum Outcome {
    Pending,
    Reached,
    Failed(Exit),
}

struct Wait {
    goal: Goal,
    format: Format,
    last_message: String,
    stuck_since: Option<Instant>,
}

impl Wait {
    fn new(goal: Goal, format: Format) -> Self {
        Self { goal, format, last_message: String::new(), stuck_since: None }
    }

    /// Says whether it did, which it does only in JSON or YAML.
    fn print_conclusion(&self, exit: Option<Exit>, message: &str, snapshot: Option<&Snapshot>) -> bool {
        let explanation = snapshot.and_then(|snapshot| snapshot.explain(&self.goal.subject));
        self.format.print(&Conclusion::new(exit, message, explanation.as_ref())).unwrap_or(false)
    }

    /// Watches of different kinds lag behind each other, and none brings deployments. So whatever would end the wait,
    /// and all that concerns a single cluster, is decided on a fresh read.
    async fn step_with_confirmation(
        &mut self,
        client: &Client,
        live: &Live,
        give_up_after: Duration,
        timed_out: bool,
    ) -> Outcome {
        let is_about_cluster = matches!(self.goal.extent, Some(Extent::Cluster(_)));
        let watched = live.read(Snapshot::clone);
        if !is_about_cluster && matches!(self.goal.progress(&watched), Progress::Moving(_) | Progress::Stuck(_)) {
            return self.step(&watched, give_up_after, timed_out);
        }
        let subject = &self.goal.subject;
        let detail = self.goal.extent.as_ref().map_or(releases::Detail::Nothing, Extent::detail);
        let outcome = match releases::load(client, Some(&subject.key.namespace), Some(subject), detail).await {
            Ok(fresh) if is_about_cluster && fresh.forbidden_kinds.contains("BundleDeployment") => {
                let message = "you may not read that cluster's deployments; use --partition";
                note!("{} {message}", paint(Tone::Bad, "error:"));
                self.print_conclusion(Some(Exit::Failed), message, None);
                Outcome::Failed(Exit::Failed)
            }
            Ok(fresh) => self.step(&fresh, give_up_after, timed_out),
            Err(error) => {
                self.step_without_hub(format!("connection lost: {}", fleet_client::describe(&error)), timed_out)
            }
        };
        if matches!(outcome, Outcome::Pending) {
            sleep(READ_INTERVAL).await;
        }
        outcome
    }

    fn step_without_hub(&mut self, outage: String, timed_out: bool) -> Outcome {
        let outcome = self.keep_waiting(outage);
        if !timed_out {
            return outcome;
        }
        self.print_conclusion(Some(Exit::TimedOut), &self.last_message, None);
        Outcome::Failed(Exit::TimedOut)
    }

    /// Checks the goal once, and prints what is new.
    fn step(&mut self, snapshot: &Snapshot, give_up_after: Duration, timed_out: bool) -> Outcome {
        let progress = self.goal.progress(snapshot);
        let subject = &self.goal.subject;
        self.stuck_since =
            matches!(progress, Progress::Stuck(_)).then(|| self.stuck_since.unwrap_or_else(Instant::now));
        let should_give_up =
            !give_up_after.is_zero() && self.stuck_since.is_some_and(|since| since.elapsed() >= give_up_after);
        let (exit, reason) = match progress {
            Progress::Reached => {
                let (words, detail) = match &self.goal.extent {
                    Some(extent) => (extent.success(), String::new()),
                    None => success(snapshot, subject),
                };
                if !self.print_conclusion(None, &format!("{subject} {words}{detail}"), Some(snapshot)) {
                    say!("{} {}{}", clean(subject.to_string()), paint(Tone::Good, words), clean(detail));
                }
                return Outcome::Reached;
            }
            Progress::NoCluster => (Exit::NotReady, "it matches no cluster".to_owned()),
            Progress::Missed(reason) => (Exit::NotReady, reason),
            Progress::Stuck(_) if should_give_up => {
                (Exit::NotReady, format!("it has been stuck for {give_up_after:?} (--give-up-after)"))
            }
            Progress::Moving(words) | Progress::Stuck(words) if timed_out => {
                (Exit::TimedOut, format!("timed out: {words}"))
            }
            Progress::Moving(words) | Progress::Stuck(words) => return self.keep_waiting(words),
        };
        note!("{} {}", paint(Tone::Bad, format!("stopped waiting for {subject}:")), clean(&reason));
        if !self.print_conclusion(Some(exit), &reason, Some(snapshot))
            && let Some(explanation) = snapshot.explain(subject)
        {
            say!("{}", views::explanation::lines(&explanation, None, false, Timestamp::now()).join("\n"));
        }
        Outcome::Failed(exit)
    }

    fn keep_waiting(&mut self, words: String) -> Outcome {
        if words != self.last_message {
            note!("{} {}", paint(Tone::Muted, format!("{}:", self.goal.subject.key.name)), clean(&words));
            self.last_message = words;
        }
        Outcome::Pending
    }
}

/// What is said of the subject, and the detail that follows.
fn success(snapshot: &Snapshot, subject: &Subject) -> (String, String) {
    let words =
        if snapshot.source(subject).and_then(|source| source.rollback()).is_some() { "is back" } else { "is Ready" };
    let detail = snapshot.source(subject).map(|source| {
        let clusters = usize::try_from(source.status().ready_clusters).unwrap_or(0);
        format!(" at {} on {}", source.origin().short_version, counted(clusters, "cluster"))
    });
    (words.to_owned(), detail.unwrap_or_default())
}
