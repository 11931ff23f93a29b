//! For one destination: what may be sent, what an answer changes, and where the cursors may move.
//!
//! It does no I/O and reads no clock, so it can be simulated from a seed. It holds
//! a bounded window of events; all else that is owed is ahead of a cursor or parked.
//! Its caller runs at most one of these at a time, and hands in the result before
//! it starts the next: a save, a load of parked rows, a look-up of chain ends.

mod dispatch;
mod lane;
mod outage;
mod rate;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use lane::Lane;
pub(super) use lane::Progress;
use outage::Outage;
use rate::Rate;

use super::Settings;
use crate::event::State;
use crate::store::{Parking, Ticket};
use crate::transport::Capacity;

/// How much the window holds before it stops asking for more. Reads come on top.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) events: usize,
    pub(super) bytes: i64,
    /// Positions between the cursors and the furthest reads.
    pub(super) span: usize,
    pub(super) unsaved: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { events: 4096, bytes: 4 << 20, span: 200_000, unsaved: 20_000 }
    }
}

impl Limits {
    /// A window that can fill all of a destination's batches, within reason.
    pub(super) fn of(capacity: Capacity) -> Limits {
        let usual = Limits::default();
        let events = capacity.batch_size.saturating_mul(capacity.batches);
        Limits { events: events.clamp(usual.events, 4 * usual.events), ..usual }
    }
}

/// An event in the window, without its payload.
#[derive(Debug)]
struct Slip {
    lane: usize,
    ticket: Ticket,
    /// It has a row, which must be written again whatever happens to it.
    parked: bool,
    failed_before: bool,
    /// The largest batch that it may be in. This shrinks while it is suspected of spoiling them.
    room: usize,
    /// How many successes there had been when it last met an outage.
    refused_at: Option<u64>,
    /// How often it met an outage again although other events got through in between.
    strikes: u8,
    /// When it first met an outage.
    refused_since: Option<Duration>,
}

/// The events of one entity that are in the window. Only the first, or a run from it, is ever in flight.
struct Chain<T> {
    queue: VecDeque<(Slip, T)>,
    sending: bool,
    /// Its parked rows up to this position are in the window or settled.
    loaded_to: i64,
    /// It has an unsettled row that the database does not show yet.
    stuck: bool,
    unsaved: usize,
}

/// Events to send together. Hand it back to [`Scheduler::complete`].
pub(super) struct Batch<T> {
    pub(super) payloads: Vec<T>,
    slips: Vec<Slip>,
    probe: bool,
}

impl<T> Batch<T> {
    pub(super) fn tickets(&self) -> impl Iterator<Item = &Ticket> {
        self.slips.iter().map(|slip| &slip.ticket)
    }
}

#[derive(Clone, Copy, Default)]
struct Load {
    events: usize,
    bytes: i64,
}

pub(super) struct Scheduler<T> {
    settings: Settings,
    capacity: Capacity,
    limits: Limits,
    lanes: Vec<Lane>,
    chains: HashMap<i64, Chain<T>>,
    /// The chains whose first event can be sent: those that never failed, and those that have.
    ready: [VecDeque<i64>; 2],
    /// Which of them had the first pick for the last batch.
    retries_first: bool,
    /// What is in the window: read ahead of the cursors, and loaded from parked rows.
    /// They are bounded apart, so that neither kind can starve the other.
    loads: [Load; 2],
    /// The row numbers of parked rows that are in the window or have an unsaved change.
    busy: HashSet<i64>,
    unsaved: usize,
    has_parked: bool,
    in_flight: usize,
    rate: Option<Rate>,
    outage: Option<Outage>,
    /// Failures that may turn out to be an outage's, and are not charged yet.
    doubts: Vec<(Slip, String, Option<Duration>)>,
    /// The row numbers of the first few events that have failed, in doubt, since the last success.
    run: Vec<i64>,
    successes: u64,
    last_error: Option<String>,
}

