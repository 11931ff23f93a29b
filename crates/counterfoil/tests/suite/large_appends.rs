//! On PostgreSQL a large batch is appended on two connections. Whichever fails, the trail stays whole.

use std::ops::Range;

use counterfoil::trail::{Trail, Trust};
use counterfoil::transport::Received;
use counterfoil::{Database, Message};
use counterfoil_testkit::{PgBouncer, Postgres};
use jiff::Timestamp;
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;

use crate::support::{App, Site, event};

fn batch(steps: Range<usize>) -> Vec<Received> {
    let message = |step| {
        let event = event("a", step).occurred_at(Timestamp::UNIX_EPOCH);
        let mut message = Message::new("tasks", event);
        message.position = Some(step as u64 + 1);
        Ok(message)
    };
    steps.map(message).collect()
}

/// It holds the first `size` events, in order, and knows that each has arrived.
async fn assert_whole(site: &Site, size: i64) {
    let report = Trail::new(&site.database).verify(&Trust::default(), |_, _| {}).await.unwrap();
    assert_eq!((report.intact, report.records), (true, size as u64), "{:?}", report.problems);
    let in_place = "SELECT count(*) FROM counterfoil.trail WHERE position = \"index\" + 1";
    assert_eq!(site.number(in_place).await, size);
    let arrived = "SELECT coalesce(sum(high - low + 1), 0)::bigint FROM counterfoil.arrivals";
    assert_eq!(site.number(arrived).await, size);
}

async fn transactions(site: &Site) -> i64 {
    site.number("SELECT count(DISTINCT xmin::text) FROM counterfoil.trail").await
}

/// Runs `action` as the row at `index` is inserted. The last row is slow, so the second connection has time to open.
async fn at_index(site: &Site, index: usize, action: &str) {
    site.sql(&format!(
        "CREATE OR REPLACE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           IF NEW.index = 999 THEN PERFORM pg_sleep(1); END IF;
           IF NEW.index = {index} THEN {action}; END IF;
           RETURN NEW;
         END $$;
         CREATE OR REPLACE TRIGGER meddle BEFORE INSERT ON counterfoil.trail FOR EACH ROW EXECUTE FUNCTION meddle()"
    ))
    .await;
}

#[tokio::test]
async fn either_half_may_fail() {
    for (failing, left) in [(10, 0), (999, 500)] {
        let site = Site::postgres().await;
        let trail = Trail::new(&site.database);
        at_index(&site, failing, "RAISE 'no'").await;
        trail.append(batch(0..1000)).await.unwrap_err();
        assert_whole(&site, left).await;

        site.sql("DROP TRIGGER meddle ON counterfoil.trail").await;
        assert_eq!(trail.append(batch(0..1000)).await.unwrap().duplicates, left as usize);
        assert_whole(&site, 1000).await;
    }
}

#[tokio::test]
async fn the_second_half_is_not_stored_after_a_first_that_its_server_lacks() {
    let site = Site::postgres().await;
    let trail = Trail::new(&site.database);
    // As the second half's connection would see it on a server that has been left behind.
    at_index(&site, 999, "DELETE FROM counterfoil.tree_head").await;
    let error = trail.append(batch(0..1000)).await.unwrap_err();
    assert!(error.to_string().contains("changed during an append"), "{error}");
    assert_whole(&site, 500).await;
}

#[tokio::test]
async fn one_connection_is_enough() {
    let site = Site::postgres().await;
    let pgbouncer = PgBouncer::start(Postgres::shared().await).await.unwrap();
    let url = pgbouncer.url(&site.url);
    let mut others = Vec::new();
    // All but one of its pool.
    for _ in 0..19 {
        let options = url.parse::<PgConnectOptions>().unwrap().extra_float_digits(None);
        let mut other = App::Postgres(options.connect().await.unwrap());
        other.sql("BEGIN; SELECT 1").await.unwrap();
        others.push(other);
    }
    Trail::new(&Database::connect(&url).await.unwrap()).append(batch(0..1000)).await.unwrap();
    assert_whole(&site, 1000).await;
    assert_eq!(transactions(&site).await, 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn appenders_at_once_leave_one_tree() {
    let site = Site::postgres().await;
    at_index(&site, 0, "NULL").await;
    let appenders = (1..=3).map(async |appender| {
        let trail = Trail::new(&Database::connect(&site.url).await.unwrap());
        for round in 0..3 {
            trail.append(batch(round * 1000..round * 1000 + 1000 + appender)).await.unwrap();
        }
    });
    futures_util::future::join_all(appenders).await;
    assert_whole(&site, 3003).await;
    assert!(transactions(&site).await > 3);
}
