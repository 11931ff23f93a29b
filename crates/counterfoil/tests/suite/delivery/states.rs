//! The eight states, the retry policy, and what a stuck event holds back.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use counterfoil::ErrorKind;
use counterfoil::outbox::Condition;

use super::*;
use crate::support::{Running, assert_in_order, ids};

on_both_stores!(
    each_of_the_eight_states_is_reached_listed_and_counted,
    the_delay_doubles_up_to_max_delay_and_max_attempts_ends_in_a_dead_letter,
    a_destination_names_its_own_delay,
    a_postponed_event_comes_again_at_no_cost,
    a_topic_without_a_destination_is_deferred_until_it_has_one,
    a_panic_in_a_destination_costs_only_its_event_a_retry,
    too_few_answers_deliver_nothing,
    an_entitys_first_event_is_refused_and_later_ones_are_ready,
    a_held_event_stays_held_across_a_restart,
    without_hold_later_events_go_on,
    turning_hold_off_lets_held_events_go,
);

async fn each_of_the_eight_states_is_reached_listed_and_counted(site: Site) {
    let script = Script::default();
    script.answer(|delivery| match &*delivery.message.id {
        "retried:1" => Outcome::Retry { reason: "busy".into(), delay: Some(HOUR) },
        "postponed:1" => Outcome::defer("not yet"),
        "rejected:1" | "discarded:1" => Outcome::reject("malformed"),
        "dead:1" => Outcome::retry("broken"),
        _ => Outcome::Delivered,
    });
    let names = ["fine", "retried", "postponed", "rejected", "dead", "discarded"];
    site.stage(names.map(|name| event(name, 1))).await;
    site.stage([event("rejected", 2)]).await;
    let relay = Running::start(site.relay(Settings { max_attempts: 2, ..quick() }, script));
    status_when(&site, |status| status.dead_lettered == 1 && status.pending == 0).await;
    relay.stop().await;
    site.outbox.discard(&with_ids(&["discarded:1"]), alice()).await.unwrap();
    site.stage([event("new", 1)]).await;

    for (state, id, attempts, why) in [
        (State::Pending, "new:1", 0, "no relay serves"),
        (State::Delivered, "fine:1", 0, "acknowledged"),
        (State::RetryableFailure, "retried:1", 1, "busy"),
        (State::Deferred, "postponed:1", 0, "not yet"),
        (State::Failed, "rejected:1", 1, "malformed"),
        (State::DeadLettered, "dead:1", 2, "broken"),
        (State::Held, "rejected:2", 0, "behind event rejected:1"),
        (State::Discarded, "discarded:1", 1, "ticket 7"),
    ] {
        let filter = Filter { r#type: Some("thing.changed".into()), ..in_state(state) };
        assert_eq!(listed(&site, filter).await, [id]);
        let entry = entry(&site, id).await;
        assert_eq!((entry.state, entry.attempts), (state, attempts));
        assert!(entry.why.contains(why), "{entry:?}");
        assert_eq!(entry.delivered_at.is_some(), state == State::Delivered);
        let waits = matches!(state, State::RetryableFailure | State::Deferred);
        assert_eq!(entry.next_attempt_at.is_some(), waits);
    }
    let s = site.status("out").await.unwrap();
    assert_eq!(
        [s.retryable_failure, s.deferred, s.failed, s.dead_lettered, s.held, s.discarded],
        [1; 6]
    );
    assert_eq!((s.pending, s.retries), (2, 3), "the discard's own audit event is pending too");
}

async fn the_delay_doubles_up_to_max_delay_and_max_attempts_ends_in_a_dead_letter(site: Site) {
    let script = Script::default();
    let sends = always(&script, Outcome::retry("broken"));
    let settings = Settings { base_delay: HOUR, max_delay: 5 * HOUR, max_attempts: 6, ..quick() };
    site.stage([event("a", 1)]).await;
    for (attempts, hours) in [(1, 1), (2, 2), (3, 4), (4, 5), (5, 5)] {
        let relay = Running::start(site.relay(settings.clone(), script.clone()));
        eventually("an attempt", async || entry(&site, "a:1").await.attempts == attempts).await;
        relay.stop().await;
        let delay = site.number("SELECT due_us - updated_us FROM counterfoil.parked").await;
        assert_eq!(delay, (hours * HOUR).as_micros() as i64);
        // The hours pass.
        site.sql("UPDATE counterfoil.parked SET due_us = 1").await;
    }
    settle(&site, settings, &script).await;
    let dead = entry(&site, "a:1").await;
    assert_eq!((dead.state, dead.attempts, sends()), (State::DeadLettered, 6, 6));
}

async fn a_destination_names_its_own_delay(site: Site) {
    let (script, times) = (Script::default(), Arc::new(Mutex::new(Vec::new())));
    let (delay, log) = (Duration::from_millis(300), times.clone());
    script.answer(move |delivery| {
        let named = |delay| Outcome::Retry { reason: "busy".into(), delay: Some(delay) };
        if delivery.message.id == "never:1" {
            return named(Duration::MAX);
        }
        let mut times = log.lock().unwrap();
        times.push(Instant::now());
        if times.len() == 1 { named(delay) } else { Outcome::Delivered }
    });
    site.stage([event("a", 1), event("never", 1)]).await;
    let settings = Settings { base_delay: HOUR, max_delay: HOUR, ..quick() };
    let relay = Running::start(site.relay(settings, script.clone()));
    entry_when(&site, "a:1", State::Delivered).await;
    relay.stop().await;
    assert_eq!(entry(&site, "never:1").await.attempts, 1);
    let times = times.lock().unwrap();
    // SQLite's clock counts whole milliseconds.
    assert!(times[1] - times[0] >= delay - Duration::from_millis(2));
}

async fn a_postponed_event_comes_again_at_no_cost(site: Site) {
    let script = Script::default();
    let sends = always(&script, Outcome::defer("not yet"));
    site.stage([event("a", 1), event("a", 2)]).await;
    let settings = Settings { max_attempts: 1, defer_delay: Duration::from_millis(10), ..quick() };
    let relay = Running::start(site.relay(settings, script.clone()));
    eventually("it is offered again", async || sends() >= 4).await;
    assert!(is_healthy(&site).await);
    script.answer(|_| Outcome::Delivered);
    assert_eq!(entry_when(&site, "a:1", State::Delivered).await.attempts, 0);
    arrival(&script, 2).await;
    relay.stop().await;
    assert_eq!(ids(&script.accepted()), ["a:1", "a:2"]);
}

async fn a_topic_without_a_destination_is_deferred_until_it_has_one(site: Site) {
    site.stage(events(1, 0..3).map(|event| event.topic("orders"))).await;
    let script = Script::default();
    settle(&site, quick(), &script).await;
    let status = site.outbox.status().await.unwrap();
    let orders = status.destinations.iter().find(|status| status.topic == "orders").unwrap();
    assert_eq!((&orders.name, orders.state, orders.deferred), (&None, Condition::Deferred, 3));
    assert!(status.healthy && orders.oldest_pending_seconds.is_some());
    assert_eq!(listed(&site, in_state(State::Deferred)).await.len(), 3);
    assert_eq!(entry(&site, "e0:0").await.why, "no destination takes the topic orders");

    settle(&site, taking(["audit", "orders"]), &script).await;
    assert_eq!(ids(&script.accepted()), ["e0:0", "e0:1", "e0:2"]);
}

async fn a_panic_in_a_destination_costs_only_its_event_a_retry(site: Site) {
    struct Panicking(Script, AtomicUsize);
    impl Destination for Panicking {
        async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
            if batch.iter().any(|delivery| delivery.message.id == "e3:0") {
                let alone = usize::from(batch.len() == 1);
                assert!(self.1.fetch_add(alone, Ordering::Relaxed) > 0, "a secret");
            }
            self.0.send(batch).await
        }
    }
    let script = Script::default();
    site.stage(events(20, 0..2)).await;
    until_idle(site.relay(quick(), Panicking(script.clone(), 0.into()))).await;
    assert_eq!(script.count(), 40);
    assert_in_order(&script.accepted());
    let status = site.status("out").await.unwrap();
    assert_eq!(
        (status.retries, status.last_error.unwrap()),
        (1, "the destination panicked".into())
    );
}

