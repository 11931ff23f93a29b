//! The lease that makes one instance of a consumer its only reader.
//!
//! A batch is in order if its reader owned the lease from its rewind until the batch arrived.
//! It may then be finished whoever owns the lease: the next owner gets the same events in the
//! same order, and the claims decide who applies each.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::relay::new_owner;
use crate::sync::lock;
use crate::{Database, Result};

/// Longer than a receive, so that a dead owner's last one has ended before another rewinds.
const TERM: Duration = Duration::from_secs(5);
pub(super) const RENEW_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Lease {
    database: Database,
    consumer: String,
    state: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// New at each takeover, so that finding it in the database shows that nobody came between.
    owner: Option<String>,
    /// Since when work has waited for an owner whose lease has run out.
    neglected: Option<Instant>,
}

impl Lease {
    pub(super) fn new(database: &Database, consumer: &str) -> Lease {
        Lease { database: database.clone(), consumer: consumer.to_owned(), state: Mutex::default() }
    }

    /// Whether this is still the owner. With `renew`, it stays so for some seconds.
    pub(super) async fn is_held(&self, renew: bool) -> Result<bool> {
        let Some(owner) = lock(&self.state).owner.clone() else { return Ok(false) };
        let mut session = self.database.session().await?;
        let row = session.consumer(&self.consumer).await?;
        let Some(row) = row.filter(|row| row.owner.as_ref() == Some(&owner)) else {
            return Ok(false);
        };
        let is_fresh = row.lease_left_us > (TERM - RENEW_EVERY).as_micros() as i64;
        Ok(!renew || is_fresh || session.renew_consumer(&self.consumer, &owner, TERM).await?)
    }

    /// Takes the lease if it is free.
    ///
    /// On SQLite an idle owner lets its lease run out, so that it need not write. There it
    /// counts as gone only once it has left work undone for a whole term.
    pub(super) async fn take(&self, has_work: impl Future<Output = Result<bool>>) -> Result<bool> {
        let neglected = lock(&self.state).neglected.take();
        let row = self.database.session().await?.consumer(&self.consumer).await?;
        if let Some(row) = row.filter(|row| row.owner.is_some()) {
            if row.lease_left_us > 0 {
                return Ok(false);
            }
            if self.database.has_one_writer() {
                let since = has_work.await?.then(|| neglected.unwrap_or_else(Instant::now));
                lock(&self.state).neglected = since;
                if since.is_none_or(|since| since.elapsed() < TERM) {
                    return Ok(false);
                }
            }
        }
        let owner = new_owner();
        let taken =
            self.database.session().await?.take_consumer(&self.consumer, &owner, TERM).await?;
        *lock(&self.state) = Held { owner: taken.then_some(owner), neglected: None };
        Ok(taken)
    }

    pub(super) async fn release(&self) -> Result<()> {
        let Some(owner) = lock(&self.state).owner.take() else { return Ok(()) };
        self.database.session().await?.release_consumer(&self.consumer, &owner).await
    }
}
