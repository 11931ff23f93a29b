//! Runs the scheduler against models of the database and a destination, with faults drawn from a seed.
//!
//! `COUNTERFOIL_TEST_SEEDS` chooses the seeds: one (`17`), or a range (`0..1000000`).

mod checks;
mod database;
mod destination;
mod plan;
mod shift;
mod world;

use std::ops::Range;

use world::World;

const VARIABLE: &str = "COUNTERFOIL_TEST_SEEDS";

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var(VARIABLE) else { return 0..2000 };
    let number = |text: &str| -> u64 {
        text.parse().unwrap_or_else(|_| panic!("{VARIABLE} must be like 17 or 0..1000000"))
    };
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn every_promise_holds_under_every_seed() {
    for seed in seeds() {
        let run = std::panic::catch_unwind(|| World::new(seed).run());
        assert!(run.is_ok(), "seed {seed} failed; run it alone with {VARIABLE}={seed}");
    }
}
