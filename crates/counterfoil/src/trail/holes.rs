//! What the trail lacks: the holes in each source's positions, and which of them are explained.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::Trail;
use super::writer::{Writer, check_reason};
use crate::store::{Arrival, Explanation};
use crate::{Error, Result};

pub(super) const TYPE: &str = "counterfoil.trail.explain";
const PAGE: usize = 10_000;
const MAX_HOLES: usize = 1000;
const LATE_US: i64 = 5_000_000;

/// What the trail has of one source's topic.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Arrivals {
    /// The outbox.
    pub source: String,
    /// The topic.
    pub topic: String,
    /// The positions that have arrived.
    pub arrived: u64,
    /// The positions that should have, and have not. Events overtake each other, so a few may only be late.
    pub missing: u64,
    /// The positions that have not arrived for a known reason.
    pub explained: u64,
    /// The highest position that has arrived or should have.
    pub last: u64,
    /// The first 1,000 runs of missing positions, and the first 1,000 of explained ones.
    pub holes: Vec<Hole>,
}

/// A run of positions that have not arrived.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Hole {
    /// Its first position.
    pub first: u64,
    /// Its last position.
    pub last: u64,
    /// When the trail first had a later position, if it has.
    pub since: Option<Timestamp>,
    /// Why they are not coming. Without one, they are missing.
    pub explanation: Option<String>,
}

/// Positions that an outbox has sent this trail's way. Only this shows the loss of the first or the last events.
#[derive(Clone, Debug)]
pub struct Sent {
    /// The outbox.
    pub source: String,
    /// The topic.
    pub topic: String,
    /// The positions.
    pub positions: RangeInclusive<u64>,
}

impl Trail {
    /// What has arrived from each source and topic, and what has not.
    ///
    /// Positions below the first that arrived count as a late start, unless they are in `sent`.
    pub async fn arrivals(&self, sent: &[Sent]) -> Result<Vec<Arrivals>> {
        self.walk(sent, MAX_HOLES).await
    }

    async fn walk(&self, sent: &[Sent], max_holes: usize) -> Result<Vec<Arrivals>> {
        let new_walk = || Walk { room: [max_holes; 2], ..Walk::default() };
        let mut session = self.database.snapshot().await?;
        let mut walks = BTreeMap::<_, Walk>::new();
        for Sent { source, topic, positions } in
            sent.iter().filter(|sent| !sent.positions.is_empty())
        {
            let walk = walks.entry((source.clone(), topic.clone())).or_insert_with(new_walk);
            walk.sent_from = Some(walk.sent_from.unwrap_or(u64::MAX).min(*positions.start()));
            walk.sent_to = walk.sent_to.max(*positions.end());
        }
        let mut explanations = BTreeMap::<_, Vec<_>>::new();
        for explanation in session.explanations().await? {
            explanations
                .entry((explanation.source.clone(), explanation.topic.clone()))
                .or_default()
                .push(explanation);
        }
        let explanations_of = |key: &_| explanations.get(key).map_or(&[][..], Vec::as_slice);

        let mut after = None;
        loop {
            let mut page = session.arrivals(after.as_ref(), PAGE).await?;
            for arrival in &page {
                let key = (arrival.source.clone(), arrival.topic.clone());
                let explanations = explanations_of(&key);
                walks.entry(key).or_insert_with(new_walk).arrive(arrival, explanations);
            }
            if page.len() < PAGE {
                break;
            }
            after = page.pop();
        }
        session.commit().await?;
        let finished = walks.into_iter().map(|(key, mut walk)| {
            walk.lack(walk.sent_to, None, explanations_of(&key));
            Arrivals { source: key.0, topic: key.1, ..walk.arrivals }
        });
        Ok(finished.collect())
    }

