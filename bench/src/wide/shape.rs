//! The shapes of work that nothing was tuned to.

use std::time::Duration;

use crate::backlog::{BYTES, ENTITIES};

/// Half of a 5 ms round trip.
pub(super) const ONE_WAY: Duration = Duration::from_micros(2500);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Shape {
    /// 256 bytes, 1,000 entities, one topic, one destination
    Usual,
    /// Every event has the same entity
    HotEntity,
    /// Every event has an entity of its own
    OwnEntities,
    /// 100 KB of data
    LargeEvents,
    /// One event in each transaction, while the relay runs
    SingleCommits,
    FiftyTopics,
    TenDestinations,
    /// A round trip to the database takes 5 ms more
    FarDatabase,
    /// A round trip to the broker takes 5 ms more
    FarBroker,
}

impl Shape {
    /// By how much the usual size is divided, so that every case takes about as long.
    pub(super) fn fraction(self) -> usize {
        match self {
            Shape::LargeEvents => 60,
            Shape::SingleCommits | Shape::TenDestinations => 10,
            Shape::HotEntity => 3,
            _ => 1,
        }
    }

    pub(super) fn entities(self) -> usize {
        match self {
            Shape::HotEntity => 1,
            Shape::OwnEntities => i32::MAX as usize,
            _ => ENTITIES,
        }
    }

    pub(super) fn bytes(self) -> usize {
        if self == Shape::LargeEvents { 100_000 } else { BYTES }
    }

    pub(super) fn topics(self) -> usize {
        if self == Shape::FiftyTopics { 50 } else { 1 }
    }

    pub(super) fn destinations(self) -> usize {
        if self == Shape::TenDestinations { 10 } else { 1 }
    }
}
