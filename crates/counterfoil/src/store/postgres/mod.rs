//! What is particular to PostgreSQL. Staging and sealing are functions in its migrations.

use futures_util::TryStreamExt;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection};

use super::session::{Column, DEADLINE, within};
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
    "v1/capture.sql",
    "v1/privileges.sql"
)];

/// Every statement here is meant to walk an index. A queue's statistics are
/// always stale, so the planner gets no other choice.
macro_rules! by_index {
    () => {
        "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;"
    };
}

/// Starts a lone statement, whatever the database's default isolation is.
pub(super) const ALONE: &str =
    concat!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED;", by_index!());

/// The timeout ends the transaction of a client that froze while holding a lock. What is
/// committed here is then acknowledged to others, so the commit must be on disk.
pub(super) const BEGIN: &str = concat!(
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '3s';",
    by_index!(),
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
);

pub(super) const BEGIN_SNAPSHOT: &str = concat!(
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = '30s';",
    by_index!()
);

const PARAMETERS: [&str; 12] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

pub(super) fn options(url: &str) -> Result<PgConnectOptions> {
    let wrong = |problem: &dyn std::fmt::Display| {
        Error::config(format_args!("the database URL is wrong: {problem}"))
    };
    let url = url::Url::parse(url).map_err(|error| {
        wrong(&format_args!("{error}; write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with the password percent-encoded"))
    })?;
    // sqlx would log an unknown parameter with its value and go on: a mistyped sslmode would mean no TLS.
    if let Some((name, _)) = url.query_pairs().find(|(name, _)| !PARAMETERS.contains(&&**name)) {
        return Err(wrong(&format_args!(
            "it has the parameter `{name}`; the known ones are {}",
            PARAMETERS.join(", ")
        )));
    }
    let options = PgConnectOptions::from_url(&url).map_err(|error| wrong(&error))?;
    let name = options.get_application_name().unwrap_or("counterfoil").to_owned();
    // PgBouncer refuses extra_float_digits, and forgets named statements.
    Ok(options
        .application_name(&name)
        .extra_float_digits(None)
        .statement_cache_capacity(0)
        .disable_statement_logging())
}

pub(super) async fn connect(options: &PgConnectOptions) -> Result<PgConnection> {
    within(DEADLINE / 2, options.connect()).await.map_err(|error| {
        let place = format_args!("{}:{}", options.get_host(), options.get_port());
        Error::new(
            ErrorKind::Database,
            format_args!("cannot connect to PostgreSQL at {place}: {error}"),
        )
    })
}

pub(super) fn kind_of(code: &str, message: &str) -> ErrorKind {
    match code {
        "22023" | "22P05" => ErrorKind::Invalid,
        "23505" if message.contains("already staged") => ErrorKind::Conflict,
        "3F000" | "42P01" => ErrorKind::Schema,
        _ => ErrorKind::Database,
    }
}

/// The trail's guards raise the same code, and no grant gets past them.
pub(super) fn is_denial(code: &str, message: &str) -> bool {
    code == "42501" && !message.contains("append-only")
}

pub(super) async fn insert(
    connection: &mut PgConnection,
    table: &str,
    columns: &[Column],
    mut rows: Vec<Vec<Value>>,
) -> sqlx::Result<()> {
    let list = |part: &dyn Fn(usize, &Column) -> String| {
        columns
            .iter()
            .enumerate()
            .map(|(index, column)| part(index + 1, column))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let names = list(&|_, (name, _)| name.to_string());
    let arrays = list(&|number, (_, r#type)| format!("unnest(${number})::{type}"));
    let mut query =
        sqlx::query(AssertSqlSafe(format!("INSERT INTO {table} ({names}) SELECT {arrays}")));
    for (index, (_, r#type)) in columns.iter().enumerate() {
        let values = rows.iter_mut().map(|row| std::mem::replace(&mut row[index], Value::Null));
        macro_rules! array {
            ($variant:path) => {
                values
                    .map(|value| if let $variant(value) = value { Some(value) } else { None })
                    .collect::<Vec<_>>()
            };
        }
        query = match *r#type {
            "bigint" => query.bind(array!(Value::Int)),
            "bytea" => query.bind(array!(Value::Bytes)),
            _ => query.bind(array!(Value::Text)),
        };
    }
    query.execute(connection).await.map(drop)
}

const STAGE_ONE: &str = "
    SELECT counterfoil.stage($1, $2, $3, $4, $5, $6, $7, $8, $9, $10::timestamptz, $11::jsonb, $12, $13)";
const STAGE_MANY: &str = "
    SELECT counterfoil.stage(type, entity, data, actor, tenant, correlation_id, traceparent, id, topic,
                             occurred_at::timestamptz, headers::jsonb, bytes, content_type)
    FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
      AS e (type, entity, data, actor, tenant, correlation_id, traceparent, id, topic,
            occurred_at, headers, bytes, content_type)";

/// Stages in one round trip, and returns the ids.
pub(crate) async fn stage(connection: &mut PgConnection, events: &[Event]) -> Result<Vec<String>> {
    events::refuse_unsendable(events)?;
    macro_rules! bind_fields {
        ($statement:expr, $column:ident) => {
            sqlx::query_scalar($statement)
                .bind($column!(|event| Some(&event.r#type)))
                .bind($column!(|event| event.entity.as_ref()))
                .bind($column!(|event| event.data.as_ref()))
                .bind($column!(|event| event.actor.as_ref()))
                .bind($column!(|event| event.tenant.as_ref()))
                .bind($column!(|event| event.correlation_id.as_ref()))
                .bind($column!(|event| event.traceparent.as_ref()))
                .bind($column!(|event| event.id.as_ref()))
                .bind($column!(|event| event.topic.as_ref()))
                .bind($column!(|event| event.occurred_at.map(events::time_text)))
                .bind($column!(|event| events::headers_text(&event.headers)))
                .bind($column!(|event| event.bytes.as_deref()))
                .bind($column!(|event| event.content_type.as_ref()))
        };
    }
    macro_rules! one {
        ($field:expr) => {
            events.first().and_then($field)
        };
    }
    macro_rules! many {
        ($field:expr) => {
            events.iter().map($field).collect::<Vec<_>>()
        };
    }
    let query = if events.len() == 1 {
        bind_fields!(STAGE_ONE, one)
    } else {
        bind_fields!(STAGE_MANY, many)
    };

    // The ids that arrive before an error tell which event it was about.
    let mut ids = Vec::with_capacity(events.len());
    let mut rows = query.fetch(connection);
    while let Some(id) = rows.try_next().await.map_err(|error| classify(error).at(ids.len()))? {
        ids.push(id);
    }
    Ok(ids)
}
