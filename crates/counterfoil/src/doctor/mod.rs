//! Checking a set-up without changing it.
//!
//! A [`Doctor`] examines a database. [`Relay::examine`](crate::relay::Relay::examine),
//! [`Outbox::examine`](crate::outbox::Outbox::examine), [`Signer::examine`](crate::trail::Signer::examine)
//! and [`Input::examine`](crate::transport::Input::examine) examine the rest. None of them writes or sends anything.

mod database;
pub(crate) mod files;
mod finding;

pub use database::Doctor;
pub use finding::{Finding, Level};
