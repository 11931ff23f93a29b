//! Reads the events of a message in any of the CloudEvents modes: binary, structured or batch.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{BATCH_TYPE, HEADERS, MAX_EVENTS, is_json, media_type};
use crate::event::JSON;
use crate::transport::wire::{ATTRIBUTES, Attributes, assemble};
use crate::transport::{Binding, Received, Unreadable};
use crate::{Event, Message};

const STRUCTURED_TYPE: &str = "application/cloudevents+json";

impl Binding {
    /// Reads every event of a message, in order: one in binary or structured mode, any number in a batch.
    ///
    /// A member of a batch that is no event is returned by itself, with the reason.
    pub fn unpack(&self, headers: &[(&str, &str)], body: Bytes) -> Vec<Received> {
        let has = |attribute| self.has_attribute(headers, attribute);
        // Ours in binary mode all have a topic, and their data may itself be a CloudEvent.
        if has("topic") && has("id") {
            return vec![self.decode(headers, body)];
        }
        let content_type =
            headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        let events = match content_type.map(|(_, value)| media_type(value)) {
            Some(named) if named.eq_ignore_ascii_case(BATCH_TYPE) => self.batch(&body),
            Some(named) if named.eq_ignore_ascii_case(STRUCTURED_TYPE) => {
                self.structured(&body).map(|message| vec![Ok(message)])
            }
            // The binding for NATS has structured messages without any header.
            None if !has("id") => {
                return vec![self.structured(&body).or_else(|_| self.decode(headers, body))];
            }
            _ => return vec![self.decode(headers, body)],
        };
        events.unwrap_or_else(|reason| vec![Err(Unreadable::new(reason, headers, body))])
    }

    fn batch(&self, body: &Bytes) -> Result<Vec<Received>, String> {
        let Some(mut rest) = body.trim_ascii().strip_prefix(b"[") else {
            return Err("not a CloudEvents batch: it is no JSON array".into());
        };
        let mut members = Vec::new();
        let is_whole = rest.trim_ascii() == b"]"
            || loop {
                if members.len() == MAX_EVENTS {
                    return Err(format!("the batch holds more than {MAX_EVENTS} events"));
                }
                let Some((member, after)) = split_member(rest) else { break false };
                members.push(body.slice_ref(member.trim_ascii()));
                match after {
                    [b',', more @ ..] => rest = more,
                    b"]" => break true,
                    _ => {
                        rest = after;
                        break false;
                    }
                }
            };
        let apart =
            |reason, member| Unreadable::new(reason, &[("content-type", STRUCTURED_TYPE)], member);
        let mut events: Vec<_> = (members.into_iter())
            .map(|member| self.structured(&member).map_err(|reason| apart(reason, member)))
            .collect();
        if !is_whole {
            let reason = "the rest of a batch that does not end as a JSON array".to_owned();
            events.push(Err(apart(reason, body.slice_ref(rest))));
        }
        Ok(events)
    }

    fn structured(&self, json: &Bytes) -> Result<Message, String> {
        let text = str::from_utf8(json).or(Err("not a CloudEvent: it is not UTF-8"))?;
        // The parser's message for another kind of value would quote it.
        if !text.trim_ascii_start().starts_with('{') {
            return Err("not a CloudEvent: it is no JSON object".into());
        }
        let Fields { attributes, content_type, data, base64, headers, extensions } =
            serde_json::from_str(text).map_err(|error| format!("not a CloudEvent: {error}"))?;

        let mut event = Event { content_type, ..Event::default() };
        if let Some(headers) = headers {
            event.headers = serde_json::from_str(&headers)
                .map_err(|_| format!("its {HEADERS} is no JSON object of names and texts"))?;
        }
        // Named as in binary mode, so that the two forms of an event have one digest.
        for (name, value) in extensions {
            event.headers.insert([self.prefix, &name].concat(), value);
        }
        // Many writers put null for what they left unset.
        let is_null_data = base64.is_none() && event.content_type.as_deref().is_some_and(is_json);
        let body = match (data.filter(|data| is_null_data || data.get() != "null"), base64) {
            (Some(_), Some(_)) => return Err("it has both data and data_base64".into()),
            (None, Some(base64)) => {
                BASE64_STANDARD.decode(base64).or(Err("its data_base64 is not base64"))?.into()
            }
            (Some(data), None) => {
                let content_type = event.content_type.get_or_insert_with(|| JSON.to_owned());
                if is_json(content_type) || !data.get().starts_with('"') {
                    json.slice_ref(data.get().as_bytes())
                } else {
                    scalar(data).or(Err("its data is not text"))?.unwrap_or_default().into()
                }
            }
            (None, None) => Bytes::new(),
        };
        assemble(attributes, event, body, "")
    }
}

/// Splits before the `,` or `]` that ends an array's member. It checks nothing else, so
/// that bad JSON within one member spoils no other.
fn split_member(json: &[u8]) -> Option<(&[u8], &[u8])> {
    let (mut open, mut at) = (0_usize, 0);
    loop {
        match json.get(at)? {
            b'"' => loop {
                at +=
                    1 + json.get(at + 1..)?.iter().position(|byte| matches!(byte, b'"' | b'\\'))?;
                if json[at] == b'"' {
                    break;
                }
                at += 1;
            },
            b',' | b']' if open == 0 => return Some(json.split_at(at)),
            b'[' | b'{' => open += 1,
            b']' | b'}' => open = open.saturating_sub(1),
            _ => {}
        }
        at += 1;
    }
}

/// An event's members, with the data still where it arrived.
#[derive(Default)]
struct Fields<'a> {
    attributes: Attributes,
    content_type: Option<String>,
    data: Option<&'a RawValue>,
    base64: Option<String>,
    headers: Option<String>,
    extensions: BTreeMap<String, String>,
}

impl<'a> Deserialize<'a> for Fields<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Fields<'a>, D::Error> {
        deserializer.deserialize_map(Fields::default())
    }
}

impl<'a> Visitor<'a> for Fields<'a> {
    type Value = Fields<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Fields<'a>, A::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((Name(name), value)) = map.next_entry::<_, &RawValue>()? {
            let is_repeated = if name == "data" {
                self.data.replace(value).is_some()
            } else if let Some(text) = scalar(value).map_err(A::Error::custom)? {
                let known = ATTRIBUTES.iter().position(|attribute| *attribute == name);
                match (known, &*name) {
                    (Some(index), _) => self.attributes[index].replace(text),
                    (None, "datacontenttype") => self.content_type.replace(text),
                    (None, "data_base64") => self.base64.replace(text),
                    (None, HEADERS) => self.headers.replace(text),
                    (None, _) => self.extensions.insert(name.into_owned(), text),
                }
                .is_some()
            } else {
                false
            };
            // Readers disagree on which of the two counts.
            if is_repeated {
                return Err(A::Error::custom("an attribute is given twice"));
            }
        }
        Ok(self)
    }
}

/// An attribute's value as binary mode would spell it.
fn scalar(value: &RawValue) -> Result<Option<String>, &'static str> {
    let json = value.get();
    match json.as_bytes() {
        b"null" => Ok(None),
        [b'[' | b'{', ..] => Err("an attribute is an array or an object"),
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => {
            Ok(Some(json[1..json.len() - 1].to_owned()))
        }
        [b'"', ..] => serde_json::from_str(json).or(Err("an attribute is not Unicode text")),
        _ => Ok(Some(json.to_owned())),
    }
}
