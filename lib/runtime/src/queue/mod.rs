//! Work to do, by key: each key runs at most once at a time, and is never lost.

mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::{debug, warn};

use self::turns::Turns;

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// Some fifty times as long as a look at one item takes.
const REST_PER_ITEM: Duration = Duration::from_micros(250);
/// A timer is no more exact than this, and small rounds cost nothing.
const SHORTEST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_millis(250);

/// The wait after so many failures in a row. It is spread at random, so that many clients do not return together.
pub fn backoff(failures: u32, longest: Duration) -> Duration {
    let doubled = FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
    doubled.min(longest).mul_f64(rand::random_range(0.5..1.0))
}

/// How long to rest after a round that has looked at so many items.
///
/// When they all change together, a round for each change would make the work grow with the square of their number.
pub fn rest_after_round(items: usize) -> Option<Duration> {
    let rest = REST_PER_ITEM.saturating_mul(items.try_into().unwrap_or(u32::MAX));
    (rest >= SHORTEST_REST).then_some(rest.min(LONGEST_REST))
}

/// A key that is added while it waits runs once; one that is added while it runs, runs again afterwards.
pub struct Queue<K>(Arc<Shared<K>>);

struct Shared<K> {
    name: &'static str,
    state: Mutex<State<K>>,
    changed: Notify,
}

struct State<K> {
    turns: Turns<K>,
    /// The keys that wait for a worker, or for their own run to end.
    wanted: BTreeSet<K>,
    /// The time of each key's timer.
    due: BTreeMap<K, Instant>,
    /// The same timers, earliest first.
    timers: BTreeSet<(Instant, K)>,
    /// The keys that do not run again before a time.
    resting: BTreeMap<K, Instant>,
    failures: BTreeMap<K, u32>,
}

impl<K> Clone for Queue<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Clone + Ord + Display + Send + 'static> Queue<K> {
    /// The name says in logs what the keys are, such as "bundle".
    pub fn new(name: &'static str) -> Self {
        Self::with_groups(name, usize::MAX, |_| String::new())
    }

    /// Groups take turns, and none gets more than `share` workers, so a large one keeps no other waiting.
    pub fn with_groups(name: &'static str, share: usize, group_of: impl Fn(&K) -> String + Send + 'static) -> Self {
        let state = State {
            turns: Turns::new(share, group_of),
            wanted: BTreeSet::new(),
            due: BTreeMap::new(),
            timers: BTreeSet::new(),
            resting: BTreeMap::new(),
            failures: BTreeMap::new(),
        };
        Self(Arc::new(Shared { name, state: Mutex::new(state), changed: Notify::new() }))
    }

    pub fn add(&self, key: K) {
        if self.0.state.lock().want(key) {
            self.0.changed.notify_one();
        }
    }

    /// Of several delays for a key the shortest counts. Any run of the key clears it.
    pub fn add_after(&self, key: K, delay: Duration) {
        if self.0.state.lock().set_timer(key, delay) {
            self.0.changed.notify_one();
        }
    }

    /// For the handler of `key`, when it looks at so many items. The next run waits for [`rest_after_round`].
    pub fn note_round(&self, key: K, items: usize) {
        if let Some(rest) = rest_after_round(items) {
            self.0.state.lock().resting.insert(key, Instant::now() + rest);
        }
    }

    /// How many keys wait for a worker.
    pub fn depth(&self) -> usize {
        self.0.state.lock().wanted.len()
    }

    /// Handles keys until it is dropped, which aborts those in progress.
    ///
    /// The handler may answer when to run the key again. An error or a panic is logged, and retried with backoff.
    pub async fn run<F>(&self, workers: usize, handler: impl Fn(K) -> F) -> !
    where
        F: Future<Output = anyhow::Result<Option<Duration>>> + Send + 'static,
    {
        let mut tasks = JoinSet::new();
        loop {
            let (keys, next_timer) = self.0.state.lock().take(workers - tasks.len());
            for key in keys {
                let work = AssertUnwindSafe(handler(key.clone())).catch_unwind();
                tasks.spawn(async move { (key, work.await.unwrap_or_else(|_| Err(anyhow!("an internal error")))) });
            }
            tokio::select! {
                Some(Ok((key, outcome))) = tasks.join_next() => self.finish(key, outcome),
                () = self.0.changed.notified() => {}
                () = tokio::time::sleep_until(next_timer.unwrap_or_else(Instant::now)), if next_timer.is_some() => {}
            }
        }
    }

    fn finish(&self, key: K, outcome: anyhow::Result<Option<Duration>>) {
        let mut state = self.0.state.lock();
        let failures = state.failures.remove(&key).unwrap_or_default() + 1;
        let again = match outcome {
            Ok(again) => again,
            Err(error) => {
                // A lost race is routine, unless it keeps happening.
                let conflict = matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409);
                if conflict && failures < 5 {
                    debug!(queue = self.0.name, %key, "{error:#}");
                } else {
                    warn!(queue = self.0.name, %key, failures, "{error:#}");
                }
                state.failures.insert(key.clone(), failures);
                Some(backoff(failures, LONGEST_RETRY))
            }
        };
        state.turns.finish(&key);
        if state.wanted.remove(&key) {
            state.want(key);
        } else if let Some(delay) = again {
            state.set_timer(key, delay);
        }
    }
}

