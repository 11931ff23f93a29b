//! `verify`, and the `trail` commands that sign, prove, erase and report.

use counterfoil_testkit::{Postgres, eventually};
use serde_json::json;
use sqlx::Connection;

use crate::support::*;

/// A trail of the events `e1` to `e9`, with its checkpoint in `cp` and its verifier key in `key`.
async fn signed(database: &str) -> Site {
    let site = Site::with(&format!("source = 'tasks'\n{}", relay_config(database, "trail:")))
        .migrated()
        .await;
    grow(&site, 1..=9).await;
    save(&site, "trail checkpoint", "cp").await;
    save(&site, "trail key", "key").await;
    site
}

async fn grow(site: &Site, numbers: std::ops::RangeInclusive<u32>) {
    site.stage(events(numbers)).await;
    site.ok("run --until-idle").await;
}

async fn save(site: &Site, line: &str, file: &str) -> String {
    let out = site.ok(line).await;
    site.write(file, &out);
    out
}

/// Changes the trail as the database's owner can.
pub(crate) async fn tamper(site: &Site, database: &str, sql: &str) {
    if database.starts_with("postgres") {
        let sql = format!("SET session_replication_role = replica; {sql}");
        Postgres::shared().await.psql(database, &sql).await.unwrap();
        return;
    }
    let url = format!("sqlite://{}", site.path("app.db").display());
    let sql = format!(
        "DROP TRIGGER IF EXISTS counterfoil.trail_keeps_rows; DROP TRIGGER IF EXISTS counterfoil.trail_keeps_fields; {sql}"
    );
    let mut connection = sqlx::SqliteConnection::connect(&url).await.unwrap();
    sqlx::raw_sql(sqlx::AssertSqlSafe(sql.replace("counterfoil.", "counterfoil_")))
        .execute(&mut connection)
        .await
        .unwrap();
}

async fn assert_fails(site: &Site, line: &str, words: &[&str]) {
    let ran = site.run(line).await;
    assert!(ran.code == Some(1) && ran.out.starts_with("FAILED"), "{ran:?}");
    assert_mentions(&ran.out, words);
}

#[tokio::test]
async fn verify_names_the_first_bad_record_and_signing_stops_after_a_cut() {
    for database in both_stores().await {
        let site = signed(&database).await;
        assert_has(
            &site.json("verify").await,
            json!({ "ok": true, "records": 9, "signed": 9, "unchecked": [] }),
        );
        let auditor = Site::with(&relay_config(
            &database.replace("app.db", site.path("app.db").to_str().unwrap()),
            "trail:",
        ));
        assert_mentions(
            &auditor.ok("verify").await,
            &["Unaltered", "Not checked: whether the newest records were cut off"],
        );
        assert_eq!(auditor.ok("trail checkpoint").await, site.ok("trail checkpoint").await);
        auditor.run("trail key").await.refused(2, &["is not here", "ask its operator"]);
        site.run("verify --key nonsense")
            .await
            .refused(2, &["names no file", "not a verifier key"]);
        site.run("verify --checkpoint key").await.refused(2, &["not a checkpoint"]);

        tamper(
            &site,
            &database,
            "UPDATE counterfoil.trail SET data = '0' WHERE id IN ('e4', 'e7')",
        )
        .await;
        assert_fails(&site, "verify", &["first bad record is 3", "record 6 was altered"]).await;
        site.run("trail prove e4").await.refused(1, &["cannot be proved"]);

        tamper(
            &site,
            &database,
            "DELETE FROM counterfoil.trail; DELETE FROM counterfoil.tree_head",
        )
        .await;
        assert_fails(&site, "verify --checkpoint cp --key key", &["records 0 to 8 are missing"])
            .await;
        site.run("trail checkpoint").await.refused(1, &["9 records were signed"]);
        assert_mentions(
            &site.status().await["trail"]["problems"].to_string(),
            &["9 records were signed"],
        );
        site.stage(events(10..=10)).await;
        assert_mentions(&site.run("run --until-idle").await.err, &["not signed"]);

        let start_over = "trail checkpoint --start-over --reason restored";
        site.run(start_over).await.refused(1, &["9 records were signed"]);
        std::fs::remove_file(site.path("counterfoil.key")).unwrap();
        site.ok(start_over).await;
        assert_has(&site.json("verify").await, json!({ "records": 2, "signed": 2 }));
    }
}

