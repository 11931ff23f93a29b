//! Sends events to Kafka, and decides what each of its answers means for an event.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::join_all;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::client::{Health, cause};
use super::config::client_config;
use super::producer::{Connection, Producer};
use super::{record, topic};
use crate::doctor::Finding;
use crate::transport::debezium::Debezium;
use crate::transport::pack::{Packer, Parcel};
use crate::transport::{Capacity, Delivery, Destination, Endpoint, Outcome, Subject, Traffic};
use crate::{Error, ErrorKind, Message, Result};

const TAKES: [&str; 6] = [
    "format",
    "pack",
    "options.batch.size",
    "options.compression.type",
    "options.linger.ms",
    "options.message.timeout.ms",
];

/// Sends each event as one record, keyed by its entity. A missing topic is created.
///
/// An event is delivered once all replicas in sync have it.
///
/// ```
/// use counterfoil::transport::{Endpoint, KafkaDestination};
///
/// let endpoint = Endpoint::new("kafka://localhost:9092").subject("orders.{topic}");
/// let destination = KafkaDestination::new(&endpoint)?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
pub struct KafkaDestination {
    subject: Subject,
    debezium: Option<Debezium>,
    packer: Packer,
    batching: Producer,
    /// Kafka refuses a whole record batch for one bad record. This producer puts each
    /// record in a batch of its own, to tell which it was.
    one_by_one: Producer,
}

/// A producer's connection, and the topics of a batch as it found them.
struct Link<'a> {
    producer: &'a Producer,
    connection: Arc<Connection>,
    /// By the parts of its name: each topic, and how many partitions it has.
    topics: HashMap<[&'a str; 2], (Cow<'a, str>, Result<i32>)>,
}

/// An outcome, and whether it may be the fault of another record in the same record batch.
struct Answer {
    outcome: Outcome,
    shared: bool,
    too_large: bool,
}

impl KafkaDestination {
    /// Checks the settings. It connects at the first send.
    pub fn new(endpoint: &Endpoint) -> Result<KafkaDestination> {
        let packer = Packer::new(endpoint)?;
        let debezium = Debezium::of(endpoint)?;
        let (usual_subject, converters) = match debezium {
            Some(_) => (Debezium::SUBJECT, &Debezium::OPTIONS[..]),
            None => (Subject::DEFAULT, &[][..]),
        };
        let subject = Subject::new(endpoint.subject.as_deref().unwrap_or(usual_subject))?;
        topic::check_subject(&subject.with("x", "x"))?;

        let takes = [&TAKES, converters].concat();
        let mut config = client_config(endpoint, "a Kafka destination", &takes)?;
        config
            .set("enable.idempotence", "true")
            .set("acks", "all")
            .set("partitioner", "murmur2_random")
            // Above any event, so that the topic's own limit decides.
            .set("message.max.bytes", "67108864");
        for (name, usual) in [("linger.ms", "0"), ("message.timeout.ms", "10000")] {
            if config.get(name).is_none() {
                config.set(name, usual);
            }
        }
        let milliseconds = |name| config.get(name).and_then(|text| text.parse::<f64>().ok());
        // This also refuses a timeout of 0, which means none.
        if milliseconds("message.timeout.ms") <= milliseconds("linger.ms") {
            return Err(Error::config("`options.message.timeout.ms` must be above `linger.ms`"));
        }
        let batching = Producer::new(config.clone());
        config.set("batch.num.messages", "1").set("max.in.flight", "1");
        Ok(KafkaDestination {
            subject,
            debezium,
            packer,
            batching,
            one_by_one: Producer::new(config),
        })
    }

