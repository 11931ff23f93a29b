//! The clock, and the order in which things happen: requests, replies, faults and commands.
//!
//! A run has three parts. In the storm anything may go wrong. In the calm every event must get
//! as far as its nature lets it. Then the destination is cured, and every event must arrive.

use std::time::Duration;

use fastrand::Rng;

use super::checks::{self, Accepted, Attempts};
use super::database::{Database, Parcel};
use super::destination::{Answer, Destination, Health};
use super::plan::{Event, Nature, Plan, millis, pick};
use super::shift::{Reply, Request, Shift};
use crate::event::State;
use crate::relay::scheduler::Scheduler;
use crate::relay::scheduler::verdict::RUN_OF_FAILURES;
use crate::transport::Outcome;

const MOST_STEPS: usize = 50_000;
const REVIEW_EVERY: Duration = Duration::from_secs(2);

/// Steps name a shift by its index.
enum Step {
    Stage(Vec<Event>),
    Fault,
    Calm,
    Review,
    Load,
    Beat(usize),
    Wake(usize),
    /// A request takes effect, even if its shift has ended.
    Serve(usize, u32, Request),
    Reply(usize, Reply),
    /// A batch reaches the destination after its sender gave up on it.
    Straggle(Vec<Parcel>),
}

pub(super) struct World {
    rng: Rng,
    plan: Plan,
    now: Duration,
    /// The next step is the last.
    agenda: Vec<(Duration, Step)>,
    database: Database,
    destination: Destination,
    shifts: Vec<Option<Shift>>,
    accepted: Accepted,
    attempts: Attempts,
}

impl World {
    pub(super) fn new(seed: u64) -> World {
        let mut rng = Rng::with_seed(seed);
        let plan = Plan::new(&mut rng);
        let mut events = plan.events(&mut rng);
        let mut world = World {
            database: Database::new(plan.lanes, plan.settings.hold),
            destination: Destination {
                health: pick(&mut rng, &[Health::Well, Health::Well, Health::Failing]),
                atomic: plan.capacity.atomic,
                packing: plan.packing,
                mishaps: plan.mishaps,
                cured: false,
            },
            now: Duration::ZERO,
            agenda: Vec::new(),
            shifts: Vec::new(),
            accepted: Accepted::default(),
            attempts: Attempts::default(),
            rng,
            plan,
        };
        let storm = world.plan.calm_at;
        while !events.is_empty() {
            let some = events.split_off(world.rng.usize(..events.len()));
            let at = storm.mul_f32(world.rng.f32().powi(2));
            world.at(at, Step::Stage(some));
        }
        for _ in 0..world.plan.faults {
            let at = storm.mul_f32(world.rng.f32());
            world.at(at, Step::Fault);
        }
        world.at(Duration::ZERO, Step::Load);
        world.at(storm + Duration::from_millis(1), Step::Calm);
        world
    }

    pub(super) fn run(mut self) {
        for _ in 0..MOST_STEPS {
            let Some((now, step)) = self.agenda.pop() else { return self.check_end() };
            self.now = now;
            self.take(step);
            if self.in_storm(self.plan.crashes) && !self.shifts.is_empty() {
                self.end(self.shifts.len() - 1);
            }
        }
        let stuck = checks::unfinished(&self.database, &self.accepted);
        panic!("liveness: no end at {:?}, with {stuck:?}, under {:?}", self.now, self.plan);
    }

    fn check_end(&self) {
        let is_owed = |stored: &&_| {
            !self.database.is_passed(stored)
                || !self.database.state(stored).is_none_or(State::is_settled)
        };
        let owed = self.database.events.iter().find(is_owed);
        assert!(owed.is_none(), "liveness: all is still, but for {owed:?}");
        self.accepted.nothing_is_lost(&self.database);
        let owner = self.shifts.last().and_then(Option::as_ref).expect("an owner is left");
        checks::memory_is_empty(&owner.scheduler);
    }

    fn at(&mut self, at: Duration, step: Step) {
        let index = self.agenda.partition_point(|(other, _)| *other > at);
        self.agenda.insert(index, (at, step));
    }

    /// Mostly soon, and now and then after much else has happened.
    fn later(&mut self, step: Step) {
        let most = pick(&mut self.rng, &[2, 2, 20, 200]);
        let at = self.now + millis(&mut self.rng, most);
        self.at(at, step);
    }

