//! The bytes that a record is hashed from. They are stored for ever, so this must not change;
//! docs/trail-formats.md describes them.

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::tree::{self, Hash};
use crate::Message;
use crate::event::digest::{field, number};

const VERSION: u8 = 1;
pub(super) const SALT_BYTES: usize = 16;

/// The salted digest of all that an erasure removes.
pub(super) fn digest(salt: &[u8], message: &Message) -> Hash {
    let mut hash = Sha256::new();
    let put = &mut |bytes: &[u8]| hash.update(bytes);
    field(put, Some(salt));
    message.content().for_each(|bytes| field(put, bytes));
    hash.finalize().into()
}

/// The leaf: all that an erasure leaves.
pub(super) fn bytes(message: &Message, recorded_at: Timestamp, digest: &[u8]) -> Vec<u8> {
    let mut leaf = Vec::with_capacity(256);
    leaf.push(VERSION);
    let put = &mut |bytes: &[u8]| leaf.extend_from_slice(bytes);
    for text in [&message.source, &message.id, &message.topic] {
        field(put, Some(text.as_bytes()));
    }
    number(put, message.position.map(u64::cast_signed));
    field(put, Some(message.r#type.as_bytes()));
    number(put, message.occurred_at.map(Timestamp::as_microsecond));
    number(put, Some(recorded_at.as_microsecond()));
    field(put, Some(digest));
    leaf
}

/// The RFC 9162 leaf hash.
pub(super) fn hash(message: &Message, recorded_at: Timestamp, digest: &[u8]) -> Hash {
    tree::leaf_hash(&bytes(message, recorded_at, digest))
}

/// The source and the id that a leaf starts with.
pub(super) fn identity(leaf: &[u8]) -> Option<(&str, &str)> {
    let mut rest = leaf.strip_prefix(&[VERSION])?;
    let mut text = || {
        let (length, after) = rest.split_first_chunk()?;
        let (text, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        rest = after;
        str::from_utf8(text).ok()
    };
    Some((text()?, text()?))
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
