//! A destination with outages, mishaps and events that it cannot take.

use fastrand::Rng;

use super::database::{Database, Parcel};
use super::plan::{Nature, millis};
use crate::transport::Outcome;

pub(super) type Answer = Result<Vec<Outcome>, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Health {
    Well,
    /// It says that it is down.
    Unavailable,
    /// It is down, and blames each event.
    Failing,
}

pub(super) struct Destination {
    pub(super) health: Health,
    pub(super) atomic: bool,
    /// The chance that it fails an event for no lasting reason.
    pub(super) mishaps: f32,
    /// It takes every event, whatever its nature.
    pub(super) cured: bool,
}

impl Destination {
    /// It accepts exactly the events for which it answers `Delivered`.
    pub(super) fn answer(&self, batch: &[Parcel], database: &Database, rng: &mut Rng) -> Answer {
        let nature = |parcel: &Parcel| {
            if self.cured { Nature::Good } else { database.events[parcel.index()].event.nature }
        };
        let holds = |wanted| batch.iter().any(|parcel| nature(parcel) == wanted);
        let delay = (rng.u8(..4) == 0).then(|| millis(rng, 300));
        let reason = || "no".to_owned();
        if self.health == Health::Unavailable || holds(Nature::Poses) {
            return Ok(vec![Outcome::Unavailable { reason: reason(), delay }; batch.len()]);
        }
        if self.health == Health::Failing {
            return Ok(vec![Outcome::Retry { reason: reason(), delay }; batch.len()]);
        }
        if holds(Nature::Panics) {
            return Err(reason());
        }
        let mut stopped = Vec::new();
        let outcome = |parcel: &Parcel| {
            let mut nature = nature(parcel);
            if self.atomic && stopped.contains(&parcel.ticket.chain) {
                nature = Nature::Retried;
            } else if rng.f32() < self.mishaps {
                nature = [Nature::Retried, Nature::Deferred, Nature::Poses][rng.usize(..3)];
            }
            let outcome = match nature {
                Nature::Good => return Outcome::Delivered,
                Nature::Retried | Nature::Panics => Outcome::Retry { reason: reason(), delay },
                Nature::Rejected => Outcome::Reject { reason: reason() },
                Nature::Deferred => Outcome::Defer { reason: reason(), delay },
                Nature::Poses => Outcome::Unavailable { reason: reason(), delay },
            };
            stopped.push(parcel.ticket.chain);
            outcome
        };
        Ok(batch.iter().map(outcome).collect())
    }
}
