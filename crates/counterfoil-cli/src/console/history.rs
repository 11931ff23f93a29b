//! The last hour of the status, in memory, for the charts.

use std::collections::VecDeque;
use std::sync::{Mutex, Weak};
use std::time::{Duration, Instant};

use counterfoil::outbox::DestinationStatus;

use super::{Console, lock};
use crate::operations::status::Status;

pub(super) const KEPT: Duration = Duration::from_secs(3600);
/// How often it looks while nobody else does.
const UNWATCHED_STEP: Duration = Duration::from_secs(10);
/// However many people look, this bounds the samples.
const SHORTEST_STEP: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(super) struct History(Mutex<VecDeque<Sample>>);

#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) at: Instant,
    pub(super) backlog: f64,
    pub(super) oldest_seconds: f64,
    /// Events a second since the sample before, if there is one.
    pub(super) rate: Option<f64>,
    passed: u64,
}

impl History {
    /// Takes the status as it is at `at`, and returns the samples up to it.
    pub(super) fn add(&self, status: &Status, at: Instant) -> Vec<Sample> {
        let lanes = status.destinations.iter();
        let passed = match status.source {
            Some(_) => lanes.clone().map(passed).sum(),
            None => status.trail.as_ref().map_or(0, |trail| trail.size),
        };
        let mut sample = Sample {
            at,
            backlog: lanes.clone().map(DestinationStatus::undelivered).sum::<u64>() as f64,
            oldest_seconds: lanes
                .filter_map(|lane| lane.oldest_pending_seconds)
                .fold(0.0, f64::max),
            rate: None,
            passed,
        };
        let mut samples = lock(&self.0);
        match samples.back().copied() {
            Some(last) if at - last.at < SHORTEST_STEP => {
                return samples
                    .iter()
                    .copied()
                    .chain([Sample { rate: last.rate, ..sample }])
                    .collect();
            }
            Some(last) => {
                let gained = passed.saturating_sub(last.passed);
                sample.rate = Some(gained as f64 / (at - last.at).as_secs_f64());
            }
            None => {}
        }
        samples.retain(|sample| at - sample.at <= KEPT);
        samples.push_back(sample);
        samples.iter().copied().collect()
    }
}

/// The events that a destination is done with. It comes from the database, and so counts every relay's work.
fn passed(lane: &DestinationStatus) -> u64 {
    let parked = lane.undelivered() - lane.pending + lane.discarded;
    lane.position.saturating_sub(lane.skipped + parked)
}

/// Runs until the console is gone. The charts have a gap where the database was down.
pub(super) async fn sample(console: Weak<Console>) {
    while let Some(console) = console.upgrade() {
        if let Ok(status) = console.shared.readings.status().await {
            console.history.add(&status, Instant::now());
        }
        drop(console);
        tokio::time::sleep(UNWATCHED_STEP).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_bounded_however_often_it_is_asked() {
        let (history, start) = (History::default(), Instant::now());
        let status = Status::default();
        let lengths = (0..8000)
            .map(|half| history.add(&status, start + Duration::from_millis(500 * half)).len());
        assert_eq!(lengths.max(), Some(2402));
    }
}
