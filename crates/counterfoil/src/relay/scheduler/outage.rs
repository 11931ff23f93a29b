//! A destination that is down: when to probe it, and with how much.

use std::time::Duration;

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(2);
/// A destination that names a delay of zero must not be probed in a tight loop.
const SHORTEST_NAMED_DELAY: Duration = Duration::from_millis(10);
const LONGEST_NAMED_DELAY: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Cause {
    /// The destination said so, or did not answer.
    Unavailable,
    /// Events of many entities failed, with no success between them. They may all
    /// be poison, so probes go on through the backlog in search of a good one.
    Failing,
}

pub(super) struct Outage {
    pub(super) cause: Cause,
    pub(super) reason: String,
    probe_at: Duration,
    round: u32,
    /// The events that this round may still send.
    allowance: usize,
    probes_in_flight: usize,
}

/// What may be sent now.
pub(super) struct Probe {
    pub(super) events: usize,
    /// Take them from the events that have failed before.
    pub(super) failed: bool,
}

impl Outage {
    pub(super) fn new(cause: Cause) -> Outage {
        Outage {
            cause,
            reason: String::new(),
            probe_at: Duration::ZERO,
            round: 0,
            allowance: 0,
            probes_in_flight: 0,
        }
    }

    /// Puts off the next round.
    pub(super) fn prolong(
        &mut self,
        cause: Cause,
        reason: &str,
        named: Option<Duration>,
        now: Duration,
    ) {
        let doubled = (FIRST_DELAY * (1 << self.round.min(10))).min(LONGEST_DELAY);
        let named = named.map(|named| named.clamp(SHORTEST_NAMED_DELAY, LONGEST_NAMED_DELAY));
        self.probe_at = self.probe_at.max(now + named.unwrap_or(doubled));
        if cause == Cause::Unavailable || named.is_some() {
            self.allowance = 0;
        }
        self.cause = cause;
        reason.clone_into(&mut self.reason);
    }

    /// `has_new` and `has_failed` tell which kinds of event are ready; at least one is.
    pub(super) fn probe(
        &mut self,
        has_new: bool,
        has_failed: bool,
        now: Duration,
    ) -> Option<Probe> {
        if self.allowance > 0 && has_new {
            return Some(Probe { events: self.allowance, failed: false });
        }
        self.allowance = 0;
        if self.probes_in_flight > 0 || now < self.probe_at {
            return None;
        }
        self.round = self.round.wrapping_add(1).max(self.round.min(16));
        let failed = !has_new
            || (has_failed && self.cause == Cause::Unavailable && self.round.is_multiple_of(2));
        self.allowance =
            if self.cause == Cause::Failing && !failed { 1 << (2 * self.round.min(5)) } else { 1 };
        Some(Probe { events: self.allowance, failed })
    }

    pub(super) fn sent(&mut self, events: usize) {
        self.allowance -= events;
        self.probes_in_flight += 1;
    }

    pub(super) fn answered(&mut self) {
        self.probes_in_flight = self.probes_in_flight.saturating_sub(1);
    }

    /// When a probe can next be sent, unless that waits for an answer.
    pub(super) fn next_probe(&self) -> Option<Duration> {
        match (self.allowance, self.probes_in_flight) {
            (0, 0) => Some(self.probe_at),
            (0, _) => None,
            _ => Some(Duration::ZERO),
        }
    }
}
