//! Settings that are refused before anything connects.

use counterfoil::ErrorKind;
use counterfoil::transport::{Endpoint, Format, KafkaDestination, KafkaInput};

fn local() -> Endpoint {
    Endpoint::new("kafka://127.0.0.1:9092")
}

#[track_caller]
fn assert_refused(endpoint: Endpoint, naming: &str) {
    let error = KafkaDestination::new(&endpoint).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains(naming) && !error.to_string().contains("s3cret"), "{error}");
}

#[test]
fn options_that_weaken_a_promise_are_refused() {
    for (name, value) in [
        ("acks", "1"),
        ("request.required.acks", "0"),
        ("enable.idempotence", "false"),
        ("partitioner", "random"),
        ("enable.auto.commit", "true"),
        ("auto.offset.reset", "latest"),
        ("enable.ssl.certificate.verification", "false"),
        ("message.timeout.ms", "0"),
    ] {
        assert_refused(local().option(name, value), name);
        assert!(KafkaInput::new(&local().option(name, value), "trail").is_err());
    }
}

#[test]
fn a_mistake_is_named_without_the_secret() {
    for url in
        ["kafka://", "kafka://app:s3cret", "kafka://s3cret@a", "kafka://a,,b", "kafka://a/t", "a:1"]
    {
        assert_refused(Endpoint::new(url), "`url`");
    }
    assert_refused(local().subject("a b.{topic}"), "`subject`");
    assert_refused(local().option("linger.ms", "soon"), "linger.ms");
    assert_refused(local().option("sasl.mechanism", "PLAIN"), "USER:PASSWORD");
    assert_refused(local().option("sasl.mechanism", "GSSAPI"), "SCRAM-SHA-512");
    assert_refused(local().option("key.converter", "json"), "key.converter");
    let mut endpoint = local();
    endpoint.tls.cert = Some("client.crt".into());
    assert_refused(endpoint, "tls.key");
}

#[test]
fn an_input_reads_one_topic_of_cloudevents() {
    assert!(KafkaInput::new(&local().subject("a.{topic}"), "trail").is_err());
    let mut endpoint = local();
    endpoint.format = Format::Debezium;
    assert!(KafkaInput::new(&endpoint, "trail").is_err());
}

#[test]
fn a_url_may_list_brokers() {
    let endpoint = Endpoint::new("kafkas://app:s3cret@localhost:9093,[::1]:9093,127.0.0.1/");
    assert!(!format!("{:?}", KafkaDestination::new(&endpoint).unwrap()).contains("s3cret"));
}
