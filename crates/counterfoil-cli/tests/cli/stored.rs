//! The databases in tests/fixtures, one of each kind for each schema version. Every release must open them whole.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use counterfoil_testkit::Postgres;
use serde_json::{Value, json};

use crate::hook::Hook;
use crate::support::{Site, assert_has, assert_mentions, column, json_lines, postgres};
use crate::writer::{claim, schema_version, sqlite, write_as};

const SQLITE: &str = "sqlite://app.db";

#[tokio::test]
async fn sqlite_databases_open_whole() {
    for (folder, is_older) in versions().await {
        let hook = Hook::start(|_| 200).await;
        let site = copy(&folder.join("sqlite"), SQLITE, &hook);
        assert_eq!(site.json("migrate").await["migrated"], is_older);

        let new = new_database(SQLITE).await;
        assert_same_schema(&folder, sqlite_schema(&site).await, sqlite_schema(&new).await);
        holds_everything(&site).await;
        goes_on_working(&site, SQLITE, &hook).await;
    }
}

#[tokio::test]
async fn postgres_dumps_open_whole() {
    let server = Postgres::shared().await;
    for (folder, is_older) in versions().await {
        let (hook, url) = (Hook::start(|_| 200).await, postgres().await);
        let site = copy(&folder.join("postgres"), &url, &hook);
        server.restore(&url, &read(&site, "dump.sql")).await.unwrap();
        assert_eq!(site.json("migrate").await["migrated"], is_older);

        let new = postgres().await;
        new_database(&new).await;
        assert_same_schema(&folder, postgres_schema(&url).await, postgres_schema(&new).await);
        holds_everything(&site).await;
        goes_on_working(&site, &url, &hook).await;
    }
}

/// The folder of each version up to the current one, and whether it is older.
async fn versions() -> impl Iterator<Item = (PathBuf, bool)> {
    let current = schema_version(&new_database(SQLITE).await).await;
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    (1..=current).map(move |version| (fixtures.join(format!("v{version}")), version < current))
}

async fn new_database(url: &str) -> Site {
    Site::with(&format!("database = '{url}'")).migrated().await
}

fn copy(folder: &Path, url: &str, hook: &Hook) -> Site {
    let site = Site::empty().env("DATABASE", url).env("WEBHOOK", &hook.url);
    let files = fs::read_dir(folder).expect("a new schema version needs `scripts/make-fixtures`");
    for file in files.map(Result::unwrap) {
        site.write(file.file_name().to_str().unwrap(), fs::read(file.path()).unwrap());
    }
    site
}

fn read(site: &Site, name: &str) -> String {
    fs::read_to_string(site.path(name)).unwrap()
}

/// The definitions of Counterfoil's objects, without those that `watch` makes.
async fn sqlite_schema(site: &Site) -> BTreeSet<String> {
    let ours = "SELECT sql FROM sqlite_master WHERE tbl_name LIKE 'counterfoil%' AND sql NOT NULL";
    sqlx::query_scalar(ours).fetch_all(&mut sqlite(site).await).await.unwrap().into_iter().collect()
}

/// Like [`sqlite_schema`].
async fn postgres_schema(url: &str) -> BTreeSet<String> {
    // A restore spells some expressions differently, so both sides go through one.
    let (server, restored) = (Postgres::shared().await, postgres().await);
    server.restore(&restored, &server.dump(url).await.unwrap()).await.unwrap();
    let is_ours = |entry: &&str| {
        let title = entry.lines().next().unwrap();
        let from_watch =
            title.split('_').any(|word| word.len() == 16 && u64::from_str_radix(word, 16).is_ok());
        title.starts_with("Name: ")
            && title.contains("counterfoil;")
            && !title.contains("Type: SEQUENCE SET")
            && !from_watch
    };
    let dump = server.dump(&restored).await.unwrap();
    dump.split("\n--\n-- ").filter(is_ours).map(|entry| entry.trim().to_owned()).collect()
}

