//! Deleting batches together with their events.

use std::collections::BTreeMap;
use std::time::Duration;

use super::batches::COLUMNS;
use super::sql::{Value, sql};
use super::{Batch, Seqs, Session};
use crate::Result;

/// How far one cursor lets pruning go.
#[derive(sqlx::FromRow)]
pub(crate) struct Bound {
    pub(crate) destination: String,
    pub(crate) topic: String,
    pub(crate) position: i64,
    pub(crate) confirmed: i64,
    /// The last position that it passed longer ago than the retention.
    pub(crate) expired_to: i64,
}

#[derive(sqlx::FromRow)]
pub(crate) struct Candidate {
    #[sqlx(flatten)]
    pub(crate) batch: Batch,
    /// One of its events is parked, was settled within the retention, or awaits its confirmation or receipt.
    pub(crate) kept: bool,
}

impl Session {
    /// Orders pruning with whatever makes new use of old events: a new cursor or a replay.
    /// Take it before any destination's lock.
    pub(crate) async fn lock_pruning(&mut self) -> Result<()> {
        self.lock("prune").await
    }

    /// For each topic, the position that pruning has reached. It may have kept batches on the way.
    pub(crate) async fn pruned_to(&mut self) -> Result<BTreeMap<String, i64>> {
        let rows: Vec<(String, i64)> =
            self.all(sql!("SELECT topic, pruned_to FROM counterfoil.topics")).await?;
        Ok(rows.into_iter().collect())
    }

    pub(crate) async fn bounds(
        &mut self,
        retention: Duration,
        topic: Option<&str>,
    ) -> Result<Vec<Bound>> {
        let select = sql!(
            "SELECT destination, topic, position,
               CASE WHEN confirmed > skipped_to THEN confirmed ELSE skipped_to END AS confirmed, coalesce((
               SELECT m.position - 1 FROM counterfoil.marks m
               WHERE m.destination = c.destination AND m.topic = c.topic AND m.at_us > counterfoil.now() - ?
               ORDER BY m.at_us LIMIT 1), position) AS expired_to
             FROM counterfoil.cursors c WHERE true",
            retention,
        );
        self.all(select.and("topic = ?", topic)).await
    }

    /// The first batches that end after `after` and at or before `upto`: up to 3,000 events.
    pub(crate) async fn candidates(
        &mut self,
        topic: &str,
        after: i64,
        upto: i64,
        retention: Duration,
        confirming: &[String],
    ) -> Result<Vec<Candidate>> {
        self.all(sql!(COLUMNS).then(sql!(
            ", (SELECT 1 FROM counterfoil.parked p
                WHERE p.topic = b.topic AND p.position BETWEEN b.first_position AND b.last_position
                  AND (p.state NOT IN ('delivered', 'discarded') OR p.updated_us > counterfoil.now() - ?
                       OR (p.state = 'delivered' AND NOT p.confirmed AND p.destination || '' IN ?))
                LIMIT 1) IS NOT NULL
               OR EXISTS (SELECT 1 FROM counterfoil.due_receipts) AND (
                 SELECT 1 FROM counterfoil.events e WHERE e.seq BETWEEN b.low_seq AND b.high_seq AND (
                   SELECT 1 FROM counterfoil.due_receipts d WHERE d.batch = substr(e.id, 1, 32) LIMIT 1) = 1
                 LIMIT 1) IS NOT NULL AS kept
             FROM counterfoil.batches b
             WHERE topic = ? AND last_position > ? AND last_position <= ?
               AND last_position <= 2000 + (SELECT min(last_position) FROM counterfoil.batches WHERE topic = ? AND last_position > ?)
             ORDER BY last_position",
            retention,
            Value::list(confirming),
            topic,
            after,
            upto,
            topic,
            after,
        )))
        .await
    }

    /// Deletes a run of batches of one topic that has no other batch inside it.
    pub(crate) async fn delete_batches(&mut self, run: &[&Batch]) -> Result<()> {
        let (Some(first), Some(last)) = (run.first(), run.last()) else { return Ok(()) };
        let (topic, from, upto) = (&first.topic, first.first_position, last.last_position);
        let mut seqs = Vec::new();
        for batch in run {
            seqs.extend(batch.members()?.map(|(_, seq)| seq));
        }
        seqs.sort_unstable();
        let events =
            sql!("DELETE FROM counterfoil.events WHERE ").then(Seqs::Exactly(&seqs).condition());
        self.execute(events.then(sql!(
            "; DELETE FROM counterfoil.batches WHERE topic = ? AND last_position BETWEEN ? AND ?;
             DELETE FROM counterfoil.parked WHERE topic = ? AND position BETWEEN ? AND ?",
            topic,
            from,
            upto,
            topic,
            from,
            upto,
        )))
        .await?;

        // A mark goes when every event that it covers has gone.
        let kept_to = sql!(
            "SELECT max(last_position) FROM counterfoil.batches WHERE topic = ? AND last_position < ?",
            topic,
            from
        );
        let kept_to = self.number(kept_to).await?.unwrap_or(0);
        let destinations: Vec<String> = self
            .column(sql!("SELECT destination FROM counterfoil.cursors WHERE topic = ?", topic))
            .await?;
        for destination in &destinations {
            self.execute(sql!(
                "DELETE FROM counterfoil.marks WHERE destination = ? AND topic = ? AND position > ?
                   AND position < (SELECT max(position) FROM counterfoil.marks WHERE destination = ? AND topic = ? AND position <= ?)",
                destination,
                topic,
                kept_to,
                destination,
                topic,
                upto + 1,
            ))
            .await?;
        }
        Ok(())
    }

    pub(crate) async fn set_pruned_to(&mut self, topic: &str, position: i64) -> Result<()> {
        self.execute(sql!(
            "UPDATE counterfoil.topics SET pruned_to = ? WHERE topic = ? AND pruned_to < ?",
            position,
            topic,
            position
        ))
        .await
    }
}
