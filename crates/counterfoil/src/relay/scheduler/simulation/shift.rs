//! One owner under one fence. It starts work by the rules of the relay's own shift.

use std::collections::HashMap;
use std::time::Duration;

use super::checks::{self, Attempts, Flights};
use super::database::{Database, Parcel};
use super::destination::Answer;
use super::plan::Plan;
use crate::relay::Settings;
use crate::relay::scheduler::{Batch, Progress, Scheduler};

const SAVE_EVERY: Duration = Duration::from_millis(100);
const SAVE_ROWS: usize = 6;

type Chunk = (usize, Vec<Option<Parcel>>);

pub(super) enum Request {
    Send(Batch<Parcel>),
    Read { lane: usize, after: i64 },
    LookUp(Chunk),
    Due { busy: Vec<i64> },
    Save(Vec<Progress>),
}

pub(super) enum Reply {
    Sent(Batch<Parcel>, Answer),
    Read(Chunk),
    Looked(Chunk, HashMap<i64, i64>),
    Due(Vec<Parcel>, Option<Duration>),
    Saved(Vec<Progress>, Option<bool>),
    /// The fence has changed, or the database did not answer.
    Ended,
}

pub(super) struct Shift {
    pub(super) scheduler: Scheduler<Parcel>,
    pub(super) fence: u32,
    pub(super) frozen_until: Duration,
    pub(super) due_at: Option<Duration>,
    pub(super) wake_at: Option<Duration>,
    /// A load of parked rows is under way.
    pub(super) loading: bool,
    started: Duration,
    paused: bool,
    next_lane: usize,
    reading: bool,
    unadmitted: Option<Chunk>,
    booking: bool,
    look_up_next: bool,
    save_after: Duration,
    flights: Flights,
}

impl Shift {
    pub(super) fn load(plan: &Plan, hold: bool, database: &mut Database, now: Duration) -> Shift {
        let (fence, has_parked) = (database.load(hold, now), database.has_parked());
        let settings = Settings { hold, ..plan.settings.clone() };
        let mut scheduler = Scheduler::new(settings, plan.capacity, plan.limits, has_parked);
        database.cursors.iter().for_each(|&cursor| scheduler.add_lane(cursor));
        Shift {
            scheduler,
            fence,
            frozen_until: now,
            due_at: has_parked.then_some(now),
            wake_at: None,
            loading: false,
            started: now,
            paused: database.paused,
            next_lane: 0,
            reading: false,
            unadmitted: None,
            booking: false,
            look_up_next: false,
            save_after: now,
            flights: Flights::default(),
        }
    }

    /// Starts whatever can start, and sets `wake_at`. It asks `database` only for the heads.
    pub(super) fn start_work(
        &mut self,
        plan: &Plan,
        database: &Database,
        now: Duration,
    ) -> Vec<Request> {
        if !self.scheduler.needs_chain_ends()
            && let Some(chunk) = self.unadmitted.take()
        {
            self.admit(chunk, &HashMap::new());
        }
        let (elapsed, promised) = (now - self.started, self.scheduler.wake_at());
        let mut requests = Vec::new();
        while let Some(batch) = self.scheduler.next_batch(elapsed) {
            self.flights.sent(&batch.payloads, plan, elapsed);
            requests.push(Request::Send(batch));
        }
        let sends = self.scheduler.wake_at();
        checks::wake_is_honest(promised, !requests.is_empty(), sends, elapsed);
        requests.extend(self.start_read(plan, database));
        let books = self.start_booking(now, &mut requests);
        self.wake_at = sends.map(|at| self.started + at).into_iter().chain(books).min();
        requests
    }

    fn start_read(&mut self, plan: &Plan, database: &Database) -> Option<Request> {
        if self.paused || self.reading || !self.scheduler.wants_events() {
            return None;
        }
        let mut turns = (0..plan.lanes).map(|turn| (self.next_lane + turn) % plan.lanes);
        let lane = turns.find(|&lane| self.scheduler.read_to(lane) < database.head(lane))?;
        (self.reading, self.next_lane) = (true, lane + 1);
        Some(Request::Read { lane, after: self.scheduler.read_to(lane) })
    }

    fn start_booking(&mut self, now: Duration, requests: &mut Vec<Request>) -> Option<Duration> {
        if self.booking {
            return None;
        }
        let save_at = (self.scheduler.has_progress())
            .then(|| if self.scheduler.parkings() >= SAVE_ROWS { now } else { self.save_after });
        let due_at = self.due_at.filter(|_| !self.paused && self.scheduler.wants_parked());
        let may_wait = !std::mem::take(&mut self.look_up_next) || self.unadmitted.is_none();
        requests.push(if may_wait && save_at.is_some_and(|at| at <= now) {
            self.save_after = now + SAVE_EVERY;
            Request::Save(self.scheduler.take_progress())
        } else if may_wait && due_at.is_some_and(|at| at <= now) {
            self.loading = true;
            Request::Due { busy: self.scheduler.busy() }
        } else if let Some(chunk) = self.unadmitted.take() {
            Request::LookUp(chunk)
        } else {
            return save_at.into_iter().chain(due_at).min();
        });
        self.booking = true;
        None
    }

    /// Takes in a reply, and tells whether the shift goes on.
    pub(super) fn finish(&mut self, reply: Reply, attempts: &mut Attempts, now: Duration) -> bool {
        self.booking &= matches!(reply, Reply::Sent(..) | Reply::Read(..));
        match reply {
            Reply::Sent(batch, answer) => {
                self.flights.answered(&batch.payloads, &answer);
                attempts.heard(self.fence, &batch.payloads, &answer);
                self.scheduler.complete(batch, answer, now - self.started);
            }
            Reply::Read(chunk) => self.unadmitted = Some(chunk),
            Reply::Looked(chunk, ends) => self.admit(chunk, &ends),
            Reply::Due(parcels, next) => {
                for mut parcel @ Parcel { lane, ticket, failed_before } in parcels {
                    // Without `hold`, no row is promised a place in its entity's order.
                    if !self.scheduler.settings.hold {
                        parcel.ticket.chain = 0;
                    }
                    self.scheduler.admit_parked(lane, ticket, failed_before, parcel);
                }
                (self.loading, self.due_at) = (false, next.map(|next| now + next));
                self.look_up_next = self.unadmitted.is_some();
            }
            Reply::Saved(progress, has_parked) => {
                self.scheduler.saved(&progress, has_parked);
                if has_parked == Some(true) {
                    self.due_at = Some(now);
                }
            }
            Reply::Ended => return false,
        }
        true
    }

    fn admit(&mut self, (lane, parcels): Chunk, chain_ends: &HashMap<i64, i64>) {
        self.reading = false;
        let events = parcels.into_iter().map(|parcel| parcel.map(|parcel| (parcel.ticket, parcel)));
        self.scheduler.admit(lane, events.collect(), chain_ends);
    }
}
