//! An event as a Kafka record, and back.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use percent_encoding::{CONTROLS, percent_encode};
use rdkafka::Message as _;
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};

use crate::Message;
use crate::transport::debezium::Debezium;
use crate::transport::{Binding, Received, Unreadable};

const BINDING: Binding =
    Binding { prefix: "ce_", content_type: "content-type", escapes: false, reserved: &[] };

pub(super) struct Record<'a> {
    pub(super) key: Option<Cow<'a, [u8]>>,
    pub(super) value: Option<Cow<'a, [u8]>>,
    pub(super) headers: OwnedHeaders,
}

pub(super) fn encode(message: &Message, debezium: Option<Debezium>) -> Record<'_> {
    let (key, value, headers) = match debezium {
        Some(format) => (format.key(message), format.value(message), format.headers(message)),
        None => (
            message.entity.as_deref().map(|entity| entity.as_bytes().into()),
            message.data.as_deref().map(Cow::from),
            BINDING.encode(message),
        ),
    };
    let empty = OwnedHeaders::new_with_capacity(headers.len());
    let headers = headers.iter().fold(empty, |headers, (key, value)| {
        headers.insert(Header { key, value: Some(value.as_bytes()) })
    });
    Record { key, value, headers }
}

pub(super) fn decode(record: &BorrowedMessage<'_>) -> Received {
    let body = Bytes::copy_from_slice(record.payload().unwrap_or_default());
    let (mut headers, mut all_text) = (Vec::new(), true);
    if let Some(raw) = record.headers() {
        for index in 0..raw.count() {
            // rdkafka panics on a name that is not UTF-8, and has no other way to read one.
            let Ok(header) = catch_unwind(AssertUnwindSafe(|| raw.get(index))) else {
                all_text = false;
                continue;
            };
            let value = header.value.unwrap_or_default();
            let value = str::from_utf8(value).map(Cow::from).unwrap_or_else(|_| {
                all_text = false;
                percent_encode(value, CONTROLS).into()
            });
            headers.push((header.key, value));
        }
    }
    let headers: Vec<_> = headers.iter().map(|(name, value)| (*name, &**value)).collect();
    if all_text {
        return BINDING.decode(&headers, body);
    }
    Err(Unreadable {
        reason: "a header is not UTF-8".into(),
        headers: headers.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        body,
    })
}
