//! Reading a mutation batch's changes, and staging its receipt.
//!
//! A change's id is its batch's id, a colon and a number, so the index on ids finds a batch.

use crate::Result;
use crate::store::events::Raw;
use crate::store::sql::{Sql, Value, sql};
use crate::store::{Dialect, Session};

/// The type of a receipt's event.
pub(crate) const RECEIPT: &str = "counterfoil.receipt";

pub(super) const PAGE_ROWS: usize = 2000;
const PAGE_BYTES: i64 = 4 << 20;

#[derive(sqlx::FromRow)]
pub(crate) struct ChangeRow {
    pub(crate) id: String,
    pub(crate) r#type: String,
    pub(crate) occurred_us: i64,
    pub(crate) correlation_id: Option<Raw>,
    pub(crate) traceparent: Option<Raw>,
    pub(crate) data: Option<Raw>,
    pub(crate) erased: bool,
    size: i64,
}

/// A page of a batch's changes, in the order of their ids.
pub(crate) struct Changes {
    pub(crate) rows: Vec<ChangeRow>,
    /// The id to go on after, if there may be more.
    pub(crate) next: Option<String>,
}

/// A batch whose receipt the relay has to stage in a topic.
#[derive(Clone, Default, PartialEq, sqlx::FromRow)]
pub(crate) struct Due {
    pub(crate) batch: String,
    pub(crate) topic: String,
}

pub(crate) struct StagedReceipt {
    pub(crate) due: Due,
    pub(crate) id: String,
    pub(crate) data: String,
}

pub(super) const EVENT_FIELDS: &str =
    "SELECT id, type, occurred_us, correlation_id, traceparent, data, false AS erased, size FROM ";

/// Keeps the rows of `select` to a bounded number of bytes.
pub(super) fn bounded(select: Sql) -> Sql {
    sql!("SELECT * FROM (SELECT *, sum(size) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) - size AS above FROM (")
        .then(select)
        .then(sql!(") found) summed WHERE above < ? ORDER BY id", PAGE_BYTES))
}

fn of_batch(batch: &str, after: &str) -> Sql {
    let first = format!("{batch}:");
    let after = after.max(&first);
    sql!(" WHERE id > ? AND id < ? ORDER BY id LIMIT ?", after, format!("{batch};"), PAGE_ROWS)
}

pub(super) fn in_outbox(batch: &str, after: &str) -> Sql {
    bounded(sql!(EVENT_FIELDS).then(sql!("counterfoil.events")).then(of_batch(batch, after)))
}

impl Changes {
    pub(super) fn new(rows: Vec<ChangeRow>) -> Changes {
        let full =
            rows.len() == PAGE_ROWS || rows.iter().map(|row| row.size).sum::<i64>() >= PAGE_BYTES;
        Changes { next: rows.last().filter(|_| full).map(|row| row.id.clone()), rows }
    }
}

/// Stages receipts with no context, and takes them off the relay's list.
pub(super) fn stage_receipts(dialect: Dialect, receipts: &[StagedReceipt]) -> Sql {
    let rows = Value::rows(receipts.iter().map(|StagedReceipt { due, id, data }| {
        [&due.batch, &due.topic, id, data].map(Value::from)
    }));
    match dialect {
        Dialect::Postgres => {
            sql!("SELECT counterfoil.stage_receipt(column1, column2, column3, column4) FROM (VALUES ?) r", rows)
        }
        Dialect::Sqlite => sql!(
            "INSERT INTO counterfoil_events (type, topic, id, data) SELECT ?, column2, column3, column4 FROM (VALUES ?);
             DELETE FROM counterfoil_due_receipts WHERE (batch, topic) IN (SELECT * FROM (VALUES ?))",
            RECEIPT,
            rows,
            due_rows(receipts),
        ),
    }
}

fn due_rows(receipts: &[StagedReceipt]) -> Value {
    Value::rows(receipts.iter().map(|it| [&it.due.batch, &it.due.topic].map(Value::from)))
}

