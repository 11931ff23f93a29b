//! Reads a stream as one consumer of a group, and takes over what dead consumers hold.

use std::time::Duration;

use bytes::Bytes;
use redis::{Cmd, FromRedisValue, Value, cmd};

use super::server::{Server, within};
use super::{DATA, FIELDS};
use crate::doctor::Finding;
use crate::transport::{Endpoint, Input, Received, Subject, Unreadable};
use crate::{Error, ErrorKind, Result};

const READ: &str = include_str!("read.lua");

const BATCH_ENTRIES: usize = 500;
/// A batch ends with the entry that brings it to this many events.
const BATCH_EVENTS: usize = 2000;
/// A batch ends with the entry that reaches this size.
const BATCH_BYTES: usize = 4 * 1024 * 1024;
const WAIT_MS: u64 = 500;
/// A consumer that has held an entry this long counts as dead. If it was only slow, the cost is a duplicate.
const TAKEOVER_MS: u64 = 5000;
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// Reads events from a Redis stream, through a consumer group.
///
/// Inputs with the same name share the entries. One that has been
/// [rewound](Input::rewind) counts itself the only reader from then on.
///
/// ```
/// use counterfoil::transport::{Endpoint, RedisInput};
///
/// let endpoint = Endpoint::new("redis://localhost:6379").subject("orders");
/// let input = RedisInput::new(&endpoint, "warehouse")?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
#[derive(Debug)]
pub struct RedisInput {
    server: Server,
    stream: String,
    group: String,
    consumer: String,
    takeover_ms: u64,
    /// How many entries would fill a batch, if they are like the last.
    max_entries: usize,
    /// The entry ids of the last batch, until they are acknowledged.
    received: Vec<String>,
}

/// What the script answers: the group's state before the read, and the entries.
struct Read {
    last_delivered: String,
    pending: u64,
    entries: Vec<(String, Vec<Bytes>)>,
}

impl RedisInput {
    /// Checks the settings, without connecting. The stream is `counterfoil.audit` by default.
    ///
    /// `consumer_name` is the consumer group. A missing one is created, at the start of the stream.
    pub fn new(endpoint: &Endpoint, consumer_name: &str) -> Result<RedisInput> {
        endpoint.allow_only("a Redis input", &["subject", "tls"])?;
        let stream = endpoint.subject.as_deref().unwrap_or(Subject::DEFAULT_INPUT);
        if stream.is_empty() || stream.contains(['{', '}', '*', '>']) {
            return Err(Error::config(format_args!(
                "`subject` is {stream:?}; a Redis input reads one stream, so give its exact name"
            )));
        }
        if consumer_name.is_empty() {
            return Err(Error::config("a Redis input needs a name for its consumer group"));
        }
        Ok(RedisInput {
            server: Server::new(endpoint)?,
            stream: stream.to_owned(),
            group: consumer_name.to_owned(),
            consumer: format!("counterfoil-{}", uuid::Uuid::now_v7()),
            takeover_ms: TAKEOVER_MS,
            max_entries: BATCH_ENTRIES,
            received: Vec::new(),
        })
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let query = async {
            let mut lease = self.server.lease().await?;
            let reply = command.query_async(lease.commands()).await?;
            lease.release();
            Ok(reply)
        };
        let reply = within(REPLY_TIMEOUT, query).await;
        reply.map_err(|error| Error::new(ErrorKind::Transport, self.server.explain(&error)))
    }

    async fn read(&self, max_entries: usize) -> Result<Read> {
        let mut script = cmd("EVAL");
        script.arg((READ, 1, &self.stream, &self.group, &self.consumer));
        script.arg((self.takeover_ms, max_entries, BATCH_BYTES));
        let (last_delivered, pending, entries) = self.query(&script).await?;
        Ok(Read { last_delivered, pending, entries })
    }

    /// Whether the stream goes on after `id`. It takes nothing from the group.
    async fn has_more(&self, id: &str, wait_ms: Option<u64>) -> Result<bool> {
        let mut peek = cmd("XREAD");
        peek.arg(wait_ms.map(|ms| ("BLOCK", ms))).arg(("COUNT", 1, "STREAMS", &self.stream, id));
        Ok(self.query::<Value>(&peek).await? != Value::Nil)
    }

    fn decode(&self, id: &str, fields: &[Bytes]) -> Result<Vec<Received>, Unreadable> {
        let unreadable = |problem: &str| format!("entry {id} of stream {} {problem}", self.stream);
        if fields.is_empty() {
            let reason = unreadable("was trimmed or deleted before it was acknowledged");
            return Err(Unreadable { reason, ..Unreadable::default() });
        }
        let (pairs, _) = fields.as_chunks();
        let data = pairs.iter().position(|[name, _]| name == DATA);
        let body = data.map(|index| pairs[index][1].clone()).unwrap_or_default();
        let others = pairs.iter().enumerate().filter(|&(index, _)| Some(index) != data);
        let headers: Option<Vec<_>> = (others.clone())
            .map(|(_, [name, value])| str::from_utf8(name).ok().zip(str::from_utf8(value).ok()))
            .collect();
        match headers {
            Some(headers) => Ok(FIELDS.unpack(&headers, body)),
            None => {
                let text = |bytes: &Bytes| bytes.escape_ascii().to_string();
                let headers = others.map(|(_, [name, value])| (text(name), text(value))).collect();
                Err(Unreadable {
                    reason: unreadable("has a field that is not UTF-8"),
                    headers,
                    body,
                })
            }
        }
    }
}

impl Input for RedisInput {
    async fn receive(&mut self) -> Result<Vec<Received>> {
        self.received.clear();
        let mut read = self.read(self.max_entries).await?;
        if read.entries.is_empty() && self.has_more(&read.last_delivered, Some(WAIT_MS)).await? {
            read = self.read(self.max_entries).await?;
        }
        // The entries that find no room stay pending, and so lead the next batch.
        let (mut batch, mut entries) = (Vec::new(), read.entries.into_iter());
        while batch.len() < BATCH_EVENTS
            && let Some((id, fields)) = entries.next()
        {
            batch.extend(self.decode(&id, &fields).unwrap_or_else(|entry| vec![Err(entry)]));
            self.received.push(id);
        }
        match batch.len() {
            // A pack may be empty, and a reader does not acknowledge nothing.
            0 => self.acknowledge().await?,
            events => {
                self.max_entries =
                    (BATCH_EVENTS * self.received.len()).div_ceil(events).min(BATCH_ENTRIES);
            }
        }
        Ok(batch)
    }

    async fn acknowledge(&mut self) -> Result<()> {
        if !self.received.is_empty() {
            self.query::<u64>(cmd("XACK").arg((&self.stream, &self.group, &self.received))).await?;
            self.received.clear();
        }
        Ok(())
    }

    async fn rewind(&mut self) -> Result<()> {
        // For good: a replaced reader may wake later and take a batch, which must not be passed over.
        self.takeover_ms = 0;
        self.received.clear();
        Ok(())
    }

    async fn is_drained(&mut self) -> Result<bool> {
        let group = self.read(0).await?;
        Ok(group.pending == 0 && !self.has_more(&group.last_delivered, None).await?)
    }

    async fn examine(&mut self) -> Vec<Finding> {
        super::examine::input(&self.server, &self.stream).await
    }
}
