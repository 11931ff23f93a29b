//! `watch`, `unwatch` and `verify --receipt`, with a writer that knows only SQL.

use serde_json::json;

use crate::scrape::Target;
use crate::support::{Site, assert_has, assert_mentions, both_stores, json_lines};
use crate::writer::{sql, write_as};

const USERS: &str = "CREATE TABLE users (id text PRIMARY KEY, ssn text, bio text, notes text, password text, token_count integer)";

/// Changes go to the trail, and receipts to a file.
async fn site(url: &str) -> Site {
    let config = format!(
        "database = '{url}'\n[destinations.trail]\nurl = 'trail:'\ntopics = ['audit']\n\
         [destinations.archive]\nurl = 'file:receipts.jsonl'\ntopics = ['receipts']\n"
    );
    let site = Site::with(&config).env("COUNTERFOIL_LOG", "trace").migrated().await;
    sql(&site, url, USERS).await;
    site
}

#[tokio::test]
async fn a_table_is_watched_reported_and_unwatched() {
    for url in both_stores().await {
        let site = site(&url).await;
        site.run("watch user").await.refused(1, &["no table"]);
        site.run("watch users --mask sn").await.refused(2, &["no column", "ssn"]);
        assert_eq!(site.run("watch users --truncate bio=x").await.code, Some(2));
        site.run("unwatch users").await.refused(1, &["not watched"]);

        let watch = "watch users --mask ssn --truncate bio=2 --omit notes --include token_count";
        let printed = site.ok(&format!("{watch} --print")).await;
        assert_eq!(site.status().await["watches"], json!([]));
        sql(&site, &url, &printed).await;
        sql(&site, &url, "INSERT INTO users VALUES ('u1', '123', 'abc', 'n', 'p', 4)").await;

        sql(&site, &url, "ALTER TABLE users ADD COLUMN api_key text").await;
        let status = site.status().await;
        assert_eq!(status["healthy"], false);
        assert_has(&status["watches"][0], json!({ "table": "users", "state": "stale" }));
        assert_mentions(&site.run("status").await.out, &["stale", "counterfoil watch users"]);
        assert_mentions(&site.ok("watch users").await, &["api_key", "mask", "truncate=2"]);
        assert_eq!(site.status().await["healthy"], true);

        assert_mentions(&site.ok("unwatch users --print").await, &["DROP"]);
        assert_eq!(site.json("unwatch users").await, json!({ "unwatched": "users" }));
        sql(&site, &url, "DELETE FROM users").await;
        site.ok("run --until-idle").await;
        let records = site.export().await;
        let [record, gaps @ ..] = &records[..] else { panic!() };
        assert_eq!(gaps.len(), usize::from(url.starts_with("sqlite")));
        let row =
            json!({ "id": "u1", "ssn": "***", "bio": "ab", "password": "***", "token_count": 4 });
        assert_eq!((&record["entity"], &record["data"]["current"]), (&json!("users/u1"), &row));
    }
}

#[tokio::test]
async fn a_receipt_is_delivered_listed_and_verified_and_gives_nothing_away() {
    for url in both_stores().await {
        let site = site(&url).await;
        let watched = site.json("watch users --receipts receipts --require-actor").await;
        assert_has(&watched, json!({ "receipts": "receipts", "require_actor": true }));
        let insert =
            "INSERT INTO users (id, bio) VALUES ('planted-1', 'planted'), ('planted-2', NULL)";
        write_as(&site, &url, "planted", insert).await;
        write_as(&site, &url, "planted", "DELETE FROM users WHERE bio IS NULL").await;
        let log = site.run("run --until-idle").await.err;

        let file = std::fs::read_to_string(site.path("receipts.jsonl")).unwrap();
        let mut events = json_lines(&file);
        events.sort_by_key(|event| event["data"]["auditRecordCount"] != 2);
        let [event, _] = &events[..] else { panic!("{file}") };
        let batch = event["data"]["mutationBatchId"].as_str().unwrap();
        let list = format!("outbox list --batch {batch}");
        assert_eq!(site.column(&list, "id").await, json!([event["data"]["idempotencyKey"]]));

        let mut message = event["data"].clone();
        site.write("message.json", format!("{message:#}"));
        let (target, mut seen) = (Target::new(), log + &file);
        let config = std::fs::read_to_string(site.path("counterfoil.toml")).unwrap();
        site.write("counterfoil.toml", config + &target.config());
        let mut run = site.start().await;
        seen +=
            &target.until(&[("trail_records", 3), ("watched_tables{state=watching}", 1)]).await.0;
        run.terminate().await.unwrap();
        seen += &run.log();
        let show = format!("outbox show {} --data", event["id"].as_str().unwrap());
        let all = "outbox list --topic receipts --data";
        for line in [
            &list,
            all,
            &show,
            "status",
            "verify --receipt message.json",
            "verify --receipt receipts.jsonl",
        ] {
            seen += &(site.ok(line).await + &site.ok(&format!("{line} --json")).await);
        }
        assert!(!seen.contains("planted"), "{seen}");

        let verdict = async |input: String| {
            let ran = site.feed("verify --receipt - --json", input).await;
            let report = json_lines(&ran.out).remove(0);
            assert_eq!(ran.code, Some(i32::from(report["ok"] != true)));
            report["receipts"][0]["verdict"].clone()
        };
        assert_eq!(verdict(event.to_string()).await, "match");
        message["mutationManifestHash"] = "0".repeat(64).into();
        assert_eq!(verdict(message.to_string()).await, "mismatch");
        message["auditRecordCount"] = 3.into();
        assert_eq!(verdict(message.to_string()).await, "incomplete");
        site.ok("trail erase --entity users/planted-1 --reason request").await;
        assert_eq!(verdict(event.to_string()).await, "erased");

        message["destination"] = "other".into();
        site.feed("verify --receipt -", message.to_string()).await.refused(1, &["idempotencyKey"]);
        site.feed("verify --receipt -", "").await.refused(2, &["no receipt"]);
        site.run("verify --receipt nowhere.json").await.refused(2, &["cannot read"]);
    }
}

#[tokio::test]
async fn a_table_that_was_renamed_away_keeps_its_watch_and_a_comma_can_be_quoted() {
    for url in both_stores().await {
        let site = site(&url).await;
        sql(&site, &url, r#"CREATE TABLE t (id int PRIMARY KEY, "a,b" text, c text)"#).await;
        let mut watch = site.command("watch t --mask");
        assert!(watch.arg(r#""a,b",c"#).output().unwrap().status.success());
        sql(&site, &url, "ALTER TABLE t RENAME TO old; CREATE TABLE t (id int PRIMARY KEY)").await;
        site.run("watch t").await.refused(2, &["now called old"]);
        site.ok("watch old").await;
        site.ok("watch t").await;

        sql(&site, &url, "INSERT INTO old VALUES (1, 'x', 'y')").await;
        site.ok("run --until-idle").await;
        assert_eq!(
            site.export().await[0]["data"]["current"],
            json!({ "id": 1, "a,b": "***", "c": "***" })
        );
    }
}