impl<T> Scheduler<T> {
    /// `has_parked` tells whether the destination has any unsettled row.
    pub(super) fn new(
        settings: Settings,
        capacity: Capacity,
        limits: Limits,
        has_parked: bool,
    ) -> Scheduler<T> {
        let batch_size = settings.batch_size.unwrap_or(capacity.batch_size).max(1);
        Scheduler {
            capacity: Capacity { batch_size, batches: capacity.batches.max(1), ..capacity },
            rate: settings.max_rate.map(Rate::new),
            settings,
            limits,
            lanes: Vec::new(),
            chains: HashMap::new(),
            ready: Default::default(),
            retries_first: false,
            loads: Default::default(),
            busy: HashSet::new(),
            unsaved: 0,
            has_parked,
            in_flight: 0,
            outage: None,
            doubts: Vec::new(),
            run: Vec::new(),
            successes: 0,
            last_error: None,
        }
    }

    /// Adds a topic. Lanes are numbered from 0.
    pub(super) fn add_lane(&mut self, cursor: i64) {
        self.lanes.push(Lane::new(cursor));
    }

    pub(super) fn read_to(&self, lane: usize) -> i64 {
        self.lanes[lane].read_to()
    }

    pub(super) fn wants_events(&self) -> bool {
        self.has_room(false) && self.lanes.iter().map(Lane::span).sum::<usize>() < self.limits.span
    }

    pub(super) fn wants_parked(&self) -> bool {
        self.has_room(true)
    }

    fn has_room(&self, parked: bool) -> bool {
        let Load { events, bytes } = self.loads[usize::from(parked)];
        let share = if parked { 2 } else { 1 };
        events * share < self.limits.events
            && bytes * (share as i64) < self.limits.bytes
            && self.unsaved < self.limits.unsaved
    }

    /// Whether [`admit`](Scheduler::admit) needs to know where the events' chains end.
    pub(super) fn needs_chain_ends(&self) -> bool {
        self.settings.hold && self.has_parked
    }

    /// Takes in a lane's next positions. `None` is an event that is not to be sent.
    pub(super) fn admit(
        &mut self,
        lane: usize,
        events: Vec<Option<(Ticket, T)>>,
        chain_ends: &HashMap<i64, i64>,
    ) {
        for event in events {
            let position = self.lanes[lane].open();
            let Some((ticket, payload)) = event else {
                self.lanes[lane].close(position, None);
                continue;
            };
            debug_assert_eq!(ticket.position, position);
            let slip = self.enter(lane, ticket, false, false);
            let (stuck, loaded_to) = self
                .chains
                .get(&ticket.chain)
                .map_or((false, 0), |chain| (chain.stuck, chain.loaded_to));
            if stuck || chain_ends.get(&ticket.chain).is_some_and(|&end| end > loaded_to) {
                self.park(slip, State::Held, None, None);
            } else {
                self.enqueue(slip, payload);
            }
        }
    }

    /// The row numbers that a load of parked rows must leave out.
    pub(super) fn busy(&self) -> Vec<i64> {
        self.busy.iter().copied().collect()
    }

    /// Takes in a due row, or the next of the rows that are held behind one just taken in.
    pub(super) fn admit_parked(
        &mut self,
        lane: usize,
        mut ticket: Ticket,
        failed_before: bool,
        payload: T,
    ) {
        if !self.busy.insert(ticket.seq) {
            return;
        }
        // A chain that is left from when `hold` was on would queue the row behind later events.
        if ticket.chain == 0 || !self.settings.hold {
            ticket.chain = -ticket.seq;
        }
        let slip = self.enter(lane, ticket, true, failed_before);
        self.enqueue(slip, payload);
        let chain = self.chain(ticket.chain);
        chain.loaded_to = chain.loaded_to.max(ticket.position);
    }

    pub(super) fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Why the destination is down, if it is.
    pub(super) fn outage(&self) -> Option<&str> {
        self.outage.as_ref().map(|outage| &*outage.reason)
    }

