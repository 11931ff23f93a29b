//! Retrying, discarding and replaying the events that match a filter, a bounded transaction at a time.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::json;

use super::list::not_found;
use super::overview::{Lane, NOBODY, Overview};
use super::scan::{Found, Scan, Standing, classify};
use super::{Filter, Outbox, Request, State, chain};
use crate::store::{EventFilter, Parking, Seqs, Session, Ticket};
use crate::{Error, Message, Result};

/// The most events in one transaction, and so in one recorded action.
const STEP: usize = 5000;
/// A record names its events' ids if there are no more than this many.
const NAMED_IDS: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum Command {
    Retry,
    Discard,
    /// With the number that sets its sends apart.
    Replay(i64),
}

impl Outbox {
    /// Has the matching events tried again now, with all their attempts, and returns how many.
    ///
    /// It applies to events that failed, are dead letters, await a retry or were postponed.
    pub async fn retry(&self, filter: &Filter, request: Request<'_>) -> Result<u64> {
        self.apply(Command::Retry, filter, &request).await
    }

    /// Gives up the matching undelivered events, and returns how many. It needs a reason.
    ///
    /// The events held behind them go on. They can be replayed until their retention ends.
    pub async fn discard(&self, filter: &Filter, request: Request<'_>) -> Result<u64> {
        if request.reason.is_none() {
            return Err(Error::invalid("a discard needs a reason, which goes on record"));
        }
        match self.apply(Command::Discard, filter, &request).await? {
            0 => self.discard_missing(filter, &request).await,
            count => Ok(count),
        }
    }

    /// Sends the matching delivered events again under the same ids, and returns how many.
    ///
    /// It also sends those that the destination skipped and would take now, and
    /// discarded ones if the filter names their ids or that state. New events do not wait for it.
    pub async fn replay(&self, filter: &Filter, request: Request<'_>) -> Result<u64> {
        self.apply(Command::Replay(fastrand::i64(1..)), filter, &request).await
    }

    async fn apply(&self, command: Command, filter: &Filter, request: &Request<'_>) -> Result<u64> {
        let mut session = self.database.session().await?;
        if command == Command::Discard && !request.dry_run {
            session.seal_all().await?;
        }
        let overview = self.overview(&mut session).await?;
        let mut scan = Scan::start(&mut session, &overview, filter, command.states(), 0).await?;
        check_ids(&mut session, &filter.ids).await?;
        let mut count = 0;
        while !scan.is_done() {
            let mut found = scan.step(&mut session, &overview, STEP).await?;
            found.retain(|found| command.applies(&overview, filter, found));
            if !request.dry_run && !found.is_empty() {
                found = self.change(&mut session, command, filter, &found, request).await?;
            }
            count += found.len() as u64;
            (request.progress)(count, scan.progress());
        }
        Ok(count)
    }

    /// The search ran without locks, so what it found is looked at again under them. Returns what changed.
    async fn change(
        &self,
        session: &mut Session,
        command: Command,
        filter: &Filter,
        found: &[Found],
        request: &Request<'_>,
    ) -> Result<Vec<Found>> {
        let names: BTreeSet<_> = found.iter().map(name_of).collect();
        let overview = self.lock(session, &names, request).await?;
        let mut seqs: Vec<_> = found.iter().map(|found| found.seq).collect();
        seqs.dedup();
        let rows = session.find_events(Seqs::Exactly(&seqs), &EventFilter::default(), STEP).await?;
        let mut found = classify(session, &overview, filter, rows).await?;
        found.retain(|found| {
            names.contains(name_of(found))
                && found.message.position.is_some()
                && command.applies(&overview, filter, found)
        });
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        for found in &found {
            lanes.entry((name_of(found), &*found.message.topic)).or_default().push(found);
        }
        for (lane, events) in lanes {
            command.write(session, &overview, lane, &events, request.reason.clone()).await?;
            let ids = (events.len() <= NAMED_IDS)
                .then(|| events.iter().map(|found| &found.message.id).collect::<Vec<_>>());
            let positions = ranges(events.iter().map(|found| found.ticket().position).collect());
            let details = json!({ "topic": lane.1, "count": events.len(), "positions": positions, "ids": ids });
            request.record(session, &overview, command.name(), lane.0, details).await?;
        }
        session.commit().await.map(|()| found)
    }

    /// Gives up a position whose row was deleted from outside, which no search can find.
    async fn discard_missing(&self, filter: &Filter, request: &Request<'_>) -> Result<u64> {
        let (Some(name), Some(topic), Some(position)) =
            (&filter.destination, &filter.topic, filter.position)
        else {
            return Ok(0);
        };
        let position = position.cast_signed();
        let mut session = self.database.session().await?;
        let overview = self.lock(&mut session, &BTreeSet::from([&**name]), request).await?;
        let Some(seq) = session.seq_at(topic, position).await? else { return Ok(0) };
        let parked = session
            .parked_at(topic, &[position])
            .await?
            .into_iter()
            .find(|row| row.destination == *name);
        let is_ahead = overview
            .lanes(topic)
            .iter()
            .any(|lane| lane.name() == Some(name) && lane.position < position);
        let is_owed = parked.as_ref().map_or(is_ahead, |row| !row.state.is_settled());
        let is_missing = is_owed && session.seqs_between(seq, seq, 1).await?.is_empty();
        if is_missing && !request.dry_run {
            let ticket =
                parked.map_or(Ticket { position, seq, ..Ticket::default() }, |row| row.ticket);
            session.park(name, topic, &[discarded(ticket, request.reason.clone())]).await?;
            session.raise_fence(name).await?;
            let details = json!({ "topic": topic, "count": 1, "positions": [[position, position]], "ids": null });
            request.record(&mut session, &overview, Command::Discard.name(), name, details).await?;
            session.commit().await?;
        }
        Ok(is_missing.into())
    }
}

