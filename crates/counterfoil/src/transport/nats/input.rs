//! Reads events from JetStream, and starts afresh after any failure.

use std::time::{Duration, Instant};

use async_nats::Subject;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::connection::{Connection, Failure};
use super::consumer::{Batch, Consumer};
use super::server::Servers;
use super::subjects;
use crate::doctor::Finding;
use crate::transport::{Endpoint, Input, Received};
use crate::{Error, ErrorKind, Result};

const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
const MAX_NAME_BYTES: usize = 255;
/// How often to look whether a second stream has begun to take part of the subject.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// Reads a JetStream stream through a durable pull consumer. It makes both if they are missing.
///
/// Inputs with the same consumer name share the work.
///
/// ```
/// use counterfoil::transport::{Endpoint, NatsInput};
///
/// let endpoint = Endpoint::new("nats://localhost:4222").subject("events.>");
/// let input = NatsInput::new(&endpoint, "warehouse")?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
pub struct NatsInput {
    servers: Servers,
    pattern: String,
    name: String,
    consumer: Option<Consumer>,
    checked: Instant,
    /// What acknowledges the last batch. A failure voids it: on another connection the
    /// same numbers could name other messages, if the server has lost its disk.
    acks: Option<Vec<Subject>>,
    /// A failure may have left messages handed out to nobody. One of them may be its cause:
    /// the client drops its connection over headers that it cannot parse, and a replay reads them.
    must_rewind: bool,
    /// Its reader has rewound it, and so counts on being the only one.
    alone: bool,
}

impl NatsInput {
    /// Checks the settings. It connects when it is first used.
    ///
    /// The subject may hold wildcards, and defaults to `counterfoil.audit`. In the consumer's
    /// name, anything but letters, digits, `-` and `_` is escaped: `.` becomes `~2E`.
    pub fn new(endpoint: &Endpoint, consumer_name: &str) -> Result<NatsInput> {
        endpoint.allow_only("a NATS input", &["subject", "tls", "credentials"])?;
        let pattern =
            endpoint.subject.as_deref().unwrap_or(crate::transport::Subject::DEFAULT_INPUT);
        let placeholder = pattern.contains(['{', '}']).then_some("has a placeholder");
        if let Some(fault) = subjects::pattern_fault(pattern).or(placeholder) {
            return Err(Error::config(format_args!(
                "`subject` {pattern:?} {fault}; write one such as \"events.audit\" or \"events.>\""
            )));
        }
        // The server puts the name into a format string, where `%` garbles every delivery.
        let name =
            utf8_percent_encode(consumer_name, ESCAPED_IN_NAMES).to_string().replace('%', "~");
        if name.is_empty() || name.len() > MAX_NAME_BYTES {
            return Err(Error::config(format_args!(
                "the name of a NATS consumer takes 1 to {MAX_NAME_BYTES} bytes"
            )));
        }
        Ok(NatsInput {
            servers: Servers::new(endpoint)?,
            pattern: pattern.to_owned(),
            name,
            consumer: None,
            checked: Instant::now(),
            acks: Some(Vec::new()),
            must_rewind: false,
            alone: false,
        })
    }

    async fn consumer(&mut self) -> Result<&mut Consumer, Failure> {
        let consumer = match self.consumer.take() {
            Some(consumer) => consumer,
            None => {
                let connection = Connection::open(&self.servers).await?;
                Consumer::attach(connection, &self.pattern, &self.name).await?
            }
        };
        Ok(self.consumer.insert(consumer))
    }

    async fn try_receive(&mut self) -> Result<Vec<Received>, Failure> {
        if self.checked.elapsed() > CHECK_INTERVAL {
            self.consumer().await?.check_stream().await?;
            self.checked = Instant::now();
        }
        if self.must_rewind {
            self.try_rewind().await?;
        }
        let alone = self.alone;
        let consumer = self.consumer().await?;
        let Batch { events, mut acks } = consumer.next(alone).await?;
        // A pack may be empty, and a reader does not acknowledge nothing.
        if events.is_empty() {
            consumer.acknowledge(&std::mem::take(&mut acks)).await?;
        }
        self.acks = Some(acks);
        Ok(events)
    }

    async fn try_rewind(&mut self) -> Result<(), Failure> {
        self.must_rewind = true;
        self.consumer().await?.rewind().await?;
        self.must_rewind = false;
        Ok(())
    }

    fn fail(&mut self, failure: Failure) -> Error {
        self.must_rewind |= self.consumer.take().is_some();
        self.acks.take_if(|acks| !acks.is_empty());
        Error::new(ErrorKind::Transport, failure)
    }
}

impl Input for NatsInput {
    async fn receive(&mut self) -> Result<Vec<Received>> {
        self.try_receive().await.map_err(|failure| self.fail(failure))
    }

    async fn acknowledge(&mut self) -> Result<()> {
        let done = match (&self.acks, &self.consumer) {
            (Some(acks), Some(consumer)) => consumer.acknowledge(acks).await,
            (Some(_), None) => Ok(()),
            (None, _) => Err(Failure::Unreachable(
                "the connection to NATS was lost, so the batch will come again".into(),
            )),
        };
        self.acks = Some(Vec::new());
        done.map_err(|failure| self.fail(failure))
    }

    async fn rewind(&mut self) -> Result<()> {
        self.alone = true;
        self.acks = Some(Vec::new());
        self.try_rewind().await.map_err(|failure| self.fail(failure))
    }

    async fn is_drained(&mut self) -> Result<bool> {
        let drained = async { self.consumer().await?.is_drained().await };
        drained.await.map_err(|failure| self.fail(failure))
    }

    async fn examine(&mut self) -> Vec<Finding> {
        super::examine::input(&self.servers, &self.pattern).await
    }
}
