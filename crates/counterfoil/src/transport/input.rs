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
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let url = format!("sqlite://{}/app.db", folder.path().display());
/// # let database = counterfoil::Database::connect(&url).await?;
/// # database.migrate(&counterfoil::Setup::new()).await?;
/// use counterfoil::trail::Trail;
/// use counterfoil::transport::{Input, Received};
/// use counterfoil::{Event, Message};
///
/// /// Hands out its events until they are acknowledged.
/// struct Memory(Vec<Received>);
///
/// impl Input for Memory {
///     async fn receive(&mut self) -> counterfoil::Result<Vec<Received>> {
///         Ok(self.0.clone())
///     }
///
///     async fn acknowledge(&mut self) -> counterfoil::Result<()> {
///         self.0.clear();
///         Ok(())
///     }
///
///     async fn rewind(&mut self) -> counterfoil::Result<()> {
///         Ok(())
///     }
///
///     async fn is_drained(&mut self) -> counterfoil::Result<bool> {
///         Ok(self.0.is_empty())
///     }
/// }
///
/// let event = Message::new("tasks", Event::new("task.approved"));
/// let twice = Memory(vec![Ok(event.clone()), Ok(event)]);
///
/// let trail = Trail::new(&database);
/// trail.consumer("services", twice).run_until_idle(std::future::pending()).await?;
/// assert_eq!(trail.size().await?, 1);
/// # Ok(()) }
/// ```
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
