//! Tables that change under their triggers, and triggers that go.

use counterfoil::capture::{Condition, Policy, Watch};
use serde_json::json;

use super::{TASKS, data};
use crate::support::Site;

on_both_stores!(
    an_added_column_is_reported_and_its_secret_never_stored,
    a_renamed_column_keeps_its_policy,
    a_renamed_table_is_still_captured,
    a_rebuilt_table_is_reported_and_guarded,
    a_missing_trigger_is_reported,
);

async fn an_added_column_is_reported_and_its_secret_never_stored(site: Site) {
    site.watch_tasks().await;
    // The writer has its statements planned before the table changes.
    let mut app = site.app().await;
    app.sql("INSERT INTO tasks (id) VALUES (1); UPDATE tasks SET state = 'done'").await.unwrap();
    assert_eq!(site.condition().await, Condition::Watching);
    site.sql(
        "ALTER TABLE tasks ADD COLUMN owner text; ALTER TABLE tasks ADD COLUMN reset_token text",
    )
    .await;
    assert_eq!(site.condition().await, Condition::Stale);

    app.sql("UPDATE tasks SET owner = 'bob', reset_token = 'HID'").await.unwrap();
    let seen =
        if site.is_sqlite() { json!({}) } else { json!({ "owner": "bob", "reset_token": "***" }) };
    assert_eq!(site.changes().await[2][3], seen);

    site.capture().watch(&Watch::new("tasks")).await.unwrap();
    assert_eq!(site.condition().await, Condition::Watching);
    let gap = json!({ "table": "tasks", "missed": "columns", "columns": ["owner", "reset_token"] });
    assert_eq!(site.gaps().await, if site.is_sqlite() { json!([gap]) } else { json!([]) });
    app.sql("UPDATE tasks SET owner = 'eve', reset_token = 'HID2'; UPDATE tasks SET id = id")
        .await
        .unwrap();
    assert_eq!(
        data(&site.last_change().await)["current"],
        json!({ "owner": "eve", "reset_token": "***" })
    );
}

async fn a_renamed_column_keeps_its_policy(site: Site) {
    site.watch(TASKS, Watch::new("tasks").column("title", Policy::Mask)).await;
    let mut app = site.app().await;
    app.sql("INSERT INTO tasks (id, title) VALUES (1, 'HID')").await.unwrap();
    site.sql(
        "ALTER TABLE tasks RENAME COLUMN title TO old_title; ALTER TABLE tasks ADD COLUMN title text;
         ALTER TABLE tasks RENAME COLUMN id TO number",
    )
    .await;
    app.sql(
        "INSERT INTO tasks (number, old_title, state, title) VALUES (2, 'HID', 'shown', 'HID')",
    )
    .await
    .unwrap();
    let columns = site.capture().watch(&Watch::new("tasks")).await.unwrap().columns;
    assert_eq!([columns["old_title"], columns["title"]], [Policy::Mask; 2]);
    app.sql("DELETE FROM tasks WHERE number = 2").await.unwrap();

    let events = site.staged("audit").await;
    assert!(!format!("{events:?}").contains("HID"));
    assert!(events[1..].iter().all(|event| event.entity.as_deref() == Some("tasks/2")));
    assert_eq!(data(&events[1])["current"]["state"], "shown");
}

async fn a_renamed_table_is_still_captured(site: Site) {
    site.watch(TASKS, Watch::new("tasks").column("title", Policy::Omit)).await;
    let mut app = site.app().await;
    app.sql("INSERT INTO tasks (id) VALUES (1)").await.unwrap();
    site.sql("ALTER TABLE tasks RENAME TO jobs").await;
    app.sql("INSERT INTO jobs (id) VALUES (2)").await.unwrap();
    let status = site.capture().status().await.unwrap();
    assert!(status[0].problems[0].contains("counterfoil watch jobs"), "{status:?}");

    site.capture().watch(&Watch::new("jobs")).await.unwrap();
    app.sql("INSERT INTO jobs (id) VALUES (3)").await.unwrap();
    let added = |entity, id| json!(["row.added", entity, {}, { "id": id, "state": "open" }]);
    assert_eq!(
        site.changes().await,
        json!([added("tasks/1", 1), added("tasks/2", 2), added("jobs/3", 3)])
    );
    assert_eq!(site.capture().status().await.unwrap().len(), 1);
}

async fn a_rebuilt_table_is_reported_and_guarded(site: Site) {
    site.watch(TASKS, Watch::new("tasks").column("title", Policy::Mask)).await;
    site.sql(
        "DROP TABLE tasks; CREATE TABLE tasks (id integer PRIMARY KEY, state text, heading text)",
    )
    .await;
    assert_eq!(site.condition().await, Condition::Gone);
    // Nothing tells whether `heading` is what `title` was.
    let columns = site.capture().watch(&Watch::new("tasks")).await.unwrap().columns;
    assert_eq!([columns["state"], columns["heading"]], [Policy::Include, Policy::Mask]);
    assert_eq!(site.gaps().await, json!([{ "table": "tasks", "missed": "changes" }]));
    assert_eq!(site.condition().await, Condition::Watching);

    site.sql("DROP TABLE tasks").await;
    assert_eq!(site.condition().await, Condition::Gone);
    site.capture().unwatch("tasks").await.unwrap();
    assert!(site.capture().status().await.unwrap().is_empty());
}

async fn a_missing_trigger_is_reported(site: Site) {
    site.watch_tasks().await;
    let sql = site.capture().watch_sql(&Watch::new("tasks")).await.unwrap();
    let mut words = sql.split([' ', ';']);
    let trigger =
        words.find(|word| word.starts_with("counterfoil_") && word.ends_with("_delete")).unwrap();
    let ways = match site.is_sqlite() {
        true => vec![format!("DROP TRIGGER {trigger}")],
        false => vec![
            format!("DROP TRIGGER {trigger} ON tasks"),
            "ALTER TABLE tasks DISABLE TRIGGER USER".into(),
            format!("ALTER TABLE tasks ENABLE REPLICA TRIGGER {trigger}"),
        ],
    };
    for way in ways {
        site.sql(&way).await;
        assert_eq!(site.condition().await, Condition::Gone, "{way}");
        site.capture().watch(&Watch::new("tasks")).await.unwrap();
        assert_eq!(site.condition().await, Condition::Watching, "{way}");
    }
}
