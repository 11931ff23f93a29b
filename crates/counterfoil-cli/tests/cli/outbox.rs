//! The `outbox` commands, on both stores.

use counterfoil_testkit::Postgres;
use serde_json::json;

use crate::hook::Hook;
use crate::support::*;

/// `e1` is rejected, `e2` is a dead letter, `e4` and `e5` are held behind them, and the rest delivered.
async fn troubled(database: &str) -> (Site, Hook) {
    let hook = Hook::start(|id| match id {
        "e1" => 422,
        "e2" => 500,
        _ => 200,
    })
    .await;
    let config = relay_config(database, &hook.url) + "max_attempts = 2\nbase_delay = '1ms'";
    let site = Site::with(&config).migrated().await;
    site.stage(events(1..=6)).await;
    site.ok("run --until-idle").await;
    (site, hook)
}

#[tokio::test]
async fn status_list_and_show_tell_where_events_are() {
    for database in both_stores().await {
        let (site, _hook) = troubled(&database).await;
        assert_has(
            &site.destination().await,
            json!({ "failed": 1, "dead_lettered": 1, "held": 2 }),
        );
        let status = site.run("status").await;
        assert_eq!(status.code, Some(1));
        assert_mentions(&status.out, &["Not healthy", "outbox list --state dead_lettered"]);

        let states = json!(["failed", "dead_lettered", "delivered", "held", "held", "delivered"]);
        assert_eq!(site.column("outbox list", "state").await, states);
        for (filter, ids) in [
            ("--state held", json!(["e4", "e5"])),
            ("--entity task/0 --destination audit --since 1h", json!(["e3", "e6"])),
            ("--topic audit --position 2", json!(["e2"])),
            ("e1 e6 --type task.moved", json!(["e1", "e6"])),
            ("--until 2020-01-01", json!([])),
        ] {
            assert_eq!(site.column(&format!("outbox list {filter}"), "id").await, ids, "{filter}");
        }
        let next = site.json("outbox list --limit 4").await["next"].take();
        let rest = format!("outbox list --after {}", next.as_str().unwrap());
        assert_eq!(site.column(&rest, "id").await, json!(["e5", "e6"]));
        assert_eq!(site.column("outbox list e3", "event").await, json!([null]));
        assert_eq!(site.column("outbox list e3 --data", "event").await[0]["data"], 3);

        assert_mentions(&site.ok("outbox show e1").await, &["audit: failed", "422"]);
        assert_mentions(&site.ok("outbox show --state held").await, &["Event e4", "Event e5"]);
        assert_eq!(site.json("outbox show e2").await["event"].get("data"), None);
        assert_eq!(site.json("outbox show e2 --data").await["event"]["data"], 2);
        site.run("outbox show e9").await.refused(1, &["e9"]);
        site.run("outbox show").await.refused(2, &["id"]);
    }
}

#[tokio::test]
async fn retry_discard_and_replay_change_deliveries_and_go_on_record() {
    for database in both_stores().await {
        let (site, hook) = troubled(&database).await;
        hook.answer(|_| 200);
        site.run("outbox retry").await.refused(2, &["--all"]);
        site.run("outbox discard e1").await.refused(2, &["--reason"]);
        site.run("outbox retry e3").await.refused(1, &["e3 is delivered"]);
        assert_eq!(site.ok("outbox retry --all --dry-run").await, "Would retry 2 events.\n");
        assert_eq!(site.json("outbox discard --all --reason x --dry-run").await["count"], 4);
        assert_eq!(site.json("outbox replay --all --dry-run").await["count"], 2);
        assert_eq!(site.column("outbox actions", "action").await, json!([]));

        let discarded = site.json("outbox discard e1 --reason bad --by alice").await;
        assert_eq!(discarded, json!({ "action": "discard", "count": 1, "dry_run": false }));
        site.ok("outbox retry --state dead_lettered --by bob").await;
        site.ok("outbox replay e3 --by carol").await;
        site.ok("run --until-idle").await;

        // The others are the records of the three actions.
        let (mut sent, records): (Vec<_>, Vec<_>) =
            hook.ids(200).into_iter().partition(|id| id.len() == 2);
        sent.sort();
        assert_eq!((sent.join(" "), records.len()), ("e2 e3 e3 e4 e5 e6".into(), 3));
        assert_eq!(site.column("outbox list e1", "state").await, json!(["discarded"]));
        assert_eq!(
            site.column("outbox actions", "operator").await,
            json!(["carol", "bob", "alice"])
        );
        assert_mentions(&site.ok("outbox actions").await, &["discard", "bad"]);
        assert_eq!(site.status().await["healthy"], true);
    }
}

