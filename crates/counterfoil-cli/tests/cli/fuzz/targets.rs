//! Each parser, its samples, and what must hold of whatever it accepts.

use counterfoil::capture::{AuditRecord, Manifest, Receipt, ReceiptMessage};
use counterfoil::outbox::{Filter, Outbox};
use counterfoil::trail::{
    Checkpoint, ConsistencyProof, Export, InclusionProof, Query, SigningKey, Trail, Trust,
    VerifierKey, verify_file,
};
use counterfoil::transport::Binding;
use counterfoil::{Database, ErrorKind, Event, Message, Paging, Setup};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{Target, time};

const BINDING: Binding =
    Binding { prefix: "ce-", content_type: "content-type", escapes: true, reserved: &["nats-*"] };

/// A target whose parser takes text.
fn of_text<const N: usize>(
    name: &'static str,
    samples: [impl ToString; N],
    check: impl Fn(&str) -> bool + 'static,
) -> Target {
    Target {
        name,
        samples: samples.iter().map(ToString::to_string).collect(),
        check: Box::new(move |input| check(&String::from_utf8_lossy(input))),
    }
}

fn message(n: u64) -> Message {
    let event = Event::new("task.moved").id(format!("e{n}")).entity("task/é 1").header("a", "b%");
    let event = event.actor(["alice", "bob"][n as usize % 2]).occurred_at(Default::default());
    let mut message = Message::new(
        "tasks",
        match n % 3 {
            0 => event.bytes("image/png", &b"\xff\0"[..]),
            1 => event.data("[1,\n2]"),
            _ => event.data(r#"{"z": "é", "a": 1.50}"#),
        },
    );
    message.position = Some(n + 1);
    message
}

pub(super) fn all() -> Vec<Target> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/app.db", folder.path().display());
    let database = runtime.block_on(Database::connect(&url)).unwrap();
    runtime.block_on(database.migrate(&Setup::new())).unwrap();
    let mut targets = runtime.block_on(evidence(&Trail::new(&database)));
    targets.extend([
        wire(),
        manifests(),
        receipts(),
        of_text(
            "stage lines",
            [r#"{"type":"t","bytes":"AP8=","occurred_at":"2026-10-01T09:30:00Z","headers":{"a":"b"}}"#],
            |text| serde_json::from_str::<Event>(text).is_ok(),
        ),
        of_text("durations", ["500ms", "1h 30m", "2 weeks", "1.5s", "P1DT2H"], |text| {
            time::duration(text).is_ok()
        }),
        of_text("times", ["2026-10-01 +02:00", "2026-10-01T09:30:00.5Z", "7d ago"], |text| {
            time::moment(text).is_ok()
        }),
        page_tokens(runtime, database, folder),
    ]);
    targets
}

/// Headers, a blank line and a body, in each of the three modes.
fn wire() -> Target {
    let binary = message(2);
    let binary =
        BINDING.encode(&binary).into_iter().map(|(name, value)| format!("{name}:{value}\n"));
    let event = json!({
        "specversion": "1.0", "id": "1", "source": "s", "type": "t", "time": "2026-10-01T09:30:00Z",
        "position": 7, "counterfoilheaders": "{\"a\":\"b\"}", "other": true, "data": { "a": ["]\\"] },
    });
    let bytes = json!({ "id": "2", "source": "s", "type": "t", "data_base64": "AP8=" });
    let samples = vec![
        binary.collect::<String>() + "\n{}",
        format!("content-type:application/cloudevents+json\n\n{event}"),
        format!("content-type:application/cloudevents-batch+json\n\n[{event}, {bytes}]"),
    ];
    let check = |input: &[u8]| {
        let split = input.windows(2).position(|pair| pair == b"\n\n").unwrap_or(0);
        let head = String::from_utf8_lossy(&input[..split]);
        let headers: Vec<_> = head.lines().filter_map(|line| line.split_once(':')).collect();
        let received = BINDING.unpack(&headers, input[split..].to_vec().into());
        for message in received.iter().flatten() {
            let headers = BINDING.encode(message);
            let headers: Vec<_> = headers.iter().map(|(name, value)| (&**name, &**value)).collect();
            let again = BINDING.decode(&headers, message.data.clone().unwrap_or_default());
            assert_eq!(again.as_ref(), Ok(message));
            serde_json::to_string(message).unwrap();
        }
        received.iter().all(Result::is_ok)
    };
    Target { name: "wire headers and packs", samples, check: Box::new(check) }
}

fn manifests() -> Target {
    let sample = r#"{"b": [1.50, {"z": null, "é\n": "\ud83d\ude00<\/"}], "a": {}, "c": -2e3}"#;
    of_text("manifests", [sample], |text| {
        let record = AuditRecord {
            mutation_batch_id: "batch".into(),
            state: "Added".into(),
            entity: text.into(),
            current_values: text.into(),
            ..AuditRecord::default()
        };
        let (mut manifest, mut written) = (Manifest::new("batch"), Vec::new());
        let is_added = manifest.add(&record).is_ok();
        // Lone surrogates, huge numbers and great depth are more than `Value` takes.
        let values = serde_json::from_str::<Value>(text).ok();
        if is_added {
            manifest.finish(&mut written).unwrap();
            serde_json::from_slice::<serde::de::IgnoredAny>(&written).unwrap();
        }
        if let Some(values) = &values {
            assert_eq!(is_added, values.is_object());
        }
        if let (Some(values), Ok(written)) = (values, serde_json::from_slice::<Value>(&written)) {
            assert_eq!(written["records"][0]["currentValues"], values);
            assert_eq!(written["records"][0]["entity"], text);
        }
        is_added
    })
}

fn receipts() -> Target {
    let receipt = Receipt {
        mutation_batch_id: "batch".into(),
        audit_record_count: 2,
        mutation_manifest_hash: "A".repeat(64),
        trace_id: Some("trace".into()),
        ..Receipt::default()
    };
    of_text("receipts", [ReceiptMessage::new("audit", receipt).unwrap().to_json()], |text| {
        let Ok(message) = ReceiptMessage::parse(text) else { return false };
        assert_eq!(ReceiptMessage::parse(message.to_json()).unwrap(), message);
        true
    })
}

fn page_tokens(runtime: Runtime, database: Database, folder: tempfile::TempDir) -> Target {
    let (trail, outbox) = (Trail::new(&database), Outbox::new(&database));
    runtime.block_on(outbox.import([Ok(Event::new("t"))])).unwrap();
    of_text("page tokens", ["3", "1:audit", "2:1790000000000000"], move |text| {
        let _keep = &folder;
        let paging = Paging { limit: 2, after: Some(text.into()) };
        let errors = [
            runtime.block_on(trail.search(&Query::default(), &paging)).err(),
            runtime.block_on(outbox.list(&Filter::default(), &paging)).err(),
        ];
        for error in errors.iter().flatten() {
            assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        }
        errors.iter().any(Option::is_none)
    })
}

async fn lines(mut export: Export) -> String {
    let mut lines = Vec::from_iter(export.header());
    while let Some(records) = export.next().await.unwrap() {
        lines.extend(records.iter().map(|record| serde_json::to_string(record).unwrap()));
    }
    lines.join("\n")
}

fn head(checkpoint: &Checkpoint) -> (&str, u64, [u8; 32]) {
    (checkpoint.origin(), checkpoint.size(), checkpoint.root())
}

/// Keys, checkpoints, proofs and exports. What verifies must say what the original said.
async fn evidence(trail: &Trail) -> Vec<Target> {
    let key = SigningKey::generate(Some("example.com/audit")).unwrap();
    let signer = trail.signer_with(key.clone());
    trail.append((0..3).map(message).map(Ok)).await.unwrap();
    let old = signer.sign().await.unwrap();
    trail.append((3..5).map(message).map(Ok)).await.unwrap();
    trail.erase(&Query { id: Some("e3".into()), ..Query::default() }, "ops", "why").await.unwrap();
    let new = signer.sign().await.unwrap();
    let inclusion = trail.prove(2, &new).await.unwrap();
    let consistency = trail.prove_consistency(&old, &new).await.unwrap();
    let alice = Query { actor: Some("alice".into()), ..Query::default() };
    let export = lines(trail.export(&Query::default()).await.unwrap()).await;
    let bundle = lines(trail.bundle(&alice, &new).await.unwrap()).await;
    let records = crate::support::json_lines(&export);
    let private = secrecy::ExposeSecret::expose_secret(&key.to_text()).to_owned();
    let trust = Trust { keys: key.verifier_keys(), checkpoints: vec![new.clone()] };
    let [a, b, c, d, e] = std::array::from_fn(|_| key.verifier_keys());

    vec![
        of_text("verifier keys", [a[0].to_string()], move |text| {
            text.parse::<VerifierKey>().inspect(|key| assert_eq!(*key, a[0])).is_ok()
        }),
        of_text("signing keys", [private], move |text| {
            let key = text.parse::<SigningKey>();
            key.inspect(|key| assert_eq!(key.verifier_keys()[0], b[0])).is_ok()
        }),
        of_text("checkpoints", [new.to_string()], move |text| {
            let read = text.parse::<Checkpoint>().ok().filter(|read| read.verify(&c).is_ok());
            read.inspect(|read| assert_eq!(head(read), head(&new))).is_some()
        }),
        of_text("inclusion proofs", [inclusion.to_string()], move |text| {
            let read = text.parse::<InclusionProof>().ok().filter(|read| read.verify(&d).is_ok());
            let Some(read) = read else { return false };
            assert_eq!((read.index, &read.leaf), (inclusion.index, &inclusion.leaf));
            assert_eq!(read.hashes, inclusion.hashes);
            assert_eq!(head(&read.checkpoint), head(&inclusion.checkpoint));
            true
        }),
        of_text("consistency proofs", [consistency.to_string()], move |text| {
            let read = text.parse::<ConsistencyProof>().ok();
            let Some(read) = read.filter(|read| read.verify(&old, &e).is_ok()) else {
                return false;
            };
            assert_eq!((read.old_size, &read.hashes), (consistency.old_size, &consistency.hashes));
            assert_eq!(head(&read.checkpoint), head(&consistency.checkpoint));
            true
        }),
        Target {
            name: "exports and bundles",
            samples: vec![export, bundle],
            check: Box::new(move |input| is_intact(input, &trust, &records)),
        },
    ]
}

fn is_intact(input: &[u8], trust: &Trust, records: &[Value]) -> bool {
    if !verify_file(input, trust).is_ok_and(|report| report.intact) {
        return false;
    }
    let lines = str::from_utf8(input).unwrap().lines();
    let lines = lines.map(|line| line.trim_start_matches('\u{feff}').trim());
    // The header's own words are not signed, and need not fit a `Value`.
    for line in lines.filter(|line| !line.is_empty() && !line.contains("\"bundle\"")) {
        let read: Value = serde_json::from_str(line).unwrap();
        let original = &records[read["index"].as_u64().unwrap() as usize];
        let time = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        for (name, value) in read.as_object().unwrap() {
            match &**name {
                "proof" => {}
                "occurred_at" | "recorded_at" => assert_eq!(time(value), time(&original[name])),
                _ => assert_eq!(*value, original[name], "{name}"),
            }
        }
    }
    true
}
