//! Holes, `verify`'s rates, and `confirm` against a trail in another process.

use counterfoil_testkit::{Nats, eventually, free_port};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

fn http_config(port: u16) -> String {
    format!(
        "[http]\nlisten = '127.0.0.1:{port}'\n\
         [[http.tokens]]\nname = 'all'\nrole = 'ingest'\nsecret = 'for-all'\n\
         [[http.tokens]]\nname = 'forms'\nrole = 'ingest'\nsecret = 'for-forms'\nsources = ['forms']\n\
         [[http.tokens]]\nname = 'auditor'\nrole = 'read'\nsecret = 'for-reading'\n"
    )
}

async fn lose_disk(nats: &mut Nats) {
    nats.kill().await.unwrap();
    nats.wipe().unwrap();
    nats.start_again().await.unwrap();
}

#[tokio::test]
async fn verify_names_what_the_broker_lost_until_it_is_replayed_or_explained() {
    let mut nats = Nats::start().await.unwrap();
    let relay = format!(
        "database = 'sqlite://app.db'\nsource = 'tasks'\n[destinations.out]\nurl = '{}'\ntopics = ['audit']\n",
        nats.url()
    );
    let site =
        Site::with(&format!("{relay}[trail.inputs.all]\nurl = '{}'", nats.url())).migrated().await;
    site.write("relay.toml", relay);
    site.stage(events(1..=6)).await;
    site.ok("run --until-idle").await;
    assert_mentions(
        &site.ok("verify").await,
        &["Complete: completeness 100.00%, duplicates 0.00%, pending 0.00%"],
    );

    site.stage(events(7..=8)).await;
    site.ok("run --until-idle -c relay.toml").await;
    lose_disk(&mut nats).await;
    site.stage(events(9..=10)).await;
    let ran = site.run("verify --json").await;
    let report: Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!(ran.code, Some(1));
    assert_has(
        &report,
        json!({ "intact": true, "missing": 2, "completeness_rate": 0.75, "duplicate_rate": 0.0, "pending_rate": 0.2 }),
    );

    site.ok("run --until-idle").await;
    assert_eq!(site.status().await["trail"]["missing"], 2);
    assert_mentions(&site.ok("trail holes").await, &["tasks", "7-8", "missing"]);
    site.ok("outbox replay --topic audit --position 7").await;
    site.ok("run --until-idle").await;
    site.run("trail explain --source tasks --topic audit --positions 9-8 --reason x")
        .await
        .refused(2, &["lower comes first"]);
    site.run("trail explain --source task --topic audit --positions 8 --reason x")
        .await
        .refused(1, &["none of those"]);
    assert_eq!(
        site.json("trail explain --source tasks --topic audit --positions 1-1000 --reason burned")
            .await["count"],
        1
    );
    assert_mentions(
        &site.ok("verify").await,
        &["Complete: completeness 100.00%", "the absence of 1 event is explained"],
    );
}

#[tokio::test]
async fn verify_says_complete_only_when_it_knows() {
    let site = Site::with(&relay_config("sqlite://app.db", "trail:")).migrated().await;
    site.stage(events(1..=2)).await;
    assert_mentions(&site.ok("verify").await, &["Waiting for 2 events: completeness unknown"]);
    assert_has(&site.json("verify").await, json!({ "complete": false, "pending_rate": 1.0 }));
    site.ok("run --until-idle").await;
    assert_eq!(site.json("verify").await["complete"], true);

    let filtered = relay_config("sqlite://app.db", "trail:") + "types = ['task.moved']";
    for (config, words) in
        [(&*filtered, "it is filtered"), ("trail.database = 'sqlite://app.db'", "last events")]
    {
        site.write("counterfoil.toml", config);
        assert_mentions(&site.ok("verify").await, &["No loss found", "Not checked", words]);
        assert_has(&site.json("verify").await, json!({ "complete": null }));
    }
}

