//! The database refuses changes, and `verify` names those that are made all the same.

use counterfoil::ErrorKind;
use counterfoil_testkit::Postgres;
use futures_util::future::join_all;

use super::*;

on_both_stores!(
    the_database_refuses_changes,
    changing_any_stored_field_of_any_row_fails,
    sixteen_appenders_make_one_tree_and_each_removal_is_reported,
    a_record_rewritten_with_its_hashes_is_found_by_a_checkpoint,
    the_cache_is_checked_and_can_be_rebuilt,
);

const BLANK: &str = "size = 0, entity = NULL, actor = NULL, tenant = NULL, correlation_id = NULL, traceparent = NULL,
                     headers = NULL, content_type = NULL, data = NULL, bytes = NULL, salt = NULL";

async fn the_database_refuses_changes(site: Site) {
    let trail = fill(&site, 0..5).await;
    trail.erase(&by_id("e1"), "dpo", "request").await.unwrap();
    let changes = [
        "UPDATE counterfoil.trail SET actor = 'mallory' WHERE \"index\" = 2".to_owned(),
        "UPDATE counterfoil.trail SET actor = 'mallory' WHERE \"index\" = 1".into(),
        "DELETE FROM counterfoil.trail WHERE \"index\" = 5".into(),
        "DELETE FROM counterfoil.trail".into(),
        format!("UPDATE counterfoil.trail SET {BLANK} WHERE \"index\" = 2"),
        format!("UPDATE counterfoil.trail SET {BLANK}, erased_by = 5 WHERE \"index\" = 2"),
        format!("UPDATE counterfoil.trail SET {BLANK}, erased_by = 3 WHERE \"index\" = 2"),
        match site.is_sqlite() {
            true => {
                "INSERT OR REPLACE INTO counterfoil.trail SELECT * FROM counterfoil.trail LIMIT 1"
                    .into()
            }
            false => "TRUNCATE counterfoil.trail".into(),
        },
    ];
    for change in changes {
        let refusal = site.app().await.sql(&change).await.expect_err(&change);
        assert!(refusal.to_string().contains("append-only"), "{change}: {refusal}");
    }
    assert_eq!(assert_intact(&trail, &Trust::default()).await.records, 6);
}

/// Every way to change a column that the test knows, as SQL for its new value. None may leave it as it is.
fn changes(column: &str, sqlite: bool, random: &mut fastrand::Rng) -> Vec<String> {
    let (step, letter) = (random.i64(1..1000), random.alphabetic());
    let blob = if sqlite {
        format!("x'{:02x}'", letter as u8)
    } else {
        format!("'\\x{:02x}'::bytea", letter as u8)
    };
    let mut changes = match column {
        "index" => {
            vec![format!("\"index\" + 1000 * {step}"), "-1".into(), "9223372036854775807".into()]
        }
        "position" | "size" | "erased_by" => {
            vec![format!("coalesce({column}, 0) + {step}"), format!("-{step}")]
        }
        "occurred_at" | "recorded_at" if sqlite => vec![
            format!("'1' || substr({column}, 2)"),
            format!("replace({column}, 'Z', '+00:00')"),
            format!("replace({column}, 'Z', '1Z')"),
        ],
        "occurred_at" | "recorded_at" => {
            vec![format!("{column} + interval '1 microsecond'"), "'infinity'".into()]
        }
        "headers" | "data" => {
            let json = if sqlite { "" } else { "::json" };
            vec![
                format!("(coalesce(CAST({column} AS text), '{{}}') || ' '){json}"),
                format!("'{{\"region\":\"{letter}\"}}'"),
            ]
        }
        "bytes" | "salt" | "digest" | "leaf" => {
            vec![blob.clone(), format!("coalesce(substr({column}, 2), {blob})")]
        }
        _ => vec![
            format!("coalesce({column} || '{letter}', '')"),
            format!("coalesce(upper({column}) || ' ', 'x')"),
        ],
    };
    if sqlite && !["index", "bytes", "salt", "digest", "leaf"].contains(&column) {
        changes.push(format!("CAST(coalesce({column}, 1) AS blob)"));
    }
    changes.push("NULL".into());
    changes
}

