//! What a write to a watched table stages, on both stores.

use counterfoil::capture::{Policy, Watch};
use serde_json::json;

use super::{TASKS, assert_refused, data, text};
use crate::support::Site;

on_both_stores!(
    each_write_becomes_an_event_and_one_that_changes_nothing_does_not,
    a_change_has_its_transactions_context_and_batch,
    policies_apply_before_anything_is_stored,
    a_key_has_its_policy_too,
    huge_values_are_replaced,
    composite_and_changed_keys_and_odd_names_work,
    a_wide_table_works,
    anonymous_writes_can_be_refused,
    printed_sql_does_what_the_call_does,
    mistakes_are_refused_and_change_nothing,
);

async fn each_write_becomes_an_event_and_one_that_changes_nothing_does_not(site: Site) {
    let id = if site.is_sqlite() { "integer" } else { "serial" };
    let create = format!(
        "CREATE TABLE tasks (id {id} PRIMARY KEY, title text, state text DEFAULT 'open',
                             loud text GENERATED ALWAYS AS (upper(title)) STORED)"
    );
    site.watch(&create, Watch::new("tasks")).await;
    site.sql("INSERT INTO tasks (title) VALUES ('a')").await;
    site.sql("UPDATE tasks SET title = NULL; UPDATE tasks SET state = state, title = NULL").await;
    site.sql("BEGIN; UPDATE tasks SET state = 'lost'; ROLLBACK; DELETE FROM tasks").await;
    assert_eq!(
        site.changes().await,
        json!([
            ["row.added", "tasks/1", {}, { "id": 1, "title": "a", "state": "open", "loud": "A" }],
            ["row.modified", "tasks/1", { "title": "a", "loud": "A" }, { "title": null, "loud": null }],
            ["row.deleted", "tasks/1", { "id": 1, "title": null, "state": "open", "loud": null }, {}],
        ])
    );
    for event in site.drain().await {
        let data = data(&event);
        assert_eq!((&data["table"], &data["key"]), (&json!("tasks"), &json!({ "id": 1 })));
        assert_eq!(event.id.split_once(':').unwrap().0, data["batch"]);
    }

    site.capture().unwatch("tasks").await.unwrap();
    site.sql("INSERT INTO tasks (title) VALUES ('b')").await;
    assert_eq!(site.staged("audit").await.len(), 3);
    assert!(site.capture().status().await.unwrap().is_empty());
}

async fn a_change_has_its_transactions_context_and_batch(site: Site) {
    site.watch_tasks().await;
    let context = [
        ("actor", "'alice'"),
        ("tenant", "'acme'"),
        ("correlation_id", "'req-7'"),
        ("traceparent", "'00-trace'"),
        ("operation_id", "'op \"1\"'"),
        ("attempt_id", "'2'"),
        ("decision_id", "'d'"),
    ];
    let mut app = site.app().await;
    let writes = "INSERT INTO tasks (id) VALUES (1); UPDATE tasks SET state = 'done'";
    app.sql(&site.in_context(&context, writes)).await.unwrap();
    app.sql("DELETE FROM tasks").await.unwrap();

    let [added, modified, deleted] = &site.staged("audit").await[..] else { panic!() };
    for event in [added, modified] {
        let fields = [&event.actor, &event.tenant, &event.correlation_id, &event.traceparent];
        assert_eq!(json!(fields), json!(["alice", "acme", "req-7", "00-trace"]));
        let ids =
            ["operation_id", "attempt_id", "decision_id"].map(|name| data(event)[name].take());
        assert_eq!(json!(ids), json!(["op \"1\"", "2", "d"]));
    }
    assert_eq!(data(added)["batch"], data(modified)["batch"]);
    assert_ne!(data(added)["batch"], data(deleted)["batch"]);
    assert_eq!((&deleted.actor, data(deleted).get("operation_id")), (&None, None));

    let with_actor = |bytes| {
        let actor = format!("'{}'", "x".repeat(bytes));
        site.in_context(&[("actor", &actor)], "INSERT INTO tasks (id) VALUES (2)")
    };
    app.sql(&with_actor(4096)).await.unwrap();
    app.sql("DELETE FROM tasks").await.unwrap();
    assert_refused(app.sql(&with_actor(4097)).await, "4 KiB");
}

