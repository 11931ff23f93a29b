//! How to reach a broker: the settings that all transports share.

use std::collections::BTreeMap;
use std::path::PathBuf;

use secrecy::SecretString;
use serde::Deserialize;

use crate::{Error, Result};

/// Where a broker is and how to sign in. A transport refuses a setting that it cannot honour.
///
/// ```
/// use counterfoil::transport::Endpoint;
///
/// let endpoint = Endpoint::new("nats://app:hunter2@localhost:4222").subject("audit.events");
/// assert!(!format!("{endpoint:?}").contains("hunter2"));
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Endpoint {
    /// The broker's URL, which may hold a user and a password.
    pub url: SecretString,
    /// The subject, stream, Kafka topic or routing key. A destination may use `{type}` and `{topic}`.
    pub subject: Option<String>,
    /// The message format that a destination writes.
    pub format: Format,
    /// The most events that a destination puts in one message, up to 10,000.
    pub pack: Option<usize>,
    /// Certificates, where the system's roots are not enough.
    pub tls: Tls,
    /// A file of credentials in the broker's own format.
    pub credentials: Option<PathBuf>,
    /// Webhook signing secrets. Each one signs, so that they can be rotated.
    pub secrets: Vec<SecretString>,
    /// Settings particular to one transport.
    pub options: BTreeMap<String, SecretString>,
}

impl Endpoint {
    /// An endpoint with only its URL set.
    pub fn new(url: impl Into<String>) -> Endpoint {
        Endpoint { url: url.into().into(), ..Endpoint::default() }
    }

    /// Sets the subject, stream, Kafka topic or routing key.
    pub fn subject(self, subject: impl Into<String>) -> Endpoint {
        Endpoint { subject: Some(subject.into()), ..self }
    }

    /// Puts up to this many events in one message, in the CloudEvents JSON batch format.
    ///
    /// NATS, Redis, Kafka and webhook destinations take it. Inputs read packs without it.
    pub fn pack(self, events: usize) -> Endpoint {
        Endpoint { pack: Some(events), ..self }
    }

    /// Sets one of the transport's own options.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<String>) -> Endpoint {
        self.options.insert(name.into(), value.into().into());
        self
    }

    /// Refuses every setting that is in use and not among those that a transport
    /// `takes`: `subject`, `format`, `pack`, `tls`, `credentials`, `secret`, and its options as `options.NAME`.
    /// `options.*` takes any option.
    pub fn allow_only(&self, transport: &str, takes: &[&str]) -> Result<()> {
        let settings = [
            ("subject", self.subject.is_some()),
            ("format", self.format != Format::default()),
            ("pack", self.pack.is_some()),
            ("tls", self.tls != Tls::default()),
            ("credentials", self.credentials.is_some()),
            ("secret", !self.secrets.is_empty()),
        ];
        let settings =
            settings.into_iter().filter(|(_, used)| *used).map(|(name, _)| name.to_owned());
        let options = self.options.keys().filter(|_| !takes.contains(&"options.*"));
        let mut used = settings.chain(options.map(|name| format!("options.{name}")));
        match used.find(|name| !takes.contains(&name.as_str())) {
            Some(name) if takes.is_empty() => {
                Err(Error::config(format_args!("{transport} takes no `{name}`; remove it")))
            }
            Some(name) => Err(Error::config(format_args!(
                "{transport} takes no `{name}`; it takes: {}",
                takes.join(", ")
            ))),
            None => Ok(()),
        }
    }
}

/// What a message looks like on the wire.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// CloudEvents 1.0 in binary mode.
    #[default]
    CloudEvents,
    /// What Debezium's outbox router sends.
    Debezium,
}

/// PEM files for TLS.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The certificate authority to trust.
    pub ca: Option<PathBuf>,
    /// The client's certificate chain.
    pub cert: Option<PathBuf>,
    /// The client's private key.
    pub key: Option<PathBuf>,
}

impl Tls {
    pub(super) fn check_pair(&self) -> Result<()> {
        if self.cert.is_some() != self.key.is_some() {
            return Err(Error::config("`tls.cert` and `tls.key` go together; set both or neither"));
        }
        Ok(())
    }
}
