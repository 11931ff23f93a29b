//! Examines a cluster and the topics that events go to. It creates no topic and joins no group.

use std::collections::BTreeSet;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, ResourceSpecifier};
use rdkafka::metadata::{MetadataPartition, MetadataTopic};
use rdkafka::producer::{FutureProducer, Producer as _};

use super::client::{Client, Health, REQUEST_TIMEOUT};
use crate::Result;
use crate::doctor::Finding;
use crate::event::matches;
use crate::transport::examine::{risk, unreachable};
use crate::transport::{Subject, Traffic};

/// The most topics that one pattern has examined.
const MAX_TOPICS: usize = 20;

struct Topic {
    name: String,
    /// Of the partition that has fewest.
    replicas: usize,
    in_sync: usize,
}

pub(super) async fn destination(
    config: &ClientConfig,
    subject: &Subject,
    traffic: &Traffic,
) -> Vec<Finding> {
    let found = examine(config, traffic.subjects(subject), traffic).await;
    let mut findings = found.unwrap_or_else(|error| vec![unreachable(error)]);
    findings.extend(traffic.unconfirmed());
    findings
}

pub(super) async fn input(config: &ClientConfig, topic: &str) -> Vec<Finding> {
    let found = examine(config, [topic.to_owned()].into(), &Traffic::of_input()).await;
    found.unwrap_or_else(|error| vec![unreachable(error)])
}

async fn examine(
    config: &ClientConfig,
    patterns: BTreeSet<String>,
    traffic: &Traffic,
) -> Result<Vec<Finding>> {
    let mut config = config.clone();
    // An idempotent producer would have the cluster store an id for it.
    config.set("enable.idempotence", "false");
    // Unlike an admin client, a producer hears why a connection fails.
    let client = Client::<FutureProducer<Health>>::new(&config)?;
    let listing = client.call("list its topics", |producer| {
        let metadata = producer.client().fetch_metadata(None, REQUEST_TIMEOUT)?;
        Ok((metadata.brokers().len(), Vec::from_iter(metadata.topics().iter().map(Topic::of))))
    });
    let (brokers, topics) = listing.await?;
    let admin = Client::<AdminClient<Health>>::new(&config)?;
    let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));

    let mut findings = vec![Finding::ok("connection", format_args!("Kafka; brokers: {brokers}"))];
    for pattern in patterns {
        let matching = topics.iter().filter(|topic| matches(&pattern, &topic.name));
        let matching = Vec::from_iter(matching.take(MAX_TOPICS));
        if matching.is_empty() {
            let message = format!("this user sees no topic {pattern} yet; `run` creates it");
            findings.push(match brokers {
                1 => risk(format_args!("{message}, with one replica"), "run three brokers first"),
                _ => Finding::ok("durability", message),
            });
        }
        for topic in matching {
            let resources = [ResourceSpecifier::Topic(&topic.name)];
            let asking = admin.native().describe_configs(&resources, &options);
            let settings = asking.await.ok().and_then(|mut answers| answers.pop()?.ok());
            findings.extend(topic.judge(settings.as_ref(), traffic));
        }
    }
    Ok(findings)
}

impl Topic {
    fn of(topic: &MetadataTopic) -> Topic {
        let fewest = |brokers: fn(&MetadataPartition) -> &[i32]| {
            topic.partitions().iter().map(|partition| brokers(partition).len()).min().unwrap_or(0)
        };
        Topic {
            name: topic.name().to_owned(),
            replicas: fewest(MetadataPartition::replicas),
            in_sync: fewest(MetadataPartition::isr),
        }
    }

    fn judge(&self, settings: Option<&ConfigResource>, traffic: &Traffic) -> Vec<Finding> {
        let Topic { name, replicas, in_sync } = self;
        let topic = |what: &str| format!("the topic {name} {what}");
        let text = |setting| settings?.get(setting)?.value.as_deref();
        // A limit of -1 is none.
        let number = |setting| text(setting)?.parse::<usize>().ok();
        let needed = number("min.insync.replicas");
        let problems = [
            needed.is_none().then(|| {
                risk(topic("does not show its settings"), "allow this user DescribeConfigs, or check them yourself")
            }),
            needed.filter(|needed| needed > in_sync).map(|needed| {
                Finding::failure(
                    "durability",
                    topic(&format!("takes no writes: min.insync.replicas is {needed}, with {in_sync} in sync")),
                    "bring its brokers back, or add replicas",
                )
            }),
            (*replicas < 2).then(|| {
                risk(topic("has one replica, so it is lost with that broker's disk"), "give it three replicas")
            }),
            (*replicas > 1 && needed == Some(1)).then(|| {
                risk(topic("can acknowledge what only one broker has"), "set min.insync.replicas to 2, with three replicas")
            }),
            (text("unclean.leader.election.enable") == Some("true")).then(|| {
                risk(topic("can elect a leader that lacks events"), "set unclean.leader.election.enable to false")
            }),
            text("cleanup.policy").filter(|policy| policy.contains("compact")).map(|_| {
                traffic.loss(topic("is compacted, so only an entity's last event is kept"), "set cleanup.policy to delete")
            }),
            number("retention.ms").or(number("retention.bytes")).map(|_| {
                risk(
                    topic("drops records by age or size, read or not"),
                    "set retention.ms and retention.bytes to -1, or well above a reader's longest outage",
                )
            }),
        ];
        let fine = Finding::ok("durability", topic("is replicated, and drops nothing"));
        let mut findings = fine.unless(problems.into_iter().flatten());
        let setting = format!("max.message.bytes of the topic {name}");
        findings
            .extend(number("max.message.bytes").map(|limit| traffic.size(setting, limit as u64)));
        findings
    }
}
