//! Feeding a trail over HTTP.

use counterfoil_testkit::{Postgres, Proxy};
use futures_util::future::join_all;
use serde_json::json;

use super::*;

impl Api {
    async fn only_trail(database: &str) -> Api {
        Api::start(&format!("trail.database = '{database}'")).await
    }

    /// Sends an event in binary mode, with these attributes in place of the usual ones.
    async fn send(&self, token: &str, attributes: &[(&str, &str)], data: &str) -> Reply {
        let usual =
            [("specversion", "1.0"), ("id", "e1"), ("source", "tasks"), ("type", "task.moved")];
        let attributes =
            std::collections::BTreeMap::from_iter(usual.iter().chain(attributes).copied());
        let request = self
            .request(Method::POST, token, "trail/events")
            .header("content-type", "application/json");
        let request = attributes
            .iter()
            .fold(request, |request, (name, value)| request.header(format!("ce-{name}"), *value));
        Reply::to(request.body(data.to_owned())).await
    }
}

/// A service whose webhook leads to the trail, and that confirms at `confirm_port`.
async fn feeder(trail: &Api, confirm_port: u16, keys: &str) -> Site {
    let url = format!("http://127.0.0.1:{}/api/v1/trail/events", trail.port);
    let config = format!(
        "source = 'tasks'\n{}{keys}\noptions.token = 'tasks-secret'\n\
         confirm = {{ url = 'http://127.0.0.1:{confirm_port}', token = 'tasks-secret' }}",
        relay_config("sqlite://app.db", &url)
    );
    Site::with(&config).migrated().await
}

#[tokio::test]
async fn a_webhook_feeds_a_remote_trail_and_confirms_through_a_crash() {
    for (database, pack) in both_stores().await.iter().zip(["", "pack = 20"]) {
        let mut trail = Api::only_trail(database).await;
        let service = feeder(&trail, trail.port, pack).await;
        let headers: serde_json::Map<_, _> =
            (0..300).map(|n| (format!("H{n}"), json!("é"))).collect();
        let odd = json!({ "id": "odd é", "type": "t", "tenant": "a b", "bytes": "/wA=", "headers": headers });
        service.stage(events(1..=60).chain([odd])).await;
        let _relay = service.start().await;
        service.until(json!({ "pending": 0, "unconfirmed": 0 })).await;

        trail.process.kill().await.unwrap();
        service.stage(events(61..=99)).await;
        service.until(json!({ "state": "unavailable" })).await;
        trail.process.start().unwrap();
        service.until(json!({ "pending": 0, "unconfirmed": 0, "retries": 0 })).await;
        assert_has(
            &trail.site.status().await["trail"],
            json!({ "size": 100, "missing": 0, "conflicts": 0 }),
        );
        let stored = trail.get("auditor", "trail/search?tenant=a+b").await.json();
        assert_has(
            &stored["items"][0],
            json!({ "id": "odd é", "bytes": "/wA=", "headers": headers }),
        );
        trail.site.ok("verify").await;
    }
}

#[tokio::test]
async fn a_remote_trail_that_lost_unconfirmed_events_gets_them_again() {
    let mut trail = Api::only_trail("sqlite://first.db").await;
    let questions = Proxy::start(trail.port).await.unwrap();
    questions.cut();
    let service = feeder(&trail, questions.port(), "").await;
    service.stage(events(1..=9)).await;
    let _relay = service.start().await;
    service.until(json!({ "pending": 0, "unconfirmed": 9 })).await;

    trail.process.kill().await.unwrap();
    let config = std::fs::read_to_string(trail.site.path("counterfoil.toml")).unwrap();
    trail.site.write("counterfoil.toml", config.replace("first.db", "second.db"));
    trail.process.start().unwrap();
    questions.heal().await.unwrap();
    service.until(json!({ "pending": 0, "unconfirmed": 0 })).await;
    assert_eq!(trail.site.export().await.len(), 9);
}

#[tokio::test]
async fn a_token_speaks_only_for_its_sources_and_never_for_the_trail() {
    let api = Api::only_trail("sqlite://audit.db").await;
    api.send("tasks", &[("source", "forms")], "1").await.refused(403, &["source"]);
    for own in [
        ("source", "counterfoil.trail"),
        ("topic", "counterfoil.trail"),
        ("type", "counterfoil.erased"),
    ] {
        api.send("any", &[own], "1").await.refused(422, &["trail's own"]);
    }
    api.send("any", &[("id", "")], "1").await.refused(422, &["ce-id"]);
    api.send("any", &[("subject", "a%00b")], "1").await.refused(422, &["NUL"]);
    let event =
        |id, source| json!({ "specversion": "1.0", "id": id, "source": source, "type": "t" });
    let batch = |events: Value| {
        let request = api.request(Method::POST, "tasks", "trail/events").body(events.to_string());
        Reply::to(request.header("content-type", "application/cloudevents-batch+json"))
    };
    batch(json!([event("a", "tasks"), event("b", "forms")])).await.refused(403, &["source"]);
    batch(json!([event("a", "tasks"), event("", "tasks")]))
        .await
        .refused(422, &["event 1 of the batch"]);
    assert_has(&api.site.status().await["trail"], json!({ "size": 0, "bad_messages": 0 }));

    assert_eq!(
        batch(json!([event("a", "tasks"), event("b", "tasks")])).await.json()["accepted"],
        2
    );
    for data in ["{\"n\": 1.50}", "{\"n\": 1.50}", "2"] {
        api.send("tasks", &[], data).await.ok();
    }
    assert_has(
        &api.site.status().await["trail"],
        json!({ "size": 3, "duplicates": 1, "conflicts": 1 }),
    );
    assert_mentions(
        &api.get("auditor", "trail/records/2").await.ok(),
        &[r#""data":{"n": 1.50}"#, r#""headers":{}"#],
    );
    assert_eq!(api.get("auditor", "trail/conflicts").await.column("id"), json!(["e1"]));
}

#[tokio::test]
async fn requests_share_commits_and_none_is_answered_before_its_own() {
    let proxy = Proxy::start(Postgres::shared().await.port()).await.unwrap();
    let mut api = Api::only_trail(&proxy.url(&postgres().await)).await;
    let ids: Vec<_> = (0..60).map(|n| format!("e{n}")).collect();
    proxy.cut();
    api.send("tasks", &[("id", "e0")], "1").await.refused(503, &["again"]);
    proxy.heal().await.unwrap();
    counterfoil_testkit::eventually("the database", async || {
        api.send("tasks", &[("id", "e0")], "1").await.status == 200
    })
    .await;

    proxy.delay(std::time::Duration::from_millis(10));
    for reply in
        join_all(ids.iter().map(async |id| api.send("tasks", &[("id", id)], "1").await)).await
    {
        reply.ok();
    }
    api.process.kill().await.unwrap();
    let records = api.site.export().await;
    let mut commits: Vec<_> = records.iter().map(|record| &record["recorded_at"]).collect();
    commits.dedup();
    assert!(records.len() == 60 && commits.len() < 30, "{} in {}", records.len(), commits.len());
}
