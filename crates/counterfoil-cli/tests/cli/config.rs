//! The config: its keys, its substitutions, its errors, and the secrets in it.

use counterfoil_testkit::{Nats, Postgres, Process, Redis, eventually, free_port};
use serde_json::json;

use crate::hook::Hook;
use crate::support::*;

#[tokio::test]
async fn every_key_of_a_relay_is_read() {
    let site = Site::empty().env("NAME", "tasks");
    site.write("url.txt", "\u{feff}sqlite://app.db\r\n");
    let config = r#"
        database = "${file:url.txt}"
        source = "eu/${NAME}"
        default_topic = "order.placed"
        retention = "2h"

        [destinations.a_filtered]
        url = "file:$${literal}.jsonl"
        topics = ["order.*"]
        types = ["paid.*"]
        tenants = ["acme"]
        start = "earliest"
        format = "cloudevents"
        hold = false
        max_attempts = 3
        base_delay = "10ms"
        max_delay = "1m"
        defer_delay = "1h"
        timeout = "1m"
        poll = "20ms"
        batch_size = 2
        max_rate = 1000
        options.mode = "640"

        [destinations.b_off]
        url = "trail:"
        topics = ["*"]
        enabled = false

        [destinations.c_late]
        url = "trail:"
        topics = ["*"]
        start = "now"
    "#;
    site.write("counterfoil.toml", format!("\u{feff}{}", config.replace('\n', "\r\n")));
    let site = site.migrated().await;
    let event = |r#type, tenant| json!({ "type": r#type, "tenant": tenant });
    site.stage([event("paid.card", "acme"), event("paid.card", "other"), event("due", "acme")])
        .await;
    site.ok("run --until-idle").await;

    let lines = json_lines(&std::fs::read_to_string(site.path("${literal}.jsonl")).unwrap());
    assert_eq!(column(&lines, "tenant"), json!(["acme"]));
    assert_has(
        &lines[0],
        json!({ "source": "eu/tasks", "topic": "order.placed", "type": "paid.card" }),
    );
    let status = site.status().await;
    assert_eq!(status["retention_seconds"], 7200.0);
    assert_has(&status["destinations"][1], json!({ "state": "disabled", "pending": 3 }));
    assert_has(&status["destinations"][2], json!({ "skipped": 3, "pending": 0 }));
}

#[tokio::test]
async fn the_option_beats_the_config_which_beats_the_environment() {
    let site = Site::empty().env("COUNTERFOIL_DATABASE", "sqlite://variable.db");
    site.write("other.toml", "database = 'sqlite://config.db'");
    for (line, made) in [
        ("migrate -c other.toml --database sqlite://option.db", "option.db"),
        ("migrate -c other.toml", "config.db"),
        ("migrate", "variable.db"),
    ] {
        assert!(!site.path(made).exists());
        site.ok(line).await;
        assert!(site.path(made).exists());
    }
    site.run("migrate -c absent.toml").await.refused(2, &["absent.toml"]);
}

