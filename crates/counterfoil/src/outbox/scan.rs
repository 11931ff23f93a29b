//! Finding events by a filter, and working out where each stands with each destination.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use super::overview::{Lane, Overview};
use super::{Route, State};
use crate::store::{EventFilter, EventRow, Mark, ParkedRow, Seqs, Session, Ticket};
use crate::{Error, Message, Result};

/// The most row numbers that one statement looks through.
const WINDOW: i64 = 200_000;
const MAX_IDS: usize = 10_000;

/// Which events a query or a command is about. All that is set must match.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Filter {
    /// If not empty, only the events with these ids. At most 10,000.
    pub ids: Vec<String>,
    /// Their state with the destination.
    pub state: Option<State>,
    /// The destination.
    pub destination: Option<String>,
    /// Their topic.
    pub topic: Option<String>,
    /// The position in `topic`.
    pub position: Option<u64>,
    /// Their entity.
    pub entity: Option<String>,
    /// Their type.
    pub r#type: Option<String>,
    /// Their tenant.
    pub tenant: Option<String>,
    /// They are the receipts of this mutation batch.
    pub batch: Option<String>,
    /// They occurred at or after this time.
    pub since: Option<Timestamp>,
    /// They occurred before this time.
    pub until: Option<Timestamp>,
}

/// One event as it stands with one destination, or with nobody.
pub(super) struct Found {
    /// The event without its payload.
    pub(super) message: Arc<Message>,
    pub(super) seq: i64,
    pub(super) size: i64,
    pub(super) destination: Option<String>,
    pub(super) standing: Standing,
    /// Whether the trail has confirmed it, if it was delivered with `confirm`.
    pub(super) confirmed: Option<bool>,
}

pub(super) enum Standing {
    Parked(ParkedRow),
    /// The cursor has not reached it.
    Ahead,
    /// The cursor passed it at about this time.
    Passed(Option<i64>),
    /// It is not for this destination, and why.
    Skipped(&'static str),
}

impl Found {
    /// Its row's ticket, or a new one.
    pub(super) fn ticket(&self) -> Ticket {
        let position = self.message.position.map_or(0, u64::cast_signed);
        match &self.standing {
            Standing::Parked(row) => row.ticket,
            _ => Ticket { position, seq: self.seq, size: self.size, ..Ticket::default() },
        }
    }

    pub(super) fn state(&self) -> Option<State> {
        match &self.standing {
            Standing::Parked(row) => Some(row.state),
            Standing::Ahead if self.destination.is_none() => Some(State::Deferred),
            Standing::Ahead => Some(State::Pending),
            Standing::Passed(_) => Some(State::Delivered),
            Standing::Skipped(_) => None,
        }
    }
}

/// A walk through the events in the order of their row numbers, a bounded step at a time.
pub(super) struct Scan<'a> {
    filter: &'a Filter,
    /// The states in which a match can be, if that is fewer than all.
    states: Option<Vec<State>>,
    next: i64,
    first: i64,
    /// The last row at the start, so that writers cannot keep the walk going.
    last: i64,
    /// Below this row only a parked event can match, and those have an index.
    floor: i64,
}