#[tokio::test]
async fn a_pause_keeps_events_from_a_running_relay_and_from_pruning() {
    for database in both_stores().await {
        let site = Site::with(&relay_config(&database, "trail:"));
        let _run = site.start().await;
        site.stage(events(1..=2)).await;
        site.until(json!({ "position": 2 })).await;
        site.run("outbox pause nobody").await.refused(1, &["nobody"]);
        assert_eq!(site.ok("outbox pause audit").await, "Paused audit.\n");
        site.stage(events(3..=3)).await;
        site.until(json!({ "state": "paused", "head": 4 })).await;
        assert_eq!(site.ok("outbox prune").await, "Pruned 0 events.\n");
        let prune = "outbox prune --older-than 0s --by alice --reason space";
        assert_eq!(site.ok(&format!("{prune} --dry-run")).await, "Would prune 2 events.\n");
        assert_eq!(site.json(prune).await["count"], 2);
        assert_eq!(site.column("outbox actions", "action").await, json!(["prune", "pause"]));
        let action = site.json("outbox actions").await["items"][0].take();
        assert_eq!(action["operator"], "alice");
        assert_has(&action["details"], json!({ "topic": "audit", "count": 2, "reason": "space" }));
        assert_eq!(site.column("outbox list --type task.moved", "state").await, json!(["pending"]));

        assert_eq!(site.ok("outbox resume audit").await, "Resumed audit.\n");
        site.until(json!({ "state": "running", "position": 5 })).await;
        let stored = site.column("trail search --type task.moved", "id").await;
        assert_eq!(stored, json!(["e1", "e2", "e3"]));
    }
}

#[tokio::test]
async fn a_destination_that_is_gone_can_be_forgotten() {
    for database in both_stores().await {
        let config = relay_config(&database, "trail:");
        let old = "[destinations.old]\nurl = 'file:old.jsonl'\ntopics = ['audit']";
        let site = Site::with(&format!("{config}{old}"));
        site.ok("run --until-idle").await;
        site.write("counterfoil.toml", config);
        site.stage(events(1..=2)).await;
        site.ok("run --until-idle").await;
        assert_has(&site.status().await["destinations"][1], json!({ "name": "old", "pending": 2 }));
        assert_eq!(site.json("outbox prune --older-than 0s").await["count"], 0);

        assert_eq!(
            site.ok("outbox forget old").await,
            "Forgot old and its 2 undelivered events.\n"
        );
        assert_eq!(site.status().await["destinations"].get(1), None);
        site.ok("run --until-idle").await;
        site.ok("outbox prune --older-than 0s").await;
        assert_eq!(site.column("outbox list --type task.moved", "id").await, json!([]));
    }
}

#[tokio::test]
async fn an_adopted_table_stages_its_rows_until_that_is_undone() {
    let (server, database) = (Postgres::shared().await, postgres().await);
    let site = Site::with(&relay_config(&database, "trail:")).migrated().await;
    let table =
        "CREATE TABLE old (id text, aggregatetype text, key text, type text, payload jsonb)";
    server.psql(&database, table).await.unwrap();
    let insert = async |id: &str| {
        let row = format!("INSERT INTO old VALUES ('{id}', 'order', '7', 'placed', '1')");
        server.psql(&database, &row).await.unwrap()
    };
    let adopt = "outbox adopt old --column aggregateid=key";
    assert_mentions(&site.ok(&format!("{adopt} --print")).await, &["TRIGGER"]);
    insert("before").await;
    assert_eq!(site.json(adopt).await, json!({ "table": "old", "adopted": true }));
    insert("during").await;
    site.ok("outbox adopt old --undo").await;
    insert("after").await;
    assert_eq!(site.column("outbox list", "id").await, json!(["during"]));
}
