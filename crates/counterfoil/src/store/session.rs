//! One connection on loan: how statements run, with deadlines, alone or in a transaction.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::borrowed::Borrowed;
use super::database::{Connection, Pool};
use super::rows::{self, Rows};
use super::sql::{Sql, Value, sql};
use super::sqlite::turns::Turn;
use super::{Database, Dialect, Row, classify, postgres, sqlite};
use crate::{Error, ErrorKind, Event, Result};

/// The longest wait for a connection or a statement. Every statement does a bounded amount of work.
pub(super) const DEADLINE: Duration = Duration::from_secs(10);

/// Dropping it in a transaction, in a statement or after an error closes the
/// connection, so no call can leave one in a transaction by being cancelled.
pub(crate) struct Session {
    pool: Arc<Pool>,
    connection: Option<Connection>,
    deadline: Duration,
    in_transaction: bool,
    spoiled: bool,
    _permit: OwnedSemaphorePermit,
    turn: Option<Turn>,
}

/// A column of a bulk insert: its name, and its type on PostgreSQL.
pub(super) type Column = (&'static str, &'static str);

impl Database {
    /// A session in which each statement is its own transaction.
    pub(crate) async fn session(&self) -> Result<Session> {
        let permit = permit(&self.0.permits).await?;
        if let Some(connection) = self.0.reuse().await {
            return Ok(Session::new(self, connection, permit));
        }
        // Only a connection that has seen the right schema is ever kept.
        let mut session = Session::new(self, self.0.open(false).await?, permit);
        let checked = session.settings().await;
        session.spoiled = checked.is_err();
        checked.map(|_| session)
    }

    /// A session that does not need the schema, and makes a missing file if told to `create`.
    pub(crate) async fn bare_session(&self, create: bool) -> Result<Session> {
        let permit = permit(&self.0.permits).await?;
        Ok(Session::new(self, self.0.open(create).await?, permit))
    }

    /// A session in a transaction that may write.
    pub(crate) async fn begin(&self) -> Result<Session> {
        let mut session = self.session().await?;
        session.begin().await?;
        Ok(session)
    }

    /// A session whose reads all see one moment. End it with `commit`.
    pub(crate) async fn snapshot(&self) -> Result<Session> {
        let mut session = self.session().await?;
        session.in_transaction = true;
        session.run::<()>(session.opening(postgres::BEGIN_SNAPSHOT, "BEGIN")).await?;
        Ok(session)
    }
}

impl Session {
    fn new(database: &Database, connection: Connection, permit: OwnedSemaphorePermit) -> Session {
        Session {
            pool: database.0.clone(),
            connection: Some(connection),
            deadline: DEADLINE,
            in_transaction: false,
            spoiled: false,
            _permit: permit,
            turn: None,
        }
    }

    /// Closes its connection, which has not shown that the schema is right, and so must not be kept.
    pub(crate) async fn close(mut self) {
        if let Some(connection) = self.connection.take() {
            connection.close().await;
        }
    }

    /// Changes how long each statement may take. The server is told when a transaction begins.
    pub(crate) fn within(mut self, deadline: Duration) -> Session {
        debug_assert!(!self.in_transaction);
        self.deadline = deadline;
        self
    }

    pub(crate) async fn begin(&mut self) -> Result<()> {
        if self.dialect() == Dialect::Sqlite {
            let turn = tokio::time::timeout(self.deadline, self.pool.turns.take()).await;
            self.turn = Some(turn.map_err(|_| too_slow(self.deadline))?);
        }
        self.in_transaction = true;
        self.run::<()>(self.opening(postgres::BEGIN, "BEGIN IMMEDIATE")).await.map(drop)
    }

    pub(crate) async fn commit(&mut self) -> Result<()> {
        self.run::<()>("COMMIT".into()).await?;
        self.in_transaction = false;
        self.turn = None;
        Ok(())
    }

    /// Waits for the lock of that name, and holds it until the transaction ends.
    pub(super) async fn lock(&mut self, name: &str) -> Result<()> {
        debug_assert!(self.in_transaction);
        match self.dialect() {
            Dialect::Postgres => {
                let key = format!("counterfoil.{name}");
                self.execute(sql!("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", key))
                    .await
            }
            // A transaction there holds the only write lock.
            Dialect::Sqlite => Ok(()),
        }
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.pool.dialect()
    }

    /// The text that starts a transaction, with the settings that it needs.
    pub(super) fn opening(&self, postgres: &str, sqlite: &str) -> String {
        let Some(Connection::Postgres(_, server)) = &self.connection else {
            return sqlite.to_owned();
        };
        let mut text = postgres.to_owned();
        server.settle(self.deadline, &mut text);
        text
    }

