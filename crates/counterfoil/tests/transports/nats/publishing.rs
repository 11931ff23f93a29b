//! What counts as delivered, what is rejected, and what is an outage.

use std::time::Duration;

use counterfoil::Event;
use counterfoil::transport::{Destination, Endpoint, NatsDestination, Outcome};
use counterfoil_testkit::{Nats, Proxy, eventually};
use futures_util::StreamExt;
use serde_json::json;

use super::fixture::{add_stream, api, client, destination, input, signed_in, stream_info};
use crate::suite::{deliver, delivery, drained, numbered, outage, read};

async fn stored(nats: &Nats, stream: &str) -> u64 {
    stream_info(nats, stream).await["state"]["messages"].as_u64().unwrap()
}

#[tokio::test]
async fn the_duplicate_window_drops_a_retry_and_not_a_resend() {
    let nats = Nats::start().await.unwrap();
    let (destination, mut events) = (destination(&nats, "counterfoil.audit"), numbered(0..1));
    deliver(&destination, &events).await;
    deliver(&destination, &events).await;
    assert_eq!(stored(&nats, "COUNTERFOIL").await, 1);
    events[0].resend = 1;
    deliver(&destination, &events).await;
    events[0].destination = "another".into();
    deliver(&destination, &events).await;
    assert_eq!(stored(&nats, "COUNTERFOIL").await, 3);
    let stream = async_nats::jetstream::new(client(&nats).await).get_stream("COUNTERFOIL").await;
    let headers = stream.unwrap().get_raw_message(3).await.unwrap().headers;
    assert_eq!(headers.get("ce-id").unwrap().as_str(), "0");
    assert_eq!(headers.get("Nats-Msg-Id").unwrap().as_str(), events[0].key());
}

#[tokio::test]
async fn a_retry_after_the_duplicate_window_is_stored_again() {
    let nats = Nats::start().await.unwrap();
    add_stream(&nats, json!({ "name": "S", "subjects": ["s"], "duplicate_window": 100_000_000 }))
        .await;
    let (destination, events) = (destination(&nats, "s"), numbered(0..1));
    eventually("the window closes", async || {
        deliver(&destination, &events).await;
        stored(&nats, "S").await > 1
    })
    .await;
}

#[tokio::test]
async fn a_subscribers_reply_is_no_acknowledgement() {
    let nats = Nats::start().await.unwrap();
    let (destination, events) = (destination(&nats, "orders.events"), numbered(0..2));
    let subscriber = client(&nats).await;
    let mut requests = subscriber.subscribe("orders.events").await.unwrap();
    subscriber.request("$JS.API.INFO", "".into()).await.unwrap();
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            for reply in ["", "+OK", "{}", r#"{"seq":1}"#, r#"{"stream":"S","seq":0}"#] {
                subscriber.publish(request.reply.clone().unwrap(), reply.into()).await.unwrap();
            }
        }
    });
    deliver(&destination, &events[..1]).await;
    assert_eq!(stored(&nats, "COUNTERFOIL_ORDERS").await, 1);
    api(&nats, "STREAM.DELETE.COUNTERFOIL_ORDERS", json!(null)).await;
    outage(&destination, &events[1..]).await;
    deliver(&destination, &events[1..]).await;
    assert_eq!(stored(&nats, "COUNTERFOIL_ORDERS").await, 1);
}

#[tokio::test]
async fn what_the_stream_or_the_subject_cannot_take_is_rejected_alone() {
    let nats = Nats::start().await.unwrap();
    add_stream(&nats, json!({ "name": "S", "subjects": ["s.>"], "max_msg_size": 2000 })).await;
    let proxy = Proxy::start(nats.port()).await.unwrap();
    let endpoint = Endpoint::new(proxy.url(&nats.url())).subject("s.{type}");
    let destination = NatsDestination::new(&endpoint).unwrap();
    let types =
        ["a b", "a\r\nPUB s.x 0", "a.*", ">", "a..b", "a.", "a\u{2003}b", &"x".repeat(5000)];
    let bad =
        types.map(Event::new).into_iter().chain([Event::new("big").bytes("a/b", vec![0; 2000])]);
    for event in bad {
        let batch = [Event::new("before"), event, Event::new("after")].map(delivery);
        let outcomes = destination.send(&batch).await;
        let alone = matches!(
            outcomes[..],
            [Outcome::Delivered, Outcome::Reject { .. }, Outcome::Delivered]
        );
        assert!(alone, "{outcomes:?}");
    }
    assert_eq!((stored(&nats, "S").await, proxy.accepted()), (18, 1));
}

#[tokio::test]
async fn a_type_cannot_call_the_servers_api() {
    let nats = Nats::start().await.unwrap();
    add_stream(&nats, json!({ "name": "S", "subjects": ["s"] })).await;
    let batch = ["$JS.API.STREAM.DELETE.S", "task.approved"].map(Event::new).map(delivery);
    let outcomes = destination(&nats, "{type}").send(&batch).await;
    assert!(matches!(outcomes[..], [Outcome::Reject { .. }, Outcome::Delivered]), "{outcomes:?}");
    assert_eq!((stored(&nats, "S").await, stored(&nats, "COUNTERFOIL_TASK").await), (0, 1));
}

