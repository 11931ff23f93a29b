//! NCAT's published contract vectors. `NCAT_VECTORS` names their file, `audit-completion-vectors.json`
//! from the repository AsiBackbone/NetCoreApplicationTemplate.

use counterfoil::capture::{AuditRecord, Manifest, Receipt, ReceiptMessage, Verdict};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    vectors: Vec<Vector>,
    invalid_messages: Vec<Invalid>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Vector {
    name: String,
    audit_records: Vec<AuditRecord>,
    canonical_manifest: Value,
    receipt: Value,
    message: Box<RawValue>,
}

#[derive(Deserialize)]
struct Invalid {
    name: String,
    message: Box<RawValue>,
}

fn file() -> File {
    let path = std::env::var("NCAT_VECTORS").expect("NCAT_VECTORS must name the file of vectors");
    serde_json::from_str(&std::fs::read_to_string(&path).expect(&path)).unwrap()
}

impl Vector {
    fn manifest(&self) -> Manifest {
        let mut manifest = Manifest::new(&self.audit_records[0].mutation_batch_id);
        self.audit_records.iter().for_each(|record| manifest.add(record).unwrap());
        manifest
    }
}

#[test]
fn the_valid_vectors_reproduce_byte_for_byte() {
    let vectors = file().vectors;
    assert_eq!(vectors.len(), 4);
    for vector in vectors {
        let (mut json, name) = (Vec::new(), &vector.name);
        let digest = vector.manifest().finish(&mut json).unwrap();
        assert_eq!(json.len(), vector.canonical_manifest["utf8ByteLength"], "{name}");
        assert_eq!(String::from_utf8(json).unwrap(), vector.canonical_manifest["json"], "{name}");
        assert_eq!(digest, vector.canonical_manifest["expectedDigest"], "{name}");

        let given = |field: &str| vector.receipt[field].as_str().map(str::to_owned);
        let receipt = Receipt {
            mutation_batch_id: vector.audit_records[0].mutation_batch_id.clone(),
            audit_record_count: vector.audit_records.len() as u64,
            completed_at: given("completedUtc").unwrap().parse().unwrap(),
            mutation_manifest_hash: digest,
            operation_execution_id: given("operationExecutionId"),
            execution_attempt_id: given("executionAttemptId"),
            decision_audit_record_id: given("decisionAuditRecordId"),
            correlation_id: given("correlationId"),
            trace_id: given("traceId"),
        };
        let expected: Value = serde_json::from_str(vector.message.get()).unwrap();
        let message =
            ReceiptMessage::new(expected["destination"].as_str().unwrap(), receipt).unwrap();
        assert_eq!(message.idempotency_key(), expected["idempotencyKey"], "{name}");
        // The file has one field a line.
        let lines = vector.message.get().lines();
        let compact: String = lines.map(|line| line.trim().replacen("\": ", "\":", 1)).collect();
        assert_eq!(message.to_json(), compact, "{name}");

        assert_eq!(ReceiptMessage::parse(vector.message.get()).unwrap(), message, "{name}");
        assert_eq!(vector.manifest().verify(message.receipt()).unwrap(), Verdict::Match, "{name}");
    }
}

#[test]
fn the_invalid_messages_are_refused() {
    let File { vectors, invalid_messages } = file();
    assert_eq!(invalid_messages.len(), 11);
    let mut well_formed = Vec::new();
    for Invalid { name, message } in invalid_messages {
        let Ok(message) = ReceiptMessage::parse(message.get()) else { continue };
        let batch = &message.receipt().mutation_batch_id;
        let retained = vectors.iter().find(|it| it.audit_records[0].mutation_batch_id == *batch);
        well_formed.push((name, retained.unwrap().manifest().verify(message.receipt()).unwrap()));
    }
    // Only the records can show what is wrong with these two.
    let expected = [
        ("manifest-digest-mismatch".to_owned(), Verdict::Mismatch),
        ("audit-record-count-mismatch".to_owned(), Verdict::Incomplete),
    ];
    assert_eq!(well_formed, expected);
}
