//! Destinations that fail: outages, unsendable events, hostile errors, and rows deleted from outside.

use counterfoil::ErrorKind;
use counterfoil::outbox::Condition;

use super::*;
use crate::support::{Running, assert_in_order, ids};

on_both_stores!(
    an_outage_outlasts_2000_retry_rounds,
    failures_across_entities_are_an_outage_and_cost_nothing,
    more_than_a_batch_of_unsendable_events_lead_the_queue,
    more_than_a_batch_of_failing_events_lead_the_queue,
    one_poison_event_cannot_pose_as_an_outage,
    the_error_text_is_hostile_to_storage,
    a_deleted_row_halts_its_topic_until_it_is_discarded,
    nothing_that_was_read_ahead_passes_a_halt,
    a_deleted_row_that_awaits_a_retry_is_named_and_can_be_discarded,
);

async fn an_outage_outlasts_2000_retry_rounds(site: Site) {
    let script = Script::default();
    let probes = always(
        &script,
        Outcome::Unavailable { reason: "down".into(), delay: Some(Duration::ZERO) },
    );
    site.stage(events(10, 0..3)).await;
    let relay = Running::start(site.relay(Settings { max_attempts: 1, ..quick() }, script.clone()));
    eventually("2,000 probes", async || probes() > 2100).await;
    let status = status_when(&site, |status| status.state == Condition::Unavailable).await;
    assert_eq!((status.pending, status.retries), (30, 0));
    assert!(status.unavailable_since.is_some() && !is_healthy(&site).await);
    assert_eq!(entry(&site, "e0:0").await.why, "the destination is unavailable: down");

    // The relay's own delay must be short too, after so many rounds.
    let probes = always(&script, Outcome::unavailable("down"));
    eventually("a probe", async || probes() > 0).await;
    script.answer(|_| Outcome::Delivered);
    let status = status_when(&site, |status| status.pending == 0).await;
    relay.stop().await;
    assert_eq!((status.dead_lettered, status.retries, script.count()), (0, 0, 30));
    assert!(is_healthy(&site).await);
    assert_in_order(&script.accepted());
}

async fn failures_across_entities_are_an_outage_and_cost_nothing(site: Site) {
    let script = Script::default();
    let sends = always(&script, Outcome::retry("500"));
    site.stage(events(20, 0..3)).await;
    let relay = Running::start(site.relay(Settings { max_attempts: 1, ..quick() }, script.clone()));
    status_when(&site, |status| status.state == Condition::Unavailable).await;
    eventually("some probes", async || sends() > 22).await;
    script.answer(|_| Outcome::Delivered);
    let status = status_when(&site, |status| status.pending + status.held == 0).await;
    relay.stop().await;
    assert_eq!((status.retries, script.count()), (0, 60));
    assert_in_order(&script.accepted());
}

/// Stages 1,200 events that get `outcome` and ten good ones, and waits for those. Returns a count of sends.
async fn lead_the_queue(
    site: &Site,
    settings: Settings,
    outcome: Outcome,
) -> (Running, Arc<AtomicUsize>) {
    let (script, sends) = (Script::default(), Arc::new(AtomicUsize::new(0)));
    let counter = sends.clone();
    script.answer(move |delivery| {
        counter.fetch_add(1, Ordering::Relaxed);
        if delivery.message.id.starts_with("good") { Outcome::Delivered } else { outcome.clone() }
    });
    site.stage(events(1200, 0..1).chain((0..10).map(|step| event("good", step)))).await;
    let relay = Running::start(site.relay(settings, script.clone()));
    arrival(&script, 10).await;
    (relay, sends)
}

async fn more_than_a_batch_of_unsendable_events_lead_the_queue(site: Site) {
    let (relay, sends) = lead_the_queue(&site, quick(), Outcome::reject("unsendable")).await;
    status_when(&site, |status| (status.failed, status.pending) == (1200, 0)).await;
    let paging = Paging { limit: 2000, after: None };
    let failed = site.outbox.list(&in_state(State::Failed), &paging).await.unwrap().items;
    assert_eq!(failed.iter().filter(|entry| entry.why.contains("unsendable")).count(), 1200);
    tokio::time::sleep(Duration::from_millis(1200)).await;
    relay.stop().await;
    assert_eq!(sends.load(Ordering::Relaxed), 1210, "none of them is looked at again");
}

async fn more_than_a_batch_of_failing_events_lead_the_queue(site: Site) {
    let settings = Settings { base_delay: HOUR, max_delay: HOUR, ..quick() };
    let (relay, sends) = lead_the_queue(&site, settings, Outcome::retry("poison")).await;
    status_when(&site, |status| status.position == 1210).await;
    relay.stop().await;
    assert_eq!(sends.load(Ordering::Relaxed), 1210);
    assert!(entry(&site, "e700:0").await.why.contains("poison"));
}

async fn one_poison_event_cannot_pose_as_an_outage(site: Site) {
    let script = answering(&["e0:0"], Outcome::unavailable("the connection broke"));
    site.stage(events(10, 0..20)).await;
    let relay = Running::start(site.relay(quick(), script.clone()));
    arrival(&script, 180).await;
    status_when(&site, |status| status.position == 200).await;
    relay.stop().await;
    assert_eq!(entry(&site, "e0:0").await.state, State::Pending);
}

