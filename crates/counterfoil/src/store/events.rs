//! Reading staged events by their row numbers.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use sqlx::error::BoxDynError;
use sqlx::{Decode, Postgres, Sqlite, Type};

use super::Session;
use super::blob::Blob;
use super::capture::RECEIPT;
use super::rows::row_in_order;
use super::sql::{Sql, Value, sql};
use crate::event::{JSON, YEAR_ONE};
use crate::{Error, Event, Message, Result};

const FIELDS: &str =
    "SELECT seq, size, staged_us, occurred_us, topic, id, type, entity, actor, tenant,
                             correlation_id, traceparent, headers, content_type, ";

row_in_order! {
    pub(crate) struct EventRow {
        pub(crate) seq: i64,
        pub(crate) size: i64,
        pub(crate) staged_us: i64,
        occurred_us: i64,
        pub(crate) topic: String,
        id: Raw,
        r#type: Raw,
        entity: Option<Raw>,
        actor: Option<Raw>,
        tenant: Option<Raw>,
        correlation_id: Option<Raw>,
        traceparent: Option<Raw>,
        headers: Option<Raw>,
        content_type: Option<Raw>,
        data: Option<Raw>,
        bytes: Option<Blob>,
    }
}

impl EventRow {
    pub(crate) fn into_message(self, source: &str, position: Option<i64>) -> Message {
        // The wire cannot tell an empty attribute from none.
        let text = |raw: Option<Raw>| raw.filter(|raw| !raw.0.is_empty()).map(Raw::into_text);
        let headers = text(self.headers).map(|json| {
            // SQLite accepts half of a surrogate pair, which is no text. The JSON then goes as it is.
            serde_json::from_str(&json)
                .unwrap_or_else(|_| BTreeMap::from([("headers".to_owned(), json)]))
        });
        let content_type = text(self.content_type).or(self.data.as_ref().map(|_| JSON.to_owned()));
        let event = Event {
            r#type: self.r#type.into_text(),
            entity: text(self.entity),
            actor: text(self.actor),
            tenant: text(self.tenant),
            correlation_id: text(self.correlation_id),
            traceparent: text(self.traceparent),
            data: None,
            bytes: self.data.map(|raw| raw.0).or(self.bytes.map(|blob| blob.0)).map(Bytes::from),
            content_type,
            id: Some(self.id.into_text()),
            topic: Some(self.topic),
            occurred_at: Timestamp::from_microsecond(self.occurred_us).ok(),
            headers: headers.unwrap_or_default(),
        };
        Message { position: position.map(i64::unsigned_abs), ..Message::new(source, event) }
    }
}

/// A text column's bytes. SQLite lets writers store text that is not UTF-8, and
/// one such event must not stop its topic.
pub(crate) struct Raw(Vec<u8>);

impl Raw {
    pub(crate) fn into_text(self) -> String {
        String::from_utf8(self.0)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }
}

impl<DB: sqlx::Database> Type<DB> for Raw
where
    str: Type<DB>,
{
    fn type_info() -> DB::TypeInfo {
        <str as Type<DB>>::type_info()
    }

    fn compatible(_: &DB::TypeInfo) -> bool {
        true
    }
}

impl<'r> Decode<'r, Postgres> for Raw {
    fn decode(value: sqlx::postgres::PgValueRef<'r>) -> Result<Raw, BoxDynError> {
        Ok(Raw(value.as_bytes()?.to_vec()))
    }
}

impl<'r> Decode<'r, Sqlite> for Raw {
    fn decode(value: sqlx::sqlite::SqliteValueRef<'r>) -> Result<Raw, BoxDynError> {
        Decode::<Sqlite>::decode(value).map(Raw)
    }
}

/// Which rows to read.
#[derive(Clone, Copy)]
pub(crate) enum Seqs<'a> {
    /// These, in rising order.
    Exactly(&'a [i64]),
    Between(i64, i64),
    OfIds(&'a [String]),
}

impl Seqs<'_> {
    pub(super) fn condition(self) -> Sql {
        match self {
            Seqs::Between(low, high) => sql!("seq BETWEEN ? AND ?", low, high),
            Seqs::OfIds(ids) => sql!("id IN ?", Value::list(ids)),
            // One walk along the index costs much less than a descent for each row.
            Seqs::Exactly(seqs @ &[low, .., high]) if high - low < 2 * seqs.len() as i64 => {
                let holes: Vec<_> = seqs.windows(2).flat_map(|pair| pair[0] + 1..pair[1]).collect();
                let holes = (!holes.is_empty()).then(|| Value::list(holes));
                Seqs::Between(low, high).condition().and("seq NOT IN ?", holes)
            }
            Seqs::Exactly(seqs) => sql!("seq IN ?", Value::list(seqs.iter().copied())),
        }
    }
}

#[derive(Default)]
pub(crate) struct EventFilter<'a> {
    pub(crate) topic: Option<&'a str>,
    pub(crate) entity: Option<&'a str>,
    pub(crate) r#type: Option<&'a str>,
    pub(crate) tenant: Option<&'a str>,
    pub(crate) since: Option<Timestamp>,
    pub(crate) until: Option<Timestamp>,
    pub(crate) from_seq: Option<i64>,
    /// Only the receipts of this mutation batch.
    pub(crate) batch: Option<&'a str>,
}

