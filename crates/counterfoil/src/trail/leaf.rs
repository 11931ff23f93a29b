//! The bytes that a record is hashed from. They are stored for ever, so this must not change;
//! docs/trail.md describes them.

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::Message;

const VERSION: u8 = 1;
pub(super) const SALT_BYTES: usize = 16;

/// The salted digest of all that an erasure removes.
pub(super) fn digest(salt: &[u8], message: &Message) -> [u8; 32] {
    let mut hash = Sha256::new();
    field(&mut hash, Some(salt));
    let Message { entity, actor, tenant, correlation_id, traceparent, content_type, .. } = message;
    for text in [entity, actor, tenant, correlation_id, traceparent, content_type] {
        field(&mut hash, text.as_ref().map(String::as_bytes));
    }
    field(&mut hash, message.data.as_deref());
    for (name, value) in &message.headers {
        field(&mut hash, Some(name.as_bytes()));
        field(&mut hash, Some(value.as_bytes()));
    }
    hash.finalize().into()
}

/// The RFC 9162 leaf hash.
pub(super) fn hash(message: &Message, recorded_at: Timestamp, digest: &[u8]) -> [u8; 32] {
    let mut hash = Sha256::new();
    hash.update([0, VERSION]);
    for text in [&message.source, &message.id, &message.topic] {
        field(&mut hash, Some(text.as_bytes()));
    }
    number(&mut hash, message.position.map(u64::cast_signed));
    field(&mut hash, Some(message.r#type.as_bytes()));
    number(&mut hash, message.occurred_at.map(Timestamp::as_microsecond));
    number(&mut hash, Some(recorded_at.as_microsecond()));
    field(&mut hash, Some(digest));
    hash.finalize().into()
}

fn number(hash: &mut Sha256, number: Option<i64>) {
    field(hash, number.map(i64::to_be_bytes).as_ref().map(|bytes| &bytes[..]));
}

/// Four bytes of length and then the bytes. Null is a length of all ones.
fn field(hash: &mut Sha256, bytes: Option<&[u8]>) {
    hash.update(bytes.map_or(u32::MAX, |bytes| bytes.len() as u32).to_be_bytes());
    hash.update(bytes.unwrap_or_default());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Event;

    fn hex(bytes: &[u8]) -> String {
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    #[test]
    fn the_documented_vector_holds() {
        let event = Event::new("task.approved")
            .id("evt-1")
            .entity("task/42")
            .actor("alice")
            .header("region", "eu");
        let event = event
            .data(r#"{"level":2}"#)
            .occurred_at("2026-10-01T09:30:00.000001Z".parse().unwrap());
        let message = Message { position: Some(7), ..Message::new("tasks", event) };
        let digest =
            digest(&std::array::from_fn::<u8, SALT_BYTES, _>(|index| index as u8), &message);
        assert_eq!(
            hex(&digest),
            "bde77b63caa7d06f5d34462c5c50f94c0e8e57b44542bd0a80090380a55f4c70"
        );
        let leaf = hash(&message, "2026-10-01T09:30:01Z".parse().unwrap(), &digest);
        assert_eq!(hex(&leaf), "c9ee0e1217e1127116e6475b9f9467683a60d58b97bbe8f8410db7a0665966bc");
    }

    #[test]
    fn null_empty_and_shifted_fields_all_differ() {
        let events = [
            Event::new("t"),
            Event::new("t").entity(""),
            Event::new("t").entity("a"),
            Event::new("t").actor("a"),
        ];
        let digests = events.map(|event| digest(b"salt", &Message::new("tasks", event)));
        assert_eq!(std::collections::HashSet::from(digests).len(), digests.len());
    }
}
