//! The private seam between the features and the databases.
//!
//! Each operation is a method of [`Session`]. What the databases say alike is
//! written once, in the files beside this one; the rest is in `postgres` and `sqlite`.

mod actions;
mod adopt;
mod apart;
mod arrivals;
mod batches;
mod blob;
mod borrowed;
mod capture;
mod confirmed;
mod consumers;
mod database;
mod destinations;
mod events;
mod facts;
mod inbox;
mod parked;
mod postgres;
mod pruning;
mod roles;
mod rows;
mod schema;
mod seals;
mod session;
mod sql;
mod sqlite;
mod trail;
mod trail_reads;
mod tree;
mod troubles;

pub(crate) use adopt::OutboxColumns;
pub(crate) use arrivals::{Arrival, Explanation};
pub(crate) use batches::Batch;
pub use borrowed::Driver;
pub use capture::Policy;
pub(crate) use capture::{ChangeRow, Changes, Due, Plan, StagedReceipt, Table, WatchRow};
pub(crate) use consumers::ConsumerRow;
pub use database::Database;
pub(crate) use destinations::{CursorRow, DestinationRow, LeaseRow, Mark};
pub(crate) use events::{EventFilter, EventRow, Seqs, TopicCount};
pub(crate) use facts::PostgresFacts;
pub(crate) use inbox::{InboxFilter, InboxRow, Standing, chain_of, fingerprint_of};
pub(crate) use parked::{ParkedRow, Parking, Tally, Ticket};
pub(crate) use postgres::stage as stage_on_postgres;
pub(crate) use pruning::Bound;
pub use roles::Role;
pub use schema::Setup;
pub(crate) use seals::{Heads, Stamp};
pub(crate) use session::{Session, in_time};
pub(crate) use sqlite::stage as stage_on_sqlite;
pub(crate) use trail::Known;
pub(crate) use trail_reads::{Flaw, TrailFilter};
pub(crate) use tree::{HeadRow, NodeRow};
pub(crate) use troubles::Part;

use rows::Row;

use crate::{Error, ErrorKind, Result};

/// One script from these files, with a blank line between them.
macro_rules! migration {
    ($first:literal $(, $rest:literal)* $(,)?) => {
        concat!(include_str!($first) $(, "\n", include_str!($rest))*)
    };
}
use migration;

/// Which database it is.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Dialect {
    Postgres,
    Sqlite,
}

impl Dialect {
    fn of(url: &str) -> Result<Dialect> {
        match url.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
            Some("postgres" | "postgresql") => Ok(Dialect::Postgres),
            Some("sqlite") => Ok(Dialect::Sqlite),
            _ => Err(Error::config(
                "the database URL must start with postgres:// or sqlite://, as in sqlite://app.db",
            )),
        }
    }
}

/// Bounds a read in bytes. It admits one row too many, so a huge row is never stuck.
pub(crate) struct Budget(i64);

impl Budget {
    pub(crate) fn new(bytes: i64) -> Budget {
        Budget(bytes)
    }

    pub(crate) fn admits(&mut self, size: i64) -> bool {
        let admits = self.0 > 0;
        self.0 -= size;
        admits
    }
}

fn unmigrated() -> Error {
    Error::new(
        ErrorKind::Schema,
        "the database has no Counterfoil tables; run `counterfoil migrate`, or call `Database::migrate`",
    )
}

fn damaged(what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Damaged, format_args!("{what}; it was changed outside Counterfoil"))
}

fn refused(message: &str, fix: Option<&str>) -> String {
    let fix = fix.map_or(String::new(), |fix| format!("; {fix}"));
    format!("the database refused: {message}{fix}")
}

/// Names another `fix` if a right was missing, for work that no role allows.
fn if_denied(error: Error, fix: &str) -> Error {
    let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref());
    let denial = cause.and_then(sqlx::Error::as_database_error).filter(|refusal| {
        postgres::is_denial(&refusal.code().unwrap_or_default(), refusal.message())
    });
    match denial.map(|denial| refused(denial.message(), Some(fix))) {
        Some(message) => error.reworded(message),
        None => error,
    }
}

/// Gives a driver's error its kind.
pub(crate) fn classify(error: sqlx::Error) -> Error {
    let (kind, message) = match &error {
        sqlx::Error::Database(refusal) => {
            let (code, message) = (refusal.code().unwrap_or_default(), refusal.message());
            let (kind, fix) = match refusal.try_downcast_ref::<sqlx::postgres::PgDatabaseError>() {
                Some(_) => (postgres::kind_of(&code, message), postgres::fix_for(&code, message)),
                None => (sqlite::kind_of(&code, message), sqlite::fix_for(&code)),
            };
            match kind {
                ErrorKind::Schema => return unmigrated().caused_by(error),
                ErrorKind::Database => (kind, refused(message, fix)),
                _ => (kind, message.to_owned()),
            }
        }
        sqlx::Error::Io(cause) => {
            (ErrorKind::Database, format!("the connection to the database failed: {cause}"))
        }
        other => (ErrorKind::Database, other.to_string()),
    };
    Error::new(kind, message).caused_by(error)
}
