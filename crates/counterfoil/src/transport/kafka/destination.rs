//! Sends events to Kafka, and decides what each of its answers means for an event.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::pin::pin;

use futures_util::future::join_all;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::client::{Health, cause};
use super::config::client_config;
use super::producer::Producer;
use super::{record, topic};
use crate::doctor::Finding;
use crate::transport::debezium::Debezium;
use crate::transport::{Capacity, Delivery, Destination, Endpoint, Outcome, Subject, Traffic};
use crate::{Error, ErrorKind, Message, Result};

const TAKES: [&str; 5] = [
    "format",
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
    batching: Producer,
    /// Kafka refuses a whole record batch for one bad record. This producer puts each
    /// record in a batch of its own, to tell which it was.
    one_by_one: Producer,
}

/// An outcome, and whether it may be the fault of another record in the same record batch.
struct Answer {
    outcome: Outcome,
    shared: bool,
}

impl KafkaDestination {
    /// Checks the settings. It connects at the first send.
    pub fn new(endpoint: &Endpoint) -> Result<KafkaDestination> {
        let debezium = Debezium::of(endpoint)?;
        let (usual_subject, converters) = match debezium {
            Some(_) => (Debezium::SUBJECT, &Debezium::OPTIONS[..]),
            None => ("counterfoil.{topic}", &[][..]),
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
        Ok(KafkaDestination { subject, debezium, batching, one_by_one: Producer::new(config) })
    }

    async fn send_by(&self, producer: &Producer, messages: &[&Message]) -> Vec<Answer> {
        let connection = match producer.connection() {
            Ok(connection) => connection,
            Err(error) => return messages.iter().map(|_| refused(&error).into()).collect(),
        };
        let topics: Vec<_> = messages.iter().map(|message| self.subject.of(message)).collect();
        let distinct: HashSet<&str> = topics.iter().map(|topic| &**topic).collect();
        let mut ensuring = Vec::new();
        for name in distinct {
            let connection = &connection;
            ensuring.push(async move { (name, producer.ensure_topic(connection, name).await) });
        }
        let ensured: HashMap<_, _> = join_all(ensuring).await.into_iter().collect();

        let mut queued = Vec::with_capacity(messages.len());
        for (message, topic) in messages.iter().zip(&topics) {
            let produce = |_| connection.produce(topic, record::encode(message, self.debezium));
            queued.push(ensured[&**topic].as_ref().map(produce));
        }

        let (mut down, mut outage) = (pin!(connection.health().down()), None);
        let mut answers = Vec::with_capacity(messages.len());
        for (queued, topic) in queued.into_iter().zip(&topics) {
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
            producer.replace(&connection);
        }
        answers
    }
}

impl Destination for KafkaDestination {
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        let messages: Vec<_> = batch.iter().map(|delivery| &delivery.message).collect();
        let mut answers = self.send_by(&self.batching, &messages).await;
        let suspects: Vec<_> = (0..answers.len()).filter(|&index| answers[index].shared).collect();
        if !suspects.is_empty() {
            let again: Vec<_> = suspects.iter().map(|&index| messages[index]).collect();
            let verdicts = self.send_by(&self.one_by_one, &again).await;
            for (index, verdict) in suspects.into_iter().zip(verdicts) {
                answers[index] = verdict;
            }
        }
        answers.into_iter().map(|answer| answer.outcome).collect()
    }

    fn capacity(&self) -> Capacity {
        Capacity { batch_size: 1000, ..Capacity::default() }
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
        Answer { outcome, shared: false }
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
    let reason = match error.rdkafka_error_code() {
        Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => {
            format!("the event is too big for Kafka topic {topic}; raise its max.message.bytes")
        }
        Some(Code::InvalidRecord) => {
            format!("Kafka topic {topic} refuses the record; a compacted topic needs an entity")
        }
        Some(Code::InvalidTopic) => format!("Kafka lets no client write to topic {topic}"),
        _ => {
            let what = format_args!("write to topic {topic}");
            return Outcome::unavailable(health.explain(what, cause(error))).into();
        }
    };
    Answer { outcome: Outcome::reject(reason), shared: true }
}
