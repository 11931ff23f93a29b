//! CloudEvents 1.0 in binary mode: a message's fields as headers, and back.

use std::borrow::Cow;

use bytes::Bytes;
use percent_encoding::{
    AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode,
};

use super::{Received, Unreadable};
use crate::event::DEFAULT_TOPIC;
use crate::{Event, Message};

/// What the CloudEvents bindings for HTTP and NATS escape in a value.
const ATTRIBUTE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
const HEADER_VALUE: &AsciiSet = &CONTROLS.add(b'%');
const HEADER_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// How one protocol carries CloudEvents attributes in its headers.
///
/// An event's own headers go under their own names. A name that the protocol
/// cannot carry, or that would pose as one of its headers, is percent-encoded.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    /// What attribute names start with, such as `ce-`.
    pub prefix: &'static str,
    /// The header that holds the content type.
    pub content_type: &'static str,
    /// Values are percent-encoded, because the protocol's headers are lines of ASCII.
    pub escapes: bool,
    /// Header names that belong to the protocol, in lower case. One that ends in
    /// `*` stands for all that start so.
    pub reserved: &'static [&'static str],
}

/// A value for each of [`ATTRIBUTES`].
pub(super) type Attributes = [Option<String>; ATTRIBUTES.len()];

/// A header's name and value.
pub type Header<'a> = (Cow<'static, str>, Cow<'a, str>);

macro_rules! attributes {
    ($prefix:literal) => {
        attributes!($prefix: "specversion" "id" "source" "type" "subject" "time" "topic" "position"
                             "actor" "tenant" "correlationid" "traceparent" "counterfoilvia")
    };
    ($prefix:literal: $($name:literal)*) => { [$(concat!($prefix, $name)),*] };
}

pub(super) const ATTRIBUTES: [&str; 13] = attributes!("");

impl Binding {
    /// The headers that carry `message`. The body is its data, untouched.
    pub fn encode<'a>(&self, message: &'a Message) -> Vec<Header<'a>> {
        let text = |value: Option<&'a str>| value.map(|value| self.escape(value, ATTRIBUTE));
        let values: [_; ATTRIBUTES.len()] = [
            Some("1.0".into()),
            text(Some(&message.id)),
            text(Some(&message.source)),
            text(Some(&message.r#type)),
            text(message.entity.as_deref()),
            message.occurred_at.map(|time| time.to_string().into()),
            text(Some(&message.topic)),
            message.position.map(|position| position.to_string().into()),
            text(message.actor.as_deref()),
            text(message.tenant.as_deref()),
            text(message.correlation_id.as_deref()),
            text(message.traceparent.as_deref()),
            text(message.via.as_deref()),
        ];
        let mut headers = Vec::with_capacity(ATTRIBUTES.len() + 1 + message.headers.len());
        for (index, value) in values.into_iter().enumerate() {
            headers.extend(value.map(|value| (self.attribute_name(index), value)));
        }
        if let Some(content_type) = &message.content_type {
            headers.push((self.content_type.into(), self.header_value(content_type)));
        }
        for (name, value) in &message.headers {
            headers.push((self.header_name(name).into(), self.header_value(value)));
        }
        headers
    }

    /// Reads a message in binary mode. What is not a CloudEvent is returned whole, with the reason.
    pub fn decode(&self, headers: &[(&str, &str)], body: Bytes) -> Received {
        self.read(headers, &body).map_err(|reason| Unreadable::new(reason, headers, body))
    }

    fn read(&self, headers: &[(&str, &str)], body: &Bytes) -> Result<Message, String> {
        let mut attributes = Attributes::default();
        let mut event = Event::default();
        for &(name, value) in headers {
            let value = if self.escapes { unescape(value) } else { value.to_owned() };
            if let Some(index) = self.attribute(name) {
                attributes[index] = Some(value);
            } else if name.eq_ignore_ascii_case(self.content_type) {
                event.content_type = Some(value);
            } else if !self.is_reserved(name) {
                event.headers.insert(unescape(name), value);
            }
        }
        assemble(attributes, event, body.clone(), self.prefix)
    }

    pub(super) fn has_attribute(&self, headers: &[(&str, &str)], wanted: &str) -> bool {
        let mut names = headers.iter().filter_map(|(name, _)| without_prefix(name, self.prefix));
        names.any(|name| name.eq_ignore_ascii_case(wanted))
    }

    /// The usual names are constants, which spares each event a dozen allocations.
    fn attribute_name(&self, index: usize) -> Cow<'static, str> {
        match self.prefix {
            "" => ATTRIBUTES[index].into(),
            "ce-" => attributes!("ce-")[index].into(),
            "ce_" => attributes!("ce_")[index].into(),
            prefix => [prefix, ATTRIBUTES[index]].concat().into(),
        }
    }

    fn attribute(&self, name: &str) -> Option<usize> {
        let name = without_prefix(name, self.prefix)?;
        ATTRIBUTES.iter().position(|attribute| attribute.eq_ignore_ascii_case(name))
    }

    fn is_reserved(&self, name: &str) -> bool {
        self.reserved.iter().any(|reserved| match reserved.strip_suffix('*') {
            Some(start) => without_prefix(name, start).is_some(),
            None => name.eq_ignore_ascii_case(reserved),
        })
    }

    fn escape<'a>(&self, value: &'a str, set: &'static AsciiSet) -> Cow<'a, str> {
        if self.escapes { utf8_percent_encode(value, set).into() } else { value.into() }
    }

    fn header_name(&self, name: &str) -> String {
        let name = utf8_percent_encode(name, HEADER_NAME).to_string();
        let poses = self.attribute(&name).is_some()
            || (!self.prefix.is_empty() && without_prefix(&name, self.prefix).is_some())
            || name.eq_ignore_ascii_case(self.content_type)
            || self.is_reserved(&name);
        if poses { format!("%{:02X}{}", name.as_bytes()[0], &name[1..]) } else { name }
    }

    fn header_value<'a>(&self, value: &'a str) -> Cow<'a, str> {
        // Receivers trim a header line, so spaces at its ends would be lost.
        let padded = value.starts_with(' ') || value.ends_with(' ');
        self.escape(value, if padded { ATTRIBUTE } else { HEADER_VALUE })
    }
}

