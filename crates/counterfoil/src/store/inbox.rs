//! The messages that consumers have acknowledged and not applied.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::sql::{Sql, Value, sql};
use super::{Budget, Session, damaged};
use crate::error::clean;
use crate::event::{State, Unreadable};
use crate::{Event, Message, Result};

const COLUMNS: &str = "SELECT number, consumer, chain, state, attempts, copies, due_us, received_us, size, reason, event, ";
const PAGE_BYTES: i64 = 8 << 20;

/// What tells one message, or one chain of them, from another.
pub(crate) type Key = [u8; 32];

#[derive(sqlx::FromRow)]
pub(crate) struct InboxRow {
    pub(crate) number: i64,
    pub(crate) consumer: String,
    chain: Vec<u8>,
    #[sqlx(try_from = "String")]
    pub(crate) state: State,
    pub(crate) attempts: i64,
    pub(crate) copies: i64,
    pub(crate) due_us: Option<i64>,
    pub(crate) received_us: i64,
    size: i64,
    pub(crate) reason: String,
    event: Option<String>,
    pub(crate) headers: Option<String>,
    pub(crate) body: Option<Vec<u8>>,
}

/// Where a message stands, and why.
#[derive(Clone)]
pub(crate) struct Standing {
    pub(crate) state: State,
    pub(crate) attempts: i64,
    pub(crate) delay: Option<Duration>,
    pub(crate) reason: String,
}

/// Which rows to read. All that is set must match.
#[derive(Clone, Copy, Default)]
pub(crate) struct InboxFilter<'a> {
    pub(crate) numbers: &'a [i64],
    pub(crate) states: &'a [State],
    pub(crate) consumer: Option<&'a str>,
    pub(crate) id: Option<&'a str>,
    pub(crate) entity: Option<&'a str>,
    pub(crate) only_events: bool,
}

impl Standing {
    /// Trying again cannot help until something is changed.
    pub(crate) fn failed(reason: impl ToString) -> Standing {
        Standing { state: State::Failed, attempts: 1, delay: None, reason: reason.to_string() }
    }

    pub(crate) fn held() -> Standing {
        let reason = "it came behind an event of its entity that was not applied yet".into();
        Standing { state: State::Held, attempts: 0, delay: None, reason }
    }
}

impl InboxRow {
    /// The event, with its data if that was read. A message that is not an event has none.
    pub(crate) fn event(&self) -> Result<Option<Message>> {
        let read = |json: &str| {
            let mut fields: serde_json::Map<_, _> = serde_json::from_str(json).ok()?;
            let (source, position) = (fields.remove("source")?, fields.remove("position")?);
            let event: Event = serde_json::from_value(fields.into()).ok()?;
            let data = self.body.as_deref().map(Bytes::copy_from_slice);
            Some(Message {
                position: position.as_u64(),
                data,
                ..Message::new(source.as_str()?, event)
            })
        };
        let garbled = || damaged(format_args!("message {} of the inbox is garbled", self.number));
        self.event.as_deref().map(|json| read(json).ok_or_else(garbled)).transpose()
    }
}

fn key<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Key {
    let add = |hash: Sha256, part: &[u8]| {
        hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
    };
    parts.into_iter().fold(Sha256::new(), add).finalize().into()
}

pub(crate) fn fingerprint_of(message: &Message) -> Key {
    key(["event", &message.source, &message.id].map(str::as_bytes))
}

/// The same for events that must stay in order.
pub(crate) fn chain_of(message: &Message) -> Key {
    match &message.entity {
        Some(entity) => key(["entity", &message.source, entity].map(str::as_bytes)),
        None => fingerprint_of(message),
    }
}

