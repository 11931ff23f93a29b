//! Encoding fields for a hash, so that no two different lists of them give the same bytes.
//! The trail's leaves are made with this, so it must not change.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use super::Message;

impl Message {
    /// A digest of all that it says, in base64: equal for an event and each of its duplicates.
    ///
    /// It leaves out the position, which a filtered destination does not send and a restore may change.
    pub fn digest(&self) -> String {
        BASE64_STANDARD.encode(self.hasher().finalize())
    }

    /// A hash that has taken in what the digest covers.
    pub(crate) fn hasher(&self) -> Sha256 {
        let mut hash = Sha256::new();
        let put = &mut |bytes: &[u8]| hash.update(bytes);
        for text in [&self.source, &self.id, &self.topic, &self.r#type] {
            field(put, Some(text.as_bytes()));
        }
        number(put, self.occurred_at.map(Timestamp::as_microsecond));
        self.content().for_each(|bytes| field(put, bytes));
        hash
    }

    /// The fields that an erasure removes.
    pub(crate) fn content(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let Message { entity, actor, tenant, correlation_id, traceparent, content_type, .. } = self;
        let texts = [entity, actor, tenant, correlation_id, traceparent, content_type];
        let headers = self.headers.iter().flat_map(|(name, value)| [name, value]);
        (texts.into_iter().map(|text| text.as_ref().map(String::as_bytes)))
            .chain([self.data.as_deref()])
            .chain(headers.map(|text| Some(text.as_bytes())))
    }
}

pub(crate) fn number(put: &mut impl FnMut(&[u8]), number: Option<i64>) {
    field(put, number.map(i64::to_be_bytes).as_ref().map(|bytes| &bytes[..]));
}

/// Four bytes of length and then the bytes. Null is a length of all ones.
pub(crate) fn field(put: &mut impl FnMut(&[u8]), bytes: Option<&[u8]>) {
    put(&bytes.map_or(u32::MAX, |bytes| bytes.len() as u32).to_be_bytes());
    put(bytes.unwrap_or_default());
}
