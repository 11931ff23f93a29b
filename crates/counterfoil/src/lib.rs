//! A transactional outbox, relay, inbox and audit trail.

mod error;
mod event;
pub mod transport;

pub use error::{Error, ErrorKind, Result};
pub use event::{Event, Message};
