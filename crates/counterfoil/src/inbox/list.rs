//! Listing the messages that consumers have not applied.

use jiff::Timestamp;
use serde::Serialize;

use super::{Inbox, State};
use crate::store::{InboxFilter, InboxRow};
use crate::{Message, Page, Paging, Result};

/// The states of a message that is neither applied nor discarded.
pub(super) const OPEN: [State; 5] =
    [State::Pending, State::RetryableFailure, State::Held, State::Failed, State::DeadLettered];

/// Which messages. All that is set must match.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Filter {
    /// If not empty, their [numbers](Entry::number).
    pub numbers: Vec<i64>,
    /// The consumer's name. The trail's is [`TRAIL`](super::TRAIL).
    pub consumer: Option<String>,
    /// Their state. The default is any but discarded.
    pub state: Option<State>,
    /// The event's id.
    pub id: Option<String>,
    /// The event's entity.
    pub entity: Option<String>,
}

/// A message that a consumer has acknowledged and not applied.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = InboxEntry))]
#[non_exhaustive]
pub struct Entry {
    /// Its number in this inbox. A message that is not an event has no other name.
    pub number: i64,
    /// Whose it is.
    pub consumer: String,
    /// Where it stands.
    pub state: State,
    /// The last failure, or why it waits.
    pub why: String,
    /// Its failed attempts.
    pub attempts: u64,
    /// How often it has been set aside, counting messages with the very same content.
    pub copies: u64,
    /// When it was first set aside.
    pub received_at: Option<Timestamp>,
    /// When it is tried next.
    pub next_attempt_at: Option<Timestamp>,
    /// The event, if it is one. It has its data only from [`Inbox::list_with_data`].
    pub event: Option<Message>,
    /// What arrived, if it is not an event. Only [`Inbox::list_with_data`] gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw: Option<Raw>,
}

/// A message as it arrived.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Raw {
    /// Its headers.
    pub headers: Vec<(String, String)>,
    /// Its body, which serializes as base64.
    #[serde(serialize_with = "crate::event::as_base64")]
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub body: Vec<u8>,
}

impl Filter {
    /// Its rows among those in `states`.
    pub(super) fn rows<'a>(&'a self, states: &'a [State]) -> InboxFilter<'a> {
        InboxFilter {
            numbers: &self.numbers,
            states,
            consumer: self.consumer.as_deref(),
            id: self.id.as_deref(),
            entity: self.entity.as_deref(),
            only_events: false,
        }
    }
}

impl Inbox {
    /// The messages that match, oldest first, without their payloads.
    pub async fn list(&self, filter: &Filter, paging: &Paging) -> Result<Page<Entry>> {
        self.page(filter, paging, false).await
    }

    /// Like [`list`](Inbox::list), with payloads. A page stops at about 8 MiB.
    pub async fn list_with_data(&self, filter: &Filter, paging: &Paging) -> Result<Page<Entry>> {
        self.page(filter, paging, true).await
    }

    async fn page(&self, filter: &Filter, paging: &Paging, data: bool) -> Result<Page<Entry>> {
        let (limit, after) = paging.read()?;
        let rows =
            filter.rows(if filter.state.is_some() { filter.state.as_slice() } else { &OPEN });
        let mut session = self.database.snapshot().await?;
        let (rows, more) =
            session.inbox_page(rows, after.map(|(number, _)| number), limit, data).await?;
        session.commit().await?;
        let next = rows.last().filter(|_| more).map(|row| row.number.to_string());
        Ok(Page { items: rows.into_iter().map(entry).collect::<Result<_>>()?, next })
    }
}

fn entry(row: InboxRow) -> Result<Entry> {
    let time = |us| Timestamp::from_microsecond(us).ok();
    Ok(Entry {
        event: row.event()?,
        number: row.number,
        consumer: row.consumer,
        state: row.state,
        why: row.reason,
        attempts: row.attempts.unsigned_abs(),
        copies: row.copies.unsigned_abs(),
        received_at: time(row.received_us),
        next_attempt_at: row.due_us.and_then(time),
        raw: row.headers.map(|headers| Raw {
            headers: serde_json::from_str(&headers).unwrap_or_default(),
            body: row.body.unwrap_or_default(),
        }),
    })
}
