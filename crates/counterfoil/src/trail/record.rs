//! Reading a record: its flaw, its changes, and its line in an export.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Record, tree};
use crate::Message;

/// What a captured change did to one column. Values are JSON, with their exact digits.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Change {
    /// The column.
    pub field: String,
    /// Its value before, unless the row was added.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<serde_json::Value>))]
    pub from: Option<Box<RawValue>>,
    /// Its value after, unless the row was deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<serde_json::Value>))]
    pub to: Option<Box<RawValue>>,
}

impl Record {
    /// What is wrong with it, if its fields do not give the hashes that it carries. The words follow "record 7".
    ///
    /// One that was rewritten together with its hashes shows only in a [proof](super::Trail::prove).
    pub fn flaw(&self) -> Option<&'static str> {
        super::verify::rehash(self).err()
    }

    /// What changed, field by field, if this is a `row.added`, `row.modified` or `row.deleted`.
    pub fn changes(&self) -> Option<Vec<Change>> {
        #[derive(Deserialize)]
        struct Row {
            original: BTreeMap<String, Box<RawValue>>,
            current: BTreeMap<String, Box<RawValue>>,
        }
        if !matches!(&*self.event.r#type, "row.added" | "row.modified" | "row.deleted") {
            return None;
        }
        let one_line = self.event.json_text()?.replace(['\r', '\n'], " ");
        let Row { mut original, mut current } = serde_json::from_str(&one_line).ok()?;
        let fields: BTreeSet<_> = original.keys().chain(current.keys()).cloned().collect();
        let changes = fields.into_iter().map(|field| Change {
            from: original.remove(&field),
            to: current.remove(&field),
            field,
        });
        Some(changes.collect())
    }

    /// Reads a line of an export. It takes nothing that a reader would see and no hash covers.
    pub(super) fn from_line(line: &[u8]) -> Result<Record, String> {
        let line: Line = serde_json::from_slice(line).map_err(|error| error.to_string())?;
        let decode = |text: String| BASE64_STANDARD.decode(text).map_err(|_| "it has bad base64");
        let shown = line.data.map(|data| String::from(Box::<str>::from(data)));
        let exact = line.bytes.map(decode).transpose()?;
        if let (Some(shown), Some(exact)) = (&shown, &exact)
            && String::from_utf8_lossy(exact).replace(['\r', '\n'], " ").trim() != shown
        {
            return Err("its `data` is not what its `bytes` hold".into());
        }
        if [line.occurred_at, line.recorded_at]
            .iter()
            .any(|time| time.subsec_nanosecond() % 1000 != 0)
        {
            return Err("it has a time finer than a microsecond".into());
        }
        let proof = line.proof.map(|proof| proof.iter().map(|hash| tree::decode(hash)).collect());
        Ok(Record {
            index: line.index,
            recorded_at: line.recorded_at,
            event: Message {
                via: None,
                source: line.source,
                id: line.id,
                topic: line.topic,
                position: line.position,
                r#type: line.r#type,
                entity: line.entity,
                actor: line.actor,
                tenant: line.tenant,
                correlation_id: line.correlation_id,
                traceparent: line.traceparent,
                occurred_at: Some(line.occurred_at),
                headers: line.headers,
                content_type: line.content_type,
                data: exact.or(shown.map(String::into_bytes)).map(Into::into),
            },
            erased_by: line.erased_by,
            salt: line.salt.map(decode).transpose()?,
            digest: decode(line.digest)?,
            leaf: decode(line.leaf)?,
            proof: proof
                .map(|proof: Option<_>| proof.ok_or("its proof is malformed"))
                .transpose()?,
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a record of an export")]
struct Line {
    index: u64,
    recorded_at: Timestamp,
    source: String,
    id: String,
    topic: String,
    position: Option<u64>,
    r#type: String,
    entity: Option<String>,
    actor: Option<String>,
    tenant: Option<String>,
    correlation_id: Option<String>,
    traceparent: Option<String>,
    occurred_at: Timestamp,
    headers: BTreeMap<String, String>,
    content_type: Option<String>,
    #[serde(default, deserialize_with = "crate::event::even_null")]
    data: Option<Box<RawValue>>,
    bytes: Option<String>,
    erased_by: Option<u64>,
    salt: Option<String>,
    digest: String,
    leaf: String,
    proof: Option<Vec<String>>,
}
