//! How a consumer runs its handler, and how it retries.

use std::time::Duration;

use super::State;
use crate::store::Standing;
use crate::trouble::backoff;
use crate::{Error, Result};

/// How a [`Consumer`](super::Consumer) runs its handler.
///
/// ```
/// use counterfoil::inbox::Settings;
///
/// let settings = Settings { max_attempts: 5, ..Settings::default() };
/// ```
#[derive(Clone, Debug)]
pub struct Settings {
    /// The most handlers at once, each for another entity. The default is 4. On SQLite it is always 1.
    pub concurrency: usize,
    /// How long a handler may take before it is dropped and counts as failed. The default is 15 s.
    pub timeout: Duration,
    /// How often an event's handler may fail before it waits for an operator. The default is 20.
    pub max_attempts: u32,
    /// The first wait before a retry; each later one is twice as long. The default is 1 s.
    pub base_delay: Duration,
    /// Where the doubling stops. The default is 5 min.
    pub max_delay: Duration,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            concurrency: 4,
            timeout: Duration::from_secs(15),
            max_attempts: 20,
            base_delay: Duration::from_secs(1),
            max_delay: Duration::from_secs(300),
        }
    }
}

impl Settings {
    pub(super) fn check(&self) -> Result<()> {
        let (shortest, day) = (Duration::from_millis(1), Duration::from_secs(86_400));
        let broken = if !(1..=1000).contains(&self.concurrency) {
            "`concurrency` must be from 1 to 1000"
        } else if !(shortest..=day).contains(&self.timeout) {
            "`timeout` must be from 1ms to 1d"
        } else if self.max_attempts == 0 {
            "`max_attempts` must be at least 1"
        } else if !(shortest..=self.max_delay).contains(&self.base_delay) {
            "`base_delay` must be from 1ms to `max_delay`"
        } else {
            return Ok(());
        };
        Err(Error::config(broken))
    }

    /// Where an event stands after its `attempts`th failure.
    pub(super) fn after_failure(&self, attempts: i64, reason: String) -> Standing {
        let delay = (attempts < self.max_attempts.into())
            .then(|| backoff(self.base_delay, self.max_delay, attempts));
        let state = if delay.is_some() { State::RetryableFailure } else { State::DeadLettered };
        Standing { state, attempts, delay, reason }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_its_cap_and_then_attempts_run_out() {
        let settings = Settings { max_attempts: 5000, ..Settings::default() };
        let seconds = [1, 2, 3, 10, 4999, 5000]
            .map(|attempts| settings.after_failure(attempts, String::new()).delay)
            .map(|delay| delay.map(|delay| delay.as_secs()));
        assert_eq!(seconds, [Some(1), Some(2), Some(4), Some(300), Some(300), None]);
    }
}
