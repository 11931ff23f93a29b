//! Finding committed events: none is lost or sealed twice, and each entity keeps its order.

use std::collections::HashSet;
use std::time::Duration;

use counterfoil::outbox::Request;
use counterfoil::relay::{Relay, Settings};
use counterfoil::transport::Outcome;
use counterfoil::{Database, Event, Message};
use counterfoil_testkit::eventually;

use crate::support::{App, Running, Script, Site, assert_in_order, event, ids};

on_both_stores!(
    concurrent_writers_lose_nothing_and_keep_order,
    each_topic_is_numbered_on_its_own,
    positions_go_on_after_pruning_to_empty,
    a_refused_first_event_is_followed_in_order_and_others_never_wait,
);

/// Checks that the distinct events have exactly the positions 1 to `count`.
pub(crate) fn assert_numbered(messages: &[Message], count: usize) {
    let distinct: HashSet<_> =
        messages.iter().map(|message| (&message.id, message.position.unwrap())).collect();
    let mut positions: Vec<_> = distinct.iter().map(|&(_, position)| position).collect();
    positions.sort_unstable();
    assert_eq!(positions, Vec::from_iter(1..=count as u64));
    assert_eq!(
        distinct.iter().map(|&(id, _)| id).collect::<HashSet<_>>().len(),
        count,
        "an event has two positions"
    );
}

