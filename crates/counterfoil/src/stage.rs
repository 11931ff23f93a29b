//! Staging events in the caller's own transaction.

use sqlx::{Connection, PgConnection, Postgres, Sqlite, SqliteConnection};

use crate::{Error, ErrorKind, Event, Result, store};

/// Stages an event in your transaction, and returns its id.
///
/// The event exists if and only if the transaction commits. To keep an entity's
/// events in order, lock or update its row first, and then stage.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let url = format!("sqlite://{}/app.db", folder.path().display());
/// # counterfoil::Database::connect(&url).await?.migrate(&counterfoil::Setup::new()).await?;
/// # let pool = sqlx::SqlitePool::connect(&url).await?;
/// # sqlx::query("CREATE TABLE tasks (id, state)").execute(&pool).await?;
/// use counterfoil::Event;
///
/// let mut tx = pool.begin().await?;
/// sqlx::query("UPDATE tasks SET state = 'approved' WHERE id = 42").execute(&mut *tx).await?;
/// counterfoil::stage(&mut tx, &Event::new("task.approved").entity("task/42").actor("alice")).await?;
/// tx.commit().await?;
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`ErrorKind::Invalid`] if the event breaks a rule or a limit, and
/// [`ErrorKind::Conflict`] if its id is staged with other content. On PostgreSQL
/// an error aborts the transaction, as any failed statement does.
pub async fn stage(transaction: &mut impl Transaction, event: &Event) -> Result<String> {
    let id = transaction.stage(std::slice::from_ref(event)).await?.pop();
    id.ok_or_else(|| Error::new(ErrorKind::Database, "staging returned no id"))
}

/// Stages events in order, all or none, and returns their ids. On PostgreSQL it takes one round trip.
///
/// If one is refused, [`Error::index`] tells which.
pub async fn stage_many(
    transaction: &mut impl Transaction,
    events: &[Event],
) -> Result<Vec<String>> {
    if events.is_empty() { Ok(Vec::new()) } else { transaction.stage(events).await }
}

/// An open transaction that events can be staged in.
///
/// sqlx's transactions have it, and so do its connections while they are in one.
/// A pool has not, because the event would commit apart from the change. For
/// another driver, implement it by calling the SQL function `counterfoil.stage`.
pub trait Transaction: Send {
    /// Stages the events in order, all or none, and returns their ids.
    fn stage(&mut self, events: &[Event]) -> impl Future<Output = Result<Vec<String>>> + Send;
}

impl Transaction for sqlx::Transaction<'_, Postgres> {
    async fn stage(&mut self, events: &[Event]) -> Result<Vec<String>> {
        store::stage_on_postgres(self, events).await
    }
}

impl Transaction for sqlx::Transaction<'_, Sqlite> {
    async fn stage(&mut self, events: &[Event]) -> Result<Vec<String>> {
        store::stage_on_sqlite(self, events).await
    }
}

impl Transaction for PgConnection {
    async fn stage(&mut self, events: &[Event]) -> Result<Vec<String>> {
        store::stage_on_postgres(in_transaction(self)?, events).await
    }
}

impl Transaction for SqliteConnection {
    async fn stage(&mut self, events: &[Event]) -> Result<Vec<String>> {
        store::stage_on_sqlite(in_transaction(self)?, events).await
    }
}

pub(crate) fn in_transaction<C: Connection>(connection: &mut C) -> Result<&mut C> {
    if connection.is_in_transaction() {
        return Ok(connection);
    }
    Err(Error::invalid(
        "the connection is not in a transaction, so the event would commit apart from your change; call `begin` first",
    ))
}
