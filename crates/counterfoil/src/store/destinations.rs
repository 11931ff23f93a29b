//! Destinations as the database knows them: their leases, cursors and marks.

use std::time::Duration;

use super::sql::{Sql, Value, sql};
use super::{Session, Stamp};
use crate::Result;

#[derive(Clone, Default, sqlx::FromRow)]
pub(crate) struct DestinationRow {
    pub(crate) name: String,
    pub(crate) route: String,
    pub(crate) enabled: bool,
    pub(crate) paused: bool,
    pub(crate) fence: i64,
    pub(crate) unavailable_us: Option<i64>,
    pub(crate) last_error: Option<String>,
    pub(crate) last_error_us: Option<i64>,
    pub(crate) owner: Option<String>,
    pub(crate) lease_left_us: i64,
}

/// What an instance learns of a destination at each heartbeat.
#[derive(Clone, sqlx::FromRow)]
pub(crate) struct LeaseRow {
    pub(crate) name: String,
    pub(crate) owner: Option<String>,
    pub(crate) lease_left_us: i64,
    pub(crate) fence: i64,
    pub(crate) paused: bool,
    /// The sum of its cursors. Another sum than the owner's shows a lost write.
    pub(crate) saved: i64,
    pub(crate) due: bool,
    /// It has delivered events that no trail has confirmed.
    pub(crate) unconfirmed: bool,
    pub(crate) now_us: i64,
}

#[derive(Clone, sqlx::FromRow)]
pub(crate) struct CursorRow {
    pub(crate) destination: String,
    pub(crate) topic: String,
    pub(crate) position: i64,
    pub(crate) skipped_to: i64,
    pub(crate) retries: i64,
    pub(crate) confirmed: i64,
    pub(crate) halted: Option<String>,
}

#[derive(sqlx::FromRow)]
pub(crate) struct Mark {
    pub(crate) position: i64,
    pub(crate) at_us: i64,
    pub(crate) route: Option<String>,
}

fn new_fence() -> i64 {
    // A counter would repeat itself after a restore.
    fastrand::i64(1..)
}

impl Session {
    pub(crate) async fn now_us(&mut self) -> Result<i64> {
        Ok(self.number(sql!("SELECT counterfoil.now()")).await?.unwrap_or(0))
    }

    pub(crate) async fn destinations(&mut self, name: Option<&str>) -> Result<Vec<DestinationRow>> {
        let statement = sql!(
            "SELECT d.*, l.owner, l.until_us - counterfoil.now() AS lease_left_us
             FROM counterfoil.destinations d JOIN counterfoil.leases l ON l.destination = d.name WHERE true"
        );
        self.all(statement.and("name = ?", name).then(sql!(" ORDER BY name"))).await
    }

    /// Orders this transaction with every other that writes a destination's rows.
    pub(crate) async fn lock_destination(&mut self, name: &str) -> Result<Option<DestinationRow>> {
        self.lock(&format!("destination.{name}")).await?;
        Ok(self.destinations(Some(name)).await?.pop())
    }

    pub(crate) async fn put_destination(
        &mut self,
        name: &str,
        route: &str,
        enabled: bool,
    ) -> Result<()> {
        self.execute(sql!(
            "INSERT INTO counterfoil.destinations (name, route, enabled) VALUES (?, ?, ?)
             ON CONFLICT (name) DO UPDATE SET route = excluded.route, enabled = excluded.enabled;
             INSERT INTO counterfoil.leases (destination) VALUES (?) ON CONFLICT DO NOTHING",
            name,
            route,
            enabled,
            name,
        ))
        .await
    }

    /// Makes every write under the old fence fail, and returns the new one.
    pub(crate) async fn raise_fence(&mut self, name: &str) -> Result<i64> {
        let fence = new_fence();
        self.execute(sql!(
            "UPDATE counterfoil.destinations SET fence = ? WHERE name = ?",
            fence,
            name
        ))
        .await?;
        Ok(fence)
    }

    /// Takes the destination's lock, and tells whether an owner that knows this fence and seal may still write.
    pub(crate) async fn still_owns(
        &mut self,
        name: &str,
        fence: i64,
        stamp: Stamp,
    ) -> Result<bool> {
        self.lock(&format!("destination.{name}")).await?;
        let statement = sql!(
            "SELECT fence FROM counterfoil.destinations
             WHERE name = ? AND (SELECT token FROM counterfoil.seals WHERE number = ?) = ?",
            name,
            stamp.number,
            stamp.token,
        );
        Ok(self.number(statement).await? == Some(fence))
    }

    pub(crate) async fn set_paused(&mut self, name: &str, paused: bool) -> Result<()> {
        self.execute(sql!(
            "UPDATE counterfoil.destinations SET paused = ? WHERE name = ?",
            paused,
            name
        ))
        .await
    }

    pub(crate) async fn set_health(
        &mut self,
        name: &str,
        unavailable: bool,
        error: Option<&str>,
    ) -> Result<()> {
        self.execute(sql!(
            "UPDATE counterfoil.destinations
             SET unavailable_us = CASE WHEN ? THEN coalesce(unavailable_us, counterfoil.now()) END,
                 last_error = coalesce(?, last_error),
                 last_error_us = CASE WHEN ? THEN counterfoil.now() ELSE last_error_us END
             WHERE name = ?",
            unavailable,
            error,
            error.is_some(),
            name,
        ))
        .await
    }

