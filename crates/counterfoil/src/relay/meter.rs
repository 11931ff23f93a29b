//! What one process has sent to each destination: counts and latencies, and the log lines about them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use super::scheduler::Progress;
use super::sender::Answer;
use crate::event::State;
use crate::logging::{OutageLog, Throttle};
use crate::store::Ticket;
use crate::sync::lock;
use crate::transport::Outcome;

const LATENCY_BOUNDS_US: [i64; 17] = [
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    5_000_000,
    15_000_000,
    60_000_000,
    300_000_000,
    3_600_000_000,
    i64::MAX,
];

/// Reads a [`Relay`](super::Relay)'s counts, also while it runs. It needs no database, and is cheap to clone.
///
/// ```
/// # #[tokio::main] async fn main() -> counterfoil::Result<()> {
/// # let folder = tempfile::tempdir().unwrap();
/// # let database = counterfoil::Database::connect(&format!("sqlite://{}/app.db", folder.path().display())).await?;
/// # database.migrate(&counterfoil::Setup::new()).await?;
/// # use counterfoil::relay::{Relay, Settings};
/// # use counterfoil::trail::Trail;
/// let relay = Relay::new(&database).destination("audit", Settings::new(["audit"]), Trail::new(&database))?;
/// let meter = relay.meter();
/// relay.outbox().import([Ok(counterfoil::Event::new("task.approved"))]).await?;
/// relay.run_until_idle().await?;
/// assert_eq!(meter.read()["audit"].delivered, 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Meter(pub(super) Vec<Arc<Recorder>>);

/// What one relay has sent to one destination. An event is counted each time that it is sent.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Counts {
    /// Events that were acknowledged.
    pub delivered: u64,
    /// Events that failed and may be tried again.
    pub failed: u64,
    /// Events that were rejected for good.
    pub rejected: u64,
    /// Events that met an outage.
    pub unavailable: u64,
    /// Events that the destination postponed.
    pub deferred: u64,
    /// Acknowledged events that never reached the trail, and were queued again.
    pub resent: u64,
    /// The time from staging to acknowledgement, replays and resends aside: upper bounds in seconds,
    /// the last of them infinite, each with the events that fall between it and the one before.
    pub latency: Vec<(f64, u64)>,
    /// The sum of those times.
    pub latency_seconds: f64,
}

impl Meter {
    /// The counts of each destination, since the relay was made.
    pub fn read(&self) -> BTreeMap<String, Counts> {
        let counts = |recorder: &Recorder| lock(&recorder.state).counts.clone();
        self.0.iter().map(|recorder| (recorder.destination.clone(), counts(recorder))).collect()
    }
}

/// One destination's part of a [`Meter`]. It outlives the shifts, so that a reload does not log an outage twice.
#[derive(Debug)]
pub(super) struct Recorder {
    destination: String,
    state: Mutex<Recorded>,
    failing: Throttle,
    stuck: Throttle,
    lost: Throttle,
    pub(super) deleted: Throttle,
}

#[derive(Debug)]
struct Recorded {
    counts: Counts,
    /// How far the database's clock, which times the staging, is ahead of this process's.
    skew_us: i64,
    outage: OutageLog,
}

impl Recorder {
    pub(super) fn new(destination: &str) -> Arc<Recorder> {
        let seconds = |bound| if bound == i64::MAX { f64::INFINITY } else { bound as f64 / 1e6 };
        let counts = Counts {
            delivered: 0,
            failed: 0,
            rejected: 0,
            unavailable: 0,
            deferred: 0,
            resent: 0,
            latency: LATENCY_BOUNDS_US.map(|bound| (seconds(bound), 0)).into(),
            latency_seconds: 0.0,
        };
        Arc::new(Recorder {
            destination: destination.to_owned(),
            state: Mutex::new(Recorded { counts, skew_us: 0, outage: OutageLog::default() }),
            failing: Throttle::default(),
            stuck: Throttle::default(),
            lost: Throttle::default(),
            deleted: Throttle::default(),
        })
    }

    /// The database's clock showed `now_us` at some time within `asked`. The skew moves only as far as that proves.
    pub(super) fn set_clock(&self, now_us: i64, asked: &Range<Timestamp>) {
        let skew_us = &mut lock(&self.state).skew_us;
        *skew_us = (*skew_us)
            .max(now_us - asked.end.as_microsecond())
            .min(now_us - asked.start.as_microsecond());
    }

