//! Carrying on through a failing database or broker.

use std::time::{Duration, Instant};

use tokio::task::JoinError;

use crate::{Error, ErrorKind, Result};

/// Logs the start and the end of a run of errors, not each one, and spaces the tries.
pub(crate) struct Trouble {
    doing: String,
    since: Option<Instant>,
}

impl Trouble {
    pub(crate) fn new(doing: impl Into<String>) -> Trouble {
        Trouble { doing: doing.into(), since: None }
    }

    /// How long to wait before the next try, or the error back if waiting cannot help.
    pub(crate) fn failed(&mut self, error: Error) -> Result<Duration> {
        if matches!(error.kind(), ErrorKind::Schema | ErrorKind::Config) {
            return Err(error);
        }
        let since = self.since.get_or_insert_with(|| {
            tracing::warn!(%error, "cannot {}; trying again", self.doing);
            Instant::now()
        });
        Ok((since.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_millis(500)))
    }

    pub(crate) fn ended(&mut self) {
        if let Some(since) = self.since.take() {
            tracing::info!(after = ?since.elapsed(), "can {} again", self.doing);
        }
    }

    /// Returns a success; after an error it waits, and returns `None` for the caller to try again.
    pub(crate) async fn absorb<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Ok(value) => {
                self.ended();
                Ok(Some(value))
            }
            Err(error) => {
                tokio::time::sleep(self.failed(error)?).await;
                Ok(None)
            }
        }
    }
}

/// A task's result. A panic of ours is a bug, and goes on to the caller.
pub(crate) fn joined<T>(ended: Result<T, JoinError>) -> Result<T> {
    ended.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::new(ErrorKind::Database, "the runtime is shutting down"),
    })
}
