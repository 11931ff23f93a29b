//! Writing the trail's rows: appending, and erasing content.

use jiff::Timestamp;

use super::session::Column;
use super::sql::{Value, sql};
use super::{Session, events};
use crate::Result;
use crate::event::Record;

/// Up to this many are looked up in less time than a round trip takes.
const FEW_IDS: usize = 50;

/// The key of the lock named "trail".
const LOCK: &str = "counterfoil.trail";

const COLUMNS: [Column; 21] = [
    ("\"index\"", "bigint"),
    ("occurred_at", "timestamptz"),
    ("recorded_at", "timestamptz"),
    ("position", "bigint"),
    ("size", "bigint"),
    ("source", "text"),
    ("id", "text"),
    ("topic", "text"),
    ("type", "text"),
    ("entity", "text"),
    ("actor", "text"),
    ("tenant", "text"),
    ("correlation_id", "text"),
    ("traceparent", "text"),
    ("headers", "json"),
    ("content_type", "text"),
    ("data", "json"),
    ("bytes", "bytea"),
    ("salt", "bytea"),
    ("digest", "bytea"),
    ("leaf", "bytea"),
];

/// Enough of a stored record to tell a duplicate from a conflict.
#[derive(sqlx::FromRow)]
pub(crate) struct Known {
    pub(crate) source: String,
    pub(crate) id: String,
    pub(crate) topic: String,
    pub(crate) r#type: String,
    #[sqlx(try_from = "String")]
    pub(crate) occurred_at: Time,
    pub(crate) salt: Option<Vec<u8>>,
    pub(crate) digest: Vec<u8>,
}

pub(crate) struct Time(pub(crate) Timestamp);

impl TryFrom<String> for Time {
    type Error = jiff::Error;

    fn try_from(text: String) -> Result<Time, jiff::Error> {
        text.parse().map(Time)
    }
}

impl Session {
    /// Makes this the only transaction that writes to the trail.
    pub(crate) async fn lock_trail(&mut self) -> Result<()> {
        self.lock("trail").await
    }

    /// Waits as `lock_trail` does, and then holds the lock so that others can share it. Only on PostgreSQL.
    pub(crate) async fn lock_trail_to_share(&mut self) -> Result<()> {
        // A transaction's lock cannot be made weaker. An error in between closes the connection.
        let lock = "SELECT pg_advisory_lock(hashtextextended(?, 0));
                    SELECT pg_advisory_xact_lock_shared(hashtextextended(?, 0));
                    SELECT pg_advisory_unlock(hashtextextended(?, 0))";
        self.execute(sql!(lock, LOCK, LOCK, LOCK)).await
    }

    /// Shares the lock, unless someone has it alone or waits to.
    pub(crate) async fn share_trail_lock(&mut self) -> Result<bool> {
        let share = "SELECT pg_try_advisory_xact_lock_shared(hashtextextended(?, 0))";
        Ok(self.column::<bool>(sql!(share, LOCK)).await? == [true])
    }

    pub(crate) async fn trail_size(&mut self) -> Result<i64> {
        Ok(self
            .number(sql!("SELECT max(\"index\") + 1 FROM counterfoil.trail"))
            .await?
            .unwrap_or(0))
    }

    /// The records that have one of these ids, from any source.
    pub(crate) async fn known(&mut self, mut ids: Vec<&str>) -> Result<Vec<Known>> {
        // Most ids rise with time, so one look at the index rules out most of a batch.
        if let Some(&last) = ids.iter().max().filter(|_| ids.len() > FEW_IDS) {
            let below = sql!("SELECT max(id) FROM counterfoil.trail WHERE id <= ?", last);
            let highest: Option<String> = self.column(below).await?.pop().flatten();
            ids.retain(|&id| Some(id) <= highest.as_deref());
        }
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let ids = Value::list(ids);
        self.all(sql!(
            "SELECT source, id, topic, type, CAST(occurred_at AS text) AS occurred_at, salt, digest
             FROM counterfoil.trail WHERE id IN ?",
            ids,
        ))
        .await
    }

    pub(crate) async fn append(&mut self, rows: Vec<Record>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.insert("counterfoil.trail", &COLUMNS, rows.into_iter().map(values).collect()).await
    }

    /// Those of these records that have content, each with its source.
    pub(crate) async fn unerased(&mut self, indexes: &[u64]) -> Result<Vec<(i64, String)>> {
        self.all(sql!(
            "SELECT \"index\", source FROM counterfoil.trail WHERE \"index\" IN ? AND erased_by IS NULL ORDER BY 1",
            Value::numbers(indexes),
        ))
        .await
    }

    /// Removes the content of these records, which the record at `erased_by` must name.
    pub(crate) async fn erase(&mut self, indexes: &[u64], erased_by: u64) -> Result<()> {
        self.execute(sql!(
            "UPDATE counterfoil.trail
             SET erased_by = ?, size = 0, entity = NULL, actor = NULL, tenant = NULL, correlation_id = NULL,
                 traceparent = NULL, headers = NULL, content_type = NULL, data = NULL, bytes = NULL, salt = NULL
             WHERE \"index\" IN ?",
            erased_by.cast_signed(),
            Value::numbers(indexes),
        ))
        .await
    }
}

impl Value {
    pub(super) fn numbers(numbers: &[u64]) -> Value {
        Value::list(numbers.iter().map(|number| number.cast_signed()))
    }
}

fn values(record: Record) -> Vec<Value> {
    let Record { index, recorded_at, event: message, salt, digest, leaf, .. } = record;
    let data = message.json_text().map(str::to_owned);
    let bytes = message.data.as_deref().filter(|_| data.is_none());
    let (bytes, size) = (Value::from(bytes), message.size());
    vec![
        index.cast_signed().into(),
        message.occurred_at.into(),
        recorded_at.into(),
        message.position.map(u64::cast_signed).into(),
        size.into(),
        message.source.into(),
        message.id.into(),
        message.topic.into(),
        message.r#type.into(),
        message.entity.into(),
        message.actor.into(),
        message.tenant.into(),
        message.correlation_id.into(),
        message.traceparent.into(),
        events::headers_text(&message.headers).into(),
        message.content_type.into(),
        data.into(),
        bytes,
        salt.map_or(Value::Null, Value::Bytes),
        Value::Bytes(digest),
        Value::Bytes(leaf),
    ]
}
