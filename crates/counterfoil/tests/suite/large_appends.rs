//! On PostgreSQL large batches are appended on several connections. Whichever fails, the trail stays whole.

use std::ops::Range;

use counterfoil::trail::{Trail, Trust};
use counterfoil::transport::Received;
use counterfoil::{Database, Message};
use counterfoil_testkit::{PgBouncer, Postgres, eventually};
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
    // Once, as the second half's connection would see it on a server that has been left behind.
    site.sql("CREATE SEQUENCE tries").await;
    let action = "IF nextval('tries') = 1 THEN DELETE FROM counterfoil.tree_head; END IF";
    at_index(&site, 999, action).await;
    assert_eq!(trail.append(batch(0..1000)).await.unwrap().stored, 1000);
    assert_eq!(site.number("SELECT last_value FROM tries").await, 2);
    assert_whole(&site, 1000).await;
}

/// Waits until the append of `0..1000` has reached its slow row.
async fn until_asleep(site: &Site) {
    let asleep = "SELECT count(*) FROM pg_stat_activity
                  WHERE wait_event = 'PgSleep' AND datname = current_database()";
    eventually("the slow row", async || site.number(asleep).await > 0).await;
}

#[tokio::test]
async fn an_append_goes_on_beside_the_one_ahead_and_commits_after_it() {
    let site = Site::postgres().await;
    let trail = Trail::new(&site.database);
    site.sql("CREATE SEQUENCE seen MINVALUE 0").await;
    at_index(&site, 1000, "PERFORM setval('seen', (SELECT count(*) FROM counterfoil.trail))").await;
    let (ahead, behind) = tokio::join!(trail.append(batch(0..1000)), async {
        until_asleep(&site).await;
        trail.append(batch(1000..2000)).await
    });
    assert_eq!((ahead.unwrap().stored, behind.unwrap().stored), (1000, 1000));
    assert!(site.number("SELECT last_value FROM seen").await < 1000);
    assert_whole(&site, 2000).await;
}

#[tokio::test]
async fn an_append_outlives_a_cancelled_one_ahead_of_it() {
    let site = Site::postgres().await;
    let trail = Trail::new(&site.database);
    site.sql("CREATE SEQUENCE tries").await;
    at_index(&site, 1000, "PERFORM nextval('tries')").await;
    let has_followed = async || site.number("SELECT is_called::int::bigint FROM tries").await > 0;
    let ahead = async {
        tokio::select! {
            _ = trail.append(batch(0..1000)) => panic!("it was to be cancelled"),
            () = eventually("the follower", has_followed) => {}
        }
    };
    let ((), behind) = tokio::join!(ahead, async {
        until_asleep(&site).await;
        trail.append(batch(1000..2000)).await
    });
    assert_eq!(behind.unwrap().stored, 1000);
    let report = trail.verify(&Trust::default(), |_, _| {}).await.unwrap();
    assert!(report.intact && report.records <= 1500, "{report:?}");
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
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn appenders_at_once_leave_one_tree() {
    let site = Site::postgres().await;
    at_index(&site, 0, "NULL").await;
    // Two of them are one process.
    let shared = Trail::new(&site.database);
    let appenders = (1..=3).map(async |appender| {
        let apart = Trail::new(&Database::connect(&site.url).await.unwrap());
        let trail = if appender == 1 { &apart } else { &shared };
        for round in 0..3 {
            trail.append(batch(round * 1000..round * 1000 + 1000 + appender)).await.unwrap();
        }
    });
    futures_util::future::join_all(appenders).await;
    assert_whole(&site, 3003).await;
    assert!(transactions(&site).await > 3);
}
