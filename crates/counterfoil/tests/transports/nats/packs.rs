//! Packs in JetStream: its limits, its subjects and its duplicate window.

use counterfoil::transport::{Endpoint, NatsDestination};
use counterfoil::{Event, Message};
use counterfoil_testkit::Nats;
use serde_json::{Value, json};

use super::fixture::{add_stream, input, stream_info};
use crate::relayed::{assert_steps, relay, steps};
use crate::suite::{deliver, numbered, read_all};

fn packing(nats: &Nats, subject: &str) -> NatsDestination {
    NatsDestination::new(&Endpoint::new(nats.url()).subject(subject).pack(100)).unwrap()
}

async fn count(nats: &Nats, stream: &str) -> Value {
    stream_info(nats, stream).await["state"]["messages"].clone()
}

async fn stored(nats: &Nats, subject: &str) -> Vec<Message> {
    read_all(&mut input(nats, subject, &uuid::Uuid::now_v7().to_string())).await
}

#[tokio::test]
async fn a_hot_entity_goes_in_full_packs_and_a_last_one_that_waits_for_nothing() {
    let nats = Nats::start().await.unwrap();
    relay(packing(&nats, "counterfoil.audit"), steps(1, 950)).await;
    assert_steps(&stored(&nats, "counterfoil.audit").await, 950);
    assert_eq!(count(&nats, "COUNTERFOIL").await, 10);
}

#[tokio::test]
async fn an_entity_keeps_its_order_across_subjects() {
    let nats = Nats::start().await.unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let events = steps(20, 30).map(|mut event| {
        event.r#type = ["a", "a", "a", "b"][rng.usize(..4)].into();
        event
    });
    relay(packing(&nats, "counterfoil.{type}"), events).await;
    assert_steps(&stored(&nats, "counterfoil.>").await, 600);
    let of_b = stored(&nats, "counterfoil.b").await;
    assert!(!of_b.is_empty() && of_b.iter().all(|message| message.r#type == "b"));
    assert!(count(&nats, "COUNTERFOIL").await.as_u64() < Some(300));
}

#[tokio::test]
async fn a_low_limit_fails_only_the_event_that_could_not_go_alone() {
    for (server, stream) in [("max_payload: 8000", -1), ("", 8000)] {
        let nats = Nats::start_with(server).await.unwrap();
        add_stream(&nats, json!({ "name": "S", "subjects": ["s"], "max_msg_size": stream })).await;
        let events = steps(3, 100).map(|event| match event.id.as_deref() {
            // It fits only without base64.
            Some("0:50") => event.bytes("a/b", vec![7; 7000]),
            Some("1:90") => event.bytes("a/b", vec![7; 9000]),
            _ => event,
        });
        let status = relay(packing(&nats, "s"), events).await;
        assert_eq!((status.failed, status.held, status.dead_lettered), (1, 9, 0));
        assert_steps(&stored(&nats, "s").await, 290);
        assert!(count(&nats, "S").await.as_u64() < Some(100));
    }
}

#[tokio::test]
async fn only_the_very_same_pack_is_dropped_as_a_duplicate() {
    let nats = Nats::start().await.unwrap();
    let (destination, mut events) = (packing(&nats, "counterfoil.audit"), numbered(0..3));
    for batch in [&events[..2], &events[..2], &events] {
        deliver(&destination, batch).await;
    }
    assert_eq!(count(&nats, "COUNTERFOIL").await, 2);
    events[1].resend = 1;
    deliver(&destination, &events).await;
    assert_eq!(count(&nats, "COUNTERFOIL").await, 3);
}

#[tokio::test]
async fn an_illegal_subject_fails_only_its_own_events() {
    let nats = Nats::start().await.unwrap();
    let events = steps(2, 5).chain([Event::new("a b"), Event::new("a b")]);
    assert_eq!(relay(packing(&nats, "counterfoil.{type}"), events).await.failed, 2);
    assert_steps(&stored(&nats, "counterfoil.>").await, 10);
}
