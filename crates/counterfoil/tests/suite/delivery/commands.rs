//! Retry, discard, replay, pause, resume and forget, and the record that they leave.

use std::sync::Mutex;

use counterfoil::ErrorKind;
use counterfoil::outbox::Condition;
use counterfoil::outbox::Request;
use serde_json::{Value, json};

use super::*;
use crate::support::{Running, assert_in_order, ids};

on_both_stores!(
    a_retry_gives_back_all_attempts_and_is_audited,
    no_audit_event_is_staged_that_nobody_would_take,
    a_discard_needs_a_reason_and_lets_held_events_go,
    a_discard_reaches_events_that_a_running_relay_has_in_hand,
    a_discarded_event_is_replayed_only_when_named,
    a_discard_without_a_destination_holds_for_a_later_one,
    a_replay_keeps_order_and_holds_up_no_new_event,
    a_large_command_goes_in_steps_and_a_dry_run_changes_nothing,
    a_mistyped_id_or_destination_changes_nothing,
    a_pause_lasts_across_restarts_until_it_is_resumed,
    a_destination_is_forgotten_only_once_it_is_gone,
);

/// The topic `audit` without Counterfoil's own events.
fn things() -> Settings {
    Settings { types: vec!["thing.*".into()], ..quick() }
}

async fn recorded(site: &Site) -> Vec<String> {
    let actions = site.outbox.actions(&Paging::default()).await.unwrap().items;
    actions.into_iter().map(|action| action.action).collect()
}

