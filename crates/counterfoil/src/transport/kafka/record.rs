//! An event or a pack as a Kafka record, and back.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use percent_encoding::{CONTROLS, percent_encode};
use rdkafka::Message as _;
use rdkafka::message::{BorrowedMessage, Header, Headers, OwnedHeaders};

use crate::transport::debezium::Debezium;
use crate::transport::pack::Parcel;
use crate::transport::{Binding, Received, Unreadable};

const BINDING: Binding =
    Binding { prefix: "ce_", content_type: "content-type", escapes: false, reserved: &[] };

pub(super) struct Record<'a> {
    pub(super) key: Option<Cow<'a, [u8]>>,
    pub(super) value: Option<Cow<'a, [u8]>>,
    pub(super) headers: OwnedHeaders,
}

pub(super) fn encode<'a>(parcel: &'a Parcel<'_>, debezium: Option<Debezium>) -> Record<'a> {
    let message = parcel.first();
    // Under one entity's key, compaction would delete the events of the others.
    let is_one_entity = parcel.members().iter().all(|other| other.message.entity == message.entity);
    let (key, value, headers) = match debezium {
        Some(format) => (format.key(message), format.value(message), format.headers(message)),
        None => (
            message
                .entity
                .as_deref()
                .filter(|_| is_one_entity)
                .map(|entity| entity.as_bytes().into()),
            parcel.body().map(|body| Cow::from(&body[..])),
            parcel.headers(&BINDING),
        ),
    };
    let empty = OwnedHeaders::new_with_capacity(headers.len());
    let headers = headers.iter().fold(empty, |headers, (key, value)| {
        headers.insert(Header { key, value: Some(value.as_bytes()) })
    });
    Record { key, value, headers }
}

pub(super) fn decode(record: &BorrowedMessage<'_>) -> Vec<Received> {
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
        return BINDING.unpack(&headers, body);
    }
    vec![Err(Unreadable::new("a header is not UTF-8".into(), &headers, body))]
}

/// The partition that Java's client gives a key, and librdkafka's `murmur2_random` too.
pub(super) fn partition(key: &[u8], partitions: i32) -> i32 {
    let mix = |value: u32| value.wrapping_mul(0x5bd1_e995);
    let (words, tail) = key.as_chunks();
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    for &word in words {
        let word = mix(u32::from_le_bytes(word));
        hash = mix(hash) ^ mix(word ^ (word >> 24));
    }
    if !tail.is_empty() {
        hash = mix(hash ^ tail.iter().rfold(0, |rest, &byte| rest << 8 | u32::from(byte)));
    }
    hash = mix(hash ^ (hash >> 13));
    ((hash ^ (hash >> 15)).cast_signed() & i32::MAX) % partitions.max(1)
}
