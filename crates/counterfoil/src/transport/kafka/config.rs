//! Turns an endpoint into the librdkafka settings that all its clients share.

use percent_encoding::percent_decode_str;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use secrecy::ExposeSecret;

use crate::transport::debezium::Debezium;
use crate::transport::{Endpoint, Tls};
use crate::{Error, Result};

/// Only named options pass, because librdkafka has many ways, and aliases, to weaken a promise.
const SHARED: [&str; 6] = [
    "subject",
    "tls",
    "options.broker.address.family",
    "options.client.id",
    "options.sasl.mechanism",
    "options.ssl.key.password",
];
const MECHANISMS: [&str; 3] = ["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"];

/// The settings for `endpoint`, which may use the shared ones and those that the caller `takes`.
pub(super) fn client_config(
    endpoint: &Endpoint,
    transport: &str,
    takes: &[&str],
) -> Result<ClientConfig> {
    endpoint.allow_only(transport, &[&SHARED, takes].concat())?;
    let url = Url::parse(endpoint.url.expose_secret()).ok_or_else(|| {
        Error::config(
            "a Kafka `url` is kafka:// or kafkas://, an optional USER:PASSWORD@, \
             then HOST:PORT for each broker with commas between",
        )
    })?;
    let mut config = ClientConfig::new();
    config
        .set_log_level(RDKafkaLogLevel::Warning)
        .set("bootstrap.servers", url.brokers)
        .set("client.id", "counterfoil")
        // The broker would create a topic with its own defaults, which drop unread events.
        .set("allow.auto.create.topics", "false")
        .set("enable.metrics.push", "false")
        .set("reconnect.backoff.max.ms", "1000")
        .set("socket.keepalive.enable", "true");
    let protocol = match (url.login.is_some(), url.tls || endpoint.tls != Tls::default()) {
        (false, false) => "plaintext",
        (false, true) => "ssl",
        (true, false) => "sasl_plaintext",
        (true, true) => "sasl_ssl",
    };
    config.set("security.protocol", protocol);
    set_certificates(&mut config, &endpoint.tls)?;
    if let Some((user, password)) = url.login {
        config.set("sasl.username", user).set("sasl.password", password);
        config.set("sasl.mechanism", MECHANISMS[0]);
    }
    for (name, value) in &endpoint.options {
        if !Debezium::OPTIONS.contains(&format!("options.{name}").as_str()) {
            config.set(name, value.expose_secret());
        }
    }
    check(&config)?;
    Ok(config)
}

fn set_certificates(config: &mut ClientConfig, tls: &Tls) -> Result<()> {
    tls.check_pair()?;
    for (name, path) in [("ca", &tls.ca), ("certificate", &tls.cert), ("key", &tls.key)] {
        if let Some(path) = path {
            config.set(format!("ssl.{name}.location"), path.to_string_lossy());
        }
    }
    Ok(())
}

fn check(config: &ClientConfig) -> Result<()> {
    if let Some(mechanism) = config.get("sasl.mechanism") {
        if !MECHANISMS.contains(&mechanism) {
            let all = MECHANISMS.join(", ");
            return Err(Error::config(format_args!("`options.sasl.mechanism` is one of: {all}")));
        }
        if config.get("sasl.username").is_none() {
            return Err(Error::config(
                "`options.sasl.mechanism` needs USER:PASSWORD@ in the `url`",
            ));
        }
    }
    match config.create_native_config() {
        Ok(_) => Ok(()),
        // The error's own text ends with the value, which may be a secret.
        Err(KafkaError::ClientConfig(_, rule, name, _)) => {
            Err(Error::config(format_args!("`options.{name}` is wrong: {rule}")))
        }
        Err(_) => Err(Error::config("a Kafka setting holds a NUL character; remove it")),
    }
}

/// A URL with a list of hosts, which a general parser refuses.
struct Url<'a> {
    tls: bool,
    login: Option<(String, String)>,
    brokers: &'a str,
}

impl Url<'_> {
    fn parse(url: &str) -> Option<Url<'_>> {
        let (tls, rest) = match url.split_once("://")? {
            ("kafka", rest) => (false, rest),
            ("kafkas", rest) => (true, rest),
            _ => return None,
        };
        let decode = |text| {
            let text = percent_decode_str(text).decode_utf8().ok()?;
            (!text.is_empty()).then(|| text.into_owned())
        };
        let (login, brokers) = match rest.rsplit_once('@') {
            Some((login, brokers)) => {
                let (user, password) = login.split_once(':')?;
                (Some((decode(user)?, decode(password)?)), brokers)
            }
            None => (None, rest),
        };
        let brokers = brokers.strip_suffix('/').unwrap_or(brokers);
        let is_broker = |broker: &str| {
            !broker.contains(['/', '?', '#'])
                && url::Url::parse(&format!("kafka://{broker}")).is_ok_and(|url| url.has_host())
        };
        brokers.split(',').all(is_broker).then_some(Url { tls, login, brokers })
    }
}
