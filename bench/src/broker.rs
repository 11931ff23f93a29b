//! What has arrived at JetStream or Redis, and when.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::jetstream::consumer::push::OrderedConfig;
use async_nats::jetstream::{self, stream};
use futures_util::StreamExt;
use redis::aio::MultiplexedConnection;
use serde::Deserialize;
use tokio::time::timeout;

use crate::backlog::Ids;
use crate::rig::{PATIENCE, SUBJECT};

const STREAM: &str = "BENCH";

type Entries = Vec<(String, HashMap<String, String>)>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Broker {
    JetStream,
    Redis,
}

/// The stream that every contender sends to.
pub(crate) enum Stream {
    JetStream(async_nats::Client, Box<stream::Stream>),
    Redis(MultiplexedConnection),
}

pub(crate) async fn redis(url: &str) -> Result<MultiplexedConnection> {
    let config = redis::AsyncConnectionConfig::new().set_response_timeout(Some(PATIENCE));
    Ok(redis::Client::open(url)?.get_multiplexed_async_connection_with_config(&config).await?)
}

impl Stream {
    /// Opens the stream, and makes it if it is missing.
    pub(crate) async fn open(url: &str) -> Result<Stream> {
        if url.starts_with("redis:") {
            return Ok(Stream::Redis(redis(url).await?));
        }
        let (name, subjects) = (STREAM.into(), vec![SUBJECT.into()]);
        let config = stream::Config { name, subjects, ..Default::default() };
        let client = async_nats::connect(url).await?;
        let mut context = jetstream::new(client.clone());
        context.set_timeout(PATIENCE);
        Ok(Stream::JetStream(client, Box::new(context.get_or_create_stream(config).await?)))
    }

    /// Deletes a JetStream stream, and with it the ids that it remembers.
    pub(crate) async fn delete(url: &str) -> Result<()> {
        let mut context = jetstream::new(async_nats::connect(url).await?);
        context.set_timeout(PATIENCE);
        Ok(context.delete_stream(STREAM).await.map(drop)?)
    }

    /// The number of messages, and the Unix time at which the broker stored the last.
    pub(crate) async fn state(&mut self) -> Result<(usize, Duration)> {
        match self {
            Stream::JetStream(_, stream) => {
                let state = &stream.info().await?.state;
                let last = state.last_timestamp.unix_timestamp_nanos().max(0);
                Ok((state.messages as usize, Duration::from_nanos(last as u64)))
            }
            Stream::Redis(connection) => {
                let mut look = redis::pipe();
                look.cmd("XLEN").arg(SUBJECT);
                look.cmd("XREVRANGE").arg(&[SUBJECT, "+", "-", "COUNT", "1"]);
                let (count, last): (usize, Entries) = look.query_async(connection).await?;
                let last = last.first().and_then(|(id, _)| id.split('-').next()?.parse().ok());
                Ok((count, Duration::from_millis(last.unwrap_or(0))))
            }
        }
    }

    /// Reads the whole stream for its events' ids.
    pub(crate) async fn ids(&mut self, packed: bool) -> Result<Ids> {
        let (messages, mut ids) = (self.state().await?.0, Ids::default());
        match self {
            Stream::JetStream(client, stream) => {
                let (deliver_subject, headers_only) = (client.new_inbox(), !packed);
                let config = OrderedConfig { deliver_subject, headers_only, ..Default::default() };
                let mut reader = stream.create_consumer(config).await?.messages().await?;
                for _ in 0..messages {
                    let message =
                        timeout(PATIENCE, reader.next()).await?.context("no message")??;
                    let id = message.headers.as_ref().and_then(|headers| headers.get("ce-id"));
                    add(&mut ids, id.map(|id| id.as_str()), &message.payload)?;
                }
            }
            Stream::Redis(connection) => {
                let (mut from, page) = ("-".to_owned(), if packed { "10" } else { "5000" });
                loop {
                    let mut range = redis::cmd("XRANGE");
                    range.arg(&[SUBJECT, &from, "+", "COUNT", page]);
                    let entries: Entries = range.query_async(connection).await?;
                    for (_, fields) in &entries {
                        let data = fields.get("data").context("an entry has no data")?;
                        add(&mut ids, fields.get("id").map(String::as_str), data.as_bytes())?;
                    }
                    let Some((last, _)) = entries.last() else { break };
                    from = format!("({last}");
                }
            }
        }
        Ok(ids)
    }
}

/// A message with no id of its own is a pack.
fn add(ids: &mut Ids, id: Option<&str>, body: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Packed<'a> {
        id: &'a str,
    }
    match id {
        Some(id) => ids.add(id),
        None => serde_json::from_slice::<Vec<Packed>>(body)?.iter().try_for_each(|e| ids.add(e.id)),
    }
}
