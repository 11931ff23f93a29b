//! What Debezium's outbox router sends for a row: a key, an `id` header and the payload.

use std::borrow::Cow;
use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use secrecy::ExposeSecret;

use super::{Endpoint, Format, Header};
use crate::{Error, Message, Result};

/// The format, with the Kafka Connect converters that its consumers are used to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Debezium {
    key: Converter,
    value: Converter,
}

#[derive(Clone, Copy, Debug)]
enum Converter {
    /// `StringConverter`, or `ByteArrayConverter` for a binary column.
    Plain,
    /// `JsonConverter` without schemas, which writes even a JSON column as a quoted string.
    Json,
}

impl Debezium {
    pub(crate) const SUBJECT: &str = "outbox.event.{topic}";
    pub(crate) const OPTIONS: [&str; 2] = ["options.key.converter", "options.value.converter"];

    /// The format, if `endpoint` asks for it.
    pub(crate) fn of(endpoint: &Endpoint) -> Result<Option<Debezium>> {
        if endpoint.format != Format::Debezium {
            return Ok(None);
        }
        let converter = |name| match endpoint.options.get(name).map(ExposeSecret::expose_secret) {
            None | Some("plain") => Ok(Converter::Plain),
            Some("json") => Ok(Converter::Json),
            Some(_) => {
                Err(Error::config(format_args!(r#"`options.{name}` must be "plain" or "json""#)))
            }
        };
        Ok(Some(Debezium {
            key: converter("key.converter")?,
            value: converter("value.converter")?,
        }))
    }

    pub(crate) fn key(self, message: &Message) -> Option<Cow<'_, [u8]>> {
        self.key.convert(message.entity.as_deref().map(str::as_bytes), true)
    }

    pub(crate) fn value(self, message: &Message) -> Option<Cow<'_, [u8]>> {
        let is_text =
            |media_type: &str| media_type.starts_with("text/") || media_type.contains("json");
        let is_text = message.content_type.as_deref().is_some_and(is_text);
        self.value.convert(message.data.as_deref(), is_text)
    }

    /// The id, then the event's own headers. One that would pose as the id is percent-encoded.
    pub(crate) fn headers(self, message: &Message) -> Vec<Header<'_>> {
        let own = message.headers.iter().map(|(name, value)| match name.as_str() {
            "id" => ("%69d", value),
            name => (name, value),
        });
        let all = [("id", &message.id)].into_iter().chain(own);
        all.map(|(name, value)| (name.to_owned().into(), value.into())).collect()
    }
}

impl Converter {
    fn convert(self, column: Option<&[u8]>, is_text: bool) -> Option<Cow<'_, [u8]>> {
        let json = match (self, column) {
            (Converter::Plain, _) => return column.map(Cow::Borrowed),
            (Converter::Json, None) => "null".to_owned(),
            (Converter::Json, Some(bytes)) => match str::from_utf8(bytes) {
                Ok(text) if is_text => quote(text),
                _ => quote(&BASE64_STANDARD.encode(bytes)),
            },
        };
        Some(json.into_bytes().into())
    }
}

/// Escapes as Jackson does, unlike `serde_json`: a key's exact bytes decide its partition.
fn quote(text: &str) -> String {
    let mut json = String::with_capacity(text.len() + 2);
    json.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => json.extend(['\\', c]),
            '\u{8}' => json.push_str(r"\b"),
            '\t' => json.push_str(r"\t"),
            '\n' => json.push_str(r"\n"),
            '\u{c}' => json.push_str(r"\f"),
            '\r' => json.push_str(r"\r"),
            ' '..='\u{ffff}' => json.push(c),
            _ => {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    let _ = write!(json, r"\u{unit:04X}");
                }
            }
        }
    }
    json.push('"');
    json
}
