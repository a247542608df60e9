use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::{JoinError, spawn_blocking};
use tokio::time::timeout;

/// Work that takes longer is probably waiting for a server, and stops counting against the limit.
const TURN: Duration = Duration::from_millis(500);

/// Limits how much blocking work starts at once, without letting slow servers use up the limit.
pub struct Turns(Semaphore);

impl Turns {
    pub fn new(limit: usize) -> Self {
        Self(Semaphore::new(limit))
    }

    /// Fails only if the work panics.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, JoinError> {
        let permit = self.0.acquire().await;
        let mut task = spawn_blocking(work);
        if let Ok(outcome) = timeout(TURN, &mut task).await {
            return outcome;
        }
        drop(permit);
        task.await
    }
}
