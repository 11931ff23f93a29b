//! Which events a destination takes, and which of them must stay in order.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::event::{check_name, matches};
use crate::{Error, ErrorKind, Message, Result};

/// Stored with the destination, so that pruning and status need no instance's config.
#[derive(Clone, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) struct Route {
    pub(crate) topics: Vec<String>,
    pub(crate) types: Vec<String>,
    pub(crate) tenants: Vec<String>,
    /// A stuck event holds back its entity's later ones.
    pub(crate) hold: bool,
    /// Delivered events are kept until a trail confirms them.
    pub(crate) confirm: bool,
}

impl Route {
    pub(crate) fn parse(json: &str) -> Result<Route> {
        serde_json::from_str(json).map_err(|_| {
            Error::new(ErrorKind::Damaged, "a destination's stored route is malformed")
        })
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.topics.is_empty() {
            return Err(Error::config(
                "`topics` is empty; name at least one, as in topics = [\"audit\"]",
            ));
        }
        self.topics.iter().try_for_each(|topic| check_name("topics", topic, "*"))
    }

    pub(crate) fn takes_topic(&self, topic: &str) -> bool {
        self.topics.iter().any(|pattern| matches(pattern, topic))
    }

    pub(crate) fn filters(&self) -> bool {
        !self.types.is_empty() || !self.tenants.is_empty()
    }

    /// Whether the filters by type and tenant let the event through.
    pub(crate) fn takes(&self, message: &Message) -> bool {
        (self.types.is_empty()
            || self.types.iter().any(|pattern| matches(pattern, &message.r#type)))
            && (self.tenants.is_empty()
                || message.tenant.as_ref().is_some_and(|tenant| self.tenants.contains(tenant)))
    }
}

/// The number shared by the events that must reach a destination in order. It is
/// above zero, and stored, so the formula must not change.
///
/// Resends have chains of their own, so that a replay never holds up new events.
/// An event without an entity is alone in its chain.
pub(crate) fn chain(destination: &str, message: &Message, resend: bool) -> i64 {
    let mut hash = Sha256::new();
    let (kind, name) = message.entity.as_ref().map_or((0, &message.id), |entity| (1, entity));
    for part in [destination, &message.topic, name] {
        hash.update(part);
        hash.update([0]);
    }
    hash.update([kind, u8::from(resend)]);
    let first =
        hash.finalize()[..8].iter().fold(0, |number: u64, &byte| number << 8 | u64::from(byte));
    (first >> 1).max(1).cast_signed()
}