async fn policies_apply_before_anything_is_stored(site: Site) {
    let create = r#"CREATE TABLE users (id integer PRIMARY KEY, ssn text, notes text, bio text,
                    password_hash text, "API-Key" text, client_secret text, token_count integer)"#;
    let watch = Watch::new("users")
        .column("SSN", Policy::Mask)
        .column("notes", Policy::Omit)
        .column("bio", Policy::Truncate(4))
        .column("token_count", Policy::Include);
    site.watch(create, watch).await;
    site.sql("INSERT INTO users VALUES (1, 'HID', 'HID', 'caféHID', 'HID', 'HID', 'HID', 3)").await;
    site.sql("UPDATE users SET ssn = 'HID2', bio = 'ok'; UPDATE users SET notes = 'HID2'").await;
    let row = json!({ "id": 1, "ssn": "***", "bio": "café", "password_hash": "***", "API-Key": "***",
                      "client_secret": "***", "token_count": 3 });
    assert_eq!(
        site.changes().await,
        json!([
            ["row.added", "users/1", {}, row],
            ["row.modified", "users/1", { "ssn": "***", "bio": "café" }, { "ssn": "***", "bio": "ok" }],
            ["row.modified", "users/1", {}, {}],
        ])
    );

    // Watching it again keeps what is not named.
    let again = site.capture().watch(&Watch::new("users").column("bio", Policy::Mask)).await;
    let columns = again.unwrap().columns;
    let kept = ["ssn", "notes", "bio", "token_count"].map(|name| columns[name]);
    assert_eq!(kept, [Policy::Mask, Policy::Omit, Policy::Mask, Policy::Include]);
    site.sql("DELETE FROM users").await;
    assert!(!format!("{:?}", site.staged("audit").await).contains("HID"));
}

async fn a_key_has_its_policy_too(site: Site) {
    site.watch("CREATE TABLE logins (token text PRIMARY KEY)", Watch::new("logins")).await;
    site.sql("INSERT INTO logins VALUES ('HID'); UPDATE logins SET token = 'HID2'").await;
    let event = site.last_change().await;
    assert_eq!(event.entity.as_deref(), Some("logins/***"));
    assert_eq!(data(&event)["key"], json!({ "token": "***" }));
    assert!(!format!("{:?}", site.staged("audit").await).contains("HID"));
}

async fn huge_values_are_replaced(site: Site) {
    let many = |each: &dyn Fn(usize) -> String| (0..20).map(each).collect::<Vec<_>>().join(", ");
    let repeat = |count: usize| match site.is_sqlite() {
        true => format!("printf('%.*c', {count}, 'a')"),
        false => format!("repeat('a', {count})"),
    };
    let columns = many(&|n| format!("c{n} text"));
    let create = format!("CREATE TABLE files (id integer PRIMARY KEY, name text, {columns})");
    site.watch(&create, Watch::new("files")).await;

    site.sql(&format!(
        "INSERT INTO files (id, c0, c1) VALUES (1, {}, {})",
        repeat(10_000_000),
        repeat(65_000)
    ))
    .await;
    let current = data(&site.last_change().await)["current"].take();
    // SQLite has no hash function.
    let digest = "01f4a87c04b40af59aadc0e812293509709c9a8763a60b7f9e19303322f8b03c";
    let digest = Some(digest).filter(|_| !site.is_sqlite());
    assert_eq!(current["c0"], json!({ "sha256": digest, "length": 10_000_000 }));
    assert_eq!(current["c1"].as_str().unwrap().len(), 65_000);

    // No value is huge by itself, but together they pass a broker's megabyte.
    for length in [60_000, 60_001] {
        let all = many(&|n| format!("c{n} = {}", repeat(length)));
        site.sql(&format!("UPDATE files SET name = 'v{length}', {all}")).await;
    }
    let event = site.last_change().await;
    assert!(text(&event).len() < 10_000);
    assert_eq!(data(&event)["original"]["c7"]["length"], 60_000);
    assert_eq!(data(&event)["current"]["name"], "v60001");
}

