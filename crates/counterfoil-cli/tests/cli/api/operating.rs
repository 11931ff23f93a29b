//! The status, the outbox's and the inbox's operations, and the health checks.

use counterfoil_testkit::{Postgres, Proxy, eventually};
use serde_json::json;

use super::*;
use crate::hook::Hook;

#[tokio::test]
async fn an_operator_retries_discards_and_replays_in_the_tokens_name() {
    for database in both_stores().await {
        let hook = Hook::start(|id| if ["e1", "e2"].contains(&id) { 422 } else { 200 }).await;
        let api =
            Api::start(&format!("default_topic = 'own'\n{}", relay_config(&database, &hook.url)))
                .await;
        api.site
            .stage((1..=3).map(
                |n| json!({ "id": format!("e{n}"), "type": "t", "topic": "audit", "data": n }),
            ))
            .await;
        api.until("/destinations/0/failed", 2).await;
        api.until("/destinations/0/pending", 0).await;
        eventually("the same status", async || {
            api.get("auditor", "status").await.json() == api.site.status().await
        })
        .await;
        assert_eq!(
            api.get("ops", "outbox/list?state=failed").await.json(),
            api.site.json("outbox list --state failed").await
        );
        assert_eq!(
            api.get("ops", "outbox/events/e1?data=true").await.json(),
            api.site.json("outbox show e1 --data").await
        );

        for (body, status, word) in [
            (json!({ "reason": "r" }), 400, "give a filter"),
            (json!({ "filter": { "entity": null }, "reason": "r" }), 400, "is null"),
            (
                json!({ "filter": { "state": "failed", "entiti": "x" }, "reason": "r" }),
                400,
                "entiti",
            ),
            (json!({ "filter": { "state": "failed", "ids": [] }, "reason": "r" }), 400, "empty"),
            (json!({ "all": true, "ids": ["e1"], "reason": "r" }), 400, "ids"),
            (json!({ "all": true, "reason": "r", "dryrun": true }), 400, "dryrun"),
            (json!({ "all": true, "reason": " " }), 400, "needs a reason"),
            (json!({ "filter": { "ids": ["e1", "e9"] }, "reason": "r" }), 404, "e9"),
        ] {
            api.post("ops", "outbox/discard", body).await.refused(status, &[word]);
        }
        let count = async |path, body| api.post("ops", path, body).await.json()["count"].take();
        assert_eq!(
            count("outbox/discard", json!({ "all": true, "reason": "r", "dry_run": true })).await,
            2
        );
        assert_eq!(
            count("outbox/discard", json!({ "filter": { "ids": ["e1"] }, "reason": "bad" })).await,
            1
        );

        hook.answer(|_| 200);
        count("outbox/pause", json!({ "destination": "audit" })).await;
        assert_eq!(api.site.destination().await["state"], "paused");
        assert_eq!(
            count("outbox/retry", json!({ "filter": { "state": "failed", "since": "1h" } })).await,
            1
        );
        assert_eq!(count("outbox/replay", json!({ "filter": { "ids": ["e3"] } })).await, 1);
        count("outbox/resume", json!({ "destination": "audit" })).await;
        eventually("the retry and the replay", async || hook.ids(200).len() == 3).await;
        let actions = || api.get("auditor", "outbox/actions");
        assert_eq!(
            actions().await.column("action"),
            json!(["resume", "replay", "retry", "pause", "discard"])
        );
        assert_eq!(actions().await.column("operator"), json!(vec!["ops"; 5]));
        api.post("ops", "outbox/pause", json!({ "destination": "audot" }))
            .await
            .refused(404, &["audit"]);

        eventually("pruning", async || {
            count("outbox/prune", json!({ "older_than": "0s" })).await == 3
        })
        .await;
        api.get("ops", "trail/search").await.refused(404, &["no trail"]);
    }
}

#[tokio::test]
async fn a_message_that_the_trail_could_not_read_is_listed_and_discarded() {
    let api = Api::start("trail.database = 'sqlite://audit.db'").await;
    let database = counterfoil::Database::connect(&format!(
        "sqlite://{}",
        api.site.path("audit.db").display()
    ))
    .await
    .unwrap();
    let unreadable =
        counterfoil::transport::Unreadable { reason: "not an event".into(), ..Default::default() };
    counterfoil::trail::Trail::new(&database).append([Err(unreadable)]).await.unwrap();
    assert_eq!(api.get("auditor", "inbox/list").await.column("why"), json!(["not an event"]));
    assert_eq!(api.post("ops", "inbox/retry", json!({ "all": true })).await.json()["count"], 0);
    let discard = json!({ "filter": { "state": "failed" }, "reason": "junk" });
    assert_eq!(api.post("ops", "inbox/discard", discard).await.json()["count"], 1);
    assert_eq!(api.get("auditor", "inbox/list").await.column("why"), json!([]));
    api.get("ops", "outbox/list").await.refused(404, &["no outbox"]);
}

#[tokio::test]
async fn only_the_databases_outage_makes_it_unready() {
    let proxy = Proxy::start(Postgres::shared().await.port()).await.unwrap();
    let hook = Hook::start(|_| 503).await;
    let api = Api::start(&relay_config(&proxy.url(&postgres().await), &hook.url)).await;
    api.site.stage(events(1..=1)).await;
    api.site.until(json!({ "state": "unavailable" })).await;
    api.get("", "/readyz").await.ok();

    proxy.cut();
    eventually("unreadiness", async || api.get("", "/readyz").await.status == 503).await;
    api.get("", "/readyz").await.refused(503, &["database"]);
    api.get("ops", "status").await.refused(503, &[]);
    api.get("", "/healthz").await.ok();
    proxy.heal().await.unwrap();
    eventually("readiness", async || api.get("", "/readyz").await.status == 200).await;
}
