//! One try at one event, and whose fault it is if that fails.

use std::any::Any;
use std::error::Error as StdError;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use sqlx::{Pool, Transaction};
use tokio::time::timeout;

use super::apply::{Loan, commit};
use super::{Driver, Handler};
use crate::{Error, ErrorKind, Message, Result};

/// The wait for a claim or a commit, beyond the wait for another instance's handler.
const DEADLINE: Duration = Duration::from_secs(10);
/// A handler that loses this many fresh connections in a row is the cause, and not an outage.
const LOST_CONNECTIONS: usize = 3;

pub(super) enum Outcome {
    Applied,
    Duplicate,
    /// It costs an attempt.
    Failed(String),
    /// It cannot be claimed.
    Refused(String),
}

/// A handler with its pool, whatever their types.
pub(super) trait Attempt: Send + Sync {
    /// An error is the database's, and costs no attempt.
    fn attempt<'a>(
        &'a self,
        consumer: &'a str,
        message: &'a Message,
        limit: Duration,
    ) -> BoxFuture<'a, Result<Outcome>>;
}

impl<DB: Driver, H: Handler<DB>> Attempt for (Pool<DB>, H) {
    fn attempt<'a>(
        &'a self,
        consumer: &'a str,
        message: &'a Message,
        limit: Duration,
    ) -> BoxFuture<'a, Result<Outcome>> {
        let (pool, handler) = self;
        Box::pin(async move {
            let mut lost = 0;
            loop {
                let mut loan = Loan::from(pool).await?;
                let claim = loan.claim(consumer, message, Some(limit));
                let outcome = match timeout(limit + DEADLINE, claim).await {
                    Ok(Ok(Some(transaction))) => handle(handler, transaction, message, limit).await,
                    Ok(Ok(None)) => Outcome::Duplicate,
                    Ok(Err(error)) if error.kind() == ErrorKind::Invalid => {
                        Outcome::Refused(error.to_string())
                    }
                    Ok(Err(error)) => return Err(error),
                    Err(_) => return Err(Error::new(ErrorKind::Database, "a claim got no answer")),
                };
                let works = loan.end(matches!(outcome, Outcome::Applied)).await;
                lost += 1;
                // If the database is gone, the next claim finds that out.
                if works || !matches!(outcome, Outcome::Failed(_)) || lost == LOST_CONNECTIONS {
                    return Ok(outcome);
                }
            }
        })
    }
}

async fn handle<DB: Driver>(
    handler: &impl Handler<DB>,
    mut transaction: Transaction<'_, DB>,
    message: &Message,
    limit: Duration,
) -> Outcome {
    let handling = AssertUnwindSafe(async { handler.handle(&mut transaction, message).await });
    let handled = timeout(limit, handling.catch_unwind()).await;
    Outcome::Failed(match handled {
        Ok(Ok(Ok(()))) => match timeout(DEADLINE, commit(transaction)).await {
            Ok(Ok(())) => return Outcome::Applied,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "its commit got no answer".into(),
        },
        Ok(Ok(Err(error))) => with_causes(&*error),
        Ok(Err(panic)) => format!("the handler panicked: {}", panic_text(&*panic)),
        Err(_) => format!("the handler did not finish within its timeout of {limit:?}"),
    })
}

fn with_causes(error: &(dyn StdError + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source()).take(8);
    causes.map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
