//! What a table's triggers are made from: its shape, and what is to be stored of each column.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// What is stored of a column's values. It is applied in the trigger, before anything is written.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
#[non_exhaustive]
pub enum Policy {
    /// The value.
    Include,
    /// `"***"`, which shows only that the column changed.
    Mask,
    /// An HMAC-SHA256 under the database's own key, so equal values can be matched. Not on SQLite.
    Hash,
    /// Nothing, not even the column's name.
    Omit,
    /// The value's first characters, up to this many.
    Truncate(u16),
}

const NAMED: [(Policy, &str); 4] = [
    (Policy::Include, "include"),
    (Policy::Mask, "mask"),
    (Policy::Hash, "hash"),
    (Policy::Omit, "omit"),
];

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Policy::Truncate(length) => write!(f, "truncate={length}"),
            _ => NAMED.iter().filter(|(it, _)| it == self).try_for_each(|(_, name)| name.fmt(f)),
        }
    }
}

impl From<Policy> for String {
    fn from(policy: Policy) -> String {
        policy.to_string()
    }
}

impl TryFrom<String> for Policy {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Policy, &'static str> {
        let named = NAMED.iter().find(|(_, name)| *name == text).map(|&(policy, _)| policy);
        named
            .or_else(|| text.strip_prefix("truncate=")?.parse().ok().map(Policy::Truncate))
            .ok_or("a policy is include, mask, hash, omit or truncate=N")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Table {
    /// As events name it.
    pub(crate) name: String,
    /// As a statement names it.
    pub(crate) quoted: String,
    pub(crate) columns: Vec<Column>,
    pub(crate) key: Vec<String>,
    pub(super) partitioned: bool,
    /// The partitioned tables above it and the partitions below it.
    #[serde(skip)]
    pub(crate) relatives: Vec<String>,
    pub(super) has_rowid: bool,
    /// SQLite's unique indexes: each column with its collation.
    pub(super) uniques: Vec<Vec<(String, String)>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, sqlx::FromRow)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(super) r#type: String,
}

/// `counterfoil.capture_row` reads it as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    #[serde(flatten)]
    pub(crate) table: Table,
    /// One for each column.
    pub(crate) policies: BTreeMap<String, Policy>,
    /// The words, between bars, that get a later column masked.
    pub(crate) secrets: String,
    pub(crate) topic: String,
    pub(crate) receipts: Option<String>,
    pub(crate) require_actor: bool,
}

impl Table {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    /// Whether triggers made for one fit the other.
    pub(crate) fn is_shaped_like(&self, other: &Table) -> bool {
        *self == Table { relatives: self.relatives.clone(), ..other.clone() }
    }
}

impl Plan {
    /// The name of a trigger, and of its function, after `counterfoil`.
    pub(super) fn routine(&self, event: &str) -> String {
        let hash = Sha256::digest(&self.table.name).into_iter().take(8);
        format!("capture_{:016x}_{event}", hash.fold(0, |id, byte| id << 8 | u64::from(byte)))
    }

    pub(super) fn policy(&self, column: &str) -> Policy {
        self.policies.get(column).copied().unwrap_or(Policy::Include)
    }

    /// The columns that are not omitted.
    pub(super) fn stored(&self) -> impl Iterator<Item = &Column> {
        self.table.columns.iter().filter(|column| self.policy(&column.name) != Policy::Omit)
    }

    pub(super) fn json(&self) -> String {
        serde_json::json!(self).to_string()
    }
}