    fn in_storm(&mut self, chance: f32) -> bool {
        self.now < self.plan.calm_at && self.rng.f32() < chance
    }

    fn take(&mut self, step: Step) {
        if let Step::Beat(id) | Step::Wake(id) | Step::Reply(id, _) = step {
            let Some(shift) = &self.shifts[id] else { return };
            if shift.frozen_until > self.now {
                let at = shift.frozen_until + millis(&mut self.rng, 2);
                return self.at(at, step);
            }
        }
        match step {
            Step::Stage(events) => self.stage(events),
            Step::Fault => self.fault(),
            Step::Calm => {
                (self.destination.health, self.destination.mishaps) = (Health::Well, 0.0);
                self.database.set_paused(false);
                self.beat(1);
                self.later(Step::Review);
            }
            Step::Review => self.review(),
            Step::Load => self.load(),
            Step::Beat(id) => self.see_beat(id),
            Step::Wake(id) => {
                let now = self.now;
                if self.shift(id).wake_at.is_some_and(|at| at <= now) {
                    self.work(id);
                }
            }
            Step::Serve(id, fence, request) => {
                let reply = self.serve(fence, request);
                self.later(Step::Reply(id, reply));
            }
            Step::Reply(id, reply) => {
                let shift = self.shifts[id].as_mut().expect("it was there above");
                if !shift.finish(reply, &mut self.attempts, self.now) {
                    return self.end(id);
                }
                checks::memory_is_bounded(&shift.scheduler, &self.plan);
                self.work(id);
            }
            Step::Straggle(batch) => drop(self.deliver(&batch)),
        }
    }

    fn shift(&mut self, id: usize) -> &mut Shift {
        self.shifts[id].as_mut().expect("the steps of a shift end with it")
    }

    fn stage(&mut self, events: Vec<Event>) {
        events.into_iter().for_each(|event| self.database.stage(event));
        self.beat(20);
    }

    /// Only news brings a beat, so that no steady beat can make up for a forgotten wake-up.
    fn beat(&mut self, within_ms: u64) {
        for id in 0..self.shifts.len() {
            if self.shifts[id].is_some() {
                let at = self.now + millis(&mut self.rng, within_ms);
                self.at(at, Step::Beat(id));
            }
        }
    }

    fn see_beat(&mut self, id: usize) {
        let (now, fence) = (self.now, self.database.fence);
        let is_due = self.database.next_due(&[], now) == Some(Duration::ZERO);
        let shift = self.shift(id);
        if shift.fence != fence {
            return self.end(id);
        }
        if is_due {
            shift.due_at = Some(now);
            // A load that is under way may be too old to have seen the row.
            if shift.loading {
                self.later(Step::Beat(id));
            }
        }
        self.work(id);
    }

    fn load(&mut self) {
        // The owner before it, if it lives, goes on until it hears of this.
        self.beat(1500);
        let hold = self.database.hold ^ (self.plan.changes_hold && self.in_storm(0.5));
        self.shifts.push(Some(Shift::load(&self.plan, hold, &mut self.database, self.now)));
        self.work(self.shifts.len() - 1);
    }

    fn end(&mut self, id: usize) {
        if self.shifts[id].take().is_some() && id == self.shifts.len() - 1 {
            self.later(Step::Load);
        }
    }

    fn work(&mut self, id: usize) {
        let shift = self.shifts[id].as_mut().expect("only a shift that lives works");
        let (fence, alarm) = (shift.fence, shift.wake_at);
        let requests = shift.start_work(&self.plan, &self.database, self.now);
        if let Some(at) = shift.wake_at.filter(|&at| Some(at) != alarm) {
            self.at(at, Step::Wake(id));
        }
        requests.into_iter().for_each(|request| self.later(Step::Serve(id, fence, request)));
    }