impl<'a> Scan<'a> {
    /// `states` narrows the search further where the filter names no state.
    pub(super) async fn start(
        session: &mut Session,
        overview: &Overview,
        filter: &'a Filter,
        states: Option<&[State]>,
        from: i64,
    ) -> Result<Scan<'a>> {
        if filter.ids.len() > MAX_IDS {
            return Err(Error::invalid(format_args!(
                "over {MAX_IDS} ids; give fewer at a time, or use a filter"
            )));
        }
        filter.destination.iter().try_for_each(|name| overview.destination(name).map(drop))?;
        let states = filter.state.map(|state| vec![state]).or(states.map(<[State]>::to_vec));
        let mut last = session.top_seq(0).await?.unwrap_or(0);
        let mut next = session.seqs_between(from, last, 1).await?.pop().unwrap_or(i64::MAX);
        if let Some(position) = filter.position {
            let topic = filter
                .topic
                .as_ref()
                .ok_or_else(|| Error::invalid("a position needs its topic"))?;
            last = session.seq_at(topic, position.cast_signed().max(0)).await?.unwrap_or(-1);
            next = next.max(last);
        }
        let mut scan = Scan { filter, states, next, first: next, last, floor: 0 };
        if scan.states.as_ref().is_some_and(|states| !states.contains(&State::Delivered))
            && filter.ids.is_empty()
        {
            scan.floor = scan.lowest_ahead(session, overview).await?;
        }
        Ok(scan)
    }

    /// The lowest row that can match while it lies ahead of a cursor.
    async fn lowest_ahead(&self, session: &mut Session, overview: &Overview) -> Result<i64> {
        let mut lowest = i64::MAX;
        if !self.wants(State::Pending) && !self.wants(State::Deferred) {
            return Ok(lowest);
        }
        lowest = session.unsealed().await?.first().map_or(lowest, |&(low, _)| low);
        for lane in self.lanes(overview) {
            let state = if lane.destination.is_some() { State::Pending } else { State::Deferred };
            if self.wants(state) && lane.position < overview.head(lane.topic) {
                lowest = lowest.min(
                    session.lowest_seq_after(lane.topic, lane.position).await?.unwrap_or(lowest),
                );
            }
        }
        Ok(lowest)
    }

    fn wants(&self, state: State) -> bool {
        self.states.as_ref().is_none_or(|states| states.contains(&state))
    }

    fn lanes<'o>(&self, overview: &'o Overview) -> Vec<Lane<'o>> {
        let topics = overview
            .heads
            .keys()
            .filter(|topic| self.filter.topic.as_ref().is_none_or(|wanted| wanted == *topic));
        topics
            .flat_map(|topic| overview.lanes(topic))
            .filter(|lane| self.filter.takes(lane))
            .collect()
    }

    pub(super) fn is_done(&self) -> bool {
        self.next > self.last
    }

    /// From 0 to 1.
    pub(super) fn progress(&self) -> f64 {
        if self.is_done() {
            1.0
        } else {
            (self.next - self.first) as f64 / (self.last - self.first + 1) as f64
        }
    }

    /// The next matches, from at most `limit` events. A step may find none.
    pub(super) async fn step(
        &mut self,
        session: &mut Session,
        overview: &Overview,
        limit: usize,
    ) -> Result<Vec<Found>> {
        let Filter { ids, topic, entity, r#type, since, until, .. } = self.filter;
        let filter = EventFilter {
            topic: topic.as_deref(),
            entity: entity.as_deref(),
            r#type: r#type.as_deref(),
            tenant: self.filter.tenant.as_deref(),
            batch: self.filter.batch.as_deref(),
            since: *since,
            until: *until,
            from_seq: Some(self.next),
        };
        let parked;
        let (seqs, upto) = if !ids.is_empty() {
            (Seqs::OfIds(ids), self.last)
        } else if self.next < self.floor {
            parked = self.parked_seqs(session, overview, limit).await?;
            (Seqs::Exactly(&parked), parked.get(limit - 1).map_or(self.floor - 1, |&seq| seq))
        } else {
            let low =
                session.seqs_between(self.next, self.last, 1).await?.pop().unwrap_or(self.last);
            (Seqs::Between(low, self.last.min(low + WINDOW)), low + WINDOW)
        };
        let mut rows = session.find_events(seqs, &filter, limit).await?;
        self.next = rows.get(limit - 1).map_or(upto, |row| row.seq) + 1;
        rows.retain(|row| row.seq <= self.last);
        classify(session, overview, self.filter, rows).await
    }

    async fn parked_seqs(
        &self,
        session: &mut Session,
        overview: &Overview,
        limit: usize,
    ) -> Result<Vec<i64>> {
        let mut seqs = Vec::new();
        for lane in self.lanes(overview) {
            for state in State::ALL
                .into_iter()
                .filter(|&state| self.wants(state) && overview.tally(&lane, state).is_some())
            {
                let rows = session.parked_in(lane.key(), state, self.next, limit).await?;
                seqs.extend(rows.iter().map(|row| row.ticket.seq).filter(|&seq| seq < self.floor));
            }
        }
        seqs.sort_unstable();
        seqs.dedup();
        seqs.truncate(limit);
        Ok(seqs)
    }
}

