//! The built `counterfoil` binary, driven as a user would, against real servers.

mod audit;
mod capture;
mod completeness;
mod config;
mod drill;
mod hook;
mod inbox;
mod metrics;
mod outages;
mod outbox;
mod owners;
mod reading;
mod run;
mod scrape;
mod setup;
mod soak;
mod stage;
mod support;
