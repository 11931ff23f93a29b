//! The library through its public API, on real databases. What `on_both_stores!` lists
//! is the conformance suite of the store seam.

#[macro_use]
mod support;

mod schema;
