//! The statements of an audited call, which run on the caller's own connection.

use super::changes::{self, Changes, EVENT_FIELDS, PAGE_ROWS, StagedReceipt};
use crate::store::Dialect;
use crate::store::borrowed::Borrowed;
use crate::store::sql::{Sql, Value, sql};
use crate::{Error, Result};

/// A batch in progress.
pub(crate) struct Entered {
    pub(crate) batch: String,
    /// What it replaced on PostgreSQL: JSON of the settings' names and values.
    outer: String,
    /// Its row of the context on SQLite.
    depth: i64,
}

impl Borrowed<'_> {
    /// The statement that starts a transaction of our own.
    pub(crate) async fn own_begin(&mut self) -> Result<&'static str> {
        if self.dialect() == Dialect::Sqlite {
            return Ok("BEGIN IMMEDIATE");
        }
        // PostgreSQL only warns of a second BEGIN, and our COMMIT would end the caller's transaction.
        if self.all::<(bool,)>(sql!("SELECT now() = statement_timestamp()")).await? != [(true,)] {
            return Err(Error::invalid(
                "the connection is in a transaction that sqlx does not know of; start it with `begin`, not with a BEGIN statement",
            ));
        }
        Ok("BEGIN")
    }

    /// Starts a batch under a context, whose fields come in the order of `set_context`'s.
    pub(crate) async fn enter(&mut self, context: [Option<&String>; 7]) -> Result<Entered> {
        let (context, batch) = (Value::list(context), uuid::Uuid::now_v7().simple().to_string());
        if self.dialect() == Dialect::Sqlite {
            let rows: Vec<(i64,)> = self.all(sql!(
                "INSERT INTO counterfoil_context (actor, tenant, correlation_id, traceparent, operation_id, attempt_id, decision_id, batch)
                 SELECT *, ? FROM (VALUES ?) RETURNING depth",
                &batch,
                context,
            ))
            .await?;
            let depth = rows.first().map_or(0, |&(depth,)| depth);
            return Ok(Entered { batch, outer: String::new(), depth });
        }
        let rows: Vec<(String,)> = self
            .all(sql!(
                "SELECT CAST(json_object_agg(name, coalesce(current_setting('counterfoil.' || name, true), '')) AS text)
                 FROM unnest(CAST('{actor,tenant,correlation_id,traceparent,operation_id,attempt_id,decision_id,part,places}' AS text[])) name;
                 SELECT counterfoil.batch(set_config('counterfoil.part', ?, true)), set_config('counterfoil.places', '', true),
                        set_config('counterfoil.more_context', 'set', true), counterfoil.set_context?",
                batch,
                context,
            ))
            .await?;
        let mut texts = rows.into_iter().map(|(text,)| text);
        let outer = texts.next().unwrap_or_default();
        Ok(Entered { outer, batch: texts.next().unwrap_or_default(), depth: 0 })
    }

    pub(crate) async fn changes(&mut self, entered: &Entered, after: &str) -> Result<Changes> {
        let select = match self.dialect() {
            Dialect::Postgres => changes::bounded(sql!(EVENT_FIELDS).then(sql!(
                "counterfoil.own_changes(?, ?)",
                after,
                PAGE_ROWS
            ))),
            Dialect::Sqlite => changes::in_outbox(&entered.batch, after),
        };
        self.all(select).await.map(Changes::new)
    }

    /// Later changes keep the context, and belong to the batch of the surrounding transaction.
    pub(crate) async fn close_batch(&mut self, entered: &Entered) -> Result<()> {
        let statement = match self.dialect() {
            Dialect::Postgres => restore(entered).then(sql!(" WHERE key IN ('part', 'places')")),
            Dialect::Sqlite => sql!(
                "UPDATE counterfoil_context SET batch = coalesce(
                   (SELECT batch FROM counterfoil_context WHERE depth < ? ORDER BY depth DESC LIMIT 1), ?)
                 WHERE depth >= ?",
                entered.depth,
                uuid::Uuid::now_v7().simple().to_string(),
                entered.depth,
            ),
        };
        self.all::<()>(statement).await.map(drop)
    }

    /// Puts back the context of the surrounding transaction. On PostgreSQL it fails if a step
    /// has swallowed an error, where COMMIT would roll back without a word.
    pub(crate) async fn leave(&mut self, entered: &Entered) -> Result<()> {
        let statement = match self.dialect() {
            Dialect::Postgres => {
                restore(entered).then(sql!(" WHERE key NOT IN ('part', 'places')"))
            }
            Dialect::Sqlite => {
                sql!("DELETE FROM counterfoil_context WHERE depth >= ?", entered.depth)
            }
        };
        self.all::<()>(statement).await.map(drop)
    }

    pub(crate) async fn stage_receipt(&mut self, receipt: StagedReceipt) -> Result<()> {
        self.all::<()>(changes::stage_receipts(self.dialect(), &[receipt])).await.map(drop)
    }
}

fn restore(entered: &Entered) -> Sql {
    sql!(
        "SELECT set_config('counterfoil.' || key, value, true) FROM json_each_text(?)",
        &entered.outer
    )
}
