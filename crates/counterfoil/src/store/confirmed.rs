//! What a trail has confirmed: a second cursor, and a flag on the rows that were delivered after being parked.

use super::parked::COLUMNS;
use super::sql::{Sql, Value, sql};
use super::{ParkedRow, Session};
use crate::Result;

/// As the partial index says it.
fn unconfirmed((destination, topic): (&str, &str)) -> Sql {
    sql!(
        "state = 'delivered' AND confirmed = false AND destination = ? AND topic = ?",
        destination,
        topic
    )
}

impl Session {
    pub(crate) async fn unconfirmed_rows(
        &mut self,
        lane: (&str, &str),
        after: i64,
        limit: usize,
    ) -> Result<Vec<ParkedRow>> {
        self.all(sql!(COLUMNS).then(unconfirmed(lane)).then(sql!(
            " AND position > ? ORDER BY position LIMIT ?",
            after,
            limit
        )))
        .await
    }

    /// How many there are, up to `limit`, and when the oldest of those was first owed.
    pub(crate) async fn count_unconfirmed_rows(
        &mut self,
        lane: (&str, &str),
        limit: usize,
    ) -> Result<(i64, Option<i64>)> {
        let rows = sql!(
            "SELECT count(*), min(at_us) FROM (SELECT CASE WHEN resend = 0 THEN updated_us ELSE since_us END AS at_us FROM counterfoil.parked WHERE "
        );
        Ok(self
            .first(rows.then(unconfirmed(lane)).then(sql!(" LIMIT ?) p", limit)))
            .await?
            .unwrap_or_default())
    }

    pub(crate) async fn confirm(
        &mut self,
        (destination, topic): (&str, &str),
        upto: i64,
        rows: &[i64],
    ) -> Result<()> {
        self.execute(sql!(
            "UPDATE counterfoil.cursors SET confirmed = ? WHERE destination = ? AND topic = ? AND confirmed < ? AND position >= ?;
             UPDATE counterfoil.parked SET confirmed = true WHERE topic = ? AND position IN ? AND destination = ?",
            upto,
            destination,
            topic,
            upto,
            upto,
            topic,
            Value::list(rows.iter().copied()),
            destination,
        ))
        .await
    }
}