    pub(super) fn last_error(&self) -> Option<&str> {
        self.last_error.as_deref()
    }

    pub(super) fn has_progress(&self) -> bool {
        self.lanes.iter().any(Lane::has_progress)
    }

    /// How many rows the next save would write.
    pub(super) fn parkings(&self) -> usize {
        self.lanes.iter().map(Lane::parkings).sum()
    }

    /// Begins a save. If it fails, this scheduler must be thrown away.
    pub(super) fn take_progress(&mut self) -> Vec<Progress> {
        let lanes = self.lanes.iter_mut().enumerate().filter(|(_, lane)| lane.has_progress());
        lanes.map(|(index, lane)| lane.take_progress(index)).collect()
    }

    /// Ends a save. `has_parked` is as for `new`, after it, if it wrote any row.
    pub(super) fn saved(&mut self, progress: &[Progress], has_parked: Option<bool>) {
        for Parking { ticket, .. } in progress.iter().flat_map(|progress| &progress.parkings) {
            self.busy.remove(&ticket.seq);
            self.unsaved -= 1;
            if ticket.chain != 0 {
                let chain = self.chain(ticket.chain);
                chain.unsaved -= 1;
                chain.stuck &= chain.unsaved > 0;
                self.drop_if_empty(ticket.chain);
            }
        }
        if let Some(has_parked) = has_parked {
            self.has_parked = has_parked || self.unsaved > 0;
        }
    }

    fn enter(&mut self, lane: usize, ticket: Ticket, parked: bool, failed_before: bool) -> Slip {
        let load = &mut self.loads[usize::from(parked)];
        load.events += 1;
        load.bytes += ticket.size;
        Slip {
            lane,
            ticket,
            parked,
            failed_before,
            room: usize::MAX,
            refused_at: None,
            strikes: 0,
            refused_since: None,
        }
    }

    fn leave(&mut self, slip: &Slip) {
        let load = &mut self.loads[usize::from(slip.parked)];
        load.events -= 1;
        load.bytes -= slip.ticket.size;
    }

    fn chain(&mut self, key: i64) -> &mut Chain<T> {
        self.chains.entry(key).or_insert_with(|| Chain {
            queue: VecDeque::with_capacity(1),
            sending: false,
            loaded_to: 0,
            stuck: false,
            unsaved: 0,
        })
    }

    fn enqueue(&mut self, slip: Slip, payload: T) {
        let (key, failed_before) = (slip.ticket.chain, slip.failed_before);
        let chain = self.chain(key);
        chain.queue.push_back((slip, payload));
        if !chain.sending && chain.queue.len() == 1 {
            self.ready[usize::from(failed_before)].push_back(key);
        }
    }

    /// Lets a chain that was sending go on. It joins the back of the line, so probes rotate.
    fn release(&mut self, key: i64) {
        let chain = self.chain(key);
        chain.sending = false;
        match chain.queue.front().map(|(slip, _)| slip.failed_before) {
            Some(failed_before) => self.ready[usize::from(failed_before)].push_back(key),
            None => self.drop_if_empty(key),
        }
    }

    fn drop_if_empty(&mut self, key: i64) {
        if self
            .chains
            .get(&key)
            .is_some_and(|chain| !chain.sending && chain.queue.is_empty() && chain.unsaved == 0)
        {
            self.chains.remove(&key);
        }
    }

    /// Takes an event out of the window and into a row.
    fn park(&mut self, slip: Slip, state: State, error: Option<String>, delay: Option<Duration>) {
        self.leave(&slip);
        let mut ticket = slip.ticket;
        if ticket.chain > 0 && self.settings.hold {
            let chain = self.chain(ticket.chain);
            chain.unsaved += 1;
            chain.stuck |= !state.is_settled();
        } else {
            ticket.chain = 0;
        }
        self.unsaved += 1;
        self.has_parked = true;
        self.lanes[slip.lane].close(ticket.position, Some(Parking { ticket, state, error, delay }));
    }
}
