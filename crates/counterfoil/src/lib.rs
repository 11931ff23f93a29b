//! A transactional outbox, relay, inbox and audit trail for PostgreSQL and SQLite.
//!
//! [`stage`] an [`Event`] in the transaction that makes a change, and the two
//! commit together. A [`Relay`](relay::Relay) then delivers it through any outage,
//! and a [`Trail`](trail::Trail) stores it once. The library starts nothing by itself.
//!
//! ```
//! use counterfoil::relay::{Relay, Settings};
//! use counterfoil::trail::Trail;
//! use counterfoil::{Database, Event, Setup};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let url = &format!("sqlite://{}/app.db", folder.path().display());
//! let database = Database::connect(url).await?;
//! database.migrate(&Setup::new().source("tasks")).await?;
//!
//! let pool = sqlx::SqlitePool::connect(url).await?;
//! let mut tx = pool.begin().await?;
//! // Your own change goes here, in the same transaction.
//! counterfoil::stage(&mut tx, &Event::new("task.approved").entity("task/42").actor("alice")).await?;
//! tx.commit().await?;
//!
//! let trail = Trail::new(&database);
//! let relay = Relay::new(&database).destination("audit", Settings::new(["audit"]), trail.clone())?;
//! relay.run_until_idle().await?;
//! assert_eq!(trail.status().await?.size, 1);
//! # Ok(()) }
//! ```
//!
//! Each broker is a cargo feature: `nats`, `redis`, `kafka`, `amqp`, `webhook` and `file`. None is on by default.
#![cfg_attr(
    not(all(feature = "kafka", feature = "nats", feature = "redis", feature = "webhook")),
    allow(
        dead_code,
        unused_imports,
        reason = "each transport uses its own part of what they share"
    )
)]

pub mod capture;
pub mod doctor;
mod error;
mod event;
pub mod inbox;
mod logging;
pub mod outbox;
mod page;
pub mod relay;
mod stage;
mod store;
mod sync;
pub mod testing;
// Shared with the command, and no part of the API.
#[doc(hidden)]
pub mod text;
pub mod trail;
pub mod transport;
mod trouble;

pub use error::{Error, ErrorKind, Result, printable};
pub use event::{Event, Message};
pub use page::{Page, Paging};
pub use stage::{Transaction, stage, stage_many};
pub use store::{Database, Role, Setup};
