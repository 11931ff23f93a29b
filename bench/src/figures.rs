//! Measurements by name, and the median and range of repeated ones.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) const RATE: &str = "events/s";
pub(crate) const MEMORY: &str = "peak MB";
pub(crate) const MEDIAN: &str = "p50, ms";
pub(crate) const TAIL: &str = "p99, ms";
pub(crate) const LOAD: &str = "relay and database, % of a core";

/// Measurements in the order of taking. A name may repeat.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Figures(pub(crate) Vec<(String, f64)>);

impl Figures {
    pub(crate) fn add(&mut self, name: impl Into<String>, value: f64) {
        // JSON has no other numbers.
        if value.is_finite() {
            self.0.push((name.into(), value));
        }
    }

    pub(crate) fn add_time(&mut self, name: &str, time: Duration) {
        self.add(format!("{name}, ms"), milliseconds(time));
    }
}

pub(crate) fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

#[derive(Clone, Copy)]
pub(crate) struct Spread {
    pub(crate) low: f64,
    pub(crate) median: f64,
    pub(crate) high: f64,
}

impl Spread {
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Option<Spread> {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (low, high, count) = (*values.first()?, *values.last()?, values.len());
        Some(Spread { low, median: values[count / 2].midpoint(values[(count - 1) / 2]), high })
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [low, median, high] = [self.low, self.median, self.high].map(rounded);
        if low == high { write!(f, "{median}") } else { write!(f, "{median} ({low} to {high})") }
    }
}

/// Three digits, which is as much as a run can tell.
pub(crate) fn rounded(value: f64) -> String {
    if value < 999.5 {
        let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
        return format!("{value:.decimals$}");
    }
    let unit = 10_f64.powf(value.log10().floor() - 2.0);
    grouped(((value / unit).round() * unit) as usize)
}

pub(crate) fn grouped(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