#[tokio::test]
async fn a_remote_trail_gets_the_last_events_that_the_broker_lost() {
    let (mut nats, port) = (Nats::start().await.unwrap(), free_port().unwrap());
    let audit = Site::with(&format!(
        "trail.database = 'sqlite://audit.db'\ntrail.inputs.all.url = '{}'\n{}",
        nats.url(),
        http_config(port)
    ));
    let config = format!(
        "database = '{}'\nretention = '0s'\n[destinations.out]\nurl = '{}'\ntopics = ['audit']\n\
         confirm = {{ url = 'http://127.0.0.1:{port}', token = 'for-all' }}",
        postgres().await,
        nats.url()
    );
    let service = Site::with(&config).migrated().await;
    service.stage(events(1..=30)).await;
    let mut relay = service.start().await;
    service.until(json!({ "pending": 0, "unconfirmed": 30 })).await;
    relay.wait_for_log("cannot confirm the deliveries to out").await.unwrap();
    assert_eq!(service.json("outbox prune").await["count"], 0);
    lose_disk(&mut nats).await;

    let _trail = audit.start().await;
    service.until(json!({ "pending": 0, "unconfirmed": 0 })).await;
    assert_has(
        &audit.status().await["trail"],
        json!({ "size": 30, "missing": 0, "duplicates": 0 }),
    );
    eventually("pruning", async || service.json("outbox list").await["items"] == json!([])).await;
    assert!(!relay.log().contains("for-all"));
}

#[tokio::test]
async fn only_an_ingest_token_may_ask_and_only_about_its_sources() {
    let port = free_port().unwrap();
    let site = Site::with(&format!("[trail]\n{}", http_config(port)));
    let _trail = site.start().await;
    let post = async |authorization: &str, body: &str| {
        let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        let head = format!(
            "POST /api/v1/trail/confirm HTTP/1.1\r\nHost: trail\r\nConnection: close\r\nAuthorization: {authorization}"
        );
        stream
            .write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
            .await
            .unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    };
    let question = r#"{"source": "tasks", "events": [["a'\u0000", "x"]]}"#;
    let too_many = json!({ "source": "tasks", "events": vec![["a", "x"]; 5001] }).to_string();
    let cases = [
        ("Bearer for-all", question, "200", r#""verdicts":["missing"]"#),
        ("Bearer for-al", question, "401", "problem+json"),
        ("Bearer ", question, "401", "problem+json"),
        ("Basic for-all", question, "401", "problem+json"),
        ("Bearer for-reading", question, "403", "ingest"),
        ("Bearer for-forms", question, "403", "source"),
        ("Bearer for-all", "{", "400", "expected"),
        ("Bearer for-all", &too_many, "400", "5000"),
    ];
    for (authorization, body, status, word) in cases {
        assert_mentions(&post(authorization, body).await, &[&format!("HTTP/1.1 {status}"), word]);
    }
}

#[tokio::test]
async fn a_discard_is_explained_to_a_trail_that_does_not_take_the_default_topic() {
    // Only the database knows that its default topic is another.
    let site = Site::with("default_topic = 'misc'").migrated().await;
    site.write("counterfoil.toml", "[destinations.out]\nurl = 'trail:'\ntopics = ['audit']");
    site.stage((1..=3).map(|n| json!({ "id": format!("e{n}"), "type": "t", "topic": "audit" })))
        .await;
    site.ok("outbox discard e2 --reason duplicate").await;
    site.ok("run --until-idle").await;
    assert_mentions(&site.ok("verify").await, &["Complete", "the absence of 1 event is explained"]);
    assert_eq!(site.status().await["healthy"], true);
}

#[tokio::test]
async fn a_config_without_a_trail_passes_no_check_of_one() {
    let site = Site::with("[destinations.out]\nurl = 'file:out.jsonl'\ntopics = ['audit']")
        .migrated()
        .await;
    for command in ["verify", "trail checkpoint", "trail erase --actor bob --reason asked"] {
        site.run(command).await.refused(2, &["no trail"]);
    }
}

#[tokio::test]
async fn an_id_that_comes_back_within_the_duplicate_window_is_a_conflict_and_not_a_loss() {
    let nats = Nats::start().await.unwrap();
    let config = relay_config("sqlite://app.db", &nats.url())
        + &trail_config("sqlite://audit.db", &nats.url());
    let site = Site::with(&config).migrated().await;
    for data in [1, 2] {
        site.stage([json!({ "id": "x", "type": "t", "data": data })]).await;
        site.ok("run --until-idle").await;
        eventually("pruning", async || {
            site.json("outbox prune --older-than 0s").await["count"] == 1
        })
        .await;
    }
    assert_eq!(site.column("trail conflicts", "id").await, json!(["x"]));
    assert_eq!(site.run("verify").await.code, Some(1));
    let source = site.status().await["source"].as_str().unwrap().to_owned();
    site.ok(&format!("trail accept x --source {source} --reason reused")).await;
    site.ok("verify").await;
}