#[tokio::test]
async fn files_verify_with_only_a_key_and_a_checkpoint() {
    for database in both_stores().await {
        let (site, auditor) = (signed(&database).await, Site::empty());
        grow(&site, 10..=12).await;
        for (line, file) in [
            ("trail export", "export"),
            ("trail export --proofs --entity task/1 --checkpoint cp", "bundle"),
            ("trail prove e5", "inclusion"),
            ("trail prove --from cp", "consistency"),
        ] {
            auditor.write(file, site.ok(line).await);
        }
        std::fs::copy(site.path("cp"), auditor.path("cp")).unwrap();
        let key = site.ok("trail key").await;
        let verify = |file: &str| format!("verify {file} --checkpoint cp --key {key}");
        assert_mentions(
            &auditor.ok(&verify("export")).await,
            &["12 records", "9 under", "records from 9 on"],
        );
        assert_mentions(
            &auditor.ok(&verify("bundle")).await,
            &["3 records", r#"Filtered by entity "task/1"."#, "inclusion, not completeness"],
        );
        assert_mentions(
            &auditor.ok(&verify("inclusion")).await,
            &["event e5 from tasks is record 4 of the 12"],
        );
        assert_mentions(&auditor.ok(&verify("consistency")).await, &["grew from 9 to 12"]);

        let export = site.ok("trail export").await;
        auditor.feed(&verify("-"), &export).await.ok();
        auditor.write("export", export.replace("\"data\":6", "\"data\":7"));
        assert_fails(&auditor, &verify("export"), &["first bad record is 5"]).await;
        assert!(!auditor.path("counterfoil.db").exists());
        site.run("trail prove e99").await.refused(1, &["no event e99"]);
        site.run("trail prove e12 --checkpoint cp")
            .await
            .refused(1, &["newer than the checkpoint"]);
    }
}

#[tokio::test]
async fn nothing_is_not_called_verified() {
    let site = Site::empty().migrated().await;
    save(&site, "trail checkpoint", "cp").await;
    save(&site, "trail key", "key").await;
    assert!(site.ok("verify").await.starts_with("Empty"));
    assert_eq!(site.run("verify --checkpoint cp --key key").await.code, Some(1));
    for export in ["trail export", "trail export --proofs"] {
        save(&site, export, "file").await;
        site.run("verify file --checkpoint cp --key key").await.refused(2, &["nothing to verify"]);
    }
    grow(&site, 1..=3).await;
    save(&site, "trail export --proofs --tenant acne", "file").await;
    site.run("verify file --key key").await.refused(2, &["nothing to verify", r#"tenant "acne""#]);
}

#[tokio::test]
async fn a_bundle_must_hold_what_its_filter_says() {
    let site = Site::empty().migrated().await;
    site.stage([
        json!({ "id": "a", "type": "t", "tenant": "acme", "occurred_at": "2026-08-01T00:00:00Z" }),
    ])
    .await;
    site.ok("run --until-idle").await;
    let filters = "--type t --tenant acme --since 2026-08-01T00:00:00.0000005Z --until 2026-10-01";
    let bundle = site.ok(&format!("trail export --proofs {filters}")).await;
    assert_mentions(&site.feed("verify - --json", &bundle).await.ok(), &[r#""tenant":"acme""#]);
    for (from, to, words) in [
        ("acme", "globex", "does not match"),
        (r#""type":"t""#, r#""type":"u""#, "does not match"),
        ("2026-08", "2026-09", "does not match"),
        ("2026-10", "2026-08", "does not match"),
        ("tenant", "tenants", "filter is malformed"),
    ] {
        site.write("bundle", bundle.replacen(from, to, 1));
        assert_fails(&site, "verify bundle", &[words]).await;
    }
}

#[tokio::test]
async fn keys_rotate_and_can_come_from_the_environment() {
    let site = signed("sqlite://app.db").await;
    let old = site.ok("trail key").await;
    assert!(site.ok("trail key --rotate").await.ends_with(&old));
    let new = site.ok("trail key --retire").await;
    grow(&site, 10..=10).await;
    save(&site, "trail checkpoint", "later").await;
    site.ok(&format!("verify --checkpoint cp --checkpoint later --key {old} --key {new}")).await;
    assert_fails(
        &site,
        &format!("verify --checkpoint later --key {old}"),
        &["not signed by the given key"],
    )
    .await;
    site.run("trail key --generate counterfoil.key").await.refused(2, &["another key is there"]);

    let pair = site.json("trail key --generate --name example.com/audit").await;
    let secret = pair["signing_key"].as_str().unwrap();
    let config = relay_config("sqlite://app.db", "trail:") + "[trail]\nsigning_key = '${KEY}'";
    let site = Site::with(&config).env("KEY", secret).env("COUNTERFOIL_LOG", "trace");
    let ran = site.run("run --until-idle").await;
    assert!(ran.code == Some(0) && !ran.err.contains(&secret[secret.len() - 20..]), "{ran:?}");
    assert_eq!(site.json("trail key").await["key"], pair["key"]);
    assert!(site.ok("trail checkpoint --stored").await.starts_with("example.com/audit\n0\n"));
    assert!(!site.path("counterfoil.key").exists());
    let ran = Site::with(&config).env("KEY", &secret[1..]).run("run").await;
    ran.refused(2, &["signing_key"]);
    assert!(!ran.err.contains(&secret[secret.len() - 20..]));
}

#[tokio::test]
async fn a_process_that_is_only_a_trail_sends_checkpoints_to_a_witness() {
    let database = postgres().await;
    let config = format!(
        "[trail]\ndatabase = '{database}'\ncheckpoint_every = '50ms'\n\
         [destinations.witness]\nurl = 'file:witness.jsonl'\ntopics = ['counterfoil.checkpoints']"
    );
    let (keeper, feeder) = (
        Site::with(&config),
        Site::with(&format!(
            "[destinations.audit]\nurl = 'trail:'\ntopics = ['audit']\n[trail]\ndatabase = '{database}'"
        )),
    );
    keeper.ok("run --until-idle").await;
    let witnessed = || std::fs::read_to_string(keeper.path("witness.jsonl")).unwrap_or_default();
    feeder.ok("migrate").await;
    grow(&feeder, 1..=2).await;
    keeper.ok("run --until-idle").await;
    assert_eq!(json_lines(&witnessed())[0]["data"]["size"], 2);

    let mut running = keeper.start().await;
    grow(&feeder, 3..=5).await;
    eventually("the witness has the checkpoint", async || witnessed().contains("\"size\":5")).await;
    // Without the key, a proof leads to what the running signer has signed.
    assert_eq!(feeder.json("trail prove --index 4").await["checkpoint"]["size"], 5);
    assert!(running.terminate().await.unwrap().success());
    assert!(!keeper.path("counterfoil.db").exists() && !feeder.path("counterfoil.key").exists());
    feeder.write("witness", witnessed());
    let verify = format!("verify --checkpoint witness --key {}", keeper.ok("trail key").await);
    assert_eq!(feeder.json(&verify).await["signed"], 5);
}

#[tokio::test]
async fn erased_content_stays_gone_through_a_replay() {
    for database in both_stores().await {
        let site = signed(&database).await;
        site.run("trail erase --reason all").await.refused(2, &["say what to erase"]);
        site.run("trail erase e99 --reason typo").await.refused(1, &["no event e99"]);
        assert_eq!(site.run("trail erase e1").await.code, Some(2));
        let told = site.ok("trail erase --entity task/1 --dry-run").await;
        assert_mentions(
            &told,
            &["Would erase the content of 3 records", "the outbox of tasks", "backups"],
        );
        for (what, records) in
            [("--entity task/1", 3), ("e2", 1), ("e2", 0), ("--older-than 1h", 0)]
        {
            assert_eq!(
                site.json(&format!("trail erase {what} --reason request --by dpo")).await["records"],
                records
            );
        }
        site.ok("outbox replay --all").await;
        site.ok("run --until-idle").await;
        assert_has(&site.status().await["trail"], json!({ "duplicates": 9, "conflicts": 0 }));
        assert!(!site.ok("trail export").await.contains("task/1"));
        assert_mentions(&site.ok("trail search --id e1").await, &["(erased; see record 9)"]);
        assert_eq!(site.json("verify --checkpoint cp --key key").await["erased"], 4);

        let with_retention = |retention| {
            format!("{}[trail]\nretention = '{retention}'", relay_config(&database, "trail:"))
        };
        site.write("counterfoil.toml", with_retention("0"));
        site.run("run").await.refused(2, &["trail.retention"]);
        site.write("counterfoil.toml", with_retention("1ms"));
        site.ok("run --until-idle").await;
        let (report, export) = (site.json("verify").await, site.export().await);
        assert!(export[..9].iter().all(|record| record["erased_by"].is_u64()));
        assert_eq!(report["signed"], export.len());
    }
}

#[tokio::test]
async fn a_history_shows_fields_and_csv_is_inert() {
    let site = Site::empty().migrated().await;
    let data = json!({ "original": { "state": "open", "owner": null }, "current": { "state": "done", "owner": "=al" } });
    site.stage([
        json!({ "id": "a", "type": "row.modified", "entity": "tasks/1", "data": data, "occurred_at": "2026-09-30T23:00:00Z" }),
        json!({ "id": "=1+1", "type": "@x", "entity": " -2", "actor": "\tsay \"hi\",\nbye", "bytes": "/wA=", "occurred_at": "2026-10-02T00:00:00Z" }),
    ])
    .await;
    site.ok("run --until-idle").await;
    let history = site.ok("trail search --entity tasks/1").await;
    assert_mentions(&history, &["owner: null → \"=al\"\n", "  state: \"open\" → \"done\""]);
    assert_eq!(
        site.column("trail search --entity tasks/1", "changes").await[0][1],
        json!({ "field": "state", "from": "open", "to": "done" })
    );
    assert_eq!(
        site.column("trail search --newest-first --since 2026-10-01+02:00", "id").await,
        json!(["=1+1", "a"])
    );

    let csv = site.ok("trail search --csv --all").await;
    assert!(csv.starts_with("index,occurred_at,") && csv.matches("\r\n").count() == 3, "{csv}");
    assert_mentions(
        &csv,
        &[r#","'=1+1","#, r#","'@x","' -2","#, "\"'\tsay \"\"hi\"\",\nbye\"", r#","","/wA=","#],
    );
    let cut = site.run("trail search --csv --limit 1").await;
    assert!(cut.out.matches("\r\n").count() == 2 && cut.err.contains("--after 0:"), "{cut:?}");
}
