//! When an input commits, and what it makes of lost and foreign records.

use counterfoil::transport::Input;
use counterfoil_testkit::eventually;
use rdkafka::admin::{AdminOptions, NewPartitions};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use crate::broker::*;
use crate::suite::next;

async fn produce(producer: &FutureProducer, topic: &str, partition: i32, id: &[u8]) {
    let mut headers = OwnedHeaders::new();
    for (key, value) in [("ce_id", id), ("ce_source", b"other"), ("ce_type", b"t")] {
        headers = headers.insert(Header { key, value: Some(value) });
    }
    let record = FutureRecord::<(), _>::to(topic).partition(partition).payload("body");
    producer.send(record.headers(headers), PATIENCE).await.unwrap();
}

#[tokio::test]
async fn only_acknowledging_commits() {
    let kafka = &shared().await.kafka;
    let (destination, mut closed) = ends(kafka, "commits");
    deliver(&destination, [event(1)]).await;
    assert_eq!(ids(&next(&mut closed).await), ["1"]);
    assert!(!closed.is_drained().await.unwrap());
    drop(closed);

    // This reader stays connected and never calls again, like a frozen process.
    let mut frozen = ends(kafka, "commits").1;
    assert_eq!(ids(&next(&mut frozen).await), ["1"]);
    assert_eq!(ids(&drain(&mut ends(kafka, "commits").1).await), ["1"]);

    deliver(&destination, [event(2)]).await;
    assert_eq!(ids(&drain(&mut ends(kafka, "commits").1).await), ["2"]);
}

#[tokio::test]
async fn a_quiet_partitions_offset_is_committed_again_so_that_it_does_not_expire() {
    let kafka = &shared().await.kafka;
    let (destination, mut first) = ends(kafka, "renewed");
    deliver(&destination, [event(1)]).await;
    assert_eq!(ids(&next(&mut first).await), ["1"]);
    first.acknowledge().await.unwrap();

    assert!(drain(&mut ends(kafka, "renewed").1).await.is_empty());
    eventually("a second commit", async || {
        let commits = stored(kafka, "__consumer_offsets").into_iter();
        let keys = commits.filter_map(|(_, record)| record.key);
        // A commit's key names the group and the topic.
        keys.filter(|key| String::from_utf8_lossy(key).matches("renewed").count() == 2).count() > 1
    })
    .await;
}

#[tokio::test]
async fn a_topic_that_the_broker_compresses_is_read() {
    let kafka = &shared().await.kafka;
    for codec in ["gzip", "lz4", "snappy", "zstd"] {
        create_topic(kafka, codec, 1, &[("compression.type", codec)]).await;
        let (destination, mut input) = ends(kafka, codec);
        deliver(&destination, [event(1)]).await;
        assert_eq!(ids(&drain(&mut input).await), ["1"]);
    }
}

#[tokio::test]
async fn acknowledging_a_batch_does_not_cover_the_one_before() {
    let (destination, mut input) = ends(&shared().await.kafka, "passed-over");
    for id in ["1", "2"] {
        deliver(&destination, [event(id)]).await;
        assert_eq!(ids(&next(&mut input).await), [id]);
    }
    input.acknowledge().await.unwrap();
    assert_eq!(ids(&drain(&mut input).await), ["1", "2"]);
}

#[tokio::test]
async fn records_deleted_before_they_were_read_are_reported_once() {
    let kafka = &shared().await.kafka;
    create_topic(kafka, "trimmed", 1, &[]).await;
    let (destination, mut input) = ends(kafka, "trimmed");
    drain(&mut input).await;
    deliver(&destination, (0..5).map(event)).await;
    let mut before = TopicPartitionList::new();
    before.add_partition_offset("trimmed", 0, Offset::Offset(4)).unwrap();
    admin(kafka).delete_records(&before, &AdminOptions::new()).await.unwrap();

    input.rewind().await.unwrap();
    let received = drain(&mut input).await;
    assert_eq!(ids(&received), ["?", "4"]);
    assert_eq!(
        received[0].as_ref().unwrap_err().reason,
        "offsets 0 to 3 in partition 0 of Kafka topic trimmed were deleted before they were read"
    );
    input.rewind().await.unwrap();
    assert_eq!(drain(&mut input).await, []);
}

#[tokio::test]
async fn a_partition_that_lost_its_end_is_reported_and_read_again() {
    let kafka = &shared().await.kafka;
    create_topic(kafka, "shrunk", 1, &[]).await;
    let (destination, mut input) = ends(kafka, "shrunk");
    deliver(&destination, [event(0)]).await;
    let mut config = config(kafka);
    let group: BaseConsumer = config.set("group.id", "shrunk").create().unwrap();
    let mut read = TopicPartitionList::new();
    read.add_partition_offset("shrunk", 0, Offset::Offset(9)).unwrap();
    eventually("the commit", async || group.commit(&read, CommitMode::Sync).is_ok()).await;
    let received = drain(&mut input).await;
    assert_eq!(ids(&received), ["?", "0"]);
    assert!(received[0].as_ref().unwrap_err().reason.contains("up to offset 9 and now ends at 1"));
}

#[tokio::test]
async fn added_partitions_are_read() {
    let kafka = &shared().await.kafka;
    create_topic(kafka, "growing", 1, &[]).await;
    let (destination, mut input) = ends(kafka, "growing");
    deliver(&destination, [event(1)]).await;
    drain(&mut input).await;
    let more = NewPartitions::new("growing", 2);
    admin(kafka).create_partitions([&more], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    // A client that looks too early remembers the one partition for minutes.
    eventually("the partition", async || {
        admin(kafka).inner().fetch_watermarks("growing", 1, PATIENCE).is_ok()
    })
    .await;
    produce(&config(kafka).create().unwrap(), "growing", 1, b"2").await;
    assert_eq!(ids(&next(&mut input).await), ["2"]);
}

#[tokio::test]
async fn another_producers_transactions_count_only_when_committed() {
    let kafka = &shared().await.kafka;
    create_topic(kafka, "transactions", 1, &[]).await;
    let producer: FutureProducer = config(kafka).set("transactional.id", "other").create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    produce(&producer, "transactions", 0, b"aborted").await;
    producer.abort_transaction(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    produce(&producer, "transactions", 0, b"committed").await;
    producer.commit_transaction(PATIENCE).unwrap();

    let mut input = ends(kafka, "transactions").1;
    assert_eq!(ids(&next(&mut input).await), ["committed"]);
    input.acknowledge().await.unwrap();
    assert_eq!(drain(&mut input).await, []);
}

#[tokio::test]
async fn a_binary_header_is_kept_for_an_operator() {
    let kafka = &shared().await.kafka;
    create_topic(kafka, "binary", 1, &[]).await;
    let producer = config(kafka).create().unwrap();
    produce(&producer, "binary", 0, b"a\xff").await;
    produce(&producer, "binary", 0, b"next").await;
    let received = drain(&mut ends(kafka, "binary").1).await;
    assert_eq!(ids(&received), ["?", "next"]);
    let unreadable = received[0].as_ref().unwrap_err();
    assert_eq!((&*unreadable.headers[0].1, &unreadable.body[..]), ("a%FF", &b"body"[..]));
}
