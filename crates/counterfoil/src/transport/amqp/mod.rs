//! RabbitMQ: persistent, mandatory messages that count once the broker confirms them.

mod examine;
mod link;
mod publication;

use std::cmp::Reverse;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io, slice};

use lapin::ErrorKind::{IOError, ProtocolError};
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::types::ShortString;
use lapin::uri::{AMQPScheme, AMQPUri};
use rustls::ClientConfig;
use secrecy::ExposeSecret;

use self::link::Link;
use self::publication::{Publication, short};
use super::{Binding, Capacity, Delivery, Destination, Endpoint, Outcome, Subject, Traffic, tls};
use crate::doctor::Finding;
use crate::sync::lock;
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_DELAY: Duration = Duration::from_millis(50);
/// How long an event waits for its queue while other events flow.
const QUEUE_DELAY: Duration = Duration::from_secs(5);
const HEARTBEAT_SECONDS: u16 = 5;
/// No broker's size limit is expected to be lower than this.
const SMALL_BODY_BYTES: usize = 4096;

/// Publishes each event to RabbitMQ at an `amqp://` or `amqps://` URL.
///
/// The `subject` is the routing key, `counterfoil.{topic}` by default, on the
/// exchange `options.exchange` or else the default exchange. An event is delivered
/// once the broker has routed it to a queue and confirmed it. Nothing is declared.
///
/// ```
/// use counterfoil::transport::{AmqpDestination, Endpoint};
///
/// let endpoint = Endpoint::new("amqp://localhost").subject("{type}").option("exchange", "events");
/// let destination = AmqpDestination::new(&endpoint)?;
/// # Ok::<(), counterfoil::Error>(())
/// ```
pub struct AmqpDestination {
    uri: AMQPUri,
    tls: Arc<ClientConfig>,
    exchange: ShortString,
    subject: Subject,
    key_per_type: bool,
    /// A `send` takes a link out, so one that is dropped on a silent connection closes it.
    idle: Mutex<Vec<Link>>,
}

impl AmqpDestination {
    /// How a message's headers carry an event. A consumer can decode with it, after
    /// adding the content type property to the headers as `content-type`.
    pub const BINDING: Binding = Binding {
        prefix: "cloudEvents_",
        content_type: "content-type",
        escapes: false,
        reserved: &[
            "bcc",
            "cc",
            "cloudevents:*",
            "x-acquired-count",
            "x-death",
            "x-delivery-count",
            "x-first-death-*",
            "x-last-death-*",
            "x-received-from",
            "x-shovelled*",
            "x-stream-offset",
        ],
    };

    /// Checks the settings and reads the certificates. It does not connect.
    pub fn new(endpoint: &Endpoint) -> Result<AmqpDestination> {
        endpoint.allow_only("RabbitMQ", &["subject", "tls", "options.exchange"])?;
        let mut uri: AMQPUri = endpoint.url.expose_secret().parse().map_err(|error| {
            Error::config(format_args!("`url` is not an amqp:// or amqps:// URL: {error}"))
        })?;
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        // A URL that ends in a slash names the empty virtual host, which nobody means.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        let template = endpoint.subject.as_deref().unwrap_or(Subject::DEFAULT);
        let subject = Subject::new(template)?;
        short("`subject`", &subject.with("", "")).map_err(Error::config)?;
        let exchange = endpoint.options.get("exchange").map_or("", |name| name.expose_secret());
        Ok(AmqpDestination {
            tls: Arc::new(tls::client_config(&endpoint.tls, uri.scheme == AMQPScheme::AMQPS)?),
            exchange: short("`options.exchange`", exchange).map_err(Error::config)?,
            uri,
            subject,
            key_per_type: template.contains("{type}"),
            idle: Mutex::default(),
        })
    }

    async fn link(&self) -> lapin::Result<Link> {
        if let Some(link) = std::iter::from_fn(|| lock(&self.idle).pop()).find(Link::is_open) {
            return Ok(link);
        }
        let limit = self.uri.query.connection_timeout().unwrap_or(CONNECT_TIMEOUT);
        let connect = Link::connect(self.uri.clone(), self.tls.clone());
        tokio::time::timeout(limit, connect).await.map_err(io::Error::from)?
    }

