//! A handler and its claim in one transaction.

use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{Connection, Pool, Transaction};

use super::Driver;
use crate::store::classify;
use crate::{Error, Message, Result};

/// Claims an event for `consumer` and runs `handler`, in one transaction of your pool.
///
/// It returns the handler's value once that has committed, or `None` if the event was applied
/// before. Either way, acknowledge the message. After an error, let it come again.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let url = format!("sqlite://{}/app.db", folder.path().display());
/// # counterfoil::Database::connect(&url).await?.migrate(&counterfoil::Setup::new()).await?;
/// # let pool = sqlx::SqlitePool::connect(&url).await?;
/// # sqlx::query("CREATE TABLE stock (reserved)").execute(&pool).await?;
/// # let message = counterfoil::Message::new("shop", counterfoil::Event::new("order.placed"));
/// for is_first in [true, false] {
///     let applied = counterfoil::inbox::apply(&pool, "warehouse", &message, async |tx| {
///         sqlx::query("UPDATE stock SET reserved = reserved + 1").execute(&mut **tx).await?;
///         Ok::<_, Box<dyn std::error::Error>>(())
///     });
///     assert_eq!(applied.await?.is_some(), is_first);
/// }
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// The handler's; [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) if the event is older than the
/// [pruned](super::Inbox::prune) claims; and the database's, also if the handler swallowed one
/// that ended the transaction.
pub async fn apply<DB: Driver, T, E: From<Error>>(
    pool: &Pool<DB>,
    consumer: &str,
    message: &Message,
    handler: impl AsyncFnOnce(&mut Transaction<'_, DB>) -> Result<T, E>,
) -> Result<Option<T>, E> {
    let mut loan = Loan::from(pool).await?;
    let applied = async {
        let Some(mut transaction) = loan.claim(consumer, message, None).await? else {
            return Ok(None);
        };
        let value = handler(&mut transaction).await?;
        commit(transaction).await?;
        Ok(Some(value))
    };
    let applied = applied.await;
    loan.end(matches!(applied, Ok(Some(_)))).await;
    applied
}

/// A connection of the user's pool. Unless the loan is ended it is closed, because
/// the pool would wait without a deadline for whatever it was doing.
pub(super) struct Loan<DB: Driver>(Option<PoolConnection<DB>>);

impl<DB: Driver> Loan<DB> {
    pub(super) async fn from(pool: &Pool<DB>) -> Result<Loan<DB>> {
        Ok(Loan(Some(pool.acquire().await.map_err(classify)?)))
    }

    fn connection(&mut self) -> &mut DB::Connection {
        self.0.as_mut().expect("only the end takes the connection")
    }

    /// A transaction that holds the claim, or none for a duplicate.
    pub(super) async fn claim(
        &mut self,
        consumer: &str,
        message: &Message,
        timeout: Option<Duration>,
    ) -> Result<Option<Transaction<'_, DB>>> {
        message.check_storable().map_err(|problem| {
            Error::invalid(format_args!("the event cannot be claimed: {problem}"))
        })?;
        let begin = DB::borrow(self.connection()).begin_statement(timeout);
        let mut transaction = self.connection().begin_with(begin).await.map_err(classify)?;
        if !DB::borrow(&mut transaction).claim(consumer, message).await? {
            return Ok(None);
        }
        DB::borrow(&mut transaction).guard(timeout).await?;
        Ok(Some(transaction))
    }

    /// Gives the connection back if it still works, and tells whether it does.
    pub(super) async fn end(mut self, committed: bool) -> bool {
        let works = committed || DB::borrow(self.connection()).recover().await;
        self.0.take_if(|_| works);
        works
    }
}

impl<DB: Driver> Drop for Loan<DB> {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}

pub(super) async fn commit<DB: Driver>(mut transaction: Transaction<'_, DB>) -> Result<()> {
    DB::borrow(&mut transaction).prepare_commit().await?;
    transaction.commit().await.map_err(classify)
}
