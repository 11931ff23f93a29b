//! A database that is moved, put back or failed over: what it holds arrives, once.

use std::time::Duration;

use counterfoil::Event;
use counterfoil::outbox::Request;
use counterfoil::relay::Settings;
use counterfoil::trail::Trail;
use counterfoil::transport::Outcome;
use counterfoil_testkit::{Postgres, Proxy, eventually};

use crate::sealing::{assert_numbered, open_with};
use crate::support::{App, Running, Script, Site, assert_in_order, event, ids};

async fn burn_transaction_ids(url: &str, count: usize) {
    let burn = format!(
        "DO $$ BEGIN FOR i IN 1..{count} LOOP PERFORM txid_current(); COMMIT; END LOOP; END $$"
    );
    let mut app = App::connect(url).await;
    app.sql("SET synchronous_commit = off").await.unwrap();
    app.sql(&burn).await.unwrap();
}

#[tokio::test]
async fn a_move_to_a_younger_or_older_cluster_seals_each_event_once() {
    let (old, young) = (Postgres::start().await.unwrap(), Postgres::start().await.unwrap());
    burn_transaction_ids(&old.url("postgres"), 3000).await;
    for (from, to) in [(&old, &young), (&young, &old)] {
        let site = Site::at(&from.create_database().await.unwrap()).await;
        let mut late = open_with(&site, "late").await;
        site.stage([event("a", 1)]).await;
        let mut delivered = site.drain().await;
        site.stage([event("a", 2)]).await;
        site.sql("SELECT counterfoil.poll()").await;
        late.sql("COMMIT").await.unwrap();
        site.stage([event("a", 3)]).await;

        let url = to.create_database().await.unwrap();
        to.restore(&url, &from.dump(&site.url).await.unwrap()).await.unwrap();
        let moved = Site::at(&url).await;
        moved.stage([event("a", 4)]).await;
        // By the first seal, and not by the sweep, or it would be out of order.
        moved.sql("SELECT counterfoil.poll()").await;
        assert_eq!(moved.outbox.show("late", false).await.unwrap().event.position, Some(3));
        delivered.extend(moved.drain().await);

        // The new cluster passes the transaction ids of the old one.
        burn_transaction_ids(&url, 6000).await;
        moved.stage([event("a", 5)]).await;
        delivered.extend(moved.drain().await);
        assert_eq!(delivered.len(), 6);
        assert_numbered(&delivered, 6);
    }
}

#[tokio::test]
async fn a_move_that_resets_the_sequence_fails_no_writer_and_keeps_order() {
    let site = Site::postgres().await;
    site.stage((1..=3).map(|step| event("a", step))).await;
    site.drain().await;
    site.outbox.prune(Some(Duration::ZERO), Request::by("alice")).await.unwrap();
    site.stage([event("a", 4)]).await;

    // Logical replication copies rows but not sequences.
    site.sql("ALTER SEQUENCE counterfoil.event_seq RESTART").await;
    let mut open = open_with(&site, "first after the move").await;
    site.stage([event("a", 5)]).await;
    assert_eq!(ids(&site.drain().await), ["a:4", "a:5"]);
    open.sql("COMMIT").await.unwrap();
    assert_eq!(site.drain().await.len(), 1);
}

#[tokio::test]
async fn a_sequence_that_was_set_back_by_hand_loses_nothing() {
    let site = Site::postgres().await;
    site.stage((1..=10).map(|step| event("a", step))).await;
    site.drain().await;
    site.outbox.prune(Some(Duration::ZERO), Request::by("alice")).await.unwrap();
    site.sql("SELECT setval('counterfoil.event_seq', 1000003)").await;
    site.stage([event("a", 11)]).await;

    let script = Script::default();
    let relay = Running::start(site.relay(Settings::new(["audit"]), script.clone()));
    eventually("the sweep", async || script.count() == 1).await;
    relay.stop().await;
    assert!(site.number("SELECT last_value FROM counterfoil.event_seq").await >= 1_000_010);
}