async fn a_retry_gives_back_all_attempts_and_is_audited(site: Site) {
    let script = answering(&["a:1", "b:1"], Outcome::retry("broken"));
    let settings = Settings { max_attempts: 2, ..quick() };
    site.stage([event("a", 1), event("b", 1), event("c", 1)]).await;
    settle(&site, settings.clone(), &script).await;
    let of_a = Filter { entity: Some("a".into()), ..all() };
    assert_eq!(site.outbox.retry(&of_a, alice()).await.unwrap(), 1);
    assert_eq!(site.outbox.retry(&with_ids(&["c:1"]), alice()).await.unwrap(), 0);
    settle(&site, settings, &script).await;
    assert_eq!(site.status("out").await.unwrap().retries, 6);

    let [action] = site.outbox.actions(&Paging::default()).await.unwrap().items.try_into().unwrap();
    let mut details = json!({ "topic": "audit", "count": 1, "positions": [[1, 1]], "ids": ["a:1"], "reason": "ticket 7" });
    assert_eq!((&*action.operator, &*action.action, &action.details), ("alice", "retry", &details));
    let audit = script.accepted().pop().unwrap();
    details["destination"] = "out".into();
    assert_eq!(
        (&*audit.r#type, audit.actor.as_deref()),
        ("counterfoil.outbox.retry", Some("alice"))
    );
    assert_eq!(audit.json::<Value>().unwrap(), details);
}

async fn no_audit_event_is_staged_that_nobody_would_take(site: Site) {
    settle(&site, taking(["orders"]), &Script::default()).await;
    site.outbox.pause("out", alice()).await.unwrap();
    site.outbox.resume("out", alice()).await.unwrap();
    assert_eq!(retained(&site).await, 0);

    let newest = site.outbox.actions(&Paging { limit: 1, after: None }).await.unwrap();
    let oldest = site.outbox.actions(&Paging { limit: 1, after: newest.next }).await.unwrap();
    assert_eq!(
        (&*newest.items[0].action, &*oldest.items[0].action, oldest.next),
        ("resume", "pause", None)
    );
}

async fn a_discard_needs_a_reason_and_lets_held_events_go(site: Site) {
    let script = answering(&["e0:0"], Outcome::reject("no"));
    site.stage(events(1, 0..4)).await;
    settle(&site, things(), &script).await;
    let error = site.outbox.discard(&all(), Request::by("alice").reason(" \n")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);

    site.outbox.discard(&with_ids(&["e0:2"]), alice()).await.unwrap();
    settle(&site, things(), &script).await;
    assert_eq!(script.count(), 0, "the first still holds the rest");
    assert_eq!(site.outbox.discard(&in_state(State::Failed), alice()).await.unwrap(), 1);
    settle(&site, things(), &script).await;
    assert_eq!(ids(&script.accepted()), ["e0:1", "e0:3"]);
    assert_eq!(site.outbox.discard(&all(), alice()).await.unwrap(), 0, "delivered events stay so");
    assert!(is_healthy(&site).await);
}

async fn a_discard_reaches_events_that_a_running_relay_has_in_hand(site: Site) {
    let script = Script::default();
    let _ = always(&script, Outcome::unavailable("down"));
    site.stage(events(2, 0..3)).await;
    let relay = Running::start(site.relay(things(), script.clone()));
    status_when(&site, |status| status.state == Condition::Unavailable).await;
    let of_first = Filter { entity: Some("e0".into()), ..all() };
    assert_eq!(site.outbox.discard(&of_first, alice()).await.unwrap(), 3);
    assert_eq!(site.status("out").await.unwrap().pending, 3);
    // Its cursor passes the first of them once it has heard.
    status_when(&site, |status| status.position > 0).await;
    script.answer(|_| Outcome::Delivered);
    let status = status_when(&site, |status| status.position == status.head).await;
    relay.stop().await;
    assert_eq!(ids(&script.accepted()), ["e1:0", "e1:1", "e1:2"]);
    assert_eq!(status.discarded, 3);
}

async fn a_discarded_event_is_replayed_only_when_named(site: Site) {
    let script = Script::default();
    settle(&site, things(), &script).await;
    site.stage([event("a", 1), event("b", 1)]).await;
    assert_eq!(site.outbox.discard(&all(), alice()).await.unwrap(), 2);
    assert_eq!(site.outbox.replay(&all(), alice()).await.unwrap(), 0);
    // One before the cursor has passed it, and one after.
    for (filter, arrived) in [(with_ids(&["a:1"]), 1), (in_state(State::Discarded), 2)] {
        assert_eq!(site.outbox.replay(&filter, alice()).await.unwrap(), 1);
        settle(&site, things(), &script).await;
        assert_eq!(script.count(), arrived);
    }
    assert_eq!(site.status("out").await.unwrap().discarded, 0);
}

async fn a_discard_without_a_destination_holds_for_a_later_one(site: Site) {
    site.stage(events(1, 0..2)).await;
    assert_eq!(site.outbox.discard(&with_ids(&["e0:0"]), alice()).await.unwrap(), 1);
    assert_eq!(ids(&site.drain().await), ["e0:1"]);
}

async fn a_replay_keeps_order_and_holds_up_no_new_event(site: Site) {
    site.stage(events(3, 0..50)).await;
    let (script, other) = (Script::default(), Script::default());
    until_idle(
        site.relay(things(), Script::default())
            .destination("other", things(), other.clone())
            .unwrap(),
    )
    .await;
    script.answer(|delivery| match &*delivery.message.id {
        "e0:0" => Outcome::reject("no"),
        _ => Outcome::Delivered,
    });
    let relay = Running::start(site.relay(things(), script.clone()));
    let to_out = Filter { destination: Some("out".into()), ..all() };
    assert_eq!(site.outbox.replay(&to_out, alice()).await.unwrap(), 150);
    status_when(&site, |status| (status.failed, status.held, status.pending) == (1, 49, 0)).await;
    assert_eq!(script.count(), 100);
    assert_in_order(&script.accepted());
    site.stage([event("e0", 50)]).await;
    arrival(&script, 101).await;
    relay.stop().await;
    assert_eq!(site.status("other").await.unwrap().pending, 1);
}

async fn a_large_command_goes_in_steps_and_a_dry_run_changes_nothing(site: Site) {
    settle(&site, things(), &Script::default()).await;
    site.stage(events(5500, 0..1)).await;
    for dry_run in [true, false] {
        let steps = Mutex::new(Vec::new());
        let request = alice()
            .dry_run(dry_run)
            .on_progress(|count, share| steps.lock().unwrap().push((count, share)));
        assert_eq!(site.outbox.discard(&all(), request).await.unwrap(), 5500);
        let steps = steps.into_inner().unwrap();
        assert!(steps.len() > 1 && steps.is_sorted() && steps[0].1 < 1.0, "{steps:?}");
        assert_eq!(steps.last(), Some(&(5500, 1.0)));
        assert_eq!(site.status("out").await.unwrap().discarded, if dry_run { 0 } else { 5500 });
        assert_eq!(recorded(&site).await.is_empty(), dry_run);
    }
}

async fn a_mistyped_id_or_destination_changes_nothing(site: Site) {
    site.stage([event("a", 1)]).await;
    site.drain().await;
    let (outbox, elsewhere) = (&site.outbox, Filter { destination: Some("uot".into()), ..all() });
    for error in [
        outbox.replay(&with_ids(&["a:1", "a:9"]), alice()).await.unwrap_err(),
        outbox.replay(&elsewhere, alice()).await.unwrap_err(),
        outbox.pause("uot", alice()).await.unwrap_err(),
        outbox.forget("uot", None, alice()).await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
    }
    assert!(recorded(&site).await.is_empty() && site.drain().await.is_empty());
}

async fn a_pause_lasts_across_restarts_until_it_is_resumed(site: Site) {
    let (script, other) = (Script::default(), Script::default());
    let relay = || {
        site.relay(things(), script.clone()).destination("other", things(), other.clone()).unwrap()
    };
    let running = Running::start(relay());
    status_when(&site, |status| status.owner.is_some()).await;
    site.outbox.pause("out", alice()).await.unwrap();
    site.outbox.pause("out", alice()).await.unwrap();
    site.stage([event("a", 1)]).await;
    arrival(&other, 1).await;
    running.stop().await;
    let running = Running::start(relay());
    site.stage([event("a", 2)]).await;
    arrival(&other, 2).await;
    let status = site.status("out").await.unwrap();
    assert_eq!((status.state, status.pending, script.count()), (Condition::Paused, 2, 0));

    site.outbox.resume("out", alice()).await.unwrap();
    arrival(&script, 2).await;
    running.stop().await;
    assert_eq!(recorded(&site).await, ["resume", "pause"]);
}

async fn a_destination_is_forgotten_only_once_it_is_gone(site: Site) {
    let gone = answering(&["e0:0"], Outcome::reject("no"));
    site.stage(events(2, 0..2)).await;
    let relay = Running::start(
        site.relay(quick(), gone).destination("stays", quick(), Script::default()).unwrap(),
    );
    status_when(&site, |status| status.position == 4).await;
    let refusal = site.outbox.forget("out", None, alice()).await.unwrap_err();
    assert!(refusal.to_string().contains("still serves out"), "{refusal}");
    relay.stop().await;

    assert_eq!(site.outbox.forget("out", None, alice().dry_run(true)).await.unwrap(), 2);
    assert_eq!(site.outbox.prune(Some(Duration::ZERO), Request::by("alice")).await.unwrap(), 0);
    assert_eq!(site.outbox.forget("out", None, alice()).await.unwrap(), 2);
    assert!(site.status("out").await.is_none() && is_healthy(&site).await);
    until_idle(
        Relay::new(&site.database).destination("stays", quick(), Script::default()).unwrap(),
    )
    .await;
    site.outbox.prune(Some(Duration::ZERO), Request::by("alice")).await.unwrap();
    assert_eq!(retained(&site).await, 0);
    let mut actions = recorded(&site).await;
    actions.dedup();
    assert_eq!(actions, ["prune", "forget"]);
}
