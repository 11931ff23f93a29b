//! Opening the file that a URL names.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, SqliteConnection, raw_sql};

use super::{BUSY, READONLY, family};
use crate::store::classify;
use crate::store::session::DEADLINE;
use crate::{Error, ErrorKind, Result};

/// Dropping it interrupts its connection's statement, which would run on in its thread and keep its lock.
pub(in crate::store) type Wanted = Arc<()>;

pub(in crate::store) fn options(url: &str) -> Result<SqliteConnectOptions> {
    let options: SqliteConnectOptions = format!("sqlite{}", &url["sqlite".len()..])
        .parse()
        .map_err(|error| Error::config(format_args!("the database URL is wrong: {error}")))?;
    if [":memory:", "mode=memory", "vfs=memdb"].iter().any(|word| url.contains(word))
        || options.get_filename().as_os_str().is_empty()
    {
        return Err(Error::config(
            "an in-memory database would lose its events; name a file, as in sqlite://app.db",
        ));
    }
    Ok(options
        .synchronous(SqliteSynchronous::Full)
        // A page that is split or freed would keep a copy that no erasure reaches.
        .pragma("secure_delete", "ON")
        .pragma("journal_size_limit", "16777216")
        // Connections that share a cache lock each other out of tables, and no timeout makes them wait.
        .shared_cache(false)
        .busy_timeout(DEADLINE)
        .row_buffer_size(500)
        .disable_statement_logging())
}

pub(in crate::store) async fn connect(
    options: &SqliteConnectOptions,
    create: bool,
    wal: bool,
) -> Result<(SqliteConnection, Wanted)> {
    let path = options.get_filename().display();
    if !create && !options.get_filename().exists() {
        return Err(Error::new(
            ErrorKind::Schema,
            format_args!(
                "there is no database at {path}; check the path, or run `counterfoil migrate` to make it"
            ),
        ));
    }
    let options = options.clone().create_if_missing(create);
    let started = Instant::now();
    loop {
        match open(&options, wal).await {
            // The change to WAL mode does not wait for a lock as other statements do.
            Err(error) if is(&error, BUSY) && started.elapsed() < DEADLINE => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(5..30))).await;
            }
            Err(error) => {
                return Err(Error::new(
                    ErrorKind::Database,
                    format_args!("cannot open {path}: {}", classify(error)),
                ));
            }
            Ok(opened) => return Ok(opened),
        }
    }
}

async fn open(
    options: &SqliteConnectOptions,
    wal: bool,
) -> sqlx::Result<(SqliteConnection, Wanted)> {
    let mut connection = options.connect().await?;
    // A copy that cannot be written, such as a backup, is read as it is.
    if wal
        && let Err(error) = raw_sql("PRAGMA journal_mode = WAL").execute(&mut connection).await
        && !is(&error, READONLY)
    {
        return Err(error);
    }
    let wanted = Wanted::default();
    let watched = Arc::downgrade(&wanted);
    connection
        .lock_handle()
        .await?
        .set_progress_handler(100_000, move || watched.strong_count() > 0);
    Ok((connection, wanted))
}

fn is(error: &sqlx::Error, wanted: u8) -> bool {
    let code = error.as_database_error().and_then(|refusal| refusal.code());
    code.is_some_and(|code| family(&code) == Some(wanted))
}