    pub(crate) async fn leases(&mut self, names: &[&str]) -> Result<Vec<LeaseRow>> {
        self.all(sql!(
            "SELECT name, owner, until_us - counterfoil.now() AS lease_left_us, fence, paused, counterfoil.now() AS now_us,
               (SELECT CAST(coalesce(sum(position), 0) AS bigint) FROM counterfoil.cursors WHERE destination = name) AS saved,
               coalesce((SELECT min(due_us) FROM counterfoil.parked WHERE destination = name AND due_us IS NOT NULL)
                        <= counterfoil.now(), false) AS due,
               (SELECT 1 FROM counterfoil.cursors c JOIN counterfoil.topics t ON t.topic = c.topic
                WHERE c.destination = name AND (
                  (c.position > c.confirmed AND c.position > c.skipped_to AND c.position > t.pruned_to)
                  OR (SELECT min(p.position) FROM counterfoil.parked p
                      WHERE p.state = 'delivered' AND p.confirmed = false AND p.destination = name AND p.topic = c.topic) IS NOT NULL)
                LIMIT 1) IS NOT NULL AS unconfirmed
             FROM counterfoil.destinations JOIN counterfoil.leases ON destination = name WHERE name IN ?",
            Value::list(names.iter().copied()),
        ))
        .await
    }

    /// Renews or takes the leases that no other owner holds, and returns their names.
    pub(crate) async fn take_leases(
        &mut self,
        names: &[&str],
        owner: &str,
        term: Duration,
    ) -> Result<Vec<String>> {
        self.column(sql!(
            "UPDATE counterfoil.leases SET owner = ?, until_us = counterfoil.now() + ?
             WHERE destination IN ? AND (owner = ? OR until_us <= counterfoil.now()) RETURNING destination",
            owner,
            term,
            Value::list(names.iter().copied()),
            owner,
        ))
        .await
    }

    pub(crate) async fn release_leases(&mut self, owner: &str) -> Result<()> {
        self.execute(sql!(
            "UPDATE counterfoil.leases SET owner = NULL, until_us = 0 WHERE owner = ?",
            owner
        ))
        .await
    }

    pub(crate) async fn cursors(&mut self, destination: Option<&str>) -> Result<Vec<CursorRow>> {
        let statement = sql!("SELECT * FROM counterfoil.cursors WHERE true")
            .and("destination = ?", destination);
        self.all(statement.then(sql!(" ORDER BY destination, topic"))).await
    }

    /// Starts a cursor after `position` or after what is pruned, whichever is later.
    /// Returns where, unless the cursor exists. The caller holds the pruning lock.
    pub(crate) async fn start_cursor(
        &mut self,
        destination: &str,
        topic: &str,
        position: i64,
    ) -> Result<Option<i64>> {
        self.number(sql!(
            "INSERT INTO counterfoil.cursors (destination, topic, position, skipped_to)
             SELECT ?, topic, start, start FROM (
               SELECT topic, CASE WHEN pruned_to > ? THEN pruned_to ELSE ? END AS start
               FROM counterfoil.topics WHERE topic = ?) t WHERE true
             ON CONFLICT DO NOTHING RETURNING position",
            destination,
            position,
            position,
            topic,
        ))
        .await
    }

    /// Returns false if the cursor is not where its owner left it.
    pub(crate) async fn move_cursor(&mut self, cursor: &CursorRow, from: i64) -> Result<bool> {
        let statement = sql!(
            "UPDATE counterfoil.cursors SET position = ?, retries = ?, halted = ?
             WHERE destination = ? AND topic = ? AND position = ? RETURNING position",
            cursor.position,
            cursor.retries,
            cursor.halted.as_ref(),
            &cursor.destination,
            &cursor.topic,
            from,
        );
        Ok(self.number(statement).await?.is_some())
    }

    /// Notes that the cursor is passing the events from `position` on.
    pub(crate) async fn mark(
        &mut self,
        destination: &str,
        topic: &str,
        position: i64,
        route: Option<&str>,
    ) -> Result<()> {
        self.execute(sql!(
            "INSERT INTO counterfoil.marks VALUES (?, ?, ?, counterfoil.now(), ?) ON CONFLICT DO NOTHING",
            destination,
            topic,
            position,
            route,
        ))
        .await
    }

    /// For each position, the mark that covers it. They come in rising order, each once.
    pub(crate) async fn marks(
        &mut self,
        destination: &str,
        topic: &str,
        positions: &[i64],
    ) -> Result<Vec<Mark>> {
        self.all(sql!(
            "WITH wanted (position) AS (VALUES ?)
             SELECT position, at_us, route FROM counterfoil.marks WHERE destination = ? AND topic = ? AND position IN (
               SELECT (SELECT max(m.position) FROM counterfoil.marks m
                       WHERE m.destination = ? AND m.topic = ? AND m.position <= wanted.position) FROM wanted)
             ORDER BY position",
            Value::rows(positions.iter().map(|&position| [position.into()])),
            destination,
            topic,
            destination,
            topic,
        ))
        .await
    }

    /// Removes a destination's rows, or only those of one topic. Its parked rows go first, by `forget_parked`.
    pub(crate) async fn forget(&mut self, name: &str, topic: Option<&str>) -> Result<()> {
        let mut statement = Sql::default();
        for table in [
            "DELETE FROM counterfoil.cursors",
            "DELETE FROM counterfoil.marks",
            "DELETE FROM counterfoil.tallies",
        ] {
            statement = statement.then(sql!(table)).then(sql!(" WHERE destination = ?", name));
            statement = statement.and("topic = ?", topic).then(sql!(";"));
        }
        if topic.is_none() {
            statement = statement.then(sql!(
                "DELETE FROM counterfoil.leases WHERE destination = ?; DELETE FROM counterfoil.destinations WHERE name = ?",
                name,
                name,
            ));
        }
        self.execute(statement).await
    }
}
