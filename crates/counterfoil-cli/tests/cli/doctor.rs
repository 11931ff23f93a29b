//! `counterfoil doctor`. What each broker's settings mean is tested with its transport.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use counterfoil_testkit::{Nats, Postgres, Redis, free_port};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};

use crate::hook::Hook;
use crate::support::*;

/// Each finding as `level part check: message; fix`.
struct Findings(Vec<String>);

async fn doctor(site: &Site, options: &str) -> Findings {
    let ran = site.run(&format!("doctor --json {options}")).await;
    assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
    let report: Value = serde_json::from_str(&ran.out).expect(&ran.err);
    let all = report["findings"].as_array().unwrap();
    let has_failure = all.iter().any(|finding| finding["level"] == "failure");
    assert_eq!((ran.code, &report["ok"]), (Some(has_failure.into()), &json!(!has_failure)));
    let line = |finding: &Value| {
        assert_eq!(finding["fix"].is_null(), finding["level"] == "ok", "{finding}");
        let [level, part, check, message, fix] = ["level", "part", "check", "message", "fix"]
            .map(|key| finding[key].as_str().unwrap_or_default());
        format!("{level} {part} {check}: {message}; {fix}")
    };
    Findings(all.iter().map(line).collect())
}

impl Findings {
    fn any(&self, start: &str, words: &str) -> bool {
        self.0.iter().any(|line| line.starts_with(start) && line.contains(words))
    }

    #[track_caller]
    fn has(&self, start: &str, words: &str) -> &Findings {
        assert!(self.any(start, words), "no {start:?} with {words:?} in {:#?}", self.0);
        self
    }

    #[track_caller]
    fn lacks(&self, start: &str) -> &Findings {
        assert!(!self.any(start, ""), "{start:?} is in {:#?}", self.0);
        self
    }
}

/// Runs statements that name tables as on PostgreSQL.
async fn execute(site: &Site, database: &str, sql: &str) {
    if !database.starts_with("sqlite") {
        return drop(Postgres::shared().await.psql(database, sql).await.unwrap());
    }
    let url = format!("sqlite://{}", site.path("app.db").display());
    let mut connection = SqliteConnection::connect(&url).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(sql.to_owned())).execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();
}

/// The names and contents of the files in the site's folder.
fn files(site: &Site) -> Vec<(std::path::PathBuf, Vec<u8>)> {
    let paths = fs::read_dir(site.path("")).unwrap().map(|entry| entry.unwrap().path());
    let mut files = Vec::from_iter(paths.map(|path| (path.clone(), fs::read(path).unwrap())));
    files.sort();
    files
}

#[tokio::test]
async fn it_changes_nothing_and_sends_nothing() {
    for database in both_stores().await {
        let (nats, redis) = (Nats::start().await.unwrap(), Redis::start().await.unwrap());
        let hook = Hook::start(|_| 200).await;
        let mut config = format!("{}confirm = 'trail:'\n", relay_config(&database, &nats.url()));
        for (name, url) in
            [("redis", &*redis.url()), ("hook", &hook.url), ("file", "file:out.jsonl")]
        {
            config += &format!("[destinations.{name}]\nurl = '{url}'\ntopics = ['audit']\n");
        }
        for (name, url) in [("nats", nats.url()), ("redis", redis.url())] {
            config += &format!("[trail.inputs.{name}]\nurl = '{url}'\n");
        }
        let site = Site::with(&config);
        let state = async || match database.starts_with("sqlite") {
            true => (files(&site), String::new()),
            false => (
                files(&site),
                content(&Postgres::shared().await.dump(&database).await.unwrap()).join("\n"),
            ),
        };

        let before = state().await;
        doctor(&site, "")
            .await
            .has("failure database", "counterfoil migrate")
            .has("ok destinations.hook", "no request");
        assert!(state().await == before);

        site.ok("migrate").await;
        site.stage(events(1..=3)).await;
        if database.starts_with("sqlite") {
            execute(&site, &database, "PRAGMA journal_mode = DELETE").await;
        }
        let before = state().await;
        let findings = doctor(&site, "").await;
        findings
            .lacks("failure")
            .has("warning outbox relay", "start `counterfoil run`")
            .has("ok destinations.audit confirm", "answers")
            .has("warning destinations.redis confirm", "no `confirm`")
            .has("ok trail.inputs.nats durability", "no stream takes")
            .has("ok trail signing key", "none yet");
        assert_eq!(
            findings.any("warning database durability", "journal mode is delete"),
            database.starts_with("sqlite")
        );
        assert!(state().await == before);
        assert!(hook.requests(200).is_empty());

        let mut running = site.start().await;
        site.until(json!({ "state": "running", "pending": 0 })).await;
        counterfoil_testkit::eventually("every destination to be served", async || {
            doctor(&site, "").await.lacks("failure").any("ok outbox relay", "")
        })
        .await;
        assert_mentions(
            &site.ok("doctor").await,
            &["destinations.audit\n", "  warn  ", "fix: ", "0 failures, "],
        );
        running.terminate().await.unwrap();
    }
}

