//! One budget for the memory of all workers, taken from the container's limit.
//!
//! Text is small, but objects that have been read take up to a hundred times as much, and a reconcile may hold
//! several copies of them. So a task says what it is about to read, and waits until there is room. Its share ends with it.

mod budget;
mod limit;

use std::sync::{Arc, OnceLock};

use fleet_gocompat::yaml;
use tokio::sync::{Mutex, Semaphore};
use tracing::info;

use self::budget::{Budget, Share};
use crate::error::{Reason, ReconcileError, Result, Retry};

const MIB: usize = 1 << 20;

/// Without a limit nothing is refused, but there is still no need to take a node's memory.
const BUDGET_WITHOUT_LIMIT: usize = 1024 * MIB;
/// At worst a bundle is one object, which an upgrade holds as wanted, as before, as live, as answered and as watched.
const COPIES: usize = 10;
/// What Helm or kustomize takes for an ordinary bundle.
const PROGRAM: usize = 64 * MIB;
/// After a task that needed this much, freed memory goes back to the system.
const WORTH_RETURNING: usize = 8 * MIB;
/// A shorter text is read faster than a thread is handed over.
const LONG_TEXT: usize = 16 << 10;
/// A longer document may be a List, all of whose objects are unpacked at once.
const LONG_DOCUMENT: usize = MIB;

struct Memory {
    limit: Option<usize>,
    budget: Budget,
}

/// Each holds one document unpacked, and outside the budget unless it is long.
static PARSERS: Semaphore = Semaphore::const_new(2);
static MEMORY: OnceLock<Memory> = OnceLock::new();

tokio::task_local! {
    static SHARE: Arc<Mutex<Share<'static>>>;
}

impl Memory {
    /// A third is left for the caches, the watches and what the allocator cannot reuse.
    fn new(limit: Option<usize>) -> Self {
        Self { limit, budget: Budget::new(limit.map_or(BUDGET_WITHOUT_LIMIT, |limit| limit / 3 * 2)) }
    }
}

fn memory() -> &'static Memory {
    MEMORY.get_or_init(|| Memory::new(None))
}

/// Call this before any work starts. Without a limit of its own, it takes the container's.
pub fn set_limit(mib: Option<u32>) {
    let limit = mib.map(|mib| (mib as usize).saturating_mul(MIB)).or_else(limit::of_container);
    if let Some(limit) = MEMORY.get_or_init(|| Memory::new(limit)).limit {
        info!("working within {} MiB of memory", limit / MIB);
    }
}

/// Runs a task, within which the functions below make room.
pub async fn with_share<T>(task: impl Future<Output = T>) -> T {
    let share = Arc::new(Mutex::new(memory().budget.empty_share()));
    let outcome = SHARE.scope(share.clone(), task).await;
    if share.lock().await.bytes() >= WORTH_RETURNING {
        tokio::task::spawn_blocking(fleet_runtime::release_freed_memory);
    }
    outcome
}

/// What the objects in a text weigh once they are read.
pub fn weigh(text: &str) -> usize {
    read_without_stalling(text, yaml::estimate_weight)
}

/// Runs a parser that packs each document before it reads the next. Their weights then tell how much room to make.
pub async fn parse_in_turn<T>(text: &str, parse: fn(&str) -> T) -> T {
    if text.len() > LONG_DOCUMENT {
        let long_documents = yaml::split(text).into_iter().filter(|part| part.text.len() > LONG_DOCUMENT);
        if let Some(heaviest) = long_documents.map(|part| weigh(part.text)).max() {
            make_room(heaviest).await;
        }
    }
    let _turn = PARSERS.acquire().await;
    read_without_stalling(text, parse)
}

fn read_without_stalling<T>(text: &str, read: fn(&str) -> T) -> T {
    if text.len() < LONG_TEXT { read(text) } else { tokio::task::block_in_place(|| read(text)) }
}

/// Waits for room to work on objects of this weight.
pub async fn make_room(weight: usize) {
    if let Ok(share) = SHARE.try_with(Arc::clone) {
        share.lock().await.grow_to(weight.saturating_mul(COPIES), 0).await;
    }
}

/// Runs a render of files of this weight. The room for Helm or kustomize is given back as soon as the render ends,
/// because the reconcile may go on for long.
pub async fn while_rendering<T>(weight: usize, runs_program: bool, render: impl Future<Output = T>) -> T {
    let Ok(share) = SHARE.try_with(Arc::clone) else { return render.await };
    let before = share.lock().await.bytes();
    let objects = weight.saturating_mul(COPIES).max(before);
    share.lock().await.grow_to(objects, if runs_program { PROGRAM } else { 0 }).await;
    let outcome = render.await;
    share.lock().await.shrink_to(objects);
    outcome
}

/// Refuses objects that the agent could not deploy even with nothing else to do.
pub fn check_fits(weight: usize) -> Result {
    let needed = weight.saturating_mul(COPIES);
    let Some(limit) = memory().limit.filter(|limit| needed > *limit) else { return Ok(()) };
    let message = format!(
        "the bundle needs about {} MiB of memory to deploy, and the agent is limited to {} MiB; raise the agent's \
         memory limit, or divide the bundle",
        needed / MIB,
        limit / MIB
    );
    Err(ReconcileError::failed(Reason::Render, message).retry(Retry::OnChange))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::many_short_documents("---\n", false)]
    #[case::one_long_list("", true)]
    #[tokio::test(flavor = "multi_thread")]
    async fn room_is_made_before_a_long_document_is_parsed(#[case] separator: &str, #[case] expected: bool) {
        let text = format!("{separator}- {}\n", "a".repeat(1000)).repeat(2000);
        let has_room = |_: &str| SHARE.with(|share| share.try_lock().unwrap().bytes() > 0);
        assert_eq!(with_share(parse_in_turn(&text, has_room)).await, expected);
    }
}
