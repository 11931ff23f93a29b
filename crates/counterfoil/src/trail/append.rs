//! Appending: each identity once, whatever arrives again or at the same time.

use std::collections::HashMap;

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::leaf::{self, SALT_BYTES};
use super::{CONSUMER, Trail};
use crate::store::{Known, TrailRow};
use crate::transport::{Capacity, Delivery, Destination, Outcome, Received, Unreadable};
use crate::{Error, ErrorKind, Message, Result};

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

impl Trail {
    /// Appends a batch in one transaction, in order. When it returns, all of it is on disk.
    pub async fn append(&self, batch: impl IntoIterator<Item = Received>) -> Result<Appended> {
        let (mut messages, mut unreadable) = (Vec::new(), Vec::new());
        for received in batch {
            match received.and_then(storable) {
                Ok(message) => messages.push(message),
                Err(message) => unreadable.push(message),
            }
        }
        let mut salts = vec![0; SALT_BYTES * messages.len()];
        getrandom::fill(&mut salts).map_err(|error| {
            Error::new(ErrorKind::Database, format_args!("no random salt: {error}"))
        })?;
        // Hashed before the lock is taken, so that other appenders do not wait for it.
        let salts = salts.chunks(SALT_BYTES);
        let digests: Vec<_> = salts
            .clone()
            .zip(&messages)
            .map(|(salt, message)| leaf::digest(salt, message))
            .collect();

        // The lock gives the indexes without gaps. It is the unique constraint that has the last word on duplicates.
        let mut session = self.database.begin().await?;
        let size = session.lock_trail().await?;
        let recorded_at =
            Timestamp::from_microsecond(session.now_us().await?).map_err(Error::invalid)?;
        let known = session.known(messages.iter().map(|message| &*message.id)).await?;
        let known: HashMap<_, _> =
            known.iter().map(|known| ((&*known.source, &*known.id), known)).collect();
        let mut firsts = HashMap::<_, &Message>::with_capacity(messages.len());
        let mut appended = Appended { unreadable: unreadable.len(), ..Appended::default() };
        let mut is_new = Vec::with_capacity(messages.len());
        for message in &messages {
            let identity = (&*message.source, &*message.id);
            let same = match (known.get(&identity), firsts.get(&identity)) {
                (Some(known), _) => Some(is_known(message, known)),
                (None, Some(first)) => Some(fingerprint(message) == fingerprint(first)),
                (None, None) => firsts.insert(identity, message).map(|_| true),
            };
            is_new.push(same.is_none());
            match same {
                None => appended.stored += 1,
                Some(true) => appended.duplicates += 1,
                Some(false) => {
                    appended.conflicts += 1;
                    session.keep_conflict(message, &fingerprint(message)).await?;
                }
            }
        }

        let new = messages
            .into_iter()
            .zip(salts.zip(digests))
            .zip(is_new)
            .filter_map(|(new, is_new)| is_new.then_some(new));
        let rows = new.zip(size..).map(|((mut message, (salt, digest)), index)| {
            message.occurred_at.get_or_insert(recorded_at);
            let leaf = leaf::hash(&message, recorded_at, &digest);
            TrailRow {
                index,
                recorded_at,
                message,
                salt: Some(salt.to_vec()),
                digest: digest.to_vec(),
                leaf: leaf.to_vec(),
            }
        });
        session.append(rows.collect()).await?;
        session.keep_unreadable(CONSUMER, &unreadable).await?;
        session.count_for(CONSUMER, appended.duplicates, 0).await?;
        session.commit().await.map(|()| appended)
    }
}

/// The trail as a relay's destination, with no broker between them.
impl Destination for Trail {
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        let appended = self
            .append(batch.iter().map(|delivery| Ok(delivery.message.clone())).collect::<Vec<_>>())
            .await;
        vec![appended.map_or_else(Outcome::unavailable, |_| Outcome::Delivered); batch.len()]
    }

    fn capacity(&self) -> Capacity {
        // One at a time, so that a source's events are recorded in about the order of their positions.
        Capacity { batch_size: 2000, batches: 1, atomic: true }
    }
}

/// Cuts a message's time to the microseconds that are stored, or sets it aside.
fn storable(message: Message) -> Received {
    let mut message = Unreadable::unless_storable(message)?;
    message.occurred_at = message
        .occurred_at
        .and_then(|time| Timestamp::from_microsecond(time.as_microsecond()).ok());
    Ok(message)
}

/// The position does not count: a filtered destination sends none, and a restore may give another.
fn is_known(message: &Message, known: &Known) -> bool {
    (&message.topic, &message.r#type) == (&known.topic, &known.r#type)
        && message.occurred_at.is_none_or(|time| time == known.occurred_at.0)
        && known.salt.as_ref().is_none_or(|salt| leaf::digest(salt, message)[..] == known.digest)
}

/// Equal for messages of one identity that say the same.
fn fingerprint(message: &Message) -> [u8; 32] {
    let outside = format!(
        "{:?}",
        (&message.topic, &message.r#type, message.occurred_at.map(Timestamp::as_microsecond))
    );
    leaf::digest(&Sha256::digest(outside), message)
}