    async fn link<'a>(
        &'a self,
        producer: &'a Producer,
        messages: &[&'a Message],
    ) -> Result<Link<'a>> {
        let (connection, parts) = (producer.connection()?, self.subject.parts());
        let distinct: HashSet<_> = messages.iter().map(|message| parts(message)).collect();
        let mut ensuring = Vec::new();
        for parts @ [r#type, topic] in distinct {
            let (name, connection) = (self.subject.with(r#type, topic), &connection);
            ensuring.push(async move {
                let partitions = producer.ensure_topic(connection, &name).await;
                (parts, (name, partitions))
            });
        }
        let topics = join_all(ensuring).await.into_iter().collect();
        Ok(Link { producer, connection, topics })
    }

    /// Sends parcels, each to its first event's `partition`. With none, the producer chooses.
    async fn carry(
        &self,
        link: &Link<'_>,
        parcels: Vec<Parcel<'_>>,
        partition: &(impl Fn(&Message) -> Option<i32> + Sync),
    ) -> Vec<Outcome> {
        let mut answers = self.send_by(link, &parcels, partition).await;
        let suspects: Vec<_> = (0..answers.len()).filter(|&index| answers[index].shared).collect();
        if !suspects.is_empty() {
            let again: Vec<_> = suspects.iter().map(|&index| parcels[index].clone()).collect();
            let firsts: Vec<_> = again.iter().map(Parcel::first).collect();
            let verdicts = match self.link(&self.one_by_one, &firsts).await {
                Ok(link) => self.send_by(&link, &again, partition).await,
                Err(error) => again.iter().map(|_| refused(&error).into()).collect(),
            };
            for (index, verdict) in suspects.into_iter().zip(verdicts) {
                if verdict.too_large {
                    self.packer.too_large(&parcels[index]);
                }
                answers[index] = verdict;
            }
        }
        answers.into_iter().map(|answer| answer.outcome).collect()
    }

    async fn send_by(
        &self,
        Link { producer, connection, topics }: &Link<'_>,
        parcels: &[Parcel<'_>],
        partition: &(impl Fn(&Message) -> Option<i32> + Sync),
    ) -> Vec<Answer> {
        let (parts, mut queued) = (self.subject.parts(), Vec::with_capacity(parcels.len()));
        for parcel in parcels {
            let (topic, ensured) = &topics[&parts(parcel.first())];
            let produce = |_| {
                connection.produce(
                    topic,
                    partition(parcel.first()),
                    record::encode(parcel, self.debezium),
                )
            };
            queued.push((ensured.as_ref().map(produce), topic));
        }

        let (mut down, mut outage) = (pin!(connection.health().down()), None);
        let mut answers = Vec::with_capacity(parcels.len());
        for (queued, topic) in queued {
            answers.push(match (queued, &outage) {
                (Err(error), _) | (_, Some(error)) => refused(error).into(),
                (Ok(acknowledged), None) => tokio::select! {
                    biased;
                    result = acknowledged => match result {
                        Ok(()) => Outcome::Delivered.into(),
                        Err(error) => judge(&error, topic, connection.health()),
                    },
                    error = &mut down => refused(outage.insert(error)).into(),
                },
            });
        }
        if answers.iter().any(|answer| matches!(answer.outcome, Outcome::Unavailable { .. })) {
            producer.replace(connection);
        }
        answers
    }
}

impl Destination for KafkaDestination {
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        let messages: Vec<_> = batch.iter().map(|delivery| &delivery.message).collect();
        let link = match self.link(&self.batching, &messages).await {
            Ok(link) => link,
            Err(error) => return vec![refused(&error); batch.len()],
        };
        // A pack holds the events of one partition, so each entity stays where its key would put it.
        let (parts, any_key) = (self.subject.parts(), fastrand::u32(..).to_be_bytes());
        let partition = |message: &Message| {
            let (_, partitions) = self.packer.is_on().then(|| &link.topics[&parts(message)])?;
            let key = message.entity.as_ref().map_or(&any_key[..], String::as_bytes);
            Some(record::partition(key, *partitions.as_ref().ok()?))
        };
        let place = |message| (parts(message), partition(message));
        let carry = |parcels| self.carry(&link, parcels, &partition);
        self.packer.send(batch, usize::MAX, place, carry).await
    }

    fn capacity(&self) -> Capacity {
        self.packer.capacity(Capacity { batch_size: 1000, ..Capacity::default() })
    }

    async fn examine(&self, traffic: &Traffic) -> Vec<Finding> {
        super::examine::destination(&self.batching.config, &self.subject, traffic).await
    }
}

impl fmt::Debug for KafkaDestination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaDestination").field("subject", &self.subject).finish_non_exhaustive()
    }
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Answer {
        Answer { outcome, shared: false, too_large: false }
    }
}

fn refused(error: &Error) -> Outcome {
    match error.kind() {
        ErrorKind::Invalid => Outcome::reject(error),
        _ => Outcome::unavailable(error),
    }
}

/// Only what Kafka holds against the record itself rejects it. Anything else is an outage.
fn judge(error: &KafkaError, topic: &str, health: &Health) -> Answer {
    let code = error.rdkafka_error_code();
    let too_large = matches!(code, Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge));
    let reason = match code {
        _ if too_large => {
            format!("the event is too big for Kafka topic {topic}; raise its max.message.bytes")
        }
        // A sound record in the batch of an invalid one may get either code. Sent alone, it passes.
        Some(Code::InvalidRecord | Code::InvalidDifferentRecord) => {
            format!("Kafka topic {topic} refuses the record; a compacted topic needs an entity")
        }
        Some(Code::InvalidTopic) => format!("Kafka lets no client write to topic {topic}"),
        _ => {
            let what = format_args!("write to topic {topic}");
            return Outcome::unavailable(health.explain(what, cause(error))).into();
        }
    };
    Answer { outcome: Outcome::reject(reason), shared: true, too_large }
}
