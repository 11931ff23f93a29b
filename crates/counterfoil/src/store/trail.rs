//! The trail's rows.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;

use super::session::Column;
use super::sql::{Sql, Value, sql};
use super::{Budget, Session, damaged, events};
use crate::{Message, Result};

/// A page stops after this many bytes, whatever its limit.
const PAGE_BYTES: i64 = 8 << 20;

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

/// One record. Its message always has `occurred_at`.
pub(crate) struct TrailRow {
    pub(crate) index: i64,
    pub(crate) recorded_at: Timestamp,
    pub(crate) message: Message,
    pub(crate) salt: Option<Vec<u8>>,
    pub(crate) digest: Vec<u8>,
    pub(crate) leaf: Vec<u8>,
}

#[derive(sqlx::FromRow)]
struct Stored {
    index: i64,
    occurred_at: String,
    recorded_at: String,
    position: Option<i64>,
    source: String,
    id: String,
    topic: String,
    r#type: String,
    entity: Option<String>,
    actor: Option<String>,
    tenant: Option<String>,
    correlation_id: Option<String>,
    traceparent: Option<String>,
    headers: Option<String>,
    content_type: Option<String>,
    data: Option<String>,
    bytes: Option<Vec<u8>>,
    salt: Option<Vec<u8>>,
    digest: Vec<u8>,
    leaf: Vec<u8>,
}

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

#[derive(Default)]
pub(crate) struct TrailFilter<'a> {
    pub(crate) id: Option<&'a str>,
    pub(crate) source: Option<&'a str>,
    pub(crate) r#type: Option<&'a str>,
    pub(crate) entity: Option<&'a str>,
    pub(crate) actor: Option<&'a str>,
    pub(crate) tenant: Option<&'a str>,
    pub(crate) correlation_id: Option<&'a str>,
    pub(crate) since: Option<Timestamp>,
    pub(crate) until: Option<Timestamp>,
}

impl TrailFilter<'_> {
    fn select(&self) -> Sql {
        sql!("SELECT \"index\", size FROM counterfoil.trail WHERE true")
            .and("id = ?", self.id)
            .and("source = ?", self.source)
            .and("type = ?", self.r#type)
            .and("substr(entity, 1, 200) = substr(?, 1, 200) AND entity = ?", self.entity)
            .and("actor = ?", self.actor)
            .and("tenant = ?", self.tenant)
            .and("correlation_id = ?", self.correlation_id)
            .and("occurred_at >= ?", self.since)
            .and("occurred_at < ?", self.until)
    }
}

impl Session {
    /// Makes this the only transaction that appends, and returns the size of the trail.
    pub(crate) async fn lock_trail(&mut self) -> Result<i64> {
        self.lock("trail").await?;
        self.trail_size().await
    }

    pub(crate) async fn trail_size(&mut self) -> Result<i64> {
        Ok(self
            .number(sql!("SELECT max(\"index\") + 1 FROM counterfoil.trail"))
            .await?
            .unwrap_or(0))
    }

    /// The records that have one of these ids, from any source.
    pub(crate) async fn known(&mut self, ids: impl Iterator<Item = &str>) -> Result<Vec<Known>> {
        let ids = Value::list(ids);
        self.all(sql!(
            "SELECT source, id, topic, type, CAST(occurred_at AS text) AS occurred_at, salt, digest
             FROM counterfoil.trail WHERE id IN ?",
            ids,
        ))
        .await
    }

    pub(crate) async fn append(&mut self, rows: Vec<TrailRow>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.insert("counterfoil.trail", &COLUMNS, rows.into_iter().map(values).collect()).await
    }

    pub(crate) async fn keep_conflict(
        &mut self,
        message: &Message,
        fingerprint: &[u8],
    ) -> Result<()> {
        let kept = sql!(
            "SELECT count(*) FROM counterfoil.conflicts WHERE source = ? AND id = ? AND fingerprint = ?",
            &message.source,
            &message.id,
            fingerprint,
        );
        if self.number(kept).await? != Some(0) {
            return Ok(());
        }
        let columns = [
            ("source", "text"),
            ("id", "text"),
            ("fingerprint", "bytea"),
            ("recorded_us", "bigint"),
            ("event", "text"),
        ];
        let event = serde_json::to_string(message).map_err(crate::Error::invalid)?;
        let row = vec![
            (&message.source).into(),
            (&message.id).into(),
            fingerprint.into(),
            self.now_us().await?.into(),
            event.into(),
        ];
        self.insert("counterfoil.conflicts", &columns, vec![row]).await
    }

