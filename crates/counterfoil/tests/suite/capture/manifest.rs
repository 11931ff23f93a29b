//! The canonical manifest and the message, apart from any database.

use counterfoil::capture::{AuditRecord, Manifest, Receipt, ReceiptMessage};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::assert_refused;

fn record(current_values: &str) -> AuditRecord {
    AuditRecord {
        schema_version: "1.0".into(),
        mutation_batch_id: "b".into(),
        state: "Added".into(),
        current_values: current_values.into(),
        ..AuditRecord::default()
    }
}

/// The manifest's text and its digest.
fn finish(records: &[AuditRecord]) -> (String, String) {
    let (mut manifest, mut json) = (Manifest::new("b"), Vec::new());
    records.iter().for_each(|record| manifest.add(record).unwrap());
    let digest = manifest.finish(&mut json).unwrap();
    (String::from_utf8(json).unwrap(), digest)
}

#[test]
fn values_take_their_canonical_form() {
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(20_000), "]".repeat(20_000));
    for (given, canonical) in [
        (" { \"b\" : [ 2.50 , 1E+3 , -0 ] ,\n \"a\" : { } } ", r#"{"a":{},"b":[2.50,1E+3,-0]}"#),
        (
            r#"{"a":"\"&'+<>`\/\\\b\t\n\f\r\u001f\u007f\u0041"}"#,
            r#"{"a":"\u0022\u0026\u0027\u002B\u003C\u003E\u0060/\\\b\t\n\f\r\u001F\u007FA"}"#,
        ),
        // By UTF-16 code unit and before escaping, so neither by UTF-8 nor by the escaped text.
        (r#"{"～":1,"😀":2,"A":3,"<":4}"#, r#"{"\u003C":4,"A":3,"\uD83D\uDE00":2,"\uFF5E":1}"#),
        (r#"{"half":"\ud83d","":"},:"}"#, r#"{"":"},:","half":"\uD83D"}"#),
        (&deep, &deep),
    ] {
        let (json, _) = finish(&[record(given)]);
        assert!(json.contains(&format!(r#""currentValues":{canonical},"#)), "{json}");
    }
}

#[test]
fn malformed_records_are_refused() {
    let mut manifest = Manifest::new("b");
    for values in ["[]", "null", "{", "{} {}", "{\"a\":01}"] {
        assert_refused(manifest.add(&record(values)), "JSON object");
    }
    assert_refused(manifest.add(&AuditRecord { state: "Gone".into(), ..record("") }), "state");
    assert_refused(
        manifest.add(&AuditRecord { mutation_batch_id: "c".into(), ..record("") }),
        "batch id",
    );
    assert_refused(manifest.finish(std::io::sink()), "at least one");
}

#[test]
fn an_incoming_message_is_validated_without_being_quoted() {
    let receipt = Receipt {
        mutation_batch_id: "b".into(),
        audit_record_count: 1,
        mutation_manifest_hash: finish(&[record("")]).1,
        ..Receipt::default()
    };
    let message = ReceiptMessage::new("archive", receipt).unwrap();
    let with = |field: &str, value: Value| {
        let mut json: Value = serde_json::from_str(&message.to_json()).unwrap();
        json[field] = value;
        ReceiptMessage::parse(json.to_string())
    };
    assert_eq!(with("unknown", json!([1])).unwrap(), message);
    for (field, value) in [
        ("schemaVersion", json!("planted")),
        ("destination", json!(" ")),
        ("idempotencyKey", json!("planted")),
        ("mutationBatchId", json!("")),
        ("auditRecordCount", json!(0)),
        ("persistenceOutcome", json!("planted")),
        ("receiptCompletedUtc", json!("planted")),
        ("mutationManifestHash", json!("planted")),
        ("mutationManifestAlgorithm", json!("planted")),
        ("mutationManifestSchemaVersion", json!("planted")),
    ] {
        let error = with(field, value).unwrap_err().to_string();
        assert!(error.contains(field) && !error.contains("planted"), "{error}");
    }
    assert_refused(with("traceId", json!("")), "identifier");
    assert!(
        !with("auditRecordCount", json!("planted")).unwrap_err().to_string().contains("planted")
    );
    assert_refused(ReceiptMessage::parse("[]"), "JSON object");
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any_text().prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((any_text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn any_text() -> impl Strategy<Value = String> {
    prop::collection::vec(any::<char>(), 0..4).prop_map(String::from_iter)
}

/// Each row is an entity, an identifier, and the value inside each of the three objects.
fn any_rows() -> impl Strategy<Value = Vec<(String, String, [Value; 3])>> {
    prop::collection::vec((any_text(), any_text(), [any_json(), any_json(), any_json()]), 1..6)
}

/// JSON text with each object's members in a random order.
fn shuffled(value: &Value, random: &mut fastrand::Rng) -> String {
    match value {
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| shuffled(item, random)).collect();
            format!("[{}]", items.join(", "))
        }
        Value::Object(members) => {
            let member = |(name, value)| format!("{}: {}", json!(name), shuffled(value, random));
            let mut members: Vec<_> = members.iter().map(member).collect();
            random.shuffle(&mut members);
            format!("{{{}}}", members.join(", "))
        }
        other => other.to_string(),
    }
}

fn finish_shuffled(rows: &[(String, String, [Value; 3])], seed: u64) -> (String, String) {
    let mut random = fastrand::Rng::with_seed(seed);
    let record = |(entity, id, values): &(String, String, [Value; 3])| {
        let [key_values, original_values, current] =
            values.each_ref().map(|value| shuffled(&json!({ "a": 1, "v": value }), &mut random));
        let (entity, correlation_id) = (entity.clone(), Some(id.clone()));
        AuditRecord { entity, correlation_id, key_values, original_values, ..record(&current) }
    };
    let mut records: Vec<_> = rows.iter().map(record).collect();
    random.shuffle(&mut records);
    finish(&records)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 128, ..Default::default() })]

    #[test]
    fn the_digest_ignores_the_order_of_records_and_keys(rows in any_rows(), seeds: (u64, u64)) {
        prop_assert_eq!(finish_shuffled(&rows, seeds.0), finish_shuffled(&rows, seeds.1));
    }

    #[test]
    fn the_digest_changes_with_any_value(rows in any_rows(), row: prop::sample::Index, part in 0..5_usize, other in any_json()) {
        let mut changed = rows.clone();
        let (entity, id, values) = row.get_mut(&mut changed);
        match part {
            3 => *entity = other.to_string(),
            4 => *id = other.to_string(),
            _ => values[part] = other,
        }
        prop_assert_eq!(finish_shuffled(&rows, 1).1 == finish_shuffled(&changed, 1).1, rows == changed);
    }

    #[test]
    fn the_manifest_says_what_the_records_say_in_utf16_order(rows in any_rows()) {
        let manifest: Value = serde_json::from_str(&finish_shuffled(&rows, 1).0).unwrap();
        let read = |record: &Value| {
            let text = |name: &str| record[name].as_str().unwrap().to_owned();
            let values = ["keyValues", "originalValues", "currentValues"].map(|name| record[name]["v"].clone());
            (text("entity"), text("correlationId"), values)
        };
        let written: Vec<_> = manifest["records"].as_array().unwrap().iter().map(read).collect();
        prop_assert!(written.len() == rows.len() && rows.iter().all(|row| written.contains(row)));
        prop_assert!(written.is_sorted_by_key(|row| row.0.encode_utf16().collect::<Vec<_>>()));
    }
}
