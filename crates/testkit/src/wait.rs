//! Waiting for a condition, with a deadline that a loaded machine can meet.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// Only a failure waits this long.
pub(crate) const DEADLINE: Duration = Duration::from_secs(90);
pub(crate) const POLL: Duration = Duration::from_millis(10);

/// What a check gives [`eventually`]: a `bool`, or an `Option` of what it found.
pub trait Condition {
    /// What the wait returns.
    type Value;

    /// The value, if the condition is met.
    fn met(self) -> Option<Self::Value>;
}

impl Condition for bool {
    type Value = ();

    fn met(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Condition for Option<T> {
    type Value = T;

    fn met(self) -> Option<T> {
        self
    }
}

/// Repeats `check` until it gives `true` or `Some`.
///
/// # Panics
///
/// After 90 seconds, naming `what`, also if a check hangs.
pub async fn eventually<C: Condition>(what: &str, mut check: impl AsyncFnMut() -> C) -> C::Value {
    let polling = async {
        let mut pause = POLL;
        loop {
            if let Some(value) = check().await.met() {
                return value;
            }
            sleep(pause).await;
            pause = (pause * 2).min(POLL * 10);
        }
    };
    let waited = timeout(DEADLINE, polling).await;
    waited.unwrap_or_else(|_| panic!("waited {DEADLINE:?} in vain: {what}"))
}
