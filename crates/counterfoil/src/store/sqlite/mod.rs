//! What is particular to SQLite. The rules of staging are triggers in its migrations.

mod file;
pub(super) mod turns;

use std::borrow::Cow;

pub(super) use file::{Wanted, connect, options};
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};

use super::session::Column;
use super::sql::Value;
use super::{classify, events, migration};
use crate::{ErrorKind, Event, Result};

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

const BUSY: u8 = 5;
const READONLY: u8 = 8;
const CANTOPEN: u8 = 14;

/// sqlx gives extended result codes, whose low byte is their family.
fn family(code: &str) -> Option<u8> {
    code.parse::<u32>().ok().map(|code| code as u8)
}

/// What to do about a refusal whose own message does not say.
pub(super) fn fix_for(code: &str) -> Option<&'static str> {
    Some(match family(code)? {
        BUSY => "keep transactions short, and start each one that writes with BEGIN IMMEDIATE",
        READONLY | CANTOPEN => {
            "check that this user may write to the file, to its -wal and -shm files, and in its folder"
        }
        _ => return None,
    })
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
            Value::Time(time) => query.bind(super::sql::time_text(time)),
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
