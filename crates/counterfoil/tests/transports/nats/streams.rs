//! Which stream is made, by whom, and which is left alone.

use counterfoil::transport::{Delivery, Endpoint, Input, NatsDestination, NatsInput};
use counterfoil::{ErrorKind, Event};
use counterfoil_testkit::Nats;
use serde_json::json;

use super::fixture::{add_stream, destination, input, stream_info};
use crate::suite::{deliver, delivery, drained, numbered, read};

fn of_type(r#type: &str) -> [Delivery; 1] {
    [delivery(Event::new(r#type))]
}

#[tokio::test]
async fn the_defaults_meet_in_one_safe_stream() {
    let nats = Nats::start().await.unwrap();
    let endpoint = Endpoint::new(nats.url());
    let mut input = NatsInput::new(&endpoint, "trail").unwrap();
    drained(&mut input).await;
    let events = [Event::new("t").topic("orders.eu"), Event::new("t")].map(delivery);
    deliver(&NatsDestination::new(&endpoint).unwrap(), &events).await;
    assert_eq!(read(&mut input, 1).await, [events[1].message.clone()]);
    let info = stream_info(&nats, "COUNTERFOIL").await;
    assert_eq!(info["state"]["messages"], 2);
    let safe = json!({
        "subjects": ["counterfoil.>"], "storage": "file", "retention": "limits", "discard": "new",
        "max_age": 0, "max_bytes": -1, "max_msgs": -1, "max_msgs_per_subject": -1,
    });
    for (setting, value) in safe.as_object().unwrap() {
        assert_eq!(&info["config"][setting], value, "{setting}");
    }
}

#[tokio::test]
async fn a_wildcard_sees_every_destination_whoever_came_first() {
    let nats = Nats::start().await.unwrap();
    for (root, input_comes_at) in [("a", 0), ("b", 1), ("c", 2), ("d", 3)] {
        let mut input = input(&nats, &format!("{root}.*.created"), "reader");
        for (turn, subject) in ["eu.created", "us.{type}", "{topic}.{type}"].into_iter().enumerate()
        {
            if turn == input_comes_at {
                input.is_drained().await.unwrap();
            }
            deliver(&destination(&nats, &format!("{root}.{subject}")), &of_type("created")).await;
        }
        assert_eq!(read(&mut input, 3).await.len(), 3);
    }
}

#[tokio::test]
async fn destinations_that_start_together_share_a_stream() {
    let nats = Nats::start().await.unwrap();
    let events = numbered(0..8);
    let sending = events.chunks(1).map(async |event| {
        deliver(&destination(&nats, &format!("s.{}", event[0].message.id)), event).await;
    });
    futures_util::future::join_all(sending).await;
    assert_eq!(read(&mut input(&nats, "s.*", "reader"), 8).await.len(), 8);
}

#[tokio::test]
async fn an_operators_stream_is_left_as_it_is() {
    let nats = Nats::start().await.unwrap();
    add_stream(&nats, json!({ "name": "THEIRS", "subjects": ["s.taken"], "storage": "memory" }))
        .await;
    let before = stream_info(&nats, "THEIRS").await["config"].clone();
    let (destination, mut wide) = (destination(&nats, "s.{type}"), input(&nats, "s.>", "wide"));
    deliver(&destination, &of_type("taken")).await;
    assert_eq!(read(&mut wide, 1).await[0].r#type, "taken");

    deliver(&destination, &of_type("free")).await;
    assert_eq!(read(&mut input(&nats, "s.free", "narrow"), 1).await[0].r#type, "free");
    assert_eq!(stream_info(&nats, "THEIRS").await["config"], before);
    // One consumer cannot read both, and must not pass for complete.
    let error = wide.is_drained().await.unwrap_err().to_string();
    assert!(error.contains("s.> spans the streams COUNTERFOIL_S, THEIRS"), "{error}");
}

#[test]
fn a_wrong_setting_is_named() {
    let plain = || Endpoint::new("nats://localhost");
    let (mut half_tls, mut two_logins) = (plain(), Endpoint::new("nats://hunter2@localhost"));
    half_tls.tls.cert = Some("client.crt".into());
    two_logins.credentials = Some("user.creds".into());
    let wrong = [
        (Endpoint::new("http://localhost"), "`url`"),
        (Endpoint::new("nats://app:hunter2/x@localhost"), "`url`"),
        (Endpoint::new("nats://app:hunter2,x@localhost"), "`url`"),
        (Endpoint::new("nats://localhost/hunter2"), "`url`"),
        (Endpoint::new("nats://"), "`url`"),
        (plain().subject("a b"), "`subject`"),
        (plain().subject(">"), "`subject`"),
        (plain().subject("a.{entity}"), "`subject`"),
        (plain().option("stream", "S"), "`options.stream`"),
        (half_tls, "`tls.key`"),
        (two_logins, "`credentials`"),
    ];
    for (endpoint, setting) in wrong {
        for error in [NatsDestination::new(&endpoint).err(), NatsInput::new(&endpoint, "r").err()] {
            let (kind, text) = error.map(|error| (error.kind(), error.to_string())).unwrap();
            assert_eq!(kind, ErrorKind::Config);
            assert!(text.contains(setting) && !text.contains("hunter2"), "{text}");
        }
    }
}