async fn composite_and_changed_keys_and_odd_names_work(site: Site) {
    let table = r#""Order ""Lines"" $body$ 100%'s""#;
    let create = format!(
        r#"CREATE TABLE {table} ("no\ ?" integer, "select" text, body text, "it's ""ü"" %s" integer, PRIMARY KEY ("select", "no\ ?"))"#
    );
    let name = r#"Order "Lines" $body$ 100%'s"#;
    site.watch(&create, Watch::new(name)).await;
    site.sql(&format!("INSERT INTO {table} VALUES (2, 'a/b%', '007', 5)")).await;
    site.sql(&format!(r#"UPDATE {table} SET "no\ ?" = 3"#)).await;
    let row = json!({ r"no\ ?": 2, "select": "a/b%", "body": "007", "it's \"ü\" %s": 5 });
    assert_eq!(
        site.changes().await,
        json!([
            ["row.added", format!("{name}/a%2Fb%25/2"), {}, row],
            ["row.modified", format!("{name}/a%2Fb%25/3"), { r"no\ ?": 2 }, { r"no\ ?": 3 }],
        ])
    );
    assert_eq!(data(&site.last_change().await)["key"], json!({ "select": "a/b%", r"no\ ?": 3 }));

    // The same, after the triggers have gone stale.
    site.sql(&format!("ALTER TABLE {table} ADD COLUMN more text; UPDATE {table} SET body = 'b'"))
        .await;
    let expected =
        json!(["row.modified", format!("{name}/a%2Fb%25/3"), { "body": "007" }, { "body": "b" }]);
    assert_eq!(site.changes().await[2], expected);
    site.capture().unwatch(table).await.unwrap();
}

async fn a_wide_table_works(site: Site) {
    let columns: String = (0..600).map(|n| format!(", c{n} integer DEFAULT {n}")).collect();
    site.watch(&format!("CREATE TABLE wide (id integer PRIMARY KEY{columns})"), Watch::new("wide"))
        .await;
    site.sql("INSERT INTO wide (id) VALUES (1); UPDATE wide SET c599 = 0").await;
    let changes = site.changes().await;
    assert_eq!(changes[0][3].as_object().unwrap().len(), 601);
    assert_eq!(changes[1], json!(["row.modified", "wide/1", { "c599": 599 }, { "c599": 0 }]));
}

async fn anonymous_writes_can_be_refused(site: Site) {
    site.watch(TASKS, Watch::new("tasks").require_actor(true)).await;
    let insert = "INSERT INTO tasks (id) VALUES (1)";
    site.sql(&site.in_context(&[("actor", "'alice'")], insert)).await;
    let truncate = if site.is_sqlite() { "DELETE FROM tasks" } else { "TRUNCATE tasks" };
    for write in [
        "INSERT INTO tasks (id) VALUES (2)",
        "UPDATE tasks SET id = 3",
        "DELETE FROM tasks",
        truncate,
    ] {
        assert_refused(site.app().await.sql(write).await, "anonymous");
        let blank = site.in_context(&[("actor", "' '"), ("tenant", "'acme'")], write);
        assert_refused(site.app().await.sql(&blank).await, "anonymous");
    }
    assert_eq!(site.number("SELECT count(*) FROM tasks WHERE id = 1").await, 1);
    assert_eq!(site.staged("audit").await.len(), 1);

    site.capture().watch(&Watch::new("tasks").require_actor(false)).await.unwrap();
    site.sql("DELETE FROM tasks").await;
}

async fn printed_sql_does_what_the_call_does(site: Site) {
    site.sql(TASKS).await;
    let watch = Watch::new("tasks").column("title", Policy::Mask).topic("changes");
    let sql = site.capture().watch_sql(&watch).await.unwrap();
    assert!(site.capture().status().await.unwrap().is_empty());
    site.sql(&sql).await;
    site.sql(&sql).await;
    site.sql("INSERT INTO tasks (id, title) VALUES (1, 'a')").await;
    assert_eq!(site.condition().await, counterfoil::capture::Condition::Watching);

    site.sql(&site.capture().unwatch_sql("tasks").await.unwrap()).await;
    site.sql("DELETE FROM tasks").await;
    let [event] = &site.staged("changes").await[..] else { panic!() };
    assert_eq!(data(event)["current"]["title"], "***");
}

async fn mistakes_are_refused_and_change_nothing(site: Site) {
    site.sql(&format!("{TASKS}; CREATE VIEW open_tasks AS SELECT * FROM tasks")).await;
    let own = if site.is_sqlite() { "counterfoil_events" } else { "counterfoil.events" };
    let tasks = || Watch::new("tasks");
    for (watch, words) in [
        (Watch::new("taks"), "no table"),
        (Watch::new("a.b.c.d \"; DROP TABLE tasks"), "no table"),
        (Watch::new(""), "no table"),
        (Watch::new("open_tasks"), "views"),
        (Watch::new(own), "of your own"),
        (tasks().column("titel", Policy::Mask), "it has id, title, state"),
        (tasks().column("title", Policy::Mask).column("title", Policy::Omit), "two policies"),
        (tasks().column("id", Policy::Omit), "key"),
        (tasks().topic("no spaces"), "`topic`"),
        (tasks().receipts(Some("")), "`receipts`"),
        (tasks().receipts(Some("audit")), "topic of their own"),
    ] {
        assert_refused(site.capture().watch(&watch).await, words);
    }
    assert_refused(site.capture().unwatch("tasks").await, "not watched");
    assert!(site.capture().status().await.unwrap().is_empty());
}
