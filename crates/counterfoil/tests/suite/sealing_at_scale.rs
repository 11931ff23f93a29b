//! The work that sealing does on PostgreSQL, counted in pages, so that a busy machine cannot change the result.

use counterfoil::relay::Settings;
use counterfoil::transport::Outcome;
use counterfoil_testkit::eventually;
use sqlx::Row;

use crate::sealing::{assert_numbered, open_with};
use crate::support::{App, Running, Script, Site, assert_in_order};

/// Adds events much faster than staging would.
fn bulk(count: usize, entities: usize) -> String {
    format!(
        "INSERT INTO counterfoil.events (seq, staged_us, occurred_us, size, topic, id, type, entity, data)
         SELECT seq, 0, 0, 30, 'audit', seq::text, 't', (seq % {entities})::text, seq::text
         FROM (SELECT nextval('counterfoil.event_seq') AS seq FROM generate_series(1, {count}) WHERE txid_current() > 0) s"
    )
}

async fn pages_of_a_seal(app: &mut App) -> i64 {
    let App::Postgres(connection) = app else { unreachable!() };
    let explain = "EXPLAIN (ANALYZE, BUFFERS, FORMAT YAML) SELECT counterfoil.poll()";
    let plan: String = sqlx::raw_sql(explain).fetch_one(connection).await.unwrap().get(0);
    let pages = |name| {
        plan.lines()
            .find_map(|line| line.trim().strip_prefix(name)?.trim().parse::<i64>().ok())
            .unwrap()
    };
    pages("Shared Hit Blocks:") + pages("Shared Read Blocks:")
}

/// A database that has sealed a little, and whose statistics will go on saying so.
async fn with_stale_statistics() -> (Site, App) {
    let site = Site::postgres().await;
    let mut app = site.app().await;
    for table in ["events", "batches", "seals", "gaps"] {
        app.sql(&format!("ALTER TABLE counterfoil.{table} SET (autovacuum_enabled = off)"))
            .await
            .unwrap();
    }
    app.stage(&[("type", "'t'"), ("data", "'0'")]).await.unwrap();
    app.sql("SELECT counterfoil.poll()").await.unwrap();
    app.sql("ANALYZE").await.unwrap();
    (site, app)
}

#[tokio::test]
async fn under_an_old_snapshot_the_last_poll_costs_what_the_first_did() {
    let (site, mut app) = with_stale_statistics().await;
    let mut old = open_with(&site, "open all along").await;
    let mut reader = site.app().await;
    reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    let one_event = async |app: &mut App| {
        app.sql(&bulk(1, 1)).await.unwrap();
        [pages_of_a_seal(app).await, pages_of_a_seal(app).await]
    };
    // The first rounds also read the catalogue.
    one_event(&mut app).await;
    one_event(&mut app).await;
    let first = one_event(&mut app).await;

    app.sql("SET synchronous_commit = off").await.unwrap();
    for _ in 0..500 {
        app.sql(&format!("BEGIN; {}; ROLLBACK; BEGIN; {}; COMMIT", bulk(1, 1), bulk(1000, 100)))
            .await
            .unwrap();
        app.sql("SELECT counterfoil.poll()").await.unwrap();
    }
    // All is delivered and pruned, and the snapshot keeps every dead row.
    app.sql(
        "UPDATE counterfoil.topics SET pruned_to = (SELECT max(last_position) FROM counterfoil.batches);
         DELETE FROM counterfoil.batches; DELETE FROM counterfoil.events",
    )
    .await
    .unwrap();
    one_event(&mut app).await;
    let last = one_event(&mut app).await;
    // The indexes are a level or two deeper. A scan would take thousands of pages.
    assert!(last[0] <= first[0] + 60 && last[1] <= first[1] + 30, "{first:?} became {last:?}");

    old.sql("COMMIT").await.unwrap();
    assert!(site.drain().await.iter().any(|message| message.id == "open all along"));
}

#[tokio::test]
async fn a_million_pending_are_sealed_at_a_flat_cost_with_stale_statistics() {
    for entities in [30, 100_000] {
        let (site, mut app) = with_stale_statistics().await;
        app.sql("ALTER TABLE counterfoil.events DROP CONSTRAINT events_id_key").await.unwrap();
        app.sql(&bulk(1_000_000, entities)).await.unwrap();
        let status = site.outbox.status().await.unwrap().destinations.remove(0);
        assert_eq!((status.deferred, status.estimated), (1_000_001, true));

        let mut pages = Vec::new();
        while app.number("SELECT max(last_position) FROM counterfoil.batches").await < 1_000_001 {
            pages.push(pages_of_a_seal(&mut app).await);
        }
        assert!(
            pages.len() >= 50 && pages.iter().all(|&count| count < 2 * pages[1] + 1000),
            "{pages:?}"
        );

        // What the relay has read but cannot send is bounded, so it never reaches the events that it could.
        let script = Script::default();
        script.answer(|delivery| match delivery.message.position {
            Some(..=20_000) => Outcome::Delivered,
            _ => Outcome::unavailable("enough"),
        });
        let relay = Running::start(site.relay(Settings::new(["audit"]), script.clone()));
        eventually("the first events", async || script.count() >= 19_000).await;
        relay.stop().await;
        assert_in_order(&script.accepted());
    }
}

#[tokio::test]
async fn a_huge_transaction_that_commits_late_is_sealed_in_chunks_and_in_order() {
    let (site, mut app) = with_stale_statistics().await;
    let mut late = site.app().await;
    late.sql(&format!("BEGIN; {}", bulk(25_000, 5000))).await.unwrap();
    // Others' events cut the rest of it into more gaps than one seal looks at.
    let others = "INSERT INTO counterfoil.events (seq, staged_us, occurred_us, size, topic, id, type, entity, data)
                  SELECT seq, 0, 0, 30, 'audit', seq::text, 't', 'other ' || seq, '0'
                  FROM generate_series(1030001, 1033000, 2) seq";
    app.sql(&format!("SELECT setval('counterfoil.event_seq', 1040000); {others}")).await.unwrap();
    late.sql(
        &others
            .replace("1030001", "1030002")
            .replace("'other ' || seq, '0'", "(seq % 5000)::text, seq::text"),
    )
    .await
    .unwrap();
    app.sql("SELECT counterfoil.poll()").await.unwrap();
    late.sql("COMMIT").await.unwrap();
    app.sql(&bulk(5000, 5000)).await.unwrap();

    app.sql("SELECT counterfoil.poll()").await.unwrap();
    assert!(app.number("SELECT max(last_position) FROM counterfoil.batches").await <= 21_501);
    let delivered = site.drain().await;
    assert_numbered(&delivered, 1 + 25_000 + 3000 + 5000);
    assert_in_order(&delivered);
}
