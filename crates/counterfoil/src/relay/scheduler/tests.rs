//! Delays, probes and the rate, on a clock that the test turns.

use std::collections::HashMap;
use std::time::Duration;

use super::{Limits, Scheduler};
use crate::event::State;
use crate::relay::Settings;
use crate::store::{Parking, Ticket};
use crate::transport::{Capacity, Outcome};

const SECOND: Duration = Duration::from_secs(1);

struct Bench {
    scheduler: Scheduler<()>,
    now: Duration,
}

fn ticket(position: i64) -> Ticket {
    Ticket { position, seq: position, size: 1, chain: position, ..Ticket::default() }
}

impl Bench {
    /// With new events, each of an entity of its own.
    fn new(settings: Settings, events: i64) -> Bench {
        let mut scheduler = Scheduler::new(settings, Capacity::default(), Limits::default(), false);
        scheduler.add_lane(0);
        let events = (1..=events).map(|position| Some((ticket(position), ())));
        scheduler.admit(0, events.collect(), &HashMap::new());
        Bench { scheduler, now: Duration::ZERO }
    }

    /// Waits for the next batch, answers for all of it alike, and returns its size.
    fn answer(&mut self, outcome: &Outcome) -> usize {
        self.now = self.now.max(self.scheduler.wake_at().expect("something is ready"));
        let batch = self.scheduler.next_batch(self.now).expect("it is time");
        let size = batch.payloads.len();
        self.scheduler.complete(batch, Ok(vec![outcome.clone(); size]), self.now);
        size
    }

    fn save(&mut self) -> Vec<Parking> {
        let progress = self.scheduler.take_progress();
        self.scheduler.saved(&progress, None);
        progress.into_iter().flat_map(|progress| progress.parkings).collect()
    }
}

fn defaults() -> Settings {
    Settings::new(["*"])
}

#[test]
fn the_delay_doubles_up_to_its_cap_and_ends_in_a_dead_letter() {
    let mut bench = Bench::new(defaults(), 1);
    for seconds in [1, 2, 4, 8, 16, 32, 64, 128, 256].into_iter().chain([300; 10]) {
        bench.answer(&Outcome::retry("no"));
        let row = bench.save().remove(0);
        assert_eq!((row.state, row.delay), (State::RetryableFailure, Some(seconds * SECOND)));
        bench.scheduler.admit_parked(0, row.ticket, true, ());
    }
    bench.answer(&Outcome::retry("no"));
    let row = bench.save().remove(0);
    assert_eq!((row.state, row.ticket.attempts, row.delay), (State::DeadLettered, 20, None));
    assert_eq!(defaults().delay_after(i64::MAX), 300 * SECOND);
}

#[test]
fn a_named_delay_replaces_the_usual_one() {
    let (reason, delay) = (String::new, Some(1000 * SECOND));
    for (outcome, attempts) in [
        (Outcome::Retry { reason: reason(), delay }, 1),
        (Outcome::Defer { reason: reason(), delay }, 0),
    ] {
        let mut bench = Bench::new(defaults(), 1);
        bench.answer(&outcome);
        let row = bench.save().remove(0);
        assert_eq!((row.delay, row.ticket.attempts), (delay, attempts));
    }
}

#[test]
fn a_named_wait_for_a_probe_is_kept_within_reason() {
    for (named, wait) in
        [(7 * SECOND, 7 * SECOND), (Duration::ZERO, SECOND / 100), (Duration::MAX, 3600 * SECOND)]
    {
        let mut bench = Bench::new(defaults(), 1);
        bench.answer(&Outcome::Unavailable { reason: String::new(), delay: Some(named) });
        assert_eq!(bench.scheduler.wake_at(), Some(wait));
    }
}

#[test]
fn an_outage_of_thousands_of_rounds_costs_nothing_and_ends_with_one_probe() {
    let mut bench = Bench::new(defaults(), 20);
    bench.answer(&Outcome::unavailable("down"));
    for round in 0..6000 {
        let before = bench.now;
        assert_eq!(bench.answer(&Outcome::unavailable("down")), 1);
        assert_eq!(bench.now - before, (SECOND / 20 * (1 << round.min(6))).min(2 * SECOND));
    }
    let back_at = bench.now;
    assert_eq!([(); 2].map(|()| bench.answer(&Outcome::Delivered)), [1, 19]);
    assert_eq!((bench.now - back_at, bench.scheduler.outage()), (2 * SECOND, None));
    let progress = bench.scheduler.take_progress().remove(0);
    assert_eq!((progress.to, progress.retries, progress.parkings), (20, 0, Vec::new()));
}

