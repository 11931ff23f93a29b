//! What a destination's answers mean: whose fault a failure is, and what it costs.

use std::time::Duration;

use super::outage::{Cause, Outage};
use super::{Batch, Scheduler, Slip};
use crate::error::clean;
use crate::event::State;
use crate::transport::Outcome;

/// The failures of this many events, with no success between them, are an outage.
pub(super) const RUN_OF_FAILURES: usize = 8;
/// After this many strikes an event steps aside, so that it cannot pose as an outage.
const STRIKES: u8 = 2;
/// So it does after being refused for this long, if it keeps out the events that could give it a strike.
const PATIENCE: Duration = Duration::from_secs(30);

impl<T> Scheduler<T> {
    /// Takes a batch back, with an outcome for each event, or with why the destination broke.
    pub(in crate::relay) fn complete(
        &mut self,
        batch: Batch<T>,
        answer: Result<Vec<Outcome>, String>,
        now: Duration,
    ) {
        self.in_flight -= 1;
        if batch.probe {
            self.outage.iter_mut().for_each(Outage::answered);
        }
        // Sending the same again would be a loop without a pause.
        let answer = answer.and_then(|outcomes| match outcomes[..] {
            [Outcome::Skipped, ..] => {
                Err("the destination skipped the first event of a batch".into())
            }
            [Outcome::Suspect] => Err("the destination gave no verdict on a single event".into()),
            _ => Ok(outcomes),
        });
        let outcomes = match answer {
            Ok(outcomes) => outcomes,
            Err(reason) if batch.slips.len() == 1 => vec![Outcome::retry(reason)],
            Err(_) => return self.send_again_alone(batch),
        };
        debug_assert_eq!(outcomes.len(), batch.slips.len());
        let succeeded = outcomes.contains(&Outcome::Delivered);
        let postponed = outcomes
            .iter()
            .all(|outcome| matches!(outcome, Outcome::Defer { .. } | Outcome::Skipped));
        self.successes += u64::from(succeeded);
        self.judge_destination(batch.probe, succeeded, &outcomes, now);

        let skipped = outcomes.iter().filter(|outcome| matches!(outcome, Outcome::Skipped)).count();
        self.rate.iter_mut().for_each(|rate| rate.refund(skipped));
        // Halving finds the cause. An event that poses as an outage may hide within a run, too.
        let is_suspect =
            |outcome: &Outcome| matches!(outcome, Outcome::Suspect | Outcome::Unavailable { .. });
        let half = outcomes.iter().filter(|outcome| is_suspect(outcome)).count().div_ceil(2);
        let mut suspects = Vec::new();

        let mut events = batch.slips.into_iter().zip(batch.payloads).zip(outcomes).peekable();
        while let Some(((mut slip, payload), outcome)) = events.next() {
            let key = slip.ticket.chain;
            let same_chain = |((next, _), _): &((Slip, T), Outcome)| next.ticket.chain == key;
            if outcome == Outcome::Delivered {
                self.delivered(slip);
                if !events.peek().is_some_and(same_chain) {
                    self.release(key);
                }
                continue;
            }
            // Whatever was said of the rest of a run, it must come after this event.
            let rest: Vec<_> = std::iter::from_fn(|| events.next_if(same_chain)).collect();
            let queue = &mut self.chain(key).queue;
            for ((mut follower, payload), outcome) in rest.into_iter().rev() {
                if is_suspect(&outcome) {
                    follower.room = follower.room.min(half);
                }
                queue.push_front((follower, payload));
            }
            if outcome == Outcome::Suspect {
                slip.room = slip.room.min(half);
                suspects.push((key, slip.failed_before));
                queue.push_front((slip, payload));
            } else {
                self.not_delivered(slip, payload, outcome, now);
            }
        }
        // They go first, so that a destination that fails everything is found out within a few batches.
        for (key, failed_before) in suspects.into_iter().rev() {
            self.chain(key).sending = false;
            self.ready[usize::from(failed_before)].push_front(key);
        }
        if succeeded {
            self.run.clear();
        }
        self.settle_doubts(succeeded || postponed, now);
    }

    /// Starts, prolongs or ends an outage.
    fn judge_destination(
        &mut self,
        probe: bool,
        succeeded: bool,
        outcomes: &[Outcome],
        now: Duration,
    ) {
        let unavailable = outcomes.iter().filter_map(|outcome| match outcome {
            Outcome::Unavailable { reason, delay } => Some((reason, *delay)),
            _ => None,
        });
        if let Some((reason, delay)) = unavailable.max_by_key(|&(_, delay)| delay) {
            return self.prolong_outage(Cause::Unavailable, &clean(reason), delay, now);
        }
        // Only a probe ends an outage: what was sent before it began says nothing of now.
        let Some(outage) = self.outage.as_ref().filter(|_| probe) else { return };
        let answered = outcomes.iter().any(|outcome| matches!(outcome, Outcome::Retry { .. }));
        // A failure shows that it can be reached again, unless it was failing before it went away.
        if succeeded || (answered && outage.cause == Cause::Unavailable && !self.is_failing()) {
            self.outage = None;
        }
    }

    fn prolong_outage(
        &mut self,
        cause: Cause,
        reason: &str,
        delay: Option<Duration>,
        now: Duration,
    ) {
        self.outage.get_or_insert(Outage::new(cause)).prolong(cause, reason, delay, now);
        self.last_error = Some(reason.to_owned());
    }

