//! The first steps: `demo`, `migrate`, and a database that is wrong or not ready.

use counterfoil_testkit::{Postgres, free_port};
use serde_json::json;
use sqlx::{AssertSqlSafe, ConnectOptions};

use crate::support::*;

#[tokio::test]
async fn the_demo_shows_one_workflow_and_leaves_nothing() {
    let site = Site::empty();
    assert_mentions(
        &site.ok("demo --until-idle").await,
        &["auth.url_generated", "task.approved", "21 events"],
    );
    assert_eq!(site.path("").read_dir().unwrap().count(), 0);

    let demo = site.json("demo --keep kept").await;
    assert_has(&demo, json!({ "committed": 21, "stored": 21 }));
    let sources = json!(["auth", "forms", "tasks", "tasks", "tasks", "tasks", "tasks"]);
    assert_eq!(column(demo["items"].as_array().unwrap(), "source"), sources);
    let search = "--database sqlite://kept/audit.db trail search --actor approver";
    assert_eq!(site.column(search, "entity").await, json!(["task/1", "task/2", "task/3"]));
    site.run("demo --keep kept").await.refused(1, &["not empty"]);
}

#[tokio::test]
async fn with_no_config_events_go_to_a_trail_in_sqlite() {
    let site = Site::empty().migrated().await;
    site.stage(events(1..=2)).await;
    site.ok("run --until-idle").await;
    assert_eq!(column(&site.export().await, "id"), json!(["e1", "e2"]));
    assert!(site.path("counterfoil.db").exists());
}

#[tokio::test]
async fn migrating_twice_changes_nothing() {
    for database in both_stores().await {
        let site = Site::with(&format!("source = 'tasks'\n{}", relay_config(&database, "trail:")));
        assert_eq!(site.json("migrate").await, json!({ "migrated": true }));
        assert_eq!(site.ok("migrate").await, "The schema is up to date.\n");
        assert_eq!(site.status().await["source"], "tasks");
    }
}

#[tokio::test]
async fn the_printed_sql_makes_a_database_that_runs() {
    for database in both_stores().await {
        let site = Site::with(&format!("source = 'tasks'\n{}", relay_config(&database, "trail:")));
        let sql = site.ok("migrate --print").await;
        assert_eq!(site.json("migrate --print").await["sql"].as_str().unwrap().trim(), sql.trim());
        site.run("run --no-migrate --until-idle").await.refused(1, &["counterfoil migrate"]);
        if database.starts_with("sqlite") {
            let options = sqlx::sqlite::SqliteConnectOptions::new().filename(site.path("app.db"));
            let mut connection = options.create_if_missing(true).connect().await.unwrap();
            sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
        } else {
            Postgres::shared().await.psql(&database, &sql).await.unwrap();
        }
        site.stage(events(1..=1)).await;
        site.ok("run --no-migrate --until-idle").await;
        assert_has(&site.export().await[0], json!({ "source": "tasks", "id": "e1" }));
    }
}

#[tokio::test]
async fn an_unmigrated_database_is_told_by_every_command() {
    for database in both_stores().await {
        let site = Site::with(&relay_config(&database, "trail:"));
        for line in
            ["stage", "status", "outbox list", "outbox prune", "trail search", "trail export"]
        {
            site.feed(line, r#"{"type":"t"}"#).await.refused(1, &["counterfoil migrate"]);
        }
        assert!(!site.path("app.db").exists());
    }
}

#[tokio::test]
async fn a_newer_schema_is_refused() {
    let database = postgres().await;
    let site = Site::with(&relay_config(&database, "trail:")).migrated().await;
    let upgrade = "UPDATE counterfoil.settings SET version = 99";
    Postgres::shared().await.psql(&database, upgrade).await.unwrap();
    for line in ["migrate", "run", "status"] {
        site.run(line).await.refused(1, &["99", "upgrade Counterfoil"]);
    }
}

#[tokio::test]
async fn a_wrong_database_url_is_told() {
    let (site, closed) = (Site::empty(), format!("127.0.0.1:{}", free_port().unwrap()));
    for (url, code, word) in [
        ("app.db", 2, "sqlite://"),
        ("oracle://127.0.0.1/app", 2, "postgres://"),
        ("sqlite::memory:", 2, "in-memory"),
        ("postgres://127.0.0.1:port/app", 2, "port"),
        (&format!("postgres://{closed}/app?ssl_mode=require"), 2, "`ssl_mode`"),
        (&format!("postgres://{closed}/app"), 1, &closed),
        (&Postgres::shared().await.url("absent"), 1, "\"absent\" does not exist"),
        ("sqlite://no/such/folder.db", 1, "no/such/folder.db"),
    ] {
        site.run(&format!("migrate --database {url}")).await.refused(code, &[word]);
    }
}

#[tokio::test]
async fn bad_usage_exits_with_2() {
    for line in
        ["", "sttaus", "run --forever", "outbox list --state lost", "trail search --since 1/2/26"]
    {
        let ran = Site::empty().run(line).await;
        assert_eq!((ran.code, &*ran.out), (Some(2), ""), "{line}");
    }
}
