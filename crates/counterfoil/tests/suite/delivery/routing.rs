//! Which destination gets which events: fan-out, patterns, filters, and changes to them.

use std::time::Instant;

use counterfoil::ErrorKind;
use counterfoil::outbox::Condition;
use counterfoil::outbox::Request;
use counterfoil::relay::Start;

use super::*;
use crate::support::{Running, assert_in_order, ids};

on_both_stores!(
    each_destination_of_a_topic_gets_all_of_it,
    a_pattern_takes_topics_that_appear_later,
    a_filtered_destination_gets_no_positions,
    what_narrower_filters_left_out_is_shown_and_can_be_replayed,
    start_now_skips_only_what_was_there_the_first_time,
    start_now_holds_when_a_command_comes_before_the_first_run,
    a_topic_added_after_pruning_says_what_it_skips,
    max_rate_and_batch_size_are_upper_bounds,
    a_disabled_destination_keeps_its_events,
    a_dropped_topic_is_kept_until_it_is_added_again,
    a_dropped_topic_can_be_forgotten,
);

fn on(topic: &str, step: usize) -> Event {
    event(topic, step).topic(topic)
}

async fn each_destination_of_a_topic_gets_all_of_it(site: Site) {
    let (first, second) = (Script::default(), answering(&["e0:0"], Outcome::reject("no")));
    site.stage(events(10, 0..30)).await;
    let relay = site.relay(quick(), first.clone()).destination("second", quick(), second.clone());
    until_idle(relay.unwrap()).await;
    let mut positions: Vec<_> = first.accepted().iter().map(|m| m.position.unwrap()).collect();
    positions.sort_unstable();
    assert_eq!(positions, Vec::from_iter(1..=300));
    assert_in_order(&first.accepted());
    assert_eq!(second.count(), 270);
    let report = site.outbox.show("e0:1", false).await.unwrap();
    let states: Vec<_> = report.deliveries.iter().map(|entry| entry.state).collect();
    assert_eq!(states, [State::Delivered, State::Held]);
}

async fn a_pattern_takes_topics_that_appear_later(site: Site) {
    let script = Script::default();
    let relay = Running::start(site.relay(taking(["order.*"]), script.clone()));
    status_when(&site, |status| status.state == Condition::Running).await;
    site.stage([on("order.paid", 1), on("orders", 1)]).await;
    arrival(&script, 1).await;
    site.stage([on("order.sent", 1)]).await;
    arrival(&script, 2).await;
    relay.stop().await;
    assert_eq!(accepted(&script), ["order.paid:1", "order.sent:1"]);
}

fn typed() -> [Event; 4] {
    [
        Event::new("task.approved").id("1").tenant("acme"),
        Event::new("task.approved").id("2").tenant("other"),
        Event::new("task.approved").id("3"),
        Event::new("user.added").id("4").tenant("acme"),
    ]
}

async fn a_filtered_destination_gets_no_positions(site: Site) {
    site.stage(typed()).await;
    let settings =
        Settings { types: vec!["task.*".into()], tenants: vec!["acme".into()], ..quick() };
    let script = Script::default();
    let relay = site.relay(settings, script.clone());
    assert_eq!(relay.outbox().status().await.unwrap().destinations[0].pending, 1);
    until_idle(relay).await;
    let [message] = script.accepted().try_into().unwrap();
    assert_eq!((&*message.id, message.position), ("1", None));
    assert_eq!(listed(&site, all()).await, ["1"]);
    let report = site.outbox.show("4", false).await.unwrap();
    assert!(report.deliveries.is_empty() && report.skipped[0].why.contains("`types`"));
}

