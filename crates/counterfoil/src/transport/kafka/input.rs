//! Reads a Kafka topic for the trail or an inbox, with a consumer group's offsets as its progress.

use std::fmt;

use rdkafka::ClientConfig;

use super::config::client_config;
use super::session::Session;
use super::topic;
use crate::doctor::Finding;
use crate::transport::{Endpoint, Input, Received, Subject};
use crate::{Error, Result};

/// Reads every partition of one topic. A missing topic is created.
///
/// Offsets are committed only by [`acknowledge`](Input::acknowledge). Two inputs with one
/// name do not share the work: each reads all that was unacknowledged when it began.
///
/// ```
/// use counterfoil::transport::{Endpoint, KafkaInput};
///
/// let endpoint = Endpoint::new("kafka://localhost:9092").subject("orders.placed");
/// let input = KafkaInput::new(&endpoint, "warehouse")?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
pub struct KafkaInput {
    config: ClientConfig,
    topic: String,
    session: Option<Session>,
}

impl KafkaInput {
    /// Checks the settings. `consumer_name` is the consumer group. It connects at the first call.
    pub fn new(endpoint: &Endpoint, consumer_name: &str) -> Result<KafkaInput> {
        let topic = endpoint.subject.as_deref().unwrap_or(Subject::DEFAULT_INPUT).to_owned();
        topic::check_subject(&topic)?;
        if consumer_name.is_empty() || consumer_name.contains(char::is_control) {
            return Err(Error::config("a Kafka input needs a name without control characters"));
        }
        let mut config = client_config(endpoint, "a Kafka input", &["options.client.rack"])?;
        config
            .set("group.id", consumer_name)
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            // Any other value skips lost records without a word.
            .set("auto.offset.reset", "error")
            .set("isolation.level", "read_committed")
            .set("check.crcs", "true")
            .set("queued.max.messages.kbytes", "8192")
            .set("fetch.max.bytes", "8388608")
            .set("fetch.queue.backoff.ms", "10")
            // Other requests wait behind a fetch on the same connection.
            .set("fetch.wait.max.ms", "100")
            // These bound a commit, which takes no timeout of its own.
            .set("session.timeout.ms", "10000")
            .set("socket.timeout.ms", "10000");
        Ok(KafkaInput { config, topic, session: None })
    }

    fn session(&mut self) -> Result<&mut Session> {
        Ok(match &mut self.session {
            Some(session) => session,
            none => none.insert(Session::new(&self.config, &self.topic)?),
        })
    }

    /// After an error, reading begins again from the committed offsets with a new client.
    fn settle<T>(&mut self, result: Result<T>) -> Result<T> {
        result.inspect_err(|_| self.session = None)
    }
}

impl Input for KafkaInput {
    async fn receive(&mut self) -> Result<Vec<Received>> {
        self.session.take_if(|session| session.has_ended());
        let batch = self.session()?.receive().await;
        self.settle(batch)
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let Some(session) = &mut self.session else { return Ok(()) };
        let committed = session.acknowledge().await;
        self.settle(committed)
    }

    async fn rewind(&mut self) -> Result<()> {
        self.session = None;
        let assigned = self.session()?.assign_new_partitions().await;
        self.settle(assigned)
    }

    async fn is_drained(&mut self) -> Result<bool> {
        let drained = self.session()?.is_drained().await;
        self.settle(drained)
    }

    async fn examine(&mut self) -> Vec<Finding> {
        super::examine::input(&self.config, &self.topic).await
    }
}

impl fmt::Debug for KafkaInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaInput").field("topic", &self.topic).finish_non_exhaustive()
    }
}