impl Filter {
    fn takes(&self, lane: &Lane<'_>) -> bool {
        self.destination.is_none() || self.destination.as_deref() == lane.name()
    }
}

/// Where each event stands with each of the filter's destinations, if that is the filter's state.
pub(super) async fn classify(
    session: &mut Session,
    overview: &Overview,
    filter: &Filter,
    rows: Vec<EventRow>,
) -> Result<Vec<Found>> {
    let located = session.locate(&rows.iter().map(|row| row.seq).collect::<Vec<_>>()).await?;
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        let (seq, size, position) = (row.seq, row.size, located.get(&row.seq).copied());
        topics.entry(row.topic.clone()).or_default().push((
            seq,
            size,
            position,
            Arc::new(row.into_message(&overview.source, position)),
        ));
    }
    let mut found = Vec::new();
    for (topic, events) in &topics {
        let positions: Vec<_> = events.iter().filter_map(|&(_, _, position, _)| position).collect();
        let parked = session.parked_at(topic, &positions).await?.into_iter();
        let mut parked: HashMap<_, _> =
            parked.map(|row| ((row.destination.clone(), row.ticket.position), row)).collect();
        for lane in overview.lanes(topic).iter().filter(|lane| filter.takes(lane)) {
            let passed: Vec<_> =
                positions.iter().copied().filter(|&position| position <= lane.position).collect();
            let marks = if passed.is_empty() {
                Vec::new()
            } else {
                session.marks(lane.key().0, topic, &passed).await?
            };
            let confirmed_to = lane.confirmed(overview);
            for (seq, size, position, message) in events {
                let standing = match position
                    .and_then(|position| parked.remove(&(lane.key().0.to_owned(), position)))
                {
                    Some(row) => Standing::Parked(row),
                    None => standing(lane, message, *position, &marks)?,
                };
                let confirmed = match &standing {
                    Standing::Parked(row) if row.state == State::Delivered => Some(row.confirmed),
                    Standing::Passed(_) => position.map(|position| position <= confirmed_to),
                    _ => None,
                };
                found.push(Found {
                    confirmed: confirmed
                        .filter(|_| lane.route().is_some_and(|route| route.confirm)),
                    message: message.clone(),
                    seq: *seq,
                    size: *size,
                    destination: lane.name().map(str::to_owned),
                    standing,
                });
            }
        }
    }
    found.retain(|found| filter.state.is_none() || filter.state == found.state());
    found.sort_by(|a, b| (a.seq, &a.destination).cmp(&(b.seq, &b.destination)));
    Ok(found)
}

fn standing(
    lane: &Lane<'_>,
    message: &Message,
    position: Option<i64>,
    marks: &[Mark],
) -> Result<Standing> {
    const FILTERED: &str = "its `types` or `tenants` leave it out";
    let Some(position) = position.filter(|&position| position <= lane.position) else {
        return Ok(if lane.route().is_none_or(|route| route.takes(message)) {
            Standing::Ahead
        } else {
            Standing::Skipped(FILTERED)
        });
    };
    if lane.cursor.is_none_or(|cursor| position <= cursor.skipped_to) {
        return Ok(Standing::Skipped("it came before the destination started"));
    }
    let mark = marks[..marks.partition_point(|mark| mark.position <= position)].last();
    // The filters of the time decide, so that wider ones cannot make it look delivered.
    match mark.and_then(|mark| mark.route.as_deref()).map(Route::parse).transpose()? {
        Some(route)
            if !route.takes(message) && lane.route().is_some_and(|now| now.takes(message)) =>
        {
            Ok(Standing::Skipped("its filters left it out at the time; a replay sends it"))
        }
        Some(route) if !route.takes(message) => Ok(Standing::Skipped(FILTERED)),
        _ => Ok(Standing::Passed(mark.map(|mark| mark.at_us))),
    }
}