#[test]
fn a_new_owner_charges_nothing_for_an_outage_that_goes_on() {
    let mut first = Bench::new(defaults(), 20);
    first.answer(&Outcome::retry("500"));
    let mut second = Bench::new(defaults(), 0);
    second.scheduler.add_lane(20);
    let mut rows = first.save();
    for _ in 0..2500 {
        rows.iter().for_each(|row| second.scheduler.admit_parked(1, row.ticket, true, ()));
        second.answer(&Outcome::retry("500"));
        rows = second.save();
        assert!(!rows.is_empty());
        assert!(rows.iter().all(|row| (row.state, row.ticket.attempts) == (State::Pending, 0)));
    }
}

#[test]
fn the_rate_is_reached_and_an_idle_time_earns_only_a_small_burst() {
    let mut bench = Bench::new(Settings { max_rate: Some(100.0), ..defaults() }, 1006);
    bench.now = 3600 * SECOND;
    assert_eq!(bench.answer(&Outcome::Delivered), 6);
    let sent: usize = (0..1000).map(|_| bench.answer(&Outcome::Delivered)).sum();
    assert_eq!(sent, 1000);
    assert!((3610 * SECOND).abs_diff(bench.now) < SECOND / 100, "{:?}", bench.now);
}

#[test]
fn an_event_that_is_refused_while_others_get_through_steps_aside() {
    let mut bench = Bench::new(Settings { batch_size: Some(1), ..defaults() }, 3);
    // The first event is refused three times, and each of the others ends an outage.
    let down = Outcome::unavailable("too big");
    bench.answer(&down);
    bench.answer(&Outcome::Delivered);
    let third = bench.scheduler.next_batch(bench.now).expect("the outage is over");
    bench.answer(&down);
    bench.scheduler.complete(third, Ok(vec![Outcome::Delivered]), bench.now);
    bench.answer(&down);
    let row = bench.save().remove(0);
    assert_eq!((row.ticket, row.state), (ticket(1), State::Pending));
}

#[test]
fn suspects_are_halved_ahead_of_all_else_and_at_no_cost() {
    let mut bench = Bench::new(defaults(), 1000);
    assert_eq!([(); 7].map(|()| bench.answer(&Outcome::Suspect)), [100, 50, 25, 13, 7, 4, 2]);
    assert_eq!(bench.save(), []);
    assert_eq!(bench.answer(&Outcome::reject("no")), 1);
    assert_eq!(bench.save().remove(0).ticket, Ticket { attempts: 1, ..ticket(1) });
}

#[test]
fn a_destination_that_never_gives_a_verdict_is_not_asked_in_a_loop() {
    for outcome in [Outcome::Skipped, Outcome::Suspect] {
        let mut bench = Bench::new(defaults(), 1);
        bench.answer(&outcome);
        assert_eq!(bench.save().remove(0).state, State::RetryableFailure);
    }
}

#[test]
fn postponed_events_do_not_keep_a_failure_in_doubt() {
    let mut bench = Bench::new(Settings { batch_size: Some(1), ..defaults() }, 10);
    bench.answer(&Outcome::retry("no"));
    assert_eq!(bench.save(), []);
    bench.answer(&Outcome::defer("later"));
    let states: Vec<_> = bench.save().iter().map(|row| row.state).collect();
    assert_eq!(states, [State::RetryableFailure, State::Deferred]);
}

#[test]
fn a_postponed_event_does_not_take_every_probe() {
    let mut bench = Bench::new(defaults(), 0);
    bench.scheduler.add_lane(2);
    bench.scheduler.admit_parked(1, ticket(1), true, ());
    bench.answer(&Outcome::unavailable("down"));
    bench.scheduler.admit_parked(1, ticket(2), true, ());
    bench.answer(&Outcome::Delivered);
    assert_eq!(bench.save().remove(0).ticket, ticket(1));
}

#[test]
fn a_row_from_when_hold_was_on_does_not_wait_for_a_later_event() {
    let mut bench = Bench::new(Settings { hold: false, ..defaults() }, 0);
    let lane = 1;
    bench.scheduler.add_lane(1);
    let later = Ticket { chain: 1, ..ticket(2) };
    bench.scheduler.admit(lane, vec![Some((later, ()))], &HashMap::new());
    bench.answer(&Outcome::unavailable("too big"));
    bench.scheduler.admit_parked(lane, ticket(1), true, ());
    bench.answer(&Outcome::unavailable("too big"));
    bench.answer(&Outcome::Delivered);
    let rows: Vec<_> = bench.save().iter().map(|row| (row.ticket.seq, row.state)).collect();
    assert_eq!(rows, [(1, State::Delivered)]);
}

#[test]
fn unsaved_rows_stop_the_reading() {
    let mut bench = Bench::new(defaults(), Limits::default().unsaved as i64);
    while bench.scheduler.wake_at().is_some() {
        bench.answer(&Outcome::reject("no"));
    }
    assert!(!bench.scheduler.wants_events() && !bench.scheduler.wants_parked());
    bench.save();
    assert!(bench.scheduler.wants_events() && bench.scheduler.wants_parked());
}
