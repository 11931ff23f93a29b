//! What `doctor` finds out about a cluster and its topics.

use counterfoil::transport::{Endpoint, Input, KafkaDestination};

use crate::broker::{PATIENCE, admin, create_topic, ends, shared};
use crate::findings::{assert_found, examine};
use crate::suite::SECRET;

#[tokio::test]
async fn each_risky_setting_of_a_topic_is_named_and_nothing_is_created() {
    let kafka = &shared().await.kafka;
    let (to, mut from) = ends(kafka, "examined");
    assert_found(&examine(&to, 0).await, &[], &["no topic examined yet"]);
    assert_found(&from.examine().await, &[], &["no topic examined yet"]);
    let metadata = admin(kafka).inner().fetch_metadata(None, PATIENCE).unwrap();
    assert!(metadata.topics().iter().all(|topic| topic.name() != "examined"));

    let settings = [
        ("min.insync.replicas", "2"),
        ("unclean.leader.election.enable", "true"),
        ("cleanup.policy", "compact"),
        ("retention.ms", "1000"),
        ("max.message.bytes", "5000"),
    ];
    create_topic(kafka, "examined", 1, &settings).await;
    let risks = ["one replica", "elect a leader", "compacted", "by age or size"];
    assert_found(&examine(&to, 5001).await, &["takes no writes", "allows 5000"], &risks);
    assert_found(&from.examine().await, &["takes no writes"], &risks);

    create_topic(kafka, "examined-audit.a", 1, &[("retention.ms", "-1")]).await;
    let by_type = Endpoint::new(kafka.url()).subject("examined-{topic}.{type}");
    let findings = examine(&KafkaDestination::new(&by_type).unwrap(), 0).await;
    assert_found(&findings, &[], &["examined-audit.a has one replica"]);
}

#[tokio::test]
async fn a_wrong_password_is_a_failure() {
    let url = format!("kafka://app:{SECRET}x@127.0.0.1:{}", shared().await.sasl_port);
    let to = KafkaDestination::new(&Endpoint::new(url)).unwrap();
    assert_found(&examine(&to, 0).await, &["SASL"], &[]);
}
