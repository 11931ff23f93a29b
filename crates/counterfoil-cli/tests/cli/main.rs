//! The built `counterfoil` binary, driven as a user would, against real servers.

mod api;
mod audit;
mod capture;
mod completeness;
mod compose;
mod config;
mod doctor;
mod drill;
mod files;
mod fuzz;
mod hook;
mod inbox;
mod manual;
mod metrics;
mod outages;
mod outbox;
mod owners;
mod reading;
mod roles;
mod run;
mod scrape;
mod setup;
#[cfg(feature = "nats")]
mod snippets;
mod soak;
mod stage;
mod stored;
mod stumbles;
mod support;
mod writer;
