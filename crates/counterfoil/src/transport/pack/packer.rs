//! Divides a batch into broker messages, and turns their answers into one for each event.
//!
//! A broker may store a message although it refused the one before. So an entity's run goes
//! into one message only, and what is left of it is skipped, for the relay to send next.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{MAX_EVENTS, Parcel, encode};
use crate::sync::lock;
use crate::transport::{Capacity, Delivery, Endpoint, Format, Outcome};
use crate::{Error, Message, Result};

/// With its headers, this fits the default limits of NATS, Kafka and nginx, and any of Redis.
const MAX_BYTES: usize = 960 * 1024;
/// How long packs stay smaller after one was too large. The limit may be raised meanwhile.
const SMALLER_FOR: Duration = Duration::from_secs(60);
/// About what the names of an event's attributes, its time and its position take.
const USUAL_FRAME_BYTES: usize = 200;

#[derive(Debug)]
pub(crate) struct Packer {
    events: usize,
    /// A lower limit in bytes, and when the other side showed it.
    learned: Mutex<Option<(usize, Instant)>>,
}

/// A message in the making. Its members are indexes into the batch.
struct Draft {
    members: Vec<usize>,
    /// A pack's body without its last bracket, or nothing for an event in binary mode.
    body: Vec<u8>,
}

impl Packer {
    pub(crate) fn new(endpoint: &Endpoint) -> Result<Packer> {
        let events = endpoint.pack.unwrap_or(1);
        if !(1..=MAX_EVENTS).contains(&events) {
            return Err(Error::config(format_args!("`pack` must be from 1 to {MAX_EVENTS}")));
        }
        if endpoint.pack.is_some() && endpoint.format != Format::CloudEvents {
            return Err(Error::config(
                "`pack` needs `format = \"cloudevents\"`: Debezium's format has one event in each record",
            ));
        }
        Ok(Packer { events, learned: Mutex::default() })
    }

    pub(crate) fn is_on(&self) -> bool {
        self.events > 1
    }

    /// A transport's capacity, with batches of whole packs.
    pub(crate) fn capacity(&self, usual: Capacity) -> Capacity {
        let batch_size = usual.batch_size.next_multiple_of(self.events);
        Capacity { batch_size, atomic: self.is_on(), ..usual }
    }

    /// The capacity of a pipelined connection. Packs need fewer batches to keep it busy, and more memory.
    #[cfg(any(feature = "nats", feature = "redis"))]
    pub(crate) fn broker_capacity(&self, batch_size: usize) -> Capacity {
        let batches = if self.events >= batch_size { 4 } else { 8 };
        self.capacity(Capacity { batch_size, batches, atomic: false })
    }

    /// Notes that the other side refused a message for its size.
    pub(crate) fn too_large(&self, parcel: &Parcel<'_>) {
        if let Parcel::Pack { body, .. } = parcel {
            let bytes = self.max_bytes().min(body.len() / 2);
            *lock(&self.learned) = Some((bytes, Instant::now()));
        }
    }

    fn max_bytes(&self) -> usize {
        let learned = *lock(&self.learned);
        learned.filter(|(_, at)| at.elapsed() < SMALLER_FOR).map_or(MAX_BYTES, |(bytes, _)| bytes)
    }

