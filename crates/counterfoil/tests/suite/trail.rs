//! Storing each event once, however and however often it arrives.

use std::time::Duration;

use counterfoil::relay::Settings;
use counterfoil::trail::{Query, Record, Trail};
use counterfoil::{Database, Event, Message, Paging};
use jiff::Timestamp;

use crate::support::{Site, assert_in_order, event};

on_both_stores!(
    a_record_holds_the_event_byte_for_byte,
    appenders_at_once_store_each_event_once,
    other_content_under_a_known_id_is_a_conflict,
    a_relay_writes_straight_to_the_trail,
    a_search_goes_by_time_and_pages,
);

async fn records(trail: &Trail) -> Vec<Record> {
    let (mut export, mut records) = (trail.export(&Query::default()).await.unwrap(), Vec::new());
    while let Some(more) = export.next().await.unwrap() {
        records.extend(more);
    }
    records
}

fn message(event: Event) -> Message {
    Message::new("tasks", event.occurred_at(Timestamp::UNIX_EPOCH))
}

async fn a_record_holds_the_event_byte_for_byte(site: Site) {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let messages = [
        message(
            Event::new("t").data(" {\"b\": 1.50,\n\"a\": \"\\u0000\\ud800\"} ").header("H", "'\\"),
        ),
        message(
            Event::new("t")
                .entity((0..2000).map(|_| fastrand::char('一'..'龥')).collect::<String>()),
        ),
        message(Event::new("t").bytes("application/json", "{oops")),
        message(Event::new("t").bytes("application/json", deep)),
        message(Event::new("t").bytes("image/png", vec![0, 255, 39])),
        message(Event::new("t").bytes("text/plain", "")),
        Message::new(
            "tasks",
            Event::new("t").occurred_at("0001-01-01T00:00:00.000001Z".parse().unwrap()),
        ),
    ];
    let trail = Trail::new(&site.database);
    assert_eq!(trail.append(messages.clone().map(Ok)).await.unwrap().stored, messages.len());
    assert_eq!(
        records(&trail).await.into_iter().map(|record| record.event).collect::<Vec<_>>(),
        messages
    );
    assert_eq!(trail.append(messages.clone().map(Ok)).await.unwrap().duplicates, messages.len());

    let long = Query { entity: messages[1].entity.clone(), ..Query::default() };
    assert_eq!(trail.search(&long, &Paging::default()).await.unwrap().items.len(), 1);
}

async fn appenders_at_once_store_each_event_once(site: Site) {
    let appenders = (0..8).map(async |appender| {
        let trail = Trail::new(&Database::connect(&site.url).await.unwrap());
        for round in 0..5 {
            let steps = (0..40).map(|step| (appender * 7 + round * 40 + step) % 200);
            trail
                .append(
                    steps
                        .flat_map(|step| [step, step])
                        .map(|step| Ok(message(event("a", step))))
                        .collect::<Vec<_>>(),
                )
                .await
                .unwrap();
        }
    });
    futures_util::future::join_all(appenders).await;
    let trail = Trail::new(&site.database);
    assert_eq!(
        records(&trail).await.iter().map(|record| record.index).collect::<Vec<_>>(),
        Vec::from_iter(0..200)
    );
    let status = trail.status().await.unwrap();
    assert_eq!((status.duplicates, status.conflicts), (8 * 400 - 200, 0));
}

async fn other_content_under_a_known_id_is_a_conflict(site: Site) {
    let trail = Trail::new(&site.database);
    let (first, other) = (message(event("a", 1)), message(event("a", 1).data("2")));
    let elsewhere = Message::new("forms", event("a", 1));
    let appended = trail.append([first.clone(), other.clone(), elsewhere].map(Ok)).await.unwrap();
    assert_eq!((appended.stored, appended.conflicts), (2, 1));
    assert_eq!(trail.append([Ok(other)]).await.unwrap().conflicts, 1);
    let status = trail.status().await.unwrap();
    assert_eq!((status.size, status.conflicts, status.problems.is_empty()), (2, 1, false));
    assert_eq!(records(&trail).await[0].event, first);

    assert_eq!(trail.conflicts().await.unwrap()[0].id, "a:1");
    assert_eq!(trail.accept_conflicts("forms", None, "alice", "seen").await.unwrap(), 0);
    assert_eq!(trail.accept_conflicts("tasks", Some("a:1"), "alice", "seen").await.unwrap(), 1);
    assert_eq!(trail.status().await.unwrap().problems, [""; 0]);
    trail.append([Ok(message(event("a", 1).data("3")))]).await.unwrap();
    assert_eq!(trail.status().await.unwrap().conflicts, 1);
}

async fn a_relay_writes_straight_to_the_trail(site: Site) {
    site.stage((0..5000).map(|step| event(step % 3, step))).await;
    let trail = Trail::new(&site.database);
    site.relay(Settings::new(["audit"]), trail.clone()).run_until_idle().await.unwrap();
    let stored: Vec<_> = records(&trail).await.into_iter().map(|record| record.event).collect();
    assert_eq!(stored.len(), 5000);
    assert_in_order(&stored);
    assert_eq!(
        site.number(
            "SELECT count(*) FROM counterfoil.trail WHERE entity = '1' AND type = 'thing.changed'"
        )
        .await,
        1667
    );
}