async fn changing_any_stored_field_of_any_row_fails(site: Site) {
    let trail = fill(&site, 0..8).await;
    let bare = Message::new("tasks", Event::new("t"));
    trail.append([Ok(bare)]).await.unwrap();
    trail.erase(&by_id("e2"), "dpo", "request").await.unwrap();
    unguard(&site).await;
    // The columns come from the database, so that one added later is covered too.
    let list = match site.is_sqlite() {
        true => "SELECT name FROM pragma_table_info('counterfoil_trail')",
        false => {
            "SELECT column_name::text FROM information_schema.columns WHERE table_name = 'trail'"
        }
    };
    let mut app = site.app().await;
    let columns: Vec<String> = with_connection!(&mut app, connection => sqlx::query_scalar(list).fetch_all(connection).await.unwrap());
    app.sql(if site.is_sqlite() {
        "PRAGMA synchronous = OFF"
    } else {
        "SET synchronous_commit = off"
    })
    .await
    .unwrap();
    let (mut random, mut made) = (fastrand::Rng::with_seed(6), 0);
    for column in &columns {
        // A row of each kind: erased, with bytes, with nothing, an erasure's record, and with JSON.
        for index in [2, 3, 8, 9, random.choice([0, 1, 4, 5, 6]).unwrap()] {
            for value in changes(column, site.is_sqlite(), &mut random) {
                let row = format!("\"index\" = {index}");
                let is_null = format!(
                    "SELECT count(*) FROM counterfoil.trail WHERE {row} AND \"{column}\" IS NULL"
                );
                let change =
                    format!("UPDATE counterfoil.trail SET \"{column}\" = {value} WHERE {row}");
                if value == "NULL"
                    && (app.number(&is_null).await == 1 || app.sql(&change).await.is_err())
                {
                    continue;
                }
                app.sql(&change).await.expect(&change);
                let report = verify(&trail, &Trust::default()).await;
                assert!(!report.intact, "{change}: {report:?}");
                assert_eq!(report.first_bad, Some(index), "{change}");
                app.sql("DELETE FROM counterfoil.trail; INSERT INTO counterfoil.trail SELECT * FROM saved_trail").await.unwrap();
                made += 1;
            }
        }
    }
    assert!(columns.len() == 22 && made > 250, "{made} changes of {columns:?}");
    assert_intact(&trail, &Trust::default()).await;
}

async fn sixteen_appenders_make_one_tree_and_each_removal_is_reported(site: Site) {
    let appenders = (0..16).map(|appender| {
        let site = &site;
        async move {
            for batch in 0..3 {
                let first = appender * 21 + batch * 7;
                fill(site, first..first + 7).await;
            }
        }
    });
    join_all(appenders).await;
    let (trail, alone) = (Trail::new(&site.database), Trust::default());
    unguard(&site).await;
    let report = assert_intact(&trail, &alone).await;
    assert!(report.records == 336 && report.unchecked[0].contains("cut off"), "{report:?}");
    for (rows, first, words) in [
        ("= 0", 0, "record 0 is missing"),
        ("= 170", 170, "record 170 is missing"),
        ("= 335", 335, "record 335 is missing"),
        (">= 0", 0, "records 0 to 335 are missing"),
    ] {
        site.sql(&format!("DELETE FROM counterfoil.trail WHERE \"index\" {rows}")).await;
        assert_finds(&verify(&trail, &alone).await, Some(first), words);
        assert_eq!(trail.rebuild().await.unwrap_err().kind(), ErrorKind::Damaged);
        // A later append does not fill the hole.
        fill(&site, 1000..1001).await;
        assert_finds(&verify(&trail, &alone).await, Some(first), words);
        put_back(&site).await;
    }

    // With every trace gone, only a checkpoint from outside can tell.
    let outside = sign(&trail).await;
    site.sql(&TABLES.map(|table| format!("DELETE FROM counterfoil.{table};")).concat()).await;
    assert!(
        assert_intact(&trail, &alone).await.unchecked[0].contains("no checkpoint from outside")
    );
    assert_finds(&verify(&trail, &outside).await, Some(0), "records 0 to 335 are missing");
}

