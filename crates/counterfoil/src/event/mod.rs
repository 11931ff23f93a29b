//! An event as a service stages it, and what it becomes: a message once committed, and a record in the trail.

pub(crate) mod digest;
mod json;
mod message;
mod names;
mod query;
mod received;
mod record;
mod state;

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use serde::Serialize;

pub(crate) use json::{as_base64, even_null};
pub use message::Message;
pub(crate) use message::depth;
pub(crate) use names::{check_name, matches};
pub use query::Query;
pub use received::{Received, Unreadable};
pub use record::Record;
pub use state::State;

use crate::{Error, Result};

pub(crate) const JSON: &str = "application/json";
pub(crate) const DEFAULT_TOPIC: &str = "audit";
/// The type of the event that records a discard.
pub(crate) const DISCARD: &str = "counterfoil.outbox.discard";
pub(crate) const YEAR_ONE: Timestamp = Timestamp::constant(-62_135_596_800, 0);

/// Something that happened, ready to be staged.
///
/// Only the type is required. The database checks the limits at staging: 8 MiB
/// of data, 8 KiB for all the rest, 200 bytes of id.
///
/// ```
/// use counterfoil::Event;
///
/// let event = Event::new("task.approved")
///     .entity("task/42")
///     .actor("alice")
///     .json(&serde_json::json!({ "level": 2 }))?;
/// assert_eq!(event.data.as_deref(), Some(r#"{"level":2}"#));
/// # Ok::<(), counterfoil::Error>(())
/// ```
#[derive(Clone, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// What happened, such as `task.approved`.
    pub r#type: String,
    /// What it happened to, such as `task/42`. Events of one entity stay in order.
    pub entity: Option<String>,
    /// Who did it.
    pub actor: Option<String>,
    /// For whom it was done.
    pub tenant: Option<String>,
    /// The request that it belongs to.
    pub correlation_id: Option<String>,
    /// The W3C trace context.
    pub traceparent: Option<String>,
    /// JSON text, kept byte for byte.
    pub data: Option<String>,
    /// A payload that is not JSON, in place of `data`.
    pub bytes: Option<Bytes>,
    /// The media type of the payload.
    pub content_type: Option<String>,
    /// The identity within this source. The default is a new UUIDv7 at each staging.
    pub id: Option<String>,
    /// The topic. The default is the database's default topic.
    pub topic: Option<String>,
    /// When it happened, to the microsecond. The default is the database's clock.
    pub occurred_at: Option<Timestamp>,
    /// Extra text headers.
    pub headers: BTreeMap<String, String>,
}

impl Event {
    /// Starts an event of the given type.
    pub fn new(r#type: impl Into<String>) -> Event {
        Event { r#type: r#type.into(), ..Event::default() }
    }

    /// Sets what the event happened to: the unit of ordering.
    pub fn entity(self, entity: impl Into<String>) -> Event {
        Event { entity: Some(entity.into()), ..self }
    }

    /// Sets who did it.
    pub fn actor(self, actor: impl Into<String>) -> Event {
        Event { actor: Some(actor.into()), ..self }
    }

    /// Sets for whom it was done.
    pub fn tenant(self, tenant: impl Into<String>) -> Event {
        Event { tenant: Some(tenant.into()), ..self }
    }

    /// Sets the request that the event belongs to.
    pub fn correlation_id(self, correlation_id: impl Into<String>) -> Event {
        Event { correlation_id: Some(correlation_id.into()), ..self }
    }

    /// Sets the W3C trace context.
    pub fn traceparent(self, traceparent: impl Into<String>) -> Event {
        Event { traceparent: Some(traceparent.into()), ..self }
    }

    /// Sets the id. Staging it again with the same content changes nothing;
    /// with other content it is an error.
    pub fn id(self, id: impl Into<String>) -> Event {
        Event { id: Some(id.into()), ..self }
    }

    /// Sets the topic, which decides the destinations.
    pub fn topic(self, topic: impl Into<String>) -> Event {
        Event { topic: Some(topic.into()), ..self }
    }

    /// Sets when it happened.
    pub fn occurred_at(self, occurred_at: Timestamp) -> Event {
        Event { occurred_at: Some(occurred_at), ..self }
    }

    /// Adds a text header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Event {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Sets the payload to `value` as JSON.
    pub fn json(self, value: &(impl Serialize + ?Sized)) -> Result<Event> {
        let data = serde_json::to_string(value).map_err(|error| {
            Error::invalid(format_args!("data cannot be written as JSON: {error}"))
        })?;
        Ok(self.data(data))
    }

    /// Sets the payload to JSON text that you already have. Staging checks it.
    pub fn data(self, json: impl Into<String>) -> Event {
        Event { data: Some(json.into()), bytes: None, content_type: None, ..self }
    }

    /// Sets a payload that is not JSON.
    pub fn bytes(self, content_type: impl Into<String>, bytes: impl Into<Bytes>) -> Event {
        Event {
            data: None,
            bytes: Some(bytes.into()),
            content_type: Some(content_type.into()),
            ..self
        }
    }

    pub(crate) fn payload_size(&self) -> usize {
        self.data.as_ref().map_or(0, String::len) + self.bytes.as_ref().map_or(0, Bytes::len)
    }
}