async fn a_search_goes_by_time_and_pages(site: Site) {
    let trail = Trail::new(&site.database);
    let at = |second: u64| Timestamp::UNIX_EPOCH + Duration::from_secs(second);
    let events = [5, 1, 3, 3, 9, 3]
        .into_iter()
        .enumerate()
        .map(|(step, second)| event("a", step).occurred_at(at(second)));
    trail
        .append(
            events
                .chain([event("b", 0)])
                .map(|event| Ok(Message::new("tasks", event)))
                .collect::<Vec<_>>(),
        )
        .await
        .unwrap();

    let query = Query {
        entity: Some("a".into()),
        since: Some(at(3)),
        until: Some(at(9)),
        ..Query::default()
    };
    let first = trail.search(&query, &Paging { limit: 2, after: None }).await.unwrap();
    let second =
        trail.search(&query, &Paging { limit: 2, after: first.next.clone() }).await.unwrap();
    let found: Vec<_> =
        first.items.iter().chain(&second.items).map(|record| &*record.event.id).collect();
    assert_eq!((found, second.next.as_deref()), (vec!["a:2", "a:3", "a:5", "a:0"], None));
}

#[cfg(feature = "nats")]
mod over_jetstream {
    use counterfoil::transport::{
        Delivery, Destination, Endpoint, NatsDestination, NatsInput, Outcome,
    };
    use counterfoil_testkit::{Nats, Proxy, eventually};

    use super::*;

    fn endpoint(nats: &Nats) -> Endpoint {
        Endpoint::new(nats.url()).subject("audit.events")
    }

    /// Sends through an outage, as the relay would.
    async fn send(destination: &NatsDestination, batch: &[Delivery]) {
        eventually("the broker's acknowledgement", async || {
            destination.send(batch).await.iter().all(|outcome| *outcome == Outcome::Delivered)
        })
        .await;
    }

    #[tokio::test]
    async fn an_event_sent_twice_after_the_duplicate_window_to_two_consumers_is_stored_once() {
        let (nats, site) = (Nats::start().await.unwrap(), Site::postgres().await);
        let jetstream = async_nats::jetstream::new(async_nats::connect(nats.url()).await.unwrap());
        let window = Duration::from_millis(100);
        let config = async_nats::jetstream::stream::Config {
            name: "AUDIT".into(),
            subjects: vec!["audit.events".into()],
            duplicate_window: window,
            ..Default::default()
        };
        let mut stream = jetstream.create_stream(config).await.unwrap();
        let destination = NatsDestination::new(&endpoint(&nats)).unwrap();
        let batch: Vec<_> =
            (0..200).map(|step| Delivery::new("audit", message(event(step, 0)))).collect();
        let sent = eventually("the window to pass", async || {
            send(&destination, &batch).await;
            Some(stream.info().await.unwrap().state.messages).filter(|&messages| messages >= 400)
        })
        .await;

        // Two share one durable, and the third gets every message as well.
        let consumers = ["shared", "shared", "own"].map(async |durable| {
            let trail = Trail::new(&Database::connect(&site.url).await.unwrap());
            let mut consumer =
                trail.consumer("services", NatsInput::new(&endpoint(&nats), durable).unwrap());
            consumer.run_until_idle(std::future::pending()).await.unwrap();
        });
        futures_util::future::join_all(consumers).await;
        let status = Trail::new(&site.database).status().await.unwrap();
        assert_eq!((status.size, status.conflicts), (200, 0));
        assert!(status.duplicates >= 2 * sent - 200);
    }

    #[tokio::test]
    async fn nothing_is_acknowledged_before_it_is_committed() {
        let (nats, site) = (Nats::start().await.unwrap(), Site::postgres().await);
        let proxy =
            Proxy::start(counterfoil_testkit::Postgres::shared().await.port()).await.unwrap();
        let trail = Trail::new(&Database::connect(&proxy.url(&site.url)).await.unwrap());
        send(
            &NatsDestination::new(&endpoint(&nats)).unwrap(),
            &[Delivery::new("audit", message(event("a", 1)))],
        )
        .await;

        proxy.cut();
        let mut dying =
            trail.consumer("services", NatsInput::new(&endpoint(&nats), "trail").unwrap());
        assert!(
            tokio::time::timeout(
                Duration::from_secs(2),
                dying.run_until_idle(std::future::pending())
            )
            .await
            .is_err()
        );
        drop(dying);
        assert_eq!(Trail::new(&site.database).status().await.unwrap().size, 0);

        proxy.heal().await.unwrap();
        let mut next =
            trail.consumer("services", NatsInput::new(&endpoint(&nats), "trail").unwrap());
        next.run_until_idle(std::future::pending()).await.unwrap();
        assert_eq!(trail.status().await.unwrap().size, 1);
    }
}
