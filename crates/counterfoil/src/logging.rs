//! Keeping the log short: an outage is two lines, and what can happen for each event is a few lines a minute.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::sync::lock;

const WINDOW: Duration = Duration::from_secs(60);
const LINES_PER_WINDOW: u32 = 3;

/// Lets a few lines through in each minute.
#[derive(Debug, Default)]
pub(crate) struct Throttle(Mutex<Window>);

#[derive(Debug, Default)]
struct Window {
    began: Option<Instant>,
    lines: u32,
    untold: usize,
}

impl Throttle {
    /// Notes that something happened `count` times. If a line may be logged, gives the count since the last one.
    pub(crate) fn admit(&self, count: usize) -> Option<usize> {
        (count > 0).then(|| self.admit_at(count, Instant::now()))?
    }

    fn admit_at(&self, count: usize, now: Instant) -> Option<usize> {
        let mut window = lock(&self.0);
        if window.began.is_none_or(|began| now - began >= WINDOW) {
            (window.began, window.lines) = (Some(now), 0);
        }
        window.untold += count;
        (window.lines < LINES_PER_WINDOW).then(|| {
            window.lines += 1;
            std::mem::take(&mut window.untold)
        })
    }
}

/// Tells when to log the start and the end of an outage, also of one that keeps coming back.
#[derive(Debug, Default)]
pub(crate) struct OutageLog {
    told_at: Option<Instant>,
    starts: Throttle,
}

impl OutageLog {
    /// Call it at each failure. A start that was throttled is told later, if the outage lasts.
    pub(crate) fn starts(&mut self) -> bool {
        let starts = self.told_at.is_none() && self.starts.admit(1).is_some();
        if starts {
            self.told_at = Some(Instant::now());
        }
        starts
    }

    /// Call it at each success. It gives the seconds since a start that was told.
    pub(crate) fn ends(&mut self) -> Option<f64> {
        self.told_at.take().map(|since| since.elapsed().as_millis() as f64 / 1e3)
    }
}

/// A database's outage, which all the tasks on it meet and only one logs.
#[derive(Default)]
pub(crate) struct SharedOutageLog {
    log: OutageLog,
    began: Option<Instant>,
    ended: Option<Instant>,
    /// When a session last ended well. A task can succeed without one, which says nothing of the database.
    pub(crate) worked: Option<Instant>,
}

impl SharedOutageLog {
    /// A statement that succeeded just before an outage may be heard of this long into it.
    const OVERLAP: Duration = Duration::from_secs(2);
    /// One that was sent during an outage may time out this long after it.
    const AFTERMATH: Duration = Duration::from_secs(15);

    /// Whether a task's failure is news. It is not if the task has had no success since the last outage began.
    pub(crate) fn starts(&mut self, last_success: Option<Instant>) -> bool {
        let is_same = self.ended.is_none_or(|ended| ended.elapsed() < Self::AFTERMATH)
            && self.began.is_some_and(|began| {
                let apart =
                    (began + Self::OVERLAP).min(self.ended.unwrap_or(began + Self::OVERLAP));
                last_success.min(self.worked).is_none_or(|success| success < apart)
            });
        if is_same {
            return false;
        }
        // One task that always fails, as for want of a privilege, must not hide an outage.
        self.log.ends();
        let starts = self.log.starts();
        if starts {
            (self.began, self.ended) = (Some(Instant::now()), None);
        }
        starts
    }

    /// Call it when a task that was failing succeeds.
    pub(crate) fn ends(&mut self) -> Option<f64> {
        self.log.ends().inspect(|_| self.ended = Some(Instant::now()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_throttle_keeps_back_is_counted_in_its_next_line() {
        let (throttle, now) = (Throttle::default(), Instant::now());
        let lines: Vec<_> = (0..1000).filter_map(|_| throttle.admit_at(1, now)).collect();
        assert_eq!(lines, [1, 1, 1]);
        assert_eq!(throttle.admit_at(3, now + WINDOW), Some(1000));
    }

    #[test]
    fn an_outage_that_flaps_is_told_a_few_times_and_each_start_has_its_end() {
        let mut log = OutageLog::default();
        let told = (0..1000).map(|_| (log.starts(), log.starts(), log.ends().is_some()));
        let told: Vec<_> = told.filter(|told| *told != (false, false, false)).collect();
        assert_eq!(told, [(true, false, true); 3]);
    }

    #[test]
    fn tasks_share_an_outage_but_one_that_always_fails_hides_none() {
        let (mut log, before) = (SharedOutageLog::default(), Instant::now());
        assert!(log.starts(None));
        assert!(!log.starts(None) && !log.starts(Some(before)));
        let later = Some(Instant::now() + SharedOutageLog::OVERLAP);
        assert!(!log.starts(later), "a success that did not need the database");
        log.worked = later;
        assert!(log.starts(later));
        assert!(log.ends().is_some() && log.ends().is_none());
        assert!(!log.starts(Some(before)), "a statement of the outage timed out after it");
        assert!(log.starts(Some(Instant::now())), "a second outage");
    }
}
