//! Sharing SQLite's one write lock with the application.
//!
//! A writer that finds the lock taken sleeps for up to 100 ms and looks again, so
//! transactions that follow each other closely could keep it out until it gives up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, OwnedMutexGuard};

/// After holding the lock nearly all the time for this long, this process steps back.
const LONGEST_RUN: Duration = Duration::from_millis(500);
/// Every waiting writer looks within this time.
const STEP_BACK: Duration = Duration::from_millis(110);

/// This process's writers queue here, and not by sleeping.
#[derive(Clone)]
pub(in crate::store) struct Turns(Arc<Mutex<Run>>);

struct Run {
    /// Time with the lock, less twice the time without it.
    length: Duration,
    /// When the lock was last taken or released.
    changed_at: Instant,
}

pub(in crate::store) struct Turn(OwnedMutexGuard<Run>);

impl Turns {
    pub(in crate::store) fn new() -> Turns {
        Turns(Arc::new(Mutex::new(Run { length: Duration::ZERO, changed_at: Instant::now() })))
    }

    pub(in crate::store) async fn take(&self) -> Turn {
        let mut run = self.0.clone().lock_owned().await;
        run.length = run.length.saturating_sub(run.changed_at.elapsed() * 2);
        if run.length > LONGEST_RUN {
            tokio::time::sleep_until((run.changed_at + STEP_BACK).into()).await;
            run.length = Duration::ZERO;
        }
        run.changed_at = Instant::now();
        Turn(run)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let held = self.0.changed_at.elapsed();
        *self.0 = Run { length: self.0.length + held, changed_at: Instant::now() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_long_run_of_transactions_is_followed_by_a_pause() {
        let turns = Turns::new();
        let turn = turns.take().await;
        tokio::time::sleep(LONGEST_RUN * 2).await;
        let released = Instant::now();
        drop(turn);
        turns.take().await;
        assert!(released.elapsed() >= STEP_BACK);
    }
}
