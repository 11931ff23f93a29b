//! `status`, `trail search` and `trail export`.

use std::process::Stdio;

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn status_keeps_its_json_contract() {
    for database in both_stores().await {
        let site = Site::with(&relay_config(&database, "trail:")).migrated().await;
        site.stage(events(1..=2).chain([json!({ "type": "t", "topic": "orders" })])).await;
        let waiting = site.destination().await;
        assert_has(&waiting, json!({ "state": "stopped", "pending": 2 }));
        assert!(waiting["oldest_pending_seconds"].is_number());

        site.ok("run --until-idle").await;
        let status = site.status().await;
        assert_has(&status, json!({ "healthy": true, "retention_seconds": 604_800.0 }));
        let served = json!({
            "name": "audit", "topic": "audit", "state": "stopped", "last_error": null, "owner": null,
            "pending": 0, "oldest_pending_seconds": null, "retries": 0, "retryable_failure": 0,
            "deferred": 0, "held": 0, "failed": 0, "dead_lettered": 0,
        });
        assert_has(&status["destinations"][0], served);
        let untaken =
            json!({ "name": null, "topic": "orders", "state": "deferred", "deferred": 1 });
        assert_has(&status["destinations"][1], untaken);
        assert_has(&status["trail"], json!({ "size": 2, "conflicts": 0 }));
        assert_mentions(&site.ok("status").await, &["Healthy", "orders", "trail: 2 records"]);
    }
}

#[tokio::test]
async fn the_trail_is_searched_by_time_and_exported_by_index() {
    let event = |id: &str, day: u8| {
        json!({
            "id": id, "type": format!("type-{id}"), "entity": format!("entity-{id}"),
            "actor": format!("actor-{id}"), "tenant": format!("tenant-{id}"),
            "correlation_id": format!("request-{id}"), "occurred_at": format!("2020-01-0{day}T00:00:00Z"),
        })
    };
    for database in both_stores().await {
        let config = format!("source = 'tasks'\n{}", relay_config(&database, "trail:"));
        let site = Site::with(&config).migrated().await;
        site.stage([event("c", 3), event("a", 1), event("b", 2)]).await;
        site.ok("run --until-idle").await;
        for (filter, ids) in [
            ("--source tasks", json!(["a", "b", "c"])),
            ("--source forms", json!([])),
            ("--id a", json!(["a"])),
            ("--type type-b", json!(["b"])),
            ("--entity entity-c", json!(["c"])),
            ("--entity entity-%", json!([])),
            ("--actor actor-a", json!(["a"])),
            ("--actor '--", json!([])),
            ("--tenant tenant-b", json!(["b"])),
            ("--correlation-id request-c", json!(["c"])),
            ("--since 2020-01-02 --until 2020-01-03T02:00+02:00", json!(["b"])),
            ("--since 7d", json!([])),
        ] {
            assert_eq!(site.column(&format!("trail search {filter}"), "id").await, ids, "{filter}");
        }
        let next = site.json("trail search --limit 2").await["next"].take();
        let rest = format!("trail search --after {}", next.as_str().unwrap());
        assert_eq!(site.column(&rest, "id").await, json!(["c"]));
        site.run("trail search --limit 0").await.refused(2, &["limit"]);

        let records = site.export().await;
        assert_eq!(column(&records, "id"), json!(["c", "a", "b"]));
        assert_eq!(column(&records, "index"), json!([0, 1, 2]));
        assert_eq!(records[0]["leaf"].as_str().unwrap().len(), 44);
        assert_eq!(json_lines(&site.ok("trail export --actor actor-b").await), records[2..]);
    }
}

#[tokio::test]
async fn output_is_safe_for_a_terminal_and_a_closed_pipe() {
    let site = Site::empty().migrated().await;
    site.stage(events(1..=500).chain([json!({ "type": "t", "id": "x", "actor": "\u{1b}[2J" })]))
        .await;
    site.ok("run --until-idle").await;
    for line in ["trail search --id x", "outbox show x"] {
        assert_mentions(&site.ok(line).await, &["\\u{1b}[2J"]);
    }
    let mut export = site.command("trail export");
    let mut export = export.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(export.stdout.take());
    let output = export.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}
