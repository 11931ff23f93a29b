//! Appending: each identity once, whatever arrives again or at the same time.

use std::collections::HashMap;

use jiff::Timestamp;

use super::arrivals::Arrivals;
use super::writer::{Entry, Writer};
use super::{CONSUMER, OWN, Trail, apart, leaf};
use crate::store::{Known, Session};
use crate::transport::{Capacity, Delivery, Destination, Outcome, Received, Unreadable};
use crate::{Message, Result};

/// What became of a batch.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Appended {
    /// Events that are new to the trail.
    pub stored: usize,
    /// Events that it already had.
    pub duplicates: usize,
    /// Events with the identity of a stored one and other content. They are kept apart.
    pub conflicts: usize,
    /// Messages that are not events, or cannot be stored as one. They are kept apart too.
    pub unreadable: usize,
}

/// How an arriving message stands to what came before it.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Verdict {
    New,
    Duplicate,
    Conflict,
}

impl Trail {
    /// Appends a batch in order. When it succeeds, all of it is on disk. After an error the start
    /// of a large batch may be, so append all of it again.
    pub async fn append(&self, batch: impl IntoIterator<Item = Received>) -> Result<Appended> {
        let (mut messages, mut unreadable) = (Vec::new(), Vec::new());
        for received in batch {
            match received.and_then(storable) {
                Ok(message) => messages.push(message),
                Err(message) => unreadable.push(message),
            }
        }
        // Hashed before the lock is taken, so that other appenders do not wait for it.
        let mut entries = Entry::salt_all(messages)?;
        let lined_up = self.line.append(&self.database, &entries).await?;
        entries.drain(..lined_up);
        if lined_up > 0 && entries.is_empty() && unreadable.is_empty() {
            return Ok(Appended { stored: lined_up, ..Appended::default() });
        }

        let mut writer = Writer::begin(&self.database).await?;
        let verdicts = judge(&mut writer.session, &entries).await?;
        let count = |wanted| verdicts.iter().filter(|&&verdict| verdict == wanted).count();
        let appended = Appended {
            stored: lined_up + count(Verdict::New),
            duplicates: count(Verdict::Duplicate),
            conflicts: count(Verdict::Conflict),
            unreadable: unreadable.len(),
        };
        for (Entry { message, .. }, verdict) in entries.iter().zip(&verdicts) {
            if *verdict == Verdict::Conflict {
                apart::keep_conflict(&mut writer.session, message, message.digest().as_bytes())
                    .await?;
            }
        }
        let mut verdicts = verdicts.iter();
        let again: Vec<_> =
            entries.extract_if(.., |_| verdicts.next() != Some(&Verdict::New)).collect();
        apart::append_new(&mut writer, entries).await?;
        Arrivals::of(&again).note(&mut writer.session, writer.now).await?;
        apart::keep_unreadable(&mut writer.session, unreadable).await?;
        writer.session.count_for(CONSUMER, appended.duplicates, 0).await?;
        writer.session.commit().await.map(|()| appended)
    }
}

/// A verdict for each entry. It is the unique constraint that has the last word on duplicates.
async fn judge(session: &mut Session, entries: &[Entry]) -> Result<Vec<Verdict>> {
    let known = session.known(entries.iter().map(|entry| &*entry.message.id).collect()).await?;
    let known: HashMap<_, _> =
        known.iter().map(|known| ((&*known.source, &*known.id), known)).collect();
    let mut firsts = HashMap::<_, &Message>::with_capacity(entries.len());
    let verdicts = entries.iter().map(|Entry { message, .. }| {
        let identity = (&*message.source, &*message.id);
        let is_same = match (known.get(&identity), firsts.get(&identity)) {
            (Some(known), _) => is_known(message, known),
            (None, Some(first)) => message.digest() == first.digest(),
            (None, None) => {
                firsts.insert(identity, message);
                return Verdict::New;
            }
        };
        if is_same { Verdict::Duplicate } else { Verdict::Conflict }
    });
    Ok(verdicts.collect())
}

/// The trail as a relay's destination, with no broker between them.
impl Destination for Trail {
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        // The relay groups a batch by entity. The trail reads better in the order of staging, which keeps each entity's.
        let mut messages: Vec<_> = batch.iter().map(|delivery| delivery.message.clone()).collect();
        messages.sort_by(|a, b| (&a.topic, a.position).cmp(&(&b.topic, b.position)));
        let appended = self.append(messages.into_iter().map(Ok)).await;
        vec![appended.map_or_else(Outcome::unavailable, |_| Outcome::Delivered); batch.len()]
    }

    fn capacity(&self) -> Capacity {
        // One at a time, so that a source's events are recorded in about the order of their positions.
        Capacity { batch_size: 2000, batches: 1, atomic: true }
    }

    fn buffers(&self) -> bool {
        false
    }
}

/// Cuts a message's time to the microseconds that are stored, or sets it aside.
fn storable(message: Message) -> Received {
    let mut message = Unreadable::unless_storable(message)?;
    if message.source == OWN {
        let (reason, body) =
            (format!("the source {OWN} is the trail's own"), serde_json::to_vec(&message));
        return Err(Unreadable {
            reason,
            headers: Vec::new(),
            body: body.unwrap_or_default().into(),
        });
    }
    message.occurred_at = message
        .occurred_at
        .and_then(|time| Timestamp::from_microsecond(time.as_microsecond()).ok());
    Ok(message)
}

/// The position does not count: a filtered destination sends none, and a restore may give another.
/// Nor does the content of an erased record, which has no salt to compare it with.
fn is_known(message: &Message, known: &Known) -> bool {
    (&message.topic, &message.r#type) == (&known.topic, &known.r#type)
        && message.occurred_at.is_none_or(|time| time == known.occurred_at.0)
        && known.salt.as_ref().is_none_or(|salt| leaf::digest(salt, message)[..] == known.digest)
}
