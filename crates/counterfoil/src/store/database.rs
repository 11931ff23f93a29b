//! The handle on a database, and the connections that it keeps.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection as _, PgConnection, SqliteConnection};
use tokio::sync::{Notify, Semaphore};

use super::session::within;
use super::sqlite::turns::Turns;
use super::{Dialect, postgres, sqlite};
use crate::logging::SharedOutageLog;
use crate::sync::lock;
use crate::{ErrorKind, Result};

const MAX_CONNECTIONS: usize = 10;
/// A connection that rested longer than this is tested before it is used.
const TRUSTED_REST: Duration = Duration::from_secs(2);

/// A PostgreSQL or SQLite database that holds Counterfoil's tables.
///
/// It keeps up to ten connections of its own, apart from your pool, and is cheap to clone.
///
/// ```
/// # #[tokio::main] async fn main() -> counterfoil::Result<()> {
/// # let folder = tempfile::tempdir().unwrap();
/// # let url = format!("sqlite://{}/app.db", folder.path().display());
/// use counterfoil::{Database, Setup};
///
/// let database = Database::connect(&url).await?;
/// database.migrate(&Setup::new().source("tasks")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Database(pub(super) Arc<Pool>);

/// sqlx's pool is not used: it tests a returned connection without a deadline,
/// so silent ones would use it up. Here a connection comes back only from a
/// [`Session`](super::Session) that ended well, and any other is closed.
pub(super) struct Pool {
    options: Options,
    idle: Mutex<Vec<(Connection, Instant)>>,
    pub(super) permits: Arc<Semaphore>,
    pub(super) turns: Turns,
    nudge: Notify,
    outage_log: Mutex<SharedOutageLog>,
}

enum Options {
    Postgres { url: String },
    Sqlite { options: Box<SqliteConnectOptions>, wal: bool },
}

pub(super) enum Connection {
    Postgres(PgConnection, postgres::Server),
    Sqlite(SqliteConnection, sqlite::Wanted),
}

impl Connection {
    pub(super) async fn close(self) {
        let _ = match self {
            Connection::Postgres(connection, _) => within(TRUSTED_REST, connection.close()).await,
            Connection::Sqlite(connection, _wanted) => {
                within(TRUSTED_REST, connection.close()).await
            }
        };
    }
}

impl Database {
    /// Connects to `postgres://…` or `sqlite://PATH`.
    ///
    /// A SQLite file is put in WAL mode. One that does not exist is made by [`migrate`](Database::migrate).
    pub async fn connect(url: &str) -> Result<Database> {
        let database = Database::connect_later(url)?;
        match database.session().await {
            Err(error) if error.kind() != ErrorKind::Schema => Err(error),
            _ => Ok(database),
        }
    }

    /// Only checks the URL, for a database that may be down now.
    pub fn connect_later(url: &str) -> Result<Database> {
        Database::new(url, false)
    }

    /// A handle that leaves a SQLite file as it is. One opened read-only could not remove its WAL files.
    pub(crate) fn for_looking(url: &str) -> Result<Database> {
        Database::new(url, true)
    }

    fn new(url: &str, only_looks: bool) -> Result<Database> {
        let options = match Dialect::of(url)? {
            Dialect::Postgres => {
                postgres::options(url).map(|_| Options::Postgres { url: url.into() })?
            }
            Dialect::Sqlite => {
                let options = sqlite::options(url)?.pragma("query_only", only_looks.to_string());
                Options::Sqlite { options: options.into(), wal: !only_looks }
            }
        };
        Ok(Database(Arc::new(Pool {
            options,
            idle: Mutex::default(),
            permits: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            turns: Turns::new(),
            nudge: Notify::new(),
            outage_log: Mutex::default(),
        })))
    }

    /// Tells a relay on this handle that an event has just been committed, which
    /// saves the wait for its next poll.
    pub fn nudge(&self) {
        self.0.nudge.notify_one();
    }

    /// Closes the connections that are not in use, and waits until they are closed.
    pub async fn close(&self) {
        for (connection, _) in self.0.take_idle() {
            connection.close().await;
        }
    }

    pub(crate) fn outage_log(&self) -> &Mutex<SharedOutageLog> {
        &self.0.outage_log
    }

    pub(crate) async fn nudged(&self) {
        self.0.nudge.notified().await;
    }

    /// Any write here can fail an application's transaction that began as a
    /// reader, so an idle relay must write nothing.
    pub(crate) fn has_one_writer(&self) -> bool {
        self.0.dialect() == Dialect::Sqlite
    }
}

impl Pool {
    pub(super) fn dialect(&self) -> Dialect {
        match self.options {
            Options::Postgres { .. } => Dialect::Postgres,
            Options::Sqlite { .. } => Dialect::Sqlite,
        }
    }

    pub(super) async fn open(&self, create: bool) -> Result<Connection> {
        match &self.options {
            Options::Postgres { url } => {
                let (connection, server) = Box::pin(postgres::connect(url)).await?;
                Ok(Connection::Postgres(connection, server))
            }
            Options::Sqlite { options, wal } => {
                let (connection, wanted) = sqlite::connect(options, create, *wal).await?;
                Ok(Connection::Sqlite(connection, wanted))
            }
        }
    }

    pub(super) async fn reuse(&self) -> Option<Connection> {
        let (mut connection, rested) = lock(&self.idle).pop()?;
        if let Connection::Postgres(postgres, _) = &mut connection
            && rested.elapsed() > TRUSTED_REST
            && within(TRUSTED_REST, postgres.ping()).await.is_err()
        {
            self.take_idle();
            return None;
        }
        Some(connection)
    }

    pub(super) fn put_back(&self, connection: Connection) {
        lock(&self.outage_log).worked = Some(Instant::now());
        lock(&self.idle).push((connection, Instant::now()));
    }

    pub(super) fn take_idle(&self) -> Vec<(Connection, Instant)> {
        std::mem::take(&mut lock(&self.idle))
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Database").field(&self.0.dialect()).finish()
    }
}
