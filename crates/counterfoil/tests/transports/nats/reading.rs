//! Inputs through restarts, losses, and messages that are hard to read.

use counterfoil::Event;
use counterfoil::transport::Input;
use counterfoil_testkit::{Nats, eventually};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use super::fixture::{add_stream, api, destination, input, stream_info};
use crate::suite::{deliver, delivery, drained, next, number, numbered, read, read_all, rewind};

#[tokio::test]
async fn both_sides_resume_after_a_crash_and_after_a_lost_disk() {
    let mut nats = Nats::start().await.unwrap();
    let (destination, mut input) = (destination(&nats, "s"), input(&nats, "s", "reader"));
    let events = numbered(0..3);
    deliver(&destination, &events[..1]).await;
    next(&mut input).await;
    nats.kill().await.unwrap();
    assert!(input.receive().await.is_err());
    nats.start_again().await.unwrap();
    assert_eq!(next(&mut input).await, [Ok(events[0].message.clone())]);

    nats.kill().await.unwrap();
    nats.wipe().unwrap();
    nats.start_again().await.unwrap();
    deliver(&destination, &events[1..2]).await;
    // The new first message is held by a reader that dies. The old batch had its number.
    next(&mut super::fixture::input(&nats, "s", "reader")).await;
    assert!(input.is_drained().await.is_err());
    assert!(!input.is_drained().await.unwrap());
    assert!(input.acknowledge().await.is_err());
    assert_eq!(read(&mut input, 1).await, [events[1].message.clone()]);
}

#[tokio::test]
async fn a_deleted_consumer_or_stream_is_made_again() {
    let nats = Nats::start().await.unwrap();
    let (destination, mut input) = (destination(&nats, "s"), input(&nats, "s", "trail.main"));
    let deletions = ["CONSUMER.DELETE.COUNTERFOIL_S.trail~2Emain", "STREAM.DELETE.COUNTERFOIL_S"];
    drained(&mut input).await;
    for (deletion, event) in deletions.into_iter().zip(numbered(0..2).chunks(1)) {
        api(&nats, deletion, json!(null)).await;
        deliver(&destination, event).await;
        assert_eq!(read(&mut input, 1).await, [event[0].message.clone()]);
    }
}

#[tokio::test]
async fn any_name_makes_a_consumer_of_its_own() {
    let nats = Nats::start().await.unwrap();
    deliver(&destination(&nats, "s"), &numbered(0..1)).await;
    for name in ["a.b", "a~2Eb", "a%2Eb", "a b/*>é"] {
        let mut input = input(&nats, "s", name);
        assert_eq!(input.receive().await.unwrap().len(), 1);
        input.acknowledge().await.unwrap();
        assert!(input.is_drained().await.unwrap());
    }
}

#[tokio::test]
async fn headers_that_the_client_cannot_parse_block_nothing() {
    let nats = Nats::start().await.unwrap();
    let (destination, events) = (destination(&nats, "s"), numbered(0..2));
    deliver(&destination, &events[..1]).await;
    // Other languages' clients send a Latin-1 value as it is.
    let mut socket = tokio::net::TcpStream::connect(("127.0.0.1", nats.port())).await.unwrap();
    let publish =
        b"CONNECT {\"headers\":true}\r\nHPUB s 23 27\r\nNATS/1.0\r\nWho: Ren\xe9\r\n\r\nbody\r\n";
    socket.write_all(publish).await.unwrap();
    let count = async || stream_info(&nats, "COUNTERFOIL_S").await["state"]["messages"].clone();
    eventually("it is stored", async || count().await == 2).await;
    deliver(&destination, &events[1..]).await;

    let (mut input, mut all) = (input(&nats, "s", "reader"), Vec::new());
    while all.len() < 3 {
        all.extend(next(&mut input).await);
        input.acknowledge().await.unwrap();
    }
    assert_eq!(all.iter().flatten().map(number).collect::<Vec<_>>(), [0, 1]);
    let unreadable = all.remove(1).unwrap_err();
    assert_eq!(
        (&*unreadable.reason, &unreadable.body[..]),
        ("its headers are not UTF-8", &b"body"[..])
    );
    drained(&mut input).await;
}