async fn what_narrower_filters_left_out_is_shown_and_can_be_replayed(site: Site) {
    site.stage(typed()).await;
    let script = Script::default();
    settle(&site, Settings { types: vec!["task.*".into()], ..quick() }, &script).await;
    settle(&site, quick(), &script).await;
    assert_eq!(accepted(&script), ["1", "2", "3"]);
    assert!(
        site.outbox.show("4", false).await.unwrap().skipped[0].why.contains("a replay sends it")
    );

    let users = Filter { r#type: Some("user.added".into()), ..all() };
    assert_eq!(site.outbox.replay(&users, alice()).await.unwrap(), 1);
    settle(&site, quick(), &script).await;
    assert!(accepted(&script).contains(&"4".to_owned()));
    assert_eq!(entry(&site, "4").await.state, State::Delivered);
}

async fn start_now_skips_only_what_was_there_the_first_time(site: Site) {
    let script = Script::default();
    site.stage([on("a", 1), on("b", 1)]).await;
    settle(&site, Settings { start: Start::Now, ..taking(["a"]) }, &script).await;
    assert_eq!(site.status("out").await.unwrap().skipped, 1);
    site.stage([on("a", 2)]).await;
    settle(&site, Settings { start: Start::Now, ..taking(["a", "b"]) }, &script).await;
    assert_eq!(accepted(&script), ["a:2", "b:1"]);
    let report = site.outbox.show("a:1", false).await.unwrap();
    assert!(report.skipped[0].why.contains("before the destination started"));
}

async fn start_now_holds_when_a_command_comes_before_the_first_run(site: Site) {
    let script = Script::default();
    site.stage([on("a", 1)]).await;
    let relay = site.relay(Settings { start: Start::Now, ..taking(["a"]) }, script.clone());
    relay.outbox().pause("out", alice().dry_run(true)).await.unwrap();
    assert!(site.status("out").await.is_none(), "a dry run stores nothing");
    relay.outbox().pause("out", alice()).await.unwrap();
    site.stage([on("a", 2)]).await;
    relay.outbox().resume("out", alice()).await.unwrap();
    until_idle(relay).await;
    assert_eq!(accepted(&script), ["a:2"]);
}

async fn a_topic_added_after_pruning_says_what_it_skips(site: Site) {
    let (script, other) = (Script::default(), Script::default());
    let relay = |settings| {
        site.relay(settings, script.clone())
            .destination("other", taking(["b"]), other.clone())
            .unwrap()
    };
    site.stage([on("b", 1), on("b", 2)]).await;
    until_idle(relay(taking(["a"]))).await;
    assert_eq!(site.outbox.prune(Some(Duration::ZERO), Request::by("alice")).await.unwrap(), 2);
    site.stage([on("b", 3)]).await;
    until_idle(relay(taking(["a", "b"]))).await;

    assert_eq!(accepted(&script), ["b:3"]);
    assert_eq!(site.status("out").await.unwrap().skipped, 2);
    let skip = site.outbox.actions(&Paging::default()).await.unwrap().items.remove(0);
    assert_eq!((&*skip.action, &skip.details["last_position"]), ("skip", &2.into()));
}

async fn max_rate_and_batch_size_are_upper_bounds(site: Site) {
    struct Small;
    impl Destination for Small {
        async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
            vec![
                if batch.len() <= 2 { Outcome::Delivered } else { Outcome::reject("many") };
                batch.len()
            ]
        }
    }
    site.stage(events(101, 0..1)).await;
    let started = Instant::now();
    until_idle(
        site.relay(Settings { max_rate: Some(200.0), batch_size: Some(2), ..quick() }, Small),
    )
    .await;
    assert!(started.elapsed() >= Duration::from_millis(500));
    assert_eq!(listed(&site, in_state(State::Delivered)).await.len(), 101);
}

async fn a_disabled_destination_keeps_its_events(site: Site) {
    let script = Script::default();
    site.stage(events(1, 0..2)).await;
    settle(&site, Settings { enabled: false, ..quick() }, &script).await;
    let status = site.status("out").await.unwrap();
    assert_eq!((status.state, status.pending, script.count()), (Condition::Disabled, 2, 0));
    assert_eq!(entry(&site, "e0:0").await.why, "the destination is disabled");
    assert_eq!(site.outbox.prune(Some(Duration::ZERO), Request::by("alice")).await.unwrap(), 0);
    assert_eq!(ids(&site.drain().await), ["e0:0", "e0:1"]);
}

/// `out` has had `a:1`, and no longer takes `a`, in which `a:2` waits.
async fn drop_a_topic(site: &Site) -> Script {
    let script = Script::default();
    site.stage([on("a", 1)]).await;
    settle(site, taking(["a", "b"]), &script).await;
    site.stage([on("a", 2)]).await;
    settle(site, taking(["b"]), &script).await;
    let status = site.status("out").await.unwrap();
    assert_eq!((&*status.topic, status.state, status.pending), ("a", Condition::Dropped, 1));
    script
}

async fn a_dropped_topic_is_kept_until_it_is_added_again(site: Site) {
    let script = drop_a_topic(&site).await;
    assert_eq!(site.outbox.prune(Some(Duration::ZERO), Request::by("alice")).await.unwrap(), 1);
    settle(&site, taking(["a", "b"]), &script).await;
    assert_eq!(accepted(&script), ["a:1", "a:2"]);
}

async fn a_dropped_topic_can_be_forgotten(site: Site) {
    drop_a_topic(&site).await;
    let forget = async |topic| site.outbox.forget("out", Some(topic), alice()).await;
    assert!(forget("b").await.unwrap_err().to_string().contains("still takes b"));
    assert_eq!(forget("c").await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(forget("a").await.unwrap(), 1);
    assert_eq!(site.status("out").await.unwrap().topic, "b");
}
