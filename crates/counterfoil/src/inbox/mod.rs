//! The inbox, which applies each event once however often it is delivered.
//!
//! [`apply`] runs one handler with its claim. A [`Consumer`] does that for everything on an
//! [`Input`](crate::transport::Input), and keeps what it cannot apply for an operator.

mod apply;
mod attempt;
mod commands;
mod consumer;
mod handler;
mod lease;
mod list;
pub(crate) mod reading;
mod runner;
mod settings;
mod status;

pub use apply::apply;
pub use consumer::Consumer;
pub use handler::{Handler, HandlerError};
pub use list::{Entry, Filter, Raw};
pub use settings::Settings;
pub use status::Status;

use crate::Database;
pub use crate::event::State;
pub use crate::outbox::Request;
pub use crate::store::Driver;

/// The consumer name under which the trail's inputs keep their messages.
pub const TRAIL: &str = "counterfoil.trail";

/// A database's inbox: its consumers, and the messages that they could not apply.
///
/// ```
/// # #[tokio::main] async fn main() -> counterfoil::Result<()> {
/// # let folder = tempfile::tempdir().unwrap();
/// # let database = counterfoil::Database::connect(&format!("sqlite://{}/app.db", folder.path().display())).await?;
/// # database.migrate(&counterfoil::Setup::new()).await?;
/// use counterfoil::inbox::{Filter, Inbox, Request, State};
///
/// let dead = Filter { state: Some(State::DeadLettered), ..Filter::default() };
/// Inbox::new(&database).retry(&dead, Request::by("alice")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Inbox {
    database: Database,
}

impl Inbox {
    /// The inbox in this database.
    pub fn new(database: &Database) -> Inbox {
        Inbox { database: database.clone() }
    }
}
