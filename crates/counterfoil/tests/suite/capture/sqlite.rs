//! What only SQLite has: loose types, REPLACE, and a context that must not outlive its transaction.

use counterfoil::capture::{Condition, Policy, Watch};
use counterfoil::relay::Settings;
use counterfoil_testkit::eventually;
use serde_json::json;

use super::{TASKS, assert_refused, data, text};
use crate::support::{Running, Script, Site};

#[tokio::test]
async fn values_keep_their_type_and_their_digits() {
    let site = Site::sqlite().await;
    site.watch("CREATE TABLE v (a, b, c, d, e, f TEXT COLLATE NOCASE, g)", Watch::new("v")).await;
    site.sql("INSERT INTO v VALUES (9007199254740993, 0.1 + 0.2, -9e999, x'00ff', 'a' || char(0) || 'b', 'x', 2.0)").await;
    let expected = r#""key":{"_rowid_":1},"original":{},"current":{"a":9007199254740993,"b":0.30000000000000004,"c":"-Infinity","d":"\\x00ff","e":"a\u0000b","f":"x","g":2.0}"#;
    let event = site.last_change().await;
    assert!(text(&event).contains(expected), "{}", text(&event));

    site.sql("UPDATE v SET f = 'X', g = 2").await;
    assert_eq!(data(&site.last_change().await)["current"], json!({ "f": "X", "g": 2 }));
}

#[tokio::test]
async fn rows_that_replace_displaces_are_recorded_once() {
    for (options, recursive) in [("", "OFF"), ("", "ON"), ("WITHOUT ROWID", "OFF")] {
        let site = Site::sqlite().await;
        let create = format!(
            "CREATE TABLE t (id integer PRIMARY KEY, name text COLLATE NOCASE UNIQUE) {options}"
        );
        site.watch(&create, Watch::new("t")).await;
        site.sql(&format!(
            "PRAGMA recursive_triggers = {recursive};
             INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c');
             INSERT OR IGNORE INTO t VALUES (1, 'ignored');
             INSERT INTO t VALUES (3, 'd') ON CONFLICT (id) DO UPDATE SET name = excluded.name;
             REPLACE INTO t VALUES (1, 'B');
             UPDATE OR REPLACE t SET name = 'd' WHERE id = 1"
        ))
        .await;
        let mut changes = site.changes().await.as_array().unwrap()[3..].to_vec();
        changes[1..3].sort_by_key(ToString::to_string);
        assert_eq!(
            json!(changes),
            json!([
                ["row.modified", "t/3", { "name": "c" }, { "name": "d" }],
                ["row.deleted", "t/1", { "id": 1, "name": "a" }, {}],
                ["row.deleted", "t/2", { "id": 2, "name": "b" }, {}],
                ["row.added", "t/1", {}, { "id": 1, "name": "B" }],
                ["row.deleted", "t/3", { "id": 3, "name": "d" }, {}],
                ["row.modified", "t/1", { "name": "B" }, { "name": "d" }],
            ]),
            "{options} {recursive}"
        );
    }
}

#[tokio::test]
async fn a_row_that_stays_is_not_taken_for_displaced() {
    let site = Site::sqlite().await;
    let create =
        format!("{TASKS}; CREATE UNIQUE INDEX one_open ON tasks (title) WHERE state = 'open'");
    site.watch(&create, Watch::new("tasks")).await;
    // Before the insert, a row id that is not chosen yet reads as -1.
    site.sql("INSERT INTO tasks VALUES (-1, 'a', 'done'); INSERT INTO tasks (title) VALUES ('a')")
        .await;
    assert_eq!(site.staged("audit").await.len(), 2);
}

#[tokio::test]
async fn a_context_cannot_be_left_to_the_next_writer() {
    let site = Site::sqlite().await;
    let (mut app, enter) =
        (site.app().await, "INSERT INTO counterfoil_context (actor) VALUES ('alice')");
    assert_refused(app.sql(enter).await, "FOREIGN KEY");
    assert_refused(app.sql(&format!("BEGIN; {enter}; COMMIT")).await, "FOREIGN KEY");
    app.sql("ROLLBACK; PRAGMA foreign_keys = OFF").await.unwrap();
    assert_refused(app.sql(&format!("BEGIN; {enter}")).await, "PRAGMA foreign_keys = ON");
    app.sql("COMMIT").await.unwrap();
    assert_eq!(site.number("SELECT count(*) FROM counterfoil_context").await, 0);
}

#[tokio::test]
async fn what_it_cannot_do_is_refused() {
    let site = Site::sqlite().await;
    site.sql(TASKS).await;
    let hashed = Watch::new("tasks").column("title", Policy::Hash);
    assert_refused(site.capture().watch(&hashed).await, "no hash function");
    let receipts = Watch::new("tasks").receipts(Some("receipts"));
    assert_refused(site.capture().watch(&receipts).await, "--require-actor");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_relay_renews_the_triggers_of_an_altered_or_rebuilt_table() {
    let site = Site::sqlite().await;
    site.watch(TASKS, Watch::new("tasks").column("title", Policy::Mask)).await;
    site.watch("CREATE TABLE users (id)", Watch::new("users")).await;
    let relay = Running::start(site.relay(Settings::new(["audit"]), Script::default()));
    let gaps = async |count| {
        eventually("a renewal", async || site.gaps().await.as_array().unwrap().len() == count).await
    };
    let row = json!({ "id": 1, "title": "***", "state": "open", "owner": "bob", "token": "***" });
    let insert = "INSERT INTO tasks VALUES (1, 'HID', 'open', 'bob', 'HID')";

    site.sql("BEGIN IMMEDIATE; ALTER TABLE tasks ADD owner; ALTER TABLE tasks ADD token; COMMIT")
        .await;
    gaps(1).await;
    site.sql(insert).await;
    assert_eq!(data(&site.last_change().await)["current"], row);

    // The relay sees the middle of this rebuild, as its renewal of the other table shows.
    site.sql("ALTER TABLE tasks RENAME TO old; ALTER TABLE users ADD name").await;
    gaps(2).await;
    site.sql("CREATE TABLE tasks (id integer PRIMARY KEY, title, state, owner, token)").await;
    site.sql("DROP TABLE old").await;
    gaps(3).await;
    site.sql(insert).await;
    relay.stop().await;
    assert_eq!(site.changes().await[1], json!(["row.added", "tasks/1", {}, row]));
    assert_eq!(site.condition().await, Condition::Watching);
    assert_eq!(
        site.gaps().await,
        json!([
            { "table": "tasks", "missed": "columns", "columns": ["owner", "token"] },
            { "table": "users", "missed": "columns", "columns": ["name"] },
            { "table": "tasks", "missed": "changes" },
        ])
    );
}