/// The first rows of one topic in a range of row numbers.
#[derive(sqlx::FromRow)]
pub(crate) struct TopicCount {
    pub(crate) topic: String,
    pub(crate) count: i64,
    pub(crate) low_seq: i64,
    pub(crate) high_seq: i64,
}

impl Session {
    /// Whole events, in the order of their row numbers. The caller bounds their size.
    pub(crate) async fn events(&mut self, seqs: Seqs<'_>) -> Result<Vec<EventRow>> {
        self.all(whole(seqs.condition())).await
    }

    /// Like `events`, but none unless the destination has this fence.
    pub(crate) async fn events_for(
        &mut self,
        (destination, fence): (&str, i64),
        seqs: Seqs<'_>,
    ) -> Result<Vec<EventRow>> {
        let owned = " AND (SELECT fence FROM counterfoil.destinations WHERE name = ?) = ?";
        self.all(whole(seqs.condition().then(sql!(owned, destination, fence)))).await
    }

    /// Events without their payloads, in the order of their row numbers.
    pub(crate) async fn find_events(
        &mut self,
        seqs: Seqs<'_>,
        filter: &EventFilter<'_>,
        limit: usize,
    ) -> Result<Vec<EventRow>> {
        let statement = sql!(FIELDS)
            .then(sql!("NULL AS data, NULL AS bytes FROM counterfoil.events WHERE "))
            .then(seqs.condition())
            // The sum keeps the planner on the index that `seqs` names.
            .and("seq + 0 >= ?", filter.from_seq)
            .and("topic = ?", filter.topic)
            .and("entity = ?", filter.entity)
            .and("type = ?", filter.r#type)
            .and("tenant = ?", filter.tenant)
            .and("type = ?", filter.batch.map(|_| RECEIPT))
            .and("replace(data, ?, '') <> data", filter.batch.map(receipt_member))
            .and("occurred_us >= ?", filter.since.map(Timestamp::as_microsecond))
            .and("occurred_us < ?", filter.until.map(Timestamp::as_microsecond));
        self.all(statement.then(sql!(" ORDER BY seq LIMIT ?", limit))).await
    }

    pub(crate) async fn seqs_between(
        &mut self,
        low: i64,
        high: i64,
        limit: usize,
    ) -> Result<Vec<i64>> {
        self.column(sql!(
            "SELECT seq FROM counterfoil.events WHERE seq BETWEEN ? AND ? ORDER BY seq LIMIT ?",
            low,
            high,
            limit
        ))
        .await
    }

    /// The highest row number, if it is above `above`.
    pub(crate) async fn top_seq(&mut self, above: i64) -> Result<Option<i64>> {
        self.number(sql!("SELECT max(seq) FROM counterfoil.events WHERE seq > ?", above)).await
    }

    pub(crate) async fn count_by_topic(
        &mut self,
        low: i64,
        high: i64,
        limit: usize,
    ) -> Result<Vec<TopicCount>> {
        self.all(sql!(
            "SELECT topic, count(*) AS count, min(seq) AS low_seq, max(seq) AS high_seq
             FROM (SELECT seq, topic FROM counterfoil.events
                   WHERE seq BETWEEN ? AND ? ORDER BY seq LIMIT ?) e
             GROUP BY topic",
            low,
            high,
            limit,
        ))
        .await
    }
}

pub(super) fn whole(condition: Sql) -> Sql {
    let select = sql!(FIELDS).then(sql!("data, bytes FROM counterfoil.events WHERE "));
    select.then(condition).then(sql!(" ORDER BY seq"))
}

fn receipt_member(batch: &str) -> String {
    format!(r#","mutationBatchId":{},"#, serde_json::Value::from(batch))
}

pub(super) fn headers_text(headers: &BTreeMap<String, String>) -> Option<String> {
    (!headers.is_empty()).then(|| serde_json::json!(headers).to_string())
}

/// A time before the year 1 has no spelling that both databases read. It goes as
/// one that they refuse as out of range, with their usual message.
pub(super) fn time_text(time: Timestamp) -> String {
    format!("{:.6}", if time < YEAR_ONE { Timestamp::MAX } else { time })
}

/// PostgreSQL's protocol cannot carry a NUL in text, so that rule cannot wait for the database.
pub(super) fn refuse_unsendable(events: &[Event]) -> Result<()> {
    let has_nul = |event: &Event| {
        let fields =
            [&event.entity, &event.actor, &event.tenant, &event.correlation_id, &event.traceparent];
        let more = [&event.data, &event.content_type, &event.id, &event.topic];
        let headers = event.headers.iter().flat_map(|(name, value)| [name, value]);
        fields
            .into_iter()
            .chain(more)
            .flatten()
            .chain(headers)
            .chain([&event.r#type])
            .any(|text| text.contains('\0'))
    };
    match events.iter().position(has_nul) {
        Some(index) => {
            Err(Error::invalid("text cannot hold a NUL character; put binary values in bytes")
                .at(index))
        }
        None => Ok(()),
    }
}