#[tokio::test]
async fn the_largest_message_that_fits_is_delivered() {
    let nats = Nats::start_with("max_payload: 4096").await.unwrap();
    let destination = destination(&nats, "s");
    let sized = |bytes| delivery(Event::new("t").bytes("a/b", vec![0; bytes]));
    let outcomes = destination.send(&Vec::from_iter((3700..4096).map(sized))).await;
    let fit = outcomes.iter().take_while(|outcome| **outcome == Outcome::Delivered).count();
    let reason = "it takes 4097 bytes, and the NATS server's max_payload is 4096";
    assert_eq!(outcomes[fit], Outcome::reject(reason));
    assert_eq!(stored(&nats, "COUNTERFOIL_S").await, fit as u64);
}

#[tokio::test]
async fn an_accounts_own_max_payload_counts_from_the_first_message() {
    let account = "accounts { A { jetstream: on, users: [{ user: a, password: a }], limits { max_payload: 2000 } } }";
    let nats = Nats::start_with(account).await.unwrap();
    for subject in ["s", "{type}"] {
        let endpoint = signed_in(&nats.url(), "a:a").subject(subject);
        let batch = [Event::new("t").bytes("a/b", vec![0; 2000]), Event::new("t")].map(delivery);
        let outcomes = NatsDestination::new(&endpoint).unwrap().send(&batch).await;
        assert!(
            matches!(outcomes[..], [Outcome::Reject { .. }, Outcome::Delivered]),
            "{outcomes:?}"
        );
    }
}

#[tokio::test]
async fn a_stream_that_would_acknowledge_and_drop_is_an_outage() {
    let nats = Nats::start().await.unwrap();
    add_stream(&nats, json!({ "name": "S", "subjects": ["s"], "retention": "interest" })).await;
    let (destination, events) = (destination(&nats, "s"), numbered(0..1));
    assert!(outage(&destination, &events).await.contains("start a consumer"));
    let mut input = input(&nats, "s", "reader");
    drained(&mut input).await;
    deliver(&destination, &events).await;
    assert_eq!(read(&mut input, 1).await, [events[0].message.clone()]);
}

#[tokio::test]
async fn a_full_stream_is_an_outage() {
    let nats = Nats::start().await.unwrap();
    let mut config = json!({ "name": "S", "subjects": ["s"], "max_msgs": 1, "discard": "new" });
    add_stream(&nats, config.clone()).await;
    let (destination, events) = (destination(&nats, "s"), numbered(0..2));
    deliver(&destination, &events[..1]).await;
    for _ in 0..2 {
        let reason = outage(&destination, &events[1..]).await;
        assert!(reason.contains("maximum messages exceeded"), "{reason}");
    }
    config["max_msgs"] = 2.into();
    api(&nats, "STREAM.UPDATE.S", config).await;
    deliver(&destination, &events[1..]).await;
    assert_eq!(read(&mut input(&nats, "s", "reader"), 2).await[1], events[1].message);
}

#[tokio::test]
async fn a_server_that_is_down_is_probed_often_and_used_at_once() {
    let mut nats = Nats::stopped().unwrap();
    let (destination, events) = (destination(&nats, "s"), numbered(0..2));
    for event in events.chunks(1) {
        let outcome = destination.send(event).await.remove(0);
        let Outcome::Unavailable { delay, .. } = outcome else { panic!("{outcome:?}") };
        assert_eq!(delay, Some(Duration::from_millis(50)));
        nats.start_again().await.unwrap();
        assert_eq!(destination.send(event).await, [Outcome::Delivered]);
        nats.kill().await.unwrap();
    }
}

#[tokio::test]
async fn what_was_given_up_is_not_sent_when_the_server_returns() {
    let nats = Nats::start().await.unwrap();
    let proxy = Proxy::start(nats.port()).await.unwrap();
    let endpoint = Endpoint::new(proxy.url(&nats.url())).subject("s");
    let (destination, mut events) = (NatsDestination::new(&endpoint).unwrap(), numbered(0..100));
    deliver(&destination, &events[..1]).await;
    // More than the sockets hold, so that some of it is still queued in the client.
    let data = bytes::Bytes::from(vec![0; 900_000]);
    events[2..].iter_mut().for_each(|event| event.message.data = Some(data.clone()));
    proxy.silence();
    let cut = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        proxy.cut();
    };
    tokio::join!(outage(&destination, &events[2..]), cut);
    proxy.heal().await.unwrap();
    // Long enough for a client that reconnects by itself to do so.
    tokio::time::sleep(Duration::from_millis(300)).await;
    deliver(&destination, &events[1..2]).await;
    assert_eq!(stored(&nats, "COUNTERFOIL_S").await, 2);
}
