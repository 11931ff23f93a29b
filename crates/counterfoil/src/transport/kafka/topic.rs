//! Kafka topics: which names are legal, looking one up, and creating one that is missing.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use tokio::time::{Instant, sleep};

use super::client::{Client, Health, REQUEST_TIMEOUT, cause, failed};
use crate::{Error, Result};

const MAX_NAME_BYTES: usize = 249;
const BROKER_DEFAULT: i32 = -1;
const PAUSE: Duration = Duration::from_millis(50);

const NAME_RULE: &str = "a Kafka topic's name is 1 to 249 of A-Z a-z 0-9 . _ -";

/// Refuses a `subject` setting that can never name a topic.
pub(super) fn check_subject(name: &str) -> Result<()> {
    if is_legal(name) {
        return Ok(());
    }
    Err(Error::config(format_args!("`subject` is not legal: {NAME_RULE}")))
}

fn is_legal(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && !matches!(name, "" | "." | "..")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Creates the topic if it is missing, and counts its partitions.
///
/// The error is `Invalid` if the fault lies in the name.
pub(super) async fn ensure<T>(
    client: &Client<T>,
    look_up: fn(&T, &str) -> KafkaResult<Metadata>,
    config: &ClientConfig,
    name: &str,
) -> Result<i32>
where
    T: FromClientConfigAndContext<Health> + Send + Sync,
{
    if !is_legal(name) {
        return Err(Error::invalid(format_args!("{NAME_RULE}, and this event's is not")));
    }
    let mut created: Option<Instant> = None;
    loop {
        let topic = name.to_owned();
        let describe = move |native: &T| {
            let metadata = look_up(native, &topic)?;
            let partitions = match metadata.topics() {
                [topic] => match topic.error() {
                    None => Ok(topic.partitions().len() as i32),
                    Some(error) => Err(Code::from(error)),
                },
                _ => Err(Code::UnknownTopicOrPartition),
            };
            Ok((partitions, metadata.brokers().len()))
        };
        let what = format!("look up topic {name}");
        match (client.call(&what, describe).await?, created) {
            ((Ok(partitions), _), _) => return Ok(partitions),
            ((Err(Code::UnknownTopicOrPartition), brokers), None) => {
                create(config, name, brokers).await?;
                created = Some(Instant::now());
            }
            // Brokers hear of a new topic a moment after the controller.
            (_, Some(created)) if created.elapsed() < REQUEST_TIMEOUT => sleep(PAUSE).await,
            ((Err(code), _), _) => return Err(failed(format_args!("cannot {what}: {code}"))),
        }
    }
}

async fn create(config: &ClientConfig, name: &str, brokers: usize) -> Result<()> {
    let replicas = brokers.clamp(1, 3) as i32;
    let topic = NewTopic::new(name, BROKER_DEFAULT, TopicReplication::Fixed(replicas))
        .set("min.insync.replicas", if replicas == 3 { "2" } else { "1" })
        // Kafka deletes by age, size or key, whether or not anyone has read the event.
        .set("cleanup.policy", "delete")
        .set("retention.ms", "-1")
        .set("retention.bytes", "-1");
    let options = AdminOptions::new()
        .request_timeout(Some(REQUEST_TIMEOUT))
        .operation_timeout(Some(REQUEST_TIMEOUT));
    let admin = Client::<AdminClient<Health>>::new(config)?;
    let creating = admin.native().create_topics([&topic], &options);
    let answer = creating
        .await
        .map_err(|error| failed(format_args!("cannot create topic {name}: {}", cause(&error))))?;
    match answer.into_iter().find_map(Result::err) {
        None | Some((_, Code::TopicAlreadyExists)) => Ok(()),
        Some((_, Code::InvalidTopic)) => Err(Error::invalid(format_args!(
            "Kafka refuses the topic name {name}; does another differ from it only in . and _?"
        ))),
        Some((_, code)) => Err(failed(format_args!(
            "topic {name} is missing and cannot be created: {code}; create it yourself"
        ))),
    }
}