impl<K: Clone + Ord> State<K> {
    /// Returns whether that gave the workers a key to start, or an earlier timer.
    fn want(&mut self, key: K) -> bool {
        if let Some(rest) = self.rest_left(&key) {
            return self.set_timer(key, rest);
        }
        let startable = self.wanted.insert(key.clone()) && !self.turns.is_running(&key);
        if startable {
            self.turns.push(key);
        }
        startable
    }

    fn rest_left(&self, key: &K) -> Option<Duration> {
        let left = self.resting.get(key)?.saturating_duration_since(Instant::now());
        (!left.is_zero()).then_some(left)
    }

    /// Returns false if the key has an earlier timer, which stays.
    fn set_timer(&mut self, key: K, delay: Duration) -> bool {
        let Some(time) = Instant::now().checked_add(delay) else { return false };
        if self.due.get(&key).is_some_and(|earlier| *earlier <= time) {
            return false;
        }
        self.clear_timer(&key);
        self.due.insert(key.clone(), time);
        self.timers.insert((time, key))
    }

    fn clear_timer(&mut self, key: &K) {
        if let Some(time) = self.due.remove(key) {
            self.timers.remove(&(time, key.clone()));
        }
    }

    /// The keys to start now, and when the next timer is due.
    fn take(&mut self, most: usize) -> (Vec<K>, Option<Instant>) {
        let now = Instant::now();
        while let Some((_, key)) = self.timers.first().filter(|(time, _)| *time <= now).cloned() {
            self.clear_timer(&key);
            self.want(key);
        }
        let keys: Vec<K> = std::iter::from_fn(|| self.turns.start_next()).take(most).collect();
        for key in &keys {
            self.wanted.remove(key);
            self.resting.remove(key);
            self.clear_timer(key);
        }
        (keys, self.timers.first().map(|(time, _)| *time))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    /// Runs for a minute of paused time. Each run takes a second; gives each key with the second that it started in.
    async fn runs(
        queue: &Queue<&'static str>,
        workers: usize,
        outcome: impl Fn(usize) -> anyhow::Result<Option<Duration>>,
    ) -> Vec<(&'static str, u64)> {
        let log = Mutex::new(Vec::new());
        let start = Instant::now();
        let handler = |key| {
            log.lock().push((key, start.elapsed().as_secs()));
            let outcome = outcome(log.lock().len());
            sleep(Duration::from_secs(1)).map(|()| outcome)
        };
        let _ = timeout(Duration::from_secs(60), queue.run(workers, handler)).await;
        log.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_keys_merge_and_workers_are_bounded() {
        let queue = Queue::new("test");
        ["a", "b", "a", "c"].into_iter().for_each(|key| queue.add(key));
        assert_eq!(runs(&queue, 2, |_| Ok(None)).await, [("a", 0), ("b", 0), ("c", 1)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_group_keeps_no_small_one_waiting() {
        let queue = Queue::with_groups("test", 2, |key: &&str| key[..1].to_owned());
        ["a1", "a2", "a3", "a4", "b1"].into_iter().for_each(|key| queue.add(key));
        assert_eq!(runs(&queue, 9, |_| Ok(None)).await, [("a1", 0), ("b1", 0), ("a2", 0), ("a3", 1), ("a4", 1)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_added_while_it_runs_waits_for_itself() {
        let queue = Queue::new("test");
        queue.add("a");
        let add_once = |run| Ok((run == 1).then(|| queue.add("a")).and(None));
        assert_eq!(runs(&queue, 2, add_once).await, [("a", 0), ("a", 1)]);
    }

    #[rstest::rstest]
    #[case::few_items(10, 100..=101)]
    #[case::many_items(400, 10..=11)]
    #[tokio::test(start_paused = true)]
    async fn a_stream_of_changes_causes_fewer_rounds_the_larger_they_are(
        #[case] items: usize,
        #[case] expected: std::ops::RangeInclusive<usize>,
    ) {
        let queue = Queue::new("test");
        let rounds = Mutex::new(Vec::new());
        let handler = |key| {
            rounds.lock().push(Instant::now());
            queue.note_round(key, items);
            std::future::ready(Ok(None))
        };
        let mut last_change = Instant::now();
        let changes = async {
            for _ in 0..100 {
                sleep(Duration::from_millis(10)).await;
                last_change = Instant::now();
                queue.add("a");
            }
        };
        let _ = tokio::join!(changes, timeout(Duration::from_secs(60), queue.run(1, handler)));
        let rounds = rounds.into_inner();
        assert!(expected.contains(&rounds.len()), "{}", rounds.len());
        assert!(rounds.last() >= Some(&last_change));
    }

    #[tokio::test(start_paused = true)]
    async fn the_shortest_delay_counts() {
        let queue = Queue::new("test");
        [9, 3, 6].into_iter().for_each(|seconds| queue.add_after("a", Duration::from_secs(seconds)));
        let again_once = |run| Ok((run == 1).then_some(Duration::from_secs(10)));
        assert_eq!(runs(&queue, 1, again_once).await, [("a", 3), ("a", 14)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_is_retried_until_it_succeeds() {
        let queue = Queue::new("test");
        queue.add("a");
        assert_eq!(runs(&queue, 1, |run| if run < 4 { Err(anyhow!("down")) } else { Ok(None) }).await.len(), 4);
    }
}
