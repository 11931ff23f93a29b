//! Where the trail and the inbox read events from.

use bytes::Bytes;

use crate::doctor::Finding;
use crate::{Message, Result};

/// A durable subscription, read one batch at a time.
///
/// The reader commits a batch and only then acknowledges it, so an input must
/// hand out again whatever was never acknowledged. After an error the reader
/// waits briefly and calls again: the input reconnects by itself. Every call
/// must end within a bounded time, and any call may be cancelled.
pub trait Input: Send + 'static {
    /// The next batch, in the broker's order and bounded in bytes and events. It holds all of a pack or none.
    ///
    /// It returns as soon as there is anything, or with nothing after at most about a second.
    fn receive(&mut self) -> impl Future<Output = Result<Vec<Received>>> + Send;

    /// Acknowledges all that the last [`receive`](Input::receive) returned.
    fn acknowledge(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// Goes back to the oldest message that nobody has acknowledged, including
    /// those that a dead reader holds.
    ///
    /// A reader that keeps entities in order calls this when it becomes the only
    /// reader, and after any error. Acknowledged messages may come again.
    fn rewind(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// Whether every message so far has been acknowledged, by this reader or another.
    fn is_drained(&mut self) -> impl Future<Output = Result<bool>> + Send;

    /// Checks that the broker can be reached, and keeps what has not been read.
    /// It must take no message and create nothing. By default it checks nothing.
    fn examine(&mut self) -> impl Future<Output = Vec<Finding>> + Send {
        async { Vec::new() }
    }
}

/// An event from a broker, or something that is not one. A pack gives one for each member.
pub type Received = std::result::Result<Message, Unreadable>;

/// A message that is not an event, or that the broker has lost. It is kept for an operator.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Unreadable {
    /// What is wrong with it.
    pub reason: String,
    /// Its headers as they arrived.
    pub headers: Vec<(String, String)>,
    /// Its body as it arrived.
    pub body: Bytes,
}

impl Unreadable {
    pub(super) fn new(reason: String, headers: &[(&str, &str)], body: Bytes) -> Unreadable {
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Unreadable { reason, headers, body }
    }

    /// Sets aside an event that no database can store. The body is its JSON form.
    pub(crate) fn unless_storable(message: Message) -> Received {
        let Err(reason) = message.check_storable() else { return Ok(message) };
        let body = serde_json::to_vec(&message).unwrap_or_default().into();
        Err(Unreadable { reason: reason.to_owned(), headers: Vec::new(), body })
    }
}
