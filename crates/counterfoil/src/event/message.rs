//! A committed event, as destinations, handlers and the trail see it.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{DEFAULT_TOPIC, Event, JSON, YEAR_ONE};
use crate::{Error, Result};

/// Deeper JSON is carried as opaque bytes, because database parsers recurse.
const MAX_JSON_DEPTH: usize = 1000;

/// A committed event. Its `source` and `id` are its identity, however often it is sent.
///
/// It serializes as one line of JSON, with a JSON payload under `data` and any
/// other as base64 under `bytes`.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Message {
    /// The outbox that it was staged in.
    pub source: String,
    /// Its identity within the source.
    pub id: String,
    /// Its topic.
    pub topic: String,
    /// Its number in the topic: 1, 2, 3 and so on. A filtered destination sends none.
    pub position: Option<u64>,
    /// What happened.
    pub r#type: String,
    /// What it happened to.
    pub entity: Option<String>,
    /// Who did it.
    pub actor: Option<String>,
    /// For whom it was done.
    pub tenant: Option<String>,
    /// The request that it belongs to.
    pub correlation_id: Option<String>,
    /// The W3C trace context.
    pub traceparent: Option<String>,
    /// When it happened. Only another producer's CloudEvent can lack this.
    pub occurred_at: Option<Timestamp>,
    /// Extra text headers.
    pub headers: BTreeMap<String, String>,
    /// The media type of `data`.
    pub content_type: Option<String>,
    /// The payload, exactly as it was staged.
    pub data: Option<Bytes>,
    /// On the record of a discard, the destination that it came through. A discard
    /// for one destination says nothing of what another should have delivered.
    pub(crate) via: Option<String>,
}

impl Message {
    /// Makes a message from an event that no outbox has seen, for your own
    /// [`Input`](crate::transport::Input) and for tests.
    pub fn new(source: impl Into<String>, event: Event) -> Message {
        let usual_type = match (&event.data, &event.bytes) {
            (Some(_), _) => Some(JSON),
            (None, Some(_)) => Some("application/octet-stream"),
            (None, None) => None,
        };
        Message {
            source: source.into(),
            id: event.id.unwrap_or_else(|| uuid::Uuid::now_v7().to_string()),
            topic: event.topic.unwrap_or_else(|| DEFAULT_TOPIC.to_owned()),
            position: None,
            via: None,
            r#type: event.r#type,
            entity: event.entity,
            actor: event.actor,
            tenant: event.tenant,
            correlation_id: event.correlation_id,
            traceparent: event.traceparent,
            occurred_at: event.occurred_at,
            headers: event.headers,
            content_type: event.content_type.or(usual_type.map(str::to_owned)),
            data: event.data.map(Bytes::from).or(event.bytes),
        }
    }

    /// Reads the payload as JSON. No payload reads as `null`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(self.data.as_deref().unwrap_or(b"null")).map_err(|error| {
            Error::invalid(format_args!("the data of event {} does not fit: {error}", self.id))
        })
    }

    /// Every text field that it has, with its headers' names and values.
    fn texts(&self) -> impl Iterator<Item = &String> {
        let optional = [
            &self.entity,
            &self.actor,
            &self.tenant,
            &self.correlation_id,
            &self.traceparent,
            &self.content_type,
        ];
        let headers = self.headers.iter().flat_map(|(name, value)| [name, value]);
        [&self.source, &self.id, &self.topic, &self.r#type]
            .into_iter()
            .chain(optional.into_iter().flatten())
            .chain(headers)
    }

    /// The bytes in its fields.
    pub(crate) fn size(&self) -> usize {
        self.texts().map(String::len).sum::<usize>() + self.data.as_ref().map_or(0, Bytes::len)
    }

    /// Whether both databases can store it. What an outbox staged always passes;
    /// what another producer sent may not.
    pub(crate) fn check_storable(&self) -> Result<(), &'static str> {
        if self.texts().any(|text| text.contains('\0')) {
            return Err("one of its fields holds a NUL character");
        }
        if self.source.len() + self.id.len() + self.topic.len() > 2000 {
            return Err(
                "its source, id and topic take more than 2,000 bytes, which is too much for an index",
            );
        }
        if self.occurred_at.is_some_and(|time| time < YEAR_ONE) {
            return Err("its time is before the year 1");
        }
        if self.position.is_some_and(|position| position.cast_signed() < 1) {
            return Err("its position is out of range");
        }
        Ok(())
    }

    /// The payload as text, if it claims to be JSON and is.
    pub(crate) fn json_text(&self) -> Option<&str> {
        let media_type = self.content_type.as_deref()?.split(';').next()?.trim();
        if media_type != JSON && !media_type.ends_with("+json") {
            return None;
        }
        let text = str::from_utf8(self.data.as_deref()?).ok()?;
        serde_json::from_str::<IgnoredAny>(text).ok()?;
        (text.len() <= MAX_JSON_DEPTH || depth(text) <= MAX_JSON_DEPTH).then_some(text)
    }
}

/// How deeply valid JSON nests.
pub(crate) fn depth(json: &str) -> usize {
    let (mut open, mut deepest, mut quoted) = (0, 0, false);
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => quoted = !quoted,
            b'[' | b'{' if !quoted => open += 1,
            b']' | b'}' if !quoted => open -= 1,
            _ => {}
        }
        deepest = deepest.max(open);
    }
    deepest
}