/// Makes a message in any mode. `event` has its own headers and its content type.
pub(super) fn assemble(
    attributes: Attributes,
    event: Event,
    body: Bytes,
    prefix: &str,
) -> Result<Message, String> {
    let [
        version,
        id,
        source,
        r#type,
        entity,
        time,
        topic,
        position,
        actor,
        tenant,
        correlation_id,
        traceparent,
        via,
    ] = attributes.map(|value| value.filter(|value| !value.is_empty()));
    let required = |value: Option<String>, name: &str| {
        value.ok_or_else(|| format!("not a CloudEvent: it has no {prefix}{name}"))
    };
    let (id, source) = (required(id, "id")?, required(source, "source")?);
    let topic = topic.unwrap_or_else(|| DEFAULT_TOPIC.to_owned());
    if version.is_some_and(|version| !version.starts_with("1.")) {
        return Err("its specversion is not 1.0".into());
    }
    let position = position.map(|text| match text.parse::<i64>() {
        Ok(position @ 1..) => Ok(position.unsigned_abs()),
        _ => Err("its position is not a number from 1 up"),
    });
    let occurred_at = time.map(|text| match text.parse() {
        Ok(time) if text.starts_with(|c: char| c.is_ascii_digit()) => Ok(time),
        _ => Err("its time is not in RFC 3339 form"),
    });
    let message = Message {
        source,
        id,
        topic,
        position: position.transpose()?,
        r#type: required(r#type, "type")?,
        entity,
        actor,
        tenant,
        correlation_id,
        traceparent,
        via,
        occurred_at: occurred_at.transpose()?,
        headers: event.headers,
        data: (event.content_type.is_some() || !body.is_empty()).then_some(body),
        content_type: event.content_type,
    };
    message.check_storable()?;
    Ok(message)
}

fn without_prefix<'a>(name: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = name.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// Text that does not decode to UTF-8 was not escaped, and is kept as it came.
fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8().unwrap_or(text.into()).into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LINES: Binding = Binding {
        prefix: "ce-",
        content_type: "content-type",
        escapes: true,
        reserved: &["nats-*"],
    };
    const FIELDS: Binding = Binding {
        prefix: "",
        content_type: "datacontenttype",
        escapes: false,
        reserved: &["data"],
    };

    #[test]
    fn a_message_without_an_id_is_kept_whole() {
        let unreadable = LINES.decode(&[("ce-type", "t")], "body".into()).unwrap_err();
        assert_eq!(unreadable.reason, "not a CloudEvent: it has no ce-id");
        assert_eq!((unreadable.headers.len(), &unreadable.body[..]), (1, &b"body"[..]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_comes_back(
            text in "[^\0]{1,20}",
            name in "Nats-Msg-Id|CE-id|id|data|content-type|%00|[^\0]{1,9}",
            value in " ?[^\0]{0,9} ?",
        ) {
            let event = Event::new(&text).id(&text).entity(&text).actor(&text).header(name, value);
            let message = Message::new("tasks", event.bytes("text/plain; charset=utf-8", ""));
            for binding in [LINES, FIELDS] {
                let headers = binding.encode(&message);
                let headers: Vec<_> = headers.iter().map(|(name, value)| (&**name, &**value)).collect();
                if binding.escapes {
                    for (name, value) in &headers {
                        prop_assert!(name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':'));
                        prop_assert!(value.is_ascii() && value.trim() == *value && !value.contains(['\r', '\n']));
                    }
                }
                prop_assert_eq!(binding.decode(&headers, Bytes::new()), Ok(message.clone()));
            }
        }
    }
}