    /// Puts on record that the positions in `lost` will never arrive, and why, so that they no longer
    /// count as missing. Returns how many of them were missing: no other is explained, so a range
    /// that is too wide cannot hide a later loss. `sent` is as for [`arrivals`](Trail::arrivals).
    pub async fn explain(
        &self,
        lost: &[Sent],
        sent: &[Sent],
        operator: &str,
        reason: &str,
    ) -> Result<u64> {
        check_reason(reason)?;
        if lost.iter().any(|lost| *lost.positions.start() == 0 || lost.positions.is_empty()) {
            return Err(Error::invalid("positions count from 1, and the lower comes first"));
        }
        let mut count = 0;
        for Arrivals { source, topic, holes, .. } in self.walk(sent, usize::MAX).await? {
            let lost = lost.iter().filter(|lost| (&lost.source, &lost.topic) == (&source, &topic));
            let overlaps = lost.flat_map(|Sent { positions, .. }| {
                let from = holes.partition_point(|hole| hole.last < *positions.start());
                let within = holes[from..].iter().take_while(|hole| hole.first <= *positions.end());
                let missing = within.filter(|hole| hole.explanation.is_none());
                missing.map(|hole| {
                    [hole.first.max(*positions.start()), hole.last.min(*positions.end())]
                        .map(u64::cast_signed)
                })
            });
            for positions in overlaps.collect::<Vec<_>>().chunks(MAX_HOLES) {
                let details = serde_json::json!({ "source": source, "topic": topic, "positions": positions, "reason": reason });
                let mut writer = Writer::begin(&self.database).await?;
                let why = format!("given up; see the record at index {}", writer.size());
                writer.note(TYPE, operator, &details).await?;
                writer.session.explain(&source, &topic, positions, &why).await?;
                writer.session.commit().await?;
                count +=
                    positions.iter().map(|[first, last]| last.abs_diff(*first) + 1).sum::<u64>();
            }
        }
        Ok(count)
    }

    /// Counts the records that repeat another's source and id, by looking at all of them.
    /// There are none while the unique constraint stands.
    pub async fn count_stored_twice(&self) -> Result<u64> {
        let mut session = self.database.session().await?.within(Duration::from_secs(3600));
        session.count_stored_twice().await.map(i64::unsigned_abs)
    }
}

impl Arrivals {
    /// Its first hole that is too old to be only late, in words.
    pub(super) fn problem(&self, now_us: i64) -> Option<String> {
        let is_old = |hole: &&Hole| {
            hole.since.is_some_and(|since| now_us - since.as_microsecond() > LATE_US)
        };
        let Hole { first, last, .. } =
            self.holes.iter().filter(|hole| hole.explanation.is_none()).find(is_old)?;
        let Arrivals { source, topic, missing, .. } = self;
        Some(crate::error::clean(&format!(
            "{missing} events of {source} ({topic}) are missing, first the positions {first} to {last}; see `counterfoil trail holes`"
        )))
    }
}

/// Goes through one source's topic in rising order.
#[derive(Default)]
struct Walk {
    arrivals: Arrivals,
    sent_from: Option<u64>,
    sent_to: u64,
    /// How many more holes may be listed: missing ones, and explained ones.
    room: [usize; 2],
    /// The explanations before this one lie wholly behind.
    next_explanation: usize,
}

impl Walk {
    fn arrive(&mut self, arrival: &Arrival, explanations: &[Explanation]) {
        let (low, high) = (arrival.low.unsigned_abs(), arrival.high.unsigned_abs());
        self.lack(low - 1, Timestamp::from_microsecond(arrival.since_us).ok(), explanations);
        self.arrivals.arrived += high - low + 1;
        self.arrivals.last = high;
    }

    /// Accounts for the positions from the last one seen up to `upto`, none of which arrived.
    fn lack(&mut self, upto: u64, since: Option<Timestamp>, explanations: &[Explanation]) {
        if self.arrivals.last == 0 {
            let late_to = self.sent_from.map_or(upto, |from| upto.min(from.saturating_sub(1)));
            self.add(late_to, since, Some("the trail started after them".to_owned()));
        }
        while let Some(explanation) =
            explanations.get(self.next_explanation).filter(|next| next.low.unsigned_abs() <= upto)
        {
            let (low, high) = (explanation.low.unsigned_abs(), explanation.high.unsigned_abs());
            self.add(low - 1, since, None);
            self.add(high.min(upto), since, Some(explanation.why.clone()));
            if high > upto {
                break;
            }
            self.next_explanation += 1;
        }
        self.add(upto, since, None);
    }

    fn add(&mut self, last: u64, since: Option<Timestamp>, explanation: Option<String>) {
        let Arrivals { missing, explained, last: seen_to, holes, .. } = &mut self.arrivals;
        if last <= *seen_to {
            return;
        }
        *(if explanation.is_some() { explained } else { missing }) += last - *seen_to;
        let room = &mut self.room[usize::from(explanation.is_some())];
        if *room > 0 {
            *room -= 1;
            holes.push(Hole { first: *seen_to + 1, last, since, explanation });
        }
        *seen_to = last;
    }
}
