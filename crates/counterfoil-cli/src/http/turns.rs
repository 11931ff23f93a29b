//! Bounding the reads under way. Callers share the relay's connections to the database, and must leave it some.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Semaphore;

/// Each kind of read has its own line, so that slow searches do not hold up the status.
pub(super) struct Turns {
    /// Searches, lists and the steps of exports.
    pub(super) slow: Line,
    pub(super) quick: Line,
    /// It reads on three connections at once.
    pub(super) status: Line,
    pub(super) signing: Line,
    pub(super) probing: Line,
}

pub(super) struct Line(Arc<Semaphore>);

impl Turns {
    pub(super) fn new() -> Turns {
        let [slow, quick, status, signing, probing] =
            [3, 2, 1, 1, 1].map(|at_once| Line(Arc::new(Semaphore::new(at_once))));
        Turns { slow, quick, status, signing, probing }
    }
}

impl Line {
    /// Runs `read` in its turn. It keeps the turn to its end even if the caller hangs up, because
    /// PostgreSQL goes on with a statement whose connection is closed.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        read: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.0.clone().acquire_owned().await?;
        let reading = tokio::spawn(async move {
            let _turn = turn;
            read.await
        });
        Ok(reading.await?)
    }
}
