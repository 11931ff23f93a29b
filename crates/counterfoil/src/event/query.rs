//! Which of the trail's records are meant.

use jiff::Timestamp;
use serde::Serialize;

/// Which records to read. All that is set must match.
#[derive(Clone, Debug, Default, Serialize)]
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
