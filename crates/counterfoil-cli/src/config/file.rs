//! The keys of `counterfoil.toml`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use counterfoil::relay::{Settings, Start};
use counterfoil::transport::{Endpoint, Format, Tls};
use secrecy::SecretString;
use serde::Deserialize;

use crate::wiring::is_trail;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    pub(crate) database: Option<String>,
    pub(crate) source: Option<String>,
    pub(crate) default_topic: Option<String>,
    pub(crate) retention: Option<Span>,
    #[serde(default)]
    pub(crate) destinations: BTreeMap<String, Destination>,
    pub(crate) trail: Option<Trail>,
    pub(crate) http: Option<crate::http::Settings>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Destination {
    pub(crate) url: String,
    pub(crate) topics: Vec<String>,
    subject: Option<String>,
    #[serde(default)]
    format: Format,
    pack: Option<usize>,
    #[serde(default)]
    tls: Tls,
    credentials: Option<PathBuf>,
    secret: Option<Secrets>,
    #[serde(default)]
    options: BTreeMap<String, OptionValue>,
    #[serde(default, deserialize_with = "some")]
    types: Vec<String>,
    #[serde(default, deserialize_with = "some")]
    tenants: Vec<String>,
    #[serde(default)]
    start: Start,
    enabled: Option<bool>,
    hold: Option<bool>,
    max_attempts: Option<u32>,
    base_delay: Option<Span>,
    max_delay: Option<Span>,
    defer_delay: Option<Span>,
    timeout: Option<Span>,
    poll: Option<Span>,
    batch_size: Option<usize>,
    max_rate: Option<f64>,
    pub(crate) confirm: Option<Confirm>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = r#""trail:", or { url = "https://…", token = "…" } with an optional tls"#
)]
pub(crate) enum Confirm {
    Url(String),
    Remote(RemoteTrail),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RemoteTrail {
    url: String,
    token: String,
    #[serde(default)]
    tls: Tls,
}

impl RemoteTrail {
    pub(crate) fn endpoint(&self) -> Endpoint {
        endpoint(&self.url, &None, &self.tls, &None, &BTreeMap::new()).option("token", &self.token)
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Trail {
    pub(crate) database: Option<String>,
    pub(crate) signing_key: Option<SecretString>,
    pub(crate) last_checkpoint: Option<PathBuf>,
    pub(crate) checkpoint_every: Option<Span>,
    pub(crate) retention: Option<Span>,
    #[serde(default)]
    pub(crate) inputs: BTreeMap<String, Input>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Input {
    url: String,
    subject: Option<String>,
    #[serde(default)]
    tls: Tls,
    credentials: Option<PathBuf>,
    #[serde(default)]
    options: BTreeMap<String, OptionValue>,
    #[serde(default, deserialize_with = "some")]
    pub(crate) sources: Vec<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Span(pub(crate) Duration);

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Span, String> {
        crate::time::duration(&text).map(Span)
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a secret in quotes, or a list of them")]
enum Secrets {
    One(SecretString),
    Many(Vec<SecretString>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "text, a whole number, true or false; quote a name that has dots")]
enum OptionValue {
    Text(String),
    Number(i64),
    Flag(bool),
}

impl Destination {
    /// Where events go when there is no config.
    pub(crate) fn to_own_trail() -> Destination {
        Destination { url: "trail:".into(), topics: vec!["audit".into()], ..Destination::default() }
    }

    /// It writes to this config's trail, or asks it.
    pub(crate) fn names_trail(&self) -> bool {
        is_trail(&self.url) || matches!(&self.confirm, Some(Confirm::Url(url)) if is_trail(url))
    }

    /// Its events are meant to end in this config's trail.
    pub(crate) fn leads_to_trail(&self, inputs: &BTreeMap<String, Input>) -> bool {
        let is_read = |input: &Input| {
            let same_subject = self.subject.is_some() || self.topics == ["audit"];
            same_subject && (&input.url, &input.subject) == (&self.url, &self.subject)
        };
        self.names_trail() || inputs.values().any(is_read)
    }

    pub(crate) fn is_filtered(&self) -> bool {
        !self.types.is_empty() || !self.tenants.is_empty()
    }

    pub(crate) fn settings(&self) -> Settings {
        let usual = Settings::new(&self.topics);
        let or = |span: Option<Span>, usual| span.map_or(usual, |Span(span)| span);
        let base_delay =
            or(self.base_delay, usual.base_delay.min(or(self.max_delay, Duration::MAX)));
        Settings {
            types: self.types.clone(),
            tenants: self.tenants.clone(),
            start: self.start,
            enabled: self.enabled.unwrap_or(usual.enabled),
            hold: self.hold.unwrap_or(usual.hold),
            max_attempts: self.max_attempts.unwrap_or(usual.max_attempts),
            base_delay,
            max_delay: or(self.max_delay, usual.max_delay.max(base_delay)),
            defer_delay: or(self.defer_delay, usual.defer_delay),
            timeout: or(self.timeout, usual.timeout),
            poll: or(self.poll, usual.poll),
            batch_size: self.batch_size,
            max_rate: self.max_rate,
            ..usual
        }
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        let mut endpoint =
            endpoint(&self.url, &self.subject, &self.tls, &self.credentials, &self.options);
        endpoint.format = self.format;
        endpoint.pack = self.pack;
        endpoint.secrets = match &self.secret {
            Some(Secrets::One(secret)) => vec![secret.clone()],
            Some(Secrets::Many(secrets)) => secrets.clone(),
            None => Vec::new(),
        };
        endpoint
    }
}

impl Input {
    pub(crate) fn endpoint(&self) -> Endpoint {
        endpoint(&self.url, &self.subject, &self.tls, &self.credentials, &self.options)
    }
}

fn endpoint(
    url: &str,
    subject: &Option<String>,
    tls: &Tls,
    credentials: &Option<PathBuf>,
    options: &BTreeMap<String, OptionValue>,
) -> Endpoint {
    let mut endpoint = Endpoint::new(url.trim());
    (endpoint.subject, endpoint.tls, endpoint.credentials) =
        (subject.clone(), tls.clone(), credentials.clone());
    options.iter().fold(endpoint, |endpoint, (name, value)| match value {
        OptionValue::Text(text) => endpoint.option(name, text),
        OptionValue::Number(number) => endpoint.option(name, number.to_string()),
        OptionValue::Flag(flag) => endpoint.option(name, flag.to_string()),
    })
}

/// A list of what is allowed. Were an empty one to mean "all", removing its last entry would let everything through.
pub(crate) fn some<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let list = Vec::deserialize(deserializer)?;
    if list.is_empty() {
        return Err(serde::de::Error::custom("the list is empty; leave the key out to allow all"));
    }
    Ok(list)
}