#[tokio::test]
async fn one_failure_hides_no_other_and_no_secret_is_shown() {
    let (closed, silent) = (free_port().unwrap(), Redis::start().await.unwrap());
    silent.freeze().unwrap();
    let site = Site::with(&format!(
        "database = 'postgres://app:hunter2@127.0.0.1:{closed}/app?sslrootcert=root.pem'
         [destinations]
         nats = {{ url = 'tls://app:hunter2@127.0.0.1:{closed}', topics = ['a'], tls.ca = 'gone.pem', confirm = {{ url = 'http://127.0.0.1:{closed}', token = 'hunter2' }} }}
         silent = {{ url = 'redis://:hunter2@127.0.0.1:{}', topics = ['a'] }}
         rabbit = {{ url = 'amqp://app:hunter2@127.0.0.1:{closed}', topics = ['a'] }}
         hook = {{ url = 'http://127.0.0.1:{closed}/hunter2?key=hunter2', topics = ['a'] }}
         file = {{ url = 'file:gone/out.jsonl', topics = ['a'] }}
         typo = {{ url = 'nats://127.0.0.1:{closed}', topics = ['a'], secret = 'hunter2' }}
         token = {{ url = 'file:out', topics = ['a'], confirm = {{ url = 'http://127.0.0.1:{closed}', token = '' }} }}
         [trail]
         database = 'sqlite://audit.db'
         inputs.redis.url = 'redis://:hunter2@127.0.0.1:{closed}'
         [http]
         listen = '0.0.0.0:7171'
         tokens = [{{ name = 'ops', role = 'operate', secret = 'hunter2' }}]",
        silent.port()
    ))
    .env("COUNTERFOIL_LOG", "trace");
    doctor(&site, "--timeout 4s")
        .await
        .has("failure database files", "root.pem")
        .has("failure database connection", "cannot connect to PostgreSQL")
        .has("failure destinations.nats files", "`tls.ca`")
        .has("failure destinations.nats connection", "gone.pem")
        .has("warning destinations.nats confirm", "cannot connect")
        .has("failure destinations.silent", "did not end within 4s")
        .has("failure destinations.rabbit connection", "RabbitMQ")
        .has("failure destinations.hook connection", "cannot connect")
        .has("failure destinations.file", "create its directory")
        .has("failure destinations.typo config", "takes no `secret`")
        .has("failure destinations.token config", "`confirm.token` is empty")
        .has("failure trail.database", "there is no database")
        .has("failure trail.inputs.redis connection", "Redis at")
        .has("warning http listen", "other machines")
        .has("warning http tokens", "\"ops\"");
}

#[tokio::test]
async fn it_finds_what_holds_events_and_what_is_too_large_for_the_broker() {
    let nats = Nats::start_with("max_payload: 4096").await.unwrap();
    for database in both_stores().await {
        let config = relay_config(&database, &nats.url());
        let gone = "[destinations.gone]\nurl = 'file:gone.jsonl'\ntopics = ['audit']";
        let site = Site::with(&format!("{}{gone}", config.replace("'audit'", "'audit', 'old'")))
            .migrated()
            .await;
        site.stage([json!({ "type": "a", "topic": "old" })]).await;
        site.ok("run --until-idle").await;
        site.write("counterfoil.toml", config);
        let large =
            |topic| json!({ "id": topic, "type": "a", "topic": topic, "data": "x".repeat(5000) });
        site.stage([large("stray")]).await;
        doctor(&site, "")
            .await
            .lacks("failure")
            .has("warning outbox topics", "no destination takes stray")
            .has("warning outbox topics", "forget audit --topic old")
            .has("warning outbox destinations", "outbox forget gone");

        // Before it has a position, with one, and once it has failed.
        site.stage([large("audit")]).await;
        for step in
            ["outbox pause audit", "run --until-idle", "outbox resume audit", "run --until-idle"]
        {
            site.ok(step).await;
            doctor(&site, "")
                .await
                .has("failure destinations.audit size", "max_payload allows 4096");
        }
        site.ok("outbox discard audit --reason large").await;
        doctor(&site, "").await.lacks("failure");
    }
}

