//! The stated limits on sizes, each just below and just above.

use serde_json::json;

use super::*;

#[tokio::test]
async fn the_largest_event_reaches_a_remote_trail_alone_or_among_packs() {
    let [sqlite, postgres] = both_stores().await;
    let data = "x".repeat((8 << 20) - 2);
    let (id, actor) = ("i".repeat(200), "é".repeat((8192 - 200 - "taudit".len()) / 2));
    for (outbox, store, pack) in
        [(&sqlite, &postgres, 1), (&both_stores().await[1], &sqlite, 10_000)]
    {
        let trail = Api::start(&format!("trail.database = '{store}'")).await;
        let url = format!("http://127.0.0.1:{}/api/v1/trail/events", trail.port);
        let keys = format!("pack = {pack}\noptions.token = 'any-secret'\ntimeout = '5m'");
        let service = Site::with(&(relay_config(outbox, &url) + &keys)).migrated().await;
        let largest =
            json!({ "id": id, "type": "t", "topic": "audit", "actor": actor, "data": data });
        service.stage(events(1..=2).chain([largest]).chain(events(3..=4))).await;
        service.ok("run --until-idle").await;

        let export = trail.site.ok("trail export").await;
        let records = json_lines(&export);
        assert_eq!(records.len(), 5);
        let stored = records.iter().find(|record| record["id"] == id).unwrap();
        assert!(stored["data"] == data && stored["actor"] == actor);
        trail.site.feed("verify -", export).await.ok();
    }
}

#[tokio::test]
async fn counts_and_reasons_are_taken_up_to_their_limits() {
    for database in both_stores().await {
        let api = Api::whole(&database).await;
        api.fill(events(1..=2), 2).await;
        for list in ["outbox list", "trail search", "inbox list"] {
            api.site.ok(&format!("{list} --limit 10000")).await;
            let over = api.site.run(&format!("{list} --limit 10001")).await;
            over.refused(2, &["10000"]);
            let path = list.replace(' ', "/");
            api.get("ops", &format!("{path}?limit=10000")).await.ok();
            api.get("ops", &format!("{path}?limit=10001")).await.refused(400, &["10000"]);
        }

        let erase = |bytes| format!("trail erase --id e1 --reason {}", "r".repeat(bytes));
        api.site.run(&erase(2001)).await.refused(2, &["2,000 bytes"]);
        api.site.ok(&erase(2000)).await;

        api.site.stage([json!({ "id": "stray", "type": "t", "topic": "untaken" })]).await;
        let discard =
            |bytes| json!({ "filter": { "ids": ["stray"] }, "reason": "r".repeat(bytes) });
        api.post("ops", "outbox/discard", discard(501)).await.refused(400, &["500 bytes"]);
        assert_eq!(api.site.column("outbox list --state discarded", "id").await, json!([]));
        api.post("ops", "outbox/discard", discard(500)).await.ok();
        assert_mentions(&api.get("ops", "outbox/actions").await.ok(), &[&"r".repeat(500)]);
    }
}

#[tokio::test]
async fn requests_are_taken_up_to_their_limits() {
    let api = Api::whole("sqlite://app.db").await;
    let batch = async |body: String| {
        let request = api.request(Method::POST, "any", "trail/events");
        Reply::to(request.header("content-type", "application/cloudevents-batch+json").body(body))
            .await
    };
    let event = |id: &str| json!({ "id": id, "source": "s", "type": "t" });
    let copies = |count| json!(vec![event("1"); count]).to_string();
    assert_eq!(batch(copies(10_000)).await.json()["accepted"], 10_000);
    batch(copies(10_001)).await.refused(422, &["10000"]);

    let with_id = |bytes: usize| json!([event(&"i".repeat(bytes - "saudit".len()))]).to_string();
    batch(with_id(2000)).await.ok();
    batch(with_id(2001)).await.refused(422, &["2,000 bytes"]);
    batch(copies(1) + &" ".repeat((16 << 20) - copies(1).len())).await.ok();

    let question = json!({ "source": "s", "events": vec![["a", "x"]; 5000] });
    api.post("any", "trail/confirm", question).await.ok();

    let padded = |bytes| api.request(Method::GET, "", "/healthz").header("a", "x".repeat(bytes));
    Reply::to(padded(63 << 10)).await.ok();
    // The server may hang up before the client has sent it all.
    assert!(padded(65 << 10).send().await.ok().is_none_or(|reply| reply.status() == 431));
}
