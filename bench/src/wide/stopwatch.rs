//! Times operations, and judges how each grew from one size to the next.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::figures::{milliseconds, rounded};
use crate::report;

/// Below this, a difference is noise.
const NOISE_MS: f64 = 5.0;

#[derive(Default)]
pub(super) struct Stopwatch(Vec<Timing>);

struct Timing {
    operation: String,
    /// The events that it handles; none if its work should not depend on how many there are.
    events: Option<usize>,
    time: Duration,
}

/// An operation at both sizes.
#[derive(Serialize)]
pub(super) struct Growth {
    operation: String,
    /// At the larger size.
    events: Option<usize>,
    small_ms: f64,
    large_ms: f64,
    pub(super) too_fast: bool,
}

impl Stopwatch {
    /// Times work on this many events, once.
    pub(super) async fn bulk<T, E: Into<anyhow::Error>>(
        &mut self,
        operation: &str,
        events: usize,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let (value, time) = timed(operation, work).await?;
        self.0.push(Timing { operation: operation.into(), events: Some(events), time });
        Ok(value)
    }

    /// Times a read that should cost the same at any size: the best of three.
    pub(super) async fn look<T, E: Into<anyhow::Error>>(
        &mut self,
        operation: &str,
        work: impl AsyncFn() -> Result<T, E>,
    ) -> Result<T> {
        let (value, mut time) = timed(operation, work()).await?;
        for _ in 0..2 {
            time = time.min(timed(operation, work()).await?.1);
        }
        self.0.push(Timing { operation: operation.into(), events: None, time });
        Ok(value)
    }

    /// Pairs each timing with the one at the larger size. Bulk work may grow half as much again
    /// as its events, and a look threefold, for deeper indexes and colder caches.
    pub(super) fn beside(self, large: Stopwatch) -> Vec<Growth> {
        let growth = |(small, large): (Timing, Timing)| {
            let allowed =
                small.events.zip(large.events).map_or(3.0, |(a, b)| 1.5 * b as f64 / a as f64);
            let [small_ms, large_ms] = [small.time, large.time].map(milliseconds);
            let too_fast = large_ms > (allowed * small_ms).max(small_ms + NOISE_MS);
            Growth {
                operation: large.operation,
                events: large.events,
                small_ms,
                large_ms,
                too_fast,
            }
        };
        let pairs = self.0.into_iter().zip(large.0);
        pairs.filter(|(small, large)| small.operation == large.operation).map(growth).collect()
    }
}

async fn timed<T, E: Into<anyhow::Error>>(
    operation: &str,
    work: impl Future<Output = Result<T, E>>,
) -> Result<(T, Duration)> {
    let started = Instant::now();
    let value = work.await.map_err(Into::<anyhow::Error>::into).context(operation.to_owned())?;
    Ok((value, started.elapsed()))
}

pub(super) fn table<'a>(rows: impl Iterator<Item = (&'a str, &'a Growth)>) -> String {
    let row = |(case, growth): (&str, &Growth)| {
        let each = growth.events.map(|events| rounded(growth.large_ms * 1000.0 / events as f64));
        let flag = if growth.too_fast { " **too fast**" } else { "" };
        vec![
            case.to_owned(),
            growth.operation.clone(),
            rounded(growth.small_ms),
            rounded(growth.large_ms),
            format!("{:.1}{flag}", growth.large_ms / growth.small_ms),
            each.unwrap_or_default(),
        ]
    };
    let header = ["case", "operation", "usual, ms", "tenfold, ms", "growth", "µs an event"];
    report::table(header, rows.map(row)).to_string()
}