async fn a_record_rewritten_with_its_hashes_is_found_by_a_checkpoint(site: Site) {
    let trail = fill(&site, 0..100).await;
    unguard(&site).await;
    fill(&site, 100..200).await;
    let outside = sign(&trail).await;
    assert_eq!(assert_intact(&trail, &outside).await.signed, 200);

    // Going back and appending again makes a record 100 that is sound in itself.
    site.sql("CREATE TABLE genuine AS SELECT * FROM counterfoil.trail").await;
    put_back(&site).await;
    fill(&site, 500..600).await;
    assert_intact(&trail, &Trust::default()).await;
    assert_finds(
        &verify(&trail, &outside).await,
        None,
        "the first 200 records are not those of the checkpoint",
    );
    assert_eq!(
        trail.prove(3, &outside.checkpoints[0]).await.unwrap_err().kind(),
        ErrorKind::Damaged
    );

    // If the cache is left as it was, it narrows the place down.
    site.sql("DELETE FROM counterfoil.trail WHERE \"index\" = 100; INSERT INTO counterfoil.trail SELECT * FROM genuine WHERE \"index\" = 100").await;
    assert_finds(
        &verify(&trail, &Trust::default()).await,
        Some(64),
        "one of the records 64 to 127",
    );
}

async fn the_cache_is_checked_and_can_be_rebuilt(site: Site) {
    let trail = fill(&site, 0..300).await;
    let outside = sign(&trail).await;
    let checkpoint = &outside.checkpoints[0];
    for damage in [
        "DELETE FROM counterfoil.tree_nodes",
        "UPDATE counterfoil.tree_nodes SET hash = (SELECT leaf FROM counterfoil.trail WHERE \"index\" = 0)",
        "DELETE FROM counterfoil.tree_head",
        "UPDATE counterfoil.tree_head SET peaks = substr(peaks, 2)",
    ] {
        site.sql(damage).await;
        assert_finds(&verify(&trail, &outside).await, None, "trail rebuild");
        let refused = match damage.contains("head") {
            true => trail.append([Ok(message(999))]).await.unwrap_err(),
            false => trail.prove(7, checkpoint).await.unwrap_err(),
        };
        assert_eq!(refused.kind(), ErrorKind::Damaged);
        assert_eq!(trail.rebuild().await.unwrap(), 300);
        assert_intact(&trail, &outside).await;
        trail.prove(7, checkpoint).await.unwrap().verify(&outside.keys).unwrap();
    }
}

#[tokio::test]
async fn large_records_are_read_a_few_at_a_time() {
    let site = Site::sqlite().await;
    let trail = fill(&site, 0..3).await;
    for (n, size) in [(3, 4 << 20), (4, 4 << 20), (5, 5000)] {
        let large = Message::new("tasks", Event::new("t").bytes("text/plain", vec![b'x'; size]));
        trail.append([Ok(large), Ok(message(n))]).await.unwrap();
    }
    let mut steps = Vec::new();
    let report =
        trail.verify(&Trust::default(), |done, all| steps.push((done, all))).await.unwrap();
    assert!(report.intact);
    assert_eq!(steps, [(3, 9), (7, 9), (9, 9)]);
}

#[tokio::test]
async fn it_verifies_after_a_restore_in_another_time_zone_and_one_changed_value_fails() {
    let (site, server) = (Site::postgres().await, Postgres::shared().await);
    let trail = fill(&site, 0..70).await;
    trail.erase(&by_actor("bob"), "dpo", "request").await.unwrap();
    let outside = sign(&trail).await;
    let dump = server.dump(&site.url).await.unwrap();
    for (dump, first_bad) in
        [(dump.clone(), None), (dump.replace("\"secret-12\"", "\"secret-21\""), Some(12))]
    {
        let url = server.create_database().await.unwrap();
        let name = url.rsplit('/').next().unwrap();
        let settings = format!(
            "ALTER DATABASE {name} SET timezone = 'Pacific/Kiritimati'; ALTER DATABASE {name} SET datestyle = 'German'"
        );
        server.psql(&url, &settings).await.unwrap();
        server.restore(&url, &dump).await.unwrap();
        let report = verify(&Trail::new(&Site::at(&url).await.database), &outside).await;
        assert_eq!(
            (report.intact, report.first_bad),
            (first_bad.is_none(), first_bad),
            "{report:?}"
        );
    }
}