    pub(super) fn sent<'a>(&self, tickets: impl Iterator<Item = &'a Ticket>, answer: &Answer) {
        let Recorded { counts, skew_us, .. } = &mut *lock(&self.state);
        let Ok(outcomes) = answer else { return counts.failed += tickets.count() as u64 };
        let now_us = Timestamp::now().as_microsecond() + *skew_us;
        for (ticket, outcome) in tickets.zip(outcomes) {
            *match outcome {
                Outcome::Delivered => &mut counts.delivered,
                Outcome::Retry { .. } => &mut counts.failed,
                Outcome::Reject { .. } => &mut counts.rejected,
                Outcome::Unavailable { .. } => &mut counts.unavailable,
                Outcome::Defer { .. } => &mut counts.deferred,
                Outcome::Suspect | Outcome::Skipped => continue,
            } += 1;
            if matches!(outcome, Outcome::Delivered) && ticket.resend == 0 {
                let took_us = now_us.saturating_sub(ticket.since_us).max(0);
                counts.latency[LATENCY_BOUNDS_US.partition_point(|&bound| bound < took_us)].1 += 1;
                counts.latency_seconds += took_us as f64 / 1e6;
            }
        }
    }

    /// Logs the start or the end of an outage. Call it after each answer.
    pub(super) fn outage(&self, error: Option<&str>) {
        let (destination, log) = (&*self.destination, &mut lock(&self.state).outage);
        if error.is_some() {
            if log.starts() {
                tracing::warn!(destination, error, "unavailable; its events wait");
            }
        } else if let Some(after_seconds) = log.ends() {
            tracing::info!(destination, after_seconds, "available again");
        }
    }

    /// Logs that a save has left events for a retry or for an operator.
    pub(super) fn saved(&self, progress: &[Progress]) {
        let parkings = progress.iter().flat_map(|progress| &progress.parkings);
        let mut failing =
            parkings.clone().filter(|parking| parking.state == State::RetryableFailure);
        if let Some(events) = self.failing.admit(failing.clone().count()) {
            tracing::warn!(
                destination = self.destination,
                events,
                error = failing.next_back().and_then(|parking| parking.error.as_deref()),
                "events failed, and will be tried again"
            );
        }
        let mut stuck =
            parkings.filter(|parking| matches!(parking.state, State::Failed | State::DeadLettered));
        if let Some(events) = self.stuck.admit(stuck.clone().count()) {
            tracing::error!(
                destination = self.destination,
                events,
                error = stuck.next_back().and_then(|parking| parking.error.as_deref()),
                "events need an operator; see `counterfoil status`"
            );
        }
    }

    /// Counts and logs the resend of these positions.
    pub(super) fn resent(&self, topic: &str, positions: &[i64]) {
        lock(&self.state).counts.resent += positions.len() as u64;
        if let Some(events) = self.lost.admit(positions.len()) {
            tracing::warn!(
                destination = self.destination,
                topic,
                events,
                first_position = positions.first(),
                last_position = positions.last(),
                "acknowledged events never reached the trail; sending them again"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latency_is_by_the_clock_of_the_database_and_leaves_out_resends() {
        for skew_us in [-600_000_000, 0, 600_000_000] {
            let (recorder, now) = (Recorder::new("out"), Timestamp::now());
            let now_us = now.as_microsecond() + skew_us;
            recorder.set_clock(now_us, &(now..now));
            let ticket = Ticket { since_us: now_us - 20_000_000, ..Ticket::default() };
            let tickets = [ticket, Ticket { resend: 7, ..ticket }, ticket];
            let outcomes = vec![Outcome::Delivered, Outcome::Delivered, Outcome::retry("no")];
            recorder.sent(tickets.iter(), &Ok(outcomes));
            let Counts { delivered, failed, mut latency, .. } =
                Meter(vec![recorder]).read()["out"].clone();
            latency.retain(|&(_, events)| events > 0);
            assert_eq!((delivered, failed, latency), (2, 1, vec![(60.0, 1)]));
        }
    }
}
