//! `stage`: the forms of input that it reads, and what it refuses.

use serde_json::json;

use crate::support::*;

const MAX_DATA: usize = 8 << 20;

async fn sites() -> Vec<Site> {
    let mut sites = Vec::new();
    for database in both_stores().await {
        sites.push(Site::with(&relay_config(&database, "trail:")).migrated().await);
    }
    sites
}

/// An event whose data is `bytes` long.
fn with_data(bytes: usize) -> String {
    format!(r#"{{"type":"t","data":"{}"}}"#, "x".repeat(bytes - 2))
}

#[tokio::test]
async fn reads_files_and_pipes_as_editors_save_them() {
    let site = Site::empty().migrated().await;
    let line = |id: &str| format!(r#"{{"type":"t","id":"{id}"}}"#);
    let windows = format!("\u{feff}{}\r\n\r\n \t\r\n\u{feff}  {}  ", line("a"), line("b"));
    site.write("events.jsonl", windows);
    assert_eq!(site.ok("stage events.jsonl").await, "Staged 2 events.\n");
    assert_eq!(site.feed("stage", line("c")).await.ok(), "Staged 1 event.\n");
    assert_eq!(site.feed("stage - --json", line("d")).await.ok(), "{\"staged\":1}\n");
    assert_eq!(site.ok("stage").await, "Staged 0 events.\n");
    // The same id with the same content changes nothing.
    site.ok("stage events.jsonl").await;
    assert_eq!(site.column("outbox list", "id").await, json!(["a", "b", "c", "d"]));
    site.run("stage absent.jsonl").await.refused(1, &["absent.jsonl"]);
}

#[tokio::test]
async fn every_field_reaches_the_trail_as_it_was_written() {
    let full = json!({
        "id": "é'1", "type": "task.approved", "entity": "task/42", "actor": "Zoë", "tenant": "acme",
        "correlation_id": "req-7", "topic": "audit", "headers": { "region": "eu" },
        "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        "occurred_at": "2026-10-01T09:30:00.123456Z", "bytes": "AP8=", "content_type": "image/png",
    });
    let spelling = r#"{"b": 1.50,"a":12345678901234567890123,"nul":"\u0000"}"#;
    let input = format!(
        r#"{full}
        {{"type":"t","data":{spelling}}}
        {{"type":"t","data":null}}
        {{"type":"t"}}
        {{"type":"t","entity":null,"data":null,"bytes":"AP8="}}"#
    );
    for site in sites().await {
        site.feed("stage", &input).await.ok();
        site.ok("run --until-idle").await;
        let export = site.ok("trail export").await;
        assert_mentions(&export, &[spelling]);
        let records = json_lines(&export);
        assert_has(&records[0], full.clone());
        assert_has(&records[2], json!({ "data": null, "content_type": "application/json" }));
        assert_eq!(records[3].get("data"), None);
        assert_eq!((records[4].get("data"), &records[4]["bytes"]), (None, &json!("AP8=")));
    }
}

#[tokio::test]
async fn one_bad_line_is_named_and_nothing_is_staged() {
    let with = |name: &str, value: String| json!({ "type": "t", name: value }).to_string();
    let cases = [
        (r#"{"type":"t",}"#.into(), "malformed JSON"),
        (r#"{"type":"t""#.into(), "ends early"),
        (r#"{"type":"t"}{"type":"t"}"#.into(), "a line of its own"),
        (r#"{"type":"t","data":[NaN]}"#.into(), "no NaN"),
        (r#"{"type":"t","data":-Infinity}"#.into(), "or Infinity"),
        (r#"[{"type":"t"}]"#.into(), "one JSON object a line"),
        (r#"{"entity":"task/1"}"#.into(), "`type`"),
        (r#"{"type":" "}"#.into(), "needs a type"),
        (r#"{"type":"t","entiti":"x"}"#.into(), "`entiti`"),
        (r#"{"type":"t","type":"u"}"#.into(), "`type`"),
        (r#"{"type":"t","entity":42}"#.into(), "string"),
        (r#"{"type":"t","data":1,"bytes":"AA=="}"#.into(), "not both"),
        (r#"{"type":"other","id":"e1"}"#.into(), "already staged"),
        (with("bytes", "***".into()), "base64"),
        (with("entity", "a\0b".into()), "NUL"),
        (with("occurred_at", "2026-10-01 09:30".into()), "offset"),
        (with("occurred_at", "9999-01-01T00:00Z".into()), "9998"),
        (with("occurred_at", "0000-12-31T23:59Z".into()), "9998"),
        (with("topic", "a b".into()), "topic must"),
        (with("topic", "x".repeat(129)), "128"),
        (with("id", "x".repeat(201)), "200 bytes"),
        (with("actor", "x".repeat(8192)), "8 KiB"),
        (with_data(MAX_DATA + 1), "8 MiB"),
        (with_data(2 * MAX_DATA), "8 MiB"),
    ];
    for site in sites().await {
        for (bad, word) in &cases {
            let input = format!("{{\"type\":\"t\",\"id\":\"e1\"}}\n\n{bad}\n{{\"type\":\"t\"}}\n");
            let ran = site.feed("stage", input).await;
            ran.refused(1, &["line 3", word, "nothing was staged"]);
            assert!(!ran.err.contains("column 0"), "{ran:?}");
        }
        for other_encoding in [&b"\xff\xfe{\0}\0"[..], b"{\"type\":\"caf\xe9\"}"] {
            site.feed("stage", other_encoding).await.refused(1, &["line 1", "UTF-8"]);
        }
        assert_eq!(site.column("outbox list", "id").await, json!([]));
    }
}

#[tokio::test]
async fn a_refusal_late_in_a_long_file_takes_back_what_came_before() {
    let input = "{\"type\":\"t\"}\n".repeat(2500) + r#"{"type":""}"#;
    for site in sites().await {
        site.feed("stage", &input).await.refused(1, &["line 2501", "needs a type"]);
        assert_eq!(site.column("outbox list", "id").await, json!([]));
    }
}

#[tokio::test]
async fn an_event_at_each_limit_is_staged() {
    let names = json!({ "type": "t", "id": "x".repeat(200), "topic": "x".repeat(128) });
    let rest = json!({ "type": "t", "id": "i", "topic": "a", "actor": "x".repeat(8192 - 3) });
    let input = format!("{names}\n{rest}\n{}", with_data(MAX_DATA));
    for site in sites().await {
        assert_eq!(site.feed("stage", &input).await.ok(), "Staged 3 events.\n");
    }
}
