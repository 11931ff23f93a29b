//! Counting what lies ahead of the cursors, in a time that does not grow with it.

use std::collections::BTreeMap;

use super::overview::{Lane, Overview};
use crate::Result;
use crate::store::{EventFilter, Seqs, Session, TopicCount};

/// Events without a position are counted up to this many, and the rest is estimated.
const UNSEALED_SAMPLE: usize = 50_000;
/// The same for the events that a destination's filters must be tried on.
const FILTERED_SAMPLE: usize = 2000;

#[derive(Default)]
pub(super) struct Unsealed {
    pub(super) topics: BTreeMap<String, TopicCount>,
    estimated: bool,
}

#[derive(Default)]
pub(super) struct Backlog {
    pub(super) count: i64,
    pub(super) oldest_us: Option<i64>,
    pub(super) estimated: bool,
}

pub(super) async fn unsealed(session: &mut Session) -> Result<Unsealed> {
    let mut unsealed = Unsealed::default();
    let mut left = UNSEALED_SAMPLE;
    for (low, high) in session.unsealed().await? {
        let limit = left.max(100);
        let counts = session.count_by_topic(low, high, limit).await?;
        let counted: i64 = counts.iter().map(|count| count.count).sum();
        let first = counts.iter().map(|count| count.low_seq).min().unwrap_or(low);
        let last = counts.iter().map(|count| count.high_seq).max().unwrap_or(high);
        left = left.saturating_sub(counted as usize);
        // The rest of the range is taken to be like its start.
        let is_cut = counted as usize == limit && last < high;
        let scale =
            if is_cut { (high - first + 1) as f64 / (last - first + 1) as f64 } else { 1.0 };
        unsealed.estimated |= is_cut;
        for count in counts {
            let more = (count.count as f64 * scale).round() as i64;
            unsealed
                .topics
                .entry(count.topic.clone())
                .or_insert(TopicCount { count: 0, ..count })
                .count += more;
        }
    }
    Ok(unsealed)
}

pub(super) async fn ahead(
    session: &mut Session,
    overview: &Overview,
    unsealed: &Unsealed,
    lane: &Lane<'_>,
) -> Result<Backlog> {
    let mut sealed = overview.head(lane.topic) - lane.position;
    let mut discarded = 0;
    if overview.tally(lane, crate::event::State::Discarded).is_some() {
        (discarded, _) = session.parked_ahead(lane.key(), lane.position).await?;
        sealed -= discarded;
    }
    let waiting = unsealed.topics.get(lane.topic);
    let total = sealed + waiting.map_or(0, |waiting| waiting.count);
    let route = lane.route().filter(|route| route.filters());
    let wanted = if route.is_some() { FILTERED_SAMPLE } else { 1 };

    let mut sample = Vec::new();
    if sealed > 0 {
        let batches = session
            .batches(
                lane.topic,
                lane.position,
                if route.is_some() || discarded > 0 { 50 } else { 1 },
            )
            .await?;
        let last = batches.last().map_or(0, |batch| batch.last_position);
        let gone = if discarded > 0 {
            session.parked_between(lane.key(), lane.position, last).await?
        } else {
            Vec::new()
        };
        let mut seqs = Vec::new();
        for batch in &batches {
            let owed = batch.members()?.filter(|(position, _)| {
                *position > lane.position && gone.binary_search(position).is_err()
            });
            seqs.extend(owed.map(|(_, seq)| seq).take(wanted - seqs.len()));
        }
        seqs.sort_unstable();
        sample = session.find_events(Seqs::Exactly(&seqs), &EventFilter::default(), wanted).await?;
    }
    if let Some(waiting) = waiting.filter(|_| sample.len() < wanted) {
        let filter = EventFilter { topic: Some(lane.topic), ..EventFilter::default() };
        sample.extend(
            session
                .find_events(
                    Seqs::Between(waiting.low_seq, waiting.high_seq),
                    &filter,
                    wanted - sample.len(),
                )
                .await?,
        );
    }

    let sampled = sample.len() as i64;
    let times =
        sample.into_iter().map(|row| (row.staged_us, row.into_message(&overview.source, None)));
    let taken: Vec<_> = times
        .filter(|(_, message)| route.is_none_or(|route| route.takes(message)))
        .map(|(at, _)| at)
        .collect();
    Ok(Backlog {
        count: if route.is_some() && sampled > 0 {
            total * taken.len() as i64 / sampled
        } else {
            total.max(0)
        },
        oldest_us: taken.into_iter().min(),
        estimated: (unsealed.estimated && waiting.is_some())
            || (route.is_some() && sampled < total),
    })
}

/// The delivered events that a destination's trail has not confirmed, and when the first of them was delivered.
pub(super) async fn unconfirmed(
    session: &mut Session,
    overview: &Overview,
    lane: &Lane<'_>,
) -> Result<Option<Backlog>> {
    if lane.route().is_none_or(|route| !route.confirm) {
        return Ok(None);
    }
    let (rows, rows_since_us) = session.count_unconfirmed_rows(lane.key(), UNSEALED_SAMPLE).await?;
    let confirmed = lane.confirmed(overview);
    let passed = (lane.position - confirmed).max(0);
    let marks = if passed > 0 {
        session.marks(lane.key().0, lane.topic, &[confirmed + 1]).await?
    } else {
        Vec::new()
    };
    let oldest_us = marks.iter().map(|mark| mark.at_us).chain(rows_since_us).min();
    Ok(Some(Backlog { count: passed + rows, oldest_us, estimated: false }))
}
