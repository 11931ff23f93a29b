//! One idempotent producer, made when it is needed and replaced when it fails.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{FutureProducer, FutureRecord, Producer as _};

use super::client::{Client, Health, REQUEST_TIMEOUT};
use super::record::Record;
use super::topic;
use crate::Result;
use crate::sync::lock;

/// The most topics that are remembered to exist.
const MAX_KNOWN_TOPICS: usize = 10_000;
/// After this a topic is looked up again, as it may have gained partitions.
const KNOWN_FOR: Duration = Duration::from_secs(60);

pub(super) struct Producer {
    pub(super) config: ClientConfig,
    current: Mutex<Option<Arc<Connection>>>,
}

pub(super) struct Connection {
    client: Client<FutureProducer<Health>>,
    /// How many partitions each had, and when.
    known_topics: Mutex<HashMap<String, (i32, Instant)>>,
}

impl Producer {
    pub(super) fn new(config: ClientConfig) -> Producer {
        Producer { config, current: Mutex::default() }
    }

    pub(super) fn connection(&self) -> Result<Arc<Connection>> {
        let mut current = lock(&self.current);
        if let Some(connection) = current.as_ref().filter(|c| !c.health().is_down()) {
            return Ok(connection.clone());
        }
        let client = Client::new(&self.config)?;
        let connection = Arc::new(Connection { client, known_topics: Mutex::default() });
        Ok(current.insert(connection).clone())
    }

    /// After a timeout a producer cannot know which of its sequence numbers the broker has
    /// seen, and may stall or fail for good. A new one starts clean, and looks up its topics again.
    pub(super) fn replace(&self, failed: &Arc<Connection>) {
        lock(&self.current).take_if(|current| Arc::ptr_eq(current, failed));
    }

    /// Gives the number of its partitions.
    pub(super) async fn ensure_topic(&self, connection: &Connection, name: &str) -> Result<i32> {
        let known = lock(&connection.known_topics).get(name).copied();
        if let Some((partitions, _)) = known.filter(|(_, at)| at.elapsed() < KNOWN_FOR) {
            return Ok(partitions);
        }
        let partitions = topic::ensure(&connection.client, look_up, &self.config, name).await?;
        let mut known = lock(&connection.known_topics);
        if known.len() == MAX_KNOWN_TOPICS {
            known.clear();
        }
        known.insert(name.to_owned(), (partitions, Instant::now()));
        Ok(partitions)
    }
}

impl Connection {
    pub(super) fn health(&self) -> &Health {
        &self.client.health
    }

    /// Queues a record now. The future ends when all replicas in sync have it.
    pub(super) fn produce(
        &self,
        topic: &str,
        partition: Option<i32>,
        record: Record<'_>,
    ) -> impl Future<Output = KafkaResult<()>> + use<> {
        let queued = self.client.native().send_result(FutureRecord {
            key: record.key.as_deref(),
            payload: record.value.as_deref(),
            headers: Some(record.headers),
            partition,
            ..FutureRecord::to(topic)
        });
        let queued = queued.map_err(|(error, _)| error);
        async { queued?.await.or(Err(KafkaError::Canceled))?.map(drop).map_err(|(error, _)| error) }
    }
}

fn look_up(producer: &FutureProducer<Health>, topic: &str) -> KafkaResult<Metadata> {
    producer.client().fetch_metadata(Some(topic), REQUEST_TIMEOUT)
}
