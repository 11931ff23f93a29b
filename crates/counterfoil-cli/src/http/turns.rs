//! Bounding the reads under way. Callers share the relay's connections to the database, and must leave it some.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Problem;

/// Half of a request's time, so that it can still say why it failed.
const TURN_DEADLINE: Duration = Duration::from_secs(30);

/// Each kind of read has its own line, so that slow searches hold up nothing else. The status waits in none.
pub(super) struct Turns {
    /// Searches, lists and the steps of exports.
    pub(super) slow: Line,
    pub(super) quick: Line,
    pub(super) signing: Line,
}

pub(super) struct Line(Arc<Semaphore>);

/// A share of something that is bounded.
pub(super) struct Turn(OwnedSemaphorePermit);

impl Turns {
    pub(super) fn new() -> Turns {
        let [slow, quick, signing] =
            [3, 2, 1].map(|at_once| Line(Arc::new(Semaphore::new(at_once))));
        Turns { slow, quick, signing }
    }
}

impl Line {
    /// Runs `read` in its turn.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        read: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Problem> {
        Ok(self.turn().await?.run(read).await?)
    }

    /// A long line is no outage, and so has a status of its own.
    pub(super) async fn turn(&self) -> Result<Turn, Problem> {
        tokio::time::timeout(TURN_DEADLINE, self.turn_however_late()).await.map_err(|_| {
            let detail = format!(
                "other reads kept this one waiting for {TURN_DEADLINE:?}; ask again when they have ended"
            );
            Problem::new(StatusCode::TOO_MANY_REQUESTS, detail)
        })
    }

    /// Those ahead each end by their own deadline.
    pub(super) async fn turn_however_late(&self) -> Turn {
        Turn(self.0.clone().acquire_owned().await.expect("a line is never closed"))
    }
}

impl Turn {
    pub(super) fn of(permit: OwnedSemaphorePermit) -> Turn {
        Turn(permit)
    }

    /// It keeps the turn to the end of `work` even if the caller hangs up, because the work goes on:
    /// PostgreSQL does not end a statement whose connection is closed.
    pub(super) async fn run<T: Send + 'static>(
        self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let working = tokio::spawn(async move {
            let _permit = self.0;
            work.await
        });
        Ok(working.await?)
    }
}
