//! From a URL in the config to the transport that it names.

use std::pin::Pin;

use anyhow::{Context, Result};
use counterfoil::relay::{Confirm, Relay, Settings};
use counterfoil::trail::{Consumer, Trail};
use counterfoil::transport::{self, Delivery, Destination, Endpoint, Outcome};
use counterfoil::{Database, Error, ErrorKind};
use secrecy::ExposeSecret;
use tokio_util::sync::CancellationToken;

use crate::config::{self, Config};

/// The name of the trail's durable consumer or consumer group. Every trail process shares it.
pub(crate) const TRAIL_READER: &str = "counterfoil-trail";

/// The URL schemes of each cargo feature.
const SCHEMES: [(&str, &[&str]); 6] = [
    ("nats", &["nats", "tls"]),
    ("redis", &["redis", "rediss"]),
    ("kafka", &["kafka", "kafkas"]),
    ("amqp", &["amqp", "amqps"]),
    ("webhook", &["http", "https"]),
    ("file", &["file"]),
];

pub(crate) fn is_trail(url: &str) -> bool {
    url.trim().eq_ignore_ascii_case("trail:")
}

pub(crate) fn feature(endpoint: &Endpoint) -> Option<&'static str> {
    let (scheme, _) = endpoint.url.expose_secret().split_once(':')?;
    SCHEMES
        .iter()
        .find(|(_, schemes)| schemes.iter().any(|known| known.eq_ignore_ascii_case(scheme)))
        .map(|&(feature, _)| feature)
}

fn not_built(feature: &str) -> Error {
    Error::new(
        ErrorKind::Config,
        format_args!(
            "`url` needs {feature}, which this build lacks; install with `--features {feature}`"
        ),
    )
}

/// The config's relay, with its destinations. Nothing is connected to yet.
pub(crate) fn relay(
    config: &Config,
    database: &Database,
    trail: Option<&Database>,
) -> Result<Relay> {
    let relay = config.retention.into_iter().fold(Relay::new(database), Relay::retention);
    config.destinations.iter().try_fold(relay, |relay, (name, destination)| {
        add_destination(relay, name, destination, trail)
            .with_context(|| format!("[destinations.{name}]"))
    })
}

pub(crate) fn add_destination(
    relay: Relay,
    name: &str,
    destination: &config::Destination,
    trail: Option<&Database>,
) -> Result<Relay, Error> {
    let confirm =
        destination.confirm.as_ref().map(|confirm| confirmation(confirm, trail)).transpose()?;
    let (settings, endpoint) =
        (Settings { confirm, ..destination.settings() }, &destination.endpoint());
    if let Some(trail) = trail.filter(|_| is_trail(&destination.url)) {
        endpoint.allow_only("trail:", &[])?;
        return relay.destination(name, settings, Trail::new(trail));
    }
    match feature(endpoint) {
        #[cfg(feature = "nats")]
        Some("nats") => {
            relay.destination(name, settings, transport::NatsDestination::new(endpoint)?)
        }
        #[cfg(feature = "redis")]
        Some("redis") => {
            relay.destination(name, settings, transport::RedisDestination::new(endpoint)?)
        }
        #[cfg(feature = "kafka")]
        Some("kafka") => {
            relay.destination(name, settings, transport::KafkaDestination::new(endpoint)?)
        }
        #[cfg(feature = "amqp")]
        Some("amqp") => {
            relay.destination(name, settings, transport::AmqpDestination::new(endpoint)?)
        }
        #[cfg(feature = "webhook")]
        Some("webhook") => {
            relay.destination(name, settings, transport::WebhookDestination::new(endpoint)?)
        }
        #[cfg(feature = "file")]
        Some("file") => {
            relay.destination(name, settings, transport::FileDestination::new(endpoint)?)
        }
        Some(feature) => Err(not_built(feature)),
        None => Err(Error::new(
            ErrorKind::Config,
            "`url` must start with nats://, redis://, kafka://, amqp://, http://, https:// or file:, or be trail:",
        )),
    }
}

