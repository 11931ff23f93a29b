//! The benchmarks. Each starts its own servers, drives the built `counterfoil`
//! binary or the library as a user would, and checks that every event arrived.

mod figures;
mod rig;
mod scenarios;
mod textbook;

use clap::{Parser, ValueEnum};
use scenarios::Scenario;

/// Runs Counterfoil's benchmarks. `scripts/bench` builds what it needs first.
#[derive(Parser)]
struct Args {
    /// What to measure [default: everything]
    scenarios: Vec<Scenario>,
    /// The number of events or rows, in place of each scenario's own
    #[arg(long)]
    events: Option<usize>,
    /// How often to repeat each measurement
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let scenarios =
        if args.scenarios.is_empty() { Scenario::value_variants() } else { &args.scenarios };
    for scenario in scenarios {
        println!("\n== {scenario:?}");
        scenario.run(&args).await?;
    }
    Ok(())
}
