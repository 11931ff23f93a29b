//! The promises, each with a check of its own. A broken one panics, and its message names it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::database::{Database, Parcel, Stored};
use super::destination::Answer;
use super::plan::{LARGEST_EVENT, Nature, Plan};
use crate::event::State;
use crate::relay::scheduler::verdict::RUN_OF_FAILURES;
use crate::relay::scheduler::{Lane, Limits, Progress, Scheduler};
use crate::transport::Outcome;

/// For each event, the resends of it that the destination has accepted. The first send is 0.
#[derive(Default)]
pub(super) struct Accepted(BTreeMap<i64, Vec<i64>>);

impl Accepted {
    fn has(&self, seq: i64, resend: i64) -> bool {
        self.0.get(&seq).is_some_and(|resends| resends.contains(&resend))
    }

    /// An event is first accepted only after each earlier one of its entity that was never given up.
    pub(super) fn add(&mut self, parcel: &Parcel, database: &Database, in_order: bool) {
        let stored = &database.events[parcel.index()];
        if in_order && !stored.was_discarded {
            let skipped = database.events[..parcel.index()].iter().find(|earlier| {
                earlier.event.entity == stored.event.entity
                    && !(earlier.event.filtered || earlier.was_discarded)
                    && !self.0.contains_key(&earlier.ticket.seq)
            });
            assert!(skipped.is_none(), "order: {parcel:?} overtook {skipped:?}");
        }
        self.0.entry(parcel.ticket.seq).or_default().push(parcel.ticket.resend);
    }

    /// Whatever the database calls delivered was accepted, and rows are written only behind a cursor.
    pub(super) fn nothing_is_lost(&self, database: &Database) {
        for stored in &database.events {
            let resend = stored.row.map_or(0, |row| row.ticket.resend);
            let is_sound = match database.state(stored) {
                Some(State::Delivered) => self.has(stored.ticket.seq, resend),
                Some(State::Discarded) => stored.was_discarded,
                _ => stored.row.is_none() || database.is_passed(stored),
            };
            assert!(is_sound, "loss: {stored:?}");
        }
    }
}

/// What one owner has in flight.
#[derive(Default)]
pub(super) struct Flights {
    parcels: Vec<Parcel>,
    batches: usize,
    sent: usize,
}

impl Flights {
    pub(super) fn sent(&mut self, batch: &[Parcel], plan: &Plan, elapsed: Duration) {
        let earlier = self.parcels.len();
        for parcel in batch {
            let clashes = |(index, other): (usize, &Parcel)| {
                let (ours, theirs) = (parcel.ticket, other.ticket);
                let is_run = plan.capacity.atomic && index >= earlier;
                ours.seq == theirs.seq || (ours.chain == theirs.chain && ours.chain != 0 && !is_run)
            };
            assert!(!self.parcels.iter().enumerate().any(clashes), "one in flight: {parcel:?}");
            self.parcels.push(*parcel);
        }
        (self.batches, self.sent) = (self.batches + 1, self.sent + batch.len());
        assert!((1..=plan.capacity.batch_size).contains(&batch.len()), "capacity: {batch:?}");
        assert!(self.batches <= plan.capacity.batches, "capacity: {} batches", self.batches);
        if let Some(rate) = plan.settings.max_rate {
            let allowed = 1.001 + rate * elapsed.as_secs_f64();
            assert!(self.sent as f64 <= allowed, "rate: {} events in {elapsed:?}", self.sent);
        }
    }

    pub(super) fn answered(&mut self, batch: &[Parcel], answer: &Answer) {
        self.sent -=
            answer.iter().flatten().filter(|outcome| **outcome == Outcome::Skipped).count();
        self.batches -= 1;
        self.parcels.retain(|parcel| batch.iter().all(|other| other.index() != parcel.index()));
    }
}

/// An event spends an attempt only on a failure that may have been its own.
#[derive(Default)]
pub(super) struct Attempts {
    failures: BTreeMap<i64, i64>,
    /// By fence: whether that owner has seen a success, and the events that have failed since.
    runs: BTreeMap<u32, (bool, Vec<i64>)>,
}

impl Attempts {
    pub(super) fn heard(&mut self, fence: u32, batch: &[Parcel], answer: &Answer) {
        let outcomes = match answer {
            Ok(outcomes) => &outcomes[..],
            Err(reason) if batch.len() == 1 => &[Outcome::retry(reason)],
            Err(_) => return,
        };
        let (was_well, run) = self.runs.entry(fence).or_default();
        let succeeded = outcomes.contains(&Outcome::Delivered);
        let is_outage = run.len() >= RUN_OF_FAILURES && !succeeded;
        let mut stopped = None;
        for (Parcel { ticket, failed_before, .. }, outcome) in batch.iter().zip(outcomes) {
            // What is said of the rest of a run is not about those events.
            if *outcome == Outcome::Delivered
                || (stopped.replace(ticket.chain) == Some(ticket.chain) && ticket.chain != 0)
            {
                continue;
            }
            let failed = matches!(outcome, Outcome::Retry { .. });
            if (failed && !is_outage) || matches!(outcome, Outcome::Reject { .. }) {
                *self.failures.entry(ticket.seq).or_default() += 1;
            }
            if failed && !(*failed_before && *was_well) && !run.contains(&ticket.seq) {
                run.push(ticket.seq);
            }
        }
        if succeeded {
            *was_well = true;
            run.clear();
        }
    }

