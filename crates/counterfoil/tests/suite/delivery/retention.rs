//! Pruning: what goes after its retention, and what never does.

use counterfoil::ErrorKind;
use counterfoil::outbox::Request;

use super::*;
use crate::support::{Running, assert_in_order};

on_both_stores!(
    events_stay_for_their_retention_after_delivery,
    a_relay_prunes_by_itself_and_positions_go_on,
    a_batch_with_an_undelivered_event_is_kept_until_that_is_settled,
    a_replay_that_is_owed_keeps_its_event,
    a_topic_that_nobody_takes_loses_only_what_was_discarded,
    pruning_runs_while_a_destination_is_paused_and_a_writer_is_slow,
);

async fn prune(site: &Site, retention: Duration) -> u64 {
    let prune = |dry_run| site.outbox.prune(Some(retention), Request::by("alice").dry_run(dry_run));
    let (foretold, pruned) = (prune(true).await.unwrap(), prune(false).await.unwrap());
    assert_eq!(foretold, pruned);
    pruned
}

async fn events_stay_for_their_retention_after_delivery(site: Site) {
    site.stage(events(5, 0..1)).await;
    site.sql("UPDATE counterfoil.events SET staged_us = 1").await;
    site.drain().await;
    assert_eq!(prune(&site, HOUR).await, 0, "it counts from delivery");
    site.sql("UPDATE counterfoil.marks SET at_us = at_us - 7200000000").await;
    site.stage(events(3, 1..2)).await;
    site.drain().await;
    assert_eq!(
        site.outbox.prune(None, Request::by("alice")).await.unwrap(),
        0,
        "the relay's is seven days"
    );
    assert_eq!(prune(&site, Duration::MAX).await, 0);
    assert_eq!(prune(&site, HOUR).await, 5);

    assert_eq!(site.outbox.show("e0:0", false).await.unwrap_err().kind(), ErrorKind::NotFound);
    assert!(entry(&site, "e0:1").await.delivered_at.is_some());
    assert_eq!(site.status("out").await.unwrap().pruned_to, 5);
    assert_eq!(site.number("SELECT min(position) FROM counterfoil.marks").await, 6);
}

async fn a_relay_prunes_by_itself_and_positions_go_on(site: Site) {
    let script = Script::default();
    let relay = Running::start(site.relay(quick(), script.clone()).retention(Duration::ZERO));
    site.stage(events(3500, 0..1)).await;
    eventually("all is pruned", async || retained(&site).await == 0).await;
    site.stage([event("last", 1)]).await;
    arrival(&script, 3501).await;
    relay.stop().await;
    assert_eq!(script.accepted().pop().unwrap().position, Some(3501));
}

async fn a_batch_with_an_undelivered_event_is_kept_until_that_is_settled(site: Site) {
    let script = answering(&["e0:1"], Outcome::reject("no"));
    let settings = Settings { hold: false, ..taking(["orders"]) };
    for step in 0..3 {
        site.stage(events(2, step..step + 1).map(|event| event.topic("orders"))).await;
        settle(&site, settings.clone(), &script).await;
    }
    assert_eq!(prune(&site, Duration::ZERO).await, 4);
    assert_eq!(listed(&site, all()).await, ["e0:1", "e1:1"]);
    assert!(entry(&site, "e1:1").await.delivered_at.is_some());

    script.answer(|_| Outcome::Delivered);
    assert_eq!(site.outbox.retry(&all(), alice()).await.unwrap(), 1);
    settle(&site, settings, &script).await;
    assert_eq!(script.count(), 6);
    assert_eq!(prune(&site, HOUR).await, 0, "its retention starts now");
    assert_eq!(prune(&site, Duration::ZERO).await, 2);
    let left = "SELECT (SELECT count(*) FROM counterfoil.parked) + (SELECT count(*) FROM counterfoil.batches)";
    assert_eq!(site.number(left).await, 0);
}

async fn a_replay_that_is_owed_keeps_its_event(site: Site) {
    site.stage([event("a", 1)]).await;
    site.drain().await;
    site.outbox.replay(&all(), alice()).await.unwrap();
    assert_eq!(prune(&site, Duration::ZERO).await, 0);
    assert!(site.drain().await.iter().any(|message| message.id == "a:1"));
}

async fn a_topic_that_nobody_takes_loses_only_what_was_discarded(site: Site) {
    for step in 0..2 {
        site.stage(events(2, step..step + 1).map(|event| event.topic("orders"))).await;
        settle(&site, taking(["other"]), &Script::default()).await;
    }
    assert_eq!(prune(&site, Duration::ZERO).await, 0);
    site.outbox.discard(&with_ids(&["e0:0", "e1:0", "e0:1"]), alice()).await.unwrap();
    assert_eq!(prune(&site, HOUR).await, 0);
    assert_eq!(prune(&site, Duration::ZERO).await, 2);
    let script = Script::default();
    settle(&site, taking(["orders"]), &script).await;
    assert_eq!(accepted(&script), ["e1:1"]);
}

async fn pruning_runs_while_a_destination_is_paused_and_a_writer_is_slow(site: Site) {
    let (paused, well) = (Script::default(), Script::default());
    let relay = site.relay(taking(["orders"]), paused.clone());
    let relay = relay.destination("well", taking(["orders", "other"]), well.clone()).unwrap();
    relay.outbox().pause("out", alice()).await.unwrap();
    let relay = Running::start(relay.retention(Duration::ZERO));
    let (mut app, mut pruned) = (site.app().await, 0);
    app.sql(if site.is_sqlite() { "PRAGMA busy_timeout = 60000" } else { "SELECT 1" })
        .await
        .unwrap();
    for step in 0..5 {
        site.stage([event("other", step).topic("other")]).await;
        arrival(&well, 2 * step + 1).await;
        app.sql(if site.is_sqlite() { "BEGIN IMMEDIATE" } else { "BEGIN" }).await.unwrap();
        let fields = [
            ("type", "'t'"),
            ("topic", "'orders'"),
            ("entity", "'slow'"),
            ("data", &format!("'{step}'")),
        ];
        app.stage(&fields).await.unwrap();
        let commit = async {
            tokio::time::sleep(Duration::from_millis(150)).await;
            app.sql("COMMIT").await.unwrap();
        };
        let prune = site.outbox.prune(Some(Duration::ZERO), Request::by("alice"));
        pruned += tokio::join!(prune, commit).0.unwrap();
    }
    arrival(&well, 10).await;
    eventually("only the other topic is pruned", async || retained(&site).await == 5).await;
    assert!(pruned <= 5 && paused.count() == 0);

    site.outbox.resume("out", alice()).await.unwrap();
    arrival(&paused, 5).await;
    eventually("all is pruned", async || retained(&site).await == 0).await;
    relay.stop().await;
    assert_in_order(&paused.accepted());
}
