//! What the relay sends to, and what it can hear back.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use super::Traffic;
use crate::Message;
use crate::doctor::Finding;
use crate::event::digest::field;

/// Somewhere that the relay delivers events.
///
/// - **Accepted** means that the other side has acknowledged this very event.
///   After [`Outcome::Delivered`] the relay may delete it.
/// - **Duplicates** happen: after a crash or a lost acknowledgement an event comes
///   again, with the same [`Delivery::key`].
/// - **Order** is the relay's job. The batches in flight never hold two events that
///   must stay in order, so send their events in any order and all at once. Only
///   [`Capacity::atomic`] changes that.
/// - **Connect lazily.** Making a destination must succeed while its broker is down.
///
/// The relay drops a `send` that outlasts the destination's timeout, and treats a
/// panic as [`Outcome::Retry`].
///
/// ```
/// use counterfoil::transport::{Delivery, Destination, Outcome};
///
/// struct Print;
///
/// impl Destination for Print {
///     async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
///         for delivery in batch {
///             println!("{}", delivery.message.r#type);
///         }
///         vec![Outcome::Delivered; batch.len()]
///     }
/// }
/// ```
pub trait Destination: Send + Sync + 'static {
    /// Sends a batch, and answers for each of its events in the same order.
    fn send(&self, batch: &[Delivery]) -> impl Future<Output = Vec<Outcome>> + Send;

    /// How much this destination likes to be given at once.
    fn capacity(&self) -> Capacity {
        Capacity::default()
    }

    /// Whether an acknowledged event can still be on its way to a trail. If not, one
    /// that a [`Confirmation`](super::Confirmation) finds missing is sent again without a wait.
    fn buffers(&self) -> bool {
        true
    }

    /// Checks that it can be reached, keeps what it acknowledges, and has room for the traffic.
    /// It must send no event and create nothing. By default it checks nothing.
    fn examine(&self, _traffic: &Traffic) -> impl Future<Output = Vec<Finding>> + Send {
        async { Vec::new() }
    }
}

/// How much a destination takes at once.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The most events in one batch. The relay never waits to fill one.
    pub batch_size: usize,
    /// The most batches in flight.
    pub batches: usize,
    /// One batch may hold a run of an entity's events, next to each other and in order.
    /// The destination accepts none of a run without all that come before it, as when
    /// it stores them all or nothing.
    pub atomic: bool,
}

impl Default for Capacity {
    fn default() -> Capacity {
        Capacity { batch_size: 100, batches: 4, atomic: false }
    }
}

/// One event on its way to one destination.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// The event.
    pub message: Message,
    /// The name of the destination.
    pub destination: Arc<str>,
    /// Zero, or a number that sets a deliberate resend apart from every earlier send.
    pub resend: u64,
}

impl Delivery {
    /// Makes a first delivery, to test a destination without a relay.
    pub fn new(destination: &str, message: Message) -> Delivery {
        Delivery { message, destination: destination.into(), resend: 0 }
    }

    /// The key by which a broker may drop duplicates: 24 characters of `[A-Za-z0-9_-]`.
    ///
    /// It is the same for every retry, and differs between events, even with one id,
    /// and between destinations and deliberate resends.
    pub fn key(&self) -> String {
        // An id can come back with other content after pruning, which a broker must not take for a duplicate.
        let mut hash = self.message.hasher();
        let put = &mut |bytes: &[u8]| hash.update(bytes);
        field(put, Some(self.destination.as_bytes()));
        field(put, Some(&self.resend.to_be_bytes()));
        key_of(hash)
    }
}

pub(super) fn key_of(hash: Sha256) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&hash.finalize()[..18])
}

/// A destination's answer for one event.
///
/// Reasons are shown to operators. Leave secrets and the event's values out of them.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Outcome {
    /// The destination has acknowledged the event.
    Delivered,
    /// This event failed, and may succeed later. It costs an attempt.
    Retry {
        /// What went wrong.
        reason: String,
        /// How long to wait, in place of the doubling delay.
        delay: Option<Duration>,
    },
    /// This event should wait. It costs no attempt.
    Defer {
        /// Why it waits.
        reason: String,
        /// How long to wait, in place of `defer_delay`.
        delay: Option<Duration>,
    },
    /// This event can never be delivered as things stand.
    Reject {
        /// What is wrong with it.
        reason: String,
    },
    /// The destination itself is down. It costs no attempt: the relay pauses and probes.
    Unavailable {
        /// What went wrong.
        reason: String,
        /// How long until the next probe, in place of a delay that doubles up to two seconds.
        delay: Option<Duration>,
    },
    /// This event was refused together with others, and any of them may be the cause. It costs
    /// no attempt: the relay sends them again in smaller batches, down to one.
    Suspect,
    /// This event was not sent, and goes into a later batch at no cost. The first of a batch cannot be skipped.
    Skipped,
}

impl Outcome {
    /// [`Outcome::Retry`] after the usual delay.
    pub fn retry(reason: impl Display) -> Outcome {
        Outcome::Retry { reason: reason.to_string(), delay: None }
    }

    /// [`Outcome::Defer`] for the usual delay.
    pub fn defer(reason: impl Display) -> Outcome {
        Outcome::Defer { reason: reason.to_string(), delay: None }
    }

    /// [`Outcome::Reject`].
    pub fn reject(reason: impl Display) -> Outcome {
        Outcome::Reject { reason: reason.to_string() }
    }

    /// [`Outcome::Unavailable`] with the usual probing.
    pub fn unavailable(reason: impl Display) -> Outcome {
        Outcome::Unavailable { reason: reason.to_string(), delay: None }
    }
}
