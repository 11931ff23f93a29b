//! A statement that nobody waits for any more ends in the database too.

use counterfoil::relay::Settings;
use counterfoil::trail::{Query, Trail};
use counterfoil::{Database, Event, Paging};
use counterfoil_testkit::{PgBouncer, Postgres, eventually};

use crate::support::{App, Running, Script, Site, event};

/// Runs a test on a direct connection and, at the same time, through PgBouncer.
async fn both_ways(test: impl AsyncFn(&Site, Site)) {
    let pgbouncer = PgBouncer::start(Postgres::shared().await).await.unwrap();
    let (first, second) = tokio::join!(Site::postgres(), Site::postgres());
    let pooled = pgbouncer.url(&second.url);
    let (direct, pooled) = tokio::join!(Site::at(&first.url), Site::at(&pooled));
    tokio::join!(test(&first, direct), test(&second, pooled));
}

/// The statements that wait for a lock.
const WAITING: &str =
    "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";

async fn locking(site: &Site, table: &str) -> App {
    let mut app = site.app().await;
    app.sql(&format!("BEGIN; LOCK counterfoil.{table}")).await.unwrap();
    app
}

/// Waits for a blocked statement that is `like` this, and gives its process.
async fn blocked(site: &Site, like: &str) -> i64 {
    let find = format!("SELECT coalesce(max(pid), 0)::bigint {WAITING} AND query LIKE '%{like}%'");
    eventually(like, async || Some(site.number(&find).await).filter(|&pid| pid != 0)).await
}

async fn until_ended(site: &Site, pid: i64) {
    let count = format!("SELECT count(*) {WAITING} AND pid = {pid}");
    eventually("the server ends the statement", async || site.number(&count).await == 0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_long_lock_piles_up_no_connections() {
    both_ways(async |site, own| {
        let script = Script::default();
        let relay = Running::start(own.relay(Settings::new(["audit"]), script.clone()));
        own.stage([event("a", 1)]).await;
        eventually("the first event", async || script.count() == 1).await;

        let lock = locking(site, "leases").await;
        // The heartbeat has the shortest deadline.
        until_ended(site, blocked(site, "statement_timeout = 1350;").await).await;
        drop(lock);
        own.stage([event("a", 2)]).await;
        eventually("the second event", async || script.count() == 2).await;
        relay.stop().await;
        let left = Postgres::shared().await.psql(&own.url, "SHOW statement_timeout").await;
        assert_eq!(left.unwrap(), "0", "PgBouncer's next client inherits nothing");
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_search_may_take_long_but_ends_with_its_caller() {
    both_ways(async |site, own| {
        let (trail, _lock) = (Trail::new(&own.database), locking(site, "trail").await);
        let (query, paging) = (Query::default(), Paging::default());
        let pid = tokio::select! {
            pid = blocked(site, "statement_timeout = 108000;") => pid,
            found = trail.search(&query, &paging) => panic!("it did not wait: {:?}", found.err()),
        };
        until_ended(site, pid).await;
    })
    .await;
}

#[tokio::test]
async fn transactions_and_polls_have_a_limit_and_a_shorter_one_stays() {
    let site = Site::postgres().await;
    site.sql(
        "CREATE TABLE seen (name name, timeout text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
           $$ BEGIN INSERT INTO public.seen VALUES (TG_TABLE_NAME, current_setting('statement_timeout')); RETURN NULL; END $$;
         CREATE TRIGGER note AFTER INSERT ON counterfoil.events EXECUTE FUNCTION note();
         CREATE TRIGGER note AFTER INSERT ON counterfoil.seals EXECUTE FUNCTION note()",
    )
    .await;
    for (theirs, expected) in [("0", "9s"), ("1h", "9s"), ("8s", "8s")] {
        let own =
            Site::at(&format!("{}?options=-c%20statement_timeout%3D{theirs}", site.url)).await;
        own.stage([Event::new("t")]).await;
        own.drain().await;
        let seen = "SELECT DISTINCT * FROM seen ORDER BY 1; DELETE FROM seen";
        let seen = Postgres::shared().await.psql(&site.url, seen).await.unwrap();
        assert_eq!(seen, format!("events|{expected}\nseals|{expected}"));
    }
}

#[tokio::test]
async fn an_abandoned_statement_frees_sqlites_write_lock() {
    let site = Site::sqlite().await;
    let mut app = site.app().await;
    app.sql(
        "CREATE VIEW endless AS WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT n FROM r;
         CREATE TRIGGER slow AFTER INSERT ON counterfoil.events BEGIN SELECT count(*) FROM endless; END;
         PRAGMA busy_timeout = 0",
    )
    .await
    .unwrap();
    let mut can_write = async || app.sql("BEGIN IMMEDIATE; ROLLBACK").await.is_ok();
    let outbox = counterfoil::outbox::Outbox::new(&Database::connect(&site.url).await.unwrap());
    let in_its_statement = async {
        eventually("the lock is taken", async || !can_write().await).await;
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    };
    tokio::select! {
        () = in_its_statement => {}
        staged = outbox.import([Ok(Event::new("t"))]) => panic!("it ended: {staged:?}"),
    }
    eventually("the lock is free", can_write).await;
}
