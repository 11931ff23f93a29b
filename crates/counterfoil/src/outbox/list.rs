//! Lists of deliveries, and the answer to "where is this event, and why?".

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Serialize;

use super::overview::Overview;
use super::scan::{Found, Scan, Standing, classify};
use super::{Filter, Outbox, State};
use crate::store::{Budget, EventFilter, Seqs, Session};
use crate::{Error, ErrorKind, Message, Page, Paging, Result};

/// One event as it stands with one destination.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = Delivery))]
#[non_exhaustive]
pub struct Entry {
    /// The event's id.
    pub id: String,
    /// Its topic.
    pub topic: String,
    /// Its position, once a relay has given it one.
    pub position: Option<u64>,
    /// Its type.
    pub r#type: String,
    /// Its entity.
    pub entity: Option<String>,
    /// When it happened.
    pub occurred_at: Option<Timestamp>,
    /// The destination, or none if no destination takes its topic.
    pub destination: Option<String>,
    /// Where it stands.
    pub state: State,
    /// Why it stands there, in words.
    pub why: String,
    /// Its failed attempts.
    pub attempts: u64,
    /// Its last error, or the reason why it was deferred or discarded.
    pub last_error: Option<String>,
    /// When it is next tried, if it waits for a time.
    pub next_attempt_at: Option<Timestamp>,
    /// When it was acknowledged, to about a second.
    pub delivered_at: Option<Timestamp>,
    /// For one that was delivered with `confirm`: whether the trail has confirmed it.
    pub confirmed: Option<bool>,
    /// The whole event with its payload, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<Message>,
}

/// Where one event is.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = EventReport))]
#[non_exhaustive]
pub struct Report {
    /// The event. Its payload is there only if that was asked for.
    pub event: Message,
    /// Where it stands with each destination.
    pub deliveries: Vec<Entry>,
    /// The destinations that take its topic but do not get it.
    pub skipped: Vec<Skipped>,
}

/// A destination that does not get an event.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Skipped {
    /// The destination.
    pub destination: Option<String>,
    /// Why not.
    pub why: String,
}

impl Outbox {
    /// Lists the deliveries that match, in the order of staging, without payloads.
    pub async fn list(&self, filter: &Filter, paging: &Paging) -> Result<Page<Entry>> {
        self.page(filter, paging, false).await
    }

    /// Like [`list`](Outbox::list), with each whole event. A page stops at about 8 MiB.
    pub async fn list_with_data(&self, filter: &Filter, paging: &Paging) -> Result<Page<Entry>> {
        self.page(filter, paging, true).await
    }

    async fn page(&self, filter: &Filter, paging: &Paging, with_data: bool) -> Result<Page<Entry>> {
        let (limit, after) = paging.read()?;
        let mut session = self.database.snapshot().await?;
        let overview = self.overview(&mut session).await?;
        let mut scan =
            Scan::start(&mut session, &overview, filter, None, after.map_or(0, |(seq, _)| seq))
                .await?;
        let place = |found: &'_ Found| (found.seq, found.destination.clone().unwrap_or_default());
        let after = after.map(|(seq, destination)| (seq, destination.to_owned()));
        let (mut found, mut step) = (Vec::new(), limit + 2);
        while found.len() <= limit && !scan.is_done() {
            let more = scan.step(&mut session, &overview, step.min(5000)).await?.into_iter();
            found
                .extend(more.filter(|found| found.state().is_some() && Some(place(found)) > after));
            step = step.saturating_mul(4);
        }
        let mut budget = Budget::new(if with_data { 8 << 20 } else { i64::MAX });
        let fits = found.iter().take(limit).take_while(|found| budget.admits(found.size)).count();
        let next = (fits < found.len())
            .then(|| place(&found[fits - 1]))
            .map(|(seq, name)| format!("{seq}:{name}"));
        found.truncate(fits);

        let mut events = HashMap::new();
        if with_data && !found.is_empty() {
            let mut seqs: Vec<_> = found.iter().map(|found| found.seq).collect();
            seqs.dedup();
            let rows = session.events(Seqs::Exactly(&seqs)).await?.into_iter();
            events.extend(rows.map(|row| (row.seq, row.into_message(&overview.source, None))));
        }
        session.commit().await?;
        let items = found.iter().filter_map(|found| {
            let event = events
                .get(&found.seq)
                .map(|event| Message { position: found.message.position, ..event.clone() });
            Some(Entry { event, ..entry(&overview, found)? })
        });
        Ok(Page { items: items.collect(), next })
    }

