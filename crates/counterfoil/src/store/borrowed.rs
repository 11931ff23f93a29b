//! What runs on a connection of the user's own pool: a handler's transaction and its claim.

use std::time::{Duration, Instant};

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqlSafeStr, SqlStr, SqliteConnection};

use super::rows::fetch;
use super::session::{DEADLINE, within};
use super::sql::{Sql, sql};
use super::{Dialect, EventRow, Row, classify, events, unmigrated};
use crate::{Error, ErrorKind, Message, Result};

/// How long after its handler's deadline the server waits for a client that has frozen.
const GRACE: Duration = Duration::from_secs(5);

/// A database that Counterfoil works with: `sqlx::Postgres` or `sqlx::Sqlite`.
pub trait Driver: sqlx::Database {
    #[doc(hidden)]
    fn borrow(connection: &mut Self::Connection) -> Borrowed<'_>;
}

impl Driver for sqlx::Postgres {
    fn borrow(connection: &mut PgConnection) -> Borrowed<'_> {
        Borrowed::Postgres(connection)
    }
}

impl Driver for sqlx::Sqlite {
    fn borrow(connection: &mut SqliteConnection) -> Borrowed<'_> {
        Borrowed::Sqlite(connection)
    }
}

/// A connection of either kind. Other crates cannot name it, which seals [`Driver`].
#[derive(Debug)]
pub enum Borrowed<'a> {
    /// To PostgreSQL.
    Postgres(&'a mut PgConnection),
    /// To SQLite.
    Sqlite(&'a mut SqliteConnection),
}

impl Borrowed<'_> {
    /// What begins a handler's transaction. The broker is told of its commit, so that must be on
    /// disk. Closing a socket does not end a statement, so the server gets the `timeout` too.
    pub(crate) fn begin_statement(&self, timeout: Option<Duration>) -> SqlStr {
        if let Borrowed::Sqlite(_) = self {
            return "BEGIN IMMEDIATE; SAVEPOINT counterfoil".into_sql_str();
        }
        let [statement, idle] = [Duration::ZERO, GRACE]
            .map(|grace| timeout.map_or(0, |timeout| (timeout + grace).as_millis()));
        AssertSqlSafe(format!(
            "BEGIN; SELECT set_config(name, value, true) FROM (VALUES ('synchronous_commit', 'off', 'on'),
               ('statement_timeout', '0', '{statement}'), ('idle_in_transaction_session_timeout', '0', '{idle}'))
             AS wanted (name, unset, value) WHERE current_setting(name) = unset"
        ))
        .into_sql_str()
    }

    /// Whether this is the first time. It waits for a transaction that is claiming the same.
    pub(crate) async fn claim(mut self, consumer: &str, message: &Message) -> Result<bool> {
        let statement = match self {
            Borrowed::Postgres(_) => "SELECT 1 WHERE counterfoil.claim(?, ?, ?, ?)",
            Borrowed::Sqlite(_) => {
                "INSERT INTO counterfoil.claims (consumer, source, id, occurred_at) VALUES (?, ?, ?, ?) RETURNING 1"
            }
        };
        let claim = sql!(statement, consumer, &message.source, &message.id, message.occurred_at);
        Ok(!self.all::<()>(claim).await?.is_empty())
    }

    /// Some errors end SQLite's transaction, and what a handler wrote after swallowing one would
    /// commit without the claim. So nothing may commit until [`unguard`](Self::unguard).
    pub(crate) async fn guard(self, timeout: Option<Duration>) -> Result<()> {
        if let Borrowed::Sqlite(connection) = self {
            let mut handle = within(DEADLINE, connection.lock_handle()).await?;
            handle.set_commit_hook(|| false);
            if let Some(deadline) = timeout.map(|timeout| Instant::now() + timeout) {
                handle.set_progress_handler(100_000, move || Instant::now() < deadline);
            }
        }
        Ok(())
    }

    async fn unguard(&mut self) -> Result<()> {
        if let Borrowed::Sqlite(connection) = self {
            let mut handle = within(DEADLINE, connection.lock_handle()).await?;
            handle.remove_commit_hook();
            handle.remove_progress_handler();
        }
        Ok(())
    }

    /// Fails unless the transaction that claimed can still commit. After an error that the handler
    /// swallowed, PostgreSQL would answer COMMIT with a rollback, which drivers take for success.
    pub(crate) async fn prepare_commit(mut self) -> Result<()> {
        self.unguard().await?;
        let check = match self {
            Borrowed::Postgres(_) => sql!("SAVEPOINT counterfoil"),
            Borrowed::Sqlite(_) => sql!("RELEASE counterfoil"),
        };
        self.all::<()>(check).await.map(drop).map_err(|error| {
            let problem = "the handler returned success, but its transaction had failed; return every SQL error";
            Error::new(ErrorKind::Database, format_args!("{problem} ({error})"))
        })
    }

    /// Finishes the rollback of a dropped transaction, and tells whether the connection still works.
    pub(crate) async fn recover(mut self) -> bool {
        match &mut self {
            // The first answer may be the error of a statement that was abandoned.
            Borrowed::Postgres(connection) => {
                let twice = async {
                    let _ = connection.ping().await;
                    connection.ping().await
                };
                within(GRACE, twice).await.is_ok()
            }
            Borrowed::Sqlite(_) => self.unguard().await.is_ok(),
        }
    }

    /// Every event in the outbox that this connection can see, in the order of staging.
    pub(crate) async fn staged(mut self) -> Result<Vec<Message>> {
        let source = self.all::<(String,)>(sql!("SELECT source FROM counterfoil.settings"));
        let (source,) = source.await?.pop().ok_or_else(unmigrated)?;
        let rows = self.all::<EventRow>(events::whole(sql!("true")));
        Ok(rows.await?.into_iter().map(|row| row.into_message(&source, None)).collect())
    }

    pub(super) async fn all<T: Row>(&mut self, statement: Sql) -> Result<Vec<T>> {
        let (mut text, mut rows) = (String::new(), Vec::new());
        statement.render(self.dialect(), &mut text);
        let connection = match self {
            Borrowed::Postgres(connection) => Borrowed::Postgres(connection),
            Borrowed::Sqlite(connection) => Borrowed::Sqlite(connection),
        };
        fetch(connection, text, &mut rows).await.map_err(classify).map(|()| rows)
    }

    pub(super) fn dialect(&self) -> Dialect {
        match self {
            Borrowed::Postgres(_) => Dialect::Postgres,
            Borrowed::Sqlite(_) => Dialect::Sqlite,
        }
    }
}
