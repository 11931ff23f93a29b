//! Verifying the trail in the background while somebody looks at the console, one run at a time.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use counterfoil::trail::Verification;
use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinHandle;

use super::lock;
use crate::http::Access;

const SHORTEST_REST: Duration = Duration::from_secs(10);
/// It rests this many times as long as it ran, so an open console costs the database little.
const REST_FACTOR: u32 = 30;
/// A page waits this long for a run that it started, which is enough for a small trail.
const PATIENCE: Duration = Duration::from_millis(400);
/// While the next run is under way, an older result than this no longer earns a badge.
const FRESH: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Default)]
pub(super) struct Verifier(Arc<Mutex<Verifying>>);

#[derive(Clone, Default)]
pub(super) struct Verifying {
    /// While one runs: how many records are done, and of how many.
    pub(super) progress: Option<(u64, u64)>,
    /// The last run that came to a result.
    pub(super) last: Option<Arc<Run>>,
    /// Why the run after that came to none.
    pub(super) error: Option<String>,
    rests_until: Option<Instant>,
    /// A run was asked for while one was under way, which may be past the record in question.
    is_wanted_again: bool,
}

pub(super) struct Run {
    pub(super) found: Verification,
    /// The events that were sent or overtaken, and had not arrived.
    pub(super) missing: u64,
    pub(super) at: Timestamp,
    pub(super) took: Duration,
}

impl Verifier {
    /// How things stand. It starts a run if the last has rested. `access` must read every tenant.
    pub(super) async fn look(&self, access: &Access) -> Verifying {
        if let Some(run) = self.start(access) {
            _ = tokio::time::timeout(PATIENCE, run).await;
        }
        lock(&self.0).clone()
    }

    fn start(&self, access: &Access) -> Option<JoinHandle<()>> {
        let mut state = lock(&self.0);
        if state.progress.is_some() || state.rests_until > Some(Instant::now()) {
            return None;
        }
        state.progress = Some((0, 0));
        Some(tokio::spawn(self.clone().run(access.clone())))
    }

    /// Starts a run now, or at the first look after the one that is under way.
    pub(super) fn hurry(&self, access: &Access) {
        let mut state = lock(&self.0);
        (state.rests_until, state.is_wanted_again) = (None, state.progress.is_some());
        drop(state);
        self.start(access);
    }

    /// A page has met a bad record. That is news unless the last run found damage too.
    pub(super) fn doubt(&self, access: &Access) {
        let is_news = lock(&self.0).last.as_ref().is_none_or(|last| last.found.intact);
        if is_news && access.reads_all().is_ok() {
            self.hurry(access);
        }
    }

    async fn run(self, access: Access) {
        let started = Instant::now();
        let progress = |done, total| lock(&self.0).progress = Some((done, total));
        let report = access.verify(progress).await;
        let mut state = lock(&self.0);
        let rest = SHORTEST_REST.max(started.elapsed() * REST_FACTOR);
        // "Empty" is soon untrue, and cheap to check again.
        let was_empty = report.as_ref().is_ok_and(|report| report.integrity.records == 0);
        let goes_on = std::mem::take(&mut state.is_wanted_again) || was_empty;
        state.rests_until = (!goes_on).then(|| Instant::now() + rest);
        (state.progress, state.error) = (None, None);
        match report {
            Ok(report) => {
                let run = Run {
                    missing: report.completeness.map_or(0, |completeness| completeness.missing),
                    found: report.integrity,
                    at: Timestamp::now(),
                    took: started.elapsed(),
                };
                state.last = Some(run.into());
            }
            Err(problem) => state.error = Some(problem.detail),
        }
    }
}

impl Verifying {
    pub(super) fn found(&self) -> Option<&Verification> {
        self.last.as_ref().map(|last| &last.found)
    }

    /// The tone and the label of the trail's badge.
    pub(super) fn badge(&self) -> (&'static str, &'static str) {
        let is_fresh =
            self.last.as_ref().is_some_and(|last| last.at.duration_until(Timestamp::now()) < FRESH);
        match (self.found(), &self.error) {
            (Some(found), _) if !found.intact => ("bad", "Altered"),
            (_, Some(_)) => ("warn", "Unchecked"),
            (Some(found), None) if found.records == 0 => ("idle", "Empty"),
            (Some(_), None) if is_fresh || self.progress.is_none() => ("good", "Verified"),
            _ => ("busy", "Verifying"),
        }
    }
}
