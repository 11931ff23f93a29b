//! Several events in one broker message, in the CloudEvents JSON batch format.

mod decode;
mod encode;
mod packer;
mod parcel;
#[cfg(test)]
mod tests;

pub(crate) use {packer::Packer, parcel::Parcel};

const BATCH_TYPE: &str = "application/cloudevents-batch+json";
/// The extension that holds an event's own headers. An attribute cannot be an object, so it is JSON in a string.
const HEADERS: &str = "counterfoilheaders";
/// The most events in a pack, sent or received.
const MAX_EVENTS: usize = 10_000;

/// Whether the JSON format holds data of this media type as JSON, and not in a string.
fn is_json(content_type: &str) -> bool {
    let media_type = media_type(content_type).as_bytes();
    matches!(media_type.split_last_chunk::<4>(), Some(([.., b'/' | b'+'], end)) if end.eq_ignore_ascii_case(b"json"))
}

fn media_type(content_type: &str) -> &str {
    content_type.split_once(';').map_or(content_type, |(media_type, _)| media_type).trim()
}