async fn too_few_answers_deliver_nothing(site: Site) {
    struct Mute;
    impl Destination for Mute {
        async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
            vec![Outcome::Delivered; batch.len() - 1]
        }
    }
    site.stage(events(3, 0..1)).await;
    until_idle(site.relay(Settings { max_attempts: 1, ..quick() }, Mute)).await;
    assert_eq!(listed(&site, in_state(State::DeadLettered)).await.len(), 3);
    assert!(entry(&site, "e0:0").await.why.contains("0 answers for 1 events"));
}

async fn an_entitys_first_event_is_refused_and_later_ones_are_ready(site: Site) {
    let script = answering(&["a:1"], Outcome::Retry { reason: "no".into(), delay: Some(HOUR) });
    site.stage((1..=3).map(|step| event("a", step)).chain(events(5, 0..3))).await;
    let relay = Running::start(site.relay(quick(), script.clone()));
    status_when(&site, |status| (status.held, status.pending) == (2, 0)).await;
    site.stage([event("a", 4)].into_iter().chain(events(5, 3..4))).await;
    status_when(&site, |status| (status.held, status.pending) == (3, 0)).await;
    assert_eq!(script.count(), 20, "other entities never waited");

    script.answer(|_| Outcome::Delivered);
    site.outbox.retry(&with_ids(&["a:1"]), alice()).await.unwrap();
    entry_when(&site, "a:4", State::Delivered).await;
    relay.stop().await;
    let accepted = script.accepted();
    let of_a: Vec<_> = ids(&accepted).into_iter().filter(|id| id.starts_with("a:")).collect();
    assert_eq!(of_a, ["a:1", "a:2", "a:3", "a:4"]);
}

