//! Where an event stands with one destination.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};

use crate::Error;

/// Where an event stands with one destination.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, PartialEq)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(rename_all = "snake_case"))]
#[serde(try_from = "String")]
pub enum State {
    /// Committed and not yet acknowledged, also during an outage.
    Pending,
    /// Acknowledged.
    Delivered,
    /// It failed and will be tried again.
    RetryableFailure,
    /// No destination takes its topic yet, or the destination postponed it.
    Deferred,
    /// Rejected for good.
    Failed,
    /// It has used up `max_attempts`.
    DeadLettered,
    /// It waits behind an earlier event of its entity.
    Held,
    /// An operator gave it up.
    Discarded,
}

impl State {
    /// Every state.
    pub const ALL: [State; 8] = [
        State::Pending,
        State::Delivered,
        State::RetryableFailure,
        State::Deferred,
        State::Failed,
        State::DeadLettered,
        State::Held,
        State::Discarded,
    ];

    /// The states that are not settled.
    pub(crate) const OWED: [State; 6] = [
        State::Pending,
        State::RetryableFailure,
        State::Deferred,
        State::Held,
        State::Failed,
        State::DeadLettered,
    ];

    /// The name that commands, JSON and tables use.
    pub fn as_str(self) -> &'static str {
        match self {
            State::Pending => "pending",
            State::Delivered => "delivered",
            State::RetryableFailure => "retryable_failure",
            State::Deferred => "deferred",
            State::Failed => "failed",
            State::DeadLettered => "dead_lettered",
            State::Held => "held",
            State::Discarded => "discarded",
        }
    }

    /// Nothing more is owed to the destination.
    pub(crate) fn is_settled(self) -> bool {
        matches!(self, State::Delivered | State::Discarded)
    }
}

impl FromStr for State {
    type Err = Error;

    fn from_str(name: &str) -> Result<State, Error> {
        let spelled = name.replace('-', "_");
        State::ALL
            .into_iter()
            .find(|state| state.as_str().eq_ignore_ascii_case(&spelled))
            .ok_or_else(|| {
                let names = State::ALL.map(State::as_str).join(", ");
                Error::invalid(format_args!("{name:?} is not a state; use one of: {names}"))
            })
    }
}

impl TryFrom<String> for State {
    type Error = Error;

    fn try_from(name: String) -> Result<State, Error> {
        name.parse()
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for State {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}
