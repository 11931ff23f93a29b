//! What a destination writes, where, and which events it rejects.

use std::collections::BTreeMap;

use counterfoil::Event;
use counterfoil::transport::{Endpoint, KafkaDestination, KafkaInput, Outcome};
use counterfoil_testkit::eventually;
use rdkafka::admin::{AdminOptions, ResourceSpecifier};

use crate::broker::*;

fn rejected(outcomes: &[Outcome], why: &str) -> Vec<usize> {
    let is_rejected = |index: &usize| match &outcomes[*index] {
        Outcome::Delivered => false,
        Outcome::Reject { reason } if reason.contains(why) => true,
        other => panic!("{other:?}"),
    };
    (0..outcomes.len()).filter(is_rejected).collect()
}

#[tokio::test]
async fn by_default_an_event_is_a_cloudevent_in_a_new_topic_that_drops_nothing() {
    let kafka = &shared().await.kafka;
    let endpoint = Endpoint::new(kafka.url());
    let event = event("é 1").data(r#"{"b": 1.50}"#).header("note", "a\nb");
    deliver(&KafkaDestination::new(&endpoint).unwrap(), [event]).await;

    let (_, record) = stored(kafka, "counterfoil.audit").remove(0);
    assert_eq!(record.key.unwrap(), b"task/1");
    assert_eq!(record.value.unwrap(), br#"{"b": 1.50}"#);
    let expected = [
        ("ce_specversion", "1.0"),
        ("ce_id", "é 1"),
        ("ce_source", "tasks"),
        ("ce_type", "task.approved"),
        ("ce_subject", "task/1"),
        ("ce_topic", "audit"),
        ("content-type", "application/json"),
        ("note", "a\nb"),
    ];
    assert_eq!(record.headers, expected.map(|(name, value)| (name.into(), Some(value.into()))));
    assert_eq!(ids(&drain(&mut KafkaInput::new(&endpoint, "trail").unwrap()).await)[0], "é 1");

    let (admin, topic) = (admin(kafka), ResourceSpecifier::Topic("counterfoil.audit"));
    let settings = admin.describe_configs([&topic], &AdminOptions::new()).await.unwrap().remove(0);
    assert_eq!(settings.unwrap().get("retention.ms").unwrap().value.as_deref(), Some("-1"));
}

#[tokio::test]
async fn keys_land_where_the_java_client_puts_them() {
    let kafka = &shared().await.kafka;
    create_topic(kafka, "partitions", 7, &[]).await;
    let key = |n: usize| format!("{}{n}", ["task/", "é", "😀", "", "ab"][n % 5].repeat(n % 9));
    let keys: Vec<_> = (0..500).map(key).chain([String::new()]).collect();
    kafka.produce_with_java("partitions", &keys).await.unwrap();
    deliver(&ends(kafka, "partitions").0, keys.iter().map(|key| event(1).entity(key))).await;

    let (mut java, mut ours) = (BTreeMap::new(), BTreeMap::new());
    for (partition, record) in stored(kafka, "partitions") {
        let writer = if record.value.unwrap() == b"java" { &mut java } else { &mut ours };
        writer.insert(record.key.unwrap(), partition);
    }
    assert_eq!(java.len(), keys.len());
    assert_eq!(ours, java);
}

#[tokio::test]
async fn an_oversize_event_is_rejected_alone_though_it_shares_a_record_batch() {
    let kafka = &shared().await.kafka;
    create_topic(kafka, "small", 1, &[("max.message.bytes", "4000")]).await;
    let endpoint = Endpoint::new(kafka.url()).subject("small");
    let destination = KafkaDestination::new(&endpoint.option("linger.ms", "200")).unwrap();
    let sized = |n| event(n).bytes("a/b", vec![7; if n % 10 == 3 { 5000 } else { 500 }]);
    let outcomes = settle(&destination, (0..30).map(sized)).await;
    assert_eq!(rejected(&outcomes, "max.message.bytes"), [3, 13, 23]);
    assert_eq!(stored(kafka, "small").len(), 27);
}

#[tokio::test]
async fn the_largest_event_passes_where_the_topic_allows_it() {
    let kafka = &shared().await.kafka;
    create_topic(kafka, "large", 1, &[("max.message.bytes", "9000000")]).await;
    let (destination, mut input) = ends(kafka, "large");
    deliver(&destination, [event(1).bytes("a/b", vec![7; 8 << 20])]).await;
    assert_eq!(drain(&mut input).await.remove(0).unwrap().data.unwrap().len(), 8 << 20);
}

#[tokio::test]
async fn a_compacted_topic_rejects_only_the_event_without_an_entity() {
    let kafka = &shared().await.kafka;
    create_topic(kafka, "compacted", 1, &[("cleanup.policy", "compact")]).await;
    let events = [event(0), Event::new("keyless").data("{}"), event(2)];
    // The wait puts them into one record batch, which Kafka refuses as a whole.
    let endpoint = Endpoint::new(kafka.url()).subject("compacted").option("linger.ms", "200");
    let destination = KafkaDestination::new(&endpoint).unwrap();
    assert_eq!(rejected(&settle(&destination, events).await, "entity"), [1]);
}

#[tokio::test]
async fn an_illegal_topic_name_rejects_its_event_alone() {
    let endpoint = Endpoint::new(shared().await.kafka.url()).subject("{type}");
    let destination = KafkaDestination::new(&endpoint).unwrap();
    deliver(&destination, [Event::new("legal.name")]).await;
    let long = "x".repeat(250);
    let types = ["legal.name", "a b", "é", "..", &long, "legal_name", "legal.too"];
    let outcomes = settle(&destination, types.map(Event::new)).await;
    assert_eq!(rejected(&outcomes, "name"), [1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_deleted_topic_is_created_again() {
    let kafka = &shared().await.kafka;
    let endpoint = Endpoint::new(kafka.url()).subject("deleted");
    let destination =
        KafkaDestination::new(&endpoint.option("message.timeout.ms", "2000")).unwrap();
    deliver(&destination, [event(1)]).await;
    let admin = admin(kafka);
    admin.delete_topics(&["deleted"], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    eventually("the topic to go", async || {
        let metadata = admin.inner().fetch_metadata(Some("deleted"), PATIENCE).unwrap();
        metadata.topics()[0].error().is_some()
    })
    .await;
    deliver(&destination, [event(2)]).await;
    assert_eq!(ids(&drain(&mut ends(kafka, "deleted").1).await)[0], "2");
}