    pub(crate) async fn count_conflicts(&mut self) -> Result<i64> {
        Ok(self.number(sql!("SELECT count(*) FROM counterfoil.conflicts")).await?.unwrap_or(0))
    }

    /// A page in the order in which things happened, after the record at `after`, and whether there is more.
    pub(crate) async fn trail_by_time(
        &mut self,
        filter: &TrailFilter<'_>,
        after: Option<i64>,
        limit: usize,
    ) -> Result<(Vec<TrailRow>, bool)> {
        let after_clause = "(occurred_at, \"index\") > ((SELECT occurred_at FROM counterfoil.trail WHERE \"index\" = ?), ?)";
        let select = filter.select().and(after_clause, after);
        self.trail_page(select.then(sql!(" ORDER BY occurred_at, \"index\"")), limit).await
    }

    /// A page in trail order from the indexes `from..to`, and whether there is more among them.
    pub(crate) async fn trail_by_index(
        &mut self,
        filter: &TrailFilter<'_>,
        from: i64,
        to: i64,
        limit: usize,
    ) -> Result<(Vec<TrailRow>, bool)> {
        let select = filter.select().then(sql!(
            " AND \"index\" >= ? AND \"index\" < ? ORDER BY \"index\"",
            from,
            to
        ));
        self.trail_page(select, limit).await
    }

    async fn trail_page(&mut self, select: Sql, limit: usize) -> Result<(Vec<TrailRow>, bool)> {
        let found: Vec<(i64, i64)> = self.all(select.then(sql!(" LIMIT ?", limit + 1))).await?;
        let mut budget = Budget::new(PAGE_BYTES);
        let fits = found.iter().take(limit).take_while(|&&(_, size)| budget.admits(size));
        let indexes: Vec<i64> = fits.map(|&(index, _)| index).collect();
        let stored: Vec<Stored> = self
            .all(sql!(
                "SELECT \"index\", CAST(occurred_at AS text) AS occurred_at, CAST(recorded_at AS text) AS recorded_at,
                        position, source, id, topic, type, entity, actor, tenant, correlation_id, traceparent,
                        CAST(headers AS text) AS headers, content_type, CAST(data AS text) AS data, bytes, salt, digest, leaf
                 FROM counterfoil.trail WHERE \"index\" IN ?",
                Value::list(indexes.iter().copied()),
            ))
            .await?;
        let mut by_index: BTreeMap<_, _> = stored.into_iter().map(|row| (row.index, row)).collect();
        let rows = indexes.iter().filter_map(|index| by_index.remove(index)).map(read);
        Ok((rows.collect::<Result<_>>()?, found.len() > indexes.len()))
    }
}

fn values(TrailRow { index, recorded_at, message, salt, digest, leaf }: TrailRow) -> Vec<Value> {
    let data = message.json_text().map(str::to_owned);
    let bytes = message.data.as_deref().filter(|_| data.is_none());
    let (bytes, size) = (Value::from(bytes), message.size());
    vec![
        index.into(),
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

fn read(row: Stored) -> Result<TrailRow> {
    let malformed = || damaged(format_args!("record {} of the trail is malformed", row.index));
    let headers =
        row.headers.as_deref().map(serde_json::from_str).transpose().map_err(|_| malformed())?;
    let occurred_at = row.occurred_at.parse().map_err(|_| malformed())?;
    let recorded_at = row.recorded_at.parse().map_err(|_| malformed())?;
    let message = Message {
        source: row.source,
        id: row.id,
        topic: row.topic,
        position: row.position.map(i64::cast_unsigned),
        r#type: row.r#type,
        entity: row.entity,
        actor: row.actor,
        tenant: row.tenant,
        correlation_id: row.correlation_id,
        traceparent: row.traceparent,
        occurred_at: Some(occurred_at),
        headers: headers.unwrap_or_default(),
        content_type: row.content_type,
        data: row.data.map(String::into_bytes).or(row.bytes).map(Bytes::from),
    };
    Ok(TrailRow {
        index: row.index,
        recorded_at,
        message,
        salt: row.salt,
        digest: row.digest,
        leaf: row.leaf,
    })
}
