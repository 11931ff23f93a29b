//! Writes the databases in tests/fixtures for the current schema version, through the binary.
//! `scripts/make-fixtures` runs it.

#![allow(dead_code, reason = "it uses only some of the helpers")]

#[path = "../cli/hook.rs"]
mod hook;
#[path = "../cli/support.rs"]
mod support;
#[path = "../cli/writer.rs"]
mod writer;

use std::fs;
use std::path::{Path, PathBuf};

use counterfoil_testkit::{Postgres, eventually};
use hook::Hook;
use serde_json::json;
use support::{Site, postgres};
use writer::{claim, schema_version, sql, write_as};

/// The retention is long enough that nothing is pruned as the fixtures age.
const CONFIG: &str = r#"database = "${DATABASE}"
source = "shop"
retention = "36500d"

[destinations.audit]
url = "trail:"
topics = ["audit"]

[destinations.billing]
url = "${WEBHOOK}"
topics = ["orders"]
max_attempts = 1

[destinations.shipping]
url = "${WEBHOOK}"
topics = ["parcels"]
base_delay = "365d"
max_delay = "365d"

[trail]
signing_key = "signing.key"
"#;

/// An event that goes to a webhook has the state that it ends in as its id.
const EVENTS: &str = r#"
{"id": "full", "type": "task.approved", "entity": "task/42", "actor": "Zoë", "tenant": "acme", "correlation_id": "req-7", "occurred_at": "2026-10-01T09:30:00.123456Z", "headers": {"Region": "north"}, "data": {"price": 12.50, "big": 9007199254740993}}
{"id": "binary", "type": "scan.stored", "bytes": "AP8Q", "content_type": "image/png"}
{"id": "erased", "type": "user.moved", "entity": "user/7", "actor": "bob", "data": {"street": "Elm"}}
{"id": "delivered", "type": "order.placed", "topic": "orders", "entity": "order/1", "data": 1}
{"id": "failed", "type": "order.placed", "topic": "orders", "entity": "order/2", "data": 2}
{"id": "held", "type": "order.paid", "topic": "orders", "entity": "order/2", "data": 3}
{"id": "dead_lettered", "type": "order.placed", "topic": "orders", "entity": "order/3", "data": 4}
{"id": "discarded", "type": "order.placed", "topic": "orders", "entity": "order/4", "data": 5}
{"id": "retryable_failure", "type": "parcel.sent", "topic": "parcels", "entity": "parcel/1", "data": 6}
{"id": "deferred", "type": "refund.asked", "topic": "refunds", "data": 7}
"#;

#[tokio::test]
async fn make_fixtures() {
    let sqlite = fill("sqlite://app.db").await;
    let version = schema_version(&sqlite).await;
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/v{version}"));
    // Free pages would keep the host's name, from the leases.
    sql(&sqlite, "sqlite://app.db", "VACUUM").await;
    assert!(!sqlite.path("app.db-wal").exists());
    keep(&sqlite, "app.db", folder.join("sqlite"));

    let url = postgres().await;
    let site = fill(&url).await;
    let dump = Postgres::shared().await.dump(&url).await.unwrap();
    // These lines tie a dump to the release of pg_dump that made it.
    let tied = ["-- Dumped ", r"\restrict ", r"\unrestrict ", "SET transaction_timeout "];
    let is_portable = |line: &&str| !tied.iter().any(|start| line.starts_with(start));
    site.write("dump.sql", dump.split_inclusive('\n').filter(is_portable).collect::<String>());
    keep(&site, "dump.sql", folder.join("postgres"));
}

async fn fill(url: &str) -> Site {
    let hook = Hook::start(|id| match id {
        "failed" | "discarded" => 422,
        "dead_lettered" | "retryable_failure" => 500,
        _ => 200,
    })
    .await;
    let site = Site::with(CONFIG).env("DATABASE", url).env("WEBHOOK", &hook.url);
    let site = site.env("COUNTERFOIL_OPERATOR", "ops").migrated().await;
    site.ok("trail key --generate signing.key --name example.com/fixture").await;
    site.feed("stage", EVENTS).await.ok();

    sql(&site, url, "CREATE TABLE tasks (id integer PRIMARY KEY, state text, password text)").await;
    site.ok("watch tasks").await;
    write_as(&site, url, "alice", "INSERT INTO tasks VALUES (1, 'open', 'x')").await;
    assert!(claim(&site, url, "claimed").await);

    let mut relay = site.start().await;
    eventually("a first attempt at each event", async || {
        site.column("outbox list --state pending", "id").await == json!([])
    })
    .await;
    assert!(relay.terminate().await.unwrap().success());
    site.ok("outbox discard discarded --reason cancelled").await;
    site.ok("outbox pause shipping").await;
    site.stage([json!({ "id": "paused", "type": "parcel.sent", "topic": "parcels" })]).await;
    site.ok("run --until-idle").await;

    cause_conflict(&site).await;
    site.ok("trail erase erased --reason asked").await;
    site.write("checkpoint.txt", site.ok("trail checkpoint").await);
    site.write("verifier.key", site.ok("trail key").await);
    site.write("export.jsonl", site.ok("trail export").await);

    site.stage([
        json!({ "id": "pending", "type": "order.placed", "topic": "orders" }),
        json!({ "id": "unrecorded", "type": "task.closed" }),
    ])
    .await;
    site
}

/// A second outbox under the same name sends other content with a stored id.
async fn cause_conflict(site: &Site) {
    let copy = "database = 'sqlite://copy.db'\nsource = 'shop'\n\
                [destinations.audit]\nurl = 'trail:'\ntopics = ['audit']\n\
                [trail]\ndatabase = '${DATABASE}'\nsigning_key = 'signing.key'\n";
    site.write("copy.toml", copy);
    site.ok("-c copy.toml migrate").await;
    site.feed("-c copy.toml stage", r#"{"id": "full", "type": "task.refused"}"#).await.ok();
    site.ok("-c copy.toml run --until-idle").await;
}

fn keep(site: &Site, database: &str, folder: PathBuf) {
    let (host, path) = (whoami::hostname().unwrap() + ":", site.path("").display().to_string());
    let keys = ["signing.key", "signing.key.checkpoint", "verifier.key"];
    fs::create_dir_all(&folder).unwrap();
    for name in [database, "counterfoil.toml", "checkpoint.txt", "export.jsonl"].iter().chain(&keys)
    {
        let bytes = fs::read(site.path(name)).unwrap();
        for private in [&host, &path, "127.0.0.1"] {
            assert!(!String::from_utf8_lossy(&bytes).contains(private), "{name} holds {private}");
        }
        fs::write(folder.join(name), bytes).unwrap();
    }
}
