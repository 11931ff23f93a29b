//! One event as an AMQP message, checked against the protocol's limits.

use bytes::Bytes;
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use super::AmqpDestination;
use crate::transport::{Delivery, Subject};

const PERSISTENT: u8 = 2;
/// More than a header frame takes apart from its table and content type.
const FRAME_OVERHEAD_BYTES: usize = 64;
/// A table entry has two lengths and a type tag.
const ENTRY_OVERHEAD_BYTES: usize = 6;

pub(super) struct Publication {
    pub(super) routing_key: ShortString,
    pub(super) properties: BasicProperties,
    pub(super) body: Bytes,
}

impl Publication {
    /// The error is the reason why AMQP cannot carry the event.
    pub(super) fn new(
        delivery: &Delivery,
        subject: &Subject,
        frame_max: u32,
    ) -> Result<Publication, String> {
        let binding = AmqpDestination::BINDING;
        let mut properties = BasicProperties::default()
            .with_message_id(delivery.key().into())
            .with_delivery_mode(PERSISTENT);
        let mut headers = FieldTable::default();
        let mut frame_bytes = FRAME_OVERHEAD_BYTES;
        for (name, value) in binding.encode(&delivery.message) {
            frame_bytes += name.len() + value.len() + ENTRY_OVERHEAD_BYTES;
            if name == binding.content_type {
                properties = properties.with_content_type(short("its content type", &value)?);
            } else {
                let value = AMQPValue::LongString(value.as_bytes().into());
                headers.insert(short("the name of a header", &name)?, value);
            }
        }
        // Headers cannot be split over frames, and a frame that is too large ends the connection.
        if frame_bytes > frame_max as usize {
            return Err(format!(
                "its headers take {frame_bytes} bytes, and the connection's frame_max is {frame_max}"
            ));
        }
        Ok(Publication {
            routing_key: short("its routing key", &subject.of(&delivery.message))?,
            properties: properties.with_headers(headers),
            body: delivery.message.data.clone().unwrap_or_default(),
        })
    }
}

pub(super) fn short(what: &str, text: &str) -> Result<ShortString, String> {
    ShortString::try_new(text)
        .ok()
        .filter(|_| !text.contains('\0'))
        .ok_or_else(|| format!("{what} is over AMQP's limit of 255 bytes, or holds a NUL"))
}
