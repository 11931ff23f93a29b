//! The JSON Lines form of events: what `stage` reads, and what exports and files hold.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::de::Error as _;
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Event, Message};

/// A committed event. A JSON payload is under `data`, and any other is base64 under `bytes`.
#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
struct Written<'a> {
    source: &'a str,
    id: &'a str,
    topic: &'a str,
    position: Option<u64>,
    r#type: &'a str,
    entity: Option<&'a str>,
    actor: Option<&'a str>,
    tenant: Option<&'a str>,
    correlation_id: Option<&'a str>,
    traceparent: Option<&'a str>,
    occurred_at: Option<Timestamp>,
    headers: &'a BTreeMap<String, String>,
    content_type: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<serde_json::Value>))]
    data: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<String>,
}

#[cfg(feature = "openapi")]
impl utoipa::PartialSchema for Message {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        Written::schema()
    }
}

#[cfg(feature = "openapi")]
impl utoipa::ToSchema for Message {}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // A line cannot hold JSON that has line breaks. `data` is then the same
        // value on one line, and `bytes` keeps the original.
        let data =
            self.json_text().map(|text| RawValue::from_string(text.replace(['\r', '\n'], " ")));
        let data = data.transpose().map_err(S::Error::custom)?;
        let shown = data.as_ref().map(|data| data.get().as_bytes());
        let bytes = self.data.as_deref().filter(|&exact| Some(exact) != shown);
        Written {
            source: &self.source,
            id: &self.id,
            topic: &self.topic,
            position: self.position,
            r#type: &self.r#type,
            entity: self.entity.as_deref(),
            actor: self.actor.as_deref(),
            tenant: self.tenant.as_deref(),
            correlation_id: self.correlation_id.as_deref(),
            traceparent: self.traceparent.as_deref(),
            occurred_at: self.occurred_at,
            headers: &self.headers,
            content_type: self.content_type.as_deref(),
            bytes: bytes.map(|bytes| BASE64_STANDARD.encode(bytes)),
            data,
        }
        .serialize(serializer)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an event, such as {\"type\": \"task.approved\"}")]
struct Read {
    r#type: String,
    entity: Option<String>,
    actor: Option<String>,
    tenant: Option<String>,
    correlation_id: Option<String>,
    traceparent: Option<String>,
    #[serde(default, deserialize_with = "even_null")]
    data: Option<Box<RawValue>>,
    bytes: Option<String>,
    content_type: Option<String>,
    id: Option<String>,
    topic: Option<String>,
    occurred_at: Option<String>,
    headers: Option<BTreeMap<String, String>>,
}

pub(crate) fn as_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

/// `null` is a JSON payload like any other, where serde would take it for none.
pub(crate) fn even_null<'de, D: Deserializer<'de>>(
    data: D,
) -> Result<Option<Box<RawValue>>, D::Error> {
    Box::deserialize(data).map(Some)
}

/// Reads the fields by their names, with `bytes` in base64. It needs `serde_json`,
/// which keeps `data` byte for byte.
impl<'de> Deserialize<'de> for Event {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Event, D::Error> {
        let read = Read::deserialize(deserializer)?;
        let bytes = read.bytes.map(|text| BASE64_STANDARD.decode(text)).transpose();
        let bytes = bytes
            .map_err(|error| D::Error::custom(format_args!("`bytes` is not base64: {error}")))?;
        let occurred_at = read.occurred_at.map(|text| {
            text.trim().parse().map_err(|_| {
                D::Error::custom(format_args!(
                    "`occurred_at` is {text:?}; write a time with its offset, such as \"2026-10-01T09:30:00Z\""
                ))
            })
        });
        // Beside `bytes`, null can only come from a writer that lists the fields it left unset.
        let data = read.data.filter(|data| bytes.is_none() || data.get() != "null");
        Ok(Event {
            r#type: read.r#type,
            entity: read.entity,
            actor: read.actor,
            tenant: read.tenant,
            correlation_id: read.correlation_id,
            traceparent: read.traceparent,
            data: data.map(|data| Box::<str>::from(data).into()),
            bytes: bytes.map(Into::into),
            content_type: read.content_type,
            id: read.id,
            topic: read.topic,
            occurred_at: occurred_at.transpose()?,
            headers: read.headers.unwrap_or_default(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(event: Event) -> String {
        serde_json::to_string(&Message::new("tasks", event)).unwrap()
    }

    #[test]
    fn data_keeps_its_spelling() {
        let event: Event =
            serde_json::from_str(r#"{"type":"t","data":{"b": 1.50,"a":1e400}}"#).unwrap();
        assert!(line(event).ends_with(r#""data":{"b": 1.50,"a":1e400}}"#));
    }

    #[test]
    fn data_with_line_breaks_stays_on_one_line_and_exact() {
        let written = line(Event::new("t").data("[1,\n2]\n"));
        assert!(written.ends_with(r#""data":[1, 2],"bytes":"WzEsCjJdCg=="}"#), "{written}");
    }

    #[test]
    fn what_only_claims_to_be_json_is_bytes() {
        let deep = "[".repeat(1001) + &"]".repeat(1001);
        for payload in ["{oops".to_owned(), deep] {
            let written = line(Event::new("t").bytes("application/json", payload));
            assert!(written.contains(r#""bytes":"#) && !written.contains(r#""data":"#));
        }
    }
}