async fn a_held_event_stays_held_across_a_restart(site: Site) {
    site.stage([event("a", 1)]).await;
    settle(&site, quick(), &answering(&["a:1"], Outcome::reject("no"))).await;
    site.stage([event("a", 2), Event::new("loose").id("loose")]).await;
    assert_eq!(ids(&site.drain().await), ["loose"]);
    assert_eq!(entry(&site, "a:2").await.state, State::Held);
}

async fn without_hold_later_events_go_on(site: Site) {
    let script = answering(&["e0:0"], Outcome::reject("no"));
    site.stage(events(1, 0..3)).await;
    settle(&site, Settings { hold: false, ..quick() }, &script).await;
    site.stage(events(1, 3..4)).await;
    settle(&site, Settings { hold: false, ..quick() }, &script).await;
    assert_eq!(ids(&script.accepted()), ["e0:1", "e0:2", "e0:3"]);
    assert_eq!(entry(&site, "e0:0").await.state, State::Failed);
}

async fn turning_hold_off_lets_held_events_go(site: Site) {
    let script = answering(&["e0:0"], Outcome::reject("no"));
    site.stage(events(1, 0..40)).await;
    settle(&site, quick(), &script).await;
    assert_eq!(script.count(), 0);
    settle(&site, Settings { hold: false, ..quick() }, &script).await;
    assert_eq!(script.count(), 39);
}

#[tokio::test]
async fn a_name_is_registered_only_once_and_bad_settings_are_named() {
    let site = Site::sqlite().await;
    let add = |name, settings| {
        let relay = site.relay(quick(), Script::default());
        relay.destination(name, settings, Script::default()).unwrap_err()
    };
    for (error, words) in [
        (add("out", quick()), "out is registered twice"),
        (add("", quick()), "destination"),
        (add("b", taking([])), "`topics` is empty"),
        (add("b", taking(["no spaces"])), "topics"),
        (add("b", Settings { max_attempts: 0, ..quick() }), "`max_attempts`"),
        (add("b", Settings { base_delay: HOUR, ..quick() }), "`base_delay`"),
        (add("b", Settings { timeout: Duration::ZERO, ..quick() }), "`timeout`"),
        (add("b", Settings { batch_size: Some(0), ..quick() }), "`batch_size`"),
        (add("b", Settings { max_rate: Some(f64::NAN), ..quick() }), "`max_rate`"),
    ] {
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(words), "{error}");
    }
}