    fn serve(&mut self, fence: u32, request: Request) -> Reply {
        let (size, now) = (self.plan.read_size, self.now);
        let reply = match request {
            Request::Send(batch) => {
                let answer = self.send(&batch.payloads);
                return Reply::Sent(batch, answer);
            }
            Request::LookUp(chunk) => {
                let ends = self.database.chain_ends(&chunk.1);
                Reply::Looked(chunk, ends)
            }
            _ if fence != self.database.fence => Reply::Ended,
            Request::Read { lane, after } => {
                Reply::Read((lane, self.database.read(lane, after, self.rng.usize(1..=size))))
            }
            Request::Due { mut busy } => {
                let bounds = [size, self.rng.usize(..=size), self.rng.usize(1..=2 * size)];
                let parcels = self.database.due(&busy, bounds, now);
                busy.extend(parcels.iter().map(|parcel| parcel.ticket.seq));
                Reply::Due(parcels, self.database.next_due(&busy, now))
            }
            Request::Save(_) if self.in_storm(self.plan.crashes) => Reply::Ended,
            Request::Save(progress) => {
                let has_parked = self.database.save(&progress, now);
                self.accepted.nothing_is_lost(&self.database);
                self.attempts.are_deserved(&progress, &self.plan);
                Reply::Saved(progress, has_parked)
            }
        };
        if self.in_storm(self.plan.mishaps / 4.0) { Reply::Ended } else { reply }
    }

    fn send(&mut self, batch: &[Parcel]) -> Answer {
        if !self.in_storm(self.plan.mishaps) {
            return self.deliver(batch);
        }
        let at = self.now + pick(&mut self.rng, &[0, 1]) * millis(&mut self.rng, 1000);
        self.at(at, Step::Straggle(batch.to_vec()));
        Ok(vec![Outcome::unavailable("no answer"); batch.len()])
    }

    fn deliver(&mut self, batch: &[Parcel]) -> Answer {
        let outcomes = self.destination.answer(batch, &self.database, &mut self.rng)?;
        let in_order = self.plan.settings.hold && !self.plan.changes_hold;
        for (parcel, outcome) in batch.iter().zip(&outcomes) {
            if *outcome == Outcome::Delivered {
                self.accepted.add(parcel, &self.database, in_order);
            }
        }
        Ok(outcomes)
    }

    fn fault(&mut self) {
        let command = match self.rng.u8(..10) {
            0..3 => {
                let all = [Health::Well, Health::Well, Health::Unavailable, Health::Failing];
                return self.destination.health = pick(&mut self.rng, &all);
            }
            3 => {
                if let Some(Some(shift)) = self.shifts.last_mut() {
                    shift.frozen_until = self.now + millis(&mut self.rng, 500);
                }
                return self.later(Step::Load);
            }
            4 => {
                self.database.set_paused(!self.database.paused);
                return self.beat(300);
            }
            5 => Database::discard,
            6 | 7 => Database::retry,
            _ => Database::replay,
        };
        let share = pick(&mut self.rng, &[0.1, 0.5]);
        for seq in 0..self.database.events.len() {
            if self.rng.f32() < share {
                command(&mut self.database, seq, self.now);
            }
        }
        self.beat(300);
    }

    /// Ends the calm, once every event has got as far as it can.
    fn review(&mut self) {
        if checks::unfinished(&self.database, &self.accepted).is_none() {
            return self.cure();
        }
        // Only a success can tell poison from an outage, if many events fail, or if some fail while
        // the rest is refused. No other new event is staged, as it could hide a stall.
        let needs_success = |scheduler: &Scheduler<Parcel>| {
            let is_refusing = scheduler.successes == 0 && scheduler.outage.is_some();
            scheduler.run.len() >= if is_refusing { 1 } else { RUN_OF_FAILURES }
        };
        let owner = self.shifts.last().and_then(Option::as_ref);
        if owner.is_some_and(|shift| needs_success(&shift.scheduler)) {
            let entity = 1000 + self.database.events.len() as i64;
            self.stage(vec![Event {
                lane: 0,
                entity,
                size: 1,
                filtered: false,
                nature: Nature::Good,
            }]);
        }
        self.at(self.now + REVIEW_EVERY, Step::Review);
    }

    fn cure(&mut self) {
        self.destination.cured = true;
        (0..self.database.events.len()).for_each(|seq| self.database.retry(seq, self.now));
        self.beat(1);
        // A failure from before the cure may still be saved.
        if self.database.has_parked() {
            self.at(self.now + REVIEW_EVERY, Step::Review);
        }
    }
}
