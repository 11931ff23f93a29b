//! Each consumer's counts and lease, and the pruning of its claims.

use std::time::Duration;

use super::Session;
use super::sql::sql;
use crate::Result;

#[derive(sqlx::FromRow)]
pub(crate) struct ConsumerRow {
    pub(crate) name: String,
    pub(crate) duplicates: i64,
    pub(crate) failures: i64,
    pub(crate) owner: Option<String>,
    pub(crate) lease_left_us: i64,
}

const CONSUMERS: &str =
    "SELECT *, until_us - counterfoil.now() AS lease_left_us FROM counterfoil.consumers";

impl Session {
    pub(crate) async fn count_for(
        &mut self,
        consumer: &str,
        duplicates: usize,
        failures: usize,
    ) -> Result<()> {
        if duplicates == 0 && failures == 0 {
            return Ok(());
        }
        self.execute(sql!(
            "INSERT INTO counterfoil.consumers AS c (name, duplicates, failures) VALUES (?, ?, ?)
             ON CONFLICT (name) DO UPDATE
             SET duplicates = c.duplicates + excluded.duplicates, failures = c.failures + excluded.failures",
            consumer,
            duplicates,
            failures,
        ))
        .await
    }

    pub(crate) async fn consumer(&mut self, name: &str) -> Result<Option<ConsumerRow>> {
        self.first(sql!(CONSUMERS).then(sql!(" WHERE name = ?", name))).await
    }

    pub(crate) async fn consumers(&mut self) -> Result<Vec<ConsumerRow>> {
        self.all(sql!(CONSUMERS).then(sql!(" ORDER BY name"))).await
    }

    /// Takes a lease that has run out.
    pub(crate) async fn take_consumer(
        &mut self,
        name: &str,
        owner: &str,
        term: Duration,
    ) -> Result<bool> {
        let taken = self.first::<()>(sql!(
            "INSERT INTO counterfoil.consumers AS c (name, owner, until_us) VALUES (?, ?, counterfoil.now() + ?)
             ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, until_us = excluded.until_us
             WHERE c.until_us <= counterfoil.now() RETURNING 1",
            name,
            owner,
            term,
        ));
        Ok(taken.await?.is_some())
    }

    /// Renews a lease, even one that has run out, unless another has taken it.
    pub(crate) async fn renew_consumer(
        &mut self,
        name: &str,
        owner: &str,
        term: Duration,
    ) -> Result<bool> {
        let renewed = self.first::<()>(sql!(
            "UPDATE counterfoil.consumers SET until_us = counterfoil.now() + ?
             WHERE name = ? AND owner = ? RETURNING 1",
            term,
            name,
            owner,
        ));
        Ok(renewed.await?.is_some())
    }

    pub(crate) async fn release_consumer(&mut self, name: &str, owner: &str) -> Result<()> {
        self.execute(sql!(
            "UPDATE counterfoil.consumers SET owner = NULL, until_us = 0 WHERE name = ? AND owner = ?",
            name,
            owner,
        ))
        .await
    }

    /// Whether the name has ever read or claimed anything.
    pub(crate) async fn knows_consumer(&mut self, name: &str) -> Result<bool> {
        let known = self.first::<()>(sql!(
            "SELECT 1 WHERE EXISTS (SELECT 1 FROM counterfoil.claims WHERE consumer = ?)
                OR EXISTS (SELECT 1 FROM counterfoil.consumers WHERE name = ?)
                OR EXISTS (SELECT 1 FROM counterfoil.horizons WHERE consumer = ?)",
            name,
            name,
            name,
        ));
        Ok(known.await?.is_some())
    }

    /// The time before which claims may go: `age` ago, but not after an event that waits in the inbox,
    /// which could then never be applied.
    pub(crate) async fn next_horizon(&mut self, consumer: &str, age: Duration) -> Result<i64> {
        let wanted = self.number(sql!("SELECT counterfoil.now() - ?", age)).await?.unwrap_or(0);
        let horizon =
            sql!("SELECT before_us FROM counterfoil.horizons WHERE consumer = ?", consumer);
        let horizon = self.number(horizon).await?;
        // SQLite's claims know their time to the millisecond.
        let waiting = sql!(
            "SELECT min(occurred_us) - 1000 FROM counterfoil.inbox WHERE consumer = ? AND state <> 'discarded'",
            consumer,
        );
        let waiting = self.number(waiting.and("occurred_us >= ?", horizon)).await?;
        Ok(wanted.min(waiting.unwrap_or(wanted)).max(horizon.unwrap_or(i64::MIN)))
    }

    /// Moves the horizon, and forgets what was discarded before it. The caller holds the inbox's lock.
    pub(crate) async fn set_horizon(&mut self, consumer: &str, before_us: i64) -> Result<()> {
        self.execute(sql!(
            "INSERT INTO counterfoil.horizons VALUES (?, ?)
             ON CONFLICT (consumer) DO UPDATE SET before_us = excluded.before_us;
             DELETE FROM counterfoil.inbox
             WHERE state = 'discarded' AND consumer = ? AND coalesce(occurred_us, received_us) < ?",
            consumer,
            before_us,
            consumer,
            before_us,
        ))
        .await
    }

    pub(crate) async fn count_claims(&mut self, consumer: &str, before_us: i64) -> Result<u64> {
        let count = self.number(sql!(
            "SELECT count(*) FROM counterfoil.claims WHERE consumer = ? AND occurred_us < ?",
            consumer,
            before_us,
        ));
        Ok(count.await?.unwrap_or(0).unsigned_abs())
    }

    /// Deletes some of the claims from before a committed horizon, and returns how many.
    pub(crate) async fn prune_claims(&mut self, consumer: &str, before_us: i64) -> Result<u64> {
        let deleted = self.all::<()>(sql!(
            "DELETE FROM counterfoil.claims WHERE (consumer, source, id) IN (
               SELECT consumer, source, id FROM counterfoil.claims
               WHERE consumer = ? AND occurred_us < ? ORDER BY occurred_us LIMIT 5000) RETURNING 1",
            consumer,
            before_us,
        ));
        Ok(deleted.await?.len() as u64)
    }
}
