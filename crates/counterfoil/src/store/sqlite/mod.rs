//! What is particular to SQLite. The rules of staging are triggers in its migrations.

pub(super) mod turns;

use std::borrow::Cow;
use std::time::{Duration, Instant};

use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, SqliteConnection};

use super::session::Column;
use super::sql::Value;
use super::{classify, events, migration};
use crate::{Error, ErrorKind, Event, Result};

pub(super) const MIGRATIONS: &[&str] = &[migration!(
    "v1/settings.sql",
    "v1/staging.sql",
    "v1/sealing.sql",
    "v1/relay.sql",
    "v1/trail.sql",
    "v1/arrivals.sql",
    "v1/inbox.sql",
    "v1/capture.sql"
)];

/// Writers may use any SQLite from 3.31 on, so this avoids `unixepoch`.
const MILLISECONDS: &str = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)";
const UUID_V7: &str = "printf('%08x-%04x-7%03x-%04x-%012x', {ms} >> 16, {ms} & 65535, \
                       random() & 4095, 32768 | (random() & 16383), random() & 281474976710655)";

/// Fills in the expressions that a migration needs more than once: SQLite has no functions of its own.
pub(super) fn expand(script: &str) -> String {
    script.replace("{uuid}", UUID_V7).replace("{now}", "{ms} * 1000").replace("{ms}", MILLISECONDS)
}

/// Spells a shared statement's tables and clock as they are here.
pub(super) fn spell(text: &str) -> Cow<'_, str> {
    if !text.contains("counterfoil.") {
        return text.into();
    }
    expand(&text.replace("counterfoil.now()", "({now})").replace("counterfoil.", "counterfoil_"))
        .into()
}

pub(super) fn options(url: &str) -> Result<SqliteConnectOptions> {
    let options: SqliteConnectOptions = format!("sqlite{}", &url["sqlite".len()..])
        .parse()
        .map_err(|error| Error::config(format_args!("the database URL is wrong: {error}")))?;
    if url.contains(":memory:")
        || url.contains("mode=memory")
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
        .row_buffer_size(500)
        .disable_statement_logging())
}

pub(super) async fn connect(
    options: &SqliteConnectOptions,
    create: bool,
    deadline: Duration,
) -> Result<SqliteConnection> {
    let path = options.get_filename().display();
    if !create && !options.get_filename().exists() {
        return Err(Error::new(
            ErrorKind::Schema,
            format_args!(
                "there is no database at {path}; check the path, or run `counterfoil migrate` to make it"
            ),
        ));
    }
    let options = options.clone().create_if_missing(create).busy_timeout(deadline);
    let started = Instant::now();
    loop {
        match options.connect().await {
            // The change to WAL mode does not wait for a lock as other statements do.
            Err(sqlx::Error::Database(error))
                if error.code().as_deref() == Some("5") && started.elapsed() < deadline =>
            {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(5..30))).await;
            }
            Err(error) => {
                return Err(Error::new(
                    ErrorKind::Database,
                    format_args!("cannot open {path}: {}", classify(error)),
                ));
            }
            Ok(connection) => return Ok(connection),
        }
    }
}

pub(super) fn kind_of(code: &str, message: &str) -> ErrorKind {
    const RAISED_BY_TRIGGER: &str = "1811";
    match code {
        RAISED_BY_TRIGGER if message.contains("already staged") => ErrorKind::Conflict,
        RAISED_BY_TRIGGER => ErrorKind::Invalid,
        _ if message.starts_with("no such table: counterfoil_") => ErrorKind::Schema,
        _ => ErrorKind::Database,
    }
}

/// Each statement is a trip to the connection's thread, so it carries many rows.
const ROWS_PER_STATEMENT: usize = 50;

async fn insert_rows(
    connection: &mut SqliteConnection,
    start: &str,
    row: &str,
    rows: Vec<Vec<Value>>,
) -> sqlx::Result<()> {
    let mut query =
        sqlx::query(AssertSqlSafe(format!("{start} VALUES {}", vec![row; rows.len()].join(", "))));
    for value in rows.into_iter().flatten() {
        query = match value {
            Value::Int(number) => query.bind(number),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
            _ => query.bind(None::<i64>),
        };
    }
    query.execute(connection).await.map(drop)
}

pub(super) async fn insert(
    connection: &mut SqliteConnection,
    table: &str,
    columns: &[Column],
    rows: Vec<Vec<Value>>,
) -> sqlx::Result<()> {
    let names: Vec<_> = columns.iter().map(|(name, _)| *name).collect();
    let start = format!("INSERT INTO {} ({})", spell(table), names.join(", "));
    let row = format!("({})", vec!["?"; columns.len()].join(", "));
    let mut rows = rows.into_iter();
    while rows.len() > 0 {
        insert_rows(connection, &start, &row, rows.by_ref().take(ROWS_PER_STATEMENT).collect())
            .await?;
    }
    Ok(())
}

/// Stages all or nothing, and returns the ids.
pub(crate) async fn stage(
    connection: &mut SqliteConnection,
    events: &[Event],
) -> Result<Vec<String>> {
    events::refuse_unsendable(events)?;
    // SQLite returns nothing of a row that a trigger completes or ignores, so the ids are made here.
    let new_id = || uuid::Uuid::now_v7().to_string();
    let ids: Vec<_> = events.iter().map(|event| event.id.clone().unwrap_or_else(new_id)).collect();
    if events.len() == 1 {
        stage_rows(connection, events, &ids).await.map_err(|error| error.at(0))?;
    } else if connection.is_in_transaction() {
        let mut savepoint = connection.begin().await.map_err(classify)?;
        stage_all(&mut savepoint, events, &ids).await?;
        savepoint.commit().await.map_err(classify)?;
    } else {
        // A session's own transaction, which any error ends.
        stage_all(connection, events, &ids).await?;
    }
    Ok(ids)
}

async fn stage_all(
    connection: &mut SqliteConnection,
    events: &[Event],
    ids: &[String],
) -> Result<()> {
    for start in (0..events.len()).step_by(ROWS_PER_STATEMENT) {
        let rows = start..events.len().min(start + ROWS_PER_STATEMENT);
        match stage_rows(connection, &events[rows.clone()], &ids[rows.clone()]).await {
            // A refusal undoes only its statement. One at a time tells which event it was about.
            Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Conflict) => {
                for row in rows {
                    stage_rows(connection, &events[row..=row], &ids[row..=row])
                        .await
                        .map_err(|error| error.at(row))?;
                }
            }
            other => other?,
        }
    }
    Ok(())
}

async fn stage_rows(
    connection: &mut SqliteConnection,
    events: &[Event],
    ids: &[String],
) -> Result<()> {
    let start = "INSERT INTO counterfoil_events (topic, id, type, entity, actor, tenant, correlation_id, traceparent,
                                                 occurred_at, headers, content_type, data, bytes)";
    let row = "(coalesce(?, (SELECT default_topic FROM counterfoil_settings)), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
    let rows = events.iter().zip(ids).map(|(event, id)| {
        vec![
            event.topic.as_ref().into(),
            id.into(),
            (&event.r#type).into(),
            event.entity.as_ref().into(),
            event.actor.as_ref().into(),
            event.tenant.as_ref().into(),
            event.correlation_id.as_ref().into(),
            event.traceparent.as_ref().into(),
            event.occurred_at.map(events::time_text).into(),
            events::headers_text(&event.headers).into(),
            event.content_type.as_ref().into(),
            event.data.as_ref().into(),
            event.bytes.as_deref().into(),
        ]
    });
    insert_rows(connection, start, row, rows.collect()).await.map_err(classify)
}
