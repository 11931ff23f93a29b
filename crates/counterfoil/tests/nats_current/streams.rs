//! Settings of streams and consumers that came after 2.9.

use counterfoil::transport::{Endpoint, Input, NatsDestination, NatsInput};
use counterfoil_testkit::{Nats, eventually};

use crate::cluster::ask;
use crate::findings::{assert_found, examine};
use crate::suite::{deliver, numbered, read};

/// A server with the stream `S`, and a destination for the subject `s.in`.
async fn with_stream(config: &'static str) -> (Nats, NatsDestination) {
    let nats = Nats::start().await.unwrap();
    eventually("the stream", async || ask(&nats, "STREAM.CREATE.S", config).await).await;
    let destination = NatsDestination::new(&Endpoint::new(nats.url()).subject("s.in")).unwrap();
    (nats, destination)
}

fn input(nats: &Nats, subject: &str) -> NatsInput {
    NatsInput::new(&Endpoint::new(nats.url()).subject(subject), "reader").unwrap()
}

#[tokio::test]
async fn an_input_that_a_transform_would_hide_messages_from_is_refused() {
    let config = r#"{"name":"S","subjects":["s.*"],"subject_transform":{"src":"s.*","dest":"s.new.{{wildcard(1)}}"}}"#;
    let (nats, destination) = with_stream(config).await;
    deliver(&destination, &numbered(0..1)).await;
    let error = input(&nats, "s.in").is_drained().await.unwrap_err().to_string();
    assert!(error.contains("subject_transform"), "{error}");
    assert_eq!(read(&mut input(&nats, "s.>"), 1).await[0].id, "0");
}

#[tokio::test]
async fn a_consumer_may_have_its_filter_in_a_list() {
    let (nats, destination) = with_stream(r#"{"name":"S","subjects":["s.*"]}"#).await;
    let consumer = r#"{"stream_name":"S","config":{"durable_name":"reader","ack_policy":"explicit","filter_subjects":["s.in"]}}"#;
    eventually("the consumer", async || ask(&nats, "CONSUMER.CREATE.S.reader", consumer).await)
        .await;
    deliver(&destination, &numbered(0..1)).await;
    assert_eq!(input(&nats, "s.in").receive().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_stream_that_acknowledges_before_it_writes_is_named() {
    let config = r#"{"name":"S","subjects":["s.*"],"persist_mode":"async"}"#;
    let (_nats, destination) = with_stream(config).await;
    assert_found(&examine(&destination, 0).await, &[], &["before it writes", "one replica"]);
}
