//! Where the trail and the inbox read events from.

use super::Received;
use crate::Result;
use crate::doctor::Finding;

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
