//! One destination's part of the database: what the ledger, the parked rows and the commands do.

use std::collections::HashMap;
use std::time::Duration;

use super::plan::Event;
use crate::event::State;
use crate::relay::scheduler::Progress;
use crate::store::{Parking, Ticket};

/// Added to an entity, it gives the chain of its resends.
const RESENDS: i64 = 1 << 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub(super) ticket: Ticket,
    pub(super) state: State,
    has_error: bool,
    due: Option<Duration>,
}

/// An event with its place and its row. Its row number is its index.
#[derive(Debug)]
pub(super) struct Stored {
    pub(super) event: Event,
    pub(super) ticket: Ticket,
    pub(super) row: Option<Row>,
    pub(super) was_discarded: bool,
}

/// The payload of the simulation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Parcel {
    pub(super) ticket: Ticket,
    pub(super) lane: usize,
    pub(super) failed_before: bool,
}

impl Parcel {
    pub(super) fn index(&self) -> usize {
        self.ticket.seq as usize
    }
}

#[derive(Default)]
pub(super) struct Database {
    pub(super) events: Vec<Stored>,
    /// For each lane, the row number at each position.
    lanes: Vec<Vec<usize>>,
    pub(super) cursors: Vec<i64>,
    pub(super) fence: u32,
    pub(super) paused: bool,
    pub(super) hold: bool,
    replays: i64,
}

impl Database {
    pub(super) fn new(lanes: usize, hold: bool) -> Database {
        let (lanes, cursors) = (vec![Vec::new(); lanes], vec![0; lanes]);
        Database { lanes, cursors, hold, ..Database::default() }
    }

    pub(super) fn stage(&mut self, event: Event) {
        let seq = self.events.len();
        self.lanes[event.lane].push(seq);
        let ticket = Ticket {
            position: self.head(event.lane),
            seq: seq as i64,
            size: event.size,
            chain: event.entity,
            ..Ticket::default()
        };
        self.events.push(Stored { event, ticket, row: None, was_discarded: false });
    }

    pub(super) fn head(&self, lane: usize) -> i64 {
        self.lanes[lane].len() as i64
    }

    pub(super) fn is_passed(&self, stored: &Stored) -> bool {
        stored.ticket.position <= self.cursors[stored.event.lane]
    }

    /// In the order of their row numbers, which within a chain is that of their positions.
    fn rows(&self) -> impl Iterator<Item = &Row> {
        self.events.iter().filter_map(|stored| stored.row.as_ref())
    }

    pub(super) fn chain(&self, chain: i64) -> impl Iterator<Item = &Row> {
        self.rows().filter(move |row| row.ticket.chain == chain && chain != 0)
    }

    pub(super) fn has_parked(&self) -> bool {
        self.rows().any(|row| !row.state.is_settled())
    }

    fn park(&mut self, parkings: &[Parking], now: Duration) {
        for Parking { ticket, state, error, delay } in parkings {
            self.events[ticket.seq as usize].row = Some(Row {
                ticket: Ticket {
                    chain: if state.is_settled() { 0 } else { ticket.chain },
                    ..*ticket
                },
                state: *state,
                has_error: error.is_some(),
                due: delay.map(|delay| now + delay),
            });
        }
        for Parking { ticket, state, .. } in parkings {
            let unblocks = state.is_settled() || *state == State::Held;
            let first = self.chain(ticket.chain).next().copied();
            if let Some(first) = first.filter(|first| unblocks && first.state == State::Held) {
                self.events[first.ticket.seq as usize].row =
                    Some(Row { state: State::Pending, due: Some(now), ..first });
            }
        }
    }

    /// Takes the destination over, and returns the new fence.
    pub(super) fn load(&mut self, hold: bool, now: Duration) -> u32 {
        (self.fence, self.hold) = (self.fence + 1, hold);
        if !hold {
            let held = self.rows().filter(|row| row.state == State::Held);
            let due = held.map(|row| Parking::due_now(Ticket { chain: 0, ..row.ticket }));
            self.park(&due.collect::<Vec<_>>(), now);
        }
        self.fence
    }

    pub(super) fn read(&self, lane: usize, after: i64, most: usize) -> Vec<Option<Parcel>> {
        let parcel = |&seq: &usize| {
            let Stored { event, ticket, row, .. } = self.events[seq];
            (row.is_none() && !event.filtered).then_some(Parcel {
                ticket,
                lane,
                failed_before: false,
            })
        };
        self.lanes[lane][after as usize..].iter().take(most).map(parcel).collect()
    }

