//! A limit on concurrent work that slow servers cannot use up.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::timeout;

/// Work that takes longer is probably waiting for a server, and stops counting against the limit.
const TURN: Duration = Duration::from_millis(500);

pub struct Slots(Semaphore);

impl Slots {
    pub fn new(limit: usize) -> Self {
        Self(Semaphore::new(limit))
    }

    /// Starts `work` once a slot is free, in the order of the calls.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let slot = self.0.acquire().await;
        let mut work = pin!(work);
        if let Ok(outcome) = timeout(TURN, &mut work).await {
            return outcome;
        }
        drop(slot);
        work.await
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_that_hangs_keeps_its_slot_for_one_turn() {
        let slots = Slots::new(1);
        let began = Instant::now();
        tokio::select! {
            biased;
            () = slots.run(pending()) => unreachable!(),
            waited = slots.run(async { began.elapsed() }) => assert_eq!(waited, TURN),
        }
    }
}
