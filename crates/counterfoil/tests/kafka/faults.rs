//! A broker that freezes, dies and comes back, under one destination and one input.

use std::collections::HashSet;

use counterfoil::transport::{Endpoint, Input, KafkaDestination};
use counterfoil_testkit::{Kafka, eventually};

use crate::broker::*;
use crate::suite::next;

/// The faults follow each other on one broker, because a broker is slow to start.
#[tokio::test]
async fn a_freeze_and_a_restart_leave_no_gap_and_keep_the_order() {
    let mut kafka = Kafka::start().await.unwrap();
    let endpoint = Endpoint::new(kafka.url()).subject("faults");
    let destination =
        KafkaDestination::new(&endpoint.option("message.timeout.ms", "2000")).unwrap();
    let mut input = ends(&kafka, "faults").1;
    let round = |n: u32| {
        (0..20).map(move |entity| event(format!("{entity}/{n}")).entity(entity.to_string()))
    };
    deliver(&destination, round(0)).await;
    let mut received = drain(&mut input).await;

    kafka.process().freeze().unwrap();
    let sending = async {
        // First with requests in flight, then from a new producer.
        for outcome in send(&destination, round(1)).await {
            assert!(format!("{outcome:?}").starts_with("Unavailable"), "{outcome:?}");
        }
        outage(&destination, round(1).next().unwrap()).await
    };
    let reading = eventually("the input to notice", async || input.receive().await.err());
    let (reason, error) = tokio::join!(sending, reading);
    assert!(reason.contains("topic faults"), "{reason}");
    assert!(error.to_string().starts_with("Kafka: "), "{error}");
    kafka.process().thaw().unwrap();
    for n in 1..4 {
        deliver(&destination, round(n)).await;
    }

    // The broker dies between a batch and its acknowledgement.
    let unacknowledged = next(&mut input).await;
    kafka.process().kill().await.unwrap();
    assert!(input.acknowledge().await.is_err());
    assert!(input.receive().await.is_err());
    outage(&destination, round(4).next().unwrap()).await;
    let reason = outage(&destination, round(4).next().unwrap()).await;
    assert!(reason.contains("Connection refused") && reason.contains(&kafka.address()), "{reason}");
    kafka.start_again().await.unwrap();
    for n in 4..6 {
        deliver(&destination, round(n)).await;
    }
    let rest = drain(&mut input).await;
    assert!(unacknowledged.iter().all(|message| rest.contains(message)));
    received.extend(rest);

    let mut seen = HashSet::new();
    let firsts: Vec<_> = ids(&received).into_iter().filter(|id| seen.insert(*id)).collect();
    for entity in 0..20 {
        let own = firsts.iter().filter_map(|id| id.strip_prefix(&format!("{entity}/")));
        assert_eq!(own.collect::<Vec<_>>(), ["0", "1", "2", "3", "4", "5"]);
    }
}