    /// Tells where an event is, and why.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`] if it never committed or has been pruned.
    pub async fn show(&self, id: &str, with_data: bool) -> Result<Report> {
        let mut session = self.database.snapshot().await?;
        let overview = self.overview(&mut session).await?;
        let ids = [id.to_owned()];
        let rows = if with_data {
            session.events(Seqs::OfIds(&ids)).await?
        } else {
            session.find_events(Seqs::OfIds(&ids), &EventFilter::default(), 1).await?
        };
        let found = classify(&mut session, &overview, &Filter::default(), rows).await?;
        let mut report = Report {
            event: found
                .first()
                .map(|found| Message::clone(&found.message))
                .ok_or_else(|| not_found(id))?,
            deliveries: Vec::new(),
            skipped: Vec::new(),
        };
        for found in &found {
            if let Standing::Skipped(why) = found.standing {
                report
                    .skipped
                    .push(Skipped { destination: found.destination.clone(), why: why.to_owned() });
            }
            if let Some(entry) = entry(&overview, found) {
                let why = blocker(&mut session, &overview, found).await?.unwrap_or(entry.why);
                report.deliveries.push(Entry { why, ..entry });
            }
        }
        session.commit().await.map(|()| report)
    }
}

pub(super) fn not_found(id: &str) -> Error {
    Error::new(
        ErrorKind::NotFound,
        format_args!(
            "the outbox has no event {id:?}: it never committed here, or it was delivered and has been pruned"
        ),
    )
}

/// Names the event that a held one waits for.
async fn blocker(
    session: &mut Session,
    overview: &Overview,
    found: &Found,
) -> Result<Option<String>> {
    let Standing::Parked(row) = &found.standing else { return Ok(None) };
    let Some(first) =
        session.first_in_chain(row.ticket.chain).await?.filter(|_| row.state == State::Held)
    else {
        return Ok(None);
    };
    let event = session
        .find_events(Seqs::Exactly(&[first.ticket.seq]), &EventFilter::default(), 1)
        .await?
        .pop();
    let id = event.map(|event| event.into_message(&overview.source, None).id).unwrap_or_default();
    let error = first.error.map(|error| format!(": {error}")).unwrap_or_default();
    Ok(Some(format!(
        "it waits behind event {id} of its entity, at position {}, which is {}{error}",
        first.ticket.position, first.state
    )))
}

fn entry(overview: &Overview, found: &Found) -> Option<Entry> {
    let state = found.state()?;
    let time = |micros: i64| Timestamp::from_microsecond(micros).ok();
    let parked = if let Standing::Parked(row) = &found.standing { Some(row) } else { None };
    let delivered_us = match &found.standing {
        Standing::Passed(at) => *at,
        _ => parked.filter(|_| state == State::Delivered).map(|row| row.updated_us),
    };
    let Message { id, topic, position, r#type, entity, occurred_at, .. } =
        Message::clone(&found.message);
    Some(Entry {
        why: why(
            overview,
            found,
            state,
            parked.and_then(|row| row.error.as_deref()).unwrap_or_default(),
        ),
        id,
        topic,
        position,
        r#type,
        entity,
        occurred_at,
        destination: found.destination.clone(),
        state,
        attempts: parked.map_or(0, |row| row.ticket.attempts.unsigned_abs()),
        last_error: parked.and_then(|row| row.error.clone()),
        next_attempt_at: parked.and_then(|row| time(row.due_us?)),
        delivered_at: delivered_us.and_then(time),
        confirmed: found.confirmed,
        event: None,
    })
}

fn why(overview: &Overview, found: &Found, state: State, error: &str) -> String {
    let destination = found.destination.as_ref().and_then(|name| overview.destination(name).ok());
    match (state, destination) {
        (State::Delivered, _) => match found.confirmed {
            Some(false) => {
                "the destination acknowledged it, and it awaits the trail's confirmation"
            }
            Some(true) => "the destination acknowledged it, and the trail has confirmed it",
            None => "the destination acknowledged it",
        }
        .to_owned(),
        (State::Discarded, _) => format!("an operator gave it up: {error}"),
        (State::Failed, _) => format!("the destination rejected it: {error}"),
        (State::DeadLettered, _) => format!("it used up its attempts: {error}"),
        (State::Held, _) => "it waits behind an earlier event of its entity".to_owned(),
        (State::RetryableFailure, _) => format!("it failed and will be tried again: {error}"),
        (_, None) => format!("no destination takes the topic {}", found.message.topic),
        (State::Deferred, _) => format!("the destination postponed it: {error}"),
        (State::Pending, Some((_, route))) if !route.takes_topic(&found.message.topic) => {
            "the destination no longer takes its topic".to_owned()
        }
        (State::Pending, Some((row, _))) => match row {
            _ if !row.enabled => "the destination is disabled".to_owned(),
            _ if row.paused => "the destination is paused".to_owned(),
            _ if !error.is_empty() => format!("it failed during an outage, at no cost: {error}"),
            _ if row.unavailable_us.is_some() => {
                format!(
                    "the destination is unavailable: {}",
                    row.last_error.as_deref().unwrap_or_default()
                )
            }
            _ if row.lease_left_us <= 0 => "no relay serves the destination".to_owned(),
            _ => "it is waiting its turn".to_owned(),
        },
    }
}
