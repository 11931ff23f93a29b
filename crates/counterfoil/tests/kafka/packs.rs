//! Packs as records: their partitions and keys, and topics that refuse them.

use std::collections::BTreeMap;

use counterfoil::Message;
use counterfoil::transport::{Endpoint, Format, KafkaDestination};
use counterfoil_testkit::Kafka;
use serde_json::Value;

use crate::broker::*;
use crate::relayed::{assert_steps, relay, steps};

fn packing(kafka: &Kafka, topic: &str) -> KafkaDestination {
    KafkaDestination::new(&Endpoint::new(kafka.url()).subject(topic).pack(100)).unwrap()
}

async fn read(kafka: &Kafka, topic: &str) -> Vec<Message> {
    drain(&mut ends(kafka, topic).1).await.into_iter().map(Result::unwrap).collect()
}

#[tokio::test]
async fn each_entity_stays_in_the_partition_of_its_key() {
    let kafka = &shared().await.kafka;
    create_topic(kafka, "packed", 7, &[]).await;
    let key = |n: usize| format!("{}{n}", ["task/", "é", "😀", "", "ab"][n % 5].repeat(n % 9));
    let events = || (0..300).map(|n| event(n).entity(key(n)));
    deliver(&ends(kafka, "packed").0, events()).await;
    deliver(&packing(kafka, "packed"), events()).await;

    let (mut alone, mut packed, mut packs) = (BTreeMap::new(), BTreeMap::new(), 0);
    for (partition, record) in stored(kafka, "packed") {
        match serde_json::from_slice(&record.value.unwrap()).unwrap() {
            Value::Array(members) => {
                assert_eq!(record.key, None, "the key of one entity of many");
                let entity = |member: &Value| Vec::from(member["subject"].as_str().unwrap());
                packed.extend(members.iter().map(|member| (entity(member), partition)));
                packs += 1;
            }
            _ => drop(alone.insert(record.key.unwrap(), partition)),
        }
    }
    assert_eq!((alone.len(), &packed), (300, &alone));
    assert!(packs < 50, "{packs} packs");
}

#[tokio::test]
async fn a_topic_with_a_low_limit_fails_only_the_event_that_could_not_go_alone() {
    let kafka = &shared().await.kafka;
    create_topic(kafka, "small-packs", 2, &[("max.message.bytes", "8000")]).await;
    let events = steps(3, 100).map(|event| match event.id.as_deref() {
        Some("0:50") => event.bytes("a/b", vec![7; 7000]),
        Some("1:90") => event.bytes("a/b", vec![7; 9000]),
        _ => event,
    });
    let status = relay(packing(kafka, "small-packs"), events).await;
    assert_eq!((status.failed, status.held), (1, 9));
    assert_steps(&read(kafka, "small-packs").await, 290);
}

#[tokio::test]
async fn a_compacted_topic_gets_packs_of_one_entity_under_its_key() {
    let kafka = &shared().await.kafka;
    create_topic(kafka, "compacted-packs", 1, &[("cleanup.policy", "compact")]).await;
    assert_eq!(relay(packing(kafka, "compacted-packs"), steps(3, 10)).await.failed, 0);
    assert_steps(&read(kafka, "compacted-packs").await, 30);
    for (_, record) in stored(kafka, "compacted-packs") {
        let members: Vec<Value> = serde_json::from_slice(&record.value.unwrap()).unwrap();
        let key = String::from_utf8(record.key.unwrap()).unwrap();
        assert!(members.iter().all(|member| member["subject"] == key));
    }
}

#[test]
fn debeziums_format_cannot_be_packed() {
    let mut endpoint = Endpoint::new("kafka://localhost:9092").pack(100);
    endpoint.format = Format::Debezium;
    let error = KafkaDestination::new(&endpoint).unwrap_err().to_string();
    assert!(error.contains("`pack` needs `format = \"cloudevents\"`"), "{error}");
}
