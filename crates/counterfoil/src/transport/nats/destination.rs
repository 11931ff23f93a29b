//! Publishes events to JetStream, a whole batch at a time, and reads its acknowledgements.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, HeaderName};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::connection::{ApiError, Connection, Failure, Request};
use super::server::Servers;
use super::{BINDING, stream, subjects};
use crate::doctor::Finding;
use crate::transport::pack::{Packer, Parcel};
use crate::transport::{Capacity, Delivery, Destination, Endpoint, Outcome, Subject, Traffic};
use crate::{Error, Message, Result};

/// A refused connection costs the server nothing, so its return can be noticed at once.
const RECONNECT_DELAY: Duration = Duration::from_millis(50);

/// More than a pack's headers take.
const PACK_HEADER_BYTES: usize = 128;

const MESSAGE_TOO_LARGE: u32 = 10054;
const HEADERS_TOO_LARGE: u32 = 10097;

/// Delivers events to a JetStream stream, and makes the stream if it is missing.
///
/// ```
/// use counterfoil::transport::{Endpoint, NatsDestination};
///
/// let endpoint = Endpoint::new("nats://localhost:4222").subject("events.{type}");
/// let destination = NatsDestination::new(&endpoint)?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
pub struct NatsDestination {
    servers: Servers,
    subject: Subject,
    /// What the stream should take, if one pattern can say it.
    pattern: Option<String>,
    packer: Packer,
    last_attempt: Mutex<Option<Attempt>>,
}

/// An attempt to connect.
struct Attempt {
    result: Result<Arc<Connection>, Failure>,
    ended: Instant,
}

impl NatsDestination {
    /// Checks the settings. It connects when it first sends.
    ///
    /// The subject defaults to `counterfoil.{topic}`.
    pub fn new(endpoint: &Endpoint) -> Result<NatsDestination> {
        endpoint.allow_only("NATS", &["subject", "pack", "tls", "credentials"])?;
        let packer = Packer::new(endpoint)?;
        let template = endpoint.subject.as_deref().unwrap_or(Subject::DEFAULT);
        let subject = Subject::new(template)?;
        if let Some(fault) = subjects::fault(&subject.with("type", "topic")) {
            return Err(Error::config(format_args!(
                "`subject` {template:?} {fault}; write one such as \"events.{{type}}\""
            )));
        }
        let (servers, pattern) = (Servers::new(endpoint)?, subjects::of_template(template));
        Ok(NatsDestination { servers, subject, pattern, packer, last_attempt: Mutex::default() })
    }

    async fn connection(&self) -> Result<Arc<Connection>, Failure> {
        let asked = Instant::now();
        let mut last = self.last_attempt.lock().await;
        let attempt = last.take().filter(|attempt| match &attempt.result {
            Ok(connection) => !connection.is_broken(),
            // Batches that queued behind a failed attempt share its answer.
            Err(_) => attempt.ended > asked,
        });
        let attempt = match attempt {
            Some(attempt) => attempt,
            None => Attempt { result: self.connect().await, ended: Instant::now() },
        };
        last.insert(attempt).result.clone()
    }

    async fn connect(&self) -> Result<Arc<Connection>, Failure> {
        let connection = Connection::open(&self.servers).await?;
        stream::prepare(&connection, self.pattern.as_deref()).await?;
        Ok(Arc::new(connection))
    }

    fn subject_of(&self, message: &Message) -> Result<async_nats::Subject, String> {
        let subject = self.subject.of(message);
        match subjects::fault(&subject) {
            Some(fault) => {
                Err(format!("with its type or topic filled in, the NATS subject {fault}"))
            }
            None => Ok(subject.into_owned().into()),
        }
    }

