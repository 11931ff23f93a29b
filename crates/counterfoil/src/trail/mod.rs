//! The audit trail: an append-only table that holds each event once, and can prove it unaltered.

mod apart;
mod append;
mod arrivals;
mod checkpoint;
mod confirm;
mod conflicts;
mod consumer;
mod erase;
mod export;
mod holes;
mod key;
mod leaf;
mod line;
mod nodes;
mod proof;
mod query;
mod record;
mod signer;
mod status;
mod tree;
mod vault;
mod verify;
mod writer;

use std::sync::Arc;

pub use append::Appended;
pub use checkpoint::Checkpoint;
pub use conflicts::Conflict;
pub use consumer::Consumer;
pub use erase::Erased;
pub use export::Export;
pub use holes::{Arrivals, Hole, Sent};
pub use key::{SigningKey, VerifierKey};
pub use proof::{ConsistencyProof, InclusionProof};
pub use record::Change;
pub use signer::{CHECKPOINT_TOPIC, Signer};
pub use status::Status;
pub use verify::{Problem, Trust, Verification, verify_file};

pub use crate::event::{Query, Record};
use crate::inbox::TRAIL as CONSUMER;
use crate::{Database, Error, ErrorKind, Message, Result};

/// The source and the topic of the records that the trail writes itself. No event may claim that source.
const OWN: &str = "counterfoil.trail";

/// The types of those records.
const OWN_TYPES: [&str; 4] = [erase::TYPE, holes::TYPE, conflicts::TYPE, signer::RESTART_TYPE];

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
    line: Arc<line::Line>,
}

impl Trail {
    /// The trail in this database.
    pub fn new(database: &Database) -> Trail {
        Trail { database: database.clone(), line: Arc::default() }
    }

    /// Whether it has the source, the topic or a type of the records that a trail writes itself, such as erasures.
    pub fn is_own(message: &Message) -> bool {
        message.source == OWN || message.topic == OWN || OWN_TYPES.contains(&&*message.r#type)
    }

    pub(crate) fn database(&self) -> &Database {
        &self.database
    }
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Damaged, what)
}

fn random(length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).map_err(|error| {
        Error::new(ErrorKind::Database, format_args!("the system gives no random bytes: {error}"))
    })?;
    Ok(bytes)
}
