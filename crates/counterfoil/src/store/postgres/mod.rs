//! What is particular to PostgreSQL. Staging and sealing are functions in its migrations.

mod server;
mod time;
mod url;

use futures_util::TryStreamExt;
pub(super) use server::{ALONE, BEGIN, BEGIN_SNAPSHOT, Server, connect};
use sqlx::{AssertSqlSafe, PgConnection};

pub(super) use self::url::options;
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
    "v1/capture.sql",
    "v1/privileges.sql"
)];

/// A message to the server holds at most 1 GiB, and a larger one ends the connection.
const MAX_STAGED_BYTES: usize = 1_000_000_000;

const GRANT_FIX: &str = "as the schema's owner, run `counterfoil migrate --grant LOGIN=ROLE` with the role \
                         writer, consumer, relay or reader. Only that owner can migrate, watch and adopt";

/// Any refusal that is not named here may pass, or be mended while a relay waits.
pub(super) fn kind_of(code: &str, message: &str) -> ErrorKind {
    match code {
        "22023" | "22P05" => ErrorKind::Invalid,
        "23505" if message.contains("already staged") => ErrorKind::Conflict,
        "3F000" | "42P01" | "42883" if names_our_schema(message) => ErrorKind::Schema,
        _ => ErrorKind::Database,
    }
}

/// The message may be in any language, and about a table of the user's.
fn names_our_schema(message: &str) -> bool {
    let mut names = message.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '.');
    names.any(|name| name.split('.').next() == Some("counterfoil"))
}

/// What to do about a refusal whose own message does not say.
pub(super) fn fix_for(code: &str, message: &str) -> Option<&'static str> {
    Some(match code {
        _ if is_denial(code, message) => GRANT_FIX,
        "55P03" | "57014" => "look in pg_stat_activity for a transaction that holds a lock",
        "26000" | "42P05" => {
            "behind PgBouncer, set its `max_prepared_statements`, or your pool's `statement_cache_capacity` to 0"
        }
        "08P01" if message.contains("startup parameter") && message.contains("options") => {
            "PgBouncer takes no `options` or PGOPTIONS, so use ALTER ROLE … SET"
        }
        _ => return None,
    })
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
            ($variant:path $(, $convert:expr)?) => {
                values
                    .map(|value| if let $variant(value) = value { Some(value) } else { None })
                    $(.map(|value| value.map($convert)))?
                    .collect::<Vec<_>>()
            };
        }
        query = match *r#type {
            "bigint" => query.bind(array!(Value::Int)),
            "timestamptz" => query.bind(array!(Value::Time, time::Binary)),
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
    if events.iter().map(Event::payload_size).sum::<usize>() > MAX_STAGED_BYTES {
        return Err(Error::invalid(
            "the events' data is over the limit of 1 GB for one call; stage them in several",
        ));
    }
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
