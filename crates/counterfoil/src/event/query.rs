//! Which of the trail's records are meant.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Which records to read. All that is set must match.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    /// The event's id.
    pub id: Option<String>,
    /// The outbox that it came from.
    pub source: Option<String>,
    /// Its type.
    pub r#type: Option<String>,
    /// Its entity.
    pub entity: Option<String>,
    /// Its actor.
    pub actor: Option<String>,
    /// Its tenant.
    pub tenant: Option<String>,
    /// Its correlation id.
    pub correlation_id: Option<String>,
    /// It occurred at or after this time.
    pub since: Option<Timestamp>,
    /// It occurred before this time.
    pub until: Option<Timestamp>,
    /// Makes a search start with what happened last.
    #[serde(skip)]
    pub newest_first: bool,
}

impl Query {
    /// Whether it matches every record.
    pub fn is_empty(&self) -> bool {
        self.since.or(self.until).is_none() && self.texts().iter().all(|(_, text)| text.is_none())
    }

    /// The filters on text, by the names of their fields.
    pub(crate) fn texts(&self) -> [(&'static str, &Option<String>); 7] {
        [
            ("id", &self.id),
            ("source", &self.source),
            ("type", &self.r#type),
            ("entity", &self.entity),
            ("actor", &self.actor),
            ("tenant", &self.tenant),
            ("correlation_id", &self.correlation_id),
        ]
    }
}

/// The filters that are set, as in `tenant "acme", since 2026-07-01T00:00:00Z`.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts = (self.texts().into_iter())
            .filter_map(|(name, text)| Some(format!("{name} {:?}", text.as_ref()?)));
        let times = [("since", self.since), ("until", self.until)]
            .into_iter()
            .filter_map(|(name, time)| Some(format!("{name} {}", time?)));
        f.write_str(&texts.chain(times).collect::<Vec<_>>().join(", "))
    }
}