/// Commits, rolls back and undoes changes to a few counters, and returns the ids that committed.
async fn write(url: String, writer: u64) -> Vec<String> {
    let (mut app, mut random, mut committed) =
        (App::connect(&url).await, fastrand::Rng::with_seed(writer), Vec::new());
    let is_sqlite = url.starts_with("sqlite");
    for round in 0..120 {
        let (entity, mut staged) = (random.u8(..12), Vec::new());
        app.sql(if is_sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" }).await.unwrap();
        for part in 0..random.u8(1..4) {
            app.sql("SAVEPOINT part").await.unwrap();
            let step = app
                .number(&format!(
                    "UPDATE counters SET step = step + 1 WHERE entity = {entity} RETURNING step"
                ))
                .await;
            let id = format!("{writer}-{round}-{part}");
            let values = [format!("'{id}'"), format!("'{entity}'"), format!("'{step}'")];
            app.stage(&[
                ("type", "'t'"),
                ("id", &values[0]),
                ("entity", &values[1]),
                ("data", &values[2]),
            ])
            .await
            .unwrap();
            if random.u8(..5) == 0 {
                app.sql("ROLLBACK TO part").await.unwrap();
            } else {
                staged.push(id);
            }
        }
        if !is_sqlite {
            tokio::time::sleep(Duration::from_millis(random.u64(..8))).await;
        }
        match random.u8(..10) {
            0 => staged.clear(),
            1 if !is_sqlite => {
                let name = format!("'{}'", uuid::Uuid::now_v7());
                app.sql(&format!("PREPARE TRANSACTION {name}")).await.unwrap();
                app.sql(&format!("COMMIT PREPARED {name}")).await.unwrap();
                committed.append(&mut staged);
                continue;
            }
            _ => {}
        }
        app.sql(if staged.is_empty() { "ROLLBACK" } else { "COMMIT" }).await.unwrap();
        committed.append(&mut staged);
        if is_sqlite {
            // SQLite's lock is not fair, and the other writers give up after five seconds.
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
    committed
}

async fn concurrent_writers_lose_nothing_and_keep_order(site: Site) {
    let rows: Vec<_> = (0..12).map(|entity| format!("({entity}, 0)")).collect();
    site.sql(&format!("CREATE TABLE counters (entity int PRIMARY KEY, step bigint); INSERT INTO counters VALUES {}", rows.join(","))).await;
    let mut long = site.app().await;
    long.sql("BEGIN").await.unwrap();
    long.stage(&[("type", "'t'"), ("id", "'long'"), ("data", "'0'")]).await.unwrap();
    if site.is_sqlite() {
        long.sql("COMMIT").await.unwrap();
    }
    // Three instances race to seal, and prune as soon as they may.
    let script = Script::default();
    let mut relays = Vec::new();
    for _ in 0..3 {
        let relay =
            Relay::new(&Database::connect(&site.url).await.unwrap()).retention(Duration::ZERO);
        relays.push(Running::start(
            relay.destination("out", Settings::new(["audit"]), script.clone()).unwrap(),
        ));
    }

    let writers: Vec<_> = (0..if site.is_sqlite() { 3 } else { 8 })
        .map(|writer| tokio::spawn(write(site.url.clone(), writer)))
        .collect();
    let mut committed = HashSet::from(["long".to_owned()]);
    for writer in writers {
        committed.extend(writer.await.unwrap());
    }
    let accepted =
        || script.accepted().into_iter().map(|message| message.id).collect::<HashSet<_>>();
    if !site.is_sqlite() {
        eventually("all but the long transaction", async || {
            accepted().len() >= committed.len() - 1
        })
        .await;
        assert!(!accepted().contains("long"));
        long.sql("COMMIT").await.unwrap();
    }
    eventually("every event", async || accepted().len() >= committed.len()).await;
    for relay in relays {
        relay.stop().await;
    }
    assert_eq!(accepted(), committed);
    assert_in_order(&script.accepted());
    assert_numbered(&script.accepted(), committed.len());
}

async fn each_topic_is_numbered_on_its_own(site: Site) {
    let topics = ["audit", "orders", "Orders"];
    site.stage((0..4500).map(|number| event(number % 50, number).topic(topics[number % 3]))).await;
    let script = Script::default();
    site.relay(Settings::new(["*"]), script.clone()).run_until_idle().await.unwrap();
    for topic in topics {
        let of_topic: Vec<_> =
            script.accepted().into_iter().filter(|message| message.topic == topic).collect();
        assert_numbered(&of_topic, 1500);
        assert_in_order(&of_topic);
    }
}

async fn positions_go_on_after_pruning_to_empty(site: Site) {
    site.stage([event("a", 1), event("a", 2)]).await;
    site.drain().await;
    assert_eq!(site.outbox.prune(Some(Duration::ZERO), Request::by("alice")).await.unwrap(), 2);
    assert_eq!(site.number("SELECT count(*) FROM counterfoil.events").await, 0);
    site.stage([event("a", 3)]).await;
    let delivered = site.drain().await;
    assert_eq!((ids(&delivered), delivered[0].position), (vec!["a:3"], Some(3)));
}

async fn a_refused_first_event_is_followed_in_order_and_others_never_wait(site: Site) {
    site.stage([event("a", 1), event("a", 2), event("b", 1), event("a", 3), event("b", 2)]).await;
    let script = Script::default();
    script.answer(|delivery| {
        if delivery.message.id == "a:1" { Outcome::retry("no") } else { Outcome::Delivered }
    });
    let settings = Settings {
        base_delay: Duration::from_millis(20),
        max_attempts: 1000,
        ..Settings::new(["audit"])
    };
    let relay = Running::start(site.relay(settings, script.clone()));
    eventually("the other entity", async || script.count() == 2).await;
    script.answer(|_| Outcome::Delivered);
    eventually("the retry", async || script.count() == 5).await;
    relay.stop().await;
    assert_eq!(ids(&script.accepted()), ["b:1", "b:2", "a:1", "a:2", "a:3"]);
}

pub(crate) async fn open_with(site: &Site, id: &str) -> App {
    let mut app = site.app().await;
    app.sql("BEGIN").await.unwrap();
    app.stage(&[("type", "'t'"), ("id", &format!("'{id}'"))]).await.unwrap();
    app
}

#[tokio::test]
async fn a_late_commit_is_found_across_a_restart_and_a_late_rollback_leaves_no_gap() {
    let site = Site::postgres().await;
    let (mut commits, mut rolls_back) =
        (open_with(&site, "late").await, open_with(&site, "never").await);
    site.stage([event("b", 1)]).await;
    assert_eq!(ids(&site.drain().await), ["b:1"]);
    rolls_back.sql("ROLLBACK").await.unwrap();
    site.stage([event("b", 2)]).await;
    assert_eq!(ids(&site.drain().await), ["b:2"]);
    commits.sql("COMMIT").await.unwrap();
    let delivered = site.drain().await;
    assert_eq!((ids(&delivered), delivered[0].position), (vec!["late"], Some(3)));
}

/// Such a transaction is missing from a snapshot's list of running ones.
#[tokio::test]
async fn a_late_commit_with_the_newest_transaction_id_comes_before_its_successor() {
    let server = counterfoil_testkit::Postgres::start().await.unwrap();
    let site = Site::at(&server.create_database().await.unwrap()).await;
    let mut older = site.app().await;
    older.sql("BEGIN; SELECT txid_current()").await.unwrap();
    let mut newer = open_with(&site, "late").await;
    older.stage(&[("type", "'t'")]).await.unwrap();
    older.sql("COMMIT").await.unwrap();
    site.sql("SELECT counterfoil.poll()").await;
    newer.sql("COMMIT").await.unwrap();
    site.stage([Event::new("t").id("successor")]).await;
    site.sql("SELECT counterfoil.poll()").await;
    assert_eq!(site.outbox.show("late", false).await.unwrap().event.position, Some(2));
}

#[tokio::test]
async fn a_write_that_stays_open_here_or_in_another_database_holds_nothing_up() {
    let (site, other) = (Site::postgres().await, Site::postgres().await);
    let _open = (open_with(&site, "here").await, open_with(&other, "there").await);
    let script = Script::default();
    let relay = Running::start(site.relay(Settings::new(["audit"]), script.clone()));
    for step in 1..=20 {
        site.stage([event("a", step)]).await;
        eventually("the event", async || script.count() == step).await;
    }
    relay.stop().await;
}

#[tokio::test]
async fn the_sweep_seals_what_the_transaction_ids_missed() {
    let site = Site::postgres().await;
    let (mut forgotten, mut unhinted) = (open_with(&site, "no gap").await, site.app().await);
    site.stage([event("b", 1)]).await;
    unhinted.sql("BEGIN; SELECT counterfoil.stage(type => 't', id => 'no hint')").await.unwrap();
    site.stage([event("b", 2)]).await;
    site.sql("SELECT counterfoil.poll()").await;
    site.sql(
        "UPDATE counterfoil.seals SET running = '{}', since = '{}', written_by = txid_current();
         DELETE FROM counterfoil.gaps WHERE high = (SELECT min(high) FROM counterfoil.gaps)",
    )
    .await;
    forgotten.sql("COMMIT").await.unwrap();
    unhinted.sql("COMMIT").await.unwrap();
    site.sql("SELECT counterfoil.poll()").await;
    assert_eq!(
        site.number("SELECT max(last_position) FROM counterfoil.batches").await,
        2,
        "sealing alone misses them"
    );

    let script = Script::default();
    let relay = Running::start(site.relay(Settings::new(["audit"]), script.clone()));
    eventually("the swept events", async || script.count() >= 4).await;
    relay.stop().await;
    assert_numbered(&script.accepted(), 4);
}
