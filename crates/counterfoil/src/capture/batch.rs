//! From a batch's change events to its manifest and its receipt.

use std::io;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::receipt::VERSION;
use super::{AuditRecord, Manifest, Receipt};
use crate::store::{ChangeRow, Changes, Session};
use crate::{Error, ErrorKind, Result};

/// The receipt of a committed batch, if its changes are in the outbox.
pub(crate) async fn receipt_of(session: &mut Session, batch: &str) -> Result<Option<Receipt>> {
    let (mut tally, mut after) = (Tally::new(batch), Some(String::new()));
    while let Some(id) = after {
        (tally, after) = tally.add(session.changes_in_outbox(batch, &id).await?).await?;
    }
    tally.receipt().await
}

/// A batch's changes so far.
pub(super) struct Tally {
    batch: String,
    pub(super) manifest: Manifest,
    pub(super) found: u64,
    pub(super) erased: u64,
    pub(super) malformed: u64,
    /// The number, time and record of the latest change, whose identifiers the receipt takes.
    last: Option<(u64, i64, AuditRecord)>,
}

/// The data of a change event.
#[derive(Deserialize)]
struct Change<'a> {
    batch: String,
    table: String,
    #[serde(borrow)]
    key: &'a RawValue,
    original: &'a RawValue,
    current: &'a RawValue,
    operation_id: Option<String>,
    attempt_id: Option<String>,
    decision_id: Option<String>,
}

impl Tally {
    pub(super) fn new(batch: &str) -> Tally {
        let manifest = Manifest::new(batch);
        Tally { batch: batch.into(), manifest, found: 0, erased: 0, malformed: 0, last: None }
    }

    /// Takes in a page, and returns the id that the next one comes after.
    pub(super) async fn add(mut self, page: Changes) -> Result<(Tally, Option<String>)> {
        unblocked(move || {
            page.rows.into_iter().try_for_each(|row| self.add_row(row))?;
            Ok((self, page.next))
        })
        .await
    }

    fn add_row(&mut self, row: ChangeRow) -> Result<()> {
        let state = match &*row.r#type {
            "row.added" => "Added",
            "row.modified" => "Modified",
            "row.deleted" | "table.truncated" => "Deleted",
            _ => return Ok(()),
        };
        self.found += 1;
        if row.erased {
            self.erased += 1;
            return Ok(());
        }
        let number = row.id.rsplit(':').next().and_then(|number| number.parse().ok()).unwrap_or(0);
        let occurred_us = row.occurred_us;
        let Some(record) = record(row, state) else {
            self.malformed += 1;
            return Ok(());
        };
        match self.manifest.add(&record) {
            Err(error) if error.kind() == ErrorKind::Invalid => self.malformed += 1,
            added => added?,
        }
        if self.last.as_ref().is_none_or(|&(last, ..)| last < number) {
            self.last = Some((number, occurred_us, record));
        }
        Ok(())
    }

    /// It depends only on the changes, so an audited call and the relay make the same one.
    pub(super) async fn receipt(self) -> Result<Option<Receipt>> {
        if self.malformed > 0 {
            return Err(Error::new(
                ErrorKind::Damaged,
                format_args!(
                    "a change of the batch {} is malformed; it was changed outside Counterfoil",
                    self.batch
                ),
            ));
        }
        let Some((_, occurred_us, last)) = self.last else { return Ok(None) };
        Ok(Some(Receipt {
            mutation_batch_id: self.batch,
            audit_record_count: self.found,
            completed_at: Timestamp::from_microsecond(occurred_us).unwrap_or_default(),
            mutation_manifest_hash: unblocked(|| self.manifest.finish(io::sink())).await?,
            operation_execution_id: last.operation_execution_id,
            execution_attempt_id: last.execution_attempt_id,
            decision_audit_record_id: last.decision_audit_record_id,
            correlation_id: last.correlation_id,
            trace_id: last.trace_id,
        }))
    }
}

fn record(row: ChangeRow, state: &str) -> Option<AuditRecord> {
    let data = row.data?.into_text();
    let change: Change<'_> = serde_json::from_str(&data).ok()?;
    let given = |id: Option<String>| id.filter(|id| !id.trim().is_empty());
    let (trace_id, span_id) = row.traceparent.and_then(|raw| trace(&raw.into_text())).unzip();
    Some(AuditRecord {
        schema_version: VERSION.into(),
        mutation_batch_id: change.batch,
        entity: change.table,
        state: state.into(),
        key_values: change.key.get().into(),
        original_values: change.original.get().into(),
        current_values: change.current.get().into(),
        operation_execution_id: given(change.operation_id),
        execution_attempt_id: given(change.attempt_id),
        decision_audit_record_id: given(change.decision_id),
        correlation_id: given(row.correlation_id.map(|raw| raw.into_text())),
        trace_id,
        span_id,
    })
}

/// The trace and the span of a W3C `traceparent`.
fn trace(traceparent: &str) -> Option<(String, String)> {
    let mut parts = traceparent.split('-').skip(1);
    let mut hex = |length| {
        let is_id = |it: &&str| it.len() == length && it.bytes().all(|b| b.is_ascii_hexdigit());
        parts.next().filter(is_id).map(str::to_owned)
    };
    Some((hex(32)?, hex(16)?))
}

/// Sorting a large manifest takes seconds and a file, which must not hold up the runtime.
pub(super) async fn unblocked<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    crate::trouble::joined(tokio::task::spawn_blocking(work).await)?
}
