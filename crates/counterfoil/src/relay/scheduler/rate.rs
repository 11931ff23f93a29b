//! `max_rate`: a bucket that holds a twentieth of a second's events.

use std::time::Duration;

pub(super) struct Rate {
    per_second: f64,
    tokens: f64,
    counted_at: Duration,
}

impl Rate {
    pub(super) fn new(per_second: f64) -> Rate {
        Rate { per_second, tokens: 1.0, counted_at: Duration::ZERO }
    }

    pub(super) fn allows(&mut self, now: Duration) -> usize {
        let earned = now.saturating_sub(self.counted_at).as_secs_f64() * self.per_second;
        self.tokens = (self.tokens + earned).min(1.0 + self.per_second / 20.0);
        self.counted_at = now;
        self.tokens as usize
    }

    pub(super) fn spend(&mut self, events: usize) {
        self.tokens -= events as f64;
    }

    pub(super) fn refund(&mut self, events: usize) {
        self.tokens += events as f64;
    }

    pub(super) fn next_event(&self) -> Duration {
        // The microsecond keeps rounding from waking the caller just too early, for ever.
        self.counted_at
            + Duration::from_secs_f64((1.0 - self.tokens).max(0.0) / self.per_second)
            + Duration::from_micros(1)
    }
}