#[tokio::test]
async fn it_finds_missing_triggers_and_a_key_that_is_open_lost_or_wrong() {
    for database in both_stores().await {
        let site = Site::with(&relay_config(&database, "trail:")).migrated().await;
        let tables = "CREATE TABLE tasks (id integer PRIMARY KEY);
                      CREATE TABLE outbox (id text, aggregatetype text, aggregateid text, payload text)";
        execute(&site, &database, tables).await;
        for command in ["watch tasks", "outbox adopt outbox", "run --until-idle"] {
            site.ok(command).await;
        }
        doctor(&site, "")
            .await
            .lacks("failure")
            .has("ok database watches", "tasks")
            .has("ok trail", "goes on");

        let damage = match database.starts_with("sqlite") {
            true => "DROP TRIGGER counterfoil_trail_keeps_fields",
            false => {
                "ALTER TABLE counterfoil.trail DISABLE TRIGGER trail_keeps_fields; ALTER TABLE outbox DISABLE TRIGGER USER"
            }
        };
        execute(&site, &database, &format!("{damage}; ALTER TABLE tasks ADD state text")).await;
        fs::set_permissions(site.path("counterfoil.key"), fs::Permissions::from_mode(0o644))
            .unwrap();
        let findings = doctor(&site, "").await;
        findings
            .has("failure database triggers", "trail_keeps_fields is gone or disabled")
            .has("failure database watches", "counterfoil watch tasks")
            .has("failure trail signing key", "chmod 600");
        assert_eq!(
            findings.any("failure database triggers", "adopt outbox"),
            !database.starts_with("sqlite")
        );

        for file in ["counterfoil.key", "counterfoil.key.checkpoint"] {
            fs::remove_file(site.path(file)).unwrap();
        }
        doctor(&site, "").await.has("failure trail signing key", "its key is not at");
        site.ok("trail key --generate counterfoil.key").await;
        doctor(&site, "").await.has("failure trail signing key", "another key signs");
    }
}

#[tokio::test]
async fn it_finds_a_server_that_can_lose_commits_a_standby_and_a_newer_schema() {
    let lax = [("fsync", "off"), ("synchronous_commit", "off"), ("full_page_writes", "off")];
    let primary = Postgres::start_with(&lax).await.unwrap();
    let url = primary.url("postgres");
    let site = Site::with(&relay_config(&url, "trail:")).migrated().await;
    let standby = primary.standby().await.unwrap();
    let streaming = async || {
        primary.psql(&url, "SELECT count(*) FROM pg_stat_replication").await.unwrap() == "1"
    };
    counterfoil_testkit::eventually("the standby to connect", streaming).await;
    doctor(&site, "")
        .await
        .has("failure database durability", "fsync = on")
        .has("warning database durability", "synchronous_commit is off")
        .has("warning database durability", "full_page_writes")
        .has("warning database durability", "waits for no standby")
        .has("warning database privileges", "--grant")
        .has("ok database clock", "agrees");
    let on_standby = format!("--database {}", standby.url("postgres"));
    doctor(&site, &on_standby).await.has("failure database durability", "it is a standby");

    // A function before pg_catalog in the search path stands in for the server's clock.
    let changes = "UPDATE counterfoil.settings SET version = 99;
                   CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql RETURN now() + '10 min';
                   ALTER ROLE postgres SET search_path = public, pg_catalog";
    primary.psql(&url, changes).await.unwrap();
    doctor(&site, "")
        .await
        .has("warning database clock", "ahead of")
        .has("failure database schema", "upgrade Counterfoil");
}