impl Command {
    fn name(self) -> &'static str {
        match self {
            Command::Retry => "retry",
            Command::Discard => "discard",
            Command::Replay(_) => "replay",
        }
    }

    /// The states that it can apply to, if knowing them saves a search of everything.
    fn states(self) -> Option<&'static [State]> {
        use State::{DeadLettered, Deferred, Failed, RetryableFailure};
        match self {
            Command::Retry => Some(&[RetryableFailure, Deferred, Failed, DeadLettered]),
            Command::Discard => Some(&State::OWED),
            Command::Replay(_) => None,
        }
    }

    fn applies(self, overview: &Overview, filter: &Filter, found: &Found) -> bool {
        if let Some(states) = self.states() {
            let has_row = matches!(found.standing, Standing::Parked(_));
            return found.state().is_some_and(|state| states.contains(&state))
                && (has_row || self == Command::Discard);
        }
        let route = found
            .destination
            .as_ref()
            .and_then(|name| overview.destination(name).ok())
            .map(|(_, route)| route);
        let is_wanted = route.is_some_and(|route| {
            route.takes_topic(&found.message.topic) && route.takes(&found.message)
        });
        match found.state() {
            Some(State::Discarded) => {
                (is_wanted || route.is_none()) && (filter.state.is_some() || !filter.ids.is_empty())
            }
            Some(State::Delivered) | None => is_wanted,
            Some(_) => false,
        }
    }

    async fn write(
        self,
        session: &mut Session,
        overview: &Overview,
        key: (&str, &str),
        events: &[&Found],
        reason: Option<String>,
    ) -> Result<()> {
        let lanes = overview.lanes(key.1);
        let Some(lane) = lanes.iter().find(|lane| lane.key() == key) else { return Ok(()) };
        let now_us = session.now_us().await?;
        let (mut parkings, mut restored) = (Vec::new(), Vec::new());
        for found in events {
            let ticket = found.ticket();
            match self {
                Command::Retry => parkings.push(Parking::due_now(Ticket { attempts: 0, ..ticket })),
                Command::Discard => parkings.push(discarded(ticket, reason.clone())),
                // Discarded before the cursor came to it: without its row it is simply pending.
                Command::Replay(_) if ticket.position > lane.position => {
                    restored.push(ticket.position)
                }
                Command::Replay(number) => parkings.push(resend(
                    lane,
                    &found.message,
                    Ticket { resend: number, since_us: now_us, ..ticket },
                )),
            }
        }
        session.park(key.0, key.1, &parkings).await?;
        session.unpark(key, &restored).await?;
        // Only these contradict what the owner may have in hand. It finds the others when they are due.
        if self == Command::Discard || !restored.is_empty() {
            session.raise_fence(key.0).await?;
        }
        Ok(())
    }
}

/// The row that has a delivered event sent again.
pub(super) fn resend(lane: &Lane<'_>, message: &Message, ticket: Ticket) -> Parking {
    let ticket = Ticket { chain: 0, attempts: 0, ..ticket };
    if lane.route().is_some_and(|route| !route.hold) {
        return Parking::due_now(ticket);
    }
    // Parking promotes the first of each chain.
    let ticket = Ticket { chain: chain(lane.key().0, message, true), ..ticket };
    Parking { ticket, state: State::Held, error: None, delay: None }
}

fn discarded(ticket: Ticket, reason: Option<String>) -> Parking {
    Parking { ticket, state: State::Discarded, error: reason, delay: None }
}

fn name_of(found: &Found) -> &str {
    found.destination.as_deref().unwrap_or(NOBODY)
}

/// A mistyped id changes nothing, not even the events beside it.
async fn check_ids(session: &mut Session, ids: &[String]) -> Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    let rows = session.find_events(Seqs::OfIds(ids), &EventFilter::default(), ids.len()).await?;
    let known: HashSet<_> = rows.into_iter().map(|row| row.into_message("", None).id).collect();
    ids.iter().find(|id| !known.contains(*id)).map_or(Ok(()), |id| Err(not_found(id)))
}

/// Positions as ranges that include both ends.
fn ranges(mut positions: Vec<i64>) -> Vec<[i64; 2]> {
    positions.sort_unstable();
    positions.chunk_by(|a, b| a + 1 == *b).map(|run| [run[0], run[run.len() - 1]]).collect()
}