    /// Sends a batch through `carry`, which answers for each parcel.
    ///
    /// Events share a pack only if they have the same `place`. No pack's body is over `max_bytes`.
    pub(crate) async fn send<'a, P: Copy + Eq + Hash, F: Future<Output = Vec<Outcome>>>(
        &self,
        batch: &'a [Delivery],
        max_bytes: usize,
        place: impl Fn(&'a Message) -> P,
        carry: impl Fn(Vec<Parcel<'a>>) -> F,
    ) -> Vec<Outcome> {
        if !self.is_on() {
            return carry(batch.iter().map(Parcel::Event).collect()).await;
        }
        let mut drafts = self.divide(batch, max_bytes.min(self.max_bytes()), place);
        let mut outcomes = vec![Outcome::Skipped; batch.len()];
        // A second round is for events that were rejected in a pack of their own: the form may be at fault.
        while !drafts.is_empty() {
            let (sent, parcels): (Vec<_>, Vec<_>) =
                drafts.drain(..).map(|draft| draft.finish(batch)).unzip();
            for ((members, is_pack), outcome) in sent.into_iter().zip(carry(parcels).await) {
                match (&members[..], outcome) {
                    ([_], Outcome::Reject { .. }) if is_pack => {
                        drafts.push(Draft { members, body: Vec::new() });
                    }
                    (
                        [_, _, ..],
                        Outcome::Reject { .. } | Outcome::Retry { .. } | Outcome::Defer { .. },
                    ) => {
                        members.iter().for_each(|&index| outcomes[index] = Outcome::Suspect);
                    }
                    (_, outcome) => {
                        members.iter().for_each(|&index| outcomes[index] = outcome.clone())
                    }
                }
            }
        }
        outcomes
    }

    fn divide<'a, P: Copy + Eq + Hash>(
        &self,
        batch: &'a [Delivery],
        max_bytes: usize,
        place_of: impl Fn(&'a Message) -> P,
    ) -> Vec<Draft> {
        let (mut drafts, mut open, mut scratch) = (Vec::<Draft>::new(), HashMap::new(), Vec::new());
        // The place and the pack of the event before, if it went into one.
        let mut last: Option<(P, usize)> = None;
        for (index, Delivery { message, .. }) in batch.iter().enumerate() {
            let follows = index > 0 && is_run(&batch[index - 1].message, message);
            if follows && last.is_none() {
                continue;
            }
            let place = place_of(message);
            let mut add = |draft: &mut Draft| {
                draft.members.len() < self.events
                    && draft.add(index, message, max_bytes, &mut scratch)
            };
            let wanted = match last {
                Some((last_place, pack)) if last_place == place => Some(pack),
                _ if follows => None,
                _ => open.get(&place).copied(),
            };
            last = wanted.filter(|&pack| add(&mut drafts[pack])).map(|pack| (place, pack));
            if last.is_some() || follows {
                continue;
            }
            // With several places, nothing tells how large each one's pack will be.
            let is_only_place = open.len() == usize::from(wanted.is_some());
            let events = if is_only_place { self.events.min(batch.len() - index) } else { 1 };
            let bytes = (events * (message.size() + USUAL_FRAME_BYTES)).min(max_bytes);
            let mut draft =
                Draft { members: Vec::with_capacity(events), body: Vec::with_capacity(bytes) };
            if add(&mut draft) {
                open.insert(place, drafts.len());
                last = Some((place, drafts.len()));
            } else {
                draft = Draft { members: vec![index], body: Vec::new() };
            }
            drafts.push(draft);
        }
        drafts
    }
}

fn is_run(before: &Message, next: &Message) -> bool {
    next.entity.is_some() && before.entity == next.entity && before.topic == next.topic
}

impl Draft {
    /// Adds an event if it fits.
    fn add(
        &mut self,
        index: usize,
        message: &Message,
        max_bytes: usize,
        scratch: &mut Vec<u8>,
    ) -> bool {
        let end = self.body.len();
        if end + message.data.as_ref().map_or(0, |data| data.len()) >= max_bytes {
            return false;
        }
        self.body.push(if end == 0 { b'[' } else { b',' });
        let fits =
            encode::member(message, &mut self.body, scratch).is_ok() && self.body.len() < max_bytes;
        if fits {
            self.members.push(index);
        } else {
            self.body.truncate(end);
        }
        fits
    }

    /// Its members and whether it is a pack, with the message itself.
    fn finish(self, batch: &[Delivery]) -> ((Vec<usize>, bool), Parcel<'_>) {
        let Draft { members: indexes, mut body } = self;
        if body.is_empty() {
            let parcel = Parcel::Event(&batch[indexes[0]]);
            return ((indexes, false), parcel);
        }
        body.push(b']');
        let members = indexes.iter().map(|&index| &batch[index]).collect();
        ((indexes, true), Parcel::Pack { members, body: body.into() })
    }
}