#[tokio::test]
async fn a_sequence_that_was_set_back_among_retained_events_fails_no_writer() {
    let site = Site::postgres().await;
    site.stage((1..=10).map(|step| event("a", step))).await;
    site.sql("SELECT setval('counterfoil.event_seq', 1000003)").await;
    site.stage([event("a", 11)]).await;
    assert_eq!(site.drain().await[10].id, "a:11");
}

#[tokio::test]
async fn after_a_restore_new_events_reuse_positions_and_are_not_taken_for_duplicates() {
    let (site, audit) = (Site::sqlite().await, Site::sqlite().await);
    let deliver = async |site: &Site| {
        site.relay(Settings::new(["audit"]), Trail::new(&audit.database))
            .run_until_idle()
            .await
            .unwrap()
    };
    site.stage([event("a", 1)]).await;
    let backup = site.url.replace("app.db", "backup.db");
    site.sql(&format!("VACUUM INTO '{}'", backup.trim_start_matches("sqlite://"))).await;
    site.stage([event("a", 2)]).await;
    deliver(&site).await;

    let restored = Site::at(&backup).await;
    restored.stage([event("a", 3)]).await;
    deliver(&restored).await;
    let status = Trail::new(&audit.database).status().await.unwrap();
    assert_eq!((status.size, status.duplicates, status.conflicts), (3, 1, 0));
}

/// The relay has read, and in part delivered, positions that the new primary gives to other events.
#[tokio::test]
async fn a_failover_that_loses_commits_skips_none_of_the_events_that_reuse_their_positions() {
    let mut primary = Postgres::start().await.unwrap();
    let proxy = Proxy::start(primary.port()).await.unwrap();
    let site = Site::at(&proxy.url(&primary.url("postgres"))).await;
    let script = Script::default();
    let relay = Running::start(site.relay(Settings::new(["audit"]), script.clone()));
    site.stage([event("a", 1)]).await;
    eventually("the first save", async || {
        site.status("out").await.is_some_and(|status| status.position == 1)
    })
    .await;

    let standby = primary.standby().await.unwrap();
    standby.promote().await.unwrap();
    script.answer(|delivery| {
        if delivery.message.id.starts_with("lost") {
            Outcome::unavailable("slow")
        } else {
            Outcome::Delivered
        }
    });
    site.stage([Event::new("t").id("lost 1"), Event::new("t").id("lost 2")]).await;
    eventually("the relay to hold them", async || {
        site.status("out").await.is_some_and(|status| status.last_error.is_some())
    })
    .await;

    // Another instance seals on the new primary before this one hears of it.
    let promoted = Site::at(&standby.url("postgres")).await;
    promoted.stage((2..=4).map(|step| event("a", step))).await;
    promoted.sql("SELECT counterfoil.poll()").await;
    proxy.retarget(standby.port());
    primary.crash().await.unwrap();
    script.answer(|_| Outcome::Delivered);

    let survivors = || {
        script
            .accepted()
            .into_iter()
            .filter(|message| message.id.starts_with("a:"))
            .collect::<Vec<_>>()
    };
    eventually("the new primary's events", async || {
        survivors().iter().any(|message| message.id == "a:4")
    })
    .await;
    relay.stop().await;
    assert_numbered(&survivors(), 4);
    assert_in_order(&survivors());
}

#[tokio::test]
async fn a_prepared_transaction_is_found_after_a_crash() {
    let mut server = Postgres::start().await.unwrap();
    let url = server.url("postgres");
    let site = Site::at(&url).await;
    open_with(&site, "prepared").await.sql("PREPARE TRANSACTION 'one'").await.unwrap();
    site.stage([event("b", 1)]).await;
    assert_eq!(ids(&site.drain().await), ["b:1"]);
    server.crash().await.unwrap();
    server.start_again().await.unwrap();

    let site = Site::at(&url).await;
    site.stage([event("b", 2)]).await;
    assert_eq!(ids(&site.drain().await), ["b:2"]);
    site.sql("COMMIT PREPARED 'one'").await;
    assert_eq!(ids(&site.drain().await), ["prepared"]);
}
