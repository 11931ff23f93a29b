//! The record of what operators have done.

use super::Session;
use super::sql::sql;
use crate::Result;

#[derive(sqlx::FromRow)]
pub(crate) struct ActionRow {
    pub(crate) number: i64,
    pub(crate) at_us: i64,
    pub(crate) operator: String,
    pub(crate) action: String,
    pub(crate) destination: String,
    pub(crate) details: String,
}

impl Session {
    pub(crate) async fn record_action(
        &mut self,
        operator: &str,
        action: &str,
        destination: &str,
        details: &str,
    ) -> Result<()> {
        self.execute(sql!(
            "INSERT INTO counterfoil.actions (at_us, operator, action, destination, details)
             VALUES (counterfoil.now(), ?, ?, ?, ?)",
            operator,
            action,
            destination,
            details,
        ))
        .await
    }

    /// Newest first.
    pub(crate) async fn actions(
        &mut self,
        before: Option<i64>,
        limit: usize,
    ) -> Result<Vec<ActionRow>> {
        let statement =
            sql!("SELECT * FROM counterfoil.actions WHERE true").and("number < ?", before);
        self.all(statement.then(sql!(" ORDER BY number DESC LIMIT ?", limit))).await
    }
}
