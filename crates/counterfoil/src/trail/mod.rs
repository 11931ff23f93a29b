//! The audit trail: an append-only table that holds each event once.

mod append;
mod consumer;
mod leaf;
mod query;

pub use append::Appended;
pub use consumer::Consumer;
pub use query::{Export, Query, Record, Status};

use crate::Database;
use crate::inbox::TRAIL as CONSUMER;

/// The audit trail in a database, which may be an outbox's or one of its own.
///
/// Feed it from a broker with a [`Consumer`], or give it to a relay as a destination.
///
/// ```
/// # #[tokio::main] async fn main() -> counterfoil::Result<()> {
/// # let folder = tempfile::tempdir().unwrap();
/// # let database = counterfoil::Database::connect(&format!("sqlite://{}/audit.db", folder.path().display())).await?;
/// # database.migrate(&counterfoil::Setup::new()).await?;
/// use counterfoil::Paging;
/// use counterfoil::trail::{Query, Trail};
///
/// let query = Query { entity: Some("task/42".into()), ..Query::default() };
/// for record in Trail::new(&database).search(&query, &Paging::default()).await?.items {
///     println!("{} by {:?}", record.event.r#type, record.event.actor);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Trail {
    database: Database,
}

impl Trail {
    /// The trail in this database.
    pub fn new(database: &Database) -> Trail {
        Trail { database: database.clone() }
    }
}
