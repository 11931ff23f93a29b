//! Appends each batch to its streams in one round trip, and says what each reply means.

use std::collections::HashMap;
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Cmd, ErrorKind, Pipeline, RedisError, RedisResult, Value};

use super::server::Server;
use super::{DATA, FIELDS};
use crate::Result;
use crate::doctor::Finding;
use crate::transport::pack::{Packer, Parcel};
use crate::transport::{Capacity, Delivery, Destination, Endpoint, Outcome, Subject, Traffic};

/// A refused connection costs next to nothing, so probing often keeps recovery prompt.
const PROBE_DELAY: Duration = Duration::from_millis(50);

/// More than an entry's other fields take, with their framing.
const FIELDS_BYTES: usize = 64 * 1024;

/// No server can be set to refuse this much data.
const ALWAYS_FITS_BYTES: usize = 1024 * 1024 - FIELDS_BYTES;

/// Delivers events to Redis Streams. It never trims a stream.
///
/// ```
/// use counterfoil::transport::{Endpoint, RedisDestination};
///
/// let endpoint = Endpoint::new("redis://localhost:6379").subject("orders.{type}");
/// let destination = RedisDestination::new(&endpoint)?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
#[derive(Debug)]
pub struct RedisDestination {
    server: Server,
    stream: Subject,
    stream_per_type: bool,
    packer: Packer,
}

impl RedisDestination {
    /// Checks the settings, without connecting. The stream is `counterfoil.{topic}` by default.
    pub fn new(endpoint: &Endpoint) -> Result<RedisDestination> {
        endpoint.allow_only("Redis", &["subject", "pack", "tls"])?;
        let template = endpoint.subject.as_deref().unwrap_or(Subject::DEFAULT);
        Ok(RedisDestination {
            server: Server::new(endpoint)?,
            stream: Subject::new(template)?,
            stream_per_type: template.contains("{type}"),
            packer: Packer::new(endpoint)?,
        })
    }

    async fn carry(&self, parcels: Vec<Parcel<'_>>) -> Vec<Outcome> {
        self.append(&parcels).await.unwrap_or_else(|error| vec![self.outage(&error); parcels.len()])
    }

    async fn append(&self, parcels: &[Parcel<'_>]) -> RedisResult<Vec<Outcome>> {
        let mut lease = self.server.lease().await?;
        let mut limit = ALWAYS_FITS_BYTES;
        if parcels.iter().any(|parcel| size(parcel) > limit) {
            limit = size_limit(lease.commands()).await;
        }
        let mut pipeline = Pipeline::with_capacity(parcels.len());
        for parcel in parcels.iter().filter(|parcel| size(parcel) <= limit) {
            pipeline.add_command(self.xadd(parcel));
        }
        // One failed command does not stop the others, so each reply is judged alone.
        let replies = match pipeline.len() {
            0 => Vec::new(),
            count => lease.commands().req_packed_commands(&pipeline, 0, count).await?,
        };
        let mut replies = replies.into_iter();
        let outcomes = parcels.iter().map(|parcel| match size(parcel) {
            size if size > limit => Outcome::reject(format_args!(
                "its {size} bytes of data are more than the {limit} that Redis takes; raise \
                 proto-max-bulk-len and client-query-buffer-limit"
            )),
            _ => self.outcome(replies.next()),
        });
        let outcomes: Vec<_> = outcomes.collect();
        if !outcomes.iter().any(|outcome| matches!(outcome, Outcome::Unavailable { .. })) {
            lease.release();
        }
        Ok(outcomes)
    }

    fn xadd(&self, parcel: &Parcel<'_>) -> Cmd {
        let fields = parcel.headers(&FIELDS);
        let mut command = Cmd::with_capacity(5 + 2 * fields.len(), 512 + size(parcel));
        command.arg("XADD").arg(&*self.stream.of(parcel.first())).arg("*");
        for (name, value) in &fields {
            command.arg(name).arg(&**value);
        }
        if let Some(data) = parcel.body() {
            command.arg(DATA).arg(&data[..]);
        }
        command
    }

    fn outcome(&self, reply: Option<Value>) -> Outcome {
        match reply {
            Some(Value::BulkString(_)) => Outcome::Delivered,
            Some(Value::ServerError(error)) => {
                let about_key = error.code() == "WRONGTYPE"
                    || (error.code() == "NOPERM"
                        && error.details().is_some_and(|details| details.contains(" key")));
                if about_key && self.stream_per_type {
                    // Only this type's stream is out of order, so the others flow on.
                    Outcome::defer(self.server.explain(&error.into()))
                } else {
                    self.outage(&error.into())
                }
            }
            _ => Outcome::unavailable("Redis answered XADD with no entry id"),
        }
    }

    fn outage(&self, error: &RedisError) -> Outcome {
        // Knocking twenty times a second with bad credentials would flood the server's ACL log.
        let refused = error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "NOPERM"));
        let delay = (!refused).then_some(PROBE_DELAY);
        Outcome::Unavailable { reason: self.server.explain(error), delay }
    }
}

impl Destination for RedisDestination {
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        let carry = |parcels| self.carry(parcels);
        self.packer.send(batch, ALWAYS_FITS_BYTES, self.stream.parts(), carry).await
    }

    fn capacity(&self) -> Capacity {
        self.packer.broker_capacity(250)
    }

    async fn examine(&self, traffic: &Traffic) -> Vec<Finding> {
        super::examine::destination(&self.server, &self.stream, traffic).await
    }
}

fn size(parcel: &Parcel<'_>) -> usize {
    parcel.body().map_or(0, |data| data.len())
}

/// The most data that the server takes. It answers more by closing the connection,
/// which would look like an outage. A server that hides its settings is taken to have the defaults.
pub(super) async fn size_limit(connection: &mut MultiplexedConnection) -> usize {
    let mut limit = usize::MAX;
    for (name, overhead) in [("proto-max-bulk-len", 0), ("client-query-buffer-limit", FIELDS_BYTES)]
    {
        let reply = redis::cmd("CONFIG").arg("GET").arg(name).query_async(connection).await;
        let settings: HashMap<String, usize> = reply.unwrap_or_default();
        limit =
            settings.values().fold(limit, |limit, bytes| limit.min(bytes.saturating_sub(overhead)));
    }
    limit
}
