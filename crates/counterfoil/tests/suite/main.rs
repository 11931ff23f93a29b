//! The library through its public API, on real databases. What `on_both_stores!` lists
//! is the conformance suite of the store seam.

#[macro_use]
mod support;

mod adopt;
mod audit;
mod capture;
mod completeness;
mod deadlines;
mod delivery;
#[cfg(all(feature = "nats", feature = "redis"))]
mod inbox;
mod large_appends;
mod moves;
mod postgres_tls;
mod roles;
mod schema;
mod sealing;
mod sealing_at_scale;
mod servers;
mod staging;
mod trail;