#[tokio::test]
async fn batches_are_bounded_in_bytes_and_any_message_gets_through() {
    let nats = Nats::start_with("max_payload: 8MB").await.unwrap();
    let destination = destination(&nats, "s");
    let sizes = [1, 2, 2, 1, 5, 1];
    for (id, mebibytes) in sizes.into_iter().enumerate() {
        let event = Event::new("t").id(id.to_string()).bytes("a/b", vec![0; mebibytes << 20]);
        deliver(&destination, &[delivery(event)]).await;
    }
    let mut input = input(&nats, "s", "reader");
    for _pulled_then_replayed in 0..2 {
        let mut numbers = Vec::new();
        while numbers.len() < sizes.len() {
            let batch: Vec<_> = next(&mut input).await.iter().flatten().map(number).collect();
            assert!(batch.iter().map(|&id| sizes[id]).sum::<usize>() <= 8, "{batch:?}");
            numbers.extend(batch);
        }
        assert_eq!(numbers, [0, 1, 2, 3, 4, 5]);
        rewind(&mut input).await;
    }
}

#[tokio::test]
async fn a_long_rewind_keeps_order_and_to_its_subject_under_any_retention() {
    for retention in ["limits", "interest", "workqueue"] {
        let nats = Nats::start().await.unwrap();
        add_stream(&nats, json!({ "name": "S", "subjects": ["s.>"], "retention": retention }))
            .await;
        let (destination, mut input) =
            (destination(&nats, "s.{type}"), input(&nats, "s.counted", "reader"));
        drained(&mut input).await;
        let mut events = numbered(0..2500);
        events[100..300].iter_mut().for_each(|event| event.message.r#type = "other".into());
        deliver(&destination, &events).await;
        assert_eq!(next(&mut input).await.len(), 2000);
        next(&mut input).await;
        rewind(&mut input).await;
        let numbers: Vec<_> = read(&mut input, 2300).await.iter().map(number).collect();
        assert_eq!(numbers, Vec::from_iter((0..100).chain(300..2500)));
        assert!(input.is_drained().await.unwrap());
    }
}

#[tokio::test]
async fn a_consumer_that_would_skip_messages_is_refused() {
    let nats = Nats::start().await.unwrap();
    add_stream(&nats, json!({ "name": "S", "subjects": ["s.>"] })).await;
    let unfit = [
        ("filter_subject", json!("s.other"), "the filter subject s.mine"),
        ("ack_policy", json!("all"), "explicit acknowledgements"),
        ("max_deliver", json!(3), "unlimited deliveries"),
        ("headers_only", json!(true), "to deliver bodies"),
        ("deliver_subject", json!("pushed"), "to be a pull consumer"),
    ];
    for (name, value, needs) in unfit {
        let mut config =
            json!({ "durable_name": name, "filter_subject": "s.mine", "ack_policy": "explicit" });
        config[name] = value;
        let create = json!({ "stream_name": "S", "config": config });
        api(&nats, &format!("CONSUMER.DURABLE.CREATE.S.{name}"), create).await;
        let error = input(&nats, "s.mine", name).receive().await.unwrap_err().to_string();
        assert!(error.contains(needs), "{error}");
    }
}

#[tokio::test]
async fn a_pull_keeps_to_the_limits_of_the_server_and_the_consumer() {
    let nats = Nats::start_with("jetstream { limits { max_request_batch: 4 } }").await.unwrap();
    let mut events = numbered(0..10);
    events[5] = delivery(Event::new("large").id("5").bytes("a/b", vec![0; 5000]));
    deliver(&destination(&nats, "s"), &events).await;
    let config = json!({
        "durable_name": "theirs", "filter_subject": "s", "ack_policy": "explicit",
        "max_batch": 3, "max_bytes": 2000, "max_expires": 500_000_000, "max_ack_pending": 2,
    });
    let create = json!({ "stream_name": "COUNTERFOIL_S", "config": config });
    api(&nats, "CONSUMER.DURABLE.CREATE.COUNTERFOIL_S.theirs", create).await;
    for name in ["ours", "theirs"] {
        let read = read_all(&mut input(&nats, "s", name)).await;
        assert_eq!(Vec::from_iter(read.iter().map(number)), Vec::from_iter(0..10));
    }
}