    pub(super) fn are_deserved(&self, progress: &[Progress], plan: &Plan) {
        for parking in progress.iter().flat_map(|progress| &progress.parkings) {
            let (ticket, most) = (parking.ticket, plan.settings.max_attempts.into());
            let failures = self.failures.get(&ticket.seq).copied().unwrap_or(0);
            assert!(ticket.attempts <= failures, "attempts: {parking:?} after {failures} failures");
            let is_right = match parking.state {
                State::DeadLettered => ticket.attempts == most,
                State::RetryableFailure => ticket.attempts < most,
                _ => true,
            };
            assert!(is_right, "attempts: {parking:?} with {most} allowed");
        }
    }
}

/// `before` and `after` are what `wake_at` said around the sending of all that could be sent.
pub(super) fn wake_is_honest(
    before: Option<Duration>,
    sent: bool,
    after: Option<Duration>,
    now: Duration,
) {
    assert!(after.is_none_or(|at| at > now), "busy loop: at {now:?} it asks for {after:?}");
    let was_announced = before.is_some_and(|at| at <= now + Duration::from_micros(2));
    assert!(was_announced || !sent, "oversleeping: it sent at {now:?}, and asked for {before:?}");
}

/// The size of every collection. A new field of the scheduler does not compile until it is named here.
fn sizes(scheduler: &Scheduler<Parcel>) -> [(&'static str, usize); 10] {
    let Scheduler {
        lanes,
        chains,
        ready,
        loads,
        busy,
        unsaved,
        doubts,
        in_flight,
        // The rest are of fixed size, or checked apart.
        run: _,
        settings: _,
        capacity: _,
        limits: _,
        has_parked: _,
        retries_first: _,
        rate: _,
        outage: _,
        successes: _,
        last_error: _,
    } = scheduler;
    [
        ("chains", chains.len()),
        ("queued", chains.values().map(|chain| chain.queue.len()).sum()),
        ("ready", ready.iter().map(VecDeque::len).sum()),
        ("events", loads[0].events + loads[1].events),
        ("bytes", (loads[0].bytes + loads[1].bytes) as usize),
        ("busy", busy.len()),
        ("unsaved", scheduler.parkings().max(*unsaved)),
        ("doubts", doubts.len()),
        ("in flight", *in_flight),
        ("span", lanes.iter().map(Lane::span).sum()),
    ]
}

pub(super) fn memory_is_bounded(scheduler: &Scheduler<Parcel>, plan: &Plan) {
    let Limits { events, bytes, span, unsaved } = plan.limits;
    // One read and one load, with its followers, come on top of the limits.
    let extra = 3 * plan.read_size;
    let window = events + events / 2 + extra;
    let rows = unsaved + window;
    let bytes = (bytes + bytes / 2 + extra as i64 * LARGEST_EVENT) as usize;
    let (doubts, batches) = (RUN_OF_FAILURES, plan.capacity.batches);
    let span = span + plan.read_size;
    let bounds = [rows, window, window, window, bytes, rows, rows, doubts, batches, span];
    for ((name, size), bound) in sizes(scheduler).into_iter().zip(bounds) {
        assert!(size <= bound, "memory: {name} is {size}, above {bound}");
    }
    assert!(scheduler.run.len() <= RUN_OF_FAILURES, "memory: the run of failures");
}

pub(super) fn memory_is_empty(scheduler: &Scheduler<Parcel>) {
    for (name, size) in sizes(scheduler) {
        assert_eq!(size, 0, "memory: {name} at the end");
    }
}

/// An event that could get further without an operator, or a cure of the destination.
pub(super) fn unfinished<'a>(database: &'a Database, accepted: &Accepted) -> Option<&'a Stored> {
    // With nothing else to send, an event that poses as an outage is one, and may keep its cursor back.
    let is_poser = |stored: &&Stored| {
        stored.event.nature == Nature::Poses
            && database.state(stored).is_some_and(|state| !state.is_settled())
    };
    database.events.iter().find(|stored| {
        let mut posers = database.events[..=stored.ticket.seq as usize].iter().filter(is_poser);
        let Some(row) = stored.row.filter(|_| database.is_passed(stored)) else {
            let is_done =
                stored.event.filtered || stored.row.is_some() || accepted.has(stored.ticket.seq, 0);
            let waits_for = |poser: &Stored| {
                poser.event.entity == stored.event.entity
                    || (is_done && poser.event.lane == stored.event.lane)
            };
            return !database.is_passed(stored) && !posers.any(waits_for);
        };
        match row.state {
            State::Held => database
                .chain(row.ticket.chain)
                .next()
                .is_none_or(|first| first.state == State::Held),
            State::Delivered | State::Discarded | State::Failed | State::DeadLettered => false,
            _ => !matches!(stored.event.nature, Nature::Deferred | Nature::Poses),
        }
    })
}
