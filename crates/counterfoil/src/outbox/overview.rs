//! The destinations, topics and cursors, from which every event's state follows.

use std::collections::BTreeMap;

use super::{Outbox, Plan, Route};
use crate::event::State;
use crate::store::{CursorRow, DestinationRow, Session, Tally};
use crate::{Error, ErrorKind, Result};

/// The destination in a parked row for an event that was discarded while no destination took its topic.
pub(super) const NOBODY: &str = "";

pub(super) struct Overview {
    pub(super) source: String,
    pub(super) default_topic: String,
    pub(super) heads: BTreeMap<String, i64>,
    pub(super) pruned_to: BTreeMap<String, i64>,
    pub(super) destinations: Vec<(DestinationRow, Route)>,
    cursors: Vec<CursorRow>,
    pub(super) tallies: Vec<Tally>,
}

/// One topic as one destination gets it, or as nobody does.
#[derive(Clone, Copy)]
pub(super) struct Lane<'a> {
    pub(super) topic: &'a str,
    pub(super) destination: Option<&'a (DestinationRow, Route)>,
    pub(super) cursor: Option<&'a CursorRow>,
    /// The cursor's position, or where it will start.
    pub(super) position: i64,
}

impl Outbox {
    pub(super) async fn overview(&self, session: &mut Session) -> Result<Overview> {
        let settings = session.settings().await?;
        let mut destinations = stored_destinations(session).await?;
        if destinations.is_empty() {
            destinations.extend(self.planned.iter().map(stand_in));
        }
        let (mut cursors, mut tallies) =
            (session.cursors(None).await?, session.tallies(None).await?);
        cursors.sort_by(|a, b| a.topic.cmp(&b.topic));
        tallies.sort_by(|a, b| a.topic.cmp(&b.topic));
        Ok(Overview {
            source: settings.source,
            default_topic: settings.default_topic,
            heads: session.heads().await?.topics,
            pruned_to: session.pruned_to().await?,
            destinations,
            cursors,
            tallies,
        })
    }
}

/// The part of a list, sorted by topic, that is about one.
fn in_topic<'a, T>(rows: &'a [T], topic: &str, topic_of: fn(&T) -> &str) -> &'a [T] {
    let rest = &rows[rows.partition_point(|row| topic_of(row) < topic)..];
    &rest[..rest.partition_point(|row| topic_of(row) == topic)]
}

/// A destination that no relay has stored yet.
pub(super) fn stand_in(Plan { name, route, enabled, .. }: &Plan) -> (DestinationRow, Route) {
    (
        DestinationRow { name: name.to_string(), enabled: *enabled, ..Default::default() },
        route.clone(),
    )
}

pub(super) async fn stored_destinations(
    session: &mut Session,
) -> Result<Vec<(DestinationRow, Route)>> {
    let rows = session.destinations(None).await?.into_iter();
    rows.map(|row| Route::parse(&row.route).map(|route| (row, route))).collect()
}

impl Overview {
    /// A topic has a lane for each destination that takes it or once did, or else one for nobody.
    pub(super) fn lanes<'a>(&'a self, topic: &'a str) -> Vec<Lane<'a>> {
        let start = self.pruned_to.get(topic).copied().unwrap_or(0);
        let cursors = in_topic(&self.cursors, topic, |cursor| &cursor.topic);
        let lanes = self.destinations.iter().filter_map(|destination| {
            let cursor = cursors.iter().find(|cursor| cursor.destination == destination.0.name);
            let position = cursor.map_or(start, |cursor| cursor.position);
            (cursor.is_some() || destination.1.takes_topic(topic)).then_some(Lane {
                topic,
                destination: Some(destination),
                cursor,
                position,
            })
        });
        let lanes: Vec<_> = lanes.collect();
        if lanes.is_empty() {
            vec![Lane { topic, destination: None, cursor: None, position: start }]
        } else {
            lanes
        }
    }

    pub(super) fn head(&self, topic: &str) -> i64 {
        self.heads.get(topic).copied().unwrap_or(0)
    }

    pub(super) fn tally(&self, lane: &Lane<'_>, state: State) -> Option<&Tally> {
        let tallies = in_topic(&self.tallies, lane.topic, |tally| &tally.topic);
        tallies.iter().find(|tally| tally.state == state && tally.destination == lane.key().0)
    }

    pub(super) fn destination(&self, name: &str) -> Result<&(DestinationRow, Route)> {
        self.destinations.iter().find(|(row, _)| row.name == name).ok_or_else(|| {
            let names: Vec<_> = self.destinations.iter().map(|(row, _)| &*row.name).collect();
            let known = if names.is_empty() { "none yet".to_owned() } else { names.join(", ") };
            Error::new(
                ErrorKind::NotFound,
                format_args!("there is no destination {name:?}; this database has: {known}"),
            )
        })
    }
}

impl<'a> Lane<'a> {
    pub(super) fn name(&self) -> Option<&'a str> {
        self.destination.map(|(row, _)| &*row.name)
    }

    /// Its destination and topic, as parked rows have them.
    pub(super) fn key(&self) -> (&'a str, &'a str) {
        (self.name().unwrap_or(NOBODY), self.topic)
    }

    pub(super) fn route(&self) -> Option<&'a Route> {
        self.destination.map(|(_, route)| route)
    }

    /// The position up to which there is nothing left to ask a trail about, but for parked rows.
    pub(super) fn confirmed(&self, overview: &Overview) -> i64 {
        let pruned_to = overview.pruned_to.get(self.topic).copied().unwrap_or(0);
        self.cursor.map_or(0, |cursor| cursor.confirmed.max(cursor.skipped_to)).max(pruned_to)
    }

    /// The destination has a cursor here but no longer takes the topic.
    pub(super) fn is_dropped(&self) -> bool {
        self.route().is_some_and(|route| !route.takes_topic(self.topic))
    }
}