    pub(super) fn chain_ends(&self, chunk: &[Option<Parcel>]) -> HashMap<i64, i64> {
        let end = |chain| Some((chain, self.chain(chain).last()?.ticket.position));
        chunk.iter().flatten().filter_map(|parcel| end(parcel.ticket.chain)).collect()
    }

    fn waiting<'a>(&'a self, busy: &'a [i64]) -> impl Iterator<Item = &'a Row> {
        self.rows().filter(|row| row.due.is_some() && !busy.contains(&row.ticket.seq))
    }

    /// How long until a row is due.
    pub(super) fn next_due(&self, busy: &[i64], now: Duration) -> Option<Duration> {
        self.waiting(busy).filter_map(|row| row.due).min().map(|due| due.saturating_sub(now))
    }

    /// Up to `most` due rows, then up to `followers` behind each, as far as `budget` rows go.
    pub(super) fn due(
        &self,
        busy: &[i64],
        [most, followers, budget]: [usize; 3],
        now: Duration,
    ) -> Vec<Parcel> {
        let mut rows: Vec<_> = self.waiting(busy).filter(|row| row.due <= Some(now)).collect();
        rows.sort_by_key(|row| row.due);
        rows.truncate(most);
        let behind = |first: Ticket| {
            self.chain(first.chain).filter(move |row| row.ticket.seq > first.seq).take(followers)
        };
        let mut held: Vec<_> = rows.iter().flat_map(|first| behind(first.ticket)).collect();
        held.retain(|row| row.state == State::Held);
        held.sort_by_key(|row| row.ticket.seq);
        held.dedup_by_key(|row| row.ticket.seq);
        let parcel = |row: &Row| Parcel {
            ticket: row.ticket,
            lane: self.events[row.ticket.seq as usize].event.lane,
            failed_before: row.has_error,
        };
        rows.into_iter().chain(held).take(budget).map(parcel).collect()
    }

    /// If it wrote any row, it tells whether one is left unsettled.
    pub(super) fn save(&mut self, progress: &[Progress], now: Duration) -> Option<bool> {
        for Progress { lane, from, to, parkings, .. } in progress {
            assert_eq!(self.cursors[*lane], *from, "a save does not start at the cursor");
            self.cursors[*lane] = *to;
            self.park(parkings, now);
        }
        progress.iter().any(|progress| !progress.parkings.is_empty()).then(|| self.has_parked())
    }

    pub(super) fn state(&self, stored: &Stored) -> Option<State> {
        let plain = if self.is_passed(stored) { State::Delivered } else { State::Pending };
        (!stored.event.filtered).then_some(stored.row.map_or(plain, |row| row.state))
    }

    fn ticket(&self, seq: usize) -> Ticket {
        let Stored { ticket, row, .. } = self.events[seq];
        row.map_or(Ticket { chain: 0, ..ticket }, |row| row.ticket)
    }

    pub(super) fn retry(&mut self, seq: usize, now: Duration) {
        use State::{DeadLettered, Deferred, Failed, RetryableFailure};
        if let Some(RetryableFailure | Deferred | Failed | DeadLettered) =
            self.state(&self.events[seq])
        {
            self.park(&[Parking::due_now(Ticket { attempts: 0, ..self.ticket(seq) })], now);
        }
    }

    pub(super) fn discard(&mut self, seq: usize, now: Duration) {
        if self.state(&self.events[seq]).is_some_and(|state| !state.is_settled()) {
            let (ticket, error) = (self.ticket(seq), Some("given up".to_owned()));
            self.park(&[Parking { ticket, state: State::Discarded, error, delay: None }], now);
            self.events[seq].was_discarded = true;
            self.fence += 1;
        }
    }

    pub(super) fn replay(&mut self, seq: usize, now: Duration) {
        let stored = &self.events[seq];
        if !self.state(stored).is_some_and(State::is_settled) {
            return;
        }
        if !self.is_passed(stored) {
            self.events[seq].row = None;
            self.fence += 1;
            return;
        }
        self.replays += 1;
        let ticket = Ticket { chain: 0, resend: self.replays, ..stored.ticket };
        let parking = if self.hold {
            let ticket = Ticket { chain: stored.event.entity + RESENDS, ..ticket };
            Parking { ticket, state: State::Held, error: None, delay: None }
        } else {
            Parking::due_now(ticket)
        };
        self.park(&[parking], now);
    }

    pub(super) fn set_paused(&mut self, paused: bool) {
        self.fence += u32::from(self.paused != paused);
        self.paused = paused;
    }
}
