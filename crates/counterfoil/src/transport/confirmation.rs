//! Asking a trail what it lacks, because a broker's acknowledgement is not durability.

use serde::{Deserialize, Serialize};

use crate::{Message, Result};

/// A trail that can say whether events have reached it.
///
/// A [`Trail`](crate::trail::Trail) answers from its database, and a `RemoteTrail` over HTTP.
pub trait Confirmation: Send + Sync + 'static {
    /// Answers for each event, in the same order.
    fn confirm(&self, question: &Question) -> impl Future<Output = Result<Answer>> + Send;
}

/// Events of one source that a destination has acknowledged.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// The outbox that asks.
    pub source: String,
    /// Each event's id, and its [`Message::digest`]. At most [`Question::MAX_EVENTS`].
    pub events: Vec<(String, String)>,
}

impl Question {
    /// The most events in one question.
    pub const MAX_EVENTS: usize = 5000;
    /// The path to which it is posted as JSON, below a remote trail's URL.
    pub(super) const PATH: &str = "/api/v1/trail/confirm";

    pub(crate) fn about<'a>(source: &str, messages: impl Iterator<Item = &'a Message>) -> Question {
        Question {
            source: source.to_owned(),
            events: messages.map(|message| (message.id.clone(), message.digest())).collect(),
        }
    }
}

/// What a trail has of the events that it was asked about.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Answer {
    /// One for each event.
    pub verdicts: Vec<Verdict>,
    /// The trail has read all that its brokers held this long ago, if it knows of such a moment.
    /// An event that was acknowledged before then and is still missing is lost, not late.
    pub caught_up_seconds_ago: Option<f64>,
}

/// What a trail has of one event.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// It is stored, or was and has been erased.
    Present,
    /// It has not arrived.
    Missing,
    /// Another event is stored under its identity, and the conflict is on record.
    Conflicting,
}
