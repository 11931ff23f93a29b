//! A destination with outages, mishaps and events that it cannot take.

use std::cell::RefCell;

use fastrand::Rng;
use futures_util::FutureExt;

use super::database::{Database, Parcel};
use super::plan::{Nature, Packing, millis};
use crate::transport::pack::{self, Packer};
use crate::transport::{Delivery, Endpoint, Outcome};
use crate::{Event, Message};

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
    pub(super) packing: Option<Packing>,
    /// The chance that it fails an event for no lasting reason.
    pub(super) mishaps: f32,
    /// It takes every event, whatever its nature.
    pub(super) cured: bool,
}

impl Destination {
    /// It accepts exactly the events for which it answers `Delivered`.
    pub(super) fn answer(&self, batch: &[Parcel], database: &Database, rng: &mut Rng) -> Answer {
        let Some(packing) = self.packing else { return self.answer_each(batch, database, rng) };
        let nature = |parcel| self.nature(parcel, database);
        if batch.iter().any(|parcel| nature(parcel) == Nature::Panics) {
            return self.answer_each(batch, database, rng);
        }
        let delivery = |(index, parcel): (usize, &Parcel)| {
            let event = database.events[parcel.index()].event;
            let subject = (event.size % packing.subjects).to_string();
            let named = Event::new(subject).id(index.to_string()).entity(event.entity.to_string());
            Delivery::new("", Message::new("", named.bytes("a/b", vec![0; event.size as usize])))
        };
        let (deliveries, rng) =
            (Vec::from_iter(batch.iter().enumerate().map(delivery)), RefCell::new(rng));
        // A message is taken whole, or refused whole for any one of its events.
        let verdict = |sent: pack::Parcel<'_>| {
            let member = |member: &&Delivery| batch[member.message.id.parse::<usize>().unwrap()];
            let members = Vec::from_iter(sent.members().iter().map(member));
            let outcomes = self.answer_each(&members, database, &mut rng.borrow_mut()).unwrap();
            let refusal = outcomes.into_iter().find(|outcome| *outcome != Outcome::Delivered);
            refusal.unwrap_or(Outcome::Delivered)
        };
        let carry = |sent: Vec<_>| std::future::ready(sent.into_iter().map(verdict).collect());
        let packer = Packer::new(&Endpoint::new("").pack(packing.events)).unwrap();
        let sending = packer.send(&deliveries, packing.bytes, |message| &message.r#type, carry);
        let outcomes = sending.now_or_never().unwrap();
        for (parcel, outcome) in batch.iter().zip(&outcomes) {
            let is_blamed = matches!(outcome, Outcome::Retry { .. } | Outcome::Reject { .. });
            let is_innocent = nature(parcel) == Nature::Good
                && self.health == Health::Well
                && self.mishaps == 0.0;
            assert!(!(is_blamed && is_innocent), "blame: {parcel:?} for another in its pack");
        }
        Ok(outcomes)
    }

    fn nature(&self, parcel: &Parcel, database: &Database) -> Nature {
        if self.cured { Nature::Good } else { database.events[parcel.index()].event.nature }
    }

    fn answer_each(&self, batch: &[Parcel], database: &Database, rng: &mut Rng) -> Answer {
        let nature = |parcel: &Parcel| self.nature(parcel, database);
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
