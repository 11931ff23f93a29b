//! Looking into the outbox and operating it: status, lists, retries, discards, replays and pruning.

mod adopt;
mod backlog;
mod commands;
mod confirmer;
mod control;
mod examine;
mod list;
mod overview;
mod plan;
mod prune;
mod record;
mod route;
mod scan;
mod status;

use std::time::Duration;

pub use adopt::Adoption;
pub(crate) use confirmer::{Ask, Confirmer};
pub use list::{Entry, Report, Skipped};
use overview::NOBODY;
pub(crate) use plan::Plan;
pub(crate) use prune::Pruner;
pub use record::{Action, Request};
pub(crate) use route::{Route, chain};
pub use scan::Filter;
pub use status::{Condition, DestinationStatus, Status};

pub use crate::event::State;
use crate::store::Budget;
use crate::{Database, Event, Result};

pub(crate) const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 86_400);

/// A database's outbox, as an operator sees it. It works whether or not a relay is running.
///
/// ```
/// # #[tokio::main] async fn main() -> counterfoil::Result<()> {
/// # let folder = tempfile::tempdir().unwrap();
/// # let database = counterfoil::Database::connect(&format!("sqlite://{}/app.db", folder.path().display())).await?;
/// # database.migrate(&counterfoil::Setup::new()).await?;
/// use counterfoil::outbox::{Filter, Outbox, Request, State};
///
/// let outbox = Outbox::new(&database);
/// if !outbox.status().await?.healthy {
///     let dead = Filter { state: Some(State::DeadLettered), ..Filter::default() };
///     outbox.retry(&dead, Request::by("alice")).await?;
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Outbox {
    database: Database,
    /// A relay's destinations, to stand in until a relay has stored any.
    planned: Vec<Plan>,
    /// Nobody chose the planned destinations.
    is_default: bool,
}

impl Outbox {
    /// The outbox in this database.
    pub fn new(database: &Database) -> Outbox {
        Outbox::planning(database, Vec::new())
    }

    pub(crate) fn planning(database: &Database, planned: Vec<Plan>) -> Outbox {
        Outbox { database: database.clone(), planned, is_default: false }
    }

    /// Takes the relay's destinations for a default that nobody chose. Where the database has
    /// destinations, they are then not missed.
    pub fn by_default(self, is_default: bool) -> Outbox {
        Outbox { is_default, ..self }
    }

    /// Stages any number of events in a transaction of its own, all or none, and
    /// returns how many it was given. Use [`stage`](crate::stage) for an event that goes with a change.
    ///
    /// The events must come without long waits, as from a file. If one is refused,
    /// [`Error::index`](crate::Error::index) tells which.
    pub async fn import(&self, events: impl IntoIterator<Item = Result<Event>>) -> Result<usize> {
        let mut session = self.database.begin().await?;
        let (mut events, mut staged) = (events.into_iter(), 0);
        loop {
            let (mut chunk, mut budget) = (Vec::new(), Budget::new(4 << 20));
            while let Some(event) = events.next().transpose()? {
                let payload = event.payload_size();
                chunk.push(event);
                if !budget.admits(payload as i64 + 2048) {
                    break;
                }
            }
            if chunk.is_empty() {
                return session.commit().await.map(|()| staged);
            }
            session.stage(&chunk).await.map_err(|error| error.after(staged))?;
            staged += chunk.len();
        }
    }
}