#[tokio::test]
async fn a_wrong_config_is_named_and_changes_nothing() {
    let plus = |more: &str| relay_config("sqlite://app.db", "trail:") + more;
    let to = |url| relay_config("sqlite://app.db", url);
    let cases: [(String, &[&str]); _] = [
        ("databse = 'x'".into(), &["line 1", "`databse`"]),
        (plus("max_atempts = 3"), &["line 5", "`max_atempts`", "`max_attempts`"]),
        (plus("tls.authority = 'x'"), &["line 5", "`authority`"]),
        (plus("[trail.inputs.a]\nuri = 'x'"), &["line 6", "`uri`"]),
        (plus("topics = ['again']"), &["line 5", "duplicate"]),
        (plus("timeout = 15"), &["line 5", "`timeout`", "unit"]),
        (plus("timeout = 'soon'"), &["line 5", "`timeout`", "duration"]),
        (plus("types = 'one'"), &["line 5", "`types`", "list"]),
        (plus("start = 'later'"), &["line 5", "`earliest`"]),
        (plus("max_attempts = -1"), &["line 5", "`max_attempts`", "whole number"]),
        (plus("max_attempts = 0"), &["[destinations.audit]", "`max_attempts`"]),
        (plus("batch_size = 0"), &["[destinations.audit]", "`batch_size`"]),
        (plus("pack = 100"), &["[destinations.audit]", "takes no `pack`"]),
        (to("file:out.jsonl") + "pack = 100", &["[destinations.audit]", "takes no `pack`"]),
        (to("nats://127.0.0.1:1") + "pack = 0", &["[destinations.audit]", "`pack`", "1 to 10000"]),
        (plus("subject = 'x'"), &["[destinations.audit]", "`subject`"]),
        (plus("subject = '${NOT_SET_HERE}'"), &["line 5", "NOT_SET_HERE"]),
        (plus("subject = '${file:absent}'"), &["line 5", "absent"]),
        (plus("subject = '${OPEN'"), &["line 5", "not closed"]),
        (plus("subject = unquoted"), &["line 5", "`subject`", "quote"]),
        (plus("timeout\u{a0}= '1s'"), &["line 5", "special space"]),
        (plus("timeout = “1s”"), &["line 5", "curly quote"]),
        (plus("[destinations.b]\nurl = 'trail:'"), &["line 5", "`topics`"]),
        (plus("[trail.inputs.a]\nurl = 'file:x'"), &["[trail.inputs.a]", "`url`"]),
        (to("127.0.0.1:1"), &["[destinations.audit]", "`url`", "nats://"]),
        (to("nats://127.0.0.1:port"), &["[destinations.audit]", "`url`"]),
        (plus("[http]\nlisten = 'here'"), &["`http.listen`"]),
        (format!("source = 'my app'\n{}", plus("")), &["`source`"]),
    ];
    for (config, words) in cases {
        let site = Site::with(&config);
        for command in ["run --until-idle", "migrate"] {
            site.run(command).await.refused(2, words);
            assert!(!site.path("app.db").exists(), "{config}");
        }
    }
}

#[tokio::test]
async fn migrate_needs_none_of_the_relays_files() {
    let config = relay_config("sqlite://app.db", "https://localhost:1") + "tls.ca = 'absent.pem'\n";
    Site::with(&config).ok("migrate").await;
    Site::with(&(config + "batch_size = 0")).run("migrate").await.refused(2, &["`batch_size`"]);
}

#[tokio::test]
async fn a_mistyped_pgsslmode_is_refused() {
    let site = Site::empty().env("PGSSLMODE", "verify_full");
    let status = format!("status --database {}", postgres().await);
    site.run(&status).await.refused(2, &["PGSSLMODE"]);
}

const SECRET: &str = "c3dvcmRmaXNoc3dvcmRmaXNoc3dvcmRmaXNo";

#[track_caller]
fn assert_no_secret(printed: &str) {
    assert!(!printed.contains(SECRET), "a secret in: {printed}");
}

fn signed_in(url: &str, user: &str) -> String {
    let place = url.replace("postgres@", "");
    place.replace("://", &format!("://{user}:${{SECRET}}@"))
}

