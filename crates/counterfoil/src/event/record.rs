//! An event as the trail stores it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::Message;

/// One event in the trail. It serializes as the event's fields beside its own.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Record {
    /// Its place in the trail, from 0.
    pub index: u64,
    /// When the trail stored it.
    pub recorded_at: Timestamp,
    /// The event. It always has `occurred_at`.
    #[serde(flatten)]
    pub event: Message,
    /// If its content is erased, the index of the record of that erasure.
    pub erased_by: Option<u64>,
    /// The salt of its content's digest, unless it is erased.
    #[serde(serialize_with = "optional_base64")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>))]
    pub salt: Option<Vec<u8>>,
    /// The salted digest of its content.
    #[serde(serialize_with = "super::as_base64")]
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub digest: Vec<u8>,
    /// Its leaf hash.
    #[serde(serialize_with = "super::as_base64")]
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub leaf: Vec<u8>,
    /// In a bundle, the hashes that lead from its leaf to the checkpoint.
    #[serde(serialize_with = "hashes", skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<Vec<String>>))]
    pub proof: Option<Vec<[u8; 32]>>,
}

fn optional_base64<S: Serializer>(
    bytes: &Option<Vec<u8>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    bytes.as_ref().map(|bytes| BASE64_STANDARD.encode(bytes)).serialize(serializer)
}

fn hashes<S: Serializer>(hashes: &Option<Vec<[u8; 32]>>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(hashes.iter().flatten().map(|hash| BASE64_STANDARD.encode(hash)))
}