    /// The message for a parcel, or why the server would not survive it.
    fn request(
        subject: async_nats::Subject,
        parcel: &Parcel<'_>,
        max_payload: usize,
    ) -> Result<Request, String> {
        let body = parcel.body().cloned().unwrap_or_default();
        let key = parcel.key();
        let line = |name: &str, value: &str| name.len() + ": \r\n".len() + value.len();
        let mut bytes = "NATS/1.0\r\n\r\n".len() + line("Nats-Msg-Id", &key) + body.len();
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, key);
        for (name, value) in parcel.headers(&BINDING) {
            bytes += line(&name, &value);
            match name {
                Cow::Borrowed(name) => {
                    headers.insert(HeaderName::from_static(name), value.into_owned())
                }
                Cow::Owned(name) => headers.insert(name, value.into_owned()),
            }
        }
        if bytes > max_payload {
            return Err(format!(
                "it takes {bytes} bytes, and the NATS server's max_payload is {max_payload}"
            ));
        }
        Ok(Request { subject, headers, body })
    }

    /// Publishes the parcels at `indexes` and sets their outcomes. Returns those that found no stream.
    async fn publish(
        &self,
        connection: &Connection,
        parcels: &[Parcel<'_>],
        indexes: Vec<usize>,
        outcomes: &mut [Outcome],
    ) -> Vec<usize> {
        let max_payload = connection.max_payload();
        let (parts_of, mut last) = (self.subject.parts(), None);
        let mut sent = Vec::with_capacity(indexes.len());
        let requests = indexes.into_iter().filter_map(|index| {
            // Neighbours mostly share their subject.
            let (parcel, parts) = (&parcels[index], parts_of(parcels[index].first()));
            last.take_if(|(last_parts, _)| *last_parts != parts);
            let (_, subject) = last.get_or_insert_with(|| (parts, self.subject_of(parcel.first())));
            let request =
                subject.clone().and_then(|subject| Self::request(subject, parcel, max_payload));
            let request = request.map_err(|reason| outcomes[index] = Outcome::Reject { reason });
            request.ok().inspect(|_| sent.push(index))
        });
        let answers = connection.exchange(requests, acknowledgement).await;
        let mut strays = Vec::new();
        for (index, answer) in sent.into_iter().zip(answers) {
            match &answer {
                Err(Failure::NoResponders) => strays.push(index),
                Err(failure) if failure.code() == Some(MESSAGE_TOO_LARGE) => {
                    self.packer.too_large(&parcels[index]);
                }
                _ => {}
            }
            outcomes[index] =
                answer.map_or_else(|failure| outcome(&failure), |()| Outcome::Delivered);
        }
        strays
    }

    /// Makes a stream for these subjects: by our pattern, or one by one where that
    /// would overlap a stream of someone else's.
    async fn provide(
        &self,
        connection: &Connection,
        wanted: BTreeSet<Cow<'_, str>>,
    ) -> Result<(), Failure> {
        for subject in self.pattern.as_deref().into_iter().chain(wanted.iter().map(|s| &**s)) {
            stream::ensure(connection, subject).await?;
        }
        Ok(())
    }

    async fn carry(&self, connection: &Connection, parcels: Vec<Parcel<'_>>) -> Vec<Outcome> {
        let mut unfinished = Unfinished(Some(connection));
        let mut outcomes = vec![Outcome::unavailable(""); parcels.len()];
        let all = (0..parcels.len()).collect();
        let strays = self.publish(connection, &parcels, all, &mut outcomes).await;
        if !strays.is_empty() {
            let wanted =
                strays.iter().map(|&index| self.subject.of(parcels[index].first())).collect();
            match self.provide(connection, wanted).await {
                Ok(()) => drop(self.publish(connection, &parcels, strays, &mut outcomes).await),
                Err(failure) => {
                    let reason = format!(
                        "no stream answers on the subject, and none could be made: {failure}"
                    );
                    strays
                        .iter()
                        .for_each(|&index| outcomes[index] = Outcome::unavailable(&reason));
                }
            }
        }
        unfinished.0 = None;
        outcomes
    }
}

impl Destination for NatsDestination {
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        let connection = match self.connection().await {
            Ok(connection) => connection,
            Err(failure) => return vec![outcome(&failure); batch.len()],
        };
        let max_bytes = connection.max_payload().saturating_sub(PACK_HEADER_BYTES);
        let carry = |parcels| self.carry(&connection, parcels);
        self.packer.send(batch, max_bytes, self.subject.parts(), carry).await
    }

    fn capacity(&self) -> Capacity {
        self.packer.broker_capacity(500)
    }

    async fn examine(&self, traffic: &Traffic) -> Vec<Finding> {
        super::examine::destination(&self.servers, &self.subject, traffic).await
    }
}

/// Gives up the connection of a `send` that the relay drops at its timeout.
struct Unfinished<'a>(Option<&'a Connection>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.map(Connection::abandon);
    }
}

/// Reads JetStream's answer to a publish. Any other reply is some subscriber's.
fn acknowledgement(body: &[u8]) -> Option<Result<(), Failure>> {
    #[derive(Deserialize)]
    struct Answer<'a> {
        #[serde(borrow, default)]
        stream: Cow<'a, str>,
        #[serde(default)]
        seq: u64,
        error: Option<ApiError>,
    }
    let answer: Answer = serde_json::from_slice(body).ok()?;
    match answer.error {
        Some(error) => (error.err_code != 0).then_some(Err(Failure::Api(error))),
        None => (!answer.stream.is_empty() && answer.seq > 0).then_some(Ok(())),
    }
}

fn outcome(failure: &Failure) -> Outcome {
    match (failure, failure.code()) {
        (_, Some(MESSAGE_TOO_LARGE | HEADERS_TOO_LARGE)) => Outcome::reject(failure),
        (Failure::Unreachable(_), _) => {
            Outcome::Unavailable { reason: failure.to_string(), delay: Some(RECONNECT_DELAY) }
        }
        _ => Outcome::unavailable(failure),
    }
}
