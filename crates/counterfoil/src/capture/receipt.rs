//! The receipt of a mutation batch, and the NCAT message that carries it. Neither holds a key, an actor or a value.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::event::check_name;
use crate::store::{Due, StagedReceipt};
use crate::{Error, Result};

/// The version of NCAT's message, manifest and record schemas.
pub(super) const VERSION: &str = "1.0";
const ALGORITHM: &str = "SHA-256";
const COMMITTED: &str = "Committed";

/// Evidence that a batch of changes committed: how many there were, and the digest of their [`Manifest`](super::Manifest).
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Receipt {
    /// The batch. Each of its change events has an id that starts with this.
    pub mutation_batch_id: String,
    /// The changes in the batch.
    pub audit_record_count: u64,
    /// When its last change was made.
    pub completed_at: Timestamp,
    /// The SHA-256 of its manifest, in hex.
    pub mutation_manifest_hash: String,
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
}

/// A receipt on its way to one destination: NCAT's audit-completion message, version 1.0.
///
/// ```
/// use counterfoil::capture::ReceiptMessage;
///
/// fn accept(body: &[u8]) -> counterfoil::Result<()> {
///     let message = ReceiptMessage::parse(body)?;
///     // A message can come twice, always under this key.
///     println!("{}: {} changes", message.idempotency_key(), message.receipt().audit_record_count);
///     Ok(())
/// }
/// assert!(accept(br#"{"schemaVersion":"2.0"}"#).is_err());
/// ```
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct ReceiptMessage {
    destination: String,
    receipt: Receipt,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
struct Wire {
    schema_version: String,
    destination: String,
    idempotency_key: String,
    mutation_batch_id: String,
    audit_record_count: u64,
    persistence_outcome: String,
    receipt_completed_utc: String,
    mutation_manifest_hash: String,
    mutation_manifest_algorithm: String,
    mutation_manifest_schema_version: String,
    operation_execution_id: Option<String>,
    execution_attempt_id: Option<String>,
    decision_audit_record_id: Option<String>,
    correlation_id: Option<String>,
    trace_id: Option<String>,
}

impl ReceiptMessage {
    /// Addresses a receipt. It is refused if it breaks a rule of the contract.
    pub fn new(destination: &str, receipt: Receipt) -> Result<ReceiptMessage> {
        let (destination, hash) = (destination.trim(), &receipt.mutation_manifest_hash);
        let ids = [
            &receipt.operation_execution_id,
            &receipt.execution_attempt_id,
            &receipt.decision_audit_record_id,
            &receipt.correlation_id,
            &receipt.trace_id,
        ];
        require([
            (
                (1..=128).contains(&destination.encode_utf16().count()),
                "destination must be 1 to 128 characters long",
            ),
            (!receipt.mutation_batch_id.trim().is_empty(), "mutationBatchId must not be blank"),
            (receipt.audit_record_count > 0, "auditRecordCount must be at least 1"),
            (
                hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()),
                "mutationManifestHash must be 64 hexadecimal digits",
            ),
            (
                ids.into_iter().flatten().all(|id| !id.trim().is_empty()),
                "an optional identifier must be null, or not blank",
            ),
        ])?;
        Ok(ReceiptMessage { destination: destination.to_owned(), receipt })
    }

    /// Reads and validates an incoming message. Unknown fields are ignored.
    ///
    /// Whether its count and digest are true takes the records: see
    /// [`Manifest::verify`](super::Manifest::verify) and [`verify`](super::verify).
    pub fn parse(json: impl AsRef<[u8]>) -> Result<ReceiptMessage> {
        // The parser's own message would quote the input.
        let wire: Wire = serde_json::from_slice(json.as_ref()).map_err(|error| {
            refusal(format_args!(
                "it must be one JSON object whose fields have the contract's types; see line {}, column {}",
                error.line(),
                error.column()
            ))
        })?;
        let completed_at = wire.receipt_completed_utc.parse();
        require([
            (json.as_ref().trim_ascii().starts_with(b"{"), "it must be a JSON object"),
            (wire.schema_version == VERSION, "schemaVersion must be 1.0"),
            (wire.persistence_outcome == COMMITTED, "persistenceOutcome must be Committed"),
            (
                wire.mutation_manifest_algorithm == ALGORITHM,
                "mutationManifestAlgorithm must be SHA-256",
            ),
            (
                wire.mutation_manifest_schema_version == VERSION,
                "mutationManifestSchemaVersion must be 1.0",
            ),
            (completed_at.is_ok(), "receiptCompletedUtc must be a time with its offset"),
        ])?;
        let receipt = Receipt {
            mutation_batch_id: wire.mutation_batch_id,
            audit_record_count: wire.audit_record_count,
            completed_at: completed_at.unwrap_or_default(),
            mutation_manifest_hash: wire.mutation_manifest_hash,
            operation_execution_id: wire.operation_execution_id,
            execution_attempt_id: wire.execution_attempt_id,
            decision_audit_record_id: wire.decision_audit_record_id,
            correlation_id: wire.correlation_id,
            trace_id: wire.trace_id,
        };
        let message = ReceiptMessage::new(&wire.destination, receipt)?;
        require([(
            message.idempotency_key() == wire.idempotency_key,
            "idempotencyKey must be derived from destination and mutationBatchId",
        )])?;
        Ok(message)
    }

    /// Whom it is for. In Counterfoil this is the event's topic.
    pub fn destination(&self) -> &str {
        &self.destination
    }

    /// What it says.
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    /// The same for every copy of this receipt to this destination. In Counterfoil this is the event's id.
    pub fn idempotency_key(&self) -> String {
        let input = format!("{}\n{}", self.destination, self.receipt.mutation_batch_id.trim());
        format!("ncat-audit-completion:{}", upper_hex(&Sha256::digest(input)))
    }

    /// The message, with the contract's fields in the contract's order.
    pub fn to_json(&self) -> String {
        let receipt = self.receipt.clone();
        let wire = Wire {
            schema_version: VERSION.into(),
            destination: self.destination.clone(),
            idempotency_key: self.idempotency_key(),
            mutation_batch_id: receipt.mutation_batch_id,
            audit_record_count: receipt.audit_record_count,
            persistence_outcome: COMMITTED.into(),
            receipt_completed_utc: receipt.completed_at.to_string(),
            mutation_manifest_hash: receipt.mutation_manifest_hash,
            mutation_manifest_algorithm: ALGORITHM.into(),
            mutation_manifest_schema_version: VERSION.into(),
            operation_execution_id: receipt.operation_execution_id,
            execution_attempt_id: receipt.execution_attempt_id,
            decision_audit_record_id: receipt.decision_audit_record_id,
            correlation_id: receipt.correlation_id,
            trace_id: receipt.trace_id,
        };
        serde_json::to_string(&wire).expect("text and numbers are always JSON")
    }
}

impl Receipt {
    /// The event that takes it to a destination.
    pub(crate) fn staged(&self, destination: &str) -> Result<StagedReceipt> {
        check_name("destination", destination.trim(), "")?;
        let message = ReceiptMessage::new(destination, self.clone())?;
        Ok(StagedReceipt {
            id: message.idempotency_key(),
            data: message.to_json(),
            due: Due { batch: message.receipt.mutation_batch_id, topic: message.destination },
        })
    }
}

fn require<const N: usize>(rules: [(bool, &str); N]) -> Result<()> {
    rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(refusal(rule)))
}

fn refusal(rule: impl std::fmt::Display) -> Error {
    Error::invalid(format_args!("not a valid audit-completion message: {rule}"))
}

pub(super) fn upper_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02X}")).collect()
}