/// A client may give the headers in another order each time. A lost message has only its reason.
fn fingerprint_of_unreadable(Unreadable { reason, headers, body }: &Unreadable) -> Key {
    let mut headers: Vec<_> = headers.iter().collect();
    headers.sort();
    let lost = if headers.is_empty() && body.is_empty() { reason.as_str() } else { "" };
    let headers = headers.into_iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
    key([b"unreadable", lost.as_bytes(), &body[..]].into_iter().chain(headers))
}

/// What is stored of a message.
struct Content<'a> {
    fingerprint: Key,
    chain: Key,
    event: Option<&'a Message>,
    headers: Option<String>,
    body: Option<&'a [u8]>,
}

impl InboxFilter<'_> {
    fn condition(self) -> Sql {
        let some = |list: Value, length: usize| (length > 0).then_some(list);
        let states = Value::list(self.states.iter().map(|state| state.as_str()));
        sql!(" FROM counterfoil.inbox WHERE true")
            .and("number IN ?", some(Value::list(self.numbers.iter().copied()), self.numbers.len()))
            .and("state IN ?", some(states, self.states.len()))
            .and("consumer = ?", self.consumer)
            .and("id = ?", self.id)
            .and("entity = ?", self.entity)
            .and("event IS NOT NULL", self.only_events.then_some(true))
    }
}

impl Session {
    /// Every change to a consumer's rows takes this first, so that no chain is left without a head.
    pub(crate) async fn lock_inbox(&mut self, consumer: &str) -> Result<()> {
        self.lock(&format!("inbox.{consumer}")).await
    }

    /// Keeps messages that are not events, each once however often it comes.
    pub(crate) async fn keep_unreadable(
        &mut self,
        consumer: &str,
        messages: &[Unreadable],
    ) -> Result<()> {
        let rows = messages.iter().map(|message| {
            let fingerprint = fingerprint_of_unreadable(message);
            let headers = Some(serde_json::json!(message.headers).to_string());
            let body = Some(&message.body[..]);
            let content = Content { fingerprint, chain: fingerprint, event: None, headers, body };
            (content, Standing::failed(&message.reason))
        });
        self.keep(consumer, "", rows.collect()).await
    }

    /// Keeps events in this order, each once. Unless they are `ordered`, none waits for another,
    /// and one with other content is no copy: the trail must get to see the conflict.
    pub(crate) async fn keep_events(
        &mut self,
        consumer: &str,
        input: &str,
        ordered: bool,
        events: &[(Message, Standing)],
    ) -> Result<()> {
        let rows = events.iter().map(|(message, standing)| {
            let [fingerprint, chain] = if ordered {
                [fingerprint_of(message), chain_of(message)]
            } else {
                let whole = serde_json::to_vec(message).unwrap_or_default();
                [key([&b"whole"[..], input.as_bytes(), &whole]); 2]
            };
            let (event, body) = (Some(message), message.data.as_deref());
            (Content { fingerprint, chain, event, headers: None, body }, standing.clone())
        });
        self.keep(consumer, input, rows.collect()).await
    }

    async fn keep(
        &mut self,
        consumer: &str,
        input: &str,
        rows: Vec<(Content<'_>, Standing)>,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.lock_inbox(consumer).await?;
        let (mut duplicates, mut failures, mut chains) = (0, 0, Vec::new());
        for (Content { fingerprint, chain, event, headers, body }, standing) in rows {
            let fields = event.map(|event| Message { data: None, ..event.clone() });
            let fields = fields.map(|fields| serde_json::json!(fields).to_string());
            let size = body.map_or(0, <[u8]>::len) + headers.as_ref().map_or(0, String::len);
            let copies = self.number(sql!(
                "INSERT INTO counterfoil.inbox AS i (consumer, input, fingerprint, chain, state, attempts, due_us,
                   received_us, occurred_us, size, reason, id, entity, event, headers, body)
                 VALUES (?, ?, ?, ?, ?, ?, counterfoil.now() + ?, counterfoil.now(), ?, ?, ?, ?, ?, ?, ?, ?)
                 ON CONFLICT (fingerprint, consumer) DO UPDATE SET copies = i.copies + 1 RETURNING copies",
                consumer,
                input,
                &fingerprint[..],
                &chain[..],
                standing.state.as_str(),
                standing.attempts,
                standing.delay,
                event.and_then(|event| event.occurred_at).map(|time| time.as_microsecond()),
                size,
                clean(&standing.reason),
                event.map(|event| &event.id),
                event.and_then(|event| event.entity.as_ref()),
                fields,
                headers,
                body,
            ));
            match (copies.await?, standing.state) {
                (Some(1), State::Held) => chains.push(chain.to_vec()),
                (Some(1), _) => failures += 1,
                _ => duplicates += 1,
            }
        }
        // What they were held behind may have been applied in the meantime.
        self.free_heads(consumer, chains).await?;
        self.count_for(consumer, duplicates, failures).await
    }

