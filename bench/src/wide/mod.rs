//! Every feature, through each interface, at a usual size and at ten times it.

mod operations;
mod receiver;
mod shape;
mod site;
mod staging;
mod stopwatch;
mod web;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use counterfoil_testkit::Postgres;
use receiver::{Slow, Transport};
use serde::Serialize;
use shape::Shape;
use site::{Site, Store};
use stopwatch::{Growth, Stopwatch};

use crate::session::contain;
use crate::{name, results};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The usual size. Slow shapes and transports take a fraction of it
    #[arg(long, default_value_t = 3000)]
    events: usize,
    /// [default: both]
    #[arg(long, value_delimiter = ',')]
    stores: Vec<Store>,
    /// [default: all; from SQLite to anything but the trail, only the usual one]
    #[arg(long, value_delimiter = ',')]
    shapes: Vec<Shape>,
    /// With `trail`, every operation is timed, and not only the delivery
    #[arg(long, value_delimiter = ',', default_value = "trail,nats,redis,webhook,file")]
    transports: Vec<Transport>,
    /// The file that each case is appended to, as a line of JSON
    #[arg(long, default_value = "target/bench/wide.jsonl")]
    results: PathBuf,
}

#[derive(Clone, Copy, Serialize)]
struct Case {
    store: Store,
    shape: Shape,
    transport: Transport,
}

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    case: Case,
    operations: Vec<Growth>,
    error: Option<String>,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let (postgres, mut slow) = (Postgres::start().await?, Slow::default());
    let (mut flagged, mut failures) = (Vec::new(), Vec::new());
    for case in cases(&options) {
        let fraction = case.shape.fraction().max(case.transport.fraction());
        let (events, started) = ((options.events / fraction).max(12), Instant::now());
        let (mut small, mut large) = (Stopwatch::default(), Stopwatch::default());
        // What was timed before a failure is still reported.
        let first = contain(measure(case, events, &postgres, &mut slow, &mut small)).await;
        let second = contain(measure(case, 10 * events, &postgres, &mut slow, &mut large)).await;
        let error = first.and(second).err().map(|error| format!("{error:#}"));
        let outcome = Outcome { case, operations: small.beside(large), error };
        results::append(&options.results, &outcome)?;

        let title = [name(&case.store), name(&case.shape), name(&case.transport)].join(", ");
        let rows = outcome.operations.iter().map(|growth| (&*title, growth));
        println!("{}\n", stopwatch::table(rows));
        eprintln!("{title}: {events} and {} events ({:.0?})", 10 * events, started.elapsed());
        failures.extend(outcome.error.map(|error| format!("{title}: {error}")));
        let too_fast = outcome.operations.into_iter().filter(|growth| growth.too_fast);
        flagged.extend(too_fast.map(|growth| (title.clone(), growth)));
    }
    println!("### Growing faster than their work: {}\n", flagged.len());
    println!("{}", stopwatch::table(flagged.iter().map(|(title, growth)| (&**title, growth))));
    ensure!(failures.is_empty(), "some cases failed:\n{}", failures.join("\n"));
    Ok(())
}

fn cases(options: &Options) -> Vec<Case> {
    let mut cases = Vec::new();
    for &transport in &options.transports {
        for &store in or_all(&options.stores) {
            let only_usual = options.shapes.is_empty()
                && store == Store::Sqlite
                && transport != Transport::Trail;
            for &shape in if only_usual { &[Shape::Usual] } else { or_all(&options.shapes) } {
                let possible = match shape {
                    Shape::FarDatabase => store == Store::Postgres,
                    Shape::FarBroker => transport.can_be_delayed(),
                    _ => true,
                };
                cases.extend(possible.then_some(Case { store, shape, transport }));
            }
        }
    }
    cases
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() { T::value_variants() } else { chosen }
}

async fn measure(
    case: Case,
    events: usize,
    postgres: &Postgres,
    slow: &mut Slow,
    watch: &mut Stopwatch,
) -> Result<()> {
    let site = Site::open(case, events, postgres, slow).await?;
    operations::deliver(&site, watch).await?;
    match case.transport {
        Transport::Trail => operations::operate(&site, watch).await?,
        Transport::Webhook => operations::fail_and_retry(&site, watch).await?,
        _ => {}
    }
    site.close().await;
    Ok(())
}
