//! Connections to the database that go silent, lead elsewhere, are pooled or are abandoned.

use std::pin::Pin;
use std::task::Poll;

use counterfoil::ErrorKind;
use counterfoil::outbox::Request;
use counterfoil::trail::Trail;
use counterfoil_testkit::{PgBouncer, Postgres, Proxy};

use super::*;
use crate::support::{Running, assert_in_order};

on_both_stores!(any_public_async_call_is_cancelled_at_any_point);

async fn behind_a_proxy() -> (Site, Proxy) {
    (Site::postgres().await, Proxy::start(Postgres::shared().await.port()).await.unwrap())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_connection_goes_silent_and_another_instance_takes_over() {
    let ((site, proxy), script) = (behind_a_proxy().await, Script::default());
    let silenced = Running::start(instance(&proxy.url(&site.url), script.clone()).await);
    site.stage(events(5, 0..5)).await;
    let before = status_when(&site, |status| status.position == 25).await.owner;
    let remote = Database::connect(&proxy.url(&site.url)).await.unwrap();
    proxy.silence();
    let standby = Running::start(instance(&site.url, script.clone()).await);
    site.stage(events(5, 5..10)).await;

    let outbox = counterfoil::outbox::Outbox::new(&remote);
    let (query, ()) = tokio::join!(outbox.status(), async {
        assert_ne!(status_when(&site, |status| status.position == 50).await.owner, before);
        silenced.stop().await;
    });
    assert_eq!(query.unwrap_err().kind(), ErrorKind::Database, "every wait has a deadline");
    standby.stop().await;
    assert_eq!(script.count(), 50);
    assert_in_order(&script.accepted());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_connection_goes_silent_and_the_only_instance_opens_another() {
    let ((site, proxy), script) = (behind_a_proxy().await, Script::default());
    let relay = Running::start(instance(&proxy.url(&site.url), script.clone()).await);
    site.stage(events(5, 0..5)).await;
    arrival(&script, 25).await;
    let connections = proxy.accepted();
    proxy.silence_existing();
    site.stage(events(5, 5..10)).await;
    status_when(&site, |status| status.position == 50).await;
    assert!(proxy.accepted() > connections);
    relay.stop().await;
    assert_in_order(&script.accepted());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_primary_is_demoted_and_old_sockets_stay_open() {
    let old = Postgres::start().await.unwrap();
    let before = Site::at(&old.url("postgres")).await;
    let (proxy, script) = (Proxy::start(old.port()).await.unwrap(), Script::default());
    let database = Database::connect(&proxy.url(&before.url)).await.unwrap();
    let settings = Settings { max_attempts: 1, ..quick() };
    let relay =
        Running::start(Relay::new(&database).destination("out", settings, script.clone()).unwrap());
    before.stage(events(5, 0..5)).await;
    status_when(&before, |status| status.position == 25).await;

    let new = old.standby().await.unwrap();
    new.promote().await.unwrap();
    proxy.retarget(new.port());
    let after = Site::at(&new.url("postgres")).await;
    after.stage(events(5, 5..10)).await;
    before.sql("ALTER SYSTEM SET default_transaction_read_only = on").await;
    before.sql("SELECT pg_reload_conf()").await;

    let status = status_when(&after, |status| status.position == 50).await;
    relay.stop().await;
    assert!(old.log().contains("in a read-only transaction"), "{}", old.log());
    assert_eq!((status.retries, status.dead_lettered, script.count()), (0, 0, 50));
    assert_in_order(&script.accepted());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn pgbouncer_in_transaction_mode() {
    let postgres = Postgres::shared().await;
    let pgbouncer = PgBouncer::start(postgres).await.unwrap();
    let url = pgbouncer.url(&postgres.create_database().await.unwrap());
    let (site, other) = tokio::join!(Site::at(&url), Site::at(&url));
    let (script, trail) =
        (answering(&["e0:0", "e1:0"], Outcome::reject("no")), Trail::new(&site.database));
    let relay = |site: &Site| {
        site.relay(quick(), script.clone()).destination("trail", quick(), trail.clone()).unwrap()
    };
    let relays = [Running::start(relay(&site)), Running::start(relay(&other))];
    // Two handles, so that their statements meet on the same server connections.
    for step in 0..10 {
        [&site, &other][step % 2].stage(events(5, step..step + 1)).await;
    }
    status_when(&site, |status| (status.failed, status.held, status.pending) == (2, 18, 0)).await;
    script.answer(|_| Outcome::Delivered);
    assert_eq!(site.outbox.retry(&with_ids(&["e0:0"]), alice()).await.unwrap(), 1);
    assert_eq!(other.outbox.discard(&in_state(State::Failed), alice()).await.unwrap(), 1);
    let replay = Filter { destination: Some("trail".into()), ..with_ids(&["e2:0"]) };
    eventually("it can be replayed", async || {
        site.outbox.replay(&replay, alice()).await.unwrap() == 1
    })
    .await;
    relay(&site).idle().await.unwrap();
    for relay in relays {
        relay.stop().await;
    }
    assert_eq!(listed(&site, in_state(State::Discarded)).await, ["e1:0"]);
    assert_eq!(trail.status().await.unwrap().size, 53, "with three audit events");
    assert_eq!(site.outbox.prune(Some(Duration::ZERO), Request::by("alice")).await.unwrap(), 53);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn connections_at_utc_plus_14() {
    let site = Site::postgres().await;
    let name = site.url.rsplit('/').next().unwrap();
    site.sql(&format!("ALTER DATABASE {name} SET timezone = 'Pacific/Kiritimati'")).await;
    let site = Site::at(&format!("{}?options=-c%20timezone%3DPacific/Kiritimati", site.url)).await;
    let mut app = site.app().await;
    app.sql("SET TIME ZONE 'Pacific/Kiritimati'").await.unwrap();
    let started = jiff::Timestamp::now();
    app.stage(&[("type", "'t'"), ("id", "'a'")]).await.unwrap();
    let script = Script::default();
    let mut answers = [Outcome::retry("once")].into_iter();
    script.answer(move |_| answers.next().unwrap_or(Outcome::Delivered));
    settle(&site, quick(), &script).await;
    let entry = entry(&site, "a").await;
    for time in [entry.occurred_at, entry.delivered_at] {
        assert!((started..jiff::Timestamp::now()).contains(&time.unwrap()), "{entry:?}");
    }
    assert_eq!(site.outbox.prune(Some(HOUR), Request::by("alice")).await.unwrap(), 0);
}

type Call<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

/// Drops the call when it has waited this often. Tells whether it ended before that.
async fn cancel_at(mut waits: usize, mut call: Call<'_>) -> bool {
    std::future::poll_fn(|context| match call.as_mut().poll(context) {
        Poll::Ready(()) => Poll::Ready(true),
        Poll::Pending if waits == 0 => Poll::Ready(false),
        Poll::Pending => {
            waits -= 1;
            Poll::Pending
        }
    })
    .await
}

async fn any_public_async_call_is_cancelled_at_any_point(site: Site) {
    site.stage(events(3, 0..3)).await;
    settle(&site, quick(), &answering(&["e0:0"], Outcome::reject("no"))).await;
    let (outbox, everything, paging) = (&site.outbox, &all(), &Paging::default());
    let relay = &site.relay(Settings { enabled: false, ..quick() }, Script::default());
    macro_rules! calls {
        ($($call:expr),* $(,)?) => {
            [$(&(|| Box::pin(async { _ = $call.await.unwrap() }) as Call<'_>) as &dyn Fn() -> _),*]
        };
    }
    let first = &with_ids(&["e1:0"]);
    let mut app = site.app().await;
    for call in calls![
        outbox.import([Ok(event("x", 1)), Ok(event("x", 2))]),
        outbox.status(),
        outbox.list(everything, paging),
        outbox.pause("out", alice()),
        outbox.replay(first, alice()),
        outbox.discard(first, alice()),
        relay.run_until_idle(),
        outbox.prune(Some(Duration::ZERO), Request::by("alice")),
    ] {
        let mut waits = 0;
        while !cancel_at(waits, call()).await {
            waits += 1 + waits / 12;
            // It runs on the connection that was last put back, and would inherit its transaction.
            outbox.actions(paging).await.unwrap();
            if site.is_sqlite() {
                app.sql("PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE; ROLLBACK").await.unwrap();
                continue;
            }
            let open = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                        AND application_name = 'counterfoil' AND xact_start IS NOT NULL";
            let inherited = format!("{open} AND query LIKE '%FROM counterfoil.actions%'");
            assert_eq!(app.number(&inherited).await, 0);
            eventually("no transaction is open", async || app.number(open).await == 0).await;
        }
    }
    let pauses = "SELECT count(*) FROM counterfoil.actions WHERE action = 'pause'";
    assert_eq!(site.number(pauses).await, 1, "each change happened whole or not at all");
}