fn assert_same_schema(folder: &Path, stored: BTreeSet<String>, new: BTreeSet<String>) {
    assert!(new.len() > 50, "the schema was not read: {new:?}");
    let first_lines = stored.symmetric_difference(&new).filter_map(|text| text.lines().next());
    let changed: BTreeSet<_> = first_lines.collect();
    assert!(
        changed.is_empty(),
        "A new database differs from the migrated one of {}, in {changed:#?}\n\
         If that version is released, undo the change to its SQL and add a migration. \
         If it is not, run `scripts/make-fixtures` and commit what it writes.",
        folder.display(),
    );
}

async fn holds_everything(site: &Site) {
    let records = site.export().await;
    let exported = json_lines(&read(site, "export.jsonl"));
    let types = json!([
        "task.approved",
        "scan.stored",
        "user.moved",
        "row.added",
        "counterfoil.outbox.discard",
        "counterfoil.outbox.pause",
        "counterfoil.erased",
    ]);
    assert_eq!((column(&records, "type"), exported.len()), (types, records.len()));
    records.iter().zip(exported).for_each(|(record, exported)| assert_has(record, exported));
    assert_has(
        &records[0],
        json!({ "actor": "Zoë", "occurred_at": "2026-10-01T09:30:00.123456Z" }),
    );
    assert_mentions(
        &site.ok("trail export").await,
        &[r#"{"price": 12.50, "big": 9007199254740993}"#],
    );
    assert_has(&records[1], json!({ "bytes": "AP8Q", "content_type": "image/png" }));
    assert_has(&records[2], json!({ "id": "erased", "actor": null, "erased_by": 6 }));
    site.ok("verify export.jsonl --checkpoint checkpoint.txt --key verifier.key").await;

    let deliveries = site.json("outbox list").await["items"].take();
    let (to_trail, others): (Vec<_>, Vec<_>) =
        deliveries.as_array().unwrap().iter().cloned().partition(|it| it["topic"] == "audit");
    let (delivered, pending) = ("delivered", "pending");
    assert_eq!(
        column(&to_trail, "state"),
        json!([delivered, delivered, delivered, delivered, delivered, delivered, pending])
    );
    let states = "delivered failed held dead_lettered discarded retryable_failure deferred";
    let states = || states.split(' ');
    assert_eq!(column(&others, "id"), Value::from_iter(states().chain(["paused", pending])));
    assert_eq!(column(&others, "state"), Value::from_iter(states().chain([pending, pending])));
    assert_eq!(site.column("outbox actions", "action").await, json!(["pause", "discard"]));
    assert_eq!(site.column("trail conflicts", "id").await, json!(["full"]));
}

async fn goes_on_working(site: &Site, url: &str, hook: &Hook) {
    let verify = "verify --checkpoint checkpoint.txt --key verifier.key";
    site.ok("trail accept full --source shop --reason copy").await;
    assert_has(&site.json(verify).await, json!({ "records": 8, "erased": 1 }));

    assert!(!claim(site, url, "claimed").await);
    assert!(claim(site, url, "new").await);
    site.stage([json!({ "id": "new", "type": "order.placed", "topic": "orders" })]).await;
    write_as(site, url, "carol", "UPDATE tasks SET state = 'done', password = 'y'").await;
    site.ok("outbox resume shipping").await;
    site.ok("outbox retry --all").await;
    site.ok("run --until-idle").await;

    let sent = hook.ids(200);
    let expected =
        ["dead_lettered", "failed", "held", "new", "paused", "pending", "retryable_failure"];
    assert_eq!(BTreeSet::from_iter(sent.iter().map(String::as_str)), expected.into());
    let place = |id| sent.iter().position(|sent| sent == id);
    assert!(place("failed") < place("held"), "{sent:?}");

    let records = site.export().await;
    assert_eq!(records[8]["id"], "unrecorded");
    assert_has(&records[9], json!({ "type": "row.modified", "actor": "carol", "position": 8 }));
    assert_eq!(records[9]["data"]["current"], json!({ "state": "done", "password": "***" }));
    assert_has(&site.json(verify).await, json!({ "signed": records.len(), "pending": 0 }));
}
