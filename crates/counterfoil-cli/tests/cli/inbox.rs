//! `counterfoil inbox`, and what `status` says of consumers.

use std::future::pending;

use counterfoil::inbox::{Inbox, Settings};
use counterfoil::transport::{Endpoint, RedisInput};
use counterfoil::{Database, Message};
use counterfoil_testkit::Redis;
use serde_json::json;

use crate::support::{Site, assert_has, assert_mentions, events, relay_config, trail_config};

async fn refuse_e1(
    _: &mut sqlx::SqliteTransaction<'_>,
    event: &Message,
) -> Result<(), &'static str> {
    if event.id == "e1" { Err("out of stock") } else { Ok(()) }
}

#[tokio::test]
async fn an_operator_finds_and_discards_a_consumers_dead_letter() {
    let redis = Redis::start().await.unwrap();
    let site = Site::with(&relay_config("sqlite://app.db", &redis.url())).migrated().await;
    site.stage(events(1..=4)).await;
    site.ok("run --until-idle").await;
    let url = format!("sqlite://{}", site.path("app.db").display());
    let inbox = Inbox::new(&Database::connect(&url).await.unwrap());
    let input = RedisInput::new(&Endpoint::new(redis.url()), "warehouse").unwrap();
    let pool = sqlx::SqlitePool::connect(&url).await.unwrap();
    let once = Settings { max_attempts: 1, ..Settings::default() };
    let mut consumer = inbox.consumer("warehouse", input, &pool, refuse_e1).settings(once);
    consumer.run_until_idle(pending()).await.unwrap();

    let status = site.status().await;
    assert_eq!(status["healthy"], false);
    assert_has(&status["consumers"][0], json!({ "dead_lettered": 1, "held": 1, "failures": 1 }));
    assert_mentions(
        &site.run("status").await.out,
        &["DUPLICATES", "inbox list --consumer warehouse"],
    );
    assert_mentions(&site.ok("inbox list --limit 1").await, &["e1", "out of stock", "--after 1"]);
    assert_eq!(site.column("inbox list --after 1", "state").await, json!(["held"]));
    assert!(site.json("inbox list").await["items"][0]["event"].get("data").is_none());
    assert_eq!(site.json("inbox list --data").await["items"][0]["event"]["data"], 1);

    site.run("inbox retry").await.refused(2, &["--all"]);
    site.run("inbox retry 2").await.refused(1, &["held"]);
    site.run("inbox retry --consumer typo").await.refused(1, &["no consumer"]);
    site.run("inbox discard 1").await.refused(2, &["reason"]);
    assert_has(
        &site.json("inbox discard 1 --reason cancelled --by bob").await,
        json!({ "count": 1 }),
    );
    assert_mentions(&site.ok("outbox actions").await, &["bob", "inbox.discard", "cancelled"]);
    consumer.run_until_idle(pending()).await.unwrap();
    assert_has(
        &site.status().await["consumers"][0],
        json!({ "problems": [], "held": 0, "pending": 0 }),
    );
    assert_eq!(site.ok("inbox prune warehouse --older-than 0s").await, "Pruned 3 claims.\n");
}

#[tokio::test]
async fn an_event_that_the_trail_refused_is_stored_once_it_is_allowed_and_retried() {
    let redis = Redis::start().await.unwrap();
    let config = relay_config("sqlite://app.db", &redis.url())
        + &trail_config("sqlite://audit.db", &redis.url());
    let allowing = |source| format!("source = 'forms'\n{config}sources = ['{source}']");
    let site = Site::with(&allowing("tasks")).migrated().await;
    site.stage(events(1..=1)).await;
    site.ok("run --until-idle").await;
    assert_mentions(&site.run("status").await.out, &["Not healthy", "inbox list --trail"]);
    assert_mentions(&site.ok("inbox list --trail").await, &["e1", "may not speak"]);

    site.write("counterfoil.toml", allowing("forms"));
    assert_eq!(site.ok("inbox retry --trail --all").await, "Queued a retry of 1 message.\n");
    site.ok("run --until-idle").await;
    assert_has(&site.status().await["trail"], json!({ "size": 1, "problems": [] }));
}