    /// Lets the first row of each chain go. Here and below, `|| ''` and `+ 0` keep the planner to the primary key.
    async fn free_heads(&mut self, consumer: &str, chains: Vec<Vec<u8>>) -> Result<()> {
        for chain in HashSet::<Vec<u8>>::from_iter(chains) {
            self.execute(sql!(
                "UPDATE counterfoil.inbox SET state = 'pending', due_us = counterfoil.now()
                 WHERE number = (SELECT min(number) FROM counterfoil.inbox
                                 WHERE chain = ? AND consumer = ? AND state <> 'discarded')
                   AND state || '' = 'held'",
                &chain[..],
                consumer,
            ))
            .await?;
        }
        Ok(())
    }

    /// The fingerprints of those events that are in the inbox, and the chains of those that must wait.
    pub(crate) async fn in_inbox(
        &mut self,
        consumer: &str,
        events: &[Message],
    ) -> Result<(HashSet<Vec<u8>>, HashSet<Vec<u8>>)> {
        let keys = |key: fn(&Message) -> Key| {
            Value::list(events.iter().map(|event| Value::from(&key(event)[..])))
        };
        let kept = sql!(
            "SELECT fingerprint FROM counterfoil.inbox WHERE fingerprint IN ? AND consumer = ?",
            keys(fingerprint_of),
            consumer,
        );
        let kept = self.column::<Vec<u8>>(kept).await?;
        let blocked = sql!(
            "SELECT chain FROM counterfoil.inbox
             WHERE chain IN ? AND consumer = ? AND state <> 'held' AND state <> 'discarded'",
            keys(chain_of),
            consumer,
        );
        let blocked = self.column::<Vec<u8>>(blocked).await?;
        Ok((kept.into_iter().collect(), blocked.into_iter().collect()))
    }

    /// Some of the rows whose attempt is due, or with `ever` will be.
    pub(crate) async fn due_in_inbox(
        &mut self,
        consumer: &str,
        input: &str,
        ever: bool,
    ) -> Result<Vec<i64>> {
        let due = sql!(
            "SELECT number FROM counterfoil.inbox WHERE consumer = ? AND input = ? AND due_us IS NOT NULL",
            consumer,
            input,
        );
        let due = due.and("due_us <= counterfoil.now()", (!ever).then_some(true));
        self.column(due.then(sql!(" ORDER BY due_us LIMIT 100"))).await
    }

    /// A whole row with its event, if it is still due.
    pub(crate) async fn due_event(&mut self, number: i64) -> Result<Option<(InboxRow, Message)>> {
        let row = sql!(
            "headers, body FROM counterfoil.inbox WHERE number = ? AND due_us + 0 <= counterfoil.now()",
            number,
        );
        let Some(row) = self.first::<InboxRow>(sql!(COLUMNS).then(row)).await? else {
            return Ok(None);
        };
        Ok(row.event()?.map(|event| (row, event)))
    }