    pub(super) async fn all<T: Row>(&mut self, statement: Sql) -> Result<Vec<T>> {
        let mut text =
            if self.in_transaction { String::new() } else { self.opening(postgres::ALONE, "") };
        statement.render(self.dialect(), &mut text);
        self.run(text).await
    }

    pub(super) async fn first<T: Row>(&mut self, statement: Sql) -> Result<Option<T>> {
        Ok(self.all(statement).await?.into_iter().next())
    }

    /// The first column of each row.
    pub(super) async fn column<T>(&mut self, statement: Sql) -> Result<Vec<T>>
    where
        (T,): Row,
    {
        Ok(self.all::<(T,)>(statement).await?.into_iter().map(|(value,)| value).collect())
    }

    /// The one number that a statement gives, if it gives one that is not null.
    pub(super) async fn number(&mut self, statement: Sql) -> Result<Option<i64>> {
        Ok(self.first::<(Option<i64>,)>(statement).await?.and_then(|(number,)| number))
    }

    pub(super) async fn execute(&mut self, statement: Sql) -> Result<()> {
        self.all::<()>(statement).await.map(drop)
    }

    /// Runs text that is already in this database's own SQL.
    pub(super) async fn run<T: Row>(&mut self, text: String) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.fetch(text, &mut rows).await.map(|()| rows)
    }

    fn fetch<'a>(&'a mut self, text: String, rows: &'a mut dyn Rows) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let (deadline, connection) = self.start();
            let connection = match connection {
                Connection::Postgres(connection, _) => Borrowed::Postgres(connection),
                Connection::Sqlite(connection, _) => Borrowed::Sqlite(connection),
            };
            let fetched = within(deadline, rows::fetch(connection, text, rows)).await;
            self.finish(fetched)
        })
    }

    /// Inserts many rows, with their values bound and not spelled out.
    pub(super) async fn insert(
        &mut self,
        table: &'static str,
        columns: &[Column],
        rows: Vec<Vec<Value>>,
    ) -> Result<()> {
        debug_assert!(self.in_transaction);
        let (deadline, connection) = self.start();
        let inserted = match connection {
            Connection::Postgres(connection, _) => {
                within(deadline, postgres::insert(connection, table, columns, rows)).await
            }
            Connection::Sqlite(connection, _) => {
                within(deadline, sqlite::insert(connection, table, columns, rows)).await
            }
        };
        self.finish(inserted)
    }

    pub(crate) async fn stage(&mut self, events: &[Event]) -> Result<Vec<String>> {
        debug_assert!(self.in_transaction);
        let (deadline, connection) = self.start();
        let staged = match connection {
            Connection::Postgres(connection, _) => {
                tokio::time::timeout(deadline, postgres::stage(connection, events)).await
            }
            Connection::Sqlite(connection, _) => {
                tokio::time::timeout(deadline, sqlite::stage(connection, events)).await
            }
        };
        self.finish(staged.unwrap_or_else(|_| Err(too_slow(deadline))))
    }

    fn start(&mut self) -> (Duration, &mut Connection) {
        self.spoiled = true;
        (self.deadline, self.connection.as_mut().expect("only drop takes the connection"))
    }

    fn finish<T>(&mut self, result: Result<T>) -> Result<T> {
        match &result {
            Ok(_) => self.spoiled = false,
            // The other connections lead to the same server, which may be gone or no longer the primary.
            Err(error) if error.kind() == ErrorKind::Database => drop(self.pool.take_idle()),
            Err(_) => {}
        }
        result
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(connection) =
            self.connection.take().filter(|_| !self.spoiled && !self.in_transaction)
        {
            self.pool.put_back(connection);
        }
    }
}

async fn permit(permits: &Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
    let permit = tokio::time::timeout(DEADLINE, permits.clone().acquire_owned()).await;
    permit.ok().and_then(Result::ok).ok_or_else(|| {
        let busy = format_args!("every connection to the database was busy for {DEADLINE:?}");
        Error::new(ErrorKind::Database, busy)
    })
}

/// Waits for others' work on the database, for as long as a statement may take.
pub(crate) async fn in_time<T>(wait: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(DEADLINE, wait).await.map_err(|_| too_slow(DEADLINE))
}

pub(super) async fn within<T>(
    deadline: Duration,
    work: impl Future<Output = sqlx::Result<T>>,
) -> Result<T> {
    tokio::time::timeout(deadline, work).await.map_err(|_| too_slow(deadline))?.map_err(classify)
}

fn too_slow(deadline: Duration) -> Error {
    Error::new(ErrorKind::Database, format_args!("the database did not answer within {deadline:?}"))
}