fn confirmation(confirm: &config::Confirm, trail: Option<&Database>) -> Result<Confirm, Error> {
    match (confirm, trail) {
        (config::Confirm::Url(url), Some(trail)) if is_trail(url) => {
            Ok(Confirm::with(Trail::new(trail)))
        }
        (config::Confirm::Url(_), _) => Err(Error::new(
            ErrorKind::Config,
            r#"`confirm` must be "trail:", or { url = "https://…", token = "…" }"#,
        )),
        #[cfg(feature = "webhook")]
        (config::Confirm::Remote(remote), _) => {
            transport::RemoteTrail::new(&remote.endpoint()).map(Confirm::with).map_err(|error| {
                // The library takes the token as an option, and the config as a key of `confirm`.
                let problem = error.to_string().replace("`options.token`", "`confirm.token`");
                Error::new(error.kind(), format_args!("`confirm`: {problem}"))
            })
        }
        #[cfg(not(feature = "webhook"))]
        (config::Confirm::Remote(remote), _) => remote
            .endpoint()
            .allow_only("a remote trail", &["tls", "options.token"])
            .and(Err(not_built("webhook"))),
    }
}

/// The outbox, for commands that send nothing and so need no destination's certificates or secrets.
pub(crate) fn outbox(config: &Config, database: &Database) -> Result<counterfoil::outbox::Outbox> {
    let relay =
        config.destinations.iter().try_fold(Relay::new(database), |relay, (name, destination)| {
            relay
                .destination(name, destination.settings(), Nowhere)
                .with_context(|| format!("[destinations.{name}]"))
        });
    Ok(relay?.outbox().by_default(config.is_default))
}

struct Nowhere;

impl Destination for Nowhere {
    async fn send(&self, batch: &[Delivery]) -> Vec<Outcome> {
        vec![Outcome::unavailable("this command delivers nothing"); batch.len()]
    }
}

/// Makes the input that an endpoint names, and evaluates `$body` with it. Each broker's is a type of its own.
macro_rules! with_input {
    ($endpoint:expr, |$input:pat_param| $body:expr) => {{
        use $crate::wiring::{TRAIL_READER, feature, no_input};
        let endpoint = $endpoint;
        match feature(endpoint) {
            #[cfg(feature = "nats")]
            Some("nats") => {
                counterfoil::transport::NatsInput::new(endpoint, TRAIL_READER).map(|$input| $body)
            }
            #[cfg(feature = "redis")]
            Some("redis") => {
                counterfoil::transport::RedisInput::new(endpoint, TRAIL_READER).map(|$input| $body)
            }
            #[cfg(feature = "kafka")]
            Some("kafka") => {
                counterfoil::transport::KafkaInput::new(endpoint, TRAIL_READER).map(|$input| $body)
            }
            other => Err(no_input(other)),
        }
    }};
}
pub(crate) use with_input;

pub(crate) fn no_input(feature: Option<&str>) -> Error {
    match feature {
        Some(feature @ ("nats" | "redis" | "kafka")) => not_built(feature),
        _ => Error::new(ErrorKind::Config, "`url` must start with nats://, redis:// or kafka://"),
    }
}

/// A trail's consumer, ready to run until `stop`, or after `finish` until its input is drained.
pub(crate) type Reading = Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>;

pub(crate) fn inputs(
    config: &Config,
    trail: &Trail,
    stop: &CancellationToken,
    finish: &CancellationToken,
) -> Result<Vec<Reading>> {
    let readings = config.inputs.iter().map(|(name, input)| {
        let reading = with_input!(&input.endpoint(), |reader| {
            let consumer = trail.consumer(name, reader).sources(&input.sources);
            reading(consumer, stop.clone(), finish.clone())
        });
        reading.with_context(|| format!("[trail.inputs.{name}]"))
    });
    readings.collect()
}

fn reading(
    mut consumer: Consumer<impl transport::Input>,
    stop: CancellationToken,
    finish: CancellationToken,
) -> Reading {
    Box::pin(async move {
        consumer
            .run(async {
                stop.run_until_cancelled(finish.cancelled()).await;
            })
            .await?;
        consumer.run_until_idle(stop.cancelled()).await
    })
}