    async fn publish(&self, link: &mut Link, batch: &[Publication]) -> Vec<Outcome> {
        match link.publish(&self.exchange, batch).await {
            Ok(outcomes) => return outcomes,
            Err(error) => match outcome_of(&error) {
                outage @ Outcome::Unavailable { .. } => return vec![outage; batch.len()],
                outcome if batch.len() == 1 => return vec![outcome],
                _ => {}
            },
        }
        // The broker closed the channel over one message without saying which.
        let mut outcomes = Vec::with_capacity(batch.len());
        for publication in batch {
            if let Some(outage @ Outcome::Unavailable { .. }) = outcomes.last().cloned() {
                outcomes.resize(batch.len(), outage);
                break;
            }
            let alone = link.publish(&self.exchange, slice::from_ref(publication)).await;
            outcomes.extend(alone.unwrap_or_else(|error| vec![outcome_of(&error)]));
        }
        outcomes
    }

    /// A queue that is full or has failed is no fault of an event, so it costs no attempt.
    /// Nor does a routing key that leads nowhere, unless the event's type made it.
    fn excuse(&self, outcome: Outcome, others_flow: bool) -> Outcome {
        let reason = match outcome {
            Outcome::Defer { reason, .. } => reason,
            Outcome::Retry { reason, .. } if !self.key_per_type => reason,
            outcome => return outcome,
        };
        match others_flow {
            true => Outcome::Defer { reason, delay: Some(QUEUE_DELAY) },
            false => Outcome::unavailable(reason),
        }
    }
}

impl Destination for AmqpDestination {
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        let mut link = match self.link().await {
            Ok(link) => link,
            Err(error) => return vec![outage(&error); batch.len()],
        };
        let mut answers = Vec::with_capacity(batch.len());
        let mut legal = Vec::with_capacity(batch.len());
        for (index, delivery) in batch.iter().enumerate() {
            match Publication::new(delivery, &self.subject, link.frame_max()) {
                Ok(publication) => legal.push((index, publication)),
                Err(reason) => answers.push((index, Outcome::reject(reason))),
            }
        }
        // The broker does not tell its size limit. With the largest first, it refuses an
        // oversize message before it has stored others, which would have to be sent twice.
        legal.sort_by_key(|(_, publication)| Reverse(publication.body.len().max(SMALL_BODY_BYTES)));
        let (indexes, publications): (Vec<_>, Vec<_>) = legal.into_iter().unzip();
        answers.extend(indexes.into_iter().zip(self.publish(&mut link, &publications).await));
        lock(&self.idle).push(link);
        answers.sort_by_key(|(index, _)| *index);
        let others_flow = answers.iter().any(|(_, outcome)| *outcome == Outcome::Delivered);
        answers.into_iter().map(|(_, outcome)| self.excuse(outcome, others_flow)).collect()
    }

    /// Each batch in flight has a connection of its own.
    fn capacity(&self) -> Capacity {
        Capacity { batch_size: 200, batches: 2, atomic: false }
    }

    async fn examine(&self, traffic: &Traffic) -> Vec<Finding> {
        examine::destination(self, traffic).await
    }
}

impl fmt::Debug for AmqpDestination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AmqpDestination")
            .field("host", &self.uri.authority.host)
            .field("exchange", &self.exchange)
            .field("subject", &self.subject)
            .finish_non_exhaustive()
    }
}

/// What an error means for a message that was published alone.
fn outcome_of(error: &lapin::Error) -> Outcome {
    let ProtocolError(refusal) = error.kind() else { return outage(error) };
    let text = refusal.get_message().as_str();
    match refusal.kind() {
        AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED) => {
            Outcome::reject(format_args!("RabbitMQ refused it: {text}"))
        }
        // Only the text tells a refused routing key from a refused exchange.
        AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) if text.contains("access to topic") => {
            Outcome::retry("RabbitMQ's topic permissions refuse its routing key")
        }
        _ => outage(error),
    }
}

fn outage(error: &lapin::Error) -> Outcome {
    let (cause, is_setting) = match error.kind() {
        ProtocolError(refusal) => {
            let shutdown = *refusal.kind() == AMQPErrorKind::Hard(AMQPHardError::CONNECTIONFORCED);
            (refusal.get_message().to_string(), !shutdown)
        }
        IOError(cause) => (cause.to_string(), cause.kind() == io::ErrorKind::InvalidData),
        _ => (error.to_string(), false),
    };
    // A wrong password, exchange or certificate is probed slowly, to spare the broker's log.
    let delay = (!is_setting).then_some(PROBE_DELAY);
    Outcome::Unavailable { reason: format!("cannot publish to RabbitMQ: {cause}"), delay }
}