#[tokio::test]
async fn each_kind_of_destination_works_and_prints_no_secret() {
    let mut nats = Nats::stopped().unwrap();
    nats.configure(&format!("authorization {{ user: app, password: other{SECRET} }}")).unwrap();
    nats.start_again().await.unwrap();
    let mut redis = Redis::start_with("requirepass other").await.unwrap();
    let (hook, database) = (Hook::start(|_| 401).await, postgres().await);
    let (nats_url, redis_url) = (signed_in(&nats.url(), "app"), signed_in(&redis.url(), ""));
    let config = format!(
        r#"database = "{}"
        [destinations]
        file = {{ url = "file:out.jsonl", topics = ["audit"] }}
        hook = {{ url = "{}?key=${{SECRET}}", topics = ["audit"], secret = "whsec_${{SECRET}}", options.token = "${{SECRET}}" }}
        nats = {{ url = "{nats_url}", topics = ["audit"], subject = "events.{{type}}" }}
        redis = {{ url = "{redis_url}", topics = ["audit"], subject = "events", pack = 100 }}
        trail = {{ url = "trail:", topics = ["audit"] }}
        [trail.inputs]
        nats = {{ url = "{nats_url}", subject = "events.>" }}
        redis = {{ url = "{redis_url}", subject = "events" }}"#,
        signed_in(&database, "postgres"),
        hook.url,
    );
    let site = Site::with(&config).env("SECRET", SECRET).env("COUNTERFOIL_LOG", "trace");
    let site = site.migrated().await;
    site.stage(events(1..=3)).await;

    // At first every server refuses the login, which is when clients quote it.
    let mut run = Process::spawn(site.command("run --until-idle")).unwrap();
    eventually("three refusals", async || {
        let states = column(site.status().await["destinations"].as_array().unwrap(), "state");
        states == json!(["running", "unavailable", "unavailable", "unavailable", "running"])
    })
    .await;
    for line in ["status", "status --json", "outbox list", "outbox show e1", "migrate --print"] {
        assert_no_secret(&format!("{:?}", site.run(line).await));
    }
    assert_no_secret(&Postgres::shared().await.dump(&database).await.unwrap());

    hook.answer(|_| 200);
    nats.stop().await.unwrap();
    nats.configure(&format!("authorization {{ user: app, password: {SECRET} }}")).unwrap();
    nats.start_again().await.unwrap();
    redis.stop().await.unwrap();
    redis.configure(&format!("requirepass {SECRET}")).unwrap();
    redis.start_again().await.unwrap();
    assert!(run.wait().await.unwrap().success(), "{}", run.log());
    assert_no_secret(&run.log());

    // Each event came to the trail directly, and by each broker.
    assert_has(
        &site.status().await["trail"],
        json!({ "size": 3, "duplicates": 6, "conflicts": 0 }),
    );
    assert_eq!(std::fs::read_to_string(site.path("out.jsonl")).unwrap().lines().count(), 3);
    let requests = hook.requests(200);
    assert_eq!((requests.len(), &requests[0]["authorization"]), (3, &format!("Bearer {SECRET}")));
    assert!(requests[0].contains_key("webhook-signature"));
}

#[tokio::test]
async fn a_secret_in_a_wrong_config_is_not_repeated() {
    let closed = format!("127.0.0.1:{}", free_port().unwrap());
    let to = |url: &str| relay_config("sqlite://app.db", url);
    let mut configs = vec![
        format!("database = 'postgres://app:{SECRET}@{closed}/app'"),
        format!("database = 'postgres://app:{SECRET}/x@{closed}/app'"),
        format!("database = 'postgress://app:{SECRET}@{closed}/app'"),
        format!("database = 'host=127.0.0.1 password={SECRET}'"),
        format!("database = postgres://app:{SECRET}@{closed}/app?a=b"),
        format!("database = 'postgres://app:{SECRET}@{closed}/app"),
        format!("postgres://app:{SECRET}@{closed}/app?a=b"),
        to(&format!("http://{closed}")) + &format!("secret = '{SECRET}!'"),
        to(&format!("http://{closed}")) + &format!("secret = [\n  '{SECRET}==' 'x']"),
        to(&format!("http://{closed}"))
            + &format!("secret = [\n  '{SECRET}==', '${{NOT_SET_HERE}}']"),
    ];
    let schemes = ["nats", "redis", "amqp", "kafka", "https", "ftp"];
    configs.extend(schemes.map(|scheme| to(&format!("{scheme}://app:{SECRET}@127.0.0.1:port"))));
    let keys = ["options", "tls", "types", "format", "start", "timeout", "enabled", "max_rate"];
    configs.extend(keys.map(|key| to("trail:") + key + " = '${SECRET}'"));
    for config in configs {
        let site = Site::with(&config).env("SECRET", SECRET).env("COUNTERFOIL_LOG", "trace");
        let ran = site.run("run --until-idle").await;
        assert!(ran.err.starts_with("error: "), "{config}: {ran:?}");
        assert_no_secret(&format!("{ran:?}"));
    }
}

#[cfg(feature = "kafka")]
#[tokio::test]
async fn kafka_is_a_destination_and_an_input() {
    let closed = format!("127.0.0.1:{}", free_port().unwrap());
    let config = relay_config("sqlite://app.db", &format!("kafka://{closed}"))
        + "timeout = '200ms'\n"
        + &trail_config("sqlite://app.db", &format!("kafkas://{closed}"));
    let site = Site::with(&config);
    let _run = site.start().await;
    site.stage(events(1..=1)).await;
    site.until(json!({ "state": "unavailable", "pending": 1 })).await;
}
