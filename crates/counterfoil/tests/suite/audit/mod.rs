//! The trail as an auditor meets it: tampering, signatures, proofs, erasure and search.

mod erasure;
mod exports;
mod searches;
mod signing;
mod tampering;
mod vectors;

use std::ops::Range;

use counterfoil::trail::{Checkpoint, Export, Query, SigningKey, Trail, Trust, Verification};
use counterfoil::{Event, Message};
use jiff::Timestamp;

use crate::support::Site;

/// The `n`th event, with every field set. Its payload has unsorted keys and its time nine digits.
fn message(n: u64) -> Message {
    let event = Event::new("task.moved")
        .id(format!("e{n}"))
        .entity(format!("task/{}", n % 5))
        .actor(["alice", "bob", "carol"][n as usize % 3])
        .tenant("acme")
        .correlation_id(format!("req-{n}"))
        .traceparent("00-1-2-01")
        .header("region", "eu")
        .occurred_at(Timestamp::new(1_790_000_000 + n as i64, 123_456_789).unwrap());
    let mut message = Message::new(
        "tasks",
        match n % 4 {
            3 => event.bytes("image/png", format!("secret-{n}")),
            _ => event.data(format!(r#"{{"z": "secret-{n}", "a": 0.123456789}}"#)),
        },
    );
    message.position = Some(n + 1);
    message
}

/// Appends the events with these numbers.
async fn fill(site: &Site, numbers: Range<u64>) -> Trail {
    let trail = Trail::new(&site.database);
    trail.append(numbers.map(message).map(Ok)).await.unwrap();
    trail
}

/// Signs with a new key, and returns what an auditor would keep.
async fn sign(trail: &Trail) -> Trust {
    let key = SigningKey::generate(None).unwrap();
    trust(&trail.signer_with(key.clone()).sign().await.unwrap(), &key)
}

fn trust(checkpoint: &Checkpoint, key: &SigningKey) -> Trust {
    Trust { checkpoints: vec![checkpoint.clone()], keys: key.verifier_keys() }
}

async fn verify(trail: &Trail, trust: &Trust) -> Verification {
    trail.verify(trust, |_, _| {}).await.unwrap()
}

async fn assert_intact(trail: &Trail, trust: &Trust) -> Verification {
    let report = verify(trail, trust).await;
    assert!(report.intact, "{report:?}");
    report
}

#[track_caller]
fn assert_finds(report: &Verification, first_bad: Option<u64>, words: &str) {
    assert!(
        !report.intact && report.problems[0].message.contains(words),
        "no {words:?} in {report:?}"
    );
    assert_eq!(report.first_bad, first_bad, "{report:?}");
}

/// Takes away the triggers that refuse changes, as the database's owner can, and saves the trail as it is.
async fn unguard(site: &Site) {
    site.sql(if site.is_sqlite() {
        "DROP TRIGGER counterfoil.trail_keeps_rows; DROP TRIGGER counterfoil.trail_keeps_fields"
    } else {
        "ALTER TABLE counterfoil.trail DISABLE TRIGGER USER"
    })
    .await;
    site.sql(
        &TABLES
            .map(|table| {
                format!("CREATE TABLE saved_{table} AS SELECT * FROM counterfoil.{table};")
            })
            .concat(),
    )
    .await;
}

const TABLES: [&str; 4] = ["trail", "tree_head", "tree_nodes", "bookmarks"];

/// Puts back what [`unguard`] saved.
async fn put_back(site: &Site) {
    let each = |table| {
        format!(
            "DELETE FROM counterfoil.{table}; INSERT INTO counterfoil.{table} SELECT * FROM saved_{table};"
        )
    };
    site.sql(&format!("BEGIN; {} COMMIT", TABLES.map(each).concat())).await;
}

async fn lines(mut export: Export) -> Vec<String> {
    let mut lines = Vec::from_iter(export.header());
    while let Some(records) = export.next().await.unwrap() {
        lines.extend(records.iter().map(|record| serde_json::to_string(record).unwrap()));
    }
    lines
}

async fn export(trail: &Trail) -> Vec<String> {
    lines(trail.export(&Query::default()).await.unwrap()).await
}

fn verify_lines(lines: &[String], trust: &Trust) -> Verification {
    counterfoil::trail::verify_file(lines.join("\n").as_bytes(), trust).unwrap()
}

fn by_actor(actor: &str) -> Query {
    Query { actor: Some(actor.into()), ..Query::default() }
}

fn by_id(id: &str) -> Query {
    Query { id: Some(id.into()), ..Query::default() }
}