impl Session {
    pub(crate) async fn changes_in_outbox(&mut self, batch: &str, after: &str) -> Result<Changes> {
        self.all(in_outbox(batch, after)).await.map(Changes::new)
    }

    pub(crate) async fn changes_in_trail(&mut self, batch: &str, after: &str) -> Result<Changes> {
        // JSON that is very deep, or not UTF-8, is kept there as bytes.
        let data = match self.dialect() {
            Dialect::Postgres => sql!("coalesce(CAST(data AS text), convert_from(bytes, 'UTF8'))"),
            Dialect::Sqlite => sql!("coalesce(data, bytes)"),
        };
        let select = sql!(
            "SELECT id, type, CAST(0 AS bigint) AS occurred_us, correlation_id, traceparent, "
        )
        .then(data)
        .then(sql!(" AS data, salt IS NULL AS erased, size FROM counterfoil.trail"));
        self.all(bounded(select.then(of_batch(batch, after)))).await.map(Changes::new)
    }

    pub(crate) async fn due_receipts(&mut self, after: &Due, limit: usize) -> Result<Vec<Due>> {
        self.all(sql!(
            "SELECT batch, topic FROM counterfoil.due_receipts
             WHERE (batch, topic) > (?, ?) AND NOT damaged ORDER BY batch, topic LIMIT ?",
            &after.batch,
            &after.topic,
            limit,
        ))
        .await
    }

    /// How many receipts are due in a topic, and how many of those cannot be made.
    pub(crate) async fn count_due_receipts(&mut self, topic: &str) -> Result<(i64, i64)> {
        let counts = sql!(
            "SELECT count(*), count(CASE WHEN damaged THEN 1 END) FROM counterfoil.due_receipts WHERE topic = ?",
            topic
        );
        Ok(self.first(counts).await?.unwrap_or_default())
    }

    /// Stages those of the receipts that no other relay has staged meanwhile.
    pub(crate) async fn stage_due(&mut self, mut receipts: Vec<StagedReceipt>) -> Result<()> {
        self.begin().await?;
        self.lock("receipts").await?;
        let claimed: Vec<Due> = self
            .all(sql!(
                "DELETE FROM counterfoil.due_receipts WHERE (batch, topic) IN (SELECT * FROM (VALUES ?) d) RETURNING batch, topic",
                due_rows(&receipts),
            ))
            .await?;
        receipts.retain(|receipt| claimed.contains(&receipt.due));
        // A writer can stage any id. One false receipt must not stop all that follow it.
        let ids = Value::list(receipts.iter().map(|receipt| &receipt.id));
        let taken: Vec<(String, Option<Raw>)> =
            self.all(sql!("SELECT id, data FROM counterfoil.events WHERE id IN ?", ids)).await?;
        for (id, data) in taken {
            let data = data.map(Raw::into_text);
            for receipt in Vec::from_iter(receipts.extract_if(.., |receipt| receipt.id == id)) {
                if data.as_ref() != Some(&receipt.data) {
                    let Due { batch, topic } = receipt.due;
                    self.execute(sql!(
                        "INSERT INTO counterfoil.due_receipts (batch, topic, damaged) VALUES (?, ?, true)",
                        batch,
                        topic,
                    ))
                    .await?;
                }
            }
        }
        if !receipts.is_empty() {
            self.execute(stage_receipts(self.dialect(), &receipts)).await?;
        }
        self.commit().await
    }

    /// Returns whether it was still due.
    pub(crate) async fn give_up_receipt(&mut self, due: &Due) -> Result<bool> {
        let update = sql!(
            "UPDATE counterfoil.due_receipts SET damaged = true WHERE batch = ? AND topic = ? RETURNING topic",
            &due.batch,
            &due.topic,
        );
        Ok(!self.column::<String>(update).await?.is_empty())
    }
}
