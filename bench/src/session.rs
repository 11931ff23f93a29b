//! Runs the chosen scenarios, with the contenders taking turns, and records each turn, failed or not.

use std::num::{NonZeroU32, NonZeroUsize};
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use futures_util::FutureExt;
use jiff::Timestamp;

use crate::arena::Arena;
use crate::contender::Contender;
use crate::figures::rounded;
use crate::report;
use crate::results::{self, Record, Results};
use crate::scenarios::{COMPARISON, Scenario};

pub(crate) const RESULTS: &str = "target/bench/results.jsonl";

/// After this many events, Debezium's compiler has little left to do.
const WARM_UP: usize = 300_000;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// What to measure [default: drain to snapshot, which cover the targets]
    scenarios: Vec<Scenario>,
    /// The number of events or rows, in place of each scenario's own
    #[arg(long)]
    events: Option<NonZeroUsize>,
    /// How often to repeat each measurement, in place of each scenario's own
    #[arg(long)]
    runs: Option<NonZeroU32>,
    /// Only these contenders
    #[arg(long, value_delimiter = ',', value_name = "CONTENDERS")]
    only: Vec<Contender>,
    /// All contenders but these
    #[arg(long, value_delimiter = ',', value_name = "CONTENDERS", hide_possible_values = true)]
    without: Vec<Contender>,
    /// The file that each result is appended to, as a line of JSON
    #[arg(long, default_value = RESULTS)]
    results: PathBuf,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let scenarios = if options.scenarios.is_empty() { COMPARISON } else { &options.scenarios };
    let (began, machine, mut all) = (Timestamp::now(), results::machine()?, Results::default());
    let mut arena = Arena::default();
    arena.warm_up = options.events.map_or(WARM_UP, |events| WARM_UP.min(2 * events.get()));
    for &scenario in scenarios {
        let plan = scenario.plan();
        let events = options.events.map_or(plan.events, NonZeroUsize::get);
        let runs = options.runs.map_or(plan.runs, NonZeroU32::get);
        for (run, contender) in turns(&options, plan.contenders, runs) {
            if all.of(scenario).any(|past| past.contender == contender && past.error.is_some()) {
                continue;
            }
            let started = Instant::now();
            let outcome = contain(scenario.run(&mut arena, contender, events, runs)).await;
            if outcome.is_err() && contender == Some(Contender::Debezium) {
                arena.discard_debezium();
            }
            let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
            let (figures, machine) = (outcome.unwrap_or_default(), machine.clone());
            let record =
                Record { began, machine, scenario, events, contender, run, figures, error };
            eprintln!("{} ({:.0?})", progress(&record), started.elapsed());
            results::append(&options.results, &record)?;
            all.0.push(record);
        }
    }
    print!("\n{}", report::markdown(&all));
    ensure!(all.0.iter().all(|record| record.error.is_none()), "some turns failed");
    Ok(())
}

/// Every other run goes backwards, so that a drifting machine favours nobody.
/// A scenario without contenders has one turn, and repeats its own measurements.
fn turns(options: &Options, contenders: &[Contender], runs: u32) -> Vec<(u32, Option<Contender>)> {
    if contenders.is_empty() {
        return vec![(0, None)];
    }
    let (mut order, mut turns) = (contenders.to_vec(), Vec::new());
    order.retain(|who| options.only.is_empty() || options.only.contains(who));
    order.retain(|who| !options.without.contains(who));
    for run in 0..runs {
        turns.extend(order.iter().map(|&who| (run, Some(who))));
        order.reverse();
    }
    turns
}

/// Turns a panic into an error, so that it costs only its own figures.
pub(crate) async fn contain<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| Err(anyhow!("it panicked")))
}

fn progress(record: &Record) -> String {
    let who = record.contender.unwrap_or(Contender::Counterfoil).label();
    let figures = record.figures.0.iter().take(6);
    let figures = figures.map(|(name, value)| format!("{name}: {}", rounded(*value)));
    let news: Vec<_> = figures.chain(record.error.iter().map(|e| format!("FAILED: {e}"))).collect();
    format!("{} | {who} | {}", crate::name(&record.scenario), news.join(" | "))
}
