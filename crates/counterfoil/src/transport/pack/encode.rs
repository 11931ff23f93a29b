//! Writes an event in the CloudEvents JSON format, straight into its pack's buffer.

use std::io::{self, Write};

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use serde::de::IgnoredAny;

use super::{HEADERS, is_json};
use crate::Message;
use crate::event::depth;

/// Some parsers stop at 64 levels, and would refuse a whole pack for one event.
const MAX_DEPTH: usize = 60;

/// Appends one event. `scratch` is only there to be used again.
pub(super) fn member(
    message: &Message,
    out: &mut Vec<u8>,
    scratch: &mut Vec<u8>,
) -> io::Result<()> {
    out.extend_from_slice(br#"{"specversion":"1.0""#);
    let texts = [
        ("id", Some(&*message.id)),
        ("source", Some(&*message.source)),
        ("type", Some(&*message.r#type)),
        ("subject", message.entity.as_deref()),
        ("topic", Some(&*message.topic)),
        ("actor", message.actor.as_deref()),
        ("tenant", message.tenant.as_deref()),
        ("correlationid", message.correlation_id.as_deref()),
        ("traceparent", message.traceparent.as_deref()),
        ("counterfoilvia", message.via.as_deref()),
        ("datacontenttype", message.content_type.as_deref()),
    ];
    for (name, text) in texts {
        if let Some(text) = text {
            serde_json::to_writer(field(out, name), text)?;
        }
    }
    if let Some(time) = message.occurred_at {
        write!(field(out, "time"), "\"{time}\"")?;
    }
    if let Some(position) = message.position {
        write!(field(out, "position"), "\"{position}\"")?;
    }
    if !message.headers.is_empty() {
        scratch.clear();
        serde_json::to_writer(&mut *scratch, &message.headers)?;
        let headers = str::from_utf8(scratch).map_err(io::Error::other)?;
        serde_json::to_writer(field(out, HEADERS), headers)?;
    }
    match &message.data {
        Some(data) if message.content_type.as_deref().is_some_and(is_json) && embeds(data) => {
            field(out, "data").extend_from_slice(data);
        }
        Some(data) => {
            field(out, "data_base64").push(b'"');
            let mut base64 = EncoderWriter::new(&mut *out, &BASE64_STANDARD);
            base64.write_all(data)?;
            base64.finish()?.push(b'"');
        }
        None => {}
    }
    out.push(b'}');
    Ok(())
}

#[inline]
fn field<'a>(out: &'a mut Vec<u8>, name: &str) -> &'a mut Vec<u8> {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
    out
}

/// Whether a reader would find exactly these bytes as the value.
///
/// Staging does not check `bytes` that claim to be JSON, and unchecked they could pose as more events.
fn embeds(data: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(data) else { return false };
    // Counting is much cheaper than following the nesting, and nearly always enough.
    let brackets = || data.iter().map(|byte| u32::from(matches!(byte, b'[' | b'{'))).sum::<u32>();
    data.trim_ascii().len() == data.len()
        && serde_json::from_str::<IgnoredAny>(text).is_ok()
        && (brackets() as usize <= MAX_DEPTH || depth(text) <= MAX_DEPTH)
}