    fn delivered(&mut self, slip: Slip) {
        if slip.parked {
            return self.park(slip, State::Delivered, None, None);
        }
        self.leave(&slip);
        self.lanes[slip.lane].close(slip.ticket.position, None);
    }

    fn not_delivered(&mut self, mut slip: Slip, payload: T, outcome: Outcome, now: Duration) {
        match outcome {
            Outcome::Delivered => self.delivered(slip),
            Outcome::Reject { reason } => {
                slip.ticket.attempts += 1;
                self.stop_chain(slip, State::Failed, clean(&reason), None);
            }
            Outcome::Defer { reason, delay } => {
                self.stop_chain(
                    slip,
                    State::Deferred,
                    clean(&reason),
                    delay.or(Some(self.settings.defer_delay)),
                );
            }
            Outcome::Retry { reason, delay } => {
                let reason = clean(&reason);
                // An earlier failure may have been an outage's, which only a success shows to be over.
                let is_own = slip.failed_before && self.successes > 0;
                if !is_own && !self.is_failing() && !self.run.contains(&slip.ticket.seq) {
                    self.run.push(slip.ticket.seq);
                }
                match &self.outage {
                    Some(outage) => {
                        if outage.cause == Cause::Failing || self.is_failing() {
                            self.prolong_outage(Cause::Failing, &reason, None, now);
                        }
                        self.excuse(slip, reason, delay);
                    }
                    None if is_own => self.charge(slip, reason, delay),
                    None => self.doubts.push((slip, reason, delay)),
                }
            }
            Outcome::Unavailable { reason, .. } => {
                if slip.refused_at.replace(self.successes).is_some_and(|then| then < self.successes)
                {
                    slip.strikes += 1;
                    slip.room = 1;
                }
                let waited = now - *slip.refused_since.get_or_insert(now);
                if slip.strikes >= STRIKES || (waited >= PATIENCE && self.is_blocked()) {
                    return self.excuse(slip, clean(&reason), None);
                }
                self.put_back(slip, payload);
            }
            Outcome::Suspect | Outcome::Skipped => self.put_back(slip, payload),
        }
    }

    fn put_back(&mut self, slip: Slip, payload: T) {
        let key = slip.ticket.chain;
        self.chain(key).queue.push_front((slip, payload));
        self.release(key);
    }

    fn is_failing(&self) -> bool {
        self.run.len() >= RUN_OF_FAILURES
    }

    /// Probes have only a few events to rotate through, and those keep others out of the
    /// window, or keep a cursor from the rows that must be saved before they can be tried again.
    fn is_blocked(&self) -> bool {
        self.ready[0].len() + self.ready[1].len() < RUN_OF_FAILURES
            && (!self.wants_events() || !self.wants_parked() || self.unsaved > 0)
    }

    /// Only one event at a time can show which of them breaks the destination.
    fn send_again_alone(&mut self, batch: Batch<T>) {
        let mut keys: Vec<_> = batch.slips.iter().map(|slip| slip.ticket.chain).collect();
        for (slip, payload) in batch.slips.into_iter().zip(batch.payloads).rev() {
            self.chain(slip.ticket.chain).queue.push_front((Slip { room: 1, ..slip }, payload));
        }
        keys.dedup();
        keys.into_iter().for_each(|key| self.release(key));
    }

    /// `is_well` tells that the destination has just taken events, or postponed them.
    fn settle_doubts(&mut self, is_well: bool, now: Duration) {
        let Some((_, reason, _)) = self.doubts.last() else { return };
        if self.outage.is_none() && self.is_failing() {
            self.prolong_outage(Cause::Failing, &reason.clone(), None, now);
        }
        if self.outage.is_some() {
            for (slip, reason, delay) in std::mem::take(&mut self.doubts) {
                self.excuse(slip, reason, delay);
            }
        } else if is_well || self.is_quiet() {
            for (slip, reason, delay) in std::mem::take(&mut self.doubts) {
                self.charge(slip, reason, delay);
            }
        }
    }

    /// The failure is the event's own, and costs it an attempt.
    fn charge(&mut self, mut slip: Slip, reason: String, delay: Option<Duration>) {
        slip.ticket.attempts += 1;
        self.lanes[slip.lane].count_retry();
        if slip.ticket.attempts >= self.settings.max_attempts.into() {
            return self.stop_chain(slip, State::DeadLettered, reason, None);
        }
        let delay = delay.unwrap_or(self.settings.delay_after(slip.ticket.attempts));
        self.stop_chain(slip, State::RetryableFailure, reason, Some(delay));
    }

    /// The failure may be the destination's. The event steps aside at no cost, so that others are tried.
    fn excuse(&mut self, slip: Slip, reason: String, delay: Option<Duration>) {
        let state =
            if slip.ticket.attempts == 0 { State::Pending } else { State::RetryableFailure };
        self.stop_chain(slip, state, reason, delay.or(Some(self.settings.base_delay)));
    }

    /// Parks the first event of a chain, and holds the rest behind it.
    fn stop_chain(&mut self, slip: Slip, state: State, reason: String, delay: Option<Duration>) {
        let key = slip.ticket.chain;
        if state != State::Deferred {
            self.last_error = Some(reason.clone());
        }
        self.park(slip, state, Some(reason), delay);
        if self.settings.hold {
            let chain = self.chain(key);
            chain.loaded_to = 0;
            for (follower, _) in std::mem::take(&mut chain.queue) {
                if follower.parked {
                    self.leave(&follower);
                    self.busy.remove(&follower.ticket.seq);
                } else {
                    self.park(follower, State::Held, None, None);
                }
            }
        }
        self.release(key);
    }
}
