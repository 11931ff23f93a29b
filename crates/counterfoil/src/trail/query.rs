//! Reading the trail: search, export and its status.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::Trail;
use crate::store::{TrailFilter, TrailRow};
use crate::{Message, Page, Paging, Result, inbox};

/// A filter that no index serves reads the whole trail.
const SEARCH_DEADLINE: Duration = Duration::from_secs(120);
/// The most records that one step of an export looks through.
const EXPORT_WINDOW: i64 = 100_000;

/// One event in the trail. It serializes as the event's fields beside its own.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Record {
    /// Its place in the trail, from 0.
    pub index: u64,
    /// When the trail stored it.
    pub recorded_at: Timestamp,
    /// The event.
    #[serde(flatten)]
    pub event: Message,
    /// The salt of its content's digest.
    #[serde(serialize_with = "optional_base64")]
    pub salt: Option<Vec<u8>>,
    /// The salted digest of its content.
    #[serde(serialize_with = "base64")]
    pub digest: Vec<u8>,
    /// Its leaf hash.
    #[serde(serialize_with = "base64")]
    pub leaf: Vec<u8>,
}

/// Which records to read. All that is set must match.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// The event's id.
    pub id: Option<String>,
    /// The outbox that it came from.
    pub source: Option<String>,
    /// Its type.
    pub r#type: Option<String>,
    /// Its entity.
    pub entity: Option<String>,
    /// Its actor.
    pub actor: Option<String>,
    /// Its tenant.
    pub tenant: Option<String>,
    /// Its correlation id.
    pub correlation_id: Option<String>,
    /// It occurred at or after this time.
    pub since: Option<Timestamp>,
    /// It occurred before this time.
    pub until: Option<Timestamp>,
}

/// The size and health of a trail.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// What needs an operator, in words. Empty when it is healthy.
    pub problems: Vec<String>,
    /// The records.
    pub size: u64,
    /// The events that arrived again and were not stored again.
    pub duplicates: u64,
    /// How often a message could not be stored, ever.
    pub failures: u64,
    /// The events that came with the identity of a stored one and other content.
    pub conflicts: u64,
    /// The messages that are kept apart because they are not events, or not from an allowed source.
    pub bad_messages: u64,
}

/// The records that matched when it began, in trail order.
#[derive(Debug)]
pub struct Export {
    trail: Trail,
    query: Query,
    next: i64,
    size: i64,
}

impl Trail {
    /// The records that match, in the order in which things happened. A page stops at about 8 MiB.
    pub async fn search(&self, query: &Query, paging: &Paging) -> Result<Page<Record>> {
        let (limit, after) = paging.read()?;
        let mut session = self.database.session().await?.within(SEARCH_DEADLINE);
        let (rows, more) =
            session.trail_by_time(&query.filter(), after.map(|(index, _)| index), limit).await?;
        let next = rows.last().filter(|_| more).map(|row| row.index.to_string());
        Ok(Page { items: rows.into_iter().map(record).collect(), next })
    }

    /// Starts an export of the records that match. Its memory is bounded, and it holds nothing open between steps.
    pub async fn export(&self, query: &Query) -> Result<Export> {
        let size = self.database.session().await?.trail_size().await?;
        Ok(Export { trail: self.clone(), query: query.clone(), next: 0, size })
    }

    /// The trail's size, and what it has kept apart.
    pub async fn status(&self) -> Result<Status> {
        let mut session = self.database.session().await?;
        let (size, conflicts) = (session.trail_size().await?, session.count_conflicts().await?);
        let inbox = inbox::Status::of_trail(&mut session).await?;
        let bad_messages = inbox.failed + inbox.pending;
        let problems = [
            (
                conflicts.unsigned_abs(),
                "events came with the source and id of another; they are in the table of conflicts",
            ),
            (
                bad_messages,
                "messages could not be stored as events; see `counterfoil inbox list --trail`",
            ),
        ];
        Ok(Status {
            problems: problems
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, what)| format!("{count} {what}"))
                .collect(),
            size: size.unsigned_abs(),
            duplicates: inbox.duplicates,
            failures: inbox.failures,
            conflicts: conflicts.unsigned_abs(),
            bad_messages,
        })
    }
}

impl Export {
    /// The next records, or none at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<Record>>> {
        while self.next < self.size {
            let to = self.size.min(self.next + EXPORT_WINDOW);
            let mut session = self.trail.database.session().await?.within(SEARCH_DEADLINE);
            let (rows, more) =
                session.trail_by_index(&self.query.filter(), self.next, to, 2000).await?;
            self.next = rows.last().filter(|_| more).map_or(to, |row| row.index + 1);
            if !rows.is_empty() {
                return Ok(Some(rows.into_iter().map(record).collect()));
            }
        }
        Ok(None)
    }
}

impl Query {
    fn filter(&self) -> TrailFilter<'_> {
        TrailFilter {
            id: self.id.as_deref(),
            source: self.source.as_deref(),
            r#type: self.r#type.as_deref(),
            entity: self.entity.as_deref(),
            actor: self.actor.as_deref(),
            tenant: self.tenant.as_deref(),
            correlation_id: self.correlation_id.as_deref(),
            since: self.since,
            until: self.until,
        }
    }
}

fn record(TrailRow { index, recorded_at, message, salt, digest, leaf }: TrailRow) -> Record {
    Record { index: index.unsigned_abs(), recorded_at, event: message, salt, digest, leaf }
}

fn base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn optional_base64<S: Serializer>(
    bytes: &Option<Vec<u8>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    bytes.as_ref().map(|bytes| BASE64_STANDARD.encode(bytes)).serialize(serializer)
}