async fn the_error_text_is_hostile_to_storage(site: Site) {
    let hostile = format!(
        "'); DROP TABLE counterfoil.events; -- ? \\ \0\r\n\u{1b}[31m\u{202e} amqp://app:hunter2@broker/?token=hunter2 {}",
        "é".repeat(1 << 20)
    );
    let script = Script::default();
    script.answer(move |delivery| match &*delivery.message.id {
        "e0:0" => Outcome::reject(&hostile),
        "e1:0" => Outcome::retry(&hostile),
        _ => Outcome::defer(&hostile),
    });
    site.stage(events(3, 0..1)).await;
    settle(&site, Settings { max_attempts: 1, ..quick() }, &script).await;
    let entries = site.outbox.list(&all(), &Paging::default()).await.unwrap().items;
    let last_error = site.status("out").await.unwrap().last_error;
    for error in entries.into_iter().map(|entry| entry.last_error).chain([last_error]) {
        let error = error.unwrap();
        let start = "'); DROP TABLE counterfoil.events; -- ? \\ [31m amqp://***@broker/?*** éé";
        assert!(error.starts_with(start) && error.len() <= 500, "{error}");
    }
}

fn at_position(position: u64) -> Filter {
    Filter {
        destination: Some("out".into()),
        topic: Some("audit".into()),
        position: Some(position),
        ..all()
    }
}

async fn a_deleted_row_halts_its_topic_until_it_is_discarded(site: Site) {
    site.stage(events(1, 0..3)).await;
    let script = Script::default();
    settle(&site, Settings { enabled: false, ..quick() }, &script).await;
    site.sql("DELETE FROM counterfoil.events WHERE id = 'e0:1'").await;
    site.stage([event("other", 1).topic("other")]).await;
    let relay = site.relay(taking(["audit", "other"]), script.clone());
    let error = relay.run_until_idle().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Damaged);
    assert_eq!(accepted(&script), ["e0:0", "other:1"]);
    let status = site.status("out").await.unwrap();
    assert_eq!(status.state, Condition::Halted);
    assert!(status.problems[0].contains("--topic audit --position 2"), "{status:?}");

    assert_eq!(site.outbox.discard(&at_position(2), alice().dry_run(true)).await.unwrap(), 1);
    assert_eq!(site.outbox.discard(&at_position(2), alice()).await.unwrap(), 1);
    assert_eq!(site.outbox.discard(&at_position(2), alice()).await.unwrap(), 0);
    until_idle(relay).await;
    assert!(ids(&script.accepted()).contains(&"e0:2") && is_healthy(&site).await);
}

async fn nothing_that_was_read_ahead_passes_a_halt(site: Site) {
    site.stage(events(10, 0..450)).await;
    let script = Script::default();
    settle(&site, Settings { enabled: false, ..quick() }, &script).await;
    let last = site
        .number("SELECT max(last_position) FROM counterfoil.batches WHERE first_position <= 2500")
        .await;
    site.sql(&format!(
        "CREATE TABLE lost_row AS SELECT * FROM counterfoil.events ORDER BY seq LIMIT 1 OFFSET 1500;
         CREATE TABLE lost_batch AS SELECT * FROM counterfoil.batches WHERE first_position = {last} + 1;
         DELETE FROM counterfoil.events WHERE seq = (SELECT seq FROM lost_row);
         DELETE FROM counterfoil.batches WHERE first_position = {last} + 1"
    ))
    .await;
    let relay = site.relay(quick(), script.clone());
    assert_eq!(relay.run_until_idle().await.unwrap_err().kind(), ErrorKind::Damaged);
    assert_eq!(script.count(), 1500);

    site.outbox.discard(&at_position(1501), alice()).await.unwrap();
    assert_eq!(relay.run_until_idle().await.unwrap_err().kind(), ErrorKind::Damaged);
    assert_eq!(script.count() as i64, last - 1);

    site.sql("INSERT INTO counterfoil.batches SELECT * FROM lost_batch").await;
    until_idle(relay).await;
    // The sweep may have sealed the rows of the lost batch again.
    let delivered = accepted(&script).into_iter().filter(|id| id.starts_with('e'));
    assert_eq!(delivered.collect::<std::collections::HashSet<_>>().len(), 4499);
}

async fn a_deleted_row_that_awaits_a_retry_is_named_and_can_be_discarded(site: Site) {
    site.stage(events(1, 0..4)).await;
    settle(&site, quick(), &answering(&["e0:0"], Outcome::reject("no"))).await;
    site.sql("DELETE FROM counterfoil.events WHERE id = 'e0:2'").await;
    site.outbox.retry(&all(), alice()).await.unwrap();
    let script = Script::default();
    let things = Settings { types: vec!["thing.*".into()], ..quick() };
    settle(&site, things.clone(), &script).await;
    assert_eq!(ids(&script.accepted()), ["e0:0", "e0:1"], "what follows it waits for a decision");
    let status = site.status("out").await.unwrap();
    assert!(status.last_error.unwrap().contains("--position 3"));

    assert_eq!(site.outbox.discard(&at_position(3), alice()).await.unwrap(), 1);
    settle(&site, things, &script).await;
    assert_eq!(ids(&script.accepted()), ["e0:0", "e0:1", "e0:3"]);
}
