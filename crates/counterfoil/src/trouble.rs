//! Carrying on through a failing database or broker.

use std::time::{Duration, Instant};

use tokio::task::JoinError;

use crate::logging::OutageLog;
use crate::store::Part;
use crate::sync::lock;
use crate::{Database, Error, ErrorKind, Result};

/// How often an error that lasts is stored again, to show that it does.
pub(crate) const SHOW_EVERY: Duration = Duration::from_secs(10);

/// Logs the start and the end of a run of errors, not each one, and spaces the tries.
pub(crate) struct Trouble {
    database: Database,
    doing: String,
    since: Option<Instant>,
    last_success: Option<Instant>,
    /// When it last met an error of the database. Those are logged once for all the tasks on it, and any others here.
    database_failed: Option<Instant>,
    log: OutageLog,
    part: Option<(Part, String)>,
    shown: Shown,
}

/// What the database has for `status`.
enum Shown {
    /// Whatever an earlier process left.
    Unknown,
    Nothing,
    Error(Instant),
}

impl Trouble {
    pub(crate) fn new(database: &Database, doing: impl Into<String>) -> Trouble {
        Trouble {
            database: database.clone(),
            doing: doing.into(),
            since: None,
            last_success: None,
            database_failed: None,
            log: OutageLog::default(),
            part: None,
            shown: Shown::Unknown,
        }
    }

    /// Has `status` show its errors, as those of this part.
    pub(crate) fn shown_as(self, part: Part, name: &str) -> Trouble {
        Trouble { part: Some((part, name.to_owned())), ..self }
    }

    /// How long to wait before the next try, or the error back if waiting cannot help.
    pub(crate) fn failed(&mut self, error: Error) -> Result<Duration> {
        match error.kind() {
            ErrorKind::Schema | ErrorKind::Config => return Err(error),
            ErrorKind::Database => {
                self.database_failed = Some(Instant::now());
                if lock(self.database.outage_log()).starts(self.last_success) {
                    tracing::warn!(task = self.doing, %error, "the database fails; trying again");
                }
            }
            _ if self.log.starts() => tracing::warn!(%error, "cannot {}; trying again", self.doing),
            _ => {}
        }
        let since = self.since.get_or_insert_with(Instant::now);
        Ok((since.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_millis(500)))
    }

    pub(crate) fn ended(&mut self) {
        if self.database_failed.is_some() {
            let mut log = lock(self.database.outage_log());
            if self.database_failed.take_if(|failed| log.worked > Some(*failed)).is_some()
                && let Some(after_seconds) = log.ends()
            {
                tracing::info!(after_seconds, "the database works again");
            }
        }
        if let Some(after_seconds) = self.log.ends() {
            tracing::info!(after_seconds, "can {} again", self.doing);
        }
        (self.since, self.last_success) = (None, Some(Instant::now()));
    }

    /// Keeps what `status` shows up to date with the last try.
    pub(crate) async fn show(&mut self, error: Option<&Error>) {
        let Some((part, name)) = &self.part else { return };
        self.shown = match (error, &self.shown) {
            (Some(error), _) if error.kind() == ErrorKind::Database => return,
            (Some(_), Shown::Error(at)) if at.elapsed() < SHOW_EVERY => return,
            (Some(_), _) => Shown::Error(Instant::now()),
            (None, Shown::Nothing) => return,
            (None, _) => Shown::Nothing,
        };
        let text = error.map(Error::to_string);
        let store = async {
            self.database.session().await?.set_trouble(*part, name, text.as_deref()).await
        };
        // What was not stored is stored at the next turn, and what was not taken back runs out.
        if let Err(error) = Box::pin(store).await {
            tracing::debug!(task = self.doing, %error, "cannot tell `status`");
        }
    }

    /// Returns a success; after an error it waits, and returns `None` for the caller to try again.
    pub(crate) async fn absorb<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        let error = result.as_ref().err();
        self.show(error).await;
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

/// The wait after an event's `attempts`th failure: `base` at first, doubling up to `max`.
pub(crate) fn backoff(base: Duration, max: Duration, attempts: i64) -> Duration {
    let doubled = base.as_secs_f64() * 2_f64.powi(attempts.clamp(1, 64) as i32 - 1);
    Duration::try_from_secs_f64(doubled).map_or(max, |delay| delay.min(max))
}

/// A task's result. A panic of ours is a bug, and goes on to the caller.
pub(crate) fn joined<T>(ended: Result<T, JoinError>) -> Result<T> {
    ended.map_err(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Error::new(ErrorKind::Database, "the runtime is shutting down"),
    })
}