    /// Removes a row whose event is applied, and frees the next of its chain.
    pub(crate) async fn remove_applied(&mut self, row: &InboxRow) -> Result<()> {
        self.lock_inbox(&row.consumer).await?;
        self.execute(sql!("DELETE FROM counterfoil.inbox WHERE number = ?", row.number)).await?;
        self.free_heads(&row.consumer, vec![row.chain.clone()]).await
    }

    /// Records another failure, unless an operator or another instance has changed the row.
    pub(crate) async fn failed_again(&mut self, row: &InboxRow, standing: &Standing) -> Result<()> {
        self.lock_inbox(&row.consumer).await?;
        self.execute(sql!(
            "UPDATE counterfoil.inbox SET state = ?, attempts = ?, due_us = counterfoil.now() + ?, reason = ?
             WHERE number = ? AND due_us + 0 = ?",
            standing.state.as_str(),
            standing.attempts,
            standing.delay,
            clean(&standing.reason),
            row.number,
            row.due_us,
        ))
        .await?;
        self.count_for(&row.consumer, 0, 1).await
    }

    /// Rows after `after`, oldest first, and whether there are more.
    pub(crate) async fn inbox_page(
        &mut self,
        filter: InboxFilter<'_>,
        after: Option<i64>,
        limit: usize,
        data: bool,
    ) -> Result<(Vec<InboxRow>, bool)> {
        let page = |payload, filter: InboxFilter<'_>| {
            let rows =
                sql!(COLUMNS).then(payload).then(filter.condition()).and("number > ?", after);
            rows.then(sql!(" ORDER BY number LIMIT ?", limit + 1))
        };
        let mut rows: Vec<InboxRow> =
            self.all(page(sql!("NULL AS headers, nullif(chain, chain) AS body"), filter)).await?;
        let (found, mut budget) = (rows.len(), Budget::new(PAGE_BYTES));
        rows.truncate(limit);
        rows.retain(|row| !data || budget.admits(row.size));
        let more = rows.len() < found;
        if data && !rows.is_empty() {
            let numbers: Vec<_> = rows.iter().map(|row| row.number).collect();
            let these = InboxFilter { numbers: &numbers, ..InboxFilter::default() };
            rows = self.all(page(sql!("headers, body"), these)).await?;
        }
        Ok((rows, more))
    }

    /// The numbers and chains of some rows before `before`, newest first.
    pub(crate) async fn inbox_newest(
        &mut self,
        filter: InboxFilter<'_>,
        before: Option<i64>,
    ) -> Result<Vec<(i64, Vec<u8>)>> {
        let rows = sql!("SELECT number, chain").then(filter.condition()).and("number < ?", before);
        self.all(rows.then(sql!(" ORDER BY number DESC LIMIT 500"))).await
    }

    pub(crate) async fn retry_in_inbox(&mut self, numbers: &[i64]) -> Result<()> {
        self.execute(sql!(
            "UPDATE counterfoil.inbox SET state = 'pending', attempts = 0, due_us = counterfoil.now() WHERE number IN ?",
            Value::list(numbers.iter().copied()),
        ))
        .await
    }

    /// The rows stay, so that a copy which comes later is not applied after all.
    pub(crate) async fn discard_in_inbox(
        &mut self,
        consumer: &str,
        numbers: &[i64],
        chains: Vec<Vec<u8>>,
    ) -> Result<()> {
        self.execute(sql!(
            "UPDATE counterfoil.inbox SET state = 'discarded', due_us = NULL WHERE number IN ?",
            Value::list(numbers.iter().copied()),
        ))
        .await?;
        self.free_heads(consumer, chains).await
    }

    pub(crate) async fn count_in_inbox(&mut self, consumer: &str, state: State) -> Result<u64> {
        let filter =
            InboxFilter { consumer: Some(consumer), states: &[state], ..Default::default() };
        let count = self.number(sql!("SELECT count(*)").then(filter.condition())).await?;
        Ok(count.unwrap_or(0).unsigned_abs())
    }
}
