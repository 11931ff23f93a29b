//! A mutation batch's manifest: its audit records in canonical form and order, and their digest.

use std::io::{self, Write};

use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::receipt::{VERSION, upper_hex};
use super::sorter::Sorter;
use super::{Receipt, Verdict, canonical};
use crate::{Error, ErrorKind, Result};

/// One changed row, as NCAT describes it. It deserializes from NCAT's JSON.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct AuditRecord {
    /// The version of this record's schema: `1.0`.
    pub schema_version: String,
    /// The batch that it belongs to.
    pub mutation_batch_id: String,
    /// The table.
    pub entity: String,
    /// `Added`, `Modified` or `Deleted`.
    pub state: String,
    /// The row's key, as the text of a JSON object.
    pub key_values: String,
    /// The values before, as the text of a JSON object, or blank.
    pub original_values: String,
    /// The values after, as the text of a JSON object, or blank.
    pub current_values: String,
    /// The context's `operation_id`.
    pub operation_execution_id: Option<String>,
    /// The context's `attempt_id`.
    pub execution_attempt_id: Option<String>,
    /// The context's `decision_id`.
    pub decision_audit_record_id: Option<String>,
    /// The context's `correlation_id`.
    pub correlation_id: Option<String>,
    /// The trace in the context's `traceparent`.
    pub trace_id: Option<String>,
    /// The span in the context's `traceparent`.
    pub span_id: Option<String>,
}

/// A record's fields in the order that sorts it, which is also the order of writing, but for the last.
const FIELDS: [&str; 12] = [
    "entity",
    "state",
    "keyValues",
    "originalValues",
    "currentValues",
    "operationExecutionId",
    "executionAttemptId",
    "decisionAuditRecordId",
    "correlationId",
    "traceId",
    "spanId",
    "schemaVersion",
];

/// The manifest of one mutation batch, whose digest a [`Receipt`] carries.
///
/// Records may come in any order and any number. Past 16 MiB they go to a temporary file, so its methods can block.
#[derive(Debug)]
pub struct Manifest {
    batch: String,
    count: u64,
    records: Sorter,
}

impl Manifest {
    /// An empty manifest for the batch with this id.
    pub fn new(mutation_batch_id: impl Into<String>) -> Manifest {
        Manifest { batch: mutation_batch_id.into(), count: 0, records: Sorter::default() }
    }

    /// Adds a record. It is refused if it is of another batch, or malformed.
    pub fn add(&mut self, record: &AuditRecord) -> Result<()> {
        if record.mutation_batch_id != self.batch || self.batch.trim().is_empty() {
            return Err(Error::invalid(
                "the records must share one mutation batch id that is not blank",
            ));
        }
        if !["Added", "Modified", "Deleted"].contains(&&*record.state) {
            return Err(Error::invalid("a record's state must be Added, Modified or Deleted"));
        }
        let mut key = Vec::new();
        pack(&record.entity, &mut key);
        pack(&record.state, &mut key);
        for values in [&record.key_values, &record.original_values, &record.current_values] {
            let values = canonical::object(values);
            let refusal = || Error::invalid("a record's values must be a JSON object, or blank");
            pack(&values.ok_or_else(refusal)?, &mut key);
        }
        for id in [
            &record.operation_execution_id,
            &record.execution_attempt_id,
            &record.decision_audit_record_id,
            &record.correlation_id,
            &record.trace_id,
            &record.span_id,
        ] {
            pack(id.as_deref().unwrap_or_default(), &mut key);
        }
        pack(&record.schema_version, &mut key);
        key.shrink_to_fit();
        self.count += 1;
        self.records.push(key).map_err(cannot_write)
    }

    /// Writes the canonical JSON to `out`, and returns its SHA-256 in upper-case hex.
    /// For the digest alone, pass [`io::sink`].
    pub fn finish(self, mut out: impl Write) -> Result<String> {
        if self.count == 0 {
            return Err(Error::invalid("a manifest needs at least one record"));
        }
        let mut digest = Sha256::new();
        let mut flush = |text: &mut String| {
            digest.update(&*text);
            out.write_all(text.as_bytes()).map(|()| text.clear())
        };
        let mut text = format!(r#"{{"schemaVersion":"{VERSION}","mutationBatchId":"#);
        canonical::string(self.batch.encode_utf16(), &mut text);
        text += &format!(r#","auditRecordCount":{},"records":["#, self.count);
        let written = self.records.drain(|key| {
            // Only the first record finds the heading still here.
            text.push_str(if text.is_empty() { "," } else { "" });
            write_record(key, &mut text);
            flush(&mut text)
        });
        written.and_then(|()| flush(&mut "]}".to_owned())).map_err(cannot_write)?;
        Ok(upper_hex(&digest.finalize()))
    }

    /// Compares these records with what a receipt says of them.
    pub fn verify(self, receipt: &Receipt) -> Result<Verdict> {
        if self.count < receipt.audit_record_count {
            return Ok(Verdict::Incomplete);
        }
        let matches = self.count == receipt.audit_record_count
            && self.finish(io::sink())?.eq_ignore_ascii_case(&receipt.mutation_manifest_hash);
        Ok(if matches { Verdict::Match } else { Verdict::Mismatch })
    }
}

fn cannot_write(error: io::Error) -> Error {
    Error::new(
        ErrorKind::Database,
        format_args!("cannot write the manifest: {error}; a large one needs room in TMPDIR"),
    )
}

/// The byte that announces a wide code unit. Three bytes of six bits follow, none of them zero.
const WIDE: u8 = 0xFF;

/// Appends a field such that bytes sort as UTF-16 code units do, and a zero ends it.
fn pack(text: &str, key: &mut Vec<u8>) {
    for unit in text.encode_utf16() {
        match unit {
            0..0x80 => key.push(unit as u8 + 1),
            _ => key.extend([
                WIDE,
                (unit >> 12) as u8 + 1,
                (unit >> 6 & 63) as u8 + 1,
                (unit & 63) as u8 + 1,
            ]),
        }
    }
    key.push(0);
}

fn unpack(field: &[u8]) -> impl Iterator<Item = u16> {
    let mut bytes = field.iter();
    std::iter::from_fn(move || match *bytes.next()? {
        WIDE => Some(bytes.by_ref().take(3).fold(0, |unit, &bits| unit << 6 | u16::from(bits - 1))),
        byte => Some(u16::from(byte - 1)),
    })
}

fn write_record(key: &[u8], out: &mut String) {
    let mut fields: Vec<_> = FIELDS.iter().zip(key.split(|&byte| byte == 0)).collect();
    fields.rotate_right(1);
    for (index, (name, field)) in fields.into_iter().enumerate() {
        out.extend([if index == 0 { "{\"" } else { ",\"" }, name, "\":"]);
        if name.ends_with("Values") {
            out.extend(field.iter().map(|&byte| char::from(byte - 1)));
        } else {
            canonical::string(unpack(field), out);
        }
    }
    out.push('}');
}
